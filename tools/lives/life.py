"""One seed's whole life: the robot, its work, its mishaps, and every row with its truth."""

from __future__ import annotations

import dataclasses
import itertools
from dataclasses import dataclass

import numpy as np

from lives import bodies, work
from lives.bodies import Array, Shape
from lives.sensors import Sensors

CHANGES = ("tool", "named tool", "slip", "wear")
CONTACTS = ("push", "obstacle")
READINGS = ("frozen", "wild", "nan", "unit")
COMMANDS = ("retrain", "rollback", "pin", "pause", "reload", "restart", "kill")
_SECONDS = {"push": (0.4, 1.4), "obstacle": (3, 6), "wear": (15, 30), "tool": (12, 30)}


@dataclass(frozen=True)
class Mishap:
    kind: str
    start: float
    end: float
    channels: tuple[int, ...] = ()  # measured inputs, then outputs
    size: float = 0.0  # the rms of its effect on the output that it shows most in, over the noise

    def __str__(self) -> str:
        where = f" in {[*self.channels]}" * bool(self.channels)
        return f"{self.kind}{where} {self.start:.1f}–{self.end:.1f} s"


class Life:
    """Its arrays have a row for each sample."""

    def __init__(self, seed: int) -> None:
        self.seed, streams = seed, np.random.default_rng([seed, 1]).spawn(5)
        self._rng, self._elsewhere = streams[:2]
        rng, body = self._rng, bodies.draw(streams[2])
        self.body, self.imported = body, bool(rng.random() < 0.35)
        self.search_seconds = float(rng.choice([0, rng.uniform(1, 6)], p=[0.2, 0.8]))
        self.workspace = self._free(600, 1.0)  # states of motions that the robot never makes
        self.sensors = Sensors(body, body.outputs(self.workspace, Shape()).std(0), streams[3])
        self.path = work.draw(body, streams[4], self.imported)
        self.t = np.arange(0, self.path.seconds, 1 / self.sensors.rate)
        # A scan that begins with a leap must not leave one row behind, which would be a spike.
        self.states, self.stamps = self.path(self.t + 1e-8), self.sensors.stamps(self.t)

        self.shapes, drawn = [Shape()] * len(self.t), self._draw_mishaps()
        for mishap in (m for m in drawn if m.kind in CHANGES):
            self._change(mishap)
        runs = itertools.groupby(range(len(self.t)), self.shapes.__getitem__)
        self.exact = np.vstack([self.truth(self.states[[*rows]], shape) for shape, rows in runs])
        self.sound = np.hstack([self.sensors.inputs(self.states), self.sensors.outputs(self.exact)])
        self.inputs = self.sound.shape[1] - self.exact.shape[1]
        self.rows = self.sound.copy()  # as they are sent
        self.spoilt = np.full(len(self.t), -1)  # the mishap that has made a row plainly wrong
        # What happens to a reading comes on top of what happens to the robot.
        drawn.sort(key=lambda mishap: mishap.kind in READINGS)
        if self.sensors.outliers:
            drawn.append(Mishap("outliers", 0, self.t[-1]))
        self.mishaps = [self._suffer(index, mishap) for index, mishap in enumerate(drawn)]

    def __str__(self) -> str:
        sensors, stints = self.sensors, self.path.stints
        return (
            f"seed {self.seed}: {self.body.kind} of {len(self.body.low)} joints"
            f"{', imported' * self.imported}; {sensors.rate:g} Hz, stamps {sensors.stamping}; "
            f"searches take {self.search_seconds:.1f} s\n"
            f"  work: {', '.join(f'{s.kind} to {s.end:.0f} s' for s in stints)}\n"
            f"  mishaps: {', '.join(map(str, sorted(self.mishaps, key=lambda m: m.start)))}"
        )

    def truth(self, states: Array, shape: Shape) -> Array:
        return self.sensors.scaled(self.body.outputs(states, shape))

    def during(self, start: float, end: float) -> slice:
        return slice(*np.searchsorted(self.t, [start, end]).tolist())

    def heard(self, at: float) -> float:
        """When the model next gets rows: a pause or a broken sensor keeps them from it."""
        for mishap in sorted(self.mishaps, key=lambda own: own.start):
            if mishap.kind in ("pause", *READINGS) and mishap.start - 1 < at < mishap.end:
                at = mishap.end
        return at

    def commissioning(self) -> tuple[Array, Array, Array]:
        """The stamps, inputs and outputs of a minute of free motion, for a model to start from."""
        states, sensors = self._free(60, self.sensors.rate), self.sensors
        t = np.arange(len(states)) / sensors.rate
        return t, sensors.inputs(states), sensors.outputs(self.truth(states, Shape()))

    def _free(self, seconds: float, rate: float) -> Array:
        path = work.Path(self.body, self._elsewhere).add("free", seconds)
        return path(np.arange(0, seconds, 1 / rate))

    def _draw_mishaps(self) -> list[Mishap]:
        """Up to two of each family, which may overlap. The robot's changes follow each other."""
        rng, end, mishaps = self._rng, self.t[-1] - 8, []
        learned = next((s.start + 30 for s in self.path.stints if s.kind == "free"), 0)
        first = 5 if self.imported else learned
        for family, mean in ((CHANGES, 0.6), (CONTACTS, 0.4), (READINGS, 1.0), (COMMANDS, 1.2)):
            earliest = 5 if family is READINGS else first
            for kind in map(str, rng.choice(family, min(2, rng.poisson(mean)))):
                if earliest < end:
                    start = rng.uniform(earliest, end)
                    seconds = rng.uniform(*_SECONDS.get(kind.removeprefix("named "), (1, 12)))
                    seconds *= kind not in (
                        "slip",
                        "retrain",
                        "rollback",
                        "reload",
                        "restart",
                        "kill",
                    )
                    mishaps.append(Mishap(kind, start, start + seconds))
                    earliest = start + seconds + 12 if family is CHANGES else earliest
        return mishaps

    def _change(self, mishap: Mishap) -> None:
        rng, own = self._rng, self.during(mishap.start, mishap.end)
        slip = int(rng.integers(len(self.body.low))), rng.choice([-1, 1]) * rng.uniform(0.08, 0.25)
        tool = rng.uniform(0.4, 1)
        for row in range(own.start, own.stop if "tool" in mishap.kind else len(self.t)):
            worn = min(1.0, (self.t[row] - mishap.start) / (mishap.end - mishap.start + 1e-9))
            change = {"slip": {"slip": slip}, "wear": {"wear": self.shapes[row].wear + worn}}
            self.shapes[row] = dataclasses.replace(
                self.shapes[row], **change.get(mishap.kind, {"tool": tool})
            )

    def _suffer(self, index: int, mishap: Mishap) -> Mishap:
        """Puts it into the rows, and gives it its size."""
        rng, noise, own = self._rng, self.sensors.noise, self.during(mishap.start, mishap.end)
        rows, channels = self.rows[own], ()
        before = rows.copy()
        if mishap.kind in COMMANDS:
            return mishap
        if mishap.kind in CHANGES:
            own = self.during(mishap.start, mishap.start + 2)
            effect = self.exact[own] - self.truth(self.states[own], self.shapes[own.start - 1])
            return dataclasses.replace(mishap, size=_size(effect / noise))
        if mishap.kind in CONTACTS:
            states = np.concatenate([self.states[own], self.workspace])
            effect = self.sensors.scaled(self.body.pushed(states, rng.normal(size=3)))[: len(rows)]
            rows[:, self.inputs :] += effect * rng.uniform(10, 40) / _size(effect / noise)
        elif mishap.kind == "outliers":
            hit = np.flatnonzero(rng.random(len(rows)) < self.sensors.outliers)
            sizes = rng.choice([-1, 1], (len(hit), len(noise))) * rng.uniform(1, 4, (len(hit), 1))
            rows[hit, self.inputs :] += sizes * self.sensors.spread
        else:
            channels = self._break(mishap.kind, rows)
        # An input is plainly wrong once it is off by a tenth of a radian.
        scales = np.append(np.full(self.inputs, self.sensors.unit / 100), noise)
        wrong = np.nan_to_num((rows - before) / scales, nan=1e9)
        self.spoilt[own][np.abs(wrong).max(1) > 10] = index
        return dataclasses.replace(mishap, channels=channels, size=_size(wrong))

    def _break(self, kind: str, rows: Array) -> tuple[int, ...]:
        rng, channels = self._rng, [int(self._rng.integers(self.rows.shape[1]))]
        shape = len(rows), 1
        if kind == "frozen":
            rows[:, channels] = rows[0, channels]
        elif kind == "unit":  # degrees for radians or the reverse, or else millis
            channels = [*range(self.inputs)] if rng.random() < 0.5 else channels
            mistake = 180 / np.pi / self.sensors.unit**2
            rows[:, channels] *= mistake if channels[0] < self.inputs else 1000
        else:
            wild = [rng.uniform(-1e6, 1e6, shape), rng.integers(65536, size=shape), 65535]
            values = np.nan if kind == "nan" else wild[rng.integers(3)]
            loose = rng.random(shape) < rng.choice([1, rng.uniform(0.2, 0.8)], p=[0.7, 0.3])
            rows[:, channels] = np.where(loose, values, rows[:, channels])
        return tuple(channels)


def _size(effect: Array) -> float:
    return float(np.sqrt((effect**2).mean(0)).max())
