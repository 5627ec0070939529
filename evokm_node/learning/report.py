"""What the learner says of itself (docs/protocol.md)."""

from __future__ import annotations

import math
from dataclasses import replace
from typing import Any

from evokm_node.body.tool import Tool
from evokm_node.learning.changes import Change
from evokm_node.learning.events import Trouble
from evokm_node.learning.knowledge import NO_LOAD, Context, Knowledge
from evokm_node.learning.pipeline import SamplePipeline
from evokm_node.learning.prequential import RECENT

CANCELLED = 0.05  # of the greatest step: sizes are seldom known better than this


def status(pipeline: SamplePipeline) -> dict[str, Any]:
    knowledge, counters = pipeline.transitions.knowledge, pipeline.transitions.counters
    faults, episode, context = pipeline.faults, pipeline.detector.open, knowledge.current
    states = {
        "fault": (faulty := [trouble for trouble in faults.lasting if trouble.is_fault]),
        "paused": counters.paused,
        "drives off": faults.lasting.keys() & {Trouble.DRIVES_OFF, Trouble.DISABLED},
        "unexplained": Trouble.UNEXPLAINED in faults.lasting,
        "learning": not knowledge.model,
        "contact": episode and episode.reported,
        "doubt": episode,
        "adapting": pipeline.transitions.adapting,
    }
    waiting = 0 if episode else len(pipeline.detector.buffer.held)
    error_row, error = counters.last_error or (0, None)
    counts = ("accepted", "drifts", "contacts", "retunes", "faults", "internal_errors", "paused")
    return {
        "state": next((state for state, holds in states.items() if holds), "healthy"),
        **{key: getattr(counters, key) for key in counts},
        "context": context.number,
        "context_name": context.name,
        "pending_contexts": [{"name": own.name, "t": own.t} for own in counters.switches],
        "contexts": len(knowledge.contexts),
        "rows": knowledge.archive.measured(context.number) + waiting,
        "dropped": dict(+counters.dropped),
        "frozen": faults.names(Trouble.FROZEN),
        "faulty": {trouble.value: faults.names(trouble) for trouble in faulty},
        "payload": _payload(knowledge, context),
        "internal_error": error if counters.seen < error_row + RECENT else None,
        "poses": pipeline.samples.are_poses(knowledge.model),
        "tested": knowledge.noise.tested,
        "changes": (changes := _totals(knowledge.holding)),
        "wear": [own for own in changes if "trend" in own and not own.get("reversible")],
        **pipeline.errors.errors(),
    }


def _totals(changes: list[Change]) -> list[dict[str, Any]]:
    """One for each cause and channel, unless its steps cancel, as a slip and its repair do."""
    groups: dict[object, list[Change]] = {}
    for change in changes:
        groups.setdefault(change.key, []).append(change)
    totals = []
    for steps in groups.values():
        total = steps[-1]
        if len(steps) > 1 and total.size is not None:
            sizes, std = [own.size or 0 for own in steps], math.hypot(*(c.std or 0 for c in steps))
            if abs(sum(sizes)) < max(2 * std, CANCELLED * max(map(abs, sizes))):
                continue
            trends = [own.trend for own in steps if own.trend is not None]
            total = replace(total, size=sum(sizes), std=std, trend=trends[-1] if trends else None)
        totals.append(total.figures() | {"since": steps[0].onset[1]})
    return totals


def contexts(knowledge: Knowledge) -> list[dict[str, Any]]:
    def described(context: Context) -> dict[str, Any]:
        serving = context is knowledge.current
        return {
            "context": context.number,
            "name": context.name,
            "rows": knowledge.archive.measured(context.number),
            "seconds": round(context.seconds + serving * (knowledge.clock - knowledge.entered), 3),
            "serving": serving,
            "payload": _payload(knowledge, context),
        }

    return [*map(described, sorted(knowledge.contexts, key=lambda context: context.number))]


def mass_notice(knowledge: Knowledge, name: str, mass: float) -> str | None:
    """Why a context does not take the mass that the robot has given with its name, if so."""
    if not ((context := knowledge.find(name)) and knowledge.holds(context, mass)):
        return None
    load = knowledge.payload(context.changes)
    weighed = f"which has weighed this load at {load.size:.3g} ± {load.std:.1g} kg"
    return (
        None if math.isclose(load.size or 0, mass) else f"context {name} keeps its model, {weighed}"
    )


def _payload(knowledge: Knowledge, context: Context) -> dict[str, Any] | None:
    """None unless the model is a body. A centre is zero unless it is along that body's axes."""
    if not (tools := Tool.all_of(knowledge.model) if knowledge.model else []):
        return None
    load = knowledge.payload(context.changes)
    centre = load.centre if load.geometry == tools[0].geometry else NO_LOAD.centre
    return {"mass": load.size, "std": load.std, "centre": [*centre], "geometry": tools[0].geometry}
