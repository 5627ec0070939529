"""A calibration in a few sentences."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from evokm_node.arrays import Array
from evokm_node.kinematics import pairing
from evokm_node.kinematics.calibration import Calibration
from evokm_node.kinematics.joint_errors import KINDS
from evokm_node.kinematics.orientation import DEGREE

SHARE, CHANCE = 0.1, 16.0  # of the squared error that backlash must explain, and of one reading's


def listed(words: Sequence[str]) -> str:
    return " and ".join(filter(None, [", ".join(words[:-1]), words[-1]]))


def unit_name(unit: float) -> str:
    """For the radians in one unit of an input."""
    known = {1.0: "radians", DEGREE: "degrees", math.tau: "turns"}
    return known.get(abs(unit), f"1/{math.tau / (abs(unit) + 1e-100):.5g} of a turn")


def summary(calibration: Calibration, names: Sequence[str]) -> str:
    chain, kinds = calibration.chain, calibration.flaws()
    drivers, slides = chain.drivers[0].tolist(), chain.slides[0].tolist()
    joints = [
        names[driver] + " (passive)" * (driver in drivers[:k]) + " (sliding)" * slides[k]
        for k, driver in enumerate(drivers)
    ]
    said = f"The sensor reads {chain.sensor}. From it to the tool, the joints are {listed(joints)}."
    return said + (f" They have errors of {listed(kinds)}." if kinds else "")


def backlash(
    calibration: Calibration, x: Array, y: Array, kept: Array, names: Sequence[str]
) -> list[str]:
    """A hint, if the errors depend on which way a joint came to its pose."""
    chain = calibration.chain
    if KINDS.index("backlash") in calibration.errors.table[:, 0] or not pairing.are_poses(x):
        return []
    [readings], [slopes] = chain.linearised(calibration.angles(x))
    errors = (chain.sensor.readings(y) - readings) * kept
    noise = np.sqrt((errors**2).mean(1, keepdims=True)) + 1e-100
    ways = np.sign(np.diff(x, axis=0, prepend=x[:1])).T[chain.drivers[0], None] * kept
    columns, values = slopes[chain.gains] * ways / noise, kept.sum() * len(errors)
    gains = (columns * errors / noise).sum((1, 2)) ** 2 / ((columns**2).sum((1, 2)) + 1e-100)
    if not len(loose := np.unique(chain.drivers[0, gains > max(SHARE * values, CHANCE)])):
        return []
    return [
        f"The errors depend on which way {listed([names[k] for k in loose])} last moved. To learn "
        "that backlash, name those inputs in --direction, or in a mapping's key direction."
    ]
