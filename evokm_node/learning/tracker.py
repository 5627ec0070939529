"""Follows the stream with one promoted model: scores each row, then learns it."""

from __future__ import annotations

import dataclasses
from collections import deque

import numpy as np

from evokm_node.arrays import Array, spaced
from evokm_node.learning.drift import Alarm, DriftDetector
from evokm_node.learning.rows import NUMBER, Layout
from evokm_node.learning.scorecard import recalibrated
from evokm_node.machines.model import Model

SNAPSHOTS, SNAPSHOT_ROWS = 6, 150


class Tracker:
    def __init__(
        self, layout: Layout, model: Model, reference: Model, first: int, detector: DriftDetector
    ) -> None:
        """`first` is the number of the first row that `model` has not learned."""
        self._layout, self.model, self.reference = layout, model, reference
        self.detector = detector
        self._origin = (first, model)
        self._snapshots: deque[tuple[int, Model]] = deque(maxlen=SNAPSHOTS)
        self._since_snapshot = 0

    def score(self, rows: Array) -> Scored:
        z = self.model.inputs.encode(self._layout.x(rows))
        targets = self.model.outputs.encode(self._layout.y(rows))
        scores, variance, strange = self.model.assess(z, strict=True)
        errors = drift = (targets - scores) / np.sqrt(variance)
        novel = strange
        if self.reference.revision != self.model.revision:
            expected, variance, novel = self.reference.assess(z, strict=True)
            drift = (targets - expected) / np.sqrt(variance)
        return Scored(rows, z, targets, scores, errors, strange, drift, novel)

    def watch(self, scored: Scored, among: Array) -> Alarm | None:
        """Errors in new territory say nothing about whether the mapping has changed."""
        judged = among & ~scored.novel
        self.detector.skip(int((among & scored.novel).sum()))
        return self.detector.observe(scored.rows[judged, NUMBER], scored.drift[judged])

    def learn(self, scored: Scored, among: Array) -> None:
        if self._since_snapshot >= SNAPSHOT_ROWS:
            self._snapshots.append((int(scored.rows[0, NUMBER]), self.model))
            self._since_snapshot = 0
        self._since_snapshot += int(among.sum())
        model = self.model.updated(scored.z[among], scored.targets[among])
        noise = recalibrated(model.noise, self.reference.noise / 4, scored.errors[among])
        self.model = dataclasses.replace(model, noise=noise)

    def absorbs(self, alarm: Alarm, rows: Array) -> bool:
        """Whether learning has made the rows since the alarm's onset look normal."""
        rows, model = rows[spaced(len(rows), 200)], self.model
        z = model.inputs.encode(self._layout.x(rows))
        targets = model.outputs.encode(self._layout.y(rows))
        if model.revision == self.reference.revision:  # it does not learn online
            model = model.updated(z, targets)
        errors = (targets - model.scores(z)) / np.sqrt(self.reference.noise[0])
        return self.detector.absorbed(alarm, errors)

    def refresh(self) -> None:
        """Measure drift from the present model on, unless a drift may be under way."""
        if self.detector.quiet:
            self.reference = dataclasses.replace(self.model, noise=self.reference.noise)

    def before(self, number: float) -> tuple[int, Model]:
        """The newest kept model that had learned no row from `number` on, and its next row.

        Failing that, the oldest.
        """
        return next((s for s in reversed(self._snapshots) if s[0] <= number), self._origin)

    def rewind(self, number: float) -> int:
        """Forget the rows from `number` on. Returns the first row that must be learned again."""
        first, model = self.before(number)
        self.model = dataclasses.replace(model, revision=self.model.revision + 1)
        self._snapshots = deque((s for s in self._snapshots if s[0] <= first), SNAPSHOTS)
        return first


@dataclasses.dataclass(frozen=True)
class Scored:
    rows: Array
    z: Array  # encoded inputs
    targets: Array  # encoded outputs
    scores: Array
    errors: Array  # of the model, in standard deviations
    strange: Array  # novel to the model
    drift: Array  # errors of the reference, in standard deviations
    novel: Array  # to the reference
