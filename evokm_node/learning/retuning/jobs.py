"""The slow work of making a challenger and judging it. Runs in a worker, on a snapshot."""

from __future__ import annotations

import contextlib
from dataclasses import dataclass, replace

import numpy as np
from threadpoolctl import threadpool_limits

from evokm_node.arrays import Array
from evokm_node.body.tuning.loads import reshaped
from evokm_node.errors import NumericalError
from evokm_node.learning.archive import INHERITED, Label
from evokm_node.learning.changes import Cause
from evokm_node.learning.constants import MIN_ROWS, STEP
from evokm_node.learning.refit import Refit, RefitProblem
from evokm_node.learning.retuning.comparison import (
    TIE,
    Comparison,
    held_out_errors,
    losses,
    stretches,
)
from evokm_node.learning.rows import NUMBER, TIME
from evokm_node.machines import coding
from evokm_node.machines.coding import Coding
from evokm_node.machines.model import Model
from evokm_node.tuning.preparation import with_classes
from evokm_node.tuning.running.budget import Effort
from evokm_node.tuning.running.driver import Progress
from evokm_node.tuning.settings import Tuning
from evokm_node.tuning.tuner import Rows, solve

RESHAPED = "Evolved the geometry on the rows with and without the load."


@dataclass(frozen=True, eq=False)
class Job:
    problem: RefitProblem  # whose layout has the delays that the rows have
    tuning: Tuning
    labels: list[list[coding.Label]]
    champion: Model | None  # the serving hyperparameters
    # Since when the rows are unexplained, and the mean squared errors (f,) that would explain them.
    unexplained: tuple[float, Array] | None = None
    doubts_changes: bool = False  # whether to try, too, if one chain fits the rows without any


@dataclass(frozen=True, eq=False)
class Outcome:
    model: Model  # the challenger's hyperparameters
    cv_error: float | None
    evaluations: int
    choice: str  # what was chosen and why, in words
    comparison: Comparison | None = None  # None if there is no rival
    explains: bool = False  # the job's unexplained rows
    needs_no_change: bool = False  # it fits the rows of all the job's contexts as they are


def run(job: Job, progress: Progress | None = None) -> Outcome:
    problem, champion, fit = job.problem, job.champion, None
    with threadpool_limits(1), np.errstate(all="ignore"):
        if champion and champion.outputs.known(problem.layout.y(problem.blocks.rows)).all():
            # A kernel that was scaled for a robot at rest may not fit its motion.
            with contextlib.suppress(NumericalError):
                fit = Refit(problem, champion, job.tuning.room(len(champion.heads)))
                fit.reject_outliers()
        blocks = (fit.as_now() if fit else problem).blocks.good
        if job.unexplained:  # the earlier rows would only repeat the structure that has failed
            blocks = blocks[blocks.clock >= job.unexplained[0]]
        outcome = _search(job, blocks.rows, progress)
        if not (fit and champion and champion.outputs.like(outcome.model.outputs)):
            return outcome
        labels = np.where(fit.kept, Label.GOOD, Label.OUTLIER)
        blocks = replace(problem.blocks, labels=labels)
        problem = replace(problem, blocks=blocks, changes=fit.changes)
        stretch, scale = stretches(blocks.clock), outcome.model.outputs.scale

        def errors(model: Model, problem: RefitProblem = problem) -> Array:
            further = np.subtract(model.pipeline.delays or 0, problem.layout.pipeline.delays or 0)
            own = replace(blocks, rows=problem.layout.shifted(blocks.rows, further)[0])
            changes = {n: replace(c, delta=None) for n, c in problem.changes.items()}
            refit = Refit(
                replace(problem, blocks=own, changes=changes),
                model,
                job.tuning.room(len(model.heads)),
            )
            return held_out_errors(refit, stretch, model.outputs.scale / scale)

        loads, kept = _two_loads(job, fit), fit.kept
        if (champion.kinematics or outcome.model.kinematics) and fit.present.any():
            kept = fit.present  # a chain does not fit the others at all
        both = errors(outcome.model), held_out_errors(fit, stretch, champion.outputs.scale / scale)
        ours, theirs = (losses(own[kept], stretch[kept]) for own in both)
        if job.doubts_changes:
            # A chain with a wrong structure errs in new poses, and those errors pass for changes.
            plain = _search(replace(job, champion=None), blocks.rows, progress)
            if plain.model.kinematics and plain.model.outputs.like(champion.outputs):
                own = errors(plain.model, replace(problem, changes={}))[kept].mean()
                if own < min(each[kept].mean() for each in both) / TIE:
                    found = Comparison(float(own), float(both[1][kept].mean()))
                    return replace(plain, comparison=found, needs_no_change=True)
        if loads:
            better = outcome.model.shared and Comparison.of(ours, theirs).lead > 0
            with contextlib.suppress(NumericalError):
                effort = Effort(job.tuning, None, progress)
                model = reshaped(outcome.model if better else champion, loads[0], loads[1], effort)
                own = losses(errors(model)[kept], stretch[kept])
                if Comparison.of(own, ours).lead > 0:
                    outcome = Outcome(model, None, outcome.evaluations + effort.spent, RESHAPED)
                    ours = own
    if job.unexplained:
        rows, bound = problem.blocks.clock >= job.unexplained[0], job.unexplained[1] / scale**2
        outcome = replace(outcome, explains=any((own[rows].mean(0) < bound).all() for own in both))
    bodies = [bool(own.shared or own.kinematics) for own in (outcome.model, champion)]
    gains_body = bodies == [True, False]
    return replace(outcome, comparison=Comparison.of(ours, theirs, gains_body))


def _search(job: Job, rows: Array, progress: Progress | None) -> Outcome:
    layout, tuning, champion = job.problem.layout, job.tuning, job.champion
    drawn = (rows[:, NUMBER] == INHERITED) & np.isnan(rows[:, TIME])  # which show no motion
    rows = rows[~drawn] if (~drawn).sum() >= MIN_ROWS else rows
    x, y = layout.x(rows), layout.y(rows)
    ins = champion.inputs.channels if champion else layout.inputs
    outs = with_classes(layout.outputs, y, tuning.task, job.labels)
    inputs, outputs = (
        Coding.fit(ins, x, tuning.standardize),
        Coding.fit(outs, y, tuning.standardize),
    )
    own = Rows(rows[:, TIME], x, y, layout.pipeline)
    result = solve(inputs, outputs, own, tuning, layout.unknown, warm=champion, progress=progress)
    return Outcome(result.model, result.cv_error, result.evaluations, result.reason)


def _two_loads(job: Job, fit: Refit) -> list[tuple[Array, Array]]:
    """The rows of the two commonest loads, the lighter first, which show the links' lengths."""
    loads = [n for n, change in fit.changes.items() if change.cause is Cause.PAYLOAD]
    if not (loads and job.champion and job.champion.shared) or job.tuning.urdf or job.tuning.kernel:
        return []
    mass = sum(fit.shares[n] * (fit.changes[n].size or 0) for n in loads)
    masses, counts = np.unique(np.asarray(mass)[fit.kept], return_counts=True)
    two = np.sort(np.argsort(-counts)[:2])
    states = (fit.kept & (mass == masses[k]) for k in two)
    return [(fit.x[rows], fit.y[rows]) for rows in states] * bool(
        len(two) == 2 and counts[two].min() >= STEP
    )
