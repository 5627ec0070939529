"""Follows the rows through the filter, and acts on its verdicts (docs/learning.md)."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from evokm_node.arrays import Array
from evokm_node.learning import events
from evokm_node.learning.changes import Changes
from evokm_node.learning.constants import (
    BRIEF,
    CALM,
    CORRELATION,
    EVIDENCE,
    GROWN,
    MIN_ROWS,
    STEP,
)
from evokm_node.learning.contexts import EARLIER
from evokm_node.learning.diagnosis import spikes, standing
from evokm_node.learning.diagnosis.frames import Frames
from evokm_node.learning.diagnosis.hypotheses import Explanation, Hypotheses, Kind
from evokm_node.learning.diagnosis.noise import PROVEN, Scored
from evokm_node.learning.diagnosis.trail import Trail
from evokm_node.learning.diagnosis.verdict import Circumstances, verdict
from evokm_node.learning.events import Cause, Errors, Reason, Trouble
from evokm_node.learning.prequential import errors_of
from evokm_node.learning.readings.faults import Faults
from evokm_node.learning.readings.screen import SPIKE
from evokm_node.learning.rows import NUMBER, TIME, VALUES, spaced_out, stamp
from evokm_node.machines.model import Model

LONGEST = 10.0  # seconds of an error that are held back
RECENT = 3.0  # and that are weighed, since one cause may have followed another


@dataclass
class Episode:
    """An error whose verdict is not in."""

    began: float  # on the trail's clock
    due: float  # when it is next examined
    told: Errors | None = None  # as it was reported as a contact


class Watch:
    """The trail's first rows have been released, and lead in to those that are held back."""

    def __init__(self, changes: Changes, faults: Faults, tolerance: float) -> None:
        self._changes, self._faults, self._tolerance = changes, faults, tolerance
        self._layout, self._bank, self._tally = changes.layout, changes.bank, changes.tally
        self.episode: Episode | None = None
        self.announced = 0.0  # seconds for which a change is still expected
        self.span = np.zeros(len(self._layout.channels))  # each channel's range
        self.clear()

    def clear(self) -> Array:
        """Starts afresh, as for another model. Returns the rows that were held back."""
        held = self.held.rows if hasattr(self, "trail") else self._layout.empty()
        noise = self._bank.current.noise
        self.trail, self._first = Trail.empty(self._layout.empty(), len(noise.widths)), 0
        self._healthy, self._novel, self.episode = list[Trail](), 0.0, None
        self.noise = noise.tested(self._tolerance)
        return held

    @property
    def held(self) -> Trail:
        return self.trail[self._first :]

    @property
    def model(self) -> Model:
        online = self._bank.current.online
        assert online is not None
        return online.reference

    def feed(self, scored: Scored, steps: Array, moving: Array) -> Array:
        """Takes rows up to the first that calls for a verdict. Returns which of those err."""
        old, episode = self.trail, self.episode
        new = old.following(scored, steps, moving, self.noise, self._rival(scored))
        if episode:
            calm = self.held.calm()
            since = (
                old.clock[-1 - min(calm, len(old) - 1)] if calm < 1 or episode.due < np.inf else 0
            )
            ended = new.ends(since) & (old.clock[-1] - since < CALM - 1e-6)
            stops = ended | (new.clock >= episode.due - 1e-6)
        else:
            stops = new.alarms(self.noise, lone=not self.model.outputs.is_class.any())
        new = new[: int(np.append(stops[:-1], True).argmax()) + 1]
        self.trail, self._tally.seen = (
            old + new,
            max(self._tally.seen, int(new.rows[-1, NUMBER]) + 1),
        )
        # Straight after a change every row is news, wherever it lies.
        novel = scored.novel[: len(new)] & new.moving[:, None] & (not self._changes.adapting)
        self._bank.current.schedule.novel += int(novel.any(1).sum())
        self._novel += float(new.steps @ novel.mean(1))
        self.announced -= float(new.steps.sum())
        if not episode:
            # Only a proven model can tell a slow change from its own ignorance, by waiting.
            patience = np.inf if self._bank.current.proven else CORRELATION
            overdue = self.held.at(new.clock[-1] - patience)
            decided = len(self.trail) - self._first - spikes.undecided(self.trail)
            self._release(max(0, min(decided, max(self.held.settled(self.noise), overdue))))
        if stops[len(new) - 1] and len(self.held):
            if not episode:
                self._release(self.held.onset(self.noise))
                self.episode = Episode(self.held.clock[0], self.held.clock[0] + BRIEF)
            if self.episode and (episode or self.episode.due <= new.clock[-1] + 1e-6):
                self._examine(self.episode)
        return np.asarray((new.level > 0) & bool(episode and episode.told))

    def flush(self) -> None:
        """Learns the rows that only wait for the next ones."""
        if not self.episode:
            self._release(len(self.held))

    def end_block(self) -> None:
        context = self._bank.current
        if self._healthy:
            own = sum(self._healthy[1:], self._healthy[0])
            context.noise = context.noise.updated(own, self._novel)
        self._healthy, self._novel, self.noise = [], 0.0, context.noise.tested(self._tolerance)
        kept = self.trail.at(self.trail.clock[-1] - 2 * CORRELATION) if self.trail else 0
        lead = self.trail.at(self.trail.clock[self._first] - 2 * CORRELATION) if self.held else kept
        cut = max(0, min(lead, kept, self._first - 3 * MIN_ROWS))
        self.trail, self._first = self.trail[cut:], self._first - cut

    def _rival(self, scored: Scored) -> Array:
        """Where a context is too unsure to notice a return, its parent is asked too."""
        context, noise = self._bank.current, self.noise
        unsure = context.change and (context.schedule.rows < GROWN or scored.novel.any())
        model = (
            self._bank.others().get(EARLIER if context.earlier else context.parent)
            if unsure
            else None
        )
        if model is None:
            return np.full(len(scored.rows), -np.inf)
        theirs, unit = (
            Scored.by(model, self._layout, scored.rows),
            model.outputs.scale / self.model.outputs.scale,
        )
        std = np.maximum(theirs.std * unit, 0), scored.std
        ours, other = (
            noise.log(((own.z / noise.scale) ** 2).sum(1), own.z.shape[1])
            for own in (scored, theirs)
        )
        gain = other - ours + np.log(std[1] / std[0]).sum(1).clip(None, EVIDENCE / 2)
        return np.asarray(np.minimum(gain - 1, EVIDENCE / 2))

    def _release(self, count: int) -> None:
        """The first so many of the held rows are to be learned, but for outliers."""
        if not count:
            return
        context, first = self._bank.current, self._first
        own, self._first = self.trail[first : first + count], first + count
        large = (np.abs(own.z) > self.noise.limit * self.noise.scale).any()
        if large or spikes.sharp(self._around(first, count)).any():
            own = own[~self._spikes(first, count)]
        self._healthy.append(own)
        room = context.schedule.rows + own.moving.cumsum() <= context.window.capacity
        news = own.moving & (room | spaced_out(own.rows[:, TIME], own.steps))
        context.window.add(own.rows[news])
        context.schedule.rows += int(news.sum())
        context.schedule.copies += int((own.moving & ~news).sum())
        self._tally.dropped["at_rest"] += int((~own.moving).sum())

    def _spikes(self, first: int, count: int) -> Array:
        """Which of these rows are outliers. One whose reading has jumped is a fault of that."""
        around, own = self._around(first, count), min(first, spikes.BEFORE) + np.arange(count)
        proven = self._novel < PROVEN <= self._bank.current.noise.proven
        numeric = ~self.model.outputs.is_class
        false, jumped = spikes.find(around, self.noise, self._layout, numeric, self.span, proven)
        self._faults.blip(self._layout.places, jumped[own], around.rows[own, NUMBER])
        self._tally.dropped[Trouble.SPIKE.value] += int(false[own].sum())
        return np.asarray(false[own])

    def _around(self, first: int, count: int) -> Trail:
        return self.trail[max(0, first - spikes.BEFORE) : first + count + spikes.AFTER]

    def _drop(self, count: int, reason: str) -> None:
        self._tally.dropped[reason] += count
        self.trail = self.trail[: self._first] + self.trail[self._first + count :]

    def _hypotheses(self, passed: int, erring: int) -> Hypotheses:
        """For the held rows from `passed` up to `erring`."""
        trail, first = self.trail, self._first
        start = max(0, min(trail.at(trail.clock[first] - CORRELATION), first - 4))
        own = trail[start:]
        sound: Array = np.logical_not(own.outliers(self.noise).any(1))
        sound[first - start : first - start + passed] = False
        sound[first - start + passed] |= not sound[first - start : first - start + erring].any()
        table, ends = (
            np.column_stack([own.clock, own.motion, own.rows]),
            np.append(0, sound.cumsum()),
        )
        during = slice(ends[first - start], ends[first - start + erring])
        frames = Frames(self.model, self._layout, self.noise, table[sound], during)
        return Hypotheses(frames, trail.jumps(first, self.noise))

    def _examine(self, episode: Episode) -> None:
        self._drop(self.held.at(self.held.clock[-1] - LONGEST), "contact")
        held, hold = self.held, self._changes.hold
        now, quiet = float(held.clock[-1]), min(held.calm(), len(held) - 1)
        quiet_for = now - held.clock[-1 - quiet]
        calm, seconds = quiet_for >= CALM - 1e-6, now - episode.began
        # Each look costs time, so they come ever more seldom, but there is one at `hold`.
        episode.due = now + float(np.clip(seconds / 3, BRIEF, 2 * CORRELATION))
        episode.due = min(episode.due, episode.began + hold if seconds < hold - 1e-6 else np.inf)
        erring = held[: len(held) - quiet * calm]
        wrong = erring.steps[self.noise.surprise(erring.z, smoothed=False) > 0]
        length = float(wrong.sum()) * (len(wrong) > SPIKE)
        # A change takes a moment to set in, and jolts the robot. No hypothesis describes that.
        moment = 0 if calm else np.clip(seconds - 2 * BRIEF, 0, min(seconds / 2, CORRELATION))
        passed = min(held.at(episode.began + moment), len(erring) // 2)
        passed = max(passed, erring.at(erring.clock[-1] - RECENT))
        hypotheses = self._hypotheses(passed, len(erring))
        values = self.trail.rows[:, VALUES]
        runs = standing.runs(self._layout, values, self.span)
        base, pause = self._bank.base, len(values) - self.trail.at(now - CALM)
        novel = hypotheses.frames.novel
        lasted = seconds >= hold - 1e-6 and len(held) >= MIN_ROWS and not quiet
        # A sudden error is seldom that of a reading which has stood for long, unless it lasts.
        still = standing.throughout(self._layout, values, runs, self.span, len(held), pause)
        longest = len(held) + pause if hypotheses.sudden and not lasted else np.inf
        case = Circumstances(
            lasted,
            not quiet,
            calm,
            seconds > 4 * BRIEF and len(held) > MIN_ROWS * 0.7,
            self.announced > 0,
            self._tally.bound,
            self._changes.on_probation(self._bank.current),
            bool(episode.told),
            self._bank.current.proven and not novel,
            bool(hypotheses.tools) and not base.proven and (novel or base.noise.seconds < PROVEN),
            (base.number, base.online.model if base.online else self.model),
            self._bank.others(),
            values,
            {
                c: n
                for c, n in still.items()
                if n <= longest or standing.stopped_dead(values[:, c], n)
            },
        )
        found, final = verdict(hypotheses, case)
        errors = errors_of(hypotheses.frames, erring.rows[0])
        if (
            found.kind is Kind.FORCE
            and found.plain
            and self._changes.tested
            and length >= BRIEF - 1e-6
            and not episode.told
            and self.announced <= 0
        ):
            episode.told = errors
            self._tally.tell(events.Contact(*errors))
            # It began below the noise, or below the joints' friction, and it will end so too.
            first = self.trail.rows[self.trail.at(episode.began - CALM), NUMBER]
            self._tally.dropped["contact"] += len(self._bank.current.take(first))
        if found.kind is Kind.FROZEN and final:
            together = (
                c for c in case.still if abs(runs[c] - runs[found.channels[0]]) < MIN_ROWS / 2
            )
            self.freeze(sorted({*found.channels, *together}), self.rows())
        elif found.kind in (Kind.NOTHING, Kind.FORCE) and (final or quiet_for > hold):
            self._end(errors, len(held) - quiet, learned=found.kind is Kind.NOTHING)
        elif final and length >= BRIEF - 1e-6:
            self._drop(passed, "contact")
            self.change(hypotheses, found, errors)

    def _end(self, errors: Errors, erring: int, learned: bool) -> None:
        held, episode, self.episode = self.held, self.episode, None
        assert episode is not None
        large = np.flatnonzero(self.noise.surprise(held.z[:erring], smoothed=False) > 0)
        count = int(large[-1]) + 1 if len(large) else erring
        if episode.told:
            began, last = episode.told, held[count - 1 : count]
            errors = errors._replace(onset=began.onset, onset_t=began.onset_t)
            seconds = float(last.clock[0] - episode.began)
            self._tally.tell(events.ContactEnded(*errors, stamp(last.rows[0]), seconds, learned))
            self._tally.contacts += not learned
        if learned:
            self._novel += PROVEN
        else:
            if not episode.told and len(large):
                self._spikes(self._first, count)
            self._drop(*((len(held), "contact") if episode.told else (count, "doubtful")))
        self.trail = self.trail.restarted()
        self._release(len(self.held))

    def change(self, hypotheses: Hypotheses, found: Explanation, errors: Errors) -> None:
        rows, told = (
            self.held.rows[~self.held.outliers(self.noise).any(1)],
            None if self.announced > 0 else errors,
        )
        if found.kind is Kind.RETURN:
            self._changes.returned(found.key, rows, told)
        else:
            # A load that does not fit a body's geometry has no known cause until a search.
            loads = (Cause.PAYLOAD, Cause.UNKNOWN) if hypotheses.tools else ()
            slow = not hypotheses.sudden and found.change.cause not in loads
            source = self._bank.find(found.key) or self._bank.current
            how = "slow change" if slow else "sudden change"
            self._changes.changed(
                hypotheses.corrected(found), found.change, source, rows, told, how
            )
        self.clear()

    def rows(self) -> Array:
        """The serving context's, with those that are held back."""
        return np.vstack([self._bank.current.window.rows, self.held.rows])

    def interruption(self) -> list[events.ContactEnded]:
        """The event that would end a reported contact now."""
        trail, episode = self.trail, self.episode
        if not (episode and episode.told):
            return []
        seconds = float(trail.clock[-1] - episode.began)
        return [events.ContactEnded(*episode.told, stamp(trail.rows[-1]), seconds, learned=False)]

    def freeze(self, channels: list[int], rows: Array) -> None:
        """These channels are frozen in the last of these rows."""
        context = self._bank.current
        run = standing.runs(self._layout, rows[:, VALUES], self.span)[channels].max()
        since = int(rows[-run, NUMBER])
        learned = len(context.take(since))
        count = learned + len(self.held)
        self._changes.abandon(Reason.FAULT)
        if learned > STEP and context.online and not context.online.disown(since):
            context.schedule.owe(Reason.FAULT)
        for event in self.interruption():
            self._tally.tell(event)
        self._tally.dropped[Trouble.FROZEN.value] += count
        self._faults.freeze(channels, rows[-1, VALUES][channels], count, since)
        self.clear()
