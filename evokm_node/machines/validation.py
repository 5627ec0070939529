"""Cross-validation without refitting: one eigendecomposition serves every C and every output.

`folds` lists each fold's held-out rows; None means leave-one-out. The result holds the
predictions for the folds' rows, in the folds' order: (rows, values of C, outputs).
"""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from evokm_node.arrays import Array, squares
from evokm_node.cholesky import finite, inverse_factor, inverse_factor_anyway
from evokm_node.kernels.base import Kernel
from evokm_node.machines.linalg import gram
from evokm_node.machines.lssvm import Basis

Folds = Sequence[Array] | None


class Ridge:
    """One basis and one C on the rows x, for fits to many subsets of them."""

    def __init__(self, basis: Basis, C: float, x: Array) -> None:
        design = basis(x)
        self.outside = C * basis.unexplained(x, design)  # (n,): the leverage that no fit removes
        self._features = design @ basis.lift()
        self._penalty = np.diag(np.append(np.full(len(basis), 1 / C), 0.0))

    def assess(self, y: Array, learned: Array, asked: Array) -> tuple[Array, Array]:
        """What `fit_reduced` on the rows `learned` would say of the rows `asked`."""
        features = self._features[learned]
        inverse = inverse_factor_anyway(finite(features.T @ features + self._penalty))
        spread = self._features[asked] @ inverse.T
        predicted = spread @ (inverse @ (features.T @ y[learned]))
        return finite(predicted), squares(spread) + self.outside[asked]


def validate_full(kernel: Kernel, Cs: Array, x: Array, y: Array, folds: Folds) -> Array:
    """With H the leading block of D⁻¹ (equation 2.44), a fold's residuals are H_ff⁻¹ α_f.

    For folds of one row, that is equation 2.45.
    """
    k = gram(kernel, x)
    if len(Cs) > 1:
        values, vectors = np.linalg.eigh(k)
        halves = (vectors / np.sqrt(np.maximum(values, 0) + 1 / C) for C in Cs)
    else:
        halves = (inverse_factor(k + np.eye(len(x)) / C).T for C in Cs)
    predictions = []
    for half in halves:  # (K + I/C)⁻¹ = half halfᵀ
        ones = half.sum(0)
        half -= np.outer(half @ ones, ones / (ones @ ones))  # now H = half halfᵀ
        alpha = half @ (half.T @ y)
        if folds is None:
            predictions.append(y - alpha / (half**2).sum(1, keepdims=True))
        else:
            blocks = ((fold, half[fold]) for fold in folds)
            predictions.append(
                np.concatenate([y[f] - np.linalg.solve(h @ h.T, alpha[f]) for f, h in blocks])
            )
    return np.stack(predictions, axis=1)


def validate_reduced(
    kernel: Kernel, Cs: Array, x: Array, y: Array, folds: Folds, centres: Array
) -> Array:
    """The sums over all rows are formed once, and each fold's share is subtracted."""
    features = finite(Basis(kernel, centres).whitened(x))
    features -= features.mean(0)
    level = y.mean(0)
    y = y - level
    normal, moment = features.T @ features, features.T @ y
    if folds is None:
        values, vectors = np.linalg.eigh(normal)
        rotated = features @ vectors
        shrink = 1 / (np.maximum(values, 0)[:, None] + 1 / Cs)  # (m, values of C)
        hat = rotated**2 @ shrink + 1 / len(x)
        residuals = y[:, None] - _path(rotated, shrink, vectors.T @ moment)
        return np.asarray(level + y[:, None] - residuals / (1 - hat)[:, :, None])
    predictions = []
    for fold in folds:
        held, held_y, rest = features[fold], y[fold], len(x) - len(fold)
        # Centring on the other rows' means solves for the bias.
        mean, mean_y = -held.sum(0) / rest, -held_y.sum(0) / rest
        own = normal - held.T @ held - rest * np.outer(mean, mean)
        own_moment = moment - held.T @ held_y - rest * np.outer(mean, mean_y)
        if len(Cs) > 1:
            values, vectors = np.linalg.eigh(own)
            shrink = 1 / (np.maximum(values, 0)[:, None] + 1 / Cs)
            path = _path((held - mean) @ vectors, shrink, vectors.T @ own_moment)
        else:
            weights = np.linalg.solve(own + np.eye(len(own)) / Cs[0], own_moment)
            path = ((held - mean) @ weights)[:, None]
        predictions.append(path + (mean_y + level))
    return np.concatenate(predictions)


def _path(rotated: Array, shrink: Array, moment: Array) -> Array:
    """Ridge predictions for every C, from features and moments in the eigenvectors' basis."""
    weights = shrink[:, :, None] * moment[:, None, :]
    flat = rotated @ weights.reshape(len(weights), -1)
    return np.asarray(flat.reshape(len(rotated), *weights.shape[1:]))
