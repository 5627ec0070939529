"""Puts a Network's ports on a YARP network too, and keeps them there."""

from __future__ import annotations

import contextlib
import logging
import selectors
import threading

from evokm_ports.network import Network
from evokm_ports.sockets import address_towards, is_loopback, listens
from evokm_ports.wire import Message, PortError
from evokm_ports.yarp.bottle import BottleError, Vocab
from evokm_ports.yarp.names import Address, Names
from evokm_ports.yarp.port import YarpPort, dial

log = logging.getLogger(__name__)

RENEW = 1.0  # seconds between checks of our registrations and connections


class Bridge:
    """`server` is yarpserver's address; by default, YARP's own configuration has it."""

    def __init__(self, network: Network, server: Address | None = None) -> None:
        self._network, self._names = network, Names(server)
        host, port = self._names.server
        self._host = "127.0.0.1" if is_loopback(host) else address_towards(f"tcp://{host}:{port}")
        if not is_loopback(network.host) and network.insecure:
            self._host = network.host
        if not (network.insecure or is_loopback(self._host)):
            raise PortError(
                "forbidden",
                f"YARP has no authentication, so listening on {self._host} needs insecure: true",
            )
        self._ports: dict[str, YarpPort] = {}
        self._links: list[tuple[str, YarpPort]] = []
        self._closing, self._lock = threading.Event(), threading.Lock()

    def expose(self, port: str, name: str | None = None, defaults: Message | None = None) -> None:
        """Before `start`. A port may be exposed again under another `name`."""
        name, network = name or port, self._network
        if name in self._ports:
            raise PortError("name_in_use", f"two ports would have the YARP name {name}")
        own = network.ports[port]
        self._ports[name] = YarpPort(name, own, own.loop, self._names, self._host, defaults or {})

    def connect(self, source: str, target: str) -> None:
        """Whenever YARP has a port called `source`, have it write to our port `target`."""
        self._links.append((source, self._ports[target]))

    def start(self) -> None:
        threading.Thread(target=self._listen, name="yarp", daemon=True).start()
        try:
            self._register()
        except OSError as error:
            log.warning("waiting for yarpserver at %s:%d (%s)", *self._names.server, error)
        threading.Thread(target=self._renew, name="yarp names", daemon=True).start()

    def close(self) -> None:
        self._closing.set()
        if self._lock.acquire(timeout=0.3):  # otherwise yarpserver is not answering anyway
            with contextlib.suppress(OSError):
                known = self._names.list()
                for name, port in self._ports.items():
                    if known.get(name) == port.address:
                        self._names.unregister(name)
            self._lock.release()
        for port in self._ports.values():
            port.close()

    def _listen(self) -> None:
        with selectors.DefaultSelector() as selector:
            for port in self._ports.values():
                selector.register(port.listener, selectors.EVENT_READ, port)
            while not self._closing.is_set():
                for key, _ in selector.select(RENEW):
                    try:
                        key.data.accept()
                    except OSError:  # such as no descriptors left
                        self._closing.wait(0.05)

    def _register(self) -> dict[str, Address]:
        with self._lock:
            known = self._names.list()
            stale = {
                name: port for name, port in self._ports.items() if known.get(name) != port.address
            }
            ours = {port.address for port in self._ports.values()}
            for name in stale.keys() & known.keys():
                if known[name] not in ours and listens(known[name]):  # yarpserver would not mind
                    raise PortError("name_in_use", f"the YARP name {name} is in use")
            for name, port in stale.items():
                if not self._closing.is_set():
                    self._names.register(name, port.address)
        return known

    def _renew(self) -> None:
        while not self._closing.is_set():
            try:
                known = self._register()
            except (OSError, PortError) as error:
                known = {}
                if isinstance(error, PortError):
                    log.error("%s", error)
            for source, port in self._links:
                linked = any(carrier.peer == source for carrier in port.incoming)
                if source in known and source not in self._ports and not linked:
                    with contextlib.suppress(OSError, BottleError):
                        self._ask_to_write(source, port.name)
            self._closing.wait(RENEW)

    def _ask_to_write(self, source: str, target: str) -> None:
        """In YARP the sender dials."""
        with contextlib.closing(dial(self._names, "text_ack", "admin", source)) as carrier:
            carrier.send("a", [Vocab("del"), target])  # it may still hold a link to our last run
            carrier.send("a", [Vocab("add"), f"tcp:/{target}"])
