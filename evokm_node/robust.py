"""The weights of iteratively reweighted least squares, and a scale that outliers cannot inflate.

The weight function is that of the weighted LS-SVM (Suykens, De Brabanter, Lukas and Vandewalle,
2002). It is flat and then redescends, so rows without outliers get plain least squares.
"""

from __future__ import annotations

import numpy as np

from evokm_node.arrays import Array

MAD = 0.6745  # the median of |e| for normal errors e with a deviation of 1
# In deviations. The paper has 2.5 and 3, but a robot's honest errors have heavier tails than noise.
TRUSTED, REJECTED = 4.0, 5.0


def scale(residuals: Array) -> Array:
    """Each column's deviation about 0, from its median absolute value: (n, …) to (…)."""
    return np.asarray(np.median(np.abs(residuals), axis=0) / MAD + 1e-100)


def weighted_scale(residuals: Array, counts: Array) -> Array:
    """Likewise from a weighted median, for residuals that count so much: both (n, f), to (f,)."""
    order = np.abs(residuals).argsort(0)
    below = np.take_along_axis(counts, order, 0).cumsum(0)
    columns = np.arange(residuals.shape[1])
    middle = order[(below < below[-1] / 2).sum(0), columns]
    return np.asarray(np.abs(residuals[middle, columns]) / MAD + 1e-100)


def weights(deviations: Array, trusted: float = TRUSTED, rejected: float = REJECTED) -> Array:
    """For residuals over their scale: 1 up to `trusted`, then linearly down to 0 at `rejected`."""
    return np.asarray(np.clip((rejected - np.abs(deviations)) / (rejected - trusted), 0.0, 1.0))
