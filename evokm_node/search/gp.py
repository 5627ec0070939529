"""Kernel evolution by strongly typed, steady-state genetic programming (sections 5.2 and 7.4).

The kernel tree is the genotype. Its types allow only the grammar of figure 5.2, and parameters
are fields of their nodes, so every operator gives an admissible kernel.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

import numpy as np

from evokm_node.kernels.atoms import Poly, Rbf
from evokm_node.kernels.base import Kernel, Range
from evokm_node.kernels.combined import Product, Sum, Weighted

Path = tuple[int, ...]  # from the root, by each node's index among its siblings
Individual = tuple[Kernel, float | None]  # the two genotypes: the kernel, and C

BROOD = 16  # offspring bred before any is inserted; fixed, so that workers do not alter results

# Relative odds, from listing B.2. The last five are the pdf mutation of each kind of parameter.
OPERATORS = {
    "reproduction": 0.05,
    "crossover": 0.20,
    "mutation": 0.15,
    "shrink": 0.05,
    "swap": 0.05,
    "gamma": 0.125,
    "degree": 0.125,
    "c": 0.125,
    "weight": 0.125,
    "C": 0.10,
}


def _thesis_ranges() -> dict[str, Range]:
    return {
        "gamma": Range(2.0**-12, 2.0**12),
        "degree": Range(1, 7, "integer"),
        "c": Range(2.0**-12, 2.0**12),
        "weight": Range(0, 20, "linear"),
        "C": Range(2.0**-20, 2.0**20),
    }


@dataclass(frozen=True)
class GpSettings:
    """The defaults are the thesis'. Without a range for C, the objective chooses it."""

    population: int = 2000
    initial_depths: tuple[int, int] = (2, 6)
    max_depth: int = 9
    ranges: dict[str, Range] = field(default_factory=_thesis_ranges)
    leaves: tuple[Kernel, ...] = ()  # tuned kernels that join rbf and poly as terminals


class GeneticProgram:
    def __init__(self, settings: GpSettings, rng: np.random.Generator) -> None:
        self._settings, self._rng = settings, rng
        self._population: list[tuple[float, int, Individual]] = []  # fitness, size, genotypes
        self._brood: list[Individual] = []

    def ask(self) -> list[Individual]:
        missing = self._settings.population - len(self._population)
        self._brood = [self._newborn() for _ in range(min(BROOD, missing))]
        while not missing and len(self._brood) < BROOD:
            bred = self._breed()
            # The thesis counts a level for the terminals under a kernel.
            self._brood += [child for child in bred if child[0].depth < self._settings.max_depth]
        return self._brood

    def tell(self, fitness: Sequence[float]) -> None:
        for value, individual in zip(fitness, self._brood, strict=True):
            entry = (value, individual[0].size, individual)
            if len(self._population) < self._settings.population:
                self._population.append(entry)
            else:
                self._population[self._tournament()[1]] = entry

    def _tournament(self) -> list[int]:
        """Two individuals, the winner first. Of equally fit trees the smaller wins."""
        pair = self._rng.choice(len(self._population), 2, replace=False).tolist()
        return sorted(pair, key=lambda index: self._population[index][:2])

    def _parent(self) -> Individual:
        return self._population[self._tournament()[0]][2]

    def _newborn(self) -> Individual:
        least, most = self._settings.initial_depths
        kernel = self._grow(int(self._rng.integers(least, most + 1)) - 1)
        return kernel, self._random("C") if "C" in self._settings.ranges else None

    def _grow(self, depth: int) -> Kernel:
        """The grow method: every primitive that still fits is equally likely."""
        leaves = self._settings.leaves
        choice = self._rng.integers(-3 if depth > 1 else 0, 2 + len(leaves))
        if choice == -3:
            return Weighted(self._grow(depth - 1), self._random("weight"))
        if choice < 0:
            return (Sum if choice == -1 else Product)(self._grow(depth - 1), self._grow(depth - 1))
        if choice == 0:
            return Rbf(self._random("gamma"))
        return (
            Poly(self._random("degree"), self._random("c")) if choice == 1 else leaves[choice - 2]
        )

    def _random(self, name: str) -> float:
        span = self._settings.ranges[name]
        pad = 0.5 if span.scale == "integer" else 0.0
        return span.value(self._rng.uniform(span.gene(span.low) - pad, span.gene(span.high) + pad))

    def _breed(self) -> list[Individual]:
        odds = np.array(list(OPERATORS.values()))
        operator = list(OPERATORS)[self._rng.choice(len(odds), p=odds / odds.sum())]
        kernel, C = self._parent()
        path, subtree = self._pick(kernel)
        if operator == "crossover":
            other, other_C = self._parent()
            other_path, other_subtree = self._pick(other)
            return [
                (graft(kernel, path, other_subtree), C),
                (graft(other, other_path, subtree), other_C),
            ]
        if operator == "mutation":
            kernel = graft(kernel, path, self._grow(self._settings.initial_depths[1] // 2))
        elif operator == "shrink" and subtree.children:
            kernel = graft(
                kernel, path, subtree.children[self._rng.integers(len(subtree.children))]
            )
        elif operator == "swap":
            kernel = self._swap(kernel, path, subtree)
        elif operator == "C" and C is not None:
            C = self._nudge(C, self._settings.ranges["C"])
        elif operator in self._settings.ranges:
            kernel = self._perturb(kernel, operator)
        return [(kernel, C)]

    def _pick(self, kernel: Kernel) -> tuple[Path, Kernel]:
        return list(subtrees(kernel))[self._rng.integers(kernel.size)]

    def _swap(self, kernel: Kernel, path: Path, subtree: Kernel) -> Kernel:
        apart = [(p, k) for p, k in subtrees(kernel) if p[: len(path)] != path[: len(p)]]
        if not apart:
            return kernel
        other_path, other = apart[self._rng.integers(len(apart))]
        return graft(graft(kernel, path, other), other_path, subtree)

    def _perturb(self, kernel: Kernel, name: str) -> Kernel:
        parameters = kernel.parameters()
        values = [parameter.value for parameter in parameters]
        if places := [i for i, parameter in enumerate(parameters) if parameter.name == name]:
            place = places[self._rng.integers(len(places))]
            values[place] = self._nudge(values[place], self._settings.ranges[name])
        return kernel.with_values(iter(values))

    def _nudge(self, value: float, span: Range) -> float:
        return span.value(span.gene(value) + self._rng.standard_normal())


def subtrees(kernel: Kernel, path: Path = ()) -> Iterator[tuple[Path, Kernel]]:
    yield path, kernel
    for index, child in enumerate(kernel.children):
        yield from subtrees(child, (*path, index))


def graft(kernel: Kernel, path: Path, subtree: Kernel) -> Kernel:
    if not path:
        return subtree
    children = list(kernel.children)
    children[path[0]] = graft(children[path[0]], path[1:], subtree)
    return kernel.with_children(*children)
