"""Folders written by yarpdatadumper. Columns are the values, with nested lists flattened."""

from __future__ import annotations

import re
from collections import Counter
from pathlib import Path

import numpy as np

from evokm_node.errors import EvokmError
from evokm_node.recordings import cells
from evokm_node.recordings.recording import MAX_BYTES, Recording
from evokm_node.text_files import read_text

_VALUE = re.compile(r'"(?:[^"\\]|\\.)*"|\[\w{0,4}\]|[^\s()]+')


def read_dumper(folder: Path) -> Recording:
    info, text = read_text(folder / "info.log", 1 << 24), read_text(folder / "data.log", MAX_BYTES)
    lines = [(n, line) for n, line in enumerate(text.split("\n"), 1) if line.strip()]
    # Words in square brackets, such as [ok], are status flags and not values.
    rows = [[v for v in _VALUE.findall(line) if v[0] != "["] for _, line in lines]
    if not rows or len(rows[0]) < 3:
        raise EvokmError(f"{folder / 'data.log'} holds no rows")
    # An unstamped source logs a zero for the sender's time, and then the receiver's.
    unstamped = rows[0][1] == "0.000000" and bool(re.search(r"Stamp: *tx", info))
    first = 3 if unstamped or "tx+rx" in info else 2
    width = Counter(map(len, rows)).most_common(1)[0][0]
    broken = {
        i: f"does not have {width - first} values" for i, r in enumerate(rows) if len(r) != width
    }
    if not text.endswith("\n"):  # the dumper ends every row that it finishes
        broken[len(rows) - 1] = "is cut short"
    columns = list(
        zip(*([""] * width if i in broken else r for i, r in enumerate(rows)), strict=True)
    )
    values = np.array([_numbers(column) for column in columns]).T
    words = {
        place - first: ["" if cells.is_missing(cell) else cell.strip('"') for cell in column]
        for place, column in enumerate(columns)
        if place >= first and np.isnan(values[:, place]).all()
    }
    port = re.search(r"\] (\S+) \[connected", info)
    return Recording(
        str(folder),
        "yarpdatadumper log" + (f" of {port[1]}" if port else ""),
        [""] * (width - first),
        values[:, first:],
        np.array([number for number, _ in lines]),
        values[:, 2 if unstamped else 1],
        words,
        broken,
    )


def _numbers(column: tuple[str, ...]) -> list[float]:
    try:
        return [float(cell or "nan") for cell in column]
    except ValueError:
        return cells.numbers(column, ".")
