"""`evokm port …`, `evokm names` and `evokm keys`."""

from __future__ import annotations

import json
import queue
import signal
import sys
import threading
import time
from argparse import Namespace

from evokm_node.cli import remote
from evokm_node.cli.output import note, print_json, print_table, say, start_logging
from evokm_ports import NameServer, PortError, Request
from evokm_ports import keys as key_files
from evokm_ports.wire import Message


def names(args: Namespace) -> None:
    start_logging()
    stop = {signal.SIGINT, signal.SIGTERM}
    signal.pthread_sigmask(signal.SIG_BLOCK, stop)
    options = {"keys": remote.keys(args), "insecure": args.insecure, "file": args.file}
    with NameServer(args.name_server, **options) as server:
        note(f"serving names at {server.endpoint}")
        signal.sigwait(stop)


def keys(args: Namespace) -> None:
    own = key_files.SERVER
    if not (args.folder / f"{own}.public").exists() or not args.names:
        print(key_files.create(args.folder, own))
    for name in args.names:
        if name != own:
            print(key_files.create(args.folder, name, args.read_only))


def list_(args: Namespace) -> None:
    reply = remote.ask(args, None, {"op": "list"})
    if args.json:
        print_json(reply)
        return
    print_table([[port["name"], port["kind"], port["endpoint"]] for port in reply["ports"]])
    for link in reply["connections"]:
        say(f"{link['from']} -> {link['to']}")


def read_(args: Namespace) -> None:
    heard = 0

    def hear(request: Request) -> None:
        nonlocal heard
        if heard != args.count:
            print_json(request.body)
            heard += 1

    with remote.network(args) as network:
        # As in YARP, a name that does not end in :o and is nobody's opens a port to read on.
        known = {p["name"]: p["kind"] for p in remote.ask(args, None, {"op": "list"})["ports"]}
        kind = known.get(args.port, "output" if args.port.endswith(":o") else "input")
        if kind == "output" and not args.source:
            port = network.read(args.port, hear, latest=args.latest)
            if args.port not in known:
                note(f"waiting for {args.port}")
        else:
            port = network.input(args.port, hear, latest=args.latest)
            other = f"{args.port}:o"
            hint = f"; did you mean {other}?" if other in known else ""
            note(f"reading on the new input port {args.port}{hint}")
            if args.source:
                network.connect(args.source, args.port)
        network.run(lambda: heard == args.count)
        if port.counts["lost"]:
            note(f"{port.counts['lost']} messages were lost")


def write_(args: Namespace) -> None:
    lines: queue.Queue[str] = queue.Queue(1000)

    def pump() -> None:
        with open(sys.stdin.fileno(), closefd=False) as source:
            for line in source:
                lines.put(line)
                network.loop.post(lambda: None)
        lines.put("")

    with remote.network(args) as network:
        port = network.output(args.port, queue=1_000_000)
        if args.target:
            remote.entry(args, args.target)
            network.connect(args.port, args.target)
        # What is published before a reader has joined never reaches it.
        readers = remote.ask(args, None, {"op": "list"})["readers"].get(args.port, 0)
        if not network.run(lambda: port.joined >= readers, args.timeout):
            if args.target and not port.joined:
                raise PortError("timeout", f"{args.target} did not connect in {args.timeout:g} s")
            note(f"only {port.joined} of {readers} readers connected in {args.timeout:g} s")
        threading.Thread(target=pump, daemon=True).start()
        while network.run(lambda: not lines.empty()) and (line := lines.get()):
            if line.strip():
                port.write(message(line))
                network.run(timeout=1 / args.rate if args.rate else 0)
        port.linger = args.timeout


def rpc_(args: Namespace) -> None:
    with remote.connection(args, args.port) as link:
        for line in [" ".join(args.message)] if args.message else filter(str.strip, sys.stdin):
            body = message(line)
            waits = body.get("wait") and args.timeout < 3600
            print_json(link.request(body, 3600 if waits else None))


def message(line: str) -> Message:
    """A typed message: JSON, numbers (as `data`), or an op, a mapping and a model's name."""
    words = line.replace(",", " ").split()
    try:
        if line.lstrip().startswith(("{", "[")):
            value = json.loads(line)
            return value if isinstance(value, dict) else {"data": value}
        if len(words) <= 3 and words[0].isalpha() and words[0] not in ("nan", "inf"):
            return dict(zip(("op", "mapping", "name"), words, strict=False))
        return {"data": [float(word) for word in words]}
    except (ValueError, IndexError, RecursionError) as error:
        raise PortError(
            "bad_message", f"{line.strip()[:60]!r} is not JSON or numbers: {error}"
        ) from None


def connect_(args: Namespace) -> None:
    remote.ask(args, None, {"op": "connect", "from": args.source, "to": args.target})
    known = {port["name"] for port in remote.ask(args, None, {"op": "list"})["ports"]}
    if missing := {args.source, args.target} - known:
        note(f"{' and '.join(sorted(missing))}: no such port yet; it will connect when there is")
    else:
        _confirm(args, True)


def disconnect_(args: Namespace) -> None:
    remote.ask(args, None, {"op": "disconnect", "from": args.source, "to": args.target})
    if args.target in {port["name"] for port in remote.ask(args, None, {"op": "list"})["ports"]}:
        _confirm(args, False)


def _confirm(args: Namespace, connected: bool) -> None:
    """Return once the input port has acted, so that a script can go straight on."""
    deadline = time.monotonic() + args.timeout
    with remote.connection(args, args.target) as link:
        while (args.source in link.request({"op": "describe"}).get("follows", ())) != connected:
            if time.monotonic() > deadline:
                raise PortError("timeout", f"{args.target} has not acted on the change")
            time.sleep(0.01)


def wait_(args: Namespace) -> None:
    remote.entry(args, args.port)
