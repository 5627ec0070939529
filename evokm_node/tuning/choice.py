"""Decides what kind of mapping the rows show, and so which kernels are searched, on which folds."""

from __future__ import annotations

import dataclasses
import math
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np

from evokm_node.arrays import Array
from evokm_node.body import conventions, urdf
from evokm_node.body.individual import Individual
from evokm_node.body.motion import Motion, given_roles, seen_roles
from evokm_node.body.tuning.competition import Competition, Verdict
from evokm_node.body.tuning.structures import ArmRows, Recipe
from evokm_node.errors import SettingError
from evokm_node.features import findings, signals
from evokm_node.features.pipeline import Pipeline
from evokm_node.kernels.base import Kernel
from evokm_node.kernels.physics import Chain
from evokm_node.kernels.text import parse_kernel
from evokm_node.machines.coding import Coding
from evokm_node.machines.model import Model
from evokm_node.tuning.fitness.folds import REPEATED, repeated_share
from evokm_node.tuning.fitness.objective import Candidate, Score
from evokm_node.tuning.fitness.problem import Problem
from evokm_node.tuning.running.budget import Effort
from evokm_node.tuning.running.driver import Progress, Search, Trial
from evokm_node.tuning.running.kernel_search import Finding, find
from evokm_node.tuning.settings import Tuning

Pair = tuple[Array, Array]  # inputs and outputs


@dataclass(frozen=True, eq=False)
class Choice:
    structure: str
    reason: str
    problems: list[Problem]  # one for each head
    findings: list[Finding]
    effort: Effort
    held_error: float | None  # for an arm: the structure's, on rows that it had never seen
    motion: Motion | None
    laps: bool


class Chooser:
    """One search. `warm` is a model that has served, whose kernels are further starts."""

    def __init__(
        self,
        inputs: Coding,
        outputs: Coding,
        pipeline: Pipeline,
        tuning: Tuning,
        warm: Model | None = None,
        log: Path | None = None,
        progress: Progress | None = None,
    ) -> None:
        self._inputs, self._outputs, self._effort = inputs, outputs, Effort(tuning, log, progress)
        self._pipeline = pipeline
        self._warm = {tuple(h.columns): h.machine.basis.kernel for h in warm.heads} if warm else {}
        default = "rbf" if tuning.optimizer == "grid" else "ard"
        self._kernel = parse_kernel(tuning.kernel or default)
        self._asked = next((chain for chain in _chains(self._kernel) if chain.open), None)

    def choose(
        self, t: Array, x: Array, y: Array, validation: Pair | None, trial: Array | None
    ) -> Choice:
        """For rows in the user's units."""
        inputs, outputs, effort = self._inputs, self._outputs, self._effort
        laps, recipes, verdict = self._mind_laps(inputs.encode(x)), list[Recipe](), None
        said = [*laps]
        if motion := self._motion(t, x):
            arm = partial(ArmRows, inputs, outputs, motion, effort.tuning.newton_metres(y.shape[1]))
            test = validation and arm(validation[0], outputs.encode(validation[1]))
            verdict, recipes = self._structure(rows := arm(x, outputs.encode(y)), test)
            held_by = f"The inputs hold {motion.describe(inputs.names)}."
            said = [held_by, *motion.remarks(inputs.names), *said, verdict.reason]
            said += self._describe(verdict.body, rows)
        elif self._free:
            said.insert(0, "Chose one Gaussian, since no input is the rate of another.")
        said += findings.of_pipeline(self._pipeline, inputs.names)
        said += findings.of_columns(np.hstack([x, y]), inputs.names + outputs.names)
        outside = validation and (inputs.encode(validation[0]), outputs.encode(validation[1]))
        z, targets, held = inputs.encode(x), outputs.encode(y), 0
        if outside and effort.tuning.objective == "holdout":
            z, targets = np.vstack([z, outside[0]]), np.vstack([targets, outside[1]])
            held = len(outside[0])
            outside = None
        groups = [r.outputs for r in recipes] or effort.tuning.grouped(len(outputs.channels))
        tuning = (
            effort.share(len(recipes) or 1).shared_by(len(recipes) or 1).within_size(len(groups))
        )
        owner, is_class = outputs.owner, outputs.is_class
        problems = [
            Problem(z, targets[:, c], c, owner[c], is_class[c], tuning, inputs.columns, held, trial)
            for c in (np.flatnonzero(np.isin(owner, group)) for group in groups)
        ]
        found = []
        for index, problem in enumerate(problems):
            found.append(self._find(problem, recipes[index] if recipes else None, outside))
            effort.spent += len(found[-1].search.trials)
        structure = "given" if tuning.kernel else verdict.structure if verdict else "gaussian"
        error = verdict.error if verdict else None
        reason = " ".join(filter(None, said))
        return Choice(structure, reason, problems, found, effort, error, motion, bool(laps))

    @property
    def _free(self) -> bool:
        """Whether the settings leave the structure open."""
        t = self._effort.tuning
        settled = t.kernel or t.groups or t.pareto or t.preset or t.ranges or t.evaluations == 0
        usual = t.optimizer not in ("grid", "gp") and t.objective in ("kfold", "holdout")
        return self._outputs.plain and usual and not settled

    def _mind_laps(self, z: Array) -> list[str]:
        tuning = self._effort.tuning
        if self._outputs.is_class.all() or (share := repeated_share(z)) < REPEATED:
            return []
        said = f"The laps repeat: {share:.0%} of the rows retrace earlier ones"
        if tuning.folds not in (None, "regions") or tuning.objective == "loo":
            return [f"{said} and vouch for each other, so cv_error flatters."]
        self._effort.tuning = dataclasses.replace(tuning, folds="regions")
        return [f"{said}, so each fold holds out a region of the inputs."]

    def _motion(self, t: Array, x: Array) -> Motion | None:
        tuning, inputs = self._effort.tuning, self._inputs
        if not (self._free or self._asked):
            if tuning.urdf:
                raise SettingError("urdf", "needs a chain: set kernel to chain, or leave it open")
            return None
        if self._asked and (not self._outputs.plain or tuning.groups or tuning.pareto):
            raise SettingError("kernel", "chain takes no classes, angles, groups or pareto")
        joints = (self._asked and self._asked.joints) or tuning.joints
        pipeline, derived = self._pipeline, self._pipeline.derivatives(len(inputs.names))
        # Past values and directions come last, and are no part of a motion.
        present = len(inputs.names) - len(pipeline.past + pipeline.direction)
        periods = signals.periods_of(x, inputs.columns.periods)
        x, measured = signals.unwrapped(x, periods), slice(present - len(derived))
        roles = seen_roles(x[:, measured], inputs.names[measured], derived)
        if joints and (roles is None or roles.shape[1] != joints):
            roles = given_roles(joints, present)
        if roles is None and tuning.urdf:
            body = urdf.read_body(tuning.urdf, tuning.urdf_joints, inputs.names, None)
            roles = given_roles(body.linkage.positions, present)
        if roles is None and self._asked:
            raise SettingError("joints", "must be given for a chain, since no input is a rate")
        return (
            None
            if roles is None
            else Motion.of(roles, t, x, inputs.names, periods, derived, bool(derived))
        )

    def _structure(self, arm: ArmRows, test: ArmRows | None) -> tuple[Verdict, list[Recipe]]:
        served = (chain for kernel in self._warm.values() for chain in _chains(kernel))
        competition = Competition(self._effort, next(served, None))
        if asked := self._asked:
            verdict = Verdict(
                "chain", competition.body(arm, given=asked if asked.axes else None), 0, ""
            )
        else:
            verdict = competition.run(arm, test)
        if verdict.structure == "gaussian":
            return verdict, []
        return verdict, competition.recipes(arm, verdict.structure, verdict.body)

    def _describe(self, body: Individual | None, arm: ArmRows) -> list[str]:
        if body is None:
            return []
        gains = body.gains is not None or bool(body.reversed)
        place = "joint torques" + ", each with a gain of its own" * gains
        place = place if body.sensor is None else f"a sensor after joint {body.sensor + 1}"
        origin = "given" if body.shaped else "evolved"
        names = [self._inputs.names[i] for i in arm.motion.roles[0]]
        said = [f"The outputs act as {place}, and the geometry was {origin}."]
        if body.sensor is None and arm.joints != tuple(range(len(names))):
            said.append(f"They are the torques of {', '.join(names[k] for k in arm.joints)}.")
        return [*said, *conventions.remarks(body, names)]

    def _find(self, problem: Problem, recipe: Recipe | None, outside: Pair | None) -> Finding:
        kernel, effort = self._kernel, self._effort
        if recipe is None:
            warm = self._warm.get(tuple(problem.columns))
            return find(problem, kernel, warm, effort.log, effort.report, outside)
        kernel = _filled(kernel, recipe.kernel) if self._asked else recipe.kernel
        # The likelihood has set the weights. A search on the folds follows if it has more to set,
        # or if it was given evaluations to spend.
        left = effort.spent < (effort.tuning.evaluations or 0)
        if kernel != recipe.kernel or (left and not any(c.masses for c in _chains(kernel))):
            return find(problem, kernel, None, effort.log, effort.report, outside)
        trial = Trial(Candidate(kernel, problem.tuning.C), Score(math.nan, math.nan, recipe.C))
        return Finding(trial, Search([], trial), problem.ranking(kernel, recipe.C))


def _chains(kernel: Kernel) -> list[Chain]:
    return [node for node in kernel.walk() if isinstance(node, Chain)]


def _filled(kernel: Kernel, terms: Kernel) -> Kernel:
    """With `terms` in place of each open chain."""
    if isinstance(kernel, Chain) and kernel.open:
        return terms
    return kernel.with_children(*(_filled(child, terms) for child in kernel.children))
