"""Reads recordings as the reading flags say."""

from __future__ import annotations

import dataclasses
from argparse import Namespace
from pathlib import Path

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
    found = samples(recording(args, path), args.inputs, args.outputs, other, args.keep_wild)
    for remark in found.report():
        note(f"{path}: {remark}")
    return found
