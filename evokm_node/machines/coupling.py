"""The multi-output LS-SVM of one body: Kᵢⱼ = gᵢ gⱼ Yᵢ Λ Yⱼᵀ + δᵢⱼ (joint i's own terms).

Each output has a head, whose first s weights are the body's inertial numbers. Given those, the
outputs are independent, so each head holds its exact marginal and predicts as any machine does.
With 1/C its noise, its weights are mean + root [u; v] / √C, for a standard normal u (s,) that all
heads share and a v of its own. So root[:s, s:] is zero, and root[:s, :s] / √C is the same in all.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence

import numpy as np

from evokm_node import regression
from evokm_node.arrays import Array
from evokm_node.cholesky import finite
from evokm_node.kernels.drives import Drive
from evokm_node.kernels.physics import Chain
from evokm_node.machines import lssvm
from evokm_node.machines.head import Head
from evokm_node.machines.lssvm import Basis, Machine


def chain_of(basis: Basis) -> Chain | None:
    """The chain with shared numbers whose features come first, if there is one."""
    for term, own in basis.terms(Chain)[:1]:
        *outer, chain = term.walk()
        bare = not any(hasattr(node, "weight") for node in outer)
        if isinstance(chain, Chain) and chain.masses and bare and own[0] == 0:
            return chain
    return None


def sound(heads: Sequence[Head]) -> bool:
    """Whether these heads are one body."""
    chains = [chain_of(head.machine.basis) for head in heads]
    if not all(
        c and h.shared == 10 * c.links and len(h.columns) == 1
        for c, h in zip(chains, heads, strict=True)
    ):
        return False
    if not all(head.machine.basis.terms(Drive) for head in heads):
        return False
    bodies = {dataclasses.replace(chain, joint=1, gain=1) for chain in chains if chain}
    numbers = [head.machine.weights[: head.shared] for head in heads]
    return len(bodies) == 1 and np.allclose(numbers, numbers[0], atol=1e-6)


def moments(machine: Machine, z: Array, y: Array, weights: Array) -> Array:
    """(n, m + 1): the whitened features and the machine's errors on y (n,), each row weighted."""
    design = machine.basis(z)
    own = (design @ machine.basis.lift())[:, :-1] if machine.basis.dual else design[:, :-1]
    rows = np.column_stack([own, y - design @ machine.weights[:, 0]])
    return np.asarray(rows * np.sqrt(weights)[:, None])


def fitted(priors: Sequence[Machine], shared: int, products: Sequence[Array]) -> list[Machine]:
    """Equation 2.43, from the `products` of each one's `moments`.

    The weights of the `priors` are the prior's mean, and their biases stay as they are.
    """
    s, grams, machines = shared, [], []
    for prior, product in zip(priors, products, strict=True):
        order = np.r_[s : len(prior.basis), :s, -1]
        grams.append(prior.C * product[np.ix_(order, order)])
    u = regression.solve(grams, s)
    for prior, v in zip(priors, u.groups, strict=True):
        root, lift = np.zeros((len(prior.weights),) * 2), prior.basis.lift()
        root[:s, :s], root[s:-1, :s], root[s:-1, s:-1] = u.root, -v.pull[:, 0] @ u.root, v.root
        weights = finite(prior.weights + lift @ np.vstack([u.mean[:, None], v.mean, [0]]))
        machines.append(Machine(prior.basis, prior.C, weights, np.sqrt(prior.C) * lift @ root))
    return machines


def updated(heads: Sequence[Head], z: Array, targets: Array, weights: Array) -> tuple[Head, ...]:
    """With these rows learned. `targets` and their `weights` are (n, f)."""
    machines = lssvm.updated(
        [head.machine for head in heads],
        z,
        [targets[:, head.columns] for head in heads],
        [weights[:, head.columns].max(1) for head in heads],
        heads[0].shared,
    )
    return tuple(dataclasses.replace(h, machine=m) for h, m in zip(heads, machines, strict=True))
