"""How far a real joint is from the angle that its input says: a weighted sum of features."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from evokm_node.arrays import Array
from evokm_node.kinematics.algebra import Triple, Value, cross, each, join, minus, sin, times
from evokm_node.kinematics.chain import Chains, Joints

KINDS = ("gear ratio", "coupling", "eccentricity", "second harmonic", "sag", "backlash")
# The features come in blocks with one for each joint, and then there is one for each input.
ANGLE, WAVES, SAG, INPUTS = 0, 1, 5, 8

Kinematics = Callable[[Array, Array, Value], tuple[Joints, Sequence[Triple] | Array]]


@dataclass(frozen=True, eq=False)
class JointErrors:
    table: Array  # (E, 3): each weight's place in KINDS, its joint and its feature
    weights: Array  # (E,)
    load: Array  # (3,): where the weight that makes joints sag lies, in the last joint's frame

    @classmethod
    def possible(
        cls, chain: Chains, periodic: Sequence[bool], directions: Mapping[int, int]
    ) -> tuple[JointErrors, Array]:
        """All that a chain may have, at zero, and their sizes (E,) for an error of one radian.

        `directions` gives the input that has the direction of an input's last move.
        """
        n, length, drivers = chain.joints, chain.sensor.length, chain.drivers[0].tolist()
        sizes = np.where(chain.slides[0], length, 1.0)

        def of(k: int) -> Iterator[tuple[int, int, float]]:
            for other in {max(k - 1, 0), k, min(k + 1, n - 1)}:
                if not periodic[drivers[other]] and not (other == k and chain.free[0, k]):
                    yield int(other != k), ANGLE * n + other, 1 / sizes[other]
            if not chain.slides[0, k]:
                yield from ((2 + wave // 2, (WAVES + wave) * n + k, 1.0) for wave in range(4))
                yield from ((4, (SAG + axis) * n + k, 1 / length) for axis in range(3))
            if drivers[k] in directions:
                yield 5, INPUTS * n + directions[drivers[k]], 1.0

        rows = np.array([(own[0], k, own[1], own[2] * sizes[k]) for k in range(n) for own in of(k)])
        rows, load = rows.reshape(-1, 4), chain.hand[0, : chain.sensor.tips, :3].sum(0)
        errors = cls(rows[:, :3].astype(int), np.zeros(len(rows)), load / max(1, chain.sensor.tips))
        return errors, rows[:, 3]

    def __len__(self) -> int:
        return len(self.weights)

    def __getitem__(self, picked: Array) -> JointErrors:
        return JointErrors(self.table[picked], self.weights[picked], self.load)

    @property
    def joints(self) -> Array:
        return self.table[:, 1]

    def features(self, chain: Chains, inputs: Value, angles: Value, posed: Kinematics) -> Value:
        """(E, …). `posed` gives the joints and the hand's vectors for links, a hand and angles."""
        n, wanted = chain.joints, self.table[:, 2]
        blocks, none = wanted // n, 0 * angles
        waves, torques = [none] * 4, [none] * 3
        if ((blocks >= WAVES) & (blocks < SAG)).any():
            phases = (angles * k + shift for k in (1, 2) for shift in (0, math.pi / 2))
            waves = [sin(join([*phases])) - each(np.repeat([0.0, 1, 0, 1], n), angles)]
        if ((blocks >= SAG) & (blocks < INPUTS)).any():
            # The torque of a weight is linear in gravity, whose direction the weights thus learn.
            # It is taken in the first joint's frame, so that it stays when the sensor is moved.
            links = np.concatenate([np.eye(4, 3)[None, None], chain.links[:, 1:]], axis=1)
            joints, vectors = posed(links, np.append(self.load, 1)[None, None], angles)
            torques = [*cross(joints.z, minus(vectors[0], joints.point))]
        return join([angles, *waves, *torques, inputs])[wanted]

    def added(self, angles: Value, features: Value) -> Value:
        return angles + times(features, np.eye(len(angles))[self.joints] * self.weights[:, None])
