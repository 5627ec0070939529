"""Detects a change in any output from its standardised errors. Knows nothing of models.

Errors in a stream are correlated, so evidence is counted by blocks of rows. Three of Page's
cumulative sums (Biometrika 41, 1954) run for each output: one on the errors' size, for sudden
change, and one on each sign of their mean, for slow change.
"""

from __future__ import annotations

from collections import deque
from dataclasses import dataclass

import numpy as np

from evokm_node.arrays import Array

BLOCK = 20
CLIP = 7.0  # standard deviations; one wild row cannot carry a block
HALF_LIFE = 200  # rows
TREND_ROWS = 1000
BEFORE, AFTER = 100, 500  # rows around a step; the newest may simply be hard to fit
STEP_SHARE = 0.5  # of the errors' variance, which a step must explain
MEMORY = 150  # blocks that are kept to date a change
_ALARMS = np.array([[5.0], [30.0], [30.0]])  # for the size, in logarithms; for the mean, in σ
_MOST = np.array([[2.0], [CLIP], [CLIP]])  # so that no one or two blocks raise an alarm


@dataclass(frozen=True)
class Alarm:
    kind: str  # "sudden" or "slow"
    onset: int  # the number of the first row after the change
    ratios: Array  # (f,): the root mean square error since then, over the expected one
    columns: Array  # those that drifted


@dataclass(frozen=True)
class Habits:
    """How a stream's errors behave in health. Errors that come in long runs need more evidence."""

    persistence: Array  # (f,): the correlation of one block's mean error with the next one's
    patience: float = 1.0  # scales the alarm levels
    doubt: float = 1.0  # scales the errors that count as normal

    @classmethod
    def of(cls, errors: Array, optimism: float) -> Habits:
        """From a model's errors (n, f) on its own rows, in standard deviations.

        `optimism` is its squared error on unseen rows over that on its own. Where that is large,
        ignorance outweighs noise, and errors of ignorance have long tails.
        """
        count = len(errors) // BLOCK
        blocks = np.clip(errors[: count * BLOCK], -CLIP, CLIP).reshape(
            count, BLOCK, errors.shape[1]
        )
        means = blocks.mean(1)
        lagged = (means[1:] * means[:-1]).sum(0) / ((means**2).sum(0) + 1e-12)
        habits = cls(np.clip(lagged + 1 / np.sqrt(count + 1), 0, 1))  # plus its standard error
        sums, highest = np.zeros((3, errors.shape[1])), 0.0
        for block in blocks:
            sums = np.maximum(sums + habits.evidence(block), 0.0)
            highest = max(highest, (sums / _ALARMS).max())
        patience = float(np.clip(2 * highest, 1, 4))
        return cls(habits.persistence, patience, float(np.clip(np.sqrt(optimism / 1.5), 1, 3)))

    @property
    def slacks(self) -> tuple[Array, Array]:
        """The mean square and the mean (f,) up to which a block counts as normal."""
        return 3 + 10 * self.persistence**2, 1 + self.persistence**2

    def evidence(self, errors: Array) -> Array:
        """What one block (n, f) adds to the sums (3, f)."""
        z, (size_slack, slack) = np.clip(errors, -CLIP, CLIP), self.slacks
        size, mean = (z * z).mean(0), z.mean(0)
        steps = [np.log(size / size_slack + 1e-3), mean - slack, -mean - slack]
        return np.asarray(np.minimum(steps, _MOST))


def hidden_change(numbers: Array, errors: Array) -> Alarm | None:
    """A change within a model's own rows, from their numbers (n,) and its errors on them (n, f).

    One that is slower than the searches, or comes in new territory, is fitted away before it
    raises an alarm. It leaves errors that follow the time: a trend, or a step.
    """
    if len(errors) < TREND_ROWS:
        return None
    z = np.clip(errors, -CLIP, CLIP)
    z -= z.mean(0)
    means, time = np.array([part.mean(0) for part in np.array_split(z, 12)]), np.linspace(-1, 1, 12)
    by_trend = (time @ means) ** 2 / (time @ time) / 12
    trending = (by_trend > 0.8 * means.var(0)) & (by_trend > 0.3 * z.var(0))
    before = np.arange(1, len(z))[:, None]
    by_split = z.cumsum(0)[:-1] ** 2 / (before * (len(z) - before))
    splits = by_split.argmax(0) + 1
    by_step = np.where((splits >= BEFORE) & (splits <= len(z) - AFTER), by_split.max(0), 0)
    shares = np.where(by_step > by_trend, by_step / (z.var(0) + 1e-12), 0)
    if shares.max() > STEP_SHARE:
        kind, first, columns = "sudden", splits[shares.argmax()], shares > STEP_SHARE
    elif trending.any():
        kind, first, columns = "slow", len(z) * 3 // 4, trending
    else:
        return None
    shift = np.abs(z[first:].mean(0) - z[:first].mean(0)) / (z[first:].std(0) + 1e-12)
    return Alarm(kind, int(numbers[first]), np.hypot(1, shift), np.flatnonzero(columns))


class DriftDetector:
    """`tolerance` scales the errors that count as normal."""

    def __init__(self, habits: Habits, tolerance: float = 1.0) -> None:
        self._habits, self._tolerance = habits, tolerance * habits.doubt
        columns = len(habits.persistence)
        self.sums = np.zeros((3, columns))  # size, mean above zero, mean below zero
        self._alarms = habits.patience * _ALARMS
        self._open = np.empty((0, 1 + columns))  # [row number, errors…]
        self._blocks: deque[Array] = deque(maxlen=MEMORY)

    @property
    def quiet(self) -> bool:
        return bool((self.sums < self._alarms / 10).all())

    @property
    def suspicious(self) -> bool:
        """Whether the newest rows may be from after a sudden change."""
        return bool((self.sums[0] > 0.5).any())

    def skip(self, rows: int) -> None:
        """Rows went by that could not be judged. Evidence fades meanwhile."""
        self.sums = self.sums * 0.5 ** (rows / HALF_LIFE)

    def observe(self, numbers: Array, errors: Array) -> Alarm | None:
        """Take the rows' numbers (n,) and their errors in standard deviations (n, f)."""
        self._open = np.concatenate([self._open, np.column_stack([numbers, errors])])
        while len(self._open) >= BLOCK:
            block, self._open = self._open[:BLOCK], self._open[BLOCK:]
            self._blocks.append(block)
            evidence = self._habits.evidence(block[:, 1:] / self._tolerance)
            self.sums = np.maximum(self.sums + evidence, 0.0)
            if (self.sums > self._alarms).any():
                return self._alarm()
        return None

    def _alarm(self) -> Alarm:
        test, column = np.unravel_index((self.sums / self._alarms).argmax(), self.sums.shape)
        rows = np.concatenate(self._blocks)
        z = np.clip(rows[:, 1 + column] / self._tolerance, -CLIP, CLIP)
        size_slack, slack = (values[column] for values in self._habits.slacks)
        evidence = (z * z - 1.5 * size_slack, z - slack, -z - slack)[test]
        # The change is most likely where the evidence from there to now is greatest.
        since = rows[len(rows) - 1 - np.cumsum(evidence[::-1]).argmax() :]
        ratios = np.sqrt((np.minimum(np.abs(since[:, 1:]), 1e100) ** 2).mean(0))
        columns = np.flatnonzero((self.sums > self._alarms / 2).any(0))
        self.sums = np.zeros_like(self.sums)
        self._blocks.clear()
        return Alarm("slow" if test else "sudden", int(since[0, 0]), ratios, columns)

    def absorbed(self, alarm: Alarm, errors: Array) -> bool:
        """Whether the errors (n, f) since the onset are normal once a model has learned those rows.

        Then they contradict none of the older rows: the model was ignorant, not outdated.
        """
        evidence = self._habits.evidence(errors / self._tolerance)[:, alarm.columns]
        return bool((evidence[0] < 0 if alarm.kind == "sudden" else evidence[1:] < -0.5).all())
