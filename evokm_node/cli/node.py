"""Commands that run a node or operate one."""

from __future__ import annotations

import contextlib
import threading
import time
from argparse import Namespace
from typing import Any

from evokm_node.cli import remote
from evokm_node.cli.output import note, print_json, print_table, progress_bar, start_logging
from evokm_node.errors import require
from evokm_node.events import describe
from evokm_ports import PortError
from evokm_ports.wire import Message


def serve(args: Namespace) -> None:
    from evokm_node.node import config, node

    settings = config.load(args.config)
    if args.check:
        config.check_files(settings)
        node.check_machine(settings)
        print(settings.model_dump_json(indent=2))
        return
    config.check_urdfs(settings)
    start_logging()
    node.serve(settings)


def monitor(args: Namespace) -> None:
    require("plotly", "monitor")
    from evokm_node.monitor.server import Monitor

    name = remote.only(remote.prefixes(args, "/cmd:i", "node", args.node), "node")
    with Monitor(name, args.name_server, remote.keys(args), args.port) as page:
        print(page.url, flush=True)
        page.wait()


def status(args: Namespace) -> None:
    nodes = remote.prefixes(args, "/cmd:i", "node", args.node)
    replies = {node: remote.ask(args, f"{node}/cmd:i", {"op": "status"}) for node in nodes}
    mappings = {f"{n}/{k}": v for n, reply in replies.items() for k, v in reply["mappings"].items()}
    if args.json:
        print_json(replies[nodes[0]] if len(nodes) == 1 else {"mappings": mappings}, 2)
        return
    keys = ["version", "revision", "accepted", "rows", "nmse", "drifts", "retunes", "faults"]
    keys += ["context", "contacts"]
    rows = [[name, *map(own.get, keys), _state(own)] for name, own in mappings.items()]
    print_table([["mapping", *keys, "state"], *rows])


def _state(status: Message) -> str:
    search, pairing = status.get("search"), status.get("pairing", {})
    silent, unmatched, skew = map(pairing.get, ("silent", "unmatched", "skew"))
    stuck = not pairing.get("paired")
    words: list[Any] = [
        status.get("storage"),
        status.get("state") in ("contact", "adapting", "fault") and status["state"],
        status.get("frozen") and f"frozen: {', '.join(status['frozen'])}",
        silent and f"silent: {', '.join(silent)}",
        stuck and unmatched and f"nothing pairs: {unmatched}",
        stuck and skew and f"the streams' stamps are {skew:.3g} s apart",
        status.get("paused") and "paused",
        status.get("pinned") and "pinned",
        status.get("follows") and f"follows {status['follows']}",
        search and f"{search['job']} {search['evaluations']}/{search['budget'] or '?'}",
    ]
    return "; ".join(filter(None, words)) or (
        "serving" if status["version"] else "waiting for rows"
    )


def retrain(args: Namespace) -> None:
    if not args.wait:
        with remote.client(args) as client:
            reply = client.retrain()
        print_json(reply) if args.json else note("a search has started")
        return
    done, watcher = threading.Event(), remote.client(args)

    def watch() -> None:
        with watcher, progress_bar("searching") as show, contextlib.suppress(PortError):
            while not done.wait(0.1):
                if search := watcher.status().get("search"):
                    show(search["evaluations"], search["budget"], "")

    thread = threading.Thread(target=watch)
    thread.start()
    try:
        with remote.client(args) as client:
            reply = client.retrain(wait=True)
    finally:
        done.set()
        thread.join()
    print_json(reply) if args.json else print(describe(reply))


def control(args: Namespace) -> None:
    context = int(args.context) if args.context and args.context.isdecimal() else args.context
    if args.op in ("save", "load") and not args.name:
        raise PortError("bad_request", f"{args.op} needs --name")
    given = {"version": args.to, "name": args.name, "context": context}
    with remote.client(args) as client:
        reply = client.command(args.op, **{key: value for key, value in given.items() if value})
    if args.json:
        print_json(reply)
    elif args.op == "contexts":
        print_table([list(reply["contexts"][0]), *(list(c.values()) for c in reply["contexts"])])
    elif args.op == "history":
        for event in reply["events"]:
            print(time.strftime("%Y-%m-%d %H:%M:%S", time.localtime(event["t"])), describe(event))
    else:
        print(", ".join(f"{key} {value}" for key, value in reply.items() if key != "ok") or "done")
