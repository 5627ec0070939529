"""The learner's values as records, for the state folder and for the worker's pipe."""

from __future__ import annotations

import dataclasses
from collections import Counter
from typing import Any

from evokm_node.archive import Record
from evokm_node.learning.drift import Alarm, Habits
from evokm_node.learning.jobs import Job, Outcome, Prior
from evokm_node.learning.rows import Layout
from evokm_node.learning.schedule import Schedule
from evokm_node.learning.state import Snapshot, State
from evokm_node.machines import model_file
from evokm_node.machines.model import Model
from evokm_node.tuning.settings import Tuning


def _model(model: Model | None) -> Record | None:
    return model_file.to_record(model) if model else None


def _to_model(record: Record | None, like: Model | None = None) -> Model | None:
    return model_file.from_record(record, like) if record else None


def _prior(prior: Prior | None) -> Record | None:
    return {"model": _model(prior.model), "anchors": prior.anchors} if prior else None


def _to_prior(record: Record | None) -> Prior | None:
    return Prior(model_file.from_record(record["model"]), record["anchors"]) if record else None


def from_layout(layout: Layout) -> Record:
    return dataclasses.asdict(layout) | {"pipeline": model_file.pipeline_record(layout.pipeline)}


def to_layout(record: Record) -> Layout:
    inputs, outputs = (
        tuple(map(model_file.channel_from, record[s])) for s in ("inputs", "outputs")
    )
    if "pipeline" not in record:  # format 1
        return Layout(inputs, outputs)
    pipeline = model_file.pipeline_from(record["pipeline"], len(inputs))
    return Layout(inputs, outputs, pipeline, tuple(map(tuple, record["unknown"])))


def from_snapshot(snapshot: Snapshot) -> Record:
    state = snapshot.state
    return vars(snapshot) | {
        "model": _model(snapshot.model),
        "reference": _model(snapshot.reference),
        "state": vars(state)
        | {
            "schedule": vars(state.schedule),
            "prior": _prior(state.prior),
            "habits": vars(state.habits) if state.habits else None,
            "frozen": list(state.frozen.items()),
        },
    }


def to_snapshot(record: Record) -> Snapshot:
    state, model = record["state"], _to_model(record["model"])
    fields: Record = {
        "schedule": Schedule(**state["schedule"]),
        "prior": _to_prior(state["prior"]),
        "habits": Habits(**state["habits"]) if state["habits"] else None,
        "frozen": dict(state["frozen"]),
        "dropped": Counter(state["dropped"]),
    }
    models: Record = {
        "delays": tuple(record.get("delays", ())),
        "model": model,
        "reference": _to_model(record["reference"], model),
    }
    restored: Any = State(**(state | fields))
    return Snapshot(**(record | models | {"state": restored}))


def from_job(job: Job) -> Record:
    return vars(job) | {
        "layout": from_layout(job.layout),
        "tuning": vars(job.tuning),
        "serving": _model(job.serving),
        "prior": _prior(job.prior),
    }


def to_job(record: Record) -> Job:
    fields: Record = {
        "layout": to_layout(record["layout"]),
        "tuning": Tuning(**record["tuning"]),
        "serving": _to_model(record["serving"]),
        "prior": _to_prior(record["prior"]),
    }
    return Job(**(record | fields))


def from_outcome(outcome: Outcome) -> Record:
    return vars(outcome) | {
        "model": _model(outcome.model),
        "habits": vars(outcome.habits),
        "change": outcome.change and vars(outcome.change),
    }


def to_outcome(record: Record) -> Outcome:
    fields: Record = {
        "model": _to_model(record["model"]),
        "habits": Habits(**record["habits"]),
        "change": record["change"] and Alarm(**record["change"]),
    }
    return Outcome(**(record | fields))
