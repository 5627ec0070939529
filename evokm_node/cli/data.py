"""Reads recordings as the reading flags say."""

from __future__ import annotations

import dataclasses
import itertools
import shlex
from argparse import Namespace
from pathlib import Path
from typing import Any

import numpy as np

from evokm_node.arrays import Array
from evokm_node.cli.output import note, progress_bar
from evokm_node.errors import EvokmError
from evokm_node.features import servo
from evokm_node.features.pipeline import KEYS, KINDS
from evokm_node.machines.model import Model
from evokm_node.recordings import reader
from evokm_node.recordings.recording import ColumnError, Options, Recording
from evokm_node.recordings.samples import Samples, samples
from evokm_node.recordings.side_by_side import members, shortened
from evokm_node.tuning.fitness.folds import stretches


def recording(args: Namespace, path: Path, **changes: Any) -> Recording:
    delimiter = {"tab": "\t", "\\t": "\t", "space": " "}.get(args.delimiter, args.delimiter)
    if delimiter is not None and len(delimiter) != 1:
        raise EvokmError(f"--delimiter is one character, tab or space, not {delimiter!r}")
    rate = (
        None if args.run == "live.replay:run" else getattr(args, "rate", None)
    )  # there it is a pace
    given = args.decimal, args.header, args.time, args.topic, args.sheet, rate
    with progress_bar(f"reading {path.name}") as show:
        options = Options(
            delimiter,
            *given,
            args.transpose,
            args.trials,
            args.publisher,
            args.msg,
            lambda *at: show(100 * at[0] // at[1], 100, ""),
        )
        found = reader.read(path, dataclasses.replace(options, **changes))
    for remark in found.notes:
        note(f"{found.source}: {remark}")
    return found


def rows(args: Namespace, path: Path, targets: Path | None = None) -> Samples:
    other = None
    if targets or args.target_topic:
        other = recording(args, targets or path, topic=args.target_topic or args.topic)
    source = recording(args, path)
    if args.offset:
        timed = [[p for p in own.parts if p.time is not None] for own in (source, other) if own]
        if other is None or not all(timed):
            raise EvokmError("--offset needs --targets or --target-topic, and stamps on both sides")
        ours, theirs = (min(np.nanmin(np.asarray(p.time)) for p in parts) for parts in timed)
        start = float(ours - theirs)
        for part in timed[1]:
            part.time = np.asarray(part.time) + (start if args.offset == "auto" else args.offset)
        if args.offset == "auto":
            note(f"{other.source}: added {start:.6g} s to its stamps, so that both start together")
    found = samples(source, args.inputs, args.outputs, other, args.keep_wild)
    found.header = source.names + (other.names if other else [])
    found.source = source
    remarks = found.report()
    if still := [name for name, y in zip(found.outputs, found.y.T, strict=True) if not np.ptp(y)]:
        remarks.append(f"there is nothing to learn in {', '.join(still)}, which never changes")
    if set(source.time_columns) & set(source.columns(args.inputs)):
        remarks.append("the time is among the inputs, so no later row will look familiar")
    for remark in remarks:
        note(f"{shortened(members(path))}: {remark}")
    return found


def all_rows(args: Namespace, paths: list[Path]) -> list[Samples]:
    if args.targets and len(args.targets) != len(paths):
        raise EvokmError(f"give --targets once for each of the {len(paths)} recordings")
    pairs = [*itertools.zip_longest(paths, args.targets)]
    try:
        first = rows(args, *pairs[0])
    except ColumnError as error:
        if len(paths) == 1:
            raise
        joined = shlex.quote("+".join(map(str, paths)))
        raise EvokmError(
            f"{error}. Files that hold a signal each are joined so: {joined}"
        ) from None
    return [first, *(rows(args, *pair) for pair in pairs[1:])]


def features(args: Namespace, source: Recording | None) -> dict[str, Any]:
    """The pipeline's settings, with the recording's columns as numbers among the inputs."""
    settings = {key: getattr(args, key) for key in KEYS if getattr(args, key)}
    for kind in KINDS.keys() & settings.keys():
        flag = "--" + kind.replace("_", "-")
        if source is None:
            raise EvokmError(f"{flag} names columns of a recording: set {kind} in the file instead")
        inputs = source.columns(args.inputs)
        chosen = source.columns(settings[kind], order=inputs)
        if strays := [column for column in chosen if column not in inputs]:
            raise EvokmError(f"{flag} names {source.title(strays[0])}, which is not in --inputs")
        settings[kind] = [inputs.index(column) + 1 for column in chosen]
    stamps = [part.time for part in source.parts if part.time is not None] if source else []
    if args.servo and stamps and args.goal_hold is None:
        settings["goal_hold"] = float(f"{np.nanmedian(np.diff(stamps[0])):.3g}")
    if args.servo and source and not settings.keys() & KINDS.keys():
        return servo.settings(len(source.columns(args.inputs))) | settings
    return settings


def deflected(rows: Samples) -> None:
    """Replaces a servo's goals by what it learns."""
    if len(rows.outputs) > len(rows.inputs) or any(rows.words):
        raise EvokmError("--servo needs the goals as outputs, and their positions as first inputs")
    rows.y = servo.deflections(rows.x, rows.y)


def by_trial(model: Model, x: Array, t: Array | None, trial: Array | None) -> Array:
    """The model's inputs, of which none is derived across a seam."""
    return np.vstack(
        [model.features(x[own], None if t is None else t[own]) for own in stretches(trial, len(x))]
    )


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
