"""From recordings to the rows of a mapping, with an account of every row that is left out."""

from __future__ import annotations

import dataclasses
import itertools
from collections import Counter
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from evokm_node.arrays import Array
from evokm_node.errors import EvokmError
from evokm_node.features.pairing import Pairer
from evokm_node.machines.coding import MAX_VALUE, Channel, Label
from evokm_node.recordings.recording import ColumnError, Recording, Signals
from evokm_node.tuning.preparation import index_labels, wild_rows

_TRUTH = {"true": 1.0, "false": 0.0, "yes": 1.0, "no": 0.0}


@dataclass
class Side:
    """The chosen columns of a recording: a mapping's inputs, or its outputs."""

    source: str
    table: Signals  # for its rows' stamps, trials and places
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
    trial: Array | None = None  # (rows,): a number that changes at each seam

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


def side(recording: Recording, columns: list[int], table: Signals, prefix: str) -> Side:
    """`table` has these columns. `prefix` is x for inputs, and y for outputs, which may be text."""
    values, faults = table.values, dict[int, str]()
    words: list[list[Label]] = [[] for _ in columns]
    for place, column in enumerate(columns):
        own, text = values[:, place], table.text.get(place, [])
        said = [row for row, cell in enumerate(text) if cell]
        numeric = np.isfinite(own).sum()
        if len(said) > max(3, numeric / 4) or len(said) > numeric:  # more than stray cells
            found = [text[row] for row in said]
            if prefix == "x" and all(cell.lower() in _TRUTH for cell in found):
                own[said] = [_TRUTH[cell.lower()] for cell in found]
            elif prefix == "x" or len(set(found)) > max(2, len(found) // 2) or len(said) < numeric:
                raise EvokmError(
                    f"{recording.source}: {recording.title(column)} holds text, not numbers, "
                    f"such as {found[0]!r} at {table.place(said[0])}"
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
        if 0 < np.abs(np.delete(own, bad)).max() < 1 / MAX_VALUE:
            raise EvokmError(
                f"{recording.source}: {recording.title(column)} holds only values below "
                f"{1 / MAX_VALUE:g}, as when a driver sends memory that it never filled"
            )
        for row in bad:
            kind = "text where a number belongs" if text and text[row] else "a missing value"
            faults.setdefault(
                row, f"a value beyond {MAX_VALUE:g}" if own[row] == own[row] else kind
            )
        own[bad] = np.nan
    for row, why in table.broken.items():
        values[row], faults[row] = np.nan, f"it {why}"
    names = table.names
    if not all(names) or len(set(names)) < len(names):
        names = [f"{prefix}{place + 1}" for place in range(len(columns))]
    return Side(recording.source, table, names, values, words, faults)


def samples(
    source: Recording,
    inputs: str,
    outputs: str,
    targets: Recording | None = None,
    keep_wild: bool = False,
) -> Samples:
    """With `targets`, the outputs come from there: paired by time, or without stamps by row."""
    ours, theirs = source.columns(inputs), (targets or source).columns(outputs)
    if targets is None:
        if both := set(ours) & set(theirs):
            raise ColumnError(f"{source.title(min(both))} is both an input and an output")
        table, count = source.take(ours + theirs), len(ours)
        tables = table.picked(range(count)), table.picked(range(count, len(table.names)))
    else:
        tables = source.take(ours), targets.take(theirs)
    x, y = side(source, ours, tables[0], "x"), side(targets or source, theirs, tables[1], "y")
    table, faults = x.table, y.faults | x.faults
    result = Samples(x.names, y.names, x.values, y.values, None, y.words, len(y.table))
    stamped = table.time is not None and y.table.time is not None
    if not stamped and len(table) != len(y.table):
        raise EvokmError(
            f"{x.source} has {len(table)} rows and {y.source} has {len(y.table)}, so pairing needs "
            "stamps on both sides: name their column with --time, or give --rate"
        )
    # Where each message has a row of its own, as in PlotJuggler, topics seldom share one.
    sparse = len(table) - len(faults) < max(1, (len(table) - len(y.faults)) / 2)
    if stamped and (targets or sparse or source.interleaved):
        (rows, trial), places = _paired(x, y, result), None
    else:
        stamps = next(
            (s for s in (table.time, y.table.time) if s is not None), np.full(len(table), np.nan)
        )
        if 2 * len(unstamped := np.flatnonzero(np.isnan(stamps))) < len(stamps):
            faults = dict.fromkeys(unstamped.tolist(), "it has no stamp") | faults
        places = np.setdiff1d(np.arange(len(table)), list(faults))
        rows, trial = np.column_stack([stamps, x.values, y.values])[places], _trials(table)[places]
        for row, why in sorted(faults.items()):
            result.left_out[why] += 1
            result.first.setdefault(why, table.place(row))
    if len(rows) and not keep_wild and (wild := wild_rows(rows[:, 1:])).any():
        why = "a value far outside its column's range, which --keep-wild keeps"
        result.left_out[why] = int(wild.sum())
        if places is not None:
            result.first[why] = table.place(places[wild.argmax()])
        rows, trial = rows[~wild], trial[~wild]
    if not len(rows):
        raise EvokmError(f"{source.source} has no usable rows: {'; '.join(result.report())}")
    result.t = None if np.isnan(rows[:, 0]).any() else rows[:, 0]
    result.x, result.y = np.split(rows[:, 1:], [len(x.names)], axis=1)
    result.trial = trial if np.ptp(trial) else None
    return result


def joined(parts: list[Samples]) -> Samples:
    """Several recordings as trials of one. They have the same channels."""
    first, words = parts[0], [[*own] for own in parts[0].words]
    if len(parts) == 1:
        return first
    y = np.vstack([part.y for part in parts])
    for place in (place for place in range(len(words)) if any(p.words[place] for p in parts)):
        y[:, place] = index_labels(
            [v for p in parts for v in p.labelled()[:, place].tolist()], words[place]
        )
    starts = [
        np.diff(np.zeros(len(p.x)) if p.trial is None else p.trial, prepend=-1) != 0 for p in parts
    ]
    stamps = [part.t for part in parts if part.t is not None]
    return dataclasses.replace(
        first,
        x=np.vstack([part.x for part in parts]),
        y=y,
        t=np.concatenate(stamps) if len(stamps) == len(parts) else None,
        words=words,
        rows_read=sum(part.rows_read for part in parts),
        left_out=sum((part.left_out for part in parts), Counter()),
        trial=np.concatenate(starts).cumsum(),
    )


def interpolated(x: Side, interleaved: bool) -> Side:
    """Where channels arrive in rows of their own, every row with all of them, as at its time."""
    table, stamps = x.table, x.table.time
    sparse = len(table) - len(x.faults) < np.isfinite(x.values).any(1).sum() / 2
    if stamps is None or not (sparse or interleaved):
        return x
    clock = Side(x.source, table, ["t"], stamps[:, None], [[]], {})
    rows, trials = _paired(x, clock, Samples([], [], x.values, stamps, None, [], len(table)))
    at = {(trial, row[0]): row[1:-1] for row, trial in zip(rows, trials, strict=True)}
    keys = zip(_trials(table), stamps, strict=True)
    values = np.array([at.get(key, row) for key, row in zip(keys, x.values, strict=True)])
    faults = {row: why for row, why in x.faults.items() if np.isnan(values[row]).any()}
    return Side(x.source, table, x.names, values, x.words, faults)


def _trials(table: Signals) -> Array:
    return np.zeros(len(table), int) if table.trial is None else table.trial


def _paired(x: Side, y: Side, result: Samples) -> tuple[Array, Array]:
    """Rows and their trials, as the node pairs them. Columns that come together are a stream."""
    streams, clock, starts = [], 0, []
    for part, first in ((x, 0), (y, len(x.names))):
        stamps, trials = part.table.time, _trials(part.table)
        assert stamps is not None
        starts.append(np.nanmin(stamps))
        present = np.isfinite(part.values) & np.isfinite(stamps)[:, None]
        groups: dict[bytes, list[int]] = {}
        for place, column in enumerate(present.T):
            groups.setdefault(b"" if any(part.words) else column.tobytes(), []).append(place)
        for places in groups.values():
            rows = np.flatnonzero(present[:, places].all(1))
            slots = tuple(first + place for place in places)
            own = [each[rows].tolist() for each in (trials, stamps, part.values[:, places])]
            streams += [(trial, t, slots, row) for trial, t, row in zip(*own, strict=True)]
            clock += len(rows) * (len(x.names) in slots)
    channels, paired, gaps = [Channel(name) for name in x.names + y.names], list[Any](), 0
    streams.sort(key=lambda sample: sample[:2])
    for trial, samples in itertools.groupby(streams, lambda sample: sample[0]):
        pairer = Pairer([channel.period for channel in channels], len(x.names))
        paired += [
            [trial, *row] for _, t, slots, own in samples for row in pairer.add(slots, t, own)
        ]
        gaps += pairer.unmatched["gap"]
    counts = {
        "they hold other streams than the first output's": result.rows_read - clock,
        "a gap in another stream": gaps,
        "a repeated stamp, or no other stream at that time": clock - len(paired) - gaps,
    }
    result.left_out += Counter(counts)
    if not paired and x.source != y.source:
        apart = float(starts[0] - starts[1])
        raise EvokmError(
            f"{x.source} has no rows at the times of {y.source}: the stamps "
            f"are {abs(apart):.6g} s apart. Give --offset {apart:.10g}, or --offset auto"
        )
    table = np.array(paired).reshape(-1, 2 + len(channels))
    return table[:, 1:], table[:, 0].astype(int)
