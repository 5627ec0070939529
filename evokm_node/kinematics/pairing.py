"""Finds where readings have come to stand beside the joints of another pose.

One lost detection does that to all later rows of a table that was put together from two lists.
"""

from __future__ import annotations

import numpy as np

from evokm_node import robust
from evokm_node.arrays import Array

REACH = 10  # rows by which the two lists may be apart
SLIP = 2.5  # false readings, as which one slip counts


def are_poses(x: Array) -> bool:
    """Whether these rows (n, M) jump about, as those of a stream do not (von Neumann's ratio).

    A pose may be measured several times in a row.
    """
    varying = x[:, np.ptp(x, axis=0) > 0]
    if len(x) < 3 or not varying.size:
        return False
    return bool(((np.diff(varying, axis=0) ** 2).mean(0) / varying.var(0)).mean() > 0.3)


def shifts(predicted: Array, readings: Array, noise: Array) -> Array:
    """(n,): how many rows further on the joints of each of the readings (f, n) stand (Viterbi)."""
    n, offsets = readings.shape[1], np.arange(-REACH, REACH + 1)
    rows = np.arange(n)[:, None] + offsets
    errors = (readings[..., None] - predicted[:, rows.clip(0, n - 1)]) / noise[:, None, None]
    sizes = np.sqrt((errors**2).mean(0)) / (2 * robust.REJECTED)
    costs = np.where((rows >= 0) & (rows < n), np.minimum(sizes, 1) ** 2, 1)
    totals, came = SLIP * (offsets != 0), np.empty(rows.shape, int)
    for row in range(n):
        slipped = totals.min() + SLIP
        came[row] = np.where(totals <= slipped, np.arange(len(offsets)), totals.argmin())
        totals = np.minimum(totals, slipped) + costs[row]
    path = [int(totals.argmin())]
    for row in range(n - 1, 0, -1):
        path.append(came[row, path[-1]])
    return np.asarray(offsets[path[::-1]])


def described(shifts: Array) -> list[str]:
    """Rows count from 1."""
    return [
        f"From row {row + 1} on, the outputs belong to the inputs "
        + (
            f"{abs(by)} row{'s' * (abs(by) > 1)} further {'down' if by > 0 else 'up'}"
            if by
            else "of their own row"
        )
        + ", and were paired with those."
        for row, by in enumerate(shifts.tolist())
        if by != (shifts[row - 1] if row else 0)
    ]
