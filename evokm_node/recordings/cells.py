"""Numbers as a table's cells spell them."""

from __future__ import annotations

import re
from collections.abc import Iterable, Sequence
from math import nan

MISSING = frozenset(
    ("", "?", "-", "--", "–", "—", ".", "na", "n/a", "n.a.", "#n/a", "nan", "null", "none", "<na>")
)
_TIDY = str.maketrans(
    {"−": "-", "–": "-", "\xa0": " ", "\u202f": " ", "’": "'", "\u200b": ""}
    | {chr(code + 0xFEE0): chr(code) for code in b"+,-.0123456789"}  # full-width forms
)


def _pattern(decimal: str, group: str) -> re.Pattern[str]:
    whole = rf"(?:\d+|[1-9]\d{{0,2}}(?:[{group} ']\d{{3}})+)"
    return re.compile(rf"[-+]?(?:{whole}(?:[{decimal}]\d*)?|[{decimal}]\d+)(?:[eEdD][-+]?\d+)?")


_NUMBER = {".": _pattern(".", ","), ",": _pattern(",", ".")}
# A lone number in round brackets is no list: a spreadsheet writes negative numbers so.
_LIST = re.compile(r"(?:array\((?:'\w', )?|tensor\()?(?!\([\d.]+\)$)([\[(].*[\])])")
_PLAIN = {
    ".": str.maketrans({",": "", " ": "", "'": "", "d": "e", "D": "e"}),
    ",": str.maketrans({".": "", " ": "", "'": "", "d": "e", "D": "e", ",": "."}),
}


def tidy(cell: str) -> str:
    return (cell if cell.isascii() else cell.translate(_TIDY)).strip()


def is_missing(cell: str) -> bool:
    return cell.lower() in MISSING


def is_number(cell: str) -> bool:
    return any(p.fullmatch(cell) for p in _NUMBER.values()) or cell.lower().lstrip("+-") == "inf"


def items(cell: str) -> list[str] | None:
    """Those of a list of numbers, as Python, NumPy or JSON print it."""
    if not (found := cell[-1:] in "])" and _LIST.fullmatch(cell)):
        return None
    parts = re.findall(r"[^\s,;\[\]()]+", re.sub(r"np\.float(32|64)", "", found[1]))
    return parts if parts and all(is_number(p) or p.lower() == "nan" for p in parts) else None


def is_value(cell: str) -> bool:
    return is_number(cell) or items(cell) is not None


def decimal_marks(cells: Iterable[str]) -> set[str]:
    """The marks for which some cell is evidence. 1,234 and 1.234 are none."""
    fitting = ([mark for mark, form in _NUMBER.items() if form.fullmatch(c)] for c in cells)
    return {marks[0] for marks in fitting if len(marks) == 1}


def numbers(cells: Sequence[str], decimal: str) -> list[float]:
    """NaN for a cell that is no number."""
    pattern, plain = _NUMBER[decimal], _PLAIN[decimal]
    return [float(cell.translate(plain)) if pattern.fullmatch(cell) else nan for cell in cells]
