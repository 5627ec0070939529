"""What is done to answers on their way to a controller: clamping, fading and blending."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from evokm_node.arrays import Array
from evokm_node.errors import SettingError
from evokm_node.machines.coding import MAX_VALUE, Channel, difference

Limits = tuple[float, float]


@dataclass(frozen=True)
class Guard:
    """Each field has an entry for each output, or none at all. Classes are left as they are."""

    clamp: tuple[Limits | None, ...] = ()
    fallback: tuple[float | None, ...] = ()

    @classmethod
    def of(cls, outputs: int, clamp: Any = None, fallback: Any = None) -> Guard:
        """Each is given once for all outputs, or as a list in which None leaves one out."""
        once = isinstance(clamp, list | tuple) and all(map(_number, clamp))
        limits = _each("clamp", [clamp] * outputs if once else clamp, outputs, "[low, high]")
        for pair in (pair for pair in limits if pair is not None):
            is_pair = isinstance(pair, list | tuple) and len(pair) == 2 and all(map(_number, pair))
            if not (is_pair and pair[0] < pair[1]):
                raise SettingError("clamp", f"needs [low, high] with low below high, not {pair}")
        given = [fallback] * outputs if _number(fallback) else fallback
        values = _each("fallback", given, outputs, "a number")
        if not all(value is None or _number(value) for value in values):
            raise SettingError("fallback", f"needs finite numbers, not {fallback}")
        return cls(tuple(pair and (pair[0], pair[1]) for pair in limits), values)

    def table(self, channels: Sequence[Channel]) -> Array:
        """(3, outputs): the lows, the highs, and the fallbacks with NaN for none."""
        table = np.tile([[-np.finfo(float).max], [np.finfo(float).max], [np.nan]], len(channels))
        for index in (i for i, channel in enumerate(channels) if not channel.classes):
            if self.clamp and self.clamp[index]:
                table[:2, index] = self.clamp[index]
            if self.fallback and self.fallback[index] is not None:
                table[2, index] = self.fallback[index]
        return table

    def apply(self, channels: Sequence[Channel], y: Array, novelty: Array | float) -> Array:
        """The fallback takes over as the degree of novelty (n,) goes from 1 to 2."""
        if self == NO_GUARD:
            return y
        low, high, fallback = self.table(channels)
        share = np.clip(np.subtract(novelty, 1), 0, 1)[..., None]
        faded = between(channels, y, np.where(np.isnan(fallback), y, fallback), share)
        return np.asarray(np.clip(faded, low, high))


NO_GUARD = Guard()


def between(channels: Sequence[Channel], a: Array, b: Array, share: Array | float) -> Array:
    """A share of the way from a to b: the short way for an angle, and at half for a class.

    An orientation changes at half too, since its notation may jump between the two.
    """
    mixed: Array = a + share * difference(channels, b, a)
    for index, channel in enumerate(channels):
        if channel.classes or channel.orientation:
            mixed[..., index] = np.where(np.less(share, 0.5), a, b)[..., index]
        elif channel.period:
            mixed[..., index] = (mixed[..., index] - channel.start) % channel.period + channel.start
    return mixed


def _number(value: Any) -> bool:
    return type(value) in (int, float) and abs(value) <= MAX_VALUE and math.isfinite(value)


def _each(key: str, values: Any, outputs: int, one: str) -> tuple[Any, ...]:
    if values is None:
        return ()
    if not isinstance(values, list | tuple) or len(values) != outputs:
        raise SettingError(key, f"must be {one}, or a list with one for each of {outputs} outputs")
    return tuple(values)
