"""The robots that a seed can draw. A state is (n, 3, joints): q, dq and ddq in SI units."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
import pinocchio as pin
from numpy.typing import NDArray
from scipy.spatial.transform import Rotation

Array = NDArray[np.float64]


class Defect(NamedTuple):
    """One way in which the robot differs from when it was new.

    | cause    | index     | size                                       |
    | tool     |           | from 0 to 1                                |
    | slip     | a joint   | the radians that its encoder misses        |
    | friction | a joint   | further dry friction, in N·m               |
    | warmth   |           | the share by which all friction has fallen |
    | warp     |           | from 0 to 1: a function's change of shape  |
    | offset   | an output | in SI units                                |
    | gain     | an output | a share                                    |
    """

    cause: str
    index: int
    size: float


Shape = tuple[Defect, ...]
NEW: Shape = ()
TOOL_MASS = 2.5  # kg, of an arm's tool of size 1


def total(shape: Shape, cause: str, count: int = 1) -> Array:
    """(count,): the sum of these defects' sizes for each index."""
    own = [defect for defect in shape if defect.cause == cause]
    return np.bincount([d.index for d in own], [d.size for d in own], count).astype(float)


class Body:
    kind: str
    dynamic = False  # whether its outputs depend on velocities and accelerations
    low: Array  # (joints,): its workspace
    high: Array

    def outputs(self, state: Array, shape: Shape) -> Array:
        state = state.copy()
        state[:, 0] += total(shape, "slip", len(self.low))
        y = self._outputs(state, shape)
        return y * (1 + total(shape, "gain", y.shape[1])) + total(shape, "offset", y.shape[1])

    def pushed(self, state: Array, force: Array) -> Array:
        """What a force in this direction (3,) adds to the outputs, in any scale."""
        outputs = self.outputs(state[:1], NEW).shape[1]
        return np.tile(force[:outputs] * self.outputs(state, NEW).std(0), (len(state), 1))

    def _outputs(self, state: Array, shape: Shape) -> Array:
        raise NotImplementedError


class Reaching(Body):
    """An arm of 3 or 4 joints, and the yaw, pitch and vergence of a head that looks at its hand."""

    kind = "reaching"

    def __init__(self, rng: np.random.Generator) -> None:
        joints = int(rng.integers(3, 5))
        self._axes = np.eye(3)[[2, 1, 0, 1] if joints == 4 else [2, 1, 1]]
        self._axes += rng.normal(0, 0.15, (joints, 3))
        self._axes /= np.linalg.norm(self._axes, axis=1, keepdims=True)
        self._links = rng.normal(0, 0.02, (joints, 3))
        self._links[[1, -1], 0] += rng.uniform(0.2, 0.35, 2)
        self._shoulder = rng.uniform([0.05, -0.25, -0.3], [0.15, 0.25, -0.1])
        self._eyes = rng.uniform(0.05, 0.1)
        middle, reach = rng.uniform(-0.3, 0.3, joints), rng.uniform(0.35, 0.6, joints)
        middle[-1] -= 0.6
        self.low, self.high = middle - reach, middle + reach

    def _outputs(self, state: Array, shape: Shape) -> Array:
        q = state[:, 0]
        hand = np.tile(total(shape, "tool") * [0.12, 0, 0.04], (len(q), 1))
        for axis, link, angle in zip(self._axes[::-1], self._links[::-1], q.T[::-1], strict=True):
            hand = Rotation.from_rotvec(angle[:, None] * axis).apply(hand + link)
        x, y, z = (hand + self._shoulder).T
        vergence = 2 * np.arctan2(self._eyes / 2, np.sqrt(x * x + y * y + z * z))
        return np.column_stack([np.arctan2(y, x), np.arctan2(z, np.hypot(x, y)), vergence])


class Arm(Body):
    """3 to 7 joints, with Pinocchio's torques and friction that has a Stribeck peak."""

    kind, dynamic = "arm", True

    def __init__(self, rng: np.random.Generator) -> None:
        joints, model = int(rng.integers(3, 8)), pin.Model()
        along = 2
        for k in range(joints):
            axis = np.eye(3)[along] * rng.choice([-1, 1])
            place = pin.SE3(np.eye(3), rng.uniform(-0.3, 0.3, 3) * 0.85**k)
            model.addJoint(k, pin.JointModelRevoluteUnaligned(axis), place, f"j{k + 1}")
            mass, spin = rng.uniform(2, 6) * 0.75**k, rng.normal(0, 0.04, (3, 3))
            inertia = pin.Inertia(mass, rng.uniform(-0.1, 0.1, 3), mass * spin @ spin.T)
            model.appendBodyToJoint(k + 1, inertia, pin.SE3.Identity())
            along = int(rng.integers(3 if k else 2))
        self._model, self._data, self._hand = model, model.createData(), model.inertias[-1].copy()
        self._grip = rng.uniform(-0.1, 0.1, 3)
        self._viscous, self._dry = rng.uniform(0.2, 0.8, (2, joints)) * 0.7 ** np.arange(joints)
        self._stribeck = rng.uniform(0, 0.2)
        middle, reach = rng.uniform(-1, 1, joints), rng.uniform(0.7, 1.3, joints)
        self.low, self.high = middle - reach, middle + reach

    def _outputs(self, state: Array, shape: Shape) -> Array:
        load = pin.Inertia(TOOL_MASS * total(shape, "tool")[0], self._grip, np.zeros((3, 3)))
        self._model.inertias[-1] = self._hand + load
        rigid = np.array([pin.rnea(self._model, self._data, *row).copy() for row in state])
        dq = state[:, 1]
        dry = self._dry + total(shape, "friction", len(self.low))
        dry = dry * np.tanh(dq / 0.02) * (1 + self._stribeck * np.exp(-((dq / 0.15) ** 2)))
        return rigid + (1 - total(shape, "warmth")) * (self._viscous * dq + dry)

    def pushed(self, state: Array, force: Array) -> Array:
        last, torques = self._model.nv, []
        for q in state[:, 0]:
            jacobian = pin.computeJointJacobian(self._model, self._data, q, last)
            pin.forwardKinematics(self._model, self._data, q)
            local = self._data.oMi[last].rotation.T @ force
            torques.append(jacobian.T @ np.append(local, np.cross(self._grip, local)))
        return np.array(torques)


class Function(Body):
    """A sum of waves, from 2 to 4 inputs to 1 to 3 outputs."""

    kind = "function"

    def __init__(self, rng: np.random.Generator) -> None:
        inputs, outputs = int(rng.integers(2, 5)), int(rng.integers(1, 4))
        self._speeds = rng.normal(0, rng.uniform(1, 2) / np.sqrt(inputs), (inputs, 12))
        self._phases = rng.uniform(0, 2 * np.pi, 12)
        self._new, self._tool, self._warp = rng.normal(0, 0.4, (3, 12, outputs))
        middle = rng.uniform(-2, 2, inputs)
        self.low, self.high = middle - 1, middle + 1

    def _outputs(self, state: Array, shape: Shape) -> Array:
        tool, warp = total(shape, "tool"), total(shape, "warp")
        weights = self._new + 0.4 * tool * self._tool + 0.15 * warp * self._warp
        return np.sin(state[:, 0] @ self._speeds + self._phases) @ weights


def draw(rng: np.random.Generator, arms: float) -> Body:
    """It is an arm with this probability."""
    return [Arm, Reaching, Function][rng.choice(3, p=[arms, *[(1 - arms) / 2] * 2])](rng)
