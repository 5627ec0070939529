"""Holds back the rows of an error, acts on its best explanation, and revises that for a while."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from evokm_node.arrays import Array
from evokm_node.learning import events
from evokm_node.learning.archive import Label
from evokm_node.learning.changes import RIGID, Cause, Change
from evokm_node.learning.constants import (
    BRIEF,
    CALM,
    CORRELATION,
    EVIDENCE,
    LAG,
    MARGIN,
    MIN_ROWS,
    NORMAL,
)
from evokm_node.learning.diagnosis import frozen, unmeasured
from evokm_node.learning.diagnosis.buffer import InnovationBuffer
from evokm_node.learning.diagnosis.episode import RECENT, SOON, Candidates, Episode
from evokm_node.learning.diagnosis.hypotheses import Explanation, Hypotheses, Kind, best
from evokm_node.learning.diagnosis.noise import ScoredRows, medians
from evokm_node.learning.events import Errors, Trouble
from evokm_node.learning.prequential import errors_of
from evokm_node.learning.readings.faults import Faults
from evokm_node.learning.rows import NUMBER, VALUES, stamp
from evokm_node.learning.transitions import Transitions

UNKNOWN = Kind.CHANGE, Change().key, frozenset[int]()


class ChangeDetector:
    def __init__(self, transitions: Transitions, faults: Faults) -> None:
        self._transitions, self._faults, self._hold = transitions, faults, transitions.hold
        self._knowledge, self._counters = transitions.knowledge, transitions.counters
        self._layout = self._knowledge.archive.layout
        self.bounds = np.zeros((2, len(self._layout.channels)))  # each channel's extremes
        self.suspicious = False  # an error was there before its alarm
        self.buffer = InnovationBuffer(transitions, faults)
        self._candidates = Candidates(transitions)
        self.open: Episode | None = None  # whose rows are held back
        self.provisional: Episode | None = None  # whose rows have been learned

    @property
    def span(self) -> Array:
        return np.asarray(self.bounds[1] - self.bounds[0])

    def clear(self) -> Array:
        """Starts afresh, as for another model. Returns the rows that were held back."""
        held, self.open, self.provisional = self.buffer.held.rows, None, None
        self.buffer = InnovationBuffer(self._transitions, self._faults)
        return held

    def renew(self) -> None:
        if self.provisional and self._knowledge.clock > self.provisional.onset + LAG:
            self.provisional = None
        self.buffer.renew(self.provisional.onset if self.provisional else np.inf)

    def flush(self) -> None:
        """Learns the rows that only wait for the next ones."""
        self.buffer.release(-np.inf if self.open else np.inf)

    def explained(self) -> None:
        """The unexplained rows are those of a changed robot."""
        self.buffer.release(label=Label.UNEXPLAINED)
        self.buffer.end_troubles()
        self._transitions.confirm()
        self.clear()

    def feed(self, scored: ScoredRows, clock: Array, steps: Array, moving: Array) -> Array:
        """Takes rows up to the first that calls for a verdict. Returns which of those err."""
        buffer, episode, due = self.buffer, self.open, self.open or self.provisional
        new = buffer.following(scored, clock, steps, moving)
        stops = clock >= (due.due - SOON if due else np.inf)
        assert buffer.model is not None
        if episode:  # it may be over once there has been no error for a while
            erred = np.maximum.accumulate(np.where(new.level < 0, self._last_error(episode), clock))
            alarms = (clock - erred >= CALM - SOON) & (clock - steps - erred < CALM - SOON)
        else:
            alarms = new.alarms(buffer.noise, lone=not buffer.model.outputs.is_class.any())
        last = int(np.append((stops | alarms)[:-1], True).argmax())
        new, now = new[: last + 1], float(clock[last])
        buffer.held, self._knowledge.clock = buffer.held.joined([buffer.held, new]), now
        self._counters.seen = max(self._counters.seen, int(new.rows[-1, NUMBER]) + 1)
        if not episode:
            # Just after a change, a mild error is that of its first estimate, which the rows mend.
            wait = CORRELATION if now < self._transitions.changed_at + LAG else LAG
            buffer.release(max(buffer.held.settled(buffer.noise), now - wait))
            if alarms[last] and buffer.held:
                if self._transitions.adapting:  # the other states differ by the newest δ
                    self._knowledge.refit()
                onset, others = buffer.held.onset(buffer.noise), self._knowledge.alternatives()
                self.open = Episode(onset, onset + BRIEF, buffer.model, dict(others))
                self.open.trouble = next(iter(buffer.troubles), None)
            elif stops[last] and self.provisional:
                self._reconsider(self.provisional)
        if self.open and (now >= self.open.due - SOON or (episode and alarms[last])):
            self._examine(self.open)
        return np.asarray((new.level > 0) & bool(episode and episode.reported))

    def _last_error(self, episode: Episode) -> float:
        return float(self.buffer.held.clock[self.buffer.held.level >= 0].max(initial=episode.onset))

    def _examine(self, episode: Episode) -> None:
        buffer, now, hold = self.buffer, self._knowledge.clock, self._hold
        buffer.release(now - (RECENT if episode.trouble else LAG), episode.label)
        held, last, seconds = buffer.held, self._last_error(episode), now - episode.onset
        calm = now - last >= CALM - SOON
        lasted = seconds >= hold - SOON and len(held) >= MIN_ROWS and not calm
        # Each look costs time, so they come ever more seldom, but there is one at `hold`.
        wait = float(np.clip(seconds / 3, BRIEF, 2 * CORRELATION))
        episode.due = now + (min(wait, hold - seconds) if seconds < hold - SOON else wait)
        if self._is_unmeasured(episode, calm):
            return
        # A change may take a moment to set in, and jolt the robot. No hypothesis describes that.
        settled = seconds > 4 * BRIEF and len(held) > MIN_ROWS * 0.7
        blur = CALM * self._layout.is_dynamic  # derived rates spread a jolt out
        jolt = min(seconds / 4, CORRELATION) if lasted else min(seconds / 2, blur) * settled
        skipped = max(jolt * (not calm), last - RECENT - episode.onset)
        start, earlier = min(held.clock[0], episode.onset), self.provisional
        edges = [start, episode.onset, *[last + SOON] * calm]
        changed = earlier and earlier.acted_on and earlier.acted_on[0].kind is not Kind.NOTHING
        earliest = earlier.onset if earlier and changed else -np.inf
        hypotheses = Hypotheses(frames := buffer.frames(episode.model, edges, skipped, earliest))
        options = self._candidates.sudden(hypotheses, episode, start, last if calm else np.inf)
        options += [*self._candidates.ramps(hypotheses, episode, options)]
        still = frozen.still(episode.model, self._layout, buffer.recent(), self.span, episode.onset)
        options += hypotheses.frozen({c: dead for c, dead in still.items() if dead or lasted})
        gradual = self._candidates.gradual(hypotheses) if best(options) is not options[0] else []
        null = best([options[0], *gradual])
        found = best([null, *options])
        rival = best(own for own in (null, *options) if own.kind is not Kind.FROZEN)
        wrong = held.steps[(np.abs(medians(held.z)) > NORMAL * buffer.noise.scale).any(1)]
        long = len(wrong) > 2 and wrong.sum() >= BRIEF - SOON
        # A contact that first passed for a change may have no rows left here.
        over = episode.reported if held.clock[0] > last else None
        errors = over or errors_of(frames, held.rows[min(held.at(episode.onset), len(held) - 1)])
        announced = self._transitions.announced
        # Arms take loads and go back to earlier states every day. Any other change must last.
        load = found.change.cause is Cause.PAYLOAD and found.change.is_significant
        clear = all(own.key == found.key or own.score < found.score - MARGIN for own in options)
        long |= found.kind is Kind.RETURN and clear and settled  # an unsure model never errs widely
        grows = found.change.trend is not None and self._transitions.continued_by(found.change)
        usual = found.kind is Kind.RETURN or load or grows or announced
        prompt = usual and (settled or (clear and found.kind is Kind.RETURN))
        ended = found.kind is Kind.CONTACT and not found.lasts
        if found is null and not over:
            unsure = not self._knowledge.noise.tested or (settled and self._transitions.adapting)
            if calm or lasted or (unsure and not still):
                self.suspicious |= null is not options[0]
                self._dismiss(episode, options[0], errors, typical=lasted or not calm)
        elif found.kind is Kind.FROZEN:
            plain = settled or min(found.members) >= len(self._layout.inputs)
            if lasted or (plain and found.score > rival.score + MARGIN):
                self.freeze([*found.members], [*still])
        elif found.kind is not Kind.CONTACT and long and (lasted or (prompt and not calm)):
            if found.kind is Kind.RETURN or not self._explained_by_earlier(episode):
                # A Gaussian's mapping may change in any smooth way, but an arm's may not.
                mechanical = hypotheses.tools or episode.model.kinematics
                if mechanical and found.key == UNKNOWN and not announced:
                    self._transitions.suspect(found.change, errors)
                    self._withhold(episode, Trouble.UNEXPLAINED, [])
                    return
                buffer.release(episode.onset, Label.DOUBTFUL)
                buffer.release(episode.onset + skipped, episode.label)
                self._accept(episode, found, errors)
        elif calm and (ended or now - last > hold or not long):
            self._end_contact(episode, errors, last)
        elif long and not (episode.reported or episode.trouble or announced or grows):
            # A Gaussian errs in many ways.
            plain = bool(hypotheses.tools) or found.score > null.score + 2 * MARGIN
            if plain and self._knowledge.noise.tested and not self._explained_by_earlier(episode):
                episode.reported = errors
                self._counters.emit(events.Contact(*errors))

    def _is_unmeasured(self, episode: Episode, calm: bool) -> bool:
        """Whether its outputs measure no working robot, or may not. Then nothing is weighed."""
        buffer, standing = self.buffer, episode.trouble
        rows, again = buffer.held, standing not in (None, Trouble.UNEXPLAINED)
        if calm and not again:
            return False
        # A model that does not know the place sees no error in it, however bad the readings are.
        quiet = min(rows.at(self._last_error(episode)) + 1, len(rows) - unmeasured.ENOUGH // 2)
        rows = rows[max(0, quiet) if calm else rows.at(episode.onset) :]
        found = unmeasured.trouble(episode.model, self._layout, rows, self.bounds)
        if again and standing is not (found and found.trouble):
            if len(rows) < unmeasured.ENOUGH and not calm:  # as after a restart
                return True
            buffer.release(label=episode.label)  # whatever error remains is another one
            self._close()
            return True
        if found and found.is_clear and found.trouble is Trouble.SATURATED:
            self.freeze(found.channels, [])
        elif found and found.is_clear:
            self._withhold(episode, found.trouble, found.channels)
        return bool(found and (found.is_clear or again or len(rows) < 2 * unmeasured.ENOUGH))

    def _withhold(self, episode: Episode, trouble: Trouble, channels: list[int]) -> None:
        held, seconds = self.buffer.held, self._knowledge.clock - episode.onset
        # A contact that has lasted was a real one, and the trouble has only followed it.
        if episode.reported and seconds > RECENT and trouble is not Trouble.UNEXPLAINED:
            self._counters.emit(*self.interruption())
            self._counters.contacts += 1
        else:
            self._revise(episode, Kind.FROZEN if trouble.is_fault else Kind.WITHHELD)
        if episode.trouble and episode.trouble is not trouble:
            self._faults.end(episode.trouble)
        episode.trouble, episode.reported = trouble, None
        self._faults.begin(trouble, channels, len(held), int(held.rows[0, NUMBER]))

    def _close(self) -> None:
        self.open = None
        self.buffer.end_troubles()
        self.buffer.restart()

    def interruption(
        self, errors: Errors | None = None, last: float = np.inf, learned: bool = False
    ) -> list[events.ContactEnded]:
        """The event that ends the contact at this time or now, if one has been reported."""
        episode, rows = self.open, self.buffer.recent(1)
        if not (episode and (reported := episode.reported) and rows):
            return []
        errors = (errors or reported)._replace(onset=reported.onset, onset_t=reported.onset_t)
        at = min(rows.at(last), len(rows) - 1)
        seconds = float(rows.clock[at] - episode.onset)
        return [events.ContactEnded(*errors, stamp(rows.rows[at]), seconds, learned)]

    def _end_contact(self, episode: Episode, errors: Errors, last: float) -> None:
        buffer = self.buffer
        large = buffer.held.clock[buffer.noise.surprise(buffer.held.z, smoothed=False) > 0]
        last = min(last, large[-1]) if len(large) else last
        self._counters.emit(*self.interruption(errors, last))
        self._counters.contacts += bool(episode.reported)
        if episode.reported or episode.trouble:
            buffer.release(label=episode.label)
        buffer.release(last + SOON, Label.DOUBTFUL)
        self._close()
        self.flush()

    def _dismiss(self, episode: Episode, found: Explanation, errors: Errors, typical: bool) -> None:
        """The model did not know the place. Only errors that are `typical` of it count as noise."""
        self._counters.emit(*self.interruption(errors, self._last_error(episode), learned=True))
        self._revise(episode, found.kind)
        self._close()
        self.flush()
        if not typical:
            self.buffer.learned.pop()
        if not self.provisional and self._knowledge.noise.tested:
            self.provisional = replace(episode, reported=None, acted_on=(found, self._knowledge))
        self.renew()

    def _accept(self, episode: Episode, found: Explanation, errors: Errors) -> None:
        """It is a change. If the episode has been reported as another one, that is revised."""
        self.buffer.release(learn=False)
        self._close()
        if found.change.trend is not None or self._transitions.continued_by(found.change):
            self._transitions.discovered(replace(found.change, onset=errors[2:4]), errors)
            whole = next(own for own in self._knowledge.slow if own.key == found.change.key)
            self._revise(episode, Kind.CHANGE, whole)
            self.provisional = None  # hindsight follows it from here on
            return self.renew()
        before, now = self._knowledge.copy(), self._knowledge.clock
        revising = bool(episode.acted_on and episode.reported)
        what = found.members if found.kind is Kind.RETURN else found.change
        reported = errors if revising or not self._transitions.announced else None
        change = self._transitions.change(what, episode.onset, reported, is_news=not revising)
        self._revise(episode, Kind.CHANGE, change)
        self.provisional = replace(
            episode, due=2 * now - episode.onset, reported=reported, acted_on=(found, before)
        )
        return self.renew()

    def _revise(self, episode: Episode, now: Kind, change: Change | None = None) -> None:
        if episode.reported:
            was = Kind.CHANGE if episode.acted_on else Kind.CONTACT
            onset = episode.reported.onset, episode.reported.onset_t
            self._counters.emit(events.Revised(was.value, *onset, now.value, change))

    def _explained_by_earlier(self, later: Episode) -> bool:
        """Whether another cause of the provisional error explains this one too. It then holds."""
        return bool(
            self.provisional and not later.reported and self._reconsider(self.provisional, later)
        )

    def _reconsider(self, episode: Episode, later: Episode | None = None) -> bool:
        """Explains it again with all the rows since. Returns whether its cause has changed."""
        assert episode.acted_on is not None
        (acted, before), buffer, now = episode.acted_on, self.buffer, self._knowledge.clock
        seconds, changed = now - episode.onset, acted.kind is not Kind.NOTHING
        episode.due = now + max(seconds, CALM)
        edges = [episode.onset, episode.onset, later.onset if later else np.inf]
        skipped = min(CORRELATION, seconds / 4) * changed
        hypotheses = Hypotheses(frames := buffer.frames(episode.model, edges, skipped, -np.inf))
        if acted.kind is Kind.RETURN and self._knowledge.model:  # which has been refitted since
            episode.others[acted.members] = self._knowledge.model
        timely = (Cause.PAYLOAD, acted.change.cause) if seconds < self._hold else [*Cause]
        options = [hypotheses.weighed(acted.change)] if acted.kind is Kind.CHANGE else []
        for own in self._candidates.sudden(hypotheses, episode, episode.onset):
            allowed = {Kind.CHANGE: own.change.cause in timely, Kind.CONTACT: changed}
            options += [own] * allowed.get(own.kind, True)
        standing = best([own for own in options if own.key == acted.key] or options)
        found = best(options)
        bar = standing.fit.evidence + MARGIN  # its prior odds have been overcome
        if found.score > bar and not changed:
            bar = max(bar, best(self._candidates.gradual(hypotheses)).score)
        # On this geometry the first load is no rigid body.
        slack = standing.change.cause is Cause.PAYLOAD and standing.change.scale > RIGID
        slack &= all(own.cause is not Cause.PAYLOAD for own in before.changes.values())
        if later and (found.score > bar or slack):  # the two errors may have a cause each
            rest, later = Hypotheses(frames.given(standing.fit)), replace(later, others={})
            both = best(self._candidates.sudden(rest, later, later.onset)).score
            slack, bar = slack and both < bar + EVIDENCE, max(bar, both)
        if found.score <= bar and later and slack:
            self._transitions.distrust_geometry()
            self.provisional = None
            self._dismiss(later, standing, errors_of(frames, frames.rows[-1]), typical=False)
            return True
        if found.score <= bar:
            if changed and not later:
                self._knowledge.refit()
            return False
        errors, self.provisional = errors_of(frames, frames.rows[frames.erring][0]), None
        if reported := episode.reported:
            errors = errors._replace(onset=reported.onset, onset_t=reported.onset_t)
        if changed:
            self._transitions.undo(before, episode.onset)
        if found.kind in (Kind.CHANGE, Kind.RETURN):
            self._accept(episode, found, errors)
            return True
        self._revise(episode, found.kind)
        self._close()
        if found.kind is Kind.CONTACT:
            buffer.release(label=Label.CONTACT)
            buffer.past = buffer.past[: buffer.past.at(episode.onset)]
            pushed = self._knowledge.rows().clock >= episode.onset
            self._knowledge.archive.relabel(before.current.number, pushed, Label.CONTACT)
            self.open = replace(episode, due=now + BRIEF, reported=errors, acted_on=None)
            self._counters.emit(events.Contact(*errors))
        self._transitions.serve_anew()
        self.renew()
        return True

    def freeze(self, channels: list[int], still: list[int]) -> None:
        """These channels are frozen, and so is any that has been still for just as long."""
        knowledge = self._knowledge
        rows = np.vstack([knowledge.rows().rows, self.buffer.held.rows])
        runs = frozen.runs(self._layout, rows[:, VALUES], self.span)
        channels = sorted(
            {*channels, *(c for c in still if abs(runs[c] - runs[channels[0]]) < MIN_ROWS / 2)}
        )
        count = int(runs[channels].max())
        since = max(0, int(rows[-count, NUMBER]))
        self._counters.emit(*self.interruption())
        if self.open:
            self._revise(self.open, Kind.FROZEN)
        clipped = frozen.is_clipped(self._layout, rows[-count - 1 :, VALUES], channels, self.bounds)
        trouble = Trouble.SATURATED if clipped else Trouble.FROZEN
        self.buffer.release(label=Label[trouble.name])
        self.buffer.end_troubles()
        knowledge.relabel(knowledge.rows().rows[:, NUMBER] >= since, Label[trouble.name])
        self._faults.frozen_at = rows[-1, VALUES][channels]
        self._faults.begin(trouble, channels, count, since)
        self.clear()
