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
KEYS = (*KINDS, "smoothing", "deadband", "rate", "delay", "goal_hold")  # the user's settings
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
    # Seconds for which a servo holds the goal of a row. It changes no input, only what the
    # outputs mean: goal less position then includes the way that the joint goes in half that time.
    goal_hold: float = dataclasses.field(default=0.0, compare=False)
    # What features/findings.py has found to mend.
    dead: tuple[tuple[int, int], ...] = ()  # velocities that stay 0, each with its position
    held: float = 0.0  # seconds for which the driver repeats a reading

    def __post_init__(self) -> None:
        if not 0 < self.smoothing <= MAX_DELAY:
            raise SettingError("smoothing", f"must be above 0 and at most {MAX_DELAY:g} seconds")
        if not 0 <= self.deadband < np.inf:
            raise SettingError("deadband", f"cannot be {self.deadband}")
        if self.rate is not None and not 0 < self.rate < np.inf:
            raise SettingError("rate", f"must be above 0, not {self.rate}")
        if not abs(self.goal_hold) <= MAX_DELAY:
            raise SettingError("goal_hold", f"may be {MAX_DELAY:g} s at most")
        if not (0 <= self.held <= MAX_DELAY and {own for own, _ in self.dead} <= {*self.derive}):
            raise SettingError("derive", "does not fit the inputs that are held or dead")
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

    def derivatives(self, inputs: int) -> dict[tuple[int, int], int]:
        """Which of so many inputs, derived ones included, is each one's derivative of an order."""
        wanted = [(i, 1) for i in self.derive] + [(i, 2) for i in self.derive_twice]
        return {own: inputs - len(self.sources) + place for place, own in enumerate(wanted)}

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
        return rows, covered & np.isfinite(rows).all(1) & self.fresh(t, x)

    def fresh(self, t: Array, x: Array) -> Array:
        """(n,): the measured rows that are no mere repeats."""
        return ~signals.repeats(t, x, self.held) if self.held else np.ones(len(t), bool)

    def derived(self, t: Array, x: Array, periods: Periods, play: Array | None = None) -> Array:
        """x, followed by the derived inputs. `play` is `self.play` of the same rows."""
        smooth, fresh = signals.unwrapped(x, periods), self.fresh(t, x)
        parts = [x]
        if self.derive or self.derive_twice:
            slopes = signals.derivatives(t[fresh], smooth[fresh][:, self.sloped], self.smoothing)
            parts = self.with_slopes(x, slopes[:, fresh.cumsum() - 1])
        past = signals.unwrapped(x, periods, smooth=False)[:, self.past]
        parts.append(-np.diff(past, axis=0, prepend=past[:1]))
        parts.append((self.play(x, periods) if play is None else play)[1])
        return np.hstack(parts)

    @property
    def sloped(self) -> list[int]:
        """The measured inputs whose derivatives it needs."""
        return [dict(self.dead).get(i, i) for i in self.derive] + [*self.derive_twice]

    def with_slopes(self, x: Array, slopes: Array) -> list[Array]:
        """The measured inputs and the two kinds of derivative, from those (2, n, `sloped`)."""
        (first, second), count = slopes, len(self.derive)
        x, first = x.copy() if self.dead else x, first[:, :count].copy()
        for velocity, _ in self.dead:
            place = self.derive.index(velocity)
            x[:, velocity], first[:, place] = first[:, place], second[:, place]
        return [x, first, second[:, count:]]

    def play(self, x: Array, periods: Periods, before: Array | None = None) -> Array:
        """(2, n, directions): the slack that each has taken up, and its direction.

        `before` (2, directions) continues an earlier call whose last row is the first of x.
        """
        own = signals.unwrapped(x, periods, smooth=False)[:, self.direction]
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
