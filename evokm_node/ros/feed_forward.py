"""Gives a JointTrajectory the efforts that ros2_control's trajectory controller feeds forward."""

from __future__ import annotations

from collections.abc import Callable
from itertools import pairwise
from math import perm
from typing import Any, NamedTuple

import numpy as np

from evokm_node.arrays import Array
from evokm_node.errors import EvokmError, check
from evokm_node.node.config import MappingConfig
from evokm_node.ros.motions import ORDERS, model_channels
from evokm_ports.wire import Message

SECOND = 10**9
SPACING = SECOND // 100  # the most between two times at which the model is asked
MOST_POINTS, BATCH = 60_000, 500  # such times in a trajectory, and in one request

Ask = Callable[[Message], Message]  # the node's predict:io


class Torques(NamedTuple):
    values: Array  # (n, outputs): what the robot is to be sent, in N·m
    std: Array  # (n, outputs), in N·m
    novel: int  # how many rows are
    versions: set[int]  # of the models that answered


def add_efforts(
    config: MappingConfig, trajectory: Any, ask: Ask, warn: Callable[[str], None]
) -> set[int]:
    """Gives its points efforts in N·m, and adds points on the same path where those need them.

    Joints that the model lacks keep the efforts that they have, or get none. Returns the versions
    of the models that answered.
    """
    assert config.ros is not None
    keys = ("effort_unit", "robot_compensates_gravity")
    if unsaid := [f"ros.{key}" for key in keys if getattr(config.ros, key) is None]:
        raise EvokmError(f"the configuration must first state {' and '.join(unsaid)}")
    if not (points := trajectory.points):
        return set()
    orders, joints, driven = _places(config, [*trajectory.joint_names])
    times, state, efforts = _read(points, len(trajectory.joint_names), max(orders) + 1)
    dense, state = _subdivided(times, state)
    efforts = np.column_stack([np.interp(dense, times, own) for own in efforts.T])
    asked = state.copy()
    asked[-1, 1:] = 0  # the controller stays at the last point, and applies its effort for ever
    torques = _torques(config, asked[:, orders, joints], ask)
    efforts[:, driven] = torques.values
    # The model is most certain somewhere, and a novel stretch must not excuse coarser lines.
    kept = _needed(dense, torques.values, torques.std.min(0), np.searchsorted(dense, times))
    if torques.novel:
        warn(f"{torques.novel} of the {len(dense)} samples along a trajectory are novel")
    if times[0] > SPACING:
        warn("a trajectory begins after time 0, so up to its first point the efforts are a ramp")
    point, duration = type(points[0]), type(points[0].time_from_start)
    columns = (own[kept].tolist() for own in (dense, state, efforts))
    trajectory.points = [
        point(
            **dict(zip(ORDERS, own, strict=False)),
            effort=effort,
            time_from_start=duration(sec=t // SECOND, nanosec=t % SECOND),
        )
        for t, own, effort in zip(*columns, strict=True)
    ]
    return torques.versions


def _places(config: MappingConfig, names: list[str]) -> tuple[list[int], list[int], list[int]]:
    """The order and the joint of each input, derived ones too, and the joint of each output."""
    wanted, outputs = model_channels(config)
    if absent := sorted({*(name for _, name in wanted), *outputs} - set(names)):
        raise EvokmError(f"the trajectory lacks the joints {', '.join(absent)}")
    joints = [names.index(name) for _, name in wanted]
    return [order for order, _ in wanted], joints, [*map(names.index, outputs)]


def _read(points: list[Any], joints: int, needed: int) -> tuple[Array, Array, Array]:
    """Nanoseconds (n,), the state (n, orders, joints) and the efforts (n, joints)."""
    given = (k for k, key in enumerate(ORDERS, 1) if any(len(getattr(p, key)) for p in points))
    keys = ORDERS[: max(needed, *given, 1)]
    for number, point in enumerate(points, 1):
        for key in keys:
            count = len(getattr(point, key))
            check(count == joints, f"point {number} has {count} {key} for {joints} joints")
    times = np.array([p.time_from_start.sec * SECOND + p.time_from_start.nanosec for p in points])
    check((np.diff(times) > 0).all(), "the points' times do not increase")
    state = np.array([[getattr(point, key) for key in keys] for point in points], float)
    efforts = np.array([p.effort if len(p.effort) == joints else [0.0] * joints for p in points])
    check(np.isfinite(state).all() and np.isfinite(efforts).all(), "a point has NaN or infinity")
    return times, state, efforts


def _subdivided(times: Array, state: Array) -> tuple[Array, Array]:
    """With more points on the Hermite spline that the controller lays through these.

    It is linear, cubic or quintic, for points with one, two or three orders.
    """
    spans, orders = np.diff(times), np.arange(state.shape[1])
    parts = -(-spans // SPACING)
    check(parts.sum() < MOST_POINTS, f"it would need more than {MOST_POINTS} points")
    segment = np.repeat(np.arange(len(spans)), parts)
    part = np.arange(len(segment)) - (parts.cumsum() - parts)[segment]
    since = (spans[segment] * part) // parts[segment]

    def powers(s: Array) -> Array:
        """(n, orders, 2 orders): the derivatives of 1, s, s², …"""
        degrees = np.arange(2 * len(orders))
        factors = np.array([[perm(degree, order) for degree in degrees] for order in orders])
        return np.asarray(factors * s[:, None, None] ** np.maximum(degrees - orders[:, None], 0))

    seconds = ((spans / SECOND)[:, None] ** orders)[..., None]  # rates by s, which goes from 0 to 1
    ends = np.concatenate([state[:-1] * seconds, state[1:] * seconds], axis=1)
    polynomials = np.linalg.inv(np.vstack([*powers(np.arange(2.0))])) @ ends
    between = powers(since / spans[segment]) @ polynomials[segment] / seconds[segment]
    return np.append(times[segment] + since, times[-1]), np.concatenate([between, state[-1:]])


def _needed(times: Array, torques: Array, tolerance: Array, given: Array) -> list[int]:
    """The `given` rows, and enough others for lines to stay within each joint's tolerance.

    The controller joins efforts by lines. This is the method of Douglas and Peucker (1973).
    """
    kept, spans = given.tolist(), [*pairwise(given.tolist())]
    while spans:
        first, last = spans.pop()
        share = (times[first:last, None] - times[first]) / (times[last] - times[first])
        line = torques[first] + share * (torques[last] - torques[first])
        errors = (np.abs(torques[first:last] - line) / np.maximum(tolerance, 1e-9)).max(1)
        if errors.max() > 1:
            kept.append(worst := first + int(errors.argmax()))
            spans += [(first, worst), (worst, last)]
    return sorted(kept)


def _torques(config: MappingConfig, x: Array, ask: Ask) -> Torques:
    assert config.ros is not None
    weightless, torques, std = config.ros.robot_compensates_gravity, [], []
    novel, versions = 0, set()
    for first in range(0, len(x), BATCH):
        reply = ask({"x": x[first : first + BATCH].tolist(), "terms": weightless})
        gravity = [own["gravity"] for own in reply["terms"]] if weightless else 0
        torques.append(np.subtract(reply["y"], gravity))
        std += reply["std"]
        novel += sum(reply["novel"])
        versions.add(reply["version"])
    if novel and weightless and any(value is not None for value in config.guard.fallback):
        raise EvokmError(
            f"{novel} of its points are novel, and there the fallback would cancel the robot's "
            "own gravity compensation"
        )
    scale = np.array(config.tuning.newton_metres(len(config.outputs)))
    return Torques(np.vstack(torques) * scale, np.array(std) * scale, novel, versions)
