"""One mapping's files in the state folder (docs/formats.md).

Its state is a few segments. Each begins with a checkpoint and goes on with the records appended
after it. An append-only file costs a row about its own size, where a database commit costs a page.
Whole files are durable when their call returns. Appended records are made so by `sync`, on another
thread, and all who wait for them meanwhile share the next one.
"""

from __future__ import annotations

import contextlib
import hashlib
import os
import re
import threading
from collections.abc import Callable, Iterator, Set
from pathlib import Path
from typing import NamedTuple

from evokm_node.files import archive
from evokm_node.files.archive import Record
from evokm_node.node.storage import privacy

SEGMENTS, MODELS, DAMAGED = 3, 5, 5  # how many are kept
_SEGMENT = re.compile(r"(\d+)-v(\d+)\.log")
_PART = re.compile(rb"[0-9a-f]{32}\.part")
Synced = Callable[[str | None], object]  # is told why the sync failed, if it did
_GONE = "its files were deleted, moved or replaced"


class _Segment(NamedTuple):
    """The open one. Writes and syncs succeed on it even when its name is gone."""

    path: Path
    descriptor: int
    file: os.stat_result
    folder: os.stat_result
    parts: Set[str]

    def check(self) -> None:
        if not is_at(self.path, self.file):
            raise OSError(_GONE)


class Store:
    """After any failure `trouble` is set, until a checkpoint succeeds.

    `wake` asks for a `sync`. `claim` makes sure that the folder above is this node's, or raises.
    """

    def __init__(
        self,
        path: Path,
        wake: Callable[[], object] = lambda: None,
        claim: Callable[[], object] = lambda: None,
    ) -> None:
        self.path, self._wake, self._claim = path, wake, claim
        self.trouble: str | None = "nothing is written yet"
        self._guard = threading.Lock()  # for these four, which `sync` shares
        self._segment: _Segment | None = None
        self._dirty = False
        self._waiting: list[Synced] = []
        # A failed sync may drop its pages, so a second one would succeed and prove nothing.
        self._doubt: str | None = self.trouble
        self._changing = threading.RLock()  # for the rest, and for the set of files
        self._written: list[tuple[Path, Path | None]] = []  # each with a copy of what it replaced
        self._depth = 0  # of `together`
        self._made: set[Path] = set()  # folders that this run has made or found
        self._unsynced: set[Path] = set()  # folders with new entries
        self._parts: dict[Path, Set[str]] = {}  # that each segment needs
        self._retained: dict[str, bytes] = {}
        self._kept: Set[int] | None = None  # versions to spare, while old files are yet to go

    # Appended records

    def append(self, record: Record) -> bool:
        """Returns whether the kernel has it, which a kill cannot undo."""
        if self.trouble or self._segment is None:
            return False
        try:
            self._segment.check()
            archive.write_all(self._segment.descriptor, archive.encode(record))
        except OSError as error:
            self._fail(error)
            return False
        with self._guard:
            self._dirty = True
        return True

    def commit(self, synced: Synced) -> None:
        """Have the syncing thread call back once all that is appended so far is durable."""
        with self._guard:
            self._waiting.append(synced)
        self._wake()

    @property
    def awaited(self) -> bool:
        return bool(self._waiting)

    def sync(self) -> None:
        """Make the appended records durable, and delete what a checkpoint has replaced."""
        with self._guard:
            waiting, self._waiting = self._waiting, []
            dirty, self._dirty, failure = self._dirty, False, self._doubt
        try:
            if dirty:
                self._sync_segment()
            self._check_files()
        except OSError as error:
            with self._guard:
                failure = self._doubt = self._fail(error)
        for synced in waiting:
            synced(failure)
        if self._kept is not None:
            try:
                self._prune()
            except OSError as error:
                self._fail(error)

    def _sync_segment(self) -> None:
        with self._guard:
            if self._segment is None:
                return
            descriptor = os.dup(self._segment.descriptor)  # a checkpoint may close it meanwhile
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)

    def _check_files(self) -> None:
        """Raises unless a restart would find the open segment and its parts."""
        if segment := self._segment:
            segment.check()
            if segment.parts and segment.parts - _names(self.path / "parts"):
                raise OSError(_GONE)

    # Whole files

    @contextlib.contextmanager
    def together(self) -> Iterator[None]:
        """If the block raises, the files that it wrote are as they were before. Blocks may nest."""
        with self._changing:
            first, self._depth = len(self._written), self._depth + 1
            try:
                yield
            except Exception:
                self._withdraw(self._written[first:])
                del self._written[first:]
                raise
            finally:
                self._depth -= 1
                while self._written and not self._depth:
                    if before := self._written.pop()[1]:
                        with contextlib.suppress(OSError):
                            before.unlink()

    def put(self, name: str, data: bytes) -> bool:
        """Write a whole file. Returns whether it worked."""
        try:
            self._check_folder()
            with self.together():
                self._write(self.path / name, data)
                self._sync_folders()
        except OSError as error:
            self._fail(error)
            return False
        return True

    def retain(self, *names: str) -> None:
        """Has checkpoints write these small files again, as they are now, if they go missing."""
        self._retained |= {name: (self.path / name).read_bytes() for name in names}

    def put_part(self, record: Record) -> str:
        """For `checkpoint`'s `make`. A part is named after its content, so it is written once."""
        data = archive.encode(record)
        path = self.part_path(f"{hashlib.sha256(data).hexdigest()[:32]}.part")
        self._make(path.parent)
        if not path.exists():
            self._write(path, data)
        return path.name

    def checkpoint(
        self,
        make: Callable[[], tuple[Record, Set[str]]],
        version: int,
        files: dict[str, bytes],
        kept: Set[int],
    ) -> bool:
        """Write the `files` and begin a new segment, or do neither. Returns which.

        `make` gives the record and the parts that it needs. The `kept` versions' files will stay.
        """
        with self._changing:
            try:
                self._check_folder()
                gone = {n: d for n, d in self._retained.items() if not (self.path / n).exists()}
                with self.together():
                    for name, data in (gone | files).items():
                        self._write(self.path / name, data)
                    record, parts = make()
                    self._sync_folders()  # no segment may name what a power cut can take away
                    number = max((numbers(path)[0] for path in self.segments()), default=0) + 1
                    segment = self.path / f"{number:08d}-v{version}.log"
                    self._write(segment, archive.encode({"kind": "checkpoint", **record}))
                    self._sync_folders()
                    found = segment.stat(), self.path.stat()
                    new = _Segment(
                        segment, os.open(segment, os.O_WRONLY | os.O_APPEND), *found, parts
                    )
            except OSError as error:
                self._fail(error)
                return False
            self._parts[segment], self._kept = parts, kept
        with self._guard:
            old, self._segment, self._dirty = self._segment, new, False
            self.trouble = self._doubt = None
        _close(old)
        return True

    def _check_folder(self) -> None:
        """A loss fails one write, so that it is reported. The next may begin the folder anew."""
        if not self.trouble:
            self._check_files()
        if self._segment and not is_at(self.path, self._segment.folder):
            if self.segments():  # such as a backup's, which our checkpoints would push out
                raise OSError("another state is in its place: restart to use that, or remove it")
            self._made.clear()

    def _write(self, path: Path, data: bytes) -> None:
        self._make(path.parent)
        # Renaming a copy back needs no room, and not every file system has hard links.
        if before := path.with_name(f"{path.name}.tmp.tmp") if path.exists() else None:
            archive.write(before, path.read_bytes(), sync=False, mode=privacy.FILE)
        self._written.append((path, before))
        archive.write(path, data, sync=False, mode=privacy.FILE)
        self._unsynced.add(path.parent)

    def _withdraw(self, written: list[tuple[Path, Path | None]]) -> None:
        for path, before in reversed(written):
            with contextlib.suppress(OSError):
                before.replace(path) if before else path.unlink()
                archive.sync_path(path.parent)

    def _make(self, folder: Path) -> None:
        self._claim()
        for own in (self.path, folder):
            if own not in self._made or not own.is_dir():
                own.mkdir(privacy.FOLDER, parents=True, exist_ok=True)
                self._unsynced |= {own, own.parent}  # a killed node may not have got that far
                self._made.add(own)

    def _sync_folders(self) -> None:
        for folder in sorted(self._unsynced):
            with contextlib.suppress(FileNotFoundError):  # somebody has moved it away
                archive.sync_path(folder)
            self._unsynced.remove(folder)

    def _prune(self) -> None:
        with self._changing:
            kept, self._kept, segments = self._kept or (), None, self.segments()
            models = [self.model_name(v) for v in self.versions()[:-MODELS] if v not in kept]
            for path in [*segments[:-SEGMENTS], *(self.path / name for name in models)]:
                path.unlink(missing_ok=True)
            if parts := [*self.path.glob("parts/*.part")]:
                self._parts = {path: self._needs(path) for path in segments[-SEGMENTS:]}
                for path in parts:
                    if not any(path.name in names for names in self._parts.values()):
                        path.unlink(missing_ok=True)
            else:
                self._parts = {}

    def _needs(self, segment: Path) -> Set[str]:
        if segment in self._parts:
            return self._parts[segment]
        return {name.decode() for name in _PART.findall(segment.read_bytes())}

    def set_aside(self, path: Path) -> None:
        folder = self.path / "damaged"
        with self._changing, contextlib.suppress(OSError):
            folder.mkdir(privacy.FOLDER, exist_ok=True)
            path.replace(folder / path.name)
            for old in sorted(folder.iterdir(), key=os.path.getmtime)[:-DAMAGED]:
                old.unlink()

    def remove_drafts(self) -> None:
        with contextlib.suppress(OSError):
            for draft in self.path.rglob("*.tmp"):
                draft.unlink()

    # What there is

    def segments(self) -> list[Path]:
        return sorted(path for path in self.path.glob("*.log") if _SEGMENT.fullmatch(path.name))

    def part_path(self, name: str) -> Path:
        return self.path / "parts" / Path(name).name

    def model_name(self, version: int) -> str:
        return f"models/{version}.evokm"

    def versions(self) -> list[int]:
        stems = (path.stem for path in self.path.glob("models/*.evokm"))
        return sorted(int(stem) for stem in stems if stem.isdecimal())

    def close(self) -> None:
        with self._guard:
            segment, self._segment = self._segment, None
            self._doubt = "the node is stopping"
        _close(segment)

    def _fail(self, error: OSError) -> str:
        self.trouble = trouble = f"cannot write to the state folder: {error.strerror or error}"
        return trouble


def _close(segment: _Segment | None) -> None:
    if segment:
        with contextlib.suppress(OSError):  # it may repeat the error of a sync
            os.close(segment.descriptor)


def is_at(path: Path, file: os.stat_result) -> bool:
    """Whether the path still leads to this very file or folder."""
    try:
        return os.path.samestat(path.stat(), file)
    except FileNotFoundError:
        return False


def _names(folder: Path) -> set[str]:
    return set(os.listdir(folder)) if folder.is_dir() else set()


def numbers(segment: Path) -> tuple[int, int]:
    """Its place in the sequence, and the last version that had been given out."""
    number, version = segment.stem.split("-v")
    return int(number), int(version)
