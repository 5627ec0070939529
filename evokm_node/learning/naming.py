"""The robot says which context it is in. That is binding."""

from __future__ import annotations

import math
from dataclasses import replace

import numpy as np

from evokm_node.body.tool import Tool
from evokm_node.errors import EvokmError, check
from evokm_node.learning.archive import Label
from evokm_node.learning.changes import RIGID, Cause, Change
from evokm_node.learning.counters import Counters
from evokm_node.learning.knowledge import Context, Knowledge
from evokm_node.learning.pipeline import SamplePipeline
from evokm_node.learning.rows import TIME
from evokm_node.learning.switch import LATENCY, Switch

AHEAD = 60.0  # seconds by which a switch may be announced before its time
NAMED = 100  # the most contexts with a name
DECLARED = 0.05  # of the doubt about a load's mass remains if the robot has given it


def announce(
    pipeline: SamplePipeline, name: str, t: float | None, mass: float | None, idle: float
) -> int:
    """Switches now, or once the rows reach t. Returns the context's number.

    `idle` is the time since the newest row came, by which the rows' clock has gone on.
    """
    knowledge, counters = pipeline.transitions.knowledge, pipeline.transitions.counters
    known, left, t = knowledge.find(name), knowledge.current, _checked_stamp(counters, t, idle)
    _check_mass(knowledge, mass)
    if known is None:
        _check_room(knowledge)
        unborn = left.name and not knowledge.model
        check(not unborn, f"context {left.name} has no model yet for {name} to start from")
    # It holds from its own time on, and so takes the place of all that were to come later.
    counters.switches = tuple(own for own in counters.switches if own.t < t)
    switch = Switch(name, 0, t, mass, counters.accepted, counters.newest)
    if not (knowledge.model and t > counters.newest + idle + LATENCY):
        while counters.switches:  # their time has come too
            enter(pipeline, counters.next_switch())
        enter(pipeline, switch)
        return knowledge.current.number
    check(len(counters.switches) < NAMED, f"{NAMED} switches are pending, which is the limit")
    same = [own.context for own in counters.switches if own.name == name]
    number = known.number if known else same[0] if same else counters.last_context + 1
    counters.last_context = max(counters.last_context, number)
    counters.switches += (replace(switch, context=number),)
    return number


def enter(pipeline: SamplePipeline, switch: Switch) -> None:
    """It holds from its stamp on, or else from the error that is held back, or the next row."""
    transitions, name, mass = pipeline.transitions, switch.name, switch.mass
    knowledge, counters = transitions.knowledge, transitions.counters
    left, counters.commanded, pipeline.detector.provisional = knowledge.current, True, None
    # A context that has only just begun was this very change.
    window = 2 * transitions.hold
    begun = knowledge.clock < transitions.changed_at + window and not knowledge.earlier
    begun = begun and all(change.times[-1] < knowledge.entered for change in knowledge.slow)
    if not (knowledge.find(name) or left.name) and (begun or not knowledge.model):
        knowledge.edit(left, name=name)
    known = knowledge.find(name)
    weighed = known and (mass is None or knowledge.holds(known, mass))
    if known is not knowledge.current or not weighed:
        since, earlier = _start(pipeline, switch.t), knowledge.earlier
        # If the word comes late, its change may have been found already, under the old name.
        # One that the robot has stated itself was no mistake.
        found = not transitions.stated
        if earlier and found and known is not left and since < knowledge.entered + window:
            knowledge.enter(replace(left, changes=earlier.changes), since := knowledge.entered)
        promised = not knowledge.find(switch.context) and switch.context
        number = promised or counters.last_context + 1
        context = known or Context(number, knowledge.current.changes, name)
        change = None if weighed else _expected(knowledge, since, mass)
        transitions.named(context, since, known is None, change)
        pipeline.detector.clear()
        # Rows from before the switch may still be on their way.
        counters.late = replace(switch, context=left.number) if since > knowledge.clock else None
        counters.began = min(counters.newest, switch.t)
    if mass is not None:
        knowledge.edit(knowledge.current, declared_mass=mass)


def _expected(knowledge: Knowledge, since: float, mass: float | None) -> Change | None:
    """A body has most likely taken a load. Of any other model, the next rows must tell.

    A kinematic chain's change is named once they do.
    """
    step = Change(scale=RIGID, times=(since, since), shares=(0.0, 1.0))
    if not (tools := _tools(knowledge)):
        return step if knowledge.model and not knowledge.model.kinematics else None
    held = knowledge.payload(knowledge.current.changes).size or 0.0
    size, share = expected = (held, 1.0) if mass is None else (mass, DECLARED)
    load = replace(step, cause=Cause.PAYLOAD, columns=(0,), expected=expected)
    return replace(load, size=size, std=share * tools[0].usual_mass / 2)


def rename(pipeline: SamplePipeline, context: Context, name: str) -> None:
    knowledge, counters = pipeline.transitions.knowledge, pipeline.transitions.counters
    check(knowledge.find(name) in (None, context), f"another context is called {name}")
    if context.name is None:
        _check_room(knowledge)
    knowledge.edit(context, name=name)
    pipeline.detector.provisional = None
    counters.switches = tuple(
        replace(own, name=name) if own.context == context.number else own
        for own in counters.switches
    )


def _start(pipeline: SamplePipeline, t: float) -> float:
    """The time on the learner's clock from which a switch holds. No row is held back after it."""
    knowledge, detector = pipeline.transitions.knowledge, pipeline.detector
    since, held = detector.open.onset if detector.open else np.inf, detector.buffer.held
    if t == t:  # stamps may have gone back earlier, so it counts from the newest row
        stamps = np.append(knowledge.rows().rows[:, TIME], held.rows[:, TIME])
        clock = np.concatenate([knowledge.rows().clock, held.clock, [np.inf]])
        since = clock[-1 - int((stamps[::-1] >= t).cumprod().sum())]
    detector.buffer.release(since, Label.DOUBTFUL if detector.open else Label.GOOD)
    detector.buffer.release(learn=False)
    return float(min(since, knowledge.clock + 1e-6))


def _check_room(knowledge: Knowledge) -> None:
    named = sum(context.name is not None for context in knowledge.contexts)
    check(named < NAMED, f"{NAMED} contexts have names, which is the limit: forget one first")


def _checked_stamp(counters: Counters, t: float | None, idle: float) -> float:
    """NaN stands for none. Before the first row, there is nothing for a stamp to divide."""
    if t is None or not counters.accepted:
        return math.nan
    check(
        counters.newest == counters.newest,
        f"t is {t:.3f}, but the rows have no stamps: leave t out",
    )
    clocks = f"t is {t:.3f}, but the newest row is stamped {counters.newest:.3f}"
    advice = "Give t in seconds on the rows' clock, or leave it out"
    check(
        not t < counters.began,
        f"{clocks}, and the serving context began only at {counters.began:.3f}. {advice}",
    )
    check(
        t <= counters.newest + idle + AHEAD,
        f"{clocks} and came {idle:.1f} s ago, so t is over {AHEAD:g} s ahead. {advice}",
    )
    return t


def _check_mass(knowledge: Knowledge, mass: float | None) -> None:
    if mass is None:
        return
    if not (tools := _tools(knowledge)):
        raise EvokmError("a mass needs a model with a body, and this mapping has none")
    if not 0 <= mass <= tools[0].usual_mass:  # which spares most commands the limits' cost
        held = knowledge.payload(knowledge.current.changes).size or 0.0
        least, most = (held + limit for limit in tools[0].load_limits())
        unit = ", if its outputs are in N·m" * (tools[0].model.torque_scale is None)
        refusal = f"a mass of {mass:g} kg"
        check(mass <= most, f"{refusal} is more than this arm could hold: {most:.3g} kg{unit}")
        check(
            mass >= least,
            f"{refusal} would leave its last link with less than none: the least is "
            f"{least:.3g} kg{unit}",
        )


def _tools(knowledge: Knowledge) -> list[Tool]:
    return Tool.all_of(knowledge.model) if knowledge.model else []
