"""Judges two sets of hyperparameters on the same archive, with whole stretches left out."""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np

from evokm_node.arrays import Array
from evokm_node.learning.events import Rule
from evokm_node.learning.refit import Refit

FOLDS, STRETCH = 5, 2.0  # and the most seconds of one stretch
CHANCE = 1.0  # standard errors by which a challenger must win
TIE = 1.25  # times the champion's error, that a body may have, since it holds far from its rows


@dataclass(frozen=True)
class Comparison:
    """Errors are over each output's variance."""

    challenger: float
    champion: float
    lead: float = math.inf  # of the challenger, in standard errors
    gains_body: bool = False  # only the challenger has a body

    @classmethod
    def of(cls, ours: Array, theirs: Array, gains_body: bool = False) -> Comparison:
        """A paired t statistic on the logarithms of each stretch's losses."""
        logs = np.log([ours + 1e-100, theirs + 1e-100])
        gains, errors = logs[1] - logs[0], np.exp(logs.mean(1)).tolist()
        lead = gains.mean() / np.sqrt(gains.var() / max(1, len(gains) - 1) + 1e-100)
        return cls(errors[0], errors[1], float(lead), gains_body)

    @property
    def rule(self) -> Rule:
        if self.challenger <= self.champion and self.lead >= CHANCE:
            return Rule.BETTER
        if self.gains_body and self.challenger <= TIE * self.champion:
            return Rule.BODY
        return Rule.CHANCE if self.challenger <= self.champion else Rule.WORSE


def stretches(clock: Array) -> Array:
    """(n,): the stretch that each row is in. Rows that were evicted or at rest leave no gap."""
    seconds = np.abs(np.diff(clock, prepend=clock[0])).clip(0, STRETCH / 10).cumsum()
    return np.asarray(seconds // min(STRETCH, seconds[-1] / (2 * FOLDS) + 1e-9)).astype(int)


def held_out_errors(fit: Refit, stretch: Array, unit: Array) -> Array:
    """Each row's squared errors (n, f), under a fit without its stretch. `unit` scales them."""
    rows, squared = fit.kept, np.zeros((len(stretch), len(unit)))
    for fold in range(FOLDS):
        fit.keep(rows & ~(out := stretch % FOLDS == fold))
        squared[out] = (fit.residuals(weighted=False)[out] * unit) ** 2
    return squared


def losses(squared: Array, stretch: Array) -> Array:
    """Each stretch's. It is a geometric mean, so that all outputs count alike."""
    index = np.unique(stretch, return_inverse=True)[1]
    means = [np.bincount(index, own) / np.bincount(index) for own in squared.T]
    return np.asarray(np.exp(np.log(np.add(means, 1e-100)).mean(0)))
