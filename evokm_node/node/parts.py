"""Keeps a checkpoint's large rows and models in files of their own, each written once."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from evokm_node.files.archive import DamagedError, Record
from evokm_node.node.store import Store

SIZE = 1 << 20  # bytes of rows in a part, and from which a model is one


def shelve(value: Any, store: Store, key: str = "") -> Any:
    """The value, with {"parts": names} in place of each large thing in it."""
    if (
        isinstance(value, np.ndarray)
        and key in ("rows", "inbox", "unjudged")
        and value.nbytes > SIZE
    ):
        step = max(1, SIZE // value[0].nbytes)
        chunks = (value[at : at + step] for at in range(0, len(value), step))
        names = [store.put_part({"rows": chunk}) for chunk in chunks]
        return {"parts": names, "shape": value.shape}
    if isinstance(value, dict) and value.get("kind") == "model":
        large = sum(head["root"].nbytes + head["centres"].nbytes for head in value["heads"]) > SIZE
        return {"parts": [store.put_part(value)]} if large else value
    if type(value) is dict:
        return {name: shelve(own, store, name) for name, own in value.items()}
    return [shelve(own, store) for own in value] if type(value) is list else value


def unshelve(value: Any, read: Callable[[str], Record | None], lost: list[int]) -> Any:
    """Rows whose part is damaged are counted in `lost`. Without a model it raises DamagedError."""
    if isinstance(value, dict) and "parts" in value:
        records = [record for name in value["parts"] if (record := read(name))]
        if "shape" not in value:
            if not records:
                raise DamagedError("one of its models is damaged")
            return records[0]
        rows = np.vstack([np.empty((0, value["shape"][1])), *(own["rows"] for own in records)])
        lost.append(value["shape"][0] - len(rows))
        return rows
    if isinstance(value, dict):
        return {name: unshelve(own, read, lost) for name, own in value.items()}
    return [unshelve(own, read, lost) for own in value] if type(value) is list else value
