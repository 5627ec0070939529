"""A mapping's prediction ports. Their handlers run on threads that do no learning."""

from __future__ import annotations

import time
from collections.abc import Callable, Iterator
from functools import partial
from math import isfinite
from typing import Any

import numpy as np

from evokm_node.arrays import Array
from evokm_node.body.dynamics import MAX_JOINTS
from evokm_node.body.mechanics import NO_BODY
from evokm_node.machines import inverse
from evokm_node.node.config import MappingConfig
from evokm_node.node.ingest.requests import checked, flaw, is_batch, refusing
from evokm_node.node.serving.blend import Blend, Serving
from evokm_node.node.serving.front import front
from evokm_node.node.serving.live_inputs import LiveInputs
from evokm_ports import Network, PortError, Request
from evokm_ports.wire import MAX_BYTES, MAX_CONTAINERS, MAX_VALUES, Message

SLICE = 0.002  # seconds of a batch that are worked between two other requests
MAX_TASKS = 16
EXTRAS = ("jacobian", "terms")  # what a request may ask for beside the answer


class Predictor:
    def __init__(
        self, network: Network, prefix: str, config: MappingConfig, announce: Callable[..., object]
    ) -> None:
        def announce_later(kind: str, **figures: Any) -> None:
            network.loop.post(partial(announce, kind, **figures))

        self._inputs = len(config.layout.inputs)
        self._names = [channel.name for channel in config.outputs]
        self._live = LiveInputs(config, announce_later)
        derived = [channel.name for channel in config.layout.inputs[len(config.inputs) :]]
        self._hint = f" (the measured inputs, then {', '.join(derived)})" if derived else ""
        self._limits = [channel.limits for channel in config.inputs] + [None] * len(derived)
        self._tasks, self._queries, streams = (
            0,
            network.thread("queries"),
            network.thread("streams"),
        )
        for loop in (self._queries, streams):  # each thread has its own error state
            loop.post(partial(np.seterr, all="ignore"))
        ahead = front()
        tell = ahead.serve if ahead else lambda _: None
        self.serving = Serving(network.loop.later, config.guard, config.blend, tell)
        asked = partial(network.input, read_only=True, loop=self._queries)
        asked(f"{prefix}/predict:io", self._predict, front=ahead)
        asked(f"{prefix}/inverse:io", self._inverse)
        network.input(f"{prefix}/predict:i", self._stream, latest=True, loop=streams)
        self._out = network.output(f"{prefix}/predict:o", queue=1000, loop=streams)

    def _predict(self, request: Request) -> Message | None:
        body = request.body
        x = body.get("x")
        if x is None and (x := body.get("data")) is None:
            raise PortError("bad_request", "'x' is missing")
        if (found := flaw(x, self._inputs, "x")) is None:
            self._check_reply(1, body)
            return self._answer(x, body)
        if not is_batch(x):
            raise PortError("bad_request", found[1] + self._hint)
        self._check_reply(len(x), body)
        self._spawn(request, self._answer_batch(self._blend(body), x, body))
        return None

    def _stream(self, request: Request) -> Message:
        x = self._live.take(request)
        if x is None or (self.serving.blend is None and request.source):
            return {}
        answer = self._answer(x, request.body)
        self._out.write(answer, data=answer["y"], names=self._names)
        return answer

    def _inverse(self, request: Request) -> None:
        self._spawn(request, self._solve(self._blend(), request.body))

    def _blend(self, body: Message | None = None) -> Blend:
        if (blend := self.serving.blend) is None:
            raise PortError("no_model", "there is no model yet: it needs training rows first")
        if body and body.get("terms") and not blend.new.model.shared:
            raise PortError("bad_request", f"there are no terms: {NO_BODY}")
        return blend

    def _check_reply(self, rows: int, body: Message) -> None:
        """A reply is held to the limits of any message, or no client of ours would read it."""
        outputs, jacobian, terms = len(self._names), *(bool(body.get(key)) for key in EXTRAS)
        lists = 2 + (1 + outputs) * jacobian + (6 + outputs) * terms
        values = 1 + lists + outputs * (2 + self._inputs * jacobian)
        values += (10 + outputs * (4 + min(self._inputs, MAX_JOINTS))) * terms
        most = min((MAX_CONTAINERS - 16) // lists, min(MAX_VALUES, MAX_BYTES // 9 - 99) // values)
        if rows > most:
            raise PortError("too_large", f"one reply holds {most} such rows: ask in parts")

    def _answer(self, x: list[float], body: Message) -> Message:
        blend, rows = self._blend(body), np.array([x], float)
        y, std, novel = blend.answer(rows, share := blend.share())
        if not isfinite(std.sum()):
            raise PortError("bad_request", "x is so far out that the kernel overflows")
        given = blend.new.model.outputs.present(y)[0]
        reply = {"y": given, "std": std[0].tolist(), "novel": bool(novel[0])} | _origin(blend)
        if body.get("terms"):
            reply["terms"] = _terms(blend, rows[0], y[0], share)
        if body.get("jacobian"):
            reply["jacobian"] = blend.new.jacobian(rows[0]).tolist()
        if type(body.get("t")) in (float, int):
            reply["t"] = body["t"]
        return reply

    def _spawn(self, request: Request, work: Iterator[Message | None]) -> None:
        """Does the work in steps between other requests. The last thing it yields is the reply."""
        if self._tasks >= MAX_TASKS:
            raise PortError("too_large", f"{MAX_TASKS} batches or inverse queries wait already")

        def task() -> Iterator[None]:
            reply: Message | None = PortError("failed", "the query failed").reply()
            try:
                for reply in work:
                    if reply is not None:
                        break
                    yield
            except PortError as error:
                reply = error.reply()
            finally:
                self._tasks -= 1
                request.reply(reply or PortError("failed", "the query failed").reply())

        request.defer()
        self._tasks += 1
        self._queries.spawn(task())

    def _answer_batch(self, blend: Blend, x: list[Any], body: Message) -> Iterator[Message | None]:
        """One moment's models answer all of it, even if another is promoted meanwhile."""
        extras = [key for key in EXTRAS if body.get(key)]
        reply: Message = {key: [] for key in ("y", "std", "novel", *extras)}
        share, size = blend.share(), (least := 1 if extras else 16)
        while (at := len(reply["y"])) < len(x):
            began, part = time.monotonic(), enumerate(x[at : at + size], at)
            rows = np.array([checked(row, self._inputs, f"x[{i}]") for i, row in part], float)
            answer = blend.answer(rows, share)
            if not np.isfinite(answer.std).all():
                raise PortError("bad_request", "a row is so far out that the kernel overflows")
            reply["y"] += blend.new.model.outputs.present(answer.y)
            reply["std"] += answer.std.tolist()
            reply["novel"] += answer.novel.tolist()
            if "terms" in extras:
                reply["terms"] += [
                    _terms(blend, *own, share) for own in zip(rows, answer.y, strict=True)
                ]
            if "jacobian" in extras:
                reply["jacobian"] += [blend.new.jacobian(row).tolist() for row in rows]
            quick = time.monotonic() - began < SLICE
            size = 2 * size if quick else max(size // 2, least)
            yield None
        yield reply | _origin(blend)

    def _solve(self, blend: Blend, body: Message) -> Iterator[Message | None]:
        model, y, x = blend.new.model, body.get("y", body.get("data")), body.get("x")
        fixed = body.get("fixed")
        options = (
            [fixed] if type(fixed) in (int, str) else fixed or (),
            self._narrowed(body.get("limits")),
        )
        with refusing("bad_request"):
            for best in inverse.solutions(
                model, y, x, *options, body.get("weights"), body.get("tolerance")
            ):
                found = {"x": best.x.tolist(), "y": model.outputs.present(best.y[None])[0]}
                yield None
        yield best._asdict() | found | {"std": best.std.tolist()} | _origin(blend)

    def _narrowed(self, asked: Any) -> Any:
        """A request's limits hold within those of the configuration."""
        with refusing("bad_request"):
            given = dict(inverse.limited(asked, self._inputs))
        return [
            np.clip(given[index], *own) if own and index in given else given.get(index, own)
            for index, own in enumerate(self._limits)
        ]


def _terms(blend: Blend, x: Array, y: Array, share: float) -> Message:
    terms = blend.terms(x, y, share)
    if not np.isfinite(terms.rest).all():
        raise PortError("bad_request", "x is so far out that its terms overflow")
    return {name: term.tolist() for name, term in terms._asdict().items()}


def _origin(blend: Blend) -> Message:
    return {"version": blend.new.model.version, "revision": blend.new.model.revision}
