"""Hands a block of a table's lines to a library's parser, which takes it whole or not at all."""

from __future__ import annotations

from typing import Any

import numpy as np

from evokm_node.arrays import Array
from evokm_node.recordings import cells
from evokm_node.recordings.dialect import COMMENT, Dialect

Block = tuple[Array, dict[int, list[str]]]  # (rows, columns), and the columns that hold text
_SWAP = bytes.maketrans(b",.", b".,")


def parse(text: str, rows: int, dialect: Dialect, worded: list[int], commas: bool) -> Block | None:
    """None unless all `rows` lines have text in the columns `worded`, and numbers in the others."""

    def swapped(own: str) -> str:  # the parsers know only decimal points
        return own.encode().translate(_SWAP).decode() if commas else own

    if not text.strip():  # at which NumPy would warn
        return None
    text, delimiter = swapped(text), swapped(dialect.delimiter)
    try:
        values, words = _load(text, delimiter, dialect.width, worded)
    except ValueError:
        return None
    for column, own in words.items():
        tidied = {word: cells.tidy(swapped(word)) for word in set(own)}
        if any(cells.is_number(w) or (column == 0 and COMMENT.match(w)) for w in tidied.values()):
            return None
        words[column] = [tidied[word] for word in own]
    return (values, words) if values.shape == (rows, dialect.width) else None


def _load(text: str, delimiter: str, width: int, worded: list[int]) -> Block:
    kind = np.dtype([(str(c), object if c in worded else float) for c in range(width)])
    style: dict[str, Any] = {"delimiter": delimiter.strip(" ") or None, "quotechar": '"'}
    found = np.loadtxt(text.split("\n"), kind, comments=None, ndmin=1, **style)
    if not worded:
        return found.view(float).reshape(-1, width), {}
    columns = [np.full(len(found), np.nan) if c in worded else found[str(c)] for c in range(width)]
    return np.column_stack(columns), {c: found[str(c)].tolist() for c in worded}
