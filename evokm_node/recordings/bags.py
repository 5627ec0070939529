"""ROS 1 and ROS 2 bags, one topic at a time."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from evokm_node.errors import EvokmError, require
from evokm_node.files.text import read_text
from evokm_node.recordings.messages import Messages
from evokm_node.recordings.recording import Options, Recording


def read_bag(path: Path, options: Options) -> Recording:
    require("rosbags", "ros")
    from rosbags.highlevel import AnyReader

    if path.is_file() and path.suffix != ".bag" and (path.parent / "metadata.yaml").exists():
        path = path.parent
    elif path.suffix == ".zstd":
        raise EvokmError(
            f"{path} needs the metadata.yaml of its bag beside it, or unpack it with zstd"
        )
    try:
        with AnyReader([path], default_typestore=_types(options.msg)) as reader:
            topics = {name: info for name, info in reader.topics.items() if info.msgcount}
            topic = _topic(path, topics, options.topic)
            kind, messages = topics[topic].msgtype, Messages(f"{path} {topic}")
            for done, (connection, when, raw) in enumerate(
                reader.messages(topics[topic].connections)
            ):
                try:
                    messages.add(reader.deserialize(raw, connection.msgtype), when / 1e9)
                except KeyError as error:
                    raise EvokmError(
                        f"{path} does not define the type {error}: give its .msg file, "
                        "or its package's folder, with --msg"
                    ) from None
                options.progress(done, topics[topic].msgcount)
    except (EvokmError, FileNotFoundError):
        raise
    except Exception as error:  # the library passes on those of SQLite, LZ4 and its own parsers
        raise EvokmError(f"cannot read the bag {path}: {error}") from None
    recording = messages.recording(f"ROS bag, {kind}", options.publisher)
    if others := [f"{name} ({info.msgcount})" for name, info in topics.items() if name != topic]:
        recording.notes.append(f"other topics, for --topic: {', '.join(others)}")
    return recording


def _types(definitions: Sequence[Path]) -> Any:
    """For a bag that embeds none, and is therefore Humble's or older."""
    from rosbags.typesys import Stores, get_types_from_msg, get_typestore

    store, found = get_typestore(Stores.ROS2_HUMBLE), dict[str, Any]()
    for given in definitions:
        for file in sorted(given.rglob("*.msg")) if given.is_dir() else [given]:
            folder = file.resolve().parent
            package = folder.parent.name if folder.name == "msg" else folder.name
            found |= get_types_from_msg(read_text(file, 1 << 20), f"{package}/msg/{file.stem}")
    store.register({name: own for name, own in found.items() if name not in store.types})
    return store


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
