"""LIBSVM's sparse text format. Column 1 is the label, and feature n is column n + 1."""

from __future__ import annotations

import re

import numpy as np

from evokm_node.errors import EvokmError
from evokm_node.recordings.recording import MAX_CELLS, Recording, Signals

_ROW = re.compile(r"\s*[-+]?[\d.]+(?:[eE][-+]?\d+)?(?:\s+(?:qid|\d+):[-+.\deE]+)+\s*(?:#.*)?")


def is_libsvm(text: str) -> bool:
    lines = [line for line in text[:200_000].split("\n")[:20] if line.strip() and line[0] != "#"]
    return 2 * sum(bool(_ROW.fullmatch(line)) for line in lines) > len(lines)


def read_libsvm(source: str, text: str) -> Recording:
    lines = [(n, line.partition("#")[0].split()) for n, line in enumerate(text.split("\n"), 1)]
    lines = [line for line in lines if line[1]]
    rows: list[tuple[float, dict[int, float]]] = []
    broken = {}
    for index, (_, (label, *items)) in enumerate(lines):
        try:
            pairs = (item.split(":") for item in items if not item.startswith("qid:"))
            rows.append((float(label), {abs(int(key)): float(value) for key, value in pairs}))
        except ValueError:
            rows.append((np.nan, {}))
            broken[index] = "is not a label followed by index:value pairs"
    keys = {key for _, features in rows for key in features}
    first, last = min(keys | {1}), max(keys | {1})
    if len(rows) * last > MAX_CELLS or last > 100_000:
        raise EvokmError(f"{source} has {last} features, too many to hold densely")
    values = np.zeros((len(rows), 2 + last - first))
    for row, (target, features) in zip(values, rows, strict=True):
        row[0] = target
        row[[1 + key - first for key in features]] = list(features.values())
    names = ["label", *(f"feature[{key}]" for key in range(first, last + 1))]
    places = np.array([n for n, _ in lines])
    return Recording(source, "LIBSVM", [Signals(names, values, lines=places, broken=broken)])
