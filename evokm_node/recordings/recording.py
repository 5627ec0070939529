"""A recording in memory, from whatever file: named signals, with stamps if they have any."""

from __future__ import annotations

import contextlib
import difflib
import fnmatch
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from evokm_node.arrays import Array
from evokm_node.errors import EvokmError
from evokm_node.recordings import stamps

MAX_BYTES = 2 << 30
MAX_CELLS = 200_000_000
MAX_DEPTH = 32
_TRIAL_NAMES = ("trial", "episode", "episode_index")


class ColumnError(EvokmError):
    """The recording lacks the columns that were asked for."""


@dataclass(frozen=True)
class Options:
    """The flags that settle what a file leaves open."""

    delimiter: str | None = None
    decimal: str | None = None
    header: str | None = None  # "yes" or "no"
    time: str | None = None
    topic: str | None = None
    sheet: str | None = None
    rate: float | None = None
    transpose: bool = False
    trials: bool = False
    publisher: int | None = None
    msg: Sequence[Path] = ()
    progress: Callable[[int, int], None] = lambda done, total: None


@dataclass
class Signals:
    """Columns that share their rows."""

    names: list[str]  # empty where a column has none
    values: Array  # (rows, columns); NaN where a cell is missing or is no number
    time: Array | None = None  # (rows,), in seconds
    trial: Array | None = None  # (rows,): a number that changes at each seam
    lines: Array | None = None  # (rows,): where each row is in a text file
    text: dict[int, list[str]] = field(default_factory=dict)  # cells that are no number, or ""
    broken: dict[int, str] = field(default_factory=dict)  # rows that cannot be trusted, and why

    def __len__(self) -> int:
        return len(self.values)

    def place(self, row: int) -> str:
        return f"row {row + 1}" if self.lines is None else f"line {self.lines[row]}"

    def picked(self, columns: Sequence[int]) -> Signals:
        text = {place: self.text[c] for place, c in enumerate(columns) if c in self.text}
        rows = self.time, self.trial, self.lines
        return Signals(
            [self.names[c] for c in columns], self.values[:, [*columns]], *rows, text, self.broken
        )


def check_cells(source: str, cells: float) -> None:
    if cells > MAX_CELLS:
        raise EvokmError(f"{source} holds more than the limit of {MAX_CELLS} values")


@dataclass
class Recording:
    """Its columns are numbered through all of its parts."""

    source: str
    format: str
    parts: list[Signals]
    notes: list[str] = field(default_factory=list)
    unclear: dict[int, str] = field(default_factory=dict)  # columns that need a flag, and why
    aliases: dict[int, str] = field(default_factory=dict)  # second names
    time_columns: list[int] = field(default_factory=list)
    interleaved: bool = False  # its columns are on several clocks, in one table

    def __len__(self) -> int:
        return max(map(len, self.parts))

    @property
    def names(self) -> list[str]:
        return [name for part in self.parts for name in part.names]

    def take(self, columns: Sequence[int]) -> Signals:
        """These columns in one table. Those on other clocks have rows of their own in it."""
        homes = [(n, c) for n, part in enumerate(self.parts) for c in range(len(part.names))]
        used = {n: self.parts[n] for n in sorted({homes[column][0] for column in columns})}
        first, *others = used.values()
        if not others:
            return first.picked([homes[column][1] for column in columns])
        stamped = [part.time for part in used.values() if part.time is not None]
        time: Array | None
        trial: Array | None
        if len(stamped) == len(used):
            lengths = np.cumsum([0, *map(len, used.values())])
            trials = [np.zeros(len(p), int) if p.trial is None else p.trial for p in used.values()]
            time, trial, starts = np.concatenate(stamped), np.concatenate(trials), lengths[:-1]
        elif all(len(part) == len(first) for part in others):
            time, trial, starts = next(iter(stamped), None), first.trial, np.zeros(len(used), int)
        else:
            sizes = ", ".join(f"{part.names[0]} has {len(part)}" for part in used.values())
            raise EvokmError(
                f"{self.source}: without stamps, only equal counts of rows pair; {sizes}"
            )
        rows = len(first) if time is None else len(time)
        check_cells(self.source, rows * len(columns))
        names = self.names
        table = Signals(
            [names[c] for c in columns], np.full((rows, len(columns)), np.nan), time, trial
        )
        for place, (n, own) in enumerate(homes[column] for column in columns):
            part, start = used[n], starts[[*used].index(n)]
            table.values[start : start + len(part), place] = part.values[:, own]
            if own in part.text:
                table.text[place] = ([""] * start + part.text[own] + [""] * rows)[:rows]
        return table

    def title(self, column: int) -> str:
        return f"column {column + 1}" + (f" ({self.names[column]})" if self.names[column] else "")

    def columns(self, spec: str, order: Sequence[int] = ()) -> list[int]:
        """The columns for names, numbers from 1, ranges and patterns, separated by commas.

        Where one of those stands for several columns, they come in `order`.
        """
        if "," in spec and spec.strip() in self.names:
            return [self.names.index(spec.strip())]
        rank = {column: place for place, column in enumerate(order)}
        chosen = [
            column
            for part in spec.split(",")
            for column in sorted(self._find(part.strip()), key=lambda own: rank.get(own, 0))
        ]
        if twice := [column for column in chosen if chosen.count(column) > 1]:
            raise EvokmError(f"{spec} names {self.title(twice[0])} twice")
        for column in chosen:
            if column in self.unclear:
                raise EvokmError(f"{self.source}: {self.title(column)} {self.unclear[column]}")
        return chosen

    def _find(self, part: str) -> list[int]:
        try:
            return self._match(part, self.names)
        except EvokmError:
            if not self.aliases:
                raise
            with contextlib.suppress(EvokmError):
                return self._match(part, [self.aliases.get(c, "") for c in range(len(self.names))])
            raise

    def _match(self, part: str, known: list[str]) -> list[int]:
        count = len(known)
        if span := re.fullmatch(r"(\d{1,9})(?:\s*[-–]\s*(\d{1,9}))?", part):
            first, last = int(span[1]), int(span[2] or span[1])
            if not 1 <= first <= last <= count:
                raise ColumnError(
                    f"{self.source} has columns 1 to {count}, so {part} is not a range in it; "
                    "`evokm inspect` shows how it was read"
                )
            return list(range(first - 1, last))
        folded, key = [_fold(name) for name in known], _fold(part)
        bare = [re.sub(r"\s*[\[(][^\d].*[\])]$", "", name) for name in folded]  # without units
        joined = [name.replace(" ", "_") for name in bare]
        for names, wanted in ((known, part), (folded, key), (bare, key), (joined, key)):
            found = [column for column, name in enumerate(names) if name == wanted and part]
            if len(found) > 1:
                places = " and ".join(str(column + 1) for column in found)
                raise EvokmError(f"{self.source}: {part} names columns {places}; give a number")
            if found:
                return found
        pattern = key.replace("[", "[[]")
        patterns = (pattern, pattern + "[./[]*")  # a pattern, or an array's or a field's name
        found = [
            c for c, n in enumerate(folded) if any(fnmatch.fnmatchcase(n, p) for p in patterns)
        ]
        if found and part:
            return _without_stamps(found, known) if "*" not in part else found
        # A field's name without the path to it, if only one path has it.
        inner = {
            c: re.match(rf"(.*[./]){re.escape(key)}($|[./\[])", n) for c, n in enumerate(folded)
        }
        if part and len({own[1] for own in inner.values() if own}) == 1:
            return _without_stamps([column for column, own in inner.items() if own], known)
        if not any(known):
            raise ColumnError(f"{self.source} has no header, so give numbers instead of {part!r}")
        close = difflib.get_close_matches(part, known, 1)
        listed = ", ".join(known[:20]) + (", …" if count > 20 else "")
        hint = f"did you mean {close[0]}?" if close else f"its columns are {listed}"
        raise ColumnError(f"{self.source} has no column called {part!r}; {hint}")

    def find_time(self, spec: str | None, rate: float | None = None) -> None:
        """Take the stamps from the columns `spec`, from those so named, or from a rate."""
        if spec:
            columns = self.columns(spec)
            if len(columns) > 2:
                raise EvokmError("--time takes one column, or those of seconds and nanoseconds")
            if (time := self.seconds(columns)) is None:
                raise EvokmError(
                    f"{self.source}: {self.title(columns[0])} holds no numbers or times"
                )
            self.stamp(columns, time)
        first = 0
        for part in self.parts:
            if part.time is None:
                self._own_time(part, first)
            self._check_rate(part, rate)
            named = [c for c, name in enumerate(part.names) if _fold(name) in _TRIAL_NAMES]
            if part.trial is None and named:
                self._own_trials(part, named[0])
            first += len(part.names)

    def _check_rate(self, part: Signals, rate: float | None) -> None:
        """A given rate holds. Stamps that agree with it stay, since they also show the gaps."""
        steps = np.empty(0) if part.time is None else np.diff(part.time[np.isfinite(part.time)])
        if len(steps) and (self.parts[1:] or np.isfinite(part.values[:1000]).mean() <= 0.5):
            return  # several streams, each with a rate of its own
        coarse = (steps == 0).sum() > 0.8 * len(steps)
        if rate and not (len(steps) and 0.8 < np.median(steps) * rate < 1.25):
            self.notes += ["its stamps disagree with --rate, which holds"] * bool(len(steps))
            part.time = np.arange(len(part)) / rate
        elif coarse:
            self.notes.append("most rows share their stamp with others: --rate stamps them anew")
        elif not rate and len(steps) > 9 and (steps == 1).mean() > 0.99:
            self.notes.append("its clock may only count the rows: if so, give --rate")

    def seconds(self, columns: list[int]) -> Array | None:
        """The times in one column, or in those of seconds and nanoseconds, if they hold any."""
        table = self.take(columns)
        first, name = table.values[:, 0], table.names[0]
        if len(columns) == 2:
            time = first + table.values[:, 1] / 1e9
        elif 0 in table.text and np.isnan(first).mean() > 0.5:
            time = stamps.written(table.text[0])
        elif stamps.is_rostopic(self.names, name, first):
            time = first / 1e9
        else:
            time = first if np.isnan(first).all() else stamps.seconds(first, name)
        return np.where(np.isfinite(time), time, np.nan) if np.isfinite(time).any() else None

    def stamp(self, columns: list[int], time: Array) -> None:
        for part in (part for part in self.parts if len(part) == len(time)):
            part.time, self.time_columns = time, columns

    def _own_time(self, part: Signals, first: int) -> None:
        columns = stamps.named(part.names)
        if not any(part.names) and (columns := stamps.unnamed(part.values, part.text)):
            which = " and ".join(str(first + column + 1) for column in columns)
            self.notes.append(f"took the stamps from column {which}; --time names another")
        columns = [first + column for column in columns]
        if columns and (time := self.seconds(columns)) is not None:
            part.time, self.time_columns = time, columns

    def _own_trials(self, part: Signals, column: int) -> None:
        labels = np.array(part.text.get(column, part.values[:, column].astype(str)))
        known = np.flatnonzero(~np.isin(labels, ["", "nan"]))
        seams = known[1:][labels[known[1:]] != labels[known[:-1]]]
        if 0 < len(seams) < len(part) / 3:
            part.trial = np.searchsorted(seams, np.arange(len(part)), "right")
            self.notes.append(f"{part.names[column]} marks {len(seams) + 1} trials")


def _without_stamps(columns: list[int], names: list[str]) -> list[int]:
    """A struct's name stands for its values."""
    return [c for c in columns if not stamps.is_time(names[c].rpartition(".")[2])] or columns


def _fold(name: str) -> str:
    return " ".join(name.casefold().split())
