"""Time as people write it: in any unit, as dates or clock times, or in two columns."""

from __future__ import annotations

import itertools
import re
from collections.abc import Sequence

import numpy as np

from evokm_node.arrays import Array

_UNITS = {"s": 1, "sec": 1, "secs": 1, "seconds": 1, "min": 60, "ms": 1e-3, "msec": 1e-3}
_UNITS |= {"millis": 1e-3, "milliseconds": 1e-3, "us": 1e-6, "μs": 1e-6, "usec": 1e-6}
_UNITS |= {"micros": 1e-6, "microseconds": 1e-6, "ns": 1e-9, "nsec": 1e-9, "nanoseconds": 1e-9}
_UNIT = rf"[\s_/]*[\[(]?({'|'.join(_UNITS)})[\])]?"
_TIME = re.compile(
    rf"t|(?:__)?(?:time|times|timestamps?|time[ _]stamp|stamps?)(?:{_UNIT})?|t(?=[\s_\[(/]){_UNIT}"
)
_NAMED_UNIT = re.compile(rf"(?:^|[\s_/\[(]|time|stamp)({'|'.join(_UNITS)})[\])]?$")
_WHOLE, _FRACTION = re.compile(r"(.*[._/ ])?secs?"), re.compile(r"(.*[._/ ])?(nanosecs?|nsecs?)")
_ISO = r"^(\d{4}-\d\d-\d\d|\d{8})(?:[T _-]?(\d\d:?\d\d[\d:.,]*)\s?([-+]\d\d(?::?\d\d)?)?)?"
_DAY = 86400.0


def is_time(name: str) -> bool:
    return bool(_TIME.fullmatch(name.casefold().strip()))


def named(names: Sequence[str]) -> list[int]:
    """The column whose name says that it is the time, or those of seconds and nanoseconds."""
    folded = [name.casefold() for name in names]
    if found := [column for column, name in enumerate(names) if is_time(name)]:
        return found[:1]
    pairs = enumerate(itertools.pairwise(folded))
    return next(
        ([c, c + 1] for c, (a, b) in pairs if _WHOLE.fullmatch(a) and _FRACTION.fullmatch(b)), []
    )


def unnamed(values: Array, text: dict[int, list[str]]) -> list[int]:
    """Without a header: `ros2 topic echo --csv`'s first two columns, or one of Unix time."""
    first = values[np.isfinite(values[:, 0])][:1000, :3]
    if len(first) < 3 or first.shape[1] < 3:
        return []
    whole, fraction = first[:, 0], first[:, 1]
    frame = 2 in text or np.isnan(first[:, 2]).all()
    if frame and not (first[:, :2] % 1).any() and ((fraction >= 0) & (fraction < 1e9)).all():
        steps = np.diff(whole + fraction / 1e9)
        if fraction.max() > 1e6 and 0 <= np.median(steps) < 10:
            return [0, 1]
    for column in (0, 1):
        own = seconds(first[:, column], "")
        if 9e8 < own[0] < 4e9 and 0 < np.median(np.diff(own)) < 10:
            return [column]
    return []


def rise(stamps: Array) -> bool:
    """Whether they could be a clock's, which may now and then repeat itself or be set back."""
    steps = np.diff(stamps[np.isfinite(stamps)])
    return len(steps) > 1 and bool((steps > 0).mean() > 0.5 and (steps < 0).mean() < 0.02)


def is_rostopic(names: Sequence[str], name: str, stamps: Array) -> bool:
    """Whether they are `rostopic echo -p`'s whole nanoseconds, which start at 0 in a simulator."""
    printed = [*names[:1]] == ["time"] and any(re.match(r"field($|[.\d])", own) for own in names)
    return printed and bool(re.search(r"^time$|\.stamp$", name)) and not (stamps % 1 > 0).any()


def seconds(stamps: Array, name: str) -> Array:
    """Unix time gives its unit away by its size. Otherwise the name may have one."""
    size = np.median(np.abs(np.append(stamps[~np.isnan(stamps)], 0)))
    if unit := _NAMED_UNIT.search(name.casefold()):
        return np.asarray(stamps / (1 / _UNITS[unit[1]]))
    for shift in (1, 1000):  # 20240305090000, or with milliseconds after that
        if 1.97e13 < size / shift < 2.1e13:
            whole, part = np.divmod(stamps, shift)
            return np.asarray(_dates([f"{stamp:.0f}" for stamp in whole]) + part / shift)
    # Spreadsheets and MATLAB count days. As seconds, such steps would mean a log at over 50 kHz.
    steps = np.diff(stamps)
    if 3e4 < size < 1e6 and (steps > 0).any() and np.median(steps[steps > 0]) < 2e-5:
        return np.asarray(stamps * _DAY)
    return stamps / (1e9 if size > 1e17 else 1e6 if size > 1e14 else 1e3 if size > 1e11 else 1)


def written(cells: Sequence[str]) -> Array:
    """Seconds for ISO dates. Of other dates only the clock time counts, on past midnight."""
    dates = _dates(cells)
    if np.isfinite(dates).any():
        return dates
    clock = np.array([_clock(cell) for cell in cells])
    known = np.isfinite(clock)
    clock[known] = np.unwrap(clock[known], period=_DAY)
    return clock


def _dates(cells: Sequence[str]) -> Array:
    """Unix time for ISO 8601, with or without its separators. A date with no offset is in UTC."""
    import pandas as pd

    found = pd.Series(cells, dtype=object).str.extract(_ISO).fillna("")
    iso = (found[0] + "T" + found[1] + found[2]).str.replace(",", ".").str.rstrip("T")
    dates = pd.to_datetime(iso, format="ISO8601", utc=True, errors="coerce")
    return np.array((dates - pd.Timestamp(0, tz="UTC")).dt.total_seconds())


def _clock(cell: str) -> float:
    if found := re.search(r"(?<![\d:])(\d\d?):(\d\d):(\d\d(?:[.,:]\d+)?)\s*([AP]M)?", cell, re.I):
        hour = int(found[1]) % 12 + 12 * (found[4].upper() == "PM") if found[4] else int(found[1])
        return 3600 * hour + 60 * int(found[2]) + float(re.sub("[,:]", ".", found[3]))
    found = re.fullmatch(r"(\d\d?):(\d\d[.,]\d+)", cell)  # minutes and seconds, as Excel shows them
    return 60 * int(found[1]) + float(found[2].replace(",", ".")) if found else np.nan
