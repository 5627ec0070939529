"""Finds how late the outputs are stamped: at the right delay, the model's residuals are least."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from evokm_node.arrays import Array, spaced
from evokm_node.features.pipeline import MAX_DELAY
from evokm_node.least_squares import Quadratic, minimise
from evokm_node.machines.lssvm import Basis
from evokm_node.machines.model import Model

ROWS, STEPS = 800, 12
DAMPING, SETTLED = 0.1, 1e-4
LEAST_GAIN, CHANCE = 0.03, 30  # a delay must remove this share of the error, and this over the rows

Groups = Sequence[Sequence[int]]  # of measured inputs; each has one unknown delay


def further_delays(
    model: Model, t: Array, x: Array, y: Array, groups: Groups, steps: int = STEPS
) -> tuple[Array, float]:
    """What to add to each measured input's delay, and the share of the error that this removes.

    The rows x have the model's present delays. Least squares leads from there to the nearest
    minimum, which is the right one even where a motion repeats. Each step fits the weights anew.
    """
    pipeline, periods = model.pipeline, model.measured_periods
    members = np.array([np.isin(np.arange(len(periods)), group) for group in groups], float)
    rows, targets = spaced(len(x), ROWS), model.outputs.encode(y)
    tick = float(np.median(np.abs(np.diff(t)))) / 4 + 1e-9
    costs = list[float]()

    def inputs(delays: Array) -> tuple[Array, Array]:
        aligned, covered = pipeline.aligned(t, x, periods, delays)
        return model.inputs.encode(aligned[rows]), covered[rows]

    def linearised(ticks: Array) -> Quadratic:
        """Its cost is the mean logarithm of the errors. `ticks` (1, groups) are the delays."""
        delays = tick * ticks[0] @ members
        cost, curvature, descent = 0.0, np.zeros((len(groups),) * 2), np.zeros(len(groups))
        z, covered = inputs(delays)
        if covered.mean() < 0.5 or np.abs(np.add(pipeline.delays or 0, delays)).max() > MAX_DELAY:
            return Quadratic(np.array([np.inf]), curvature[None], descent[None])
        sides = [[inputs(delays + s * tick * m)[0][covered] for s in (1, -1)] for m in members]
        parts = [*_regressions(model, z[covered], targets[rows[covered]], sides)]
        for features, own, penalty, changes in parts:
            ridge = features.T @ features + np.eye(
                features.shape[1]
            ) * penalty * covered.sum() / len(x)
            ridge = np.linalg.solve(ridge, features.T)
            weights = ridge @ own
            residuals = own - features @ weights
            noise = np.sqrt((residuals * own).mean(0) + 1e-12)
            slopes = changes(weights) / (2 * noise)
            left = slopes - features @ (ridge @ slopes)
            cost += 2 * np.log(noise).sum() / sum(part.targets.shape[1] for part in parts)
            curvature += np.einsum("gnp,hnp->gh", slopes, left)
            descent += np.einsum("gnp,np->g", slopes, residuals / noise)
        costs.append(cost)
        return Quadratic(np.array([cost]), curvature[None], descent[None])

    ticks, [best] = minimise(linearised, np.zeros((1, len(groups))), steps, DAMPING, SETTLED)
    delays, gain = tick * ticks[0] @ members, float(1 - np.exp(best - costs[0])) if costs else 0.0
    return (delays, gain) if gain > max(LEAST_GAIN, CHANCE / len(x)) else (0 * delays, 0.0)


class _Regression(NamedTuple):
    features: Array
    targets: Array
    penalty: float
    changes: Callable[
        [Array], Array
    ]  # from its weights to its scores' differences between the sides


def _regressions(
    model: Model, z: Array, targets: Array, sides: list[list[Array]]
) -> Iterator[_Regression]:
    """The model's linear parts. `sides` are the inputs just after and before each group's delay."""
    if chain := model.kinematics:  # its outputs share all weights, and so are one column
        calibration, unit = chain.calibration, chain.unit[:, None]
        design = chain.design(z)[1] * calibration.spreads[calibration.fitted] / unit
        left = ((targets - model.scores(z))[..., None] / unit).reshape(-1, 1)
        moves = np.array([(model.scores(a) - model.scores(b))[..., None] / unit for a, b in sides])
        yield _Regression(
            design.reshape(len(left), -1), left, 1.0, lambda _: moves.reshape(len(sides), -1, 1)
        )
        return

    def changes(basis: Basis, weights: Array) -> Array:
        own = np.array([(basis.whitened(a) - basis.whitened(b)) @ weights for a, b in sides])
        return np.asarray(own - own.mean(1, keepdims=True))

    for head in model.heads:
        basis, own = head.machine.basis, targets[:, head.columns]
        features = basis.whitened(z)
        centred = features - features.mean(0), own - own.mean(0)
        yield _Regression(*centred, 1 / head.machine.C, partial(changes, basis))
