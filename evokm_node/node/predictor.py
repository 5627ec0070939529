"""A mapping's prediction ports."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from math import isfinite
from typing import Any

import numpy as np

from evokm_node.machines.model import Model
from evokm_node.node.config import MappingConfig
from evokm_node.node.live_inputs import LiveInputs
from evokm_node.node.requests import checked, flaw, is_batch
from evokm_ports import Network, PortError, Request
from evokm_ports.wire import MAX_BYTES, Message

SLICE = 64  # rows of a batch that are answered between two other requests
MAX_BATCHES = 16


class Predictor:
    def __init__(
        self, network: Network, prefix: str, config: MappingConfig, announce: Callable[..., object]
    ) -> None:
        self.model: Model | None = None
        self._loop, self._inputs = network.loop, len(config.layout.inputs)
        self._names = [channel.name for channel in config.outputs]
        self._live = LiveInputs(config, announce)
        derived = ", ".join(c.name for c in config.layout.inputs[len(config.inputs) :])
        self._hint = f" (the measured inputs, then {derived})" if derived else ""
        self._batches = 0
        network.input(f"{prefix}/predict:io", self._predict, read_only=True)
        network.input(f"{prefix}/predict:i", self._stream, latest=True)
        self._out = network.output(f"{prefix}/predict:o", queue=1000)

    def _predict(self, request: Request) -> Message | None:
        body = request.body
        x = body.get("x")
        if x is None and (x := body.get("data")) is None:
            raise PortError("bad_request", "'x' is missing")
        if (found := flaw(x, self._inputs, "x")) is None:
            return self._answer(x, body)
        if not is_batch(x):
            raise PortError("bad_request", found[1] + self._hint)
        values = len(x) * len(self._names) * (2 + self._inputs * bool(body.get("jacobian")))
        if 10 * values > MAX_BYTES or self._batches >= MAX_BATCHES:
            raise PortError("too_large", "the reply would be too large, or too many batches wait")
        task = self._answer_batch(self._serving(), x, request)
        request.defer()
        self._batches += 1
        self._loop.spawn(task)
        return None

    def _stream(self, request: Request) -> Message:
        x = self._live.take(request)
        if x is None or (self.model is None and request.source):
            return {}
        answer = self._answer(x, request.body)
        self._out.write(answer, data=answer["y"], names=self._names)
        return answer

    def _serving(self) -> Model:
        if self.model is None:
            raise PortError("no_model", "there is no model yet: it needs training rows first")
        return self.model

    def _answer(self, x: list[float], body: Message) -> Message:
        model = self.model or self._serving()
        y, std, novel = model.answer_row(x)
        if not isfinite(sum(std)):
            raise PortError("bad_request", "x is so far out that the kernel overflows")
        reply = {
            "y": y,
            "std": std,
            "novel": novel,
            "version": model.version,
            "revision": model.revision,
        }
        if len(body) > 1:
            if body.get("jacobian"):
                reply["jacobian"] = model.jacobian(x).tolist()
            if type(body.get("t")) in (float, int):
                reply["t"] = body["t"]
        return reply

    def _answer_batch(self, model: Model, x: list[Any], request: Request) -> Iterator[None]:
        """One model answers all of it, even if another is promoted meanwhile."""
        jacobian = bool(request.body.get("jacobian"))
        reply: Message = {"y": [], "std": [], "novel": []} | ({"jacobian": []} if jacobian else {})
        try:
            for at in range(0, len(x), SLICE):
                if at:
                    yield
                part = enumerate(x[at : at + SLICE], at)
                rows = np.array([checked(row, self._inputs, f"x[{i}]") for i, row in part], float)
                answer = model.answer(rows)
                if not np.isfinite(answer.std).all():
                    raise PortError("bad_request", "a row is so far out that the kernel overflows")
                reply["y"] += model.outputs.present(answer.y)
                reply["std"] += answer.std.tolist()
                reply["novel"] += answer.novel.tolist()
                if jacobian:
                    reply["jacobian"] += [model.jacobian(row).tolist() for row in rows]
            request.reply(reply | {"version": model.version, "revision": model.revision})
        except PortError as error:
            request.reply(error.reply())
        finally:
            self._batches -= 1
