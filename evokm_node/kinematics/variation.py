"""The founders of the evolution strategy, and the mutations of a chain's structure."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from evokm_node.arrays import Array
from evokm_node.body.dynamics import MAX_JOINTS, frames_along, rotation
from evokm_node.kinematics.chain import Chains
from evokm_node.kinematics.likelihood import Poses
from evokm_node.kinematics.orientation import DEGREE
from evokm_node.kinematics.sensors import Sensor, Start

# Radians in a unit of an encoder: itself, a degree, a turn, and the ticks of common servos.
UNITS = np.array([1, DEGREE, math.tau, math.tau / 4096, DEGREE * 300 / 1023, DEGREE / 100, 1e-3])
# Units, and the largest reading that an angle in each is likely to have.
READINGS = (1.0, 2 * math.tau), (DEGREE, 400), (math.tau / 4096, 8192), (0.0, math.inf)
NEAR = 0.1  # as a logarithm: a fitted unit this close to one of those may be that one
_PER_JOINT = ("drivers", "slides", "free", "frames", "points", "units")


def usual_units(x: Array, periods: Sequence[float | None]) -> Array:
    """(M,): each input's unit if it is an angle, as its size suggests. 0 if it suggests none."""
    largest = np.abs(x).max(0)
    # Most inputs have one unit, and any smaller one has merely stayed near 0. A far larger one
    # slides, or counts something else.
    usual = np.sort(largest)[(len(largest) - 1) // 2 + (len(largest) == 2)]
    unit, most = next(own for own in READINGS if usual <= own[1])
    units = np.where(largest <= most * (1 if unit == 1 else 10), unit, 0.0)
    return np.array([math.tau / p if p else unit for p, unit in zip(periods, units, strict=True)])


class Variation:
    """Each method takes and gives one chain. `units` are the `usual_units`."""

    def __init__(self, poses: Poses, units: Array, rng: np.random.Generator) -> None:
        self._poses, self._units, self._rng = poses, units, rng
        self.moving = np.flatnonzero(poses.travel > 0)
        self._typical: dict[Sensor, Array] = {}
        odds = {
            self._moved_block: 4,
            self._swapped: 2,
            self._reversed_block: 2,
            self._redrawn: 2,
            self._mirrored: 2,
            self.other_kind: 2,
            self._other_units: 1.5,
            self._passive: 2,
        }
        self._mutations, self._odds = [*odds], np.array([*odds.values()]) / sum(odds.values())

    def founder(self, sensor: Sensor, order: Array, free: bool = False) -> Chains:
        """Its lines have random directions, and pass through the tool.

        Given the directions, positions are linear in the rest, which the first step then finds.
        """
        rng, count, units = self._rng, len(order), self._units[order]
        tips, numbers = self._start(sensor)
        slides = (units == 0) & (2 * np.count_nonzero(units) > count) & bool(sensor.tips)
        loose, travel = free | (units == 0), self._poses.travel[order]
        # Encoders mostly have one unit in common, in which they turn by some tenths of a radian.
        units = np.where(loose, rng.uniform(0.3, 0.8) / np.median(travel), units)
        units[slides] = sensor.length / 5 / travel[slides]
        frames, points = frames_along(rng.normal(size=(count, 3))), np.zeros((count, 3))
        own = (
            order,
            slides,
            loose,
            frames,
            points + tips[:1].sum(0),
            units,
            tips,
            np.eye(3),
            numbers,
        )
        return self.aimed(Chains(sensor, *(part[None] for part in own)))

    def seen_by(self, chain: Chains, sensor: Sensor) -> Chains:
        """The chain with another sensor, scaled and turned to suit that (Procrustes)."""
        old = chain.sensor
        if sensor.orientation and old.orientation and sensor.channels == old.channels:
            return self.aimed(replace(chain, sensor=sensor))
        if sensor.orientation or old.orientation:
            return self.founder(sensor, chain.drivers[0])
        tips, numbers = self._start(sensor)
        probes = (tips[0] + 1e-6 * sensor.length * np.eye(4, 3)).T
        read = np.array(sensor.read(probes, numbers[:, None] + 0 * probes[0]))
        slopes = (read[:, :3] - read[:, 3:]) / (1e-6 * sensor.length)
        wanted = np.linalg.pinv(slopes) @ (self._poses.readings(sensor)[0] - read[:, 3:])
        points = chain.posed(chain.angles(self._poses.inputs))[1][0, :, 0]
        middle = points.mean(1)
        left, sizes, right = np.linalg.svd(wanted @ (points := points.T - middle))
        turn = left @ right  # which may mirror, and a turning joint's axis then changes its sign
        scale = sizes.sum() / (
            ((points @ right.T) ** 2).sum(0) @ (sizes > 1e-9 * sizes[0]) + 1e-100
        )
        axes = chain.frames[0, :, :, 2] @ turn.T
        axes[~chain.slides[0]] *= np.linalg.det(turn)
        points, tips = (
            scale * (own - middle) @ turn.T + tips[0] + wanted.mean(1)
            for own in (chain.points, chain.tips)
        )
        units, frames = np.where(chain.slides, scale, 1) * chain.units, frames_along(axes)[None]
        own = chain.drivers, chain.slides, chain.free, frames, points, units, tips, chain.turn
        return Chains(sensor, *own, numbers[None])

    def _start(self, sensor: Sensor) -> Start:
        if sensor not in self._typical:
            self._typical[sensor] = np.median(self._poses.readings(sensor)[0], axis=1)
        return sensor.start(self._typical[sensor], self._rng)

    def aimed(self, chain: Chains) -> Chains:
        """With the tool's orientation that fits best (orthogonal Procrustes)."""
        if not chain.sensor.orientation:
            return chain
        joints = chain.posed(chain.angles(self._poses.inputs))[0]
        last = np.array([joints.x, joints.y, joints.z])[:, :, -1, 0]  # (axis, component, n)
        seen = self._poses.readings(chain.sensor)[0][-6:].reshape(2, 3, -1)
        seen = np.vstack([seen, np.cross(seen[0], seen[1], axis=0)[None]])
        left, _, right = np.linalg.svd(np.einsum("acn,bcn->ab", last, seen))
        left[:, 2] *= np.linalg.det(left @ right)
        return replace(chain, turn=chain.frames[:, -1] @ left @ right)

    def child(self, parent: Chains) -> Chains:
        """Fitted units make up for a wrong order, so most children get usual or equal ones."""
        fitted, lot = parent.free[0] & ~parent.slides[0], self._rng.random()
        signs, usual = np.sign(parent.units[0]), self._units[parent.drivers[0]]
        if lot < 0.4 and (lost := fitted & (usual != 0)).any():
            parent = _edited(parent, lost, units=(signs * usual)[lost], free=False)
        elif lot < 0.7 and fitted.any():
            common = np.median(np.abs(parent.units[0, ~parent.slides[0]]))
            parent = _edited(parent, fitted, units=signs[fitted] * common)
        while True:
            parent = self._mutations[self._rng.choice(len(self._odds), p=self._odds)](parent)
            if self._rng.random() < 0.75:
                return parent

    def _block(self, chain: Chains) -> tuple[int, int]:
        """Short ones are likelier, and so are those at an end."""
        count = min(chain.joints, int(self._rng.geometric(0.4)))
        first = int(
            np.clip(self._rng.integers(-1, chain.joints - count + 2), 0, chain.joints - count)
        )
        return first, first + count

    def _moved_block(self, chain: Chains) -> Chains:
        (first, last), rng = self._block(chain), self._rng
        rest = np.delete(np.arange(chain.joints), np.s_[first:last])
        places = [place for place in range(len(rest) + 1) if place != first] or [0]
        block = np.arange(first, last)[:: rng.choice([1, -1])]
        return _picked(chain, np.insert(rest, rng.choice(places), block))

    def _swapped(self, chain: Chains) -> Chains:
        """Two neighbours, whose lines may have bent to make up for their order."""
        first = int(self._rng.integers(max(1, chain.joints - 1)))
        pair, order = slice(first, first + 2), np.arange(chain.joints)
        order[pair] = order[pair][::-1].copy()
        child = _picked(chain, order)
        return self._redrawn(child, pair) if self._rng.random() < 0.6 else child

    def _reversed_block(self, chain: Chains) -> Chains:
        first, last = sorted(self._rng.integers(-1, chain.joints + 1, 2).clip(0, chain.joints - 1))
        order = np.arange(chain.joints)
        order[first : last + 1] = order[first : last + 1][::-1]
        return _picked(chain, order)

    def _redrawn(self, chain: Chains, joints: slice | None = None) -> Chains:
        joints = joints or slice(*self._block(chain))
        frames = frames_along(self._rng.normal(size=chain.points[0, joints].shape))
        return _edited(chain, joints, frames=frames, points=chain.tips[0, :1].sum(0))

    def _mirrored(self, chain: Chains) -> Chains:
        """A line on the tool's other side moves it alike at first, but on the opposite arc."""
        joints = slice(*self._block(chain))
        frames = chain.frames[0, joints] * [1, -1, -1]
        points = 2 * chain.tips[0, :1].sum(0) - chain.points[0, joints]
        return _edited(chain, joints, frames=frames, points=points)

    def other_kind(self, chain: Chains) -> Chains:
        """A turning joint slides, or a sliding one turns."""
        joint, rng = int(self._rng.integers(chain.joints)), self._rng
        driver, axis = chain.drivers[0, joint], chain.frames[0, joint, :, 2]
        tip, unit, travel = chain.tips[0, :1].sum(0), chain.units[0, joint], self._poses.travel
        if chain.slides[0, joint]:
            frame, usual = (
                frames_along(np.cross(axis, rng.normal(size=3))[None]),
                self._units[driver],
            )
            turn = usual or 0.5 / travel[driver]
            point = tip - np.cross(axis * unit, frame[0, :, 2]) / turn
            changed = {"frames": frame, "points": point, "units": turn, "free": not usual}
            return _edited(chain, [joint], slides=False, **changed)
        velocity = unit * np.cross(axis, tip - chain.points[0, joint])
        velocity += 1e-3 * rng.normal(size=3) * chain.sensor.length / travel[driver]
        changed = {"frames": frames_along(velocity[None]), "units": np.linalg.norm(velocity)}
        return _edited(chain, [joint], slides=True, free=True, **changed)

    def _other_units(self, chain: Chains) -> Chains:
        """The units that are fitted become the usual ones near them, or else some are fitted."""
        units, rng = chain.units[0], self._rng
        gaps = np.abs(np.log(np.abs(units)[:, None] / UNITS + 1e-100))
        near = chain.free[0] & ~chain.slides[0] & (gaps.min(1) < NEAR)
        if near.any():
            usual = np.sign(units) * UNITS[gaps.argmin(1)]
            return _edited(chain, near, units=usual[near], free=False)
        joints = slice(None) if rng.random() < 0.5 else [int(rng.integers(chain.joints))]
        return _edited(chain, joints, free=True)

    def _passive(self, chain: Chains) -> Chains:
        """Joints that undo the one or two before them, as a parallelogram does, come or go."""
        drivers, rng = chain.drivers[0], self._rng
        repeated = np.flatnonzero(np.bincount(drivers)[drivers] > 1)
        if len(repeated) and rng.random() < 0.5:
            return _picked(chain, np.delete(np.arange(chain.joints), rng.choice(repeated)))
        last = int(rng.integers(chain.joints)) + 1
        undone = np.arange(max(0, last - rng.choice([1, 1, 2])), last)
        if chain.joints + len(undone) > MAX_JOINTS:
            return chain
        child = _picked(chain, np.insert(np.arange(chain.joints), last, undone))
        point = chain.points[0, last] if last < chain.joints else chain.tips[0, :1].sum(0)
        frames = chain.frames[0, undone] @ rotation(np.array([math.pi, 0, 0]))
        return _edited(child, slice(last, last + len(undone)), frames=frames, points=point)


def _picked(chain: Chains, joints: Array) -> Chains:
    return replace(chain, **{name: getattr(chain, name)[:, joints] for name in _PER_JOINT})


def _edited(chain: Chains, joints: slice | Array | list[int], **values: object) -> Chains:
    changed = {name: getattr(chain, name).copy() for name in values}
    for name, value in values.items():
        changed[name][0, joints] = value
    return replace(chain, **changed)
