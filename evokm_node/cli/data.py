"""Reads recordings as the reading flags say."""

from __future__ import annotations

import dataclasses
from argparse import Namespace
from pathlib import Path
from typing import Any

import numpy as np

from evokm_node.cli.output import note
from evokm_node.errors import EvokmError
from evokm_node.features.pipeline import KEYS, KINDS
from evokm_node.recordings import reader
from evokm_node.recordings.recording import Options, Recording
from evokm_node.recordings.samples import Samples, samples


def recording(args: Namespace, path: Path, **changes: str | None) -> Recording:
    delimiter = {"tab": "\t", "\\t": "\t", "space": " "}.get(args.delimiter, args.delimiter)
    if delimiter is not None and len(delimiter) != 1:
        raise EvokmError(f"--delimiter is one character, tab or space, not {delimiter!r}")
    options = Options(delimiter, args.decimal, args.header, args.time, args.topic)
    found = reader.read(path, dataclasses.replace(options, **changes))
    if found.time is None and (rate := getattr(args, "rate", None)) and args.run != "replay:run":
        found.time = np.arange(len(found)) / rate
    for remark in found.notes:
        note(f"{found.source}: {remark}")
    return found


def rows(args: Namespace, path: Path, targets: Path | None = None) -> Samples:
    other = None
    if targets or args.target_topic:
        other = recording(args, targets or path, topic=args.target_topic or args.topic)
    source = recording(args, path)
    if args.offset:
        if other is None or other.time is None or source.time is None:
            raise EvokmError("--offset needs --targets or --target-topic, and stamps on both sides")
        start = float(np.nanmin(source.time) - np.nanmin(other.time))
        other.time = other.time + (start if args.offset == "auto" else args.offset)
        if args.offset == "auto":
            note(f"{other.source}: added {start:.6g} s to its stamps, so that both start together")
    found = samples(source, args.inputs, args.outputs, other, args.keep_wild)
    found.header = source.names + (other.names if other else [])
    found.source = source
    remarks = found.report()
    if still := [name for name, y in zip(found.outputs, found.y.T, strict=True) if not np.ptp(y)]:
        remarks.append(f"there is nothing to learn in {', '.join(still)}, which never changes")
    if source.time_column in source.columns(args.inputs):
        remarks.append("the time is among the inputs, so no later row will look familiar")
    for remark in remarks:
        note(f"{path}: {remark}")
    return found


def features(args: Namespace, rows: Samples | None) -> dict[str, Any]:
    """The pipeline's settings, with the recording's columns as numbers among the inputs."""
    settings = {key: getattr(args, key) for key in KEYS if getattr(args, key)}
    for kind in KINDS.keys() & settings.keys():
        flag = "--" + kind.replace("_", "-")
        if rows is None or rows.source is None:
            raise EvokmError(f"{flag} names columns of a recording: set {kind} in the file instead")
        inputs, chosen = rows.source.columns(args.inputs), rows.source.columns(settings[kind])
        if strays := [column for column in chosen if column not in inputs]:
            raise EvokmError(
                f"{flag} names {rows.source.title(strays[0])}, which is not in --inputs"
            )
        settings[kind] = [inputs.index(column) + 1 for column in chosen]
    return settings


def require_stamps(setting: str | None, stamps: object, path: Path) -> None:
    if setting and stamps is None:
        raise EvokmError(
            f"{setting} needs stamps, and {path} has none: name their column with --time, "
            "or give the rate of the rows with --rate"
        )


def misplaced(chosen: list[str], wanted: list[str], header: list[str]) -> str | None:
    """A warning, if the recording has columns of the wanted names and others were chosen."""
    if set(chosen) != set(wanted) and set(wanted) <= set(header):
        return f"taking {', '.join(chosen)} for {', '.join(wanted)}, which the recording has too"
    return None
