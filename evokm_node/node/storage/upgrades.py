"""Turns a learner's checkpoint of an earlier format into one of the next (docs/formats.md)."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from evokm_node.body.tool import Tool
from evokm_node.files.archive import Record
from evokm_node.learning.adoption import rows_of
from evokm_node.learning.archive import INHERITED
from evokm_node.learning.changes import RIGID
from evokm_node.learning.constants import MEMORY, USUAL_INTERVAL
from evokm_node.learning.diagnosis.noise import Noise
from evokm_node.learning.naming import DECLARED
from evokm_node.learning.readings.habits import Habits
from evokm_node.learning.readings.rest import Ranges
from evokm_node.learning.readings.screen import Mark
from evokm_node.learning.rows import NUMBER, TIME, VALUES, Layout, intervals
from evokm_node.learning.versions import VERSIONS
from evokm_node.machines import model_file
from evokm_node.machines.model import Model
from evokm_node.tuning.tuner import SAMPLE

_COUNTS = (
    *("last_version", "accepted", "drifts", "contacts", "retunes", "faults", "paused", "pinned"),
    *("dropped", "rolled_back_to"),
)


def upgraded(record: Record, layout: Layout, history: Sequence[Record]) -> Record:
    record = record if "contexts" in record else _from_format_1(record)
    record = record if "screen" in record else _from_format_2(record, layout, history)
    return record if "changes" in record else _from_format_3(record, layout)


def _from_format_3(old: Record, layout: Layout) -> Record:
    """Each context had its own rows and model, in which its changes were no parameters any more.

    So a context is taken to differ from the first one by its payload, and by a change of unknown
    cause unless only payloads lie between the two.
    """
    serving, by_number = old["contexts"][-1], {own["number"]: own for own in old["contexts"]}
    changes, contexts, clock, unjudged = list[Record](), [], 0.0, old["unjudged"]

    def add(change: Record, times: list[float], shares: list[float]) -> int:
        fields = {
            "cause": "unknown",
            "columns": [],
            "scale": 1.0,
            "onset": [-1, None],
            "expected": [0.0, 1.0],
        }
        changes.append(
            fields | change | {"number": len(changes) + 1, "times": times, "shares": shares}
        )
        return len(changes)

    def only_loaded(context: Record, depth: int = 0) -> bool:
        parent, cause = by_number.get(context["parent"]), (context["change"] or {}).get("cause")
        if context["number"] == min(by_number):
            return True
        loaded = cause == "payload" and not context["earlier"] and depth < len(by_number)
        return bool(loaded and parent and only_loaded(parent, depth + 1))

    worn = [add(own | {"columns": _columns(own, layout)}, [0.0], [1.0]) for own in serving["wear"]]
    for context in old["contexts"]:
        rows, model, start = context["rows"], None, clock + 1
        if context["online"]:
            model = model_file.from_record(Model, context["online"][0])
            next_row = context["online"][1]
            if context is serving:  # its model had yet to learn these
                waiting = rows[:, NUMBER] >= next_row
                rows, unjudged = rows[~waiting], np.vstack([rows[waiting], unjudged])
            if len(rows) < SAMPLE and (
                len(context["heritage"][0]) or context["parent"] or not len(rows)
            ):
                rows = np.vstack([rows_of(model, SAMPLE - len(rows)), rows])
        steps = np.where(
            rows[:, NUMBER] == INHERITED, USUAL_INTERVAL, intervals(rows[:, TIME], np.nan)
        )
        clock, own = start + steps.sum(), [*worn]
        profile = [start, start, clock + 0.5, clock + 0.5], [0.0, 1.0, 1.0, 0.0]
        times, shares = (part[: 2 if context is serving else 4] for part in profile)
        if model and (tools := Tool.all_of(model)) and context["number"] != min(by_number):
            load = {"geometry": tools[0].geometry, "columns": [0], "scale": RIGID} | context[
                "payload"
            ]
            own.append(add(load | {"expected": [load["size"], DECLARED]}, times, shares))
        if not only_loaded(context):
            own.append(add({}, times, shares))
        contexts.append(
            {
                key: context.get(key)
                for key in ("number", "name", "seconds", "versions", "declared_mass")
            }
            | {"changes": own, "model": context["online"] and context["online"][0]}
            | {"blocks": {"rows": rows, "clock": start + steps.cumsum(), "labels": 0 * steps}}
        )
    stamps, schedule = serving["rows"][:, TIME].tolist() or [np.nan], serving["schedule"]
    noise = {key: own for key, own in serving["noise"].items() if key != "proven"}
    optional = {"dead": (), "held": 0.0, "internal_errors": 0, "last_error": None, "late": None}
    optional |= {"switches": (), "stamps": stamps[-3:], "began": min(stamps)}
    owed = "drift" if schedule["owed"] == "fault" else schedule["owed"]
    return optional | old | {
        "contexts": contexts, "changes": changes, "clock": clock, "entered": clock, "noise": noise,
        "commanded": old.get("bound", False), "unjudged": unjudged,
        "schedule": {key: schedule[key] for key in ("rows", "last_search", "novel")}
        | {"last_drift": None, "back_off": {}, "owed": owed},
    }  # fmt: skip


def _columns(change: Record, layout: Layout) -> list[int]:
    side = layout.inputs if change["cause"] == "input_offset" else layout.outputs
    names = [
        channel.name
        for channel in side
        for _ in range(1 if side is layout.inputs else channel.width)
    ]
    return [names.index(change["channel"])] if change["channel"] in names else []


def _from_rules(old: Record) -> Record:
    """A context of format 2 names no cause. A correction that it was owed becomes a search."""
    widths, schedule = old["online"][2] if old["online"] else np.ones(1), old["schedule"]
    noise = vars(Noise.of(len(widths), min(old["noise"][2], MEMORY / 3))) | {"widths": widths}
    return old | {
        "schedule": schedule
        | {"owed": schedule["owed"] or ("drift" if schedule["correction"] else None)},
        "noise": noise,
        "change": None,
        "payload": {"cause": "payload", "size": 0.0, "std": 0.0},
        "wear": [],
        "heritage": [()],
    }


def _from_format_2(old: Record, layout: Layout, history: Sequence[Record]) -> Record:
    """It knew only the channels' ranges, and only its history says whose each version is."""
    *extremes, held, _ = old["far"]
    width, habits = len(layout.places), None
    values = old["contexts"][-1]["rows"][-500:, VALUES][:, layout.places]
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
        _from_rules(own)
        | {
            "versions": [n for n, owner in owners.items() if owner == own["number"]][-VERSIONS:],
        }
        for own in old["contexts"]
    ]
    screen = {"rows": held, "marks": marks, "last": last, "broken": broken}
    screen["habits"] = habits and vars(habits)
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
        "schedule": schedule | {
            "rows": schedule["rows"] + len(old["again"]),
            "correction": schedule["changed"],
            "owed": schedule["owed"] or None,
        },
        "online": model and [model, next_row, np.ones(columns)],
        "noise": [np.ones((2, columns)), np.ones(columns), MEMORY * state["mature"]],
    }  # fmt: skip
    low, high = (None, None) if old["range"] is None else old["range"]
    ranges = Ranges.of(rows[:, VALUES]) if len(rows) else None
    return {key: state.get(key, 0) for key in _COUNTS} | {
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
