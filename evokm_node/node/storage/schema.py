"""How a learner's memory is stored (docs/formats.md). No key here follows from a class's fields."""

from __future__ import annotations

import dataclasses
from collections import Counter
from collections.abc import Sequence

import numpy as np

from evokm_node.files.archive import Record
from evokm_node.learning.archive import Archive, Blocks
from evokm_node.learning.changes import Cause, Change
from evokm_node.learning.counters import Counters
from evokm_node.learning.diagnosis.noise import Noise
from evokm_node.learning.events import Reason, Trouble
from evokm_node.learning.knowledge import Context, Knowledge
from evokm_node.learning.memory import Memory
from evokm_node.learning.readings.habits import Habits
from evokm_node.learning.readings.rest import Ranges
from evokm_node.learning.readings.screen import Screen
from evokm_node.learning.retuning.schedule import Schedule
from evokm_node.learning.rows import Layout
from evokm_node.learning.switch import Switch
from evokm_node.machines import model_file
from evokm_node.machines.model import Model
from evokm_node.node.storage.upgrades import upgraded

_COUNTERS = (
    *("labels", "last_version", "last_context", "accepted", "seen", "drifts", "contacts"),
    *("retunes", "faults", "internal_errors", "last_error", "orphans", "paused", "pinned"),
    *("commanded", "stamps", "began"),
)
_SWITCH = ("name", "context", "t", "mass", "accepted", "newest")
_SCHEDULE = ("rows", "last_search", "last_drift", "novel", "back_off")
_CONTEXT = ("number", "name", "seconds", "versions", "declared_mass")
_BLOCKS = ("rows", "clock", "labels")
_NOISE = ("rowwise", "slow", "widths", "seconds", "weight")
_CHANGE = (
    *("columns", "scale", "times", "shares", "onset", "expected", "trend", "reversible", "weight"),
    *("channel", "size", "std", "centre", "geometry", "delta"),
)
_HABITS = ("is_input", "low", "high", "step", "bend")


def from_model(model: Model | None) -> Record | None:
    return model_file.to_record(model) if model else None


def to_model(record: Record | None, like: Model | None = None) -> Model | None:
    return model_file.from_record(Model, record, like) if record else None


def from_layout(layout: Layout) -> Record:
    return {
        "inputs": [*map(model_file.channel_record, layout.inputs)],
        "outputs": [*map(model_file.channel_record, layout.outputs)],
        "pipeline": model_file.pipeline_record(layout.pipeline),
        "unknown": layout.unknown,
        "servo": layout.servo,
    }


def to_layout(record: Record) -> Layout:
    inputs, outputs = (
        tuple(map(model_file.channel_from, record[s])) for s in ("inputs", "outputs")
    )
    if "pipeline" not in record:  # format 1
        return Layout(inputs, outputs)
    pipeline = model_file.pipeline_from(record["pipeline"], len(inputs))
    unknown = tuple(map(tuple, record["unknown"]))
    return Layout(inputs, outputs, pipeline, unknown, servo=record.get("servo", False))


def from_memory(memory: Memory) -> Record:
    serving, knowledge, ranges = memory.serving, memory.knowledge, memory.ranges
    counters, owed = memory.counters, memory.schedule.owed
    # Only a pinned model differs from the mapping's in more than its numbers and its variance.
    shared = serving and knowledge.model and serving.heads is knowledge.model.heads
    return {
        "contexts": [_from_context(context, knowledge) for context in knowledge.contexts],
        "changes": [
            _fields(change, _CHANGE) | {"number": number, "cause": change.cause.value}
            for number, change in knowledge.changes.items()
        ],
        **_fields(knowledge, ("clock", "entered")),
        "noise": _fields(knowledge.noise, _NOISE),
        **_fields(counters, _COUNTERS),
        "dropped": +counters.dropped,
        "switches": [_fields(switch, _SWITCH) for switch in counters.switches],
        "late": counters.late and _fields(counters.late, _SWITCH),
        "schedule": _fields(memory.schedule, _SCHEDULE) | {"owed": owed and owed.value},
        "serving": serving and _fields(serving, ("version", "revision", "noise")),
        "pinned_model": None if shared else from_model(serving),
        "rolled_back_to": memory.rolled_back_to,
        "troubles": {trouble.value: channels for trouble, channels in memory.troubles.items()},
        "frozen_at": memory.frozen_at,
        **_fields(memory.pipeline, ("delays", "dead", "held")),
        "ranges": ranges and [ranges.low, ranges.high, ranges.jitter, ranges.count],
        "unjudged": np.vstack(memory.unjudged),
        "stream": memory.stream,
        "stamping": memory.stamping,
        "screen": _from_screen(memory.screen),
        "inbox": np.vstack([memory.screen.rows[:0], *memory.inbox]),
    }


def to_memory(record: Record, layout: Layout, history: Sequence[Record] = ()) -> Memory:
    record = upgraded(record, layout, history)
    knowledge, schedule = _to_knowledge(record, layout), record["schedule"]
    dead = tuple((a, b) for a, b in record["dead"] if a in layout.pipeline.derive)
    mended = dataclasses.replace(layout.pipeline, dead=dead, held=record["held"])
    serving = to_model(record["pinned_model"])
    if record["serving"] and knowledge.model:
        serving = dataclasses.replace(serving or knowledge.model, **record["serving"])
    return Memory(
        knowledge,
        Counters(
            **{key: record[key] for key in _COUNTERS},
            dropped=Counter(record["dropped"]),
            switches=tuple(Switch(**own) for own in record["switches"]),
            late=record["late"] and Switch(**record["late"]),
        ),
        Schedule(**schedule | {"owed": schedule["owed"] and Reason(schedule["owed"])}),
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
        record.get("stamping"),
    )


def _fields(value: object, keys: tuple[str, ...]) -> Record:
    return {key: getattr(value, key) for key in keys}


def _from_screen(screen: Screen) -> Record:
    habits = screen.habits and _fields(screen.habits, _HABITS)
    return _fields(screen, ("rows", "marks", "last", "broken")) | {"habits": habits}


def _to_screen(record: Record) -> Screen:
    if habits := record["habits"]:
        habits = Habits(
            **{key: habits[key] for key in _HABITS} | {"is_input": habits["is_input"] > 0}
        )
    return Screen(**record | {"habits": habits})


def _from_context(context: Context, knowledge: Knowledge) -> Record:
    """The serving context's model is the mapping's."""
    model = knowledge.model if context is knowledge.current else context.model
    return (
        _fields(context, _CONTEXT)
        | {"blocks": _fields(knowledge.archive.of(context.number), _BLOCKS)}
        | {"changes": sorted(context.changes), "model": from_model(model)}
    )


def _to_knowledge(record: Record, layout: Layout) -> Knowledge:
    archive, contexts = Archive(layout), []
    for own in record["contexts"]:
        rows, clock, labels = (own["blocks"][key] for key in _BLOCKS)
        archive.parts[own["number"]] = (Blocks(rows, clock, labels.astype(int)),)
        fields: Record = {key: own[key] for key in _CONTEXT} | {"versions": tuple(own["versions"])}
        contexts.append(
            Context(**fields, changes=frozenset(own["changes"]), model=to_model(own["model"]))
        )
    changes = {own["number"]: _to_change(own) for own in record["changes"]}
    knowledge = Knowledge(archive, tuple(contexts), changes, noise=Noise(**record["noise"]))
    knowledge.clock, knowledge.entered = record["clock"], record["entered"]
    if model := contexts[-1].model:
        knowledge.use(model, fitted=True)
    knowledge.changes = changes  # whose δ are for that very model
    return knowledge


def _to_change(record: Record) -> Change:
    given = {key: record[key] for key in _CHANGE if key in record}
    fields: Record = {key: tuple(own) if type(own) is list else own for key, own in given.items()}
    return Change(Cause(record["cause"]), **fields)
