"""When the next job is due. Decided by counts of rows, never by the clock."""

from __future__ import annotations

from dataclasses import dataclass

from evokm_node.learning.jobs import Kind

GROWTH, MIN_WAIT = 0.4, 100  # a search follows when the rows have grown by this share, and count
MAX_BACK_OFF = 8
NOVEL = 0.1  # of the window: this many rows in new territory call for a search


@dataclass
class Schedule:
    next_search: float  # in `rows`
    rows: int = 0  # learned since the mapping last changed
    last_search: int = 0
    novel: int = 0  # since the last job
    back_off: int = 1
    novel_back_off: int = 1
    changed: bool = False  # a correction is owed
    owed: str = ""  # why a search is owed, if one is

    def due(self, window: int) -> tuple[Kind, str] | None:
        """The job to start and its reason, for a window that holds this many rows."""
        if self.changed:
            return "correction", "drift"
        if self.owed:
            return "search", self.owed
        if self.rows >= self.next_search:
            return "search", "more rows"
        if self.novel >= max(150, NOVEL * window) * self.novel_back_off:
            return "search", "new territory"
        return None

    def started(self, kind: Kind) -> None:
        self.novel, self.changed = 0, False
        if kind == "search":
            self.last_search, self.owed = self.rows, ""
            self._plan()

    def finished(self, reason: str, gained: bool, capacity: int) -> None:
        """Searches that bring no gain come ever more seldom, once they have a full window."""
        if gained:
            self.back_off = self.novel_back_off = 1
        elif reason == "new territory":
            self.novel_back_off = min(2 * self.novel_back_off, MAX_BACK_OFF)
        elif reason == "more rows" and self.last_search >= capacity:
            self.back_off = min(2 * self.back_off, MAX_BACK_OFF)
        self._plan()

    def _plan(self) -> None:
        wait = max(MIN_WAIT, self.last_search * GROWTH) * self.back_off
        self.next_search = self.last_search + wait

    def restart(self, rows: int) -> None:
        """The mapping has changed, and this many rows are from after the change."""
        self.rows, self.last_search, self.back_off = rows, 0, 1
        self.changed, self.owed = True, "drift"
