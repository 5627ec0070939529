"""`retrain:i` requests that wait for the outcome of their search."""

from __future__ import annotations

from evokm_node.learning import events
from evokm_node.node.status_text import describe
from evokm_ports import PortError, Request
from evokm_ports.wire import Message

MAX_WAITING = 1000


class Waiters:
    def __init__(self) -> None:
        self._owed: list[Request] = []  # their search has yet to start
        self._running: list[Request] = []
        self._finished: list[Request] = []  # its model is catching up

    def __bool__(self) -> bool:
        return bool(self._owed or self._running or self._finished)

    def require_room(self) -> None:
        if len(self._owed) >= MAX_WAITING:
            raise PortError("too_large", f"{MAX_WAITING} requests wait for a search already")

    def add(self, request: Request) -> None:
        request.defer()
        self._owed.append(request)

    def finished(self) -> None:
        self._finished += self._running
        self._running = []

    def hear(self, event: events.Event, message: Message, version: int) -> None:
        if getattr(event, "job", None) is not events.JobKind.SEARCH:
            return
        if isinstance(event, events.JobStarted):
            self._running += self._owed
            self._owed = []
        elif isinstance(event, events.Refused):
            promoted = isinstance(event, events.Promoted)
            for request in self._finished:
                request.reply({**message, "promoted": promoted, "version": version})
            self._finished = []
        else:
            stopped = (events.Reason.REQUEST, events.Reason.PINNED)
            if isinstance(event, events.JobCancelled) and event.reason not in stopped:
                self._owed += self._running  # it will start again
            else:
                _refuse(self._running, describe(message))
            self._running = []

    def fail(self, cause: str) -> None:
        _refuse(self._owed + self._running + self._finished, cause)
        self._owed, self._running, self._finished = [], [], []


def _refuse(requests: list[Request], cause: str) -> None:
    for request in requests:
        request.reply(PortError("failed", cause).reply())
