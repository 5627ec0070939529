"""The seam for transports beside ZeroMQ. They share each port's handler, queues and counts."""

from __future__ import annotations

import queue
import threading
from collections import deque
from collections.abc import Iterator
from typing import Protocol

from evokm_ports.ports import InputPort, OutputPort, Request
from evokm_ports.wire import Message


class Transport(Protocol):
    """`Network.attach` tells it of every port and connection, and then starts it."""

    def expose(self, port: InputPort | OutputPort, name: str, defaults: Message) -> None:
        """`name` may be an alias, and `defaults` are added to every message that comes by it."""

    def connect(self, source: str, target: str) -> None: ...
    def start(self) -> None: ...
    def close(self) -> None: ...


class Inbox:
    """Carries one connection's messages to a port's thread. When it is full, the sender waits."""

    def __init__(self, port: InputPort) -> None:
        self._port, self._skipped = port, 0
        self._waiting: queue.Queue[Request] = queue.Queue(64)

    def put(self, message: Message, source: str) -> None:
        self._waiting.put(Request(message, source=source))
        self._port.loop.post(self._deliver)

    def ask(self, message: Message) -> Message:
        replies: queue.SimpleQueue[Message] = queue.SimpleQueue()
        self._waiting.put(Request(message, replies.put))
        self._port.loop.post(self._deliver)
        return replies.get()

    def _deliver(self) -> None:
        if self._port.paused:
            self._port.loop.later(0.005, self._deliver)
            return
        request = self._waiting.get_nowait()
        if request.source is None:
            self._port.deliver(request)
        elif self._port.latest and not self._waiting.empty():
            self._skipped += 1
        else:
            skipped, self._skipped = self._skipped, 0
            self._port.hear(request.body, request.source, skipped)


class Outbox:
    """An output port's messages for one reader, who alone loses the oldest if it falls behind."""

    def __init__(self, port: OutputPort) -> None:
        self._port, self._stirred, self._closed = port, threading.Event(), False
        self._waiting: deque[Message] = deque(maxlen=port.queue)
        port.loop.post(self._attach)

    def __iter__(self) -> Iterator[Message]:
        """For the reader's thread, until `close`."""
        while self._stirred.wait() and not self._closed:
            self._stirred.clear()
            while self._waiting and not self._closed:
                yield self._waiting.popleft()

    def close(self) -> None:
        if not self._closed:
            self._closed = True
            self._stirred.set()
            self._port.loop.post(lambda: self._port.mirrors.remove(self._offer))

    def _attach(self) -> None:
        self._port.mirrors.append(self._offer)
        self._port.on_reader()

    def _offer(self, message: Message) -> None:
        self._port.lost += len(self._waiting) == self._waiting.maxlen
        self._waiting.append(message)
        self._stirred.set()
