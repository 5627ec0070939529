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
from evokm_node.features import servo
from evokm_node.features.pipeline import Pipeline
from evokm_node.learning import adoption, events, naming, report
from evokm_node.learning.archive import Archive
from evokm_node.learning.constants import MIN_ROWS
from evokm_node.learning.counters import Counters
from evokm_node.learning.events import Event, JobKind, Reason, Rule, Trouble
from evokm_node.learning.knowledge import Context, Knowledge
from evokm_node.learning.memory import Memory
from evokm_node.learning.pipeline import SamplePipeline
from evokm_node.learning.prequential import Residuals
from evokm_node.learning.readings.rest import Rest
from evokm_node.learning.readings.samples import SampleFilter
from evokm_node.learning.retuning.jobs import Job, Outcome
from evokm_node.learning.retuning.schedule import Schedule
from evokm_node.learning.retuning.searches import Searches
from evokm_node.learning.rows import Layout
from evokm_node.learning.settings import Learning
from evokm_node.learning.transitions import Transitions
from evokm_node.learning.versions import Versions
from evokm_node.machines.coding import Label
from evokm_node.machines.model import Model
from evokm_node.tuning.settings import Tuning


class Learner:
    def __init__(self, layout: Layout, learning: Learning, tuning: Tuning) -> None:
        self.layout, self._learning = layout, learning
        self._begin(Counters([[] for _ in layout.outputs]), tuning)

    def _begin(self, counters: Counters, tuning: Tuning) -> None:
        counters.last_context, counters.seen = counters.last_context + 1, counters.accepted
        knowledge = Knowledge(Archive(self.layout), (Context(counters.last_context),))
        self._assemble(knowledge, counters, Schedule(), tuning)

    def _assemble(
        self, knowledge: Knowledge, counters: Counters, schedule: Schedule, tuning: Tuning
    ) -> None:
        learning, self.knowledge, self.counters = self._learning, knowledge, counters
        knowledge.archive.window, knowledge.archive.dropped = learning.window, counters.dropped
        knowledge.room, self.versions = tuning.room, Versions(knowledge, counters, learning.pinned)
        self._samples = SampleFilter(
            self.layout, learning.min_rows, tuning.task == "classification"
        )
        self._transitions = Transitions(knowledge, counters, self.versions, schedule, learning)
        self._pipeline = SamplePipeline(self._transitions, self._samples)
        self._searches, self.errors = Searches(self._pipeline, tuning), self._pipeline.errors

    # Rows

    def add(self, t: Array, values: Array) -> None:
        """Accept rows: stamps (n,), and measured inputs beside outputs (n, channels).

        A row of NaN is one for which the robot has said that it is not enabled.
        """
        numbers = self.counters.accepted + np.arange(len(t))
        if rate := self.pipeline.rate:
            t = np.where(np.isnan(t), numbers / rate, t)
        self.counters.accepted += len(t)
        self.counters.note_stamps(t)
        for trouble in (Trouble.NOT_FINITE, Trouble.OUT_OF_LIMITS):
            self._pipeline.faults.age(trouble, len(t))
        x, y = np.hsplit(values, [len(self.layout.measured)])
        y = servo.deflections(x, y) if self.layout.servo else y
        self._samples.inbox.push(np.column_stack([numbers, t, x, y]))

    def note_rejected(self, trouble: Trouble, bad: Array) -> None:
        """Which readings (rows, measured inputs and outputs) kept their rows from being accepted.

        It need only hear of rows that have such a reading, or that come while it is `faulty`.
        """
        self._pipeline.faults.note(trouble, self.layout.places, bad)

    def faulty(self, trouble: Trouble) -> bool:
        return trouble in self._pipeline.faults.lasting

    @property
    def pending(self) -> int:
        return len(self._samples)

    def step(self) -> None:
        """Handle a few waiting rows."""
        with np.errstate(all="ignore"):
            if self._pipeline.step():
                self.switch()
        self.versions.serve()

    def take_news(self) -> tuple[list[tuple[int, Event]], list[Residuals]]:
        """The events, each with the count of rows so far, and the residuals since the last call."""
        news = self.counters.news, self._pipeline.residuals
        self.counters.news, self._pipeline.residuals = [], []
        return news

    # Jobs

    @property
    def job(self) -> Job | None:
        return self._searches.job

    @property
    def busy(self) -> bool:
        return bool(self.pending or self.job or self.due())

    def due(self) -> Reason | None:
        """Why `next_job` would start a search, if it would."""
        return self._searches.due(self.pending)

    def next_job(self) -> Job | None:
        """The job that is due, if any. Its `Outcome` is owed to `finish`, unless it is dropped."""
        return self._searches.start(reason) if (reason := self.due()) else None

    def finish(self, outcome: Outcome) -> None:
        self._searches.finish(outcome)

    def fail(self, cause: str, retry: bool) -> None:
        self._searches.stop(events.JobFailed(JobKind.SEARCH, cause, retry), retry)

    # Commands

    def retrain(self) -> None:
        """Owe a search of all the rows so far."""
        if self.versions.pinned:
            raise EvokmError("the model is pinned: unpin it first")
        if (rows := len(self.rows())) < MIN_ROWS:
            raise EvokmError(f"a search needs at least {MIN_ROWS} rows, and there are {rows}")
        self._samples.hurry()
        self._transitions.schedule.owe(Reason.REQUEST)

    def use_urdf(self, path: str, joints: str | None, search: bool) -> None:
        searches = self._searches
        searches.tuning = dataclasses.replace(searches.tuning, urdf=path, urdf_joints=joints)
        self._transitions.schedule.owe(Reason.REQUEST if search and self.serving else None)

    def cancel(self) -> bool:
        """Drop the running job and any search that is owed. Returns whether there was one."""
        schedule = self._transitions.schedule
        there_was, schedule.owed, schedule.last_drift = bool(self.job or schedule.owed), None, None
        self._searches.stop(events.JobCancelled(JobKind.SEARCH, Reason.REQUEST), retry=False)
        return there_was

    def pause(self, paused: bool) -> None:
        """The owner rejects rows meanwhile."""
        self.counters.paused = paused
        self.counters.emit(events.Paused() if paused else events.Resumed())

    def pin(self, pinned: bool) -> None:
        if self._learning.pinned and not pinned:
            raise EvokmError("the configuration pins this model")
        self.counters.pinned = pinned
        if self.versions.pinned:
            self._searches.stop(events.JobCancelled(JobKind.SEARCH, Reason.PINNED), retry=True)
        elif self.serving and self.serving.version not in self.knowledge.current.versions[-1:]:
            self.versions.follow()
        self.versions.serve()

    def adopt(self, model: Model, reason: str, origin: int = 0) -> None:
        """Serve a model from elsewhere, such as an earlier version, and learn on from it."""
        model = adoption.conformed(model, self.layout, self.counters.labels)
        detector = self._pipeline.detector
        self.cancel()
        detector.flush()
        self._samples.ready.push(detector.clear(), front=True)
        self._samples.expect(corners := adoption.corners(model))
        self._pipeline.rest.expect(corners)
        seconds = adoption.inherit(self.knowledge, self._transitions.schedule, model)
        self._searches.install(model, fitted=True)
        self.knowledge.noise = self.knowledge.noise.of(len(model.noise[0]), seconds)
        self.versions.promote(job=None, reason=reason, rule=Rule.ORDERED)
        self.versions.rolled_back_to = origin
        detector.clear()

    def reset(self) -> None:
        """Forget every row, model and context. Counters go on, and so do `pause` and `pin`."""
        self.cancel()
        counters, faults = self.counters, self._pipeline.faults
        for trouble in list(faults.lasting):
            faults.end(trouble)
        counters.labels, counters.orphans = [[] for _ in self.layout.outputs], []
        counters.switches, counters.late, counters.commanded = (), None, False
        counters.began = counters.newest
        self._begin(counters, self._searches.tuning)
        counters.emit(events.Reset())

    def enter(
        self, name: str, t: float | None = None, mass: float | None = None, idle: float = 0.0
    ) -> int:
        """The robot says which context it is in from the stamp t on. Returns that one's number.

        `idle` is the time since the newest row came.
        """
        return naming.announce(self._pipeline, name, t, mass, idle)

    def calibrate(self, mass: float) -> list[float]:
        """The payload weighs so many kilograms. Returns the `torque_scale` that follows."""
        if self._searches.tuning.torque_scale:
            raise EvokmError("the configuration gives torque_scale: remove it first")
        if self.versions.pinned:
            raise EvokmError("the model is pinned: unpin it first")
        self._pipeline.detector.provisional = None
        scale = self.knowledge.calibrate(mass)
        self.versions.promote(job=None, reason="calibrated", rule=Rule.ORDERED)
        return [*scale.tolist()]

    def switch_due(self, idle: float) -> bool:
        """Whether a pending switch's time has come, though no row has shown that for so long."""
        due = (switch.t <= self.counters.newest + idle for switch in self.counters.switches)
        return not self.pending and any(due)

    def switch(self) -> None:
        """Carries out the first pending switch."""
        naming.enter(self._pipeline, self.counters.next_switch())

    def name(self, key: int | str, name: str) -> None:
        naming.rename(self._pipeline, self.knowledge.get(key), name)

    def forget(self, key: int | str) -> None:
        if (context := self.knowledge.get(key)) is self.knowledge.current:
            raise EvokmError(f"context {key} is the serving one; reset forgets everything")
        self._pipeline.detector.provisional = None
        self._transitions.forget(context, "request")

    # What it knows. None of this changes anything.

    @property
    def serving(self) -> Model | None:
        return self.versions.serving

    @property
    def pipeline(self) -> Pipeline:
        """With the delays that have been found, and what has to be mended."""
        return self._samples.pipeline

    @property
    def accepted(self) -> int:
        return self.counters.accepted

    @property
    def last_version(self) -> int:
        return self.counters.last_version

    @property
    def kept_versions(self) -> set[int]:
        return {version for context in self.knowledge.contexts for version in context.versions}

    @property
    def labels(self) -> list[list[Label]]:
        """A copy of each output's text labels."""
        return [list(table) for table in self.counters.labels]

    def status(self) -> dict[str, Any]:
        pinned = self.counters.pinned or self._learning.pinned
        return report.status(self._pipeline) | {"busy": self.busy, "pinned": pinned}

    def contexts(self) -> list[dict[str, Any]]:
        return report.contexts(self.knowledge)

    @property
    def takes_poses(self) -> bool:
        return self._pipeline.takes_poses

    def rows(self) -> Array:
        """Every row of the serving context, learned yet or not, as it was measured."""
        parts = (
            self.knowledge.rows().measured,
            self._pipeline.detector.buffer.held.rows,
            *self._samples.ready.parts,
        )
        return np.vstack(
            [self.layout.undone(np.vstack(parts), self.pipeline), self._samples.waiting()]
        )

    # Memory

    def memory(self) -> Memory:
        """A held-back error is judged again after a restart, and a running job is owed again."""
        samples, faults, detector = self._samples, self._pipeline.faults, self._pipeline.detector
        schedule, screen = copy.copy(self._transitions.schedule), samples.readings.screen
        if self.job:
            schedule.undo(self._searches.before)
        return Memory(
            self.knowledge.copy(),
            self.counters.copy(),
            schedule,
            self.serving,
            self.versions.rolled_back_to,
            faults.lasting.copy(),
            faults.frozen_at,
            self.pipeline,
            self._pipeline.rest.ranges,
            (detector.buffer.held.rows, *samples.ready.parts),
            (samples.stream.recent, samples.stream.done, samples.stream.play),
            dataclasses.replace(screen, habits=copy.copy(screen.habits)),
            samples.inbox.parts,
            samples.stamps.memory(),
            self.versions.promoted,
            tuple(detector.interruption()),
        )

    def restore(self, memory: Memory) -> None:
        self._assemble(memory.knowledge, memory.counters, memory.schedule, self._searches.tuning)
        faults, samples, versions = self._pipeline.faults, self._samples, self.versions
        faults.lasting, faults.frozen_at = memory.troubles, memory.frozen_at
        self._pipeline.rest, samples.readings.screen = Rest(memory.ranges), memory.screen
        for queue, parts in ((samples.ready, memory.unjudged), (samples.inbox, memory.inbox)):
            for rows in parts:
                queue.push(rows)
        if not self.layout.limited:  # they may have been removed since such a fault began
            faults.end(Trouble.OUT_OF_LIMITS)
        if memory.stamping:
            samples.stamps.restore(*memory.stamping)
        if memory.stream:
            samples.stream.recent, samples.stream.done, samples.stream.play = memory.stream
        wanted = samples.with_found(memory.pipeline)
        samples.stream.pipeline = dataclasses.replace(wanted, delays=memory.pipeline.delays)
        self._searches.use(wanted)
        versions.rolled_back_to, versions.promoted = memory.rolled_back_to, memory.promoted
        versions.serving = memory.serving and dataclasses.replace(memory.serving, pipeline=wanted)
        self._pipeline.detector.buffer.resume()
        if versions.stale:
            versions.follow()

    def resume_from(
        self, version: int = 0, accepted: int = 0, labels: Sequence[list[Label]] = ()
    ) -> None:
        """For a journal: these had been given out, though the memory does not have them."""
        counters = self.counters
        counters.last_version = max(counters.last_version, version)
        counters.accepted = max(counters.accepted, accepted)
        counters.labels = list(labels) or counters.labels
