"""Finds the outputs that are no measurement of a working robot, in a log or in a live stream.

A bend is the size of a second difference of a channel's readings. Smooth motion has hardly any.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence

import numpy as np

from evokm_node import robust
from evokm_node.arrays import Array

RUN = 3  # equal readings in a row, which a sensor with noise hardly gives at its very extreme
WINDOW = 25  # rows over which a channel is judged to be noise
NIL = 0.02  # of its range: so much current may flow in a drive that is off
VIBRATION = 0.25  # of its range: a real joint's torque seldom shakes by more from row to row
NOISY, RESTLESS = 0.3, 0.1  # shares of `turning` that show noise, and that do not rule it out
Flaws = dict[str, Array]  # for each reason, which readings (n, outputs) have it

_SENTENCES = {
    "drives_off": "Left out {rows} rows in which all outputs are about 0, as with the drives off.",
    "saturated": "Left out {rows} rows in which {names} is saturated.",
    "unrelated": "Left out {rows} rows in which {names} is mere noise.",
}


def flaws(y: Array, noise: Array, bounds: Array, expected: Array | None = None) -> Flaws:
    """For consecutive rows (n, outputs), of which a model may have `expected` something.

    `noise` is each output's usual deviation, and `bounds` (2, outputs) its extremes so far.
    """
    span, errors = np.ptp(bounds, axis=0), y - (0 if expected is None else expected)
    jitter = np.minimum(robust.TRUSTED * noise, 2 * np.median(_bends(y), axis=0))
    idle = _means(np.abs(y) <= np.maximum(jitter, NIL * span), 2 * RUN + 1) > 0.5
    clipped = np.zeros(y.shape, bool)
    for bound, side in zip(bounds, (-1, 1), strict=True):
        at = (y == bound) & (expected is None or side * errors < 0)
        clipped |= at & (_means(at, RUN) == 1).any(0) & (len(y) >= RUN)
    return {
        "drives_off": idle & idle.all(1, keepdims=True),
        "saturated": clipped,
        "unrelated": turning(y, noise, span, expected) > (RESTLESS if expected is None else NOISY),
    }


def turning(y: Array, noise: Array, span: Array, expected: Array | None = None) -> Array:
    """(n, outputs): the share of the nearby rows in which the error turns round sharply.

    White noise does so in most rows, an outlier in one, and a step or a move in none.
    """
    errors, usual = y, VIBRATION * span
    if expected is not None:  # a mapping that has changed errs no more abruptly than it moves
        errors, bends = y - expected, np.median(_bends(expected), axis=0)
        usual = np.maximum(bends / 2, NIL * span) if is_smooth(expected, span) else np.inf * span
    steps = np.diff(errors, axis=0, prepend=errors[:1], append=errors[-1:])
    turns = np.minimum(np.abs(steps[1:]), np.abs(steps[:-1])) * (steps[1:] * steps[:-1] < 0)
    return _means(turns > np.maximum(usual, robust.TRUSTED * noise), WINDOW)


def is_smooth(values: Array, span: Array) -> bool:
    """Whether the rows are those of one motion, and not of poses that lie far apart."""
    steps = np.abs(np.diff(values, axis=0, prepend=values[:1])).mean(0)
    return bool((_bends(values).mean(0) / (1.3 * steps + NIL * span + 1e-100)).mean() < 1)


def of_torques(y: Array) -> Flaws:
    """Those in an arm's whole log. An output must change from row to row, or no flaw shows."""
    if len(y) < 2 * WINDOW:
        return {}
    bounds, steps, bends = np.array([y.min(0), y.max(0)]), np.diff(y, axis=0) != 0, _bends(y)
    between = ((bounds[0] < y) & (y < bounds[1]) & y.any(1, keepdims=True))[1:]
    lively, span = 2 * (steps & between).sum(0) > between.sum(0), np.ptp(bounds, axis=0)
    found = flaws(y, noise := robust.scale(bends) / 6**0.5, bounds)
    # Until an arm has moved, its torques' range is that of their noise.
    found["drives_off"] &= (span > 2 * WINDOW * noise).any()
    # Where most outputs jump about, the rows are merely far apart.
    smooth = _means(bends < VIBRATION / 3 * span, WINDOW) > 0.5
    found["unrelated"] &= 2 * smooth.sum(1, keepdims=True) > len(span)
    # With no model to say otherwise, a moment may be a balanced pose, or a joint's vibration.
    found["unrelated"] &= _spread(_means(found["unrelated"], 4 * WINDOW) > 0.85, 4 * WINDOW)
    nil = (np.abs(_means(y, WINDOW)) <= NIL * span).all(1, keepdims=True)
    found["drives_off"] &= _spread(nil & (_means(found["drives_off"], WINDOW) == 1), WINDOW)
    zeros = np.abs(y).max(1, keepdims=True) == 0  # a driver's, however brief
    found["drives_off"] |= zeros & _spread(_means(zeros, RUN) == 1, RUN)
    # Quantised noise reaches its extreme less often than the readings just short of that.
    for bound in bounds:
        at, near = y == bound, np.abs(y - bound) < NIL * span
        found["saturated"] &= ~at | (at.sum(0) > np.maximum(WINDOW, near.sum(0) / 2))
    found["saturated"] &= ~found["drives_off"]
    return {reason: own & lively for reason, own in found.items() if (own & lively).any()}


def described(found: Flaws, names: Sequence[str]) -> Iterator[str]:
    for reason, own in found.items():
        channels = " or ".join(np.compress(own.any(0), names))
        yield _SENTENCES[reason].format(rows=own.any(1).sum(), names=channels)


def _bends(values: Array) -> Array:
    if len(values) < 3:
        return np.zeros_like(values)
    return np.pad(np.abs(np.diff(values, 2, axis=0)), ((1, 1), (0, 0)), "edge")


def _means(values: Array, window: int) -> Array:
    """Of so many rows around each, or of the first or the last so many."""
    window, sums = min(window, len(values)), np.pad(values, ((1, 0), (0, 0))).cumsum(0)
    starts = (np.arange(len(values)) - window // 2).clip(0, len(values) - window)
    return np.asarray((sums[starts + window] - sums[starts]) / window)


def _spread(flags: Array, window: int) -> Array:
    """From the middle of each window to all of its rows."""
    return np.asarray(_means(flags, window + 1) > 0)
