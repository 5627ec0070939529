"""Hands a table, or a block of its lines, to pandas, which takes it whole or not at all."""

from __future__ import annotations

import io
import re
from pathlib import Path
from typing import Any

from evokm_node.recordings.dialect import Dialect

_NUMBER_OR_COMMENT = re.compile(r"\s*([-+−–]?[\d.,'’\s]+([eEdD][-+]?\d+)?$|[#%]|//)")


def parse(lines: bytes | Path, dialect: Dialect) -> Any:
    """A DataFrame with a row for each line, if the text and the numbers keep to their columns.

    Cells may be empty, but rows may not be short or blank, which pandas does not tell apart.
    """
    import pandas as pd

    block = lines if isinstance(lines, bytes) else b""
    try:
        frame = pd.read_csv(
            io.BytesIO(block) if block else lines,
            sep=dialect.delimiter.strip(" ") or r"\s+",
            decimal=dialect.decimal,
            header=None,
            skiprows=0 if block else dialect.start - 1,
            dtype={c: object if c in dialect.worded else float for c in range(dialect.width)},
            na_values=["", "nan", "NaN", "NA"],
            keep_default_na=False,
            skip_blank_lines=False,
        )
    except ValueError:
        return None
    if frame.shape != (block.count(b"\n") or len(frame), dialect.width) or b"\0" in block:
        return None
    if frame[dialect.width - 1].hasnans:
        whole = block.count(dialect.delimiter.encode()) == len(frame) * (dialect.width - 1)
        if not whole or frame.isna().all(axis=1).any():
            return None
    words = (word for column in dialect.worded for word in frame[column].dropna().unique())
    return None if any(map(_NUMBER_OR_COMMENT.match, words)) else frame
