"""The chain that a URDF describes, and where it stands before the sensor."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from evokm_node.arrays import Array
from evokm_node.body.dynamics import frames_along, rotation
from evokm_node.body.urdf import Tree
from evokm_node.kinematics.chain import Chains
from evokm_node.kinematics.likelihood import Poses
from evokm_node.kinematics.moves import Part
from evokm_node.kinematics.sensors import Sensor
from evokm_node.kinematics.variation import Variation

STARTS, STEPS = 8, 25
SCALES = 1.0, 1000.0  # of the outputs' unit in a metre
LONGEST_SLIDE = 5.0  # metres. An input that reads more is in millimetres.


class Route(NamedTuple):
    """A way through a URDF's tree from the sensor to the tool: up `back` joints, and then down."""

    joints: list[str]  # that move
    back: int


class Placed(NamedTuple):
    chain: Chains
    route: Route
    scale: float  # of the chain's lengths in a metre
    cost: float


def routes(tree: Tree) -> Iterator[Route]:
    """Those that pass as many of the inputs' joints as any does."""
    ways = [[], *([own for own in tree.way(name) if own in tree.driven] for name in tree.driven)]
    found = []
    for first, last in itertools.permutations(ways, 2):
        up = [name for name in reversed(first) if name not in last]
        found.append(Route(up + [name for name in last if name not in first], len(up)))
    most = max(len({tree.driven[name][0] for name in own.joints}) for own in found)
    for route in found:
        # A mimic joint at either end may belong to a gripper, so the shorter routes count too.
        if len({tree.driven[name][0] for name in route.joints}) == most:
            yield route


def lines(tree: Tree, route: Route, poses: dict[str, Array]) -> tuple[Array, Array]:
    """The joints' axes and points (N, 3), for these poses of the links."""
    joints = [tree.joints[name] for name in route.joints]
    axes = np.array([poses[own.child][:3, :3] @ own.axis for own in joints])
    axes[: route.back] *= -1
    return axes, np.array([poses[own.child][:3, 3] for own in joints])


def placed(
    tree: Tree, poses: Poses, sensors: Sequence[Sensor], centres: Array, units: Array, seed: int
) -> Placed | None:
    """The route, the sensor and the scale that fit best, with the URDF's geometry as it is.

    `units` are the inputs' usual ones. It is None if those of the turning joints are unknown.
    """
    rng, found = np.random.default_rng(seed), []
    variation, largest = Variation(poses, units, rng), np.abs(poses.inputs.T + centres).max(0)
    for route, sensor in itertools.product(routes(tree), sensors):
        drivers, ratios = map(np.array, zip(*map(tree.driven.get, route.joints), strict=True))
        slides = np.array([tree.joints[name].slides for name in route.joints])
        if not (slides | (units[drivers] > 0)).all():
            return None
        axes, points = lines(tree, route, tree.poses())
        for scale in SCALES[: 1 + sensor.is_metric]:
            lengths = scale * np.where(largest[drivers] > LONGEST_SLIDE, 1e-3, 1)
            own: dict[str, Any] = {
                "frames": frames_along(axes),
                "points": scale * points,
                "slides": slides,
            }
            own |= {
                "units": ratios * np.where(slides, lengths, units[drivers]),
                "free": slides & False,
            }
            starts = []
            for _ in range(STARTS):
                founder = variation.founder(sensor, drivers)
                chain = replace(founder, **{key: value[None] for key, value in own.items()})
                chain = chain.at(centres[:, None])
                last, middle = chain.points[:, -1], founder.tips[:, :1].sum(1)
                chain = chain.moved(rotation(rng.normal(size=(1, 3)) * 2), last, middle - last)
                starts.append(variation.aimed(replace(chain, tips=founder.tips)))
            chains = Chains.joined(starts)
            spreads = chains.spreads(poses.travel)
            spreads[:, : chains.tool.start], spreads[:, chains.mount] = (
                0,
                Part.MOUNT.spreads(chains),
            )
            chains, costs = poses.refined(chains, STEPS, spreads)
            found.append(Placed(chains[[int(costs.argmin())]], route, scale, float(costs.min())))
    return min(found, key=lambda own: own.cost)
