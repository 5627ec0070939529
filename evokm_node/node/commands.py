"""The operations of `cmd:i`. Each one's docstring is its line in `help`."""

from __future__ import annotations

import os
import re
import time
from collections.abc import Callable

from evokm_node import __version__
from evokm_node.learning.learner import Learner
from evokm_node.learning.rows import NUMBER
from evokm_node.machines import model_file
from evokm_node.machines.coding import MAX_VALUE
from evokm_node.machines.model import Model
from evokm_node.node.ingest.requests import refusing
from evokm_node.node.jobs.supervisor import Workers
from evokm_node.node.mapping import Mapping
from evokm_node.node.serving.calibration import pose_errors
from evokm_node.node.trainer import Trainer
from evokm_ports import PortError, Request, wire
from evokm_ports.wire import Message, show

READING = (
    "help",
    "status",
    "history",
    "trace",
    "poses",
    "versions",
    "model",
    "rows",
    "contexts",
    "errors",
    "searches",
    "explore",
)
CHANGING = (
    *("retrain", "cancel", "pause", "resume", "pin", "unpin"),
    *("rollback", "reset", "load", "save", "context", "rename", "forget", "urdf", "calibrate"),
)
ALIASES = {"info": "status", "train": "retrain", "continue": "resume"}  # learningMachine's words
PAGE = 400_000  # values in one reply of `rows`


class Commands:
    def __init__(self, name: str, mappings: dict[str, Mapping], workers: Workers) -> None:
        self._name, self._mappings, self._workers = name, mappings, workers
        self._started = time.monotonic()

    def __call__(self, request: Request) -> Message | None:
        op = wire.text(request.body, "op")
        op = ALIASES.get(op, op)
        if op not in READING + CHANGING:
            known = ", ".join(READING + CHANGING)
            raise PortError("bad_request", f"unknown op {show(op)}; the ops are {known}")
        if op in CHANGING:
            request.require_trust(op)
            before = request.body.get("before")
            if isinstance(before, int | float) and time.monotonic() - self._started > before:
                raise PortError("failed", f"{op} came too late, and was not carried out")
        operation: Callable[[Request], Message | None] = getattr(self, op)
        with refusing("bad_request"):
            return operation(request)

    def help(self, request: Request) -> Message:
        """List the operations."""
        return {"help": [f"{op}: {getattr(self, op).__doc__}" for op in READING + CHANGING]}

    def status(self, request: Request) -> Message:
        """Report on every mapping, or on `mapping`."""
        chosen = (
            [self._mapping(request)] if request.body.get("mapping") else self._mappings.values()
        )
        return {
            "name": self._name,
            "release": __version__,
            "pid": os.getpid(),
            "workers": self._workers.pids(),
            "uptime": time.monotonic() - self._started,
            "mappings": {mapping.name: mapping.report() for mapping in chosen},
        }

    def history(self, request: Request) -> Message:
        """Give the last events: up to `limit`, and of the kind `event` if that is given."""
        kind, limit = request.body.get("event"), _count(request, "limit", 500)
        events = [e for e in self._mapping(request).history.events if kind in (None, e["event"])]
        return {"events": events[max(0, len(events) - limit) :]}

    def errors(self, request: Request) -> Message:
        """Give the error over the mapping's whole life, as `row`, `t` and `nmse`."""
        return self._mapping(request).history.errors()

    def searches(self, request: Request) -> Message:
        """Give the last searches, each with its best `error` after so many `evaluations`."""
        return {"searches": self._mapping(request).history.searches}

    def explore(self, request: Request) -> None:
        """Propose a motion from `x`, within `limits`, `speed` and `acceleration`, or `poses`."""
        mapping = self._mapping(request)
        mapping.explorer.answer(request, mapping.model)

    def trace(self, request: Request) -> Message:
        """Give the newest training rows' outputs, as predicted and as measured."""
        return self._trainer(request).service.read(
            lambda own: own.errors.trace() | {"labels": own.labels}
        )

    def poses(self, request: Request) -> Message:
        """Give the serving model's errors on the newest rows that it has learned."""
        trainer = self._trainer(request)
        return pose_errors(trainer.serving_model(), trainer.config.layout, trainer.rows())

    def versions(self, request: Request) -> Message:
        """List the versions that are kept, each with its context."""
        trainer = self._trainer(request)
        versions, events = trainer.service.journal.versions(), trainer.history.events
        told = {event["version"]: event for event in events if event["event"] == "promoted"}
        owners = trainer.service.read(lambda learner: [*map(learner.versions.context_of, versions)])
        return {
            "versions": versions,
            "promotions": [
                told.get(number, {}) | {"version": number, "context": context}
                for number, context in zip(versions, owners, strict=True)
            ],
            "previous": next(iter(trainer.service.earlier()), None),
        }

    def model(self, request: Request) -> Message:
        """Give the serving model, as the bytes of a model file; or one `part` of those."""
        mapping = self._mapping(request)
        if "part" in request.body:
            return mapping.shipping.part(mapping.serving_model(), _count(request, "part", 0))
        if "model" not in (message := mapping.model_message()):
            raise PortError("too_large", "the model fills more than one message: ask for `part` 0")
        return message

    def rows(self, request: Request) -> Message:
        """Give a page of the serving context's rows, from row number `first`; `next` leads on."""

        def page(learner: Learner) -> Message:
            rows = learner.rows()
            rows = rows[rows[:, NUMBER] >= _count(request, "first", 0)]
            size = min(20_000, PAGE // rows.shape[1])
            following = int(rows[size, NUMBER]) if size < len(rows) else None
            return learner.layout.table(rows[:size], learner.labels) | {"next": following}

        return self._trainer(request).service.read(page)

    def contexts(self, request: Request) -> Message:
        """List the contexts that are remembered."""
        return {"contexts": self._trainer(request).service.read(Learner.contexts)}

    def context(self, request: Request) -> Message:
        """Say that the robot is in the context `name`, from the stamp `t`, holding `mass` kg."""
        trainer, name = self._trainer(request), _name(request)
        t, mass = (_number(request, key) for key in ("t", "mass"))
        trainer.catch_up()
        with trainer.acting():
            reply = trainer.service.enter(name, t, mass)
        trainer.catch_up()  # a context serves only once it has learned its last rows
        return reply

    def calibrate(self, request: Request) -> Message:
        """Say that the load in the hand weighs `mass` kg, which sets the `torque_scale`."""
        trainer, mass = self._trainer(request), _number(request, "mass")
        if mass is None:
            raise PortError("bad_request", "'mass' is missing")
        scale = trainer.command(lambda learner: learner.calibrate(mass), after_rows=True)
        return {"torque_scale": scale}

    def rename(self, request: Request) -> Message:
        """Give `name` to the serving context, or to `context`."""
        trainer, name = self._trainer(request), _name(request)
        key = _context(request, trainer.service.status()["context"])
        trainer.command(lambda learner: learner.name(key, name))
        return {}

    def forget(self, request: Request) -> Message:
        """Forget `context`, which is a number or a name."""
        key = _context(request, request.body.get("name"))
        self._trainer(request).command(lambda learner: learner.forget(key))
        return {}

    def retrain(self, request: Request) -> Message | None:
        """Start a search; with `wait`, answer with its outcome."""
        return self._trainer(request).retrain(request)

    def cancel(self, request: Request) -> Message:
        """Drop the running search."""
        return {"cancelled": self._trainer(request).command(Learner.cancel)}

    def pause(self, request: Request) -> Message:
        """Reject training rows until `resume`."""
        self._trainer(request).command(lambda learner: learner.pause(True))
        return {}

    def resume(self, request: Request) -> Message:
        """Take training rows again."""
        self._trainer(request).command(lambda learner: learner.pause(False))
        return {}

    def pin(self, request: Request) -> Message:
        """Keep the serving model exactly as it is until `unpin`."""
        self._trainer(request).command(lambda learner: learner.pin(True), after_rows=True)
        return {}

    def unpin(self, request: Request) -> Message:
        """Let the model learn and be replaced again."""
        self._trainer(request).command(lambda learner: learner.pin(False))
        return {}

    def rollback(self, request: Request) -> Message:
        """Serve this context's version before this one, or `version`, under a new number."""
        trainer = self._trainer(request)
        trainer.catch_up()
        serving = trainer.model.version if trainer.model else 0
        if _count(request, "serving", serving) != serving:
            raise PortError("failed", f"version {serving} serves by now, so nothing was changed")
        wanted = _count(request, "version", 0) if "version" in request.body else None
        with trainer.acting():
            trainer.service.rollback(wanted)
        return {"version": trainer.service.read(lambda learner: learner.last_version)}

    def reset(self, request: Request) -> Message:
        """Forget all rows, models and contexts."""
        self._trainer(request).command(Learner.reset)
        return {}

    def load(self, request: Request) -> Message:
        """Serve the model in `model` (a model file's bytes), or the one saved as `name`."""
        if isinstance(data := request.body.get("model"), bytes):
            place = _count(request, "part", 0), _count(request, "parts", 1)
            whole = self._trainer(request).shipping.receive(data, *place)
            return (
                {}
                if whole is None
                else self._adopt(request, model_file.decode(Model, whole), "loaded")
            )
        trainer, name = self._trainer(request), _saved(request)
        with trainer.acting():
            model = trainer.service.journal.saved_model(name)
        return self._adopt(request, model, f"loaded {name}")

    def save(self, request: Request) -> Message:
        """Keep the serving model in the state folder as `name`."""
        trainer = self._trainer(request)
        name, data = _saved(request), model_file.encode(trainer.serving_model())
        with trainer.acting():
            trainer.service.journal.save_model(name, data)
        return {}

    def urdf(self, request: Request) -> Message:
        """Take the arm's geometry from the URDF in `text`; `joints` may name its joints."""
        text, joints = request.body.get("text"), request.body.get("joints")
        if not isinstance(text, str) or not isinstance(joints, str | None):
            raise PortError(
                "bad_request", "'text' must hold a URDF, and 'joints' names with commas"
            )
        trainer = self._trainer(request)
        with trainer.acting():
            return {"changed": trainer.service.describe_robot(text, joints)}

    def _adopt(self, request: Request, model: Model, reason: str) -> Message:
        trainer = self._trainer(request)
        trainer.command(lambda learner: learner.adopt(model, reason), after_rows=True)
        return {"version": trainer.service.read(lambda learner: learner.last_version)}

    def _mapping(self, request: Request) -> Mapping:
        name, known = request.body.get("mapping"), ", ".join(self._mappings)
        if name is None and len(self._mappings) == 1:
            return next(iter(self._mappings.values()))
        if name is None:
            raise PortError("bad_request", f"'mapping' must say which: {known}")
        if not isinstance(name, str) or name not in self._mappings:
            raise PortError("not_found", f"no mapping is called {show(name)}; there are {known}")
        return self._mappings[name]

    def _trainer(self, request: Request) -> Trainer:
        mapping = self._mapping(request)
        if not isinstance(mapping, Trainer):
            raise PortError("forbidden", f"{mapping.name} is a replica, which only predicts")
        return mapping


def _count(request: Request, key: str, default: int) -> int:
    value = request.body.get(key, default)
    if type(value) is not int or value < 0:
        raise PortError("bad_request", f"'{key}' must be a whole number, not {show(value)}")
    return value


def _number(request: Request, key: str) -> float | None:
    value = request.body.get(key)
    if value is not None and not (type(value) in (int, float) and abs(value) < MAX_VALUE):
        raise PortError("bad_request", f"'{key}' must be a finite number, not {show(value)}")
    return None if value is None else float(value)


def _name(request: Request) -> str:
    name = wire.text(request.body, "name")
    if not 0 < len(name) <= 64 or not name.isprintable():
        raise PortError("bad_request", f"'name' has 1 to 64 printable characters, not {show(name)}")
    return name


def _context(request: Request, default: object) -> int | str:
    key = request.body.get("context", default)
    if type(key) is int or type(key) is str:
        return key
    raise PortError("bad_request", f"'context' must be a number or a name, not {show(key)}")


def _saved(request: Request) -> str:
    """A name, never a path: no request reaches outside the state folder."""
    name = wire.text(request.body, "name")
    if not re.fullmatch(r"\w[\w.-]{0,63}", name, re.ASCII):
        raise PortError("bad_request", f"'name' is letters, digits, - . and _, not {show(name)}")
    return name
