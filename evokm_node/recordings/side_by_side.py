"""Files that hold a signal each, as one table: `q.csv+dq.csv+tau.csv`."""

from __future__ import annotations

import contextlib
import itertools
import os
from collections import Counter
from pathlib import Path

import numpy as np

from evokm_node.arrays import Array
from evokm_node.errors import EvokmError
from evokm_node.recordings import stamps, stems
from evokm_node.recordings.recording import ColumnError, Options, Recording, Signals, check_cells

Piece = tuple[str, Signals]  # a file's name, and columns of it that share their rows


def members(path: Path) -> list[Path]:
    """The files that `path` joins with +. A name that exists is not split."""
    words, found = str(path).split("+"), list[str]()
    while words:
        names = [os.path.expanduser("+".join(words[:n])) for n in range(len(words), 0, -1)]
        found.append(next(filter(os.path.exists, names), names[-1]))
        del words[: len(words) - names.index(found[-1])]
    return [*map(Path, found)] if all(found) and any(map(os.path.exists, found)) else [path]


def shortened(paths: list[Path]) -> str:
    """For messages, which would otherwise be mostly paths."""
    return f"{paths[0]}+…" if paths[1:] else str(paths[0])


def join(files: list[Recording], paths: list[Path], options: Options) -> Recording:
    """Columns count on from file to file, but only the first file's stamps are among them."""
    told = options.time and [file for file in files if _take_stamps(file, options.time)]
    guessed = [] if options.time else _guess_stamps(files)
    pieces = [
        (str(path), part) for path, file in zip(paths, files, strict=True) for part in file.parts
    ]
    whole = Recording(shortened(paths), f"{len(files)} files side by side", [])
    whole.notes = [f"{Path(file.source).name}: {remark}" for file in files for remark in file.notes]
    if guessed:
        names = ", ".join(Path(file.source).name for file in guessed)
        whole.notes.append(f"took the stamps from column 1 of {names}; --time names another")
    table = _table(pieces, whole)
    whole.parts = [table.picked(_name_columns(whole, table, files, paths))]
    whole.find_time(None if told else options.time, options.rate)
    return whole


def _take_stamps(file: Recording, spec: str) -> bool:
    """Whether the file has the column `spec`, and stamps in it."""
    with contextlib.suppress(ColumnError):
        if (time := file.seconds(columns := file.columns(spec))) is not None and stamps.rise(time):
            file.stamp(columns, time)
            return True
    return False


def _guess_stamps(files: list[Recording]) -> list[Recording]:
    """A first column without a name holds stamps if it rises, and either is alone in its file,
    or repeats another file's, or all files have stamps of the same period.
    """
    rising = dict[int, Array]()
    for place, file in enumerate(files):
        name, time = file.names[0], file.seconds([0])
        if file.parts[0].time is None and name in ("", "0") and time is not None:
            counts = (np.diff(time[np.isfinite(time)]) == 1).all()  # an index of the rows
            rising |= {place: time} if stamps.rise(time) and not counts else {}
    clocks = [rising.get(place, file.parts[0].time) for place, file in enumerate(files)]
    if any(own is None for own in clocks) or _apart([own for own in clocks if own is not None]):
        rising = {
            place: time
            for place, time in rising.items()
            if len(files[place].names) == 1
            or sum(own is not None and _agree(time, own) for own in clocks) > 1
        }
    for place, time in rising.items():
        files[place].stamp([0], time)
    return [files[place] for place in rising]


def _apart(clocks: list[Array]) -> bool:
    return bool(max(map(np.nanmin, clocks)) > min(map(np.nanmax, clocks)))


def _table(pieces: list[Piece], whole: Recording) -> Signals:
    """All of the pieces' columns. A cell is NaN where its file has no row."""
    clocks = [_clock(pieces, place, whole.source) for place in range(len(pieces))]
    longest = max(clocks, key=len)
    if all(_agree(clock.time, longest.time) for clock in clocks):
        rows = [np.arange(len(clock)) for clock in clocks]
        table = Signals([], np.empty(0), longest.time, longest.trial, longest.lines)
        table.trial = next((p.trial for _, p in pieces if _is_split(p, len(longest))), None)
        count = len(longest)
        if any(len(part) < count for _, part in pieces):
            whole.notes.append(f"the files' counts of rows differ: {_sizes(pieces)}")
    else:
        table, rows = _interleaved(pieces, clocks, whole)
        count, whole.interleaved = len(np.asarray(table.time)), True
    width = sum(len(part.names) for _, part in pieces)
    check_cells(whole.source, count * width)
    table.values = np.full((count, width), np.nan)
    for (name, part), own in zip(pieces, rows, strict=True):
        first, placed = len(table.names), own >= 0
        table.names += part.names
        table.values[own[placed], first : len(table.names)] = part.values[placed]
        for column, words in part.text.items():
            said = dict(zip(own.tolist(), words, strict=True))
            table.text[first + column] = [said.get(row, "") for row in range(count)]
        for row, why in part.broken.items():
            if whole.interleaved and placed[row]:  # it must not spoil the other files' samples
                table.values[own[row], first : len(table.names)] = np.nan
            elif placed[row]:
                table.broken[row] = f"{why} in {Path(name).name}"
    return table


def _is_split(part: Signals, rows: int) -> bool:
    return part.trial is not None and len(part) == rows


def _clock(pieces: list[Piece], place: int, source: str) -> Signals:
    """The piece itself if it has stamps, or else the nearest before it that has its rows."""
    part = pieces[place][1]
    others = [own for _, own in pieces[place::-1] + pieces[place:]]
    stamped = [own for own in others if own.time is not None]
    if found := [own for own in stamped or [pieces[0][1]] if len(own) == len(part)]:
        return found[0]
    raise EvokmError(
        f"{source}: without stamps, only equal counts of rows pair; {_sizes(pieces)}. "
        "If each has stamps, name their column with --time"
    )


def _sizes(pieces: list[Piece]) -> str:
    return ", ".join(f"{Path(name).name} has {len(own)}" for name, own in pieces)


def _agree(a: Array | None, b: Array | None) -> bool:
    """Whether the stamps are the same as far as both go, as when one logger wrote them."""
    return a is None or b is None or not (np.abs(a[: len(b)] - b[: len(a)]) > 0).any()


def _interleaved(
    pieces: list[Piece], clocks: list[Signals], whole: Recording
) -> tuple[Signals, list[Array]]:
    """A row for each stamp that any piece has, and where each piece's rows go; -1 for nowhere."""
    times = [np.asarray(clock.time) for clock in clocks]
    if _apart(times):
        spans = (
            f"{Path(name).name} runs from {np.nanmin(t):.10g} to {np.nanmax(t):.10g} s"
            for (name, _), t in zip(pieces, times, strict=True)
        )
        raise EvokmError(f"{whole.source}: the files have no time in common; {', '.join(spans)}")
    keys = []
    for (name, _), clock, time in zip(pieces, clocks, times, strict=True):
        trial = np.zeros(len(time)) if clock.trial is None else clock.trial
        late = sum((t < np.fmax.accumulate(t)).sum() for t in _by_trial(time, trial))
        if late > len(time) / 10:
            raise EvokmError(f"{name}: its stamps run back, so it cannot be paired by time")
        keys.append(np.column_stack([trial, time]))
    every = np.vstack(keys)
    known, places = np.isfinite(every[:, 1]), np.full(len(every), -1)
    moments, places[known] = np.unique(every[known], axis=0, return_inverse=True)
    rows = np.split(places, np.cumsum([*map(len, keys)])[:-1])
    for (name, _), own in zip(pieces, rows, strict=True):
        if lost := len(own) - len(np.unique(own[own >= 0])):
            whole.notes.append(f"{name}: left out {lost} rows whose stamp is missing or repeated")
    trial = moments[:, 0].astype(int)
    return Signals([], np.empty(0), moments[:, 1], trial if trial.any() else None), rows


def _by_trial(time: Array, trial: Array) -> list[Array]:
    return np.split(time, np.flatnonzero(np.diff(trial)) + 1)


def _name_columns(
    whole: Recording, table: Signals, files: list[Recording], paths: list[Path]
) -> list[int]:
    """Names the table's columns after their files where need be, and returns those that count."""
    own = [[c for c in range(len(f.names)) if c not in f.time_columns] for f in files]
    said = [[name or f.aliases.get(c, "") for c, name in enumerate(f.names)] for f in files]
    seen = Counter(name for n, names in enumerate(said) for name in {names[c] for c in own[n]})
    labels = stems.labels(paths, [len(columns) for columns in own])
    starts, kept = [0, *itertools.accumulate(len(file.names) for file in files)], list[int]()
    for n, file in enumerate(files):
        shared, timed = any(seen[said[n][c]] > 1 for c in own[n] if said[n][c]), whole.time_columns
        for column, name in enumerate(said[n]):
            if column in own[n]:
                inner = name or (str(own[n].index(column) + 1) if own[n][1:] else "")
                whole.aliases[len(kept)] = f"{stems.stem(paths[n])}.{inner}".rstrip(".")
                name = f"{labels[n]}.{inner}".rstrip(".") if shared or not name else name
            elif timed:
                continue
            else:
                whole.time_columns = [*whole.time_columns, len(kept)]
                name = name or ("t" if column == file.time_columns[0] else "t_ns")
            if column in file.unclear:
                whole.unclear[len(kept)] = file.unclear[column]
            table.names[starts[n] + column] = name
            kept.append(starts[n] + column)
    return kept
