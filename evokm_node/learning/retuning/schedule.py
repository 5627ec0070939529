"""When the next search is due. Decided by counts of rows, never by the clock."""

from __future__ import annotations

from dataclasses import dataclass, field

from evokm_node.learning.constants import FIRST_POSES
from evokm_node.learning.events import Reason

GROWTH, MIN_WAIT = 0.7, 100  # a search follows when the rows have grown by this share, and count
NOVEL = 0.1  # of the window: this many rows in new territory call for a search
FIRST_BATCH = 500  # waiting rows that the first search takes too
AFTER_DRIFT = 50, 500  # rows. The first search is prompt, and the second has seen enough of it.
UNEXPLAINED = 5.0  # seconds of unexplained rows that call for a search
MAX_BACK_OFF = 64


@dataclass
class Schedule:
    rows: int = 0  # learned so far
    last_search: int = 0  # `rows` at that time
    last_drift: int | None = None  # `rows` at a drift that is yet to have both its searches
    novel: int = 0  # rows since the last search
    unexplained: float = 0.0  # seconds of such rows since the last search that saw them
    back_off: dict[str, int] = field(default_factory=dict)  # by reason; it is replaced, not changed
    owed: Reason | None = None  # why a search is owed, if one is

    def due(self, window: int, min_rows: int, poses: bool = False) -> Reason | None:
        """Why a search is due, for a context that holds this many rows, or separate `poses`."""
        least = FIRST_POSES // 2 if poses else MIN_WAIT
        growth = max(least, self.last_search * GROWTH) if self.last_search else min_rows
        waits = {
            Reason.UNEXPLAINED: self.unexplained / UNEXPLAINED,
            Reason.MORE_ROWS: (self.rows - self.last_search) / growth,
            Reason.NEW_TERRITORY: self.novel / max(1.5 * MIN_WAIT, NOVEL * window),
        }
        if self.last_drift is not None:
            wait = AFTER_DRIFT[self.last_search > self.last_drift]
            waits = {Reason.DRIFT: (self.rows - self.last_drift) / wait} | waits
        ripe = (why for why, waited in waits.items() if waited >= self.back_off.get(why.value, 1))
        return self.owed or next(ripe, None)

    def started(self) -> None:
        self.novel, self.last_search, self.owed = 0, self.rows, None
        self.unexplained = 0.0
        if self.rows >= (self.last_drift or 0) + AFTER_DRIFT[1]:
            self.last_drift = None

    def suspected(self) -> None:
        self.unexplained, self.back_off = 0.0, self.back_off | {Reason.UNEXPLAINED.value: 1}

    def drifted(self) -> None:
        if self.last_drift is None or self.last_search > self.last_drift:
            self.last_drift, self.novel = self.rows, 0

    def finished(self, reason: Reason, gained: bool) -> None:
        """Searches that bring no gain come ever more seldom, once there are many rows."""
        factor = min(2 * self.back_off.get(reason.value, 1), MAX_BACK_OFF)
        if gained or self.rows >= 2 * FIRST_BATCH:
            self.back_off = {} if gained else self.back_off | {reason.value: factor}

    def restart(self, rows: int) -> None:
        """The searches so far have seen nothing of use."""
        self.rows, self.last_search, self.back_off = rows, 0, {}

    def owe(self, reason: Reason | None) -> None:
        """Somebody may be waiting for a requested search, so no other reason replaces that."""
        if reason and self.owed is not Reason.REQUEST:
            self.owed = reason

    def undo(self, before: Schedule) -> None:
        """As if the job had not started. `before` is a copy from then."""
        self.last_search, self.novel = before.last_search, self.novel + before.novel
        self.last_drift = self.last_drift if before.last_drift is None else before.last_drift
        self.owe(before.owed)
