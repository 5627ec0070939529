"""Gaussian beliefs about a mapping, and what further rows would do to their variance.

Each is a linear model y = φ(state) w + noise, in units of the noise. Its posterior variance does
not depend on the outputs, so a motion can be judged before it is run.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Generator
from dataclasses import dataclass

import numpy as np

from evokm_node.arrays import Array, spaced
from evokm_node.exploration.limits import Limits
from evokm_node.machines.model import Model

RANK = 128  # weights in a belief
PROBES = 512  # states over which its variance is averaged
HEADS, CENTRES = 16, 128  # of a model that count, and that each may gain
SIGNAL = 50.0  # an unknown mapping's spread over its noise
VAGUEST = 1e6  # times the noise: a greater variance would only cost precision

Features = Callable[[Array], Array]  # from states (n, 3, N) to φ (n, outputs, weights)


@dataclass(frozen=True, eq=False)
class Belief:
    features: Features
    moment: Array  # M, the mean of φ φᵀ within the limits
    covariance: Array  # P, of the weights

    @property
    def variance(self) -> float:
        """Of the predictions, on average within the limits: tr(M P)."""
        return float((self.moment * self.covariance).sum())

    def gains(self, states: Array, worth: float) -> Array:
        """The share of `variance` that each way's states (ways, n, 3, N) would remove.

        Each state counts as `worth` independent rows.
        """
        spread, innovation = self._measured(states, worth)
        removed = np.linalg.solve(innovation, spread @ self.moment @ spread.swapaxes(1, 2))
        return np.asarray(np.einsum("wii->w", removed) / self.variance)

    def after(self, states: Array, worth: float) -> Belief:
        """Once these states (n, 3, N) are learned."""
        [spread], [innovation] = self._measured(states[None], worth)
        white = np.linalg.solve(np.linalg.cholesky(innovation), spread)
        return dataclasses.replace(self, covariance=self.covariance - white.T @ white)

    def _measured(self, states: Array, worth: float) -> tuple[Array, Array]:
        """φ P and I + φ P φᵀ, for each way."""
        phi = np.sqrt(worth) * self.features(states.reshape(-1, *states.shape[2:]))
        phi = phi.reshape(len(states), -1, len(self.moment))
        spread = phi @ self.covariance
        return spread, np.eye(phi.shape[1]) + spread @ phi.swapaxes(1, 2)


def generic(limits: Limits, seen: Array) -> Belief:
    """Of any smooth mapping that has been `seen` at these inputs, whatever a model makes of them.

    It is a Matérn process over the positions, in random Fourier features (Rahimi and Recht, 2007).
    With rates among the inputs, most features get a factor as in M(q) ddq + dqᵀ C(q) dq + g(q).
    """
    rng, joints, count = np.random.default_rng(0), limits.joints, len(limits.start)
    speeds = rng.normal(size=(count, RANK)) * np.sqrt(5 / rng.chisquare(5, RANK))
    phases, mixes = rng.uniform(0, 2 * np.pi, RANK), rng.normal(size=(3, count, RANK))
    kinds = np.arange(RANK) % (1 + joints.order.max())
    middle, reach = np.outer([1, 0, 0], limits.middle), limits.reach
    scale = np.divide(1, reach, out=np.zeros_like(reach), where=reach > 1e-100)

    def features(states: Array) -> Array:
        q, dq, ddq = ((states - middle) * scale).clip(-3, 3).swapaxes(0, 1)
        one, other, surge = np.array([dq, dq, ddq]) @ mixes * np.sqrt(3 / count)
        factors = np.choose(kinds, [np.ones_like(one), one * other, surge])
        waves = np.cos(q @ speeds * (2 / np.sqrt(count)) + phases)
        return np.asarray(SIGNAL * np.sqrt(2 / RANK) * waves * factors)[:, None]

    phi, known = features(limits.drawn(PROBES))[:, 0], np.empty((0, RANK))
    if len(seen):
        known = features(joints.states(seen, limits.middle))[:, 0]
    return Belief(features, phi.T @ phi / PROBES, np.linalg.inv(np.eye(RANK) + known.T @ known))


def of_chain(model: Model, limits: Limits, probes: Array) -> Belief:
    """A kinematic chain's posterior. Its variance is averaged over these states."""
    chain, usual = model.kinematics, model.inputs.columns.values(model.box.mean(0)[None])
    assert chain is not None
    sizes = np.sqrt(model.noise[1] / model.noise[0])[:, None]

    def features(states: Array) -> Array:
        return np.asarray(
            chain.spread(model.inputs.encode(limits.joints.rows(states, usual)))[1] * sizes
        )

    phi = features(probes).reshape(-1, count := len(chain.calibration.root))
    return Belief(features, phi.T @ phi / max(1, len(phi)), np.eye(count))


def posterior(model: Model, limits: Limits) -> Generator[None, None, Belief | None]:
    """The model's own, in the directions in which it varies most within the limits.

    A randomised range finder gives those (Halko, Martinsson and Tropp, 2011). A body's heads share
    their first weights, as machines/coupling.py says, so one joint's rows teach the others.
    It yields between steps, and gives None if the kernel overflows within the limits.
    """
    if model.kinematics:
        return of_chain(model, limits, limits.drawn(PROBES))
    usual, s = model.inputs.columns.values(model.box.mean(0)[None]), model.shared

    def encoded(states: Array) -> Array:
        return model.inputs.encode(limits.joints.rows(states, usual))

    z, heads = (
        encoded(limits.drawn(PROBES)),
        [model.heads[i] for i in spaced(len(model.heads), HEADS)],
    )
    bases, roots, blocks, places, size = [], [], [], [], s
    for head in heads:
        # Centres lie where the rows were, and cannot express what is unknown elsewhere.
        machine = head.machine.grown(z, len(head.machine.basis.centres) + CENTRES)
        noise, factor = model.noise[:, head.columns]
        bases.append(machine.basis)
        roots.append(machine.root * np.sqrt(np.mean(factor / (noise + 1e-100))))
        blocks.append(machine.basis(z) @ roots[-1])
        places.append(np.r_[:s, size : (size := size + machine.root.shape[1] - s)])
        yield
    variance = np.mean([(block**2).sum(1) for block in blocks])
    if not 0 < variance < np.inf:
        return None
    rng, sketch = np.random.default_rng(0), np.zeros((size, min(size, RANK)))
    for block, own in zip(blocks, places, strict=True):
        sketch[own] += block.T @ rng.normal(size=(PROBES, sketch.shape[1]))
    directions = np.linalg.qr(sketch)[0] * np.sqrt(min(1, VAGUEST / variance))
    roots = [root @ directions[own] for root, own in zip(roots, places, strict=True)]
    yield

    def features(states: Array) -> Array:
        z = encoded(states)
        return np.stack([basis(z) @ root for basis, root in zip(bases, roots, strict=True)], axis=1)

    phi = np.vstack([block @ directions[own] for block, own in zip(blocks, places, strict=True)])
    return Belief(features, phi.T @ phi / len(phi), np.eye(phi.shape[1]))
