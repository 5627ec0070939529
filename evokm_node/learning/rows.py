"""Training rows as they travel through the learner: [number, t, inputs…, outputs…]."""

from __future__ import annotations

from collections import deque
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from evokm_node.arrays import Array
from evokm_node.machines.coding import Channel, Label

NUMBER, TIME, VALUES = 0, 1, slice(2, None)  # t is NaN where the sender gave none


@dataclass(frozen=True)
class Layout:
    """A mapping's channels."""

    inputs: tuple[Channel, ...]
    outputs: tuple[Channel, ...]

    @cached_property
    def channels(self) -> tuple[Channel, ...]:
        return self.inputs + self.outputs

    def x(self, rows: Array) -> Array:
        return rows[:, 2 : 2 + len(self.inputs)]

    def y(self, rows: Array) -> Array:
        return rows[:, 2 + len(self.inputs) :]

    def table(self, rows: Array, words: list[list[Label]]) -> dict[str, list[Any]]:
        """Rows as `train:i` takes them. `words` holds each output's text labels."""
        y = self.y(rows).tolist()
        return {
            "t": [t if t == t else None for t in rows[:, TIME].tolist()],
            "x": self.x(rows).tolist(),
            "y": [[w[int(v)] if w else v for v, w in zip(row, words, strict=True)] for row in y],
        }

    def empty(self) -> Array:
        return np.empty((0, 2 + len(self.channels)))


class Queue:
    """Rows that wait their turn."""

    def __init__(self, layout: Layout) -> None:
        self._empty = layout.empty()
        self._parts: deque[Array] = deque()
        self._length = 0

    def __len__(self) -> int:
        return self._length

    def push(self, rows: Array, front: bool = False) -> None:
        if len(rows):
            (self._parts.appendleft if front else self._parts.append)(rows)
            self._length += len(rows)

    def take(self, most: int) -> Array:
        taken, wanted = [self._empty], most
        while self._parts and wanted:
            part = self._parts.popleft()
            if len(part) > wanted:
                self._parts.appendleft(part[wanted:])
            taken.append(part[:wanted])
            wanted -= len(taken[-1])
        self._length -= most - wanted
        return np.concatenate(taken)

    def peek(self) -> Array:
        return np.concatenate([self._empty, *self._parts])
