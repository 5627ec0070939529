"""The kernels that have features. What several of them need is worked out once, in one step."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from functools import cached_property, lru_cache
from typing import NamedTuple

import numpy as np

from evokm_node.arrays import Array
from evokm_node.body import drive
from evokm_node.body.dynamics import MAX_JOINTS, Body
from evokm_node.kernels.base import Kernel
from evokm_node.kernels.columns import Columns
from evokm_node.kernels.combined import Select, Weighted
from evokm_node.kernels.drives import Bearing, Drive, Load
from evokm_node.kernels.physics import ONSETS, Chain, Friction, Physical
from evokm_node.native.tape import Op, Tape, Vector


class Leaf(NamedTuple):
    atom: Kernel
    values: Vector  # its inputs, in the user's units if it is physical
    factor: float  # that the weights above it put on its features


def leaves(kernel: Kernel, z: Vector, factor: float = 1.0) -> Iterator[Leaf]:
    """In the order of the kernel's features."""
    if not kernel.children:
        yield Leaf(
            kernel,
            user_values(z, kernel.columns) * kernel.factors if isinstance(kernel, Physical) else z,
            factor,
        )
    inner = z[kernel.columns] if isinstance(kernel, Select) else z
    factor *= math.sqrt(kernel.weight) if isinstance(kernel, Weighted) else 1
    for child in kernel.children:
        yield from leaves(child, inner, factor)


def state(values: Vector, joints: int, units: Sequence[float] | None = None) -> Vector:
    """As `state_of`, in one row."""
    whole = values.tape.join([values, values.tape.constant(np.zeros(3 * joints - len(values)))])
    return whole * np.tile(units, 3) if units else whole


def torques(chain: Chain, at: Vector, numbers: Sequence[Array]) -> Vector:
    """All joints' torques at a state, for each set of inertial numbers."""
    tape, linkage, each = at.tape, chain.body.linkage, []
    for own, body in chain.body.chains:
        sets, n = [np.reshape(one, (-1, 10))[own] for one in numbers], len(body.slides)
        data = np.concatenate([body.packed, *sets], axis=None)
        found = tape.step(Op.TORQUES, n * len(sets), moved(chain, at, own).stored(), 0, n, data)
        each.append([found[i * n : (i + 1) * n] for i in range(len(sets))])
    joined = map(tape.join, zip(*each, strict=True))
    return tape.join(
        [own.times(linkage.matrix) if linkage.mimics else own[linkage.own] for own in joined]
    )


def moved(chain: Chain, at: Vector, joints: slice) -> Vector:
    """The state of these joints, from that of the positions."""
    linkage = chain.body.linkage
    places = np.add.outer(chain.joints * np.arange(3), linkage.drivers[joints])
    return at[places.ravel()] * np.tile(linkage.ratios[joints], 3)


class Features:
    """Of these leaves. `weighed` are chains with their inertial numbers, which give `torques`.

    Chains in one motion share a pass of Newton-Euler, and all drives turn round in one step.
    """

    def __init__(
        self, tape: Tape, found: Sequence[Leaf], weighed: Sequence[tuple[Leaf, Array]] = ()
    ) -> None:
        self._tape = tape
        loads = [(leaf, np.array(leaf.atom.numbers)) for leaf in found if type(leaf.atom) is Load]
        every = _torques([*weighed, *loads])
        self.torques, carried = every[: len(weighed)], every[len(weighed) :]
        drives = [leaf for leaf in found if isinstance(leaf.atom, Drive)]
        geared = [*(leaf for leaf, _ in loads), *drives]
        self._index = {_key(leaf): i for i, leaf in enumerate(geared)}
        if not geared:
            return
        # Each of these has an entry for each load, and then for each drive.
        velocities = tape.join([_velocity(leaf) for leaf in geared])
        widths = np.array(
            [leaf.atom.width for leaf in geared if isinstance(leaf.atom, Drive | Load)]
        )
        self._dry = _onsets(velocities * (1 / (drive.ONSETS[-1] * widths)))
        k = len(loads)
        self._loads = tape.join(carried).apply(Op.ABSOLUTE) if loads else velocities[:0]
        signs = tape.join([self._dry[1][:k], self._dry[0][k:], self._dry[1]])
        both = signs * tape.join([self._loads, velocities[k:], self._dry[1]])
        self._signed, self._moving = both[: len(geared)], both[len(geared) :]
        self._still = self._moving * -1 + 1
        if drives:  # which alone have an entry in this one
            surges = np.array([own.surge for own, *_ in drives if isinstance(own, Drive)])
            pushes = tape.join([state(leaf.values, 1)[2:] for leaf in drives]) * (1 / surges)
            self._breakaway = self._still[k:] * pushes.apply(Op.TANH)

    def of(self, leaf: Leaf) -> Vector:
        atom, values, factor = leaf
        match atom:
            case Load():
                return self._signed[[self._index[_key(leaf)]]] * factor
            case Drive():
                i, slack = self._index[_key(leaf)], np.array([-atom.centre, 0, 0])
                parts = [self._tape.constant(1.0), state(values, 1) + slack]
                parts += [own[i : i + 1] for own in (self._signed, *self._dry, self._moving)]
                parts.append(self._breakaway[[i - len(self._loads)]])
                return self._tape.join(parts) * np.multiply(factor, atom.spreads)
            case Friction():
                speeds = values * np.divide(1, atom.width)
                steep = self._tape.join([speeds * (1 / onset) for onset in ONSETS])
                return steep.apply(Op.TANH) * factor
            case Bearing():
                across = values.times(np.ones((len(values), 1)))
                steps = across.times(1 / (atom.width * drive.ONSETS[None])).apply(Op.TANH)
                return self._tape.join([across, steps]) * np.multiply(factor, atom.spreads)
            case Chain():
                return _regressor(atom, values) * factor
        return values * factor

    def standing(self, leaf: Leaf) -> Vector:
        """(1,): as `drive.standing` for a drive, and that times the load's size for a load."""
        return self._standing[[self._index[_key(leaf)]]]

    @cached_property
    def _standing(self) -> Vector:
        stands, k = self._still, len(self._loads)
        return self._tape.join([stands[:k] * self._loads, stands[k:]]) if k else stands


def base_features(leaf: Leaf) -> tuple[Vector, Array]:
    """Some of a body's chain's features, and the matrix that gives all of them from those."""
    chain = leaf.atom
    assert isinstance(chain, Chain) and chain.gain is not None
    kept, mixing = _regrouping(chain.body)[_joint(chain)]
    return _whole_regressor(chain, leaf.values)[kept], mixing * (chain.gain * chain.spread.ravel())


@lru_cache(maxsize=64)
def _regrouping(body: Body) -> list[tuple[Array, Array]]:
    """For each position: places in `_whole_regressor`, and the matrix from those to its whole row.

    What is symmetric about a turning joint's axis might as well belong to the link before. So the
    features of a link's mass, its moment along z and one inertia are sums of others.
    """
    linkage, n = body.linkage, len(body.slides)
    at = np.random.default_rng(0).uniform(-2, 2, (3, linkage.positions, 30 * n))
    whole, needed, drivers = [], [], []
    for own, chain in body.chains:
        whole.append(chain.regressor(linkage.moved(at)[:, own]).reshape(-1, 30 * n))
        links = ~np.isin(range(10), (0, 3, 7)) | np.array(chain.slides)[:, None]
        needed.append((np.tri(len(links), dtype=bool).T[..., None] & links).ravel())
        drivers.append(np.repeat(linkage.drivers[own], links.size))
    y, found = np.vstack(whole), []
    for position, row in enumerate(body.regressor(at).reshape(linkage.positions, 10 * n, -1)):
        kept = np.flatnonzero(np.concatenate(needed) & (np.concatenate(drivers) == position))
        found.append((kept, np.linalg.lstsq(y[kept].T, row.T, 1e-13)[0]))
    return found


def _key(leaf: Leaf) -> tuple[Kernel, bytes]:
    return leaf.atom, leaf.values.key


def _velocity(leaf: Leaf) -> Vector:
    if isinstance(leaf.atom, Load):
        return state(leaf.values, leaf.atom.joints)[[leaf.atom.joints + _joint(leaf.atom)]]
    return state(leaf.values, 1)[1:2]


def _joint(chain: Chain) -> int:
    return int(chain.joint or 0) - 1


def _onsets(speeds: Vector) -> list[Vector]:
    """Dry friction at each of `drive.ONSETS`, from the speeds in units of the last one."""
    distinct, index = np.unique(speeds.terms, axis=1, return_inverse=True)
    n = distinct.shape[1]
    dry = speeds.tape.step(Op.ONSETS, 4 * n, Vector(speeds.tape, distinct).stored(), 0, n)
    return [dry[onset * n + index.ravel()] for onset in range(4)]


def _torques(weighed: Sequence[tuple[Leaf, Array]]) -> list[Vector]:
    """Each chain's own joint's torque (1,)."""
    passes: dict[tuple[bytes, bytes], tuple[Chain, Vector, dict[bytes, Array]]] = {}
    wanted = []
    for (chain, values, _), numbers in weighed:
        assert isinstance(chain, Chain)
        at = state(values, chain.joints, chain.units)
        motion = chain.body.packed.tobytes() + repr(chain.body.linkage).encode(), at.key
        *_, sets = passes.setdefault(motion, (chain, at, {}))
        sets[numbers.tobytes()] = numbers
        wanted.append((motion, [*sets].index(numbers.tobytes()) * chain.joints + _joint(chain)))
    found = {}
    for motion, (chain, at, sets) in passes.items():
        starts, each = range(0, len(sets), MAX_JOINTS), [*sets.values()]  # as many as a step takes
        found[motion] = at.tape.join([torques(chain, at, each[i : i + MAX_JOINTS]) for i in starts])
    return [found[motion][[place]] for motion, place in wanted]


def user_values(z: Vector, columns: Columns | None) -> Vector:
    """As `Columns.values`."""
    if columns is None:
        return z
    raw = z * columns.scale + columns.mean
    picked = np.searchsorted(columns.owner, range(len(columns.periods)))
    if not (angles := [index for index, period in enumerate(columns.periods) if period]):
        return raw
    turns = [(columns.periods[index] or 0) / math.tau for index in angles]
    found = raw[picked[angles]].apply(Op.ATAN2, raw[picked[angles] + 1]) * turns
    picked[angles] = len(raw) + np.arange(len(angles))
    return z.tape.join([raw, found])[picked]


def _whole_regressor(chain: Chain, values: Vector) -> Vector:
    """That of each of its serial chains, one after another."""
    sensor, at, each = int(chain.sensor or 0) - 1, state(values, chain.joints, chain.units), []
    for own, body in chain.body.chains:
        n, place = len(body.slides), moved(chain, at, own).stored()
        size = 10 * (n * n if sensor < 0 else 6 * (n - sensor))
        each.append(values.tape.step(Op.CHAIN, size, place, sensor, n, body.packed))
    return values.tape.join(each)


def _regressor(chain: Chain, values: Vector) -> Vector:
    if chain.gain is not None:
        few, mixing = base_features(Leaf(chain, values, 1.0))
        return few.times(mixing)
    n, joint, y = chain.joints, _joint(chain), _whole_regressor(chain, values)
    # The links before a joint do not load it.
    return y[10 * joint * (n + 1) : 10 * (joint + 1) * n] if chain.joint else y
