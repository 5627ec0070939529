"""Keeps a checkpoint's idle contexts, and its large rows and models, in files written once."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from evokm_node.files.archive import DamagedError, Record
from evokm_node.node.storage.store import Store

SIZE = 1 << 20  # bytes of rows in a part, and from which a model is one
_NEVER_CHANGED = ("rows", "clock", "labels", "centres", "weights", "root")  # in place, these arrays


class Shelf:
    """Remembers the idle contexts that it has stored, so that they are not even encoded again.

    The serving context stays in the checkpoint, so that no one part can cost every checkpoint.
    """

    def __init__(self, store: Store) -> None:
        self._store = store
        self._stored: dict[int, tuple[list[Any], Record]] = {}  # each one's outline and reference

    def shelve(self, learner: Record) -> tuple[Record, set[str]]:
        """The record with references in place of its parts, and the names of those."""
        *idle, serving = learner["contexts"]
        self._stored = {context["number"]: self._put(context) for context in idle}
        references = [reference for _, reference in self._stored.values()]
        names = [name for reference in references for name in reference["parts"]]
        record = self._large(learner | {"contexts": [serving]}, names)
        return record | {"contexts": references + record["contexts"]}, set(names)

    def _put(self, context: Record) -> tuple[list[Any], Record]:
        outline, known = _outline(context, []), self._stored.get(context["number"])
        paths = map(self._store.part_path, known[1]["parts"] if known else ())
        if known and known[0] == outline and all(path.exists() for path in paths):
            return known
        inner: list[str] = []
        own = self._store.put_part(self._large(context, inner))
        label = context["name"] or context["number"]
        return outline, {"parts": [own, *inner], "context": [label, len(context["blocks"]["rows"])]}

    def _large(self, value: Any, names: list[str], key: str = "") -> Any:
        """The value, with {"parts": …} in place of each large thing in it. Adds to `names`."""
        table = value if key == "blocks" else {"rows": value}
        if key in ("blocks", "inbox", "unjudged") and (rows := table["rows"]).nbytes > SIZE:
            step = max(1, SIZE // rows[0].nbytes)
            starts = range(0, len(rows), step)
            chunks = ({name: own[at : at + step] for name, own in table.items()} for at in starts)
            names += (own := [*map(self._store.put_part, chunks)])
            return {"parts": own, "shape": rows.shape} | {"columns": [*table][1:]}
        if isinstance(value, dict) and value.get("kind") == "model":
            if sum(h["root"].nbytes + h["centres"].nbytes for h in value["heads"]) <= SIZE:
                return value
            names += (own := [self._store.put_part(value)])
            return {"parts": own}
        if type(value) is dict:
            return {name: self._large(own, names, name) for name, own in value.items()}
        return [self._large(own, names) for own in value] if type(value) is list else value


class _Same:
    """Equal only for the very same array, which it keeps alive."""

    def __init__(self, array: object) -> None:
        self.array = array

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Same) and other.array is self.array


def _outline(value: Any, found: list[Any], key: str = "") -> list[Any]:
    """Equal for two records only if they are, and made without reading their large arrays."""
    if isinstance(value, dict):
        found.append(tuple(value))
        for name, own in value.items():
            _outline(own, found, name)
    elif isinstance(value, list | tuple):
        found.append(len(value))
        for own in value:
            _outline(own, found)
    elif not isinstance(value, np.ndarray):
        found.append(value)
    elif key in _NEVER_CHANGED and value.size:
        found.append(_Same(value))
    else:
        found.append((value.shape, value.tobytes()))
    return found


@dataclass
class Losses:
    rows: int = 0
    contexts: dict[str, str] = field(default_factory=dict)  # by the part that each was in


def unshelve(value: Any, read: Callable[[str], Record | None], lost: Losses) -> Any:
    """Passes over damaged rows and idle contexts. Without a model it raises DamagedError."""
    if type(value) is list:
        whole = [unshelve(own, read, lost) for own in value]
        return [own for own, was in zip(whole, value, strict=True) if own is not None or not was]
    if not isinstance(value, dict):
        return value
    if "parts" not in value:
        return {name: unshelve(own, read, lost) for name, own in value.items()}
    if "context" in value:
        return _context(value, read, lost)
    records = [record for name in value["parts"] if (record := read(name))]
    if "shape" not in value:
        if not records:
            raise DamagedError("one of its models is damaged")
        return records[0]
    rows = np.vstack([np.empty((0, value["shape"][1])), *(own["rows"] for own in records)])
    lost.rows += value["shape"][0] - len(rows)
    columns = value.get("columns", ())
    further = {key: np.concatenate([[], *(own[key] for own in records)]) for key in columns}
    return {"rows": rows} | further if further else rows


def _context(reference: Record, read: Callable[[str], Record | None], lost: Losses) -> Any:
    (label, rows), before = reference["context"], lost.rows
    try:
        if record := read(reference["parts"][0]):
            return unshelve(record, read, lost)
    except DamagedError:
        pass
    lost.rows = before + rows
    lost.contexts |= dict.fromkeys(reference["parts"], str(label))
    return None
