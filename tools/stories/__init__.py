"""The scenarios of tools/scenarios.py: their registry, and what they share."""

from __future__ import annotations

import copy
import functools
from collections.abc import Callable

import numpy as np

from evokm_node.arrays import Array
from evokm_node.simulation.robot import Robot
from streams import Stream

SCENARIOS: dict[str, Callable[[int], None]] = {}
TROUBLE = ("drift", "fault", "contact")


def scenario(*cases: object) -> Callable[[Callable[..., None]], None]:
    """Registers a function of the seed, and of each of `cases` if there are any."""

    def register(run: Callable[..., None]) -> None:
        for case in cases:
            SCENARIOS[f"{run.__name__}[{case}]".replace(" ", "")] = lambda seed, case=case: run(
                seed, case
            )
        if not cases:
            SCENARIOS[run.__name__] = run

    return register


@functools.lru_cache(5)
def _healthy(seed: int) -> tuple[Robot, Stream]:
    robot, stream = Robot(seed), Stream()
    stream.feed(*robot.move(5000), batch=500)
    stream.told.clear()
    return robot, stream


def healthy(seed: int) -> tuple[Robot, Stream, float]:
    """A robot that has worked for 5,000 rows, its stream, and the error over the workspace."""
    robot, stream = copy.deepcopy(_healthy(seed))
    return robot, stream, stream.error(robot)


def held(robot: Robot, rows: int, joints: list[int]) -> tuple[Array, Array]:
    pose = robot.pose(robot.time + np.arange(rows) / 50)
    pose[:, joints] = pose[0, joints]
    return robot.encoders(pose), robot.head(pose)


def faults_of(stream: Stream) -> list[tuple[str, list[str]]]:
    return [(event["reason"], event["channels"]) for event in stream.events("fault")]
