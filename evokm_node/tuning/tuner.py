"""Finds the delay, the structure and the parameters, and assembles the Model."""

from __future__ import annotations

import dataclasses
import math
import time
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from threadpoolctl import threadpool_limits

from evokm_node.arrays import Array, spaced
from evokm_node.body.motion import Motion, seen_roles
from evokm_node.body.tuning.body_fit import body_priors, fit_body
from evokm_node.body.tuning.extrapolation import cautious, doubt
from evokm_node.features import validity
from evokm_node.features.pipeline import NO_PIPELINE, Pipeline
from evokm_node.machines.coding import Coding
from evokm_node.machines.model import Model, extent
from evokm_node.tuning import kinematic, offsets, rotations
from evokm_node.tuning.choice import Choice, Chooser
from evokm_node.tuning.delay import Groups, further_delays
from evokm_node.tuning.fitness.problem import Fit
from evokm_node.tuning.outliers import without_outliers
from evokm_node.tuning.running.budget import Effort
from evokm_node.tuning.running.driver import Progress, Trial
from evokm_node.tuning.running.kernel_search import Finding, fit_finding
from evokm_node.tuning.settings import Tuning

SAMPLE, SAMPLE_VALUES = 2000, 1 << 16  # the most of its rows that a model carries
PASSES = 3  # searches at most, while the delay still moves


@dataclass(frozen=True, eq=False)
class Result:
    """The outcome of `tune`."""

    model: Model
    cv_error: float
    evaluations: int
    seconds: float
    findings: list[Finding]
    structure: str = "gaussian"
    reason: str = ""  # what was chosen and why, in words
    rms_error: dict[str, float] = dataclasses.field(default_factory=dict)  # in the user's units
    motion: Motion | None = None  # if the inputs are an arm's
    laps: bool = False  # whether the rows repeat themselves
    geometry: Sequence[Trial] = ()  # the individuals that evolved it
    outliers: int = 0  # rows with a false output, which was left out


@dataclass(frozen=True, eq=False)
class Rows:
    """In the user's units and in time order, with the inputs that `pipeline` gives."""

    t: Array
    x: Array
    y: Array
    pipeline: Pipeline = NO_PIPELINE
    trial: Array | None = None  # a number that changes at each seam, where the stamps go back

    def __len__(self) -> int:
        return len(self.t)

    def part(self, rows: slice | Array) -> Rows:
        trial = None if self.trial is None else self.trial[rows]
        return Rows(self.t[rows], self.x[rows], self.y[rows], self.pipeline, trial)

    def aligned_for(self, model: Model) -> Rows:
        """With the model's delays in place of their own."""
        if model.pipeline.delays == self.pipeline.delays:
            return self
        further = np.subtract(model.pipeline.delays or 0, self.pipeline.delays or 0)
        x, covered = self.pipeline.aligned(self.t, self.x, model.measured_periods, further)
        return Rows(self.t, x, self.y, model.pipeline, self.trial).part(covered)


def assemble(
    inputs: Coding, outputs: Coding, z: Array, fits: Sequence[Fit], targets: Array
) -> Model:
    noise = np.empty((2, len(outputs.owner)))
    for fit in fits:
        noise[:, fit.head.columns] = fit.noise
    heads = tuple(fit.head for fit in fits)
    return Model(inputs, outputs, heads, noise, extent(z), span=extent(targets))


def with_sample(model: Model, t: Array, z: Array, targets: Array) -> Model:
    """It carries these rows, or an even share of them, for the mapping that loads it."""
    rows = spaced(len(t), min(SAMPLE, SAMPLE_VALUES // (z.shape[1] + targets.shape[1])))
    stamps = np.nan_to_num(t[rows], nan=0, posinf=0, neginf=0)
    return dataclasses.replace(model, sample=np.hstack([z[rows], targets[rows]]), stamps=stamps)


def solve(
    inputs: Coding,
    outputs: Coding,
    rows: Rows,
    tuning: Tuning,
    unknown: Groups = (),
    validation: Rows | None = None,
    warm: Model | None = None,
    log: Path | None = None,
    progress: Progress | None = None,
    rescale: bool = True,
) -> Result:
    """`unknown` are the delays to find, and `warm` is a model that has served.

    `validation` is the hold-out set for that objective, and otherwise stops the search early.
    `rescale` lets the outputs be standardised anew once their outliers are known.
    """
    began, evaluations, flawed = time.monotonic(), 0, _flaws(inputs, outputs, rows, tuning)
    if flawed:
        rows = rows.part(~np.any([*flawed.values()], axis=(0, 2)))
        outputs = Coding.fit(outputs.channels, rows.y, tuning.standardize) if rescale else outputs
    given = rows

    def searched(kept: Array) -> Result:
        nonlocal evaluations
        own, coding = rows.part(kept), outputs
        if rescale:
            channels = outputs.channels
            if not (tuning.preset or tuning.pareto):
                channels = tuple(rotations.marked(channels, inputs.encode(own.x), own.y))
            coding = Coding.fit(channels, own.y, tuning.standardize)
        chooser = Chooser(inputs, coding, rows.pipeline, tuning, warm, log, progress)
        result = _solve(inputs, coding, own, validation, chooser)
        evaluations += result.evaluations
        return result

    def best() -> tuple[Result, Array]:
        """A chain or any other structure, and the rows that it has left out."""
        nonlocal evaluations
        effort = Effort(tuning)
        chain = kinematic.attempt(inputs, outputs, rows.x, rows.y, rows.pipeline, effort, warm)
        if not (chain and chain.is_decisive(bool(warm and warm.kinematics))):
            other = without_outliers(searched, rows.x, rows.y, tuning)
            if not (chain and chain.beats(other[0].rms_error, other[1])):
                return other
        result = _chained(chain, rows, effort)
        evaluations += result.evaluations
        return result, np.isin(range(len(rows)), chain.found.rows[~chain.found.fit.kept])

    def with_better_delays(model: Model) -> Model | None:
        own = rows.part(~outliers)
        further = further_delays(model, own.t, own.x, own.y, unknown)[0]
        pipeline = model.pipeline.with_delays(further + model.pipeline.delays)
        return dataclasses.replace(model, pipeline=pipeline) if further.any() else None

    with threadpool_limits(1), np.errstate(all="ignore"):
        for passes_left in reversed(range(PASSES if unknown else 1)):
            result, outliers = best()
            if not passes_left or (warm := with_better_delays(result.model)) is None:
                break
            rows, validation = given.aligned_for(warm), validation and validation.aligned_for(warm)
        zeros = np.zeros((0, 0))
        if rows.trial is not None and not tuning.preset:
            trial = np.append(0, np.cumsum(rows.trial[1:] != rows.trial[:-1]))
            if (zeros := offsets.of_trials(result.model, rows.x, rows.y, trial)).any():
                rows = dataclasses.replace(rows, y=rows.y - zeros[trial])
                if (again := best())[0].cv_error < offsets.GAIN * result.cv_error:
                    result, outliers = again
                else:
                    zeros *= 0
    if count := int(outliers.sum()) + result.outliers:
        said = f"{result.reason} Left out outliers in {count} of {len(rows)} rows."
        result = dataclasses.replace(result, reason=said.lstrip(), outliers=count)
    remarks = [*validity.described(flawed, outputs.names), *offsets.described(zeros, outputs.names)]
    said = " ".join([result.reason, *remarks])
    seconds = time.monotonic() - began
    return dataclasses.replace(result, reason=said, evaluations=evaluations, seconds=seconds)


def _chained(chain: kinematic.Chained, rows: Rows, effort: Effort) -> Result:
    (model, errors), found = chain.model(effort), chain.found
    x, y, t = (own[found.fit.kept] for own in (found.x, found.y, rows.t[found.rows]))
    model = with_sample(model, t, model.inputs.encode(x), model.outputs.encode(y))
    model, spent = (
        dataclasses.replace(model, pipeline=rows.pipeline),
        found.evaluations + effort.spent,
    )
    story = "kinematic", " ".join(chain.said(model)), chain.rms(errors, found.fit.kept)
    return Result(model, float((errors**2).mean()), spent, 0.0, [], *story)


def _flaws(inputs: Coding, outputs: Coding, rows: Rows, tuning: Tuning) -> validity.Flaws:
    """Only an arm's. Any other mapping may well be zero, or have a ceiling, in many of its rows."""
    if not outputs.plain or tuning.preset or not (found := validity.of_torques(rows.y)):
        return {}
    left = (~np.any([*found.values()], axis=(0, 2))).sum()
    is_arm = rows.pipeline.derive_twice or seen_roles(rows.x, inputs.names) is not None
    return found if is_arm and left >= validity.WINDOW else {}


def _solve(
    inputs: Coding, outputs: Coding, rows: Rows, validation: Rows | None, chooser: Chooser
) -> Result:
    outside = (validation.x, validation.y) if validation else None
    choice = chooser.choose(rows.t, rows.x, rows.y, outside, rows.trial)
    fits, channels = _fits(choice, outputs), list(outputs.channels)
    for problem, finding in zip(choice.problems, choice.findings, strict=True):
        if (threshold := finding.best.candidate.threshold) is not None:
            index = problem.owner[0]
            channels[index] = dataclasses.replace(channels[index], threshold=threshold)
    z, sizes = choice.problems[0].x, [len(set(part.owner)) for part in choice.problems]
    targets = outputs.encode(rows.y)
    model = assemble(inputs, Coding(channels, outputs.mean, outputs.scale), z, fits, targets)
    model, tuning = with_sample(model, rows.t, z, targets), choice.effort.tuning
    scale = (
        np.array(tuning.newton_metres(len(channels)))
        if tuning.torque_scale and model.shared
        else None
    )
    model = dataclasses.replace(model, pipeline=rows.pipeline, torque_scale=scale)
    error = float(np.average([fit.score.error for fit in fits], weights=sizes))
    if choice.held_error is not None:
        factor = doubt(*np.divide([choice.held_error, error], targets.var(0).mean() + 1e-100))
        model = cautious(model, z, targets, factor)
    reason = " ".join([choice.reason, *rotations.described(outputs)]).lstrip()
    story = choice.structure, reason, _rms(outputs, fits, targets), choice.motion, choice.laps
    spent, geometry = choice.effort.spent, choice.effort.geometry
    return Result(model, error, spent, 0.0, choice.findings, *story, geometry, fits[0].outliers)


def _fits(choice: Choice, outputs: Coding) -> list[Fit]:
    pairs = [*zip(choice.problems, choice.findings, strict=True)]
    best = [
        (own.best.candidate.kernel, own.best.candidate.C or own.best.score.C)
        for own in choice.findings
    ]
    if priors := body_priors(choice.problems, best, outputs):
        return fit_body(choice.problems, priors)
    return [fit_finding(*pair) for pair in pairs]


def _rms(outputs: Coding, fits: Sequence[Fit], targets: Array) -> dict[str, float]:
    squared = np.empty(len(outputs.owner))
    for fit in fits:
        squared[fit.head.columns] = fit.squared
    # An angle's error is that of its sine and cosine together, in radians.
    slopes = outputs.scale**2
    if (turning := np.array([bool(c.orientation) for c in outputs.channels])[outputs.owner]).any():
        slopes = np.where(turning, np.median(outputs.decode(targets)[1] ** 2, axis=0), slopes)
    rms = np.sqrt(outputs.by_channel(squared * slopes))
    return {
        channel.name: float(value * (channel.period or math.tau) / math.tau)
        for channel, value in zip(outputs.channels, rms, strict=True)
        if not channel.classes
    }
