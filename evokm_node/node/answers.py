"""An operator's four questions, answered from a status and a history. All tools say the same."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence

from evokm_node.node.status_text import change, condition, describe, push, short
from evokm_ports.wire import Message

OUTPUTS = 6  # the most that are listed
COVERED = 0.9  # of the limits, from which on exploring gains little
_CHANGE = ("cause", "channel", "size", "size_std", "trend", "other_channels")
DRIVES_OFF = ("drives_off", "disabled")  # the reasons for withholding rows that mean this
_MILESTONES = {"ready": "{}.", "started": "{}.", "withholding": "The drives last went off."}
# The events that `latest` depends on. The status has the time of the newest as `news`.
NEWS = (
    *_MILESTONES,
    "drift",
    "revised",
    "contact",
    "contact_ended",
    "recalled",
    "context_started",
    "reset",
)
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


def is_revised_by(report: Message, event: Message) -> bool:
    """Whether the event revises this drift, or the beginning or the end of this contact."""
    kind = report["event"].removesuffix("_ended")
    return bool(event.get("revises") == kind and event["onset"] == report.get("onset"))


def as_believed(events: Sequence[Message]) -> list[Message]:
    """Those since the last reset, with each revised report as it is now believed, or left out."""
    believed: list[Message] = []
    for event in since_reset(events):
        if event["event"] == "revised":
            figures = {key: event[key] for key in _CHANGE if key in event}
            believed = [
                {k: v for k, v in own.items() if k not in _CHANGE} | figures if revised else own
                for own in believed
                if not (revised := is_revised_by(own, event)) or own["event"] == event["now"]
            ]
        believed.append(event)
    return believed


def latest(events: Sequence[Message]) -> list[Message]:
    """Newest first: the last drift of each cause and channel, the last contact and milestones."""
    starts = [event for event in events if event["event"] == "started"]
    newest: dict[object, Message] = {}
    ended, lasting = [], []
    for event in as_believed(events):
        if (kind := event["event"]) == "drift":
            newest[event.get("cause", "unknown"), event.get("channel")] = event
        elif kind == "contact_ended" and not event["learned"]:
            ended = [event]
        elif kind == "ready" or (kind == "withholding" and event["reason"] in DRIVES_OFF):
            newest[kind] = event
        if kind in ("contact", "contact_ended", "drift", "recalled", "context_started"):
            lasting = [event] * (kind == "contact")  # one that became a change was no contact
    return sorted(
        [*newest.values(), *(lasting or ended), *starts[-1:]], key=lambda event: -event["t"]
    )


def found_by(own: Message, news: Sequence[Message]) -> Message:
    """The newest drift among the `latest` that led to this change in the status, or {}."""
    key, drifts = (own["cause"], own.get("channel")), (e for e in news if e["event"] == "drift")
    return next((e for e in drifts if (e.get("cause", "unknown"), e.get("channel")) == key), {})


def answers(status: Message, news: Sequence[Message]) -> dict[str, list[Message]]:
    """For each question, lines with a `text` and perhaps its time `t`. `news` are the `latest`."""
    milestones = [
        {"text": _MILESTONES[kind].format(describe(event).capitalize()), "t": event["t"]}
        for event in reversed(news)
        if (kind := event["event"]) in _MILESTONES
    ]
    told = {"Is it ready?": _lines(_ready(status)) + milestones}
    if not status.get("follows"):
        told["What is it holding?"] = _lines(_holding(status))
        held = [_held(own, found_by(own, news)) for own in reversed(status["changes"])]
        told["What changed?"] = held or [{"text": "Nothing differs from what it first learned."}]
        for event in (own for own in news if own["event"] in ("contact", "contact_ended")):
            told["What changed?"].append({"text": f"Last contact: {push(event)}.", "t": event["t"]})
    return told | {"What should I do?": _lines(_advice(status)) or [{"text": "Nothing."}]}


def _lines(texts: Iterator[str]) -> list[Message]:
    return [{"text": text} for text in dict.fromkeys(texts) if text]


def _held(own: Message, drift: Message) -> Message:
    kind = "Wear so far" if own.get("trend") else "Now"
    kind = "It comes back by itself" if own.get("reversible") else kind
    return {"text": f"{kind}: {change(own)}."} | ({"t": drift["t"]} if drift else {})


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
    if accuracy := status.get("accuracy"):
        sizes = ", ".join(f"{name} ±{short(size, 2)}" for name, size in accuracy.items())
        yield f"Expected rms error at new poses: {sizes}."
    if "coverage" in status and status["version"]:
        yield f"It knows {100 * status['coverage']:.0f} % of the range within its limits."


def _holding(status: Message) -> Iterator[str]:
    name, payload = status["context_name"], status["payload"]
    if payload and not (payload["mass"] or payload["std"]):
        yield "0 kg more than when the arm was first learned."
    elif payload:
        lever = math.hypot(*payload["centre"])
        where = f", {short(lever, 2)} m from the last joint"
        yield (
            f"{short(abs(payload['mass']))} ± {short(payload['std'], 1)} kg "
            f"{'less' if payload['mass'] < 0 else 'more'} than when the arm was first learned"
            f"{where * (lever > 0 and abs(payload['mass']) > 3 * payload['std'])}."
        )
    elif "chain" in status:
        tools = [own for own in status["changes"] if own["cause"] == "tool"]
        yield f"Another tool: {change(tools[0])}." if tools else "The tool that it first learned."
    yield f"This state is remembered as context {name or status['context']}."
    if payload and not status["torque_scale"]:
        yield "Masses and forces assume outputs in N·m."


def _advice(status: Message) -> Iterator[str]:
    faulty = dict.fromkeys(name for names in status.get("faulty", {}).values() for name in names)
    silent = status.get("pairing", {}).get("silent", ())
    yield _CONDITIONS[condition(status)][1].format(
        faulty=f"the sensor of {', '.join(faulty)}" if faulty else "why its rows are rejected",
        silent=", ".join(silent) or "the sensors and their connections",
    )
    for own in reversed(status.get("changes", ())):
        if own.get("reversible"):
            yield "A change that comes back, such as a warm-up, is no wear and needs no repair."
        elif own["cause"] == "friction" and own.get("trend") and own["size"] < 0:
            yield "Falling friction is usually a warm-up. See whether it returns after a rest."
        elif own["cause"] in CAUSES:
            yield CAUSES[own["cause"]][1].format(channel=own.get("channel"))
        elif not status["context_name"]:
            yield "If nobody changed the robot, look for a part that has come loose."
    if status["version"] and status.get("coverage", 1) < COVERED and not status.get("follows"):
        yield "Before work in new poses, run the motion that `evokm explore` proposes."
