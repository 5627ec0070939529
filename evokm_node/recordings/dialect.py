"""Works out how a text table is laid out: its delimiter, its width, and where its data begins."""

from __future__ import annotations

import contextlib
import csv
import re
from collections import Counter
from dataclasses import dataclass

from evokm_node.arrays import spaced
from evokm_node.recordings import cells
from evokm_node.recordings.recording import Options

Line = tuple[int, str]  # its number from 1, and its text
COMMENT = re.compile(r'\s*"?(#(?!N/A|[A-Z/0]+[!?])|%|//)+\s*')
NAMES = {"\t": "tabs", ";": "semicolons", ",": "commas", "|": "bars", " ": "spaces"}
_DATE = re.compile(r"\d{4}-\d\d-\d\d[T ][\d:.]+ ?(Z|UTC|[-+][\d:]+)?")
_UNIT = re.compile(r"[\[(].*[\])]|-|°|%|(m?s|deg|rad|[mc]?m|m?a|v|nm?|kg|hz)(/s\S{0,2})?", re.I)


@dataclass(frozen=True)
class Dialect:
    delimiter: str
    width: int
    names: list[str]
    start: int  # the line number of the first data row
    header: str | None  # its text, which joined files repeat
    worded: list[int]  # the columns that hold text
    decimal: str


def split(text: str, delimiter: str) -> list[str]:
    if delimiter == " ":
        return [cells.tidy(part.strip('"')) for part in re.findall(r'"[^"]*"|[^ \t]+', text)]
    if '"' in text:
        with contextlib.suppress(csv.Error):
            parts = next(csv.reader([text], delimiter=delimiter, skipinitialspace=True))
            return list(map(cells.tidy, parts))
    return list(map(cells.tidy, text.split(delimiter)))


def sniff(lines: list[Line], comments: list[Line], options: Options) -> Dialect:
    body = lines[len(lines) // 4 :] if len(lines) > 3 else lines  # past any titles
    sample = [body[index][1] for index in spaced(len(body), 40)]
    delimiter = options.delimiter or max(NAMES, key=lambda mark: _fit(sample, mark))
    rows = [split(text, delimiter) for text in sample]
    # Titles and footers may outnumber a short table's rows, but hold fewer numbers.
    votes = Counter[int]()
    for row in rows:
        votes[len(row)] += 1 + sum(map(cells.is_value, row))
    width = votes.most_common(1)[0][0]
    rows = [row for row in rows if len(row) == width]
    numeric = [
        sum(map(cells.is_value, column)) >= max(1, sum(not cells.is_missing(c) for c in column) / 2)
        for column in zip(*rows, strict=True)
    ]
    need = max((place + 1 for place, number in enumerate(numeric) if number), default=1)
    fewest = min(sum(map(cells.is_value, row)) for row in rows)

    def is_data(row: list[str]) -> bool:
        found = [cell for cell, number in zip(row, numeric, strict=False) if number]
        count = sum(map(cells.is_value, row))
        words = [cell for cell in found if not (cells.is_value(cell) or cells.is_missing(cell))]
        if words:  # a bad cell in the first row, rather than names among which some are numbers
            return len(row) == width and sum("." in c or "," in c for c in found) >= len(words)
        return len(row) >= need and (count > 2 or count >= max(1, min(fewest, 2)))

    first = next((i for i, (_, t) in enumerate(lines[:1000]) if is_data(split(t, delimiter))), 0)
    opening = split(lines[first][1], delimiter)
    above = [(n, t) for n, t in lines[:first] if options.header != "no"]
    remarks = [(n, _uncommented(t)) for n, t in comments if n < lines[first][0]]
    commented = options.header != "no" and _header(remarks[-3:], delimiter, width, need)
    named = commented and len(split(commented[1] or "", delimiter)) == width
    counts = not options.header and not named and _counts(opening, rows)
    if not above and (options.header == "yes" or counts):
        above, first = [lines[first]], first + 1
    start = lines[first][0] if first < len(lines) else lines[-1][0] + 1
    names, text = _header(above, delimiter, width, need) or commented or ([], None)
    if options.header == "no" and len(split(lines[0][1], delimiter)) == width:
        start = lines[0][0]
    said = [{c for c in column if not cells.is_missing(c)} for column in zip(*rows, strict=True)]
    worded = [c for c, own in enumerate(said) if own and not any(map(cells.is_number, own))]
    decimal = options.decimal or ("," if cells.decimal_marks(set().union(*said)) == {","} else ".")
    return Dialect(delimiter, width, (names + [""] * width)[:width], start, text, worded, decimal)


def _uncommented(text: str) -> str:
    """Where a spreadsheet has quoted each name, the mark is inside the first one's quotes."""
    return COMMENT.sub('"' if re.match(r'\s*"[^"]*"[,;|\s]+"', text) else "", text, 1)


def _fit(sample: list[str], delimiter: str) -> float:
    """How much of the text becomes numbers in rows of one width."""
    rows = [split(text, delimiter) for text in sample]
    width = Counter(map(len, rows)).most_common(1)[0][0]
    digits = sum(
        sum(map(str.isdigit, cell))
        for row in rows
        if len(row) == width or delimiter != " "
        for cell in row
        if cells.is_value(cell) or _DATE.fullmatch(cell)
    )
    if delimiter == " ":
        joined = (any(re.search("[,;]", c) and not cells.is_value(c) for c in row) for row in rows)
        digits //= 10 if all(joined) else 1
    # Spaces also occur inside cells, and a lone column is rare: both need a clear lead.
    return digits * (0.7 if delimiter == " " else 1.0) * (0.5 if width == 1 else 1.0)


def _counts(row: list[str], body: list[list[str]]) -> bool:
    """Whether the row only numbers the columns, as pandas writes it."""
    labels = [cell for cell in row if cell]
    counting = any(labels == [str(n + base) for n in range(len(labels))] for base in (0, 1))
    decimals = sum(not cell.lstrip("-").isdigit() for other in body for cell in other if cell)
    return counting and len(labels) > 1 and 2 * decimals > len(body) * len(labels)


def _header(
    lines: list[Line], delimiter: str, width: int, need: int
) -> tuple[list[str], str] | None:
    """Of the lines that name most columns, the last that is not a row of units."""
    fitting = []
    for _, text in lines:
        for mark in dict.fromkeys([delimiter, ",", " "]):
            names = [name.rstrip(",;") for name in split(text, mark)]
            while names and not names[-1]:
                names.pop()
            if len(names) == width - 1 and need == width and '"' in text:  # R names no row names
                names.insert(0, "")
            if need <= len(names) <= width and 2 * sum(map(bool, names)) > need:
                fitting.append((names, text))
                break
    named = [f for f in fitting if 2 * sum(bool(_UNIT.fullmatch(n)) for n in f[0]) <= len(f[0])]
    distinct = [f for f in named if len(set(f[0])) == len(f[0])]
    return (distinct or named)[-1] if named else fitting[0] if fitting else None
