"""The state folder as a whole: its lock, its format, and the threads that sync its stores."""

from __future__ import annotations

import contextlib
import fcntl
import json
import os
import threading
import time
from pathlib import Path

from evokm_node.errors import EvokmError
from evokm_node.files import archive
from evokm_node.files.archive import FORMAT
from evokm_node.node.storage import privacy
from evokm_node.node.storage.store import Store, is_at

SYNC = 1.0  # seconds between syncs of what nobody waits for
LANES = 8  # stores that can sync at once, so that a file system can merge their commits


class StateFolder:
    def __init__(self, path: Path) -> None:
        self.path = path
        self._stores: list[Store] = []
        self._lanes: list[_Lane] = []
        self._unsynced: list[Path] = []  # folders that it has made
        self._lock = self._take()
        self._mark()

    def _take(self) -> int:
        """Makes the folder if need be, and returns its lock."""
        path = self.path
        self._unsynced += [folder for folder in (path, *path.parents) if not folder.exists()]
        path.mkdir(privacy.FOLDER, parents=True, exist_ok=True)
        lock = os.open(path, os.O_RDONLY)  # the kernel frees it however we end
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            check_format(path)
            privacy.close_to_others(path)
        except BlockingIOError:
            os.close(lock)
            raise EvokmError(f"the state folder {path} is in use by another node") from None
        except (EvokmError, OSError):
            os.close(lock)
            raise
        return lock

    def _mark(self) -> None:
        with contextlib.suppress(OSError):  # each store will report it
            if check_format(self.path) != FORMAT:
                marker = json.dumps({"format": FORMAT}).encode()
                archive.write(self.path / "format.json", marker, mode=privacy.FILE)
            while self._unsynced:
                archive.sync_path(self._unsynced[-1].parent)
                self._unsynced.pop()

    def _claim(self) -> None:
        """Before a store writes. The lock and the marker go with a folder that is taken away."""
        try:
            if not is_at(self.path, os.fstat(self._lock)):
                old, self._lock = self._lock, self._take()
                os.close(old)
            self._mark()
        except EvokmError as error:
            raise OSError(str(error)) from None

    def store(self, mapping: str) -> Store:
        if len(self._lanes) < LANES:
            self._lanes.append(_Lane())
        lane = self._lanes[len(self._stores) % LANES]
        self._stores.append(store := Store(self.path / mapping, lane.wanted.set, self._claim))
        lane.stores.append(store)
        return store

    def close(self) -> None:
        deadline = time.monotonic() + 1.0
        for lane in self._lanes:
            lane.closing = True
            lane.wanted.set()
        for lane in self._lanes:
            lane.thread.join(max(0.0, deadline - time.monotonic()))
        for store in self._stores:
            store.close()
        os.close(self._lock)


class _Lane:
    """A thread that syncs some stores: each that is waited for at once, and all each second."""

    def __init__(self) -> None:
        self.stores: list[Store] = []
        self.wanted, self.closing = threading.Event(), False
        self.thread = threading.Thread(target=self._run, name="sync", daemon=True)
        self.thread.start()

    def _run(self) -> None:
        due, last = time.monotonic() + SYNC, False
        while not last:
            self.wanted.wait(due - time.monotonic())
            self.wanted.clear()
            last = self.closing
            if every := last or time.monotonic() >= due:
                due = time.monotonic() + SYNC
            for store in list(self.stores):
                if every or store.awaited:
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
