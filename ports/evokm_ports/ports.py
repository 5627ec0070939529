"""Input and output ports. `Network` opens them; the loop's thread owns them."""

from __future__ import annotations

import logging
import time
from collections import Counter
from collections.abc import Callable
from typing import Any, Protocol

import zmq

from evokm_ports import wire
from evokm_ports.keys import FULL
from evokm_ports.loop import Loop
from evokm_ports.sockets import Socket, Sockets, send_frame
from evokm_ports.wire import Message, PortError

log = logging.getLogger(__name__)

_NOW, _MORE = int(zmq.DONTWAIT), int(zmq.DONTWAIT | zmq.SNDMORE)
QUEUE = 10_000


class Request:
    """One incoming message. `source` names the port that sent it, if it came by a connection."""

    __slots__ = ("_send", "body", "deferred", "source", "trusted")

    def __init__(
        self,
        body: Message,
        send: Callable[[Message], None] | None = None,
        source: str | None = None,
        trusted: bool = True,
    ) -> None:
        self.body, self._send, self.source, self.trusted = body, send, source, trusted
        self.deferred = False

    def defer(self) -> None:
        """Promise to call `reply` later, instead of answering with the handler's result."""
        self.deferred = True

    def reply(self, message: Message) -> None:
        """Answer, once. A message from a connection has nobody to answer."""
        send, self._send = self._send, None
        if send is not None:
            message = {"ok": True, **message}
            if "id" in self.body:
                message["id"] = self.body["id"]
            send(message)

    def require_trust(self, action: str) -> None:
        if not self.trusted:
            raise PortError("forbidden", f"this key may predict and read, but not {action}")


Handler = Callable[[Request], Message | None]


def _log_trouble(port: str, peer: str, reason: str) -> None:
    """A port's `on_trouble`, which any thread may call."""
    log.warning("%s closed the connection from %r: %s", port, peer, reason)


class Front(Protocol):
    """Reads a port's ROUTER on a thread of its own, and answers what it can.

    It passes other requests to `inside`, and replies from there back. A lone frame ends it.
    """

    def start(self, outside: Socket, inside: Socket) -> None: ...
    def counts(self) -> dict[str, int]: ...
    def join(self) -> None: ...


class InputPort:
    """Takes requests on a ROUTER, and follows the output ports that are connected to it.

    The handler returns the reply's fields or raises `PortError`. With `latest`, it sees only the
    newest waiting message of each connection; otherwise all of them, in order.
    """

    kind = "input"

    def __init__(
        self,
        name: str,
        handler: Handler,
        loop: Loop,
        sockets: Sockets,
        address: tuple[str, int] | None,
        latest: bool = False,
        read_only: bool = False,
        front: Front | None = None,
    ) -> None:
        self.name, self.latest, self.paused = name, latest, False
        self.counts: Counter[str] = Counter(received=0, refused=0, lost=0, skipped=0, unsent=0)
        self._handler, self.loop, self._sockets = handler, loop, sockets
        self._read_only, self._front = read_only, front
        self._links: dict[str, _Link] = {}
        self._seqs: dict[str, int] = {}  # outlives a link, so that an outage is counted
        self._pack, self.on_trouble = wire.packer(), _log_trouble
        self._secure, self.endpoint = sockets.keys is not None, ""
        if address:  # without one it only follows
            self._router, self.endpoint = sockets.bind(zmq.ROUTER, *address)
            self._router.router_mandatory = True
            if front:
                inside, behind = sockets.pair()
                self._ahead, self._router = (self._router, inside), behind
                front.start(*self._ahead)
            loop.watch(self._router, self._read)

    def deliver(self, request: Request) -> None:
        """Hand a message to the handler and answer it, whichever transport it came by."""
        try:
            if request.body.get("op") == "describe":
                request.reply(self.describe())
                return
            self.counts["received"] += request.body.get("probe") is not True
            if not (request.trusted or self._read_only):
                request.require_trust(f"write to {self.name}")
            result = self._handler(request)
            if not request.deferred:
                request.reply(result or {})
        except PortError as error:
            self._refuse(request, error)
        except BrokenPipeError:
            raise
        except Exception as error:
            log.exception("%s failed on a message", self.name)
            self._refuse(request, PortError("failed", f"{type(error).__name__}: {error}"))

    def hear(self, body: Message, source: str, skipped: int = 0) -> None:
        """A message by a connection, after `skipped` that were passed over for it."""
        self.counts["skipped"] += skipped
        if type(seq := body.get("seq")) is int:
            gap = seq - self._seqs.get(source, seq) - 1 - skipped
            self.counts["lost"] += min(max(0, gap), 1 << 32)
            self._seqs[source] = seq
            if len(self._seqs) > QUEUE:
                del self._seqs[next(iter(self._seqs))]
        self.deliver(Request(body, source=source))

    def follow(self, sources: dict[str, tuple[str, str | None] | None]) -> None:
        """Read exactly these output ports: name to (endpoint, public key).

        None stands for a port that is not registered now. An open link to it stays, because
        data should flow on while a restarted name server fills up again.
        """
        for name, link in list(self._links.items()):
            if name not in sources or sources[name] not in (None, link.address):
                self.loop.forget(link.sock)
                self._links.pop(name).sock.close()
        for name, address in sources.items():
            if address and name not in self._links:
                sock = self._sockets.connect(zmq.SUB, *address)
                self._links[name] = link = _Link(self, name, address, sock)
                if not self.paused:
                    self.loop.watch(sock, link.read)

    def pause(self, paused: bool) -> None:
        """Stop or resume reading. Meanwhile messages wait in the bounded queues."""
        if paused != self.paused:
            self.paused = paused
            links = [(link.sock, link.read) for link in self._links.values()]
            for sock, read in [(self._router, self._read), *links] if self.endpoint else links:
                self.loop.forget(sock) if paused else self.loop.watch(sock, read)

    def describe(self) -> Message:
        delivery = "latest" if self.latest else "queued"
        ahead = self._front.counts() if self._front else {}
        counts = {key: count + ahead.get(key, 0) for key, count in self.counts.items()}
        return {"name": self.name, "delivery": delivery, "follows": [*self._links], **counts}

    def close(self) -> None:
        self.follow({})
        if self.endpoint:
            self.loop.forget(self._router)
            if self._front:
                self._router.send(b"")
                while self._router.poll(0):  # or the front may wait for room for ever
                    self._router.recv()
                self._front.join()
                for sock in self._ahead:
                    sock.close(100)
            self._router.close(100)

    def _refuse(self, request: Request, error: PortError) -> None:
        self.counts["refused"] += 1
        if request.source is not None:
            log.warning("%s refused a message from %s: %s", self.name, request.source, error)
        request.reply(error.reply())

    def _read(self) -> None:
        recv = self._router.recv
        envelope = [recv(_NOW)]  # the sender's id, and whatever a REQ socket puts after it
        frame = recv(0, False)
        while frame.more:
            envelope.append(frame.bytes)
            frame = recv(0, False)
        # A key's role does not come through a front, so behind one every key may only read.
        trusted = not self._secure or (not self._front and frame.get("User-Id") == FULL)
        request = Request({}, lambda reply: self._send(envelope, reply), None, trusted)
        try:
            request.body = wire.unpack(frame.bytes)
        except PortError as error:
            self._refuse(request, error)
        else:
            self.deliver(request)

    def _send(self, envelope: list[bytes], reply: Message) -> None:
        try:
            frame = self._pack(reply)
        except (ValueError, TypeError, OverflowError) as error:  # such as an id nested too deep
            frame = wire.pack(PortError("failed", f"cannot encode the reply: {error}").reply())
        if len(frame) > wire.MAX_BYTES:
            refusal = PortError("too_large", f"the reply has over {wire.MAX_BYTES} bytes").reply()
            frame = wire.pack(
                refusal | {key: reply[key] for key in ["id"] if type(reply.get(key)) is int}
            )
        try:
            for part in envelope:
                send_frame(self._router, part, _MORE)
            send_frame(self._router, frame, _NOW)
        except zmq.ZMQError:  # the client left or stopped reading, and must not block the others
            self.counts["unsent"] += 1
        self.loop.stir(self._router)


class _Link:
    """An input port's subscription to one output port."""

    def __init__(
        self, port: InputPort, source: str, address: tuple[str, str | None], sock: Socket
    ) -> None:
        self.port, self.source, self.address, self.sock = port, source, address, sock

    def read(self) -> None:
        frame, skipped = self.sock.recv(_NOW), 0
        while self.port.latest and skipped < QUEUE and self.sock.poll(0):
            frame, skipped = self.sock.recv(), skipped + 1
        try:
            body = wire.unpack(frame)
        except PortError as error:
            self.port._refuse(Request({}, source=self.source), error)
        else:
            self.port.hear(body, self.source, skipped)


class OutputPort:
    """Publishes to any number of readers. A reader that falls behind loses messages, alone."""

    kind = "output"

    def __init__(
        self, name: str, loop: Loop, sockets: Sockets, host: str, queue: int = QUEUE
    ) -> None:
        self.name, self.queue, self.seq = name, queue, 0
        self.lost = 0  # by readers on other transports; ZeroMQ's readers count their own
        self.on_trouble = _log_trouble
        self.joined = 0  # readers so far, whether or not they have left
        self.linger = 0.5  # seconds that unsent messages get when the process ends
        self.on_reader: Callable[[], object] = lambda: None
        self.mirrors: list[Callable[[Message], None]] = []  # readers on other transports
        self.loop, self._subscribed = loop, False
        self._sock, self.endpoint = sockets.bind(zmq.XPUB, host, queue=queue)
        self._sock.xpub_verbose = True
        loop.watch(self._sock, self._subscription)

    @property
    def has_readers(self) -> bool:
        return self._subscribed or bool(self.mirrors)

    def write(self, message: Message | None = None, /, **fields: Any) -> None:
        """Publish with the next `seq`, and with the time as `t` unless the message has one."""
        stamped = {"t": time.time(), **(message or {}), **fields, "seq": self.seq}
        send_frame(self._sock, wire.pack(stamped), _NOW)
        self.seq += 1
        self.loop.stir(self._sock)
        for mirror in self.mirrors:
            mirror(stamped)

    def describe(self) -> Message:
        counts = {"sent": self.seq, "lost": self.lost}
        return {"name": self.name, **counts, "has_readers": self.has_readers}

    def close(self) -> None:
        self.loop.forget(self._sock)
        self._sock.close(int(1000 * self.linger))

    def _subscription(self) -> None:
        kind = self._sock.recv(_NOW)[:1]  # ZeroMQ passes on every arrival, and the last departure
        if kind in (b"\0", b"\1"):
            self._subscribed = kind == b"\1"
            if self._subscribed:
                self.joined += 1
                self.on_reader()
