"""A position servo has no torque sensor, but its torque is a gain times goal less position."""

from __future__ import annotations

import numpy as np

from evokm_node.arrays import Array

SMOOTHING = 0.15  # seconds on either side, which coarse encoders at about 30 Hz need
NEAR = 0.3  # of the positions' deviation: the most that goals lie from them, even in teleoperation


def deflections(x: Array, goals: Array) -> Array:
    """(n, joints), for inputs whose first ones are those joints' positions."""
    return np.asarray(goals - x[:, : goals.shape[1]])


def are_goals(x: Array, y: Array) -> bool:
    """Whether the outputs stay near the inputs and run ahead of them, in rows in time order."""
    if y.shape != x.shape or len(x) < 3:
        return False
    ahead, speeds = deflections(x, y), np.gradient(x, axis=0)
    ahead = ahead - ahead.mean(0)
    leads = (ahead * speeds).sum() > NEAR * np.linalg.norm(ahead) * np.linalg.norm(speeds)
    return bool(leads and ahead.var(0).sum() < NEAR**2 * x.var(0).sum())


def settings(joints: int) -> dict[str, object]:
    """The pipeline's, for a log that has only positions."""
    every = [*range(1, joints + 1)]
    return {"derive": every, "derive_twice": every, "smoothing": SMOOTHING}
