"""Judges a challenger against the champion, and a context's rows against each other."""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np

from evokm_node.arrays import Array
from evokm_node.learning.constants import CLEAR_RATIO, CORNER_ROWS, CORRELATION, NORMAL, STEP
from evokm_node.learning.events import Rule
from evokm_node.learning.retuning.anchors import KEEP
from evokm_node.machines.coding import difference
from evokm_node.machines.model import Model

CHANCE, STRETCHES = 2.0, 8  # standard errors by which a challenger must win, over so many at least


@dataclass(frozen=True)
class Comparison:
    """Errors are those on the held rows, over each output's variance."""

    challenger: float
    champion: float
    lead: float = math.inf  # of the challenger, in standard errors
    harm: float = 0.0  # the error that it would add in the worst region, over the most it may
    gains_body: bool = False  # the search was asked for, and only the challenger has a body

    @classmethod
    def of(cls, ours: Array, theirs: Array, seconds: float, harm: float = 0.0) -> Comparison:
        """From the challenger's and the champion's losses (n,) on so many seconds of rows."""
        return cls(float(ours.mean()), float(theirs.mean()), _lead(ours, theirs, seconds), harm)

    def rule(self, corner: bool) -> Rule:
        """`corner` says that the challenger has a new kernel, from a few rows after a change."""
        halves = self.challenger <= CLEAR_RATIO * self.champion
        leads = self.lead >= CHANCE and self.challenger <= self.champion
        # Nothing beats a champion that is at the noise, so a body need only not spoil these rows.
        most = (1 + KEEP if self.gains_body else 1) * self.champion
        verdicts = (
            (Rule.WORSE, self.challenger > most),
            (Rule.CORNER, corner and not halves),
            (Rule.SPOILS, not self.harm <= 1),
            (Rule.BODY if self.gains_body else Rule.CHANCE, not (leads or halves)),
        )
        return next((rule for rule, holds in verdicts if holds), Rule.BETTER)


def losses(model: Model, x: Array, y: Array, variance: Array) -> Array:
    """(n,): squared errors over each output's `variance`, or the share of wrong classes."""
    predicted = model.outputs.decode(model.scores(model.inputs.encode(x)))[0]
    channels = model.outputs.channels
    squared = difference(channels, predicted, y) ** 2 / variance
    loss = np.where([bool(channel.classes) for channel in channels], predicted != y, squared)
    return np.asarray(np.nan_to_num(loss.mean(1), nan=np.inf))


def _lead(challenger: Array, champion: Array, seconds: float) -> float:
    """A paired t statistic on the logarithms of batch means, since neighbours' losses are alike."""
    count = min(len(champion), max(STRETCHES, int(seconds / CORRELATION)))
    ours, theirs = (
        np.array([part.mean() for part in np.array_split(own, count)]) + champion.mean() / 100
        for own in (challenger, champion)
    )
    gains = np.log((theirs + 1e-100) / (ours + 1e-100))
    return float(gains.mean() / np.sqrt(gains.var() / max(1, count - 1) + 1e-100))


def step(model: Model, z: Array, targets: Array) -> tuple[int, Array] | None:
    """Where the rows that it was fitted on change, if they do, and by what factor (f,) they err.

    A change that comes in new territory, or to a young model, is learned without an alarm. It
    shows afterwards, as a step in the residuals.
    """
    n = len(z)
    if model.outputs.is_class.any() or n < CORNER_ROWS:  # fewer may show a step by chance
        return None
    residuals = targets - model.scores(z)
    usual = np.median(np.abs(residuals), axis=0) + 1e-100
    bound = np.sqrt(2 * model.sticking(z))  # a standing joint's friction may be anything up to it
    residuals -= residuals.clip(-bound, bound)
    errors = np.clip(residuals / usual, -(NORMAL**2), NORMAL**2)
    errors -= errors.mean(0)
    before = np.arange(1, n)[:, None]
    shares = errors.cumsum(0)[:-1] ** 2 / (before * (n - before)) / (errors.var(0) + 1e-12)
    first, column = np.unravel_index(shares.argmax(), shares.shape)
    if shares[first, column] < CLEAR_RATIO or not 2 * STEP <= first <= n - CORNER_ROWS // 2:
        return None
    return int(first) + 1, (1 - np.minimum(shares[first], 0.99)) ** -0.5
