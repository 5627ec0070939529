"""Sends training rows from a thread of its own, for a program that cannot wait for their reply."""

from __future__ import annotations

import logging
import math
import os
import threading
import time
from collections import Counter, deque
from multiprocessing.util import Finalize
from typing import Any, NamedTuple

from evokm_ports import Connection, PortError, wire
from evokm_ports.wire import Message

log = logging.getLogger("evokm")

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
    def __init__(self, connection: Connection, owner: object) -> None:
        """The connection is its own from now on. It closes when the owner or the program ends."""
        self._port, self._timeout = connection.port, connection.timeout
        self._entries: deque[_Entry] = deque()
        self._bytes, self._hurry = 0, False
        self._deadline = math.inf  # once it is closed: when it gives up, unless rows are answered
        self._counts = dict.fromkeys(("accepted", "rejected", "waiting", "overflow"), 0)
        self._flushed = dict(self._counts)  # as `flush` last reported them
        self._reasons: Counter[str] = Counter()
        self._words: dict[str, str | None] = {"first_flaw": None, "error": None}
        self._changed = threading.Condition()  # never held while anything is sent
        thread = threading.Thread(target=self._run, args=(connection,), name="train", daemon=True)
        # Unlike atexit, these run when a child of multiprocessing ends too, and only in the process
        # that made them. At an exit all backlogs are closed first, so that they wait side by side.
        self._finalizers = (
            Finalize(owner, self._close, exitpriority=1),
            Finalize(None, thread.join, exitpriority=0),
        )
        thread.start()

    def add(self, x: Any, y: Any, t: Any, enabled: Any = True) -> Message:
        entry = _entry(x, y, t, enabled)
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

    def flush(self) -> Message:
        with self._changed:
            self.wait()
            self._flushed = dict(self._counts)
            return self._report()

    def wait(self) -> None:
        """For every row's answer. It raises if none comes for the connection's timeout."""
        timeout = self._timeout
        with self._changed:
            self._hurry = bool(self._entries)
            self._changed.notify_all()
            while waiting := self._counts["waiting"]:
                if not self._changed.wait_for(lambda: self._counts["waiting"] != waiting, timeout):
                    cause = self._words["error"] or f"no reply in {timeout:g} s"
                    raise PortError("timeout", f"{waiting} rows are still waiting: {cause}")

    def close(self) -> None:
        """Waits as `wait` does, but logs what is lost and raises nothing."""
        for finalizer in self._finalizers:
            finalizer()

    def _close(self) -> None:
        """It does not wait, since the garbage collector may call it in a control loop."""
        with self._changed:
            self._deadline = time.monotonic() + self._timeout
            self._changed.notify_all()

    @property
    def _closed(self) -> bool:
        return self._deadline < math.inf

    def _report(self) -> Message:
        return {**self._counts, "reasons": dict(self._reasons), **self._words}

    def _run(self, connection: Connection) -> None:
        client, seq = os.urandom(8).hex(), 0
        with connection:
            while batch := self._next():
                seq += 1
                reply = self._deliver(connection, batch, {"client": client, "seq": seq})
                if reply is None:
                    break
                with self._changed:
                    if self._closed:
                        self._deadline = time.monotonic() + self._timeout
                    self._bytes -= sum(len(entry.frame) + _OVERHEAD for entry in batch)
                    self._counts["waiting"] -= sum(entry.rows for entry in batch)
                    for key in ("accepted", "rejected"):
                        self._counts[key] += reply.get(key, 0)
                    self._reasons.update(reply.get("reasons", {}))
                    self._words["first_flaw"] = self._words["first_flaw"] or reply.get("first_flaw")
                    self._changed.notify_all()
        self._log_losses()
        self._finalizers[1].cancel()

    def _log_losses(self) -> None:
        """Those that no `flush` has reported, since nobody can ask any more."""
        port, words = self._port, self._words
        lost = {key: count - self._flushed[key] for key, count in self._counts.items()}
        if rows := lost["waiting"]:
            log.warning("%d rows may not have reached %s: %s", rows, port, words["error"])
        if rows := lost["overflow"]:
            log.warning("%d rows for %s found no room in the backlog", rows, port)
        if rows := lost["rejected"]:
            log.warning("%s rejected %d rows: %s", port, rows, ", ".join(self._reasons))

    def _next(self) -> list[_Entry]:
        """Rows without stamps may be refused as a whole, so they do not travel with the others."""
        entries = self._entries
        with self._changed:
            self._changed.wait_for(lambda: entries or self._closed)
            if not entries:
                return []
            self._changed.wait_for(
                lambda: self._hurry or self._closed or self._counts["waiting"] >= BATCH, GATHER
            )
            batch = [first := entries.popleft()]
            rows, size = first.rows, len(first.frame)
            while entries and entries[0].stamped == first.stamped:
                rows, size = rows + entries[0].rows, size + len(entries[0].frame)
                if rows > BATCH or size > BATCH_BYTES:
                    break
                batch.append(entries.popleft())
            self._hurry &= bool(entries)
            return batch

    def _deliver(
        self, connection: Connection, batch: list[_Entry], name: Message
    ) -> Message | None:
        """A batch is sent until it is answered or the deadline. Its `name` makes it count once."""
        while (left := self._deadline - time.monotonic()) > 0:
            try:
                own = [wire.unpack(entry.frame) for entry in batch]
                rows = {key: [row for part in own for row in part[key]] for key in own[0]}
                reply = connection.request(rows | name, min(left, self._timeout))
            except PortError as error:
                if error.code in _PASSING:
                    self._words["error"] = str(error)
                    time.sleep(0.2)
                    continue
                count = sum(entry.rows for entry in batch)
                reply = {"rejected": count, "reasons": {error.code: count}}
                reply["first_flaw"] = str(error)
            self._words["error"] = None
            return reply
        return None


def _is_row(value: Any) -> bool:
    return isinstance(value, list | tuple) or bool(getattr(value, "shape", ()))


def _entry(*parts: Any) -> _Entry:
    """One row or a list of rows, as a list of rows."""
    x, y, t, enabled = (own.tolist() if hasattr(own, "tolist") else own for own in parts)
    lists, stamped = list | tuple, t is not None
    if isinstance(x, lists) and (not x or _is_row(x[0])):
        t, enabled = (own if isinstance(own, lists) else [own] * len(x) for own in (t, enabled))
        for key, rows in (("y", y), ("t", t), ("enabled", enabled)):
            if not isinstance(rows, lists) or len(rows) != len(x):
                raise PortError("bad_request", f"x has {len(x)} rows, so {key} must have as many")
    else:
        x, y, t, enabled = [x], [y], [t], [enabled]
    return _Entry(wire.pack({"x": x, "y": y, "t": t, "enabled": enabled}), len(x), stamped)
