"""From recordings to the rows of a mapping, with an account of every row that is left out."""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from evokm_node.arrays import Array
from evokm_node.errors import EvokmError
from evokm_node.learning.pairing import Pairer
from evokm_node.machines.coding import MAX_VALUE, Channel, Label
from evokm_node.recordings.recording import Recording
from evokm_node.tuning.preparation import index_labels, wild_rows

_TRUTH = {"true": 1.0, "false": 0.0, "yes": 1.0, "no": 0.0}


@dataclass
class Side:
    """The chosen columns of a recording: a mapping's inputs, or its outputs."""

    recording: Recording
    names: list[str]
    values: Array  # (rows, channels); NaN where a value cannot be used
    words: list[list[Label]]  # the labels of columns that hold text; their values are indices
    faults: dict[int, str]  # the rows with a NaN, and why


@dataclass
class Samples:
    inputs: list[str]
    outputs: list[str]
    x: Array
    y: Array
    t: Array | None
    words: list[list[Label]]
    rows_read: int
    left_out: Counter[str] = field(default_factory=Counter)
    first: dict[str, str] = field(default_factory=dict)  # where each reason first applied
    header: list[str] = field(default_factory=list)  # the names of all columns, chosen or not
    source: Recording | None = None  # of the inputs

    def labelled(self) -> Any:
        """y, with text labels in place of their indices."""
        if not any(self.words):
            return self.y
        rows = [
            [w[int(v)] if w else v for v, w in zip(r, self.words, strict=True)]
            for r in self.y.tolist()
        ]
        return np.array(rows, dtype=object)

    def report(self) -> list[str]:
        return [
            f"left out {count} of {self.rows_read} rows: {reason}"
            + (f" (first at {self.first[reason]})" if reason in self.first else "")
            for reason, count in self.left_out.items()
        ]


def side(recording: Recording, spec: str, prefix: str) -> Side:
    """`prefix` is x for inputs, and y for outputs, which may be text."""
    columns = recording.columns(spec)
    values, faults = recording.values[:, columns], dict[int, str]()
    words: list[list[Label]] = [[] for _ in columns]
    for place, column in enumerate(columns):
        own, text = values[:, place], recording.text.get(column, [])
        said = [row for row, cell in enumerate(text) if cell]
        numeric = np.isfinite(own).sum()
        if len(said) > max(3, numeric / 4) or len(said) > numeric:  # more than stray cells
            found = [text[row] for row in said]
            if prefix == "x" and all(cell.lower() in _TRUTH for cell in found):
                own[said] = [_TRUTH[cell.lower()] for cell in found]
            elif prefix == "x" or len(set(found)) > max(2, len(found) // 2) or len(said) < numeric:
                raise EvokmError(
                    f"{recording.source}: {recording.title(column)} holds text, not numbers, "
                    f"such as {found[0]!r} at {recording.place(said[0])}"
                )
            else:  # classes, some of which may look like numbers
                rows = [row for row in range(len(own)) if text[row] or own[row] == own[row]]
                labels: list[Any] = [text[row] or f"{own[row]:g}" for row in rows]
                if set(labels) <= {"True", "False"}:
                    labels = [label == "True" for label in labels]
                own[rows] = index_labels(labels, words[place])
        bad = np.flatnonzero(~(np.abs(own) <= MAX_VALUE)).tolist()
        if len(bad) == len(own):
            raise EvokmError(f"{recording.source}: {recording.title(column)} holds no numbers")
        for row in bad:
            kind = "text where a number belongs" if text and text[row] else "a missing value"
            faults.setdefault(
                row, f"a value beyond {MAX_VALUE:g}" if own[row] == own[row] else kind
            )
        own[bad] = np.nan
    for row, why in recording.broken.items():
        values[row], faults[row] = np.nan, f"it {why}"
    names = [recording.names[column] for column in columns]
    if not all(names) or len(set(names)) < len(names):
        names = [f"{prefix}{place + 1}" for place in range(len(columns))]
    return Side(recording, names, values, words, faults)


def samples(
    source: Recording,
    inputs: str,
    outputs: str,
    targets: Recording | None = None,
    keep_wild: bool = False,
) -> Samples:
    """With `targets`, the outputs come from there and are paired with the inputs by time."""
    x, y = side(source, inputs, "x"), side(targets or source, outputs, "y")
    if targets is None and (both := set(source.columns(inputs)) & set(source.columns(outputs))):
        raise EvokmError(f"{source.title(min(both))} is both an input and an output")
    result = Samples(x.names, y.names, x.values, y.values, None, y.words, len(y.recording))
    faults = y.faults | x.faults
    # PlotJuggler gives each message a row of its own, so topics seldom share one.
    sparse = (
        source.time is not None and len(source) - len(faults) < (len(source) - len(y.faults)) / 2
    )
    if targets or sparse or (source.time is not None and len(faults) == len(source)):
        rows, places = _paired(x, y, result), None
    else:
        stamps = np.full(len(source), np.nan) if source.time is None else source.time
        places = np.setdiff1d(np.arange(len(source)), list(faults))
        rows = np.column_stack([stamps, x.values, y.values])[places]
        for row, why in sorted(faults.items()):
            result.left_out[why] += 1
            result.first.setdefault(why, source.place(row))
    if len(rows) and not keep_wild and (wild := wild_rows(rows[:, 1:])).any():
        why = "a value far outside its column's range, which --keep-wild keeps"
        result.left_out[why] = int(wild.sum())
        if places is not None:
            result.first[why] = source.place(places[wild.argmax()])
        rows = rows[~wild]
    if not len(rows):
        raise EvokmError(f"{source.source} has no usable rows: {'; '.join(result.report())}")
    result.t = None if np.isnan(rows[:, 0]).any() else rows[:, 0]
    result.x, result.y = np.split(rows[:, 1:], [len(x.names)], axis=1)
    return result


def interpolated(x: Side) -> Side:
    """Where channels arrive in rows of their own, every row with all of them, as at its time."""
    source, stamps = x.recording, x.recording.time
    if stamps is None or len(source) - len(x.faults) >= np.isfinite(x.values).any(1).sum() / 2:
        return x
    clock = Side(source, ["t"], stamps[:, None], [[]], {})
    account = Samples([], [], x.values, stamps, None, [], len(source))
    at = {row[0]: row[1:-1] for row in _paired(x, clock, account)}
    values = np.array([at.get(t, row) for t, row in zip(stamps, x.values, strict=True)])
    faults = {row: why for row, why in x.faults.items() if np.isnan(values[row]).any()}
    return Side(source, x.names, values, x.words, faults)


def _paired(x: Side, y: Side, result: Samples) -> Array:
    """Through the node's own pairing, with each set of columns that arrive together as a stream."""
    streams, clock = [], 0
    for part, first in ((x, 0), (y, len(x.names))):
        stamps = part.recording.time
        if stamps is None:
            raise EvokmError(
                f"pairing needs stamps: name the column in {part.recording.source} with --time"
            )
        present = np.isfinite(part.values) & np.isfinite(stamps)[:, None]
        groups: dict[bytes, list[int]] = {}
        for place, column in enumerate(present.T):
            groups.setdefault(b"" if any(part.words) else column.tobytes(), []).append(place)
        for places in groups.values():
            rows = np.flatnonzero(present[:, places].all(1))
            slots = tuple(first + place for place in places)
            values = part.values[rows][:, places].tolist()
            streams += [
                (t, slots, row) for t, row in zip(stamps[rows].tolist(), values, strict=True)
            ]
            clock += len(rows) * (len(x.names) in slots)
    pairer = Pairer([Channel(name) for name in x.names + y.names], len(x.names))
    paired = [
        row
        for t, slots, values in sorted(streams, key=lambda s: s[0])
        for row in pairer.add(slots, t, values)
    ]
    counts = {
        "they hold other streams than the first output's": result.rows_read - clock,
        "a gap in another stream": pairer.unmatched["gap"],
        "a repeated stamp, or no other stream at that time": clock
        - len(paired)
        - pairer.unmatched["gap"],
    }
    result.left_out += Counter(counts)
    ours, theirs = (part.recording.time for part in (x, y))
    if not paired and ours is not None and theirs is not None and x.recording is not y.recording:
        apart = float(np.nanmin(ours) - np.nanmin(theirs))
        raise EvokmError(
            f"{x.recording.source} has no rows at the times of {y.recording.source}: the stamps "
            f"are {abs(apart):.6g} s apart. Give --offset {apart:.10g}, or --offset auto"
        )
    return np.array(paired).reshape(-1, 1 + len(x.names) + len(y.names))
