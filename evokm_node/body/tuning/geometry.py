"""Runs the search for a body through the driver, which has the budget, the log and the cluster."""

from __future__ import annotations

import dataclasses
import hashlib
import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from evokm_node.body import urdf
from evokm_node.body.evidence import Evidence
from evokm_node.body.evolution import Ranked, Stage, fittest, squared
from evokm_node.body.identification import BodyRows
from evokm_node.body.individual import Individual
from evokm_node.body.motion import UNITS, unit_name
from evokm_node.body.search import BodySearch
from evokm_node.body.tuning.structures import ArmRows, chain_for
from evokm_node.errors import SettingError
from evokm_node.kernels.physics import Chain
from evokm_node.tuning.fitness.objective import FAILED, Candidate, Score
from evokm_node.tuning.running.budget import Effort
from evokm_node.tuning.running.driver import Log, Strategy, drive, fingerprint
from evokm_node.tuning.running.pools import evaluator

EVALUATIONS = 1500  # a limit on one stage, which only an arm of many joints reaches
SMALL = 24  # inputs; with so few, threads lose more to the GIL than they gain


@dataclass(frozen=True)
class _Entry(Candidate):
    individual: Individual | None = None

    @cached_property
    def key(self) -> str:
        one = self.individual
        assert one is not None
        parts = (
            one.body.packed,
            one.units,
            one.genes,
            one.gains,
            one.noise,
            one.sensor,
            one.crooked,
            one.scaled,
            sorted(one.reversed),
            *dataclasses.astuple(one.body.linkage),
        )
        return hashlib.sha256(
            b"".join(np.array(own, float).tobytes() for own in parts)
        ).hexdigest()[:24]


@dataclass(frozen=True)
class _Objective:
    evidence: Evidence

    def __call__(self, entry: Candidate) -> Score:
        assert isinstance(entry, _Entry) and entry.individual
        fitness = self.evidence(entry.individual)
        return Score(fitness, math.exp(min(fitness, 700)), 1.0) if fitness < math.inf else FAILED


def find_body(effort: Effort, arm: ArmRows, warm: Chain | None, given: Chain | None) -> Individual:
    """`warm` is a geometry that has served, and `given` is the user's."""
    tuning, motion, sensors = effort.tuning, arm.motion, arm.sensors
    if not (arm.torques or sensors):
        raise SettingError(
            "urdf" if tuning.urdf else "kernel",
            f"needs outputs that are the torques of the {motion.joints} joints, or the forces "
            f"and torques of one sensor, and there are {arm.y.shape[1]}",
        )

    search = search_for(effort, arm.rows, arm.torques, sensors)
    if tuning.urdf:
        names = [arm.inputs.names[i] for i in motion.roles[0]]
        body = urdf.read_body(tuning.urdf, tuning.urdf_joints, names, motion.joints)
        search.sensors = sensors if len(body.chains) == 1 else ()
        return search.mounted(
            Individual(body, np.where(body.sliding, motion.length, motion.angle), shaped=True)
        )
    if given:
        return search.mounted(
            dataclasses.replace(individual_of(given), shaped=True, mounted=True, crooked=False)
        )
    start = individual_of(warm) if warm and warm.joints == motion.joints else None
    fits = start and (arm.torques if start.sensor is None else start.sensor in sensors)
    return search.evolved(start if fits else None)


def search_for(effort: Effort, rows: BodyRows, torques: bool, sensors: Sequence[int]) -> BodySearch:
    def run(evidence: Evidence, stage: Stage) -> list[Ranked]:
        """It takes half of the evaluations that are left, if they are limited."""
        own = dataclasses.replace(effort.share(2), target=None, stall=None)
        if not own.workers and evidence.x.shape[1] <= SMALL:
            own = dataclasses.replace(own, workers=1)
        book = Log(effort.log, fingerprint(evidence) if effort.log else "")
        with evaluator(_Objective(evidence), own) as evaluate:
            budget = own.evaluations or EVALUATIONS
            trials = drive(_strategy(stage), evaluate, budget, own, book, effort.report).trials
        effort.spent += len(trials)
        effort.geometry = max(effort.geometry, trials, key=len)
        entries = ((trial.score.fitness, trial.candidate) for trial in trials)
        return fittest(
            [Ranked(f, e.individual) for f, e in entries if isinstance(e, _Entry) and e.individual]
        )

    rng = np.random.default_rng([effort.tuning.seed, len(rows.x)])
    return BodySearch(rows, torques, sensors, rng, run)


def individual_of(chain: Chain) -> Individual:
    sensor = None if chain.sensor is None else int(chain.sensor) - 1
    one = Individual(chain.body, np.array(chain.units or [1.0] * chain.joints), sensor)
    square = np.allclose(squared(one).body.packed, one.body.packed, atol=1e-4)
    scaled = any(unit_name(unit) not in UNITS for unit in one.units[~one.body.sliding])
    return dataclasses.replace(one, crooked=not square, scaled=scaled)


def _strategy(stage: Stage) -> Strategy:
    individuals = next(stage, None)
    while individuals:
        scores = yield [_Entry(chain_for(one), individual=one) for one in individuals]
        try:
            individuals = stage.send([score.fitness for score in scores])
        except StopIteration:
            return
