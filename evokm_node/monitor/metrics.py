"""Prometheus' text format."""

from __future__ import annotations

import json

from evokm_ports.wire import Message

# The metric, its help, and its key in a mapping's status or in the watcher's figures.
_METRICS = (
    ("model_version", "Version of the serving model", "version"),
    ("model_revision", "Updates since its promotion", "revision"),
    ("busy", "Whether a job is due or running", "busy"),
    ("window_rows", "Rows in the window", "rows"),
    ("nmse", "Error on the newest rows before they were learned", "nmse"),
    ("latency_seconds", "Median round trip of the monitor's own predictions", "latency"),
    ("rows_accepted_total", "Training rows accepted", "accepted"),
    ("rows_rejected_total", "Training rows rejected", "rejected"),
    ("rows_dropped_total", "Accepted rows that were not learned", "dropped"),
    ("messages_lost_total", "Gaps in the streams that it follows", "lost"),
    ("drifts_total", "Changes of the mapping", "drifts"),
    ("contacts_total", "Unexplained errors that ended by themselves", "contacts"),
    ("retunes_total", "Searches finished", "retunes"),
    ("faults_total", "Sensor faults", "faults"),
)


def render(state: Message) -> str:
    lines = ["# HELP evokm_up Whether the node answers", "# TYPE evokm_up gauge"]
    lines.append(f"evokm_up {int(not state['problem'])}")
    for metric, text, key in _METRICS:
        lines.append(f"# HELP evokm_{metric} {text}")
        lines.append(f"# TYPE evokm_{metric} {'counter' if metric.endswith('_total') else 'gauge'}")
        for name, mapping in {} if state["problem"] else state["mappings"].items():
            value = (mapping | mapping["status"]).get(key)
            for reason, number in value.items() if isinstance(value, dict) else [(None, value)]:
                labels = {"mapping": name} | ({"reason": reason} if reason else {})
                spelt = ",".join(
                    f"{k}={json.dumps(v, ensure_ascii=False)}" for k, v in labels.items()
                )
                if number is not None:
                    lines.append(f"evokm_{metric}{{{spelt}}} {float(number)}")
    return "\n".join(lines) + "\n"
