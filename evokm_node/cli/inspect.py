"""`evokm inspect`: what the reader made of a recording."""

from __future__ import annotations

from argparse import Namespace
from collections import Counter
from typing import Any

import numpy as np

from evokm_node.cli import data
from evokm_node.cli.output import print_json, print_table
from evokm_node.features.signals import GAP
from evokm_node.recordings.recording import Recording


def run(args: Namespace) -> None:
    recording = data.recording(args, args.data)
    columns = [_column(recording, index) for index in range(len(recording.names))]
    broken = Counter(recording.broken.values())
    timing = _timing(recording)
    if args.json:
        facts = {"format": recording.format, "rows_read": len(recording), "broken": broken}
        print_json(facts | timing | {"columns": columns})
        return
    print(f"{recording.source}: {recording.format}; {len(recording)} rows, {len(columns)} columns")
    for why, count in broken.items():
        first = next(row for row, reason in recording.broken.items() if reason == why)
        print(f"{count} unusable, such as {recording.place(first)}, which {why}")
    if timing:
        print(
            "{rate:.4g} Hz for {seconds:.4g} s; {gaps} gaps, longest step {longest_step:.3g} s; "
            "{repeated_stamps} repeated and {backward_stamps} backward stamps".format(**timing)
        )
    else:
        print("no stamps (--time names their column)")
    print()
    print_table([list(columns[0]), *(list(column.values()) for column in columns)])


def _column(recording: Recording, index: int) -> dict[str, Any]:
    values = recording.values[:, index]
    values, words = values[np.isfinite(values)], list(filter(None, recording.text.get(index, [])))
    remark = f"{len(words)} cells of text, such as {words[0][:30]!r}" if words else ""
    remark = remark or ("constant" if len(values) > 1 and not np.ptp(values) else "")
    return {
        "column": index + 1,
        "name": recording.names[index],
        "min": float(values.min()) if len(values) else None,
        "median": float(np.median(values)) if len(values) else None,
        "max": float(values.max()) if len(values) else None,
        "missing": len(recording) - len(values) - len(words),
        "remark": recording.unclear.get(index, remark),
    }


def _timing(recording: Recording) -> dict[str, Any]:
    if recording.time is None:
        return {}
    stamps = recording.time[np.isfinite(recording.time)]
    steps = np.diff(stamps)
    if not (steps > 0).any():
        return {}
    # Where each message has a row of its own they come in bursts, and the median says little.
    sparse = np.isnan(recording.values).mean() > 0.4
    usual = float((np.mean if sparse else np.median)(steps[steps > 0]))
    return {
        "rate": 1 / usual,
        "seconds": float(stamps[-1] - stamps[0]),
        "gaps": int((steps > GAP * usual).sum()),
        "longest_step": float(steps.max()),
        "repeated_stamps": int((steps == 0).sum()),
        "backward_stamps": int((steps < 0).sum()),
    }
