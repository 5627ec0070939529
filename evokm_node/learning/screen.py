"""All of a mapping's guards, with the account of what they drop and the faults that they raise."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from evokm_node.arrays import Array
from evokm_node.learning.diagnosis import FLICKER, Frozen
from evokm_node.learning.guards import RangeGuard, SpikeGuard
from evokm_node.learning.rest import Rest
from evokm_node.learning.rows import NUMBER, VALUES, Layout
from evokm_node.learning.state import State
from evokm_node.learning.tracker import Scored
from evokm_node.machines.coding import Coding

JOLT = 6.0  # standard deviations; such an error is news even at rest, as when a load is taken


class Screen:
    def __init__(self, layout: Layout, state: State, announce: Callable[..., None]) -> None:
        self._layout, self._state, self._announce = layout, state, announce
        self.range = RangeGuard(layout, self._drop)
        self.spikes = SpikeGuard(layout, self._drop)
        self._rest = Rest()

    def active(self, rows: Array, new: Array, scored: Scored | None = None) -> Array:
        """Which rows are not idle. Those that are not `new` were judged the first time."""
        keep = ~new
        if new.any():
            keep[new] = self._rest.moving(rows[new, VALUES], self.range.span)
        if scored:
            keep |= (np.abs(scored.drift) > JOLT).any(1) & ~scored.novel
        self._state.dropped["at_rest"] += int((~keep).sum())
        return keep

    def sound(self, outputs: Coding, scored: Scored, new: Array) -> Array:
        """Which of the `new` rows are no spikes."""
        surprise = outputs.by_channel(np.where(outputs.is_class, 0, np.abs(scored.errors[new])))
        return self.spikes.sound(scored.rows[new], surprise, scored.strange[new])

    def freeze(self, frozen: Frozen, spoilt: int, row: Array) -> None:
        """Drop rows for as long as the channels read as they do in `row`."""
        self._state.frozen = {c: float(row[VALUES][c]) for c in frozen.channels}
        self._state.frozen_since = frozen.since
        self._state.dropped["frozen"] += spoilt
        self.fault("frozen", frozen.channels, rows=spoilt, onset=frozen.since)

    def thawed(self, rows: Array) -> Array:
        """Without the rows in which a channel is still frozen."""
        frozen = self._state.frozen
        if not frozen or not len(rows):
            return rows
        later = rows[:, NUMBER] >= self._state.frozen_since
        # If only some channels thaw, the others are found out again.
        distance = np.abs(rows[:, VALUES][:, list(frozen)] - list(frozen.values()))
        moved = (distance > FLICKER * self.range.span[list(frozen)]).any(1)
        thawed = np.logical_or.accumulate(moved & later)
        sound = thawed | ~later
        self._state.dropped["frozen"] += int((~sound).sum())
        if thawed.any():
            self._announce("fault_cleared", reason="frozen", channels=self._names(list(frozen)))
            frozen.clear()
        return np.asarray(rows[sound])

    def fault(self, reason: str, channels: list[int], **figures: Any) -> None:
        self._state.faults += 1
        self._announce("fault", reason=reason, channels=self._names(channels), **figures)

    def _drop(self, reason: str, channels: list[int], rows: int, begins: bool) -> None:
        self._state.dropped[reason] += rows
        if begins:
            self.fault(reason, channels, rows=rows)

    def _names(self, channels: list[int]) -> list[str]:
        return [self._layout.channels[index].name for index in channels]
