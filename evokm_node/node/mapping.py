"""What every mapping has, whether it learns or follows: predictions, events and `model:o`."""

from __future__ import annotations

import logging
import time
import zlib
from typing import Any

import numpy as np

from evokm_node.arrays import Array
from evokm_node.machines import model_file
from evokm_node.machines.model import Model
from evokm_node.node.answers import COVERED, NEWS, since_reset
from evokm_node.node.config import MappingConfig
from evokm_node.node.model_transfer import ROOM, Shipping, is_large
from evokm_node.node.serving.calibration import CalibrationStatus
from evokm_node.node.serving.explorer import Explorer
from evokm_node.node.serving.predictor import Predictor
from evokm_node.node.status_text import condition, describe
from evokm_node.node.storage.history import History
from evokm_ports import InputPort, Network, OutputPort, PortError
from evokm_ports.wire import Message

log = logging.getLogger("evokm")

COVERAGE_SECONDS = 5  # between two looks at the coverage, while nobody asks for it
_TROUBLE = (
    *("fault", "contact", "drift", "job_failed", "storage_failed", "damaged"),
    "internal_error",
    *("source_silent", "input_stale", "clock_skew", "connection_refused"),
)


class Mapping:
    def __init__(
        self,
        network: Network,
        name: str,
        prefix: str,
        config: MappingConfig,
        history: History,
    ) -> None:
        self.name, self.prefix, self.config, self.history = name, prefix, config, history
        self.network = network
        self.model: Model | None = None
        self._serving = Predictor(network, prefix, config, self.announce).serving
        self.explorer = Explorer(network.loop, config, self.rows)
        self._events = network.output(f"{prefix}/events:o")
        self._models = network.output(f"{prefix}/model:o", queue=4)
        self._models.on_reader = self._publish_model  # so a late joiner gets the current one
        self._published: Model | None = None
        self.shipping, self._condition = Shipping(), ("", 0.0)
        self._calibration, self._ticks = CalibrationStatus(), 0

    def serve(self, model: Model | None, passing: bool = False) -> None:
        old, self.model = self.model, model
        self._serving.offer(model, passing)
        if model and (old is None or old.version != model.version):
            self._publish_model()

    def rows(self) -> Array:
        """Those of the serving context, as they were measured."""
        return np.empty((0, 2 + len(self.config.inputs + self.config.outputs)))

    def ports(self) -> list[InputPort | OutputPort]:
        return [p for name, p in self.network.ports.items() if name.startswith(self.prefix + "/")]

    def watch_ports(self) -> None:
        """Once they are all open: a connection that one of them has to close becomes an event."""

        def refused(port: str, peer: str, reason: str) -> None:
            figures = {"port": port, "source": peer[:255], "reason": reason}
            self.network.loop.post(lambda: self.announce("connection_refused", **figures))

        for port in self.ports():
            port.on_trouble = refused

    def announce(self, kind: str, **figures: Any) -> None:
        self.publish(self.history.note({"event": kind, **figures}))

    def publish(self, event: Message) -> None:
        try:
            self._events.write(event)
        except PortError:  # too large, with the kernels of so many machines
            self._events.write(self.history.events[-1])
        if event["event"] == "reset":
            self._publish_model()
        if event["event"] != "progress":
            level = logging.WARNING if event["event"] in _TROUBLE else logging.INFO
            log.log(
                level,
                "%s: %s",
                self.name,
                describe(event),
                extra={"topic": (self.name, event["event"])},
            )

    @property
    def discarded(self) -> bool:
        """Whether no model has come since a reset. The history keeps that over a restart."""
        return self.model is None and any(e["event"] == "reset" for e in self.history.events)

    def serving_model(self) -> Model:
        if self.model is None:
            raise PortError("no_model", "there is no model yet")
        return self.model

    def model_message(self) -> Message:
        """If the model does not fit, the message says where to `fetch` it in parts."""
        model = self.serving_model()
        message: Message = {"version": model.version, "revision": model.revision}
        if is_large(model) or len(data := model_file.encode(model)) > ROOM:
            return message | {"fetch": self.prefix}
        message["model"], plan = data, self._serving.plan_of(model)
        if plan is None or len(data) + len(plan.bytes) > ROOM:
            return message
        steps = plan.bytes.tobytes()
        return message | {"plan": steps, "crc": zlib.crc32(steps), "blend": self.config.blend}

    def tick(self) -> None:
        """Called once a second."""
        # A slow reader loses messages, and must not go on with a discarded model for that.
        if self.model is not self._published or self.discarded:
            self._publish_model()
        vitals, self._ticks = self.vitals(), self._ticks + 1
        if not self._ticks % COVERAGE_SECONDS and "coverage" not in self._readiness():
            vitals |= self.explorer.status(self.model, vitals.get("accepted", 0))
        self._note_condition(vitals)

    def vitals(self) -> Message:
        """The part of the status that says how it is."""
        return {"version": self.model.version if self.model else 0}

    def report(self) -> Message:
        """The status, with the mapping's condition in words and the time since which it holds."""
        status = self.status()
        status |= self.explorer.status(self.model, status["accepted"]) | self._calibration(
            self.model
        )
        self._note_condition(status)
        news = (own["t"] for own in reversed(self.history.events) if own["event"] in NEWS)
        return (
            status
            | {"news": next(news, None)}
            | dict(zip(("condition", "since"), self._condition, strict=True))
        )

    def _note_condition(self, status: Message) -> None:
        if (words := condition(status)) != self._condition[0]:
            self._condition = words, time.time()
        reached = {"healthy": words == "healthy", "coverage": status.get("coverage", 0) > COVERED}
        for reason in (own for own in reached if reached[own] and own not in self._readiness()):
            self.announce("ready", reason=reason)

    def _readiness(self) -> set[str]:
        """The reasons for which it has said that it is ready."""
        return {
            own["reason"] for own in since_reset(self.history.events) if own["event"] == "ready"
        }

    def status(self) -> Message:
        model, layout = self.model, self.config.layout
        pipeline = model.pipeline if model else layout.pipeline
        scale = model.torque_scale if model else None
        return {
            "version": model.version if model else 0,
            "revision": model.revision if model else 0,
            "accepted": 0,
            "busy": False,
            "state": "healthy" if model else "learning",
            "context": 0,
            "contexts": 0,
            "contacts": 0,
            "drifts": 0,
            "retunes": 0,
            "faults": 0,
            "inputs": [channel.name for channel in layout.measured],
            "derived": [channel.name for channel in layout.inputs[len(layout.measured) :]],
            "delay": pipeline.delay,
            "pipeline": model_file.pipeline_record(pipeline),
            "outputs": [channel.name for channel in layout.outputs],
            "torque_scale": None if scale is None else scale.tolist(),
            "servo": layout.servo,
            "periods": {c.name: c.period for c in layout.channels if c.period},
            "classes": {c.name: c.labels for c in model.outputs.channels if c.labels}
            if model
            else {},
            "evaluator": blend.new.evaluator if (blend := self._serving.blend) else None,
            "machines": model.describe() if model else [],
            "ports": {port.name.rpartition("/")[2]: port.describe() for port in self.ports()},
        }

    def close(self) -> None:
        pass

    def _publish_model(self) -> None:
        self._published = self.model
        if self._models.has_readers and self.discarded:
            self._models.write(version=0, revision=0, reset=True)
        elif self._models.has_readers and self.model:
            self._models.write(self.model_message())
