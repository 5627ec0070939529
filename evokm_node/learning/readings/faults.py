"""What keeps rows from being learned now, for each channel, and the events that say so."""

from __future__ import annotations

from collections.abc import Callable, Sequence

import numpy as np

from evokm_node.arrays import Array
from evokm_node.learning import events
from evokm_node.learning.events import Event, Trouble
from evokm_node.learning.rows import VALUES

RELAPSE = 50  # rows within which a fault that comes back is one that comes and goes
Lasting = dict[Trouble, list[int]]  # the faults that last, and their channels


class Faults:
    """`names` are those of all channels, derived ones included."""

    def __init__(self, names: Sequence[str], tell: Callable[[Event], None]) -> None:
        self._names, self._tell = names, tell
        self.lasting: Lasting = {}
        self.frozen_at = np.empty(0)  # the readings of the frozen channels
        # For each channel: its good rows since its last bad one, and how many end its fault.
        self._runs: dict[Trouble, Array] = {}

    def names(self, trouble: Trouble) -> list[str]:
        return [self._names[channel] for channel in self.lasting.get(trouble, [])]

    def begin(
        self, trouble: Trouble, channels: Sequence[int], rows: int, onset: int | None = None
    ) -> None:
        """A trouble of the stamps, or of the whole robot, has no channels."""
        known = self.lasting.get(trouble)
        if (new := [c for c in channels if c not in (known or ())]) or known is None:
            self.lasting[trouble] = sorted([*(known or ()), *new])
            fault = events.Fault(trouble, [self._names[c] for c in new], rows, onset)
            self._tell(fault if trouble.is_fault else events.Withholding(trouble, onset))

    def end(self, trouble: Trouble, channels: Sequence[int] | None = None) -> None:
        """In these channels, or in all."""
        if (known := self.lasting.pop(trouble, None)) is not None:
            ended = known if channels is None else channels
            if left := [c for c in known if c not in ended]:
                self.lasting[trouble] = left
            cleared = events.FaultCleared(trouble, [self._names[c] for c in ended])
            self._tell(cleared if trouble.is_fault else events.WithholdingEnded(trouble))

    def blip(self, channels: Array, bad: Array, numbers: Array) -> None:
        """Spikes (n, channels) that were over by the time that they were found."""
        bad = bad & ~np.isin(channels, self.lasting.get(Trouble.UNRELATED, []))
        for at in np.flatnonzero(bad.any(1) & (Trouble.SPIKE not in self.lasting)):
            self.begin(Trouble.SPIKE, channels[bad[at]].tolist(), 1, int(numbers[at]))
            self.end(Trouble.SPIKE)

    @property
    def stuck(self) -> Trouble | None:
        """The fault that lasts for as long as its channels read `frozen_at`."""
        return next((t for t in (Trouble.FROZEN, Trouble.SATURATED) if t in self.lasting), None)

    def thaw(self, rows: Array, flicker: Array) -> int:
        """How many of these rows are still stuck. One channel that moves ends the fault."""
        if not (trouble := self.stuck):
            return 0
        channels = self.lasting[trouble]
        moved = np.abs(rows[:, VALUES][:, channels] - self.frozen_at) > flicker[channels]
        if moved[0].any():
            self.end(trouble)
        return int(np.append(moved.any(1), True).argmax())

    def age(self, trouble: Trouble, rows: int) -> None:
        """So many more rows have been free of it."""
        if trouble in self._runs and trouble not in self.lasting:
            self._runs[trouble][0] += rows

    def note(
        self, trouble: Trouble, channels: Array, bad: Array, numbers: Array | None = None
    ) -> None:
        """Which readings (n, channels) of some rows are bad. Only accepted rows have `numbers`.

        A fault ends with the first good reading. If it comes back within `RELAPSE` rows, it is one
        that comes and goes, and then takes that many good ones to end.
        """
        if trouble not in self.lasting and not bad.any():
            return self.age(trouble, len(bad))
        start = np.array([[RELAPSE], [1]]).repeat(len(self._names), 1)
        good, needed = self._runs.setdefault(trouble, start)
        active = np.isin(channels, self.lasting.get(trouble, []))
        for at, row in enumerate(bad):
            if (new := channels[row & ~active]).size:
                needed[new] = np.where(good[new] < RELAPSE, RELAPSE, 1)
                rows = np.append(bad[at:, row & ~active].any(1), False).argmin()
                onset = None if numbers is None else int(numbers[at])
                self.begin(trouble, new.tolist(), int(rows), onset)
            good[channels] = np.where(row, 0, good[channels] + 1)
            if (over := active & (good >= needed)[channels]).any():
                self.end(trouble, channels[over].tolist())
            active = (active | row) & ~over
        return None
