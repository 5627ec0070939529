"""Keeps broken readings from being learned. Every row that it drops has a reason."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from evokm_node.arrays import Array
from evokm_node.learning.rows import VALUES, Layout
from evokm_node.tuning.preparation import wild_rows

WARM_UP = 40  # rows that set the first range
REACH = 5  # ranges beyond the known range at which a reading is held back
BURST = 25  # rows held before asking whether the channel has really gone there
ABSURD = 20  # ranges
GIVE_UP = 2000  # rows after which a live reading is believed wherever it is
SPIKE, CALM = 15.0, 3.0  # standard deviations
SPIKE_ROWS, GLITCH_ROWS, CALM_ROWS = 3, 40, 5
LENIENCE = 4  # towards errors in new territory

# The reason, the channels' indices, the rows dropped, and whether this begins a fault.
Report = Callable[[str, list[int], int, bool], Any]


class RangeGuard:
    """Holds back readings far outside a channel's range until it is clear what they are.

    If they end quickly they were a spike. If they move on from the known range they are new
    territory, and are released. If they stay somewhere absurd the sensor is broken.
    """

    def __init__(self, layout: Layout, report: Report) -> None:
        self._report, self._empty = report, layout.empty()
        self._periods = np.array([channel.period or 0.0 for channel in layout.channels])
        self.exempt = np.zeros(len(layout.channels), bool)
        self.known: Array | None = None  # (2, channels)
        self.held: list[Array] = []
        self._run = 0
        self._run_range = np.empty((2, 0))

    @property
    def span(self) -> Array:
        assert self.known is not None
        return np.asarray(self.known[1] - self.known[0])

    def admit(self, rows: Array, warm_up: int = WARM_UP) -> Array:
        if self.known is None:
            self.held += list(rows)
            if len(self.held) < warm_up:
                return self._empty
            rows, self.held = np.array(self.held), []
            wild = wild_rows(rows[:, VALUES])
            if wild.any():
                self._report("spike", [], int(wild.sum()), True)
            self.known = np.array([rows[~wild, VALUES].min(0), rows[~wild, VALUES].max(0)])
            return np.asarray(rows[~wild])
        if not self._run and not self._far(rows[:, VALUES]).any():
            self._widen(rows)
            return rows
        return np.concatenate([self._empty, *map(self._admit_row, rows)])

    def _far(self, values: Array) -> Array:
        assert self.known is not None
        span = self.span
        reach = np.where((span > 0) & ~self.exempt, np.maximum(REACH * span, self._periods), np.inf)
        return np.asarray((values < self.known[0] - reach) | (values > self.known[1] + reach))

    def _widen(self, rows: Array) -> None:
        assert self.known is not None
        values = np.concatenate([self.known, rows[:, VALUES]])
        self.known = np.array([values.min(0), values.max(0)])

    def _admit_row(self, row: Array) -> Array:
        values = row[VALUES]
        if not self._far(values).any():
            if self.held:
                self._drop("spike" if self._run < BURST else "out_of_range", self._run < BURST)
            self._run = 0
            self._widen(row[None])
            return row[None]
        seen = np.vstack([self._run_range, values]) if self._run else values[None]
        self._run_range, self._run = np.array([seen.min(0), seen.max(0)]), self._run + 1
        self.held.append(row)
        if len(self.held) < BURST:
            return self._empty
        assert self.known is not None
        gap = np.maximum(self._run_range[0] - self.known[1], self.known[0] - self._run_range[1])
        spread = self._run_range[1] - self._run_range[0]
        # A channel that is far in only some of the rows has not gone anywhere.
        far = self._far(np.array(self.held)[:, VALUES])
        absurd = far.any(0) & ((gap > ABSURD * np.maximum(self.span, spread)) | (far.mean(0) < 0.5))
        if absurd.any() and (self._run < GIVE_UP or not spread[absurd].all()):
            self._drop("out_of_range", self._run == BURST)
            return self._empty
        rows, self.held, self._run = np.array(self.held), [], 0
        self._widen(rows)
        return rows

    def _drop(self, reason: str, begins: bool) -> None:
        far = self._far(np.array(self.held)[:, VALUES]).any(0)
        self._report(reason, np.flatnonzero(far).tolist(), len(self.held), begins)
        self.held = []


class SpikeGuard:
    """Holds back rows whose errors are suddenly huge, and drops them if that ends as suddenly.

    Errors that go on or fade are for the drift detector, and their rows are released.
    """

    def __init__(self, layout: Layout, report: Report) -> None:
        self._layout, self._report = layout, report
        self._level, self._last, self._calm, self._worst = 1.0, 0.0, 0, 0
        self._held: list[Array] = []
        self._released: list[Array] = []

    def sound(self, rows: Array, surprise: Array, strange: Array) -> Array:
        """Which rows to learn now, from each output's error in standard deviations (n, outputs)."""
        keep = np.ones(len(rows), bool)
        for index, full in enumerate(surprise.max(1).tolist()):
            size = full / LENIENCE if strange[index] else full
            if size > SPIKE and self._level < CALM and len(self._held) < GLITCH_ROWS:
                keep[index], self._last, self._calm = False, full, 0
                self._held.append(rows[index])
                self._worst = len(self._layout.inputs) + int(surprise[index].argmax())
                continue
            if self._held:
                # In new territory a wide `std` may hide a real error, but not an enormous one.
                hidden = strange[index] and len(self._held) > SPIKE_ROWS
                self._follow(full < self._last / 20 or (size < 2 * CALM and not hidden))
            self._level += 0.2 * (min(size, SPIKE) - self._level)
        return keep

    def released(self, everything: bool) -> Array:
        """The held rows that have turned out to be real."""
        if everything and self._held:
            self._follow(False)
        rows, self._released = np.vstack([self._layout.empty(), *self._released]), []
        return rows

    def _follow(self, calm: bool) -> None:
        """Judge the held rows by the one after them."""
        brief, self._calm = len(self._held) <= SPIKE_ROWS, self._calm + 1
        if calm and not brief and self._calm < CALM_ROWS:  # a real error may just be changing sign
            return
        if calm or brief:
            self._report("spike" if calm else "jump", [self._worst], len(self._held), calm)
        else:
            self._released += self._held
        self._level, self._held = self._level if calm else SPIKE, []
