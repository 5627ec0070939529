"""The fitness of a candidate kernel on fixed rows."""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np

from evokm_node.arrays import Array
from evokm_node.cholesky import finite
from evokm_node.errors import NumericalError
from evokm_node.kernels.base import Kernel
from evokm_node.machines.lssvm import Basis, Machine, fit_full, fit_reduced
from evokm_node.machines.validation import validate_full, validate_reduced

C_PATH = 2.0 ** np.arange(-6, 30.1, 1.5)  # for a kernel whose k(x, x) is about 1


@dataclass(frozen=True)
class Candidate:
    kernel: Kernel
    C: float | None = None  # None: the best of the objective's values
    centres: int | None = None  # use only this many of the objective's centres
    threshold: float | None = None  # judge by misses and false alarms at this score

    @property
    def key(self) -> str:
        return f"{self.kernel}|{self.C}|{self.centres}|{self.threshold}"


@dataclass(frozen=True)
class Score:
    fitness: float  # what the search minimises
    error: float  # mean squared error on standardised outputs, or the error rate for classes
    C: float
    misses: float = 0.0  # 1 − sensitivity, if the candidate has a threshold
    false_alarms: float = 0.0  # 1 − specificity


FAILED = Score(math.inf, math.inf, 1.0, math.inf, math.inf)


@dataclass(frozen=True, eq=False)
class Objective:
    x: Array  # (n, d), encoded
    y: Array  # (n, f), encoded
    owner: Array  # (f,): the output that each column belongs to
    is_class: Array  # (f,)
    folds: list[Array] | None
    centres: Array | None  # (m, d), the most useful first; None for the full machine
    Cs: Array | None = None  # None: `C_PATH`, scaled to the kernel
    smooth: bool = True
    alignment: bool = False

    def __call__(self, candidate: Candidate) -> Score:
        """`FAILED` if the candidate cannot be solved."""
        try:
            with np.errstate(all="ignore"):
                return self._align(candidate) if self.alignment else self._validate(candidate)
        except (NumericalError, np.linalg.LinAlgError):
            return FAILED

    def fit(self, candidate: Candidate, C: float, x: Array, y: Array) -> Machine:
        if self.centres is None:
            return fit_full(candidate.kernel, C, x, y)
        return fit_reduced(Basis(candidate.kernel, self.centres[: candidate.centres]), C, x, y)

    def losses(self, predicted: Array, y: Array) -> tuple[Array, Array]:
        """Fitness and error for each value of C, from predictions (n, values of C, f)."""
        residuals = predicted - y[:, None]
        if not self.is_class.any():
            error = np.einsum("ijk,ijk->j", residuals, residuals) / y.size
            return error, error
        fitness, errors = [], []
        for output in np.unique(self.owner):
            own = self.owner == output
            scores, targets = predicted[:, :, own], y[:, None, own]
            if not self.is_class[own][0]:
                errors.append((residuals[:, :, own] ** 2).mean((0, 2)))
                fitness.append(errors[-1])
                continue
            if own.sum() == 1:
                errors.append(((scores > 0) != (targets > 0)).mean((0, 2)))
            else:
                errors.append((scores.argmax(2) != targets.argmax(2)).mean(0))
            # The Brier score: unlike the error rate it has no plateaus for a search to stall on.
            brier = ((np.clip(scores, -1, 1) - targets) ** 2).mean((0, 2)) / 4
            fitness.append(brier if self.smooth else errors[-1])
        return np.mean(fitness, axis=0), np.mean(errors, axis=0)

    def _validate(self, candidate: Candidate) -> Score:
        kernel, Cs = candidate.kernel, self.Cs
        if candidate.C is not None:
            Cs = np.array([candidate.C])
        elif Cs is None:
            Cs = finite(C_PATH / (finite(np.abs(kernel.diag(self.x))).mean() or 1.0))
        if self.centres is None:
            predicted = validate_full(kernel, Cs, self.x, self.y, self.folds)
        else:
            centres = self.centres[: candidate.centres]
            predicted = validate_reduced(kernel, Cs, self.x, self.y, self.folds, centres)
        y = self.y if self.folds is None else self.y[np.concatenate(self.folds)]
        fitness, error = self.losses(predicted, y)
        usable = np.isfinite(fitness) & np.isfinite(predicted.sum(0)).all(1)
        if not usable.any():
            return FAILED
        best = np.where(usable, fitness, np.inf).argmin()
        rates = []
        if candidate.threshold is not None:
            said, truth = predicted[:, best, 0] > candidate.threshold, y[:, 0] > 0
            rates = [float((said != truth)[side].mean()) for side in (truth, ~truth)]
        return Score(float(fitness[best]), float(error[best]), float(Cs[best]), *rates)

    def _align(self, candidate: Candidate) -> Score:
        """1 − the kernel target alignment (equations 8.6 and 8.7), averaged over the columns."""
        k = candidate.kernel(self.x, self.x)
        if candidate.C is not None:
            k[np.diag_indices_from(k)] += 1 / candidate.C  # as in section 8.4.1
        y = np.where(self.is_class, self.y, self.y - self.y.mean(0))
        alignment = ((k @ y) * y).sum(0) / (finite(np.sqrt((k**2).sum())) * (y**2).sum(0) + 1e-300)
        misfit = float(finite(1 - alignment.mean()))
        return Score(misfit, misfit, candidate.C or 1.0)
