"""Folders written by yarpdatadumper. Columns are the values, with nested lists flattened."""

from __future__ import annotations

import re
from collections import Counter
from pathlib import Path

import numpy as np

from evokm_node.errors import EvokmError
from evokm_node.files.text import read_text
from evokm_node.recordings import blocks, cells
from evokm_node.recordings.dialect import Dialect
from evokm_node.recordings.recording import MAX_BYTES, Recording, Signals, check_cells

_VALUE = re.compile(r'"(?:[^"\\]|\\.)*"|\[\w{0,4}\]|[^\s()]+')
_INVALID = re.compile(r"\(([^()]*)\) \[fail\]")
_MATRIX = re.compile(r"((?:\S+ ){2,3}?)(\d{1,4}) (\d{1,4}) \(([^()]*)\)\s*")


def read_dumper(folder: Path) -> Recording:
    info, text = read_text(folder / "info.log", 1 << 24), read_text(folder / "data.log", MAX_BYTES)
    if len(head := _values(line := text[:1_000_000].lstrip().partition("\n")[0])) < 2:
        raise EvokmError(f"{folder / 'data.log'} holds no rows")
    # An unstamped source logs a zero for the sender's time, and then the receiver's.
    unstamped = head[1] == "0.000000" and bool(re.search(r"Stamp: *tx", info))
    first = 3 if unstamped or "tx+rx" in info else 2
    check_cells(str(folder), text.count("\n") * len(head))
    regular = len(head) > first and not _MATRIX.fullmatch(line) and '"' not in text
    whole = _regular(text, len(head)) if regular else None
    table = _irregular(text, first, folder / "data.log") if whole is None else whole
    if not text.endswith("\n"):  # the dumper ends every row that it finishes
        table.broken[len(table) - 1], table.values[-1] = "is cut short", np.nan
    table.time, port = table.values[:, 1 + unstamped], re.search(r"\] (\S+) \[connected", info)
    kind = "yarpdatadumper log" + (f" of {port[1]}" if port else "")
    return Recording(str(folder), kind, [table.picked(range(first, len(table.names)))])


def _regular(text: str, width: int) -> Signals | None:
    """If every whole line has `width` valid numbers."""
    lines = text[: text.rfind("\n") + 1].encode().replace(b"[ok]", b"")
    plain = lines.translate(bytes.maketrans(b"()", b"  "))
    if (
        not lines
        or (frame := blocks.parse(plain, Dialect(" ", width, [], 1, None, [], "."))) is None
    ):
        return None
    values = np.pad(frame.to_numpy(), ((0, int(not text.endswith("\n"))), (0, 0)))
    return Signals([""] * width, values, lines=1 + np.arange(len(values)))


def _irregular(text: str, first: int, path: Path) -> Signals:
    """Line by line. The values begin in the column `first`."""
    import pandas as pd

    lines = {n: _values(line) for n, line in enumerate(text.split("\n"), 1) if line.strip()}
    if not (widths := Counter(len(row) for row in lines.values() if len(row) > first)):
        raise EvokmError(f"{path} holds only empty Bottles")
    rows, (width, count) = [*lines.values()], widths.most_common(1)[0]
    broken = {n: "is an empty Bottle" for n, row in enumerate(rows) if len(row) <= first}
    if 2 * count <= widths.total():  # a port of events, whose Bottles have no one length
        check_cells(str(path), len(rows) * (width := max(widths)))
    else:
        unlike = f"does not have {width - first} values"
        broken = {n: unlike for n, row in enumerate(rows) if len(row) != width} | broken
    usable = ([] if n in broken else row for n, row in enumerate(rows))
    table = pd.DataFrame([row + [""] * (width - len(row)) for row in usable], dtype=object)
    values = table.apply(pd.to_numeric, errors="coerce").to_numpy(float, copy=True)
    words = {
        place: ["" if cells.is_missing(cell) else cell.strip('"') for cell in column]
        for place, column in table.items()
        if np.isnan(values[:, place]).all()
    }
    return Signals([""] * width, values, None, None, np.array([*lines]), words, broken)


def _values(line: str) -> list[str]:
    """A list that is marked invalid has missing values. A Matrix's sizes and [ok] are no values."""
    matrix = _MATRIX.fullmatch(line)
    if matrix and len(matrix[4].split()) == int(matrix[2]) * int(matrix[3]):
        line = matrix[1] + matrix[4]
    line = _INVALID.sub(lambda found: " nan" * len(found[1].split()), line)
    return [value for value in _VALUE.findall(line) if value[0] != "["]
