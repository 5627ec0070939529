"""Evolves an arm's geometry: a memetic (μ+λ) evolution strategy on mixed genes.

Makers put a joint's axis along x, y or z at its zero. So the discrete genes are those directions,
which joints slide, where a sensor is, the driver's conventions, and whether axes are crooked and
units and gains are free. The prior's scales mutate with a self-adaptive step (the thesis' equations
3.5 and 3.6). Least squares is the local step, and an individual passes on what it learns by it.
"""

from __future__ import annotations

import dataclasses
import itertools
from collections.abc import Generator, Sequence
from typing import NamedTuple

import numpy as np

from evokm_node.arrays import Array
from evokm_node.body.conventions import alternatives
from evokm_node.body.dynamics import GRAVITY, Body, frames_along, rotation
from evokm_node.body.evidence import Evidence
from evokm_node.body.individual import GENE_SPREAD, Individual
from evokm_node.body.linkage import Linkage
from evokm_node.body.motion import Motion
from evokm_node.body.shared import Shared

PARENTS, OFFSPRING = 4, 16
VARIED = 2  # of the offspring, that keep their structure and mutate the scales
LEAST_GAIN = 0.01  # of fitness, which is about the logarithm of the error
USUAL_ERROR = 0.12  # of the outputs' spread, for a real arm's right body
CONVENTION = 0.3  # the share of mutations that change one, once the usual ones have lost
STEPS = 6  # of least squares

DIRECTIONS = np.vstack([np.eye(3), -np.eye(3)]) + 0.0
_SIGNED = (
    np.diag(s)[list(p)]
    for p in itertools.permutations(range(3))
    for s in itertools.product((1.0, -1), repeat=3)
)
TURNS = np.array([turn for turn in _SIGNED if np.linalg.det(turn) > 0])  # the cube's 24
_UPRIGHT = TURNS[TURNS[:, 2, 2] != 0]


class Ranked(NamedTuple):
    fitness: float
    individual: Individual


Stage = Generator[list[Individual], list[float], None]  # it is sent the fitness of what it yields
Scoring = Generator[list[Individual], list[float], list[Ranked]]


class Evolution:
    """`sensors` are the links that a sensor may be in.

    Unless it `sweeps`, a population with the usual conventions keeps them.
    """

    def __init__(
        self,
        evidence: Evidence,
        rng: np.random.Generator,
        sensors: Sequence[int],
        sweeps: bool = True,
    ) -> None:
        self._evidence, self._rng, self._sensors = evidence, rng, sensors
        self._motion, self._sweeps = evidence.motion, sweeps

    def axes(self, founders: list[Individual], patience: float) -> Stage:
        """With no offsets and no local step. Gravity's torques need neither.

        It ends once `patience` offspring for each joint have gained nothing.
        """
        return self._run(founders, 0, patience)

    def whole(self, founders: list[Individual], patience: float) -> Stage:
        """Here the most promising offspring take the local step."""
        refined = [self._evidence.refined(one, 2 * STEPS) for one in founders]
        return self._run(refined, 2, patience)

    def _run(self, founders: list[Individual], refining: int, patience: float) -> Stage:
        parents = fittest((yield from _scored(founders)))
        seen, idle = {_structure(one) for one in founders}, 0
        freed = swept = np.inf  # the best fitness when each of these was last done
        while True:
            if refining and parents[0].fitness < freed - LEAST_GAIN:
                freed = parents[0].fitness
                parents = fittest(parents + (yield from self._refined(self._freed(parents[0][1]))))
                continue
            # The more of the outputs is unexplained, the more a better body may yet gain.
            hope = np.clip(np.exp(parents[0].fitness / 2) / USUAL_ERROR, 1, 2.5)
            if idle < patience * hope * self._motion.joints:
                brood = [self._child(parents, seen) for _ in range(OFFSPRING - VARIED)]
                brood += [self._varied(parents[0].individual) for _ in range(VARIED)]
            elif self._sweeps and patience > 1 and parents[0].fitness < swept - LEAST_GAIN:
                # One wrong convention spoils everything, so each is tried before it gives up.
                swept, brood = parents[0].fitness, alternatives(parents[0][1], self._motion)
                brood += self._hinged(parents[0].individual)
            else:
                brood = []
            if not brood:
                return
            scored, best = (yield from _scored(brood)), parents[0].fitness
            if refining:
                known = {_structure(own.individual) for own in parents}
                new = [one for _, one in fittest(scored) if _structure(one) not in known]
                scored += yield from self._refined(new[:refining] + brood[:1])
            parents = [
                own if own in parents else Ranked(own.fitness, self._evidence.settled(own[1]))
                for own in fittest(parents + scored)
            ]
            idle = 0 if parents[0].fitness < best - LEAST_GAIN else idle + OFFSPRING

    def _child(self, parents: list[Ranked], seen: set[bytes]) -> Individual:
        """Of the winner of a tournament. A structure is tried again only when few are left."""
        parent = parents[min(self._rng.integers(len(parents), size=2))].individual
        for _ in range(8):
            if (key := _structure(child := self._mutant(parent))) not in seen:
                break
        seen.add(key)
        return child

    def _refined(self, individuals: list[Individual]) -> Scoring:
        return _scored([self._evidence.refined(one, STEPS) for one in individuals])

    def _freed(self, one: Individual) -> list[Individual]:
        """Itself, and the same with or without crooked axes, and with or without free gains."""
        options = [one]
        if not one.mounted and not (one.crooked and one.sensor is not None):
            options.append(squared(one) if one.crooked else dataclasses.replace(one, crooked=True))
        if not one.mounted and one.sensor is None:
            options.append(dataclasses.replace(one, scaled=True))
        if one.scaled:
            options.append(dataclasses.replace(one, units=self._usual(one), scaled=False))
        if isinstance(self._evidence, Shared) and len(self._evidence.y) > 1:
            options.append(dataclasses.replace(one, gains=np.zeros(len(self._evidence.y))))
        if one.gains is not None:
            # Least squares drives a gain of the wrong sign towards zero, and cannot take it across.
            weakest, gains = int(one.gains.argmin()), one.gains.copy()
            gains[weakest] = np.median(gains)
            turned = one.reversed ^ {weakest}
            options.append(dataclasses.replace(one, gains=gains - gains.mean(), reversed=turned))
            options.append(dataclasses.replace(one, gains=None))
        return options

    def _hinged(self, one: Individual) -> list[Individual]:
        """With a sliding joint that turns after all, about each axis, and the next about each too.

        A slide hides a joint that is not yet understood, and no single mutation leads back from it.
        """
        body, options = one.body, []
        for k in np.flatnonzero(body.sliding & (not one.shaped)).tolist():
            units, position = one.units.copy(), body.linkage.drivers[k]
            units[position] = self._motion.angle[position]
            slides = (*body.slides[:k], False, *body.slides[k + 1 :])
            for turned in itertools.product(DIRECTIONS, repeat=min(2, len(slides) - k)):
                axes = body.frames[:, :, 2].copy()
                axes[k : k + 2] = turned
                hinged = dataclasses.replace(body, frames=frames_along(axes), slides=slides)
                options.append(dataclasses.replace(one, body=hinged, units=units))
        return options

    def _usual(self, one: Individual) -> Array:
        """The usual units that are nearest to its own."""
        pairs = zip(one.units, self._motion.angle, self._motion.angles, strict=True)
        usual = [min([a, *rest], key=lambda u: abs(np.log(u / unit))) for unit, a, rest in pairs]
        return np.where(one.body.sliding, one.units, usual)

    def _varied(self, one: Individual) -> Individual:
        sigma = float(np.clip(one.sigma * np.exp(self._rng.normal(0, 0.4)), 0.1, 1))
        genes = one.genes + sigma * GENE_SPREAD / 2 * self._rng.standard_normal(3)
        return dataclasses.replace(one, genes=genes, sigma=sigma)

    def _mutant(self, one: Individual) -> Individual:
        rng, joints = self._rng, self._motion.joints
        if one.sensor is not None and rng.random() < 0.3:
            return dataclasses.replace(one, sensor=int(rng.choice(self._sensors)))
        if one.mounted:
            return self._varied(one)
        odd = one.body.linkage != self._motion.linkage and one.sensor is None
        if odd and rng.random() < CONVENTION:
            return (others := alternatives(one, self._motion))[rng.integers(len(others))]
        if one.shaped:  # the arm may hang on a wall or from the ceiling
            body = dataclasses.replace(one.body, gravity=GRAVITY * rng.choice(DIRECTIONS))
            return self._varied(dataclasses.replace(one, body=body))
        # A crooked arm has no zero that matters, so it mutates about the middle of its motion.
        pose = self._evidence.x[:, :joints].mean(0) * one.crooked
        body, linkage = one.body.at(pose * one.units) if one.crooked else one.body, one.body.linkage
        axes, points, slides = body.frames[:, :, 2].copy(), body.points.copy(), [*body.slides]
        units = one.units.copy()
        for k in rng.integers(len(slides), size=min(rng.geometric(0.7), 3)):
            kind, position = rng.choice(4, p=[0.5, 0.3, 0.1, 0.1]), linkage.drivers[k]
            turn = rotation(2 * rng.standard_normal(3)) if one.crooked else rng.choice(TURNS[1:])
            if kind == 1:  # the rest of the arm turns with it
                rest = slice(k, next(own.stop for own in linkage.chains if own.stop > k))
                axes[rest] = axes[rest] @ turn
                points[rest] = (points[rest] - points[k]) @ turn + points[k]
            elif kind == 2:
                axes[k] *= -1
                own = {i for i, joint in enumerate(self._evidence.joints) if joint == position}
                one = dataclasses.replace(one, reversed=one.reversed - own)
            else:
                axes[k] = axes[k] @ turn
            if kind == 3 and linkage.drivers.count(position) == 1:
                slides[k] = not slides[k]
                units[position] = (self._motion.length if slides[k] else self._motion.angle)[
                    position
                ]
        body = Body(frames_along(axes), points, body.gravity, tuple(slides), linkage)
        body = body.at(-pose * units) if one.crooked else body
        return dataclasses.replace(one, body=body, units=units)


def upright(motion: Motion, linkage: Linkage) -> Individual:
    """A first joint that stands, and others that are parallel and level."""
    axes = DIRECTIONS[np.where(linkage.depths, 1, 2)]
    body = Body(
        frames_along(axes), 0 * axes, GRAVITY * DIRECTIONS[5], (False,) * len(axes), linkage
    )
    return Individual(body, motion.angle)


def squared(one: Individual) -> Individual:
    """With gravity, and each axis that is not given, along the nearest direction."""
    body, down = one.body, _nearest(one.body.gravity[None])[0] * one.body.gravity.any()
    frames = body.frames if one.shaped else frames_along(_nearest(body.frames[:, :, 2]))
    body = dataclasses.replace(body, frames=frames, gravity=GRAVITY * down)
    return dataclasses.replace(one, body=body, crooked=False)


def _scored(individuals: list[Individual]) -> Scoring:
    return [*map(Ranked, (yield individuals), individuals)]


def fittest(scored: list[Ranked]) -> list[Ranked]:
    """The best of each structure, so that the population stays diverse."""
    ranked: dict[bytes, Ranked] = {}
    for own in sorted(scored, key=lambda own: own.fitness):
        ranked.setdefault(_structure(own.individual), own)
        if len(ranked) == PARENTS:
            break
    return [*ranked.values()]


def _nearest(vectors: Array) -> Array:
    return np.asarray(DIRECTIONS[(vectors @ DIRECTIONS.T).argmax(1)])


def _structure(one: Individual) -> bytes:
    """Its discrete genes. They are the same for a body's turns about z, and its mirror images."""
    vectors = _nearest(np.vstack([one.body.gravity, one.body.frames[:, :, 2]]))
    polar = np.array([True, *one.body.slides])  # a mirror treats these otherwise than axes
    images = vectors @ _UPRIGHT * np.where(polar, _UPRIGHT[:, 2, 2:], 1)[..., None]
    flags = [*polar, one.crooked, one.gains is None, 0 if one.sensor is None else one.sensor + 1]
    least: bytes = min(image.tobytes() for image in images.astype(np.int8))
    conventions = one.body.linkage, one.body.gravity.any(), one.scaled or one.units.tolist()
    return least + bytes([*map(int, flags), *sorted(one.reversed)]) + repr(conventions).encode()
