"""Enters rows and changes in a mapping's knowledge, and reports what follows from them."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from evokm_node.arrays import Array
from evokm_node.errors import NumericalError
from evokm_node.learning import events
from evokm_node.learning.archive import Blocks, Label, spaced_out
from evokm_node.learning.changes import MOVES, STATES, Cause, Change
from evokm_node.learning.constants import LAG
from evokm_node.learning.counters import Counters
from evokm_node.learning.diagnosis.hypotheses import Kind
from evokm_node.learning.events import Errors, Reason, Rule
from evokm_node.learning.knowledge import Changes, Context, Knowledge
from evokm_node.learning.retuning.schedule import Schedule
from evokm_node.learning.settings import Learning
from evokm_node.learning.versions import Versions

UNNAMED = 8  # the most contexts without a name
SHORT_LIVED = 4.0  # times `hold`: a change that ends sooner was probably a long contact


@dataclass
class Transitions:
    knowledge: Knowledge
    counters: Counters
    versions: Versions
    schedule: Schedule
    learning: Learning
    expected_until: float = -np.inf  # a change that comes before then is the one announced
    changed_at: float = -np.inf
    stated: bool = False  # whether the robot itself has stated the last change
    suspected: tuple[Change, Errors] | None = None  # an unknown change, that a search must confirm

    @property
    def hold(self) -> float:
        return self.learning.hold

    @property
    def announced(self) -> bool:
        return self.knowledge.clock < self.expected_until

    @property
    def adapting(self) -> bool:
        return self.knowledge.clock < self.changed_at + self.hold

    def admit(self, blocks: Blocks, steps: Array, novel: Array, learn: bool) -> None:
        """Judged rows enter the archive, and with `learn` the good ones also the model."""
        knowledge, schedule, good = self.knowledge, self.schedule, blocks.labels == Label.GOOD
        unexplained = blocks.labels == Label.UNEXPLAINED
        schedule.unexplained += float(steps @ unexplained) * bool(self.suspected)
        if schedule.rows > knowledge.archive.capacity:  # such would be the first to be evicted
            kept = ~(good | unexplained) | spaced_out(blocks.clock, steps)
            self.counters.dropped["unexplained"] += int((unexplained & ~kept).sum())
            blocks, novel, good = blocks[kept], novel[kept], good[kept]
        knowledge.archive.add(knowledge.current.number, blocks)
        knowledge.unfitted += (count := int(good.sum()))
        schedule.rows += count
        schedule.novel += int((novel & good).sum())
        try:
            if learn and self.learning.online:
                knowledge.learn(blocks.rows[good])
        except (NumericalError, np.linalg.LinAlgError):  # the rows wait for the next fit
            schedule.owe(Reason.NUMERICAL)

    def change(
        self,
        what: Change | Changes,
        since: float,
        errors: Errors | None,
        reason: str = "sudden change",
        is_news: bool = True,
    ) -> Change:
        """The robot has a new change since then, or is back at these. Returns the difference.

        `errors` are those that showed it, unless it was announced. A revision is no news.
        """
        knowledge, counters, left = self.knowledge, self.counters, self.knowledge.current
        if isinstance(what, Change) and what.cause is Cause.PAYLOAD and self.announced:
            what = replace(what, expected=knowledge.payload(left.changes).expected)
        changes = knowledge.add(what) if isinstance(what, Change) else what
        new, slow = isinstance(what, Change), isinstance(what, Change) and what.trend is not None
        known = next((c for c in knowledge.contexts[::-1] if c.changes == changes), None)
        back = not known and knowledge.earlier and knowledge.earlier.changes == changes
        if slow or back or counters.commanded or since < knowledge.entered:  # it changes in place
            context = replace(left, changes=changes, versions=left.versions * slow)
            self.versions.orphan(left.versions * (not slow))
        else:
            context = known or Context(counters.last_context + 1, changes)
            counters.began = counters.newest - (knowledge.clock - since) - 2 * self.hold
        retired, before = len(knowledge.rows().measured), knowledge.changes
        onset = (errors.onset, errors.onset_t) if errors else None
        self._enter(context, max(since, knowledge.entered), new, onset)
        change = _difference(before | knowledge.changes, left.changes, changes)
        if errors and is_news:
            where = *errors[2:4], retired, context.number
            counters.emit(events.Drift(reason if new else "return", errors.outputs, *where, change))
            counters.emit(*[events.Recalled(*errors[:4], context.number, context.name)] * (not new))
        # A change that the robot leaves at once was probably a long contact.
        brief = knowledge.get(left.number).seconds < SHORT_LIVED * self.hold and not left.name
        undone = changes < left.changes and context.number != left.number
        if brief and undone and change.cause not in STATES:
            counters.emit(events.Revised("drift", *change.onset, "contact"))
            counters.dropped["contact"] += len(knowledge.archive.of(left.number).measured)
            self.forget(left, "it was short-lived")
        self.schedule.drifted()
        self.versions.follow(Rule.CORRECTED if new else Rule.RECALLED)
        return change

    def distrust_geometry(self) -> None:
        """Only a load in motion tests the geometry of a light wrist, and the first has failed."""
        self.knowledge.noise = replace(self.knowledge.noise, seconds=0.0)
        self.schedule.drifted()
        self.schedule.owe(Reason.DRIFT)

    def suspect(self, change: Change, errors: Errors) -> None:
        """No named change explains the rows since this one began, or perhaps earlier ones."""
        rows = self.knowledge.rows()
        lately = rows.labels[rows.clock > change.times[0] - LAG]
        if not (self.suspected and (lately == Label.UNEXPLAINED).any()):
            self.suspected = change, errors
            self.schedule.suspected()

    def confirm(self) -> None:
        """A search has found a sound model for the unexplained rows."""
        assert self.suspected is not None
        change, errors = self.suspected
        self.knowledge.trust_unexplained(change.times[0])
        self.change(change, change.times[0], errors)

    def named(self, context: Context, since: float, new: bool, load: Change | None) -> None:
        """The robot says that it is in this context, which may be `new`, or have another `load`."""
        knowledge, counters, number = self.knowledge, self.counters, context.number
        if load:
            context = replace(context, changes=knowledge.add(load, context.changes))
        self._enter(context, since, expected := bool(new or load), None)
        self.stated = True
        recalled = events.Recalled({}, {}, counters.seen, None, number, context.name)
        counters.emit(events.ContextStarted(number, context.name) if new else recalled)
        self.versions.follow(Rule.CORRECTED if expected else Rule.RECALLED)
        if expected:
            self.expected_until = knowledge.clock + 2 * self.hold
            self.schedule.drifted()

    def _enter(
        self, context: Context, since: float, new: bool, onset: tuple[int, float | None] | None
    ) -> None:
        """Without an `onset` it is not reported, and is dated by the newest row."""
        knowledge, newest = self.knowledge, self.counters.newest
        for n in context.changes - knowledge.current.changes:
            dated = onset or (-1, newest if newest == newest else None)
            knowledge.changes = knowledge.changes | {n: replace(knowledge.changes[n], onset=dated)}
        self.counters.last_context = max(self.counters.last_context, context.number)
        knowledge.enter(context, since)
        self.changed_at = knowledge.clock if new else -np.inf
        self.suspected, self.schedule.unexplained, self.stated = None, 0.0, False

    def continued_by(self, found: Change) -> Change | None:
        """The slow change that it takes further, or brings back as a rest does a warm-up."""
        for own in (own for own in self.knowledge.slow if own.key == found.key and own.size):
            if found.trend is not None or -2 < (found.size or 0) / (own.size or 1) < 1:
                return own
        return None

    def discovered(self, found: Change, errors: Errors) -> None:
        """A slow change, or one that raised no alarm. It may be one that holds and has grown."""
        knowledge, changes = self.knowledge, self.knowledge.changes
        held = knowledge.current.changes
        errors = errors._replace(onset=found.onset[0], onset_t=found.onset[1])
        same = [n for n in held if changes[n].trend is not None and changes[n].key == found.key]
        if same and found.size:
            knowledge.changes = changes | {same[0]: changes[same[0]].grown(found)}
            knowledge.refit()
        elif found.trend is None:
            knowledge.unlearn(found.times[0])  # so that a return to that context is recognised
            self.change(found, found.times[0], errors, "hidden change")
        else:
            self.change(found, knowledge.clock, errors, "slow change", is_news=not same)

    def revise(self, number: int, kind: Kind, found: Change, errors: Errors) -> None:
        """In hindsight, a change that holds is another one, or has ended, or never was."""
        knowledge = self.knowledge
        left, old = knowledge.current, knowledge.changes[number]
        if kind is Kind.RETURN and old.trend is None:
            self.change(left.changes - {number}, found.times[-1], errors)
            return
        if kind is Kind.CHANGE:
            knowledge.changes = knowledge.changes | {number: found}
        else:  # the robust refit will reject the rows that made it seem so
            knowledge.drop(number)
            same = [c for c in knowledge.contexts[:-1] if c.changes == left.changes - {number}]
            if same and not self.counters.commanded:
                knowledge.enter(same[-1], knowledge.entered)
                self.forget(left, "its drift was revised")
        self.serve_anew()
        new = knowledge.changes.get(number)
        if old.onset[0] >= 0 and (not new or new.key != old.key):
            now = Kind.CHANGE if new else Kind.NOTHING
            self.counters.emit(events.Revised("drift", *old.onset, now.value, new))

    def retract(self, numbers: set[int]) -> None:
        """These changes never were. Contexts that differed only by them become one."""
        knowledge = self.knowledge
        for number in sorted(numbers):
            if (onset := knowledge.changes[number].onset)[0] >= 0:
                self.counters.emit(events.Revised("drift", *onset, Kind.NOTHING.value))
            knowledge.drop(number)
        for other in knowledge.contexts[:-1]:
            if other.changes == knowledge.current.changes and not other.name:
                knowledge.archive.move(other.number, knowledge.current.number)
                self.forget(other, "its drift was revised")

    def undo(self, before: Knowledge, since: float) -> None:
        """Takes back the change that has followed this copy, with its context if it began one."""
        knowledge, left = self.knowledge, self.knowledge.current
        knowledge.archive.move(left.number, before.current.number, since)
        self.versions.orphan(left.versions[-1:])
        if not before.find(left.number):
            self.forget(left, "its drift was revised")
        knowledge.contexts, knowledge.changes = before.contexts, before.changes
        knowledge.entered, knowledge.earlier = before.entered, before.earlier

    def serve_anew(self) -> None:
        self.knowledge.refit()
        self.versions.follow(Rule.RECALLED)

    def forget(self, context: Context, reason: str) -> None:
        counters = self.counters
        self.knowledge.forget(context)
        self.versions.orphan(context.versions)
        counters.switches = tuple(s for s in counters.switches if s.context != context.number)
        counters.emit(events.ContextForgotten(context.number, context.name, reason))

    def make_room(self) -> None:
        """The first state of the robot stays. Rows that the serving one builds on pass to it."""
        knowledge = self.knowledge
        unnamed = [context for context in knowledge.contexts if context.name is None]
        if len(unnamed) > UNNAMED:
            first = min(knowledge.contexts, key=lambda context: len(context.changes))
            oldest = next(context for context in unnamed if context is not first)
            if oldest.changes <= knowledge.current.changes:
                knowledge.archive.move(oldest.number, knowledge.current.number)
            self.forget(oldest, "it has not served for longest")


def _difference(changes: dict[int, Change], old: Changes, new: Changes) -> Change:
    """What has changed from one set to the other, as far as one change can say it."""
    toggled = [
        (changes[n], 1 if n in new else -1) for n in sorted(old ^ new, key=lambda n: (n in new, n))
    ]
    loads = [(change, sign) for change, sign in toggled if change.cause is Cause.PAYLOAD]
    if not (own := loads or toggled[-1:]) or own[-1][0].size is None:
        return own[-1][0] if own else Change()
    if (last := own[-1][0]).cause in MOVES:
        own = [
            (c, sign)
            for c, sign in toggled
            if (c.cause, len(c.centre)) == (last.cause, len(last.centre))
        ]
        size = float(np.linalg.norm(sum(sign * np.array(c.centre) for c, sign in own)))
        return replace(last, size=size, std=float(np.linalg.norm([c.std or 0 for c, _ in own])))
    size = sum(sign * (change.size or 0) for change, sign in own)
    return replace(own[-1][0], size=size, std=float(np.linalg.norm([c.std or 0 for c, _ in own])))
