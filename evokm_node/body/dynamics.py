"""The geometry of a chain of links, and the regressor of its rigid-body dynamics.

Forces are linear in ten inertial numbers a link (Atkeson, An and Hollerbach, 1986), so
τ = Y(q, dq, ddq) π, and Y depends on the geometry alone. Spatial vectors have their angular part
first. Arrays have the rows last, so that each NumPy call works on all of them.
"""

from __future__ import annotations

import dataclasses
import zlib
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from evokm_node.arrays import Array
from evokm_node.body.linkage import Linkage
from evokm_node.native.library import library

MAX_JOINTS = 16
GRAVITY = 9.81
LENGTH = 0.3  # metres: a usual link, which sets the sizes that first moments and inertias may have
_I, _J = np.triu_indices(3)
_CROSS = np.cross(np.eye(3)[None], np.eye(3)[:, None]).reshape(3, 9)


def skew(v: Array) -> Array:
    """The matrices (…, 3, 3) of the cross products with v (…, 3)."""
    return np.asarray(v @ _CROSS).reshape(*v.shape, 3)


def rotation(v: Array) -> Array:
    """The turns (…, 3, 3) about v (…, 3) by its length: Rodrigues' formula."""
    angle = np.sqrt((v * v).sum(-1))[..., None, None] + 1e-100
    k = skew(v) / angle
    return np.asarray(np.eye(3) + np.sin(angle) * k + (1 - np.cos(angle)) * (k @ k))


def frames_along(axes: Array) -> Array:
    """For axes (N, 3), frames (N, 3, 3) that have them as their third column."""
    x, y, z = axes.T / np.sqrt((axes * axes).sum(1))
    sign = np.where(z < 0, -1.0, 1.0)
    a = -1 / (sign + z)
    b = x * y * a
    rows = [[1 + sign * x * x * a, b, x], [sign * b, sign + y * y * a, y], [-sign * x, -y, z]]
    return np.array(rows).transpose(2, 0, 1)


def _wrench_table() -> Array:
    """(6 × 10, 12): a link's wrench for each inertial number, from [α, a, ωᵢωⱼ].

    The numbers are the mass, the first moment over LENGTH, and the inertia's upper triangle over
    LENGTH² / 2. Those off the diagonal count √2 times, so that no direction is preferred.
    """
    e = np.eye(3)
    pairs = e[_I, :, None] * e[_J, None]
    pairs = pairs + pairs.transpose(0, 2, 1)
    inertias = pairs / np.where(_I == _J, 2, np.sqrt(2))[:, None, None] * LENGTH**2 / 2
    spins = pairs / np.where(_I == _J, 2, 1)[:, None, None]  # ωωᵀ for each product
    table = np.zeros((6, 10, 12))
    table[3:, 0, 3:6] = e  # f = m a + α × h + ω × (ω × h)
    table[3:, 1:4, :3] = LENGTH * skew(e).transpose(1, 2, 0)
    centripetal = spins - np.einsum("kii->k", spins)[:, None, None] * e
    table[3:, 1:4, 6:] = LENGTH * centripetal.transpose(1, 2, 0)
    table[:3, 1:4, 3:6] = LENGTH * skew(e).transpose(1, 0, 2)  # n = h × a + I α + ω × I ω
    table[:3, 4:, :3] = inertias.transpose(1, 0, 2)
    table[:3, 4:, 6:] = np.einsum("aib,pbc,kac->ipk", skew(e), inertias, spins)
    return table.reshape(60, 12)


WRENCH = _wrench_table()


@dataclass(frozen=True, eq=False)
class Body:
    """N joints, as they stand in the base's frame when every position is zero.

    States and torques are those of the M positions that move them, which are usually the same.
    `offsets`, `packed` and `torques` also take a stack of bodies, whose arrays have one more axis.
    """

    frames: Array  # (N, 3, 3): a joint turns about, or slides along, its frame's third column
    points: Array  # (N, 3): the frames' origins, in metres
    gravity: Array  # (3,)
    slides: tuple[bool, ...]
    linkage: Linkage = field(default_factory=Linkage)  # by default, one chain in order

    def __post_init__(self) -> None:
        if not self.linkage.drivers:
            object.__setattr__(self, "linkage", Linkage.of(range(len(self.slides))))

    @property
    def sliding(self) -> Array:
        """(M,): whether each position is a length."""
        return np.array(self.slides)[self.linkage.own]

    @cached_property
    def chains(self) -> list[tuple[slice, Body]]:
        """Each one's joints, and itself as a body that they move directly."""
        if self.linkage.serial:
            return [(self.linkage.chains[0], self)]
        frames, points, gravity = self.frames, self.points, self.gravity
        return [
            (own, Body(frames[..., own, :, :], points[..., own, :], gravity, self.slides[own]))
            for own in self.linkage.chains
        ]

    def at(self, q: Array) -> Body:
        """The same body, with its positions counted from q (M,)."""
        frames, points, q = self.frames.copy(), self.points.copy(), self.linkage.matrix @ q
        turns = rotation(self.frames[:, :, 2] * q[:, None])
        for chain in self.linkage.chains:
            for k in reversed(range(chain.start, end := chain.stop)):
                if self.slides[k]:
                    points[k:end] += self.frames[k, :, 2] * q[k]
                else:
                    frames[k:end] = turns[k] @ frames[k:end]
                    points[k:end] = (points[k:end] - points[k]) @ turns[k].T + points[k]
        return dataclasses.replace(self, frames=frames, points=points)

    @property
    def offsets(self) -> Array:
        """(N, 3): from each joint's origin to the next one's. That of a chain's first is zero."""
        before = np.arange(len(self.slides)) - (self.linkage.depths > 0)
        return np.asarray(self.points - self.points[..., before, :])

    @property
    def poses(self) -> Array:
        """(N, 4, 4): of the frames in which the inertial numbers stand."""
        poses = np.tile(np.eye(4), (len(self.slides), 1, 1))
        poses[:, :3, :3], poses[:, :3, 3] = self.frames, self.points
        return poses

    @property
    def shape(self) -> Array:
        """(N, 7): each joint's axis, its offset, and whether it slides."""
        return np.column_stack([self.frames[:, :, 2], self.offsets, self.slides])

    @property
    def fingerprint(self) -> int:
        """Of its shape. Vectors of two bodies that share it are along the same axes."""
        return zlib.crc32(np.rint(1e6 * self.shape).astype("<i8").tobytes())

    @cached_property
    def transforms(self) -> Array:
        """(N, 6, 6): the Plücker transform from each link to the next joint."""
        joints = self.packed[3:].reshape(len(self.slides), -1)
        turn, offsets = joints[:, :9].reshape(-1, 3, 3), joints[:, 9:12]
        transforms = np.zeros((len(turn), 6, 6))
        transforms[:, :3, :3] = transforms[:, 3:, 3:] = turn
        transforms[:, 3:, :3] = -turn @ skew(offsets)
        return transforms

    @cached_property
    def packed(self) -> Array:
        """As evokm-chain.h takes one chain."""
        lead, joints = self.gravity.shape[:-1], np.empty((*self.points.shape[:-1], 13))
        before = np.roll(self.frames, 1, axis=-3)
        before[..., 0, :, :] = np.eye(3)
        joints[..., :9] = (self.frames.swapaxes(-1, -2) @ before).reshape(*lead, -1, 9)
        joints[..., 9:12] = (self.offsets[..., None, :] @ before)[..., 0, :]
        joints[..., 12] = self.slides
        return np.concatenate([self.gravity, joints.reshape(*lead, -1)], axis=-1)

    def __getitem__(self, index: int) -> Body:
        own = self.frames[index], self.points[index], self.gravity[index]
        return Body(*own, self.slides, self.linkage)

    def torques(self, numbers: Array, state: Array) -> Array:
        """Y π (M, n) for inertial numbers (N, 10), or (B, M, n) for a stack of bodies."""
        state, numbers = self.linkage.moved(state), numbers.reshape(-1, 10)
        each = [chain._torques(numbers[own], state[:, own]) for own, chain in self.chains]
        return self.linkage.felt(np.concatenate(each, axis=-2), -2)

    def _torques(self, numbers: Array, state: Array) -> Array:
        lead, (joints, n) = self.gravity.shape[:-1], state.shape[1:]
        if not (compiled := library()):
            if lead:
                return np.array([self[b].torques(numbers, state) for b in range(lead[0])])
            return np.asarray(np.einsum("jkpn,kp->jn", self.regressor(state), numbers))
        rows, torques = state.reshape(3 * joints, n).T.copy(), np.empty((*lead, n, joints))
        own = np.ascontiguousarray(numbers, float)
        bodies = self.packed.ctypes.data, self.gravity.size // 3
        compiled.torques(*bodies, joints, own.ctypes.data, n, rows.ctypes.data, torques.ctypes.data)
        return torques.swapaxes(-1, -2)

    def regressor(self, state: Array, sensor: int | None = None) -> Array:
        """Y, for positions, velocities and accelerations (3, M, n) in radians, metres and seconds.

        It is (M, N, 10, n): each position's torque by each link's inertial numbers. With a `sensor`
        in that link of a lone chain it is (6, N − sensor, 10, n): the wrench there.
        """
        state, chains = self.linkage.moved(state), self.chains
        if len(chains) == 1:
            y = chains[0][1]._regressor(state, sensor)
        else:
            y = np.zeros((len(self.slides), len(self.slides), 10, state.shape[2]))
            for own, chain in chains:
                y[own, own] = chain._regressor(state[:, own], None)
        return self.linkage.felt(y, 0) if sensor is None else y

    def _regressor(self, state: Array, sensor: int | None) -> Array:
        (q, dq, ddq), (joints, n), first = state, state.shape[1:], sensor or 0
        y = np.empty((joints if sensor is None else 6, joints - first, 10, n))
        if joints <= MAX_JOINTS and (compiled := library()):
            state, place = np.ascontiguousarray(state, float), -1 if sensor is None else sensor
            body, states = self.packed.ctypes.data, state.ctypes.data
            compiled.regressor(body, joints, place, n, states, y.ctypes.data)
            return y
        cos, sin, y[:] = np.cos(q), np.sin(q), 0
        # The link's velocity, its acceleration, and the screws along which forces are read.
        motions, u = np.zeros((6, 2, n)), np.empty((12, n))
        motions[3:, 1] = -self.gravity[:, None]
        for k, transform in enumerate(self.transforms):
            motions = (transform @ motions.reshape(6, -1)).reshape(6, motions.shape[1], n)
            v, a, axis = motions[:, 0], motions[:, 1], 5 if self.slides[k] else 2
            if self.slides[k]:
                motions[3] += q[k] * motions[1]
                motions[4] -= q[k] * motions[0]
                a[3] += v[1] * dq[k]
                a[4] -= v[0] * dq[k]
            else:
                along, across = motions[0::3], motions[1::3]
                turned = cos[k] * along + sin[k] * across
                across *= cos[k]
                across -= sin[k] * along
                along[:] = turned
                a[0::3] += v[1::3] * dq[k]
                a[1::3] -= v[0::3] * dq[k]
            v[axis] += dq[k]
            a[axis] += ddq[k]
            if k < first:
                continue
            if sensor is None or k == sensor:
                screws = np.eye(6)[:, [axis] if sensor is None else slice(None), None]
                motions = np.concatenate([motions, screws.repeat(n, 2)], axis=1)
            u[:6] = a
            u[3] += v[1] * v[5] - v[2] * v[4]  # from the spatial acceleration to the origin's
            u[4] += v[2] * v[3] - v[0] * v[5]
            u[5] += v[0] * v[4] - v[1] * v[3]
            np.multiply(v[_I], v[_J], out=u[6:])
            wrench, read = (WRENCH @ u).reshape(6, 10, n), motions.shape[1] - 2
            np.einsum("ajn,apn->jpn", motions[:, 2:], wrench, out=y[:read, k - first])
        return y


def state_of(values: Array, units: Array) -> Array:
    """(3, N, n) in radians and metres, from inputs (n, N, 2N or 3N). Missing rates are zero."""
    state = np.zeros((3, len(units), len(values)))
    state.reshape(3 * len(units), -1)[: values.shape[1]] = values.T
    return state * units[:, None]
