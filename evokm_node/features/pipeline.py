"""The Pipeline: which inputs are worked out from the measured ones, and how they are aligned."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from evokm_node.arrays import Array
from evokm_node.errors import SettingError
from evokm_node.features import signals

# Each kind of derived input, in the order in which they follow the measured ones, and its prefix.
KINDS = {"derive": "d_", "derive_twice": "dd_", "past": "past_", "direction": "direction_"}
KEYS = (*KINDS, "smoothing", "deadband", "rate", "delay")  # the user's settings
SMOOTHING = 0.06  # seconds on either side: arms move at a few hertz, and this passes about six
MAX_DELAY = 10.0  # seconds; more than that is another clock, which is a source's offset

Periods = Sequence[float | None]  # of each measured input


@dataclass(frozen=True)
class Pipeline:
    """The kinds list measured inputs, counting from 0."""

    derive: tuple[int, ...] = ()
    derive_twice: tuple[int, ...] = ()
    past: tuple[int, ...] = ()  # the value in the row before, counted from the present one
    direction: tuple[int, ...] = ()  # the sign of the last move by more than `deadband`
    smoothing: float = SMOOTHING
    deadband: float = 0.0
    rate: float | None = None  # rows a second, for rows without stamps
    delays: tuple[float, ...] = ()  # how much later than each input the outputs are stamped

    def __post_init__(self) -> None:
        if not 0 < self.smoothing <= MAX_DELAY:
            raise SettingError("smoothing", f"must be above 0 and at most {MAX_DELAY:g} seconds")
        if not 0 <= self.deadband < np.inf:
            raise SettingError("deadband", f"cannot be {self.deadband}")
        if self.rate is not None and not 0 < self.rate < np.inf:
            raise SettingError("rate", f"must be above 0, not {self.rate}")
        if not all(abs(delay) <= MAX_DELAY for delay in self.delays):
            raise SettingError(
                "delay", f"may be {MAX_DELAY:g} s at most: for another clock, give an offset"
            )

    @classmethod
    def named(cls, inputs: Sequence[str], delay: float | str = 0.0, **settings: Any) -> Pipeline:
        """From the user's settings, where an input is a name or a number from 1."""
        for kind in KINDS:
            settings[kind] = _places(kind, settings.get(kind) or (), inputs)
        if isinstance(delay, str) and delay != "auto":
            raise SettingError("delay", f"must be seconds or auto, not {delay}")
        seconds = 0.0 if isinstance(delay, str) else float(delay)
        pipeline = cls(**settings, delays=(seconds,) * len(inputs) if delay else ())
        if taken := set(pipeline.names(inputs)) & set(inputs):
            raise SettingError("inputs", f"have the name {min(taken)}, which a derived input needs")
        return pipeline

    def settings(self) -> dict[str, Any]:
        """What `named` takes to make it, without the defaults."""
        own = {
            key: getattr(self, key)
            for key in KEYS
            if getattr(self, key) != getattr(NO_PIPELINE, key)
        }
        return own | {kind: [index + 1 for index in own[kind]] for kind in KINDS if kind in own}

    @property
    def sources(self) -> list[int]:
        """For each derived input, the measured one that it comes from."""
        return [index for kind in KINDS for index in getattr(self, kind)]

    def names(self, inputs: Sequence[str]) -> list[str]:
        """Of the derived inputs."""
        return [prefix + inputs[i] for kind, prefix in KINDS.items() for i in getattr(self, kind)]

    @property
    def delay(self) -> float:
        return self.delays[0] if self.delays else 0.0

    @property
    def timed(self) -> str | None:
        """The setting that makes it need stamps, if any does."""
        return next((k for k in ("derive", "derive_twice") if getattr(self, k)), None) or (
            "delay" if self.delays else None
        )

    def with_delays(self, delays: Array) -> Pipeline:
        return dataclasses.replace(self, delays=tuple((np.round(delays, 5) + 0.0).tolist()))

    def stamps(self, t: Array | None, rows: int) -> Array:
        if t is not None and np.isfinite(t).all():
            return t
        if self.timed and not self.rate:
            raise SettingError(
                self.timed,
                "needs stamps, and these rows have none: give them, or the rate of the rows",
            )
        return np.arange(rows) / (self.rate or 1.0)

    def __call__(self, t: Array | None, x: Array, periods: Periods) -> tuple[Array, Array]:
        """A model's inputs for measured rows x in time order, and which rows (n,) are complete."""
        t = self.stamps(t, len(x))
        rows, covered = self.aligned(t, self.derived(t, x, periods), periods, self.delays)
        return rows, covered & np.isfinite(rows).all(1)

    def derived(self, t: Array, x: Array, periods: Periods, play: Array | None = None) -> Array:
        """x, followed by the derived inputs. `play` is `self.play` of the same rows."""
        parts, smooth = [x], signals.unwrapped(x, periods)
        if wanted := [*self.derive, *self.derive_twice]:
            first, second = signals.derivatives(t, smooth[:, wanted], self.smoothing)
            parts += [first[:, : len(self.derive)], second[:, len(self.derive) :]]
        parts.append(-np.diff(smooth[:, self.past], axis=0, prepend=smooth[:1, self.past]))
        parts.append((self.play(x, periods) if play is None else play)[1])
        return np.hstack(parts)

    def play(self, x: Array, periods: Periods, before: Array | None = None) -> Array:
        """(2, n, directions): the slack that each has taken up, and its direction.

        `before` (2, directions) continues an earlier call whose last row is the first of x.
        """
        own = signals.unwrapped(x, periods)[:, self.direction]
        if not own.size:
            return np.zeros((2, *own.shape))
        slack, sign = np.zeros((2, own.shape[1])) if before is None else before
        follower, signs = signals.play(own, self.deadband, np.array([own[0] - slack, sign]))
        return np.array([own - follower, signs])

    def aligned(
        self, t: Array, rows: Array, periods: Periods, delays: Sequence[float] | Array
    ) -> tuple[Array, Array]:
        """Inputs, derived ones included, as they were `delays` earlier, and which are covered."""
        covered = np.ones(len(rows), bool)
        if not np.any(delays):
            return rows, covered
        each = np.asarray(delays)[[*range(len(periods)), *self.sources]]
        smooth, rows = signals.unwrapped(rows, periods), rows.copy()
        for delay in np.unique(each):
            own = each == delay
            moved, inside = signals.delayed(t, smooth[:, own], delay)
            rows[:, own] += moved - smooth[:, own]
            covered &= inside
        return rows, covered


NO_PIPELINE = Pipeline()


def _places(key: str, chosen: Sequence[int | str] | str, inputs: Sequence[str]) -> tuple[int, ...]:
    places = []
    for item in [chosen] if isinstance(chosen, str | int) else chosen:
        if item in inputs:
            places.append(inputs.index(item))
        elif not isinstance(item, str) and item in range(1, len(inputs) + 1):
            places.append(int(item) - 1)
        else:
            raise SettingError(
                key, f"names {item}, but the inputs are {', '.join(inputs)}, or 1 to {len(inputs)}"
            )
    if len(set(places)) < len(places):
        raise SettingError(key, "names an input twice")
    return tuple(places)
