"""Fits a chain to all poses, with the errors of its joints and of its sensor.

Gauss-Newton steps alternate with the evidence framework (MacKay, 1992), which sizes the noise and
the prior of each kind of error, and with robust weights that leave false detections out.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from evokm_node import regression, robust
from evokm_node.arrays import Array, spaced, squares
from evokm_node.kinematics.calibration import Calibration
from evokm_node.kinematics.chain import Chains
from evokm_node.kinematics.joint_errors import KINDS, JointErrors
from evokm_node.kinematics.likelihood import EXACT, Poses
from evokm_node.kinematics.moves import Part

STEPS, ROUNDS = 12, 8  # of Gauss-Newton at most, and of sizing the priors within each
SETTLED = 0.01  # nats
VAGUE, NOMINAL = -1, len(KINDS)  # groups of parameters. Each of the sensor's flaws has a later one.
POOLED = 8.0  # poses: as which its group's noise counts towards a reading's own
FLAWLESS, INDEPENDENT = 1.0, 0.8  # nats, and the share of an independent pose that one is worth
TOLERANCE = 0.003  # of the workspace, or in radians: how far a robot usually is from its drawing
NEIGHBOURS = 200  # the most poses whose errors may be like one pose's
DOUBTS = 2.0 ** np.arange(7)  # factors on the posterior's variance that held-out poses may ask for


@dataclass(frozen=True, eq=False)
class ChainFit:
    calibration: Calibration
    noise: Array  # (f,): the variance of each reading
    unit: Array  # (f,): the deviation that an independent pose would have to have to teach as much
    kept: Array  # (n,): the poses that are no outliers
    left_out: Array  # (f, n): each pose's readings, as predicted without its fold
    leverage: Array  # (f, n): the variance of those over the square of `unit`
    cost: float  # the mean logarithm of their squared errors


@dataclass(frozen=True, eq=False)
class Data:
    x: Array  # (n, M)
    y: Array  # (n, outputs)
    folds: Sequence[Array]
    separate: bool  # they are poses, and no stream
    periodic: Sequence[bool]
    directions: Mapping[int, int]  # see `JointErrors.possible`


def fit(chain: Chains, centres: Array, data: Data, nominal: bool = False) -> ChainFit:
    """A `nominal` chain's lines are the prior's mean. Any other chain is only a start."""
    fitter = _Fitter(chain, centres, data, nominal)
    rigid = fitter.fit(flawed=False)
    fitter.size_priors(flawed=True)
    # Small errors that the poses cannot rule out are kept. Their priors shrink them, and choosing
    # among them would make the fit both worse and too sure of itself.
    return rigid if fitter.is_flawless() else fitter.fit(flawed=True)


class _Fitter:
    def __init__(self, chain: Chains, centres: Array, data: Data, nominal: bool) -> None:
        self._data, sensor = data, chain.sensor
        poses = Poses((data.x - centres).T, data.y, data.x.std(0))
        self._readings, self._members, spreads = poses.readings(sensor)
        self._neighbours = _neighbours(poses.inputs.T / (poses.travel + 1e-100))
        self._floor = (EXACT * spreads @ self._members) ** 2
        errors, sizes = JointErrors.possible(chain, data.periodic, data.directions)
        flaws = np.pad(-sensor.spreads.clip(None, 0), (chain.mount.stop, 0))
        vague = chain.spreads(poses.travel)[0]
        groups = np.where(flaws > 0, NOMINAL + np.cumsum(flaws > 0), VAGUE)
        if nominal:
            vague[chain.mount], groups[: chain.tool.start] = Part.MOUNT.spreads(chain), NOMINAL
        self.groups = np.append(groups, errors.table[:, 0])
        self._sizes = np.append(vague + flaws, sizes)
        offsets = np.where(self.groups == VAGUE, np.nan, 0.0)
        self._now = Calibration(chain, centres, errors, self._sizes, offsets, np.empty((0, 0)))

        residuals = self._readings - self._now.read(data.x)
        _, roots, relative = poses.weighed(
            sensor, residuals[None], np.array([np.count_nonzero(vague)])
        )
        self._noise = (relative[0] * spreads @ self._members) ** 2
        self._weights, self._worth = (roots[0, 0] ** 2 * self._noise[0]).clip(0, 1), 1.0
        # A priori, each kind of error is about as large as the noise.
        self._usual = np.ones(max(NOMINAL, self.groups.max()) + 2)
        self._usual[:NOMINAL], self._usual[NOMINAL] = relative.min() / 4, TOLERANCE
        self._usual[NOMINAL + 1 :], self._usual[VAGUE] = 0.3, 1.0
        self._scales = self._usual.copy()

    def fit(self, flawed: bool) -> ChainFit:
        for _ in range(STEPS):
            self.size_priors(flawed)
            if self._step() < SETTLED:
                break
        self.size_priors(flawed)
        return self._result()

    def size_priors(self, flawed: bool) -> None:
        """Linearises, with the joints' and the sensor's errors or without, and sizes the priors."""
        wanted = np.isin(self.groups, [VAGUE, NOMINAL]) | flawed
        self._now = now = replace(self._now, spreads=self._sizes * wanted)
        predicted, self._slopes = now.linearised(self._data.x)
        self._residuals, groups = self._readings - predicted, self.groups[now.fitted]
        self._offsets = np.nan_to_num(now.offsets[now.fitted])
        targets = self._residuals + np.tensordot(self._offsets, self._slopes, 1)
        self._table = np.concatenate([self._slopes, targets[None]]).transpose(1, 2, 0)
        weighted = self._table * np.sqrt(self._weights)[:, None]
        self._grams = weighted.swapaxes(1, 2) @ weighted
        for _ in range(ROUNDS):
            mean, root, _ = self._solve(self._gram(self._grams))
            spreads = self._spreads()
            determined = 1 - (root**2).sum(1) / spreads**2
            squared = (mean / self._sizes[now.fitted]) ** 2
            count, total = (np.bincount(groups + 1, own)[1:] for own in (determined, squared))
            self._scales[: len(count)] = np.sqrt(
                (total + self._usual[: len(count)] ** 2) / (count + 1)
            )
            self._size_noise(mean, root)
        self._mean, self._root, _ = self._solve(self._gram(self._grams))

    def is_flawless(self) -> bool:
        """Whether the evidence favours a rigid chain and a perfect sensor.

        It does not count where neighbouring poses err alike, since something is missing then.
        """
        if self._data.separate and self._worth < INDEPENDENT:
            return False
        gram, scales = self._gram(self._grams), self._scales
        self._scales = scales * np.isin(range(len(scales)), [NOMINAL, len(scales) - 1])
        without, self._scales = self._solve(gram)[2], scales
        return without < self._solve(gram)[2] - FLAWLESS

    def cost(self, predicted: Array, poses: Array) -> float:
        """Errors count by their lengths, so that a few large ones do not decide."""
        squared = self._members @ (self._readings - predicted)[:, poses] ** 2
        return float(np.log(np.sqrt(squared).mean(1) ** 2 + 1e-200).mean())

    def _spreads(self) -> Array:
        return np.asarray((self._sizes * self._scales[self.groups])[self._now.fitted])

    def _precisions(self) -> Array:
        return np.asarray(self._worth * self._now.sensor.freedom / self._noise)

    def _gram(self, grams: Array) -> Array:
        return np.tensordot(self._precisions(), grams, 1)

    def _solve(self, gram: Array) -> tuple[Array, Array, float]:
        """The posterior's mean and root, and minus the log evidence."""
        each = np.append(spreads := self._spreads(), 1)
        found = regression.solve([gram * np.outer(each, each)], 0)
        [(mean, root, _)] = found.groups
        return spreads * mean[:, 0], spreads[:, None] * root, (found.misfit + found.volume) / 2

    def _size_noise(self, mean: Array, root: Array) -> None:
        sensor, covariance = self._now.sensor, root @ root.T
        left = self._residuals - np.tensordot(mean - self._offsets, self._slopes, 1)
        squared, poses = left**2 @ self._weights, self._weights.sum()
        used = (self._grams[:, :-1, :-1] * covariance).sum((1, 2)) / self._noise
        count = np.maximum(poses - used, 0.05 * poses)
        pooled = (self._members @ squared / (self._members @ count)) @ self._members
        own = (squared + POOLED * pooled) / (count + POOLED)
        self._noise = np.where(sensor.freedom < 1, pooled, own) + self._floor

    def _step(self) -> float:
        """Moves towards the posterior's mean, and weighs the poses anew. Returns its gain."""
        spreads, precisions, before = self._spreads(), self._precisions(), self._weights

        def cost(residuals: Array, offsets: Array) -> float:
            return float(precisions @ residuals**2 @ before + ((offsets / spreads) ** 2).sum()) / 2

        step, here, gain = self._mean - self._offsets, cost(self._residuals, self._offsets), 0.0
        for share in 0.4 ** np.arange(5):
            trial = self._now.stepped(share * step)
            residuals = self._readings - trial.read(self._data.x)
            if (gain := here - cost(residuals, np.nan_to_num(trial.offsets[trial.fitted]))) > 0:
                self._now, self._residuals = trial, residuals
                break
        # A pose that is fitted has drawn the chain towards itself, and one left out has not.
        leverage = self._variances(self._table, self._root) / self._noise[:, None]
        variance = np.where(before > 0.5, (1 - leverage * before).clip(0.05), 1 + leverage)
        errors = self._residuals / np.sqrt(self._noise[:, None] * variance)
        sizes = np.sqrt(self._members @ errors**2 / self._members.sum(1)[:, None])
        sizes /= np.maximum(np.median(sizes, axis=1), 0.5)[:, None]
        self._weights = robust.weights(sizes.max(0), rejected=2 * robust.TRUSTED)
        # Poses whose errors are like their neighbours' teach less than independent ones do.
        white = self._weights * self._residuals / np.sqrt(self._noise)[:, None]
        products = np.einsum(
            "fn,fnm->m", white[:, self._neighbours[:, 0]], white[:, self._neighbours]
        )
        alike = products @ np.logical_and.accumulate(products > 0) / (products[0] + 1e-100)
        changed, self._worth = abs(np.log(self._worth * max(alike, 1))), 1 / max(alike, 1)
        return gain + float(np.abs(self._weights - before).max() + changed) / 10

    @staticmethod
    def _variances(table: Array, root: Array) -> Array:
        return np.asarray(((table[..., :-1] @ root) ** 2).sum(2))

    def _result(self) -> ChainFit:
        """The folds are left out of the linearised regression."""
        now, gram = self._now, self._gram(self._grams)
        errors, variances = self._residuals.copy(), self._variances(self._table, self._root)
        for fold in self._data.folds:
            table = self._table[:, fold]
            weighted = table * np.sqrt(self._weights[fold])[:, None]
            mean, root, _ = self._solve(gram - self._gram(weighted.swapaxes(1, 2) @ weighted))
            errors[:, fold], variances[:, fold] = (
                table @ np.append(-mean, 1),
                self._variances(table, root),
            )
        kept, predicted = self._weights > 0, self._readings - errors
        total = self._noise[:, None] + DOUBTS[:, None, None] * variances
        costs = (np.log(total) + np.minimum(errors**2 / total, robust.TRUSTED**2))[..., kept]
        doubt = DOUBTS[costs.sum((1, 2)).argmin()]
        spreads = now.spreads * self._scales[self.groups]
        used = np.append(np.ones(now.chain.size, bool), spreads[now.chain.size :] > 0)
        errors_used, root = now.errors[used[now.chain.size :]], self._root * np.sqrt(doubt)
        calibration = Calibration(
            now.chain, now.centres, errors_used, spreads[used], now.offsets[used], root
        )
        unit = np.sqrt(doubt * self._noise / self._worth)
        leverage = doubt * variances / unit[:, None] ** 2
        return ChainFit(
            calibration, self._noise, unit, kept, predicted, leverage, self.cost(predicted, kept)
        )


def _neighbours(z: Array) -> Array:
    """(some, m): some of the rows, each followed by the nearest others."""
    rows, count = spaced(len(z), 400), min(len(z) // 4, NEIGHBOURS)
    distances = squares(z) - 2 * z[rows] @ z.T
    distances[np.arange(len(rows)), rows] = -np.inf
    nearest = distances.argpartition(count)[:, : count + 1]
    return np.take_along_axis(nearest, np.take_along_axis(distances, nearest, 1).argsort(), 1)
