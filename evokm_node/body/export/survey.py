"""What a model's posterior says of its body, in newtons, metres and radians."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from evokm_node.arrays import Array
from evokm_node.body import drive
from evokm_node.body.dynamics import state_of
from evokm_node.body.mechanics import FRICTION
from evokm_node.errors import EvokmError
from evokm_node.kernels.base import Kernel
from evokm_node.kernels.combined import Select
from evokm_node.kernels.drives import Drive, Load
from evokm_node.kernels.physics import Chain
from evokm_node.machines.friction import factor
from evokm_node.machines.model import Model

PROBES = 400
SPEEDS = np.linspace(0.1, 0.7, 13)  # of a joint's greatest: where a line is laid through friction
SLOW = 2.0 ** np.arange(1, 4.5, 0.5)  # of a drive's width: where Stribeck's peak may be
DETERMINED = 1 / 3  # of its deviation before any row, below which a number counts as determined
RANK = 1e-3  # of the greatest: a combination with less effect on the torques has none


class Estimate(NamedTuple):
    value: float
    std: float
    determined: bool


class FrictionEstimate(NamedTuple):
    """At a speed v > 0 it is ±(dry + load × |torque|) ± (viscous ± direction / 2) v."""

    dry: Estimate
    viscous: Estimate
    direction: Estimate
    stribeck: Estimate  # by how much it is greater at `stribeck_speed`
    stribeck_speed: float
    load: Estimate | None  # None where the rows showed none


@dataclass(frozen=True, eq=False)
class Survey:
    """Of a chain with N joints. All below `missing` needs a body, whose outputs are p."""

    model: Model
    chain: Chain
    roles: Array  # (1 to 3, N): the inputs that are positions, velocities and accelerations
    torque_scale: Array | None  # (p,)

    @classmethod
    def of(cls, model: Model, torque_scale: Sequence[float] | None = None) -> Survey:
        """`torque_scale` has a number for each output, and overrides the model's."""
        kernels = [head.machine.basis.kernel for head in model.heads]
        found = (own for kernel in kernels for own in _chains(kernel, model.inputs.owner))
        chain, owners = next(found, (None, None))
        if chain is None or owners is None:
            raise EvokmError(
                "this model has no body: its kernel has no chain. That needs an arm's positions "
                "and velocities as inputs, and its joint torques or motor currents as outputs. "
                "`evokm tune` says what it chose, and `--kernel chain` insists"
            )
        roles = np.array([*dict.fromkeys(owners.tolist())]).reshape(-1, chain.joints)
        scale = model.torque_scale if torque_scale is None else np.array(torque_scale)
        return cls(model, chain, roles, scale)

    @property
    def names(self) -> list[str]:
        return [self.model.inputs.names[i] for i in self.roles[0]]

    @property
    def joint_names(self) -> list[str]:
        """From the base outwards, with those of the mimic joints."""
        linkage = self.chain.body.linkage
        return [
            self.names[position] + f"_mimic_{k + 1}" * (k in linkage.mimics)
            for k, position in enumerate(linkage.drivers)
        ]

    @property
    def units(self) -> Array:
        return np.array(self.chain.units or [1.0] * self.chain.joints)

    @cached_property
    def reach(self) -> Array:
        """(2, 3, N): the least and the greatest state learned from. An angle with a period has
        the arc that the ranges of its sine and cosine allow.
        """
        inputs, (low, high) = self.model.inputs, self.model.box
        ends = inputs.columns.values(self.model.box)
        for i, channel in enumerate(inputs.channels):
            if channel.period:
                own, turn = inputs.owner == i, np.linspace(0, 1, 721) * channel.period
                z = (channel.spread(turn + channel.start) - inputs.mean[own]) / inputs.scale[own]
                beyond = (np.maximum(low[own] - z, z - high[own]) * inputs.scale[own]).max(1)
                inside = turn[beyond <= max(0, beyond.min()) + 0.01] + channel.start
                ends[:, i] = inside.min(), inside.max()
        return np.sort(self.state_at(ends).transpose(2, 0, 1), axis=0)

    def state_at(self, x: Array) -> Array:
        """(3, N, n) for the user's rows."""
        return state_of(x[:, self.roles.ravel()] * self.chain.factors, self.units)

    @property
    def missing(self) -> str | None:
        """Why it is no body."""
        if self.model.shared:
            return None
        if self.chain.sensor is not None:
            return (
                "The outputs are those of a force/torque sensor after "
                f"{self.joint_names[int(self.chain.sensor) - 1]}, which say nothing of the joints' "
                "friction or of the links before it. So there is only this geometry. For inertias, "
                "friction and a URDF, tune on the joint torques."
            )
        return (
            "Each output of this chain has weights of its own, as in version 0.1.0, so they are "
            "not one body and there is only this geometry. For inertias, friction and a URDF, tune "
            "it again."
        )

    @cached_property
    def newtons(self) -> Array:
        """(p,): N·m, or N, in one unit of each output."""
        return 1 / self.model.mechanics.factors if self.torque_scale is None else self.torque_scale

    @cached_property
    def gains(self) -> Array:
        """(p,): output for torque, over what the tuner was told. Their geometric mean is 1."""
        told = 1 if self.model.torque_scale is None else self.model.torque_scale
        gains = self.model.mechanics.factors * told
        return np.asarray(gains / np.exp(np.log(gains).mean()))

    @cached_property
    def probes(self) -> Array:
        """Encoded rows: those that the model carries, and others from all over its range."""
        rng, sample, inputs = np.random.default_rng(0), self.model.sample, self.model.inputs
        columns, positions = (
            rng.uniform(low, high, (PROBES, len(low)))
            for low, high in (self.model.box, self.reach[:, 0])
        )
        x = inputs.columns.values(columns)
        x[:, self.roles[0]] = positions / self.units
        z = inputs.encode(x)
        return z if sample is None else np.vstack([sample[:, : z.shape[1]], z])

    @cached_property
    def state(self) -> Array:
        """(3, N, n) at the probes."""
        return self.state_at(self.model.inputs.columns.values(self.probes))

    def rigid(self, state: Array) -> Array:
        """(p, 10 N + p, n): the torques for weights of 1 on the links' numbers and the rotors."""
        mechanics, chain, n = self.model.mechanics, self.chain, state.shape[2]
        joints, scale = mechanics.joints, (self.newtons * mechanics.factors)[:, None, None]
        links = (chain.body.regressor(state)[joints] * chain.spread[..., None]).reshape(
            len(joints), -1, n
        )
        rotors = np.diag(self._rotor_spreads)[..., None] * state[2, joints]
        return np.concatenate([scale * links, rotors], axis=1)

    @cached_property
    def covariance(self) -> Array:
        """Of the weights of `rigid`. Before any row it is the identity."""
        root = self.model.mechanics.root
        return np.asarray(root @ root.T)

    def variance(self, state: Array) -> Array:
        """(p, n): of the rigid-body torques."""
        return np.asarray(((self.model.mechanics.root.T @ self.rigid(state)) ** 2).sum(1))

    @cached_property
    def rotors(self) -> Array:
        """(p,), in kg·m² or kg."""
        mechanics, hold = self.model.mechanics, self.model.pipeline.goal_hold
        stiffness = self.newtons / self.units[mechanics.joints]
        rotors = mechanics.rotors * stiffness
        for output in range(len(rotors)) if hold else ():
            # The mean torque over a hold h has the further terms (damping h/2 + gain h²/6) ddq.
            damping = own.viscous.value if (own := self.friction(output)) else 0.0
            excess = damping * hold / 2 + stiffness[output] * hold**2 / 6
            rotors[output] = max(rotors[output] - excess, 0.01 * rotors[output])
        return np.asarray(rotors)

    def rotor(self, output: int) -> Estimate | None:
        if len(self.roles) < 3:
            return None
        left = math.sqrt(np.diag(self.covariance)[self.model.shared + output])
        std = left * float(self._rotor_spreads[output])
        return Estimate(float(self.rotors[output]), std, left < DETERMINED)

    def friction(self, output: int) -> FrictionEstimate | None:
        """The drive's curve has several soft steps, so dry and viscous are a line through it."""
        if len(self.roles) < 2:
            return None
        joint, (term, atom, places) = self.model.mechanics.joints[output], self._drive(output)
        unit, scale = self.units[joint], factor(term) * self._scale[output]
        top = max(np.abs(self.reach[:, 1, joint]).max() / unit, atom.width / drive.WIDTH)

        def curve(speeds: Array) -> Array:
            """(speeds, FEATURES): the friction's mean size both ways, for weights of 1."""
            state, mask = np.outer([0, 1, 0], speeds), np.isin(range(drive.FEATURES), FRICTION)
            both = [drive.features(sign * state, 0.0, atom.width, atom.surge).T for sign in (1, -1)]
            return np.asarray((both[0] - both[1]) / 2 * mask * atom.spreads * scale)

        fast, slow = SPEEDS * top, SLOW * atom.width
        viscous, dry = np.polyfit(fast * unit, curve(fast), 1)
        direction = 2 * scale / unit * np.eye(drive.FEATURES)[drive.DIRECTION] * atom.spreads
        excess = curve(slow) - dry - np.outer(slow * unit, viscous)
        machine, load = self.model.heads[output].machine, None
        peak = int(np.argmax(excess @ machine.weights[places, 0]))
        for term, own in machine.basis.terms(Load):
            share = factor(term) * self.model.outputs.scale / self.model.mechanics.factors
            load = self._estimate(output, own, share[[output]])
        dry, viscous, direction, stribeck = (
            self._estimate(output, places, own) for own in (dry, viscous, direction, excess[peak])
        )
        # A held goal is, on average, half the hold ahead of the position that was read with it.
        lead = self.model.pipeline.goal_hold / 2 * self.newtons[output] / unit
        viscous = viscous._replace(value=float(viscous.value - lead))
        return FrictionEstimate(dry, viscous, direction, stribeck, float(slow[peak] * unit), load)

    def combinations(self) -> tuple[int, Array]:
        """How many combinations of `rigid`'s weights any motion could show, and those that the
        rows have not, as orthonormal columns.
        """
        shape, slides = (3, self.chain.joints, PROBES), self.chain.body.sliding
        state = np.random.default_rng(0).uniform(-math.pi, math.pi, shape)
        state[:, slides] /= 10
        state[len(self.roles) :] = 0
        rigid = self.rigid(state)
        rigid /= np.sqrt((rigid**2).sum((1, 2), keepdims=True)) + 1e-300
        sizes, vectors = np.linalg.eigh(np.tensordot(rigid, rigid, ([0, 2], [0, 2])))
        able = vectors[:, sizes > RANK**2 * sizes[-1]]
        left, turn = np.linalg.eigh(able.T @ self.covariance @ able)
        return able.shape[1], able @ turn[:, left > DETERMINED**2]

    @cached_property
    def noise(self) -> Array:
        """(p,): the variance of one reading."""
        return np.asarray(self.model.noise[0] * self._scale**2)

    @cached_property
    def _scale(self) -> Array:
        """(p,): N·m in one unit of a head's own output."""
        return np.asarray(self.model.outputs.scale * self.newtons)

    @cached_property
    def _rotor_spreads(self) -> Array:
        joints = self.model.mechanics.joints
        drives = map(self._drive, range(len(joints)))
        spreads = [factor(term) * atom.spreads[drive.ROTOR] for term, atom, _ in drives]
        return np.asarray(spreads * self._scale / self.units[joints])

    def _drive(self, output: int) -> tuple[Kernel, Drive, Array]:
        term, places = self.model.heads[output].machine.basis.terms(Drive)[0]
        *_, atom = term.walk()
        assert isinstance(atom, Drive)
        return term, atom, places

    def _estimate(self, output: int, places: Array, mix: Array) -> Estimate:
        """Of a linear combination of one head's weights."""
        machine = self.model.heads[output].machine
        std = float(np.linalg.norm(mix @ machine.root[places]) / math.sqrt(machine.C))
        value = float(mix @ machine.weights[places, 0])
        return Estimate(value, std, bool(std < DETERMINED * np.linalg.norm(mix)))


def _chains(kernel: Kernel, owners: Array) -> Iterator[tuple[Chain, Array]]:
    """Each with the inputs that its columns belong to."""
    if isinstance(kernel, Chain) and kernel.axes and not isinstance(kernel, Load):
        yield kernel, owners
    for child in kernel.children:
        yield from _chains(child, owners[kernel.columns] if isinstance(kernel, Select) else owners)
