"""`evokm replay`: each batch is predicted, then sent, so the reported error is honest."""

from __future__ import annotations

import time
from argparse import Namespace
from collections import Counter
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from evokm_node.arrays import Array
from evokm_node.cli import data, remote
from evokm_node.cli.output import note, print_json, print_table, progress_bar, say
from evokm_node.client import Client
from evokm_node.errors import EvokmError
from evokm_node.features import servo
from evokm_node.features.pipeline import NO_PIPELINE, Pipeline
from evokm_node.machines.coding import Channel, errors
from evokm_node.machines.model_file import pipeline_from
from evokm_node.recordings.samples import Samples
from evokm_ports import PortError
from evokm_ports.wire import Message

AHEAD = 1000  # rows by which a timed replay may outrun the node


def run(args: Namespace) -> None:
    recordings = data.all_rows(args, args.data)
    reports = []
    with remote.client(args) as client:
        for path, rows in zip(args.data, recordings, strict=True):
            before = Counter[str](client.status()["dropped"])
            with progress_bar(path.name) as show:
                report = _replay(client, rows, args, show)
            if dropped := Counter[str](client.settle()["dropped"]) - before:
                reasons = ", ".join(f"{reason} {count}" for reason, count in dropped.items())
                note(f"{path}: the node accepted these rows, but did not learn them: {reasons}")
            reports.append({"file": str(path), **report, "dropped": dropped.total()})
        status = client.settle()
    figures = {
        key: status.get(key) for key in ("version", "drifts", "retunes", "faults", "contacts")
    }
    if args.json:
        print_json(reports[-1] | figures | {"files": reports})
    else:
        print_table([list(reports[0]), *(list(report.values()) for report in reports)])
        say(", ".join(f"{key} {value}" for key, value in figures.items()))


def _replay(
    client: Client, rows: Samples, args: Namespace, show: Callable[[int, int, str], None]
) -> dict[str, Any]:
    status = client.status()
    x = rows.x[:, _order(rows.inputs, rows.header, status, "inputs")]
    y = rows.labelled()[:, _order(rows.outputs, rows.header, status, "outputs")]
    learned = servo.deflections(x, y) if status.get("servo") else y
    due, inputs = _timetable(rows, args), _Inputs(rows, x, status, args.rate)
    began, at, predicted, measured = time.monotonic(), 0, [], []
    earlier, replies, warned = client.flush(), [], False
    while at < len(x):
        end = at + args.batch
        if due is None:
            status = client.settle()
        else:
            time.sleep(max(0.0, began + due[at] - time.monotonic()))
            end = min(end, max(at + 1, int(np.searchsorted(due, time.monotonic() - began))))
        try:
            asked = inputs.as_for(client.status() if due is not None and inputs.timed else status)[
                at:end
            ]
            whole = np.isfinite(asked).all(1)
            predicted += client.predict(asked[whole]).y
            measured += learned[at:end][whole].tolist()
        except PortError as error:
            if error.code != "no_model":
                raise
        batch = x[at:end], y[at:end], None if inputs.t is None else inputs.t[at:end]
        if due is None or not at:  # the first reply says at once if the node takes no rows
            replies.append(reply := client.train(*batch))
        elif (reply := client.train(*batch, wait=False))["waiting"] > AHEAD:
            client.flush()
        if reply["rejected"] and not warned:
            warned = True
            note(f"the node rejects rows: {reply.get('first_flaw') or reply.get('reasons')}")
        at = end
        show(min(at, len(x)), len(x), "")
    replies.append(client.flush())
    counts = {k: sum(own[k] for own in replies) - earlier[k] for k in ("accepted", "rejected")}
    if not counts["accepted"]:
        raise EvokmError(f"the node rejected all {len(x)} rows")
    error_of = _error(predicted, measured, client.status()) if predicted else None
    return {"rows": len(x), **counts, "predicted": len(predicted), "nmse": error_of}


class _Inputs:
    """What `predict:io` takes for a recording: its inputs through the mapping's pipeline."""

    def __init__(self, rows: Samples, x: Array, status: Message, rate: float | None) -> None:
        self._x, self._periods = x, [status["periods"].get(name) for name in status["inputs"]]
        self._pipeline, self._inputs = NO_PIPELINE, x
        pipeline = self._of(status)
        self.t, self.timed = rows.t, pipeline.timed
        if self.t is None and self.timed and not pipeline.rate:
            assert rows.source is not None
            data.require_stamps(self.timed, rate, Path(rows.source.source))
            self.t = np.arange(len(x)) / (rate or 1.0)

    def as_for(self, status: Message) -> Array:
        """The delays may change as the node finds them."""
        if (pipeline := self._of(status)) != self._pipeline:
            self._pipeline, self._inputs = pipeline, pipeline(self.t, self._x, self._periods)[0]
        return self._inputs

    @staticmethod
    def _of(status: Message) -> Pipeline:
        return pipeline_from(status["pipeline"], len(status["inputs"] + status["derived"]))


def _order(ours: list[str], header: list[str], status: Message, side: str) -> list[int]:
    theirs = status[side]
    if len(ours) != len(theirs):
        raise EvokmError(
            f"the mapping has {len(theirs)} {side} ({', '.join(theirs)}), not {len(ours)}"
        )
    if sorted(ours) == sorted(theirs):
        return [ours.index(name) for name in theirs]
    if warning := data.misplaced(ours, theirs, header):
        if set(ours) & {*status["inputs"], *status["outputs"]}:  # surely a slip, and it would teach
            raise EvokmError(f"not {warning}: choose those with --{side}")
        note(f"warning: {warning}")
    return [*range(len(ours))]


def _timetable(rows: Samples, args: Namespace) -> Array | None:
    """Seconds after the start at which each row is due; None for as fast as the node goes."""
    if args.rate:
        return np.asarray(np.arange(len(rows.x)) / args.rate)
    if not args.realtime:
        return None
    if rows.t is None:
        raise EvokmError("--realtime needs stamps: name their column with --time, or give --rate")
    return np.append(0, np.maximum(np.diff(rows.t), 0).cumsum())


def _error(predicted: list[Any], measured: list[Any], status: Message) -> float:
    pairs = zip(np.array(predicted, object).T, np.array(measured, object).T, strict=True)
    each = [
        (ours != theirs).mean()
        if name in status["classes"]
        else errors(
            [Channel(name, status["periods"].get(name))],
            *(c.astype(float)[:, None] for c in (ours, theirs)),
        )[0]
        for name, (ours, theirs) in zip(status["outputs"], pairs, strict=True)
    ]
    return float(np.mean(each))
