"""How the learner leaves a context: for a new one, for one that it remembers, or in place."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable
from typing import Any

import numpy as np

from evokm_node.arrays import Array, spaced
from evokm_node.learning import events
from evokm_node.learning.constants import CORNER_ROWS, MEMORY
from evokm_node.learning.contexts import EARLIER, Bank, Context, added
from evokm_node.learning.diagnosis import corrections
from evokm_node.learning.diagnosis.noise import PROVEN, Noise
from evokm_node.learning.events import Cause, Change, Errors, Reason, Rule
from evokm_node.learning.online import OnlineModel
from evokm_node.learning.retuning.anchors import ANCHORS, Anchors
from evokm_node.learning.retuning.correction import Prior
from evokm_node.learning.retuning.schedule import Schedule
from evokm_node.learning.rows import NUMBER, TIME, Layout
from evokm_node.learning.tally import Tally
from evokm_node.learning.versions import Versions
from evokm_node.learning.window import Window
from evokm_node.machines.model import Model
from evokm_node.machines.tool import Tool

PROBATION = 4.0  # times `hold`: a context that may be a long contact lapses if it ends sooner


@dataclasses.dataclass(frozen=True, eq=False)
class Changes:
    """`abandon` drops the running job."""

    layout: Layout
    hold: float
    bank: Bank
    tally: Tally
    versions: Versions
    abandon: Callable[[Reason], None]

    @property
    def adapting(self) -> bool:
        context = self.bank.current
        return bool(context.change and (not context.fitted or context.seconds < self.hold))

    @property
    def tested(self) -> bool:
        """Whether the model has foretold enough rows for its errors to mean something."""
        noise = self.bank.current.noise
        return noise.proven >= self.hold or noise.seconds > PROVEN

    def changed(
        self,
        model: Model,
        change: Change,
        source: Context,
        rows: Array,
        errors: Errors | None,
        how: str,
    ) -> None:
        """The robot is now as `model` says, which is that of `source` with this change.

        `errors` are those that showed it, unless the robot has announced it.
        """
        left, slow = self.bank.current, how == "slow change"
        context = self._successor(model, change, source, rows)
        if change.cause is Cause.PAYLOAD:
            change = added(
                dataclasses.replace(left.payload, size=-(left.payload.size or 0)), context.payload
            )
        if slow:  # which has passed for noise meanwhile
            context.noise = Noise.of(len(left.noise.widths), left.noise.seconds)
            same = [c for c in left.wear if (c.cause, c.channel) == (change.cause, change.channel)]
            if change.size and (same or not change.trend):  # it has grown since the last step
                trend = change.size * 3600 / max(left.seconds, self.hold)
                change = dataclasses.replace(change, trend=trend)
            context.wear = [own for own in left.wear if own not in same]
            context.wear.append(added(same[0], change) if same else change)
        self._switch(context, rows, in_place=slow or self.tally.bound)
        self._report(how, errors, change, len(left.window))
        self.versions.follow(Rule.CORRECTED)

    def returned(self, key: int, rows: Array, errors: Errors | None) -> None:
        """To a remembered context. With `errors`, nobody has said so."""
        left, context = self.bank.current, self.bank.find(key)
        assert context is not None and context.online is not None
        change = self._between(left, context)
        lends = bool(errors and self.tally.bound and key != EARLIER)
        if lends:  # its model, and stays as it is itself
            window, online = (
                Window(self.layout, left.window.capacity),
                OnlineModel(context.online.model, self.tally.seen),
            )
            schedule = Schedule(last_search=CORNER_ROWS)
            context = dataclasses.replace(
                context, window=window, schedule=schedule, online=online, versions=[]
            )
        assert context.online is not None
        if len(rows):
            context.online.next_row = min(context.online.next_row, int(rows[0, NUMBER]))
        self._switch(context, rows, in_place=lends or key == EARLIER)
        self._report("return", errors, change, len(left.window))
        sizes = errors or Errors({}, {}, self.tally.seen, None)
        now = self.bank.current
        self.tally.tell(events.Recalled(*sizes[:4], now.number, now.name))
        self.versions.follow()

    def named(self, name: str, number: int, model: Model, change: Change, rows: Array) -> None:
        """The robot starts a context, which may differ from the serving one in any way.

        It gets the next number, unless one has been promised.
        """
        source = self.bank.base if change.cause is Cause.PAYLOAD else self.bank.current
        context = self._successor(model, change, source, rows)
        context.name, context.fitted, context.schedule.owed = name, True, None
        context.number = 0 if self.bank.find(number) else number
        self._switch(context, rows, in_place=False)
        self.tally.tell(events.ContextStarted(context.number, name))
        self.versions.follow(Rule.CORRECTED)

    def reshaped(
        self, base: Context, loaded: Context, model: Model, figures: dict[str, Any]
    ) -> None:
        """A load has shown the body's geometry. Each context of that body learns its load anew."""
        loaded.parent, loaded.prior, loaded.change = base.number, None, Change(Cause.PAYLOAD)
        family = [c for c in self.bank.contexts if self.bank.base_of(c) is base]
        for context in family:
            context.online = OnlineModel(
                corrections.loaded(Tool.all_of(model)[0]), 0, context.window.end
            )
            context.noise = context.noise.succeeded()
            if context is base:
                context.online = OnlineModel(model, context.window.end)
            elif context.change:
                context.change = dataclasses.replace(context.change, std=None)
        if self.bank.current in family:
            self.versions.announce(**figures)
        else:
            self.tally.tell(events.JobCancelled(events.Kind.SEARCH, Reason.DRIFT))

    def _successor(self, model: Model, change: Change, source: Context, rows: Array) -> Context:
        window = Window(self.layout, source.window.capacity)
        context = Context(0, window, parent=source.number, change=change, payload=source.payload)
        context.online = OnlineModel(model, int(rows[0, NUMBER]) if len(rows) else self.tally.seen)
        context.noise, context.wear = dataclasses.replace(source.noise, proven=0.0), source.wear
        context.schedule = Schedule(last_search=max(CORNER_ROWS, source.schedule.last_search // 2))
        if change.cause is Cause.PAYLOAD:
            context.payload = added(source.payload, change)
        if change.cause is Cause.UNKNOWN:  # so the evolution strategy takes it on
            assert source.online is not None
            known = Anchors.around(source.online.model, x := self.layout.x(source.window.rows))
            inherited = [source.prior.anchors] if source.prior else []
            anchors = np.vstack(
                [x[spaced(len(x), ANCHORS)], known.x[known.good.any(1)], *inherited]
            )
            context.prior = Prior(source.online.model, anchors[spaced(len(anchors), ANCHORS)])
            context.fitted, context.schedule = False, Schedule(owed=Reason.DRIFT)
        return context

    def _switch(self, context: Context, rows: Array, in_place: bool) -> None:
        bank, left = self.bank, self.bank.current
        self.abandon(Reason.DRIFT)
        self.versions.withdraw()
        if left.schedule.owed is Reason.REQUEST:
            context.schedule.owed, left.schedule.owed = Reason.REQUEST, None
        if in_place:
            # Of several steps in a row, it keeps the state from before the first.
            fresh = left.earlier and left.seconds < MEMORY and context is not left.earlier
            context = bank.replace(context, left.earlier if fresh else left)
        elif context.number:
            bank.enter(context)
        else:
            context.number = self.tally.last_context = self.tally.last_context + 1
            bank.enter(context)
        if not in_place:  # its error may have been there for a while before it showed
            self.tally.began = (rows[0, TIME] if len(rows) else self.tally.newest) - 2 * self.hold
        context.window.add(rows)
        context.schedule.rows += len(rows)
        if not in_place and self.on_probation(left):
            self.tally.dropped["contact"] += len(left.window)
            bank.forget(left, "it was short-lived")
        if not self.on_probation(context):  # or it may yet prove a contact, and displaces none
            bank.make_room()

    def on_probation(self, context: Context) -> bool:
        doubtful = context.change and context.change.cause is not Cause.PAYLOAD
        new = not (context.name or context.earlier) and context.seconds < PROBATION * self.hold
        return bool(doubtful and new)

    def _between(self, left: Context, entered: Context) -> Change:
        """What a return changes, as far as the two contexts' origins tell."""
        if entered.payload.size != left.payload.size:
            return added(
                dataclasses.replace(left.payload, size=-(left.payload.size or 0)), entered.payload
            )
        if left.change and left.change.size and left.parent == entered.number:
            return dataclasses.replace(left.change, size=-left.change.size)
        return (entered.change if entered.parent == left.number else None) or Change()

    def _report(self, how: str, errors: Errors | None, change: Change, retired: int) -> None:
        if errors:
            where = errors.onset, errors.onset_t, retired, self.bank.current.number
            self.tally.tell(events.Drift(how, errors.outputs, *where, change))
