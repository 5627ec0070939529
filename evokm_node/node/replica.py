"""A mapping that only predicts, with the models that another node publishes."""

from __future__ import annotations

import contextlib
import time
from collections import deque
from pathlib import Path

from evokm_node import archive
from evokm_node.errors import EvokmError
from evokm_node.learning.adoption import conformed
from evokm_node.machines import model_file
from evokm_node.machines.model import Model
from evokm_node.node.config import MappingConfig
from evokm_node.node.journal import HISTORY
from evokm_node.node.mapping import Mapping
from evokm_node.node.requests import refusing
from evokm_node.node.store import Store
from evokm_ports import Network, PortError, Request
from evokm_ports.wire import Message

SAVE_EVERY = 60.0  # seconds between saves of the same version, for the sake of an SD card
_FILES = ("followed.evokm", "followed-before.evokm")


class Replica(Mapping):
    def __init__(
        self, network: Network, name: str, prefix: str, config: MappingConfig, store: Store
    ) -> None:
        super().__init__(network, name, prefix, config, deque(maxlen=HISTORY))
        self._store, self._saved_at = store, time.monotonic()
        network.input(f"{prefix}/model:i", self._receive, latest=True)
        for port in ("train:i", "retrain:i"):
            network.input(f"{prefix}/{port}", self.refuse)
        self._saved = self._restore()
        self.serve(self._saved)

    def refuse(self, request: Request) -> Message:
        raise PortError("forbidden", f"{self.name} only predicts: it follows {self.config.follow}")

    def tick(self) -> None:
        super().tick()
        if time.monotonic() - self._saved_at > SAVE_EVERY:
            self._save()

    def status(self) -> Message:
        return super().status() | {"follows": self.config.follow}

    def close(self) -> None:
        self._save()

    def _load(self, path: Path) -> Model:
        return conformed(model_file.load(path), self.config.layout)

    def _restore(self) -> Model | None:
        for path in (self._store.path / name for name in _FILES):
            if path.exists():
                try:
                    return self._load(path)
                except archive.DamagedError as error:
                    self.announce("damaged", file=path.name, reason=str(error))
                    self._store.set_aside(path)
                except EvokmError as error:
                    raise EvokmError(f"{error}. To start afresh, move {path.parent} away") from None
        return self._load(self.config.model) if self.config.model else None

    def _receive(self, request: Request) -> Message:
        data, old = request.body.get("model"), self.model
        if not isinstance(data, bytes):
            raise PortError("bad_request", "'model' must hold the bytes of a model file")
        with refusing("bad_request"):
            model = conformed(model_file.decode(data, old), self.config.layout)
        self.serve(model)
        if old is None or old.version != model.version:
            self._save()
            before = old.describe() if old else None
            figures = {"version": model.version, "old": before, "new": model.describe()}
            self.announce("promoted", job=None, reason="followed", **figures)
        return {}

    def _save(self) -> None:
        self._saved_at = time.monotonic()
        if self.model and self.model is not self._saved:
            # The file before stays whole, in case the power fails before this one is synced.
            with contextlib.suppress(OSError):
                (self._store.path / _FILES[0]).replace(self._store.path / _FILES[1])
            if self._store.put(_FILES[0], model_file.encode(self.model)):
                self._saved = self.model
            else:
                self.announce("storage_failed", reason=self._store.trouble)
