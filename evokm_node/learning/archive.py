"""The archive: the labelled rows of every context, which are all that a mapping knows."""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass, field, replace
from enum import IntEnum

import numpy as np

from evokm_node.arrays import Array
from evokm_node.learning.constants import USUAL_INTERVAL
from evokm_node.learning.rows import NUMBER, Layout, Table
from evokm_node.machines.model import Model

BLOCK = 0.2  # seconds of rows that are evicted together
EVICTED = 0.15  # of its capacity, that a full context evicts at once. Its newest as many stay.
MAX_VALUES = 1 << 27
INHERITED = -1  # the number of a row that came with a model


class Label(IntEnum):
    """Only good rows are learned. The others are counted in `dropped`, by these names."""

    GOOD = 0
    OUTLIER = 1  # the last refit has rejected it, and the next one judges it again
    DOUBTFUL = 2
    SPIKE = 3
    CONTACT = 4
    FROZEN = 5
    AT_REST = 6
    DRIVES_OFF = 7
    SATURATED = 8
    UNRELATED = 9
    UNEXPLAINED = 10


@dataclass(frozen=True, eq=False)
class Blocks(Table):
    """In the order of the learner's clock, which counts the rows' seconds and never goes back."""

    clock: Array
    labels: Array

    @property
    def good(self) -> Blocks:
        return self[self.labels == Label.GOOD]

    @property
    def is_measured(self) -> Array:
        """(n,): the good rows that the mapping has been sent itself."""
        return np.asarray((self.labels == Label.GOOD) & (self.rows[:, NUMBER] != INHERITED))

    @property
    def measured(self) -> Array:
        return np.asarray(self.rows[self.is_measured])


@dataclass
class Archive:
    """No array in it ever changes, so a copy is cheap. `window` bounds each context's rows."""

    layout: Layout
    window: int = 0
    dropped: Counter[str] = field(default_factory=Counter)
    parts: dict[int, tuple[Blocks, ...]] = field(default_factory=dict)  # by context

    @property
    def capacity(self) -> int:
        """Less than the window where a job could not hold so many rows."""
        return min(self.window, MAX_VALUES // (len(self.layout.channels) + 2))

    def of(self, context: int) -> Blocks:
        empty = Blocks(self.layout.empty(), np.empty(0), np.empty(0, int))
        self.parts[context] = (blocks := Blocks.joined(self.parts.get(context, [empty])),)
        return blocks

    def count(self, context: int) -> int:
        return sum(map(len, self.parts.get(context, ())))

    def measured(self, context: int) -> int:
        return sum(int(part.is_measured.sum()) for part in self.parts.get(context, ()))

    def add(self, context: int, blocks: Blocks) -> None:
        self._count(blocks, 1)
        parts = [*self.parts.get(context, ()), blocks[blocks.labels != Label.AT_REST]]
        while len(parts) > 1 and 2 * len(parts[-1]) >= len(parts[-2]):  # so that they stay few
            parts[-2:] = [Blocks.joined(parts[-2:])]
        if len(parts[-1]):
            self.parts[context] = (*parts,)

    def take(self, context: int, which: Array) -> Blocks:
        """Takes these rows (n,) out of a context, and out of the counts."""
        blocks = self.of(context)
        self._count(taken := blocks[which], -1)
        self.parts[context] = (blocks[~which],) if len(taken) else (blocks,)
        return taken

    def move(self, source: int, target: int, since: float = -np.inf) -> None:
        moved = self.of(source).clock >= since
        if source != target and moved.any():
            self.add(target, self.take(source, moved))
            blocks = self.of(target)
            self.parts[target] = (blocks[np.argsort(blocks.clock, kind="stable")],)

    def relabel(self, context: int, which: Array, label: Label) -> int:
        """The one way to retract rows, or to take them back. Returns how many it has changed."""
        blocks = self.of(context)
        if count := int((which := which & (blocks.labels != label)).sum()):
            self._count(blocks[which], -1)
            blocks = replace(blocks, labels=np.where(which, label, blocks.labels))
            self._count(blocks[which], 1)
            self.parts[context] = (blocks,)
        return count

    def evict(self, context: int, model: Model | None) -> None:
        """Makes room if the context is full.

        First go the rows that only repeat their neighbours, and then the blocks of least leverage.
        """
        spare = int(EVICTED * self.capacity)
        if self.count(context) <= self.capacity:
            return
        blocks = self.of(context)
        good, unexplained = blocks.labels == Label.GOOD, blocks.labels == Label.UNEXPLAINED
        kept = good | _newest(~good, spare) | _newest(unexplained, self.capacity // 2)
        if good.sum() > self.capacity:
            clock, rows = blocks.clock[good], blocks.rows[good]
            _, first, block = np.unique(clock // BLOCK, return_index=True, return_inverse=True)
            worth = np.ones(len(first))
            if model:
                z = model.inputs.encode(self.layout.x(rows[first]))
                worth = (model.weigh(z)[1] * model.row_weights(z)).mean(1)
            # Blocks at one place have the same leverage, and must not all go at once.
            worth = (worth * np.random.default_rng(0).uniform(1, 2, len(worth)))[block]
            worth[-spare:] = np.inf
            worth[~spaced_out(clock, np.diff(clock, prepend=-np.inf))] = 0
            least = np.argsort(worth, kind="stable")[: spare - self.capacity]
            kept[np.flatnonzero(good)[least]] = False
        self.parts[context] = (blocks[kept],)

    def _count(self, blocks: Blocks, sign: int) -> None:
        if blocks.labels.any():
            counts = np.bincount(blocks.labels[blocks.rows[:, NUMBER] != INHERITED])
            self.dropped.update(
                {Label(k).name.lower(): sign * int(n) for k, n in enumerate(counts) if k}
            )


def _newest(which: Array, count: int) -> Array:
    return np.asarray(which & (which[::-1].cumsum()[::-1] <= count))


def spaced_out(clock: Array, steps: Array) -> Array:
    """(n,): the first row of each usual interval, or every row if they come about as seldom."""
    first = clock // USUAL_INTERVAL != (clock - np.minimum(steps, 1)) // USUAL_INTERVAL
    return np.asarray(first | (steps > 0.75 * USUAL_INTERVAL))
