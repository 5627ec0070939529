"""Text tables: CSV and its relatives, `rostopic echo -p` and PlotJuggler."""

from __future__ import annotations

import re

import numpy as np

from evokm_node.errors import EvokmError
from evokm_node.recordings import cells
from evokm_node.recordings.dialect import COMMENT, NAMES, Dialect, Line, sniff, split
from evokm_node.recordings.recording import Options, Recording

_EMPTY = re.compile(r'[\s,;|"\ufeff]*|[-=_+|:\s]{5,}')
_SUMMARY = re.compile(r'[\s,;|"]*((grand |sub)?totals?|sum|summe|mean|average)\b', re.I)


def read_table(source: str, text: str, options: Options) -> Recording:
    lines, comments = _lines(text)
    if lines and (said := re.fullmatch(r'"?sep=(.)"?', lines[0][1].strip("\n "))):  # Excel's hint
        options = Options(**vars(options) | {"delimiter": options.delimiter or said[1]})
        del lines[0]
    if not lines:
        raise EvokmError(f"{source} holds no rows")
    dialect = sniff(lines, comments, options)
    body = [line for line in lines if line[0] >= dialect.start and line[1] != dialect.header]
    notes = []
    if (titles := sum(line[0] < dialect.start and line[1] != dialect.header for line in lines)) > 0:
        notes.append(f"skipped {titles} lines above the data, which begins at line {dialect.start}")
    while len(body) > 2 and _is_footer(body[-1][1], body[0][1], dialect):
        notes.append(f"skipped line {body.pop()[0]}, a footer")
    if not body or not (
        body[1:] or any(map(cells.is_number, split(body[0][1], dialect.delimiter)))
    ):
        raise EvokmError(f"{source} holds a header but no rows")
    recording = Recording(
        source,
        f"table split by {NAMES.get(dialect.delimiter, repr(dialect.delimiter))}",
        dialect.names,
        np.empty(0),
        np.array([number for number, _ in body]),
        notes=notes,
    )
    try:  # most files are nothing but numbers
        if options.decimal == ",":
            raise ValueError
        mark = None if dialect.delimiter == " " else dialect.delimiter
        recording.values = np.loadtxt((t for _, t in body), delimiter=mark, comments=None, ndmin=2)
        if recording.values.shape[1] != dialect.width:
            raise ValueError
    except ValueError:
        _parse(recording, body, dialect, options)
    return recording


def _lines(text: str) -> tuple[list[Line], list[Line]]:
    """The lines with content, and the comments. A quoted cell may span a few lines."""
    lines: list[Line] = []
    comments: list[Line] = []
    raw, number = text.replace("\ufeff", "").split("\n"), 0
    while number < len(raw):
        line, number = raw[number], number + 1
        if COMMENT.match(line):
            comments.append((number, line))
        elif not _EMPTY.fullmatch(line):
            rest = raw[number : number + 5] if line.count('"') % 2 else []
            opens = rest and re.search(r'(^|[,;\t|])"[^"]*(""[^"]*)*$', line)
            more = next(
                (i + 1 for i, other in enumerate(rest) if opens and other.count('"') % 2), 0
            )
            lines.append((number, " ".join([line, *rest[:more]])))
            number += more
    return lines, comments


def _is_footer(text: str, first: str, dialect: Dialect) -> bool:
    if _SUMMARY.match(text) and not _SUMMARY.match(first):
        return True
    row = split(text, dialect.delimiter)
    return not any(map(cells.is_number, row)) and sum(map(bool, row)) <= dialect.width / 2


def _parse(recording: Recording, body: list[Line], dialect: Dialect, options: Options) -> None:
    width = dialect.width
    rows = [split(re.sub(r"\s+#\s.*$", "", text), dialect.delimiter) for _, text in body]
    # A column that is empty at times may be left off a row's end.
    optional = width
    while optional > 1 and any(len(row) >= optional and not row[optional - 1] for row in rows):
        optional -= 1
    named = max((place + 1 for place, name in enumerate(dialect.names) if name), default=0)
    for index, row in enumerate(rows):
        last = index == len(rows) - 1
        filled = last and len(row) < width and any(any(other[len(row) :]) for other in rows[-9:])
        if len(row) < optional or any(row[width:]) or filled:
            cut = last and len(row) < width
            recording.broken[index] = "is cut short" if cut else f"does not have {width} columns"
            row = []
        rows[index] = row[:width] + [""] * (width - len(row))
    columns = list(zip(*rows, strict=True))
    while len(columns) > max(1, named) and not any(columns[-1]):
        columns.pop()
    del recording.names[len(columns) :]
    marks = [cells.decimal_marks(set(column)) for column in columns]
    overall = set().union(*marks)
    recording.values = np.empty((len(rows), len(columns)))
    for place, (column, own) in enumerate(zip(columns, marks, strict=True)):
        evidence = {options.decimal} if options.decimal else own if len(own) == 1 else overall
        doubtful = next((c for c in column if "," in c and cells.is_number(c)), None)
        if doubtful and len(evidence) != 1:
            recording.unclear[place] = (
                f"has numbers such as {doubtful} ({recording.place(column.index(doubtful))}) whose "
                "decimal mark is unclear: give --decimal , or --decimal ."
            )
        values = cells.numbers(column, "," if evidence == {","} else ".")
        recording.values[:, place] = values
        words = [
            c if v != v and not cells.is_missing(c) else ""
            for c, v in zip(column, values, strict=True)
        ]
        if any(words):
            recording.text[place] = words
    if "," in overall or options.decimal == ",":
        recording.format += ", with decimal commas"
