"""The Learner: one mapping's decisions, with no sockets, files or clocks.

Its owner calls `step` while rows are `pending`, runs the jobs that `next_job` hands out, and calls
`take_news`. This class puts the parts together, and takes the commands.
"""

from __future__ import annotations

import copy
import dataclasses
from collections.abc import Sequence
from typing import Any

import numpy as np

from evokm_node.arrays import Array
from evokm_node.errors import EvokmError
from evokm_node.features import findings
from evokm_node.features.pipeline import Pipeline
from evokm_node.learning import adoption, events, naming, report
from evokm_node.learning.changes import Changes
from evokm_node.learning.constants import CORNER_ROWS, MEMORY, MIN_ROWS, STEP
from evokm_node.learning.contexts import Bank, Context
from evokm_node.learning.course import Course
from evokm_node.learning.diagnosis.noise import Noise
from evokm_node.learning.events import Event, Reason, Rule, Trouble
from evokm_node.learning.memory import Memory
from evokm_node.learning.prequential import Residuals
from evokm_node.learning.readings.rest import Rest
from evokm_node.learning.readings.samples import SampleFilter
from evokm_node.learning.retuning.jobs import Job, Outcome
from evokm_node.learning.retuning.retuning import Retuning
from evokm_node.learning.rows import TIME, Layout
from evokm_node.learning.settings import Learning
from evokm_node.learning.succession import Succession
from evokm_node.learning.switch import Switch
from evokm_node.learning.tally import Tally
from evokm_node.learning.versions import Versions
from evokm_node.learning.window import Window
from evokm_node.machines.coding import Label
from evokm_node.machines.model import Model
from evokm_node.tuning.settings import Tuning

CATCH_UP = 20_000  # rows beyond its capacity that the window holds while a job runs


class Learner:
    def __init__(self, layout: Layout, learning: Learning, tuning: Tuning) -> None:
        self.layout, self._learning = layout, learning
        self._start(Tally([[] for _ in layout.outputs]), tuning)

    def _start(self, tally: Tally, tuning: Tuning, contexts: Sequence[Context] = ()) -> None:
        layout, learning = self.layout, self._learning
        if not contexts:
            tally.last_context, tally.seen = tally.last_context + 1, tally.accepted
            contexts = [Context(tally.last_context, Window(layout, learning.window))]
        self._tally, self._bank = tally, Bank([*contexts], tally)
        self._samples = SampleFilter(layout, learning.min_rows, tuning.task == "classification")
        self.versions = Versions(self._bank, tally, self._samples, learning.pinned)
        self._retuning = Retuning(tuning, tally, learning.min_rows)
        parts = self._bank, tally, self.versions, self._retuning.abandon
        self._changes = Changes(layout, learning.hold, *parts)
        self._course = Course(self._changes, self._samples, learning)
        self._succession = Succession(self._changes, self._course, self._samples)

    # Rows

    def add(self, t: Array, values: Array) -> None:
        """Accept rows: stamps (n,), and measured inputs beside outputs (n, channels)."""
        numbers = self._tally.accepted + np.arange(len(t))
        if rate := self.pipeline.rate:
            t = np.where(np.isnan(t), numbers / rate, t)
        self._tally.accepted += len(t)
        self._tally.note_stamps(t)
        for trouble in (Trouble.NOT_FINITE, Trouble.OUT_OF_LIMITS):
            self._course.faults.age(trouble, len(t))
        self._samples.inbox.push(np.column_stack([numbers, t, values]))

    def note_rejected(self, trouble: Trouble, bad: Array) -> None:
        """Which readings (rows, measured inputs and outputs) kept their rows from being accepted.

        It need only hear of rows that have such a reading, or that come while it is `faulty`.
        """
        self._course.faults.note(trouble, self.layout.places, bad)

    def faulty(self, trouble: Trouble) -> bool:
        return trouble in self._course.faults.lasting

    @property
    def pending(self) -> int:
        return len(self._samples) + STEP * self._bank.current.behind

    def step(self) -> None:
        """Handle a few waiting rows."""
        with np.errstate(all="ignore"):
            if not self._bank.current.behind and self._course.judge():
                self.switch()
                return
            online = self._bank.current.online
            self._course.learn(self._retuning.tuning.room(len(online.model.heads)) if online else 0)
        context = self._bank.current
        context.window.trim(CATCH_UP if self.job or context.behind else 0)
        self.versions.serve()

    def take_news(self) -> tuple[list[tuple[int, Event]], list[Residuals]]:
        """The events, each with the count of rows so far, and the residuals since the last call."""
        news = self._tally.news, self._course.residuals
        self._tally.news, self._course.residuals = [], []
        return news

    # Jobs

    @property
    def job(self) -> Job | None:
        return self._retuning.challenge.job if self._retuning.challenge else None

    @property
    def busy(self) -> bool:
        return bool(self.pending or self.job or self.due())

    def due(self) -> Reason | None:
        """Why `next_job` would start a search, if it would."""
        return (
            None if self.versions.pinned else self._retuning.due(self._bank.current, self.pending)
        )

    def next_job(self) -> Job | None:
        """The job that is due, if any. Its `Outcome` is owed to `finish`, unless it is dropped."""
        if (reason := self.due()) is None:
            return None
        context, layout = self._bank.current, self.layout
        if reason is Reason.REQUEST:
            self._course.watch.flush()
        rows, names = context.window.rows, [channel.name for channel in layout.measured]
        self._succession.use(
            findings.mended(self.pipeline, rows[:, TIME], layout.x(rows)[:, : len(names)], names)
        )
        return self._retuning.start(
            context,
            self._bank.unloaded(),
            reason,
            dataclasses.replace(layout, pipeline=self.pipeline),
        )

    def finish(self, outcome: Outcome) -> None:
        self._succession.finish(outcome, *self._retuning.finish(outcome))

    def fail(self, cause: str, retry: bool) -> None:
        self._retuning.fail(cause, retry)

    # Commands

    def retrain(self) -> None:
        """Owe a search of all the rows so far."""
        if self.versions.pinned:
            raise EvokmError("the model is pinned: unpin it first")
        if (rows := len(self.rows())) < MIN_ROWS:
            raise EvokmError(f"a search needs at least {MIN_ROWS} rows, and there are {rows}")
        self._samples.hurry()
        self._bank.current.schedule.owe(Reason.REQUEST)

    def use_urdf(self, path: str, joints: str | None, search: bool) -> None:
        self._retuning.tuning = dataclasses.replace(
            self._retuning.tuning, urdf=path, urdf_joints=joints
        )
        if search and self.serving:
            self._bank.current.schedule.owe(Reason.REQUEST)

    def cancel(self) -> bool:
        """Drop the running job and any search that is owed. Returns whether there was one."""
        schedule, job = self._bank.current.schedule, self.job
        if job:
            self._tally.tell(events.JobCancelled(events.Kind.SEARCH, Reason.REQUEST))
        owed, schedule.owed, self._retuning.challenge = schedule.owed, None, None
        self._bank.current.fitted = True
        return bool(job or owed)

    def pause(self, paused: bool) -> None:
        """The owner rejects rows meanwhile."""
        self._tally.paused = paused
        self._tally.tell(events.Paused() if paused else events.Resumed())

    def pin(self, pinned: bool) -> None:
        if self._learning.pinned and not pinned:
            raise EvokmError("the configuration pins this model")
        self._tally.pinned = pinned
        if self.versions.pinned:
            self._retuning.abandon(Reason.PINNED)
        if not self.versions.apart:
            self.versions.follow()

    def adopt(self, model: Model, reason: str, origin: int = 0) -> None:
        """Serve a model from elsewhere, such as an earlier version, and learn on from it."""
        model, context = (
            adoption.conformed(model, self.layout, self._tally.labels),
            self._bank.current,
        )
        self.cancel()
        self._course.watch.flush()
        self._samples.ready.push(self._course.watch.clear(), front=True)
        self._samples.expect(corners := adoption.corners(model))
        self._course.rest.expect(corners)
        context.heritage = adoption.heritage(
            model, context.heritage, self.layout.x(context.window.rows)
        )
        if not len(context.window):  # then the model knows more than the next rows will
            context.schedule.last_search = max(context.schedule.last_search, CORNER_ROWS)
        context.online = context.prior = None
        context.seconds = max(context.seconds, self._learning.hold)
        self._succession.promote(
            model, context.window.end, job=None, reason=reason, rule=Rule.ORDERED
        )
        context.noise, self.versions.rolled_back_to = (
            Noise.of(len(model.noise[0]), MEMORY),
            origin,
        )
        self._course.watch.clear()

    def reset(self) -> None:
        """Forget every row, model and context. Counters go on, and so do `pause` and `pin`."""
        self.cancel()
        tally, faults = self._tally, self._course.faults
        for trouble in list(faults.lasting):
            faults.end(trouble)
        tally.labels, tally.orphans, tally.bound = [[] for _ in self.layout.outputs], [], False
        tally.switches, tally.late, tally.began = (), None, tally.newest
        self._start(tally, self._retuning.tuning)
        tally.tell(events.Reset())

    def enter(
        self, name: str, t: float | None = None, mass: float | None = None, idle: float = 0.0
    ) -> int:
        """The robot says which context it is in from the stamp t on. Returns that one's number.

        `idle` is the time since the newest row came.
        """
        return naming.announce(self._changes, self._course, name, t, mass, idle)

    def switch_due(self, idle: float) -> bool:
        """Whether a pending switch's time has come, though no row has shown that for so long."""
        tally = self._tally
        return not self.pending and any(own.t <= tally.newest + idle for own in tally.switches)

    def switch(self) -> None:
        """Carries out the first pending switch."""
        naming.enter(self._changes, self._course, self._tally.next_switch())

    def name(self, key: int | str, name: str) -> None:
        naming.rename(self._bank, self._tally, self._bank.get(key), name)

    def forget(self, key: int | str) -> None:
        if (context := self._bank.get(key)) is self._bank.current:
            raise EvokmError(f"context {key} is the serving one; reset forgets everything")
        self._bank.forget(context, "request")

    # What it knows. None of this changes anything.

    @property
    def serving(self) -> Model | None:
        return self.versions.serving

    @property
    def pipeline(self) -> Pipeline:
        """With the delays that have been found, and what has to be mended."""
        return self._samples.pipeline

    @property
    def paused(self) -> bool:
        return self._tally.paused

    @property
    def switches(self) -> tuple[Switch, ...]:
        return self._tally.switches

    @property
    def accepted(self) -> int:
        return self._tally.accepted

    @property
    def last_version(self) -> int:
        return self._tally.last_version

    @property
    def kept_versions(self) -> set[int]:
        return {version for context in self._bank.contexts for version in context.versions}

    @property
    def labels(self) -> list[list[Label]]:
        """A copy of each output's text labels."""
        return [list(table) for table in self._tally.labels]

    @property
    def scored(self) -> int:
        return self._course.errors.scored

    def errors(self) -> dict[str, Any]:
        return self._course.errors.errors()

    def trace(self) -> dict[str, Array]:
        return self._course.errors.trace()

    def status(self) -> dict[str, Any]:
        return report.status(self._changes, self._course) | {
            "busy": self.busy,
            "pinned": self._tally.pinned or self._learning.pinned,
        }

    def mass_notice(self, name: str, mass: float) -> str | None:
        return report.mass_notice(self._bank.find(name), mass)

    def contexts(self) -> list[dict[str, Any]]:
        return report.contexts(self._bank)

    def rows(self) -> Array:
        """Every row of the serving context, learned yet or not, as it was measured."""
        rows = np.vstack([self._course.watch.rows(), self._samples.ready.peek()])
        return np.vstack([self.layout.undone(rows, self.pipeline), self._samples.waiting()])

    # Memory

    def memory(self) -> Memory:
        """A held-back error is judged again after a restart, and a running job is owed again."""
        (*others, current), versions = self._bank.copies(), self.versions
        if (challenge := self._retuning.challenge) and challenge.context is self._bank.current:
            current.schedule.undo(challenge.before)
        samples, stream, faults = self._samples, self._samples.stream, self._course.faults
        screen = samples.readings.screen
        return Memory(
            self._tally.copy(),
            [*others, current],
            versions.coming or self.serving,
            versions.rolled_back_to,
            faults.lasting.copy(),
            faults.frozen_at,
            self.pipeline,
            self._course.rest.ranges,
            (self._course.watch.held.rows, *samples.ready.parts),
            (stream.recent, stream.done, stream.play),
            dataclasses.replace(screen, habits=copy.copy(screen.habits)),
            samples.inbox.parts,
            versions.promoted,
            (*versions.promotions, *self._course.watch.interruption()),
        )

    def restore(self, memory: Memory) -> None:
        self._start(memory.tally, self._retuning.tuning, memory.contexts)
        for context in memory.contexts:
            context.window.capacity = self._learning.window
        faults, samples, versions = self._course.faults, self._samples, self.versions
        faults.lasting, faults.frozen_at = memory.troubles, memory.frozen_at
        self._course.rest, samples.readings.screen = Rest(memory.ranges), memory.screen
        for queue, parts in ((samples.ready, memory.unjudged), (samples.inbox, memory.inbox)):
            for rows in parts:
                queue.push(rows)
        if not self.layout.limited:  # they may have been removed since such a fault began
            faults.end(Trouble.OUT_OF_LIMITS)
        if memory.stream:
            samples.stream.recent, samples.stream.done, samples.stream.play = memory.stream
        wanted = samples.with_found(memory.pipeline)
        samples.stream.pipeline = dataclasses.replace(wanted, delays=memory.pipeline.delays)
        self._succession.use(wanted)
        versions.rolled_back_to, online = memory.rolled_back_to, self._bank.current.online
        versions.promoted = memory.promoted
        versions.serving = memory.serving and dataclasses.replace(memory.serving, pipeline=wanted)
        if online and memory.serving and online.model.heads is memory.serving.heads:
            versions.served = online.model
        versions.follow()

    def resume_from(
        self, version: int = 0, accepted: int = 0, labels: Sequence[list[Label]] = ()
    ) -> None:
        """For a journal: these had been given out, though the memory does not have them."""
        tally = self._tally
        tally.last_version = max(tally.last_version, version)
        tally.accepted = max(tally.accepted, accepted)
        tally.labels = list(labels) or tally.labels

    def recount(self, faults: int, contacts: int) -> None:
        """For a journal: the history has so many more of these than a replay has found."""
        self._tally.faults += faults
        self._tally.contacts += contacts
