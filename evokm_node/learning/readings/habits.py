"""What each channel has done so far, and so which readings a robot could have given next.

A step is a first difference of a channel's readings, and a bend is a second difference.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from evokm_node.arrays import Array
from evokm_node.learning.constants import NORMAL

LEAP = 0.05  # of a channel's range: a smaller bend is never suspect
REACH = 5.0  # a reading is suspect if it lies this many ranges outside its range
ABSURD, ABSURD_AT_REST = 20.0, 100.0  # times the largest reading: no robot jumps as far
UNITS = (180 / np.pi, np.pi / 180, 1e3, 1e-3)  # the factors that drivers mix up
LIVELY = 20.0  # a channel has really moved once its range is this many times its jitter


@dataclass
class Habits:
    """Each field has an entry for each channel. Only good readings count."""

    is_input: Array
    low: Array
    high: Array
    step: Array  # the least that its mean nonzero step has been over a block
    bend: Array  # the most that its fourth largest bend in a block has been

    @classmethod
    def of(cls, is_input: Array, values: Array) -> Habits:
        zeros = np.zeros(len(is_input))
        habits = cls(is_input, values.min(0), values.max(0), zeros + np.inf, zeros)
        habits.note_blocks(values[:, None])
        return habits

    def widen(self, values: Array) -> None:
        self.low = np.minimum(self.low, values.min(0))
        self.high = np.maximum(self.high, values.max(0))

    def note_blocks(self, blocks: Array) -> None:
        """Learns from blocks of consecutive readings (rows, blocks, channels)."""
        steps = blocks[1:] - blocks[:-1]
        moves = (steps != 0).sum(0)
        mean = np.where(moves, np.abs(steps).sum(0) / np.maximum(moves, 1), np.inf)
        self.step = np.minimum(self.step, mean.min(0))
        if len(bends := np.abs(steps[1:] - steps[:-1])) >= 4:  # an outlier makes three large ones
            self.bend = np.maximum(self.bend, np.sort(bends, axis=0)[-4].max(0))

    @property
    def span(self) -> Array:
        return np.asarray(self.high - self.low)

    @property
    def magnitude(self) -> Array:
        """The largest reading among the inputs, or the outputs, which tend to share a unit."""
        sizes = np.maximum(-self.low, self.high)
        inputs, outputs = sizes[self.is_input].max(), sizes[~self.is_input].max()
        return np.where(self.is_input, inputs or outputs or np.inf, outputs or inputs or np.inf)

    @property
    def travelled(self) -> Array:
        """Whether its range is that of a motion, and not merely of its noise or its levels."""
        return np.asarray(self.span > LIVELY * self.step)

    @property
    def leap(self) -> Array:
        """The least bend that is no part of its motion."""
        return np.asarray(np.maximum(NORMAL * self.bend, LEAP * self.span))

    def beyond(self, values: Array) -> Array:
        """How many ranges the readings (n, channels) lie outside their ranges."""
        outside, span = np.maximum(self.low - values, values - self.high), self.span
        return np.asarray(outside / (span if span.all() else np.where(span, span, self.magnitude)))

    def unit_factor(self, channel: int, path: Array) -> float:
        """The factor by which the readings after the first two continue those, or 1."""
        tolerance = abs(2 * path[1] - path[0]) / 10
        # Growth into the range is more likely the end of a shrinking that went unnoticed.
        within = self.low[channel] <= path[2] <= self.high[channel]
        for unit in (unit for unit in UNITS if unit < 1 or not within):
            if np.abs(np.diff(np.append(path[:2], path[2:] / unit), 2)).max() < tolerance:
                return unit
        return 1.0

    def absurd(self, channel: int, path: Array) -> bool:
        """Whether the readings jump far beyond all so far, skipping the points between."""
        outside = max(self.low[channel] - path.min(), path.max() - self.high[channel])
        bend = np.abs(np.diff(path, 2)).max()
        reach, jump = ABSURD, self.span[channel]
        if not self.travelled[channel]:  # then its range says nothing of its first motion
            reach, jump = ABSURD_AT_REST, np.ptp(path) / 2
        return bool(outside > reach * self.magnitude[channel] and bend > jump)
