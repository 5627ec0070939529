"""Tries a kinematic chain, lets a Gaussian learn what it leaves, and makes a model of the two."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from evokm_node.arrays import Array, spaced
from evokm_node.body import urdf
from evokm_node.body.dynamics import MAX_JOINTS
from evokm_node.body.motion import seen_roles
from evokm_node.errors import NumericalError, SettingError
from evokm_node.features.pipeline import Pipeline
from evokm_node.kernels.atoms import Rbf
from evokm_node.kernels.text import parse_kernel
from evokm_node.kinematics import baseline, pairing, sensors, wording
from evokm_node.kinematics.identification import IdentifiedChain, Task, identify
from evokm_node.machines.coding import Coding, difference, with_orientation
from evokm_node.machines.head import IDLE, Head
from evokm_node.machines.kinematic import KinematicMachine
from evokm_node.machines.lssvm import Basis, Machine
from evokm_node.machines.model import Model, extent
from evokm_node.tuning.fitness.problem import Problem
from evokm_node.tuning.running.budget import Effort
from evokm_node.tuning.running.kernel_search import find, fit_finding
from evokm_node.tuning.settings import Tuning

# Errors over a Gaussian's. The first two are of a quick one on the search's few poses.
DECISIVE, QUICKER = 0.1, 0.5
BETTER, TIE = 0.8, 1.25  # of the squared errors of a tuned one
LEFT = 0.95  # of the chain's squared error, at most, must a Gaussian leave to be added to it
KNOWN = 3.0  # times the noise: a pose is not novel while the chain's doubt is within this
FIXED = ("kernel", "groups", "pareto", "preset", "ranges", "C", "centres", "joints")


@dataclass(frozen=True, eq=False)
class Chained:
    """A chain that has been found, and how it does on poses left out."""

    found: IdentifiedChain
    inputs: Coding
    outputs: Coding
    tuning: Tuning

    def is_decisive(self, has_served: bool) -> bool:
        """Whether no Gaussian need be tuned to know that the chain wins."""
        direct = self.found.fit.calibration.sensor.is_direct
        return self.found.ratio < (QUICKER if has_served else DECISIVE * direct)

    def beats(self, rms: dict[str, float], outliers: Array) -> bool:
        """A Gaussian with these errors on all rows but its outliers (n,).

        Many rows bring both down to the noise. The chain then wins if it learns from fewer.
        """
        rows = ~outliers[self.found.rows]
        ours = self.rms(self.left_out(rows), rows)
        ratio = np.exp(np.mean([2 * np.log((ours[k] + 1e-100) / (rms[k] + 1e-100)) for k in rms]))
        return bool(ratio < (TIE if self.found.ratio < QUICKER else BETTER))

    def left_out(self, rows: Array) -> Array:
        """(n, f): the errors of these poses, each without its fold."""
        fit, outputs = self.found.fit, self.outputs
        predicted = fit.left_out[np.argsort(fit.calibration.sensor.columns)].T
        errors = outputs.encode(self.found.y) - (predicted - outputs.mean) / outputs.scale
        return np.asarray(errors[rows])

    def rms(self, errors: Array, rows: Array) -> dict[str, float]:
        """Of each output in the user's units, for such errors of these poses."""
        outputs, y = self.outputs, self.found.y[rows]
        delta = difference(outputs.channels, outputs.decode(outputs.encode(y) - errors)[0], y)
        return dict(zip(outputs.names, np.sqrt((delta**2).mean(0)).tolist(), strict=True))

    def model(self, effort: Effort) -> tuple[Model, Array]:
        """With its errors (n, f) on poses left out."""
        fit, inputs, outputs = self.found.fit, self.inputs, self.outputs
        order = np.argsort(fit.calibration.sensor.columns)
        z, targets = inputs.encode(self.found.x[fit.kept]), outputs.encode(self.found.y[fit.kept])
        noise = np.array([fit.noise[order], fit.unit[order] ** 2]) / outputs.scale**2
        machine = KinematicMachine(
            fit.calibration, inputs.columns, outputs.mean, outputs.scale, np.sqrt(noise[1])
        )
        errors, familiar = (
            self.left_out(fit.kept),
            np.quantile(fit.leverage[:, fit.kept].max(0), 0.95),
        )
        left_over = (targets - machine.predict(z)) / np.sqrt(noise[0])
        # What lies far below the least noise is rounding.
        rest = self._gaussian(z, left_over, effort) if left_over.var() > 0.01 else None
        if rest:
            head, factors, left = rest
            weights = head.machine.weights * np.sqrt(noise[0])
            head = replace(head, machine=replace(head.machine, weights=weights))
            noise, errors = noise[0] * factors, errors * np.sqrt(left)
            familiar = head.familiar + familiar * (machine.unit**2 / noise[1]).max()
            machine = replace(machine, unit=np.sqrt(noise[1]))
        else:
            idle = Machine(
                Basis(Rbf(IDLE), 0 * z[:1]), IDLE, np.zeros((2, len(order))), IDLE * np.eye(2)
            )
            head = Head(idle, np.arange(len(order)), 0.0)
        head = replace(head, familiar=max(3 * familiar, KNOWN**2 * (noise[0] / noise[1]).min()))
        model = Model(inputs, outputs, (head,), noise, extent(z), span=extent(targets))
        return replace(model, kinematics=machine), errors

    def _gaussian(self, z: Array, left: Array, effort: Effort) -> tuple[Head, Array, Array] | None:
        """For what the chain leaves, over its noise: the head, its noise and its mean squares."""
        rows = spaced(len(z), 250)
        # The rows of a stream, or a pose's repeats, would vouch for each other.
        rows = rows[np.linalg.norm(np.diff(z[rows], axis=0, prepend=np.inf), axis=1) > 0.5]
        if len(rows) < 50:
            return None
        quick = baseline.left_out_errors(z[rows], left[rows])
        if (quick**2).mean(0).sum() > LEFT * left[rows].var(0).sum():
            return None
        outputs, columns = self.outputs, np.arange(left.shape[1])
        own = outputs.owner, outputs.is_class, effort.share(1), self.inputs.columns
        finding = find(problem := Problem(z, left, columns, *own), parse_kernel("ard"))
        effort.spent += len(finding.search.trials)
        fit = fit_finding(problem, finding)
        shares = fit.squared / (left**2).mean(0)
        return (fit.head, fit.noise, shares) if shares.mean() < LEFT else None

    def said(self, model: Model) -> list[str]:
        found, names = self.found, self.inputs.names
        said = [f"Chose a kinematic chain. {wording.summary(found.fit.calibration, names)}"]
        if self.tuning.urdf:
            said += [
                "The URDF's geometry is its prior."
                if found.is_nominal
                else "The URDF's geometry does not fit the poses, so it was not used."
            ]
        said += ["A Gaussian learns what it leaves."] * (not model.heads[0].is_idle)
        said += wording.backlash(found.fit.calibration, found.x, found.y, found.fit.kept, names)
        return said + pairing.described(found.shifts)


def attempt(
    inputs: Coding,
    outputs: Coding,
    x: Array,
    y: Array,
    pipeline: Pipeline,
    effort: Effort,
    warm: Model | None,
) -> Chained | None:
    """None if the settings or the rows rule a chain out. The rows are in the user's units."""
    tuning, count = effort.tuning, len(inputs.names) - len(pipeline.direction)
    kind = None if tuning.sensor == "auto" else tuning.sensor
    if obstacle := _obstacle(inputs, outputs, x, y, pipeline, tuning):
        if kind:
            raise SettingError("sensor", f"asks for a kinematic chain, but {obstacle}")
        return None
    tree = refusal = None
    try:
        tree = (
            urdf.read_tree(tuning.urdf, tuning.urdf_joints, inputs.names[:count])
            if tuning.urdf
            else None
        )
    except SettingError as error:  # it may yet suit a body whose outputs are torques
        refusal = error
    task = Task(
        x,
        y,
        inputs.names[:count],
        inputs.columns.periods[:count],
        {source: count + place for place, source in enumerate(pipeline.direction)},
        kind,
        warm.kinematics.calibration if warm and warm.kinematics else None,
        tree,
        tuning.seed,
        effort.began + (tuning.seconds or math.inf) / 2,
        tuning.evaluations or math.inf,
    )
    try:
        found = identify(task, tuning.k)
    except NumericalError:  # of a degenerate chain, which must not cost the other structures
        found = None
    if not found:
        return None
    if refusal and (kind or found.ratio < QUICKER):
        raise refusal
    sensor, channels = (
        found.fit.calibration.sensor,
        [replace(c, orientation=None, part=0) for c in outputs.channels],
    )
    if sensor.orientation:
        channels = with_orientation(channels, sensor.channels[3 * sensor.tips], sensor.orientation)
    if any(channel.period and not channel.orientation for channel in channels):
        return None
    return Chained(found, inputs, Coding.fit(channels, found.y[found.fit.kept]), tuning)


def _obstacle(
    inputs: Coding, outputs: Coding, x: Array, y: Array, pipeline: Pipeline, tuning: Tuning
) -> str | None:
    given: Sequence[str] = [key for key in FIXED if getattr(tuning, key)]
    usual = tuning.optimizer not in ("grid", "gp") and tuning.objective == "kfold"
    if (
        given
        or not (usual and tuning.machine == "auto" and tuning.standardize)
        or tuning.evaluations == 0
    ):
        return f"{given[0] if given else 'another setting'} asks for another machine"
    if outputs.is_class.any():
        return "an output is a class"
    if len(inputs.names) - len(pipeline.direction) > MAX_JOINTS:
        return f"a chain has {MAX_JOINTS} joints at most"
    if len(pipeline.sources) > len(pipeline.direction):
        return "a chain takes no derived inputs apart from directions"
    if tuning.sensor == "auto":
        return "an input is a rate" if seen_roles(x, inputs.names) is not None else None
    if not any(own.kind == tuning.sensor for own in sensors.candidates(y)):
        needs = sensors.NEEDS[tuning.sensor]
        return f"these {y.shape[1]} outputs cannot be those of a {tuning.sensor} sensor: {needs}"
    return None
