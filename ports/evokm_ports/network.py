"""One process's membership of the port network."""

from __future__ import annotations

import contextlib
import logging
import os
import threading
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import TypeVar

from evokm_ports import wire
from evokm_ports.client import Connection
from evokm_ports.keys import Keys
from evokm_ports.loop import Loop
from evokm_ports.names import LEASE, WATCH, NameServer
from evokm_ports.ports import QUEUE, Front, Handler, InputPort, OutputPort
from evokm_ports.sockets import Sockets, address_towards, default_name_server
from evokm_ports.table import TableFile
from evokm_ports.transport import Transport
from evokm_ports.wire import Message, PortError

log = logging.getLogger(__name__)

Port = TypeVar("Port", InputPort, OutputPort)


class Network:
    """Opens ports, and keeps their names and connections alive whatever restarts.

    Handlers run, and connections take effect, while `run` is being called. A background thread
    talks to the name server, which may start later than we do.
    """

    def __init__(
        self,
        name_server: str | None = None,
        *,
        host: str | None = None,
        keys: Keys | None = None,
        insecure: bool = False,
    ) -> None:
        if host in ("0.0.0.0", "*", "::"):
            raise PortError("bad_request", f"others cannot dial {host}: name one of our addresses")
        self.name_server = name_server or default_name_server()
        self.host, self.insecure = host or address_towards(self.name_server), insecure
        self.keys = keys or Keys.from_environment()
        self._names = Connection(None, self.name_server, timeout=0.5, keys=self.keys)
        self.loop, self._sockets = Loop(), Sockets(self.keys, insecure, express=True)
        self.ports: dict[str, InputPort | OutputPort] = {}
        self._readers: list[InputPort] = []
        self._threads: dict[str, tuple[Loop, threading.Thread]] = {}
        self._transports: list[Transport] = []
        self._aliases: list[tuple[InputPort | OutputPort, str, Message]] = []
        self._asked: dict[tuple[str, str], None] = {}
        self._owner = os.urandom(8).hex()
        self._announced: list[Message] = []
        self._connections: list[Message] = []
        self._wanted: set[tuple[str, str]] = set()  # connections that no name server has yet
        self._serve: Callable[[], NameServer] | None = None
        self._server: NameServer | None = None
        self._standby: TableFile | None = None  # while another process serves names
        self._watcher: threading.Thread | None = None
        self._lock = threading.Lock()  # orders the watcher's repairs with `close`
        self._closed = self._held = self._absent = False

    def serve_names(self, file: Path | None = None) -> None:
        """Run the name server here unless one answers; take over if an embedded one ends."""
        self._serve = partial(
            NameServer,
            self.name_server,
            keys=self.keys,
            insecure=self.insecure,
            file=file,
            embedded=True,
        )
        try:
            self._server = self._serve()
        except PortError as error:
            try:
                self._names.request({"op": "ping"}, 2.0)
            except PortError:
                if error.code != "failed" and not (self.keys and error.code == "forbidden"):
                    raise PortError(
                        error.code, f"no name server answers at {self.name_server}, and {error}"
                    ) from None
                log.warning("waiting for the name server at %s", self.name_server)
            self._standby = TableFile(file)

    def thread(self, name: str) -> Loop:
        """A further loop, for ports that must not wait for the others. Open them before `run`."""
        if name not in self._threads:
            loop = Loop()
            self._threads[name] = loop, threading.Thread(target=loop.run, name=name, daemon=True)
        return self._threads[name][0]

    def input(
        self,
        name: str,
        handler: Handler,
        *,
        latest: bool = False,
        read_only: bool = False,
        loop: Loop | None = None,
        front: Front | None = None,
    ) -> InputPort:
        """Open an input port. `read_only` admits keys that may only predict and read."""
        self._claim(name)
        address = (self.host, 0)
        return self._add(
            InputPort(name, handler, *self._home(loop), address, latest, read_only, front)
        )

    def output(self, name: str, *, queue: int = QUEUE, loop: Loop | None = None) -> OutputPort:
        """Open an output port that holds up to `queue` messages for each slow reader."""
        self._claim(name)
        return self._add(OutputPort(name, *self._home(loop), self.host, queue))

    def _home(self, loop: Loop | None) -> tuple[Loop, Sockets]:
        return (loop, self._sockets.express()) if loop else (self.loop, self._sockets)

    def read(self, source: str, handler: Handler, *, latest: bool = False) -> InputPort:
        """Follow one output port from a port with no name. A read-only key may do this."""
        port = InputPort(source, handler, self.loop, self._sockets, None, latest)
        self._readers.append(port)
        if self._watcher:  # ends its wait, so that it asks again with the new reader
            self._tell({"op": "watch", "owner": self._owner})
        self._start_watcher()
        return port

    @contextlib.contextmanager
    def together(self) -> Iterator[None]:
        """The ports opened inside appear in the name server at the same instant."""
        self._held = True
        try:
            yield
        finally:
            self._held = False
        self._announce()

    def connect(self, source: str, target: str) -> None:
        """Connect an output port to an input port. Neither has to exist yet."""
        link = (wire.port_name(source), wire.port_name(target))
        self._asked[link] = None
        if not self._tell({"op": "connect", "from": source, "to": target}):
            with self._lock:
                self._wanted.add(link)
            self._start_watcher()

    def alias(self, port: str, name: str, defaults: Message | None = None) -> None:
        """A further name for a port on other transports, and fields to add to what comes by it."""
        self._aliases.append((self.ports[port], name, defaults or {}))

    def attach(self, transport: Transport) -> None:
        """Put the ports that are open, and the connections asked for, on another transport too."""
        self._transports.append(transport)
        for exposed in [*((port, port.name, {}) for port in self.ports.values()), *self._aliases]:
            transport.expose(*exposed)
        for link in self._asked:
            transport.connect(*link)
        transport.start()

    def run(self, until: Callable[[], object] | None = None, timeout: float | None = None) -> bool:
        """Serve the ports until `stop`, the timeout or the condition; true if the last held."""
        for _, thread in self._threads.values():
            if thread.ident is None:
                thread.start()
        return self.loop.run(until, timeout)

    def stop(self) -> None:
        """End `run`. Safe from another thread or a signal handler."""
        self.loop.stop()

    def close(self) -> None:
        for transport in self._transports:
            transport.close()
        with self._lock:
            self._closed = True
        if self._announced or self._readers:
            with contextlib.suppress(PortError):
                self._tell({"op": "unregister", "owner": self._owner})
        for loop, thread in self._threads.values():
            loop.stop()
            if thread.ident is not None:
                thread.join()
        for port in [*self.ports.values(), *self._readers]:
            port.close()
        self._names.close()
        self._sockets.close()
        for loop in (self.loop, *(loop for loop, _ in self._threads.values())):
            loop.close()
        if self._server:
            self._server.close()

    def __enter__(self) -> Network:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def _claim(self, name: str) -> None:
        if wire.port_name(name) in self.ports:
            raise PortError("name_in_use", f"the name {name} is in use in this process")

    def _add(self, port: Port) -> Port:
        self.ports[port.name] = port
        if not self._held:
            try:
                self._announce()
            except PortError:
                self.ports.pop(port.name).close()
                raise
        return port

    def _announce(self) -> None:
        entries = [
            {"name": port.name, "endpoint": port.endpoint, "kind": port.kind}
            for port in self.ports.values()
        ]
        self._tell(self._registration(entries))
        self._announced = entries
        self._start_watcher()

    def _registration(self, entries: list[Message]) -> Message:
        key = self.keys.public if self.keys else None
        return {"op": "register", "owner": self._owner, "key": key, "ports": entries}

    def _tell(self, message: Message) -> bool:
        """Whether the name server took the request. If it is away, the watcher repeats it later."""
        try:
            if not self._absent:
                self._names.request(message)
        except PortError as error:
            if error.code != "timeout":
                raise
            log.warning("waiting for the name server at %s", self.name_server)
            self._absent = True
        return not self._absent

    def _start_watcher(self) -> None:
        if self._watcher is None:
            self._watcher = threading.Thread(target=self._watch, name="names", daemon=True)
            self._watcher.start()

    def _watch(self) -> None:
        news: Message = {}
        with Connection(None, self.name_server, timeout=WATCH + 0.5, keys=self.keys) as names:
            while not self._closed:
                try:
                    news = self._renew(names, news)
                except PortError as error:
                    if error.code != "timeout":
                        log.error("%s", error)
                        threading.Event().wait(WATCH)
                    elif news.get("embedded", True):
                        self._take_over()

    def _renew(self, names: Connection, before: Message) -> Message:
        """Wait for news from the name server, and give it back whatever it has lost."""
        seen = {key: before.get(key) for key in ("epoch", "generation")}
        reading = sorted({port.name for port in self._readers})
        if reading != before.get("reading"):
            seen["generation"] = None
        watch = {"op": "watch", "owner": self._owner, "reading": reading, **seen}
        standby = self._standby
        news: Message = before | names.request(watch | {"standby": bool(standby)})
        news["reading"], self._absent = reading, False
        if standby and (table := news.pop("table", None)):
            if news["epoch"] == before.get("epoch"):
                standby.keep(table)
            else:  # a name server that is new to us may lack what we have kept
                self._insist(names, {"op": "restore", **standby.table})
        if standby:
            standby.mend()
        with self._lock:
            if news["epoch"] != before.get("epoch"):
                self._wanted |= {
                    (c["from"], c["to"]) for c in before.get("connections", []) if c["to"]
                }
            missing = [entry for entry in self._announced if entry["name"] not in news["names"]]
            links, self._wanted = self._wanted, set()
        if self._closed or not (missing or links):
            if news["generation"] != seen["generation"] or news["epoch"] != seen["epoch"]:
                self.loop.post(partial(self._follow, news["connections"]))
            return news
        try:
            for source, target in list(links):
                self._insist(names, {"op": "connect", "from": source, "to": target})
                links.remove((source, target))
            names.request(self._registration(missing))
        finally:
            with self._lock:
                self._wanted |= links
        return news

    @staticmethod
    def _insist(names: Connection, message: Message) -> None:
        """Only silence is worth another try."""
        try:
            names.request(message)
        except PortError as error:
            if error.code == "timeout":
                raise
            log.error("%s", error)

    def _take_over(self) -> None:
        with self._lock, contextlib.suppress(PortError):
            if self._serve and not self._server and not self._closed:
                self._server, self._standby = self._serve(), None
                log.info("now serving names at %s", self.name_server)

    def _follow(self, connections: list[Message]) -> None:
        sources: dict[str, dict[str, tuple[str, str | None] | None]] = {}
        for link in connections:
            entry = link["source"]
            address = (entry["endpoint"], entry.get("key")) if entry else None
            if entry is None or entry["kind"] == "output":
                sources.setdefault(link["to"], {})[link["from"]] = address
        for reader in self._readers:
            reader.follow({n: a for n, a in sources.get("", {}).items() if n == reader.name})
        for port in self.ports.values():
            if isinstance(port, InputPort):
                follow = partial(port.follow, sources.get(port.name, {}))
                follow() if port.loop is self.loop else port.loop.post(follow)
        self._connections = connections
        if not all(link["source"] for link in connections):
            self.loop.later(LEASE, partial(self._drop_unregistered, connections))

    def _drop_unregistered(self, connections: list[Message]) -> None:
        """A source that stays away is gone, and a stranger may get its TCP port."""
        if connections is self._connections:
            self._follow([link for link in connections if link["source"]])
