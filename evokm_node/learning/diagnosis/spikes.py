"""Finds lone false readings, such as a camera's false detections, by the model's errors."""

from __future__ import annotations

import numpy as np

from evokm_node.arrays import Array
from evokm_node.learning.constants import MIN_ROWS, NORMAL
from evokm_node.learning.diagnosis.noise import Density, medians, neighbours
from evokm_node.learning.diagnosis.standing import LEAP
from evokm_node.learning.diagnosis.trail import Trail
from evokm_node.learning.rows import VALUES, Layout

BEFORE, AFTER = 2 * MIN_ROWS, 2  # rows around a reading, against which it is held
USUAL = 0.7  # the quantile of the steps, which many spikes leave as it is


def find(
    trail: Trail, noise: Density, layout: Layout, numeric: Array, span: Array, proven: bool
) -> tuple[Array, Array]:
    """The false rows (n,), and the measured readings that have jumped in them (n, channels).

    `numeric` marks the model's columns that are no class, and `span` is each channel's range.
    """
    outliers, values = (trail.outliers(noise) & numeric).any(1), trail.rows[:, VALUES]
    values = values[:, layout.places]
    steps = np.abs(np.diff(values, axis=0, prepend=0)) + 1e-100
    # A robot that has just set off takes far longer steps than its usual ones.
    usual = np.maximum(np.quantile(steps, USUAL, axis=0), neighbours(steps).min(2))
    jumped = np.abs(values - medians(values)) > 2 * NORMAL * usual
    # Where the model is unsure, even a false reading lies within its deviation.
    jumped &= np.c_[outliers | (sharp(trail) & numeric).any(1)]
    # Unless a reading has jumped, the fault may be that of a model that is young or astray.
    # But no model is right at one row and far off at another in the same place.
    ways = np.abs(np.diff(layout.x(trail.rows), axis=0))
    near = np.pad((ways <= LEAP * span[: ways.shape[1]]).all(1), 1)
    return jumped.any(1) | (outliers & (proven | near[1:] | near[:-1])), jumped


def sharp(trail: Trail) -> Array:
    """(n, f): the errors, beyond friction, that stand far out from the steps around them."""
    errors, steps, least = _steps(trail)
    found = np.zeros(errors.shape, bool)
    if (steps > least).any():
        found[AFTER:-AFTER] = (np.abs(errors - medians(errors)) > least)[AFTER:-AFTER]
    return np.asarray(np.logical_or(*np.hsplit(found, 2)) & (trail.z != 0))


def undecided(trail: Trail) -> int:
    """How many of the last rows must wait for the next ones, since the errors leapt in them."""
    _, steps, least = _steps(trail[-BEFORE:])
    return AFTER * bool((steps[-AFTER:] > least).any())


def _steps(trail: Trail) -> tuple[Array, Array, Array]:
    """The errors (n, 2f), the sizes of their steps, and the least that is no usual one.

    Friction may hide a false reading among the residuals, and the model's doubt may hide it in z.
    """
    errors = np.hstack([trail.z, trail.errors])
    steps = np.abs(np.diff(errors, axis=0))
    if len(errors) < MIN_ROWS:
        return errors, steps, np.full(errors.shape[1], np.inf)
    return errors, steps, NORMAL**2 * np.sort(steps, axis=0)[int(USUAL * len(steps))] + 1e-9
