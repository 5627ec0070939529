"""Folders written by yarpdatadumper. Columns are the values, with nested lists flattened."""

from __future__ import annotations

import re
from collections import Counter
from pathlib import Path

import numpy as np

from evokm_node.errors import EvokmError
from evokm_node.files.text import read_text
from evokm_node.recordings import cells
from evokm_node.recordings.recording import MAX_BYTES, Recording, Signals, check_cells

_VALUE = re.compile(r'"(?:[^"\\]|\\.)*"|\[\w{0,4}\]|[^\s()]+')
_INVALID = re.compile(r"\(([^()]*)\) \[fail\]")
_MATRIX = re.compile(r"((?:\S+ ){2,3}?)(\d{1,4}) (\d{1,4}) \(([^()]*)\)\s*")


def read_dumper(folder: Path) -> Recording:
    import pandas as pd

    info, text = read_text(folder / "info.log", 1 << 24), read_text(folder / "data.log", MAX_BYTES)
    lines = [(n, line) for n, line in enumerate(text.split("\n"), 1) if line.strip()]
    # Words in square brackets, such as [ok], are status flags and not values.
    rows = [[v for v in _VALUE.findall(_plain(line)) if v[0] != "["] for _, line in lines]
    if not rows or len(rows[0]) < 2:
        raise EvokmError(f"{folder / 'data.log'} holds no rows")
    # An unstamped source logs a zero for the sender's time, and then the receiver's.
    unstamped = rows[0][1] == "0.000000" and bool(re.search(r"Stamp: *tx", info))
    first = 3 if unstamped or "tx+rx" in info else 2
    if not (widths := Counter(len(row) for row in rows if len(row) > first)):
        raise EvokmError(f"{folder / 'data.log'} holds only empty Bottles")
    width, count = widths.most_common(1)[0]
    broken = {n: "is an empty Bottle" for n, row in enumerate(rows) if len(row) <= first}
    if 2 * count <= widths.total():  # a port of events, whose Bottles have no one length
        check_cells(str(folder), len(rows) * (width := max(widths)))
    else:
        unlike = f"does not have {width - first} values"
        broken = {n: unlike for n, row in enumerate(rows) if len(row) != width} | broken
    if not text.endswith("\n"):  # the dumper ends every row that it finishes
        broken[len(rows) - 1] = "is cut short"
    usable = ([] if n in broken else row for n, row in enumerate(rows))
    table = pd.DataFrame([row + [""] * (width - len(row)) for row in usable], dtype=object)
    values = table.apply(pd.to_numeric, errors="coerce").to_numpy(float)
    words = {
        place - first: ["" if cells.is_missing(c) else c.strip('"') for c in column]
        for place, column in table.items()
        if place >= first and np.isnan(values[:, place]).all()
    }
    port = re.search(r"\] (\S+) \[connected", info)
    time, places = values[:, 2 if unstamped else 1], np.array([number for number, _ in lines])
    signals = Signals([""] * (width - first), values[:, first:], time, None, places, words, broken)
    kind = "yarpdatadumper log" + (f" of {port[1]}" if port else "")
    return Recording(str(folder), kind, [signals])


def _plain(line: str) -> str:
    """A list that is marked invalid has missing values, and a Matrix's sizes are no values."""
    matrix = _MATRIX.fullmatch(line)
    if matrix and len(matrix[4].split()) == int(matrix[2]) * int(matrix[3]):
        return matrix[1] + matrix[4]
    return _INVALID.sub(lambda found: " nan" * len(found[1].split()), line)
