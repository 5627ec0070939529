"""A body as the page draws it, and the joints that the node's findings concern."""

from __future__ import annotations

import math
from collections.abc import Iterator
from functools import lru_cache

import numpy as np

from evokm_node.arrays import Array
from evokm_node.body.dynamics import Body
from evokm_node.errors import EvokmError
from evokm_node.kernels.base import Kernel
from evokm_node.kernels.combined import Select
from evokm_node.kernels.physics import Chain
from evokm_node.kernels.text import parse_kernel
from evokm_node.node.answers import CAUSES, found_by
from evokm_node.node.status_text import change, short
from evokm_ports.wire import Message

Names = tuple[str, ...]


def sketch(status: Message) -> Message | None:
    """None unless the model has a chain."""
    if "chain" in status:
        return _kinematic(status)
    inputs, body = (*status["inputs"], *status["derived"]), None
    positions: Names = ()
    joint_of: dict[str, int] = {}  # for each channel that has one
    for machine in status["machines"]:
        chain, seen = _chain(machine["kernel"], inputs)
        if chain is None or (body and chain.body.linkage != body.linkage):
            continue
        body, positions, own = body or chain.body, positions or seen, chain.body.linkage.own
        joint_of |= {name: own[i % len(own)] for i, name in enumerate(seen)}
        if not chain.open:
            at = own[int(chain.joint) - 1] if chain.joint else int(chain.sensor or 0) - 1
            joint_of |= dict.fromkeys(machine["outputs"], at)
    if body is None:
        return None
    return {
        "joints": _joints(body, positions),
        "caption": "gravity ↓" if body.gravity.any() else "no gravity",
        "marks": _marks([*_in_channels(status, joint_of), *_at_tool(status, body, joint_of)]),
    }


def _kinematic(status: Message) -> Message:
    """From the sensor along the joints to the tool. A fixed sensor stands apart from them."""
    joints, tips = status["chain"]["joints"], status["chain"]["tool"]["points"]
    ends = [{"name": "sensor", "point": [0, 0, 0]}, *({"name": "tool", "point": p} for p in tips)]
    parts = [ends[0], *joints, *ends[1:]]
    points = np.array([own["point"] for own in parts], float)
    view, names = _view(points, np.eye(3)[2]), status["inputs"]
    drawn = []
    for k, own in enumerate(parts):
        is_joint, label = "axis" in own, own["name"]
        if is_joint:
            label = str(names.index(label) + 1) if label in names else "′"
        drawn.append(
            {
                "point": (points[k] @ view).tolist(),
                "axis": (own.get("axis", [0] * 3) @ view).tolist(),
            }
            | {"slides": own.get("kind") == "sliding", "mimic": label == "′", "end": not is_joint}
            | {"first": k == 0 or (k == 1 and own.get("carries") == "tool")}
            | {"label": label, "name": own["name"]}
        )
    places = {"sensor_moved": 0, "tool": min(len(joints) + 1, len(parts) - 1)}
    moved = (own for own in status["changes"] if own["cause"] in places)
    found = [(places[own["cause"]], change(own)) for own in moved]
    found += _in_channels(status, {own["name"]: k for k, own in enumerate(joints, 1)})
    return {"joints": drawn, "caption": "the sensor's z ↑", "marks": _marks(found)}


def _marks(findings: list[tuple[int, str]]) -> list[Message]:
    return [{"joint": joint, "text": text} for joint, text in sorted({*findings})]


@lru_cache(256)
def _chain(kernel: str, inputs: Names) -> tuple[Chain | None, Names]:
    """The kernel's first chain, and the inputs that it sees."""
    try:
        return next(_chains(parse_kernel(kernel), inputs), (None, ()))
    except EvokmError:  # the node may have a plug-in that we lack
        return None, ()


def _chains(kernel: Kernel, inputs: Names) -> Iterator[tuple[Chain, Names]]:
    if isinstance(kernel, Chain) and kernel.axes:
        yield kernel, inputs
    if isinstance(kernel, Select):
        inputs = tuple(inputs[i] for i in kernel.inputs) if inputs and not kernel.encoded else ()
    for child in kernel.children:
        yield from _chains(child, inputs)


def _joints(body: Body, positions: Names) -> list[Message]:
    """Chains stand side by side, since no torque tells where one is from another."""
    up = -body.gravity / np.linalg.norm(body.gravity) if body.gravity.any() else np.eye(3)[2]
    linkage, view = body.linkage, _view(body.points, up)
    points, axes, edge = body.points @ view, body.frames[:, :, 2] @ view, 0.0
    gap = 0.4 * (max(np.ptp(points[own], axis=0).max() for own in linkage.chains) or 1.0)
    for own in linkage.chains:
        points[own] -= points[own, 0].min() - edge, points[own.start, 1]
        edge = points[own, 0].max() + gap
    joints = []
    for k, driver in enumerate(linkage.drivers):
        name, mimic = positions[driver] if positions else f"joint {driver + 1}", k in linkage.mimics
        joints.append(
            {"point": points[k].tolist(), "axis": axes[k].tolist(), "slides": body.slides[k]}
            | {"first": k in linkage.starts, "mimic": mimic}
            | {"label": f"{driver + 1}{'′' * mimic}", "name": "follows " * mimic + name}
        )
    return joints


def _view(points: Array, up: Array) -> Array:
    """(3, 2): the projection from a little above the widest side of these points."""
    level = np.linalg.svd(up[None])[2][1:]  # (2, 3)
    wide, deep = np.linalg.svd((points - points.mean(0)) @ level.T)[2] @ level
    return np.array([0.9 * wide + 0.44 * deep, 0.94 * up + 0.34 * (0.9 * deep - 0.44 * wide)]).T


def _in_channels(status: Message, joint_of: dict[str, int]) -> Iterator[tuple[int, str]]:
    for names in status.get("faulty", {}).values():
        yield from ((joint_of[name], f"{name}: fault") for name in names if name in joint_of)
    for own in status.get("changes", ()):
        if (channel := own.get("channel")) in joint_of and not own.get("reversible"):
            yield joint_of[channel], f"{channel}: {CAUSES[own['cause']][0]}"


def _at_tool(status: Message, body: Body, joint_of: dict[str, int]) -> Iterator[tuple[int, str]]:
    def tool(event: Message) -> int:
        """The last joint of the chain that erred most, or else of the longest."""
        erred, chains = event.get("outputs", {}), body.linkage.chains
        worst = joint_of.get(max(erred, key=erred.get, default=""), -1)
        chain = max(chains, key=lambda c: (c.start <= worst < c.stop, c.stop - c.start))
        return int(chain.stop) - 1

    if (payload := status.get("payload")) and abs(payload["mass"]) > 3 * payload["std"]:
        picked = found_by({"cause": "payload"}, status["latest"])
        yield tool(picked), f"payload {short(payload['mass'], 2, '+')} kg"
    for own in status["latest"] if status["state"] == "contact" else ():
        if own["event"] == "contact" and "force" in own:
            yield tool(own), f"contact {short(math.hypot(*own['force']), 2)} N"
