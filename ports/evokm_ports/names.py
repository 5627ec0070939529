"""The name server: who listens where, and which output is connected to which input."""

from __future__ import annotations

import difflib
import logging
import os
import threading
import time
from collections import Counter, deque
from pathlib import Path

from evokm_ports import wire
from evokm_ports.keys import Keys
from evokm_ports.loop import Loop
from evokm_ports.ports import InputPort, Request
from evokm_ports.sockets import Sockets, default_name_server, listens, split_endpoint
from evokm_ports.table import TableFile
from evokm_ports.wire import Message, PortError

log = logging.getLogger(__name__)

LEASE = 5.0  # seconds that an owner's names outlive its last `watch`
WATCH = 1.0  # seconds that a `watch` is held when nothing changes
MAX_ENTRIES = 20_000


class NameServer:
    """Serves from its own thread until closed.

    `file` keeps the connections, and the names that have no owner to renew them, over a restart.
    `embedded` tells the other processes that one of them should take over if this one ends.
    """

    def __init__(
        self,
        endpoint: str | None = None,
        *,
        keys: Keys | None = None,
        insecure: bool = False,
        file: Path | None = None,
        embedded: bool = False,
    ) -> None:
        if keys and keys.public != keys.name_server:
            raise PortError("forbidden", "only the key called `node` can run the name server")
        address = split_endpoint(endpoint or default_name_server())
        self._file, self._embedded = TableFile(file), embedded
        self._entries: dict[str, Message] = {}
        self._links: set[tuple[str, str]] = set()
        self._parted: deque[tuple[str, str]] = deque(maxlen=1000)  # which no old table revives
        self._seen: dict[str, float] = {}
        self._reading: dict[str, list[str]] = {}  # the ports that each owner reads with no name
        self._watchers: dict[str, Request] = {}
        self._epoch, self._generation = os.urandom(8).hex(), 0
        try:
            self._restore(self._file.table)
        except PortError as error:
            log.warning("cannot use the saved connections in %s: %s", file, error)
        self._loop, self._sockets = Loop(), Sockets(keys, insecure)
        try:
            self._port = InputPort(
                "/names", self._handle, self._loop, self._sockets, address, read_only=True
            )
        except PortError:
            self._loop.close()
            self._sockets.close()
            raise
        self.endpoint = self._port.endpoint
        self._loop.every(WATCH, self._tick)
        self._thread = threading.Thread(target=self._loop.run, name="name server", daemon=True)
        self._thread.start()

    def close(self) -> None:
        self._loop.stop()
        self._thread.join()
        self._port.close()
        self._loop.close()
        self._sockets.close()

    def __enter__(self) -> NameServer:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def _handle(self, request: Request) -> Message | None:
        body = request.body
        op = wire.text(body, "op")
        if op == "ping":
            return {"protocol": wire.PROTOCOL, "embedded": self._embedded}
        if op == "lookup":
            return self._lookup(wire.text(body, "name"))
        if op == "list":
            return {
                "ports": [self._lookup(name) for name in sorted(self._entries)],
                "connections": [{"from": a, "to": b} for a, b in sorted(self._links)],
                "readers": Counter(
                    [source for source, target in self._links if target in self._entries]
                    + [source for sources in self._reading.values() for source in sources]
                ),
            }
        if op == "watch":
            self._watch(request)
            return None
        changes = {
            "register": self._register,
            "unregister": self._unregister,
            "connect": self._connect,
            "disconnect": self._disconnect,
            "restore": self._restore,
        }
        if op not in changes:
            known = ", ".join(["ping", "lookup", "list", "watch", *changes])
            raise PortError("bad_request", f"unknown op {wire.show(op)}; the ops are {known}")
        request.require_trust(op)
        full = len(self._entries) + len(self._links) > MAX_ENTRIES
        if full and op in ("register", "connect", "restore"):
            raise PortError("too_large", f"the name server holds its {MAX_ENTRIES} entries")
        changes[op](body)
        self._changed()
        return {}

    def _lookup(self, name: str) -> Message:
        if name not in self._entries:
            close = difflib.get_close_matches(name, list(self._entries)[:200], 2, 0.8)
            hint = f"; did you mean {' or '.join(close)}?" if close else ""
            raise PortError("not_found", f"no port is called {name}{hint}")
        entry = {key: value for key, value in self._entries[name].items() if key != "owner"}
        return {"name": name, **entry, "protocol": wire.PROTOCOL}

    def _register(self, body: Message) -> None:
        """All of the ports or none, so that a node appears whole."""
        ports = body.get("ports", [body])
        if not isinstance(ports, list) or not all(isinstance(port, dict) for port in ports):
            raise PortError("bad_request", "'ports' must be a list of maps")
        shared = {key: wire.text(body, key) for key in ("owner", "key") if body.get(key)}
        entries = {}
        for port in ports:
            name, endpoint = wire.port_name(wire.text(port, "name")), wire.text(port, "endpoint")
            split_endpoint(endpoint)
            if port.get("kind") not in ("input", "output"):
                raise PortError("bad_request", "'kind' must be input or output")
            held = self._entries.get(name, {}).get("endpoint", endpoint)
            if held != endpoint and listens(split_endpoint(held)):
                raise PortError("name_in_use", f"the name {name} is in use at {held}")
            entries[name] = {"endpoint": endpoint, "kind": port["kind"], **shared}
        # Whoever had one of these endpoints before is dead, and its readers must not get our data.
        endpoints = {entry["endpoint"] for entry in entries.values()}
        kept = {n: e for n, e in self._entries.items() if e["endpoint"] not in endpoints}
        self._entries = kept | entries
        if "owner" in shared:
            self._seen[shared["owner"]] = time.monotonic()

    def _unregister(self, body: Message) -> None:
        if "name" in body or "owner" not in body:
            self._entries.pop(wire.text(body, "name"), None)
        else:
            self._evict(wire.text(body, "owner"))

    def _connect(self, body: Message) -> None:
        link = _link(body)
        for name, kind in zip(link, ("output", "input"), strict=True):
            if self._entries.get(name, {}).get("kind", kind) != kind:
                raise PortError(
                    "bad_request",
                    f"a connection runs from output to input, and {name} is no {kind}",
                )
        self._links.add(link)

    def _disconnect(self, body: Message) -> None:
        link = _link(body)
        if link not in self._links:
            raise PortError("not_found", f"{link[0]} is not connected to {link[1]}")
        self._links.remove(link)
        self._parted.append(link)

    def _restore(self, table: Message) -> None:
        """Add what an earlier name server knew, unless we know better."""
        try:
            links = {_link({"from": a, "to": b}) for a, b in table["connections"]}
            ports = [{**entry, "name": name} for name, entry in table["ports"].items()]
        except (KeyError, TypeError, ValueError, AttributeError):
            raise PortError("bad_request", "a table has 'ports' and 'connections'") from None
        self._links |= links.difference(self._parted)
        taken = [entry["endpoint"] for entry in self._entries.values()]
        for port in ports:
            if port["name"] not in self._entries and port.get("endpoint") not in taken:
                self._register(port)

    def _table(self) -> Message:
        return {
            "ports": {name: entry for name, entry in self._entries.items() if "owner" not in entry},
            "connections": [list(link) for link in sorted(self._links)],
        }

    def _watch(self, request: Request) -> None:
        """Renew an owner's names, and hold the reply until there is news."""
        owner, reading = wire.text(request.body, "owner"), request.body.setdefault("reading", [])
        if not isinstance(reading, list) or not all(isinstance(name, str) for name in reading):
            raise PortError("bad_request", "'reading' must be a list of port names")
        self._seen[owner], self._reading[owner] = time.monotonic(), reading
        self._answer(owner)
        request.defer()
        self._watchers[owner] = request
        if (request.body.get("epoch"), request.body.get("generation")) != self._version():
            self._answer(owner)

    def _answer(self, owner: str) -> None:
        request = self._watchers.pop(owner, None)
        if request is None:
            return
        news: Message = {"epoch": self._epoch, "generation": self._generation}
        if (request.body.get("epoch"), request.body.get("generation")) != self._version():
            own = {name for name, entry in self._entries.items() if entry.get("owner") == owner}
            news["embedded"], news["names"] = self._embedded, sorted(own)
            news["connections"] = [
                {"from": a, "to": b, "source": self._entries.get(a)}
                for a, b in [*self._links, *((name, "") for name in request.body["reading"])]
                if a in own or b in own or not b
            ]
            if request.body.get("standby"):
                news["table"] = self._table()
        request.reply(news)

    def _version(self) -> tuple[str, int]:
        return self._epoch, self._generation

    def _tick(self) -> None:
        self._file.mend()
        for owner, seen in list(self._seen.items()):
            self._answer(owner)
            if time.monotonic() - seen > LEASE:
                self._evict(owner)
                self._changed()

    def _evict(self, owner: str) -> None:
        self._seen.pop(owner, None)
        self._reading.pop(owner, None)
        self._entries = {n: e for n, e in self._entries.items() if e.get("owner") != owner}

    def _changed(self) -> None:
        self._generation += 1
        for owner in list(self._watchers):
            self._answer(owner)
        self._file.keep(self._table())


def _link(body: Message) -> tuple[str, str]:
    return wire.port_name(wire.text(body, "from")), wire.port_name(wire.text(body, "to"))
