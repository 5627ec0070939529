"""A recording in memory, whatever file it came from, and how its columns are named."""

from __future__ import annotations

import difflib
import fnmatch
import re
from dataclasses import dataclass, field

import numpy as np

from evokm_node.arrays import Array
from evokm_node.errors import EvokmError

MAX_BYTES = 2 << 30
MAX_CELLS = 200_000_000
_TIME_NAMES = ("t", "time", "timestamp", "stamp", "__time", "time_s", "time (s)", "time [s]")


@dataclass(frozen=True)
class Options:
    """The flags that settle what a file leaves open."""

    delimiter: str | None = None
    decimal: str | None = None
    header: str | None = None  # "yes" or "no"
    time: str | None = None
    topic: str | None = None


@dataclass
class Recording:
    source: str
    format: str
    names: list[str]  # empty where a column has none
    values: Array  # (rows, columns); NaN where a cell is missing or is no number
    lines: Array | None = None  # (rows,): where each row is in a text file
    time: Array | None = None  # (rows,), in seconds
    text: dict[int, list[str]] = field(default_factory=dict)  # cells that are no number, or ""
    broken: dict[int, str] = field(default_factory=dict)  # rows that cannot be trusted, and why
    unclear: dict[int, str] = field(default_factory=dict)  # columns that need a flag, and why
    notes: list[str] = field(default_factory=list)
    time_column: int | None = None

    def __len__(self) -> int:
        return len(self.values)

    def place(self, row: int) -> str:
        return f"row {row + 1}" if self.lines is None else f"line {self.lines[row]}"

    def title(self, column: int) -> str:
        return f"column {column + 1}" + (f" ({self.names[column]})" if self.names[column] else "")

    def columns(self, spec: str) -> list[int]:
        """The columns for names, numbers from 1, ranges and patterns, separated by commas."""
        if "," in spec and spec.strip() in self.names:
            return [self.names.index(spec.strip())]
        chosen = [column for part in spec.split(",") for column in self._find(part.strip())]
        if twice := [column for column in chosen if chosen.count(column) > 1]:
            raise EvokmError(f"{spec} names {self.title(twice[0])} twice")
        for column in chosen:
            if column in self.unclear:
                raise EvokmError(f"{self.source}: {self.title(column)} {self.unclear[column]}")
        return chosen

    def _find(self, part: str) -> list[int]:
        count = len(self.names)
        if span := re.fullmatch(r"(\d{1,9})(?:\s*[-–]\s*(\d{1,9}))?", part):
            first, last = int(span[1]), int(span[2] or span[1])
            if not 1 <= first <= last <= count:
                raise EvokmError(
                    f"{self.source} has columns 1 to {count}, so {part} is not a range in it; "
                    "`evokm inspect` shows how it was read"
                )
            return list(range(first - 1, last))
        folded, key = [_fold(name) for name in self.names], _fold(part)
        bare = [re.sub(r"\s*[\[(][^\d].*[\])]$", "", name) for name in folded]  # without units
        joined = [name.replace(" ", "_") for name in bare]
        for names, wanted in ((self.names, part), (folded, key), (bare, key), (joined, key)):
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
            return found
        if not any(self.names):
            raise EvokmError(f"{self.source} has no header, so give numbers instead of {part!r}")
        close = difflib.get_close_matches(part, self.names, 1)
        known = ", ".join(self.names[:20]) + (", …" if count > 20 else "")
        hint = f"did you mean {close[0]}?" if close else f"its columns are {known}"
        raise EvokmError(f"{self.source} has no column called {part!r}; {hint}")

    def find_time(self, spec: str | None) -> None:
        """Take the stamps from the column `spec`, or from one whose name says so."""
        named = [column for column, name in enumerate(self.names) if _fold(name) in _TIME_NAMES]
        if spec is None and (self.time is not None or not named):
            return
        column = self.columns(spec)[0] if spec else named[0]
        stamps = self.values[:, column]
        if column in self.text and np.isnan(stamps).mean() > 0.5:
            stamps = np.array([_date(cell) for cell in self.text[column]])
        if np.isnan(stamps).all():
            if spec:
                raise EvokmError(
                    f"{self.source}: {self.title(column)} holds no numbers or ISO dates"
                )
            return
        self.time_column = column
        size = np.nanmedian(np.abs(stamps))  # Unix time gives its unit away
        self.time = stamps / (
            1e9 if size > 1e17 else 1e6 if size > 1e14 else 1e3 if size > 1e11 else 1
        )


def _fold(name: str) -> str:
    return " ".join(name.casefold().split())


def _date(cell: str) -> float:
    found = re.match(r"\d{4}-\d\d-\d\d(?:[T ]\d\d:\d\d(?::\d\d(?:[.,]\d{1,6})?)?)?", cell)
    try:
        moment = np.datetime64(found[0].replace(",", "."), "us") if found else None
    except ValueError:
        return np.nan
    return np.nan if moment is None else float(moment.astype(np.int64)) / 1e6
