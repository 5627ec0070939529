"""Checks the rows in a request. NumPy alone would take "1.5", true and nil for numbers."""

from __future__ import annotations

import contextlib
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from math import hypot, nan
from typing import Any

import numpy as np

from evokm_node.arrays import Array
from evokm_node.errors import EvokmError
from evokm_node.features.pipeline import Pipeline
from evokm_node.machines.coding import MAX_CLASSES, MAX_VALUE, Label
from evokm_ports import PortError
from evokm_ports.wire import Message, show

MAX_ROWS = 50_000
_NUMBERS = frozenset((float, int))
MAX_LABEL = 255


@dataclass(frozen=True)
class _Surplus:
    """A label for which there is no room."""

    label: Label


@contextlib.contextmanager
def refusing(code: str) -> Iterator[None]:
    """Turns the library's errors into a refusal."""
    try:
        yield
    except EvokmError as error:
        raise PortError(code, str(error)) from None


def flaw(row: Any, width: int, key: str) -> tuple[str, str] | None:
    """Why this is not a row of `width` numbers: a reason to count, and a sentence."""
    if type(row) is not list:
        return "not_a_row", f"{key} must be a list of {width} numbers, not {show(row)}"
    if len(row) != width:
        return "wrong_length", f"{key} has length {len(row)}, and must have {width} numbers"
    if _NUMBERS.issuperset(map(type, row)) and hypot(*row) <= MAX_VALUE:
        return None
    for index, value in enumerate(row):
        if type(value) is _Surplus:
            limit = f"the limit of {MAX_CLASSES} labels, each of up to {MAX_LABEL} characters"
            return (
                "too_many_labels",
                f"{key}[{index}] is {show(value.label)}, which is past {limit}",
            )
        if type(value) not in _NUMBERS:
            return "not_a_number", f"{key}[{index}] is {show(value)}, which is not a number"
        if not abs(value) <= MAX_VALUE:
            what = "NaN" if value != value else value
            return (
                "not_finite",
                f"{key}[{index}] is {what}, not a finite number below {MAX_VALUE:g}",
            )
    return None


def not_finite(row: Any, width: int) -> list[bool]:
    """Which of a row's readings are NaN or past the limit. None of them, if it is no row."""
    if type(row) is not list or len(row) != width:
        return [False] * width
    return [type(value) in _NUMBERS and not abs(value) <= MAX_VALUE for value in row]


def checked(row: Any, width: int, key: str) -> list[float]:
    if found := flaw(row, width, key):
        raise PortError("bad_request", found[1])
    return row  # type: ignore[no-any-return]


def is_batch(x: Any) -> bool:
    if type(x) is not list or not (not x or any(type(row) is list for row in x[:1000])):
        return False
    if len(x) > MAX_ROWS:
        raise PortError("too_large", f"a batch may have {MAX_ROWS} rows, not {len(x)}")
    return True


def stamp(t: Any) -> float:
    return nan if t is None else float(checked([t], 1, "t")[0])


def is_enabled(value: Any, key: str = "enabled") -> bool:
    if type(value) not in (bool, *_NUMBERS) or value != value:
        raise PortError("bad_request", f"{key} must be true or false, or a number: {show(value)}")
    return bool(value)


def needs_stamps(pipeline: Pipeline) -> str | None:
    """What to say of a row without a stamp, if the pipeline cannot take one."""
    if pipeline.timed and not pipeline.rate:
        return f"'t' is missing, and {pipeline.timed} needs it: send it, or set the mapping's rate"
    return None


def labelled(y: Any, words: list[list[Label]]) -> Any:
    """A row of outputs with its text labels replaced by their places in `words`, which grows."""
    if type(y) is not list or len(y) != len(words):
        return y
    row = []
    for value, table in zip(y, words, strict=True):
        if type(value) in (str, bool) or (table and type(value) in _NUMBERS and value == value):
            if value not in table and len(table) < MAX_CLASSES and len(str(value)) <= MAX_LABEL:
                table.append(value)
            value = table.index(value) if value in table else _Surplus(value)
        row.append(value)
    return row


@dataclass(frozen=True)
class Batch:
    rows: Array  # (n, 1 + inputs + outputs): t, x, y
    rejected: Counter[str]
    first_flaw: str | None
    single: bool
    not_finite: Array  # (rows, inputs + outputs): which readings were, in rows of the right shape


def training_rows(
    body: Message, inputs: int, outputs: int, words: list[list[Label]] | None
) -> Batch:
    """The sound rows of a `train:i` request. With `words`, outputs may be text labels.

    A row that is not `enabled` has NaN for all of its readings.
    """
    x, y, t = body.get("x"), body.get("y"), body.get("t")
    if x is None and y is None and "data" in body:  # a stream that carries both
        data = body["data"]
        if not any(not_finite(data, inputs + outputs)):
            checked(data, inputs + outputs, "data")
        x, y = data[:inputs], data[inputs:]
    if x is None or y is None:
        raise PortError("bad_request", f"'{'x' if x is None else 'y'}' is missing")

    def output_row(row: Any) -> Any:
        row = [row] if outputs == 1 and type(row) is not list else row
        return row if words is None else labelled(row, words)

    enabled, void = body.get("enabled", True), [nan] * (inputs + outputs)
    if not is_batch(x):
        if not is_enabled(enabled):
            return Batch(np.array([[stamp(t), *void]]), Counter(), None, True, np.isinf([void]))
        now, y = stamp(t), output_row(y)
        unreal = np.array([[*not_finite(x, inputs), *not_finite(y, outputs)]])
        if unreal.any() and (found := flaw(x, inputs, "x") or flaw(y, outputs, "y")):
            none = np.empty((0, 1 + inputs + outputs))
            return Batch(none, Counter(found[:1]), found[1], True, unreal)
        row = [now, *checked(x, inputs, "x"), *checked(y, outputs, "y")]
        return Batch(np.array([row], float), Counter(), None, True, unreal)
    times = t if type(t) is list else [t] * len(x)
    flags = enabled if type(enabled) is list else [enabled] * len(x)
    for key, rows in (("y", y), ("t", times), ("enabled", flags)):
        if type(rows) is not list or len(rows) != len(x):
            raise PortError("bad_request", f"x has {len(x)} rows, so {key} must have as many")
    sound, rejected, first = [], Counter[str](), None
    unreal = np.zeros((len(x), inputs + outputs), bool)
    for index, (a, b, when) in enumerate(zip(x, map(output_row, y), times, strict=True)):
        if flags[index] is True or is_enabled(flags[index]):
            found = flaw(a, inputs, "x") or flaw(b, outputs, "y")
        else:  # a driver may send anything meanwhile
            found, a, b = None, void, []
        if found := found or (None if when is None else flaw([when], 1, "t")):
            rejected[found[0]] += 1
            first = first or f"row {index}: {found[1]}"
            unreal[index] = [*not_finite(a, inputs), *not_finite(b, outputs)]
        else:
            sound.append([nan if when is None else when, *a, *b])
    rows = np.array(sound, float).reshape(-1, 1 + inputs + outputs)
    return Batch(rows, rejected, first, False, unreal)
