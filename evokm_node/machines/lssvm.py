"""The LS-SVM: f(x) = Σ αᵢ k(zᵢ, x) + b (equation 2.38), for many outputs at once."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from evokm_node.arrays import Array, squares
from evokm_node.kernels.base import Kernel
from evokm_node.machines.linalg import finite, gram, inverse_factor_anyway, whitener

CHUNK = 4096  # rows whose kernel values are held at once


class Basis:
    """The m functions k(zᵢ, ·) and a constant. A machine's updates all share one."""

    def __init__(self, kernel: Kernel, centres: Array) -> None:
        self.kernel, self.centres = kernel, centres
        self.whitener = whitener(kernel, centres)  # (m, m)
        self.row: Callable[[Array], tuple[Array, float]] = kernel.bind(centres)

    def __reduce__(self) -> tuple[type[Basis], tuple[Kernel, Array]]:
        return Basis, (self.kernel, self.centres)  # for joblib and copy, which cannot take `row`

    def __call__(self, x: Array) -> Array:
        """[K_ℓm 1]: (n, m + 1)."""
        return np.column_stack([self.kernel(x, self.centres), np.ones(len(x))])

    def unexplained(self, x: Array, design: Array) -> Array:
        """The part of k(x, x) that lies outside the basis: (n,). `design` is `self(x)`."""
        inside = squares(design[:, :-1] @ self.whitener.T)
        return np.asarray(np.maximum(self.kernel.diag(x) - inside, 0.0))

    def lift(self) -> Array:
        """(m + 1, m + 1): from weights on the whitened features to [α; b]."""
        lift = np.eye(len(self.centres) + 1)
        lift[:-1, :-1] = self.whitener.T
        return lift


@dataclass(frozen=True, eq=False)
class Machine:
    """A fitted LS-SVM on m centres with p outputs."""

    basis: Basis
    C: float
    weights: Array  # (m + 1, p): α, then b
    root: Array  # (m + 1, m + 1): S, where S Sᵀ is the inverse of the matrix in equation 2.43

    def __post_init__(self) -> None:
        self.weights.flags.writeable = self.root.flags.writeable = False

    def predict(self, x: Array) -> Array:
        """(n, p)."""
        starts = range(0, max(1, len(x)), CHUNK)
        return np.concatenate([self.basis(x[at : at + CHUNK]) @ self.weights for at in starts])

    def assess(self, x: Array) -> tuple[Array, Array]:
        """Predictions (n, p) and leverage (n,): their variance, in units of the noise's."""
        design = self.basis(x)
        leverage = squares(design @ self.root) + self.C * self.basis.unexplained(x, design)
        return design @ self.weights, leverage

    def gradient(self, x: Array) -> Array:
        """∂f/∂x at one row: (p, d)."""
        return np.asarray(self.weights[:-1].T @ self.basis.kernel.gradient(x, self.basis.centres))

    def updated(self, x: Array, y: Array) -> Machine:
        """The machine that a fit with these rows added would give, in O(m²) a row.

        Recursive least squares in Andrews' square-root form: S Sᵀ cannot turn indefinite.
        """
        design = self.basis(x)
        spread = design @ self.root  # (n, m + 1)
        identity = np.eye(len(x))
        factor = np.linalg.cholesky(identity + spread @ spread.T)
        inverse, damped = np.linalg.inv(np.stack([factor, factor + identity]))
        gain = self.root @ (inverse @ spread).T  # (m + 1, n)
        weights = self.weights + gain @ (inverse @ (y - design @ self.weights))
        root = gain @ (damped @ spread)
        np.subtract(self.root, root, out=root)
        return Machine(self.basis, self.C, finite(weights), root)

    def shifted(self, weights: Array) -> Machine:
        return dataclasses.replace(self, weights=self.weights + weights)


def fit_reduced(basis: Basis, C: float, x: Array, y: Array) -> Machine:
    """Solve equation 2.43 for x (n, d) and y (n, p), in memory that does not grow with n."""
    lift = basis.lift()
    normal = np.diag(np.append(np.full(len(basis.centres), 1 / C), 0.0))  # b goes unpenalised
    moment = np.zeros((len(lift), y.shape[1]))
    for at in range(0, len(x), CHUNK):
        features = basis(x[at : at + CHUNK]) @ lift
        normal += features.T @ features
        moment += features.T @ y[at : at + CHUNK]
    inverse = inverse_factor_anyway(finite(normal))
    weights = lift @ (inverse.T @ (inverse @ moment))
    return Machine(basis, C, finite(weights), lift @ inverse.T)


def solve_full(kernel: Kernel, C: float, x: Array, y: Array) -> Array:
    """[α; b] of equation 2.37, by Cholesky factorisation (equations 2.40 and 2.41)."""
    inverse = inverse_factor_anyway(gram(kernel, x) + np.eye(len(x)) / C)
    solved = inverse.T @ (inverse @ np.column_stack([np.ones(len(x)), y]))
    eta, nu = solved[:, :1], solved[:, 1:]
    bias = nu.sum(0) / eta.sum()
    return finite(np.vstack([nu - eta * bias, bias]))


def fit_full(kernel: Kernel, C: float, x: Array, y: Array) -> Machine:
    """The full machine. Its variance is the reduced one's with every row a centre."""
    reduced = fit_reduced(Basis(kernel, x), C, x, y)
    return dataclasses.replace(reduced, weights=solve_full(kernel, C, x, y))
