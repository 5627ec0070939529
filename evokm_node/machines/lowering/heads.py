"""A model's heads: their scores, their leverage and their sticking."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cached_property

import numpy as np

from evokm_node.arrays import Array
from evokm_node.body import drive
from evokm_node.kernels.atoms import Gaussian, Linear, Poly, Rbf, Sigmoid
from evokm_node.kernels.base import Kernel
from evokm_node.kernels.combined import Exp, Product, Select, Sum, Weighted
from evokm_node.kernels.drives import Drive, Load
from evokm_node.kernels.physics import Chain, Friction, Physical
from evokm_node.machines.friction import factor
from evokm_node.machines.head import Head
from evokm_node.machines.lowering.features import Features, Leaf, base_features, leaves
from evokm_node.native.tape import Op, Vector


class Heads:
    """Each method gives the heads' results one after another."""

    def __init__(self, heads: Sequence[Head], z: Vector) -> None:
        self._tape, self._shared = z.tape, heads[0].shared
        primals = [head.machine.basis.primal for head in heads]
        found = [[*leaves(primal, z)] if primal else [] for primal in primals]
        weighed = []
        for chain, *_ in found if self._shared else ():
            assert isinstance(chain.atom, Chain)
            weighed.append(
                (chain, chain.atom.spread.ravel() * heads[0].machine.weights[: self._shared, 0])
            )
        self._features = Features(z.tape, [leaf for own in found for leaf in own], weighed)
        self.each = [_Head(*own, z, self._features) for own in zip(heads, found, strict=True)]

    def scores(self) -> Vector:
        if not self._shared:
            return self._tape.join([head.tamed(head.scores()) for head in self.each])
        pairs = zip(self.each, self._features.torques, strict=True)
        scores = self._tape.products([head.beside(torque) for head, torque in pairs])
        return self._tape.join([head.tamed(scores[[i]]) for i, head in enumerate(self.each)])

    def leverage(self) -> Vector:
        return self._tape.join([head.leverage for head in self.each])

    def sticking(self) -> Vector | None:
        """As `friction.sticking`, or None if nothing can stick."""
        sizes = []
        if any(head.basis.terms(Friction) for head in self.each):
            sizes.append(self._tape.join([head.sticking() for head in self.each]))
        if any(head.basis.terms(kind) for head in self.each for kind in (Drive, Load)):
            sizes.append(self._tape.products([head.holding() for head in self.each]))
        return sum(sizes[1:], sizes[0]) if sizes else None


class _Head:
    """As `Head.assess`."""

    def __init__(self, head: Head, found: list[Leaf], z: Vector, features: Features) -> None:
        self._head, self._machine, self.basis = head, head.machine, head.machine.basis
        self._z, self._features, self.leaves = z, features, found
        dual = None if head.is_idle else self.basis.dual
        self._dual = _row(dual, z, self.basis.centres) if dual else None
        # Its design, but for a body's regressor, which only the leverage needs.
        parts = [features.of(leaf) for leaf in found[bool(head.shared) :]]
        self.own = z.tape.join([*parts, *(self._dual or ())[:1], z.tape.constant(1.0)])

    def scores(self) -> Vector:
        if self._head.is_idle:
            return self._z.tape.constant(self._machine.weights[-1])
        return self.own.times(self._machine.weights)

    def beside(self, torque: Vector) -> tuple[Vector, Array]:
        """A short vector and weights whose product is the score, given the body's torque."""
        shared, first, weights = self._head.shared, self.basis.first, self._machine.weights
        chain, tape = self.leaves[0].atom, self._z.tape
        assert isinstance(chain, Chain)
        dual = self._dual[0].times(weights[first:-1]) if self._dual else tape.constant(0.0)
        vector = tape.join([torque, self.own[: first - shared], dual + weights[-1]])
        return vector, np.vstack([[chain.gain or 0], weights[shared:first], [1]])

    def tamed(self, scores: Vector) -> Vector:
        if self._head.fallback is None:
            return scores
        tame, half = self._head.fallback[:1].ravel(), self._head.fallback[1]
        doubt = self.leverage.repeated(len(half)) * (1 / half)
        return (scores + -tame).apply(Op.DIVIDE, doubt * doubt + 1) + tame

    @cached_property
    def leverage(self) -> Vector:
        design, root, shared = self.own, self._machine.root, self._head.shared
        if self._head.is_idle:
            return self._z.tape.constant(0.0)
        if shared:
            few, mixing = base_features(self.leaves[0])
            design = self._z.tape.join([few, design])
            root = np.vstack([mixing @ root[:shared], root[shared:]])
        # A triangular factor with the same S Sᵀ halves the work of every prediction.
        root = np.asarray(np.linalg.qr(root[::-1].T, "r")).T[::-1, ::-1]
        leverage = design.times(root, upper=True).squared_length()
        if self._dual:
            row, own = self._dual
            inside = row.times(self.basis.whitener.T, upper=True).squared_length()
            leverage += (own + inside * -1).apply(Op.POSITIVE) * self._machine.C
        return leverage

    def sticking(self) -> Vector:
        """That of its `friction` terms."""
        sizes = []
        for term, own in self.basis.terms(Friction):
            unit = factor(term)
            moving = self.own[np.split(own, 3)[1] - self._head.shared] * (1 / (unit + 1e-300))
            weights = unit * np.sum(np.split(self._machine.weights[own], 3), axis=0)
            sizes.append(((moving * moving) * -1 + 1).times(weights))
        none = self._z.tape.constant(np.zeros(len(self._head.columns)))
        return sum(sizes[1:], sizes[0]) if sizes else none

    def holding(self) -> tuple[Vector, Array]:
        """A vector and weights whose product is the sticking of its drives and loads."""
        stands, sizes = [self._z.tape.constant(0.0)], [np.zeros(len(self._head.columns))]
        for term, own in (*self.basis.terms(Drive), *self.basis.terms(Load)):
            [leaf], weights = leaves(term, self._z), self._machine.weights[own]
            if isinstance(leaf.atom, Drive):
                weights = (np.array(leaf.atom.spreads)[:, None] * weights)[drive.DRY]
            stands.append(self._features.standing(leaf))
            sizes.append(leaf.factor * weights.sum(0))
        return self._z.tape.join(stands), np.array(sizes)


def _row(kernel: Kernel, z: Vector, centres: Array) -> tuple[Vector, Vector]:
    """k(z, centres) (m,), and k(z, z) (1,)."""
    match kernel:
        case Rbf() | Gaussian():
            diagonal = isinstance(kernel, Rbf)
            u = z * kernel.project(np.ones(len(z))) if diagonal else None
            u = u or z.times(kernel.project(np.eye(len(z))))
            lifted = z.tape.join([u, u.squared_length(), one := z.tape.constant(1.0)])
            return lifted.times(kernel.lift(centres).T).apply(Op.EXP), one
        case Linear() | Physical():
            [leaf] = leaves(kernel, z)
            features = Features(z.tape, [leaf]).of(leaf)
            return features.times(kernel.features(centres).T), features.squared_length()
        case Poly():
            base = power = z.tape.join(_row(Linear(), z, centres)) + kernel.c
            for _ in range(int(kernel.degree) - 1):
                power *= base
            return power[:-1], power[-1:]
        case Sigmoid():
            both = (z.tape.join(_row(Linear(), z, centres)) * kernel.gamma + kernel.c).apply(
                Op.TANH
            )
            return both[:-1], both[-1:]
        case Select():
            return _row(kernel.inner, z[kernel.columns], centres[:, kernel.columns])
    (row, own), *others = (_row(child, z, centres) for child in kernel.children)
    match kernel:
        case Sum():
            return row + others[0][0], own + others[0][1]
        case Product():
            return row * others[0][0], own * others[0][1]
        case Weighted():
            return row * kernel.weight, own * kernel.weight
    assert isinstance(kernel, Exp)
    return row.apply(Op.EXP), own.apply(Op.EXP)
