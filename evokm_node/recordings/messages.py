"""ROS messages as signals, whether they come from a bag, from `echo` or from a live topic.

A column is a numeric field, named by its path. Joints go by their names, and transforms by frame.
"""

from __future__ import annotations

import dataclasses
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from evokm_node.errors import EvokmError
from evokm_node.recordings.recording import Recording, Signals, check_cells

MAX_ARRAY = 1024  # longer fields are images and scans
JOINT_FIELDS = ("position", "velocity", "effort")
_YAML_WORDS = {"true": "1", "false": "0", ".nan": "nan", ".inf": "inf", "-.inf": "-inf"}


def as_map(value: Any) -> dict[str, Any] | None:
    """A message's fields without its constants, if it is a message."""
    if dataclasses.is_dataclass(value):
        own = (f.name for f in dataclasses.fields(value) if f.default is dataclasses.MISSING)
        return {name: getattr(value, name) for name in own if not name.startswith("_")}
    if hasattr(value, "get_fields_and_field_types"):
        return {name: getattr(value, name) for name in value.get_fields_and_field_types()}
    return value if isinstance(value, dict) else None


def numbers(path: str, value: Any, skipped: set[str]) -> Iterator[tuple[str, float]]:
    fields = as_map(value)
    if fields is None and isinstance(value, str | int | float | np.number | np.bool_):
        if (number := _number(value)) is not None:
            yield path, number
    elif fields is None and hasattr(value, "__len__") and not isinstance(value, bytes):
        if len(value) > MAX_ARRAY:
            skipped.add(path)
        for index, item in enumerate(value if len(value) <= MAX_ARRAY else ()):
            frame = (as_map(item) or {}).get("child_frame_id")
            own = f"{path}.{frame}".lstrip(".") if frame else f"{path}[{index}]"
            yield from numbers(own, item, skipped)
    elif fields:
        joints = fields.get("name", fields.get("joint_names"))
        joints = joints if isinstance(joints, list) and all(type(j) is str for j in joints) else []
        for key, own in fields.items():
            inner = f"{path}.{key}".lstrip(".")
            if key in ("header", "layout", "name", "joint_names") or key.endswith("frame_id"):
                continue
            if joints and key in JOINT_FIELDS and hasattr(own, "__len__"):
                # By name: publishers list their joints in any order, and may change it.
                for joint, item in sorted(zip(joints, own, strict=False), key=lambda pair: pair[0]):
                    yield from numbers(f"{inner}.{joint}", item, skipped)
            else:
                yield from numbers(inner, own, skipped)


def _number(value: Any) -> float | None:
    """`echo` gives every value as text."""
    if not isinstance(value, str):
        return float(value)
    try:
        return float(_YAML_WORDS.get(value.lower(), value))
    except ValueError:
        return None


def _header(message: Any) -> tuple[float, str]:
    """Its stamp, or 0, and its frame. A list of transforms has those of its first."""
    fields = as_map(message) or {}
    if "header" not in fields and isinstance(own := fields.get("transforms"), list) and own:
        return _header(own[0])[0], ""
    header = as_map(fields.get("header")) or {}
    parts = [
        _number(part) if isinstance(part, str | int) else None
        for part in (as_map(header.get("stamp")) or {}).values()
    ]
    whole, fraction = (*(part or 0.0 for part in parts), 0.0, 0.0)[:2]
    return whole + fraction / 1e9, str(header.get("frame_id", ""))


@dataclass
class _Stream:
    """The messages of one shape, which are very likely one publisher's."""

    rows: list[int] = field(default_factory=list)
    values: list[tuple[float, ...]] = field(default_factory=list)


class Messages:
    def __init__(self, source: str) -> None:
        self._source, self._skipped, self._cells = source, set[str](), 0
        self._streams: dict[tuple[str, tuple[str, ...], bool], _Stream] = defaultdict(_Stream)
        self._times: list[tuple[float, float]] = []

    def add(self, message: Any, received: float = np.nan) -> None:
        fields, (stamp, frame) = dict(numbers("", message, self._skipped)), _header(message)
        stream = self._streams[frame, tuple(fields), not any(fields.values())]
        stream.rows.append(len(self._times))
        stream.values.append(tuple(fields.values()))
        self._times.append((stamp or np.nan, received))
        self._cells += len(fields)
        check_cells(self._source, 4 * self._cells)  # Python's floats take four times the room

    def recording(self, format: str, publisher: int | None) -> Recording:
        notes = [f"left out {path}, which has over {MAX_ARRAY} items" for path in self._skipped]
        streams = self._chosen(publisher, notes)
        frames = {frame for frame, own, _ in streams if own}
        clash = len(frames) > 1 and any(
            a[0] != b[0] and set(a[1]) & set(b[1]) for a in streams for b in streams
        )
        if clash:
            notes.append(f"each of the frames {', '.join(sorted(frames))} has columns of its own")
        titles = {
            key: [f"{key[0]}.{n}".lstrip(".") if clash else n for n in key[1]] for key in streams
        }
        names = {name: None for own in titles.values() for name in own}
        if not names:
            raise EvokmError(f"{self._source} has no numeric fields")
        check_cells(self._source, len(self._times) * len(names))
        places = {name: place for place, name in enumerate(names)}
        values = np.full((len(self._times), len(names)), np.nan)
        for key, stream in streams.items():
            values[np.ix_(stream.rows, [places[name] for name in titles[key]])] = stream.values
        left = (row for key, own in self._streams.items() if key not in streams for row in own.rows)
        broken = dict.fromkeys(left, "is another publisher's")
        table = Signals([*names], values, self._stamps(notes), broken=broken)
        return Recording(self._source, format, [table], notes)

    def _chosen(self, publisher: int | None, notes: list[str]) -> dict[Any, _Stream]:
        """Streams that take turns with the same fields are rivals. One of zeros is no robot's."""
        streams = sorted(self._streams.items(), key=lambda item: (item[0][2], -len(item[1].rows)))
        if not 0 < len(streams) <= 1000:
            return self._streams
        (frame, fields, _), main = streams[0]
        rivals = [
            (key, own) for key, own in streams[1:] if key[0] == frame and set(key[1]) & set(fields)
        ]
        # Zeros are also what a robot at rest sends, but then not between its other messages.
        turns = {key: len(Counter(np.searchsorted(main.rows, own.rows))) for key, own in rivals}
        rivals = [streams[0], *(r for r in rivals if turns[r[0]] > max(2, len(r[1].rows) / 10))]
        if publisher and publisher > len(rivals):
            raise EvokmError(f"--publisher counts from 1 to {len(rivals)} in {self._source}")
        numbered = enumerate((key for key, _ in rivals), 1)
        dropped = [key for n, key in numbered if n != (publisher or 1) and (publisher or key[2])]
        for number, (key, own) in enumerate(rivals[1:] if not publisher else (), 2):
            fate = "of zeros, which are left out" if key[2] else "alike, which are mixed in"
            notes.append(
                f"a second publisher seems to have sent {len(own.rows)} messages {fate}: "
                f"--publisher 1 takes only the others, and --publisher {number} only these"
            )
        return {key: own for key, own in self._streams.items() if key not in dropped}

    def _stamps(self, notes: list[str]) -> Any:
        stamps, received = np.array(self._times).T
        missing = np.isnan(stamps)
        if missing.all():
            return None if np.isnan(received).all() else received
        if missing.any() and np.isfinite(received).all():
            notes.append(
                f"{missing.sum()} messages have no stamp, and go by when they were received"
            )
            stamps[missing] = received[missing] + np.nanmedian(stamps - received)
        return stamps
