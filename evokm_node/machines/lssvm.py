"""The LS-SVM: f(x) = Σ αᵢ k(zᵢ, x) + b (equation 2.38), for many outputs at once."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from evokm_node import regression
from evokm_node.arrays import Array, squares
from evokm_node.cholesky import finite, inverse_factor_anyway
from evokm_node.kernels.base import Kernel
from evokm_node.kernels.combined import terms, total
from evokm_node.machines.linalg import JITTER, gram, whitener

CHUNK = 4096  # rows whose kernel values are held at once
SPANNED = 0.02  # of the noise variance: with more of it outside the basis, a row becomes a centre


def split(kernel: Kernel) -> tuple[Kernel | None, Kernel | None]:
    """The terms that a machine holds as features, and those that need centres.

    Centres span only what the rows have shown. Features hold all that mechanics allows, so an
    update can learn a link that has only now begun to move.
    """
    if not kernel.physical:
        return None, kernel
    primal, dual = ([t for t in terms(kernel) if t.finite == wanted] for wanted in (True, False))
    return total(primal) if primal else None, total(dual) if dual else None


class Basis:
    """A machine's m functions and a constant: any features, then k(zᵢ, ·) for each centre.

    A machine's updates all share one. Without `features`, every term takes centres.
    """

    def __init__(self, kernel: Kernel, centres: Array, features: bool = True) -> None:
        self.kernel = kernel
        self.primal, self.dual = split(kernel) if features else (None, kernel)
        self.centres = centres if self.dual else centres[:0]
        self.whitener = whitener(self.dual, centres) if self.dual else np.empty((0, 0))
        # The number of features.
        self.first = self.primal.features(centres[:0]).shape[1] if self.primal else 0

    def __len__(self) -> int:
        return self.first + len(self.centres)

    def __call__(self, x: Array) -> Array:
        """[φ K_ℓm 1]: (n, m + 1)."""
        design = np.ones((len(x), len(self) + 1))
        if self.primal:
            design[:, : self.first] = self.primal.features(x)
        if self.dual:
            design[:, self.first : -1] = self.dual(x, self.centres)
        return design

    def terms(self, kind: type[Kernel]) -> list[tuple[Kernel, Array]]:
        """The terms with features that are one kernel of this kind, and the places of those."""
        return [(term, own) for term, own in self._places if isinstance([*term.walk()][-1], kind)]

    @cached_property
    def _places(self) -> list[tuple[Kernel, Array]]:
        found, first = [], 0
        for term in terms(self.primal) if self.primal else ():
            count = term.features(self.centres[:0]).shape[1]
            if all(len(node.children) < 2 for node in term.walk()):
                found.append((term, first + np.arange(count)))
            first += count
        return found

    def whitened(self, x: Array) -> Array:
        """(n, m): the features in which the machine is a ridge regression."""
        dual = [self.dual(x, self.centres) @ self.whitener.T] if self.dual else []
        return np.hstack([self.primal.features(x), *dual]) if self.primal else dual[0]

    def gradient(self, x: Array) -> Array:
        """(m, d): each function's slopes at one row."""
        slopes = [self.dual.gradient(x, self.centres)] if self.dual else []
        if self.primal:
            steps = 1e-6 * np.eye(len(x))
            above, below = np.split(self.primal.features(np.vstack([x + steps, x - steps])), 2)
            slopes.insert(0, (above - below).T / 2e-6)
        return np.vstack(slopes)

    def unexplained(self, x: Array, design: Array) -> Array:
        """The part of k(x, x) that lies outside the basis: (n,). `design` is `self(x)`."""
        if self.dual is None:
            return np.zeros(len(x))
        inside = squares(design[:, self.first : -1] @ self.whitener.T)
        return np.asarray(np.maximum(self.dual.diag(x) - inside, 0.0))

    def lift(self) -> Array:
        """(m + 1, m + 1): from weights on the whitened features to [α; b]."""
        lift = np.eye(len(self) + 1)
        lift[self.first : -1, self.first : -1] = self.whitener.T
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
        return design @ self.weights, self.leverage(x, design)

    def leverage(self, x: Array, design: Array) -> Array:
        """`design` is `self.basis(x)`."""
        return np.asarray(squares(design @ self.root) + self.C * self.basis.unexplained(x, design))

    def covariance(self, x: Array) -> Array:
        """(n, n): that of its predictions, in units of the noise's variance."""
        basis, design = self.basis, self.basis(x)
        covariance = (spread := design @ self.root) @ spread.T
        if basis.dual and basis.dual.definite:
            inside = design[:, basis.first : -1] @ basis.whitener.T
            covariance += self.C * (basis.dual(x, x) - inside @ inside.T)
        return np.asarray(covariance)

    def row_weights(self, x: Array, design: Array, weights: Array | float) -> Array:
        """(n,): these weights, less for what the centres do not span of each row."""
        return np.asarray(weights / (1 + weights * self.C * self.basis.unexplained(x, design)))

    def gradient(self, x: Array) -> Array:
        """∂f/∂x at one row: (p, d)."""
        return np.asarray(self.weights[:-1].T @ self.basis.gradient(x))

    def grown(self, x: Array, most: int) -> Machine:
        """The same posterior, with centres at those of x that its own do not span.

        Their whitened features are independent of the others, and start from the prior
        (Csató and Opper, 2002). It has `most` centres at most.
        """
        basis, dual = self.basis, self.basis.dual
        if dual is None or not dual.definite or len(basis.centres) >= most:
            return self
        inside = dual(x, basis.centres) @ basis.whitener.T
        left, new = dual.diag(x) - squares(inside), list[int]()
        enough = max(SPANNED / self.C, 10 * JITTER * dual.diag(x).mean())
        while left.max() > enough and len(basis.centres) + len(new) < most:
            new.append(pivot := int(left.argmax()))
            column = (dual(x, x[[pivot]])[:, 0] - inside @ inside[pivot]) / np.sqrt(left[pivot])
            inside, left = np.column_stack([inside, column]), left - column**2
        if not new:
            return self
        wider = Basis(basis.kernel, np.vstack([basis.centres, x[new]]))
        weights, root = (
            np.insert(own, [len(basis)] * len(new), 0, axis=0) for own in (self.weights, self.root)
        )
        root = np.hstack([root, np.sqrt(self.C) * wider.lift()[:, len(basis) : -1]])
        return Machine(wider, self.C, weights, root)

    def shifted(self, weights: Array) -> Machine:
        return dataclasses.replace(self, weights=self.weights + weights)


def updated(
    machines: Sequence[Machine],
    x: Array,
    targets: Sequence[Array],
    weights: Sequence[Array | float],
    shared: int = 0,
) -> list[Machine]:
    """The machines that a fit with these rows added would give, in O(m²) a row.

    Each has its targets (n, p) and its rows' weights (n,). Their first `shared` weights are the
    same. What the centres do not span of a row counts as its noise (FITC), or it would bend the
    weights that serve elsewhere.
    """
    designs, errors = [], []
    for machine, y, weight in zip(machines, targets, weights, strict=True):
        design = machine.basis(x)
        roots = np.sqrt(machine.row_weights(x, design, weight))[:, None]
        designs.append(roots * design)
        errors.append(roots * (y - design @ machine.weights) * np.sqrt(machine.C))
    learned = regression.update([machine.root for machine in machines], designs, errors, shared)
    return [
        Machine(old.basis, old.C, finite(old.weights + step / np.sqrt(old.C)), root)
        for old, (step, root) in zip(machines, learned, strict=True)
    ]


def fit_reduced(basis: Basis, C: float, x: Array, y: Array) -> Machine:
    """Solve equation 2.43 for x (n, d) and y (n, p), in memory that does not grow with n."""
    lift = basis.lift()
    normal = np.diag(np.append(np.full(len(basis), 1 / C), 0.0))  # b goes unpenalised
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
    if reduced.basis.primal:  # the same function, in other coordinates
        return reduced
    return dataclasses.replace(reduced, weights=solve_full(kernel, C, x, y))
