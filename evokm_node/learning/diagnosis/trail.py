"""The newest rows, and Page's cumulative sum of the evidence that they are no noise.

A row is released to be learned once that sum is back at zero. So no error is ever unlearned.
"""

from __future__ import annotations

import dataclasses
from dataclasses import dataclass

import numpy as np

from evokm_node.arrays import Array
from evokm_node.learning.constants import BRIEF, CALM, CORRELATION, EVIDENCE, NORMAL
from evokm_node.learning.diagnosis.noise import Density, Scored, medians

AT_REST = 0.05  # of time at rest counts, since a model's error stays as it is there


@dataclass(frozen=True, eq=False)
class Trail:
    """Each array has an entry for each row."""

    rows: Array
    z: Array
    errors: Array  # the residuals
    sizes: Array  # the squared errors over their fitted variance
    telling: Array  # the share of that variance which is not from standing friction
    steps: Array  # the seconds that lead up to it
    moving: Array
    clock: Array
    motion: Array  # a clock that all but stands while the robot rests
    smooth: Array  # z, without single false readings and averaged over twice BRIEF
    level: Array  # the evidence for an error that this row alone gives
    total: Array  # the cumulative sum

    @classmethod
    def empty(cls, rows: Array, columns: int) -> Trail:
        table, none = np.empty((0, columns)), np.empty(0)
        return cls(rows, table, table, table, table, none, none > 0, none, none, table, none, none)

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, rows: slice | Array) -> Trail:
        return Trail(*(values[rows] for values in vars(self).values()))

    def __add__(self, other: Trail) -> Trail:
        return Trail(
            *map(np.concatenate, zip(vars(self).values(), vars(other).values(), strict=True))
        )

    def following(
        self,
        scored: Scored,
        steps: Array,
        moving: Array,
        noise: Density,
        rival: Array,
    ) -> Trail:
        """The trail of these next rows. `rival` is each one's evidence for another context."""
        z, whole = scored.z, scored.variance + scored.sticking
        errors = z, scored.residuals, scored.residuals**2 / whole, scored.variance / whole
        last = self[-1:] if len(self) else None
        start, motion, total = (last.clock[0], last.motion[0], last.total[0]) if last else (0, 0, 0)
        clock, pace = start + steps.cumsum(), steps * np.where(moving, 1, AT_REST)
        past = self[max(0, self.at(start - 2 * BRIEF) - 4) :]
        times = np.append(past.clock, clock)
        sums = np.vstack(
            [0 * z[:1], medians(np.vstack([np.zeros((4, z.shape[1])), past.z, z]), 4)[4:]]
        )
        ends = len(past) + 1 + np.arange(len(z))
        firsts, sums = np.searchsorted(times, clock - 2 * BRIEF + 1e-6), sums.cumsum(0)
        smooth = (sums[ends] - sums[firsts]) / (ends - firsts)[:, None]
        level = np.maximum(noise.surprise(smooth), rival)
        # Errors stay alike for a while, so a row counts for its share of that time.
        climb = (
            total + (level * np.minimum(np.where(level > 0, pace, steps) / CORRELATION, 1)).cumsum()
        )
        totals = climb - np.minimum(np.minimum.accumulate(climb), 0)
        return Trail(
            scored.rows,
            *errors,
            steps,
            moving,
            clock,
            motion + pace.cumsum(),
            smooth,
            level,
            totals,
        )

    def at(self, clock: float) -> int:
        return int(np.searchsorted(self.clock, clock))

    def alarms(self, noise: Density, lone: bool) -> Array:
        """The sum finds a small error that lasts. With `lone`, one moment may be enough."""
        return np.asarray(np.maximum(self.total, lone * noise.rarity(self.smooth)) > EVIDENCE)

    def settled(self, noise: Density) -> int:
        """How many of its rows show that they, and all before them, were no part of an error."""
        small = (np.abs(self.z) < NORMAL * noise.scale).all(1)
        return int(np.flatnonzero(np.append(True, small & (self.total <= 0)))[-1])

    def onset(self, noise: Density) -> int:
        """The row from which the errors are nearer to their last size than to noise."""
        size = np.log1p(((self.z / noise.scale) ** 2).mean(1))
        last = np.log1p(((self.smooth[-1] / noise.scale) ** 2).mean())
        return len(self) - 1 - int((size[::-1] - (last + np.log(2)) / 2).cumsum().argmax())

    def jumps(self, onset: int, noise: Density) -> bool:
        """Whether the error set in at once. One that the model makes grows as the robot moves."""
        rows = max(2, onset - self.at(self.clock[onset] - BRIEF))
        sums = np.pad(medians(self.z) / noise.scale, ((3 * rows + 1, 0), (0, 0))).cumsum(0)
        steps = np.linalg.norm(sums[2 * rows :] - 2 * sums[rows:-rows] + sums[: -2 * rows], axis=1)
        near = steps[onset + rows : onset + 3 * rows + 1]
        at = onset + rows + int(near.argmax()) if len(near) else len(steps)
        around = steps[at - 2 * rows : at + 2 * rows + 1 : 4 * rows]
        if len(around) < 2:
            return False
        before = np.linalg.norm(sums[at + rows] - sums[at]) / 2
        return bool(steps[at] > 2 * max(*around, rows, before))

    def calm(self) -> int:
        """How many of its last rows are noise."""
        return int(np.append(self.level[::-1] < 0, False).argmin())

    def ends(self, calm_since: float) -> Array:
        """Which rows follow CALM seconds of noise. That began at this time, before the first."""
        since = np.maximum.accumulate(np.where(self.level < 0, calm_since, self.clock))
        return np.asarray(self.clock - since >= CALM - 1e-6)

    def outliers(self, noise: Density) -> Array:
        """(n, f): the errors that stand out from those around them."""
        around = medians(self.z) if len(self) else self.z
        return np.asarray(np.abs(self.z - around) > noise.limit * noise.scale)

    def restarted(self) -> Trail:
        return dataclasses.replace(self, total=0 * self.total)
