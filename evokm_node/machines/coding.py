"""Between the user's channels and the standardised columns that a machine works on."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from evokm_node.arrays import Array
from evokm_node.errors import SettingError
from evokm_node.features.pipeline import Pipeline
from evokm_node.kernels.columns import Columns
from evokm_node.kinematics.orientation import Orientation

Label = str | int | float | bool
MAX_CHANNELS = 1024
MAX_CLASSES = 100
MAX_VALUE = 1e100  # squares and their sums stay finite
TURN_VARIANCE = 1.5  # of a rotation about each axis, over that of an entry of its matrix


@dataclass(frozen=True)
class Channel:
    """One input or output: a plain value, an angle (`period`) or a class (`classes`).

    An angle becomes a sine and a cosine. Two classes become one column of ±1, and more become
    a column each. The three or four parts of an `orientation` share six columns.
    """

    name: str
    period: float | None = None
    start: float = 0.0  # predicted angles lie in [start, start + period)
    classes: tuple[float, ...] = ()  # the values that stand for the classes in rows
    labels: tuple[Label, ...] = ()  # the same classes, as the user gave them
    threshold: float = 0.0  # the score above which the second of two classes is predicted
    shift: float = 0.0  # added to an input's readings, since its encoder has slipped
    orientation: Orientation | None = None
    part: int = 0  # of that

    @property
    def width(self) -> int:
        if self.orientation:
            return 2 if self.part < 6 - self.orientation.size else 1
        return 2 if self.period else len(self.classes) if len(self.classes) > 2 else 1

    @property
    def worded(self) -> bool:
        """Whether its labels are no numbers, so that `classes` are mere indices."""
        return any(isinstance(label, str | bool) for label in self.labels)

    def spread(self, values: Array) -> Array:
        """(n,) to (n, width)."""
        if self.orientation:  # which its `Coding` fills in
            return np.zeros((len(values), self.width))
        if self.period:
            angle = values * (math.tau / self.period)
            return np.column_stack([np.sin(angle), np.cos(angle)])
        if self.classes:
            return np.where(values[:, None] == self.classes[-self.width :], 1.0, -1.0)
        return values[:, None]

    def gather(self, columns: Array) -> tuple[Array, Array]:
        """(n, width) to the values (n,) and their slopes by column (n, width).

        A class has no slope, so the winning score's stands in for it.
        """
        if self.period and not self.orientation:
            sine, cosine = columns.T
            turn = self.period / math.tau
            values = (np.arctan2(sine, cosine) * turn - self.start) % self.period + self.start
            radius = np.maximum(sine**2 + cosine**2, 1e-12)[:, None]
            return values, turn * np.column_stack([cosine, -sine]) / radius
        if len(self.classes) > 2:
            winner = columns.argmax(1)
            return np.array(self.classes)[winner], np.eye(self.width)[winner]
        values = columns[:, 0]
        if self.classes:
            values = np.where(values > self.threshold, self.classes[-1], self.classes[0])
        return values, np.ones_like(columns)


class Coding:
    """Encodes rows of channels (n, c) as standardised columns (n, f), and back."""

    def __init__(self, channels: Sequence[Channel], mean: Array, scale: Array) -> None:
        self.channels, self.mean, self.scale = tuple(channels), mean, scale
        self.plain = not any(c.period or c.classes or c.orientation for c in channels)
        self.owner = np.repeat(np.arange(len(channels)), [channel.width for channel in channels])
        self.is_class = np.array([bool(channel.classes) for channel in channels])[self.owner]
        self.shift = np.array([channel.shift for channel in channels])

    @classmethod
    def fit(cls, channels: Sequence[Channel], rows: Array, standardize: bool = True) -> Coding:
        channels = [
            dataclasses.replace(channel, start=-channel.period / 2 if values.min() < 0 else 0.0)
            if channel.period
            else channel
            for channel, values in zip(channels, rows.T, strict=True)
        ]
        width = sum(channel.width for channel in channels)
        raw = cls(channels, np.zeros(width), np.ones(width))
        if not standardize:
            return raw
        columns = raw.encode(rows)
        mean, scale = columns.mean(0), columns.std(0)
        for turn, _ in raw._orientations:  # whose noise is the same in all six columns
            scale[turn] = np.sqrt((scale[turn] ** 2).mean())
        constant = scale <= 1e-12 * np.abs(mean) + 1e-100
        mean[raw.is_class] = 0.0
        scale[raw.is_class | constant] = 1.0
        return cls(channels, mean, scale)

    @property
    def names(self) -> list[str]:
        return [channel.name for channel in self.channels]

    @property
    def columns(self) -> Columns:
        mean, scale, owner = (tuple(a.tolist()) for a in (self.mean, self.scale, self.owner))
        return Columns(mean, scale, owner, tuple(channel.period for channel in self.channels))

    @property
    def _orientations(self) -> list[tuple[Array, Orientation]]:
        """Each with its six columns."""
        found = orientations(self.channels)
        return [(np.searchsorted(self.owner, at.start) + np.arange(6), own) for at, own in found]

    def encode(self, rows: Array) -> Array:
        columns = rows = rows + self.shift
        if not self.plain:
            columns = np.hstack([c.spread(v) for c, v in zip(self.channels, rows.T, strict=True)])
            for turn, own in self._orientations:
                columns[:, turn] = own.axes(rows[:, np.unique(self.owner[turn])])
        return np.asarray((columns - self.mean) / self.scale)

    def encode_slopes(self, row: Array) -> Array:
        """∂column/∂channel at one row: (f, c)."""
        slopes = np.eye(len(row))[self.owner]
        for index, channel in enumerate(self.channels):
            if channel.period:
                sine, cosine = channel.spread(row[index : index + 1] + channel.shift)[0]
                slopes[self.owner == index, index] = np.array([cosine, -sine]) * math.tau
                slopes[self.owner == index, index] /= channel.period
        return np.asarray(slopes / self.scale[:, None])

    def decode(self, columns: Array) -> tuple[Array, Array]:
        """The rows (n, c), and the slope of each column's own channel by it (n, f).

        An orientation's slopes only carry the columns' variance over to its parts.
        """
        columns = columns * self.scale + self.mean
        if self.plain:
            return columns - self.shift, np.broadcast_to(self.scale, columns.shape)
        parts = [c.gather(columns[:, self.owner == i]) for i, c in enumerate(self.channels)]
        values, slopes = (np.column_stack(own) for own in zip(*parts, strict=True))
        for turn, own in self._orientations:
            parts_of, part, widths = np.unique(
                self.owner[turn], return_inverse=True, return_counts=True
            )
            values[:, parts_of], variances = map(np.transpose, own.read([*columns[:, turn].T]))
            slopes[:, turn] = np.sqrt(TURN_VARIANCE * variances / widths)[:, part]
        return values - self.shift, slopes * self.scale

    def decode_slopes(self, row: Array) -> Array:
        """∂channel/∂column at one row of columns: (c, f)."""
        slopes = self.by_channel(np.diag(self.decode(row[None])[1][0])).T
        for turn, _ in self._orientations:
            steps = 1e-6 * np.eye(len(row))[turn]
            above, below = self.decode(row + steps)[0], self.decode(row - steps)[0]
            slopes[:, turn] = difference(self.channels, above, below).T / 2e-6
        return slopes

    def by_channel(self, columns: Array) -> Array:
        """Sum the last axis over each channel's columns."""
        return columns if self.plain else columns @ np.eye(len(self.channels))[self.owner]

    def present(self, rows: Array) -> list[list[Any]]:
        """Rows as lists, with classes under the user's labels."""
        lists: list[list[Any]] = rows.tolist()
        for index, channel in enumerate(self.channels):
            if channel.classes:
                label = dict(zip(channel.classes, channel.labels, strict=True))
                for row in lists:
                    row[index] = label[row[index]]
        return lists

    def known(self, rows: Array) -> Array:
        """Which rows (n,) hold only classes of ours."""
        known = np.ones(len(rows), bool)
        for channel, values in zip(self.channels, rows.T, strict=True):
            if channel.classes:
                known &= np.isin(values, channel.classes)
        return known

    def like(self, other: Coding) -> bool:
        """Whether its columns are the other's, apart from their scaling."""
        ours, theirs = (
            [(c.classes, c.orientation and (c.orientation.notation, c.part)) for c in own.channels]
            for own in (self, other)
        )
        return ours == theirs


def orientations(channels: Sequence[Channel]) -> Iterator[tuple[slice, Orientation]]:
    """Each with its channels."""
    for index, channel in enumerate(channels):
        if channel.orientation and not channel.part:
            yield slice(index, index + channel.orientation.size), channel.orientation


def with_orientation(channels: Sequence[Channel], first: int, own: Orientation) -> list[Channel]:
    return [
        dataclasses.replace(c, orientation=own, part=i - first) if 0 <= i - first < own.size else c
        for i, c in enumerate(channels)
    ]


def numbered(prefix: str, count: int) -> list[Channel]:
    return [Channel(f"{prefix}{index + 1}") for index in range(count)]


def with_derived(measured: Sequence[Channel], pipeline: Pipeline) -> list[Channel]:
    names = pipeline.names([channel.name for channel in measured])
    if (count := len(measured) + len(names)) > MAX_CHANNELS:
        raise SettingError("inputs", f"may be {MAX_CHANNELS} with the derived ones, not {count}")
    return [*measured, *map(Channel, names)]


def difference(channels: Sequence[Channel], a: Array, b: Array) -> Array:
    """a − b for rows of channels, the short way round for angles and orientations."""
    delta: Array = a - b
    for parts, own in orientations(channels):
        delta[..., parts] = a[..., parts] - own.nearest(b[..., parts], a[..., parts])
    for index, channel in enumerate(channels):
        if channel.period and not channel.orientation:
            half = channel.period / 2
            delta[..., index] = (delta[..., index] + half) % channel.period - half
    return delta


def errors(channels: Sequence[Channel], predicted: Array, measured: Array) -> Array:
    """Each output's mean squared error over its variance, or its error rate for classes."""
    squared = (difference(channels, predicted, measured) ** 2).mean(0)
    centre = measured.mean(0)
    for index, channel in enumerate(channels):
        if channel.period:
            centre[index] = channel.gather(channel.spread(measured[:, index]).mean(0)[None])[0][0]
    for parts, own in orientations(channels):
        centre[parts] = own.read(own.axes(measured[:, parts]).mean(0).tolist())[0]
    variance = (difference(channels, measured, centre) ** 2).mean(0)
    varies = variance > (1e-12 * centre) ** 2
    classes = [bool(channel.classes) for channel in channels]
    relative = squared / np.where(varies, variance, 1)
    return np.asarray(np.where(classes, (predicted != measured).mean(0), relative))
