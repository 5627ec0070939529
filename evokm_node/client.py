"""A client for one mapping of a running node. Loads no NumPy, but takes its arrays."""

from __future__ import annotations

import itertools
import os
import time
from dataclasses import dataclass, fields
from functools import partial
from typing import Any

from evokm_node.backlog import Backlog
from evokm_ports import Connection, Keys, PortError
from evokm_ports.wire import Message

PART = 16 << 20  # bytes of a large model in one message
DESIGNING = 30.0  # further seconds that a busy node may take to propose a motion
# Commands whose effect depends on which rows came before them.
_AFTER_ROWS = ("context", "retrain", "pause", "resume", "pin", "unpin", "reset", "rollback", "load")


@dataclass(frozen=True)
class Prediction:
    """For one row each field holds one answer, and for a list of rows a list of them."""

    y: Any
    std: Any
    novel: Any
    version: int
    revision: int
    jacobian: Any = None
    terms: Any = None  # a dict with mass, coriolis, gravity, friction and rest


@dataclass(frozen=True)
class Reach:
    """The answer to an inverse query: the inputs `x`, and the model's answer there."""

    x: list[float]
    y: list[Any]
    std: list[float]
    novel: bool
    reached: bool
    version: int
    revision: int


@dataclass(frozen=True)
class Motion:
    """A proposal: lists of rows, with a column for each of `names`."""

    names: list[str]
    t: list[float]
    position: list[list[float]]
    velocity: list[list[float]]
    acceleration: list[list[float]]
    coverage: float  # before the motion
    notice: str

    def __getitem__(self, key: str) -> Any:
        """So that it reads like the command's reply too."""
        return vars(self)[key]


class Client:
    """`mapping` is the prefix of its ports, such as "/robot/reaching".

    Every call has a deadline and raises `evokm_ports.PortError` on a refusal or a timeout.
    """

    def __init__(
        self,
        mapping: str,
        name_server: str | None = None,
        *,
        timeout: float = 5.0,
        keys: Keys | None = None,
    ) -> None:
        node, _, self._name = mapping.rstrip("/").rpartition("/")
        self._connect = partial(Connection, name_server=name_server, timeout=timeout, keys=keys)
        self._backlog: Backlog | None = None
        self._train, self._predict, self._inverse, self._retrain, self._command = (
            self._connect(port)
            for port in (
                f"{node}/{self._name}/train:i",
                f"{node}/{self._name}/predict:io",
                f"{node}/{self._name}/inverse:io",
                f"{node}/{self._name}/retrain:i",
                f"{node}/cmd:i",
            )
        )
        self._id, self._seq = os.urandom(8).hex(), itertools.count()

    def train(
        self, x: Any, y: Any, t: Any = None, *, wait: bool = True, enabled: Any = True
    ) -> Message:
        """Send one row or a list of rows. Returns the counts `accepted` and `rejected`.

        The rows are on disk by then. A request that times out is sent once more, and counts once.
        Without `wait` a thread sends them, and this returns at once with what `flush` does.
        Rows that still wait when the client or the program ends are sent, or their loss is logged.
        Rows for which the robot is not `enabled` are counted, but not learned.
        """
        if not wait:
            return self._unwaited().add(x, y, t, enabled)
        self._catch_up()
        message = {"x": x, "y": y, "t": t, "client": self._id, "seq": next(self._seq)}
        message |= {} if enabled is True else {"enabled": enabled}
        try:
            return self._train.request(message)
        except PortError as error:
            if error.code != "timeout":
                raise
        return self._train.request(message)

    def flush(self) -> Message:
        """Wait until all rows that were sent without waiting are answered, and report on them.

        The counts are `accepted`, `rejected` with its `reasons` and the `first_flaw`, `waiting`,
        and `overflow` for those that found no room. `error` says why rows wait, if that is known.
        """
        return self._unwaited().flush()

    def _unwaited(self) -> Backlog:
        self._backlog = self._backlog or Backlog(self._connect(self._train.port), self)
        return self._backlog

    def _catch_up(self) -> None:
        if self._backlog:
            self._backlog.wait()

    def predict(self, x: Any, *, jacobian: bool = False, terms: bool = False) -> Prediction:
        """`terms` are for a model with a body, and are those of `Model.terms`."""
        extras = {key: True for key, asked in (("jacobian", jacobian), ("terms", terms)) if asked}
        reply = self._predict.request({"x": x, **extras})
        answer = reply["y"], reply["std"], reply["novel"], reply["version"], reply["revision"]
        return Prediction(*answer, reply.get("jacobian"), reply.get("terms"))

    def inverse(self, y: Any, x: Any = None, **options: Any) -> Reach:
        """The inputs nearest to x that give the outputs y. The options are `Model.inverse`'s."""
        if unknown := options.keys() - {"fixed", "limits", "weights", "tolerance"}:
            raise TypeError(f"inverse has no option {min(unknown)}")
        reply = self._inverse.request({"y": y, "x": x, **options})
        return Reach(*(reply[field.name] for field in fields(Reach)))

    def explore(
        self,
        x: Any = None,
        limits: Any = None,
        speed: Any = None,
        acceleration: Any = None,
        seconds: float | None = None,
        rate: float | None = None,
        poses: int | None = None,
        in_view: bool = False,
    ) -> Motion:
        """The motion from the positions x that would teach most. It knows nothing of obstacles.

        `speed` and `acceleration` are needed, and so are `limits` unless the channels have them.
        With `poses`, it needs only the limits, and `position` holds so many static poses. Those may
        be kept `in_view`, where the sensor has seen the hand so far.
        """
        self._catch_up()
        asked = {"x": x, "limits": limits, "speed": speed, "acceleration": acceleration}
        asked |= {"op": "explore", "mapping": self._name, "seconds": seconds, "rate": rate}
        asked |= {"poses": poses, "in_view": in_view}
        reply = self._command.request(asked, self._command.timeout + DESIGNING)
        return Motion(*(reply.get(field.name, []) for field in fields(Motion)))

    def context(self, name: str, t: float | None = None, mass: float | None = None) -> int:
        """Say that the robot is in this context from the stamp t on, and holds `mass` kg.

        A new name starts a context. Returns its number.
        """
        return int(self.command("context", name=name, t=t, mass=mass)["context"])

    def retrain(self, *, wait: bool = False, timeout: float = 3600.0) -> Message:
        """Start a search. With `wait`, return its outcome."""
        self._catch_up()
        return self._retrain.request({"wait": wait}, timeout if wait else None)

    def command(self, op: str, **arguments: Any) -> Message:
        """Any operation of the command port, such as "pause" or "history"."""
        if op in _AFTER_ROWS:
            self._catch_up()
        return self._command.request({"op": op, "mapping": self._name, **arguments})

    def download(self) -> bytes:
        """The serving model, as a model file's bytes, however large it is."""
        parts = [self.command("model", part=0)]
        parts += [self.command("model", part=n) for n in range(1, parts[0]["parts"])]
        if any(part["crc"] != parts[0]["crc"] for part in parts):
            raise PortError("failed", "another client began a download meanwhile: try again")
        return b"".join(part["model"] for part in parts)

    def upload(self, model: bytes) -> int:
        """Serve a model file's bytes. Returns the version that it gets."""
        parts = -(-len(model) // PART) if len(model) > 2 * PART - 1024 else 1
        for part in range(parts):
            own = model[part * PART :][:PART] if parts > 1 else model
            reply = self.command("load", model=own, part=part, parts=parts)
        return int(reply["version"])

    def status(self) -> Message:
        status: Message = self.command("status")["mappings"][self._name]
        return status

    def settle(self, timeout: float = 600.0) -> Message:
        """Wait until no job is due or running, and return the status."""
        deadline = time.monotonic() + timeout
        self._catch_up()
        while (status := self.status())["busy"]:
            if time.monotonic() > deadline:
                raise PortError("timeout", f"{self._name} is still busy after {timeout:g} s")
            time.sleep(0.02)
        return status

    def close(self) -> None:
        if self._backlog:
            self._backlog.close()
            self._backlog = None
        for connection in (self._train, self._predict, self._inverse, self._retrain, self._command):
            connection.close()

    def __enter__(self) -> Client:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()
