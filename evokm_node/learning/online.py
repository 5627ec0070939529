"""A promoted model as it learns on, with earlier states to go back to."""

from __future__ import annotations

from dataclasses import dataclass, field, replace

import numpy as np

from evokm_node.arrays import Array
from evokm_node.learning.constants import CALIBRATION, MISSES, SNAPSHOTS, WIDTHS
from evokm_node.learning.residuals import Scored
from evokm_node.learning.rows import NUMBER, Layout
from evokm_node.machines.model import Model


@dataclass
class OnlineModel:
    model: Model  # with the variance that it was fitted with
    next_row: int  # the number of the first row that it has yet to learn
    widths: Array  # (f,): the factor on that variance which recent rows ask for
    tried: Array  # (2, input columns): the range of the rows on which a search has last judged it
    snapshots: list[tuple[int, Model]] = field(default_factory=list)  # each with its `next_row`
    _misses: Array | float = 0.0

    def __post_init__(self) -> None:
        self.snapshots = self.snapshots or [(self.next_row, self.model)]

    @property
    def reference(self) -> Model:
        """As it was when this block began. It scores the block's rows, however they are batched."""
        return self.snapshots[-1][1]

    def learn(self, layout: Layout, rows: Array) -> None:
        self.next_row = int(rows[-1, NUMBER]) + 1
        inputs, outputs = self.model.inputs, self.model.outputs
        if len(rows := rows[outputs.known(layout.y(rows))]):
            self.model = self.model.updated(
                inputs.encode(layout.x(rows)), outputs.encode(layout.y(rows))
            )

    def confirm(self, noise: Array, x: Array) -> None:
        """It has withstood a search on these inputs, which measured its noise anew."""
        z = self.model.inputs.encode(x)
        self.tried = np.array([z.min(0), z.max(0)])
        same = self.model is self.reference
        self.snapshots = [(row, replace(model, noise=noise)) for row, model in self.snapshots]
        self.model = self.reference if same else replace(self.model, noise=noise)

    def calibrate(self, scored: Scored, intervals: Array) -> None:
        missed = scored.residuals**2 > 1.96**2 * (scored.variance * self.widths + scored.sticking)
        self._misses = self._misses + intervals @ (missed / MISSES - 1)

    def end_block(self) -> None:
        step = self._misses / CALIBRATION
        self.widths, self._misses = np.clip(self.widths * np.exp(step), *WIDTHS), 0.0
        self.snapshot()

    def snapshot(self) -> None:
        """Those that are kept lie ever further apart into the past."""
        if self.model is not self.reference:
            self.snapshots.append((self.next_row, self.model))
        if len(self.snapshots) > SNAPSHOTS:
            ages = np.log(self.next_row + 1.0 - np.array([row for row, _ in self.snapshots[:-1]]))
            del self.snapshots[
                1 + int((ages[:-2] - ages[2:]).argmin()) if ages[0] - ages[-1] < SNAPSHOTS else 0
            ]

    def before(self, number: float) -> tuple[int, Model]:
        """The newest snapshot that has learned no row from `number` on, or else the oldest."""
        return next((s for s in reversed(self.snapshots) if s[0] <= number), self.snapshots[0])

    def rewind(self, number: int) -> bool:
        """Forget the rows from `number` on, as far as a snapshot reaches. False if it had none."""
        if self.next_row <= number:
            return False
        first, self.model = self.before(number)
        self.snapshots = [s for s in self.snapshots if s[0] < first] + [
            (min(first, number), self.model)
        ]
        self.next_row = min(first, number)
        return True
