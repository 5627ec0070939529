"""Follows a mapping's rows through the phases of phases.py, as docs/learning.md describes."""

from __future__ import annotations

import dataclasses
from typing import Any

import numpy as np

from evokm_node.arrays import Array, spaced
from evokm_node.errors import NumericalError
from evokm_node.features.pipeline import Pipeline
from evokm_node.learning import events
from evokm_node.learning.challenge import Challenge
from evokm_node.learning.constants import (
    ANCHORS,
    BLOCK_ROWS,
    BLOCK_SECONDS,
    BRIEF,
    CALM,
    CATCH_UP,
    CLEARLY,
    FLICKER,
    FREEDOM,
    MIN_ROWS,
    PROBATION,
    STEP,
    STUCK,
    WARM_UP,
)
from evokm_node.learning.contexts import Bank, Context
from evokm_node.learning.correction import Prior
from evokm_node.learning.episode import Episode, figures, stamp
from evokm_node.learning.events import Event, Reason, Rule, Trouble
from evokm_node.learning.memory import Tally
from evokm_node.learning.online import OnlineModel
from evokm_node.learning.phases import TRANSITIONS, Phase, Trigger
from evokm_node.learning.prequential import PrequentialError, Residuals
from evokm_node.learning.readings import Ranges
from evokm_node.learning.residuals import Alarm, Noise, ResidualTest, Scored
from evokm_node.learning.rows import NUMBER, TIME, VALUES, Layout, intervals, spaced_out
from evokm_node.learning.samples import Rest, SampleFilter
from evokm_node.learning.schedule import Schedule
from evokm_node.learning.settings import Learning
from evokm_node.learning.window import Window
from evokm_node.machines.model import Model
from evokm_node.tuning.settings import Tuning


class Follower:
    def __init__(self, layout: Layout, learning: Learning, tuning: Tuning) -> None:
        self.layout, self._learning, self._tuning = layout, learning, tuning
        self._events: list[tuple[int, Event]] = []  # each with the count of rows so far
        self._residuals: list[Residuals] = []
        self._tally = Tally([[] for _ in layout.outputs])
        self._start()

    def _start(self) -> None:
        self.serving: Model | None = None
        self.promoted: Model | None = None  # the newest version, before it learned on
        self._phase, self._bank = Phase.LEARNING, Bank([self._new_context()])
        self._samples = SampleFilter(self.layout, min(WARM_UP, self._learning.min_rows))
        self._rest, self._errors = Rest(), PrequentialError(self.layout)
        self._test = ResidualTest(Noise.of(1), 1.0)
        self._episode: Episode | None = None
        self._challenge: Challenge | None = None
        self._promotions: list[events.Promoted] = []  # announced once the model has caught up
        self._served: Model | None = None  # the online model that `serving` was made from
        self._troubles: dict[Trouble, list[int]] = {}
        self._frozen_at, self._rolled_back_to = np.empty(0), 0
        self._seen = self._tally.accepted
        self._stamp, self._block_seconds, self._block_rows = np.nan, 0.0, 0
        self._calm = 0.0, 0  # for how long a new context's parent has fitted, and from which row

    def _move(self, trigger: Trigger) -> None:
        self._phase = TRANSITIONS[self._phase][trigger]

    def _tell(self, event: Event) -> None:
        self._events.append((self._seen, event))

    def take_news(self) -> tuple[list[tuple[int, Event]], list[Residuals]]:
        """The events and the residuals since the last call."""
        news, self._events, self._residuals = (self._events, self._residuals), [], []
        return news

    @property
    def pipeline(self) -> Pipeline:
        """With the delays that have been found."""
        return self._samples.stream.pipeline

    @property
    def pinned(self) -> bool:
        return self.serving is not None and (self._tally.pinned or self._learning.pinned)

    # Rows

    def add(self, t: Array, values: Array) -> None:
        """Accept rows: stamps (n,), and measured inputs beside outputs (n, channels)."""
        numbers = self._tally.accepted + np.arange(len(t))
        if rate := self.pipeline.rate:
            t = np.where(np.isnan(t), numbers / rate, t)
        self._tally.accepted += len(t)
        self._samples.inbox.push(np.column_stack([numbers, t, values]))

    @property
    def pending(self) -> int:
        return len(self._samples) + STEP * self._bank.current.behind

    def step(self) -> None:
        """Handle a few waiting rows."""
        with np.errstate(all="ignore"):
            if not self._bank.current.behind:
                if not len(self._samples.ready):
                    self._refill()
                if len(self._samples.ready):
                    self._judge()
            self._learn()
        self._bank.current.window.trim(
            CATCH_UP if self._challenge or self._bank.current.behind else 0
        )
        self._serve()

    def _refill(self) -> None:
        online, known = self._bank.current.online, np.zeros(len(self.layout.outputs), bool)
        if online:
            outputs = online.model.outputs
            known = outputs.by_channel(online.model.noise[0]) < CLEARLY
        free = self._tuning.task == "classification"
        reports, incomplete = self._samples.refill(self._rest.ranges, known, bool(online), free)
        self._tally.dropped["incomplete"] += incomplete
        for report in reports:
            self._drop(report.trouble, report.channels, report.rows)

    def _judge(self) -> None:
        """The next rows, up to the end of their block or to the first that changes the phase."""
        if self._block_seconds >= BLOCK_SECONDS - 1e-6 or self._block_rows >= BLOCK_ROWS:
            self._end_block()
        rows = self._samples.ready.take(STEP)
        steps, context = intervals(rows[:, TIME], self._stamp), self._bank.current
        end = int(np.searchsorted(steps.cumsum(), BLOCK_SECONDS - 1e-6 - self._block_seconds)) + 1
        end = min(end, len(rows), BLOCK_ROWS - self._block_rows)
        moving = self._rest.moving(rows)
        if context.online and context.online.model.outputs.known(self.layout.y(rows[:end])).all():
            end = self._weigh(context.online, rows[:end], steps[:end], moving[:end])
        else:
            self._release()
            self._keep(rows[:end], moving[:end])
            context.schedule.owe(Reason.NEW_CLASS if context.online else None)
        self._samples.ready.push(rows[end:], front=True)
        self._rest.note(rows[:end], moving[:end])
        self._reach(rows[end - 1])
        self._stamp, self._block_rows = rows[end - 1, TIME], self._block_rows + end
        self._block_seconds += float(steps[:end].sum())
        context.seconds += float(steps[:end].sum())
        self._settle()

    def _weigh(self, online: OnlineModel, rows: Array, steps: Array, moving: Array) -> int:
        """Acts on the rows as the phase says. Returns how many it has dealt with."""
        scored, phase = self._bank.current.score(self.layout, rows), self._phase
        back = (
            None
            if phase is Phase.FAULT
            else self._bank.watch(self.layout, scored, steps, self._learning.tolerance)
        )
        end = back.at + 1 if back else len(rows)
        seen, contact = self._seen, np.zeros(end, bool)
        if phase is Phase.HEALTHY:
            end = self._test_rows(online, scored[:end], steps[:end], moving[:end])
        elif phase is Phase.ADAPTING:
            end = self._adapt(scored[:end], steps[:end], moving[:end])
        elif phase is Phase.FAULT:
            end = self._wait_for_thaw(scored)
        else:
            end = self._hold(scored[:end], steps[:end], contact)
        self._reach(rows[end - 1])
        self._bank.advance(end)
        if (new := np.flatnonzero(rows[:end, NUMBER] >= seen)).size:
            outputs = online.reference.outputs
            self._errors.add(outputs, rows[new], scored.scores[new])
            self._residuals.append(
                Residuals(self.layout, outputs, scored[new], online.widths, contact[new])
            )
        if (
            back
            and end > back.at
            and online is self._bank.current.online
            and self._phase is not Phase.FAULT
        ):
            self._recall(back.context, back.onset, scored[max(0, back.at - STUCK) : end])
        return end

    def _reach(self, row: Array) -> None:
        self._seen = max(self._seen, int(row[NUMBER]) + 1)

    def _keep(self, rows: Array, moving: Array | None = None) -> None:
        context, kept = self._bank.current, rows if moving is None else rows[moving]
        self._tally.dropped["at_rest"] += len(rows) - len(kept)
        context.window.add(kept)
        context.schedule.rows += len(kept)

    def _learn(self, most: int = STEP) -> None:
        context = self._bank.current
        if context.online and context.behind:
            try:
                if self._learning.online and not self.pinned:
                    return context.online.learn(
                        self.layout, context.window.since(context.online.next_row, most)
                    )
            except (NumericalError, np.linalg.LinAlgError):  # the rows wait for the next fit
                context.schedule.owe(Reason.NUMERICAL)
            context.online.next_row = context.window.end
        return None

    def _end_block(self) -> None:
        self._block_seconds, self._block_rows, context = 0.0, 0, self._bank.current
        if context.online:
            context.online.end_block()
            self._test.end_block(self._learning.tolerance * context.allowance)
        if self._rest.end_block() and self._rest.ranges and len(context.window) > 2 * STEP:
            self._drop_first_rest(self._rest.ranges)

    def _drop_first_rest(self, ranges: Ranges) -> None:
        """Until a robot has moved, its noise cannot be told from motion. Now it can."""
        context = self._bank.current
        x = self.layout.x(context.window.rows)
        still = ranges.still(x, np.median(x, axis=0))
        if still.mean() > CLEARLY:
            self._abandon(Reason.NEW_TERRITORY)
            still[np.flatnonzero(still)[-STUCK:]] = False
            context.window.replace(context.window.rows[~still])
            self._tally.dropped["at_rest"] += int(still.sum())
            context.schedule.rows = len(context.window)
            if context.parent or not context.prior:  # a loaded model is still worth building on
                context.schedule = Schedule(len(context.window), owed=context.schedule.owed)
                context.prior, context.noise = None, Noise.of(len(context.noise.weight))
                self._renew_test()

    # The phases

    def _test_rows(self, online: OnlineModel, scored: Scored, steps: Array, moving: Array) -> int:
        alarm = self._test.observe(scored, steps, moving)
        end = alarm.at + 1 if alarm else len(steps)
        rows, moving = scored.rows[:end], moving[:end]
        context, doubted = self._bank.current, rows[:, NUMBER] >= (alarm.onset if alarm else np.inf)
        room = context.schedule.rows + moving.cumsum() <= context.window.capacity
        news = doubted | room | ~moving | spaced_out(rows[:, TIME], steps[:end])
        self._keep(rows[news], (moving | doubted)[news])
        context.schedule.novel += int(scored.novel[:end][moving & news].sum())
        online.calibrate(scored[:end], steps[:end] * moving)
        if alarm:
            self._reach(rows[-1])
            self._open(alarm)
        return end

    def _open(self, alarm: Alarm) -> None:
        rows = self._take_back(alarm.onset)
        scale = self._learning.tolerance * self._bank.current.noise.scale
        held = self._bank.current.score(self.layout, rows)
        self._episode = Episode(held, alarm.seconds, scale, alarm.sudden)
        self._move(Trigger.ALARM)
        self._decide(self._episode)

    def _hold(self, scored: Scored, steps: Array, contact: Array) -> int:
        episode = self._episode
        assert episode is not None
        for at, (calm, step) in enumerate(zip(episode.signature.calm(scored), steps, strict=True)):
            episode.add(scored[at : at + 1], float(step), bool(calm))
            self._reach(scored.rows[at])
            self._decide(episode)
            contact[at] = self._phase is Phase.CONTACT and not calm
            if self._episode is None:
                return at + 1
        return len(steps)

    def _decide(self, episode: Episode) -> None:
        """Weighs the hypotheses for the rows that are held back."""
        context, layout = self._bank.current, self.layout
        assert context.online is not None
        model, brief = context.online.reference, episode.length <= BRIEF
        ended = episode.calm_seconds >= (BRIEF if brief else CALM) - 1e-6
        lasted = (
            not episode.calm_rows
            and episode.seconds >= self._learning.hold - 1e-6
            and len(episode) >= MIN_ROWS
        )
        if ended or lasted or len(episode) % STUCK == 0:
            before, ranges = (
                context.window.rows,
                self._rest.ranges or Ranges.of(episode.rows[:, VALUES]),
            )
            long = len(episode) - episode.calm_rows >= MIN_ROWS
            if long and (frozen := episode.frozen(layout, model, before, ranges, lasted)):
                self._freeze(*frozen)
            elif ended and self._phase is Phase.DOUBT:
                channels = episode.jumpers(layout, model, before, ranges)
                self._drop(Trouble.SPIKE, channels, self._release(episode.calm_rows))
                self._drop(Trouble.SPIKE, channels, 0)
            elif ended:
                self._end_contact(episode, learned=False)
            elif lasted and episode.absorbed(layout, model, before):
                self._end_contact(episode, learned=True)
            elif lasted:
                kind = "sudden change" if episode.sudden else "slow change"
                self._change(int(episode.rows[0, NUMBER]), kind, self._figures(episode.erring)[0])
        if (
            self._episode
            and self._phase is Phase.DOUBT
            and not (brief or episode.stands(layout, model))
        ):
            self._move(Trigger.LASTS)
            self._tell(events.Contact(*self._figures(episode.erring)))

    def _end_contact(self, episode: Episode, learned: bool) -> None:
        erring = episode.erring
        if self._phase is Phase.CONTACT:
            end = stamp(erring.rows[-1])
            self._tell(events.ContactEnded(*self._figures(erring), end, episode.length, learned))
        self._tally.contacts += not learned
        self._tally.dropped["contact"] += self._release(None if learned else episode.calm_rows)

    def _release(self, newest: int | None = None) -> int:
        """Ends the episode and keeps its `newest` rows, or all. Returns how many are lost."""
        if self._episode is None:
            return 0
        rows, self._episode = self._episode.rows, None
        lost = 0 if newest is None else len(rows) - newest
        self._keep(rows[lost:])
        self._move(Trigger.ENDS)
        self._renew_test()
        return lost

    def _adapt(self, scored: Scored, steps: Array, moving: Array) -> int:
        """A new context ends if the error that began it does."""
        context = self._bank.current
        parent, calm = self._bank.find(context.parent), np.zeros(len(steps), bool)
        # Later, its own model tells a return better. A pinned one never gets a model of its own.
        watched = self._on_probation(context) or self.pinned
        if parent and parent.online and context.signature and watched:
            calm = context.signature.gone(Scored.by(parent.online.model, self.layout, scored.rows))
        for at, number in enumerate(scored.rows[:, NUMBER].astype(int).tolist()):
            seconds, onset = self._calm
            self._calm = (
                (seconds + steps[at], onset if seconds else number) if calm[at] else (0.0, 0)
            )
            if parent and self._calm[0] >= 2 * CALM - 1e-6:
                self._keep(scored.rows[: at + 1], moving[: at + 1])
                self._reach(scored.rows[at])
                self._recall(parent, self._calm[1], scored[: at + 1])
                return at + 1
        self._keep(scored.rows, moving | (context.schedule.rows < STEP))
        return len(steps)

    def _settle(self) -> None:
        context = self._bank.current
        if self._phase is Phase.ADAPTING and context.fitted and not self._on_probation(context):
            self._move(Trigger.SETTLES)
            self._make_room()
            self._renew_test()

    def _on_probation(self, context: Context) -> bool:
        return not context.name and context.seconds < PROBATION * self._learning.hold

    # Faults

    def report(
        self, trouble: Trouble, channels: list[int], rows: int, onset: int | None = None
    ) -> None:
        """These channels are at fault in this many rows; with none, the fault has ended."""
        if rows and trouble not in self._troubles:
            self._troubles[trouble], self._tally.faults = channels, self._tally.faults + 1
            self._tell(events.Fault(trouble, self._names(channels), rows, onset))
        elif not rows and trouble in self._troubles:
            self._tell(events.FaultCleared(trouble, self._names(self._troubles.pop(trouble))))

    def _drop(
        self, trouble: Trouble, channels: list[int], rows: int, onset: int | None = None
    ) -> None:
        self._tally.dropped[trouble.value] += rows
        self.report(trouble, channels, rows, onset)

    def _freeze(self, channels: list[int], since: int) -> None:
        rows = self._take_back(since, Reason.FAULT)
        self._frozen_at = rows[-1, VALUES][channels]
        self._move(Trigger.FREEZES)
        self._drop(Trouble.FROZEN, channels, len(rows), since)

    def _wait_for_thaw(self, scored: Scored) -> int:
        """If only some of the channels thaw, the others are found out again."""
        channels, ranges = self._troubles[Trouble.FROZEN], self._rest.ranges
        distance = np.abs(scored.rows[:, VALUES][:, channels] - self._frozen_at)
        moved = np.asarray((distance > (FLICKER * ranges.span[channels] if ranges else 0)).any(1))
        end = int(moved.argmax()) if moved.any() else len(moved)
        self._tally.dropped[Trouble.FROZEN.value] += end
        if moved.any():
            self._reach(scored.rows[end])
            self.report(Trouble.FROZEN, channels, 0)
            self._move(Trigger.THAWS)
            self._renew_test()
            self._keep(scored.rows[end : end + 1])
        return min(end + 1, len(moved))

    def _names(self, channels: list[int]) -> list[str]:
        return [self.layout.channels[index].name for index in channels]

    # Contexts

    def _new_context(self, name: str | None = None) -> Context:
        self._tally.last_context += 1
        return Context(
            self._tally.last_context, Window(self.layout, self._learning.window), Schedule(), name
        )

    def _take_back(self, onset: int, reason: Reason = Reason.DOUBT) -> Array:
        """Takes the rows from `onset` on, held ones too, out of the context and its model."""
        context, episode, self._episode = self._bank.current, self._episode, None
        if self._challenge and (self._challenge.first > onset or reason is Reason.DRIFT):
            self._abandon(reason)
        rows = context.take(onset)
        if context.online and context.online.rewind(onset):
            while context.behind:
                self._learn()
            context.online.snapshot()
        if episode:
            self._tally.dropped["contact"] += int((early := episode.rows[:, NUMBER] < onset).sum())
            rows = np.vstack([rows, episode.rows[~early]])
        return rows

    def _change(self, onset: int, reason: str, outputs: dict[str, float]) -> None:
        episode, left = self._episode, self._bank.current
        context = self._begin(onset, None)
        if episode and context.parent == left.number:
            context.signature = episode.lasting()
        # It may have begun long before it was found.
        lived = float(intervals(context.window.rows[:, TIME], np.nan).sum())
        context.seconds = max(0.0, lived - self._learning.hold)
        first = context.window.rows[0]
        self._tally.drifts += 1
        self._tell(
            events.Drift(
                reason, outputs, int(first[NUMBER]), stamp(first), len(left.window), context.number
            )
        )

    def _begin(self, onset: int, name: str | None) -> Context:
        """A new context, which starts from the one that fits its rows best."""
        rows, context = self._take_back(onset, Reason.DRIFT), self._new_context(name)
        parent = (
            self._bank.nearest(self.layout, rows[spaced(len(rows), STEP)])
            if len(rows)
            else self._bank.current
        )
        assert parent.online is not None
        model = parent.online.model
        anchors = np.vstack(
            [self.layout.x(parent.window.rows), *([parent.prior.anchors] if parent.prior else [])]
        )
        context.prior, context.parent = (
            Prior(model, anchors[spaced(len(anchors), ANCHORS)]),
            parent.number,
        )
        context.online, context.fitted = OnlineModel(model, onset, parent.online.widths), False
        context.noise = Noise.of(len(parent.noise.weight), FREEDOM / 2)
        context.schedule = Schedule(correction=True, owed=Reason.DRIFT if len(rows) else None)
        foreign = parent is not self._bank.current
        self._switch(context, rows, Trigger.CHANGES)
        if foreign:
            self._follow_context()
        if name:
            self._tell(events.ContextStarted(context.number, name))
        return context

    def _recall(self, context: Context, onset: int, evidence: Scored | None) -> None:
        """`evidence` is rows that the serving context got wrong, unless the robot said so."""
        left, sizes = self._bank.current, self._figures(evidence)[:2] if evidence else ({}, {})
        rows = self._take_back(onset, Reason.DRIFT)
        when = (int(rows[0, NUMBER]), stamp(rows[0])) if len(rows) else (onset, None)
        if evidence:
            self._tally.drifts += 1
            self._tell(events.Drift("return", sizes[0], *when, len(left.window), context.number))
        self._tell(events.Recalled(*sizes, *when, context.number, context.name))
        assert context.online is not None
        context.online.next_row = min(context.online.next_row, onset)
        self._switch(context, rows, Trigger.RETURNS if context.fitted else Trigger.CHANGES)
        self._follow_context()

    def _switch(self, context: Context, rows: Array, trigger: Trigger) -> None:
        left = self._bank.current
        if left.schedule.owed is Reason.REQUEST:
            context.schedule.owed, left.schedule.owed = Reason.REQUEST, None
        if left.online:
            left.online.snapshots = [(left.online.next_row, left.online.model)]
        self._bank.enter(context)
        self._keep(rows)
        self._calm = 0.0, 0
        self._move(trigger)
        self._renew_test()
        if self._on_probation(left) and left.parent:
            self._tally.dropped["contact"] += len(left.window)
            self._forget(left, "it was short-lived")
        self._make_room()

    def _make_room(self) -> None:
        """A context on probation may yet prove a contact, so it displaces none."""
        if not self._on_probation(self._bank.current) and (surplus := self._bank.surplus()):
            self._forget(surplus, "it has not served for longest")

    def _forget(self, context: Context, reason: str) -> None:
        self._bank.contexts.remove(context)
        self._tell(events.ContextForgotten(context.number, context.name, reason))

    def _renew_test(self) -> None:
        context = self._bank.current
        is_class = context.online.model.outputs.is_class if context.online else False
        self._test = ResidualTest(
            context.noise, self._learning.tolerance * context.allowance, is_class
        )

    def _figures(
        self, scored: Scored
    ) -> tuple[dict[str, float], dict[str, float], int, float | None]:
        context = self._bank.current
        assert context.online is not None
        return figures(scored, context.online.reference, context.noise.scale)

    # Models

    def _abandon(self, reason: Reason) -> None:
        if challenge := self._challenge:
            self._tell(events.JobCancelled(challenge.job.kind, reason))
            self._bank.current.schedule.undo(challenge.before)
            self._challenge = None

    def _promote(self, model: Model, first: int, **figures: Any) -> None:
        """Make `model` the context's. It serves once it has learned the rows from `first` on."""
        context, old = self._bank.current, self._bank.current.online
        self._align(self._with_found(model.pipeline.delays))
        alike = old is not None and old.model.outputs.like(model.outputs)
        widths = old.widths if old and alike else np.ones(len(model.outputs.owner))
        context.online, context.schedule.novel = OnlineModel(model, first, widths), 0
        if not alike:
            context.noise, context.signature = Noise.of(len(widths)), None
            self._release()
            self._renew_test()
        self._announce_version(**figures)

    def _follow_context(self) -> None:
        """Serve the context's model, if it is another one and no pin forbids that."""
        context = self._bank.current
        if (
            context.online
            and context.online.model is not self._served
            and not (self.pinned or self._promotions)
        ):
            self._announce_version(
                job=None, reason=f"context {context.name or context.number}", rule=Rule.RECALLED
            )

    def _announce_version(self, **figures: Any) -> None:
        online, tally = self._bank.current.online, self._tally
        assert online is not None
        tally.last_version, self._rolled_back_to = tally.last_version + 1, 0
        old, new = self.serving.describe() if self.serving else None, online.model.describe()
        self._promotions.append(
            events.Promoted(old=old, new=new, version=tally.last_version, **figures)
        )
        self.promoted = self._dressed(tally.last_version, 0)
        self._serve()

    def _coming(self) -> Model | None:
        """The version that is catching up, if one is."""
        return self._dressed(self._promotions[-1].version, 0) if self._promotions else None

    def _dressed(self, version: int, revision: int) -> Model:
        online = self._bank.current.online
        assert online is not None
        noise = online.model.noise * online.widths
        return dataclasses.replace(
            online.model, noise=noise, version=version, revision=revision, pipeline=self.pipeline
        )

    def _serve(self) -> None:
        context, serving = self._bank.current, self.serving
        if context.online is None:
            return
        if self._promotions and not context.behind:
            self.serving, self._served = self._coming(), context.online.model
            for event in self._promotions:
                self._tell(event)
            self._promotions = []
        elif (
            serving
            and context.online.model is not self._served
            and not (self._promotions or self.pinned)
        ):
            self.serving, self._served = (
                self._dressed(serving.version, serving.revision + 1),
                context.online.model,
            )

    def _with_found(self, delays: tuple[float, ...]) -> Pipeline:
        """The pipeline with these delays, as far as the configuration leaves them open."""
        given, unknown = self.layout.pipeline, self.layout.unknown
        if not (unknown and delays):
            return self.pipeline
        found = np.isin(np.arange(len(delays)), np.concatenate(unknown))
        return given.with_delays(np.where(found, delays, given.delays))

    def _align(self, pipeline: Pipeline) -> None:
        """Give the rows that are kept, and all later ones, these delays."""
        if (further := self._samples.align(pipeline)).any():
            self._release()
            for context in self._bank.contexts:
                rows, covered = self.layout.shifted(context.window.rows, further)
                context.window.replace(rows[covered])
                self._tally.dropped["incomplete"] += int((~covered).sum())
