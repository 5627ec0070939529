"""Real links for a given geometry, whose torques are those of another body.

Two geometries of one arm may differ in their frames, in their origins along the axes and by a
mirror. Their torques do not, so the inertial numbers pass from one to the other by a regression.
"""

from __future__ import annotations

import dataclasses
import itertools
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.optimize import least_squares

from evokm_node import regression
from evokm_node.arrays import Array
from evokm_node.body.dynamics import GRAVITY, Body
from evokm_node.body.individual import link_spread
from evokm_node.body.inertia import USUAL_LINK, numbers_of, plausible, pseudo_inertia

ROWS = 200  # that the probes count as, since what a geometry cannot follow is no white noise
EXACT = 1e-4  # of the variance: a closer fit than this earns no more weight
ROTOR = 0.2  # a rotor's prior deviation over its size. So links stand in where that is easy.
BALL = 0.01  # of a usual link: added to the given ones, which may be points or rods
SLACK = 1.5  # another direction of gravity must beat the body's own by this factor in the cost


@dataclass(frozen=True, eq=False)
class Target:
    """The rigid-body torques of p joints, in N·m, with their rotors'."""

    state: Array  # (3, N, n)
    joints: Array  # (p,)
    torques: Array  # (p, n)
    variance: Array  # (p, n)
    rotors: Array  # (p,), positive
    masses: Array  # (M,): what each position's link may weigh

    def counted_from(self, zeros: Array) -> Target:
        """With these angles (M,) taken off the positions."""
        state = self.state - np.array([1, 0, 0])[:, None, None] * zeros[:, None]
        return dataclasses.replace(self, state=state)


class FittedLinks(NamedTuple):
    numbers: Array  # (N, 10)
    rotors: Array  # (p,): what the links do not stand in for
    residuals: Array  # (p, n)


def refitted(body: Body, given: Array, target: Target) -> FittedLinks:
    """What the torques leave open stays near the `given` numbers (N, 10), if those are real."""
    (usual, spread), weights = _prior(body, given, target), 1 / target.variance
    design = _design(body, target) * spread
    for _ in range(3):
        mean, root, residuals = _solved(design, usual, target, weights)
        misfit = np.maximum((residuals**2 / target.variance).mean(1, keepdims=True), EXACT)
        weights = 1 / (misfit * target.variance)
    links = len(given)
    found = plausible(mean, root, links, usual)
    numbers, rotors = np.split(found * spread, [10 * links])
    numbers = numbers.reshape(links, 10)
    if not body.slides[0] and (first := target.joints == body.linkage.drivers[0]).any():
        # On the first link, a ring about the axis does exactly what the rotor does.
        numbers[0] += rotors[first].mean() * numbers_of(np.diag([0.5, 0.5, 0, 0]))[0]
        rotors[first] = 0
    fitted = design @ (np.append(numbers, rotors) / spread)
    return FittedLinks(numbers, rotors, target.torques - fitted)


def zeros(body: Body, given: Array, target: Target) -> Array:
    """(M,): the driver's angles at the body's zero pose, in quarter turns, found greedily.

    A servo usually counts from half a turn before its middle. Other zeros than the driver's must
    clearly fit better, with the body's own gravity and numbers near the `given` ones.
    """
    (usual, spread), weights = _prior(body, given, target), 1 / target.variance

    def cost(angles: Array, body: Body = body) -> float:
        design = _design(body, target.counted_from(angles)) * spread
        return float((_errors(design, usual, target, weights) ** 2).sum())

    turning, floor = ~body.sliding, 0.1 * ROWS * len(weights)
    if (own := cost(none := np.zeros(len(turning)))) < floor:
        return none
    middles = np.pi * np.round(np.median(target.state[0], axis=1) / np.pi) * turning
    best = min(none, middles, np.pi * turning, key=cost)
    steps = np.pi / 2 * np.kron([[1], [-1], [2]], np.eye(len(turning))[turning])
    while len(steps) and SLACK * cost(other := min(best + steps, key=cost)) + floor < cost(best):
        best = other
    tilted = cost(none, mounted(body, given, target)) if body.gravity.any() else own
    return best if SLACK * cost(best) + floor < own and cost(best) < tilted + floor else none


def mounted(body: Body, given: Array, target: Target) -> Body:
    """With another direction of gravity, if the torques clearly ask for one."""
    (usual, spread), weights = _prior(body, given, target), 1 / target.variance
    gravities = np.eye(4, 3, -1) * GRAVITY
    designs = np.array([_design(dataclasses.replace(body, gravity=g), target) for g in gravities])
    designs *= spread
    designs[1:] -= designs[0]  # it is affine in gravity

    def errors(down: Array) -> Array:
        design = designs[0] + np.tensordot(down / np.linalg.norm(down), designs[1:], 1)
        return _errors(design, usual, target, weights)

    def cost(down: Array) -> float:
        return float((errors(down) ** 2).sum())

    if (own := cost(body.gravity)) < (floor := 0.1 * ROWS * len(weights)):
        return body
    starts = [np.array(v, float) for v in itertools.product((-1, 0, 1), repeat=3) if any(v)]
    down = least_squares(errors, min(starts, key=cost), max_nfev=15).x
    if own < SLACK * cost(down) + floor:
        return body
    return dataclasses.replace(body, gravity=GRAVITY * down / np.linalg.norm(down))


def _prior(body: Body, given: Array, target: Target) -> tuple[Array, Array]:
    """Its mean over its deviation, and its deviation: for the links, then for the rotors."""
    spread = link_spread(np.maximum(given[:, 0], target.masses[[*body.linkage.drivers]]), 1.0)
    usual = given / spread + BALL * USUAL_LINK
    real = (given[:, 0] > 0) & (np.linalg.eigvalsh(pseudo_inertia(usual))[:, 0] > 0)
    usual[~real] = USUAL_LINK
    # The first rotor stays free, since it joins its link afterwards.
    first = target.joints == body.linkage.drivers[0]
    rotors, shares = np.where(first, 1.0, 0.1), np.where(first, 1.0, ROTOR)
    return np.append(usual, rotors), np.append(spread, shares * target.rotors)


def _design(body: Body, target: Target) -> Array:
    """(p, n, 10 N + p)."""
    p, n = target.torques.shape
    links = body.regressor(target.state)[target.joints].reshape(p, -1, n)
    rotors = np.eye(p)[..., None] * target.state[2, target.joints]
    return np.concatenate([links, rotors], axis=1).transpose(0, 2, 1)


def _errors(design: Array, usual: Array, target: Target, weights: Array) -> Array:
    """The weighted residuals of `_solved`, and how far its numbers lie from the `usual` ones."""
    mean, _, residuals = _solved(design, usual, target, weights)
    return np.append(residuals * np.sqrt(weights * ROWS / weights.shape[1]), mean - usual)


def _solved(design: Array, usual: Array, target: Target, weights: Array) -> tuple[Array, ...]:
    """A ridge regression towards `usual`: its mean, its covariance's root, and the residuals."""
    table = np.dstack([design, target.torques - design @ usual]).reshape(-1, len(usual) + 1)
    share = weights.ravel() * ROWS / weights.shape[1]
    found = regression.solve([(table.T * share) @ table], len(usual))
    return usual + found.mean, found.root, target.torques - design @ (usual + found.mean)
