"""Words for people: a status and an event as sentences, and anything as JSON."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from typing import Any

from evokm_node.learning.events import Reason, Rule

IDLE = 10.0  # seconds without a training row, after which the sensors count as silent
# A good model halves the error of guessing the mean, and errs by no more than twice its `std`.
WORST_NMSE, WORST_Z = 0.5, 2.0
CONDITIONS = (
    *("disk trouble", "paused", "internal error", "bad stamps", "sensor fault", "sensors silent"),
    *("drives off", "unexplained", "contact", "adapting", "learning", "following", "untested"),
    *("inaccurate", "pinned", "healthy"),
)

_CAUSES = {
    "payload": "the payload changed by {size} kg",
    "friction": "the friction in {channel} changed by {size}",
    "input_offset": "{channel} has slipped, and reads {amount} too {side}",
    "output_offset": "{channel} is offset, and reads {amount} too {side}",
    "output_gain": "the gain of {channel} changed by {size} %",
    "tool": "the tool's point moved by {amount}",
    "sensor_moved": "the sensor moved by {amount}",
}
_FAULTS = {
    "spike": "a spike",
    "out_of_range": "readings far out of range",
    "out_of_limits": "readings beyond the limits",
    "not_finite": "readings that are not finite",
    "frozen": "frozen readings",
    "stamps": "stamps that stand still or are not in seconds",
    "zeros": "a driver's placeholder zeros",
    "saturated": "saturated readings",
    "unrelated": "mere noise",
}
_WITHHELD = {
    "drives_off": "the drives are off",
    "disabled": "the robot is not enabled",
    "unexplained": "no possible change explains them",
}
_READY = {
    "healthy": "its model is good on rows that it had not seen",
    "coverage": "it knows over 90 % of the range within its limits",
}
_REVISED = {
    "contact": "it was a contact",
    "fault": "it was a sensor's fault",
    "withholding": "its rows are withheld for another reason",
    "nothing": "the model did not know the place",
}
_WHY = {  # a job started
    Reason.FIRST_MODEL.value: "there was no model yet",
    Reason.MORE_ROWS.value: "more rows had come",
    "fault": "the model had learned a frozen reading",  # in histories of release 0.2.0
    Reason.NEW_TERRITORY.value: "the robot had moved into new territory",
    Reason.NEW_CLASS.value: "there was a new class",
    Reason.DRIFT.value: "the robot had changed",
    Reason.UNEXPLAINED.value: "rows had stayed unexplained",
    Reason.REQUEST.value: "a command asked for that",
    Reason.NUMERICAL.value: "an update had failed numerically",
    Reason.PINNED.value: "the model was pinned",
    Reason.INTERNAL_ERROR.value: "the learner had an internal error",
}
# For the kinds of event whose figures can be said as they are.
_PLAIN = {
    "source_silent": "{source} has sent nothing for {seconds} s",
    "source_back": "{source} is sending again",
    "clock_reset": "the stamps of {source} jumped back",
    "clock_offset": "the stamps of {source} are shifted by {offset} s, so that they pair",
    "clock_skew": "clock skew in {source}: {reason}",
    "input_stale": "input stale in {channels}: {reason}",
    "input_fresh": "input fresh again in {channels}",
    "connection_refused": "{port} closed the connection from {source}: {reason}",
    "storage_failed": "the state folder cannot be written: {reason}",
    "storage_restored": "the state folder can be written again",
    "job_failed": "the {job} failed: {reason}",
    "internal_error": "internal error ({reason}): {rows} rows are set aside, and the model is kept",
    "withholding_ended": "rows are no longer withheld",
    "paused": "paused: training rows are rejected",
    "resumed": "resumed: training rows are taken again",
    "reset": "reset: every model was forgotten",
}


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
    state, idle = status.get("state"), (status.get("idle") or 0) > IDLE
    nmse, unheard = status.get("nmse"), status.get("unheard")
    due = not status.get("poses")  # separate poses may be hours apart
    good = (nmse or 0) < WORST_NMSE and (status.get("z") or 0) < WORST_Z
    holds = (
        status.get("storage"),
        status.get("paused"),
        status.get("internal_error"),
        "stamps" in status.get("faulty", ()),
        state == "fault" or (status.get("rejecting") and not idle),
        (due and (idle or unheard)) or status.get("pairing", {}).get("silent"),
        state == "drives off",
        state == "unexplained",
        state == "contact",
        state == "adapting",
        not status["version"],
        "nmse" not in status,  # a replica's
        nmse is None or state == "doubt" or (good and not status.get("tested", True)),
        not good,
        status.get("pinned"),
        True,
    )
    return next(words for words, own in zip(CONDITIONS, holds, strict=True) if own)


def remarks(status: dict[str, Any]) -> list[str]:
    """What else there is to say of a mapping's status."""
    search, pairing = status.get("search"), status.get("pairing", {})
    silent, unmatched, skew = map(pairing.get, ("silent", "unmatched", "skew"))
    stuck, dropped = not pairing.get("paired"), dict(status.get("dropped", {}))
    dropped.pop("at_rest", 0)
    words: list[Any] = [
        status.get("storage"),
        status.get("internal_error"),
        status.get("frozen") and f"frozen: {', '.join(status['frozen'])}",
        silent and f"silent: {', '.join(silent)}",
        stuck and unmatched and f"nothing pairs: {_counted(unmatched)}",
        stuck and skew and f"the streams' stamps are {skew:.3g} s apart",
        status.get("rejected") and f"rows rejected: {_counted(status['rejected'])}",
        dropped and f"rows not learned: {_counted(dropped)}",
        status.get("pinned") and "pinned",
        status.get("follows") and f"follows {status['follows']}",
        status.get("discarded") and "its trainer was reset",
        search and f"{search['job']} {search['evaluations']}/{search['budget'] or '?'}",
    ]
    return [*filter(None, words)]


def _counted(counts: dict[str, int]) -> str:
    return ", ".join(f"{count} {reason.replace('_', ' ')}" for reason, count in counts.items())


def short(value: float, digits: int = 3, sign: str = "") -> str:
    """So many significant digits, with an exponent only below 0.0001 or from a million on."""
    return f"{float(f'{value:.{digits}g}'):{sign}g}"


def duration(seconds: float) -> str:
    units = (86400, "days"), (3600, "h"), (60, "min")
    size, unit = next((own for own in units if seconds >= 2 * own[0]), (1, "s"))
    return f"{max(seconds, 0) / size:.0f} {unit}"


def context_names(
    events: Sequence[dict[str, Any]], contexts: Sequence[dict[str, Any]] = ()
) -> dict[int, str]:
    """By number. Only the events still know that of a forgotten context."""
    return {own["context"]: own["name"] for own in (*events, *contexts) if own.get("name")}


def describe(event: dict[str, Any], names: Mapping[int, str] | None = None) -> str:
    number = event.get("context", 0)
    context = (names or {}).get(number) or event.get("name") or number
    repeats = f" ({event['count']} times)" if "first_t" in event else ""
    return _sentence(event, f"context {context}") + repeats


def change(figures: dict[str, Any]) -> str:
    """A drift's cause and size, or those of an entry in the status' `changes`."""
    cause = figures.get("cause")  # which a stored history may lack
    if cause not in _CAUSES or "size" not in figures:
        outputs = ", ".join(figures.get("outputs", ())) or "the mapping"
        known = cause != "unknown" or figures.get("reason") == "return"
        return f"{outputs} changed" + ", for no cause that the node knows" * (not known)
    unit = 100 if cause == "output_gain" else 1
    size, std = short(unit * figures["size"], 3, "+"), figures.get("size_std")
    size += f" ± {short(unit * std, 1)}" if std else ""
    # A slip's size is what the reading lacks, and an offset's is what it has too much.
    side = "high" if (figures["size"] > 0) == (cause == "output_offset") else "low"
    text = _CAUSES[cause].format(
        size=size, amount=size[1:], side=side, channel=figures.get("channel")
    )
    text += ", and the other outputs changed too" * bool(figures.get("other_channels"))
    trend = None if figures.get("reversible") else figures.get("trend")
    if not trend:
        return text
    way = "growing" if (trend > 0) == (figures["size"] > 0) else "shrinking"
    return f"{text} ({way} by {short(unit * abs(trend), 2)} an hour)"


def push(contact: dict[str, Any]) -> str:
    """A contact's force, or else its greatest errors."""
    if force := contact.get("force"):
        doubt = f" ± {short(std, 1)}" if (std := contact.get("force_std")) else ""
        erred = contact.get("outputs", {})
        where = f", which showed most in {max(erred, key=erred.get)}" if erred else ""
        return f"a force of {short(math.hypot(*force), 2)}{doubt} N{where}"
    sizes = (f"{short(size, 2, '+')} in {name}" for name, size in contact["sizes"].items())
    return f"an error of {', '.join(sizes)}"


def origin(verdict: dict[str, Any]) -> str:
    """Where a model that was promoted or refused came from."""
    if job := verdict.get("job"):
        return f"{job}, as {_WHY.get(verdict['reason'], verdict['reason'])}"
    words = {Rule.CORRECTED.value: "corrected for a change", Rule.RECALLED.value: "recalled"}
    return words.get(verdict.get("rule", ""), verdict.get("reason", ""))


def _verdict(event: dict[str, Any], context: str) -> str:
    promoted = event["event"] == "promoted"
    text = f"promoted version {event['version']}" if promoted else "refused a model"
    text += f" in {context}" * ("context" in event) + f" ({origin(event)})"
    ours, theirs, rule = event.get("candidate_error"), event.get("serving_error"), event.get("rule")
    if ours is None or theirs is None:
        return text + f", since {rule}" * bool(rule and event["job"])
    if ours == theirs and rule == Rule.BETTER.value:  # a tie goes to the newer model
        rule = "it did as well as the serving model on rows that neither had learned"
    digits = next((n for n in range(3, 7) if short(ours, n) != short(theirs, n)), 3)
    text += f": error {short(ours, digits)} against {short(theirs, digits)}"
    return text + f", since {rule}" * bool(rule)  # which a stored history may lack


def _spelt(value: Any) -> str:
    if isinstance(value, list | tuple):
        return ", ".join(map(_spelt, value))
    return short(value, 6) if isinstance(value, float) else str(value)


def _sentence(event: dict[str, Any], context: str) -> str:
    kind, reason = event["event"], event.get("reason", "")
    if kind in _PLAIN:
        return _PLAIN[kind].format_map({key: _spelt(value) for key, value in event.items()})
    if kind in ("promoted", "refused"):
        return _verdict(event, context)
    if kind in ("fault", "fault_cleared"):
        what = _FAULTS.get(reason, reason)
        what += f" in {', '.join(event['channels'])}" if event.get("channels") else ""
        cleared = kind == "fault_cleared"
        return f"sensor fault cleared: {what}" if cleared else f"sensor fault: {what}"
    if kind == "started":
        if not (last := event.get("last_row_t")):
            return "the node started"
        return f"the node started, {duration(event['t'] - last)} after the last row had come"
    if kind == "ready":
        return f"ready: {_READY[reason]}"
    if kind == "withholding":
        return f"withholding rows, since {_WITHHELD[reason]}"
    if kind == "drift":
        how = "back to a known state" if reason == "return" else f"in a {reason}"
        text = f"drift: {change(event)}, {how} from row {event['onset']}"
        return text + f"; it is in {context}" * ("context" in event)
    if kind == "revised":
        now = change(event) if event["now"] == "drift" else _REVISED[event["now"]]
        return f"revised the {event['revises']} from row {event['onset']}: {now}"
    if kind == "contact":
        return f"contact: {push(event)}; holding the rows back"
    if kind == "contact_ended":
        text = f"contact ended after {short(event['seconds'], 2)} s"
        if event["learned"]:
            return f"{text}: it was new territory, and is learned"
        return f"{text}: it was {push(event)}, and nothing of it is learned"
    if kind in ("recalled", "context_started"):
        return f"{kind.removeprefix('context_')} {context}"
    if kind == "context_forgotten":
        return f"forgot {context}, since {_WHY.get(reason, reason)}"
    if kind == "damaged":
        cost = f": {event['cost']}" if "cost" in event else ""
        return f"{event['file']} is damaged ({reason}) and was set aside{cost}"
    if kind == "job_started":
        return f"{event['job']} started on {event['rows']} rows, since {_WHY.get(reason, reason)}"
    if kind == "job_cancelled":
        return f"the {event['job']} was cancelled, since {_WHY.get(reason, reason)}"
    plain = ("event", "mapping", "t", "seq", "row", "count", "first_t")
    figures = (f"{key} {_spelt(value)}" for key, value in event.items() if key not in plain)
    return f"{kind.replace('_', ' ')}: {', '.join(figures)}".removesuffix(": ")
