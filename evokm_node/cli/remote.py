"""Reaches nodes and ports as the network flags say."""

from __future__ import annotations

import contextlib
import signal
import time
from argparse import Namespace
from collections.abc import Iterator

from evokm_node.client import Client
from evokm_ports import Connection, Keys, Network, PortError
from evokm_ports.client import wait_for
from evokm_ports.wire import Message


def keys(args: Namespace) -> Keys | None:
    return Keys.load(args.keys) if args.keys else Keys.from_environment()


def connection(args: Namespace, port: str | None = None) -> Connection:
    return Connection(port, args.name_server, timeout=args.timeout, keys=keys(args))


def ask(args: Namespace, port: str | None, message: Message) -> Message:
    with connection(args, port) as link:
        return link.request(message)


@contextlib.contextmanager
def network(args: Namespace) -> Iterator[Network]:
    """One whose `run` ends at SIGINT or SIGTERM."""
    with Network(args.name_server, keys=keys(args), insecure=args.insecure) as joined:
        for number in (signal.SIGINT, signal.SIGTERM):
            signal.signal(number, lambda *_: joined.stop())
        yield joined


def prefixes(args: Namespace, suffix: str, what: str, wanted: str | None) -> list[str]:
    """Of the ports that end in `suffix`. Waits a moment for a node that is just starting."""
    deadline, tail = time.monotonic() + min(args.timeout, 5.0), "/" + (wanted or "").strip("/")
    while True:
        names = (port["name"] for port in ask(args, None, {"op": "list"})["ports"])
        known = [name.removesuffix(suffix) for name in names if name.endswith(suffix)]
        found = [p for p in known if p == tail] or [
            p for p in known if not wanted or p.endswith(tail)
        ]
        if found:
            return found
        if known or time.monotonic() > deadline:
            cause = f"no {what} is called {wanted}" if wanted else f"there is no {what}"
            raise PortError(
                "not_found", cause + (f"; there are {', '.join(known)}" if known else "")
            )
        time.sleep(0.05)


def only(found: list[str], what: str) -> str:
    if len(found) > 1:
        raise PortError("bad_request", f"say which {what}: {', '.join(found)}")
    return found[0]


def mapping(args: Namespace) -> str:
    return only(prefixes(args, "/predict:io", "mapping", args.mapping), "mapping")


def client(args: Namespace) -> Client:
    return Client(mapping(args), args.name_server, timeout=args.timeout, keys=keys(args))


def entry(args: Namespace, port: str) -> Message:
    """The port's entry in the name server, once it has one."""
    return wait_for(port, args.name_server, time.monotonic() + args.timeout, keys(args))


def require_output(args: Namespace, port: str) -> None:
    if entry(args, port)["kind"] != "output":
        raise PortError("bad_request", f"{port} is an input port; did you mean `evokm port rpc`?")
