"""What each channel has done so far, and so which readings a robot could have given next.

A step is a first difference of a channel's readings, and a bend is a second difference.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from evokm_node.arrays import Array
from evokm_node.learning.constants import NORMAL

LEAP = 0.05  # of a channel's range: a smaller bend is never in doubt
ROUGH = 10.0  # times its greatest bend so far: a sensor's noise does not grow as much
REACH = 5.0  # ranges beyond its range from which a reading is in doubt
ABSURD, UNBOUNDED = 20.0, 1000.0  # times the largest reading: an output's step, and a first step
UNITS = (180 / np.pi, np.pi / 180, 1e3, 1e-3)  # that drivers mix up
LIVELY = 20.0  # a channel has really moved once its range is this many times its jitter


@dataclass
class Habits:
    """Each field has an entry for each channel. Only believed readings count."""

    is_input: Array
    low: Array
    high: Array
    step: Array  # the least that its mean step has been over a block
    speed: Array  # the most that its usual step has been
    bend: Array  # and its usual bend
    tremble: Array  # and its median bend, which no leaps or outliers have raised

    @classmethod
    def of(cls, is_input: Array, values: Array) -> Habits:
        zeros = np.zeros(len(is_input))
        habits = cls(is_input, values.min(0), values.max(0), zeros + np.inf, *[zeros] * 3)
        habits.note_block(values)
        return habits

    def widen(self, values: Array) -> None:
        self.low = np.minimum(self.low, values.min(0))
        self.high = np.maximum(self.high, values.max(0))

    def note_block(self, values: Array) -> None:
        steps, bends = np.abs(np.diff(values, axis=0)), np.abs(np.diff(values, 2, axis=0))
        moves = (steps > 0).sum(0)
        mean = np.where(moves, steps.sum(0) / np.maximum(moves, 1), np.inf)
        self.step = np.minimum(self.step, mean)
        if len(bends) >= 4:  # one wrong reading makes up to three large ones
            self.speed = np.maximum(self.speed, np.sort(steps, axis=0)[-4])
            self.bend = np.maximum(self.bend, np.sort(bends, axis=0)[-4])
            self.tremble = np.maximum(self.tremble, np.median(bends, axis=0))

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
    def known(self) -> Array:
        """A channel that is slight beside its fellows may have far more to show."""
        return np.asarray(self.travelled & (ROUGH * self.span > self.magnitude))

    @property
    def leap(self) -> Array:
        """The least bend that is no part of its motion. Until it has travelled, none is known."""
        return np.where(self.travelled, np.maximum(NORMAL * self.bend, LEAP * self.span), np.inf)

    def beyond(self, values: Array) -> Array:
        """How far the readings (n, channels) lie outside the ranges, in ranges."""
        outside = np.maximum(self.low - values, values - self.high)
        return np.asarray(outside / np.where(self.span > 0, self.span, self.magnitude))

    def rescaled(self, paths: Array) -> Array:
        """Where inputs (n, channels) step by about a unit's factor. Near zero that is no leap."""
        old, new = paths[:-1], paths[1:]
        alike = [np.abs(new / unit - old) < np.abs(old) / ROUGH for unit in UNITS]
        return np.asarray(np.any(alike, 0) & (np.abs(old) > ROUGH * self.bend) & self.is_input)

    def other_unit(self, channel: int, path: Array) -> float:
        """The factor by which the readings after the first two continue those, or 1."""
        course = abs(2 * path[1] - path[0])
        # An output may well drop to almost nothing, and any step from zero is a multiple of zero.
        shrinks = self.is_input[channel]
        within = self.low[channel] <= path[2] <= self.high[channel]
        grows = not within and course > 2 * NORMAL * self.bend[channel]
        for unit in (unit for unit in UNITS if (shrinks if unit < 1 else grows)):
            if REACH * np.abs(np.diff(np.append(path[:2], path[2:] / unit), 2)).max() < course:
                return unit
        return 1.0

    def amplified(self, channel: int, values: Array) -> bool:
        """Another unit multiplies the noise too, which shows even where the reading is small."""
        noise = min(float(np.median(np.abs(np.diff(values, order)))) for order in (2, 3))
        usual = max(self.tremble[channel], self.step[channel])
        return bool(self.known[channel] and noise > ROUGH**2 * usual > 0)

    def possible(self, channel: int, path: Array, seam: bool) -> bool:
        """Whether a robot could have given these readings, of which the first two are believed.

        At a `seam` most inputs jump at once, as between two recordings or random poses.
        """
        steps, bends = np.abs(np.diff(path[2:])), np.abs(np.diff(path, 2))
        span, magnitude = self.span[channel], self.magnitude[channel]
        known = self.known[channel]
        jolts = known and bends[:2].max() > NORMAL * bends[2:].max()
        outside = max(self.low[channel] - path.min(), path.max() - self.high[channel])
        if not seam and outside > span and self.amplified(channel, path[2:]):
            return False
        if bends.max() < np.ptp(path) / 2 and not jolts:  # it has passed through the points between
            return True
        is_input, rough = self.is_input[channel], np.median(bends[2:]) > ROUGH * self.bend[channel]
        if outside > REACH * magnitude:  # then only a sensor that has kept its noise is believed
            most = (0 if is_input else ABSURD) if known else UNBOUNDED
            return bool(outside < most * magnitude and bends[2:].any() and not rough)
        if is_input and (seam or not known):
            return True
        if is_input:
            races = outside > span and np.median(steps) > NORMAL * self.speed[channel]
            noisy = rough and REACH * trembling(path[2:]) > max(span, np.ptp(path[2:]))
            return not (races or noisy)
        # A motor's current does get much rougher when it begins to move.
        return not (rough and self.travelled[channel] and outside > REACH * ABSURD * span)


def trembling(values: Array) -> float:
    """The usual bend of noise. A scan that dwells at each point bends as much, but seldom steps."""
    steps, bends = (float(np.median(np.abs(np.diff(values, order)))) for order in (1, 2))
    return min(bends, 2 * steps)
