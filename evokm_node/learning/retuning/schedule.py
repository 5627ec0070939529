"""When a context's next job is due. Decided by counts of rows, never by the clock."""

from __future__ import annotations

from dataclasses import dataclass

from evokm_node.learning.constants import CORNER_ROWS, FIRST_BATCH
from evokm_node.learning.events import Reason

GROWTH, MIN_WAIT = 0.7, 100  # a search follows when the rows have grown by this share, and count
NOVEL = 0.1  # of the window: this many rows in new territory call for a search
MAX_BACK_OFF = 8


@dataclass
class Schedule:
    rows: int = 0  # learned in this context
    copies: int = 0  # further rows, which were too near to one of those to be learned
    last_search: int = 0  # in `rows` and `copies`
    novel: int = 0  # since the last job
    back_off: int = 1
    novel_back_off: int = 1
    owed: Reason | None = None  # why a search is owed, if one is

    def due(self, window: int, min_rows: int) -> Reason | None:
        """Why a search is due, for a window that holds this many rows."""
        if self.owed:
            return self.owed
        wait = max(MIN_WAIT, self.last_search * GROWTH) * self.back_off
        if self.rows + self.copies >= (self.last_search + wait if self.last_search else min_rows):
            return Reason.MORE_ROWS
        # A model from elsewhere knows more than a few rows, which may be no more than a rest.
        ripe = self.rows + self.copies >= min(self.last_search, FIRST_BATCH)
        if ripe and self.novel >= max(1.5 * MIN_WAIT, NOVEL * window) * self.novel_back_off:
            return Reason.NEW_TERRITORY
        return None

    def started(self) -> None:
        self.novel, self.last_search, self.owed = 0, self.rows + self.copies, None

    def finished(self, reason: Reason, gained: bool) -> None:
        """Searches that bring no gain come ever more seldom, once there are many rows."""
        if gained:
            self.back_off = self.novel_back_off = 1
        elif reason is Reason.NEW_TERRITORY:
            self.novel_back_off = min(2 * self.novel_back_off, MAX_BACK_OFF)
        elif reason is Reason.MORE_ROWS and self.rows >= CORNER_ROWS:
            self.back_off = min(2 * self.back_off, MAX_BACK_OFF)

    def owe(self, reason: Reason | None) -> None:
        """Somebody may be waiting for a requested search, so no other reason replaces that."""
        if reason and self.owed is not Reason.REQUEST:
            self.owed = reason

    def undo(self, before: Schedule) -> None:
        """As if the job had not started. `before` is a copy from then."""
        self.last_search = before.last_search
        self.novel += before.novel
        self.owe(before.owed)
