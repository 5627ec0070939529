"""Arithmetic that runs on NumPy's arrays and on a plan's tape alike.

A formula that uses only these functions and the four basic operations is written once, and serves
both Python and C. A vector in space is a triple of values.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np

from evokm_node.arrays import Array
from evokm_node.native.tape import Op, Vector

Value: TypeAlias = Any  # an array, or a tape's Vector
Triple: TypeAlias = Sequence[Value]


def sqrt(value: Value) -> Value:
    return value.apply(Op.SQRT) if isinstance(value, Vector) else np.sqrt(value)


def sin(value: Value) -> Value:
    return value.apply(Op.SIN) if isinstance(value, Vector) else np.sin(value)


def atan2(a: Value, b: Value) -> Value:
    return a.apply(Op.ATAN2, b) if isinstance(a, Vector) else np.arctan2(a, b)


def join(values: Sequence[Value]) -> Value:
    """Along the first axis."""
    return values[0].tape.join(values) if isinstance(values[0], Vector) else np.concatenate(values)


def dot(a: Sequence[Value], b: Sequence[Value]) -> Value:
    first, *others = (one * other for one, other in zip(a, b, strict=True))
    return sum(others, first)


def cross(a: Triple, b: Triple) -> Triple:
    return [a[1] * b[2] - a[2] * b[1], a[2] * b[0] - a[0] * b[2], a[0] * b[1] - a[1] * b[0]]


def minus(a: Triple, b: Triple) -> Triple:
    return [one - other for one, other in zip(a, b, strict=True)]


def norm(a: Sequence[Value]) -> Value:
    """It is never quite 0, so it can be divided by."""
    return sqrt(dot(a, a) + 1e-200)


def normalised(a: Sequence[Value]) -> list[Value]:
    length = norm(a)
    return [part / length for part in a]


def each(constants: Array, like: Value) -> Array:
    """One constant for each entry along the first axis of a value."""
    return constants if isinstance(like, Vector) else constants.reshape(-1, *[1] * (like.ndim - 1))


def times(value: Value, matrix: Array) -> Value:
    """The first axis (rows) of a value times a matrix (rows, n)."""
    return value.times(matrix) if isinstance(value, Vector) else np.tensordot(matrix.T, value, 1)
