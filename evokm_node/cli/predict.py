"""`evokm predict`: the thesis' lssvm-predict."""

from __future__ import annotations

import csv
import sys
from argparse import Namespace

import numpy as np

from evokm_node.cli import data
from evokm_node.cli.output import note, progress_bar
from evokm_node.errors import EvokmError
from evokm_node.machines.lssvm import CHUNK
from evokm_node.machines.model import Model
from evokm_node.recordings.samples import interpolated, side


def run(args: Namespace) -> None:
    model, recording = Model.load(args.model), data.recording(args, args.data)
    wanted, names = model.inputs.names, model.outputs.names
    if not args.inputs and not any(recording.names):
        raise EvokmError(f"{args.data} has no header: say which columns are inputs with --inputs")
    inputs = interpolated(side(recording, args.inputs or ",".join(wanted), "x"))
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
    writer = csv.writer(sys.stdout, lineterminator="\n")
    writer.writerow([*names, *(f"{name}_std" for name in names), "novel"])
    with progress_bar("predicting") as show, np.errstate(all="ignore"):
        for at in range(0, len(x), CHUNK):
            rows = x[at : at + CHUNK]
            sound = np.asarray(np.isfinite(rows).all(1))
            answer = model.answer(rows[sound])
            parts = model.outputs.present(answer.y), answer.std.tolist(), answer.novel.tolist()
            lines = ([*y, *std, int(novel)] for y, std, novel in zip(*parts, strict=True))
            writer.writerows(next(lines) if ok else ["nan"] * (2 * len(names) + 1) for ok in sound)
            show(at + len(rows), len(x), "")
    if inputs.faults:
        row = min(inputs.faults)
        first = f"the first, at {recording.place(row)}: {inputs.faults[row]}"
        note(f"{len(inputs.faults)} of {len(x)} rows are nan; {first}")
