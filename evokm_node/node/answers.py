"""An operator's four questions, answered from a status and a history. All tools say the same."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence

from evokm_node.node.status_text import change, condition, push, short
from evokm_ports.wire import Message

CHANGES, OUTPUTS = 3, 6  # the most that are listed
COVERED = 0.9  # of the limits, from which on exploring gains little
_CHANGE = ("cause", "channel", "size", "size_std", "trend", "other_channels")
NEWS = ("version", "context", "state", "drifts", "contacts")  # move when `latest` may have
# For each condition: whether it is ready, and what to do.
_CONDITIONS = {
    "disk trouble": ("It predicts, but cannot keep rows.", "Free the disk of its state folder."),
    "paused": ("It is paused, and learns nothing.", "Run `evokm control resume`."),
    "internal error": (
        "It serves its last good model, but has failed to learn some rows.",
        "Report the error, with the files in the state folder's set-aside.",
    ),
    "bad stamps": ("It cannot learn from these stamps.", "Stamp the rows in seconds."),
    "sensor fault": ("It gets bad readings, and learns nothing.", "Check {faulty}."),
    "sensors silent": ("It gets no rows to check itself by.", "Check {silent}."),
    "drives off": ("The robot's drives are off, so it keeps its model as it is.", ""),
    "unexplained": (
        "No: no possible change of the robot explains its rows.",
        "See what acts on the robot. If it has been rebuilt, keep it moving.",
    ),
    "contact": ("Something acts on the robot now.", "See what the robot touches."),
    "adapting": ("Not yet: it is adapting to a change.", "Keep the robot moving."),
    "learning": ("No: it has no model yet.", "Move the robot, and send rows."),
    "following": ("It serves its trainer's model.", "Look at its trainer."),
    "untested": ("It has yet to judge its model by new rows.", "Keep the robot moving."),
    "inaccurate": (
        "No: its model is poor on new rows.",
        "Keep the robot moving. If this lasts, an input may be missing.",
    ),
    "pinned": ("Yes, but it learns nothing.", "Run `evokm control unpin` when it should learn."),
    "healthy": ("Yes.", ""),
}
# For each cause: a word for the sketch, and what to do.
CAUSES = {
    "payload": ("payload", ""),
    "friction": ("friction", "Check the lubrication and the brake of the joint of {channel}."),
    "input_offset": ("slip", "Check the zero of {channel}, and its encoder's coupling."),
    "output_offset": ("offset", "Check the zero of {channel}."),
    "output_gain": ("gain", "Check the calibration of {channel}."),
    "tool": ("tool", ""),
    "sensor_moved": ("sensor moved", "If nobody moved the sensor, check its mount."),
}


def since_reset(events: Sequence[Message]) -> Sequence[Message]:
    return events[max((i + 1 for i, e in enumerate(events) if e["event"] == "reset"), default=0) :]


def as_believed(events: Sequence[Message]) -> list[Message]:
    """Those since the last reset, with each revised drift as it is now believed, or left out."""
    believed: list[Message] = []
    for event in since_reset(events):
        if event["event"] == "revised" and event["revises"] == "drift":
            same = (i for i, own in enumerate(believed) if own["event"] == "drift")
            for at in [i for i in same if believed[i]["onset"] == event["onset"]][-1:]:
                old = {key: own for key, own in believed[at].items() if key not in _CHANGE}
                new = old | {key: event[key] for key in _CHANGE if key in event}
                believed[at : at + 1] = [new] * (event["now"] == "drift")
        believed.append(event)
    return believed


def latest(events: Sequence[Message]) -> list[Message]:
    """Newest first: the last drift of each cause and channel, and the last contact."""
    drifts: dict[object, Message] = {}
    ended, lasting = [], []
    for event in as_believed(events):
        if (kind := event["event"]) == "drift":
            drifts[event.get("cause", "unknown"), event.get("channel")] = event
        elif kind == "contact_ended" and not event["learned"]:
            ended = [event]
        if kind in ("contact", "contact_ended", "drift", "recalled", "context_started"):
            lasting = [event] * (kind == "contact")  # one that became a change was no contact
    return sorted([*drifts.values(), *(lasting or ended)], key=lambda event: -event["t"])


def answers(status: Message, news: Sequence[Message]) -> dict[str, list[Message]]:
    """For each question, lines with a `text` and perhaps its time `t`. `news` are the `latest`."""
    drifts = [event for event in news if event["event"] == "drift"][:CHANGES]
    told = {"Is it ready?": _lines(_ready(status))}
    if not status.get("follows"):
        contacts = [event for event in news if event["event"] != "drift"]
        told["What is it holding?"] = _lines(_holding(status))
        told["What changed?"] = [
            *({"text": _changed(event), "t": event["t"]} for event in drifts),
            *_lines(f"Wear so far: {change(own)}." for own in status["wear"]),
            *_lines(f"It comes back by itself: {change(own)}." for own in _reversible(status)),
            *({"text": f"Last contact: {push(event)}.", "t": event["t"]} for event in contacts),
        ] or [{"text": "Nothing."}]
    return told | {"What should I do?": _lines(_advice(status, drifts)) or [{"text": "Nothing."}]}


def _lines(texts: Iterator[str]) -> list[Message]:
    return [{"text": text} for text in dict.fromkeys(texts) if text]


def _reversible(status: Message) -> list[Message]:
    return [own for own in status.get("changes", ()) if own.get("reversible")]


def _changed(drift: Message) -> str:
    if drift["reason"] == "return":
        return f"Back to an earlier state{f': {change(drift)}' * ('size' in drift)}."
    return f"{drift['reason'].capitalize()}: {change(drift)}."


def _ready(status: Message) -> Iterator[str]:
    words = condition(status)
    if words == "healthy" and status.get("coverage", 1) < COVERED:
        yield "Yes, for work like what it has seen."
    elif words == "untested" and status["state"] == "doubt":
        yield "It is looking into an error that it did not expect."
    else:
        yield _CONDITIONS[words if status["version"] else "learning"][0]
    errors = [
        f"{name} {short(100 * error**2)} % wrong"
        if name in status["classes"]
        else f"{name} ±{short(error)}"
        for name, error in (status.get("rms_error") or {}).items()
    ]
    more = f", and {len(errors) - OUTPUTS} more" * (len(errors) > OUTPUTS)
    if errors:
        yield f"Recent rms error: {', '.join(errors[:OUTPUTS])}{more}."
    if "coverage" in status and status["version"]:
        yield f"It knows {100 * status['coverage']:.0f} % of the range within its limits."


def _holding(status: Message) -> Iterator[str]:
    name, payload = status["context_name"], status["payload"]
    yield f"Context {name}." if name else f"Context {status['context']}, which has no name."
    if payload and not (payload["mass"] or payload["std"]):
        yield "No more than when the body was first learned."
    elif payload:
        lever = math.hypot(*payload["centre"])
        where = f", {short(lever, 2)} m from the last joint"
        yield (
            f"{short(payload['mass'], 3, '+')} ± {short(payload['std'], 1)} kg since the body was "
            f"first learned{where * (lever > 0 and abs(payload['mass']) > 3 * payload['std'])}."
        )
    if payload and not status["torque_scale"]:
        yield "Masses and forces assume outputs in N·m."


def _advice(status: Message, drifts: Sequence[Message]) -> Iterator[str]:
    faulty = dict.fromkeys(name for names in status.get("faulty", {}).values() for name in names)
    silent = status.get("pairing", {}).get("silent", ())
    yield _CONDITIONS[condition(status)][1].format(
        faulty=f"the sensor of {', '.join(faulty)}" if faulty else "why its rows are rejected",
        silent=", ".join(silent) or "the sensors and their connections",
    )
    for drift in (own for own in drifts if own["reason"] != "return"):
        key = drift.get("cause"), drift.get("channel")
        if any((own["cause"], own.get("channel")) == key for own in _reversible(status)):
            yield "A change that comes back, such as a warm-up, is no wear and needs no repair."
        elif key[0] == "friction" and drift.get("trend") and drift["size"] < 0:
            yield "Falling friction is usually a warm-up. See whether it returns after a rest."
        elif drift.get("cause") in CAUSES:
            yield CAUSES[drift["cause"]][1].format(channel=drift.get("channel"))
        elif drift is drifts[0] and not status["context_name"]:
            yield "If nobody changed the robot, look for a part that has come loose."
    if status["version"] and status.get("coverage", 1) < COVERED and not status.get("follows"):
        yield "Before work in new poses, run the motion that `evokm explore` proposes."
