"""Makes an arm's model safe away from its rows. An arm's next motion always lies away from them."""

from __future__ import annotations

import dataclasses

import numpy as np

from evokm_node.arrays import Array
from evokm_node.machines.model import Model

HALF = 4.0
SURE = 0.1  # of that variance: with less all around its rows, a model needs no fallback
DISTRUST = 10  # for a structure that did no better on unseen rows than their mean


def doubt(held_error: float, cv_error: float) -> float:
    """The factor by which a model's own variance understates its errors away from its rows.

    That variance takes the hyperparameters for true. They were fitted on the folds, which flatter
    them, and they are the less true the worse their structure did on rows that it had never seen.
    """
    return max(1.0, held_error / max(cv_error, 1e-12)) + DISTRUST * min(held_error, 2.0)


def cautious(model: Model, z: Array, targets: Array, factor: float) -> Model:
    """With its variance widened by `factor`, and the mean of its rows to fall back on.

    The model's share of an answer is 1 / (1 + (its variance / `HALF` times the rows')²): all of it
    near the rows, and next to none where the mean is the better guess.
    """
    noise, heads = model.noise.copy(), []
    around = z.mean(0) + 2 * z.std(0) * np.random.default_rng(0).standard_normal((200, z.shape[1]))
    for head in model.heads:
        own, machine = targets[:, head.columns], head.machine
        prior = own.var(0).mean() / machine.C if machine.basis.kernel.physical else 0.0
        prior = 1 / machine.C if head.shared else prior
        noise[1, head.columns] = factor * np.maximum(noise[1, head.columns], prior)
        half = HALF * (own.var(0) + 1e-12) / noise[1, head.columns]
        sure = head.shared or (machine.assess(around)[1].mean() < SURE * half).all()
        heads.append(
            dataclasses.replace(head, fallback=None if sure else np.array([own.mean(0), half]))
        )
    return dataclasses.replace(model, heads=tuple(heads), noise=noise, doubt=factor)
