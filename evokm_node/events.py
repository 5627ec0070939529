"""Messages for people: events as sentences, and anything as JSON."""

from __future__ import annotations

import math
from typing import Any

IDLE = 10.0  # seconds without a training row, after which the sensors count as silent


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


def condition(status: dict[str, Any]) -> str:
    """A mapping's state in plain words: the most pressing of the things that hold."""
    silent, state = status.get("pairing", {}).get("silent"), status.get("state")
    silent = silent or (status.get("idle") or 0) > IDLE
    conditions = {
        "disk trouble": status.get("storage"),
        "paused": status.get("paused"),
        "sensor fault": state == "fault",
        "sensors silent": silent,
        "contact": state == "contact",
        "adapting": state == "adapting",
        "healthy": status["version"],
    }
    return next((words for words, holds in conditions.items() if holds), "learning")


def describe(event: dict[str, Any]) -> str:
    repeats = f" ({event['count']} times)" if "first_t" in event else ""
    return _sentence(event) + repeats


def _spelt(value: Any) -> str:
    if isinstance(value, list | tuple):
        return " and ".join(map(_spelt, value))
    return f"{value:.4g}" if isinstance(value, float) else str(value)


def _sentence(event: dict[str, Any]) -> str:
    kind, reason = event["event"], event.get("reason")
    sizes = ", ".join(f"{name} {ratio:.1f}×" for name, ratio in event.get("outputs", {}).items())
    context = event.get("name") or event.get("context")
    if kind == "drift":
        text = f"drift: a {reason} from row {event['onset']}, with errors of {sizes} the usual"
        return text + (f"; now in context {context}" if context else "")
    if kind == "recalled":
        return f"recalled context {context}"
    if kind == "contact":
        return f"contact: errors of {sizes} the usual; holding the rows back"
    if kind == "contact_ended":
        fate = (
            "it was new territory, and is learned"
            if event["learned"]
            else "nothing of it is learned"
        )
        return f"contact ended after {event['seconds']:.2g} s: {fate}"
    if kind in ("context_started", "context_forgotten"):
        return f"{kind.removeprefix('context_')} context {context}" + (
            f": {reason}" if reason else ""
        )
    if kind == "fault_cleared":
        return f"sensor fault cleared: {reason} in {', '.join(event['channels'])}"
    if kind == "fault":
        channels = ", ".join(event["channels"]) or "the first rows"
        return f"sensor fault: {reason} in {channels}; not learning from it"
    if kind in ("clock_skew", "input_stale"):
        subject = event.get("source") or ", ".join(event["channels"])
        return f"{kind.replace('_', ' ')} in {subject}: {reason}"
    if kind == "connection_refused":
        return f"{event['port']} closed the connection from {event['source']}: {reason}"
    if kind == "damaged":
        cost = f": {event['cost']}" if "cost" in event else ""
        return f"{event['file']} is damaged ({reason}) and was set aside{cost}"
    if kind == "job_started":
        return f"{event['job']} started on {event['rows']} rows ({reason})"
    if kind in ("promoted", "refused"):
        verdict = (
            f"promoted version {event['version']}" if kind == "promoted" else "refused a model"
        )
        verdict += f" ({event['job']}: {reason})" if event["job"] else f" ({reason})"
        if event.get("serving_error") is not None:
            ours, theirs = event["candidate_error"], event["serving_error"]
            verdict += f": error {ours:.3g} against {theirs:.3g}"
        return verdict + (f", since {event['rule']}" if event.get("rule") else "")
    plain = ("event", "mapping", "t", "seq", "row", "count", "first_t")
    figures = (f"{key} {_spelt(value)}" for key, value in event.items() if key not in plain)
    return f"{kind.replace('_', ' ')}: {', '.join(figures)}".removesuffix(": ")
