"""Judges a challenger against the champion, and a context's rows against each other."""

from __future__ import annotations

import numpy as np

from evokm_node.arrays import Array, spaced, squares
from evokm_node.learning.constants import (
    ABSORBED,
    CLEARLY,
    CORNER,
    MIN_ROWS,
    MOST_HELD,
    NORMAL,
    STEP,
)
from evokm_node.learning.events import Rule
from evokm_node.machines.coding import difference
from evokm_node.machines.model import Model


def error(model: Model, x: Array, y: Array, variance: Array) -> float:
    """The mean squared error over each output's `variance`, or the share of wrong classes."""
    predicted = model.outputs.decode(model.scores(model.inputs.encode(x)))[0]
    channels = model.outputs.channels
    squared = difference(channels, predicted, y) ** 2 / variance
    loss = np.where([bool(channel.classes) for channel in channels], predicted != y, squared)
    return float(np.nan_to_num(loss.mean(), nan=np.inf))


def rule(challenger: float | None, champion: float | None, corner: bool) -> Rule:
    """`corner` says that the challenger has a new kernel, from a few rows after a change."""
    if challenger is None or champion is None:
        return Rule.UNOPPOSED
    if challenger > champion:
        return Rule.WORSE
    return Rule.CORNER if corner and challenger > CLEARLY * champion else Rule.BETTER


def contradiction(model: Model, z: Array, targets: Array) -> tuple[int, Array] | None:
    """Where the rows that it was fitted on change, if they do, and by what factor (f,) they err.

    A change that comes in new territory, or to a young model, is learned without an alarm. It
    shows afterwards: as a step in the residuals, or as like inputs with unlike outputs.
    """
    if model.outputs.is_class.any() or len(z) < 3 * STEP:
        return None
    residuals = (targets - model.scores(z)) / (targets.std(0) + 1e-100)
    return _step(residuals) or _disagreement(z, residuals)


def _step(residuals: Array) -> tuple[int, Array] | None:
    n = len(residuals)
    if n < CORNER:  # fewer correlated errors can look like a step by chance
        return None
    usual = np.median(np.abs(residuals), axis=0) + 1e-100
    errors = np.clip(residuals / usual, -(NORMAL**2), NORMAL**2)
    errors -= errors.mean(0)
    before = np.arange(1, n)[:, None]
    shares = errors.cumsum(0)[:-1] ** 2 / (before * (n - before)) / (errors.var(0) + 1e-12)
    first, column = np.unravel_index(shares.argmax(), shares.shape)
    if shares[first, column] < CLEARLY or not 2 * STEP <= first <= n - MOST_HELD:
        return None
    return int(first) + 1, (1 - np.minimum(shares[first], 0.99)) ** -0.5


def _disagreement(z: Array, residuals: Array) -> tuple[int, Array] | None:
    """For each split, compares each row with its nearest across it and on its own side."""
    rows = spaced(len(z), CORNER)
    z, residuals, n = z[rows], residuals[rows], len(rows)
    distances = squares(z)[:, None] + squares(z) - 2 * z @ z.T
    distances[np.abs(np.arange(n) - np.arange(n)[:, None]) < MIN_ROWS] = np.inf  # alike in noise

    def nearest(ours: slice, theirs: slice) -> Array:
        """The mean squared difference in the inputs, then in each residual."""
        among = distances[ours, theirs]
        differences = (residuals[ours] - residuals[theirs][among.argmin(1)]) ** 2
        return np.append(among.min(1).mean(), differences.mean(0))

    found = []
    for first in np.unique(np.linspace(STEP, n - STEP, STEP).astype(int)):
        old, new = slice(first), slice(first, n)
        across = nearest(old, new) + nearest(new, old)
        ratios = across / (nearest(old, old) + nearest(new, new) + 1e-100)
        ratios[1:] *= across[1:] > 2 * ABSORBED  # smaller differences may be the noise's own drift
        if CLEARLY * ratios[0] < 1 < CLEARLY**2 * ratios[1:].max():
            found.append((ratios[1:].max(), int(rows[first]), np.sqrt(ratios[1:])))
    return max(found, key=lambda one: one[0])[1:] if found else None
