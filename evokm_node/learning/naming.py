"""The robot says which context it is in. That is binding."""

from __future__ import annotations

import dataclasses
import math

import numpy as np

from evokm_node.arrays import Array
from evokm_node.errors import EvokmError, check
from evokm_node.learning.changes import Changes
from evokm_node.learning.contexts import NAMED, Bank, Context
from evokm_node.learning.course import Course
from evokm_node.learning.diagnosis import corrections
from evokm_node.learning.events import Cause, Change
from evokm_node.learning.rows import NUMBER, TIME
from evokm_node.learning.switch import LATENCY, Switch
from evokm_node.learning.tally import Tally
from evokm_node.machines.model import Model
from evokm_node.machines.tool import Tool

AHEAD = 60.0  # seconds by which a switch may be announced before its time


def announce(
    changes: Changes, course: Course, name: str, t: float | None, mass: float | None, idle: float
) -> int:
    """Switches now, or once the rows reach t. Returns the context's number.

    `idle` is the time since the newest row came, by which the rows' clock has gone on.
    """
    bank, tally = changes.bank, changes.tally
    known, left = bank.find(name), bank.current
    t = _checked_stamp(tally, t, idle)
    _check_mass(bank, mass)
    if known is None:
        bank.check_room()
        unborn = left.name and not left.online
        check(not unborn, f"context {left.name} has no model yet for {name} to start from")
    # It holds from its own time on, and so takes the place of all that were to come later.
    tally.switches = tuple(own for own in tally.switches if own.t < t)
    switch = Switch(name, 0, t, mass, tally.accepted, tally.newest)
    if not (left.online and t > tally.newest + idle + LATENCY):
        while tally.switches:  # their time has come too
            enter(changes, course, tally.next_switch())
        enter(changes, course, switch)
        return bank.current.number
    check(len(tally.switches) < NAMED, f"{NAMED} switches are pending, which is the limit")
    same = [own.context for own in tally.switches if own.name == name]
    number = known.number if known else same[0] if same else tally.last_context + 1
    tally.last_context = max(tally.last_context, number)
    tally.switches += (dataclasses.replace(switch, context=number),)
    return number


def enter(changes: Changes, course: Course, switch: Switch) -> None:
    """It holds from its stamp on, or else from the error that is held back, or the next row."""
    bank, tally, name, mass = changes.bank, changes.tally, switch.name, switch.mass
    left, tally.bound = bank.current, True
    # A context that has only just begun was this very change.
    begun = not left.online or (
        left.change and left.seconds < 2 * changes.hold and not left.earlier
    )
    if not (bank.find(name) or left.name) and begun:
        left.name = name
    known = bank.find(name)
    reweighed = bool(known and mass is not None and not known.holds(mass))
    if known is not left or reweighed:
        rows = _rows_since(course, left, tally, switch.t)
        # Rows from before the switch may still be on their way.
        tally.late = None if len(rows) else dataclasses.replace(switch, context=left.number)
        if known is None:
            changes.named(name, switch.context, *_expected(bank, mass), rows)
        elif known is not left:
            changes.returned(known.number, rows[:0] if reweighed else rows, None)
        if reweighed:
            changes.changed(*_expected(bank, mass), bank.base, rows, None, "sudden change")
        course.watch.clear()
        course.watch.announced = 2 * changes.hold * (reweighed or not known)
        tally.began = min(switch.t, tally.newest) if switch.t == switch.t else tally.newest
    if mass is not None:
        bank.current.declared_mass = mass


def rename(bank: Bank, tally: Tally, context: Context, name: str) -> None:
    if bank.find(name) not in (None, context):
        raise EvokmError(f"another context is called {name}")
    if context.name is None:
        bank.check_room()
    context.name = name
    tally.switches = tuple(
        dataclasses.replace(own, name=name) if own.context == context.number else own
        for own in tally.switches
    )


def _checked_stamp(tally: Tally, t: float | None, idle: float) -> float:
    """NaN stands for none. Before the first row, there is nothing for a stamp to divide."""
    if t is None or not tally.accepted:
        return math.nan
    check(tally.newest == tally.newest, f"t is {t:.3f}, but the rows have no stamps: leave t out")
    clocks = f"t is {t:.3f}, but the newest row is stamped {tally.newest:.3f}"
    advice = "Give t in seconds on the rows' clock, or leave it out"
    check(
        not t < tally.began,
        f"{clocks}, and the serving context began only at {tally.began:.3f}. {advice}",
    )
    check(
        t <= tally.newest + idle + AHEAD,
        f"{clocks} and came {idle:.1f} s ago, so t is over {AHEAD:g} s ahead. {advice}",
    )
    return t


def _check_mass(bank: Bank, mass: float | None) -> None:
    if mass is None:
        return
    if not (tools := _tools(bank)):
        raise EvokmError("a mass needs a model with a body, and this mapping has none")
    held = bank.base.payload.size or 0.0
    if not 0 <= mass - held <= tools[0].usual_mass:  # which spares most commands the limits' cost
        least, most = (held + limit for limit in tools[0].load_limits())
        unit = ", if its outputs are in N·m" * (tools[0].model.torque_scale is None)
        refusal = f"a mass of {mass:g} kg"
        check(mass <= most, f"{refusal} is more than this arm could hold: {most:.3g} kg{unit}")
        check(
            mass >= least,
            f"{refusal} would leave its last link with less than none: the least is "
            f"{least:.3g} kg{unit}",
        )


def _rows_since(course: Course, left: Context, tally: Tally, t: float) -> Array:
    """Takes the rows that belong after the switch from the context that it leaves."""
    watch = course.watch
    if t == t or watch.episode is None:
        watch.flush()
    held = watch.clear()
    if t != t:
        return held
    rows = np.vstack([left.window.rows, held])
    # Stamps may have gone back earlier, so it counts from the newest row.
    rows = rows[len(rows) - int((rows[::-1, TIME] >= t).cumprod().sum()) :]
    left.take(rows[0, NUMBER] if len(rows) else np.inf)
    tally.dropped["doubtful"] += max(0, len(held) - len(rows))
    return rows


def _tools(bank: Bank) -> list[Tool]:
    return Tool.all_of(bank.base.online.model) if bank.base.online else []


def _expected(bank: Bank, mass: float | None) -> tuple[Model, Change]:
    """A body has most likely taken a load. Of any other model, the next rows must tell."""
    if not (tools := _tools(bank)):
        assert bank.current.online is not None
        return bank.current.online.model, Change()
    tool, held = tools[0], (bank.current.payload.size or 0.0) if mass is None else mass
    size = held - (bank.base.payload.size or 0.0)
    model = corrections.loaded(tool.slack, [size / tool.usual_mass])
    return model, Change(Cause.PAYLOAD, None, size, tool.usual_mass / 2)
