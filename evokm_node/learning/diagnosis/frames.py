"""The evidence for y = f(x) + B(x) δ + noise, with a Gaussian prior on δ of unknown size.

It is a Bayesian linear regression on a few frames, each of which is the mean of some rows. The
model's own doubt is a part of the noise, and is as smooth as its posterior says.
"""

from __future__ import annotations

import copy
from functools import cached_property
from typing import NamedTuple

import numpy as np

from evokm_node.arrays import Array, spaced
from evokm_node.cholesky import inverse_factor_anyway
from evokm_node.learning.constants import CALM, CORRELATION
from evokm_node.learning.diagnosis.noise import MISFIT, Density, ScoredRows
from evokm_node.learning.rows import Layout
from evokm_node.machines.model import Model
from evokm_node.regression import log_determinant

VALUES, FRAMES, EACH = 200, 32, 4  # the most that are weighed, the most frames, and a frame's rows
LEFT = 0.03  # of an error: what even its true cause leaves unexplained, since no model is exact
SCALES = 10.0 ** np.arange(-3.5, 4.1, 0.5)  # of a prior's deviation
USUAL = np.minimum(1, 10.0**0.5 / SCALES)  # their prior. No error is too large to be explained.


class HypothesisFit(NamedTuple):
    evidence: float  # a logarithm, on one scale for all fits to the same frames
    scale: float  # the likeliest
    residuals: Array  # (N,): of the frames, which it has had to explain
    covariance: Array | float  # (N, N): that it adds to theirs
    mean: Array = np.empty(0)  # of δ, where the columns were given
    root: Array = np.empty((0, 0))


class Frames:
    """`table` has the rows' clock, their seconds of motion, and then the rows.

    The `edges` on the clock divide it into parts, of which the first leads in to an error.
    """

    def __init__(
        self, model: Model, layout: Layout, noise: Density, table: Array, edges: list[float]
    ) -> None:
        self.model, self.layout, self.noise = model, layout, noise
        lead, *parts = np.split(np.arange(len(table)), np.searchsorted(table[:, 0], edges))
        seconds, outputs = np.ptp(table[:, 0]), len(model.outputs.owner)
        count = int(np.clip(VALUES // outputs, 8, max(FRAMES, seconds / CORRELATION)))
        sizes = np.sqrt([len(part) for part in parts])
        shares = [1 + count // 8, *np.ceil(0.85 * count * sizes / sizes.sum()).astype(int)]
        pairs = zip([lead, *parts], shares, strict=True)
        frames = [frame for part, share in pairs for frame in _framed(part, share, table[:, 0])]
        self._frame = np.repeat(np.arange(len(frames)), [*map(len, frames)])
        self._mean = np.eye(len(frames))[:, self._frame] / np.c_[[*map(len, frames)]]
        table = table[np.concatenate(frames)]
        self.clock, self.rows, self.x = table[:, 0], table[:, 2:], layout.x(table[:, 2:])
        self.scored, self.erring = ScoredRows.by(model, layout, self.rows), self.clock >= edges[0]
        self.sizes = np.sqrt((self.scored.z[self.erring] ** 2).mean(0)) / noise.scale
        self.novelty = float(self.scored.novel[self.erring].any(1).mean())
        self.columns = np.argsort(-self.sizes)[:FRAMES]  # the most erring first
        share = LEFT / 3 if model.kinematics else LEFT  # a chain is more exact than the others
        left = share**2 * (self.scored.residuals[self.erring] ** 2).mean(0) * self.erring[:, None]
        doubt = MISFIT * (self.scored.variance - model.noise[0])
        self._std = np.sqrt(model.noise[0] + self.scored.sticking + doubt + left + 1e-100)
        self._noise = noise.covariance(self._mean, table[:, 1], self.columns)
        self.doubt = self.doubt_of(model, np.ones(len(table)))
        self._use(self.framed(self.scored.residuals[..., None])[:, 0], self._noise + self.doubt)

    def _use(self, residuals: Array, covariance: Array) -> Frames:
        self._residuals, self.covariance = residuals, covariance
        self._whitener = inverse_factor_anyway(covariance)
        return self

    def given(self, fit: HypothesisFit) -> Frames:
        """For a further explanation, beside this one."""
        return copy.copy(self)._use(fit.residuals, self.covariance + fit.covariance)

    def under(self, other: Model, share: Array) -> Frames:
        """With the doubt of another model where its share (n,) is 1."""
        doubt = self.doubt_of(self.model, 1 - share) + self.doubt_of(other, share)
        return copy.copy(self)._use(self._residuals, self._noise + doubt)

    def doubt_of(self, model: Model, share: Array) -> Array:
        z, unit = model.inputs.encode(self.x), model.outputs.scale / self.model.outputs.scale
        share = share / np.where(self.scored.novel.any(1), 1, max(1, model.doubt) ** 0.5)
        own = {c: h for h in model.heads for c in h.columns.tolist() if c in self.columns}
        each = {head: head.machine.covariance(z) for head in {*own.values()}}
        gram = self.gram(
            {c: each[h] * model.noise[1, c] * unit[c] ** 2 for c, h in own.items()}, share
        )
        if model.kinematics:
            sizes = np.outer(share, np.sqrt(model.noise[1]) * unit)[..., None]
            root = self.framed(model.kinematics.spread(z)[1] * sizes)
            gram += root @ root.T
        return gram

    @cached_property
    def courses(self) -> Array:
        """(rows, m): functions of time whose sum is a smooth course (Matérn's, with ν = 3/2)."""
        times = self._mean @ self.clock
        apart = 3**0.5 * np.abs(times - times[:, None]) / CORRELATION
        values, vectors = np.linalg.eigh((1 + apart) * np.exp(-apart) + 1)
        return np.asarray((vectors * np.sqrt(values.clip(0)))[self._frame][:, values > 1e-3])

    def framed(self, columns: Array) -> Array:
        """(N, k) for N frames × outputs, from (rows, f, k) in the outputs' standardised units."""
        own = (columns / self._std[..., None])[:, self.columns]
        return np.asarray(self._mean @ own.reshape(len(own), -1)).reshape(-1, own.shape[2])

    def gram(self, covariances: dict[int, Array], share: Array) -> Array:
        """(N, N), for outputs that are independent, and each have this covariance over the rows."""
        gram = np.zeros((len(self._mean), len(self.columns)) * 2)
        for place, c in enumerate(self.columns.tolist()):
            mean = self._mean * (share / self._std[:, c])
            gram[:, place, :, place] = mean @ covariances[c] @ mean.T
        return gram.reshape(gram[..., 0, 0].size, -1)

    def plain(self, effect: Array) -> HypothesisFit:
        """For an effect (rows, f) with no free parameter."""
        residuals = self._residuals - self.framed(effect[..., None])[:, 0]
        none = np.zeros(1)
        return HypothesisFit(
            *self._integrated(none, none, self._whitener @ residuals)[:2], residuals, 0.0
        )

    def fit(self, columns: Array, effect: Array | None = None) -> HypothesisFit:
        """For B (rows, f, k), scaled so that δ is at most a few times 1, beside a known effect."""
        residuals = self._residuals if effect is None else self.plain(effect).residuals
        b, r = self._whitener @ (framed := self.framed(columns)), self._whitener @ residuals
        values, vectors = np.linalg.eigh(b.T @ b)
        moments = vectors.T @ (b.T @ r)
        evidence, scale, left = self._integrated(values, moments**2, r)
        shrink = 1 / (values.clip(0) + scale**-2)
        delta = vectors @ (shrink * moments), vectors * np.sqrt(left * shrink)
        return HypothesisFit(evidence, scale, residuals, scale**2 * framed @ framed.T, *delta)

    def fit_gram(
        self, gram: Array, odds: Array = USUAL, effect: Array | None = None
    ) -> HypothesisFit:
        """For B Bᵀ, and these prior odds of its `SCALES`, beside a known effect."""
        residuals = self._residuals if effect is None else self.plain(effect).residuals
        values, vectors = np.linalg.eigh(self._whitener @ gram @ self._whitener.T)
        r = self._whitener @ residuals
        evidence, scale, _ = self._integrated(
            values, values.clip(0) * (vectors.T @ r) ** 2, r, odds
        )
        return HypothesisFit(evidence, scale, residuals, scale**2 * gram)

    def _integrated(
        self, values: Array, squares: Array, r: Array, odds: Array = USUAL
    ) -> tuple[float, float, float]:
        """The evidence, the likeliest scale, and the noise's variance under that."""
        growth = 1 + np.outer(SCALES**2, values.clip(0))
        left = np.maximum(r @ r - SCALES**2 * (squares / growth).sum(1), 0)
        volume = np.log(growth).sum(1) + log_determinant(self._whitener)
        each = self.noise.log(left, len(r)) - volume / 2 + np.log(odds / odds.sum())
        best = int(each.argmax())
        return float(np.logaddexp.reduce(each)), float(SCALES[best]), max(1.0, left[best] / len(r))


def _framed(rows: Array, count: int, clock: Array) -> list[Array]:
    """Up to so many frames. Each is brief, since a mean over a whole move would cancel out."""
    each = 1 if (np.diff(clock[rows]) > CALM).all() else 2
    parts = np.array_split(rows, min(count, -(-len(rows) // each))) if len(rows) else []
    brief = (part[clock[part] >= clock[part[-1]] - CALM] for part in parts)
    return [part[spaced(len(part), EACH)] for part in brief]
