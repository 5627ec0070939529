"""Inverse Cholesky factors of one matrix or a stack of them, with a named failure."""

from __future__ import annotations

import contextlib

import numpy as np

from evokm_node.arrays import Array
from evokm_node.errors import NumericalError

ROUNDING = 1e-12  # of each diagonal entry; more than forming the matrix can have lost


def finite(values: Array) -> Array:
    if not np.isfinite(values).all():
        raise NumericalError("the kernel or the solution overflowed")
    return values


def inverse_factor(matrix: Array) -> Array:
    """L⁻¹ for the Cholesky factor L of a positive definite matrix."""
    try:
        return invert_lower(np.linalg.cholesky(matrix))
    except np.linalg.LinAlgError:
        raise NumericalError("the system is singular: try a smaller C") from None


def inverse_factor_anyway(matrix: Array) -> Array:
    """For a matrix that is positive definite in theory, where rounding may have swamped 1/C."""
    try:
        return inverse_factor(matrix)
    except NumericalError:
        eye = np.eye(matrix.shape[-1])
    with contextlib.suppress(NumericalError):
        return inverse_factor(matrix := matrix * (1 + ROUNDING * eye))
    # A difference of large terms has lost more, and its most negative eigenvalue shows how much.
    lost = np.abs(np.linalg.eigvalsh(finite(matrix))[..., :1, None])
    return inverse_factor(matrix + 2 * lost * eye)


def invert_lower(lower: Array) -> Array:
    """By halves, in matrix products. SciPy's routine would hold the GIL against other threads."""
    half = lower.shape[-1] // 2
    if half < 16:
        return np.linalg.inv(lower)
    inverse = np.zeros_like(lower)
    inverse[..., :half, :half] = top = invert_lower(lower[..., :half, :half])
    inverse[..., half:, half:] = bottom = invert_lower(lower[..., half:, half:])
    inverse[..., half:, :half] = -bottom @ (lower[..., half:, :half] @ top)
    return inverse
