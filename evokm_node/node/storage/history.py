"""What a mapping remembers for people: its events, its error over time, and its searches."""

from __future__ import annotations

import contextlib
import time
from collections import Counter
from collections.abc import Callable, Iterator

import numpy as np

from evokm_node.files.archive import Record
from evokm_ports.wire import Message

EVENTS, POINTS, SEARCHES, STEPS = 500, 1000, 20, 100  # the most of each; a search has steps
MACHINES = 16  # of a model, that an event describes once it is in the history
_REPEATING = (
    *("fault", "fault_cleared", "source_silent", "source_back", "input_stale", "input_fresh"),
    *("clock_reset", "connection_refused", "storage_failed", "storage_restored"),
    "internal_error",
)
_SAME = ("event", "reason", "channels", "source")


class History:
    def __init__(self, mapping: str) -> None:
        self._mapping = mapping
        self.events: list[Message] = []
        self.points: list[list[float]] = []  # row, t and nMSE
        self.searches: list[Message] = []
        self.on_note: Callable[[Message], object] = lambda event: None

    def note(self, event: Message) -> Message:
        """Stamps the event, enters it and hands it to `on_note`. Returns it whole."""
        self.enter(event := self.stamped(event))
        self.on_note(event)
        return event

    def stamped(self, event: Message) -> Message:
        return {"mapping": self._mapping, "t": time.time(), **event}

    @contextlib.contextmanager
    def undone_on_error(self) -> Iterator[None]:
        """If the block raises, the events that it entered are taken out."""
        events, searches = list(self.events), self.searches
        try:
            yield
        except Exception:
            self.events, self.searches = events, searches
            raise

    def enter(self, event: Message) -> None:
        if event["event"] == "progress":
            self._progress(event)
            return
        if event["event"] == "job_started" and event["job"] == "search":
            search = {"t": event["t"], "reason": event["reason"], "evaluations": [], "error": []}
            self.searches = [*self.searches[1 - SEARCHES :], search]
        cut = {key: event[key][:MACHINES] for key in ("old", "new") if event.get(key)}
        self.events.append(event | cut | self._folded(event))
        if len(self.events) > EVENTS:  # so that a flood of one kind cannot push out the others
            commonest = Counter(own["event"] for own in self.events).most_common(1)[0][0]
            self.events.remove(next(own for own in self.events if own["event"] == commonest))

    def _folded(self, event: Message) -> Message:
        """Takes out the entry that this event repeats, if only repeating ones have come since."""
        for earlier in reversed(self.events[-16:] if event["event"] in _REPEATING else []):
            if earlier["event"] not in _REPEATING:
                break
            if all(earlier.get(key) == event.get(key) for key in _SAME):
                self.events.remove(earlier)
                first = earlier.get("first_t", earlier["t"])
                return {"count": earlier.get("count", 1) + 1, "first_t": first}
        return {}

    def _progress(self, event: Message) -> None:
        if self.searches and event["job"] == "search":
            for key in ("evaluations", "error"):
                steps = self.searches[-1][key]
                steps[:] = [*steps[:: 1 + (len(steps) >= STEPS)], event[key]]

    def add_point(self, point: list[float]) -> None:
        """When there are too many, the older ones give way to the worst of each stretch of rows."""
        if self.points and point[0] <= self.points[-1][0]:
            return
        self.points.append(point)
        if len(self.points) > POINTS:
            older, newer = np.split(np.array(self.points), [POINTS * 3 // 4])
            stretch = np.floor(older[:, 0] * (POINTS // 4) / (older[-1, 0] + 1))
            order = np.lexsort([-older[:, 2], stretch])
            worst = order[np.flatnonzero(np.diff(stretch[order], prepend=-1))]
            self.points = [*older[np.union1d([0], worst)].tolist(), *newer.tolist()]

    def errors(self) -> Message:
        row, t, nmse = np.reshape(self.points, (-1, 3)).T
        return {"row": row.astype(int).tolist(), "t": t.tolist(), "nmse": nmse.tolist()}

    def record(self) -> Record:
        points = np.reshape(self.points, (-1, 3)).astype(float)
        return {"history": self.events, "errors": points, "searches": self.searches}

    def restore(self, record: Record) -> None:
        self.events, self.searches = record["history"], record.get("searches", [])
        self.points = record["errors"].tolist() if "errors" in record else []
