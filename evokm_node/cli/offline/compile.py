"""`evokm compile`: a model as C, and the headers that follow a live node."""

from __future__ import annotations

from argparse import Namespace

from evokm_node.cli.output import note
from evokm_node.errors import EvokmError, SettingError
from evokm_node.machines.guard import Guard
from evokm_node.machines.model import Model
from evokm_node.native import export


def run(args: Namespace) -> None:
    if args.model is None and not args.follower:
        raise EvokmError("give a model to compile, or --follower for the C++ follower alone")
    files = export.follower() if args.follower else {}
    if args.model:
        model = Model.load(args.model)
        try:
            guard = Guard.of(len(model.outputs.names), _once(args.clamp), _once(args.fallback))
        except SettingError as error:
            raise EvokmError(f"--{error}") from None
        names = model.inputs.names, model.outputs.names
        files |= export.sources(model.plan(guard, terms=True), args.name, *names, model.version)
        for channel in (channel for channel in model.outputs.channels if channel.worded):
            pairs = zip(channel.classes, channel.labels, strict=True)
            note(f"{channel.name}: " + ", ".join(f"{value:g} is {label}" for value, label in pairs))
    args.output.mkdir(parents=True, exist_ok=True)
    for name, text in files.items():
        (args.output / name).write_text(text, "ascii")
        print(args.output / name)


def _once(values: list[object] | None) -> object:
    return values[0] if values and len(values) == 1 else values
