"""Keeps out readings that no robot could have given. It needs no model, and no stamps.

A reading is suspect if it leaps off its channel's course, or lies far outside its range. Its row
and the later ones then wait until the next readings show what it was.
"""

from __future__ import annotations

from dataclasses import dataclass
from enum import IntEnum

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from evokm_node.arrays import Array
from evokm_node.learning.constants import NORMAL
from evokm_node.learning.readings.habits import LEAP, LIVELY, REACH, Habits
from evokm_node.learning.rows import VALUES
from evokm_node.tuning.preparation import wild_rows

WARM_UP = 40  # rows that set each channel's first range
BLOCK = 25  # rows that show a fault to have begun or ended, and over which habits are measured
CALM = 3  # readings that show a channel to be on a course: the fewest that have a bend
SPIKE = 2  # readings in the longest spike


class Mark(IntEnum):
    """What a reading has turned out to be."""

    OPEN = 0
    GOOD = 1
    SPIKE = 2
    WILD = 3
    SHRUNK = 4  # in a larger unit, and so perhaps within the range
    PLACEHOLDER = 5  # the whole row is zero, as from a driver that has yet to hear its robot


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

    def admit(
        self, rows: Array, warm_up: int = WARM_UP, trusted: bool = False
    ) -> tuple[Array, Array]:
        """The rows whose verdict is in now, in order, and their marks (n, channels).

        All that are `trusted` pass at once.
        """
        screen = self.screen
        rows = np.concatenate([screen.rows, rows])
        marks = np.zeros((len(rows), len(self._periods)), int)
        marks[: len(screen.marks)] = screen.marks
        values, done = np.ascontiguousarray(rows[:, VALUES]), 0
        if trusted:
            marks[:], done = Mark.GOOD, len(rows)
        elif screen.habits is None and len(rows) >= warm_up:
            self._begin(values[:warm_up], marks)
        while screen.habits and done < len(rows):
            if not (count := self._judge(screen.habits, values[done:], marks[done:])):
                break
            self._learn(screen.habits, values[done : done + count], marks[done : done + count])
            done += count
        screen.rows, screen.marks = rows[done:], marks[done:]
        return rows[:done], marks[:done]

    def _begin(self, values: Array, marks: Array) -> None:
        """Takes the first habits from these readings, or the ranges from a loaded model."""
        wild = np.column_stack([wild_rows(column[:, None]) for column in values.T]) & ~self._exempt
        good = values[~wild.any(1)] if not wild.any(1).all() else values
        self.screen.habits = habits = Habits.of(self._is_input, good)
        if len(self._expected):  # then even the first readings can be judged
            habits.low, habits.high = self._expected
            habits.step = np.zeros_like(habits.step)  # so that every channel has travelled
        else:
            marks[: len(values)] = np.where(wild, Mark.SPIKE, Mark.GOOD)
        self.screen.last = np.clip(values[[0, 0]], habits.low, habits.high)

    def _judge(self, habits: Habits, values: Array, marks: Array) -> int:
        """Marks the first waiting row if it is suspect. Returns how many rows have a verdict."""
        screen, far = self.screen, habits.beyond(values) > REACH
        paths = np.concatenate([screen.last, values])
        for c in self._periods.nonzero()[0]:
            period, steps = self._periods[c], np.diff(paths[:, c])
            wraps = np.sign(steps) * (np.abs(np.abs(steps) - period) < period / 2)
            paths[1:, c] -= period * wraps.cumsum()
        steps = paths[1:] - paths[:-1]
        suspect = far | (np.abs(steps[1:] - steps[:-1]) > habits.leap) | (screen.broken > 0)
        suspect &= ~self._exempt & (marks == Mark.OPEN)
        if suspect[0].any() and (zeros := _leading(np.abs(values).max(1) == 0)):
            marks[:zeros] = Mark.PLACEHOLDER
            return zeros
        screen.broken = broken = screen.broken.copy()  # a snapshot may share it
        for c in suspect[0].nonzero()[0]:
            if broken[c]:
                verdict = _recovery(habits, c, paths[:, c], Mark(broken[c]))
            else:
                verdict = _excursion(habits, c, paths[: 2 + BLOCK + CALM, c], far[:, c])
            if count := len(verdict):
                marks[:count, c], broken[c] = verdict, verdict[-1] * (verdict[-1] >= Mark.WILD)
                suspect[:, c] = np.arange(len(values)) >= count
        return _leading(~suspect.any(1))

    def _learn(self, habits: Habits, values: Array, marks: Array) -> None:
        if marks[0, 0] == Mark.PLACEHOLDER:
            return
        self.screen.last = np.concatenate([self.screen.last, values[-2:]])[-2:]
        if len(good := values[marks.max(1) <= Mark.GOOD] if marks.any() else values):
            habits.widen(good)
            block = np.concatenate([self._block, good])
            if whole := len(block) // BLOCK * BLOCK:
                habits.note_blocks(block[:whole].reshape(-1, BLOCK, good.shape[1]).swapaxes(0, 1))
            self._block = block[whole:]


def _excursion(habits: Habits, c: int, path: Array, far: Array) -> list[Mark]:
    """The marks from the suspect reading `path[2]` on, or none if they need more readings."""
    (before, last), values = path[:2], path[2:]
    course = last + np.arange(1, len(values) + 1) * (last - before)
    away = np.minimum(np.abs(values - course), np.abs(values - last))
    gross = away[0] > max(NORMAL * LEAP * habits.span[c], REACH * habits.bend[c])
    if far[0] or (gross and habits.travelled[c]):  # it is a spike if it leaps back at once
        for at in range(1, min(SPIKE, len(values) - CALM) + 1):
            if away[at - 1] > NORMAL * away[at : at + CALM].max() and not far[at : at + CALM].any():
                return [Mark.SPIKE] * at + [Mark.GOOD] * 2
    # Near the range the verdict must be quick, because a contact must show at once.
    needed = CALM + (BLOCK if far[: SPIKE + CALM].any() else SPIKE)
    if len(values) < needed:
        return []
    unit = habits.unit_factor(c, path[: 2 + CALM + 1])
    if unit != 1 or habits.absurd(c, path[: 2 + needed]):
        return [Mark.SHRUNK if unit < 1 else Mark.WILD] * CALM
    return [Mark.GOOD] * 2


def _recovery(habits: Habits, c: int, path: Array, mark: Mark) -> list[Mark]:
    """Likewise for a broken channel, whose fault ends where its readings stay near the range."""
    values, steps, shrunk = path[2:], np.abs(np.diff(path[1:])), mark is Mark.SHRUNK
    low, high = habits.low[c], habits.high[c]
    near = np.maximum(low - values, values - high) <= REACH * habits.magnitude[c]
    if shrunk:
        near &= np.abs(values) > max(-low, high) / LIVELY
    if (run := _leading(near)) < (2 if shrunk else BLOCK):
        return [mark] * (run + _leading(~near[run:])) if run < len(near) else []
    if shrunk:
        return [Mark.GOOD] * 2
    # A wrong unit looks right near zero. Its end shows as a leap, unless that is near zero too.
    after = sliding_window_view(steps[1:], BLOCK - 1).max(1)
    leaps = steps[: len(after)] > np.maximum(NORMAL * after, min(habits.leap[c], high - low))
    if leaps[0] or (run := _leading(~leaps[:run])) >= LIVELY * BLOCK:
        return [Mark.GOOD] * BLOCK
    return [mark] * run if run < len(leaps) else []


def _leading(flags: Array) -> int:
    """How many of them are true before the first that is not."""
    return int(np.append(flags, False).argmin())
