"""Levenberg-Marquardt for many small problems at once.

SciPy's takes one problem at a time, and importing it takes a quarter as long as a whole search.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from evokm_node.arrays import Array

EASIER, HARDER = 1 / 4, 16.0  # the damping's factor after a step that gains, and one that fails


class Quadratic(NamedTuple):
    """For B problems with k unknowns, whose residuals r have the Jacobian J."""

    cost: Array  # (B,): any measure that falls with rᵀr
    curvature: Array  # (B, k, k): JᵀJ
    descent: Array  # (B, k): −Jᵀr


def minimise(
    linearised: Callable[[Array], Quadratic],
    x: Array,
    steps: int,
    damping: float,
    least_gain: float = 0.0,
    moved: Callable[[Array, Array], Array] = np.add,
) -> tuple[Array, Array]:
    """From x (B, …) to the nearest minima, and their costs. `moved` applies steps (B, k) to x.

    `damping` is added to the curvature's diagonal at first. It ends early once a step changes no
    cost by as much as `least_gain`.
    """
    here, ridge = linearised(x), np.full((len(x), 1, 1), float(damping))
    for _ in range(steps):
        damped = here.curvature + ridge * np.eye(here.descent.shape[1])
        trial = moved(x, np.linalg.solve(damped, here.descent[..., None])[..., 0])
        there = linearised(trial)
        better, settled = there.cost < here.cost, np.abs(there.cost - here.cost) < least_gain
        x, *kept = (
            np.where(better, new.T, old.T).T
            for new, old in zip((trial, *there), (x, *here), strict=True)
        )
        here, ridge = Quadratic(*kept), ridge * np.where(better, EASIER, HARDER)[:, None, None]
        if settled.all():
            break
    return x, here.cost


def minimise_in_cube(
    linearised: Callable[[Array], tuple[Array, Array]], u: Array, steps: int, settled: float
) -> Array:
    """The projected method, for one problem whose unknowns lie between 0 and 1.

    `linearised` gives the residuals and their Jacobian. It ends once a step promises less than
    the share `settled` of the cost.
    """
    residuals, jacobian = linearised(u)
    damping = 1e-3 * float(residuals @ residuals)
    for _ in range(steps):
        descent, cost = -residuals @ jacobian, float(residuals @ residuals)
        # An unknown that presses against its bound stays there for this step.
        free = jacobian * ~(((u <= 0) & (descent < 0)) | ((u >= 1) & (descent > 0)))
        normal = free.T @ free + (damping + 1e-14) * np.eye(len(u))
        step = np.linalg.solve(normal, -residuals @ free)
        if not step @ descent > settled * cost:
            break
        other = linearised(trial := np.clip(u + step, 0, 1))
        if other[0] @ other[0] < cost:
            u, (residuals, jacobian), damping = trial, other, damping / 4
        else:
            damping = 4 * damping + float(step @ descent / (step @ step))
    return u
