"""Tells rest from motion, by each channel's range and jitter."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from evokm_node.arrays import Array
from evokm_node.learning.constants import NORMAL
from evokm_node.learning.readings.habits import LIVELY
from evokm_node.learning.rows import VALUES

STILL = 0.02  # of a channel's range: within this, or within its jitter, it is at rest


@dataclass
class Ranges:
    """Of each channel, over the rows so far."""

    low: Array
    high: Array
    jitter: Array  # the mean size of its second differences, which smooth motion hardly has
    count: int

    @classmethod
    def of(cls, values: Array) -> Ranges:
        jitter = np.abs(np.diff(values, 2, axis=0)).sum(0) / max(1, len(values) - 2)
        return cls(values.min(0), values.max(0), jitter, max(0, len(values) - 2))

    def joined(self, other: Ranges) -> Ranges:
        count = self.count + other.count
        jitter = (self.count * self.jitter + other.count * other.jitter) / max(1, count)
        return Ranges(
            np.minimum(self.low, other.low), np.maximum(self.high, other.high), jitter, count
        )

    @property
    def span(self) -> Array:
        return np.asarray(self.high - self.low)

    @property
    def lively(self) -> Array:
        """Whether its range is that of a motion, and not merely of its noise."""
        return np.asarray(self.span > LIVELY * self.jitter)

    @property
    def telling(self) -> bool:
        """Whether rest can be told from motion. Not where most channels only jump about."""
        lively = self.lively
        return bool(lively.any() and 2 * lively.sum() >= np.count_nonzero(self.span))

    def still(self, values: Array, pose: Array) -> Array:
        """Which rows (n,) rest at `pose`. They may hold the first channels alone."""
        tolerance, lively = np.maximum(STILL * self.span, NORMAL * self.jitter), self.lively
        near = np.abs(values - pose) <= tolerance[: len(pose)]
        return np.asarray(near[:, lively[: len(pose)]].all(1) & self.telling)


class Rest:
    """Once a whole block has rested at one pose, later rows at that pose teach nothing more."""

    def __init__(self, ranges: Ranges | None = None) -> None:
        self.ranges, self._pose, self._block = ranges, np.empty(0), list[Array]()

    def expect(self, corners: Array) -> None:
        """A model from elsewhere has seen this range (2, channels), so rest shows at once."""
        known = Ranges.of(corners)
        self.ranges = self.ranges.joined(known) if self.ranges else known

    def moving(self, rows: Array) -> Array:
        """(n,), as they would be if they came next."""
        if not (self.ranges and self._pose.size):
            return np.ones(len(rows), bool)
        return np.logical_or.accumulate(~self.ranges.still(rows[:, VALUES], self._pose))

    def note(self, rows: Array, moving: Array) -> None:
        self._block.append(rows[:, VALUES])
        self._pose = self._pose[:0] if moving.any() else self._pose

    def end_block(self) -> bool:
        """Returns whether the robot has now moved for the first time."""
        if not self._block:
            return False
        values, self._block, before = np.concatenate(self._block), [], self.ranges
        ranges = self.ranges = before.joined(Ranges.of(values)) if before else Ranges.of(values)
        if not self._pose.size and len(values) > 2 and ranges.still(values, values.mean(0)).all():
            self._pose = values.mean(0)
        return bool(before and ranges.telling and not before.telling)
