"""A single-threaded event loop for ZeroMQ sockets, timers and sliced work.

It waits on the sockets' descriptors rather than in `zmq.Poller`, whose every call visits every
socket, so a request costs the same beside three ports or three hundred.
"""

from __future__ import annotations

import contextlib
import heapq
import itertools
import logging
import selectors
import socket
import time
from collections import deque
from collections.abc import Callable, Iterator

import zmq

from evokm_ports.sockets import Socket, get_option

log = logging.getLogger(__name__)

_EVENTS, _POLLIN = int(zmq.EVENTS), int(zmq.POLLIN)
Callback = Callable[[], object]


class Loop:
    """Only `post` and `stop` may be called from other threads or from signal handlers."""

    def __init__(self) -> None:
        self._selector = selectors.DefaultSelector()
        self._readers: dict[Socket, Callback] = {}
        # A ZeroMQ descriptor signals changes only, so a socket stays here until found empty.
        self._stirred: dict[Socket, None] = {}
        self._timers: list[tuple[float, int, Callback]] = []
        self._order = itertools.count()
        self._posted: deque[Callback] = deque()
        self._tasks: deque[Iterator[None]] = deque()
        self._bell, self._ringer = socket.socketpair()
        self._ringer.setblocking(False)
        self._selector.register(self._bell, selectors.EVENT_READ, None)
        self.stopped = False

    def watch(self, sock: Socket, read: Callback) -> None:
        """Call `read` once a round while `sock` may have a message, so none starves another.

        `read` must not block: it raises `zmq.Again` if there is nothing after all.
        """
        self._readers[sock] = read
        self._selector.register(sock.fileno(), selectors.EVENT_READ, sock)
        self.stir(sock)

    def forget(self, sock: Socket) -> None:
        if self._readers.pop(sock, None):
            self._selector.unregister(sock.fileno())
            self._stirred.pop(sock, None)

    def stir(self, sock: Socket) -> None:
        """Look at `sock` again: sending on it may have swallowed the signal of an arrival."""
        if sock in self._readers:
            self._stirred[sock] = None

    def later(self, seconds: float, callback: Callback) -> None:
        heapq.heappush(self._timers, (time.monotonic() + seconds, next(self._order), callback))

    def every(self, seconds: float, callback: Callback) -> None:
        def tick() -> None:
            self.later(seconds, tick)
            callback()

        self.later(seconds, tick)

    def spawn(self, task: Iterator[None]) -> None:
        """Run a generator one step a round, serving the sockets between its steps."""
        self._tasks.append(task)

    def post(self, callback: Callback) -> None:
        self._posted.append(callback)
        with contextlib.suppress(OSError):  # the bell is full, so it rings already, or is closed
            self._ringer.send(b"\0")

    def stop(self) -> None:
        self.stopped = True
        self.post(lambda: None)

    def run(self, until: Callable[[], object] | None = None, timeout: float | None = None) -> bool:
        """Serve until `stop`, the timeout or the condition. Returns whether the condition held."""
        deadline = None if timeout is None else time.monotonic() + timeout
        while not self.stopped:
            if until is not None and until():
                return True
            wait = 60.0 if until is None else 0.05  # another thread may make the condition true
            if deadline is not None:
                wait = min(wait, deadline - time.monotonic())
            try:
                self._round(wait)
            except (BrokenPipeError, MemoryError):
                raise
            except Exception:  # one callback's bug must not take the other ports down
                log.exception("a callback failed")
            if wait <= 0:
                break
        return until is not None and bool(until())

    def close(self) -> None:
        self._selector.close()
        self._bell.close()
        self._ringer.close()

    def _round(self, wait: float) -> None:
        stirred, timers = self._stirred, self._timers
        if stirred or self._tasks or self._posted:
            wait = 0.0
        elif timers:
            wait = min(wait, timers[0][0] - time.monotonic())
        for key, _ in self._selector.select(wait):
            if key.data is None:
                self._bell.recv(4096)
            else:
                stirred[key.data] = None
        for sock in tuple(stirred):
            try:  # reading first and asking afterwards keeps the question off a request's path
                if sock in stirred:
                    self._readers[sock]()
                more = sock in stirred and get_option(sock, _EVENTS) & _POLLIN
            except zmq.Again:
                more = False
            if not more:
                stirred.pop(sock, None)
        if self._posted:
            self._posted.popleft()()
        if timers and timers[0][0] <= time.monotonic():
            heapq.heappop(timers)[2]()
        if self._tasks:
            task = self._tasks.popleft()
            if next(task, task) is not task:
                self._tasks.append(task)
