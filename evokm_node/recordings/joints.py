"""JointState messages as rows of a table, where cells name the joints of the next cells."""

from __future__ import annotations

import itertools
from collections import Counter

import numpy as np

from evokm_node.arrays import Array
from evokm_node.recordings.messages import JOINT_FIELDS
from evokm_node.recordings.recording import Recording, Signals, check_cells


def match_by_name(recording: Recording) -> None:
    """For `rostopic echo -p` and `ros2 topic echo --csv`. Other tables stay as they are.

    The table's columns get the joints of the commonest messages, and other joints get new ones.
    """
    table = recording.parts[0]
    if not (found := _layout(recording)):
        return
    first, count, starts = found
    fields, columns = [*starts], [at + joint for at in starts.values() for joint in range(count)]
    keys = [*zip(*(table.text[first + joint] for joint in range(count)), strict=True)]
    orders = Counter(key for key in keys if all(key))
    sets = Counter(frozenset(key) for key in keys if all(key))
    if not orders:
        return
    numbers = table.values[:, columns].reshape(len(table), len(fields), count)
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
    table.values[:, columns] = matched[:, :, :count].reshape(len(table), -1)
    own = (f"{field}.{joint}" for field in fields for joint in joints[:count])
    recording.aliases = dict(zip(columns, own, strict=True))
    if len(orders) > 1:
        recording.notes.append(
            f"matched the joints by name: the columns hold {', '.join(joints[:count])}"
        )
    if others := joints[count:]:
        names = [f"{joint}_{field}" for field in fields for joint in others]
        table.values = np.hstack([table.values, matched[:, :, count:].reshape(len(table), -1)])
        table.names += names
        recording.notes.append(f"a second publisher's {', '.join(others)} have the last columns")


def _layout(recording: Recording) -> tuple[int, int, dict[str, int]] | None:
    """The first column of names, their count, and the first column of each field that follows."""
    table: Signals = recording.parts[0]
    if "field.name0" in table.names:
        first, count = table.names.index("field.name0"), len(_run(table.names, "name"))
        runs = {field: _run(table.names, field) for field in JOINT_FIELDS}
        fields = {field: own[0] for field, own in runs.items() if len(own) == count}
    elif not any(table.names) and recording.time_columns and table.text:
        first, least = max(table.text), recording.time_columns[0] + 3  # after the stamp and frame
        while first - 1 in table.text and first > least:
            first -= 1
        count = max(table.text) + 1 - first
        blank = np.asarray(np.isnan(table.values).all(0))
        fields = _unnamed_fields(blank, first + count, count) if first >= least else {}
    else:
        return None
    named = all(first + joint in table.text for joint in range(count))
    return (first, count, fields) if fields and named else None


def _run(names: list[str], field: str) -> range:
    """The columns of an array, as `rostopic echo -p` names them."""
    first = names.index(name) if (name := f"field.{field}0") in names else len(names)
    wrong = (n for n, own in enumerate(names[first:]) if own != f"field.{field}{n}")
    return range(first, first + next(wrong, len(names) - first))


def _unnamed_fields(blank: Array, start: int, count: int) -> dict[str, int]:
    """`ros2 topic echo --csv` prints an empty field as one blank cell, which a row's end loses."""
    for filled in itertools.product((False, True), repeat=len(JOINT_FIELDS)):
        *firsts, end = itertools.accumulate((count if own else 1 for own in filled), initial=start)
        fields = dict(itertools.compress(zip(JOINT_FIELDS, firsts, strict=True), filled))
        fits = fields and max(fields.values()) + count <= len(blank) <= end
        if fits and all(blank[c : c + 1].all() for c in set(firsts) - set(fields.values())):
            return fields
    return {}
