"""What the learner says of itself (docs/protocol.md)."""

from __future__ import annotations

import math
from typing import Any

from evokm_node.learning.changes import Changes
from evokm_node.learning.contexts import NO_LOAD, Bank, Context
from evokm_node.learning.course import Course
from evokm_node.learning.events import Trouble
from evokm_node.learning.prequential import RECENT
from evokm_node.machines.tool import Tool


def status(changes: Changes, course: Course) -> dict[str, Any]:
    tally, context = changes.tally, changes.bank.current
    faults, episode = course.faults, course.watch.episode
    states = {
        "fault": faults.lasting,
        "paused": tally.paused,
        "learning": not context.online,
        "contact": episode and episode.told,
        "doubt": episode,
        "adapting": changes.adapting,
    }
    error_row, error = tally.last_error or (0, None)
    counts = ("accepted", "drifts", "contacts", "retunes", "faults", "internal_errors", "paused")
    return {
        "state": next((state for state, holds in states.items() if holds), "healthy"),
        **{key: getattr(tally, key) for key in counts},
        "context": context.number,
        "context_name": context.name,
        "pending_contexts": [{"name": own.name, "t": own.t} for own in tally.switches],
        "contexts": len(changes.bank.contexts),
        "rows": len(context.window) + len(course.watch.held) * (not episode),
        "dropped": dict(+tally.dropped),
        "frozen": faults.names(Trouble.FROZEN),
        "faulty": {trouble.value: faults.names(trouble) for trouble in faults.lasting},
        "payload": _payload(context),
        "internal_error": error if tally.seen < error_row + RECENT else None,
        "tested": changes.tested,
        "wear": [change.figures() for change in context.wear],
        **course.errors.errors(),
    }


def contexts(bank: Bank) -> list[dict[str, Any]]:
    return [
        {"context": c.number, "name": c.name, "rows": len(c.window), "seconds": round(c.seconds, 3)}
        | {"serving": c is bank.current, "payload": _payload(c)}
        for c in sorted(bank.contexts, key=lambda context: context.number)
    ]


def mass_notice(context: Context | None, mass: float) -> str | None:
    """Why a context does not take the mass that the robot has given with its name, if so."""
    if not (context and context.holds(mass)) or math.isclose(context.payload.size or 0, mass):
        return None
    return (
        f"context {context.name} keeps its model, which has weighed this load at "
        f"{context.payload.size:.3g} ± {context.payload.std:.1g} kg"
    )


def _payload(context: Context) -> dict[str, Any] | None:
    """None unless its model is a body. A centre is zero unless it is along that body's axes."""
    if not (tools := Tool.all_of(context.online.model) if context.online else []):
        return None
    own = context.payload
    centre = own.centre if own.geometry == tools[0].geometry else NO_LOAD.centre
    return {"mass": own.size, "std": own.std, "centre": [*centre], "geometry": tools[0].geometry}
