"""Kernels made of kernels. Each form keeps positive definiteness (section 2.3.2)."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import numpy as np

from evokm_node.arrays import Array
from evokm_node.errors import EvokmError
from evokm_node.kernels.base import Kernel, Parameter, Range, spell
from evokm_node.kernels.columns import Columns

WEIGHT = Range(2.0**-16, 2.0**16)


@dataclass(frozen=True)
class _Binary(Kernel):
    left: Kernel
    right: Kernel

    @property
    def children(self) -> tuple[Kernel, ...]:
        return self.left, self.right

    def with_children(self, *children: Kernel) -> Kernel:
        return type(self)(*children)


@dataclass(frozen=True)
class _Unary(Kernel):
    inner: Kernel

    @property
    def children(self) -> tuple[Kernel, ...]:
        return (self.inner,)

    def with_children(self, *children: Kernel) -> Kernel:
        return dataclasses.replace(self, inner=children[0])


class Sum(_Binary):
    """k₁ + k₂: equation 2.30."""

    def __call__(self, a: Array, b: Array) -> Array:
        k = self.left(a, b)
        k += self.right(a, b)
        return k

    def diag(self, a: Array) -> Array:
        return np.asarray(self.left.diag(a) + self.right.diag(a))

    def gradient(self, x: Array, b: Array) -> Array:
        return np.asarray(self.left.gradient(x, b) + self.right.gradient(x, b))

    @property
    def finite(self) -> bool:
        return self.left.finite and self.right.finite

    def features(self, a: Array) -> Array:
        return np.hstack([self.left.features(a), self.right.features(a)])

    def __str__(self) -> str:
        return f"{self.left} + {_operand(self.right, Sum)}"


class Product(_Binary):
    """k₁ k₂: equation 2.31."""

    def __call__(self, a: Array, b: Array) -> Array:
        k = self.left(a, b)
        k *= self.right(a, b)
        return k

    def diag(self, a: Array) -> Array:
        return np.asarray(self.left.diag(a) * self.right.diag(a))

    def gradient(self, x: Array, b: Array) -> Array:
        left, right = self.left(x[None], b).T, self.right(x[None], b).T
        return np.asarray(self.left.gradient(x, b) * right + left * self.right.gradient(x, b))

    def __str__(self) -> str:
        return f"{_operand(self.left, Sum)} * {_operand(self.right, Sum, Product, Weighted)}"


@dataclass(frozen=True)
class Weighted(_Unary):
    """a k: equation 2.32."""

    weight: float

    def __post_init__(self) -> None:
        if self.weight < 0:
            raise EvokmError("a negative weight would not be positive definite")

    def __call__(self, a: Array, b: Array) -> Array:
        k = self.inner(a, b)
        k *= self.weight
        return k

    def diag(self, a: Array) -> Array:
        return self.weight * self.inner.diag(a)

    def gradient(self, x: Array, b: Array) -> Array:
        return self.weight * self.inner.gradient(x, b)

    @property
    def finite(self) -> bool:
        return self.inner.finite

    def features(self, a: Array) -> Array:
        return np.asarray(np.sqrt(self.weight) * self.inner.features(a))

    def parameters(self) -> list[Parameter]:
        return [Parameter("weight", self.weight, WEIGHT), *self.inner.parameters()]

    def with_values(self, values: Iterator[float]) -> Kernel:
        weight = next(values)
        return Weighted(self.inner.with_values(values), weight)

    def __str__(self) -> str:
        return f"{spell(self.weight)}*{_operand(self.inner, Sum, Product, Weighted)}"


class Exp(_Unary):
    """exp(k), a power series with positive coefficients. exp(−k) would not be a kernel."""

    def __call__(self, a: Array, b: Array) -> Array:
        return np.exp(self.inner(a, b))

    def diag(self, a: Array) -> Array:
        return np.exp(self.inner.diag(a))

    def gradient(self, x: Array, b: Array) -> Array:
        return np.asarray(self(x[None], b).T * self.inner.gradient(x, b))

    def __str__(self) -> str:
        return f"exp({self.inner})"


@dataclass(frozen=True)
class Select(_Unary):
    """A kernel that sees only some inputs. `inputs` counts from 0, and the text form from 1."""

    inputs: tuple[int, ...]
    encoded: bool = False  # `inputs` counts columns, of which an angle has two
    spread: tuple[int, ...] | None = (
        None  # the columns, once they are known to differ from `inputs`
    )

    @property
    def columns(self) -> list[int]:
        return list(self.spread or self.inputs)

    def __call__(self, a: Array, b: Array) -> Array:
        return self.inner(a[:, self.columns], b[:, self.columns])

    def diag(self, a: Array) -> Array:
        return self.inner.diag(a[:, self.columns])

    def gradient(self, x: Array, b: Array) -> Array:
        slopes = np.zeros(b.shape)
        slopes[:, self.columns] = self.inner.gradient(x[self.columns], b[:, self.columns])
        return slopes

    @property
    def finite(self) -> bool:
        return self.inner.finite

    def features(self, a: Array) -> Array:
        return self.inner.features(a[:, self.columns])

    def reading(self, columns: Columns) -> Kernel:
        self._within(self.inputs, len(columns.owner if self.encoded else columns.periods))
        picked = self.inputs if self.encoded else columns.of(self.inputs)
        inner = self.inner.reading(columns.narrowed(picked))
        inputs = tuple(dict.fromkeys(columns.owner[column] for column in picked))
        if columns.of(inputs) != picked:
            return Select(inner, picked, encoded=True)
        return Select(inner, inputs, spread=None if picked == inputs else picked)

    def sized(self, inputs: int) -> Kernel:
        self._within(self.columns, inputs)
        return self.with_children(self.inner.sized(len(self.columns)))

    @staticmethod
    def _within(picked: Iterable[int], count: int) -> None:
        if (last := max(picked)) >= count:
            raise EvokmError(f"select names input {last + 1}, but there are {count}")

    def __str__(self) -> str:
        key = "columns" if self.encoded else "inputs"
        return f"select({self.inner}, {key}={[index + 1 for index in self.inputs]})"


def total(kernels: Iterable[Kernel]) -> Kernel:
    return functools.reduce(Sum, kernels)


def terms(kernel: Kernel) -> list[Kernel]:
    """The kernels that this one is the sum of."""
    return [*terms(kernel.left), *terms(kernel.right)] if isinstance(kernel, Sum) else [kernel]


def _operand(kernel: Kernel, *bracketed: type[Kernel]) -> str:
    return f"({kernel})" if isinstance(kernel, bracketed) else str(kernel)
