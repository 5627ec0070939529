"""Grid search (section 7.2)."""

from __future__ import annotations

import itertools
from collections.abc import Sequence

import numpy as np

from evokm_node.arrays import Array


class Grid:
    """Visits every combination of the axes' values."""

    def __init__(self, axes: Sequence[Array]) -> None:
        self._points = itertools.product(*axes)

    def ask(self) -> list[Array]:
        return [np.array(point) for point in itertools.islice(self._points, 16)]

    def tell(self, fitness: Sequence[float]) -> None:
        pass
