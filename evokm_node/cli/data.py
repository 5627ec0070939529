"""Reads recordings as the reading flags say."""

from __future__ import annotations

import dataclasses
from argparse import Namespace
from pathlib import Path

import numpy as np

from evokm_node.cli.output import note
from evokm_node.errors import EvokmError
from evokm_node.recordings import reader
from evokm_node.recordings.recording import Options, Recording
from evokm_node.recordings.samples import Samples, samples


def recording(args: Namespace, path: Path, **changes: str | None) -> Recording:
    delimiter = {"tab": "\t", "\\t": "\t", "space": " "}.get(args.delimiter, args.delimiter)
    if delimiter is not None and len(delimiter) != 1:
        raise EvokmError(f"--delimiter is one character, tab or space, not {delimiter!r}")
    options = Options(delimiter, args.decimal, args.header, args.time, args.topic)
    found = reader.read(path, dataclasses.replace(options, **changes))
    for remark in found.notes:
        note(f"{found.source}: {remark}")
    return found


def rows(args: Namespace, path: Path, targets: Path | None = None) -> Samples:
    other = None
    if targets or args.target_topic:
        other = recording(args, targets or path, topic=args.target_topic or args.topic)
    source = recording(args, path)
    found = samples(source, args.inputs, args.outputs, other, args.keep_wild)
    found.header = source.names + (other.names if other else [])
    remarks = found.report()
    if still := [name for name, y in zip(found.outputs, found.y.T, strict=True) if not np.ptp(y)]:
        remarks.append(f"there is nothing to learn in {', '.join(still)}, which never changes")
    if source.time_column in source.columns(args.inputs):
        remarks.append("the time is among the inputs, so no later row will look familiar")
    for remark in remarks:
        note(f"{path}: {remark}")
    return found


def misplaced(chosen: list[str], wanted: list[str], header: list[str]) -> str | None:
    """A warning, if the recording has columns of the wanted names and others were chosen."""
    if set(chosen) != set(wanted) and set(wanted) <= set(header):
        return f"taking {', '.join(chosen)} for {', '.join(wanted)}, which the recording has too"
    return None
