"""Sees which inputs are joint positions, which are their rates, and in what units they may be."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from evokm_node.arrays import Array, spaced
from evokm_node.body import names as naming
from evokm_node.body.linkage import Linkage
from evokm_node.errors import SettingError

AGREEMENT = 0.85  # the correlation of a signal's steps with the sums of its rate
STRIDES = (1, 4, 16, 64)  # rows over which those are taken; the longer ones average noise out
ALIKE = 0.1  # factors that differ by less are one, since drivers filter their velocities
PROBES = 256
# What any arm may yet do, however little its rows show: radians, and those per second and second².
USUAL = (math.pi / math.sqrt(3), 0.5, 1.0)
# So many of each unit make a turn.
UNITS = {"radians": math.tau, "degrees": 360, "turns": 1, "milliradians": 1000 * math.tau}
UNITS |= {"tenths of a degree": 3600, "hundredths of a degree": 36_000}
UNITS |= {f"ticks of {2**k} a turn": 2**k for k in range(10, 26, 2)}
SWINGS = (0.1, 2.5)  # radians: the least and the greatest deviation of a joint that moves

Derived = Mapping[tuple[int, int], int]  # the input that is a signal's derivative of order 1 or 2


@dataclass(frozen=True, eq=False)
class Motion:
    roles: Array  # (1 to 3, joints): the inputs that are positions, velocities and accelerations
    rates: Array  # likewise: the factors that make those the rates of the positions
    angle: Array  # (joints,): radians in one unit of a position, if its joint turns
    angles: Sequence[Sequence[float]]  # for each joint: the other units that it may be in
    length: Array  # (joints,): metres in one unit, if it slides
    wraps: Array  # (joints,): whether a position has a period
    linkage: Linkage  # as the names suggest

    @classmethod
    def of(
        cls,
        roles: Array,
        t: Array,
        x: Array,
        names: Sequence[str],
        periods: Sequence[float | None],
        derived: Derived,
        timed: bool,
    ) -> Motion:
        """x (n, inputs) is in time order, and does not wrap. If `timed`, t is in seconds."""
        q, given = x[:, roles[0]], np.array([periods[i] or 0.0 for i in roles[0]])
        reach, swing = np.abs(q).max(0), q.std(0)
        common = _covering(float(np.median(reach[given == 0] if 0 in given else given)))
        turns = np.where(given > 0, given, common)
        options = [
            [own] if own else _plausible(*at) for own, *at in zip(given, reach, swing, strict=True)
        ]
        for k in np.flatnonzero(swing * math.tau / turns > 2 * SWINGS[1]):
            turns[k] = options[k][0]
        return cls(
            roles,
            _rates(roles, t, x, derived, timed),
            math.tau / turns,
            [[math.tau / turn for turn in own] for own in options],
            np.where(reach > math.tau, 1e-3, 1.0),
            given > 0,
            naming.likely_linkage([names[i] for i in roles[0]]),
        )

    @property
    def joints(self) -> int:
        return int(self.roles.shape[1])

    def state(self, x: Array) -> Array:
        """(n, joints × orders): the positions and their rates, in the positions' units."""
        return np.asarray(x[:, self.roles.ravel()] * self.rates.ravel())

    def workspace(self, x: Array, slides: Sequence[bool] = ()) -> Array:
        """Rows like x (n, inputs), but spread over all that such an arm could do."""
        rng = np.random.default_rng(0)
        spread = x.std(0)
        for own, rates, usual in zip(self.roles, self.rates, USUAL, strict=False):
            spread[own] = np.maximum(spread[own], usual / np.abs(self.angle * rates))
        sliding = self.roles[:, np.flatnonzero(slides)]
        spread[sliding] = x.std(0)[sliding]
        return np.asarray(x.mean(0) + spread * rng.standard_normal((PROBES, x.shape[1])))

    def describe(self, names: Sequence[str]) -> str:
        kinds = ("positions", "velocities", "accelerations")
        parts = [
            f"{kind} {_span(names, own)}" for kind, own in zip(kinds, self.roles, strict=False)
        ]
        return f"{self.joints} joint{'s' * (self.joints > 1)} ({'; '.join(parts)})"

    def remarks(self, names: Sequence[str]) -> Iterator[str]:
        """On each measured rate that has another unit or sign than its signal."""
        for order, k in np.argwhere(self.rates[1:] != self.rates[:-1]):
            signal, rate = self.roles[order : order + 2, k]
            if self.rates[order + 1, k] != 1:
                factor = f"{self.rates[order, k] / self.rates[order + 1, k]:.3g}".replace("-", "−")
                yield f"{names[rate]} is {factor} times the rate of {names[signal]}."


def unit_name(radians: float) -> str:
    usual = (name for name, turn in UNITS.items() if math.isclose(radians * turn, math.tau))
    return next(usual, f"units of {math.degrees(radians):.3g}°")


def _covering(reach: float) -> float:
    """The likeliest turn for positions of this size."""
    usual = (math.tau, 360, *(2**k for k in range(12, 26, 2)))
    return next((turn for turn in usual if reach <= 1.1 * turn), reach)


def _plausible(reach: float, swing: float) -> list[float]:
    """The turns under which a joint moves as arms do, the likeliest first."""
    turns = [turn for turn in UNITS.values() if reach <= 2 * turn]
    turns = [turn for turn in turns if SWINGS[0] < swing * math.tau / turn < SWINGS[1]]
    return turns or [_covering(reach)]


def _span(names: Sequence[str], places: Array) -> str:
    if len(places) > 2 and (np.diff(places) == 1).all():
        return f"{names[places[0]]} to {names[places[-1]]}"
    return ", ".join(names[place] for place in places)


def given_roles(joints: int, inputs: int) -> Array:
    if joints > inputs:
        raise SettingError("joints", f"is {joints}, but there are only {inputs} inputs")
    return np.arange(min(3, inputs // joints) * joints).reshape(-1, joints)


def seen_roles(x: Array, names: Sequence[str] = (), derived: Derived | None = None) -> Array | None:
    """From measured rows x (n, inputs) in time order. It needs no stamps: steps stand for time."""
    agreement, rate_of = _agreement(x), dict[int, int]()
    for flat in np.argsort(-agreement, axis=None)[: (agreement > AGREEMENT).sum()]:
        signal, rate = divmod(int(flat), x.shape[1])
        if signal not in rate_of and rate not in rate_of.values() and _fits(rate_of, signal, rate):
            rate_of[signal] = rate
    # A joint that hardly moves has its place all the same, by its names or in blocks of columns.
    rate_of = _in_blocks(rate_of, x.shape[1]) or _by_names(rate_of, names)
    rate_of = {signal: rate for (signal, k), rate in (derived or {}).items() if k == 1} | rate_of
    for (signal, order), rate in (derived or {}).items():
        if order == 2 and signal in rate_of:
            rate_of.setdefault(rate_of[signal], rate)
    roles = [sorted(set(rate_of) - set(rate_of.values()))]
    while len(roles) < 3 and roles[0] and all(signal in rate_of for signal in roles[-1]):
        roles.append([rate_of[signal] for signal in roles[-1]])
    return np.array(roles) if roles[0] else None


def _fits(rate_of: dict[int, int], signal: int, rate: int) -> bool:
    """Whether the pair leaves a position with two rates at most, and closes no circle.

    Where joints swing in one rhythm, each position looks like the rate of their velocities too.
    """
    signal_of, before, after = {b: a for a, b in rate_of.items()}, [signal], [rate]
    while before[-1] in signal_of:
        before.append(signal_of[before[-1]])
    while after[-1] in rate_of:
        after.append(rate_of[after[-1]])
    return signal not in after and len(before) + len(after) <= 3


def _in_blocks(rate_of: dict[int, int], inputs: int) -> dict[int, int]:
    offsets = Counter(rate - signal for signal, rate in rate_of.items()).most_common(1)
    for joints, count in offsets:
        if joints > 1 and 2 * joints <= inputs and 4 * count > 3 * len(rate_of):
            blocks = given_roles(joints, inputs)[:-1]
            found = [2 * sum(rate_of.get(i) == i + joints for i in own) >= joints for own in blocks]
            signals = blocks[: 1 + found[-1]].ravel().tolist() if found[0] else []
            return {signal: signal + joints for signal in signals}
    return {}


def _by_names(rate_of: dict[int, int], names: Sequence[str]) -> dict[int, int]:
    found, places = dict(rate_of), {naming.words(name): i for i, name in enumerate(names)}
    for signal, name in enumerate(names):
        for old, new in rate_of.items():
            wanted = naming.renamed(name, names[old], names[new])
            if wanted in places and places[wanted] not in found.values():
                found.setdefault(signal, places[wanted])
    return found


def _agreement(x: Array) -> Array:
    """(inputs, inputs): how well each input's steps follow each other input's integral."""
    best = np.zeros((x.shape[1],) * 2)
    for steps, sums in _strides(np.arange(len(x)), x):
        steps, sums = _tamed(steps), _tamed(sums)
        # A rate is zero where its signal stands still, so they must agree about their zero too.
        both = _cosines(steps, sums), _cosines(steps - steps.mean(0), sums - sums.mean(0))
        # In a swing, a position is nearly the negative rate of its velocity. So a plus wins a tie.
        best = np.maximum(best, np.maximum(np.minimum(*both), -0.99 * np.maximum(*both)))
    np.fill_diagonal(best, 0)
    return best


def _strides(t: Array, x: Array) -> Iterator[tuple[Array, Array]]:
    """Each input's steps, and its integrals over the same rows."""
    integral = (np.diff(t, prepend=t[0])[:, None] * (x + np.roll(x, 1, axis=0)) / 2).cumsum(0)
    for stride in (stride for stride in STRIDES if 8 * stride < len(x)):
        rows = spaced(len(x) - stride, 2000)
        yield x[rows + stride] - x[rows], integral[rows + stride] - integral[rows]


def _rates(roles: Array, t: Array, x: Array, derived: Derived, timed: bool) -> Array:
    """Unless the rows are `timed`, the last rates set the unit of time."""
    factors, best = np.full(roles.shape, np.nan), np.full(roles.shape, AGREEMENT)
    for steps, sums in _strides(t, x):
        for order, k in np.ndindex(len(roles) - 1, roles.shape[1]):
            step, total = steps[:, roles[order, k]], sums[:, roles[order + 1, k]]
            agreement = abs(_cosines(*(_tamed(own[:, None]) for own in (step, total)))[0, 0])
            if agreement > best[order + 1, k]:
                large = np.abs(total) > np.quantile(np.abs(total), 0.7) * 0.999
                best[order + 1, k] = agreement
                # Coarse steps are mostly none, and then show no factor.
                factors[order + 1, k] = np.median(step[large] / total[large]) or np.nan
    seen = [np.abs(own[np.isfinite(own)]) for own in factors]
    factors /= 1 if timed or not len(seen[-1]) else np.median(seen[-1])
    rates = np.ones(roles.shape)
    for order in range(1, len(roles)):
        own = factors[order]
        usual = np.nanmedian(np.abs(own)) if len(seen[order]) else 1.0
        own = np.where(np.isnan(own), usual * (-1 if np.nansum(np.sign(own)) < 0 else 1), own)
        for size, within in ((usual, ALIKE / 5), (1.0, ALIKE)):
            own = np.where(np.abs(np.abs(own) / size - 1) < within, size * np.sign(own), own)
        for k, column in enumerate(roles[order]):
            factor = 1 if derived.get((roles[order - 1, k], 1)) == column else own[k]
            twice = derived.get((roles[0, k], 2)) == column
            rates[order, k] = 1 if twice else float(f"{rates[order - 1, k] * factor:.4g}")
    return rates


def _tamed(values: Array) -> Array:
    """A step across a gap in the rows is huge and means nothing."""
    limit = np.quantile(np.abs(values), 0.9, axis=0)
    return np.asarray(np.clip(values, -limit, limit))


def _cosines(a: Array, b: Array) -> Array:
    return np.asarray(a.T @ b / (np.outer(*(np.linalg.norm(v, axis=0) for v in (a, b))) + 1e-300))
