"""What the learner says of itself (docs/protocol.md)."""

from __future__ import annotations

import math
from typing import Any

from evokm_node.body.tool import Tool
from evokm_node.learning.events import Trouble
from evokm_node.learning.knowledge import NO_LOAD, Context, Knowledge
from evokm_node.learning.pipeline import SamplePipeline
from evokm_node.learning.prequential import RECENT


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
        "tested": knowledge.noise.tested,
        "changes": [c.figures() | {"since": c.onset[1]} for c in knowledge.holding],
        "wear": [c.figures() for c in knowledge.slow if not c.reversible],
        **pipeline.errors.errors(),
    }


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
