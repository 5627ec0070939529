"""One of our ports as YARP sees it: a listener, and a thread for each connection.

The threads only parse and wait. Every message is handled on the loop's thread, like any other.
"""

from __future__ import annotations

import contextlib
import logging
import queue
import socket
import threading
import time
from collections import deque
from collections.abc import Callable
from typing import Any

from evokm_ports.loop import Loop
from evokm_ports.ports import InputPort, OutputPort, Request
from evokm_ports.wire import Message
from evokm_ports.yarp import shapes
from evokm_ports.yarp.bottle import Bottle, BottleError, Vocab
from evokm_ports.yarp.carriers import GREETINGS, TIMEOUT, Carrier
from evokm_ports.yarp.names import Names

log = logging.getLogger(__name__)

MAX_CONNECTIONS = 64  # for each port and direction
QUEUE = 1000  # messages that wait for one slow reader; beyond it, the oldest go


class YarpPort:
    """`defaults` are added to every message that arrives."""

    def __init__(
        self,
        name: str,
        port: InputPort | OutputPort,
        loop: Loop,
        names: Names,
        host: str,
        defaults: Message,
    ) -> None:
        self.name, self.port, self._loop, self._names = name, port, loop, names
        self._defaults = defaults
        self.listener = socket.create_server((host, 0))
        self.listener.setblocking(False)
        self.address = host, self.listener.getsockname()[1]
        self.incoming: list[Carrier] = []
        self._outgoing: dict[str, _Sender] = {}
        self._dialling = threading.Lock()

    def accept(self) -> None:
        sock, _ = self.listener.accept()
        if len(self.incoming) >= MAX_CONNECTIONS:
            sock.close()
            return
        self.incoming.append(carrier := Carrier(sock))
        threading.Thread(target=self._serve, args=(carrier,), daemon=True).start()

    def close(self) -> None:
        self.listener.close()
        for carrier in [*self.incoming, *(s.carrier for s in list(self._outgoing.values()))]:
            carrier.hang_up()

    def _serve(self, carrier: Carrier) -> None:
        try:
            carrier.accept()
            inbox = _Inbox(self.port, self._loop) if isinstance(self.port, InputPort) else None
            while (received := carrier.receive())[0][:1] != "q":
                (key, envelope), body = (received[0][:1], received[0][1:]), received[1]
                if key == "a":
                    carrier.answer(self._admin(body))
                elif key not in ("d", "D"):
                    carrier.say(self._about())
                elif inbox is None:
                    refusal = [Vocab("fail"), "bad_request", f"{self.name} is an output port"]
                    carrier.answer(refusal if key == "d" else None)
                else:
                    message = self._defaults | shapes.to_message(body, envelope)
                    if key == "d":
                        carrier.answer(shapes.from_reply(inbox.ask(message)))
                    else:
                        carrier.answer(None)
                        inbox.put({"t": time.time()} | message, carrier.peer)
            carrier.answer(None)
        except BottleError as error:
            log.warning("%s closed the YARP connection from %r: %s", self.name, carrier.peer, error)
        except OSError:
            pass
        finally:
            self.incoming.remove(carrier)
            carrier.close()

    def _about(self) -> list[str]:
        lines = [f"This is {self.name} at tcp://{self.address[0]}:{self.address[1]}/"]
        for way, carriers in self._connections().items():
            for carrier in carriers:
                ends = (carrier.peer, self.name) if way == "in" else (self.name, carrier.peer)
                route = f"from {ends[0]} to {ends[1]} using {carrier.kind}"
                lines.append(f"There is an {way}put connection {route}")
        return lines

    def _connections(self) -> dict[str, list[Carrier]]:
        senders = list(self._outgoing.values())
        return {"out": [s.carrier for s in senders], "in": [c for c in self.incoming if c.peer]}

    def _admin(self, request: Bottle) -> Bottle:
        verb, first, second, *_ = (*map(str, request[:3]), "", "", "")
        if verb == "ver":
            return [Vocab("ver"), 1, 2, 3]
        if verb == "list":
            carriers = self._connections()["in" if first == "in" else "out"]
            if not second:
                return [carrier.peer for carrier in carriers]
            ends = (second, self.name) if first == "in" else (self.name, second)
            found = (c for c in carriers if c.peer == second)
            return next(
                ([["from", ends[0]], ["to", ends[1]], ["carrier", c.kind]] for c in found), []
            )
        if verb == "add":
            kind, _, rest = (
                first.partition(":/") if not first.startswith("/") else (second or "tcp", "", first)
            )
            return self._add(kind.partition("+")[0], rest)
        if verb == "del":
            gone = [
                c for carriers in self._connections().values() for c in carriers if c.peer == first
            ]
            if sender := self._outgoing.pop(first, None):
                sender.stop()
            for carrier in gone:
                carrier.hang_up()
            return [0, f"Removed {first}"] if gone else [-1, f"No connection with {first}"]
        return [Vocab("fail"), "the admin requests are ver, list, add and del"]

    def _add(self, kind: str, target: str) -> Bottle:
        port = self.port
        if not isinstance(port, OutputPort):
            return [-1, f"{self.name} is an input port"]
        if kind not in GREETINGS or len(target.split()) != 1:
            return [-1, f"Give a port and one of the carriers {', '.join(GREETINGS)}"]
        with self._dialling:
            if old := self._outgoing.pop(target, None):  # its reader may have restarted
                old.stop()
            if len(self._outgoing) >= MAX_CONNECTIONS:
                return [-1, f"{self.name} has its {MAX_CONNECTIONS} connections"]
            try:
                carrier = dial(self._names, kind, self.name, target)
            except (OSError, BottleError) as error:
                return [-1, f"Cannot connect to {target}: {error}"]
            self._outgoing[target] = _Sender(carrier, port, self._loop, self._gone)
        return [0, f"Added connection from {self.name} to {target}"]

    def _gone(self, sender: _Sender) -> None:
        with self._dialling:
            if self._outgoing.get(sender.carrier.peer) is sender:
                self._outgoing.pop(sender.carrier.peer, None)


def dial(names: Names, kind: str, name: str, target: str) -> Carrier:
    address = names.query(target)
    if address is None:
        raise ConnectionRefusedError("yarpserver does not know it")
    carrier = Carrier(socket.create_connection(address, TIMEOUT))
    try:
        carrier.open(kind, name, target)
    except (OSError, BottleError):
        carrier.close()
        raise
    return carrier


class _Inbox:
    """Carries one connection's messages over to the loop. When it is full, the sender waits."""

    def __init__(self, port: InputPort, loop: Loop) -> None:
        self._port, self._loop = port, loop
        self._waiting: queue.Queue[Request] = queue.Queue(64)

    def put(self, message: Message, source: str) -> None:
        self._waiting.put(Request(message, source=source))
        self._loop.post(self._deliver)

    def ask(self, message: Message) -> Message:
        replies: queue.SimpleQueue[Message] = queue.SimpleQueue()
        self._waiting.put(Request(message, replies.put))
        self._loop.post(self._deliver)
        return replies.get()

    def _deliver(self) -> None:
        if self._port.paused:
            self._loop.later(0.005, self._deliver)
            return
        request = self._waiting.get_nowait()
        if self._port.latest and request.source and not self._waiting.empty():
            self._port.counts["skipped"] += 1
        else:
            self._port.deliver(request)


class _Sender:
    """Carries an output port's messages to one YARP reader, which alone suffers if it stalls."""

    def __init__(
        self, carrier: Carrier, port: OutputPort, loop: Loop, on_end: Callable[[Any], None]
    ) -> None:
        self.carrier, self._port, self._loop, self._on_end = carrier, port, loop, on_end
        self._waiting: deque[Message] = deque(maxlen=min(QUEUE, port.queue))
        self._stirred, self._stopped = threading.Event(), False
        loop.post(self._attach)
        threading.Thread(target=self._run, daemon=True).start()

    def stop(self) -> None:
        self._stopped = True
        self._stirred.set()

    def _attach(self) -> None:
        self._port.mirrors.append(self._offer)
        self._port.on_reader()

    def _offer(self, message: Message) -> None:
        self._waiting.append(message)
        self._stirred.set()

    def _run(self) -> None:
        with contextlib.suppress(OSError, BottleError):
            while self._stirred.wait() and not self._stopped:
                self._stirred.clear()
                while self._waiting:
                    self.carrier.send(*shapes.from_broadcast(self._waiting.popleft()))
        self._loop.post(lambda: self._port.mirrors.remove(self._offer))
        self._on_end(self)
        self.carrier.close()
