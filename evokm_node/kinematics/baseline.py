"""A quick Gaussian kernel machine, which a chain must keep up with for its search to go on."""

from __future__ import annotations

import numpy as np

from evokm_node.arrays import Array, squares

GAMMAS = 4.0 ** np.arange(-3, 2)  # over the number of inputs
RIDGES = 10.0 ** np.arange(-8, 2)


def left_out_errors(inputs: Array, targets: Array) -> Array:
    """Leave-one-out errors (…, n, f) of the best of a grid, for standardised inputs (n, M).

    Each of several tables of targets gets its own best.
    """
    lengths, targets = squares(inputs), targets - targets.mean(-2, keepdims=True)
    distances = (lengths[:, None] + lengths - 2 * inputs @ inputs.T) / inputs.shape[1]
    values, vectors = np.linalg.eigh(np.exp(-GAMMAS[:, None, None] * distances))
    shrink = 1 / (values.clip(0) + RIDGES[:, None, None])[..., None]  # (ridges, gammas, n, 1)
    weights = vectors @ (shrink * (vectors.swapaxes(1, 2) @ targets[..., None, None, :, :]))
    errors = (weights / (vectors**2 @ shrink)).reshape(*targets.shape[:-2], -1, *targets.shape[-2:])
    best = np.log(np.abs(errors).mean(-2) + 1e-100).sum(-1).argmin(-1)
    return np.take_along_axis(errors, best[..., None, None, None], -3)[..., 0, :, :]
