"""The stages of the search for a body, from the axes alone to the whole mechanical system."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Sequence

import numpy as np

from evokm_node.body import gravity
from evokm_node.body.conventions import alternatives, by_size
from evokm_node.body.drive import DRY, VISCOUS
from evokm_node.body.dynamics import state_of
from evokm_node.body.evidence import Evidence
from evokm_node.body.evolution import (
    LEAST_GAIN,
    STEPS,
    USUAL_ERROR,
    Evolution,
    Ranked,
    Stage,
    fittest,
    squared,
    upright,
)
from evokm_node.body.identification import BodyRows
from evokm_node.body.individual import Individual
from evokm_node.body.linkage import Linkage
from evokm_node.body.shared import Shared

# Offspring for each joint that may gain nothing before a stage ends.
SEPARATE_AXES, SHARED_AXES, WHOLE, SENSOR = 16, 12, 10, 4
HELD_UP = 0.15  # the most fitness that a body which has served may gain, and still count as right
TELLING = 30  # independent rows. Fewer hardly tell one body from another, and get less patience.
RESTARTS = 4  # in a row that may gain nothing, where the order is unknown
HOPELESS = 0.5  # as far behind in fitness as this, the other kind of output is given up

Run = Callable[[Evidence, Stage], list[Ranked]]  # evaluates a stage, and returns its fittest


class BodySearch:
    """The outputs may be `torques`, or the wrench in one of the links in `sensors`."""

    def __init__(
        self,
        rows: BodyRows,
        torques: bool,
        sensors: Sequence[int],
        rng: np.random.Generator,
        run: Run,
    ) -> None:
        self.separate, self.shared = rows.separate(), rows.shared() if torques else None
        self.rows, self.motion, self.sensors = rows, rows.motion, sensors
        self.rng, self.run = rng, run
        self._effort = min(1.0, rows.independent / TELLING) ** 2

    def evolved(self, warm: Individual | None) -> Individual:
        """`warm` has served. If it fails, it joins late, or it would crowd out the others."""
        torques = [warm] if warm and warm.sensor is None else []
        sensed, axes = list[Ranked](), list[Ranked]()
        kept = self._held_up(warm) if warm else None
        # Its axes and their order may date from rows that hardly showed them.
        if kept and torques and kept.fitness > 2 * np.log(USUAL_ERROR):
            axes = self._axes(self.separate, self._founders(), SEPARATE_AXES)
        if kept and not (axes and self._outdone(kept.individual, axes[0])):
            return kept.individual
        if self.sensors:
            founders = [self._sensed()] + ([warm] if warm and not torques else [])
            sensed = self._axes(self.separate, founders, 0)
        if self.shared and not axes:
            axes = self._axes(self.separate, self._founders(), SEPARATE_AXES)
        if sensed and not (axes and sensed[0].fitness > axes[0].fitness + HOPELESS):
            sensed = self._beyond_sensor(sensed)
        if not axes or (sensed and sensed[0].fitness < axes[0].fitness - 4 * HOPELESS):
            return sensed[0].individual
        assert self.shared
        rough = self._restarted(self._whole(self.separate, [axes[0].individual], 0)[0])
        if sensed and sensed[0].fitness < rough.fitness:
            return sensed[0].individual
        rough = self._reordered(rough)
        # It starts afresh, so that one of the two may escape where the other was trapped.
        found, self.rows = rough.individual, self.rows.counted(rough.individual)
        self.shared, first = self.rows.shared(), upright(self.rows.motion, found.body.linkage)
        plumb = dataclasses.replace(
            first.body, gravity=first.body.gravity * found.body.gravity.any()
        )
        founders = [self._founders()[0], dataclasses.replace(first, body=plumb)]
        together = self._axes(self.shared, founders, SHARED_AXES)
        founders = [*torques, *(one for _, one in together[:2]), *_measured(self.shared, rough[1])]
        return self._finished(self.shared, founders)

    def mounted(self, given: Individual) -> Individual:
        """For a given shape: what the outputs are, the gains, the scales, and perhaps gravity."""
        places = [None] * bool(self.shared) + [*self.sensors]
        founders = [dataclasses.replace(given, sensor=sensor) for sensor in places]
        best = self._axes(self.separate, founders, SENSOR * (not given.mounted))[0].individual
        if best.sensor is not None or not self.shared:
            return self._whole(self.separate, [best], SENSOR)[0].individual
        self.rows = self.rows.counted(best)
        return self._finished(shared := self.rows.shared(), [given, *_measured(shared, best)])

    def loaded(self, warm: Individual) -> Individual:
        """For rows with and without a load. Only one shared body can take both."""
        assert self.shared
        starts = sorted(map(self.shared.settled, _measured(self.shared, warm)), key=self.shared)
        bare = dataclasses.replace(starts[0], body=_bare(warm).body, crooked=False)
        axes = self._axes(self.shared, [bare], SHARED_AXES)
        return self._finished(self.shared, [*starts[:2], *(one for _, one in axes[:2])])

    def _outdone(self, one: Individual, rival: Ranked) -> bool:
        """Whether other axes, or joints that are linked in another way, clearly fit better."""
        return rival.fitness < self.separate(_bare(one)) - 10 * LEAST_GAIN

    def _held_up(self, warm: Individual) -> Ranked | None:
        """It evolves on alone, if it fits these rows well and least squares can mend little."""
        evidence: Evidence
        if warm.sensor is not None:
            evidence, starts = self.separate, [warm]
        elif self.shared:
            evidence = shared = self.rows.counted(warm).shared()
            starts = [shared.settled(own) for own in _measured(shared, warm)]
        else:
            return None
        before = min(map(evidence, starts))
        if before > 2 * np.log(2 * USUAL_ERROR):
            return None
        best = self._whole(evidence, sorted(starts, key=evidence)[:2], 0)[0]
        return self._whole(evidence, [best[1]], SENSOR)[0] if best[0] > before - HELD_UP else None

    def _restarted(self, best: Ranked) -> Ranked:
        """If it fits badly, two kinds of arm get a population of their own.

        One has the usual order, and in the other a joint counts from the base. Each fits only once
        most of its axes are right, so a wrong order that fits a little may have crowded it out.
        """
        first = upright(self.motion, self.motion.linkage)
        first = dataclasses.replace(first, units=best.individual.units)
        usual = [first] * (best.individual.body.linkage != self.motion.linkage)
        coupled = [one for one in alternatives(first, self.motion) if one.body.linkage.mimics]
        for founders in filter(None, (usual, coupled)):
            if self._effort == 1 and best.fitness > 2 * np.log(USUAL_ERROR):
                axes = self._axes(self.separate, founders, SEPARATE_AXES, founders is coupled)
                found = self._whole(self.separate, [one for _, one in axes[:2]], 0)[0]
                best = found if found.fitness < best.fitness - 10 * LEAST_GAIN else best
        return best

    def _reordered(self, best: Ranked) -> Ranked:
        """Restarts from other orders: once if the usual one fits badly, and more if it has lost."""
        idle, count = 0, self.motion.joints
        while self._effort == 1 and idle < (
            RESTARTS
            if best.individual.body.linkage.order != self.motion.linkage.order
            else best.fitness > 2 * np.log(USUAL_ERROR)
        ):
            bare = _bare(best.individual)
            orders = [Linkage.of(self.rng.permutation(count).tolist()) for _ in range(count**2)]
            orders += [bare.body.linkage] * (idle == 0)
            founders = [
                dataclasses.replace(upright(self.motion, own), units=bare.units) for own in orders
            ]
            axes = self._axes(self.separate, founders, SEPARATE_AXES)
            found = self._whole(self.separate, [one for _, one in axes[:2]], 0)[0]
            idle = 0 if found.fitness < best.fitness - 10 * LEAST_GAIN else idle + 1
            best = min(best, found, key=lambda own: own.fitness)
        return best

    def _founders(self) -> list[Individual]:
        """Upright arms: in the order of the names, of the columns and of the torques' sizes."""
        motion, rows = self.motion, self.rows
        orders = [Linkage.of(range(motion.joints))]
        if len({*rows.joints}) == motion.joints:
            sizes = np.sqrt((rows.y**2).mean(0)) * rows.scale
            orders += by_size(sizes[np.argsort(rows.joints)])
        first = upright(motion, motion.linkage)
        return [first, *alternatives(first, motion), *(upright(motion, own) for own in orders)]

    def _finished(self, shared: Shared, founders: list[Individual]) -> Individual:
        """Errors that last make few rows independent, and then speak for the plainer body."""
        founders = [one for _, one in self._whole(shared, founders, 0)]
        return self._whole(self.rows.shared(founders[0]), founders, WHOLE)[0].individual

    def _sensed(self) -> Individual:
        linkage = Linkage.of(self.motion.linkage.drivers)
        q = linkage.moved(state_of(self.separate.x, self.motion.angle))[0].T
        body, sensor = gravity.guess(q, self.separate.y.T, self.rng)
        body = dataclasses.replace(body, linkage=linkage)
        guess = Individual(body, self.motion.angle, sensor - 1, crooked=True)
        return guess if self.shared else self.separate.refined(guess, STEPS)

    def _beyond_sensor(self, guesses: list[Ranked]) -> list[Ranked]:
        """Weight shows only the axes before a sensor. Those after it get a search of their own."""
        founders, joints = [one for _, one in guesses], self.motion.joints
        found = self._whole(self.separate, founders, SENSOR)
        if beyond := (joints - 1 - (found[0].individual.sensor or 0)) / joints:
            axes = self._axes(self.separate, founders, beyond * 2 * SEPARATE_AXES)
            found += self._whole(self.separate, [one for _, one in axes], beyond * WHOLE)
        return fittest(found)

    def _axes(
        self, evidence: Evidence, founders: list[Individual], patience: float, sweeps: bool = True
    ) -> list[Ranked]:
        evolution = Evolution(evidence, self.rng, self.sensors, sweeps)
        return self.run(evidence, evolution.axes(founders, self._effort * patience))

    def _whole(
        self, evidence: Evidence, founders: list[Individual], patience: float
    ) -> list[Ranked]:
        evolution = Evolution(evidence, self.rng, self.sensors)
        return self.run(evidence, evolution.whole(founders, self._effort * patience))


def _bare(one: Individual) -> Individual:
    """Square and with no offsets, so that it is its mutants' peer."""
    body = squared(one).body
    return Individual(
        dataclasses.replace(body, points=0 * body.points), one.units, scaled=one.scaled
    )


def _measured(shared: Shared, one: Individual) -> list[Individual]:
    """The ways in which a geometry's torques may be measured: alike, or each with its own gain.

    Friction takes energy out, so an output whose friction would put it in has a negative gain.
    """
    one = dataclasses.replace(one, genes=np.zeros(3))  # the mass gene meant another thing
    one = shared.settled(one)
    found = shared.posterior(one)
    friction = np.einsum("pf,pfn->pn", found.own[:, DRY], shared.own[:, DRY])
    backwards = frozenset(np.flatnonzero((friction * shared.own[:, VISCOUS]).sum(1) < 0).tolist())
    free = dataclasses.replace(one, gains=np.zeros(len(shared.y)))
    # In unrelated units, the best guess is that each output is as large as the prior expects.
    expected = found.design[:, shared.own.shape[1] : -1].var(2).sum(1) + 1e-100
    gains = np.log(shared.share * shared.weights.mean(1) / expected) / 2
    genes = one.genes + np.array([gains.mean(), 0, 0])
    unrelated = dataclasses.replace(
        one, genes=genes, gains=gains - gains.mean(), reversed=backwards
    )
    turned = [dataclasses.replace(free, reversed=backwards)] * bool(backwards)
    return [one, free, *turned, unrelated]
