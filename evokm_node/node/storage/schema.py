"""How a learner's memory is stored (docs/formats.md). No key here follows from a class's fields."""

from __future__ import annotations

import dataclasses
from collections import Counter
from collections.abc import Sequence

import numpy as np

from evokm_node.files.archive import Record
from evokm_node.learning.constants import BLOCK_ROWS, MEMORY
from evokm_node.learning.contexts import NO_LOAD, VERSIONS, Context
from evokm_node.learning.diagnosis.noise import Noise
from evokm_node.learning.events import Cause, Change, Reason, Trouble
from evokm_node.learning.memory import Memory
from evokm_node.learning.online import OnlineModel
from evokm_node.learning.readings.habits import Habits
from evokm_node.learning.readings.rest import Ranges
from evokm_node.learning.readings.screen import Mark, Screen
from evokm_node.learning.retuning.anchors import NO_HERITAGE
from evokm_node.learning.retuning.correction import Prior
from evokm_node.learning.retuning.schedule import Schedule
from evokm_node.learning.rows import NUMBER, TIME, VALUES, Layout
from evokm_node.learning.switch import Switch
from evokm_node.learning.tally import Tally
from evokm_node.learning.window import Window
from evokm_node.machines import model_file
from evokm_node.machines.model import Model
from evokm_node.machines.tool import Tool

_TALLY = (
    "labels",
    "last_version",
    "last_context",
    "accepted",
    "drifts",
    "contacts",
    "retunes",
    "faults",
    "orphans",
    "paused",
    "pinned",
    "seen",
    "bound",
    "internal_errors",
    "last_error",
    "stamps",
    "began",
)
_SWITCH = ("name", "context", "t", "mass", "accepted", "newest")
_SCHEDULE = ("rows", "last_search", "novel", "back_off", "novel_back_off", "copies")
_CONTEXT = ("number", "name", "parent", "fitted", "seconds", "versions", "heritage")
_OPTIONAL: Record = {  # keys that earlier releases did not write
    "bound": False,
    "dead": (),
    "held": 0.0,
    "internal_errors": 0,
    "last_error": None,
    "switches": (),
    "late": None,
}
_NOISE = ("rowwise", "slow", "widths", "seconds", "weight", "proven")
_CHANGE = ("channel", "size", "std", "centre", "trend")
_HABITS = ("is_input", "low", "high", "step", "speed", "bend", "tremble")


def from_model(model: Model | None) -> Record | None:
    return model_file.to_record(model) if model else None


def to_model(record: Record | None, like: Model | None = None) -> Model | None:
    return model_file.from_record(Model, record, like) if record else None


def from_prior(prior: Prior | None) -> Record | None:
    return {"model": from_model(prior.model), "anchors": prior.anchors} if prior else None


def to_prior(record: Record | None) -> Prior | None:
    return (
        Prior(model_file.from_record(Model, record["model"]), record["anchors"]) if record else None
    )


def from_layout(layout: Layout) -> Record:
    return {
        "inputs": [*map(model_file.channel_record, layout.inputs)],
        "outputs": [*map(model_file.channel_record, layout.outputs)],
        "pipeline": model_file.pipeline_record(layout.pipeline),
        "unknown": layout.unknown,
    }


def to_layout(record: Record) -> Layout:
    inputs, outputs = (
        tuple(map(model_file.channel_from, record[s])) for s in ("inputs", "outputs")
    )
    if "pipeline" not in record:  # format 1
        return Layout(inputs, outputs)
    pipeline = model_file.pipeline_from(record["pipeline"], len(inputs))
    return Layout(inputs, outputs, pipeline, tuple(map(tuple, record["unknown"])))


def from_memory(memory: Memory) -> Record:
    serving, online, ranges = memory.serving, memory.contexts[-1].online, memory.ranges
    # Only a pinned model differs from its context's in more than its numbers and its variance.
    shared = serving and online and serving.heads is online.model.heads
    return {
        **_fields(memory.tally, _TALLY),
        "dropped": memory.tally.dropped,
        "switches": [_fields(switch, _SWITCH) for switch in memory.tally.switches],
        "late": memory.tally.late and _fields(memory.tally.late, _SWITCH),
        "contexts": [*map(_from_context, memory.contexts)],
        "serving": serving and _fields(serving, ("version", "revision", "noise")),
        "pinned_model": None if shared else from_model(serving),
        "rolled_back_to": memory.rolled_back_to,
        "troubles": {trouble.value: channels for trouble, channels in memory.troubles.items()},
        "frozen_at": memory.frozen_at,
        **_fields(memory.pipeline, ("delays", "dead", "held")),
        "ranges": ranges and [ranges.low, ranges.high, ranges.jitter, ranges.count],
        "unjudged": np.vstack(memory.unjudged),
        "stream": memory.stream,
        "screen": _from_screen(memory.screen),
        "inbox": np.vstack([memory.screen.rows[:0], *memory.inbox]),
    }


def to_memory(record: Record, layout: Layout, history: Sequence[Record] = ()) -> Memory:
    record = record if "contexts" in record else _from_format_1(record)
    record = record if "screen" in record else _from_format_2(record, layout, history)
    stamps = record["contexts"][-1]["rows"][:, TIME].tolist() or [np.nan]
    record = _OPTIONAL | {"stamps": stamps[-3:], "began": min(stamps)} | record
    contexts = [_to_context(context, layout) for context in record["contexts"]]
    dead = tuple((a, b) for a, b in record["dead"] if a in layout.pipeline.derive)
    mended = dataclasses.replace(layout.pipeline, dead=dead, held=record["held"])
    online, serving = contexts[-1].online, to_model(record["pinned_model"])
    if record["serving"] and online:
        serving = dataclasses.replace(serving or online.model, **record["serving"])
    return Memory(
        Tally(
            **{key: record[key] for key in _TALLY},
            dropped=Counter(record["dropped"]),
            switches=tuple(Switch(**own) for own in record["switches"]),
            late=record["late"] and Switch(**record["late"]),
        ),
        contexts,
        serving,
        record["rolled_back_to"],
        {Trouble(trouble): channels for trouble, channels in record["troubles"].items()},
        record["frozen_at"],
        dataclasses.replace(mended, delays=tuple(record["delays"])),
        record["ranges"] and Ranges(*record["ranges"]),
        (record["unjudged"],),
        record["stream"],
        _to_screen(record["screen"]),
        (record["inbox"],),
    )


def _fields(value: object, keys: tuple[str, ...]) -> Record:
    return {key: getattr(value, key) for key in keys}


def _from_screen(screen: Screen) -> Record:
    habits = screen.habits and _fields(screen.habits, _HABITS)
    return _fields(screen, ("rows", "marks", "last", "broken")) | {"habits": habits}


def _to_screen(record: Record) -> Screen:
    if habits := record["habits"]:
        habits = Habits(**habits | {"is_input": habits["is_input"] > 0})
    return Screen(**record | {"habits": habits})


def _from_context(context: Context) -> Record:
    online, owed = context.online, context.schedule.owed
    return _fields(context, _CONTEXT) | {
        "rows": context.window.rows,
        "schedule": _fields(context.schedule, _SCHEDULE) | {"owed": owed and owed.value},
        "online": online and [from_model(online.model), online.next_row],
        "noise": _fields(context.noise, _NOISE),
        "prior": from_prior(context.prior),
        "change": context.change and _from_change(context.change),
        "payload": _from_change(context.payload),
        "declared_mass": context.declared_mass,
        "wear": [*map(_from_change, context.wear)],
        "earlier": context.earlier and _from_context(context.earlier),
    }


def _to_context(record: Record, layout: Layout) -> Context:
    record = record if "change" in record else _from_rules(record)
    window, schedule, online = (
        Window(layout, len(record["rows"])),
        record["schedule"],
        record["online"],
    )
    window.replace(record["rows"])
    owed = schedule["owed"] and Reason(schedule["owed"])
    online = online and OnlineModel(model_file.from_record(Model, online[0]), online[1])
    geometry = next((tool.geometry for tool in Tool.all_of(online.model)), None) if online else None
    return Context(
        **{key: record[key] for key in _CONTEXT},
        window=window,
        schedule=Schedule(**{key: schedule.get(key, 0) for key in _SCHEDULE}, owed=owed),
        online=online,
        noise=Noise(**record["noise"]),
        prior=to_prior(record["prior"]),
        change=record["change"] and _to_change(record["change"]),
        payload=_to_change(record["payload"], geometry),
        declared_mass=record.get("declared_mass"),
        wear=[*map(_to_change, record["wear"])],
        earlier=record["earlier"] and _to_context(record["earlier"], layout),
    )


def _from_change(change: Change) -> Record:
    return _fields(change, _CHANGE) | {"cause": change.cause.value, "geometry": change.geometry}


def _to_change(record: Record, geometry: int | None = None) -> Change:
    """Release 0.2.0 stored no geometry with a centre, so that of its context is given."""
    channel, size, std, centre, trend = (record[key] for key in _CHANGE)
    geometry = record.get("geometry", geometry)
    return Change(Cause(record["cause"]), channel, size, std, tuple(centre), trend, geometry)


def _from_rules(old: Record) -> Record:
    """A context of format 2 names no cause. A correction that it was owed becomes a search."""
    widths = old["online"][2] if old["online"] else np.ones(1)
    noise = dataclasses.replace(
        Noise.of(len(widths), min(old["noise"][2], MEMORY / 3)), widths=widths
    )
    owed = old["schedule"]["owed"] or (
        Reason.DRIFT.value if old["schedule"]["correction"] else None
    )
    return old | {
        "schedule": old["schedule"] | {"owed": owed},
        "noise": _fields(noise, _NOISE),
        "change": _from_change(Change()) if old["parent"] else None,
        "fitted": old["fitted"] or not owed,
        "payload": _from_change(NO_LOAD),
        "wear": [],
        "earlier": None,
    }


def _from_format_2(old: Record, layout: Layout, history: Sequence[Record]) -> Record:
    """It knew only the channels' ranges, and only its history says whose each version is."""
    *extremes, held, _ = old["far"]
    width, habits = len(layout.places), None
    values = old["contexts"][-1]["rows"][-BLOCK_ROWS:, VALUES][:, layout.places]
    if extremes[0] is not None:
        values = values if len(values) else np.array(extremes)
        habits = Habits.of(layout.places < len(layout.inputs), values)
        habits.widen(np.array(extremes))
    marks, last = np.zeros((len(held), width), int), values[-1:].repeat(2, 0)
    broken = Mark.WILD * np.isin(layout.places, old["troubles"].get("out_of_range", []))
    owners, current = {}, old["contexts"][-1]["number"] * (len(old["contexts"]) == 1)
    for event in history:
        if event["event"] in ("drift", "recalled", "context_started"):
            current = event.get("context", current)
        elif event["event"] == "promoted":
            current = 1 if event["version"] == 1 else current
            owners[event["version"]] = current
    contexts = [
        own
        | {
            "heritage": NO_HERITAGE,
            "versions": [n for n, owner in owners.items() if owner == own["number"]][-VERSIONS:],
        }
        for own in old["contexts"]
    ]
    screen = _from_screen(Screen(held, marks, last, broken, habits))
    live = {0, *(own["number"] for own in contexts)}
    orphans = [version for version, owner in owners.items() if owner not in live][-VERSIONS:]
    return old | {"screen": screen, "contexts": contexts, "orphans": orphans}


def _from_format_1(old: Record) -> Record:
    """It had one context, and `again` held the rows that its model had yet to learn."""
    state, model, inbox = old["state"], old["model"], old["inbox"]
    schedule, frozen = state["schedule"], dict(state["frozen"])
    rows = np.vstack([old["window"], old["again"]])
    seen = int(inbox[0, NUMBER]) if len(inbox) else state["accepted"]
    next_row = int(old["again"][0, NUMBER]) if len(old["again"]) else seen
    columns = len(model["noise"][0]) if model else 1
    context = {
        "number": 1, "name": None, "parent": 0, "fitted": True, "seconds": MEMORY, "rows": rows,
        "schedule": {key: schedule[key] for key in _SCHEDULE[:-1]} | {
            "rows": schedule["rows"] + len(old["again"]),
            "correction": schedule["changed"],
            "owed": schedule["owed"] or None,
        },
        "online": model and [model, next_row, np.ones(columns)],
        "noise": [np.ones((2, columns)), np.ones(columns), MEMORY * state["mature"]],
        "prior": state["prior"],
    }  # fmt: skip
    low, high = (None, None) if old["range"] is None else old["range"]
    ranges = Ranges.of(rows[:, VALUES]) if len(rows) else None
    counts = {*_TALLY, "dropped", "rolled_back_to"} - {*_OPTIONAL, "stamps", "began"}
    return {key: state.get(key, 0) for key in counts} | {
        "labels": state["words"],
        "last_context": 1,
        "contexts": [context],
        "serving": model and {key: model[key] for key in ("version", "revision", "noise")},
        "pinned_model": None,
        "troubles": {"frozen": [*frozen]} if frozen and model else {},
        "frozen_at": np.array([*frozen.values()], float),
        "delays": (),
        "ranges": ranges and [ranges.low, ranges.high, ranges.jitter, ranges.count],
        "seen": seen,
        "unjudged": rows[:0],
        "stream": None,
        "far": [low, high, inbox[:0], 0],
        "inbox": inbox,
    }
