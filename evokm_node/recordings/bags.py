"""ROS 1 and ROS 2 bags, one topic at a time. A column is a numeric field, named by its path."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from evokm_node.errors import EvokmError, require
from evokm_node.recordings.recording import Recording

MAX_ARRAY = 1024  # longer fields are images and scans


def read_bag(path: Path, topic: str | None) -> Recording:
    require("rosbags", "ros")
    from rosbags.highlevel import AnyReader
    from rosbags.typesys import Stores, get_typestore

    if path.is_file() and path.suffix != ".bag" and (path.parent / "metadata.yaml").exists():
        path = path.parent
    rows, stamps, received = [], [], []
    try:
        with AnyReader([path], default_typestore=get_typestore(Stores.LATEST)) as reader:
            topics = {name: info for name, info in reader.topics.items() if info.msgcount}
            topic = _topic(path, topics, topic)
            for connection, when, raw in reader.messages(topics[topic].connections):
                message = reader.deserialize(raw, connection.msgtype)
                stamp = getattr(getattr(message, "header", None), "stamp", None)
                rows.append(dict(_fields("", message)))
                stamps.append(stamp.sec + stamp.nanosec / 1e9 if stamp else 0.0)
                received.append(when / 1e9)
    except (EvokmError, FileNotFoundError):
        raise
    except Exception as error:  # the library passes on those of SQLite, LZ4 and its own parsers
        raise EvokmError(f"cannot read the bag {path}: {error}") from None
    names = list(dict.fromkeys(name for row in rows for name in row))
    if not names:
        raise EvokmError(f"{topic} in {path} has no numeric fields")
    values = np.array([[row.get(name, np.nan) for name in names] for row in rows], float)
    others = [f"{name} ({info.msgcount})" for name, info in topics.items() if name != topic]
    notes = [f"other topics, for --topic: {', '.join(others)}"] if others else []
    time = np.array(stamps if any(stamps) else received)
    return Recording(
        f"{path} {topic}",
        f"ROS bag, {topics[topic].msgtype}",
        names,
        values,
        None,
        time,
        notes=notes,
    )


def _topic(path: Path, topics: dict[str, Any], wanted: str | None) -> str:
    joints = [name for name, info in topics.items() if str(info.msgtype).endswith("/JointState")]
    fitting = (
        [n for n in topics if n.lstrip("/") == wanted.lstrip("/")]
        if wanted
        else joints or [*topics]
    )
    if len(fitting) != 1:
        known = ", ".join(f"{name} ({info.msgcount})" for name, info in topics.items()) or "none"
        raise EvokmError(f"choose one of the topics in {path} with --topic: {known}")
    return fitting[0]


def _fields(path: str, value: Any) -> Iterator[tuple[str, float]]:
    if getattr(value, "__msgtype__", "").endswith("/JointState"):
        # By name: publishers list their joints in any order, and may change it.
        for field in ("position", "velocity", "effort"):
            for joint, number in sorted(zip(value.name, getattr(value, field), strict=False)):
                yield f"{path}.{field}.{joint}".lstrip("."), number
    elif dataclasses.is_dataclass(value):
        for name in (field.name for field in dataclasses.fields(value)):
            if name not in ("header", "layout") and not name.startswith("_") and not name.isupper():
                yield from _fields(f"{path}.{name}".lstrip("."), getattr(value, name))
    elif isinstance(value, list | np.ndarray):
        for index, item in enumerate(value if len(value) <= MAX_ARRAY else ()):
            yield from _fields(f"{path}[{index}]", item)
    elif isinstance(value, int | float | np.number | np.bool_):
        yield path, float(value)
