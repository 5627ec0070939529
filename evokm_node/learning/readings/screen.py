"""Keeps out readings that no robot could have given. It needs no model, and no stamps.

A reading is in doubt if it leaps off its channel's course, or lies far outside its range. Its row
and the later ones then wait until the next readings show what it was.
"""

from __future__ import annotations

from dataclasses import dataclass
from enum import IntEnum

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from evokm_node.arrays import Array
from evokm_node.features.signals import wraps_of
from evokm_node.learning.constants import NORMAL
from evokm_node.learning.readings.habits import LEAP, LIVELY, REACH, Habits, trembling
from evokm_node.learning.rows import VALUES
from evokm_node.tuning.preparation import wild_rows

WARM_UP = 40  # rows that set each channel's first range
BURST = 25  # rows after which a reading in doubt is no spike, or a broken channel is sound
CALM = 3  # readings that show a channel to be on a course: the fewest that have a bend
SPIKE = 2  # the longest spike that stays near the range


class Mark(IntEnum):
    """What a reading has turned out to be."""

    OPEN = 0
    GOOD = 1
    SPIKE = 2
    WILD = 3
    SHRUNK = 4  # in a larger unit, and so perhaps within the range


Ruling = list[tuple[Mark, int]]  # for so many readings each, in order


@dataclass
class Screen:
    """All that a `ReadingFilter` remembers."""

    rows: Array  # that wait
    marks: Array  # (rows, channels)
    last: Array  # (2, channels): the readings before those, good or not
    broken: Array  # (channels,): the mark of a fault that lasts, or 0
    habits: Habits | None = None


class ReadingFilter:
    """`exempt` channels may read anything. A wrap of a channel with a period is no leap."""

    def __init__(self, is_input: Array, periods: Array, exempt: Array) -> None:
        self._is_input, self._periods, self._exempt = is_input, periods, exempt
        none = np.zeros((0, len(periods)))
        self.screen = Screen(np.zeros((0, 2 + len(periods))), none.astype(int), none, 0 * exempt)
        self._block, self._expected = none, none

    def expect(self, corners: Array) -> None:
        """A model from elsewhere has seen this range (2, channels)."""
        self._expected = corners
        if self.screen.habits:
            self.screen.habits.widen(corners)

    def admit(self, rows: Array, warm_up: int = WARM_UP) -> tuple[Array, Array]:
        """The rows whose verdict is in now, in order, and their marks (n, channels)."""
        screen = self.screen
        screen.rows = np.vstack([screen.rows, rows])
        screen.marks = np.vstack([screen.marks, np.zeros(rows[:, VALUES].shape, int)])
        done = [(screen.rows[:0], screen.marks[:0])]
        if screen.habits is None and len(screen.rows) >= warm_up:
            self._begin(screen.rows[:warm_up, VALUES])
        while screen.habits and len(screen.rows):
            doubts = self._doubts(screen.habits)
            if clear := _leading(np.logical_not(doubts.any(1))):
                done.append(self._release(screen.habits, clear))
            elif not self._examine(screen.habits, np.flatnonzero(doubts[0])):
                break
        return np.vstack([own for own, _ in done]), np.vstack([marks for _, marks in done])

    def _begin(self, values: Array) -> None:
        screen = self.screen
        wild = np.column_stack([wild_rows(own[:, None]) for own in values.T]) & ~self._exempt
        good = values[~wild.any(1)] if not wild.any(1).all() else values
        screen.habits = habits = Habits.of(self._is_input, good)
        if len(self._expected):  # then even the first readings can be judged
            habits.low, habits.high = self._expected
            believed = habits.beyond(values).max(0) <= REACH
            habits.step, habits.speed = np.zeros(len(believed)), believed * habits.speed
            habits.bend, habits.tremble = believed * habits.bend, believed * habits.tremble
        else:
            screen.marks[: len(values)] = np.where(wild, Mark.SPIKE, Mark.GOOD)
        screen.last = np.clip(values[[0, 0]], habits.low, habits.high)

    def _paths(self) -> Array:
        """(2 + rows, channels): the last readings, and then the waiting ones."""
        paths = np.vstack([self.screen.last, self.screen.rows[:, VALUES]])
        if habits := self.screen.habits:  # a turn that is far beyond its range is a wild reading
            wraps = wraps_of(paths) * (self._is_input & (self._periods == 0))
            paths[1:] -= (wraps * (np.abs(wraps) < LIVELY * habits.span)).cumsum(0)
        for channel in np.flatnonzero(self._periods):
            period, own = self._periods[channel], paths[:, channel]
            wraps = np.abs(np.abs(steps := np.diff(own)) - period) < period / 2
            own[1:] -= period * np.cumsum(np.sign(steps) * wraps)
        return paths

    def _far(self, habits: Habits) -> Array:
        values = self.screen.rows[:, VALUES]
        return np.asarray((habits.beyond(values) > REACH) & (np.abs(values) >= self._periods))

    def _doubts(self, habits: Habits) -> Array:
        paths = self._paths()
        leaps = (np.abs(np.diff(paths, 2, axis=0)) > habits.leap) | habits.rescaled(paths[1:])
        doubts = leaps | self._far(habits) | (self.screen.broken > 0)
        return np.asarray(doubts & ~self._exempt & (self.screen.marks == Mark.OPEN))

    def _release(self, habits: Habits, count: int) -> tuple[Array, Array]:
        screen = self.screen
        rows, screen.rows = np.split(screen.rows, [count])
        marks, screen.marks = np.split(screen.marks, [count])
        screen.last = np.vstack([screen.last, rows[-2:, VALUES]])[-2:]
        if len(good := rows[(marks <= Mark.GOOD).all(1), VALUES]):
            habits.widen(good)
            self._block = np.vstack([self._block, good])
            while len(self._block) >= BURST:
                habits.note_block(self._block[:BURST])
                self._block = self._block[BURST:]
        return rows, marks

    def _examine(self, habits: Habits, channels: Array) -> bool:
        """Marks the first waiting readings of these channels. False if one needs more rows."""
        screen, paths, settled = self.screen, self._paths(), True
        far = self._far(habits)
        seam = 2 * self._is_input[channels].sum() > self._is_input.sum()
        for c in channels.tolist():
            if screen.broken[c]:
                ruling = self._recovery(habits, c, paths[:, c])
            else:
                ruling = self._excursion(habits, c, paths[: 2 + BURST + CALM, c], far[:, c], seam)
            if ruling:
                marks = np.concatenate([np.full(count, mark) for mark, count in ruling])
                screen.marks[: len(marks), c] = marks
                screen.broken[c] = marks[-1] * (marks[-1] >= Mark.WILD)
            settled &= bool(ruling)
        return settled

    def _excursion(self, habits: Habits, c: int, path: Array, far: Array, seam: bool) -> Ruling:
        """`path` has two believed readings, and then the one in doubt."""
        leap, (before, last), values = habits.leap[c], path[:2], path[2:]
        course = last + np.arange(1, len(values) + 1) * (last - before)
        away = np.minimum(np.abs(values - course), np.abs(values - last))
        least = (1 if self._is_input[c] else NORMAL) * LEAP * habits.span[c]
        gross = away[0] > max(least, REACH * habits.bend[c])
        # Whatever leaps back onto its course was never away. Near the range it must be at once.
        absurd = habits.travelled[c] or away[0] > REACH * habits.magnitude[c]
        longest = BURST if far[0] and absurd else SPIKE * (gross or far[0])
        for at in range(1, min(longest, len(values) - CALM) + 1):
            after = away[at : at + CALM].max()
            if np.isinf(leap):  # it has no course, only a range
                back = after <= 2 * habits.span[c] and REACH * away[at - 1] > away[:at].max()
            else:
                back = abs(values[at] - values[at - 1]) > away[at - 1] / 2 > 1.5 * after
            if back and not far[at : at + CALM].any():
                return [(Mark.SPIKE, at), (Mark.GOOD, CALM - 1)]
        # An output may well step, and a contact must show at once.
        waited = len(values) >= longest + CALM and not far[: len(values)].any()
        if waited and not self._is_input[c] and habits.other_unit(c, path[: 2 + CALM]) == 1:
            return [(Mark.GOOD, 2)]
        if len(values) < BURST + CALM:
            return []
        unit = habits.other_unit(c, path[: 2 + CALM + 1])
        if unit > 1 or (unit < 1 and not self._at_new_pose(habits)):
            return [(Mark.SHRUNK if unit < 1 else Mark.WILD, CALM)]
        if not habits.possible(c, path, seam):
            return [(Mark.WILD, CALM)]
        return [(Mark.GOOD, CALM)]

    def _at_new_pose(self, habits: Habits) -> bool:
        """Whether most inputs that jump at the first waiting row do so by no change of unit."""
        paths = self._paths()[: 2 + CALM + 1]
        jumps = self._is_input & (np.abs(np.diff(paths[:3], 2, axis=0)[0]) > LEAP * habits.span)
        alike = [habits.other_unit(c, paths[:, c]) == 1 for c in np.flatnonzero(jumps).tolist()]
        return 2 * sum(alike) > len(alike)

    def _recovery(self, habits: Habits, c: int, path: Array) -> Ruling:
        """A fault ends where the readings begin to stay within reach, and on a course."""
        mark, values, steps = Mark(self.screen.broken[c]), path[2:], np.abs(np.diff(path[1:]))
        outside = np.maximum(habits.low[c] - values, values - habits.high[c])
        near = outside <= REACH * habits.magnitude[c]
        if mark is Mark.SHRUNK:
            near &= np.abs(values) > max(-habits.low[c], habits.high[c]) / LIVELY
            return [(Mark.GOOD, min(2, len(near)))] if near[0] else [(mark, _leading(~near))]
        if not near[0]:
            return [(mark, _leading(~near))]
        if (run := _leading(near)) < BURST:
            return [(mark, run)] if run < len(near) else []
        bend = max(abs(np.diff(values[:3], 2)[0]), trembling(values[:BURST]))
        if bend > max(habits.leap[c], habits.span[c] / REACH) or habits.amplified(
            c, values[:BURST]
        ):
            return [(mark, 1)]
        # A wrong unit looks right near zero. Its end shows as a leap, unless that is near zero too.
        after = sliding_window_view(steps[1:], BURST - 1).max(1)
        least = min(habits.leap[c], habits.span[c])
        leaps = steps[: len(after)] > np.maximum(NORMAL * after, least)
        if leaps[0] or (run := _leading(~leaps[:run])) >= LIVELY * BURST:
            return [(Mark.GOOD, BURST)]
        return [(mark, run)] if run < len(leaps) else []


def _leading(flags: Array) -> int:
    """How many of them are true before the first that is not."""
    return int(np.append(flags, False).argmin())
