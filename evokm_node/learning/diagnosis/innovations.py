"""The newest rows' errors, and Page's cumulative sum of the evidence that they are no noise."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from evokm_node.arrays import Array
from evokm_node.learning.constants import BRIEF, CORRELATION, EVIDENCE, NORMAL
from evokm_node.learning.diagnosis.noise import Density, ScoredRows, medians
from evokm_node.learning.rows import Table

AT_REST = 0.05  # of time at rest counts, since a model's error stays as it is there


@dataclass(frozen=True, eq=False)
class Innovations(Table):
    z: Array
    sizes: Array  # the squared errors over their fitted variance
    telling: Array  # the share of that variance which is not from standing friction
    smooth: Array  # z, without single false readings and averaged over twice BRIEF
    novel: Array
    moving: Array
    steps: Array  # the seconds that lead up to it
    clock: Array
    motion: Array  # a clock that all but stands while the robot rests
    level: Array  # the evidence for an error that this row alone gives
    total: Array  # the cumulative sum

    @classmethod
    def empty(cls, rows: Array, columns: int) -> Innovations:
        tables, none = [np.empty((0, columns))] * 4, np.empty(0)
        return cls(rows, *tables + [none > 0] * 2 + [none] * 5)

    def following(
        self,
        scored: ScoredRows,
        clock: Array,
        steps: Array,
        moving: Array,
        noise: Density,
        rival: Array | float,
    ) -> Innovations:
        """Those of the next rows. `rival` is each one's evidence for another context."""
        z, whole = scored.z, scored.variance + scored.sticking
        motion, total = (self.motion[-1], self.total[-1]) if len(self) else (0.0, 0.0)
        first = max(0, self.at(clock[0] - 2 * BRIEF) - 4)
        pace = steps * np.where(moving, 1, AT_REST)
        times, values = np.append(self.clock[first:], clock), [0 * z[[0] * 5], self.z[first:], z]
        sums = medians(np.vstack(values), 4)[4:].cumsum(0)
        ends = len(times) + 1 + np.arange(-len(z), 0)
        starts = np.searchsorted(times, clock - 2 * BRIEF + 1e-6)
        smooth = (sums[ends] - sums[starts]) / (ends - starts)[:, None]
        level = np.maximum(noise.surprise(smooth), rival)
        # Errors stay alike for a while, so a row counts for its share of that time.
        share = np.minimum(np.where(level > 0, pace, steps) / CORRELATION, 1)
        climb = total + (level * share).cumsum()
        totals = climb - np.minimum(np.minimum.accumulate(climb), 0)
        errors = z, scored.residuals**2 / whole, scored.variance / whole, smooth
        time = moving, steps, clock, motion + pace.cumsum()
        return Innovations(scored.rows, *errors, scored.novel.max(1), *time, level, totals)

    def at(self, clock: float) -> int:
        return int(np.searchsorted(self.clock, clock))

    def alarms(self, noise: Density, lone: bool) -> Array:
        """The sum finds a small error that lasts. With `lone`, one moment may be enough."""
        return np.asarray(np.maximum(self.total, lone * noise.rarity(self.smooth)) > EVIDENCE)

    def settled(self, noise: Density) -> float:
        """The time before which its rows are known to be no part of an error."""
        small = (np.abs(self.z) < NORMAL * noise.scale).all(1) & (self.total <= 0)
        return float(np.nextafter(self.clock[small].max(initial=-np.inf), np.inf))

    def onset(self, noise: Density) -> float:
        """The time from which the errors are nearer to their last size than to noise."""
        size = np.log1p(((self.z / noise.scale) ** 2).mean(1))
        last = np.log1p(((self.smooth[-1] / noise.scale) ** 2).mean())
        return float(self.clock[-1 - (size[::-1] - (last + np.log(2)) / 2).cumsum().argmax()])

    def outliers(self, noise: Density) -> Array:
        """(n, f): the errors that stand out from those around them (Hampel's identifier)."""
        apart = np.abs(self.z - (level := medians(self.z)))
        return np.asarray(apart > noise.limit * noise.scale + np.abs(level))
