"""`evokm predict`: the thesis' lssvm-predict."""

from __future__ import annotations

import sys
from argparse import Namespace
from pathlib import Path

import numpy as np

from evokm_node.arrays import Array
from evokm_node.cli import data
from evokm_node.cli.output import note, progress_bar
from evokm_node.errors import EvokmError
from evokm_node.features.pipeline import NO_PIPELINE
from evokm_node.files.text import CsvWriter
from evokm_node.machines.lssvm import CHUNK
from evokm_node.machines.model import Model
from evokm_node.recordings.recording import Signals
from evokm_node.recordings.samples import interpolated, side


def run(args: Namespace) -> None:
    model, recording = Model.load(args.model), data.recording(args, args.data)
    wanted, names = model.measured, model.outputs.names
    if not args.inputs and not any(recording.names):
        raise EvokmError(f"{args.data} has no header: say which columns are inputs with --inputs")
    exact = not args.inputs and all(recording.names.count(name) == 1 for name in wanted)
    columns = (
        [*map(recording.names.index, wanted)]
        if exact
        else recording.columns(args.inputs or ",".join(wanted))
    )
    table = recording.take(columns)
    inputs = interpolated(side(recording, columns, table, "x"), recording.interleaved)
    if len(inputs.names) != len(wanted):
        raise EvokmError(
            f"the model takes {len(wanted)} inputs ({', '.join(wanted)}), not {len(inputs.names)}"
        )
    if warning := data.misplaced(inputs.names, wanted, recording.names):
        note(f"warning: {warning}")
    x = inputs.values
    if inputs.names != wanted and sorted(inputs.names) == sorted(wanted):
        note(f"matched the inputs by name, in the model's order: {', '.join(wanted)}")
        x = x[:, [inputs.names.index(name) for name in wanted]]
    if model.pipeline != NO_PIPELINE:
        x = _features(model, x, table, args.data)
    writer = CsvWriter(sys.stdout)
    writer.write([[*names, *(f"{name}_std" for name in names), "novel"]])
    with progress_bar("predicting") as show, np.errstate(all="ignore"):
        for at in range(0, len(x), CHUNK):
            rows = x[at : at + CHUNK]
            sound = np.asarray(np.isfinite(rows).all(1))
            answer = model.answer(rows[sound])
            parts = model.outputs.present(answer.y), answer.std.tolist(), answer.novel.tolist()
            lines = ([*y, *std, int(novel)] for y, std, novel in zip(*parts, strict=True))
            writer.write(next(lines) if ok else ["nan"] * (2 * len(names) + 1) for ok in sound)
            show(at + len(rows), len(x), "")
    if lost := int((~np.isfinite(x).all(1)).sum()) - len(inputs.faults):
        note(f"{lost} of {len(x)} rows are nan: they have no stamp, or too few near theirs")
    if inputs.faults:
        row = min(inputs.faults)
        first = f"the first, at {table.place(row)}: {inputs.faults[row]}"
        note(f"{len(inputs.faults)} of {len(x)} rows are nan; {first}")


def _features(model: Model, x: Array, table: Signals, path: Path) -> Array:
    """The model's inputs for every row; NaN for those that are unusable, which no other reads."""
    pipeline, t = model.pipeline, table.time
    data.require_stamps(None if pipeline.rate else pipeline.timed, t, path)
    t = t if t is not None and pipeline.timed else pipeline.stamps(None, len(x))
    sound = np.isfinite(x).all(1) & np.isfinite(t)
    inputs = np.full((len(x), len(model.inputs.names)), np.nan)
    inputs[sound] = data.by_trial(
        model, x[sound], t[sound], None if table.trial is None else table.trial[sound]
    )
    return inputs
