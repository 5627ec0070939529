"""Filters on stamped signals: t is (n,) in seconds and x is (n, channels).

Each value depends only on the samples near it, so a stream gives the same result as a file.
A stamp that goes back starts a new run, and no filter reads across that.
"""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence

import numpy as np

from evokm_node.arrays import Array

GAP = 5.0  # usual intervals across which a signal is still interpolated
TAPS = 65  # the most samples that one derivative reads; a faster signal is thinned
TURNS = np.array([1, 2 * np.pi, 360, *2.0 ** np.arange(10, 25)])  # at which drivers wrap
EDGE = 0.1  # of a turn: the most that a joint moves from one row to the next
_CELLS = 1 << 20  # values held at once


def runs(t: Array) -> Iterator[slice]:
    edges = [0, *(np.flatnonzero(np.diff(t) < 0) + 1), len(t)]
    return (slice(a, b) for a, b in itertools.pairwise(edges) if b > a)


def unwrapped(x: Array, periods: Sequence[float | None], smooth: bool = True) -> Array:
    """Without the wraps of these periods. A `smooth` signal shows its own, if none is given."""
    x, free = x.astype(float), [index for index, own in enumerate(periods) if smooth and not own]
    x[1:, free] -= wraps_of(x[:, free]).cumsum(0)
    for index, period in enumerate(periods):
        if period:
            x[:, index] = np.unwrap(x[:, index], period=period)
    return x


def periods_of(x: Array, given: Sequence[float | None]) -> list[float | None]:
    """Those that are given, and those at which the other channels wrap."""
    wraps, largest = np.abs(wraps_of(x)), np.abs(np.diff(x, axis=0))
    # Rows in no order leap from end to end too, but also by half as much.
    turns = wraps.max(0, initial=0)
    smooth = ((largest > turns / 4) & (wraps == 0)).sum(0) <= 0.01 * len(x)
    # A jump of about a turn, as between two recordings, is no wrap if the range is wider.
    smooth &= np.subtract(*np.quantile(x, [0.99, 0.01], axis=0)) <= 1.002 * turns
    return [own or float(turn) or None for own, turn in zip(given, turns * smooth, strict=True)]


def wraps_of(x: Array) -> Array:
    """(n − 1, channels): ± a turn, where a step goes from one of its ends to the other."""
    steps = np.diff(x, axis=0)
    wraps, at = np.zeros_like(steps), np.nonzero(np.abs(steps) > (1 - EDGE) * TURNS[0])
    if len(at[0]):
        turn = TURNS[np.abs(np.abs(steps[at])[:, None] / TURNS - 1).argmin(1)]
        low, high = np.sort([x[:-1][at], x[1:][at]], axis=0) / turn
        start = np.where(low < -0.25, -0.5, 0.0)  # a turn is counted about 0, or from it
        inside = (low > start - 1e-3) & (high < start + 1.001)
        wraps[at] = (
            np.sign(steps[at]) * turn * (inside & (high - low > 1 - EDGE) & (high - low < 1))
        )
    return wraps


def repeats(t: Array, x: Array, seconds: float) -> Array:
    """(n,): the rows that merely repeat one from less than so many seconds before."""
    same = np.append(False, ~np.diff(x, axis=0).any(1) & (np.diff(t) >= 0))[: len(t)]
    age = t - t[np.maximum.accumulate(np.arange(len(t)) * ~same)]
    # A robot that rests has new readings too, which only happen to be the same.
    return np.asarray(same & (np.diff(age // seconds, prepend=0) <= 0))


def derivatives(t: Array, x: Array, smoothing: float, last: bool = False) -> Array:
    """(2, n, channels): the first and second time derivatives; NaN where there are too few stamps.

    They are those of a parabola, fitted by weighted least squares to the samples within
    `smoothing` seconds on either side, and at least to the two nearest. With `last`, only the
    last row's are worked out.
    """
    result = np.full((2, *x.shape), np.nan)
    step = max(1, _CELLS // (TAPS * max(1, x.shape[1])))
    for run in runs(t):
        times, values, out = t[run], x[run], result[:, run]
        padded = np.concatenate([[-np.inf] * 2, times, [np.inf] * 2])
        near = np.sort([np.abs(padded[k : k + len(times)] - times) for k in (0, 1, 3, 4)], axis=0)
        reach = np.maximum(smoothing, 1.5 * np.where(np.isfinite(near[1]), near[1], 0))
        for at in range(len(times) - 1 if last else 0, len(times), step):
            rows = slice(at, at + step)
            out[:, rows] = _parabolas(times, values, rows, reach[rows, None])
    return result


def _parabolas(t: Array, x: Array, rows: slice, reach: Array) -> Array:
    now = t[rows, None]
    low, high = np.searchsorted(t, now - reach, "right"), np.searchsorted(t, now + reach)
    high = np.maximum(high, low + 1)
    taps = low + np.arange(min(TAPS, (high - low).max())) * -((low - high) // TAPS)
    inside, taps = taps < high, np.minimum(taps, len(t) - 1)
    u = (t[taps] - now) / reach
    powers = np.stack([np.ones_like(u), u, u * u], axis=1)  # (rows, 3, taps)
    weighted = powers * (inside * (1 - powers[:, 2]))[:, None]
    normal = weighted @ powers.transpose(0, 2, 1)
    sound = np.linalg.det(normal) > 1e-9 * normal[:, 0, 0] ** 3
    normal[~sound] = np.eye(3)
    fitted = np.linalg.solve(normal, weighted @ (x[taps] - x[rows, None]))
    fitted[~sound] = np.nan
    return np.array([fitted[:, 1] / reach, 2 * fitted[:, 2] / reach**2])


def delayed(t: Array, x: Array, delay: float) -> tuple[Array, Array]:
    """x at the times t − delay, by cubic interpolation, and which of them (n,) it covers.

    The others, before a run, after it or in a gap, get the nearest that there is.
    """
    result, covered = x.copy(), np.full(len(t), not delay)
    for run in runs(t) if delay else ():
        times, values, end = t[run], x[run], run.stop - run.start - 1
        wanted = times - delay
        left = np.clip(np.searchsorted(times, wanted, "right") - 1, 0, max(0, end - 1))
        a, b, c, d = (np.clip(left + k, 0, end) for k in (-1, 0, 1, 2))
        before, span, after = times[b] - times[a], times[c] - times[b], times[d] - times[c]
        # A neighbour across a gap says nothing about the slope here.
        a, d = np.where(before > GAP * span, b, a), np.where(after > GAP * span, c, d)
        s = (wanted - times[b]) / (span + 1e-300)
        covered[run] = (np.abs(s - 0.5) < 0.501) & (span <= GAP * np.maximum(before, after))
        s, rise = np.clip(s, 0, 1)[:, None], values[c] - values[b]
        first = (values[c] - values[a]) * (span / (times[c] - times[a] + 1e-300))[:, None]
        second = (values[d] - values[b]) * (span / (times[d] - times[b] + 1e-300))[:, None]
        bend = (1 - s) * (first - rise) - s * (second - rise)
        result[run] = values[b] + s * rise + s * (1 - s) * bend
    return result, covered


def play(x: Array, deadband: float, start: Array) -> Array:
    """(2, n, channels): a follower with `deadband` of play, and the sign of its last move.

    `start` (2, channels) holds both from before the first row.
    """
    follower = x.copy()
    for index, column in enumerate(x.T if deadband else ()):
        moves = itertools.accumulate(
            column.tolist(),
            lambda at, value: min(max(at, value - deadband / 2), value + deadband / 2),
            initial=start[0, index],
        )
        follower[:, index] = list(moves)[1:]
    signs = np.vstack([start[1], np.sign(np.diff(follower, axis=0, prepend=start[:1]))])
    moved = np.maximum.accumulate(np.arange(len(signs))[:, None] * (signs != 0), axis=0)
    return np.array([follower, np.take_along_axis(signs, moved, 0)[1:]])
