"""The state folder (docs/formats.md).

A mapping's state is a few segments. Each begins with a checkpoint and goes on with the rows
accepted after it. A write reaches the kernel before it is acknowledged, which a kill cannot
undo; one thread syncs every second, which bounds what a power cut can. An append-only file
costs a row about its own size, where a database commit costs a page.
"""

from __future__ import annotations

import contextlib
import fcntl
import hashlib
import json
import os
import re
import threading
from collections.abc import Callable
from pathlib import Path

from evokm_node.errors import EvokmError
from evokm_node.files import archive
from evokm_node.files.archive import FORMAT, Record

SYNC = 1.0  # seconds between group commits
SEGMENTS, MODELS, DAMAGED = 3, 5, 5  # how many are kept
_SEGMENT = re.compile(r"(\d+)-v(\d+)\.log")
_PART = re.compile(rb"[0-9a-f]{32}\.part")


class StateFolder:
    """Holds the folder's lock, and syncs its stores."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._stores: list[Store] = []
        path.mkdir(parents=True, exist_ok=True)
        self._lock = os.open(path, os.O_RDONLY)  # the kernel frees it however we end
        try:
            fcntl.flock(self._lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            found = check_format(path)
        except BlockingIOError:
            os.close(self._lock)
            raise EvokmError(f"the state folder {path} is in use by another node") from None
        except EvokmError:
            os.close(self._lock)
            raise
        if found != FORMAT:
            with contextlib.suppress(OSError):  # each store will report it
                archive.write(path / "format.json", json.dumps({"format": FORMAT}).encode())
        self._closing = threading.Event()
        self._thread = threading.Thread(target=self._sync, name="sync", daemon=True)
        self._thread.start()

    def store(self, mapping: str) -> Store:
        self._stores.append(Store(self.path / mapping))
        return self._stores[-1]

    def close(self) -> None:
        self._closing.set()
        self._thread.join(1.0)
        for store in self._stores:
            store.close()
        os.close(self._lock)

    def _sync(self) -> None:
        closing = False
        while not closing:
            closing = self._closing.wait(SYNC)
            for store in list(self._stores):
                store.sync()


def check_format(path: Path) -> int | None:
    """A missing or unreadable marker is no obstacle: every record carries its format too."""
    try:
        found = json.loads((path / "format.json").read_bytes())["format"]
    except (OSError, ValueError, KeyError, TypeError):
        return None
    if found not in range(1, FORMAT + 1):
        raise EvokmError(
            f"{path} has format {found} and this release reads up to {FORMAT}: upgrade evokm"
        )
    return int(found)


class Store:
    """One mapping's folder. After any failure `trouble` is set, until a checkpoint succeeds."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.trouble: str | None = "nothing is written yet"
        self._segment: Path | None = None
        self._descriptor: int | None = None
        self._unsynced: dict[Path, bool] = {}  # whether the file is new
        self._guard, self._sweeping = threading.Lock(), threading.Lock()

    def set_aside(self, path: Path) -> None:
        folder = self.path / "damaged"
        with contextlib.suppress(OSError):
            folder.mkdir(exist_ok=True)
            path.replace(folder / path.name)
            for old in sorted(folder.iterdir(), key=os.path.getmtime)[:-DAMAGED]:
                old.unlink()

    def append(self, record: Record) -> None:
        if self.trouble is None and self._descriptor is not None and self._segment:
            try:
                archive.write_all(self._descriptor, archive.encode(record))
                self._dirty(self._segment, False)
            except OSError as error:
                self._fail(error)

    def part_path(self, name: str) -> Path:
        return self.path / "parts" / Path(name).name

    def put_part(self, record: Record) -> str:
        """For `checkpoint`'s `make`. A part is named after its content, so it is written once."""
        data = archive.encode(record)
        path = self.part_path(f"{hashlib.sha256(data).hexdigest()[:32]}.part")
        if not path.exists():
            path.parent.mkdir(exist_ok=True)
            archive.write(path, data)
        return path.name

    def checkpoint(self, make: Callable[[], Record], version: int) -> None:
        """Begin a new segment."""
        with self._sweeping:
            self._checkpoint(make, version)

    def _checkpoint(self, make: Callable[[], Record], version: int) -> None:
        try:
            self.path.mkdir(parents=True, exist_ok=True)
            record = make()
            number = max((numbers(path)[0] for path in self.segments()), default=0) + 1
            segment = self.path / f"{number:08d}-v{version}.log"
            archive.write(segment, archive.encode({"kind": "checkpoint", **record}), sync=False)
            self.close()
            self._descriptor = os.open(segment, os.O_WRONLY | os.O_APPEND)
            self._segment, self.trouble = segment, None
            self._dirty(segment, True)
        except OSError as error:
            self._fail(error)

    def put(self, name: str, data: bytes) -> bool:
        """Write a whole file. Returns whether it worked."""
        try:
            (self.path / name).parent.mkdir(parents=True, exist_ok=True)
            archive.write(self.path / name, data, sync=False)
        except OSError as error:
            self._fail(error)
            return False
        self._dirty(self.path / name, True)
        return True

    def model_name(self, version: int) -> str:
        return f"models/{version}.evokm"

    def versions(self) -> list[int]:
        stems = (path.stem for path in self.path.glob("models/*.evokm"))
        return sorted(int(stem) for stem in stems if stem.isdecimal())

    def sync(self) -> None:
        """Make what was written durable, and only then delete what it replaces."""
        with self._guard:
            unsynced, self._unsynced = self._unsynced, {}
        if not any(unsynced.values()):
            outdated = []
        else:
            newest = max((p for p in unsynced if _SEGMENT.fullmatch(p.name)), default=None)
            outdated = [p for p in self.segments() if newest and p <= newest][:-SEGMENTS]
            outdated += [self.path / self.model_name(v) for v in self.versions()[:-MODELS]]
        try:
            folders = {path.parent for path, new in unsynced.items() if new}
            for path in [*unsynced, *folders, *([self.path.parent] if folders else [])]:
                with contextlib.suppress(FileNotFoundError):  # it was set aside meanwhile
                    archive.sync_path(path)
            for path in outdated:
                path.unlink(missing_ok=True)
            if outdated:
                self._sweep()
        except OSError as error:
            self._fail(error)

    def _sweep(self) -> None:
        """Deletes the parts that no segment names."""
        with self._sweeping:
            if parts := [*self.path.glob("parts/*.part")]:
                named = {
                    name for path in self.segments() for name in _PART.findall(path.read_bytes())
                }
                for path in (path for path in parts if path.name.encode() not in named):
                    path.unlink()

    def remove_drafts(self) -> None:
        with contextlib.suppress(OSError):
            for draft in self.path.rglob("*.tmp"):
                draft.unlink()

    def close(self) -> None:
        descriptor, self._descriptor = self._descriptor, None
        if descriptor is not None:
            os.close(descriptor)

    def segments(self) -> list[Path]:
        return sorted(path for path in self.path.glob("*.log") if _SEGMENT.fullmatch(path.name))

    def _dirty(self, path: Path, new: bool) -> None:
        with self._guard:
            self._unsynced[path] = new or self._unsynced.get(path, False)

    def _fail(self, error: OSError) -> None:
        self.trouble = f"cannot write to the state folder: {error.strerror or error}"


def numbers(segment: Path) -> tuple[int, int]:
    """Its place in the sequence, and the last version that had been given out."""
    number, version = segment.stem.split("-v")
    return int(number), int(version)
