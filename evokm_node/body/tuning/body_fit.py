"""Fits the heads of one body together, with robust weights, and calibrates them on folds."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence

import numpy as np

from evokm_node.arrays import Array, spaced
from evokm_node.body import drive
from evokm_node.body.individual import LINK_MEAN
from evokm_node.kernels.base import Kernel
from evokm_node.kernels.combined import terms, total
from evokm_node.kernels.drives import Drive
from evokm_node.machines import coupling
from evokm_node.machines.coding import Coding
from evokm_node.machines.friction import sticking
from evokm_node.machines.head import Head
from evokm_node.machines.lssvm import CHUNK, Basis, Machine
from evokm_node.tuning.fitness.folds import make_folds
from evokm_node.tuning.fitness.objective import Score
from evokm_node.tuning.fitness.problem import Fit, Problem, familiar_up_to

FOLD_ROWS = 2000  # that weigh the others, and calibrate
RATIOS = 2.0 ** np.arange(10)  # of the variance's part that grows with leverage, over the noise's


def prior(basis: Basis, C: float, outputs: Coding, column: int) -> Machine:
    """Before any row: links of usual masses, and an output that is zero where nothing acts."""
    chain, weights = coupling.chain_of(basis), np.zeros((len(basis) + 1, 1))
    assert chain is not None
    weights[: 10 * chain.links, 0] = np.tile(LINK_MEAN, chain.links)
    weights[-1] = -outputs.mean[column] / outputs.scale[column]
    return Machine(basis, C, weights, np.empty((0, 0)))


def body_priors(
    problems: Sequence[Problem], kernels: Sequence[tuple[Kernel, float]], outputs: Coding
) -> list[Machine] | None:
    """For each output's kernel and C, with centres among its rows. None if they are no body's."""
    priors = []
    for problem, (kernel, C) in zip(problems, kernels, strict=True):
        if len(problem.columns) > 1 or not any(getattr(n, "masses", None) for n in kernel.walk()):
            return None
        kernel = total(sorted(terms(kernel.over(problem.inputs)), key=_unshared))
        rows = problem.x[spaced(len(problem.x), FOLD_ROWS)]
        basis = Basis(kernel, problem._centres(kernel, rows, problem.tuning.max_centres, C, 32))
        if not (coupling.chain_of(basis) and basis.terms(Drive)):
            return None
        # What the centres cannot span is noise to the machine, so 1/C is at least that (FITC).
        unspanned = basis.unexplained(rows, basis(rows)).mean()
        priors.append(prior(basis, C / max(1.0, C * unspanned), outputs, problem.columns[0]))
    return priors


def _unshared(term: Kernel) -> bool:
    return not any(getattr(node, "masses", None) for node in term.walk())


def fit_plainly(priors: Sequence[Machine], z: Array, y: Array) -> tuple[list[Machine], Array]:
    """By iteratively reweighted least squares. It returns the rows' weights (n, p) too."""
    rows = [
        coupling.moments(m, z, own, np.ones(len(z))) for m, own in zip(priors, y.T, strict=True)
    ]
    weights = np.ones_like(y)
    for last in (False, False, True):
        products = [(own.T * w) @ own for own, w in zip(rows, weights.T, strict=True)]
        machines = coupling.fitted(priors, _shared(priors), products)
        weights = weights if last else _weights(machines, z, y)
    return machines, weights


def fit_body(
    problems: Sequence[Problem], priors: Sequence[Machine], widths: Sequence[float] = (1.0,)
) -> list[Fit]:
    """Of several `widths`, which are factors on the prior's variance, the folds choose one."""
    problem = dataclasses.replace(problems[0], y=np.hstack([own.y for own in problems]))
    n, shared = len(problem.x) - problem.held, _shared(priors)
    rows = np.append(spaced(n, FOLD_ROWS), n + spaced(problem.held, FOLD_ROWS))
    z, y, learned = problem.x[rows], problem.y[rows], rows < n
    trial = None if problem.trial is None or problem.held else problem.trial[rows]
    folds = make_folds(problem.tuning, z, y, np.zeros(len(priors), bool), trial)
    folds = [np.flatnonzero(~learned)] if problem.held else folds
    folds = folds or np.array_split(np.arange(len(z)), min(problem.tuning.k, len(z)))
    each = n / learned.sum()  # of all the rows, that one of these stands for
    first = fit_plainly(_widened(priors, each * max(widths)), z[learned], y[learned])[0]
    weights, order = _weights(first, z, y), np.concatenate(folds)
    moments = [
        coupling.moments(*own) for own in zip(priors, [z] * y.shape[1], y.T, weights.T, strict=True)
    ]
    whole = [own.T @ own for own in moments]
    parts = [[w - own[f].T @ own[f] for w, own in zip(whole, moments, strict=True)] for f in folds]
    designs = [machine.basis(z) for machine in priors]

    def unseen(width: float) -> tuple[Array, Array]:
        """The squared errors and the leverages (n, p) of the folds' rows."""
        scores, leverage = np.zeros((2, *y.shape))
        for fold, products in zip(folds, parts, strict=True):
            machines = coupling.fitted(
                _widened(priors, width), shared, [each * p for p in products]
            )
            for j, (machine, design) in enumerate(zip(machines, designs, strict=True)):
                scores[fold, j] = design[fold] @ machine.weights[:, 0]
                leverage[fold, j] = machine.leverage(z[fold], design[fold])
        return ((scores - y) ** 2)[order], leverage[order]

    tried = [unseen(width) for width in widths]
    best = int(np.argmin([(squared * weights[order]).mean() for squared, _ in tried]))
    products, outliers = [np.zeros_like(own) for own in whole], 0
    for at in range(0, n, CHUNK):
        part, own = problem.x[:n][at : at + CHUNK], problem.y[:n][at : at + CHUNK]
        worth = _weights(first, part, own, (z, y))
        outliers += int((worth == 0).any(1).sum())
        for j, weight in enumerate(worth.T):
            block = coupling.moments(priors[j], part, own[:, j], weight)
            products[j] += block.T @ block
    fits, (squared, leverage) = [], tried[best]
    for j, machine in enumerate(coupling.fitted(_widened(priors, widths[best]), shared, products)):
        least = np.mean(weights[:, j] * (designs[j] @ machine.weights[:, 0] - y[:, j]) ** 2)
        noise = _calibrated(squared[:, j] * weights[order, j], leverage[:, j], least)
        familiar = familiar_up_to(machine.leverage(z, designs[j]), noise)
        error = float(squared[:, j].mean())
        head = Head(machine, problems[j].columns, familiar, shared=shared)
        fits.append(Fit(head, noise, Score(error, error, machine.C), np.array([error]), outliers))
    return fits


def _shared(machines: Sequence[Machine]) -> int:
    chain = coupling.chain_of(machines[0].basis)
    assert chain is not None
    return 10 * chain.links


def _widened(priors: Sequence[Machine], factor: float) -> list[Machine]:
    return [dataclasses.replace(machine, C=factor * machine.C) for machine in priors]


def _weights(
    machines: Sequence[Machine], z: Array, y: Array, usual: tuple[Array, Array] | None = None
) -> Array:
    """(n, p): small where a joint stands, and for outliers. The `usual` rows set the scale."""
    count = len(z)
    if usual:
        z, y = np.vstack([z, usual[0]]), np.vstack([y, usual[1]])
    errors = y - np.hstack([machine.predict(z) for machine in machines])
    friction = np.hstack([sticking(machine, z) for machine in machines])
    return drive.row_weights(errors, friction, slice(count * bool(usual), None))[:count]


def _calibrated(squared: Array, leverage: Array, least: float) -> Array:
    """(2, 1): the likeliest a and b in variance = a + b × leverage, with a no less than `least`."""
    shapes = 1 + RATIOS[:, None] * leverage
    free = (squared / shapes).mean(1)
    levels = np.maximum(free, least) + 1e-12
    best = (np.log(levels) + free / levels + np.log(shapes).mean(1)).argmin()
    return np.asarray(levels[best] * np.array([[1], [RATIOS[best]]]))
