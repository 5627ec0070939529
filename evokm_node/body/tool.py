"""What a load in a body's hand, or a force on it, adds to its outputs."""

from __future__ import annotations

import dataclasses
from dataclasses import dataclass

import numpy as np

from evokm_node.arrays import Array
from evokm_node.body.dynamics import LENGTH
from evokm_node.body.mechanics import SHOWN
from evokm_node.kernels.physics import Chain
from evokm_node.machines import coupling
from evokm_node.machines.friction import opened
from evokm_node.machines.model import Model

# A load's ten numbers over its mass: it lies about 0.2 m from the last joint, and is compact.
SHAPE = np.repeat([1.0, 0.6, 0.4], [1, 3, 6])
SLACK = 0.1  # metres that a link's length may be off by, where no load has shown it yet
STRONGEST = 3.0  # times its links' mass: the best arms lift their own, and ours is an estimate
LEVER, DOUBT = 0.1, 0.01  # metres: from the last joint to a force, and what a lever may be off by


def joint_inputs(model: Model) -> tuple[Chain, Array] | None:
    """A model's chain, and the inputs (orders, joints) that are its positions and their rates."""
    for term, _ in model.heads[0].machine.basis.terms(Chain)[:1]:
        chain, owners = opened(term, model.inputs.owner[None])
        assert isinstance(chain, Chain)
        return chain, np.array([*dict.fromkeys(owners[0].tolist())]).reshape(-1, chain.joints)
    return None


@dataclass(frozen=True, eq=False)
class Tool:
    """The last link of one of a body's chains. Features are in the standardised outputs."""

    model: Model
    chain: Chain
    link: int
    inner: range = range(0)  # the links before it whose lengths are in doubt

    @classmethod
    def all_of(cls, model: Model) -> list[Tool]:
        """One for each arm, and none for a finger or for a model that is no body."""
        chain = coupling.chain_of(model.heads[0].machine.basis) if model.shared else None
        chains = chain.body.linkage.chains if chain else []
        longest = max((own.stop - own.start for own in chains), default=0)
        arms = (own for own in chains if 2 * (own.stop - own.start) > longest)
        return [cls(model, chain, own.stop - 1) for own in arms if chain]

    @property
    def geometry(self) -> int:
        """The same for two tools only if forces and centres have the same axes on both."""
        return self.chain.body.fingerprint

    @property
    def usual_mass(self) -> float:
        """The most that such an arm may be expected to carry."""
        return max(self.chain.masses or ())

    def load_limits(self) -> tuple[float, float]:
        """The kilograms that its link could lose at most, negated, and that the arm could hold."""
        mechanics, place = self.model.mechanics, 10 * self.link
        masses = mechanics.numbers[:, 0]
        std = np.linalg.norm(mechanics.root[place]) * self.chain.spread[self.link, 0]
        return -float(masses[self.link] + SHOWN * std), STRONGEST * float(masses.sum())

    @property
    def slack(self) -> Tool:
        """A load on links of other lengths adds to their first moments as well."""
        first = max(own.start for own in self.chain.body.linkage.chains if own.start <= self.link)
        return dataclasses.replace(self, inner=range(first, self.link))

    @property
    def sizes(self) -> Array:
        """(k,): of the numbers of a usual load. Its own ten come first."""
        return np.asarray(
            self.usual_mass * np.append(SHAPE, [SLACK / LENGTH] * 3 * len(self.inner))
        )

    def nearest_rigid(self) -> Array:
        """(10, k): for each number at its usual size, the rigid load with the nearest torques.

        In slow motion the inner links' moments can stand in for any share of a mass.
        Nearness is measured by the precision of the body's numbers, which the rows have given.
        """
        s = self.model.shared
        seen = np.linalg.solve(self.model.heads[0].machine.root[:s, :s], self.weights())
        return np.asarray(np.linalg.lstsq(seen[:, :10], seen, rcond=None)[0] * self.sizes)

    def forces(self, z: Array) -> Array:
        """(n, f, 3, k): for a newton along x, y and z of the base, and for each of its levers."""
        state = self._state(z) * np.array([1, 0, 0])[:, None, None]
        numbers = self._numbers[:4] + self._numbers[10:]
        return np.stack([self._regressor(g, state, numbers) for g in np.eye(3)], axis=2)

    def force(self, z: Array, residuals: Array, std: Array) -> tuple[Array, Array]:
        """The force (n, 3) that best explains each row, and the rms length (n,) of its error.

        It may act anywhere near the tool. This is damped least squares, in which the levers are in
        doubt, and so is a torque near its noise.
        """
        scale = self.model.torque_scale
        newtons = self.model.outputs.scale * (1.0 if scale is None else scale)
        size = np.repeat([1, LEVER / LENGTH], [1, 3])
        b = (self.forces(z) * size).reshape(*residuals.shape, 12) * newtons[:, None]
        torques = residuals * newtons
        least = (torques**2).sum(1) / (b**2).sum((1, 2)).clip(1e-12)  # squared, to give them
        damping = DOUBT**2 + (std * newtons) ** 2 / (least[:, None] + 1e-12)
        normal = b @ b.swapaxes(1, 2) + damping[:, None] * np.eye(len(newtons))
        gains = np.linalg.solve(normal, b[..., ::4])  # (n, f, 3)
        unseen = (1 - (gains * b[..., ::4]).sum(1)).sum(1).clip(0)  # of the prior's variance
        return (torques[:, None] @ gains)[:, 0], np.sqrt(unseen * least)

    def weights(self) -> Array:
        """(shared, k): the steps of the shared weights that add one of each number."""
        return np.asarray((np.eye(self.model.shared) / self.chain.spread.ravel())[:, self._numbers])

    @property
    def _numbers(self) -> list[int]:
        moments = [10 * link + axis for link in self.inner for axis in (1, 2, 3)]
        return [*range(10 * self.link, 10 * self.link + 10), *moments]

    def _state(self, z: Array) -> Array:
        term = self.model.heads[0].machine.basis.terms(Chain)[0][0]
        return self.chain.state_at(opened(term, z)[1])

    def _regressor(self, gravity: Array, state: Array, numbers: list[int]) -> Array:
        y = dataclasses.replace(self.chain.body, gravity=gravity).regressor(state)
        y = y.reshape(len(y), -1, y.shape[-1])[:, numbers]
        chains = [coupling.chain_of(head.machine.basis) for head in self.model.heads]
        each = [(own.gain or 0) * y[int(own.joint or 0) - 1] for own in chains if own]
        return np.array(each).transpose(2, 0, 1)
