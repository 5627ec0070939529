"""`evokm inspect`: what the reader made of a recording."""

from __future__ import annotations

from argparse import Namespace
from collections import Counter
from typing import Any

import numpy as np

from evokm_node.cli import data
from evokm_node.cli.output import print_json, print_table, say
from evokm_node.features.findings import of_table
from evokm_node.features.signals import GAP
from evokm_node.recordings.recording import Recording, Signals

MOST_ROWS, MOST_COLUMNS = 20_000, 200


def run(args: Namespace) -> None:
    recording = data.recording(args, args.data)
    main = max(recording.parts, key=lambda part: part.values.size)
    homes = [(part, place) for part in recording.parts for place in range(len(part.names))]
    columns = [_column(recording, index, *home) for index, home in enumerate(homes)]
    broken, timing = Counter(main.broken.values()), _timing(main)
    found = [remark for part in recording.parts for remark in _findings(part)]
    if args.json:
        facts = {
            "findings": found,
            "format": recording.format,
            "rows_read": len(main),
            "broken": broken,
        }
        print_json(facts | timing | {"columns": columns})
        return
    say(f"{recording.source}: {recording.format}; {len(main)} rows, {len(columns)} columns")
    for why, count in broken.items():
        first = next(row for row, reason in main.broken.items() if reason == why)
        say(f"{count} unusable, such as {main.place(first)}, which {why}")
    for part in recording.parts:
        if len(recording.parts) > 1:
            say(f"from {part.names[0]}, {len(part)} rows: ", end="")
        story = (
            "{rate:.4g} Hz for {seconds:.4g} s; {gaps} gaps, longest step {longest_step:.3g} s; "
            "{repeated_stamps} repeated and {backward_stamps} backward stamps"
        )
        say(
            story.format(**own)
            if (own := _timing(part))
            else "no stamps (--time names their column)"
        )
    print()
    print_table([list(columns[0]), *(list(column.values()) for column in columns)])
    if found:
        say("\n".join(["", *found]))


def _findings(part: Signals) -> list[str]:
    """In the first rows of its numeric columns."""
    values = part.values[:MOST_ROWS]
    numeric = np.flatnonzero(np.isfinite(values).sum(0) > len(values) / 2)[:MOST_COLUMNS]
    t = np.arange(len(values)) if part.time is None else part.time[:MOST_ROWS]
    whole = np.isfinite(values[:, numeric]).all(1) & np.isfinite(t)
    if not len(numeric) or whole.sum() < 2:
        return []
    with np.errstate(all="ignore"):
        alike = np.corrcoef(t[whole], values[whole][:, numeric].T)[0, 1:]
        numeric = numeric[~(alike > 1 - 1e-9)]  # the time's own column is no signal
        names = [part.names[i] or f"column {i + 1}" for i in numeric]
        rows = values[whole][:, numeric]
        return [*of_table(t[whole], rows, names, part.time is not None)] if names else []


def _column(recording: Recording, index: int, part: Signals, place: int) -> dict[str, Any]:
    values = part.values[:, place]
    values, words = values[np.isfinite(values)], list(filter(None, part.text.get(place, [])))
    remark = f"{len(words)} cells of text, such as {words[0][:30]!r}" if words else ""
    remark = remark or ("constant" if len(values) > 1 and not np.ptp(values) else "")
    return {
        "column": index + 1,
        "name": part.names[place] or recording.aliases.get(index, ""),
        "min": float(values.min()) if len(values) else None,
        "median": float(np.median(values)) if len(values) else None,
        "max": float(values.max()) if len(values) else None,
        "missing": len(part) - len(values) - len(words),
        "remark": recording.unclear.get(index, remark),
    }


def _timing(part: Signals) -> dict[str, Any]:
    if part.time is None:
        return {}
    stamps = part.time[np.isfinite(part.time)]
    steps = np.diff(stamps)
    if not (steps > 0).any():
        return {}
    # Where each message has a row of its own they come in bursts, and the median says little.
    sparse = np.isnan(part.values).mean() > 0.4
    usual = float((np.mean if sparse else np.median)(steps[steps > 0]))
    return {
        "rate": 1 / usual,
        "seconds": float(stamps[-1] - stamps[0]),
        "gaps": int((steps > GAP * usual).sum()),
        "longest_step": float(steps.max()),
        "repeated_stamps": int((steps == 0).sum()),
        "backward_stamps": int((steps < 0).sum()),
    }
