"""The one model of the residuals: white plus AR(1) in time, with Student's t for its tails.

Residuals are first divided by the model's own deviation at their row, which gives z.
"""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from evokm_node.arrays import Array
from evokm_node.kernels.physics import Chain
from evokm_node.learning.constants import CORRELATION, EVIDENCE, MEMORY, NORMAL
from evokm_node.learning.rows import Layout, Table
from evokm_node.machines.model import Model

if TYPE_CHECKING:
    from evokm_node.learning.diagnosis.innovations import Innovations

FREEDOM = 30.0  # of the t, once as many seconds have been seen
OWN_LEVERAGE = 1 / 6  # that of a model's own rows, as a share of the most that is familiar
OUTSIDE = (0.1, 1.0)  # of an input's range: so far beyond it the variance doubles, or a chain's
MISFIT = 0.1  # of the variance: so much may be the model's error, whatever the rows have shown
TESTED, NOVEL = 2.0, 1 / 8  # seconds of rows that test a model, and what a novel second counts
SIZES = 3.0 ** np.arange(1, 8)  # that an unexplained error may have, over the noise


@dataclass(frozen=True, eq=False)
class ScoredRows(Table):
    """Rows, with a model's errors on each of its f output columns. All are standardised."""

    scores: Array  # (n, f)
    residuals: Array  # (n, f): measured minus predicted
    variance: Array  # (n, f): as the model was fitted
    sticking: Array  # (n, f): the further variance where a joint stands, from its dry friction
    std: Array  # (n, f): the widest plausible one, without that
    z: Array  # (n, f): the residuals beyond friction, over `std`
    novel: Array  # (n, f): the model has few rows like this one

    @classmethod
    def by(cls, model: Model, layout: Layout, rows: Array) -> ScoredRows:
        x = model.inputs.encode(layout.x(rows))
        scores, leverage = model.weigh(x)
        variance = model.noise[0] + model.noise[1] * leverage
        targets, sticking = model.outputs.encode(layout.y(rows)), model.sticking(x)
        # Noise has a known size. The model's doubt has not, least of all outside its range.
        usual = model.noise[0] + model.noise[1] * model.most_leverage(True) * OWN_LEVERAGE + 1e-100
        widest = variance + 2 * np.maximum(variance - usual, 0) ** 2 / usual
        mechanical = model.kinematics or model.heads[0].machine.basis.terms(Chain)
        (low, high), reach = model.box, OUTSIDE[bool(mechanical)]
        beyond = (np.maximum(low - x, x - high) / (high - low + 1e-9)).max(1, initial=0.0)
        std = np.sqrt(widest * (1 + (beyond[:, None] / reach) ** 2)).clip(1e-50, 1e50)
        # Sticking friction is bounded, and a class is right as long as its score has its sign.
        residuals, bound = targets - scores, np.sqrt(2 * sticking)
        wrong = np.where(model.outputs.is_class, -scores * (scores * targets < 0), residuals)
        z = np.nan_to_num((wrong - np.clip(wrong, -bound, bound)) / std, posinf=0, neginf=0)
        novel = (leverage > model.most_leverage(True)) | model.outside(x)[:, None]
        return cls(rows, scores, residuals, variance, sticking, std, z, novel)


@dataclass(frozen=True, eq=False)
class Noise:
    """Fading means over the rows that were learned."""

    rowwise: Array  # (f,): of z²
    slow: Array  # (f, f): of the products of the smoothed z
    widths: Array  # (f,): the factor on the model's variance that `std` is served with
    seconds: float = 0.0  # of rows that were predicted well, in places that the model knew
    weight: float = 1.0  # the seconds that the means rest on

    @classmethod
    def of(cls, columns: int, seconds: float = 0.0) -> Noise:
        return cls(np.ones(columns), np.eye(columns), np.ones(columns), seconds)

    @property
    def tested(self) -> bool:
        """Whether the model has predicted enough rows for its errors to mean something."""
        return self.seconds >= TESTED

    def updated(self, rows: Innovations) -> Noise:
        """Outliers are clipped (Huber)."""
        steps = rows.steps * rows.moving
        # Where friction may hide any error, a row says nothing, and the old means stand in for it.
        hidden = steps @ (1 - rows.telling)
        seconds, most = float(steps.sum()), (NORMAL + 1) * np.sqrt(self.rowwise.clip(1))
        z, smooth = np.clip([rows.z, rows.smooth], -most, most)

        def mean(old: Array, new: Array, memory: float) -> Array:
            past = min(self.weight, memory)
            return np.asarray((past * old + new) / (past + seconds))

        right = (np.abs(rows.z) < NORMAL).all(1)
        sizes = np.minimum(rows.sizes, (NORMAL + 1) ** 2 * self.widths) * rows.telling
        slow = (steps * smooth.T) @ smooth + np.sqrt(np.outer(hidden, hidden)) * self.slow
        return Noise(
            mean(self.rowwise, steps @ z**2 + hidden * self.rowwise, MEMORY),
            mean(self.slow, slow, MEMORY),
            mean(self.widths, steps @ sizes + hidden * self.widths, MEMORY / 4).clip(1 / 16, 100),
            self.seconds + float(steps @ (np.where(rows.novel, NOVEL, 1) * right)),
            self.weight + seconds,
        )

    def renewed(self) -> Noise:
        """For a model that has not the old one's errors: none is larger than its own variance."""
        shrink = self.rowwise.clip(1) ** -0.5
        rowwise, slow = self.rowwise * shrink**2, self.slow * np.outer(shrink, shrink)
        return Noise(rowwise, slow, np.ones(len(shrink)), self.seconds, min(self.weight, TESTED))

    def density(self, tolerance: float) -> Density:
        slow = self.slow + MISFIT * np.diag(self.rowwise.clip(1))
        white = np.maximum(self.rowwise - np.diag(self.slow), MISFIT)
        return Density(white * tolerance**2, slow * tolerance**2, min(FREEDOM, 2 + self.seconds))


class Density:
    """Of z where nothing has happened."""

    def __init__(self, white: Array, slow: Array, freedom: float) -> None:
        self.white, self.slow, self.freedom = white, slow, freedom
        self.scale = np.sqrt(white + np.diag(slow))  # (f,): of one row
        self._whitener = np.linalg.inv(np.linalg.cholesky(slow)).T
        self.limit = math.sqrt(freedom * math.expm1(2 * EVIDENCE / (freedom + 1)))  # of one z

    def log(self, squared: Array, count: int) -> Array:
        """For a squared Mahalanobis length in so many dimensions, up to a constant."""
        return np.asarray(-(self.freedom + count) / 2 * np.log1p(squared / self.freedom))

    def surprise(self, z: Array, smoothed: bool = True) -> Array:
        """(n,): the log Bayes factor of an error of any size and direction, against noise."""
        squared = ((z @ self._whitener if smoothed else z / self.scale) ** 2).sum(1)
        wider = self.log(squared[:, None] / SIZES**2, f := z.shape[1]) - f * np.log(SIZES)
        most = wider.max(1)
        return np.asarray(most + np.log(np.exp(wider.T - most).mean(0)) - self.log(squared, f))

    def rarity(self, smooth: Array) -> Array:
        """(n,): −log of the chance that noise is as large, by the F distribution's leading term."""
        ratio = ((smooth @ self._whitener) ** 2).sum(1) / self.freedom
        a, b = self.freedom / 2, len(self.slow) / 2
        beta = math.lgamma(a) + math.lgamma(b) - math.lgamma(a + b)
        tail = a * np.log1p(ratio) + (b - 1) * np.log1p(1 / (ratio + 1e-100)) + math.log(a) + beta
        return np.asarray(tail * (ratio > 4 * b / self.freedom))

    def covariance(self, mean: Array, times: Array, columns: Array) -> Array:
        """Of the frames `mean` (n, rows) @ z[:, columns], flattened, for rows at these times."""
        lasting = mean @ np.exp(-np.abs(times - times[:, None]) / CORRELATION) @ mean.T
        slow, white = self.slow[np.ix_(columns, columns)], np.diag(self.white[columns])
        return np.asarray(np.kron(lasting, slow) + np.kron(mean @ mean.T, white))


def neighbours(values: Array, before: int = 2) -> Array:
    """(n, f, 5): the five rows from so many before each, mirrored at both ends."""
    rows, last = np.abs(np.arange(len(values))[:, None] + np.arange(5) - before), len(values) - 1
    return np.asarray(values[(last - np.abs(last - rows)).clip(0)]).swapaxes(1, 2)


def medians(values: Array, before: int = 2) -> Array:
    """Of each row's `neighbours`. They pass over one or two false readings."""
    return np.sort(neighbours(values, before), axis=2)[..., 2]
