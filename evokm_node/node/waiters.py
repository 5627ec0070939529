"""`retrain:i` requests that wait for the outcome of their search."""

from __future__ import annotations

from evokm_node.learning.learner import Event
from evokm_ports import PortError, Request

MAX_WAITING = 1000


class Waiters:
    def __init__(self) -> None:
        self._owed: list[Request] = []  # their search has yet to start
        self._running: list[Request] = []
        self._finished: list[Request] = []  # its model is catching up

    def __bool__(self) -> bool:
        return bool(self._owed or self._running or self._finished)

    def add(self, request: Request) -> None:
        if len(self._owed) >= MAX_WAITING:
            raise PortError("too_large", f"{MAX_WAITING} requests wait for a search already")
        request.defer()
        self._owed.append(request)

    def finished(self) -> None:
        self._finished += self._running
        self._running = []

    def hear(self, event: Event, version: int) -> None:
        kind = event["event"]
        if event.get("job") != "search":
            return
        if kind == "job_started":
            self._running += self._owed
            self._owed = []
        elif kind in ("promoted", "refused"):
            for request in self._finished:
                request.reply({**event, "promoted": kind == "promoted", "version": version})
            self._finished = []
        elif kind in ("job_cancelled", "job_failed"):
            if event["reason"] in ("drift", "sensor fault"):  # it will start again
                self._owed += self._running
            else:
                _refuse(self._running, f"the search did not finish: {event['reason']}")
            self._running = []

    def fail(self, cause: str) -> None:
        _refuse(self._owed + self._running + self._finished, cause)
        self._owed, self._running, self._finished = [], [], []


def _refuse(requests: list[Request], cause: str) -> None:
    for request in requests:
        request.reply(PortError("failed", cause).reply())
