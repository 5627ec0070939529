"""Records arithmetic on vectors as the steps of a plan. evokm-plan.h says what each step does."""

from __future__ import annotations

from collections.abc import Sequence
from enum import IntEnum
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from evokm_node.arrays import Array

LANES = 8
Op = IntEnum(
    "Op",
    "GATHER MATRIX WEIGH DOT CHAIN ADD MULTIPLY DIVIDE ATAN2 EXP TANH SIN POSITIVE "
    "ABSOLUTE ONSETS TORQUES OBSERVER SQRT FRAMES",
    start=0,
)


class Vector:
    """work[places] × scale + offset. Picking, joining, scaling and shifting cost no step."""

    __array_ufunc__ = None  # so that an array on the left leaves the operation to us

    def __init__(self, tape: Tape, terms: Array) -> None:
        self.tape, self.terms = tape, terms  # (3, n): places, scale and offset

    def __len__(self) -> int:
        return int(self.terms.shape[1])

    def __getitem__(self, picked: Any) -> Vector:
        return Vector(self.tape, self.terms[:, picked])

    def repeated(self, count: int) -> Vector:
        return Vector(self.tape, self.terms.repeat(count, 1))

    def __add__(self, other: Vector | ArrayLike) -> Vector:
        if isinstance(other, Vector):
            if len(other) <= len(self) and not other.terms[1].any():  # it is a constant
                return self + np.asarray(other.terms[2])
            return self.apply(Op.ADD, other)
        terms = self.terms.copy()
        terms[2] += other
        return Vector(self.tape, terms)

    def __mul__(self, other: Vector | ArrayLike) -> Vector:
        if isinstance(other, Vector):
            if len(other) <= len(self) and not other.terms[1].any():
                return self * np.asarray(other.terms[2])
            return self.apply(Op.MULTIPLY, other)
        terms = self.terms.copy()
        terms[1:] *= other
        return Vector(self.tape, terms)

    __radd__, __rmul__ = __add__, __mul__

    def __sub__(self, other: Vector | Array | float) -> Vector:
        return self + other * -1

    def __rsub__(self, other: float) -> Vector:
        return self * -1 + other

    def __truediv__(self, other: Vector | Array | float) -> Vector:
        return self.apply(Op.DIVIDE, other) if isinstance(other, Vector) else self * (1 / other)

    def apply(self, op: Op, other: Vector | None = None) -> Vector:
        """An operand of length 1 is repeated."""
        if other is not None and len(other) != len(self):
            n = max(len(self), len(other))
            return self.repeated(n // len(self)).apply(op, other.repeated(n // len(other)))
        return self.tape.step(op, len(self), self.stored(), 0 if other is None else other.stored())

    def squared_length(self) -> Vector:
        place = self.stored()
        return self.tape.step(Op.DOT, 1, place, place, len(self))

    def times(self, matrix: Array, upper: bool = False) -> Vector:
        """The vector (rows,) times a matrix (rows, n). Only the `upper` triangle may be kept."""
        (rows, n), (places, scale, offset) = matrix.shape, self.terms
        padded = np.zeros((1 + rows, n + -n % LANES))
        padded[0, :n], padded[1:, :n] = offset @ matrix, scale[:, None] * matrix
        source = self.tape.at(places).stored()
        if n == 1:
            return self.tape.step(Op.WEIGH, 1, source, 0, rows, np.roll(padded[:, 0], -1))
        panels = padded.reshape(1 + rows, -1, LANES).swapaxes(0, 1)
        data = [own[: 1 + LANES * (p + 1)] for p, own in enumerate(panels)] if upper else [panels]
        return self.tape.step(Op.MATRIX, n, source, upper, rows, np.concatenate(data, axis=None))

    def stored(self) -> int:
        """The place in the work array from which it stands, as it is."""
        first = self.first
        if self.key == self.tape.at(range(first, first + len(self))).key:
            return first
        return self.tape.step(Op.GATHER, len(self), data=self.terms.ravel()).first

    def computed(self) -> Vector:
        """The same values, which no later scaling will be merged with."""
        first = self.stored()
        return self.tape.at(range(first, first + len(self)))

    @property
    def key(self) -> bytes:
        """The same for vectors that are worked out alike."""
        return (self.terms + 0.0).tobytes()  # −0 is 0

    @property
    def first(self) -> int:
        return int(self.terms[0, 0])


class Tape:
    def __init__(self, inputs: int) -> None:
        self.x, self.work, self.numbers = self.at(range(inputs)), inputs, 0
        self.steps: list[tuple[int, ...]] = []
        self.data: list[Array] = []
        self._known: dict[tuple[object, ...], Vector] = {}

    def at(self, places: range | Array) -> Vector:
        terms = np.zeros((3, len(places)))
        terms[0] = np.arange(places.start, places.stop) if isinstance(places, range) else places
        terms[1] = 1
        return Vector(self, terms)

    def constant(self, values: ArrayLike) -> Vector:
        return Vector(self, np.zeros((3, np.size(values)))) + values

    def join(self, vectors: Sequence[Vector]) -> Vector:
        return Vector(self, np.concatenate([vector.terms for vector in vectors], axis=1))

    def products(self, pairs: Sequence[tuple[Vector, Array]]) -> Vector:
        """Each vector (rows,) times its own matrix (rows, n), joined. It is one product in all."""
        places, scale, offset = self.join([vector for vector, _ in pairs]).terms
        ends = np.cumsum([(0, 0), *(matrix.shape for _, matrix in pairs)], axis=0)
        blocks = np.zeros(ends[-1])
        for (top, left), (bottom, right), (_, own) in zip(ends, ends[1:], pairs, strict=False):
            blocks[top:bottom, left:right] = own
        read, row = np.unique(places, return_inverse=True)
        merged = np.zeros((len(read), blocks.shape[1]))
        np.add.at(merged, row, scale[:, None] * blocks)
        return self.at(read).times(merged) + np.asarray(offset @ blocks)

    def keep(self, numbers: Array) -> int:
        """Their place in the data, at the start of a cache line."""
        place = self.numbers
        self.data += [numbers, np.zeros(-len(numbers) % LANES)]
        self.numbers += len(numbers) + len(self.data[-1])
        return place

    def step(
        self, op: Op, n: int, a: int = 0, b: int = 0, rows: int = 0, data: Array | None = None
    ) -> Vector:
        """A step that is there already is not taken twice, so an arm's joints share one chain."""
        content = len(self.steps) if op is Op.MATRIX else data is None or data.tobytes()
        if (key := (op, n, a, b, rows, content)) not in self._known:
            place = 0 if data is None else self.keep(data)
            self.steps.append((op, self.work, n, a, b, rows, place))
            self._known[key] = self.at(range(self.work, self.work + n))
            self.work += n + -n % LANES * (op is Op.MATRIX)
        return self._known[key]
