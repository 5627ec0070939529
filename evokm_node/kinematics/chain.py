"""Rigid kinematic chains as products of exponentials (Brockett, 1984), many of them at once.

    p(q) = exp(ξ₁ θ₁) … exp(ξₙ θₙ) p₀        θᵢ = unitᵢ × (its input − that input's centre)

Each joint ξ is a line in the sensor's frame, as it lies while all inputs are at their centres. The
joints run from the sensor to the tool, so those of a head that carries a camera come first. A line
does not depend on the joints' order, which lets a child in another order inherit it.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, fields, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from evokm_node.arrays import Array
from evokm_node.body.dynamics import rotation
from evokm_node.kinematics.algebra import Triple, Value, cross, dot, join, minus
from evokm_node.kinematics.sensors import Sensor

STEP = 1e-7  # of a usual size, for the finite differences of a sensor's formula
_GEOMETRY = ("frames", "points", "units", "tips", "turn", "numbers")


class Joints(NamedTuple):
    """The N joints at some poses. Each value has the joints along its first axis."""

    x: Triple  # the axes of the link after it, of which z is the joint's
    y: Triple
    z: Triple
    point: Triple  # on its line
    angle: Value
    sine: Value  # of how far it has turned, which is not at all if it slides
    cosine: Value
    slides: Value  # 1 or 0


@dataclass(frozen=True, eq=False)
class Chains:
    """B chains of N joints, with one kind of sensor that sees K points.

    A chain's parameters are, in this order: the lines' tilts about their x and their y, the lines'
    shifts along those, the joints' gains, each point's shift, the tool's turn, the turn and the
    shift of the mount, which moves all of it against the sensor, and the sensor's P numbers.
    """

    sensor: Sensor
    drivers: Array  # (B, N): the input that each joint follows. A passive joint repeats one.
    slides: Array  # (B, N)
    free: Array  # (B, N): whether its unit is fitted
    frames: Array  # (B, N, 3, 3): the third column is the joint's axis
    points: Array  # (B, N, 3): on its line
    units: Array  # (B, N): radians, or lengths, in one unit of its input
    tips: Array  # (B, K, 3)
    turn: Array  # (B, 3, 3): the tool's orientation
    numbers: Array  # (B, P)

    def __len__(self) -> int:
        return len(self.drivers)

    def __getitem__(self, picked: slice | Array | list[int]) -> Chains:
        return Chains(self.sensor, *(getattr(self, f.name)[picked] for f in fields(self)[1:]))

    @classmethod
    def joined(cls, parts: Sequence[Chains]) -> Chains:
        arrays = ([getattr(part, f.name) for part in parts] for f in fields(cls)[1:])
        return cls(parts[0].sensor, *map(np.concatenate, arrays))

    @property
    def joints(self) -> int:
        return int(self.drivers.shape[1])

    @property
    def gains(self) -> slice:
        return slice(4 * self.joints, 5 * self.joints)

    @property
    def tool(self) -> slice:
        """The places of the tool's parameters."""
        first = 5 * self.joints
        return slice(first, first + 3 * (self.sensor.tips + bool(self.sensor.orientation)))

    @property
    def mount(self) -> slice:
        return slice(self.tool.stop, self.tool.stop + 6)

    @property
    def size(self) -> int:
        """The number of parameters."""
        return int(self.mount.stop + self.numbers.shape[1])

    def geometry(self) -> Array:
        """(B, …): all that a step changes."""
        return np.hstack([getattr(self, name).reshape(len(self), -1) for name in _GEOMETRY])

    def with_geometry(self, values: Array) -> Chains:
        changed, first = dict[str, Any](), 0
        for name in _GEOMETRY:
            old = getattr(self, name)
            changed[name] = values[:, first : (first := first + old[0].size)].reshape(old.shape)
        return replace(self, **changed)

    def spreads(self, travel: Array) -> Array:
        """(B, k): the deviations of a vague prior, for inputs that vary by `travel`."""
        length, sensor = self.sensor.length, self.sensor
        # A sliding joint's three are shares of its present travel, which may be all but none.
        reach = length / (np.abs(self.units) * travel[self.drivers] + 1e-6 * length)
        turning = np.dstack([*np.ones((2, *reach.shape)), *[0 * reach + length] * 2, self.free / 2])
        joints = np.where(self.slides[..., None], reach[..., None] * [0, 0, 1, 1, 1], turning)
        tool = [length] * 3 * sensor.tips + [1.0] * 3 * bool(sensor.orientation)
        rest = np.concatenate([tool, np.zeros(6), sensor.spreads.clip(0)])
        return np.hstack([*joints.transpose(2, 0, 1), np.tile(rest, (len(self), 1))])

    def stepped(self, steps: Array) -> Chains:
        """With their parameters changed by (B, k)."""
        own, slides = (
            steps[:, : self.tool.start].reshape(len(self), 5, -1).swapaxes(1, 2),
            self.slides,
        )
        tilts, shifts, gains = own * [1, 1, 0, 0, 0], own[..., 2:] * [1, 1, 0], 1 + own[..., 4]
        # A sliding joint's step is added to its direction of travel.
        aside = np.hypot(own[..., 2], own[..., 3]) + 1e-100
        swung = shifts[..., [1, 0, 2]] * [-1, 1, 0] * (np.arctan2(aside, gains) / aside)[..., None]
        tool, last = steps[:, self.tool].reshape(len(self), -1, 3), self.frames[:, -1]
        tool, count = tool @ last.swapaxes(1, 2), self.sensor.tips
        chains = replace(
            self,
            frames=self.frames @ rotation(np.where(slides[..., None], swung, tilts[..., :3])),
            points=self.points + (self.frames @ shifts[..., None])[..., 0] * ~slides[..., None],
            units=self.units * np.where(slides, np.hypot(aside, gains), gains),
            tips=self.tips + tool[:, :count],
            turn=rotation(tool[:, count]) @ self.turn if self.sensor.orientation else self.turn,
            numbers=self.numbers + steps[:, self.mount.stop :],
        )
        if not steps[:, self.mount].any():
            return chains
        mount = steps[:, self.mount].reshape(-1, 2, 3) @ self.frames[:, 0].swapaxes(1, 2)
        return chains.moved(rotation(mount[:, 0]), self.points[:, 0], mount[:, 1])

    def anchored(self) -> Chains:
        """The same lines, through their points nearest to the tool.

        A tilt about a far point would have to be made up for by a shift, which is far from linear.
        """
        axes, tip = self.frames[..., 2], self.tips.sum(1, keepdims=True) / max(1, self.sensor.tips)
        along = ((tip - self.points) * axes).sum(2, keepdims=True)
        return replace(self, points=self.points + along * axes)

    def moved(self, turn: Array, pivot: Array, shift: Array) -> Chains:
        """Each as a whole: turned (B, 3, 3) about a point (B, 3), and then shifted (B, 3)."""
        points, tips = (
            (own - pivot[:, None]) @ turn.swapaxes(1, 2) + (pivot + shift)[:, None]
            for own in (self.points, self.tips)
        )
        frames = turn[:, None] @ self.frames
        return replace(self, frames=frames, points=points, tips=tips, turn=turn @ self.turn)

    @cached_property
    def links(self) -> Array:
        """(B, N, 4, 3): each joint's three axes and its point, in the frame of the one before."""
        origins = np.concatenate([0 * self.points[:, :1], self.points[:, :-1]], axis=1)
        links = np.concatenate([self.frames.swapaxes(2, 3), (self.points - origins)[:, :, None]], 2)
        links[:, 1:] = links[:, 1:] @ self.frames[:, :-1]
        return links

    @cached_property
    def hand(self) -> Array:
        """(B, V, 4): what the sensor sees, as homogeneous vectors in the last joint's frame."""
        axes = self.turn.swapaxes(1, 2)[:, : 2 * bool(self.sensor.orientation)]
        vectors: Array = np.hstack([self.tips - self.points[:, -1:], axes]) @ self.frames[:, -1]
        return np.insert(vectors, 3, np.arange(vectors.shape[1]) < self.sensor.tips, axis=2)

    def angles(self, inputs: Array) -> Array:
        """(N, B, n), for the inputs (M, n) less their centres."""
        return np.asarray(inputs[self.drivers.T] * self.units.T[..., None])

    def posed(self, angles: Array) -> tuple[Joints, Array]:
        """The joints, and the hand's vectors (V, 3, B, n), at these angles (N, B, n)."""
        return posed(self.links, self.slides, self.hand, angles)

    def at(self, inputs: Array) -> Chains:
        """The same chains, with their angles counted from these inputs (M, 1)."""
        joints, vectors = self.posed(self.angles(inputs))
        frames = np.array([joints.x, joints.y, joints.z])[..., 0].transpose(3, 2, 1, 0)
        return replace(
            self,
            frames=frames,
            points=np.array(joints.point)[..., 0].T,
            tips=vectors[: self.sensor.tips, ..., 0].transpose(2, 0, 1),
            turn=frames[:, -1] @ self.frames[:, -1].swapaxes(1, 2) @ self.turn,
        )

    def read(self, angles: Array) -> Array:
        """The sensor's readings (B, f, n)."""
        vectors = self.posed(angles)[1]
        found: Array = np.array(readings(self.sensor, vectors, self.numbers.T[..., None]))
        return found.swapaxes(0, 1)

    def linearised(self, angles: Array) -> tuple[Array, Array]:
        """The readings (B, f, n), and their slopes (B, k, f, n) by the parameters.

        In a gain's place stands the slope by the joint's angle. Times the angle it is the gain's.
        """
        (joints, vectors), sensor = self.posed(angles), self.sensor
        shape, numbers = angles.shape[1:], self.numbers.T[..., None]
        base = np.broadcast_to(self.frames[:, 0].transpose(1, 2, 0)[..., None], (3, 3, *shape))
        moves = velocities(sensor, joints, vectors, [*base])
        found = np.zeros((len(self), self.size, len(sensor.groups), shape[1]))
        rigid, own = np.split(found.transpose(2, 1, 0, 3), [self.mount.stop], axis=1)
        if sensor.is_direct:
            for column, move in enumerate(part for vector in moves for part in vector):
                rigid[column] = move
            return vectors.reshape(len(sensor.groups), *shape).swapaxes(0, 1), found
        steps, sizes = probes(sensor)
        both = [*vectors[0], *numbers]
        both = [value + step[:, None, None] for value, step in zip(both, steps, strict=True)]
        read = np.array(sensor.read(both[:3], both[3:]))
        slopes = (read[:, 1:] - read[:, :1]) / sizes[:, None, None]
        for column, slope in enumerate(slopes):
            rigid[column], own[column] = dot(slope[:3], moves[0]), slope[3:]
        return read[:, 0].swapaxes(0, 1), found


def posed(links: Array, slides: Array, hand: Array, angles: Array) -> tuple[Joints, Array]:
    """The forward kinematics. See the same names in `Chains`."""
    (count, batch, n), slides = angles.shape, slides.T[..., None] * 1.0
    travels = angles * slides
    sines, cosines = np.sin(angles - travels), np.cos(angles - travels)
    frames = np.empty((4, 3, count, batch, n))
    frame = np.broadcast_to(np.eye(4, 3)[..., None], (batch, 4, 3, n))
    for k in range(count):
        before = frame[:, 3]
        frame = (links[:, k] @ frame[:, :3].reshape(batch, 3, -1)).reshape(batch, 4, 3, n)
        sine, cosine, x, y = sines[k, :, None], cosines[k, :, None], frame[:, 0], frame[:, 1]
        frame[:, 0], frame[:, 1] = cosine * x + sine * y, cosine * y - sine * x
        frame[:, 3] += before + travels[k, :, None] * frame[:, 2]
        frames[:, :, k] = frame.transpose(1, 2, 0, 3)
    vectors = (hand @ frame.reshape(batch, 4, -1)).reshape(batch, hand.shape[1], 3, n)
    joints = Joints._make([*frames, angles, sines, cosines, slides])
    return joints, vectors.transpose(1, 2, 0, 3)


def readings(sensor: Sensor, vectors: Sequence[Triple] | Array, numbers: Value) -> list[Value]:
    return [part for vector in vectors for part in sensor.read(vector, numbers)]


def probes(sensor: Sensor) -> tuple[Array, Array]:
    """For the finite differences of a formula of a point and P numbers.

    They are what is added to each of those in 4 + P evaluations, and the 3 + P steps' sizes.
    """
    sizes = STEP * np.append([sensor.length] * 3, np.abs(sensor.spreads))
    return np.column_stack([0 * sizes, np.diag(sizes)]), sizes


def velocities(
    sensor: Sensor, joints: Joints, vectors: Sequence[Triple] | Array, base: Triple
) -> list[Triple]:
    """How each of the hand's vectors moves with each rigid parameter, along the first axis.

    Moving a joint's line by a twist moves the hand by that twist as the link before the joint
    carries it, less that twist as the link after it does. `base` is the first joint's three axes.
    """
    x, y, z, point, angle, sine, cosine, slides = joints
    lag, travel, count, turned = cosine - 1, angle * slides, sensor.tips, bool(sensor.orientation)
    dx = [lag * a - sine * b for a, b in zip(x, y, strict=True)]
    dy = [lag * b + sine * a for a, b in zip(x, y, strict=True)]
    last = [join([x[i][-1:], y[i][-1:], z[i][-1:]]) for i in range(3)]
    spin, found = [own * (1 - slides) for own in z], list[Triple]()
    shifts = [[dx[i] + travel * x[i], dy[i] + travel * y[i]] for i in range(3)]
    for index, vector in enumerate(vectors):
        is_point = index < count
        lever = minus(vector, point) if is_point else vector
        tilt_x, tilt_y, turn = (cross(axis, lever) for axis in (dx, dy, spin))
        swing = cross(base, [own[:1] for own in lever] if is_point else lever)
        tool = [0 * own for own in last] if is_point else cross(last, vector)
        parts = []
        for i in range(3):
            lines = [tilt_x[i], tilt_y[i], *(own * is_point for own in shifts[i])]
            lines.append(turn[i] + z[i] * slides if is_point else turn[i])
            tips = [last[i] * (index == other) for other in range(count)]
            parts.append(join([*lines, *tips, *[tool[i]] * turned, swing[i], base[i] * is_point]))
        found.append(parts)
    return found
