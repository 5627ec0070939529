"""Bayesian linear regression, with weights that all outputs share and weights of each one's own.

    y_j = X v_j + S_j u + noise

The noise and the priors of u and of each v_j are standard normal, so a caller scales its rows and
columns first. The outputs of one group have the same features X. Given u the outputs are
independent, so each one's own weights are eliminated first (a Schur complement).
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from evokm_node.arrays import Array
from evokm_node.cholesky import finite, inverse_factor_anyway


class Conditional(NamedTuple):
    """The posterior of the m own weights of a group's p outputs."""

    mean: Array  # (…, m, p)
    root: Array  # (…, m, m): given u, each v_j has the covariance root rootᵀ
    pull: Array  # (…, m, p, s): how far v_j falls as u rises


class Posterior(NamedTuple):
    mean: Array  # (s,): of u
    root: Array  # (s, s): its covariance is root rootᵀ
    groups: list[Conditional]
    misfit: float  # the sum of the squared residuals and the squared weights
    volume: float  # the log determinant of the precision. With `misfit`, it is −2 log evidence.


def solve(grams: Sequence[Array], shared: int, outputs: Sequence[int] = ()) -> Posterior:
    """From each group's TᵀT, for the table T = [X, S₁, y₁, …, S_p, y_p] of its rows.

    `outputs` is each group's p, by default 1. Groups of one shape may be given as one stack.
    """
    s, volume, eliminated = shared, 0.0, []
    normal = np.diag(np.append(np.ones(s), 0))
    for gram, p in zip(grams, outputs or [1] * len(grams), strict=True):
        m = finite(gram).shape[-1] - p * (s + 1)
        inverse = inverse_factor_anyway(gram[..., :m, :m] + np.eye(m))
        cross = inverse @ gram[..., :m, m:]
        flat = cross.reshape(-1, s + 1)
        normal += np.einsum("gjajb->ab", gram[..., m:, m:].reshape(-1, p, s + 1, p, s + 1))
        normal -= flat.T @ flat
        volume += p * log_determinant(inverse)
        root = inverse.swapaxes(-1, -2)
        eliminated.append((root, (root @ cross).reshape(*cross.shape[:-1], p, s + 1)))
    inverse = inverse_factor_anyway(normal[:s, :s])
    mean = inverse.T @ (inverse @ normal[:s, s])
    groups = [Conditional(v @ np.append(-mean, 1), root, v[..., :s]) for root, v in eliminated]
    misfit = float(normal[s, s] - mean @ normal[:s, s])
    return Posterior(mean, inverse.T, groups, misfit, volume + log_determinant(inverse))


def log_determinant(inverse_factor: Array) -> float:
    """Of a matrix with this inverse Cholesky factor, or the sum for a stack."""
    return float(-2 * np.log(np.einsum("...ii->...i", inverse_factor)).sum())


def update(
    roots: Sequence[Array], designs: Sequence[Array], errors: Sequence[Array], shared: int
) -> list[tuple[Array, Array]]:
    """Recursive least squares in Andrews' square-root form, in which no variance turns negative.

    Each group's weights are their mean + root [u; v], for standard normal u (s,) and v. New rows
    have these designs (n, m) and these errors (n, p) under the mean. A group that shares weights
    has one output. It returns each group's step of the mean (m, p), and its new root.
    """
    s, identity, parts, gram = shared, np.eye(len(errors[0])), [], np.zeros((shared + 1,) * 2)
    for root, design, error in zip(roots, designs, errors, strict=True):
        spread = design @ root
        factor = np.linalg.cholesky(identity + spread[:, s:] @ spread[:, s:].T)
        inverse, damped = np.linalg.inv(np.stack([factor, factor + identity]))
        white, error = inverse @ spread, inverse @ error
        about_u = np.hstack([white[:, :s], error[:, :1]])
        gram += about_u.T @ about_u
        gain = root[:, s:] @ white[:, s:].T
        loss = gain @ np.hstack([white[:, :s], damped @ spread[:, s:]])
        parts.append((gain @ error, np.subtract(root, loss, out=loss)))
    if s:
        u = solve([gram], s)
        for step, root in parts:
            step += root[:, :s] @ u.mean[:, None]
            root[:, :s] = root[:, :s] @ u.root
    return parts
