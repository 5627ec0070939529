"""CMA-ES: rank-one and rank-μ updates with cumulative step-size adaptation.

Written here because importing the `cmaes` package, which loads scipy.stats, takes longer than a
whole default search. The tests compare the two.
"""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from evokm_node.arrays import Array
from evokm_node.search.optimizer import reflect


class CmaEs:
    def __init__(
        self, start: Array, bounds: Array, rng: np.random.Generator, sigma: float = 1.0
    ) -> None:
        n = len(start)
        self._mean, self._sigma, self._bounds, self._rng = start.astype(float), sigma, bounds, rng
        self._size = 2 * (2 + int(1.5 * np.log(n) + 0.5))  # 4 + 3 ln n, made even for the cores
        weights = np.log((self._size + 1) / 2) - np.log(np.arange(1, self._size // 2 + 1))
        self._weights = weights / weights.sum()
        self._mass = mass = 1 / (self._weights**2).sum()  # μ_eff
        self._c_sigma = (mass + 2) / (n + mass + 5)
        self._damping = 1 + 2 * max(0.0, np.sqrt((mass - 1) / (n + 1)) - 1) + self._c_sigma
        self._c_c = (4 + mass / n) / (n + 4 + 2 * mass / n)
        self._c_1 = 2 / ((n + 1.3) ** 2 + mass)
        self._c_mu = min(1 - self._c_1, 2 * (mass - 2 + 1 / mass) / ((n + 2) ** 2 + mass))
        self._expected = np.sqrt(n) * (1 - 1 / (4 * n) + 1 / (21 * n**2))  # E‖N(0, I)‖
        self._covariance = np.eye(n)
        self._p_sigma, self._p_c, self._generation = np.zeros(n), np.zeros(n), 0

    def ask(self) -> list[Array]:
        values, vectors = np.linalg.eigh(self._covariance)
        root = (vectors * np.sqrt(np.maximum(values, 1e-20))) @ vectors.T
        self._normals = self._rng.standard_normal((self._size, len(root)))
        self._steps = self._normals @ root
        return list(reflect(self._mean + self._sigma * self._steps, self._bounds))

    def tell(self, fitness: Sequence[float]) -> None:
        best = np.argsort(fitness, kind="stable")[: len(self._weights)]
        steps, c_sigma, c_c = self._steps[best], self._c_sigma, self._c_c
        step = self._weights @ steps
        self._mean = self._mean + self._sigma * step
        self._generation += 1

        push = np.sqrt(c_sigma * (2 - c_sigma) * self._mass) * (self._weights @ self._normals[best])
        self._p_sigma = (1 - c_sigma) * self._p_sigma + push
        length = np.linalg.norm(self._p_sigma) / self._expected
        self._sigma = min(self._sigma * np.exp(c_sigma / self._damping * (length - 1)), 1e3)

        unbiased = length / np.sqrt(1 - (1 - c_sigma) ** (2 * self._generation))
        steady = unbiased < 1.4 + 2 / (len(step) + 1)  # h_σ: stall the path while σ is growing
        self._p_c = (1 - c_c) * self._p_c + steady * np.sqrt(c_c * (2 - c_c) * self._mass) * step
        kept = 1 - self._c_1 - self._c_mu + (not steady) * self._c_1 * c_c * (2 - c_c)
        self._covariance = (
            kept * self._covariance
            + self._c_1 * np.outer(self._p_c, self._p_c)
            + self._c_mu * (steps.T * self._weights) @ steps
        )
