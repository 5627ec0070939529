"""`evokm init`: a starting configuration."""

from __future__ import annotations

import json
from argparse import Namespace
from typing import Any

import numpy as np

from evokm_node.cli import data, remote
from evokm_node.cli.live.ros import needing_ros
from evokm_node.cli.output import note
from evokm_node.errors import EvokmError
from evokm_node.features import servo
from evokm_node.features.pipeline import KINDS
from evokm_node.machines.coding import numbered
from evokm_node.machines.model import Model
from evokm_node.node import config
from evokm_node.node.config.ros import RosConfig
from evokm_node.recordings.messages import JOINT_FIELDS, numbers
from evokm_node.recordings.recording import Recording, Signals
from evokm_node.recordings.samples import Samples
from evokm_node.ros.fields import joint_names
from evokm_node.tuning.settings import torque_scale
from evokm_ports import PortError
from evokm_ports.sockets import default_name_server
from evokm_ports.wire import Message

LEROBOT = "observation.state", "action"


def run(args: Namespace) -> None:
    source = None
    if args.data and not (args.inputs or args.outputs):
        args.inputs, args.outputs = _lerobot_columns(data.recording(args, args.data))
    if args.data and args.inputs and args.outputs:
        lines = _from_recording(rows := data.all_rows(args, [args.data])[0])
        source = rows.source
        plain = not any(getattr(args, kind) for kind in KINDS)
        if plain and not args.servo and servo.are_goals(rows.x, rows.y):
            args.servo = True
            note("the outputs run just ahead of the inputs, so they are taken for a servo's goals")
        if source and source.format.startswith("ROS bag") and not args.targets:
            topic = source.source.rpartition(" ")[2]
            joints = source.format.endswith("/JointState")
            sides = (topic, rows.inputs), (args.target_topic or topic, rows.outputs)
            lines += _ros([_sources(*own, joints) for own in sides])
    elif args.topic and args.inputs and args.outputs:
        lines, source = _from_topics(args)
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
        raise EvokmError(
            "give a recording or a --topic with --inputs and --outputs, or --input-port"
        )
    features = data.features(args, source)
    model, scale = Model.load(args.model) if args.model else None, torque_scale(args.torque_scale)
    if model and not features:
        features = model.pipeline.settings()
    if "effort" in (args.outputs or "") and not features.keys() & {"derive", "derive_twice"}:
        note("hint: efforts depend on accelerations too, which --derive on the velocities adds")
    if model and not scale:
        scale = torque_scale(model.torque_scale)
    if scale:
        features["torque_scale"] = scale if len(scale) > 1 else scale[0]
    lines += ["servo: true  # it learns each goal less its position"] * args.servo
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


def _lerobot_columns(recording: Recording) -> tuple[str | None, str | None]:
    """The positions and the goals, if it is one of LeRobot's episodes."""
    known = all(any(name.startswith(own) for name in recording.names) for own in LEROBOT)
    return (f"{LEROBOT[0]}*", f"{LEROBOT[1]}*") if known else (None, None)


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
    message = _named(port, [*map(str, named or [""] * count)])
    columns = message.columns(spec) if spec else range(count)
    picks = [message.names[column] or column + 1 for column in columns]
    names = (
        picks if named else [c.name for c in numbered("x" if key == "inputs" else "y", len(picks))]
    )
    return [
        f"{key}: {_quote(names)}",
        f"{source}: [{{port: {_quote(port)}, channels: {_quote(picks)}}}]",
    ]


def _named(source: str, names: list[str]) -> Recording:
    return Recording(source, "live", [Signals(names, np.empty((0, len(names))))])


def _from_topics(args: Namespace) -> tuple[list[str], Recording]:
    """With the fields of the inputs' topic."""
    with needing_ros():
        from evokm_node.ros.graph import first_message
    lines, sides, sources = [], [], []
    topics = args.topic, args.target_topic or args.topic
    messages = {topic: first_message(topic, args.timeout) for topic in dict.fromkeys(topics)}
    for key, topic, spec in zip(
        ("inputs", "outputs"), topics, (args.inputs, args.outputs), strict=True
    ):
        joints, fields = (
            joint_names(messages[topic]) or [],
            [*dict(numbers("", messages[topic], set()))],
        )
        # A driver lists its joints from the base outwards, if in any order.
        order = [f"{field}.{joint}" for field in JOINT_FIELDS for joint in joints]
        fields.sort(key=lambda name: order.index(name) if name in order else len(order))
        sources.append(_named(topic, fields))
        names = [fields[column] for column in sources[-1].columns(spec)]
        lines.append(f"{key}: {_quote(names)}")
        sides.append(_sources(topic, names, bool(joints)))
    return lines + _ros(sides), sources[0]


def _sources(topic: str, names: list[str], joints: bool) -> list[dict[str, Any]]:
    """The ROS sources for columns that are named by their fields' paths."""
    sources: list[dict[str, Any]] = []
    for name in names:
        field, _, joint = name.partition(".")
        if not (field in JOINT_FIELDS and joint and (joints or joint not in "xyzw")):
            sources.append({"topic": topic, "field": name})
        elif sources and sources[-1]["field"] == field:
            sources[-1]["names"].append(joint)
        else:
            sources.append({"topic": topic, "field": field, "names": [joint]})
    return sources


def _ros(sides: list[list[dict[str, Any]]]) -> list[str]:
    lines = ["ros:  # for `evokm ros`"]
    for key, sources in zip(("inputs", "outputs"), sides, strict=True):
        lines += [f"  {key}:", *(f"    - {_quote(source)}" for source in sources)]
    try:
        RosConfig.model_validate({"inputs": sides[0], "outputs": sides[1]})
    except ValueError:
        note("the bridge cannot follow these fields, so there is no ros section")
        return []
    return lines


def _quote(value: object) -> str:
    return json.dumps(value, ensure_ascii=False)
