"""The factorisations that both machines share."""

from __future__ import annotations

import numpy as np

from evokm_node.arrays import Array
from evokm_node.cholesky import finite, inverse_factor
from evokm_node.kernels.base import Kernel

JITTER = 1e-10  # of the mean diagonal; lets duplicate centres through


def gram(kernel: Kernel, x: Array) -> Array:
    """K (n, n). If it is indefinite, its least eigenvalue is taken off the diagonal (Igel)."""
    k = finite(kernel(x, x))
    if not kernel.definite:
        k[np.diag_indices_from(k)] -= min(0.0, np.linalg.eigvalsh(k)[0])
    return k


def whitener(kernel: Kernel, centres: Array) -> Array:
    """L⁻¹ for K_mm = L Lᵀ.

    In the features L⁻¹ k(centres, x), equation 2.43 is plain ridge regression, which is free of
    the ill-conditioning of section 6.2.2.
    """
    k = gram(kernel, centres)
    return inverse_factor(k + (JITTER * np.trace(k) / len(k) + 1e-150) * np.eye(len(k)))


def choose_centres(kernel: Kernel, x: Array, most: int, tolerance: float, least: int = 1) -> Array:
    """Indices of the rows that span the others best, by pivoted Cholesky factorisation.

    Stops after `least` once no row has more than `tolerance` of k(x, x) left unexplained.
    """
    left = finite(np.abs(kernel.diag(x)))
    floor = 10 * JITTER * left.mean()
    factor = np.empty((min(most, len(x)), len(x)))
    column, chosen = kernel.bind(x), [int(left.argmax())]
    for step in range(len(factor) - 1):
        pivot = chosen[-1]
        factor[step] = column(x[pivot]) - factor[:step, pivot] @ factor[:step]
        factor[step] /= np.sqrt(left[pivot] + 1e-300)
        left -= factor[step] ** 2
        left[pivot] = 0
        if not left.max() > (max(floor, tolerance) if len(chosen) >= least else floor):
            break
        chosen.append(int(left.argmax()))
    return np.array(chosen)
