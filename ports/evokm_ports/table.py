"""What a name server must not forget: the connections, and the names that nobody renews.

Every process that may take over as the name server keeps a copy in a file.
"""

from __future__ import annotations

import json
import logging
import os
from functools import partial
from pathlib import Path

from evokm_ports.wire import Message

log = logging.getLogger(__name__)


class TableFile:
    """`table` has `ports`, from name to entry, and `connections`, a list of [from, to]."""

    def __init__(self, path: Path | None) -> None:
        self._path, self._stored = path, bool(path and os.path.exists(path))
        self.table: Message = {"ports": {}, "connections": []}
        try:
            if path and path.exists():
                content = json.loads(path.read_text())
                self.table = {key: content[key] for key in self.table}
        except (OSError, ValueError, KeyError, TypeError) as error:
            log.warning("cannot read the saved connections in %s: %s", path, error)

    def keep(self, table: Message) -> None:
        changed, self.table = table != self.table, table
        if self._path and changed:
            self._write(self._path)

    def mend(self) -> None:
        """Writes the file again if it was deleted, once its folder is back."""
        path = self._path
        if path and self._stored and not os.path.exists(path) and os.path.isdir(path.parent):
            self._stored = False  # so that a disk that refuses is not tried again and again
            self._write(path)

    def _write(self, path: Path) -> None:
        try:
            draft = path.with_suffix(".tmp")
            with open(draft, "w", opener=partial(os.open, mode=0o600)) as file:
                json.dump(self.table, file)
                file.flush()
                os.fsync(file.fileno())
            draft.replace(path)
            self._stored = True
        except OSError as error:
            log.warning("connections will not outlive a restart: %s", error)
