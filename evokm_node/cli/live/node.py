"""Commands that run a node or operate one."""

from __future__ import annotations

import contextlib
import threading
import time
from argparse import Namespace

from evokm_node.cli import remote
from evokm_node.cli.output import note, print_json, print_table, progress_bar, say, start_logging
from evokm_node.client import Client
from evokm_node.errors import require
from evokm_node.node import answers
from evokm_node.node.status_text import condition, context_names, describe, origin, remarks
from evokm_ports import PortError
from evokm_ports.wire import Message

_ROUTINE = ("job_started", "job_cancelled", "promoted", "refused")  # left to `control history`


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
    for module in ("plotly", "prometheus_client"):
        require(module, "monitor")
    from evokm_node.monitor.server import Monitor

    try:
        found = remote.prefixes(args, "/cmd:i", "node", args.node)
    except PortError as error:
        if not (args.node or "").startswith("/"):
            raise
        note(f"waiting for {args.node} ({error})")
        found = [args.node]
    with Monitor(
        remote.only(found, "node"), args.name_server, remote.keys(args), args.port
    ) as page:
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
    named = [
        own | {"context": own.get("context_name") or own["context"]} for own in mappings.values()
    ]
    rows = [
        [n, *map(own.get, keys), condition(own)] for n, own in zip(mappings, named, strict=True)
    ]
    print_table([["mapping", *keys, "condition"], *rows])
    for name, own in mappings.items():
        with Client(name, args.name_server, timeout=args.timeout, keys=remote.keys(args)) as client:
            events, names = _history(client)
        serving = f"serving version {own['version']}" if own["version"] else "waiting for rows"
        since = f" since {_dated(own['since'])}" if "since" in own else ""
        say(f"\n{name}:", "; ".join([condition(own) + since, serving, *remarks(own)]))
        told = answers.answers(own, answers.latest(events))
        news = [event for event in events if event["event"] not in _ROUTINE][-3:]
        told["What happened last?"] = [{"text": _line(event, names)} for event in news]
        for question, lines in told.items():
            say(f"  {question}\n" * bool(lines), end="")
            for line in lines:
                say("   ", *[_dated(line["t"])] if "t" in line else [], line["text"])


def _history(client: Client) -> tuple[list[Message], dict[int, str]]:
    """The events, and the contexts' names."""
    events, contexts = client.command("history")["events"], []
    with contextlib.suppress(PortError):  # a replica has none
        contexts = client.command("contexts")["contexts"]
    return events, context_names(events, contexts)


def _line(event: Message, names: dict[int, str]) -> str:
    first = f"{_dated(event['first_t'])} to " if "first_t" in event else ""
    return f"{first}{_dated(event['t'])} {describe(event, names)}"


def _dated(seconds: float) -> str:
    return time.strftime("%Y-%m-%d %H:%M:%S", time.localtime(seconds))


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
    print_json(reply) if args.json else say(describe(reply))


def control(args: Namespace) -> None:
    context = int(args.context) if args.context and args.context.isdecimal() else args.context
    if args.op in ("save", "load") and not args.name:
        raise PortError("bad_request", f"{args.op} needs --name")
    given = {"version": args.to, "name": args.name, "context": context, "mass": args.mass}
    with remote.client(args) as client:
        reply = client.command(args.op, **{k: v for k, v in given.items() if v not in (None, "")})
        names = _history(client)[1] if args.op in ("history", "versions") else {}
    if args.json:
        print_json(reply)
    elif args.op == "contexts":
        listed = [c | {"payload": c["payload"] and c["payload"]["mass"]} for c in reply["contexts"]]
        print_table([list(listed[0]), *(list(own.values()) for own in listed)])
    elif args.op == "versions":
        rows = [
            [
                own["version"],
                names.get(own["context"], own["context"]),
                own.get("t") and _dated(own["t"]),
                origin(own),
            ]
            for own in reply["promotions"]
        ]
        print_table([["version", "context", "promoted", "reason"], *rows])
        if reply["previous"]:
            say(f"a rollback serves version {reply['previous']}")
    elif args.op == "history":
        for event in reply["events"]:
            say(_line(event, names))
    else:
        say(", ".join(f"{key} {value}" for key, value in reply.items() if key != "ok") or "done")
