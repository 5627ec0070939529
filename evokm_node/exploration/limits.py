"""What a request allows a motion to do. Every argument is checked on the way in."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from numbers import Real
from typing import Any

import numpy as np

from evokm_node.arrays import Array
from evokm_node.errors import EvokmError, check
from evokm_node.exploration.joints import Joints, Known, Range
from evokm_node.exploration.spline import SPAN

SECONDS, RATE = 30.0, 100.0  # by default
MAX_SECONDS, MAX_ROWS, MAX_JOINTS = 600, 30_000, 32  # so that one message holds the reply
LARGEST = 1e12  # of any number, and its inverse is the least that counts as positive


@dataclass(frozen=True, eq=False)
class Limits:
    """The arrays are (N,), in the positions' units and seconds."""

    joints: Joints
    start: Array
    low: Array
    high: Array
    speed: Array
    acceleration: Array
    t: Array  # (rows,)

    @classmethod
    def of(cls, asked: Mapping[str, Any], known: Known) -> Limits:
        """A request's limits hold within those of the channels, where rows would be rejected."""
        x = _numbers(asked.get("x"), "x", "the joints' positions")
        check(x.ndim == 1 and 0 < len(x) <= MAX_JOINTS, f"x must list 1 to {MAX_JOINTS} positions")
        joints = Joints.of(known, len(x))
        ranges = [*known.ranges, *[None] * len(joints.inputs)]
        low, high = _ranges(asked.get("limits"), [ranges[i] for i in joints.positions], joints)
        for name, at, least, most in zip(joints.names, x, low, high, strict=True):
            check(least <= at <= most, f"{name} is at {at:g}, outside [{least:g}, {most:g}]")
        most = np.array([_sizes(asked.get(key), key, len(x)) for key in ("speed", "acceleration")])
        for i, place in enumerate(joints.moving):
            if joints.order[i] and (own := ranges[place]):
                check(own[0] < 0 < own[1], f"{joints.inputs[place].name}'s limits allow no rest")
                at = joints.order[i] - 1, joints.joint[i]
                most[at] = min(most[at], np.abs(np.multiply(own, joints.rates[i])).min())
        return cls(joints, x, low, high, most[0], most[1], _times(asked))

    @classmethod
    def at_rest(cls, asked: Mapping[str, Any], known: Known) -> Limits:
        """For static poses, which need no start and no speeds."""
        given = asked.get("x") if asked.get("x") is not None else asked.get("limits")
        count = len(given) if isinstance(given, list | tuple | np.ndarray) else None
        check(
            count or known.model or known.inputs,
            "limits is missing: give [low, high] for each position",
        )
        check((count or 0) <= MAX_JOINTS, f"there may be {MAX_JOINTS} positions at most")
        joints = Joints.of(known, count)
        ranges = [*known.ranges, *[None] * len(joints.inputs)]
        low, high = _ranges(asked.get("limits"), [ranges[i] for i in joints.positions], joints)
        return cls(joints, (low + high) / 2, low, high, 0 * low, 0 * low, np.zeros(1))

    @property
    def middle(self) -> Array:
        return np.asarray((self.low + self.high) / 2)

    @property
    def reach(self) -> Array:
        """(3, N): how far a state can get from rest in the middle. One limit may hide another."""
        half = (self.high - self.low) / 2
        speed = np.minimum(self.speed, np.minimum(np.sqrt(half * self.acceleration), half / SPAN))
        return np.array([half, speed, np.minimum(self.acceleration, speed / SPAN)])

    def drawn(self, count: int) -> Array:
        """States (count, 3, N) from all over the limits, and the same ones every time."""
        states = self.reach * np.random.default_rng(0).uniform(-1, 1, (count, *self.reach.shape))
        states[:, 0] += self.middle
        return np.asarray(states)


def _numbers(given: Any, key: str, what: str) -> Array:
    check(given is not None, f"{key} is missing: give {what}")
    try:
        values = np.array(given, object)
    except ValueError:
        values = np.array(None)
    real = all(isinstance(v, Real) and not isinstance(v, bool) for v in values.ravel())
    if not (real and all(abs(v) <= LARGEST for v in values.ravel())):
        raise EvokmError(f"{key} must be {what}, in finite numbers up to {LARGEST:g}")
    return values.astype(float)


def _sizes(given: Any, key: str, count: int) -> Array:
    what = "a positive number" + f", or one for each of the {count} joints" * (count > 1)
    values = _numbers(given, key, what)
    fits = values.shape in ((), (count,)) and (values >= 1 / LARGEST).all()
    check(fits, f"{key} must be {what}")
    return np.broadcast_to(values, count)


def _ranges(given: Any, own: Sequence[Range], joints: Joints) -> Array:
    """(2, N)."""
    given, ranges = [None] * len(own) if given is None else given, []
    fits = isinstance(given, list | tuple | np.ndarray) and len(given) == len(own)
    check(fits, f"limits must have [low, high] for each of the {len(own)} positions")
    for name, asked, ours in zip(joints.names, given, own, strict=True):
        key = f"limits for {name}"
        check(asked is not None or ours, f"{name} has no limits: give them, or set the channel's")
        pair = _numbers(ours if asked is None else asked, key, "[low, high]")
        check(pair.shape == (2,) and pair[0] <= pair[1], f"{key} must be [low, high]")
        if ours:
            check(pair[0] <= ours[1] and ours[0] <= pair[1], f"{key} lie outside the channel's own")
        ranges.append(pair.clip(*ours) if ours else pair)
    return np.array(ranges).T


def _times(asked: Mapping[str, Any]) -> Array:
    [seconds], [rate] = (
        _sizes(usual if asked.get(key) is None else asked[key], key, 1)
        for key, usual in (("seconds", SECONDS), ("rate", RATE))
    )
    check(seconds <= MAX_SECONDS, f"seconds may be {MAX_SECONDS} at most")
    rows = int(seconds * rate + 1e-6)
    check(1 <= rows <= MAX_ROWS, f"seconds × rate must be from 1 to {MAX_ROWS}, not {rows}")
    return np.asarray(np.arange(rows + 1) / rate)
