"""The rows that models are fitted on: bounded, in order, and covering the workspace."""

from __future__ import annotations

import copy

import numpy as np

from evokm_node.arrays import Array
from evokm_node.learning.rows import NUMBER, Layout

MAX_VALUES = 1 << 27
CELLS = 6  # across each input's range, of which it thins the most crowded


class Window:
    def __init__(self, layout: Layout, capacity: int) -> None:
        self._layout, self._wanted = layout, capacity
        self._parts = [layout.empty()]
        self._length = 0
        self._newest_before = -1  # the number of the last row before the last part
        self._hash = np.random.default_rng(0).random(len(layout.inputs))

    @property
    def capacity(self) -> int:
        """Less than was asked for where a job could not hold so many rows."""
        return min(self._wanted, MAX_VALUES // (len(self._layout.channels) + 2))

    @capacity.setter
    def capacity(self, rows: int) -> None:
        self._wanted = rows

    def __len__(self) -> int:
        return self._length

    @property
    def rows(self) -> Array:
        """Never changed afterwards, so a job or a checkpoint may keep it."""
        if len(self._parts) > 1:
            self._parts = [np.concatenate(self._parts)]
        return self._parts[0]

    def copy(self) -> Window:
        other = copy.copy(self)
        other._parts = self._parts.copy()
        return other

    def add(self, rows: Array) -> None:
        if len(rows):
            self._newest_before = self.end - 1
            self._parts.append(rows)
            self._length += len(rows)

    def since(self, number: int, most: int) -> Array:
        """Up to `most` rows from this row number on. The newest are found without a copy."""
        last = self._parts[-1]
        if len(self._parts) > 1 and self._newest_before < number:
            return last[np.searchsorted(last[:, NUMBER], number) :][:most]
        return self.split(number)[1][:most]

    @property
    def end(self) -> int:
        """One more than the newest row's number; 0 if there is none."""
        return int(self._parts[-1][-1, NUMBER]) + 1 if self._length else 0

    def split(self, number: float) -> tuple[Array, Array]:
        """The rows before this row number, and those from it on."""
        at = np.searchsorted(self.rows[:, NUMBER], number)
        return self.rows[:at], self.rows[at:]

    def replace(self, rows: Array) -> None:
        self._parts, self._length = [rows], len(rows)

    def trim(self, spare: int = 0) -> None:
        """Once over capacity, drop the oldest rows of the most crowded parts of the input space."""
        limit = self.capacity + spare
        if self._length <= limit:
            return
        rows = self.rows
        x = self._layout.x(rows)
        low = x.min(0)
        cells = np.floor((x - low) * (CELLS / (1.0001 * (x.max(0) - low) + 1e-300))) @ self._hash
        order = np.argsort(cells[::-1], kind="stable")  # by cell, the newest first
        first = np.flatnonzero(np.diff(cells[::-1][order], prepend=np.nan))
        newer = np.empty(len(rows), int)  # how many newer rows share each row's cell
        newer[order] = np.arange(len(rows)) - np.repeat(first, np.diff(first, append=len(rows)))
        newer[: self.capacity // 5] = -1  # candidates are judged, and drift dated, on the newest
        kept = np.argsort(newer, kind="stable")[: limit - self.capacity // 10]
        self.replace(rows[np.sort(len(rows) - 1 - kept)])
