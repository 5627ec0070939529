"""Sends training rows from a thread of its own, for a program that cannot wait for their reply."""

from __future__ import annotations

import os
import threading
from collections import Counter, deque
from typing import Any, NamedTuple

from evokm_ports import Connection, PortError, wire
from evokm_ports.wire import Message

ROOM = 64 << 20  # bytes that wait for a node that is slow or away
BATCH, BATCH_BYTES = 2000, 1 << 20  # up to which waiting rows are joined into one request
GATHER = 0.02  # seconds between two requests, since each costs the node a step and a sync
_OVERHEAD = 128  # bytes that Python adds to each entry
_PASSING = ("timeout", "not_found", "storage")  # errors after which the rows are sent again


class _Entry(NamedTuple):
    frame: bytes  # packed, so that the caller may reuse its arrays
    rows: int
    stamped: bool


class Backlog:
    def __init__(self, connection: Connection) -> None:
        """The connection is its own from now on."""
        self._entries: deque[_Entry] = deque()
        self._bytes, self._hurry, self._closed = 0, False, False
        self._counts = dict.fromkeys(("accepted", "rejected", "waiting", "overflow"), 0)
        self._reasons: Counter[str] = Counter()
        self._words: dict[str, str | None] = {"first_flaw": None, "error": None}
        self._changed = threading.Condition()  # never held while anything is sent
        threading.Thread(target=self._run, args=(connection,), name="train", daemon=True).start()

    def add(self, x: Any, y: Any, t: Any) -> Message:
        entry = _entry(x, y, t)
        with self._changed:
            if self._bytes + (size := len(entry.frame) + _OVERHEAD) > ROOM:
                self._counts["overflow"] += entry.rows
            elif entry.rows:
                if not self._entries:
                    self._changed.notify_all()
                self._entries.append(entry)
                self._bytes += size
                self._counts["waiting"] += entry.rows
            return self._report()

    def flush(self, timeout: float) -> Message:
        """`timeout` is the longest that it waits with no row being answered."""
        with self._changed:
            self._hurry = bool(self._entries)
            self._changed.notify_all()
            while waiting := self._counts["waiting"]:
                if not self._changed.wait_for(lambda: self._counts["waiting"] != waiting, timeout):
                    cause = self._words["error"] or f"no reply in {timeout:g} s"
                    raise PortError("timeout", f"{waiting} rows are still waiting: {cause}")
            return self._report()

    def close(self) -> None:
        with self._changed:
            self._closed = True
            self._changed.notify_all()

    def _report(self) -> Message:
        return {**self._counts, "reasons": dict(self._reasons), **self._words}

    def _run(self, connection: Connection) -> None:
        client, seq = os.urandom(8).hex(), 0
        with connection:
            while batch := self._next():
                seq += 1
                reply = self._deliver(connection, batch, {"client": client, "seq": seq})
                with self._changed:
                    self._bytes -= sum(len(entry.frame) + _OVERHEAD for entry in batch)
                    self._counts["waiting"] -= sum(entry.rows for entry in batch)
                    for key in ("accepted", "rejected"):
                        self._counts[key] += reply.get(key, 0)
                    self._reasons.update(reply.get("reasons", {}))
                    self._words["first_flaw"] = self._words["first_flaw"] or reply.get("first_flaw")
                    self._changed.notify_all()

    def _next(self) -> list[_Entry]:
        """Rows without stamps may be refused as a whole, so they do not travel with the others."""
        entries = self._entries
        with self._changed:
            self._changed.wait_for(lambda: entries or self._closed)
            self._changed.wait_for(lambda: self._hurry or self._counts["waiting"] >= BATCH, GATHER)
            if self._closed:
                return []
            batch = [first := entries.popleft()]
            rows, size = first.rows, len(first.frame)
            while entries and entries[0].stamped == first.stamped:
                rows, size = rows + entries[0].rows, size + len(entries[0].frame)
                if rows > BATCH or size > BATCH_BYTES:
                    break
                batch.append(entries.popleft())
            self._hurry &= bool(entries)
            return batch

    def _deliver(self, connection: Connection, batch: list[_Entry], name: Message) -> Message:
        """A batch is sent until it is answered, and its `name` makes it count once."""
        while not self._closed:
            try:
                own = [wire.unpack(entry.frame) for entry in batch]
                rows = {key: [row for part in own for row in part[key]] for key in "xyt"}
                reply = connection.request(rows | name)
            except PortError as error:
                if error.code in _PASSING:
                    with self._changed:
                        self._words["error"] = str(error)
                        self._changed.wait_for(lambda: self._closed, 0.2)
                    continue
                count = sum(entry.rows for entry in batch)
                reply = {"rejected": count, "reasons": {error.code: count}}
                reply["first_flaw"] = str(error)
            self._words["error"] = None
            return reply
        return {}


def _is_row(value: Any) -> bool:
    return isinstance(value, list | tuple) or bool(getattr(value, "shape", ()))


def _entry(x: Any, y: Any, t: Any) -> _Entry:
    """One row or a list of rows, as a list of rows."""
    x, y, t = (own.tolist() if hasattr(own, "tolist") else own for own in (x, y, t))
    lists, stamped = list | tuple, t is not None
    if isinstance(x, lists) and (not x or _is_row(x[0])):
        t = t if isinstance(t, lists) else [t] * len(x)
        for key, rows in (("y", y), ("t", t)):
            if not isinstance(rows, lists) or len(rows) != len(x):
                raise PortError("bad_request", f"x has {len(x)} rows, so {key} must have as many")
    else:
        x, y, t = [x], [y], [t]
    return _Entry(wire.pack({"x": x, "y": y, "t": t}), len(x), stamped)
