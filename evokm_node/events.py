"""Messages for people: events as sentences, and anything as JSON."""

from __future__ import annotations

import math
from typing import Any


def jsonable(value: Any, depth: int = 0) -> Any:
    """JSON has no NaN, no bytes and no bottomless nesting."""
    if depth > 32:
        return "…"
    if isinstance(value, dict):
        return {str(key): jsonable(item, depth + 1) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [jsonable(item, depth + 1) for item in value]
    if isinstance(value, bytes):
        return f"<{len(value)} bytes>"
    return None if isinstance(value, float) and not math.isfinite(value) else value


def describe(event: dict[str, Any]) -> str:
    kind, reason = event["event"], event.get("reason")
    if kind == "drift":
        sizes = ", ".join(f"{name} {ratio:.1f}×" for name, ratio in event["outputs"].items())
        return (
            f"drift: a {reason} from row {event['onset']}, with errors of {sizes} the usual; "
            f"retired {event['retired']} rows"
        )
    if kind == "fault":
        channels = ", ".join(event["channels"]) or "the first rows"
        return f"sensor fault: {reason} in {channels}; not learning from it"
    if kind in ("clock_skew", "input_stale"):
        subject = event.get("source") or ", ".join(event["channels"])
        return f"{kind.replace('_', ' ')} in {subject}: {reason}"
    if kind == "job_started":
        return f"{event['job']} started on {event['rows']} rows ({reason})"
    if kind in ("promoted", "refused"):
        verdict = (
            f"promoted version {event['version']}" if kind == "promoted" else "refused a model"
        )
        verdict += f" ({event['job']}: {reason})" if event["job"] else f" ({reason})"
        if event.get("serving_error") is None:
            return verdict
        ours, theirs = event["candidate_error"], event["serving_error"]
        verdict += f": error {ours:.3g} against {theirs:.3g} for the serving one"
        if kind == "promoted" and ours > theirs and event["job"] == "search":
            return verdict + ", a tie within the noise, which the newer rows win"
        return verdict + (", too small a gain" if kind == "refused" and ours < theirs else "")
    figures = (
        f"{k} {v}" for k, v in event.items() if k not in ("event", "mapping", "t", "seq", "row")
    )
    return f"{kind.replace('_', ' ')}: {', '.join(figures)}".removesuffix(": ")
