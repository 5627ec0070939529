"""Array types and helpers."""

from __future__ import annotations

from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

Array: TypeAlias = NDArray[Any]


def spaced(total: int, count: int) -> Array:
    """Up to `count` evenly spaced indices below `total`, in order."""
    return np.linspace(0, total - 1, min(total, count)).round().astype(int)


def squares(rows: Array) -> Array:
    """The squared length of each row."""
    lengths: Array = np.einsum("ij,ij->i", rows, rows)
    return lengths
