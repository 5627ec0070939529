"""What happens to rows before a search: classes, wild readings, and the thesis' preprocessing."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence
from typing import Any

import numpy as np

from evokm_node.arrays import Array
from evokm_node.errors import EvokmError
from evokm_node.machines.coding import MAX_CLASSES, MAX_VALUE, Channel, Label

WILD = 10  # times a channel's usual range
LONGEST_BURST = 12  # rows; anything longer may be real


def with_classes(
    channels: Sequence[Channel], y: Array, task: str, words: Sequence[Sequence[Label]] = ()
) -> list[Channel]:
    """The outputs, with the classes that they show in y (n, outputs).

    Where `words` has labels for an output, its values are indices into them.
    """
    found = []
    for index, channel in enumerate(channels):
        values, table = np.unique(y[:, index]), words[index] if words else ()
        if table and task == "regression":
            raise EvokmError(f"output {channel.name} holds text, which regression cannot learn")
        if table or task == "classification" or (task == "auto" and len(values) == 2):
            if len(values) > MAX_CLASSES:
                raise EvokmError(
                    f"output {channel.name} has {len(values)} distinct values, "
                    f"and a classifier takes {MAX_CLASSES}"
                )
            label = {v: table[int(v)] if table else _plain(v) for v in values.tolist()}
            # The last class is the positive one, whichever came first in the rows.
            classes = tuple(sorted(label, key=lambda v: str(label[v])) if table else label)
            labels = tuple(label[value] for value in classes)
            channel = dataclasses.replace(channel, period=None, classes=classes, labels=labels)
        found.append(channel)
    return found


def _plain(value: float) -> Label:
    return int(value) if value.is_integer() and abs(value) < 2**53 else value


def index_labels(values: Sequence[Any], table: list[Label]) -> list[int]:
    """Each value's place in `table`, which grows to hold new ones."""
    places = {label: place for place, label in enumerate(table)}
    for value in values:
        if places.setdefault(value, len(table)) == len(table):
            table.append(value)
    return [places[value] for value in values]


def wild_rows(rows: Array) -> Array:
    """Which rows (n,) hold a reading that is far outside all usual ones, for a moment only."""
    tail = min(0.15, max(0.03, 3 / len(rows)))
    low, high = np.quantile(rows, [tail, 1 - tail], axis=0, method="nearest")
    reach = WILD * (high - low)
    far = (reach > 0) & ((rows < low - reach) | (rows > high + reach))
    wild = (np.abs(rows) > MAX_VALUE).any(1)
    for column, flags in zip(rows.T[far.any(0)], far.T[far.any(0)], strict=True):
        edges = np.flatnonzero(np.diff(flags, prepend=False, append=False)).reshape(-1, 2)
        real = flags.copy()
        for start, end in edges:
            real[start:end] = end - start > LONGEST_BURST
        # A channel that mostly rests, and at times really moves, has a wider range.
        usual = column[real | ~flags]
        reach = WILD * np.ptp(usual)
        wild |= flags & ((column < usual.min() - reach / 2) | (column > usual.max() + reach / 2))
    return np.asarray(wild)


def thesis_order(x: Array, y: Array, seed: int) -> Array:
    """Section 7.1.4: drop duplicates and shuffle. The model does the standardising."""
    first = np.sort(np.unique(np.hstack([x, y]), axis=0, return_index=True)[1])
    return np.random.default_rng(seed).permutation(first)
