"""What can be said of the readings with no model: their ranges, absurd values, and rest."""

from __future__ import annotations

from dataclasses import dataclass, field

import numpy as np

from evokm_node.arrays import Array
from evokm_node.learning.constants import (
    ABSURD,
    BURST,
    GIVE_UP,
    LIVELY,
    NORMAL,
    REACH,
    STILL,
    UNBOUNDED,
    WARM_UP,
)
from evokm_node.learning.events import Trouble
from evokm_node.learning.rows import VALUES
from evokm_node.tuning.preparation import wild_rows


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


@dataclass(frozen=True)
class Report:
    """Rows that were dropped. Without any, that the trouble has ended."""

    trouble: Trouble
    channels: list[int]
    rows: int


@dataclass
class RangeFilter:
    """Holds back readings far outside a channel's range until it is clear what they are.

    If they end quickly they were a spike. If they stay where the channel cannot be, its sensor is
    broken. Otherwise they are new territory, and are released.
    """

    periods: Array  # of each channel, or 0
    low: Array | None = None
    high: Array | None = None
    held: list[Array] = field(default_factory=list)
    run: int = 0  # far rows in a row

    def admit(
        self, rows: Array, reach: Array, scaled: Array, warm_up: int = WARM_UP
    ) -> tuple[Array, list[Report]]:
        """`reach` is how many ranges count as far, and `scaled` whether the range is a true one."""
        passed, reports = [rows[:0]], list[Report]()
        if self.low is None:
            missing = max(0, warm_up - len(self.held))
            self.held, rows = self.held + list(rows[:missing]), rows[missing:]
            if len(self.held) >= warm_up:
                passed.append(self._first(reports))
        if len(rows) and not self.run and not self._far(rows[:, VALUES], reach).any():
            passed.append(self._widen(rows))
        else:
            passed += [self._admit_row(row, reach, scaled, reports) for row in rows]
        return np.concatenate(passed), reports

    def _first(self, reports: list[Report]) -> Array:
        rows, self.held = np.array(self.held), []
        if (wild := wild_rows(rows[:, VALUES])).any():
            channels = [
                c for c, own in enumerate(rows[:, VALUES].T) if wild_rows(own[:, None]).any()
            ]
            reports += [Report(Trouble.SPIKE, channels, count) for count in (int(wild.sum()), 0)]
        self.low = self.high = rows[wild.argmin(), VALUES]
        return self._widen(rows[~wild])

    def _far(self, values: Array, reach: Array) -> Array:
        assert self.low is not None and self.high is not None
        beyond, span = np.maximum(self.low - values, values - self.high), self.high - self.low
        return np.asarray((span > 0) & (beyond / reach > span) & (beyond > self.periods))

    def _widen(self, rows: Array) -> Array:
        assert self.low is not None and self.high is not None
        values = np.vstack([self.low, self.high, rows[:, VALUES]])
        self.low, self.high = values.min(0), values.max(0)
        return rows

    def _admit_row(self, row: Array, reach: Array, scaled: Array, reports: list[Report]) -> Array:
        assert self.low is not None and self.high is not None
        near = not self._far(row[VALUES], reach).any()
        if not near:
            self.held.append(row)
            self.run += 1
            if len(self.held) < BURST:
                return row[None][:0]
        elif not self.run:
            return self._widen(row[None])
        held, self.held = np.reshape(self.held, (-1, len(row))), []
        values = held[:, VALUES]
        far = self._far(values, reach)
        channels = np.flatnonzero(far.any(0)).tolist()
        if near:
            trouble, self.run = Trouble.SPIKE if self.run < BURST else Trouble.OUT_OF_RANGE, 0
            reports += [Report(trouble, channels, count) for count in dict.fromkeys((len(held), 0))]
            return self._widen(row[None])
        spread = np.ptp(values, axis=0)
        gap = np.maximum(values.min(0) - self.high, self.low - values.max(0))
        gap /= np.maximum(self.high - self.low, spread) + 1e-300
        # A channel that is far in only some of the rows has not gone anywhere.
        absurd = np.where(
            scaled, (gap > ABSURD) | (far.mean(0) < 0.5), (gap > UNBOUNDED) & (spread == 0)
        )
        absurd &= far.any(0) & ((self.run < GIVE_UP) | (spread == 0))
        if absurd.any():
            reports.append(Report(Trouble.OUT_OF_RANGE, channels, len(held)))
            return row[None][:0]
        reports.append(Report(Trouble.OUT_OF_RANGE, channels, 0))
        self.run = 0
        return self._widen(held)


def reach_of(scaled: Array, modelled: Array) -> Array:
    """An output that has shown only noise is left to the model, which knows a push from a spike."""
    return np.where(modelled & ~scaled, UNBOUNDED, REACH)
