"""The slow work of making a challenger and judging it. Runs in a worker, on a snapshot."""

from __future__ import annotations

import contextlib
import dataclasses
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from threadpoolctl import threadpool_limits

from evokm_node import robust
from evokm_node.arrays import Array
from evokm_node.errors import NumericalError
from evokm_node.learning.constants import (
    CLEAR_RATIO,
    CORNER_ROWS,
    FIRST_BATCH,
    MIN_ROWS,
    NORMAL,
    SPACING,
    STEP,
    USUAL_INTERVAL,
)
from evokm_node.learning.diagnosis import corrections
from evokm_node.learning.diagnosis.noise import medians
from evokm_node.learning.events import Rule
from evokm_node.learning.retuning import comparison
from evokm_node.learning.retuning.anchors import KEEP, NO_HERITAGE, Heritage
from evokm_node.learning.retuning.comparison import Comparison
from evokm_node.learning.retuning.contest import Contest
from evokm_node.learning.retuning.correction import Prior, corrected, corrected_body
from evokm_node.learning.rows import NUMBER, TIME, Layout, intervals, thinned
from evokm_node.machines.coding import Coding, Label
from evokm_node.machines.model import Model
from evokm_node.machines.tool import Tool
from evokm_node.tuning.arm.body_fit import body_priors, fit_body
from evokm_node.tuning.arm.extrapolation import cautious
from evokm_node.tuning.fitness.objective import Candidate
from evokm_node.tuning.fitness.problem import Problem
from evokm_node.tuning.loads import reshaped
from evokm_node.tuning.outliers import without_outliers
from evokm_node.tuning.preparation import with_classes
from evokm_node.tuning.running.budget import Effort
from evokm_node.tuning.running.driver import Progress
from evokm_node.tuning.settings import Tuning
from evokm_node.tuning.tuner import Rows, assemble, solve

RESHAPED = "Evolved the geometry on the rows with and without the load."
REFITTED = "Fitted the serving kernel again."


@dataclass(frozen=True, eq=False)
class Job:
    layout: Layout  # with the delays that the rows have
    tuning: Tuning
    labels: list[list[Label]]
    rows: Array
    held: int  # the newest rows, on which the challenger is judged
    champion: Model | None
    prior: Prior | None
    heritage: Heritage = NO_HERITAGE
    unloaded: tuple[Model, Array] | None = None  # the same body without its load, and its rows
    tested: bool = False  # the champion has long been judged on rows that it had not seen
    requested: bool = False  # by a command


@dataclass(frozen=True, eq=False)
class Outcome:
    model: Model  # fitted on all of the job's rows
    cv_error: float | None
    evaluations: int
    choice: str  # what was chosen and why, in words
    change: tuple[int, dict[str, float]] | None  # a row at which the rows change, and how much
    comparison: Comparison | None = None  # None if there is no rival
    serving_noise: Array | None = None  # (2, f): the champion's, if a search's rows can show it
    false: Array | None = None  # the numbers of the rows with an output that stands out
    builds: bool = False  # on the job's prior
    unloaded: bool = False  # it is the model of the job's `unloaded` rows


@dataclass(frozen=True, eq=False)
class _Proposal:
    """A model of the older rows, and how to make it again from all."""

    model: Model
    cv_error: float | None
    prior: Prior | None
    evaluations: int = 0
    choice: str = ""


def run(job: Job, progress: Progress | None = None) -> Outcome:
    layout, champion, prior = job.layout, job.champion, job.prior
    rows = Rows(job.rows[:, TIME], layout.x(job.rows), layout.y(job.rows), layout.pipeline)
    count = len(rows) - job.held
    if not (champion and champion.outputs.known(rows.y).all() and MIN_ROWS <= count < len(rows)):
        champion, count = None, len(rows)
    prior = prior if prior and prior.model.outputs.known(rows.y).all() else None
    older, variance = rows.part(slice(count)), np.where(rows.y.var(0) > 0, rows.y.var(0), 1.0)

    def losses(model: Model, newest: int = job.held) -> Array:
        own = rows.aligned_for(model)
        return comparison.losses(model, own.x[-newest:], own.y[-newest:], variance)

    with threadpool_limits(1), np.errstate(all="ignore"):
        if champion and job.unloaded:
            with contextlib.suppress(NumericalError):
                if outcome := _reshape(
                    job, *job.unloaded, older, losses(champion), losses, progress
                ):
                    return outcome
        proposal = _search(job, rows, older, prior, progress)
        final = _refit(proposal, rows, job.tuning) if count < len(rows) else proposal
        change = _change(final.model, job, rows) if champion else None
        # No model can fit both sides of a change. If one does, the step is the other's own fault.
        if change and champion:
            ours, theirs = (losses(own, len(rows)).mean() for own in (final.model, champion))
            change = None if theirs < CLEAR_RATIO * ours else change
        found, noise = None, None
        model, evaluations = final.model, proposal.evaluations
        if champion:
            rival, refitted, unaware = _Proposal(champion, None, prior, choice=REFITTED), None, None
            # A kernel that was scaled for a robot at rest may not fit its motion.
            with contextlib.suppress(NumericalError):
                refitted, unaware = (_refit(rival, own, job.tuning) for own in (rows, older))
            # Learning on may have fallen behind what the serving kernel can do. Then that is the
            # challenger, unless the search has found a better one, or a body that was asked for.
            trials = proposal.model, (unaware or rival).model, champion
            searched, anew, served = (losses(own).mean() for own in trials)
            behind = anew < min(searched, CLEAR_RATIO * served)
            gains_body = job.requested and bool(model.shared) and not champion.shared
            if refitted and unaware and behind and not gains_body:
                proposal, final = unaware, refitted
            contest = Contest(
                champion, job.heritage, rows, job.held, job.tuning, losses, job.tested
            )
            on_folds = final.cv_error, refitted.cv_error if refitted else None
            model, found = contest.judge(proposal.model, final.model, trials[1], on_folds)
            found = dataclasses.replace(found, gains_body=gains_body)
            noise = refitted.model.noise if refitted and not contest.knows_more else None
        better = (
            champion if champion and found and found.champion < found.challenger else final.model
        )
        false = job.rows[_standing_out(better, rows), NUMBER]
    story = final.cv_error, evaluations, proposal.choice
    return Outcome(model, *story, change, found, noise, false, final.prior is not None)


def _reshape(
    job: Job,
    base: Model,
    rows: Array,
    older: Rows,
    served: Array,
    losses: Callable[[Model], Array],
    progress: Progress | None,
) -> Outcome | None:
    """The unloaded body, if a load on it explains the rows only with another geometry."""
    x, y = job.layout.x(rows), job.layout.y(rows)
    if base.sample is not None and len(rows) < CORNER_ROWS:  # it came from elsewhere
        z, targets = np.hsplit(base.sample, [len(base.inputs.owner)])
        x, y = (
            np.vstack([base.inputs.decode(z)[0], x]),
            np.vstack([base.outputs.decode(targets)[0], y]),
        )
    model = reshaped(base, (x, y), (older.x, older.y), effort := Effort(job.tuning, None, progress))
    loaded, left = [], []
    for own in (model, base):
        left.append(comparison.losses(own, x, y, own.outputs.scale**2).mean())
        own = corrections.loaded(Tool.all_of(own)[0])
        for part in np.array_split(np.arange(len(older)), -(-len(older) // STEP)):
            own = own.updated(own.inputs.encode(older.x[part]), own.outputs.encode(older.y[part]))
        loaded.append(losses(own))
    seconds = float(intervals(job.rows[-job.held :, TIME], np.nan).sum())
    found = Comparison.of(loaded[0], loaded[1], seconds, (left[0] / left[1] - 1) / KEEP)
    # The champion has learned these very rows, so coming near it is much.
    wins = found.rule(corner=True) is Rule.BETTER and found.challenger < NORMAL**2 * served.mean()
    return (
        Outcome(model, None, effort.spent, RESHAPED, None, found, unloaded=True) if wins else None
    )


def _search(
    job: Job, rows: Rows, older: Rows, prior: Prior | None, progress: Progress | None
) -> _Proposal:
    if prior:
        inputs, outputs = prior.model.inputs, prior.model.outputs
    else:
        channels = with_classes(job.layout.outputs, rows.y, job.tuning.task, job.labels)
        inputs = Coding.fit(job.layout.inputs, rows.x, job.tuning.standardize)
        outputs = Coding.fit(channels, rows.y, job.tuning.standardize)
    # A fast sensor's first seconds fill most of the window, and would decide the search alone.
    even = thinned(older.t, SPACING)
    searched = older.part(even) if len(older) < len(rows) and len(even) >= FIRST_BATCH else older
    result = solve(
        inputs,
        outputs,
        searched,
        job.tuning,
        job.layout.unknown,
        warm=job.champion,
        progress=progress,
        rescale=prior is None,
    )
    alone = _Proposal(result.model, result.cv_error, None, result.evaluations, result.reason)
    if prior is None:
        return alone
    building = _refit(dataclasses.replace(alone, prior=prior), older, job.tuning)
    # A prior that had learned part of the change, or had learned too little, does harm. It goes
    # once a model without it expects to do better in most of the places that it stood for.
    expected = np.median(alone.model.assess(inputs.encode(prior.anchors))[1].mean(1))
    needless = max(result.cv_error / CLEAR_RATIO, expected) < (building.cv_error or 0)
    return alone if needless else building


def _refit(proposal: _Proposal, rows: Rows, tuning: Tuning) -> _Proposal:
    """The same kernels in the same scaling, on these rows without their outliers."""
    own, prior = rows.aligned_for(proposal.model), proposal.prior.model if proposal.prior else None
    return without_outliers(
        lambda kept: _fit(proposal, own.part(kept), tuning), own.x, own.y, tuning, prior
    )[0]


def _fit(proposal: _Proposal, rows: Rows, tuning: Tuning) -> _Proposal:
    like, prior = proposal.model, proposal.prior
    inputs, outputs = like.inputs, like.outputs
    z, targets = inputs.encode(rows.x), outputs.encode(rows.y)
    if prior and prior.model.shared:  # a body's correction needs no kernels but its own
        like = dataclasses.replace(prior.model, pipeline=like.pipeline)
    tuning = tuning.shared_by(len(like.heads) if like.heads[0].machine.basis.primal else 1)
    problems = [
        Problem(z, targets[:, c], c, outputs.owner[c], outputs.is_class[c], tuning, inputs.columns)
        for c in (head.columns for head in like.heads)
    ]
    kernels = [(head.machine.basis.kernel, head.machine.C) for head in like.heads]
    if prior and prior.model.shared:
        fits = corrected_body(problems, prior.model)
    elif like.shared and (priors := body_priors(problems, kernels, outputs)):
        fits, prior = fit_body(problems, priors), None
    elif prior:
        fits = [corrected(own, head, prior) for own, head in zip(problems, like.heads, strict=True)]
    else:
        fits = [
            own.refit(Candidate(kernel, tuning.C), C)
            for own, (kernel, C) in zip(problems, kernels, strict=True)
        ]
    model = assemble(inputs, outputs, z, fits, targets)
    model = dataclasses.replace(model, pipeline=like.pipeline, torque_scale=like.torque_scale)
    if prior:  # which is a better fallback than the mean
        model = model.covering(prior.model)
    elif like.doubt:
        model = cautious(model, z, targets, like.doubt)
    return dataclasses.replace(
        proposal, model=model, prior=prior, cv_error=float(np.mean([f.score.error for f in fits]))
    )


def _standing_out(model: Model, rows: Rows) -> Array:
    """(n,): Hampel's identifier on the residuals. No model had judged the first rows."""
    residuals = model.outputs.encode(rows.y) - model.scores(model.inputs.encode(rows.x))
    own = [np.abs(each - medians(each)) for each in (residuals, model.outputs.encode(rows.y))]
    far = np.minimum(*own) > NORMAL**2 * np.maximum(robust.scale(residuals), model.noise[0] ** 0.5)
    return np.asarray((far & ~model.outputs.is_class).any(1))


def _change(model: Model, job: Job, rows: Rows) -> tuple[int, dict[str, float]] | None:
    further = np.subtract(model.pipeline.delays, rows.pipeline.delays)
    z = model.inputs.encode(job.layout.x(job.layout.shifted(job.rows, further)[0]))
    even = thinned(job.rows[:, TIME], USUAL_INTERVAL)  # a faster sensor gives no more evidence
    found = comparison.step(model, z[even], model.outputs.encode(rows.y[even]))
    if found is None:
        return None
    outputs, (at, ratios) = model.outputs, found
    plain = np.flatnonzero(ratios >= ratios.max() ** 0.5)
    return int(job.rows[even[at], NUMBER]), {
        outputs.names[outputs.owner[c]]: float(ratios[c]) for c in plain
    }
