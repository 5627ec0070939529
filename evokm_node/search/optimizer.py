"""What every optimiser offers. The caller owns the loop, and with it budgets and logs."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Protocol, TypeVar

import numpy as np

from evokm_node.arrays import Array

Genome = TypeVar("Genome")


class Optimizer(Protocol[Genome]):
    def ask(self) -> list[Genome]:
        """The next individuals to evaluate; none once the optimiser is done."""

    def tell(self, fitness: Sequence[float]) -> None:
        """Their fitness, in order. Lower is better, and infinity marks a failure."""


def reflect(genes: Array, bounds: Array) -> Array:
    """Fold genes into `bounds` (2, n) as between mirrors, so that none pile up on an edge."""
    low, span = bounds[0], np.maximum(bounds[1] - bounds[0], 1e-12)
    return np.asarray(low + span - np.abs((genes - low) % (2 * span) - span))
