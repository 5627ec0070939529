"""A whole model: its coding, its restraint, its variance and its novelty."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from evokm_node.arrays import Array
from evokm_node.body.mechanics import Mechanics
from evokm_node.errors import EvokmError
from evokm_node.kernels.atoms import Gaussian, Linear, Poly, Rbf, Sigmoid
from evokm_node.kernels.drives import Bearing, Drive, Load
from evokm_node.kernels.physics import Chain, Friction
from evokm_node.machines.coding import TURN_VARIANCE, Coding, orientations
from evokm_node.machines.guard import Guard
from evokm_node.machines.head import Head
from evokm_node.machines.kinematic import KinematicMachine
from evokm_node.machines.lowering.heads import Heads
from evokm_node.machines.lowering.kinematic import Kinematics
from evokm_node.machines.lowering.observer import observer
from evokm_node.machines.lowering.terms import terms
from evokm_node.machines.restraint import Restraint
from evokm_node.native.plan import FORMAT, OUTPUT, Plan, PlanLayout
from evokm_node.native.tape import Op, Tape, Vector

_BUILT_IN = (Rbf, Gaussian, Linear, Poly, Sigmoid, Chain, Friction, Drive, Load, Bearing)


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
    mechanics: Mechanics | None,
    kinematics: KinematicMachine | None,
) -> Plan:
    """With `mechanics`, the plan can give the terms and observe contacts too."""
    for node in (node for head in heads for node in head.machine.basis.kernel.walk()):
        if not node.children and type(node) not in _BUILT_IN:
            raise NoPlanError(f"{node} is a plug-in kernel, which only NumPy can evaluate")
    tape = Tape(len(inputs.channels))
    z = _encoded(tape.x, inputs)
    lowered, (low, high) = Heads(heads, z), bounds
    order = np.argsort(np.concatenate([head.columns for head in heads]))
    chain, scores = kinematics and Kinematics(kinematics, z), lowered.scores()[order]
    scores = _restrained(chain.scores() + scores if chain else scores, z, restraint)
    scores, factors = _oriented(scores * outputs.scale + outputs.mean, outputs)
    columns = len(scores)
    middle: Array = (low + high) / 2
    steepness: Array = 2 / (high - low)

    def outside() -> Vector:
        return (z + -middle).computed() * steepness

    # Most of a body's work is its leverage, so without std it is novel by its inputs' ranges alone.
    # A fallback keeps the leverage, since y must not depend on whether std is asked for.
    ranged = (heads[0].shared or chain) and all(value is None for value in guard.fallback)
    early = tape.join([scores, outside()]) if ranged else scores
    first, quick = early.stored(), len(tape.steps)

    leverage, novel = lowered.leverage(), np.array([head.novel for head in heads])
    owner = np.repeat(np.arange(len(heads)), [len(head.columns) for head in heads])[order]
    if chain:
        leverage, novel, owner = (
            chain.leverage() + leverage[owner],
            novel[owner],
            np.arange(columns),
        )
    variances = in_motion = leverage[owner] * noise[1] + noise[0]
    if (sticking := lowered.sticking()) is not None:
        variances = in_motion + sticking[order] * sticking[order]
    degrees = tape.join([outside(), leverage / novel])
    table = _outputs(outputs, guard, tape)
    places = (
        first,
        (variances * outputs.scale**2 * factors).stored(),
        len(degrees),
        degrees.stored(),
    )
    answering = len(tape.steps)

    body = (mechanics.chain.joints, terms(mechanics, lowered).stored()) if mechanics else (0, 0)
    if mechanics and sticking is not None:
        doubts = tape.join([in_motion * outputs.scale**2, sticking[order] * outputs.scale])
        observer(mechanics, inputs, lowered, doubts)
    sizes = len(tape.x), len(table), tape.work, tape.numbers, quick, len(tape.steps), columns
    ranges, extra = len(early) - columns, len(tape.steps) - answering
    return Plan(tape, table, PlanLayout(FORMAT, *sizes, *places, ranges, *body, extra))


def _encoded(x: Vector, coding: Coding) -> Vector:
    """As `Coding.encode`. The mean comes off first, or a large one would cost digits."""
    raw = (x + coding.shift)[coding.owner]
    if not coding.plain:
        periods = np.array([channel.period or 0 for channel in coding.channels])[coding.owner]
        angles, picked = np.flatnonzero(periods), np.arange(len(raw))
        phases = raw[angles] * (math.tau / periods[angles]) + [0, math.pi / 2] * (len(angles) // 2)
        picked[angles] = len(raw) + np.arange(len(angles))
        raw = x.tape.join([raw, phases.apply(Op.SIN)])[picked]
    return (raw + -coding.mean).computed() * (1 / coding.scale)


def _oriented(columns: Vector, coding: Coding) -> tuple[Vector, Vector]:
    """As `Coding.decode`: each part of an orientation takes the place of its first column.

    With that come the factors on the columns' variances.
    """
    tape, picked = columns.tape, np.arange(len(columns))
    values, factors = [columns], [tape.constant(np.ones(len(columns)))]
    for channels, orientation in orientations(coding.channels):
        firsts = np.searchsorted(coding.owner, range(channels.start, channels.stop))
        own, variances = orientation.read([columns[[firsts[0] + i]] for i in range(6)])
        picked[firsts] = sum(map(len, values)) + np.arange(len(own))
        values, factors = values + own, factors + [TURN_VARIANCE * part for part in variances]
    return tape.join(values)[picked], tape.join(factors)[picked]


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
        numbers = (
            -1 if c.orientation else c.period or 0,
            c.start,
            c.threshold,
            low,
            high,
            fallback if fades else 0,
        )
        values = tape.keep(np.array(c.classes, float)) if c.classes else 0
        rows.append((*numbers, first, len(c.classes), values, fades))
    return np.array(rows, OUTPUT)
