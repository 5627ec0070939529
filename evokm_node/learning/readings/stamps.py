"""Spaces out stamps that come in bunches, and notices those that cannot be seconds."""

from __future__ import annotations

import numpy as np

from evokm_node.arrays import Array
from evokm_node.kinematics import pairing
from evokm_node.learning.constants import LONGEST_INTERVAL, MIN_ROWS, NORMAL
from evokm_node.learning.rows import TIME, VALUES

BLOCK_ROWS = 500  # the newest, by which the stamps are judged
LEAP = 0.12  # of their ranges: most of a stream's inputs do not move so far from row to row
LOCKING = 5.0  # seconds over which stamps that are spaced out follow the bunched ones


class Stamps:
    """Judges by the newest rows' stamps, and by how far their first `inputs` channels move."""

    def __init__(self, inputs: int) -> None:
        self._inputs, self._recent = inputs, np.empty((0, 2 + inputs))
        self._clock = np.nan  # the last stamp that it gave out
        self.bunched = False
        self.stalled = False  # they do not advance
        self.stretched = 0.0  # the usual interval, if that is too long for so smooth a motion
        self.separate = (
            False  # the rows are poses, by their stamps or for want of any by their jumps
        )

    def memory(self) -> tuple[Array, float]:
        return self._recent, self._clock

    def restore(self, recent: Array, clock: float) -> None:
        """Or else the first stamps after a restart would pass in their bunches."""
        self._recent, self._clock = recent, clock
        self._judge()

    def jump(self, ranges: Array) -> bool:
        """Whether the rows are poses by their stamps, or jump about within these inputs' ranges."""
        recent = self._recent[-MIN_ROWS:]
        if len(recent) < 2 or (self.separate and np.isfinite(recent[-1, TIME])):
            return self.separate
        steps = np.diff(recent[:, VALUES], axis=0) / (ranges[: self._inputs] + 1e-100)
        leaps = (np.abs(steps) > LEAP) & (np.abs(steps) < 2)  # a greater one is a false reading
        return bool((leaps.mean(1) > 0.5).mean() > 0.2)

    def _judge(self) -> None:
        recent = self._recent
        if not len(intervals := np.diff(recent[-MIN_ROWS - 1 :, TIME])):
            return
        usual = float(np.sort(intervals)[len(intervals) // 2])  # their median
        slow = usual >= LONGEST_INTERVAL * (1 - 1e-3)
        self.stretched = usual if slow and len(intervals) == MIN_ROWS and self._smooth() else 0.0
        self.separate = slow and not self.stretched
        if usual != usual:
            self.separate = pairing.are_poses(recent[-5 * MIN_ROWS :, VALUES])

    def mended(self, rows: Array) -> Array:
        new = rows[:, : 2 + self._inputs]
        recent = self._recent = np.concatenate([self._recent, new])[-BLOCK_ROWS:]
        intervals = recent[1:, TIME] - recent[:-1, TIME]
        self._judge()
        if len(intervals) < MIN_ROWS or not len(rows):
            return rows
        self.stalled = len(recent) == BLOCK_ROWS and not intervals.any()
        self.bunched = bool(interval := _bunched_interval(intervals))
        if not self.bunched:
            self._clock = rows[-1, TIME]
            return rows
        rows = rows.copy()
        for row in rows:  # a phase-locked loop
            late = row[TIME] - (self._clock + interval)
            if abs(late) < LONGEST_INTERVAL:
                row[TIME] -= late * (1 - interval / LOCKING)
            self._clock = row[TIME]
        return rows

    def _smooth(self) -> bool:
        """Whether most of the inputs that move keep their course from one row to the next."""
        x = self._recent[:, VALUES]
        steps, bends = (np.abs(np.diff(x, order, axis=0)).mean(0) for order in (1, 2))
        return bool(2 * (NORMAL * bends < steps).sum() >= max(1, np.count_nonzero(steps)))


def _bunched_interval(intervals: Array) -> float:
    """The mean interval, if many rows have nearly the stamp of the row before. Otherwise 0."""
    running = (intervals >= 0) & (intervals < LONGEST_INTERVAL)
    mean = intervals[running].sum() / max(1, np.count_nonzero(running))
    close = running & (intervals < mean / 4)
    if close.mean() < 0.4 or len(gaps := np.flatnonzero(running & ~close)) < 2:
        return 0.0
    whole = slice(gaps[0] + 1, gaps[-1] + 1)
    return float(intervals[whole][running[whole]].mean())
