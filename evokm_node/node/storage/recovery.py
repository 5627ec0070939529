"""Reads a mapping's folder as it is after a stop, a kill or damage. It changes nothing."""

from __future__ import annotations

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from evokm_node.errors import EvokmError
from evokm_node.files import archive
from evokm_node.files.archive import DamagedError, Record
from evokm_node.node.storage.parts import Losses, unshelve
from evokm_node.node.storage.store import Store, numbers

_NO_ROWS = re.compile(rb"kind.(error|event|told)")  # how the other records begin


@dataclass
class Recovered:
    checkpoint: Record | None = None
    segment: Path = Path()  # that begins with it
    journal: list[Record] = field(default_factory=list)
    damaged: dict[Path, str] = field(default_factory=dict)
    last_version: int = 0  # from the files' names, so that it outlives their contents
    lost: Losses = field(default_factory=Losses)  # of what the checkpoint had
    lost_tail: int = 0  # bytes of rows at the end of the newest segment


def recover(store: Store, unusable: Mapping[Path, str]) -> Recovered:
    """The newest intact checkpoint, and every intact record after it.

    `unusable` gives the segments whose checkpoints count as damaged, each with the reason.
    """
    found = Recovered(last_version=max(store.versions(), default=0))

    def part(name: str) -> Record | None:
        path = store.part_path(name)
        try:
            return archive.decode(path.read_bytes(), own=True)[0]
        except (DamagedError, FileNotFoundError) as error:
            found.damaged[path] = str(error) if path.exists() else "it is missing"
            return None

    for age, path in enumerate(reversed(store.segments())):
        found.last_version = max(found.last_version, numbers(path)[1])
        if found.checkpoint is not None:
            continue
        records, tail = _records(path, found.damaged)
        found.lost_tail += tail * (age == 0)
        try:
            if not records or records[0]["kind"] != "checkpoint":
                raise DamagedError("it has no checkpoint")
            checkpoint, lost = records.pop(0), Losses()
            if path in unusable:
                raise DamagedError(unusable[path])
            found.checkpoint, found.lost = unshelve(checkpoint, part, lost), lost
            found.segment = path
        except DamagedError as error:
            found.damaged.setdefault(path, str(error))
        found.journal[:0] = records
    return found


def _records(path: Path, damaged: dict[Path, str]) -> tuple[list[Record], int]:
    """Its intact records, and the size of a last one that is damaged."""
    data, records, offset, tail = path.read_bytes(), [], 0, 0
    while 0 <= offset < len(data):
        try:
            record, offset = archive.decode(data, offset, own=True)
            records.append(record)
        except DamagedError as error:
            following = data.find(archive.MAGIC, offset + 1)
            if mended := archive.mended(data[offset : following if following > 0 else None]):
                records.append(mended)
                damaged.setdefault(path, f"at byte {offset}, a record's header is wrong")
            # A last record that is cut short was never acknowledged.
            elif following > 0 or not offset or not isinstance(error, archive.CutShortError):
                damaged.setdefault(path, f"at byte {offset}, {error}")
                rows = not _NO_ROWS.search(data, offset, offset + 32)
                tail = (len(data) - offset) * (rows and following < 0 < offset)
            offset = following
        except EvokmError as error:
            raise EvokmError(f"cannot read {path}: {error}") from None
    return records, tail
