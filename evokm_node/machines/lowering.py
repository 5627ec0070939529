"""Lowers a model to a plan. The NumPy code of kernels and machines is the reference for it."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from evokm_node.arrays import Array
from evokm_node.errors import EvokmError
from evokm_node.kernels.atoms import Gaussian, Linear, Poly, Rbf, Sigmoid
from evokm_node.kernels.base import Kernel
from evokm_node.kernels.columns import Columns
from evokm_node.kernels.combined import Exp, Product, Select, Sum, Weighted
from evokm_node.kernels.physics import ONSETS, Chain, Friction
from evokm_node.machines.coding import Coding
from evokm_node.machines.guard import Guard
from evokm_node.machines.head import Head
from evokm_node.machines.restraint import Restraint
from evokm_node.native.plan import OUTPUT, Plan
from evokm_node.native.tape import Op, Tape, Vector

_BUILT_IN = (Rbf, Gaussian, Linear, Poly, Sigmoid, Chain, Friction)


class NoPlanError(EvokmError):
    """The model has a kernel that only Python knows."""


def lower(
    inputs: Coding,
    outputs: Coding,
    heads: Sequence[Head],
    noise: Array,
    bounds: tuple[Array, Array],
    restraint: Restraint,
    guard: Guard,
) -> Plan:
    for node in (node for head in heads for node in head.machine.basis.kernel.walk()):
        if not node.children and type(node) not in _BUILT_IN:
            raise NoPlanError(f"{node} is a plug-in kernel, which only NumPy can evaluate")
    tape = Tape(len(inputs.channels))
    z = _encoded(tape.x, inputs)
    lowered = [_Head(head, z) for head in heads]
    order = np.argsort(np.concatenate([head.columns for head in heads]))
    scores = _restrained(tape.join([own.scores() for own in lowered])[order], z, restraint)
    scores, quick = (scores * outputs.scale + outputs.mean).computed(), len(tape.steps)

    leverage = tape.join([own.leverage() for own in lowered])
    owner = np.repeat(np.arange(len(heads)), [len(head.columns) for head in heads])[order]
    variances = leverage[owner] * noise[1] + noise[0]
    if any(head.machine.basis.terms(Friction) for head in heads):
        sticking = tape.join([own.sticking() for own in lowered])[order]
        variances += sticking * sticking
    (low, high), most = bounds, np.array([head.novel for head in heads])
    outside = (z + -(low + high) / 2).computed() * (2 / (high - low))
    degrees = tape.join([outside, leverage * (1 / most)])
    table = _outputs(outputs, guard, tape)
    return Plan(tape, table, quick, scores, variances * outputs.scale**2, degrees)


def _encoded(x: Vector, coding: Coding) -> Vector:
    """As `Coding.encode`. The mean comes off first, or a large one would cost digits."""
    raw = x[coding.owner]
    if not coding.plain:
        periods = np.array([channel.period or 0 for channel in coding.channels])[coding.owner]
        angles, picked = np.flatnonzero(periods), np.arange(len(raw))
        phases = raw[angles] * (math.tau / periods[angles]) + [0, math.pi / 2] * (len(angles) // 2)
        picked[angles] = len(raw) + np.arange(len(angles))
        raw = x.tape.join([raw, phases.apply(Op.SIN)])[picked]
    return (raw + -coding.mean).computed() * (1 / coding.scale)


def _restrained(scores: Vector, z: Vector, restraint: Restraint) -> Vector:
    """As `Restraint`. No step takes one huge score from another, which would leave no digits."""
    (first, last), slope = restraint.edges, restraint.slope
    low, high = restraint.span[:1].ravel(), restraint.span[1:].ravel()
    excess = z.tape.join([(z + -first) * -slope, (z + -last) * slope]).apply(Op.POSITIVE)
    share = (excess.squared_length() * -1 + 1).apply(Op.POSITIVE).repeated(len(scores))
    raised = (scores + -low).apply(Op.POSITIVE) + low
    below = (raised * -1 + high).apply(Op.POSITIVE)  # how far the held score is below `high`
    beyond = (scores + -high) + below
    left: Vector = beyond * (share * ~restraint.free + restraint.free)
    return left + below * -1 + high


def _outputs(coding: Coding, guard: Guard, tape: Tape) -> Array:
    firsts = np.searchsorted(coding.owner, range(len(coding.channels)))
    rows = []
    for c, first, (low, high, fallback) in zip(
        coding.channels, firsts, guard.table(coding.channels).T.tolist(), strict=True
    ):
        fades = not math.isnan(fallback)
        numbers = c.period or 0, c.start, c.threshold, low, high, fallback if fades else 0
        values = tape.keep(np.array(c.classes, float)) if c.classes else 0
        rows.append((*numbers, first, len(c.classes), values, fades))
    return np.array(rows, OUTPUT)


class _Head:
    """As `Head.assess` and `Model.sticking`."""

    def __init__(self, head: Head, z: Vector) -> None:
        self._head, self._machine, basis = head, head.machine, head.machine.basis
        self._dual = _row(basis.dual, z, basis.centres) if basis.dual else None
        parts = [_features(basis.primal, z)] if basis.primal else []
        self._design = z.tape.join([*parts, *(self._dual or ())[:1], z.tape.constant(1.0)])
        self._leverage: Vector | None = None

    def scores(self) -> Vector:
        scores = self._design.times(self._machine.weights)
        if self._head.fallback is None:
            return scores
        tame, half = self._head.fallback[:1].ravel(), self._head.fallback[1]
        doubt = self.leverage().repeated(len(half)) * (1 / half)
        return (scores + -tame).apply(Op.DIVIDE, doubt * doubt + 1) + tame

    def leverage(self) -> Vector:
        if self._leverage is None:
            # A triangular factor with the same S Sᵀ halves the work of every prediction.
            root = np.asarray(np.linalg.qr(self._machine.root[::-1].T, "r")).T[::-1, ::-1]
            self._leverage = self._design.times(root, upper=True).squared_length()
            if self._dual:
                row, own = self._dual
                inside = row.times(self._machine.basis.whitener.T, upper=True).squared_length()
                self._leverage += (own + inside * -1).apply(Op.POSITIVE) * self._machine.C
        return self._leverage

    def sticking(self) -> Vector:
        sizes = []
        for term, own in self._machine.basis.terms(Friction):
            unit = np.sqrt(getattr(term, "weight", 1.0))
            moving = self._design[np.split(own, 3)[1]] * (1 / (unit + 1e-300))
            weights = unit * sum(np.split(self._machine.weights[own], 3))
            sizes.append(((moving * moving) * -1 + 1).times(weights))
        none = self._design.tape.constant(np.zeros(len(self._head.columns)))
        return sum(sizes[1:], sizes[0]) if sizes else none


def _row(kernel: Kernel, z: Vector, centres: Array) -> tuple[Vector, Vector]:
    """k(z, centres) (m,), and k(z, z) (1,)."""
    match kernel:
        case Rbf() | Gaussian():
            diagonal = isinstance(kernel, Rbf)
            u = z * kernel.project(np.ones(len(z))) if diagonal else None
            u = u or z.times(kernel.project(np.eye(len(z))))
            lifted = z.tape.join([u, u.squared_length(), one := z.tape.constant(1.0)])
            return lifted.times(kernel.lift(centres).T).apply(Op.EXP), one
        case Linear() | Chain() | Friction():
            features = _features(kernel, z)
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


def _features(kernel: Kernel, z: Vector) -> Vector:
    match kernel:
        case Sum():
            return z.tape.join([_features(child, z) for child in kernel.children])
        case Weighted():
            return _features(kernel.inner, z) * math.sqrt(kernel.weight)
        case Select():
            return _features(kernel.inner, z[kernel.columns])
        case Friction():
            speeds = _values(z, kernel.columns) * np.divide(1, kernel.width)
            return z.tape.join([speeds * (1 / onset) for onset in ONSETS]).apply(Op.TANH)
        case Chain():
            return _regressor(kernel, _values(z, kernel.columns))
    return z


def _values(z: Vector, columns: Columns | None) -> Vector:
    """As `Columns.values`."""
    if columns is None:
        return z
    raw = z * columns.scale + columns.mean
    picked = np.searchsorted(columns.owner, range(len(columns.periods)))
    if not (angles := [index for index, period in enumerate(columns.periods) if period]):
        return raw
    turns = [(columns.periods[index] or 0) / math.tau for index in angles]
    found = raw[picked[angles]].apply(Op.ATAN2, raw[picked[angles] + 1]) * turns
    picked[angles] = len(raw) + np.arange(len(angles))
    return z.tape.join([raw, found])[picked]


def _regressor(chain: Chain, values: Vector) -> Vector:
    tape, n, sensor = values.tape, chain.joints, int(chain.sensor or 0) - 1
    state = tape.join([values, tape.constant(np.zeros(3 * n - len(values)))])
    place = (state * np.tile(chain.units or (1.0,) * n, 3)).stored()
    size = 10 * (n * n if sensor < 0 else 6 * (n - sensor))
    y = tape.step(Op.CHAIN, size, place, sensor, n, chain.body.packed)
    joint = int(chain.joint or 0)
    return y[10 * (joint - 1) * (n + 1) : 10 * joint * n] if joint else y
