"""What the standardised columns that a kernel sees stand for."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from evokm_node.arrays import Array


@dataclass(frozen=True)
class Columns:
    """An input is one column, and an angle is two: its sine, then its cosine."""

    mean: tuple[float, ...]
    scale: tuple[float, ...]
    owner: tuple[int, ...]  # the input that each column belongs to
    periods: tuple[float | None, ...]  # of each input

    @classmethod
    def unscaled(cls, periods: Sequence[float | None]) -> Columns:
        owner = tuple(i for i, period in enumerate(periods) for _ in range(2 if period else 1))
        return cls((0.0,) * len(owner), (1.0,) * len(owner), owner, tuple(periods))

    def of(self, inputs: Sequence[int]) -> tuple[int, ...]:
        """The columns of these inputs."""
        return tuple(c for i in inputs for c, owner in enumerate(self.owner) if owner == i)

    def narrowed(self, columns: Sequence[int]) -> Columns:
        """These columns alone. Half an angle counts as a plain input."""
        owner: list[int] = []
        periods: list[float | None] = []
        for place, column in enumerate(columns):
            if place and self.of([self.owner[column]]) == (columns[place - 1], column):
                periods[-1] = self.periods[self.owner[column]]
            else:
                periods.append(None)
            owner.append(len(periods) - 1)
        mean, scale = (tuple(values[c] for c in columns) for values in (self.mean, self.scale))
        return Columns(mean, scale, tuple(owner), tuple(periods))

    def values(self, z: Array) -> Array:
        """The inputs in the user's units (n, inputs), from their columns (n, columns)."""
        raw: Array = z * self.scale + self.mean
        if len(self.periods) == len(self.owner):
            return raw
        first = np.searchsorted(self.owner, range(len(self.periods)))
        return np.column_stack(
            [
                np.arctan2(raw[:, c], raw[:, c + 1]) * (period / math.tau) if period else raw[:, c]
                for c, period in zip(first, self.periods, strict=True)
            ]
        )
