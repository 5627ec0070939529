"""Opens any recording."""

from __future__ import annotations

import contextlib
import dataclasses
import re
from pathlib import Path

from evokm_node.errors import EvokmError
from evokm_node.files.text import read_text
from evokm_node.recordings import (
    bag_files,
    bags,
    containers,
    dumper,
    echo,
    joints,
    libsvm,
    side_by_side,
    tables,
    trees,
)
from evokm_node.recordings.recording import MAX_BYTES, Options, Recording, Signals

WIDE = 5  # times as many columns as rows, from which a table may have its channels in rows


def read(path: Path, options: Options | None = None) -> Recording:
    options = options or Options()
    if len(paths := side_by_side.members(path)) > 1:
        alone = dataclasses.replace(options, time=None, rate=None)
        return side_by_side.join([read(own, alone) for own in paths], paths, options)
    recording = _open(path, options)
    table, is_table = recording.parts[0], recording.format.startswith("table")
    if is_table and options.transpose:
        recording.parts, recording.unclear = [_transposed(table)], {}
    elif len(recording.parts) == 1 and len(table.names) >= WIDE * len(table) > WIDE:
        shape = f"it has {len(table)} rows of {len(table.names)} columns"
        recording.notes.append(f"{shape}: if its channels are in rows, give --transpose")
    recording.find_time(options.time, options.rate)
    if is_table:
        joints.match_by_name(recording)
    return recording


def _transposed(table: Signals) -> Signals:
    named = len([*filter(None, table.text.get(0, ()))]) == len(table)
    return Signals(table.text[0] if named else [""] * len(table), table.values[:, named:].T)


def _open(path: Path, options: Options) -> Recording:
    suffix = path.suffix.lower()
    folder = path.parent if path.name in ("data.log", "info.log") else path
    if (folder / "data.log").is_file() and (folder / "info.log").is_file():
        return dumper.read_dumper(folder)
    if path.stat().st_size < 1024 and path.is_file() and b"git-lfs" in path.read_bytes()[:60]:
        raise EvokmError(f"{path} is a Git LFS pointer, not the data: run `git lfs pull`")
    if (
        path.name.lower().endswith((".bag", ".bag.active", ".db3", ".mcap", ".zstd"))
        or (path / "metadata.yaml").is_file()
        or (path.is_dir() and bag_files.stored(path))
    ):
        return bags.read_bag(path, options)
    if path.is_dir():
        logs = sorted(str(log.parent) for log in path.glob("*/data.log"))
        hint = f"; name one of {', '.join(logs)}" if logs else "; join its files as in a.csv+b.csv"
        raise EvokmError(f"{path} is a folder, but no yarpdatadumper log or ROS 2 bag{hint}")
    if suffix in containers.SUFFIXES:
        return trees.read_tree(str(path), suffix[1:], containers.load(path), options)
    if suffix in containers.WORKBOOKS:
        return tables.read_table(str(path), containers.load(path, options.sheet), options)
    if suffix == ".zip":
        raise EvokmError(f"cannot read {suffix} files: unpack {path}")
    if tables.LONGEST < path.stat().st_size <= MAX_BYTES and suffix != ".gz":
        with open(path, encoding="utf-8-sig") as file, contextlib.suppress(UnicodeError):
            if whole := tables.read_regular(path, "".join(file.readlines(tables.HEAD)), options):
                return whole
    text = read_text(path, MAX_BYTES)
    if re.match(r"# Created by Octave", text) and text.count("\n# name:") > 1:
        raise EvokmError(f"{path} is in Octave's text format: save it with the option -v7")
    if libsvm.is_libsvm(text):
        return libsvm.read_libsvm(str(path), text)
    text, notes = echo.without_losses(text)
    reading = echo.read_echo if echo.is_echo(text) else tables.read_table
    recording = reading(str(path), text, options)
    recording.notes += notes
    return recording
