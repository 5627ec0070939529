"""`evokm record`: a row for each message, with a column for each channel of each port."""

from __future__ import annotations

import time
from argparse import Namespace
from functools import partial
from typing import Any

from evokm_node.cli import remote
from evokm_node.cli.output import note
from evokm_node.errors import EvokmError
from evokm_node.files.text import CsvWriter
from evokm_ports import Request

MAX_WAITING = 100_000  # messages held until every port has shown its channels


def run(args: Namespace) -> None:
    ports = list(dict.fromkeys(args.ports))
    for port in ports:
        remote.require_output(args, port)
    if args.output.exists():
        raise EvokmError(f"{args.output} exists already")
    channels: dict[str, list[str]] = {}
    waiting: list[tuple[str, Any, dict[str, Any]]] = []
    counts = dict.fromkeys(("saved", "unusable", "written"), 0)

    def hear(port: str, request: Request) -> None:
        body = request.body
        data, names = body.get("data"), body.get("names")
        if counts["saved"] == args.count:
            return
        if isinstance(data, list) and not (isinstance(names, list) and len(names) == len(data)):
            names = range(1, len(data) + 1)
        row = dict(zip(map(str, names or ()), data, strict=False)) if isinstance(data, list) else {}
        if not row or not row.keys() <= set(channels.setdefault(port, list(row))):
            counts["unusable"] += 1
        elif len(waiting) < MAX_WAITING:
            waiting.append((port, body.get("t", time.time()), row))
            counts["saved"] += 1
        if len(channels) == len(ports):
            write()

    def write() -> None:
        columns = [(port, name) for port in ports for name in channels.get(port, ())]
        if not counts["written"] and waiting:
            writer.write([["t", *(f"{port}/{name}" for port, name in columns)]])
        for source, t, row in waiting:
            writer.write([[t, *(row.get(n, "") if p == source else "" for p, n in columns)]])
        counts["written"] += len(waiting)
        waiting.clear()

    with (
        remote.network(args) as network,
        open(args.output, "x", newline="", encoding="utf-8") as file,
    ):
        writer = CsvWriter(file)
        readers = [network.read(port, partial(hear, port)) for port in ports]
        network.loop.every(1.0, file.flush)
        network.run(lambda: counts["saved"] == args.count, args.seconds)
        write()
    lost = sum(reader.counts["lost"] for reader in readers)
    missed = f"{lost} lost, {counts['unusable']} without usable data"
    note(f"saved {counts['saved']} messages in {args.output}; {missed}")
    if silent := [port for port in ports if port not in channels]:
        raise EvokmError(f"nothing came from {', '.join(silent)}")
