"""What a sensor reads of the hand, and which sensors a table of outputs may come from."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import ClassVar, NamedTuple

import numpy as np

from evokm_node.arrays import Array
from evokm_node.body.dynamics import rotation
from evokm_node.kinematics import orientation as orientations
from evokm_node.kinematics.algebra import Triple, Value, atan2, dot, norm
from evokm_node.kinematics.orientation import DEGREE, Orientation

NEEDS = {
    "position": "it gives x and y, or x, y and z of each of up to 8 points on one rigid tool",
    "pose": "it gives a quaternion, Euler angles or a rotation vector, alone or beside x, y and z",
    "gaze": "it gives a pan and a tilt in degrees or radians, and perhaps a vergence or a distance",
    "pixels": "it gives u and v of one or two cameras, or u, v and a disparity",
    "distance": "it gives one length",
}
MOST_POINTS = 8


class Start(NamedTuple):
    tips: Array  # (K, 3): where the sensor sees the tool's points, on average
    numbers: Array  # (P,): the sensor's own


@dataclass(frozen=True)
class Sensor:
    """Reads points on the hand as they are, and then the x and y axes of its orientation.

    A subclass reads a function of one point, which may have numbers of its own.
    """

    channels: tuple[int, ...]  # the outputs, in the order in which it reads them
    length: float  # the size of the workspace, which scales the priors
    orientation: Orientation | None = None
    constants: tuple[float, ...] = ()

    name: ClassVar[str] = "points"  # in a model file

    @property
    def kind(self) -> str:
        return "pose" if self.orientation else "position"

    @property
    def tips(self) -> int:
        return (len(self.channels) - (self.orientation.size if self.orientation else 0)) // 3

    @property
    def is_direct(self) -> bool:
        return type(self) is Sensor

    @property
    def is_metric(self) -> bool:
        """Whether the chain's lengths are in the outputs' unit. Otherwise their scale is open."""
        return bool(self.tips)

    @cached_property
    def groups(self) -> Array:
        """(f,): a number that readings of one unit, and of about the same noise, have in common."""
        if not self.orientation:
            return np.zeros(len(self.channels), int)
        return np.repeat([0, min(self.tips, 1)], [3 * self.tips, 6])

    @cached_property
    def freedom(self) -> Array:
        """(f,): each reading's degrees of freedom. An orientation's six have three together."""
        count = len(self.groups)
        return np.where(np.arange(count) < count - 6 * bool(self.orientation), 1.0, 0.5)

    @cached_property
    def columns(self) -> Array:
        """(f,): the place of each reading among a model's output columns."""
        if not self.orientation:
            return np.array(self.channels)
        return np.roll(np.arange(len(self.groups)), -6 * bool(self.channels[0]))

    @property
    def spreads(self) -> Array:
        """(P,): the prior deviations of its numbers. A negative one is a flaw, and may be none."""
        return np.empty(0)

    def readings(self, y: Array) -> Array:
        """(f, n), from the outputs (n, outputs)."""
        y, points = y[:, self.channels], 3 * self.tips
        if self.orientation:
            y = np.hstack([y[:, :points], self.orientation.axes(y[:, points:])])
        return np.ascontiguousarray(y.T)

    def start(self, typical: Array, rng: np.random.Generator) -> Start:
        """For the median readings (f,)."""
        return Start(typical[: 3 * self.tips].reshape(-1, 3), np.empty(0))

    def read(self, point: Triple, numbers: Sequence[Value]) -> list[Value]:
        return [*point]

    def pose(self, numbers: Array) -> Array:
        """(4, 4): of its own frame in the chain's."""
        return np.eye(4)

    def __str__(self) -> str:
        points = ["one point" if self.tips == 1 else f"{self.tips} points"] * bool(self.tips)
        turn = [f"an orientation as {self.orientation}"] * bool(self.orientation)
        return " and ".join(points + turn)


class Planar(Sensor):
    """Two of a point's coordinates."""

    name, tips = "planar", 1

    def start(self, typical: Array, rng: np.random.Generator) -> Start:
        return Start(np.append(typical, 0.0)[None], np.empty(0))

    def read(self, point: Triple, numbers: Sequence[Value]) -> list[Value]:
        return [*point[:2]]

    def __str__(self) -> str:
        return "a point in a plane"


class Distance(Sensor):
    """From the origin, as of a draw-wire. Its number is its zero."""

    name, kind, tips = "distance", "distance", 1

    @property
    def spreads(self) -> Array:
        return np.array([self.length])

    def start(self, typical: Array, rng: np.random.Generator) -> Start:
        distance = max(typical[0], self.length)
        return Start(np.array([[distance, 0, 0]]), typical - distance)

    def read(self, point: Triple, numbers: Sequence[Value]) -> list[Value]:
        return [norm(point) + numbers[0]]

    def __str__(self) -> str:
        return "a distance"


class Gaze(Sensor):
    """A head pans about z and then tilts, to look at the point. A third output is its vergence.

    The constants are the radians in one unit of the three outputs, and the usual pan. The numbers
    are the errors of the two gains, the tilt's zero, how far the tilt axis is ahead of the pan
    axis, the third output's zero, and half the distance between the eyes.
    """

    name, kind, tips, is_metric = "gaze", "gaze", 1, False

    @cached_property
    def groups(self) -> Array:
        return np.arange(len(self.channels))

    @property
    def spreads(self) -> Array:
        gain = -0.1 if self.constants[0] in (1, DEGREE) else 0.3  # another unit is a guess
        depth = [-0.1, 0.1] if len(self.channels) > 2 else []
        return np.array([gain, gain, 0.3, -0.1 * self.length, *depth])

    def start(self, typical: Array, rng: np.random.Generator) -> Start:
        pan, read, *vergence = typical * self.constants[: len(typical)]
        tilt = read * (abs(read) < 1.2)
        tip = np.array([[np.cos(pan) * np.cos(tilt), np.sin(pan) * np.cos(tilt), np.sin(tilt)]])
        depth = [0, 2 * self.length * np.tan(vergence[0] / 2)] if vergence else []
        return Start(2 * self.length * tip, np.array([0, 0, read - tilt, 0, *depth]))

    def read(self, point: Triple, numbers: Sequence[Value]) -> list[Value]:
        (x, y, z), (*units, usual) = point, self.constants
        # The pan is counted from its usual value, so that it wraps behind the head.
        sine, cosine, flat = math.sin(usual), math.cos(usual), norm([x, y]) - numbers[3]
        pan = atan2(y * cosine - x * sine, x * cosine + y * sine) * (numbers[0] + 1) + usual
        tilt = atan2(z, flat) * (numbers[1] + 1) + numbers[2]
        depth = [self._depth(norm([flat, z]), numbers[4:])] if len(self.channels) > 2 else []
        return [pan / units[0], tilt / units[1], *depth]

    def _depth(self, distance: Value, numbers: Sequence[Value]) -> Value:
        return (2 * atan2(numbers[1], distance) + numbers[0]) / self.constants[2]

    def __str__(self) -> str:
        return "a head's gaze angles" + " and vergence" * (len(self.channels) > 2)


class GazeAndRange(Gaze):
    """The third output is the distance."""

    name, is_metric = "gaze and range", True

    @property
    def spreads(self) -> Array:
        return np.append(super().spreads[:4], -0.1 * self.length)

    def start(self, typical: Array, rng: np.random.Generator) -> Start:
        tip, numbers = super().start(typical, rng)
        return Start(tip * typical[2] / np.linalg.norm(tip), numbers[:5])

    def _depth(self, distance: Value, numbers: Sequence[Value]) -> Value:
        return distance + numbers[0]

    def __str__(self) -> str:
        return "gaze angles and a distance"


class Pixels(Sensor):
    """One or two projective cameras (Hartley and Zisserman, 2004). A third output is a disparity.

    The numbers are the rows of each camera's matrix, with the denominator's last. They give the
    outputs less the first constants, and over the last one.
    """

    name, kind, tips, is_metric = "pixels", "pixels", 1, False

    @property
    def _rows(self) -> list[int]:
        """The outputs of each camera."""
        return [2, 2] if len(self.channels) == 4 else [len(self.channels)]

    @property
    def spreads(self) -> Array:
        sizes = np.array([1 / self.length] * 3 + [0.5])
        return np.concatenate([np.outer([1] * rows + [0.3], sizes) for rows in self._rows], None)

    def start(self, typical: Array, rng: np.random.Generator) -> Start:
        cameras: list[Array] = []
        for rows in self._rows:
            turn = rotation(rng.normal(size=3) * rng.choice([0.1, 0.7])) if cameras else np.eye(3)
            matrix = np.vstack([turn[:rows], 0.3 * turn[2]]) * 2 / self.length
            cameras.append(np.column_stack([matrix, np.arange(rows + 1) == rows]))
        return Start(np.zeros((1, 3)), np.concatenate(cameras, None))

    def read(self, point: Triple, numbers: Sequence[Value]) -> list[Value]:
        starts = range(0, len(numbers), 4)
        products, found = iter(dot(point, numbers[i : i + 3]) + numbers[i + 3] for i in starts), []
        for rows in self._rows:
            *above, below = itertools.islice(products, rows + 1)
            found += [own / below for own in above]
        *middles, size = self.constants
        return [own * size + middle for own, middle in zip(found, middles, strict=True)]

    def pose(self, numbers: Array) -> Array:
        """That of the first camera, which looks along z. It may be a mirror image."""
        matrix = numbers.reshape(-1, 4)[[self._rows[0], 1, 0]]
        axes, upper = np.linalg.qr(matrix[:, :3].T)
        pose = np.eye(4)
        pose[:3, :3] = (axes * np.sign(np.diag(upper)))[:, ::-1]
        pose[:3, 3] = -np.linalg.lstsq(matrix[:, :3], matrix[:, 3], rcond=None)[0]
        return pose

    def __str__(self) -> str:
        return "pixels of " + ("two cameras" if len(self._rows) > 1 else "a camera")


CLASSES = {own.name: own for own in (Sensor, Planar, Distance, Gaze, GazeAndRange, Pixels)}


def candidates(y: Array) -> list[Sensor]:
    """The sensors that may have given these outputs (n, outputs), the likeliest first."""
    count, every = y.shape[1], tuple(range(y.shape[1]))
    found = [*_poses(y)]
    if count == 4 and found:  # only a quaternion has a length of 1
        return found
    if count % 3 == 0 and count <= 3 * MOST_POINTS and _is_rigid(y.reshape(len(y), -1, 3)):
        found.insert(0, Sensor(every, _size(y)))
    if count <= 2:
        found.append((Distance, Planar)[count - 1](every, _size(y)))
    if count in (2, 3):
        found += _gazes(y)
    if count in (2, 3, 4):
        found.append(Pixels(every, 2.0, None, (*np.median(y, axis=0).tolist(), _size(y) / 3)))
    return found


def _size(y: Array) -> float:
    """About three standard deviations, whatever a few false readings are."""
    return float(np.sqrt((np.subtract(*np.quantile(y, [0.9, 0.1], axis=0)) ** 2).mean())) + 1e-100


def _is_rigid(points: Array) -> bool:
    """Whether these points (n, K, 3) keep their distances from the first."""
    distances = np.linalg.norm(points - points[:, :1], axis=2)
    return bool(
        np.median(
            np.abs(distances / (np.median(distances, axis=0) + 1e-100) - 1)[:, 1:].max(1, initial=0)
        )
        < 0.05
    )


def _poses(y: Array) -> Iterator[Sensor]:
    count = y.shape[1]
    if count in (3, 4, 6, 7):
        points = 3 * (count > 4)
        for first in dict.fromkeys([0, count - points][: 1 + bool(points)]):
            channels = (*np.roll(range(count), -first).tolist(),)
            length = _size(y[:, channels[:3]]) if points else 1.0
            for orientation in orientations.candidates(y[:, channels[points:]]):
                yield Sensor(channels, length, orientation)


def _gazes(y: Array) -> Iterator[Sensor]:
    low, high = np.quantile(y, [0.02, 0.98], axis=0)
    largest, guessed = np.maximum(-low, high), 1 / (high - low + 1e-100)
    for channels in itertools.permutations(range(y.shape[1])):
        pan, tilt, *depth = channels
        if depth and low[depth[0]] <= 0:
            continue
        unit = 1.0 if largest[[pan, tilt]].max() <= math.pi else DEGREE
        middle, third = float(low[pan] + high[pan]) / 2, float(high[channels[-1]])
        if unit * largest[tilt] < math.pi / 2 and unit * (high - low)[pan] < math.tau:
            constants = unit, unit, unit, unit * middle
            if not depth or unit * third < 1:
                yield Gaze(channels, 0.5, None, constants)
            if depth:
                yield GazeAndRange(channels, third / 2, None, constants)
        units = *guessed[[pan, tilt]].tolist(), 0.2 / (abs(third) + 1e-100)
        yield Gaze(channels, 0.5, None, (*units, units[0] * middle))
