"""One seed's whole life: the robot, its work, its mishaps, and every row with its truth."""

from __future__ import annotations

import copy
import dataclasses
import itertools

import numpy as np
from scipy import signal

from lives import bodies, mishaps, work
from lives.bodies import NEW, Array, Defect, Shape
from lives.mishaps import CONTACTS, READINGS, SPOILERS, STEPS, STOPS, Mishap
from lives.sensors import Sensors

# Each kind of life, how many of 20 seeds have it, and the share of its robots that are arms.
KINDS = {
    "ordinary": (11, 0.35),
    "working day": (5, 0.7),
    "poses": (2, 0.0),
    "healthy": (2, 0.35),
    "hour": (0, 0.7),
    "shift": (0, 1.0),  # no seed has it by itself: see tools/shifts.py
}
THERMAL = 600.0  # seconds: the time constant of a gear's temperature


def kind_of(seed: int) -> str:
    cycle = [kind for kind, (count, _) in KINDS.items() for _ in range(count)]
    return "hour" if seed % 60 == 15 else cycle[seed % len(cycle)]


class Life:
    """Its arrays have a row for each sample."""

    def __init__(self, seed: int, kind: str | None = None) -> None:
        self.seed, self.kind = seed, kind or kind_of(seed)
        self._rng, self._elsewhere, *streams = np.random.default_rng([seed, 2]).spawn(5)
        rng, body = self._rng, bodies.draw(streams[0], KINDS[self.kind][1])
        self.body, streaming = body, self.kind != "poses"
        # A model may have been tuned on a minute of motion, or on a mere 100 rows.
        self.start = str(rng.choice(["nothing", "a model", "a poor model"], p=[0.6, 0.3, 0.1]))
        if not streaming or (self.kind, self.start) == ("healthy", "a poor model"):
            self.start = "nothing"
        self.search_seconds = streaming * float(rng.choice([0, rng.uniform(1, 6)], p=[0.2, 0.8]))
        self.workspace = self._free(600, 1.0)  # states of motions that the robot never makes
        self.sensors = Sensors(
            body, body.outputs(self.workspace, NEW).std(0), self.kind, streams[1]
        )
        further = mishaps.of_a_working_day(rng, self.kind, body.dynamic)
        stops, known = [own for own in further if own in STOPS], self.start == "a model"
        self.path = work.draw(body, streams[2], self.kind, known, stops)
        self.t = np.arange(0, self.path.seconds - 1e-6, 1 / self.sensors.rate)
        # A scan that begins with a leap must not leave one row behind, which would be a spike.
        self.states, self.stamps = self.path(self.t + 1e-8), self.sensors.stamps(self.t)

        # From then on, the mapping has had the chance to learn. One life in seven does not wait.
        free = next((stint.start for stint in self.path.stints if stint.kind == "free"), 30)
        self.grown = 5 if known else free + 30
        first = self.grown - 22 * (not known and rng.random() < 1 / 7)
        drawn = mishaps.draw(rng, self.kind, self.path, self.sensors.rate, first, further)
        drawn = [dataclasses.replace(m, defect=self._defect(m.kind)) for m in drawn]
        self.shapes = self._shapes([mishap for mishap in drawn if mishap.defect])
        runs = itertools.groupby(range(len(self.t)), self.shapes.__getitem__)
        self.exact = np.vstack([self.truth(self.states[[*rows]], shape) for shape, rows in runs])
        self.sound = np.hstack([self.sensors.inputs(self.states), self.sensors.outputs(self.exact)])
        self.inputs = self.sound.shape[1] - self.exact.shape[1]
        self.rows = self.sound.copy()  # as they are sent
        self.spoilt = np.full(len(self.t), -1)  # the mishap that has made a row plainly wrong
        self.outliers = np.zeros(len(self.t), bool)
        if self.sensors.outliers:
            drawn.append(Mishap("outliers", 0, self.path.stints[-1].start))
        # What happens to a reading comes on top of what happens to the robot.
        drawn.sort(key=lambda mishap: mishap.kind in READINGS)
        self.mishaps = [self._suffer(index, mishap) for index, mishap in enumerate(drawn)]

    def __str__(self) -> str:
        sensors, stints = self.sensors, self.path.stints
        return (
            f"seed {self.seed}, {self.kind}: {self.body.kind} of {len(self.body.low)} joints, "
            f"from {self.start}; {sensors.rate:g} Hz, stamps {sensors.stamping}; "
            f"searches take {self.search_seconds:.1f} s\n"
            f"  work: {', '.join(f'{s.kind} to {s.end:.0f} s' for s in stints)}\n"
            f"  mishaps: {', '.join(map(str, sorted(self.mishaps, key=lambda m: m.start)))}"
        )

    def unspoilt(self) -> Life | None:
        """The same life without its contacts, its faults and a poor model. None if it has none."""
        twin = copy.copy(self)
        twin.mishaps = [mishap for mishap in self.mishaps if mishap.kind not in SPOILERS]
        twin.rows, twin.spoilt = self.sound, np.full(len(self.t), -1)
        twin.start = "nothing" if self.start == "a poor model" else self.start
        return None if (twin.mishaps, twin.start) == (self.mishaps, self.start) else twin

    def truth(self, states: Array, shape: Shape) -> Array:
        return self.sensors.scaled(self.body.outputs(states, shape))

    def shape(self, at: float) -> Shape:
        """That of the last row up to this time."""
        return self.shapes[max(0, int(np.searchsorted(self.t, at, "right")) - 1)]

    def during(self, start: float, end: float) -> slice:
        return slice(*np.searchsorted(self.t, [start, end]).tolist())

    def heard(self, at: float) -> float:
        """When the model next gets rows: a pause, a stop or a broken sensor keeps them from it."""
        for mishap in sorted(self.mishaps, key=lambda own: own.start):
            if mishap.kind in ("pause", *READINGS, *STOPS) and mishap.start - 1 < at < mishap.end:
                at = mishap.end
        return at

    def felt(self, at: float) -> float:
        """When a change can first be known. To an arm at rest, a load is the same as a push."""
        for stint in self.path.stints * self.body.dynamic:
            if stint.kind in ("rest", "off") and stint.start - 1 < self.heard(at) < stint.end:
                at = stint.end
        return self.heard(at)

    def plainness(self, defect: Defect, at: float) -> float:
        """The size of its effect over the noise, in the rows that first show it."""
        states = self.states[self.during(felt := self.felt(at), felt + 3)]
        effect = self.truth(states, (defect,)) - self.truth(states, NEW)
        return _size(effect / self.sensors.noise)

    def commissioning(self) -> tuple[Array, Array, Array]:
        """The stamps, inputs and outputs of the free motion that its first model is tuned on."""
        sensors = self.sensors
        states = self._free(60, sensors.rate)[: 100 if self.start == "a poor model" else None]
        t = np.arange(len(states)) / sensors.rate
        return t, sensors.inputs(states), sensors.outputs(self.truth(states, NEW))

    def _free(self, seconds: float, rate: float) -> Array:
        path = work.Path(self.body, self._elsewhere).add("free", seconds)
        return path(np.arange(0, seconds, 1 / rate))

    def _defect(self, kind: str) -> Defect | None:
        rng, sensors = self._rng, self.sensors
        joint, output = (int(rng.integers(len(own))) for own in (self.body.low, sensors.noise))
        noise, sign = (
            sensors.noise[sensors.place(output)] / sensors.gain(output),
            rng.choice([-1, 1]),
        )
        slip = Defect("slip", joint, sign * rng.uniform(0.08, 0.25))
        wear = {"arm": Defect("friction", output, rng.uniform(5, 20) * noise), "reaching": slip}
        return {
            **dict.fromkeys(("tool", "named tool"), Defect("tool", 0, rng.uniform(0.4, 1))),
            **dict.fromkeys(
                ("offset", "creep"), Defect("offset", output, sign * rng.uniform(5, 30) * noise)
            ),
            "slip": slip,
            "gain": Defect("gain", output, sign * rng.uniform(0.1, 0.3)),
            "wear": wear.get(self.body.kind, Defect("warp", 0, 1.0)),
            "warm-up": Defect("warmth", 0, 0.27),
        }.get(kind)

    def _shapes(self, changes: list[Mishap]) -> list[Shape]:
        shares = np.reshape([mishap.share(self.t) for mishap in changes], (-1, len(self.t)))
        shares = self._warmth()[None] if self.kind == "shift" else shares
        return [
            tuple(
                mishap.defect._replace(size=share * mishap.defect.size)
                for mishap, share in zip(changes, row, strict=True)
                if share
            )
            for row in shares.T.tolist()
        ]

    def _warmth(self) -> Array:
        """From 0 to 1. The gears warm up while they move, and cool down while they stand."""
        moving, step = self.states[:, 1].any(1), 1 / self.sensors.rate / THERMAL
        return np.round(STEPS * signal.lfilter([step], [1, step - 1], moving)) / STEPS

    def _suffer(self, index: int, mishap: Mishap) -> Mishap:
        """Puts it into the rows, and gives it its size."""
        if mishap.kind not in SPOILERS:
            return mishap
        rng, noise, own = self._rng, self.sensors.noise, self.during(mishap.start, mishap.end)
        rows, channels = self.rows[own], ()
        before, outputs = rows.copy(), rows[:, self.inputs :]
        if mishap.kind in CONTACTS:
            # A third of those on an arm go straight down, and so look like a load.
            down = self.body.dynamic and rng.random() < 1 / 3
            force = np.array([0, 0, 1.0]) if down else rng.normal(size=3)
            states = np.concatenate([self.states[own], self.workspace])
            effect = self.sensors.scaled(self.body.pushed(states, force))[: len(rows)]
            outputs += effect * rng.uniform(10, 40) / _size(effect / noise)
        elif mishap.kind == "outliers":
            hit = np.flatnonzero(rng.random(len(rows)) < self.sensors.outliers)
            sizes = rng.choice([-1, 1], (len(hit), len(noise))) * rng.uniform(1, 4, (len(hit), 1))
            outputs[hit] += sizes * self.sensors.spread
            self.outliers[hit] = True
        elif mishap.kind == "off":  # its torques are zero, or noise about zero
            outputs[:] = (outputs - self.exact[own]) * rng.integers(2)
        elif mishap.kind == "guiding":  # the motors give only gravity
            resting = self.states[own] * np.array([1, 0, 0])[:, None]
            outputs += self.truth(resting, self.shapes[own.start]) - self.exact[own]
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
        if kind == "zeros":
            rows[:], channels = 0, [*range(rows.shape[1])]
        elif kind == "noise":  # within an output's range, or well beyond it
            channels = [int(rng.integers(self.inputs, rows.shape[1]))]
            own, reach = self.sound[:, channels], rng.choice([0.5, 2])
            rows[:, channels] = own.mean() + np.ptp(own) * rng.uniform(-reach, reach, shape)
        elif kind == "frozen":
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
