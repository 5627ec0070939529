"""The bridge's side of one mapping's ports. Either side may start first, or start again."""

from __future__ import annotations

import os
import threading
from collections import Counter, deque
from collections.abc import Callable
from functools import partial

from evokm_node.client import Client
from evokm_node.node.answers import latest
from evokm_node.ros.streams import Row
from evokm_ports import Connection, Keys, PortError
from evokm_ports.wire import Message

BACKLOG = 200_000  # rows that wait for a node that is away
BATCH, GATHER = 2000, 0.05  # rows in a request at most, and the seconds between two
PATIENCE = 0.1  # seconds that a prediction may take


class Link:
    def __init__(
        self,
        prefix: str,
        inputs: int,
        derives: bool,
        name_server: str,
        keys: Keys | None,
        warn: Callable[[str], None],
    ) -> None:
        self._prefix, self._inputs, self._derives, self._warn = prefix, inputs, derives, warn
        self._connect = partial(Connection, name_server=name_server, keys=keys)
        self._client = partial(Client, prefix, name_server, keys=keys)
        # The stream port has the past that derived inputs need.
        self._predictions = self._connect(f"{prefix}/predict:{'i' if derives else 'io'}")
        self._rows: deque[Row] = deque()
        self._up, self._closing = threading.Event(), threading.Event()
        self.status: Message | None = None
        self.latest: list[Message] = []  # changes, and the last contact
        self.counts: Counter[str] = Counter(accepted=0, rejected=0, overflow=0)
        for job in (self._train, self._watch):
            threading.Thread(target=job, daemon=True).start()

    @property
    def waiting(self) -> int:
        return len(self._rows)

    def add(self, rows: list[Row]) -> None:
        room = BACKLOG - len(self._rows)
        self._rows += rows[:room]
        self.counts["overflow"] += len(rows[room:])

    def predict(self, x: Row, t: float) -> Message | None:
        """While the node is away this does not wait, and `_watch` has the connection."""
        if not self._up.is_set():
            return None
        try:
            reply = self._predictions.request({"x": x, "t": t}, PATIENCE)
        except PortError as error:
            if error.code == "timeout":
                self._up.clear()
            elif error.code != "no_model":
                self._warn(f"no prediction: {error}")
            return None
        return reply if "y" in reply else None

    def ask(self, port: str, message: Message) -> Message:
        """From any thread."""
        with self._connect(f"{self._prefix}/{port}") as connection:
            return connection.request(message)

    def command(self, op: str, timeout: float | None = None, **arguments: object) -> Message:
        node, _, name = self._prefix.rpartition("/")
        with self._connect(f"{node}/cmd:i") as connection:
            return connection.request({"op": op, "mapping": name, **arguments}, timeout)

    def download(self) -> bytes:
        """The serving model's file. From any thread."""
        with self._client() as client:
            return client.download()

    def close(self) -> None:
        self._closing.set()

    def _train(self) -> None:
        """A batch is sent until it is answered, and its number makes it count once."""
        client, seq, batch = os.urandom(8).hex(), 0, list[Row]()
        with self._connect(f"{self._prefix}/train:i") as port:
            while not self._closing.wait(GATHER * (len(self._rows) < BATCH or bool(batch))):
                batch = batch or [self._rows.popleft() for _ in range(min(BATCH, self.waiting))]
                if not batch:
                    continue
                cut = 1 + self._inputs
                x, y = [row[1:cut] for row in batch], [row[cut:] for row in batch]
                rows = {"t": [row[0] for row in batch], "x": x, "y": y}
                rows["enabled"] = [row[1] == row[1] for row in batch]
                try:
                    reply = port.request(rows | {"client": client, "seq": seq})
                except PortError as error:
                    if error.code in ("timeout", "not_found", "storage"):
                        continue
                    self._warn(f"training rows were refused: {error}")
                    reply = {"accepted": 0, "rejected": len(batch)}
                self.counts.update({key: reply[key] for key in ("accepted", "rejected")})
                seq, batch = seq + 1, []

    def _watch(self) -> None:
        node, _, name = self._prefix.rpartition("/")
        with self._connect(f"{node}/cmd:i", timeout=2.0) as commands:
            while not self._closing.wait(0.5 if self._up.is_set() else 0.05):
                try:
                    if not self._up.is_set():
                        self._predictions.request({"op": "describe"}, 1.0)
                        self._up.set()
                    reply = commands.request({"op": "status", "mapping": name})
                    status = reply["mappings"][name]
                    if status["news"] != (self.status or {}).get("news"):
                        history = commands.request({"op": "history", "mapping": name})
                        self.latest = latest(history["events"])
                    self.status = status
                except PortError as error:
                    self.status = None
                    self._warn(f"waiting for the node: {error}")
