"""What a robot does: minimum-jerk moves between the poses of each kind of work."""

from __future__ import annotations

import itertools
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from lives.bodies import Array, Body

WORK = ("free", "job", "rest", "grid", "territory")
RECOVERY = 31  # seconds of the last stint, which has no mishap
Move = tuple[float, Array]  # seconds, and the pose at their end


@dataclass(frozen=True)
class Stint:
    kind: str  # free, job, rest, grid, territory, poses, off or guiding
    start: float
    end: float


class Path:
    """Each stint begins where the one before has ended."""

    def __init__(self, body: Body, rng: np.random.Generator) -> None:
        self._body, self._rng, self.stints = body, rng, list[Stint]()
        self._times, self._targets = [0.0], [rng.uniform(body.low, body.high)]
        self._pace = rng.uniform(1.0, 1.6) if body.dynamic else rng.uniform(0.7, 1.2)

    @property
    def seconds(self) -> float:
        return self._times[-1]

    def add(self, kind: str, seconds: float) -> Path:
        start, moves = self.seconds, getattr(self, f"_{kind}")()
        while self.seconds < start + seconds:
            length, pose = next(moves)
            self._times.append(self.seconds + length)
            self._targets.append(pose)
        self.stints.append(Stint(kind, start, self.seconds))
        return self

    def __call__(self, t: Array) -> Array:
        """The states (n, 3, joints) at these times."""
        times, poses = np.array(self._times), np.array(self._targets)
        leg = np.minimum(np.searchsorted(times, t, "right"), len(times) - 1) - 1
        length, way = np.diff(times)[leg, None], np.diff(poses, axis=0)[leg]
        s, shape = (t - times[leg])[:, None] / length, np.poly1d([6, -15, 10, 0, 0, 0])
        rates = [way * shape.deriv(order)(s) / length**order for order in (1, 2)]
        return np.stack([poses[leg] + way * shape(s), *rates], axis=1)

    def _among(self, low: Array, high: Array) -> Iterator[Move]:
        while True:
            yield self._pace * self._rng.uniform(0.7, 1.3), self._rng.uniform(low, high)

    def _free(self) -> Iterator[Move]:
        return self._among(self._body.low, self._body.high)

    def _territory(self) -> Iterator[Move]:
        """One joint works mostly beyond its range so far."""
        low, high, rng = self._body.low, self._body.high, self._rng
        shift = np.eye(len(low))[rng.integers(len(low))] * rng.choice([-1, 1]) * (high - low)
        shift *= rng.uniform(0.5, 0.9)
        return self._among(low + shift, high + shift)

    def _job(self) -> Iterator[Move]:
        """Pick and place: a few poses in a corner, with a wait at each."""
        low, high, rng = self._body.low, self._body.high, self._rng
        corner = rng.uniform(low, high - 0.3 * (high - low))
        poses = corner + rng.uniform(0, 0.3, (rng.integers(2, 5), len(low))) * (high - low)
        yield self._pace, poses[-1]
        for pose in itertools.cycle(poses):
            yield 0.7 * self._pace, pose
            yield 0.2, pose

    def _rest(self) -> Iterator[Move]:
        return itertools.repeat((1.0, self._targets[-1]))

    _off, _guiding = _rest, _free  # only the outputs differ

    def _poses(self) -> Iterator[Move]:
        """Static ones from anywhere. Each counts as a second, whatever its stamp says."""
        while True:
            yield 1e-9, (pose := self._rng.uniform(self._body.low, self._body.high))
            yield 1 - 1e-9, pose

    def _grid(self) -> Iterator[Move]:
        """A calibration. Without dynamics, it records nothing on the way to the next point."""
        body, dwell = self._body, self._rng.uniform(0.1, 0.4)
        axes = np.linspace(body.low, body.high, self._rng.integers(3, 6)).T
        for pose in itertools.cycle(map(np.array, itertools.product(*axes))):
            far = np.abs((pose - self._targets[-1]) / (body.high - body.low)).max()
            yield self._pace * max(far, 0.1) ** 0.5 if body.dynamic else 1e-9, pose
            yield dwell, pose


def draw(body: Body, rng: np.random.Generator, kind: str, known: bool, stops: list[str]) -> Path:
    """It has these `stops` among its stints, and ends with one of ordinary work.

    A robot that starts from a model that has `known` its workspace need never see all of that.
    """
    path = Path(body, rng)
    if kind == "poses":
        return path.add("poses", 60).add("poses", 70).add("poses", RECOVERY)
    if rng.random() < 0.3:
        path.add("rest", rng.uniform(3, 20))
    if not known:
        if rng.random() < 0.2:
            path.add(str(rng.choice(["job", "grid"])), rng.uniform(10, 20))
        path.add("free", rng.uniform(40, 50))
    end, stretch = (3600, 8) if kind in ("hour", "shift") else (max(55, path.seconds + 35), 1)
    due = sorted(zip(rng.uniform(path.seconds + 5, end, len(stops)), stops, strict=True))
    while path.seconds < end or due:
        if due and due[0][0] <= path.seconds:
            path.add(due.pop(0)[1], rng.uniform(10, 60))
        else:
            own = rng.choice(WORK, p=[0.2, 0.35, 0.1, 0.1, 0.25])
            path.add(str(own), stretch * rng.uniform(15, 35 if own == "job" else 25))
    return path.add(str(rng.choice(["free", "job"])), RECOVERY)
