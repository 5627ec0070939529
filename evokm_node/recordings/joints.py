"""JointState messages as rows of a table, where cells name the joints of the next cells."""

from __future__ import annotations

import re
from collections import Counter

import numpy as np

from evokm_node.recordings.recording import Recording, Signals, check_cells

_FIELDS = ("position", "velocity", "effort")


def match_by_name(recording: Recording) -> None:
    """For `rostopic echo -p` and `ros2 topic echo --csv`. Other tables stay as they are.

    The table's columns get the joints of the commonest messages, and other joints get new ones.
    """
    table = recording.parts[0]
    if not (found := _layout(recording)):
        return
    first, count, fields = found
    keys = [*zip(*(table.text[first + joint] for joint in range(count)), strict=True)]
    orders = Counter(key for key in keys if all(key))
    sets = Counter(frozenset(key) for key in keys if all(key))
    if not orders:
        return
    numbers = table.values[:, first + count :].reshape(len(table), len(fields), count)
    firsts = {own: numbers[[frozenset(key) == own for key in keys], 0] for own in sets}
    main = max(
        sets, key=lambda own: (bool((np.abs(np.diff(firsts[own], axis=0)) > 0).any()), sets[own])
    )
    joints = [*max((key for key in orders if frozenset(key) == main), key=orders.__getitem__)]
    joints += sorted({joint for key in orders for joint in key} - main)
    check_cells(recording.source, len(table) * len(fields) * len(joints))
    matched = np.full((len(table), len(fields), len(joints)), np.nan)
    places = {key: [joints.index(joint) for joint in key] for key in orders}
    for row, key in enumerate(keys):
        if key in places:
            matched[row][:, places[key]] = numbers[row]
    table.values[:, first + count :] = matched[:, :, :count].reshape(len(table), -1)
    own = (f"{field}.{joint}" for field in fields for joint in joints[:count])
    recording.aliases = dict(enumerate(own, first + count))
    if len(orders) > 1:
        recording.notes.append(
            f"matched the joints by name: the columns hold {', '.join(joints[:count])}"
        )
    if others := joints[count:]:
        names = [f"{joint}_{field}" for field in fields for joint in others]
        table.values = np.hstack([table.values, matched[:, :, count:].reshape(len(table), -1)])
        table.names += names
        recording.notes.append(f"a second publisher's {', '.join(others)} have the last columns")


def _layout(recording: Recording) -> tuple[int, int, tuple[str, ...]] | None:
    """The first column of names, their count, and the fields that follow."""
    table: Signals = recording.parts[0]
    if "field.name0" in table.names:
        first = table.names.index("field.name0")
    elif not any(table.names) and recording.time_column is not None and table.text:
        first = max(table.text)  # after the stamp and the frame
        while first - 1 in table.text and first > recording.time_column + 3:
            first -= 1
        first *= first >= recording.time_column + 3
    else:
        return None
    count = next(n for n in range(len(table.names) + 1) if first + n not in table.text)
    if not first or not count or (rest := len(table.names) - first - count) % count:
        return None
    said = [*dict.fromkeys(re.sub(r"field\.|\d+$", "", n) for n in table.names[first + count :])]
    fields = tuple(said) if set(said) <= set(_FIELDS) else _FIELDS[: rest // count]
    return (first, count, fields) if 0 < len(fields) == rest // count else None
