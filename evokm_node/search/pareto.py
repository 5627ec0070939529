"""Multi-objective search over real genes and a bit mask, with NSGA-II's selection."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from evokm_node.arrays import Array
from evokm_node.search.optimizer import reflect

Genome = tuple[Array, Array]  # real genes, and bits
POPULATION = 16


class ParetoSearch:
    """Like an `Optimizer`, but told a tuple of objectives for each individual."""

    def __init__(self, seeds: Sequence[Genome], bounds: Array, rng: np.random.Generator) -> None:
        self._bounds, self._rng = bounds, rng
        self._brood = list(seeds)
        self._parents: list[tuple[Genome, Sequence[float]]] = []  # best first

    def ask(self) -> list[Genome]:
        if self._parents:
            self._brood = [self._child() for _ in range(POPULATION)]
        return self._brood

    def tell(self, objectives: Sequence[Sequence[float]]) -> None:
        pool = self._parents + list(zip(self._brood, objectives, strict=True))
        order = ranking(np.array([values for _, values in pool]))
        self._parents = [pool[index] for index in order[:POPULATION]]

    def _child(self) -> Genome:
        rng = self._rng
        first, second = rng.integers(len(self._parents), size=(2, 2)).min(1)  # two tournaments
        (genes, bits), (_, other_bits) = self._parents[first][0], self._parents[second][0]
        bits = np.where(rng.random(len(bits)) < 0.25, other_bits, bits)
        bits ^= rng.random(len(bits)) < 1 / max(1, len(bits))
        if len(bits) and not bits.any():
            bits[rng.integers(len(bits))] = True
        sigma = np.exp(rng.uniform(np.log(0.1), 0))
        return reflect(genes + sigma * rng.standard_normal(len(genes)), self._bounds), bits


def front(points: Array) -> Array:
    """Indices of the points (n, 2) that no other dominates, by rising first objective."""
    order = np.lexsort(points.T[::-1])
    second = points[order, 1]
    return np.asarray(order[second < np.append(np.inf, np.minimum.accumulate(second)[:-1])])


def ranking(points: Array) -> list[int]:
    """All indices: front by front, and within a front the least crowded first."""
    points = np.minimum(points, 1e300)
    order: list[int] = []
    left = np.arange(len(points))
    while len(left):
        layer = left[front(points[left])]
        values = points[layer] / (np.ptp(points[layer], axis=0) + 1e-300 + (len(layer) == 1))
        room = np.full(len(layer), np.inf)
        room[1:-1] = np.abs(values[2:] - values[:-2]).sum(1)
        order += layer[np.argsort(-room, kind="stable")].tolist()
        left = np.setdiff1d(left, layer)
    return order
