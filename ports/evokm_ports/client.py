"""Blocking requests with deadlines."""

from __future__ import annotations

import itertools
import time

import zmq

from evokm_ports import wire
from evokm_ports.keys import Keys
from evokm_ports.sockets import Socket, Sockets, default_name_server, split_endpoint
from evokm_ports.wire import Message, PortError


class Connection:
    """Sends requests to the named port, or to the name server itself if `port` is None.

    The port is looked up on first use and again after it went away, so it may start late or
    restart. A late reply is never taken for a later request's. One thread at a time.
    """

    def __init__(
        self,
        port: str | None,
        name_server: str | None = None,
        *,
        timeout: float = 5.0,
        keys: Keys | None = None,
    ) -> None:
        self.port, self.timeout = port, timeout
        self.name_server = name_server or default_name_server()
        split_endpoint(self.name_server)
        self._sockets = Sockets(keys or Keys.from_environment())
        self._sock: Socket | None = None
        self._ids = itertools.count()

    def request(self, message: Message, timeout: float | None = None) -> Message:
        """The reply. Raises `PortError` for a refusal, or with code `timeout` for silence."""
        seconds = self.timeout if timeout is None else timeout
        deadline = time.monotonic() + seconds
        number = next(self._ids)
        frame = wire.pack({**message, "id": number})
        sock = self._send(frame, deadline)
        while sock.poll(_milliseconds(deadline)):
            reply = wire.unpack(sock.recv())
            if reply.pop("id", number) != number:  # an unreadable request's refusal has no id
                continue
            if not reply.get("ok"):
                error = reply.get("error") or {}
                raise PortError(error.get("code", "failed"), error.get("message", "refused"))
            return reply
        self._drop()
        raise PortError(
            "timeout", f"{self.port or self.name_server} gave no reply in {seconds:g} s"
        )

    def close(self) -> None:
        self._drop()
        self._sockets.close()

    def __enter__(self) -> Connection:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __del__(self) -> None:
        if getattr(self, "_sock", None) is not None:
            self._drop()

    def _send(self, frame: bytes, deadline: float) -> Socket:
        patience = 0.25
        while True:
            sock = self._sock = self._sock or self._open(deadline)
            # The socket is writable only while it is connected.
            if sock.poll(min(1000 * patience, _milliseconds(deadline)), zmq.POLLOUT):  # type: ignore[arg-type]
                try:
                    sock.send(frame, zmq.DONTWAIT)
                    return sock
                except zmq.Again:
                    pass
            self._drop()
            patience *= 2
            if time.monotonic() >= deadline:
                who = self.port or f"a name server at {self.name_server}"
                raise PortError(
                    "timeout", f"cannot reach {who}: is it running, and does it accept our key?"
                )

    def _open(self, deadline: float) -> Socket:
        if self.port is None:
            return self._sockets.connect(zmq.DEALER, self.name_server)
        entry = wait_for(self.port, self.name_server, deadline, self._sockets.keys)
        if entry["kind"] != "input":
            raise PortError("bad_request", f"{self.port} is an output port and takes no requests")
        return self._sockets.connect(zmq.DEALER, entry["endpoint"], entry.get("key"))

    def _drop(self) -> None:
        if self._sock is not None:
            self._sock.close()
            self._sock = None


def wait_for(port: str, name_server: str | None, deadline: float, keys: Keys | None) -> Message:
    """The port's entry in the name server, once it has one. `deadline` is in monotonic time."""
    with Connection(None, name_server, keys=keys) as names:
        while True:
            try:
                seconds = max(0.1, deadline - time.monotonic())
                return names.request({"op": "lookup", "name": port}, seconds)
            except PortError as error:
                if error.code != "not_found" or time.monotonic() >= deadline:
                    raise
            time.sleep(0.02)


def _milliseconds(deadline: float) -> int:
    return int(min(max(0.0, deadline - time.monotonic()) * 1000 + 1, 2**31 - 1))
