"""Lists in a container, such as MATLAB's cells, whose items may be samples or whole trials."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from typing import Any

import numpy as np

from evokm_node.recordings import stamps
from evokm_node.recordings.containers import Unread, plain
from evokm_node.recordings.recording import MAX_DEPTH

SHORT = 16  # an axis up to this long more likely counts channels than rows


def are_samples(items: list[Any], trials: bool) -> bool:
    """Whether no item holds a series. `trials` is the user's word that there are some."""
    shapes = defaultdict[str, set[tuple[int, ...]]](set)
    for item in map(plain, items):
        if isinstance(item, list):
            return False
        for path, shape in _shapes("", item, 0):
            shapes[path].add(tuple(n for n in shape if n != 1))
    for path, own in shapes.items():
        own = {shape for shape in own if 0 not in shape}
        longest = max((n for shape in own for n in shape), default=1)
        # Any one of these is also true of some samples: a pose is a matrix, and a humanoid is long.
        signs = longest > SHORT, longest >= len(items), max(map(len, own), default=0) > 1
        if sum(signs) + trials + (len(own) > 1) > 1:
            return False
        if longest > 2 and stamps.is_time(path.rpartition(".")[2]):
            return False
    return len(items) > 1


def _shapes(path: str, value: Any, depth: int) -> Iterator[tuple[str, tuple[int, ...]]]:
    if isinstance(value, dict):
        for key, own in value.items() if depth < MAX_DEPTH else ():
            yield from _shapes(f"{path}.{key}", plain(own), depth + 1)
    elif not isinstance(value, list):
        yield path, np.shape(value)
    elif not all(isinstance(own, str) for own in value):
        yield path, (len(value), *(np.shape(value[0]) if isinstance(value[0], np.ndarray) else ()))


def stacked(items: list[Any], depth: int = 0) -> Any:
    """The items' tree with a row for each. That of an item which lacks a value is NaN."""
    items = [*map(plain, items)]
    if depth < MAX_DEPTH:  # such as a struct for each joint, within the struct of each sample
        items = [stacked(item, depth + 1) if isinstance(item, list) else item for item in items]
    if depth < MAX_DEPTH and any(isinstance(item, dict) for item in items):
        maps = [item if isinstance(item, dict) else {} for item in items]
        keys = dict.fromkeys(key for own in maps for key in own)
        return {key: stacked([own.get(key) for own in maps], depth + 1) for key in keys}
    if unread := [item for item in items if isinstance(item, Unread)]:
        return unread[0]
    if any(isinstance(item, dict | list) or hasattr(item, "toarray") for item in items):
        return Unread("a list that is too deep, or sparse")
    rows = {n: np.ravel(own) for n, own in enumerate(items) if own is not None and np.size(own)}
    if len({row.size for row in rows.values()}) != 1:
        return Unread("arrays of unequal sizes") if rows else None
    values = np.array([*rows.values()])
    if len(rows) == len(items) or values.dtype.kind not in "fiubU":
        return values
    filled = np.full((len(items), values.shape[1]), "" if values.dtype.kind == "U" else np.nan)
    filled = filled.astype(np.result_type(filled, values))
    filled[[*rows]] = values
    return filled
