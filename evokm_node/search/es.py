"""The thesis' self-adaptive evolution strategy (algorithm 3.2, with the settings of 7.3)."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from evokm_node.arrays import Array
from evokm_node.search.optimizer import reflect

MIN_SIGMA = 0.1


class EvolutionStrategy:
    """(μ,λ)-ES, or (μ+λ)-ES with `plus`. Without a `start`, the first parents are random."""

    def __init__(
        self,
        start: Array | None,
        bounds: Array,
        rng: np.random.Generator,
        mu: int = 3,
        offspring: int = 12,
        plus: bool = False,
    ) -> None:
        self._bounds, self._rng = bounds, rng
        self._mu, self._offspring, self._plus = mu, offspring, plus
        size = bounds.shape[1]
        self._genes = (
            rng.uniform(bounds[0], bounds[1], (mu, size)) if start is None else start[None]
        )
        self._sigmas = np.ones_like(self._genes)
        self._parents = (np.empty((0, size)), np.empty((0, size)), np.empty(0))

    def ask(self) -> list[Array]:
        genes, sigmas, _ = self._parents
        if len(genes):
            count, size = self._offspring, genes.shape[1]
            parent, normal = np.arange(count) % len(genes), self._rng.standard_normal
            tau, tau_all = (2 * size**0.5) ** -0.5, (2 * size) ** -0.5  # equations 3.7 and 3.8
            factor = np.exp(tau_all * normal((count, 1)) + tau * normal((count, size)))  # 3.6
            self._sigmas = np.clip(sigmas[parent] * factor, MIN_SIGMA, 100)
            steps = self._sigmas * normal((count, size))  # 3.5
            self._genes = reflect(genes[parent] + steps, self._bounds)
        return list(self._genes)

    def tell(self, fitness: Sequence[float]) -> None:
        pool = [self._genes, self._sigmas, np.array(fitness)]
        if self._plus:
            pool = [np.concatenate(pair) for pair in zip(pool, self._parents, strict=True)]
        best = np.argsort(pool[2], kind="stable")[: self._mu]
        self._parents = (pool[0][best], pool[1][best], pool[2][best])
