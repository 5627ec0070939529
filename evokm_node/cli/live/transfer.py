"""`evokm export` and `evokm import`. Rows travel as CSV: t, the inputs, then the outputs."""

from __future__ import annotations

from argparse import Namespace
from collections import Counter
from pathlib import Path
from typing import Any

from evokm_node.cli import remote
from evokm_node.cli.output import note
from evokm_node.errors import EvokmError
from evokm_node.files import archive
from evokm_node.files.text import CsvWriter
from evokm_node.machines import model_file
from evokm_node.machines.model import Model
from evokm_node.node.storage.journal import read_state
from evokm_node.recordings import reader
from evokm_node.recordings.samples import samples

BATCH = 500


def export(args: Namespace) -> None:
    _require_work(args)
    if args.state:
        own = args.state / (args.mapping or "").rpartition("/")[2]
        learner = read_state(own if own.is_dir() else args.state)
        names = [c.name for c in learner.layout.measured + learner.layout.outputs]
        table = learner.rows()
        if args.rows:
            _write_rows(args.rows, names, [learner.layout.table(table, learner.labels)])
        if args.model:
            if learner.serving is None:
                raise EvokmError(f"{args.state} holds no model")
            learner.serving.save(args.model)
        return
    with remote.client(args) as client:
        if args.rows:
            status, pages = client.status(), [client.command("rows")]
            while pages[-1]["next"] is not None:
                pages.append(client.command("rows", first=pages[-1]["next"]))
            _write_rows(args.rows, status["inputs"] + status["outputs"], pages)
        if args.model:
            archive.write(args.model, client.download())


def import_(args: Namespace) -> None:
    _require_work(args)
    with remote.client(args) as client:
        if args.model:
            data = model_file.encode(Model.load(args.model))
            note(f"serving it as version {client.upload(data)}")
        if args.rows:
            status, recording = client.status(), reader.read(args.rows)
            d, p = len(status["inputs"]), len(status["outputs"])
            if recording.names[1:] != status["inputs"] + status["outputs"]:
                raise EvokmError(
                    f"{args.rows} has other columns than the mapping: `evokm replay` can pick them"
                )
            rows = samples(recording, f"2-{d + 1}", f"{d + 2}-{d + p + 1}", keep_wild=True)
            y, accepted, reasons = rows.labelled(), 0, Counter[str]()
            for part in (slice(at, at + BATCH) for at in range(0, len(y), BATCH)):
                t = None if rows.t is None else rows.t[part]
                reply = client.train(rows.x[part], y[part], t)
                accepted += reply["accepted"]
                reasons.update(reply.get("reasons", {}))
            note(f"the node accepted {accepted} of {rows.rows_read} rows")
            if reasons:
                raise EvokmError(f"it rejected rows: {dict(reasons)}")


def _require_work(args: Namespace) -> None:
    if not (args.rows or args.model):
        raise EvokmError("give --rows, --model or both")


def _write_rows(path: Path, names: list[str], pages: list[dict[str, Any]]) -> None:
    with open(path, "w", newline="", encoding="utf-8") as file:
        writer = CsvWriter(file)
        writer.write([["t", *names]])
        for page in pages:
            writer.write(
                [t, *x, *y] for t, x, y in zip(page["t"], page["x"], page["y"], strict=True)
            )
    note(f"wrote {sum(len(page['t']) for page in pages)} rows to {path}")
