"""`evokm init`: a starting configuration."""

from __future__ import annotations

import json
from argparse import Namespace

import numpy as np

from evokm_node.cli import data, remote
from evokm_node.errors import EvokmError
from evokm_node.machines.coding import numbered
from evokm_node.machines.model import Model
from evokm_node.node import config
from evokm_node.recordings.recording import Recording
from evokm_node.recordings.samples import Samples
from evokm_ports import PortError
from evokm_ports.sockets import default_name_server
from evokm_ports.wire import Message


def run(args: Namespace) -> None:
    rows = None
    if args.data and args.inputs and args.outputs:
        lines = _from_recording(rows := data.rows(args, args.data, args.targets))
    elif args.input_port and not args.data:
        if not args.target_port and not (args.inputs and args.outputs):
            raise EvokmError(
                "give --target-port, or split the one port with --inputs and --outputs"
            )
        lines = _from_port(args, args.input_port, args.inputs, "inputs", "input_from")
        lines += _from_port(
            args, args.target_port or args.input_port, args.outputs, "outputs", "target_from"
        )
    else:
        raise EvokmError("give a recording with --inputs and --outputs, or --input-port")
    features = data.features(args, rows)
    if args.model and not features:
        features = Model.load(args.model).pipeline.settings()
    lines += [f"{key}: {_quote(value)}" for key, value in features.items()]
    if args.model:
        lines.append(
            f"model: {_quote(str(args.model.resolve()))}  # serves until a better one is learned"
        )
    text = "\n".join(
        [
            f"name: {args.name}  # the prefix of every port",
            f"name_server: {args.name_server or default_name_server()}",
            "state_dir: state  # beside this file",
            "mappings:",
            f"  {args.mapping}:",
            *(f"    {line}" for line in lines),
        ]
    )
    config.check_files(config.parse(text))
    print(text)


def _from_recording(rows: Samples) -> list[str]:
    lines = ["# To reject impossible readings, write {name: …, limits: [low, high]}."]
    for key, names, values in (("inputs", rows.inputs, rows.x), ("outputs", rows.outputs, rows.y)):
        lines.append(f"{key}:")
        for name, column in zip(names, values.T, strict=True):
            lines.append(
                f"  - {_quote(name)}  # seen from {column.min():.4g} to {column.max():.4g}"
            )
    return lines + (["tuning: {task: classification}"] if any(rows.words) else [])


def _from_port(args: Namespace, port: str, spec: str | None, key: str, source: str) -> list[str]:
    heard: list[Message] = []
    remote.require_output(args, port)
    with remote.network(args) as network:
        network.read(port, lambda request: heard.append(request.body))
        if not network.run(lambda: heard, args.timeout) or not isinstance(
            heard[0].get("data"), list
        ):
            raise PortError("timeout", f"{port} published no `data` in {args.timeout:g} s")
    count, named = len(heard[0]["data"]), heard[0].get("names")
    message = Recording(port, "port", list(map(str, named or [""] * count)), np.empty((0, count)))
    columns = message.columns(spec) if spec else range(count)
    picks = [message.names[column] or column + 1 for column in columns]
    names = (
        picks if named else [c.name for c in numbered("x" if key == "inputs" else "y", len(picks))]
    )
    return [
        f"{key}: {_quote(names)}",
        f"{source}: [{{port: {_quote(port)}, channels: {_quote(picks)}}}]",
    ]


def _quote(value: object) -> str:
    return json.dumps(value, ensure_ascii=False)
