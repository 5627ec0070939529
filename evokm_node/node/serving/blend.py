"""Which models answer now, and with what share: the blend between an old one and a new one."""

from __future__ import annotations

import contextlib
import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from evokm_node.arrays import Array
from evokm_node.body.mechanics import Terms
from evokm_node.machines.guard import Guard, between
from evokm_node.machines.lowering import NoPlanError
from evokm_node.machines.model import FORWARD, Answer, Model
from evokm_node.native.library import absence, library
from evokm_node.native.plan import Plan


class Guarded:
    """A model with its clamp and fallback, and the plan of the two if that can run."""

    def __init__(self, model: Model, guard: Guard) -> None:
        self.model, self.guard, self.evaluator = model, guard, "compiled"
        self.plan: Plan | None = None
        try:
            if library():
                self.plan = model.plan(guard)
            else:
                self.evaluator = f"numpy: {absence()}"
        except NoPlanError as error:
            self.evaluator = f"numpy: {error}"

    def answer(self, rows: Array) -> Answer:
        if self.plan and len(rows) == 1:
            y, std, degree = self.plan.answer(rows[0])
            return Answer(y[None], std[None], np.array([degree > 1]))
        y, std, novelty = self.model.graded(rows)
        return Answer(self.guard.apply(self.model.outputs.channels, y, novelty), std, novelty > 1)

    def jacobian(self, x: Array) -> Array:
        return self.plan.jacobian(x) if self.plan and len(x) <= FORWARD else self.model.jacobian(x)

    @cached_property
    def whole_plan(self) -> Plan | None:
        """With a body's terms, which take too long to lower for every revision."""
        return self.model.plan(self.guard, True) if self.plan and self.model.shared else self.plan

    def terms(self, x: Array, y: Array) -> Terms:
        """Of a body at one row, with the rest that makes up the answer y."""
        if self.whole_plan is None:
            return self.model.mechanics.terms(self.model.inputs.encode(x[None]), y)
        own, mass, (coriolis, gravity, friction, rest) = self.whole_plan.terms(x)
        return Terms(mass, coriolis, gravity, friction, rest + (y - own))


@dataclass(frozen=True)
class Blend:
    """Passes from `old` to `new` in `seconds` from `since`."""

    new: Guarded
    old: Guarded | None = None
    since: float = 0.0
    seconds: float = 0.0
    clock: Callable[[], float] = time.monotonic

    def share(self) -> float:
        return min((self.clock() - self.since) / self.seconds, 1.0) if self.old else 1.0

    def answer(self, rows: Array, share: float) -> Answer:
        after, channels = self.new.answer(rows), self.new.model.outputs.channels
        if self.old is None or share == 1:
            return after
        before = self.old.answer(rows)
        y = self.new.guard.apply(channels, between(channels, before.y, after.y, share), 0.0)
        return Answer(y, before.std + share * (after.std - before.std), before.novel | after.novel)

    def terms(self, x: Array, y: Array, share: float) -> Terms:
        """Of the answer y. If the old model is no such body, the rest takes up the difference."""
        after = self.new.terms(x, y)
        if self.old is None or share == 1 or self.old.model.shared != self.new.model.shared:
            return after
        pairs = zip(self.old.terms(x, y), after, strict=True)
        return Terms(*(old + share * (new - old) for old, new in pairs))


class Serving:
    """The learning thread offers models. Any thread may read `blend`, which is swapped whole."""

    def __init__(
        self,
        later: Callable[[float, Callable[[], object]], None],
        guard: Guard,
        seconds: float,
        tell: Callable[[Blend | None], None],
        clock: Callable[[], float] = time.monotonic,
    ) -> None:
        self.blend: Blend | None = None
        self._later, self._guard, self._seconds, self._tell = later, guard, seconds, tell
        self._newest: Model | None = None
        self._clock, self._rested = clock, 0.0

    def offer(self, model: Model | None, passing: bool = False) -> None:
        """A `passing` revision is soon followed by another, so it need not be served."""
        self._newest, now = model, self.blend
        if model is None or now is None or not model.outputs.like(now.new.model.outputs):
            self._set(Blend(Guarded(model, self._guard)) if model else None)
        elif model is not now.new.model and now.old is None:
            began = self._clock()
            if passing and began < self._rested and model.version == now.new.model.version:
                return
            new, since = Guarded(model, self._guard), self._clock()
            self._rested = since + 10 * (since - began)
            old = now.new if self._seconds else None
            self._set(Blend(new, old, since, self._seconds, self._clock))
            if self._seconds:
                self._later(self._seconds, lambda: self._blended(new))

    def plan_of(self, model: Model) -> Plan | None:
        """For others to run, so it needs no library here."""
        if self.blend and self.blend.new.model is model and self.blend.new.plan:
            return self.blend.new.whole_plan
        with contextlib.suppress(NoPlanError):
            return model.plan(self._guard, terms=True)
        return None

    def _blended(self, new: Guarded) -> None:
        """A model that came meanwhile has waited, since to turn to it would have been a jump."""
        if self.blend and self.blend.new is new:
            self._set(Blend(new))
            self.offer(self._newest)

    def _set(self, blend: Blend | None) -> None:
        self.blend = blend
        self._tell(blend)
