"""Contexts: each state that the robot has been in, with its rows and its model."""

from __future__ import annotations

import copy
import dataclasses
from dataclasses import dataclass, field

import numpy as np

from evokm_node.arrays import Array
from evokm_node.errors import EvokmError
from evokm_node.learning import events
from evokm_node.learning.constants import MEMORY
from evokm_node.learning.diagnosis.noise import PROVEN, WIDEST, Noise
from evokm_node.learning.events import Cause, Change
from evokm_node.learning.online import OnlineModel
from evokm_node.learning.retuning.anchors import NO_HERITAGE, Heritage
from evokm_node.learning.retuning.correction import Prior
from evokm_node.learning.retuning.schedule import Schedule
from evokm_node.learning.tally import Tally
from evokm_node.learning.window import Window
from evokm_node.machines.model import Model

UNNAMED, NAMED = 8, 100  # the most contexts without a name, and with one
VERSIONS = 5  # of each context, that are kept for a rollback
EARLIER = -1  # in place of a number: the serving context as it was before it changed
NO_LOAD = Change(Cause.PAYLOAD, None, 0.0, 0.0)


@dataclass(eq=False)
class Context:
    number: int
    window: Window
    schedule: Schedule = field(default_factory=Schedule)
    name: str | None = None
    online: OnlineModel | None = None
    noise: Noise = field(default_factory=lambda: Noise.of(1))
    prior: Prior | None = None  # the model that it started from, if no named cause explains it
    parent: int = 0  # the context that it started from
    change: Change | None = None  # by which it did
    payload: Change = NO_LOAD  # counted from the state in which the body was first learned
    declared_mass: float | None = None  # that the robot last gave with its name
    wear: list[Change] = field(default_factory=list)  # that it has followed, by cause and channel
    earlier: Context | None = None  # itself, before it changed in place
    fitted: bool = True  # no search is owed for its change
    seconds: float = 0.0  # that the robot has spent in it
    heritage: Heritage = NO_HERITAGE  # of the model that it was given, if it was given one
    versions: list[int] = field(default_factory=list)  # the newest that it has served

    @property
    def behind(self) -> bool:
        """Whether its window has rows that its model has yet to learn."""
        return self.online is not None and self.online.next_row < self.window.end

    @property
    def proven(self) -> bool:
        """Whether its model has been good of late. A body keeps that through new places."""
        noise, body = self.noise, self.online is not None and self.online.model.shared > 0
        old = min(noise.seconds, self.seconds) >= MEMORY and noise.rowwise.max() < WIDEST
        return noise.proven >= PROVEN or (body and old)

    def holds(self, mass: float) -> bool:
        """Whether its model stands for this payload. One that is no body cannot say otherwise."""
        near = abs(mass - (self.payload.size or 0.0)) <= 2 * (self.payload.std or 0.0)
        return near or mass == self.declared_mass or not (self.online and self.online.model.shared)

    def copy(self) -> Context:
        return dataclasses.replace(
            self,
            window=self.window.copy(),
            schedule=copy.copy(self.schedule),
            online=copy.copy(self.online),
            earlier=self.earlier and self.earlier.copy(),
        )

    def take(self, number: float) -> Array:
        """Takes the rows from this number on out of its window."""
        kept, taken = self.window.split(number)
        self.window.replace(kept)
        self.schedule.rows = max(0, self.schedule.rows - len(taken))
        return taken


class Bank:
    """The serving context is the last, and the others are in the order in which they served."""

    def __init__(self, contexts: list[Context], tally: Tally) -> None:
        self.contexts, self._tally = contexts, tally

    @property
    def current(self) -> Context:
        return self.contexts[-1]

    @property
    def base(self) -> Context:
        return self.base_of(self.current)

    def base_of(self, own: Context) -> Context:
        """The one that differs from it by a payload alone, and is known better."""
        loaded = own.change and own.change.cause is Cause.PAYLOAD
        found = self.find(own.parent) if loaded and own.parent != own.number else None
        return found or own

    def unloaded(self) -> Context | None:
        """The body without a load, if the serving context has begun with one, or may have."""
        own, parent = self.current, self.find(self.current.parent)
        may = (
            own.change and own.change.cause in (Cause.PAYLOAD, Cause.UNKNOWN) and parent is not own
        )
        base = self.base_of(parent) if may and parent else None
        return base if base and base.online and base.online.model.shared else None

    def find(self, key: int | str) -> Context | None:
        if key == EARLIER:
            return self.current.earlier
        return next((c for c in self.contexts if key in (c.number, c.name)), None)

    def get(self, key: int | str) -> Context:
        if key == EARLIER or (context := self.find(key)) is None:
            known = ", ".join(c.name or str(c.number) for c in self.contexts)
            raise EvokmError(f"there is no context {key}; there are {known}")
        return context

    def others(self) -> dict[int, Model]:
        """The models that the robot may return to."""
        own, earlier = self.current.online, self.current.earlier
        every = {c.number: c for c in self.contexts[:-1]} | ({EARLIER: earlier} if earlier else {})
        models = {key: c.online.model for key, c in every.items() if c.online}
        return {k: m for k, m in models.items() if own and m.outputs.like(own.model.outputs)}

    def copies(self) -> list[Context]:
        """An idle window's rows are joined first, so that all its copies have the same array."""
        for context in (*self.contexts[:-1], *(c.earlier for c in self.contexts if c.earlier)):
            context.window.replace(context.window.rows)
        return [context.copy() for context in self.contexts]

    def enter(self, context: Context) -> None:
        self.contexts = [c for c in self.contexts if c is not context] + [context]

    def replace(self, context: Context, earlier: Context | None) -> Context:
        """In place of the serving one, and under its number and name."""
        old = self.current
        earlier = earlier and dataclasses.replace(
            earlier, earlier=None, versions=[*earlier.versions]
        )
        self._orphan([n for n in old.versions if not (earlier and n in earlier.versions)])
        self.contexts[-1] = dataclasses.replace(
            context, number=old.number, name=old.name, earlier=earlier
        )
        return self.current

    def make_room(self) -> None:
        unnamed = [context for context in self.contexts if context.name is None]
        if len(unnamed) > UNNAMED:
            oldest = next(context for context in unnamed if context is not self.base)
            self.forget(oldest, "it has not served for longest")

    def check_room(self) -> None:
        if sum(context.name is not None for context in self.contexts) >= NAMED:
            raise EvokmError(f"{NAMED} contexts have names, which is the limit: forget one first")

    def forget(self, context: Context, reason: str) -> None:
        self.contexts.remove(context)
        self._tally.switches = tuple(s for s in self._tally.switches if s.context != context.number)
        self._orphan(context.versions)
        self._tally.tell(events.ContextForgotten(context.number, context.name, reason))

    def _orphan(self, versions: list[int]) -> None:
        self._tally.orphans = sorted(self._tally.orphans + versions)[-VERSIONS:]


def added(first: Change, second: Change) -> Change:
    """The two together, as the second. Centres count by their sizes."""
    sizes = np.array([first.size or 0.0, second.size or 0.0])
    centre = sizes @ [first.centre, second.centre] / (sizes.sum() or np.inf)
    std = float(np.hypot(first.std or 0.0, second.std or 0.0))
    geometry = None if first.size and first.geometry != second.geometry else second.geometry
    return dataclasses.replace(
        second, size=float(sizes.sum()), std=std, centre=(*centre.tolist(),), geometry=geometry
    )
