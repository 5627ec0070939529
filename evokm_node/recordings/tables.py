"""Text tables: CSV and its relatives, `rostopic echo -p` and PlotJuggler."""

from __future__ import annotations

import dataclasses
import re
from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np

from evokm_node.errors import EvokmError
from evokm_node.files.text import unescaped
from evokm_node.recordings import blocks, cells
from evokm_node.recordings.dialect import COMMENT, NAMES, Dialect, Line, sniff, split
from evokm_node.recordings.recording import Options, Recording, Signals, check_cells

HEAD = 1 << 19  # characters, from which the dialect is worked out
SHORTEST, LONGEST = 1 << 13, 1 << 23  # characters in a block
_EMPTY = re.compile(r'[\s,;|"\ufeff]*|[-=_+|:\s]{5,}')
_SUMMARY = re.compile(r'[\s,;|"]*((grand |sub)?totals?|sum|summe|mean|average)\b', re.I)
_BRACKETED = re.compile(r"\s*\[+([-+\d.eEna,\s]+)\]+,?\s*")  # a row that Python has printed


def read_regular(path: Path, head: str, options: Options) -> Recording | None:
    """A file with numbers in every row below its header, which pandas reads on several cores."""
    recording, dialect, line = _begin(str(path), head, options)
    first = cells.numbers(split(line, dialect.delimiter), dialect.decimal)
    if len(first) != dialect.width or np.isnan(first).any():
        return None
    check_cells(str(path), len(first) * head.count("\n") * path.stat().st_size / len(head))
    if (frame := blocks.parse(path, dialect)) is None or not np.allclose(frame.iloc[0], first):
        return None
    table = recording.parts[0]
    table.values, table.lines = frame.to_numpy(), dialect.start + np.arange(len(frame))
    return recording


def read_table(source: str, text: str, options: Options) -> Recording:
    """pandas reads the blocks of regular lines, and the other lines are read cell by cell."""
    recording, dialect, _ = _begin(source, text[: text.find("\n", HEAD) + 1 or None], options)
    table, count = recording.parts[0], text.count("\n") + 1
    check_cells(source, count * dialect.width)
    table.values = np.full((count, dialect.width), np.nan, order="F")  # a row for each line
    table.lines = np.zeros(count, int)  # which stays 0 for a line that holds no data
    lines = _read_blocks(table, text, dialect, options)
    body = [line for line in lines if line[0] >= dialect.start and line[1] != dialect.header]
    while len(body) > 2 and _is_footer(body[-1][1], body[0][1], dialect):
        recording.notes.append(f"skipped line {body.pop()[0]}, a footer")
    if not body or not (body[1:] or any(map(cells.is_value, split(body[0][1], dialect.delimiter)))):
        raise EvokmError(f"{source} holds a header but no rows")
    _parse(recording, body, dialect, options)
    _compact(table)
    _spread_lists(recording)
    return recording


def _begin(source: str, head: str, options: Options) -> tuple[Recording, Dialect, str]:
    """A recording that has no rows yet, its dialect, and its first line of data."""
    lines, comments = _lines(1, head)
    if lines and (said := re.fullmatch(r'"?sep=(.)"?', lines[0][1].strip("\n "))):  # Excel's hint
        options = dataclasses.replace(options, delimiter=options.delimiter or said[1])
        del lines[0]
    if not lines:
        raise EvokmError(f"{source} holds no rows")
    dialect = sniff(lines, comments, options)
    kind = f"table split by {NAMES.get(dialect.delimiter, repr(dialect.delimiter))}"
    kind += ", with decimal commas" * (dialect.decimal == ",")
    recording = Recording(source, kind, [Signals([*map(unescaped, dialect.names)], np.empty(0))])
    if (titles := sum(n < dialect.start and own != dialect.header for n, own in lines)) > 0:
        above = f"skipped {titles} lines above the data, which begins at line {dialect.start}"
        recording.notes.append(above)
    return recording, dialect, dict(lines).get(dialect.start, "")


def _read_blocks(table: Signals, text: str, dialect: Dialect, options: Options) -> Iterator[Line]:
    """Fills the rows that pandas can read. It yields the others, and the first and the last."""
    first, start, size = 0, 0, SHORTEST
    while start < len(text):
        end = text.find("\n", start + size) + 1 or len(text)
        inner, block = dialect.start <= first and end < len(text), text[start:end]
        if inner and (frame := blocks.parse(block.encode(), dialect)) is not None:
            rows, size = range(first, first + len(frame)), min(4 * size, LONGEST)
            np.asarray(table.lines)[first : rows.stop] = 1
            for column, own in frame.items():
                if column in dialect.worded:
                    _note_words(table, column, rows, own.fillna("").tolist())
                else:
                    table.values[first : rows.stop, column] = own
            first, start = rows.stop, end
        elif size > SHORTEST:
            size //= 4
        else:
            yield from _lines(first + 1, block)[0]
            first, start = first + block.count("\n"), end
        options.progress(start, len(text))


def _note_words(table: Signals, column: int, rows: Iterable[int], words: list[str]) -> None:
    tidied = {word: cells.tidy(word) for word in set(words)}
    known = {word: "" if cells.is_missing(own) else unescaped(own) for word, own in tidied.items()}
    if any(known.values()):
        own = table.text.get(column) or table.text.setdefault(column, [""] * len(table))
        for row, word in zip(rows, words, strict=True):
            own[row] = known[word]


def _compact(table: Signals) -> None:
    """Drops the rows of lines that hold no data. It works in place, as the table may be large."""
    kept = np.flatnonzero(np.asarray(table.lines))
    for column in table.values.T:
        column[: len(kept)] = column[kept]
    table.values, table.lines = table.values[: len(kept), : len(table.names)], kept + 1
    table.text = {c: np.array(own, object)[kept].tolist() for c, own in table.text.items()}
    table.broken = {int(np.searchsorted(kept, row)): why for row, why in table.broken.items()}


def _spread_lists(recording: Recording) -> None:
    """A column of lists becomes a column for each item."""
    table = recording.parts[0]
    for column in sorted(table.text, reverse=True):
        said = [cell for cell in table.text[column] if cell]
        if 2 * sum(cells.items(cell) is not None for cell in said[:100]) <= len(said[:100]):
            continue
        lists = [cells.items(cell) or [] for cell in table.text.pop(column)]
        width = int(np.bincount([len(own) for own in lists if own]).argmax())
        check_cells(recording.source, len(table) * (width + len(table.names)))
        items = [cells.numbers(own if len(own) == width else [""] * width, ".") for own in lists]
        table.values = np.hstack([table.values[:, :column], items, table.values[:, column + 1 :]])
        recording.notes.append(f"the lists in {recording.title(column)} became {width} columns")
        name = table.names[column]
        table.names[column : column + 1] = [name and f"{name}[{i + 1}]" for i in range(width)]
        moved = [c + (width - 1) * (c > column) for c in range(len(table.names))]
        table.text = {moved[c]: own for c, own in table.text.items()}
        recording.unclear = {moved[c]: why for c, why in recording.unclear.items()}


def _lines(first: int, text: str) -> tuple[list[Line], list[Line]]:
    """The lines with content, and the comments. A quoted cell may span a few lines."""
    lines: list[Line] = []
    comments: list[Line] = []
    raw, number = text.replace("\ufeff", "").split("\n"), 0
    while number < len(raw):
        line, number = raw[number], number + 1
        if COMMENT.match(line):
            comments.append((first - 1 + number, line))
        elif not _EMPTY.fullmatch(line):
            rest = raw[number : number + 5] if line.count('"') % 2 else []
            opens = rest and re.search(r'(^|[,;\t|])"[^"]*(""[^"]*)*$', line)
            more = next((i + 1 for i, own in enumerate(rest) if opens and own.count('"') % 2), 0)
            line = found[1] if (found := _BRACKETED.fullmatch(line)) else line
            lines.append((first - 1 + number, " ".join([line, *rest[:more]])))
            number += more
    return lines, comments


def _is_footer(text: str, first: str, dialect: Dialect) -> bool:
    if _SUMMARY.match(text) and not _SUMMARY.match(first):
        return True
    row = split(text, dialect.delimiter)
    return not any(map(cells.is_value, row)) and sum(map(bool, row)) <= dialect.width / 2


def _parse(recording: Recording, body: list[Line], dialect: Dialect, options: Options) -> None:
    table, width, places = recording.parts[0], dialect.width, np.array([n - 1 for n, _ in body])
    np.asarray(table.lines)[places] = 1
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
            why = "is cut short" if last and len(row) < width else f"does not have {width} columns"
            table.broken[places[index]], row = why, []
        rows[index] = row[:width] + [""] * (width - len(row))
    columns = list(zip(*rows, strict=True))
    while len(columns) > max(1, named) and not any(columns[-1]):
        if len(columns) - 1 in table.text or np.isfinite(table.values[:, len(columns) - 1]).any():
            break
        columns.pop()
    del table.names[len(columns) :]
    marks = [cells.decimal_marks(set(column)) for column in columns]
    overall = set[str]().union(*marks) or {dialect.decimal} - {"."}
    for place, (column, own) in enumerate(zip(columns, marks, strict=True)):
        evidence = {options.decimal} if options.decimal else own if len(own) == 1 else overall
        doubtful = next((c for c in column if "," in c and cells.is_number(c)), None)
        if doubtful and len(evidence) != 1:
            recording.unclear[place] = (
                f"has numbers such as {doubtful} (line {body[column.index(doubtful)][0]}) whose "
                "decimal mark is unclear: give --decimal , or --decimal ."
            )
        values = cells.numbers(column, "," if evidence == {","} else ".")
        table.values[places, place] = values
        words = [cell * (value != value) for cell, value in zip(column, values, strict=True)]
        _note_words(table, place, places.tolist(), words)
