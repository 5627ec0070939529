"""Kernels made of kernels. Each form keeps positive definiteness (section 2.3.2)."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from evokm_node.arrays import Array
from evokm_node.errors import EvokmError
from evokm_node.kernels.base import Kernel, Parameter, Range, spell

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

    def __call__(self, a: Array, b: Array) -> Array:
        return self.inner(a[:, self.inputs], b[:, self.inputs])

    def diag(self, a: Array) -> Array:
        return self.inner.diag(a[:, self.inputs])

    def gradient(self, x: Array, b: Array) -> Array:
        slopes = np.zeros(b.shape)
        slopes[:, self.inputs] = self.inner.gradient(x[list(self.inputs)], b[:, self.inputs])
        return slopes

    def sized(self, inputs: int) -> Kernel:
        if max(self.inputs) >= inputs:
            raise EvokmError(f"select names input {max(self.inputs) + 1}, but there are {inputs}")
        return Select(self.inner.sized(len(self.inputs)), self.inputs)

    def __str__(self) -> str:
        return f"select({self.inner}, inputs={[index + 1 for index in self.inputs]})"


def _operand(kernel: Kernel, *bracketed: type[Kernel]) -> str:
    return f"({kernel})" if isinstance(kernel, bracketed) else str(kernel)
