"""When errors rise, asks whether a frozen channel explains them before the mapping is blamed."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from evokm_node.arrays import Array, spaced
from evokm_node.learning.rows import NUMBER, VALUES, Layout
from evokm_node.machines.model import Model

STUCK = 30  # unmoving readings in a row
FLICKER = 0.01  # of a channel's range: the most that a stuck reading trembles
LIVELY = 12  # distinct values; a channel with fewer is a switch, and may well stay put
RECENT = 150  # rows between a channel's stopping and the errors' rising that make it suspect


@dataclass(frozen=True)
class Frozen:
    channels: list[int]
    since: int  # the number of the first row that is not to be trusted


def frozen_channels(
    layout: Layout, model: Model, rows: Array, onset: int, drifted: list[int]
) -> Frozen | None:
    """`rows` end with those from row number `onset` on, where the outputs `drifted` went wrong."""
    values, inputs = rows[:, VALUES], len(layout.inputs)
    changed = np.abs(values - values[-1]) > _tremble(values)
    run = np.where(changed.any(0), changed[::-1].argmax(0), len(rows))
    stuck = [int(c) for c in np.flatnonzero(run >= STUCK) if len(np.unique(values[:, c])) > LIVELY]
    stopped = rows[len(rows) - run, NUMBER]
    if not stuck:
        return None
    recent = rows[-min(run[stuck].min(), max(STUCK, int((rows[:, NUMBER] >= onset).sum()))) :]
    x, targets = layout.x(recent), model.outputs.encode(layout.y(recent))
    scores, variance, _ = model.assess(model.inputs.encode(x))
    varies = ((targets - scores) / np.sqrt(variance)).std(0) > 1.5
    outputs = [c for c in stuck if c >= inputs]
    guilty = []
    if all(inputs + output in outputs for output in drifted):
        # An output that stands still is wrong only if its prediction moves.
        guilty = outputs if varies[np.isin(model.outputs.owner, drifted)].any() else []
    elif joints := [c for c in stuck if c < inputs]:
        fresh = stopped[joints].max() >= onset - RECENT
        if len(joints) == inputs:  # at rest, a new load gives a steady error
            guilty = joints if varies.any() else []
        elif _explained(model, x, targets, variance, joints, values) > (0.7 if fresh else 0.95):
            guilty = joints
    if not guilty:
        return None
    return Frozen(guilty, int(max(stopped[guilty].min(), onset - 2 * RECENT)))


def _tremble(values: Array) -> Array:
    """For each channel whose last readings only flicker, how far they may; otherwise 0."""
    last = values[-STUCK:]
    band, half = np.ptp(last, axis=0), max(1, len(last) // 2)
    aimless = np.abs(last[:half].mean(0) - last[-half:].mean(0)) < 0.4 * band
    restless = np.abs(np.diff(last, axis=0)).sum(0) > 3 * band
    return np.where(aimless & restless & (band < FLICKER * np.ptp(values, axis=0)), 1.5 * band, 0)


def _explained(
    model: Model, x: Array, targets: Array, variance: Array, joints: list[int], seen: Array
) -> float:
    """The share of the excess error that goes if `joints` are really elsewhere in their range."""
    low, high = seen[:, joints].min(0), seen[:, joints].max(0)
    before, after = [], []
    for index in spaced(len(x), 8):
        row, std, sizes = x[index].copy(), np.sqrt(variance[index]), []
        for _ in range(4):  # Gauss-Newton
            z = model.inputs.encode(row[None])
            error = (targets[index] - model.scores(z)[0]) / std
            sizes.append(error @ error)
            slopes = (model.gradient(z[0]) @ model.inputs.encode_slopes(row))[:, joints]
            step = np.linalg.lstsq(slopes / std[:, None], error, rcond=None)[0]
            row[joints] = np.clip(row[joints] + step, low, high)
        before.append(sizes[0])
        after.append(min(sizes))
    usual = targets.shape[1] - min(len(joints), targets.shape[1])
    return float(1 - max(np.mean(after) - usual, 0) / max(np.mean(before) - usual, 1e-9))
