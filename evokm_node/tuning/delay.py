"""Finds how late the outputs are stamped: at the right delay, the model's residuals are least."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from evokm_node.arrays import Array, spaced
from evokm_node.features.pipeline import MAX_DELAY
from evokm_node.machines.model import Model

ROWS, STEPS = 800, 12
LEAST_GAIN, CHANCE = 0.03, 30  # a delay must remove this share of the error, and this over the rows

Groups = Sequence[Sequence[int]]  # of measured inputs; each has one unknown delay


def further_delays(
    model: Model, t: Array, x: Array, y: Array, groups: Groups, steps: int = STEPS
) -> tuple[Array, float]:
    """What to add to each measured input's delay, and the share of the error that this removes.

    The rows x have the model's present delays. Gauss-Newton steps lead from there to the nearest
    minimum, which is the right one even where a motion repeats. Each fits the weights anew.
    """
    pipeline, periods = model.pipeline, model.measured_periods
    members = np.array([np.isin(np.arange(len(periods)), group) for group in groups], float)
    rows, targets = spaced(len(x), ROWS), model.outputs.encode(y)
    tick = float(np.median(np.abs(np.diff(t)))) / 4 + 1e-9

    def inputs(delays: Array) -> tuple[Array, Array]:
        aligned, covered = pipeline.aligned(t, x, periods, delays)
        return model.inputs.encode(aligned[rows]), covered[rows]

    def linearised(delays: Array) -> tuple[float, Array]:
        """The mean logarithm of the errors, and the step towards its minimum."""
        z, covered = inputs(delays)
        if covered.mean() < 0.5:
            return np.inf, 0 * delays
        sides = [[inputs(delays + s * tick * m)[0][covered] for s in (1, -1)] for m in members]
        cost, curvature, descent = 0.0, np.zeros((len(groups),) * 2), np.zeros(len(groups))
        for head in model.heads:
            basis, own = head.machine.basis, targets[rows[covered]][:, head.columns]
            features = basis.whitened(z[covered])
            features, own = features - features.mean(0), own - own.mean(0)
            ridge = features.T @ features + np.eye(len(basis)) * len(own) / len(x) / head.machine.C
            ridge = np.linalg.solve(ridge, features.T)
            weights = ridge @ own
            residuals = own - features @ weights
            noise = np.sqrt((residuals * own).mean(0) + 1e-12)
            slopes = np.array([(basis.whitened(a) - basis.whitened(b)) @ weights for a, b in sides])
            slopes = (slopes - slopes.mean(1, keepdims=True)) / (2 * tick * noise)
            left = slopes - features @ (ridge @ slopes)
            cost += 2 * np.log(noise).sum() / targets.shape[1]
            curvature += np.einsum("gnp,hnp->gh", slopes, left)
            descent += np.einsum("gnp,np->g", slopes, residuals / noise)
        return cost, np.linalg.lstsq(curvature, descent, rcond=None)[0] @ members

    delays = np.zeros(len(periods))
    first, step = linearised(delays)
    best = first
    for _ in range(steps):
        if np.abs(step).max() < tick / 100:
            break
        within = np.abs(np.add(pipeline.delays or 0, delays + step)).max() <= MAX_DELAY
        cost, next_step = linearised(delays + step) if within else (np.inf, step)
        if cost < best:
            best, delays, step = cost, delays + step, next_step
        else:
            step = step / 3
    gain = float(1 - np.exp(best - first))
    return (delays, gain) if gain > max(LEAST_GAIN, CHANCE / len(x)) else (0 * delays, 0.0)
