"""The evidence for one mechanical system, whose inertial numbers all joints share.

τⱼ = gⱼ Yⱼ π + the terms of joint j's drive + its own noise, with Gaussian priors on the weights.
"""

from __future__ import annotations

import dataclasses
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from evokm_node import regression
from evokm_node.arrays import Array
from evokm_node.body.conventions import oddities
from evokm_node.body.dynamics import GRAVITY, Body, state_of
from evokm_node.body.evidence import DELTA, Evidence, Linearised
from evokm_node.body.individual import LINK_MEAN, Individual, link_spread

# A wrong convention spoils most of the fit. One that mends less is standing in for something else.
ODD = 0.7
LEAST_NOISE = 1e-8  # of an output's variance


def carrying(body: Body, numbers: Array, state: Array, loaded: Array | None) -> Array:
    """As `Body.torques`. In the `loaded` rows, the last ten numbers are those of a load."""
    if loaded is None:
        return body.torques(numbers, state)
    load = np.outer(np.arange(len(numbers) - 1) == body.linkage.hand, numbers[-1])
    return np.asarray(body.torques(numbers[:-1], state) + loaded * body.torques(load, state))


@dataclass(frozen=True, eq=False)
class Posterior:
    """Over the shared weights u (s,) and each output's own v (p, f), with priors of variance 1."""

    fitness: float
    noise: Array  # (p,): the variances that the residuals ask for
    shared: Array  # u
    own: Array  # v
    residuals: Array  # (p, n), unweighted
    covariance: Array  # (s, s): of u
    own_covariance: Array  # (p, f, f): of v, given u
    pull: Array  # (p, f, s): how far v falls as u rises
    design: Array  # (p, f + s + 1, n): features and targets, times the roots of the rows' weights
    precision: Array  # (p,): one over the noise that it was worked out with

    def taught(self, individual: Individual) -> Individual:
        """With this noise, and the mass that the shared weights ask for (MacKay, 1992)."""
        away = self.shared - np.resize(LINK_MEAN, len(self.shared))
        determined = len(away) - np.trace(self.covariance)
        heavier = np.log((away @ away + 2) / (determined + 2)) / 2
        genes = individual.genes + np.array([heavier, 0, 0])
        return dataclasses.replace(individual, noise=self.noise, genes=genes)


@dataclass(frozen=True, eq=False)
class Shared(Evidence):
    scale: Array  # (p,): N·m in one unit of y, as far as that is known
    weights: Array  # (p, n): how much each row says, up to 1
    share: Array  # (p,): of the rows, that count as independent
    loaded: Array | None = None  # (n,): the rows with a load, which counts as one more link

    @cached_property
    def first_mass(self) -> float:
        """Its weight at a metre is the greatest torque's root mean square."""
        return float((np.sqrt((self.y**2).mean(1)) * self.scale).max() / GRAVITY + 1e-100)

    @property
    def values(self) -> float:
        return float(self.share.sum() * len(self.x))

    def fitness(self, individual: Individual) -> float:
        return self.posterior(individual).fitness

    def factors(self, individual: Individual) -> Array:
        """(p,): from N·m to y."""
        factors = np.exp(0 if individual.gains is None else individual.gains) / self.scale
        factors[[*individual.reversed]] *= -1
        return np.asarray(factors)

    def posterior(self, individual: Individual, rounds: int = 2) -> Posterior:
        """Each round moves the noise towards its likeliest value (expectation maximisation)."""
        state = state_of(self.x, individual.units)
        spread = self._spread(individual).ravel()
        (p, f, n), s = self.own.shape, len(spread)
        rigid = individual.body.regressor(state)
        if self.loaded is not None:
            rigid = np.hstack([rigid, rigid[:, [individual.body.linkage.hand]] * self.loaded])
        rigid = rigid.reshape(-1, s, n)
        mean, design = np.tile(LINK_MEAN, s // 10), np.empty((p, f + s + 1, n))
        design[:, f:-1] = (
            rigid[list(self.joints)] * np.outer(self.factors(individual), spread)[..., None]
        )
        design[:, :f], design[:, -1] = self.own, self.y - mean @ design[:, f:-1]
        design *= self._roots
        gram, count = design @ design.transpose(0, 2, 1), self.share * n
        noise = np.full(p, 0.03) if individual.noise is None else individual.noise
        for _ in range(rounds):
            precision = 1 / noise
            normal = gram * precision[:, None, None]
            u, root, [drives], _, volume = regression.solve([normal], s)
            v, pull = drives.mean[..., 0], drives.pull[:, :, 0]
            covariance, own_covariance = root @ root.T, drives.root @ drives.root.swapaxes(1, 2)
            residuals = design[:, -1] - u @ design[:, f:-1] - (v[:, None] @ design[:, :f])[:, 0]
            # How many weights each output determines, which is how many rows it loses to them.
            cross = normal[:, :f, f:-1] + pull
            used = normal[:, f:-1, f:-1].reshape(p, -1) @ covariance.ravel()
            used -= (cross * (pull @ covariance)).sum((1, 2))
            used += f - np.einsum("pii->p", own_covariance)
            squared = (residuals**2).sum(1)
            noise = (squared + used * noise) / count + LEAST_NOISE
        # The variational bound, which is exact once the noise has settled.
        cost = count @ np.log(noise) + u @ u + (v * v).sum() + volume - used.sum()
        fitness = (cost + self._prior_cost(individual)) / self.values
        fitness += ODD * (oddities(individual, self.motion) > 1)
        rest = residuals / self._roots[:, 0], covariance, own_covariance, pull, design, precision
        return Posterior(float(np.nan_to_num(fitness, nan=np.inf)), noise, u + mean, v, *rest)

    def numbers(self, individual: Individual, posterior: Posterior) -> Array:
        """(N, 10): the inertial numbers."""
        return np.asarray(self._spread(individual) * posterior.shared.reshape(-1, 10))

    def _spread(self, individual: Individual) -> Array:
        masses = individual.masses(self.first_mass)
        return link_spread(
            np.append(masses, masses[:1][: self.loaded is not None] / 2), individual.size
        )

    def settled(self, individual: Individual) -> Individual:
        if individual.gains is not None:
            still = dataclasses.replace(individual, shaped=True, crooked=False)
            individual = dataclasses.replace(individual, gains=self.refined(still, 2).gains)
        return self.posterior(individual).taught(individual)

    @cached_property
    def _roots(self) -> Array:
        return np.asarray(np.sqrt(self.share[:, None] * self.weights)[:, None])

    def _linearised(self, individual: Individual, bodies: Body, units: Array) -> Linearised:
        state = state_of(self.x, individual.units)
        found, factors = self.posterior(individual), self.factors(individual)[:, None]
        numbers = self.numbers(individual, found)
        stretched = [
            carrying(individual.body, numbers, state_of(self.x, own), self.loaded) for own in units
        ]
        torques = (
            np.array([*carrying(bodies, numbers, state, self.loaded), *stretched])[:, self.joints]
            * factors
        )
        slopes = (torques[1:] - torques[0]) / DELTA  # (moves, p, n)
        if individual.gains is not None:
            slopes = np.concatenate(
                [slopes, (np.eye(len(factors)) - 1 / len(factors))[..., None] * torques[0]]
            )
        f, sure = self.own.shape[1], np.sqrt(found.precision)[:, None, None]
        slopes = slopes.transpose(1, 0, 2) * self._roots * sure  # (p, moves, n)
        products = slopes @ found.design[:, :-1].transpose(0, 2, 1) * sure
        by_own = products[:, :, :f]
        by_shared = (products[:, :, f:] - by_own @ found.pull).sum(0)
        curvature = slopes @ slopes.transpose(0, 2, 1)
        curvature -= by_own @ found.own_covariance @ by_own.transpose(0, 2, 1)
        curvature = curvature.sum(0) - by_shared @ found.covariance @ by_shared.T
        descent = np.einsum("pmn,pn->m", slopes, found.residuals * (self._roots * sure)[:, 0])
        return found.fitness, found.taught(individual), curvature, descent
