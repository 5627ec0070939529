"""Training rows as they travel through the learner: [number, t, inputs…, outputs…]."""

from __future__ import annotations

from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, TypeVar

import numpy as np

from evokm_node.arrays import Array
from evokm_node.features import servo
from evokm_node.features.pipeline import NO_PIPELINE, Pipeline
from evokm_node.learning.constants import LONGEST_INTERVAL, USUAL_INTERVAL
from evokm_node.machines.coding import Channel, Label

NUMBER, TIME, VALUES = 0, 1, slice(2, None)  # t is NaN where the sender gave none
T = TypeVar("T", bound="Table")


@dataclass(frozen=True, eq=False)
class Table:
    """Rows, and in a subclass further arrays with an entry for each of them."""

    rows: Array

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self: T, rows: slice | Array) -> T:
        return type(self)(*(values[rows] for values in vars(self).values()))

    @classmethod
    def joined(cls: type[T], parts: Sequence[T]) -> T:
        columns = zip(*(vars(part).values() for part in parts), strict=True)
        return cls(*map(np.concatenate, columns)) if len(parts) > 1 else parts[0]


@dataclass(frozen=True)
class Layout:
    """A mapping's channels."""

    inputs: tuple[Channel, ...]  # the measured ones, then those that `pipeline` derives
    outputs: tuple[Channel, ...]
    pipeline: Pipeline = NO_PIPELINE  # as configured
    unknown: tuple[tuple[int, ...], ...] = ()  # groups of measured inputs with a delay to find
    limited: tuple[int, ...] = ()  # the measured inputs and the outputs that have `limits`
    servo: bool = False  # outputs come as goals, and are learned less the first inputs

    @property
    def measured(self) -> tuple[Channel, ...]:
        return self.inputs[: len(self.inputs) - len(self.pipeline.sources)]

    @property
    def is_dynamic(self) -> bool:
        """Whether it derives rates, and so presumably predicts forces."""
        return bool(self.pipeline.derive or self.pipeline.derive_twice)

    @property
    def periods(self) -> list[float | None]:
        return [channel.period for channel in self.measured]

    @cached_property
    def channels(self) -> tuple[Channel, ...]:
        return self.inputs + self.outputs

    @cached_property
    def places(self) -> Array:
        """Where the measured inputs and the outputs are among `channels`."""
        return np.delete(range(len(self.channels)), np.s_[len(self.measured) : len(self.inputs)])

    def x(self, rows: Array) -> Array:
        return rows[:, 2 : 2 + len(self.inputs)]

    def y(self, rows: Array) -> Array:
        return rows[:, 2 + len(self.inputs) :]

    def table(self, rows: Array, words: list[list[Label]]) -> dict[str, list[Any]]:
        """Measured rows as `train:i` takes them. `words` holds each output's text labels."""
        x, y = np.hsplit(rows[:, VALUES], [len(self.measured)])
        y = (servo.deflections(-x, y) if self.servo else y).tolist()
        return {
            "t": [t if t == t else None for t in rows[:, TIME].tolist()],
            "x": x.tolist(),
            "y": [[w[int(v)] if w else v for v, w in zip(row, words, strict=True)] for row in y],
        }

    def empty(self) -> Array:
        return np.empty((0, 2 + len(self.channels)))

    def shifted(self, rows: Array, delays: Array) -> tuple[Array, Array]:
        """The rows with these further delays, and which of them (n,) the others' stamps cover."""
        x, covered = self.pipeline.aligned(rows[:, TIME], self.x(rows), self.periods, delays)
        return np.hstack([rows[:, :2], x, self.y(rows)]), covered

    def undone(self, rows: Array, pipeline: Pipeline) -> Array:
        """The rows as they were measured, before `pipeline`."""
        return self.without_derived(self.shifted(rows, np.negative(pipeline.delays))[0])

    def without_derived(self, rows: Array) -> Array:
        return np.delete(rows, np.s_[2 + len(self.measured) : 2 + len(self.inputs)], axis=1)


def intervals(t: Array, before: float) -> Array:
    """The seconds (n,) that lead up to each stamp. `before` is the stamp of the row before."""
    steps = np.diff(t, prepend=before)
    return np.where(steps > 0, np.minimum(steps, LONGEST_INTERVAL), USUAL_INTERVAL)


class Queue:
    """Rows that wait their turn."""

    def __init__(self, channels: int) -> None:
        self._empty = np.empty((0, 2 + channels))
        self._parts: deque[Array] = deque()
        self._length = 0

    def __len__(self) -> int:
        return self._length

    def push(self, rows: Array, front: bool = False) -> None:
        if len(rows):
            (self._parts.appendleft if front else self._parts.append)(rows)
            self._length += len(rows)

    def take(self, most: int) -> Array:
        taken, wanted = [self._empty], most
        while self._parts and wanted:
            part = self._parts.popleft()
            if len(part) > wanted:
                self._parts.appendleft(part[wanted:])
            taken.append(part[:wanted])
            wanted -= len(taken[-1])
        self._length -= most - wanted
        return np.concatenate(taken)

    @property
    def parts(self) -> tuple[Array, ...]:
        return tuple(self._parts)

    def peek(self) -> Array:
        return np.concatenate([self._empty, *self._parts])


def stamp(row: Array) -> float | None:
    return float(row[TIME]) if np.isfinite(row[TIME]) else None
