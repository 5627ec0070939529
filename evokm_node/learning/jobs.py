"""The slow work of making a new model and judging it. Runs in a worker, on a snapshot."""

from __future__ import annotations

import dataclasses
from dataclasses import dataclass
from typing import Literal

import numpy as np
from threadpoolctl import threadpool_limits

from evokm_node.arrays import Array
from evokm_node.learning.drift import Alarm, Habits, hidden_change
from evokm_node.learning.rest import Rest
from evokm_node.learning.rows import NUMBER, TIME, VALUES, Layout
from evokm_node.machines.coding import Coding, Label, difference
from evokm_node.machines.lssvm import fit_reduced
from evokm_node.machines.model import Head, Model
from evokm_node.tuning.caution import cautious
from evokm_node.tuning.driver import Progress
from evokm_node.tuning.objective import Candidate
from evokm_node.tuning.preparation import with_classes
from evokm_node.tuning.problem import Fit, Problem
from evokm_node.tuning.settings import Tuning
from evokm_node.tuning.tuner import Rows, assemble, solve

# A search evolves the hyperparameters. A correction, straight after a drift, keeps them.
Kind = Literal["search", "correction"]
UNCOVERED = 0.5  # of the old workspace; with less of it novel, a model can do without a prior


@dataclass(frozen=True, eq=False)
class Prior:
    """The model from before a change. New models are fitted as corrections to it."""

    model: Model
    anchors: Array  # (n, inputs): where it was trustworthy


@dataclass(frozen=True, eq=False)
class Job:
    kind: Kind
    layout: Layout
    tuning: Tuning
    words: list[list[Label]]
    rows: Array
    held: int  # the newest rows, on which the candidate is judged
    serving: Model | None
    witnessed: bool  # `serving` is a snapshot from before it learned the held rows
    prior: Prior | None


@dataclass(frozen=True, eq=False)
class Outcome:
    model: Model  # fitted on all of the job's rows
    cv_error: float
    evaluations: int
    habits: Habits
    change: Alarm | None  # within the rows
    choice: str  # what the search chose and why, in words
    # Mean squared errors on the held rows, over each output's variance. None if there is no rival.
    candidate_error: float | None = None
    serving_error: float | None = None
    margin: float = 0.0  # the standard error of their difference


def run(job: Job, progress: Progress | None = None) -> Outcome:
    with threadpool_limits(1), np.errstate(all="ignore"):
        return _run(job, progress)


def _run(job: Job, progress: Progress | None) -> Outcome:
    layout, serving = job.layout, job.serving
    # Rows from before the robot first moved could not be told from motion when they came.
    moving = Rest().moving(job.rows[:, VALUES], np.ptp(job.rows[:, VALUES], axis=0))
    rows, older = job.rows[moving], int(moving[: len(moving) - job.held].sum())
    older = max(older, len(rows) * 3 // 5)
    x, y = layout.x(rows), layout.y(rows)
    if serving is None or not serving.outputs.knows(y) or not 10 <= older < len(rows):
        job, older = dataclasses.replace(job, serving=None), len(rows)
    prior = job.prior if job.prior and job.prior.model.outputs.knows(y) else None
    if prior:
        inputs, outputs = prior.model.inputs, prior.model.outputs
    else:
        channels = with_classes(layout.outputs, y, job.tuning.task, job.words)
        inputs = Coding.fit(layout.inputs, x, job.tuning.standardize)
        outputs = Coding.fit(channels, y, job.tuning.standardize)

    every, errors, evaluations = Rows(rows[:, TIME], x, y, layout.pipeline), list[float](), 0

    def refit(like: Model, count: int) -> Model:
        own = every.part(slice(count)).aligned_for(like)
        parts = _like(like, own.x, own.y, job.tuning)
        fits = [_fit(p, _recipe(head), prior) for p, head in zip(parts, like.heads, strict=True)]
        errors.append(float(np.mean([fit.score.error for fit in fits])))
        model = assemble(like.inputs, like.outputs, parts[0].x, fits)
        model = dataclasses.replace(model, pipeline=like.pipeline, doubt=like.doubt)
        if like.doubt and not prior:  # a prior is a better fallback than the mean
            return cautious(model, parts[0].x, like.outputs.encode(own.y), like.doubt)
        return _with_prior(model, prior)

    if job.kind == "search" or prior is None:
        given = inputs, outputs, every.part(slice(older)), job.tuning, layout.unknown
        result = solve(*given, warm=serving, progress=progress)
        candidate, outputs, evaluations = result.model, result.model.outputs, result.evaluations
        errors.append(result.cv_error)
        if prior:
            corrected = refit(candidate, older)
            # A prior that had learned part of the change does harm. It can go once the new rows
            # reach wherever it did.
            unknown = candidate.assess(inputs.encode(prior.anchors))[2].mean()
            if errors[0] < errors[1] / 2 and unknown < UNCOVERED:
                prior = None
                errors.pop()
            else:
                candidate = corrected
    else:
        result, candidate = (
            None,
            refit(dataclasses.replace(prior.model, pipeline=layout.pipeline), older),
        )
    model = refit(candidate, len(rows)) if older < len(rows) else candidate
    recent, further = slice(-5000, None), np.subtract(model.pipeline.delays, layout.pipeline.delays)
    aligned = layout.x(layout.shifted(rows, further)[0])
    scores, variance, _ = model.assess(inputs.encode(aligned[recent]))
    residuals = outputs.encode(y[recent]) - scores
    z = residuals / np.sqrt(variance)
    optimism = 1.0 if outputs.is_class.any() else errors[-1] / (np.mean(residuals**2) + 1e-300)
    change = hidden_change(rows[recent, NUMBER], z)
    why = result.reason if result else ""
    outcome = Outcome(model, errors[-1], evaluations, Habits.of(z, optimism), change, why)
    if job.serving is None:
        return outcome
    rival = job.serving if job.witnessed else refit(job.serving, older)
    scale = np.where(y.var(0) > 0, y.var(0), 1.0)
    losses = [
        _losses(m, own[older:], y[older:], scale) for m, own in ((candidate, aligned), (rival, x))
    ]
    blocks = [part.mean() for part in np.array_split(losses[0] - losses[1], min(5, len(losses[0])))]
    return dataclasses.replace(
        outcome,
        candidate_error=float(losses[0].mean()),
        serving_error=float(losses[1].mean()),
        margin=float(np.std(blocks) / 2),
    )


def _like(model: Model, x: Array, y: Array, tuning: Tuning) -> list[Problem]:
    """A problem for each of the model's heads, in its scaling."""
    z, targets, outputs = model.inputs.encode(x), model.outputs.encode(y), model.outputs
    return [
        Problem(
            z, targets[:, c], c, outputs.owner[c], outputs.is_class[c], tuning, model.inputs.columns
        )
        for c in (head.columns for head in model.heads)
    ]


def _recipe(head: Head) -> Candidate:
    return Candidate(head.machine.basis.kernel, head.machine.C)


def _fit(problem: Problem, recipe: Candidate, prior: Prior | None) -> Fit:
    """With a prior, fit what it gets wrong, and add it back in the same basis."""
    assert recipe.C is not None
    candidate = Candidate(recipe.kernel, problem.tuning.C)
    if prior is None:
        return problem.refit(candidate, recipe.C)
    old, columns = prior.model, problem.columns
    anchors = np.vstack([old.inputs.encode(prior.anchors), problem.x])
    known = old.scores(anchors)[:, columns]
    residual = dataclasses.replace(
        problem, y=problem.y - known[-len(problem.x) :], is_class=problem.is_class & False
    )
    own = _recipe(next(head for head in old.heads if columns[0] in head.columns))
    assert own.C is not None
    # With few rows, folds would mistake correlated noise for detail and spoil the rest of the
    # workspace. So larger values of C open up only with the size of the errors and with more rows.
    size = np.mean((residual.y**2).mean(0) / old.noise[0, columns])
    most = (16 + size / 16) * max(1.0, len(problem.x) / 500) ** 3
    Cs = 2.0 ** np.arange(3, min(np.log2(most), 28))
    for kernel in (recipe.kernel, own.kernel):
        candidate = dataclasses.replace(candidate, kernel=kernel)
        objective = residual.final(candidate, 4 * max(recipe.C, own.C, Cs[-1]), anchors)
        unit = np.abs(kernel.diag(anchors)).mean()
        fit = residual.fit(dataclasses.replace(objective, Cs=Cs / unit), candidate)
        machine = fit.head.machine
        copy = fit_reduced(machine.basis, 1e9 / unit, anchors, known)
        # A kernel tuned on a corner of the workspace may be unable to hold the rest.
        if (((copy.predict(anchors) - known) ** 2).mean(0) < old.noise[0, columns] / 4).all():
            break
    head = dataclasses.replace(fit.head, machine=machine.shifted(copy.weights))
    # A few correlated rows understate the noise, which would raise a second alarm.
    trust = min(1.0, len(problem.x) / 3000)
    noise = np.maximum(fit.noise, (1 - trust) * old.noise[:, columns])
    return dataclasses.replace(fit, head=head, noise=noise)


def _with_prior(model: Model, prior: Prior | None) -> Model:
    if prior is None:
        return model
    corners = np.vstack([model.box, prior.model.box])
    return dataclasses.replace(model, box=np.array([corners.min(0), corners.max(0)]))


def _losses(model: Model, x: Array, y: Array, variance: Array) -> Array:
    """Each row's loss (n,)."""
    predicted = model.outputs.decode(model.scores(model.inputs.encode(x)))[0]
    channels = model.outputs.channels
    squared = difference(channels, predicted, y) ** 2 / variance
    classes = [bool(channel.classes) for channel in channels]
    return np.asarray(np.where(classes, predicted != y, squared).mean(1))
