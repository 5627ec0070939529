"""The mechanical system in a body's heads, and a prediction as the sum of its terms."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from evokm_node.arrays import Array
from evokm_node.body import drive
from evokm_node.body.inertia import plausible
from evokm_node.errors import EvokmError
from evokm_node.kernels.drives import Bearing, Drive, Load
from evokm_node.kernels.physics import Chain
from evokm_node.machines import coupling
from evokm_node.machines.coding import Coding
from evokm_node.machines.friction import factor, opened
from evokm_node.machines.head import Head
from evokm_node.machines.lssvm import Basis

FRICTION = np.r_[drive.VISCOUS, drive.DIRECTION : drive.FEATURES]  # of a drive's features
SHOWN = 3.0  # standard deviations from zero, beyond which the rows show a term
NO_BODY = (
    "this model has no body. That needs joint torques for which the tuner has chosen "
    "a chain; tune a chain from version 0.1.0 again"
)


class Terms(NamedTuple):
    """mass @ ddq + coriolis + gravity + friction + rest is the prediction. In the user's units."""

    mass: Array  # (outputs, joints), with the rotors' inertia
    coriolis: Array  # (outputs,), and so are the others
    gravity: Array
    friction: Array
    rest: Array  # offsets, springs, what a Gaussian has learned, and what no real body would do


@dataclass(frozen=True, eq=False)
class Mechanics:
    """For p outputs, M positions and N links, with the nearest numbers that a real body has."""

    heads: Sequence[Head]
    outputs: Coding
    chain: Chain
    joints: Array  # (p,): whose torque each output is, from 0
    factors: Array  # (p,): each output's units in one N·m
    numbers: Array  # (N, 10), as `Body.torques` takes them
    rotors: Array  # (p,): the output for one unit of its own joint's acceleration
    root: Array  # of the covariance of the numbers and then the rotors, over their prior's spread

    @classmethod
    def of(cls, heads: Sequence[Head], outputs: Coding) -> Mechanics:
        if not (s := heads[0].shared):
            raise EvokmError(NO_BODY)
        chains = [chain for head in heads if (chain := coupling.chain_of(head.machine.basis))]
        p, kinds = len(heads), [drive.ROTOR, drive.SPRING, drive.OFFSET]
        mean, root, spreads = np.empty(s + 3 * p), np.zeros((s + 3 * p,) * 2), np.empty(p)
        for j, head in enumerate(heads):
            machine, [(term, own), *_] = head.machine, head.machine.basis.terms(Drive)
            *_, atom = term.walk()
            assert isinstance(atom, Drive)
            places, unit = s + j + p * np.arange(3), machine.C**-0.5
            ours, theirs = np.r_[:s, places], np.r_[:s, own[kinds]]
            mean[ours], root[ours, :s] = machine.weights[theirs, 0], unit * machine.root[theirs, :s]
            private = np.asarray(np.linalg.qr(machine.root[own[kinds], s:].T, mode="r")).T
            root[np.ix_(places, places)] = unit * private
            spreads[j] = factor(term) * atom.spreads[drive.ROTOR]
        # Over a small range a link's weight looks like a spring and an offset, which are far rarer.
        found, chain = plausible(*_unless_shown(mean, root, s + p), s // 10), chains[0]
        joints = np.array([int(own.joint or 0) - 1 for own in chains])
        factors = np.array([own.gain for own in chains]) * outputs.scale
        numbers, rotors = (
            chain.spread * found[:s].reshape(-1, 10),
            spreads * found[s:] * outputs.scale,
        )
        return cls(heads, outputs, chain, joints, factors, numbers, rotors, root[: s + p, : s + p])

    @property
    def surges(self) -> Array:
        """(M,): the positions' accelerations for one unit of the user's."""
        return np.array(
            (self.chain.rates or ())[2 * self.chain.joints :] or [1.0] * self.chain.joints
        )

    def terms(self, z: Array, y: Array) -> Terms:
        """At one encoded row z (1, columns), whose prediction is y (p,)."""
        chain, n = self.chain, self.chain.joints
        units, first = (
            np.array(chain.units or [1.0] * n),
            self.heads[0].machine.basis.terms(Chain)[0],
        )
        state = chain.state_at(opened(first[0], z)[1])
        probes = np.zeros((3, n, n + 2))  # at rest; with its velocities; with each acceleration
        probes[0], probes[1, :, 1:2], probes[2, :, 2:] = state[0], state[1], np.diag(units)
        torques = chain.body.torques(self.numbers, probes)[self.joints] * self.factors[:, None]
        gravity, moving = torques[:, 0], torques[:, 1:] - torques[:, :1]
        mass = moving[:, 1:] + self.rotors[:, None] * np.eye(n)[self.joints]
        friction = np.array([_friction(head, z) for head in self.heads]) * self.outputs.scale
        rest = y - mass @ (state[2, :, 0] / units) - moving[:, 0] - gravity - friction
        return Terms(mass * self.surges, moving[:, 0], gravity, friction, rest)


def _unless_shown(mean: Array, root: Array, count: int) -> tuple[Array, Array]:
    """The posterior of the first so many numbers, given zero for each other that may be zero."""
    for k in range(count, len(mean)):
        if mean[k] ** 2 < SHOWN**2 * (variance := root[k] @ root[k]):
            gain = root @ root[k] / variance
            mean, root = mean - gain * mean[k], root - np.outer(gain, root[k])
    return mean[:count], root[:count]


def friction_places(basis: Basis) -> Array:
    """Those of a head's features that are friction."""
    own = [places[FRICTION] for _, places in basis.terms(Drive)]
    own += [places for _, places in (*basis.terms(Load), *basis.terms(Bearing))]
    return np.concatenate(own)


def _friction(head: Head, z: Array) -> float:
    places = friction_places(basis := head.machine.basis)
    return float(basis(z)[0, places] @ head.machine.weights[places, 0])
