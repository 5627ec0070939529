"""A kinematic chain. Its formulas are those of kinematics/, run on the tape."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from evokm_node.arrays import Array
from evokm_node.kinematics import chain as chains
from evokm_node.kinematics.algebra import Triple, dot, sin
from evokm_node.kinematics.chain import Joints
from evokm_node.machines.kinematic import KinematicMachine
from evokm_node.machines.lowering.features import user_values
from evokm_node.native.tape import Op, Vector


class Kinematics:
    """As `KinematicMachine.assess`."""

    def __init__(self, machine: KinematicMachine, z: Vector) -> None:
        self._machine, self._tape, self._calibration = machine, z.tape, machine.calibration
        chain = self._chain = machine.calibration.chain
        inputs = user_values(z, machine.inputs) - self._calibration.centres
        self._angles, *self._errors = self._calibration.corrected(inputs, self._posed)
        self._joints, self._vectors = self._posed(chain.links, chain.hand, self._angles)

    def scores(self) -> Vector:
        machine, numbers = self._machine, self._tape.constant(self._chain.numbers[0])
        each = [numbers[[i]] for i in range(len(numbers))]
        readings = self._tape.join(chains.readings(self._chain.sensor, self._vectors, each))
        return (readings[machine.order] - machine.mean) / machine.scale

    def leverage(self) -> Vector:
        machine, root = self._machine, self._calibration.root
        # A triangular factor with the same S Sᵀ halves the work.
        root = np.asarray(np.linalg.qr(root[::-1].T, "r")).T[::-1, ::-1]
        fitted = (self._calibration.by_fitted(own, *self._errors) for own in self._slopes())
        variances = self._tape.join(
            [own.times(root, upper=True).squared_length() for own in fitted]
        )
        units: Array = (machine.scale * machine.unit) ** 2
        leverage = variances[machine.order] / units
        return leverage.times(machine.pooling) if self._chain.sensor.orientation else leverage

    def _slopes(self) -> list[Vector]:
        """Of each reading, as `Chains.linearised` gives them."""
        chain, tape, sensor = self._chain, self._tape, self._chain.sensor
        turned = self._angles * ~chain.slides[0]
        joints = self._joints._replace(sine=sin(turned), cosine=sin(turned + math.pi / 2))
        base = [tape.constant(own) for own in chain.frames[0, 0]]
        moves = chains.velocities(sensor, joints, self._vectors, base)
        if sensor.is_direct:
            return [part for move in moves for part in move]
        steps, sizes = chains.probes(sensor)
        both = [own.repeated(len(sizes) + 1) for own in self._vectors[0]]
        both += [tape.constant([number] * (len(sizes) + 1)) for number in chain.numbers[0]]
        both = [value + step for value, step in zip(both, steps, strict=True)]
        read = (own.computed() for own in sensor.read(both[:3], both[3:]))
        slopes = ((own[1:] - own[:1]) / sizes for own in read)
        return [tape.join([dot([own[[i]] for i in range(3)], moves[0]), own[3:]]) for own in slopes]

    def _posed(self, links: Array, hand: Array, angles: Vector) -> tuple[Joints, Sequence[Triple]]:
        """The joints' sines and cosines are left out, since only the leverage needs them."""
        n, slides = len(angles), self._chain.slides[0] * 1.0
        data = np.column_stack([links[0].reshape(n, 12), slides]).ravel()
        frames = self._tape.step(Op.FRAMES, 12 * n, angles.stored(), 0, n, data)
        x, y, z, point = ([frames[3 * axis + i :: 12] for i in range(3)] for axis in range(4))
        vectors = frames[-12:].times(np.kron(hand[0].T, np.eye(3)))
        triples = [[vectors[[3 * v + i]] for i in range(3)] for v in range(hand.shape[1])]
        return Joints(x, y, z, point, angles, None, None, slides), triples
