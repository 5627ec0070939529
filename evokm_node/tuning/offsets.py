"""Finds sensors that were zeroed anew between trials: a regression with a fixed effect for each."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

import numpy as np

from evokm_node.arrays import Array, spaced
from evokm_node.machines.model import Model

ROWS, LEAST_ROWS = 4000, 30  # of all trials together, and of each
CLEAR = 2.0  # times the residuals' deviation: some offset must be as large
GAIN = 0.5  # of the error on the folds, below which the offsets must bring it
ROUNDS, MOST_NAMED = 3, 6


def of_trials(model: Model, x: Array, y: Array, trial: Array) -> Array:
    """(trials, outputs): what each trial reads more than the last, or zeros if none clearly does.

    `trial` (n,) counts from 0. The model's weights are fitted anew along with the offsets.
    """
    rows, count = spaced(len(x), ROWS), trial[-1] + 1
    offsets, shown = np.zeros((count, y.shape[1])), False
    if model.kinematics or not model.outputs.plain or np.bincount(trial[rows]).min() < LEAST_ROWS:
        return offsets
    z, targets = model.inputs.encode(x[rows]), model.outputs.encode(y[rows])
    for head in model.heads:
        features, own = head.machine.basis.whitened(z), targets[:, head.columns]
        table = np.hstack([np.eye(count)[trial[rows], :-1], own])
        features, table = features - features.mean(0), table - table.mean(0)
        gram, noise = features.T @ features, len(rows) / len(x) / head.machine.C
        for _ in range(ROUNDS):  # the model's own noise includes the offsets
            left = table - features @ np.linalg.solve(
                gram + noise * np.eye(len(gram)), features.T @ table
            )
            dummies, errors = np.hsplit(table.T @ left / len(rows), [count - 1])
            found = np.linalg.lstsq(dummies[: count - 1], errors[: count - 1], rcond=None)[0]
            after = np.diag(errors[count - 1 :]) - (found * errors[: count - 1]).sum(0)
            noise = min(noise, max(after.mean(), 1e-6))
        shown |= bool((found**2 > CLEAR**2 * after).any())
        offsets[:-1, head.columns] = found * (found**2 > after)
    return np.asarray(offsets * model.outputs.scale * shown)


def described(offsets: Array, names: Sequence[str]) -> Iterator[str]:
    changed = np.flatnonzero(offsets.any(1))
    if len(changed):
        yield "The outputs have another zero in each trial, and the model has the last trial's."
    for number in changed[:MOST_NAMED]:
        pairs = zip(names, offsets[number], strict=True)
        sizes = ", ".join(f"{name} {size:+.3g}" for name, size in pairs if size)
        yield f"Trial {number + 1} reads {sizes}."
