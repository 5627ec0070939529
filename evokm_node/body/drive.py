"""What a joint's own drive adds to its torque: an offset, a spring, a rotor and friction."""

from __future__ import annotations

import numpy as np

from evokm_node import robust
from evokm_node.arrays import Array

WIDTH = 0.01  # of a velocity's root mean square: where friction turns round
# Dry friction sets in over these multiples of that. Their differences draw Stribeck's curve.
ONSETS = np.array([1.0, 4.0, 16.0, 64.0])
OFFSET, SPRING, VISCOUS, ROTOR, DIRECTION = range(5)
DRY = slice(5, 5 + len(ONSETS))
UNEVEN, BREAKAWAY = DRY.stop, DRY.stop + 1
FEATURES = BREAKAWAY + 1
BEARING = 1 + len(ONSETS)  # the features of one
SURGE = 0.3  # of an acceleration's root mean square: where a standing joint breaks away
CLEAR = 10.0  # the χ² that each output must gain from another order
# Each one's size before any row is seen, as a share of the torque's spread.
_USUAL = np.array([0.3, 0.1, 0.5, 0.3, 0.05, 0.3, 0.3, 0.3, 0.2, 0.05, 0.1])


def features(
    state: Array, centre: Array | float, width: Array | float, surge: Array | float
) -> Array:
    """(FEATURES, …) for positions, velocities and accelerations (3, …), in the user's units.

    DIRECTION and UNEVEN are how viscous and dry friction differ between the directions. BREAKAWAY
    is stiction, which opposes the way that a standing joint is about to go (Karnopp, 1985).
    """
    q, dq, ddq = state
    dry = np.tanh(np.multiply.outer(1 / ONSETS, dq / width))
    moving = dry[1] ** 2
    smooth = [np.ones_like(q), q - centre, dq, ddq, dq * dry[0]]
    return np.concatenate([smooth, dry, [moving, (1 - moving) * np.tanh(ddq / surge)]])


def bearing(dq: Array, width: float) -> Array:
    """(BEARING, n): viscous and dry friction, for the velocities dq (n,) across a coupled joint."""
    return np.vstack([dq, np.tanh(np.outer(1 / ONSETS, dq / width))])


def usual_spreads(reach: Array) -> Array:
    """(FEATURES, N): the weights' prior deviations, where states spread so far (3, N)."""
    spreads = np.tile(_USUAL[:, None], reach.shape[1])
    spreads[[SPRING, VISCOUS, ROTOR, DIRECTION]] /= reach[[0, 1, 2, 1]]
    return spreads


def standing(dq: Array, width: Array | float) -> Array:
    """1 where a joint stands, so that its friction may be anything up to breakaway; else 0."""
    return np.asarray(1 - np.tanh(dq / (ONSETS[1] * width)) ** 2)


def load_friction(dq: Array, width: Array | float, load: Array) -> Array:
    """A gear loses a share of the torque that it passes on."""
    return np.asarray(np.tanh(dq / (ONSETS[1] * width)) * np.abs(load))


def row_weights(errors: Array, sticking: Array, usual: slice = slice(None)) -> Array:
    """(n, p): small where friction of size `sticking` holds a joint, and 0 for outliers.

    The `usual` rows set the noise.
    """
    noise = robust.scale(errors[usual])
    for _ in range(2):  # rests may be most of the rows, so they must not set it
        roots = (1 + (sticking / noise) ** 2) ** -0.5
        worth = roots[usual] ** 2
        sizes = np.minimum(np.abs(errors * roots), robust.REJECTED * noise)[usual]
        noise = np.sqrt((worth * sizes**2).sum(0) / worth.sum(0)) + 1e-100
    return np.asarray(roots**2 * robust.weights(errors * roots / noise))


def joints_by_friction(x: Array, y: Array, joints: int) -> tuple[int, ...]:
    """Whose torque each output is, for positions and rates x (n, joints × orders) in time order.

    Only a joint's own torque jumps where it turns round. The outputs keep their order, unless the
    rows clearly speak against that.
    """
    n, p = y.shape
    if x.shape[1] == joints or n < 8 * x.shape[1]:
        return tuple(range(p))
    dq = x[:, joints : 2 * joints]
    dry = np.tanh(dq / (ONSETS[1] * WIDTH * np.sqrt((dq**2).mean(0)) + 1e-100))
    stride = max(1, n // (20 * int(np.count_nonzero(np.diff(dq > 0, axis=0)) / joints + 1)))
    both = np.hstack([dry, x, y])
    bends = (both[2 * stride :] - 2 * both[stride:-stride] + both[: -2 * stride])[::stride]
    design, targets = np.hsplit(bends / (bends.std(0) + 1e-100), [-p])
    inverse = np.linalg.inv(design.T @ design + 1e-6 * np.eye(design.shape[1]))
    weights = inverse @ design.T @ targets
    noise = ((targets - design @ weights) ** 2).sum(0) + 1e-100
    # What each output's error would grow by without each joint's dry friction.
    gains = np.log1p(weights[:joints] ** 2 / np.diag(inverse)[:joints, None] / noise).T
    if p == joints and (gains.argmax(1) == range(p)).all():
        return tuple(range(p))
    from scipy.optimize import linear_sum_assignment  # it is slow to import, and seldom needed

    found = linear_sum_assignment(-gains)[1]
    lead = len(bends) * (gains[range(p), found].sum() - 2 * np.trace(gains))
    return tuple(found.tolist()) if p < joints or lead > CLEAR * p else tuple(range(p))
