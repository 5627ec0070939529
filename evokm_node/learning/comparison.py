"""Judges a challenger against the champion, and a context's rows against each other."""

from __future__ import annotations

import numpy as np

from evokm_node.arrays import Array
from evokm_node.learning.constants import CLEARLY, CORNER, MOST_HELD, NORMAL, STEP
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


def step(model: Model, z: Array, targets: Array) -> tuple[int, Array] | None:
    """Where the rows that it was fitted on change, if they do, and by what factor (f,) they err.

    A change that comes in new territory, or to a young model, is learned without an alarm. It
    shows afterwards, as a step in the residuals.
    """
    n = len(z)
    if model.outputs.is_class.any() or n < CORNER:  # fewer errors can look like a step by chance
        return None
    residuals = targets - model.scores(z)
    usual = np.median(np.abs(residuals), axis=0) + 1e-100
    errors = np.clip(residuals / usual, -(NORMAL**2), NORMAL**2)
    errors -= errors.mean(0)
    before = np.arange(1, n)[:, None]
    shares = errors.cumsum(0)[:-1] ** 2 / (before * (n - before)) / (errors.var(0) + 1e-12)
    first, column = np.unravel_index(shares.argmax(), shares.shape)
    if shares[first, column] < CLEARLY or not 2 * STEP <= first <= n - MOST_HELD:
        return None
    return int(first) + 1, (1 - np.minimum(shares[first], 0.99)) ** -0.5
