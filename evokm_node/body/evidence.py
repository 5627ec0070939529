"""How likely a body makes the rows: the marginal likelihood, with its weights integrated out.

A fitness is −2 log evidence for each independent value, so it is about the logarithm of the noise's
variance. Arrays have the rows last.
"""

from __future__ import annotations

import dataclasses
from abc import ABC, abstractmethod
from dataclasses import dataclass

import numpy as np

from evokm_node.arrays import Array
from evokm_node.body.conventions import oddities
from evokm_node.body.dynamics import LENGTH, Body
from evokm_node.body.individual import GENE_SPREAD, Individual, moved
from evokm_node.body.motion import Motion
from evokm_node.errors import NumericalError
from evokm_node.least_squares import Quadratic, minimise

OCCAM = 8.0  # what a free tilt or gain costs in −2 log evidence: it is found to a fiftieth or so
MISFIT = 0.035  # of a real arm's error: what a free tilt removes, by standing in for other things
SLIDE, TRAVEL = 24.0, 0.15  # what a sliding joint costs, and its usual deviation in metres
PARALLEL = 2.0  # what two parallel axes in a row cost: in most arms, most are perpendicular
GAIN_SPREAD = 0.4  # of a gain's logarithm, which has Student's t with 2 degrees of freedom
DELTA = 1e-5  # the step of finite differences

# An individual's fitness; itself with the noise and the mass that the rows ask for; and JᵀJ and
# −Jᵀr along the moves of its body and its gains.
Linearised = tuple[float, Individual, Array, Array]


@dataclass(frozen=True, eq=False)
class Evidence(ABC):
    """Output i of p is the torque of joint `joints[i]`, unless an individual has a sensor."""

    motion: Motion
    x: Array  # (n, M × orders): positions, velocities and accelerations, in the positions' units
    y: Array  # (p, n), over their spread but not centred
    joints: tuple[int, ...]
    own: Array  # (p, f, n): the features of each output's own drive

    @property
    def values(self) -> float:
        """How many of y count as independent."""
        return self.y.size

    def __call__(self, individual: Individual) -> float:
        """Its fitness, or infinity if it cannot be solved."""
        try:
            with np.errstate(all="ignore"):
                fitness = self.fitness(individual)
        except (NumericalError, np.linalg.LinAlgError):
            return np.inf
        return fitness if np.isfinite(fitness) else np.inf

    @abstractmethod
    def fitness(self, individual: Individual) -> float: ...

    @abstractmethod
    def _linearised(self, individual: Individual, bodies: Body, units: Array) -> Linearised:
        """`bodies` are its own and one a step of DELTA along each move, and `units` more steps."""

    def settled(self, individual: Individual) -> Individual:
        """With whatever it passes on that is quick to learn."""
        return individual

    def refined(self, individual: Individual, steps: int) -> Individual:
        """After least squares on its shape, gravity, units and gains, as far as those are free.

        The weights are projected out (Kaufman, 1975).
        """
        positions, gains, scaled = len(individual.units), individual.gains, individual.scaled
        # About the mean pose, moving one joint's axis disturbs the other links least. But square
        # axes are so at the zero pose, from which other units must then count.
        pose = self.x[:, :positions].mean(0) * (individual.crooked or not scaled)
        here = dataclasses.replace(self, x=self.x - np.pad(pose, (0, self.x.shape[1] - positions)))
        body, shape = individual.body.at(pose * individual.units), not individual.shaped
        free = np.zeros((len(body.slides), 4), bool)
        free[body.linkage.depths > 0, 2:] = shape
        free[: None if shape else 1, :2] = individual.crooked
        moves = np.eye(free.size)[free.ravel()].reshape(-1, *free.shape)
        stretches = np.eye(positions)[scaled & ~body.sliding & ~self.motion.wraps]
        count, best, least = len(moves), individual, np.inf
        first_gain = count + len(stretches)

        def at(x: Array) -> tuple[Individual, Body]:
            """The individual, and its body with a small step along each move."""
            near = x[:count] + DELTA * np.eye(count + 1, count, -1)
            bodies = moved(body, np.tensordot(near, moves, 1))
            own = None if gains is None else gains + x[first_gain:] - x[first_gain:].mean()
            units = individual.units * np.exp(x[count:first_gain] @ stretches)
            return dataclasses.replace(best, body=bodies[0], units=units, gains=own), bodies

        def linearised(x: Array) -> Quadratic:
            nonlocal best, least
            own, bodies = at(x[0])
            units = own.units * (1 + DELTA * stretches)
            fitness, found, curvature, descent = here._linearised(own, bodies, units)
            if fitness < least:
                least, best = fitness, found
            offsets = bodies.offsets.reshape(count + 1, -1) / (LENGTH * own.size)
            stretch = (offsets[1:] - offsets[0]) / DELTA
            curvature[:count, :count] += stretch @ stretch.T
            descent[:count] -= stretch @ offsets[0]
            if own.gains is not None:
                ridge = 3 / (GAIN_SPREAD**2 + own.gains**2)
                curvature[first_gain:, first_gain:] += np.diag(ridge)
                descent[first_gain:] -= ridge * own.gains
            return Quadratic(np.array([fitness]), curvature[None], descent[None])

        start = np.zeros((1, first_gain + (0 if gains is None else len(gains))))
        if not start.size:
            return individual
        try:
            end = minimise(linearised, start, steps, 2.0, 1 / self.values + 0.002, _step)[0][0]
        except (NumericalError, np.linalg.LinAlgError):
            return individual
        found = at(end)[0]
        return dataclasses.replace(found, body=found.body.at(-pose * found.units))

    def _prior_cost(self, individual: Individual) -> float:
        gains, joints = individual.gains, len(individual.units)
        freedoms = 2 * individual.crooked * (1 if individual.shaped else joints)
        freedoms += oddities(individual, self.motion) - 1
        cost = ((individual.genes / GENE_SPREAD) ** 2).sum()
        cost += (OCCAM + MISFIT * self.values * (individual.sensor is None)) * freedoms
        cost += (individual.body.offsets**2).sum() / (LENGTH * individual.size) ** 2
        cost += OCCAM * len(individual.reversed)
        axes = individual.body.frames[:, :, 2]
        cost += PARALLEL * (((axes[1:] * axes[:-1]).sum(1)) ** 2).sum()
        travel = (self.x[:, :joints].std(0) * individual.units)[individual.body.sliding]
        cost += (SLIDE + (travel / TRAVEL) ** 2).sum()
        if gains is not None:
            cost += OCCAM * (len(gains) - 1) + 3 * np.log1p((gains / GAIN_SPREAD) ** 2).sum()
        return float(cost)


def _step(x: Array, step: Array) -> Array:
    """Tilts, shifts and logarithms are far from linear beyond 1, so no step goes further."""
    return np.asarray(x + step / max(1.0, np.abs(step).max()))
