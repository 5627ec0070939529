"""Searches each group of outputs and assembles the Model."""

from __future__ import annotations

import contextlib
import dataclasses
import hashlib
import time
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
from threadpoolctl import threadpool_limits

from evokm_node.arrays import Array
from evokm_node.errors import EvokmError, NumericalError
from evokm_node.kernels.base import Kernel
from evokm_node.kernels.text import parse_kernel
from evokm_node.machines.coding import Coding
from evokm_node.machines.model import Model
from evokm_node.tuning import strategies, tradeoffs
from evokm_node.tuning.driver import Log, Progress, Search, Strategy, Trial, drive
from evokm_node.tuning.objective import Candidate, Objective
from evokm_node.tuning.pools import evaluator
from evokm_node.tuning.problem import Fit, Problem
from evokm_node.tuning.settings import Tuning
from evokm_node.tuning.start import gradient_start

RUNNERS_UP = 8


@dataclass(frozen=True, eq=False)
class Finding:
    """What the search of one group of outputs found."""

    best: Trial
    search: Search
    objective: Objective
    front: list[tradeoffs.Point] = field(default_factory=list)


@dataclass(frozen=True, eq=False)
class Result:
    """The outcome of `tune`."""

    model: Model
    cv_error: float
    evaluations: int
    seconds: float
    findings: list[Finding]


def problems(
    inputs: Coding, outputs: Coding, x: Array, y: Array, tuning: Tuning, held: int = 0
) -> list[Problem]:
    """For rows x and y in the user's units."""
    z, targets = inputs.encode(x), outputs.encode(y)
    groups = (np.isin(outputs.owner, group) for group in tuning.grouped(len(outputs.channels)))
    return [
        Problem(
            z, targets[:, g], np.flatnonzero(g), outputs.owner[g], outputs.is_class[g], tuning, held
        )
        for g in groups
    ]


def assemble(inputs: Coding, outputs: Coding, z: Array, fits: Sequence[Fit]) -> Model:
    noise = np.empty((2, len(outputs.owner)))
    for fit in fits:
        noise[:, fit.head.columns] = fit.noise
    return Model(
        inputs, outputs, tuple(f.head for f in fits), noise, np.array([z.min(0), z.max(0)])
    )


def with_thresholds(outputs: Coding, parts: Sequence[Problem], chosen: Sequence[Trial]) -> Coding:
    channels = list(outputs.channels)
    for problem, trial in zip(parts, chosen, strict=True):
        if (threshold := trial.candidate.threshold) is not None:
            index = problem.owner[0]
            channels[index] = dataclasses.replace(channels[index], threshold=threshold)
    return Coding(channels, outputs.mean, outputs.scale)


def find(
    problem: Problem,
    warm: Kernel | None = None,
    log: Path | None = None,
    progress: Progress | None = None,
    outside: tuple[Array, Array] | None = None,
) -> Finding:
    """Search one problem. `warm` is a kernel that has served; `outside` is encoded like it."""
    tuning, rng = problem.tuning, np.random.default_rng(problem.tuning.seed)
    if tuning.trade == "roc" and problem.is_class.tolist() != [True]:
        raise EvokmError("pareto roc needs one output with two classes")
    text = tuning.kernel or ("rbf" if tuning.optimizer == "grid" else "ard")
    starts, C = [parse_kernel(text).sized(problem.x.shape[1])], None
    budget = strategies.default_budget(starts[0], tuning) if tuning.evaluations != 0 else 0
    if warm and _form(warm) == _form(starts[0]) and tuning.evaluations != 0:
        starts.insert(0, warm)
    learned = len(problem.x) - problem.held
    if budget and not tuning.preset:
        try:
            if guess := gradient_start(starts[0], problem.x[:learned], problem.y[:learned]):
                starts.insert(0, guess[0])
                C = guess[1]
        except NumericalError:
            pass  # the search then starts from the default
    objective = problem.ranking(starts[0], C)

    extra = tradeoffs.EVALUATIONS + 2 * problem.x.shape[1] if tuning.trade else 0
    total = tuning.evaluations or max(1, budget + extra)
    share = max(1, total * budget // (budget + extra)) if budget else 1
    first = (
        strategies.search(starts, tuning, share, rng)
        if budget
        else strategies.trials_of([Candidate(starts[0], tuning.C)])
    )

    def strategy() -> Strategy:
        yield from tradeoffs.trade(first, objective, tuning, rng) if tuning.trade else first

    def outside_error(trial: Trial) -> float:
        assert outside is not None
        try:
            machine = objective.fit(trial.candidate, trial.score.C, objective.x, objective.y)
        except NumericalError:
            return np.inf
        predicted = machine.predict(outside[0])[:, None]
        return float(objective.losses(predicted, outside[1][:, problem.columns])[0][0])

    with evaluator(objective, tuning) as evaluate:
        book = Log(log, _fingerprint(objective) if log else "")
        watch = outside_error if outside else None
        search = drive(strategy(), evaluate, total, tuning, book, progress, watch)
    assert search.best is not None
    if not tuning.trade:
        return Finding(search.best, search, objective)
    front = tradeoffs.pareto_front(search.trials, objective, tuning)
    return Finding(tradeoffs.choose(front, tuning), search, objective, front)


def fit_finding(problem: Problem, finding: Finding) -> Fit:
    candidate, ranked = finding.best.candidate, finding.objective
    if candidate.centres or candidate.threshold is not None:  # they hold for this very machine
        return problem.fit(ranked, candidate)
    if ranked.alignment:  # which says nothing about C
        candidate = dataclasses.replace(candidate, C=problem.tuning.C)
        return problem.refit(candidate, 1e6)
    # A kernel that could be solved on the ranking's few rows may yet fail on all of them.
    ranking = sorted(finding.search.trials, key=lambda trial: trial.score.fitness)
    for trial in [] if finding.front else [finding.best, *ranking[1:RUNNERS_UP]]:
        with contextlib.suppress(NumericalError):
            return problem.refit(trial.candidate, trial.score.C)
    return problem.refit(candidate, finding.best.score.C)


def solve(
    inputs: Coding,
    outputs: Coding,
    rows: tuple[Array, Array],
    tuning: Tuning,
    validation: tuple[Array, Array] | None = None,
    log: Path | None = None,
    progress: Progress | None = None,
) -> Result:
    """`validation` is the hold-out set for that objective, and otherwise stops the search early."""
    began, (x, y), held, outside = time.monotonic(), rows, 0, None
    if validation and tuning.objective == "holdout":
        x, y, held = (
            np.vstack([x, validation[0]]),
            np.vstack([y, validation[1]]),
            len(validation[0]),
        )
    elif validation:
        outside = inputs.encode(validation[0]), outputs.encode(validation[1])
    with threadpool_limits(1), np.errstate(all="ignore"):
        parts = problems(inputs, outputs, x, y, tuning, held)
        findings = [find(part, None, log, progress, outside) for part in parts]
        fits = [fit_finding(*pair) for pair in zip(parts, findings, strict=True)]
    outputs = with_thresholds(outputs, parts, [finding.best for finding in findings])
    model = assemble(inputs, outputs, parts[0].x, fits)
    sizes = [len(set(part.owner)) for part in parts]
    error = float(np.average([fit.score.error for fit in fits], weights=sizes))
    evaluations = sum(len(finding.search.trials) for finding in findings)
    return Result(model, error, evaluations, time.monotonic() - began, findings)


def _form(kernel: Kernel) -> tuple[object, ...]:
    return type(kernel), len(kernel.parameters()), *map(_form, kernel.children)


def _fingerprint(objective: Objective) -> str:
    digest = hashlib.sha256()
    for value in vars(objective).values():
        for part in value if isinstance(value, list) else [value]:
            digest.update(part.tobytes() if isinstance(part, np.ndarray) else repr(part).encode())
    return digest.hexdigest()[:12]
