"""The evidence for y = f(x) + B(x) δ + noise, with a Gaussian prior on δ of unknown size.

It is a Bayesian linear regression on a few frames, each of which is the mean of some rows.
"""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from evokm_node.arrays import Array, spaced
from evokm_node.learning.constants import CALM, CORRELATION
from evokm_node.learning.diagnosis.noise import Density, Scored
from evokm_node.learning.rows import Layout
from evokm_node.machines.model import Model

VALUES, COLUMNS, EACH = 200, 32, 4  # the most that are weighed, of so many outputs; a frame's rows
FRAMES = 32  # the most, unless the rows cover more correlation times
LEFT = 0.03  # of an error: what even its true cause leaves unexplained, since no model is exact
SCALES = 10.0 ** np.arange(-3.5, 4.1, 0.5)  # of a prior's deviation
USUAL = 10.0**0.5  # up to which they are equally likely. No error is too large to be explained.


@dataclass(frozen=True, eq=False)
class Fit:
    evidence: float  # a logarithm, on one scale for all fits to the same frames
    scale: float  # the likeliest
    mean: Array  # of δ, where the features were given
    covariance: Array
    misfit: float = 1.0  # the variance that it leaves, over the noise's


class Frames:
    """Of rows with these clocks, which have erred within `during`. The others lead in and out."""

    def __init__(
        self, model: Model, layout: Layout, noise: Density, table: Array, during: slice
    ) -> None:
        """`table` has the rows' seconds, their seconds of motion, and then the rows."""
        self.model, self.layout, self.noise = model, layout, noise
        parts = np.split(np.arange(len(table)), [during.start, during.stop])
        count, most = int(np.clip(VALUES // len(model.outputs.owner), 8, FRAMES)), COLUMNS
        unlike = min(int(np.ptp(table[during, 0]) / CORRELATION), VALUES)
        if unlike > FRAMES:  # more frames tell more
            count, most = unlike, VALUES // unlike
        ends = [min(len(own), 1 + count // 8) for own in parts[::2]]
        shares = ends[0], count - sum(ends), ends[1]
        frames = [_framed(own, n, table[:, 0]) for own, n in zip(parts, shares, strict=True)]
        sizes = [len(frame) for own in frames for frame in own]
        picked = [np.concatenate([parts[0][:0], *own]) for own in frames]
        self._frame = np.repeat(np.arange(len(sizes)), sizes)
        self._mean = np.eye(len(sizes))[:, self._frame] / np.c_[sizes]
        self.part = np.repeat([-1, 0, 1], [*map(len, picked)])  # before, during or after the error
        table = table[np.concatenate(picked)]
        self.clock, self._motion, self.rows = table[:, 0], table[:, 1], table[:, 2:]
        self.scored, self.x = Scored.by(model, layout, self.rows), layout.x(self.rows)
        erring = self.scored[self.part == 0]
        self.sizes = np.sqrt((erring.z**2).mean(0)) / noise.scale
        self.columns = np.argsort(-self.sizes)[:most]  # the most erring first
        self.novel = bool(erring.novel[:, self.columns[0]].mean() > 0.5)
        self._left = LEFT**2 * (erring.residuals**2).mean(0) * (self.part == 0)[:, None]
        self.std = self.deviation(self.scored)
        covariance = noise.covariance(self._mean, self._motion, self.columns)
        self._whitener = np.linalg.inv(np.linalg.cholesky(covariance))

    def deviation(self, scored: Scored) -> Array:
        return np.asarray(np.sqrt(scored.std**2 + scored.sticking + self._left))

    @cached_property
    def courses(self) -> Array:
        """(rows, m): functions of time whose sum is a smooth course (Matérn's, with ν = 3/2)."""
        times = self._mean @ self.clock
        apart = 3**0.5 * np.abs(times - times[:, None]) / CORRELATION
        values, vectors = np.linalg.eigh((1 + apart) * np.exp(-apart) + 1)
        return np.asarray((vectors * np.sqrt(values.clip(0)))[self._frame][:, values > 1e-3])

    def framed(self, features: Array) -> Array:
        """(frames × columns, k), from (rows, f, k) in the outputs' standardised units."""
        own = (features / self.std[..., None])[:, self.columns]
        return np.asarray(self._mean @ own.reshape(len(own), -1)).reshape(-1, own.shape[2])

    def gram(self, features: list[Array], shared: int = 0) -> Array:
        """For each column's (rows, k), of which the first so many have weights in common."""
        own = [self._mean @ (features[c] / self.std[:, [c]]) for c in self.columns]
        gram = np.zeros((len(self._mean), len(own)) * 2)
        for place, part in enumerate(own):
            gram[:, place, :, place] = part[:, shared:] @ part[:, shared:].T
        common = np.stack([part[:, :shared] for part in own], axis=1).reshape(
            gram[..., 0, 0].size, -1
        )
        return np.asarray(gram.reshape(len(common), -1) + common @ common.T)

    def fit(self, features: Array, residuals: Array | None = None) -> Fit:
        """For B (rows, f, k), scaled so that δ is at most a few times 1."""
        b, r = self._whitener @ self.framed(features), self._white(residuals)
        values, vectors = np.linalg.eigh(b.T @ b)
        moments = vectors.T @ (b.T @ r)
        evidence, scale, left = self._integrated(values, moments**2, r, SCALES, 0.0)
        shrink = 1 / (values.clip(0) + scale**-2)
        return Fit(
            evidence,
            scale,
            vectors @ (shrink * moments),
            left * (vectors * shrink) @ vectors.T,
            left,
        )

    def fit_gram(
        self, gram: Array, residuals: Array | None = None, scales: Array = SCALES, tail: float = 0.0
    ) -> Fit:
        """For B Bᵀ. The scales' prior falls as their power of −`tail`."""
        whitened = self._whitener @ gram @ self._whitener.T
        return self._fitted(*np.linalg.eigh(whitened), self._white(residuals), scales, tail)

    def plain(self, residuals: Array, std: Array) -> float:
        """The evidence for no B at all, for residuals that may have a wider deviation."""
        ratio = (self._mean @ (std / self.std)[:, self.columns]).clip(1).ravel()
        r = self._whitener @ (self.framed(residuals[..., None])[:, 0] / ratio)
        return float(self.noise.log(r @ r, len(r)) - np.log(ratio).sum())

    def _white(self, residuals: Array | None) -> Array:
        own = self.scored.residuals if residuals is None else residuals
        return np.asarray(self._whitener @ self.framed(own[..., None])[:, 0])

    def _fitted(self, values: Array, vectors: Array, r: Array, scales: Array, tail: float) -> Fit:
        squares = values.clip(0) * (vectors.T @ r) ** 2
        evidence, scale, _ = self._integrated(values, squares, r, scales, tail)
        return Fit(evidence, scale, np.empty(0), np.empty((0, 0)))

    def _integrated(
        self, values: Array, squares: Array, r: Array, scales: Array, tail: float
    ) -> tuple[float, float, float]:
        """The evidence, the likeliest scale, and the noise's variance under that."""
        growth = 1 + np.outer(scales**2, values.clip(0))
        left = np.maximum(r @ r - scales**2 * (squares / growth).sum(1), 0)
        odds = scales**-tail if tail else np.minimum(1, USUAL / scales)
        prior = np.log(odds / odds.sum())
        each = self.noise.log(left, len(r)) - np.log(growth).sum(1) / 2 + prior
        best = int(each.argmax())
        return float(np.logaddexp.reduce(each)), float(scales[best]), max(1.0, left[best] / len(r))


def _framed(rows: Array, count: int, clock: Array) -> list[Array]:
    """Up to so many frames. Each is brief, since a mean over a whole move would cancel out."""
    parts = np.array_split(rows, min(count, -(-len(rows) // 2))) if len(rows) else []
    brief = (own[clock[own] >= clock[own[-1]] - CALM] for own in parts)
    return [own[spaced(len(own), EACH)] for own in brief]
