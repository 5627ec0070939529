"""The two rigid moves that a calibrated robot suffers: another tool, and a sensor that has moved.

A move δ is a step of the chain's parameters for that part. It is exact at any size.
"""

from __future__ import annotations

from dataclasses import replace
from enum import Enum

import numpy as np

from evokm_node.arrays import Array, spaced
from evokm_node.body.dynamics import rotation
from evokm_node.kinematics.calibration import Calibration
from evokm_node.kinematics.chain import Chains
from evokm_node.kinematics.likelihood import Poses
from evokm_node.kinematics.orientation import rotation_vector

POSES, STEPS = 30, 25  # that place a part
PROBES = 24  # poses over which a change of the readings is averaged


class Part(Enum):
    TOOL = "tool"
    MOUNT = "mount"

    def of(self, chain: Chains) -> slice:
        """The places of its parameters."""
        return chain.tool if self is Part.TOOL else chain.mount

    def spreads(self, chain: Chains) -> Array:
        """The deviations of a vague prior on those."""
        sensor = chain.sensor
        if self is Part.MOUNT:
            return np.repeat([1.0, sensor.length], 3)
        return np.repeat([sensor.length, 1.0], [3 * sensor.tips, 3 * bool(sensor.orientation)])


def displaced(calibration: Calibration, part: Part, delta: Array, sign: int = 1) -> Calibration:
    """With this move, or for a sign of −1 with it undone."""
    chain, step = calibration.chain, np.zeros((1, calibration.chain.size))
    if sign < 0 and part is Part.MOUNT:
        delta = np.append(delta[:3], delta[3:] @ rotation(delta[:3]))
    step[0, part.of(chain)] = sign * delta
    return replace(calibration, chain=chain.stepped(step))


def between(old: Chains, new: Chains, part: Part) -> Array:
    """The move of that part which leads from one chain to the other."""
    if part is Part.MOUNT:
        axes = old.frames[0, 0]
        turn, shift = axes.T @ new.frames[0, 0], (new.points - old.points)[0, 0] @ axes
        return np.append(rotation_vector(turn), shift)
    shifts = (new.hand - old.hand)[0, : old.sensor.tips, :3].ravel()
    before, after = (own.frames[0, -1].T @ own.turn[0] for own in (old, new))
    return np.append(shifts, rotation_vector(after @ before.T) if old.sensor.orientation else [])


def slopes(calibration: Calibration, part: Part, x: Array) -> tuple[Array, Array]:
    """The readings (f, n), and their slopes (parameters, f, n) by a move over its spreads."""
    chain = calibration.chain
    [readings], [every] = chain.linearised(calibration.angles(x))
    return readings, every[part.of(chain)] * part.spreads(chain)[:, None, None]


def placed(calibration: Calibration, parts: list[Part], x: Array, y: Array) -> Calibration:
    """With these parts moved to where the poses show them, however far that is."""
    rows, chain = spaced(len(x), POSES), calibration.chain
    poses = Poses(
        (x[rows] - calibration.centres).T, y[rows], np.ones(x.shape[1]), typical=_probed(chain)
    )
    starts, spreads = [chain], np.zeros(chain.size)
    for part in parts:
        spreads[part.of(chain)] = part.spreads(chain)
    if Part.MOUNT in parts:  # half a turn away, there would be no slope to follow
        pivot = chain.tips[:, :1].sum(1)
        starts += [
            chain.moved(rotation(np.pi * axis[None]), pivot, 0 * pivot) for axis in np.eye(3)
        ]
    found, costs = poses.refined(Chains.joined(starts), STEPS, np.tile(spreads, (len(starts), 1)))
    costs[0] -= len(rows)  # of two places that fit alike, the nearer is the likelier
    return replace(calibration, chain=found[[int(costs.argmin())]])


def travel(calibration: Calibration, part: Part, delta: Array, deviations: Array) -> Array:
    """A vector as long as the distance moved, in the outputs' unit.

    That is the way of the tool's points, or of the sensor's origin. Where lengths are unknown, it
    is the change of the readings, at poses whose inputs have these deviations (M,).
    """
    old, new = calibration.chain, displaced(calibration, part, delta).chain
    if not (sensor := old.sensor).is_metric:
        unit = sensor.orientation.unit if sensor.orientation else 1.0
        angles = old.angles(3**0.5 * deviations[:, None] * _lattice(len(deviations)))
        return np.asarray((new.read(angles) - old.read(angles)).ravel() / (unit * PROBES**0.5))
    if part is Part.TOOL:
        return np.asarray(delta[: 3 * sensor.tips] / sensor.tips**0.5)
    return np.asarray(old.points[0, 0] @ old.frames[0, 0] - new.points[0, 0] @ new.frames[0, 0])


def _probed(chain: Chains) -> Array:
    """Its readings (f, PROBES) at some poses that are always the same."""
    angles = _lattice(chain.joints)[:, None] / 2
    angles[chain.slides[0]] *= chain.sensor.length
    return np.asarray(chain.read(angles)[0])


def _lattice(count: int) -> Array:
    """(count, PROBES): a Latin hypercube in [−1, 1]."""
    levels = np.tile((2 * np.arange(PROBES) + 1) / PROBES - 1, (count, 1))
    return np.random.default_rng(0).permuted(levels, axis=1)
