"""The watcher's figures, for Prometheus. configs/alerts.yml has rules that use them."""

from __future__ import annotations

import math
from collections.abc import Iterator

from prometheus_client import CollectorRegistry, generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from evokm_node.node.status_text import CONDITIONS
from evokm_ports.wire import Message

# The metric, its help, its key in a mapping's figures, and the label of a figure's parts.
_METRICS = (
    ("condition", "1 for the condition that the mapping is in", "conditions", "condition"),
    ("idle_seconds", "Time since the last training row", "idle", ""),
    ("model_version", "Version of the serving model", "version", ""),
    ("model_revision", "Updates since its promotion", "revision", ""),
    ("busy", "Whether a job is due or running", "busy", ""),
    ("window_rows", "Rows in the window", "rows", ""),
    ("contexts", "Contexts that are remembered", "contexts", ""),
    ("nmse", "Error on the newest rows before they were learned", "nmse", ""),
    ("rms_error", "That error for each output, in its own units", "rms_error", "output"),
    ("accuracy", "A kinematic chain's expected rms error at new poses", "accuracy", "output"),
    ("latency_seconds", "Median round trip of the monitor's own predictions", "latency", ""),
    ("predictions_total", "Requests for predictions, without the monitors' own", "asked", ""),
    ("rows_accepted_total", "Training rows accepted", "accepted", ""),
    ("rows_rejected_total", "Training rows rejected", "rejected", "reason"),
    ("rows_dropped_total", "Accepted rows that were not learned", "dropped", "reason"),
    ("messages_lost_total", "Gaps in the streams that it follows", "lost", ""),
    ("drifts_total", "Changes of the mapping", "drifts", ""),
    ("contacts_total", "Unexplained errors that ended by themselves", "contacts", ""),
    ("retunes_total", "Searches finished", "retunes", ""),
    ("faults_total", "Sensor faults", "faults", ""),
    ("coverage", "Share of the limits that the model knows", "coverage", ""),
)
_WHAT = ("cause", "channel")
# The diagnosis: the metric, its help, its list in `_diagnosis`, its key there, and its labels.
_FINDINGS = (
    ("context", "Number of the serving context", "context", "context", ("name",)),
    ("payload_kilograms", "Counted from the body as it was first learned", "payload", "mass", ()),
    ("payload_std_kilograms", "Standard deviation of the payload", "payload", "std", ()),
    ("change_size", "Total of each change that holds now", "changes", "size", _WHAT),
    ("change_size_std", "Standard deviation of its size", "changes", "size_std", _WHAT),
    (
        "change_timestamp_seconds",
        "When the last drift of its kind came",
        "drift",
        "t",
        (*_WHAT, "reason"),
    ),
    ("contact_force_newtons", "Force of the newest contact", "contact", "force", ()),
    ("wear_size", "Sum of the slow changes", "wear", "size", _WHAT),
    ("wear_per_hour", "Their newest trend", "wear", "trend", _WHAT),
    ("channel_faulty", "1 while its readings are bad", "faulty", "on", ("channel", "reason")),
)


def _diagnosis(status: Message) -> dict[str, list[Message]]:
    latest, faulty = status["latest"], status.get("faulty", {})
    return {
        "context": [{"context": status["context"] or None, "name": status.get("context_name")}],
        "payload": [status.get("payload") or {}],
        "drift": [{"cause": "unknown"} | own for own in latest if own["event"] == "drift"],
        "changes": status.get("changes", []),
        "contact": [{"force": math.hypot(*own["force"])} for own in latest if "force" in own],
        "wear": [own for own in status.get("wear", ()) if own["cause"] != "unknown"],
        "faulty": [{"on": 1, "channel": c, "reason": why} for why in faulty for c in faulty[why]],
    }


class _Snapshot(Collector):
    def __init__(self, state: Message) -> None:
        self._up = not state["down_since"]
        self._mappings = {
            name: own | {"conditions": {words: words == own["condition"] for words in CONDITIONS}}
            for name, own in state["mappings"].items()
        }

    def collect(self) -> Iterator[Metric]:
        yield GaugeMetricFamily("evokm_up", "Whether the node answers", self._up)
        for metric, text, key, label in _METRICS if self._up else ():
            kind = CounterMetricFamily if metric.endswith("_total") else GaugeMetricFamily
            family = kind(f"evokm_{metric}", text, labels=["mapping", label][: 1 + bool(label)])
            for name, figures in self._mappings.items():
                if (value := figures.get(key)) is not None:
                    for part, number in value.items() if label else [("", value)]:
                        family.add_metric([name, part], number)
            yield family
        diagnoses = {name: _diagnosis(figures) for name, figures in self._mappings.items()}
        for metric, text, part, key, labels in _FINDINGS if self._up else ():
            family = GaugeMetricFamily(f"evokm_{metric}", text, labels=["mapping", *labels])
            for name, diagnosis in diagnoses.items():
                for own in (own for own in diagnosis[part] if own.get(key) is not None):
                    family.add_metric([name, *(own.get(k) or "" for k in labels)], own[key])
            yield family


def render(state: Message) -> bytes:
    registry = CollectorRegistry()
    registry.register(_Snapshot(state))
    return generate_latest(registry)
