"""Simulated arms whose dynamics Pinocchio works out, for the tests and the benchmarks."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
import pinocchio as pin

from evokm_node.arrays import Array

RATE = 100.0


class Arm:
    """Each seed builds another chain. `crooked` turns its axes any way, not along x, y or z.

    `axes` picks x, y or z for each joint, as 0, 1 or 2.
    `slides` counts from 0. With a `sensor`, the outputs are the wrench after that joint.
    """

    def __init__(
        self,
        seed: int,
        joints: int = 4,
        slides: tuple[int, ...] = (),
        sensor: int | None = None,
        crooked: bool = False,
        axes: Sequence[int] = (),
    ) -> None:
        rng = self._rng = np.random.default_rng(seed)
        self.model, self.sensor, self.time = pin.Model(), sensor, 0.0
        for k in range(joints):
            axis = np.eye(3)[rng.integers(3) if k else 2] * rng.choice([-1, 1])
            axis = rng.normal(size=3) if crooked else np.eye(3)[axes[k]] if axes else axis
            kind = (
                pin.JointModelPrismaticUnaligned if k in slides else pin.JointModelRevoluteUnaligned
            )
            place = pin.SE3(np.eye(3), rng.uniform(-0.25, 0.25, 3))
            self.model.addJoint(k, kind(axis / np.linalg.norm(axis)), place, f"j{k + 1}")
            mass, spin = rng.uniform(2, 5) * 0.75**k, rng.normal(0, 0.04, (3, 3))
            inertia = pin.Inertia(mass, rng.uniform(-0.12, 0.12, 3), mass * spin @ spin.T)
            self.model.appendBodyToJoint(k + 1, inertia, pin.SE3.Identity())
        self._data, self._mount = self.model.createData(), pin.exp3(rng.normal(size=3))
        self._last = self.model.inertias[-1].copy()
        self._reach = np.where(np.isin(range(joints), slides), 0.2, 1.2)
        self._middle = self._reach * rng.uniform(-1, 1, joints)
        self._friction = rng.uniform(0.2, 0.6, (2, joints)) * 0.7 ** np.arange(joints)
        self._noise = 0.02 * self.forces(self.motion(1000)).std(0)

    def carry(self, kilograms: float) -> None:
        """In place of whatever it held."""
        load = pin.Inertia(kilograms, np.array([0.1, 0.05, 0.1]), np.zeros((3, 3)))
        self.model.inertias[-1] = self._last + load

    def motion(self, rows: int, rate: float = RATE) -> Array:
        """Positions, velocities and accelerations (rows, 3 × joints) of a new smooth motion."""
        speed, phase = self._rng.uniform([[[0.3]], [[0]]], [[[2.5]], [[7]]], (2, 5, self.model.nv))
        angle, size = np.arange(rows)[:, None, None] / rate * speed + phase, self._reach / 3
        waves = np.sin(angle), speed * np.cos(angle), -(speed**2) * np.sin(angle)
        q, dq, ddq = (size * wave.sum(1) for wave in waves)
        return np.hstack([q + self._middle, dq, ddq])

    def forces(self, x: Array) -> Array:
        rows = []
        for q, dq, ddq in x.reshape(len(x), 3, -1):
            torques = pin.rnea(self.model, self._data, q, dq, ddq)
            if self.sensor is None:
                rows.append(
                    torques + self._friction[0] * dq + self._friction[1] * np.tanh(dq / 0.02)
                )
            else:
                wrench = self._data.f[self.sensor + 1]
                rows.append(np.append(self._mount @ wrench.linear, self._mount @ wrench.angular))
        return np.array(rows)

    def record(self, rows: int, rate: float = RATE) -> tuple[Array, Array]:
        """A new motion, and its forces with noise of a fiftieth of their spread."""
        y = self.forces(x := self.motion(rows, rate))
        return x, y + self._noise * self._rng.standard_normal(y.shape)
