"""What the page shows of one mapping beyond its status, all of it fetched from the node."""

from __future__ import annotations

import time
from collections.abc import Sequence
from functools import partial

from evokm_node.monitor.sketch import sketch
from evokm_node.monitor.watcher import Watcher
from evokm_node.node.answers import CAUSES, DRIVES_OFF, as_believed, is_revised_by
from evokm_node.node.status_text import context_names, describe, origin
from evokm_ports.wire import Message


def story(watcher: Watcher, name: str, status: Message) -> Message:
    ask = partial(watcher.ask, mapping=name)
    ops: tuple[str, ...] = (
        () if status.get("follows") else ("errors", "trace", "searches", "versions", "contexts")
    )
    ops += ("poses",) * bool(ops and "chain" in status)
    told, events = {op: ask(op) for op in ops}, ask("history")["events"]
    names = context_names(events, told["contexts"]["contexts"] if ops else ())
    for event in events:
        event |= {"text": describe(event, names), "name": names.get(event.get("context"))}
    for at, event in enumerate(events):
        for earlier in events[:at] if event["event"] == "revised" else ():
            earlier["revised"] = earlier.get("revised") or is_revised_by(earlier, event)
    for promotion in told["versions"]["promotions"] if ops else ():
        promotion["origin"] = origin(promotion)
    lines = wear(events, status.get("changes", ()), time.time())
    return told | {
        "events": events,
        "body": sketch(status),
        "wear": lines,
        "pauses": pauses(events, status, time.time()),
    }


def pauses(events: Sequence[Message], status: Message, now: float) -> list[Message]:
    """The times in which the node was down or the drives were off."""
    found: list[Message] = []
    off: Message | None = None
    for event in events:
        kind, place = event["event"], {"t": event["t"], "row": event.get("row")}
        if off and kind in ("started", "withholding_ended"):
            off["end"], off = place, None
        if kind == "started" and event["last_row_t"]:
            found.append({"kind": "node down", "start": {"t": event["last_row_t"]}, "end": place})
        elif kind == "withholding" and event["reason"] in DRIVES_OFF and not off:
            until = {"t": now, "row": status["accepted"]}
            found.append(off := {"kind": "drives off", "start": place, "end": until})
    return found


def wear(events: Sequence[Message], changes: Sequence[Message], now: float) -> list[Message]:
    """For each cause and channel that has changed slowly, the sum of its changes over time.

    Sudden ones count too, from the first slow one on, so that a repair brings the line down.
    A slow change is reported only once, so the line ends at the `changes` that hold now.
    """
    lines: dict[str, list[list[float]]] = {}
    for drift in (own for own in as_believed(events) if own["event"] == "drift"):
        if "channel" not in drift:
            continue
        name, t = _name(drift), drift["t"]
        if name not in lines and drift.get("trend"):
            lines[name] = [[max(t - 3600 * drift["size"] / drift["trend"], events[0]["t"]), 0.0]]
        if points := lines.get(name):
            points += [] if drift.get("trend") else [[t, points[-1][1]]]
            points.append([t, points[-1][1] + drift["size"]])
    for name, points in lines.items():
        if sizes := [own["size"] for own in changes if "channel" in own and _name(own) == name]:
            points.append([now, sum(sizes)])
    return [{"name": name, "points": points} for name, points in lines.items()]


def _name(change: Message) -> str:
    return f"{change['channel']}: {CAUSES[change['cause']][0]}"
