"""The Learner: every decision about one mapping, with no sockets, files or clocks.

A row passes the guards, is scored, and joins the window and the model. The owner calls `step`
while rows are `pending`, runs the jobs that `next_job` hands out, and publishes `events`.
"""

from __future__ import annotations

import dataclasses
from typing import Any

import numpy as np

from evokm_node.arrays import Array, spaced
from evokm_node.errors import EvokmError, NumericalError
from evokm_node.features.pipeline import Pipeline
from evokm_node.features.stream import TrainingStream
from evokm_node.learning.adoption import conformed
from evokm_node.learning.contest import Contest, rival
from evokm_node.learning.diagnosis import frozen_channels
from evokm_node.learning.drift import Alarm, DriftDetector, Habits
from evokm_node.learning.guards import WARM_UP
from evokm_node.learning.jobs import Job, Kind, Outcome, Prior
from evokm_node.learning.rows import NUMBER, TIME, Layout, Queue
from evokm_node.learning.schedule import Schedule
from evokm_node.learning.scorecard import Scorecard
from evokm_node.learning.screen import Screen
from evokm_node.learning.settings import Learning
from evokm_node.learning.state import Snapshot, State
from evokm_node.learning.tracker import Scored, Tracker
from evokm_node.learning.window import Window
from evokm_node.machines.model import Model
from evokm_node.tuning.settings import Tuning

Event = dict[str, Any]

STEP = 50  # rows learned at once
FIRST_BATCH = 500  # waiting rows that the first job takes too
CATCH_UP = 20_000  # rows beyond its capacity that the window holds for a running job
MIN_ROWS = 10
MATURE = 150  # rows that a model needs before its errors can be trusted to mean a drift
ANCHORS = 1000


class Learner:
    def __init__(self, layout: Layout, learning: Learning, tuning: Tuning) -> None:
        self.layout, self.learning, self.tuning = layout, learning, tuning
        self.events: list[Event] = []
        self._fresh(State(Schedule(learning.min_rows), [[] for _ in layout.outputs]))

    def _fresh(self, state: State) -> None:
        self.state, self.window = state, Window(self.layout, self.learning.window)
        self.serving: Model | None = None
        self.scorecard = Scorecard(self.layout)
        layout = self.layout
        self._inbox = Queue(len(layout.measured + layout.outputs))
        self._again = Queue(len(layout.channels))
        self._stream = TrainingStream(layout.pipeline, layout.periods, len(layout.outputs))
        self.screen = Screen(self.layout, state, self._announce)
        self._tracker: Tracker | None = None
        self._running: Contest | None = None
        self._promotions: list[Event] = []  # announced once the model has caught up
        self._seen = 0  # rows below this number have been scored, perhaps by an earlier model

    # Rows

    def add(self, t: Array, values: Array) -> None:
        """Accept rows: stamps (n,), and measured inputs beside outputs (n, channels)."""
        numbers = self.state.accepted + np.arange(len(t))
        if rate := self.pipeline.rate:
            t = np.where(np.isnan(t), numbers / rate, t)
        self.state.accepted += len(t)
        self._inbox.push(np.column_stack([numbers, t, values]))

    @property
    def pipeline(self) -> Pipeline:
        """With the delays that have been found."""
        return self._stream.pipeline

    def _take(self, count: int) -> Array:
        rows, incomplete = self._stream.push(self._inbox.take(count))
        self.state.dropped["incomplete"] += incomplete
        return rows

    def _align(self, pipeline: Pipeline) -> None:
        """Give the rows that are kept, and all later ones, these delays."""
        further = np.subtract(pipeline.delays or 0, self.pipeline.delays or 0)
        self._stream.pipeline = pipeline
        if further.any():
            rows = np.vstack([self.window.rows, self._again.take(len(self._again))])
            rows, covered = self.layout.shifted(rows, further)
            self.state.dropped["incomplete"] += int((~covered).sum())
            learned = np.arange(len(rows)) < len(self.window)
            self.window.replace(rows[covered & learned])
            self._again.push(rows[covered & ~learned])

    @property
    def pending(self) -> int:
        return len(self._inbox) + len(self._again)

    def step(self) -> None:
        """Learn a few waiting rows."""
        if len(self._again):
            rows = self._again.take(STEP)
        else:
            self.screen.range.exempt[len(self.layout.inputs) :] = self._class_outputs()
            rows = self.screen.range.admit(self._take(STEP), min(WARM_UP, self.learning.min_rows))
        rows = self.screen.thawed(rows)
        if len(rows):
            with np.errstate(all="ignore"):
                self._learn(rows)
        self.window.trim(CATCH_UP if self._running else 0)
        self._serve()

    def _learn(self, rows: Array) -> None:
        state, tracker = self.state, self._tracker
        new = rows[:, NUMBER] >= self._seen
        self._seen = max(self._seen, int(rows[-1, NUMBER]) + 1)
        if tracker is None:
            self._keep(rows[self.screen.active(rows, new)])
            return
        outputs = tracker.model.outputs
        if not outputs.knows(self.layout.y(rows)):
            state.schedule.owed = "new class"
            self._keep(rows)
            return
        scored = tracker.score(rows)
        keep = self.screen.active(rows, new, scored)
        alarm = tracker.watch(scored, keep) if self._armed() else None
        if new.any():
            keep[new] &= self.screen.sound(outputs, scored, new)
            self.scorecard.add(outputs, rows[new], scored.scores[new])
        self._keep(rows[keep])
        state.schedule.novel += int(scored.novel[keep].sum())
        if len(released := self.screen.spikes.released(everything=alarm is not None)):
            self.window.insert(released)
            state.schedule.rows += len(released)
            self._update(tracker, tracker.score(released), np.ones(len(released), bool))
        self._update(tracker, scored, keep)
        if alarm:
            self._investigate(tracker, alarm)

    def _update(self, tracker: Tracker, scored: Scored, among: Array) -> None:
        if among.any() and self.learning.online and not self.pinned:
            try:
                tracker.learn(scored, among)
            except (NumericalError, np.linalg.LinAlgError):  # the rows wait for the next fit
                self.state.schedule.owed = "numerical trouble"

    def _keep(self, rows: Array) -> None:
        self.window.add(rows)
        self.state.schedule.rows += len(rows)

    def _class_outputs(self) -> list[bool] | bool:
        if self.serving is None:
            return self.tuning.task == "classification"
        return [bool(channel.classes) for channel in self.serving.outputs.channels]

    def _armed(self) -> bool:
        correcting = self.state.schedule.changed or (self.job and self.job.kind == "correction")
        return self.state.mature and not correcting

    def _serve(self) -> None:
        if self._tracker and not len(self._again):
            self.serving = self._tracker.model
            self.events += self._promotions
            self._promotions = []

    # Faults and drift

    def _investigate(self, tracker: Tracker, alarm: Alarm) -> None:
        state, outputs = self.state, tracker.model.outputs
        drifted = np.unique(outputs.owner[alarm.columns]).tolist()
        rows = self.window.rows
        if not len(rows):
            return
        frozen = frozen_channels(self.layout, tracker.reference, rows, alarm.onset, drifted)
        since = self.window.split(min(alarm.onset, rows[-1, NUMBER]))[1]
        if not frozen and tracker.absorbs(alarm, since):
            state.schedule.novel += self.window.capacity // 10
            return
        self._abandon("sensor fault" if frozen else "drift")
        if frozen:
            sound, spoilt = self.window.split(frozen.since)
            self.window.replace(sound)
            state.schedule.rows = max(0, state.schedule.rows - len(spoilt))
            self._relearn(tracker.rewind(frozen.since))
            self.screen.freeze(frozen, len(spoilt), rows[-1])
        else:
            self._retire(tracker.before(alarm.onset)[1], alarm)

    def _retire(self, model: Model, alarm: Alarm) -> None:
        """The mapping has changed. `model` is the last that knew only the old one."""
        state, outputs, rows = self.state, model.outputs, self.window.rows
        drifted = np.unique(outputs.owner[alarm.columns]).tolist()
        old, new = self.window.split(min(alarm.onset, rows[-min(len(rows), 2 * MIN_ROWS), NUMBER]))
        anchors = np.vstack([self.layout.x(old), *([state.prior.anchors] if state.prior else [])])
        state.prior = Prior(model, anchors[spaced(len(anchors), ANCHORS)])
        self.window.replace(new)
        state.schedule.restart(len(new))
        state.drifts += 1
        ratios = {outputs.names[i]: float(alarm.ratios[outputs.owner == i].max()) for i in drifted}
        stamp = float(new[0, TIME])
        self._announce(
            "drift",
            reason=f"{alarm.kind} change",
            outputs=ratios,
            onset=int(new[0, NUMBER]),
            onset_t=stamp if np.isfinite(stamp) else None,
            retired=len(old),
        )

    def _relearn(self, first: int) -> None:
        kept, again = self.window.split(first)
        self.window.replace(kept)
        self.state.schedule.rows = max(0, self.state.schedule.rows - len(again))
        self._again.push(again, front=True)

    # Jobs

    @property
    def pinned(self) -> bool:
        return self._tracker is not None and (self.state.pinned or self.learning.pinned)

    @property
    def job(self) -> Job | None:
        return self._running.job if self._running else None

    @property
    def busy(self) -> bool:
        return bool(self.pending or self._running or self.due())

    def due(self) -> tuple[Kind, str] | None:
        """The job that `next_job` would start, and why."""
        schedule = self.state.schedule
        due = schedule.due(len(self.window))
        if due is None or self._running or self.pinned or len(self.window) < MIN_ROWS:
            return None
        if due[1] == "request" and self.pending:
            return None
        if self._tracker is None and not schedule.owed:
            wait = len(self._inbox) and schedule.rows < FIRST_BATCH
            return None if wait else ("search", "first model")
        # A search now would fit a change away before it is recognised.
        doubt = self._tracker and self._tracker.detector.suspicious
        return None if doubt and not (schedule.changed or schedule.owed) else due

    def next_job(self) -> Job | None:
        """The job that is due, if any. Its `Outcome` is owed to `finish`, unless it is dropped."""
        due = self.due()
        if due is None:
            return None
        (kind, reason), state, rows = due, self.state, self.window.rows
        if state.schedule.rows >= 2 * self.window.capacity:
            state.prior = None  # the new rows have long covered what it knew
        judging = rival(kind, rows, self._tracker, state.prior)
        tuning = dataclasses.replace(self.tuning, seed=self.tuning.seed + state.retunes)
        layout = dataclasses.replace(self.layout, pipeline=self.pipeline)
        job = Job(kind, layout, tuning, state.words, rows, *judging, state.prior)
        self._running = Contest(job, reason, dataclasses.replace(state.schedule))
        state.schedule.started(kind)
        self._announce("job_started", job=kind, reason=reason, rows=len(rows))
        return job

    def finish(self, outcome: Outcome) -> None:
        running, state = self._running, self.state
        assert running is not None
        self._running, job = None, running.job
        better, gained = running.verdict(outcome, state.fitted_rows)
        state.retunes += job.kind == "search"
        state.schedule.finished(running.reason, gained, self.window.capacity)
        figures = running.figures(outcome)
        if outcome.change and self._tracker:
            self._announce("refused", **figures | {"reason": "its rows span a change"})
            self._retire(outcome.model, outcome.change)
        elif better:
            state.fitted_rows, state.habits = len(job.rows), outcome.habits
            state.mature = len(job.rows) >= MATURE or job.prior is not None
            self._promote(outcome.model, running.first, figures)
        else:
            assert self._tracker is not None
            self._tracker.refresh()
            old = self._tracker.model.describe()
            self._announce("refused", **figures, old=old, new=outcome.model.describe())

    def fail(self, cause: str, retry: bool) -> None:
        """The job gave no outcome. Without `retry`, the next one waits for more rows."""
        assert self._running is not None
        self._announce("job_failed", job=self._running.job.kind, reason=cause, retry=retry)
        if retry:
            self.state.schedule = self._undone()
        self._running = None

    def _undone(self) -> Schedule:
        now = self.state.schedule
        return self._running.undone(now) if self._running else now

    def _abandon(self, reason: str) -> None:
        if self._running:
            self._announce("job_cancelled", job=self._running.job.kind, reason=reason)
            self.state.schedule, self._running = self._undone(), None

    def _with_found(self, delays: tuple[float, ...]) -> Pipeline:
        """The pipeline with these delays, as far as the configuration leaves them open."""
        given, unknown = self.layout.pipeline, self.layout.unknown
        if not (unknown and delays):
            return self.pipeline
        found = np.isin(np.arange(len(delays)), np.concatenate(unknown))
        return given.with_delays(np.where(found, delays, given.delays))

    def _promote(self, model: Model, first: int, figures: dict[str, Any]) -> None:
        """Make `model` the next version. It serves once it has learned the rows from `first` on."""
        self.state.last_version += 1
        self.state.rolled_back_to = 0
        self._align(self._with_found(model.pipeline.delays))
        model = dataclasses.replace(
            model, version=self.state.last_version, revision=0, pipeline=self.pipeline
        )
        old = self.serving.describe() if self.serving else None
        figures = figures | {"version": model.version, "old": old, "new": model.describe()}
        self._promotions.append(self._event("promoted", **figures))
        self._track(model, model, first)
        self._relearn(first)
        self.state.schedule.novel = 0
        self._serve()

    # Commands

    def retrain(self) -> None:
        """Owe a search of all the rows so far."""
        if self.pinned:
            raise EvokmError("the model is pinned: unpin it first")
        if (
            self.screen.range.known is None
            and len(self.screen.range.held) + len(self._inbox) >= MIN_ROWS
        ):
            self._learn(self.screen.range.admit(self._take(WARM_UP), MIN_ROWS))
        if (rows := len(self.window) + self.pending) < MIN_ROWS:
            raise EvokmError(f"a search needs at least {MIN_ROWS} rows, and there are {rows}")
        self.state.schedule.owed = "request"

    def cancel(self) -> bool:
        """Drop the running job and any search that is owed. Returns whether there was one."""
        schedule, running = self.state.schedule, self._running
        if running:
            self._announce("job_cancelled", job=running.job.kind, reason="request")
        owed, schedule.owed, self._running = schedule.owed, "", None
        return bool(running or owed)

    def pause(self, paused: bool) -> None:
        """The owner rejects rows meanwhile."""
        self.state.paused = paused
        self._announce("paused" if paused else "resumed")

    def pin(self, pinned: bool) -> None:
        if self.learning.pinned and not pinned:
            raise EvokmError("the configuration pins this model")
        self.state.pinned = pinned
        if self.pinned:
            self._abandon("pinned")

    def adopt(self, model: Model, reason: str, origin: int = 0) -> None:
        """Serve a model from elsewhere, such as an earlier version, and learn on from it."""
        model = conformed(model, self.layout, self.state.words)
        self.cancel()
        state = self.state
        state.mature, state.habits, state.schedule.changed = True, None, False
        if not len(self.window):  # then the model knows more than the next rows will
            centres = model.heads[0].machine.basis.centres
            state.prior = Prior(model, model.inputs.decode(centres)[0])
            state.schedule.next_search = max(state.schedule.next_search, FIRST_BATCH)
        self._promote(model, self._seen, {"job": None, "reason": reason})
        state.rolled_back_to = origin

    def reset(self) -> None:
        """Forget every row and model. Counters go on, so no version number returns."""
        self.cancel()
        counters = {key: getattr(self.state, key) for key in State.COUNTERS}
        self._fresh(State(Schedule(self.learning.min_rows), self.state.words, **counters))
        self._announce("reset", reason="request")

    # Persistence

    def rows(self) -> Array:
        """Every row that it holds, learned yet or not, as it was measured."""
        rows = np.vstack([self.window.rows, self._again.peek(), *self.screen.range.held])
        measured = self.layout.undone(rows, self.pipeline)
        return np.vstack([measured, self._stream.waiting, self._inbox.peek()])

    def snapshot(self) -> Snapshot:
        tracker = self._tracker
        return Snapshot(
            dataclasses.replace(self.state, schedule=self._undone()),
            tracker.model if tracker else None,
            tracker.reference if tracker else None,
            self.window.rows,
            self._again.peek(),
            self._inbox.peek(),
            self.screen.range.known,
            tracker.detector.sums if tracker else None,
            np.vstack([self.layout.empty(), *self.screen.range.held]),
            (self._stream.recent, self._stream.done, self._stream.play),
            self.pipeline.delays,
        )

    def restore(self, snapshot: Snapshot) -> None:
        self._fresh(snapshot.state)
        self.window.replace(snapshot.window)
        self._again.push(snapshot.again)
        self._inbox.push(snapshot.inbox)
        self.screen.range.known = snapshot.range
        stream, held = self._stream, [] if snapshot.held is None else list(snapshot.held)
        self.screen.range.held = held
        if snapshot.stream:
            stream.recent, stream.done, stream.play = snapshot.stream
        wanted = self._with_found(snapshot.delays)
        stream.pipeline = dataclasses.replace(wanted, delays=snapshot.delays)
        self._align(wanted)
        if not (wanted.sources or wanted.delays):
            self._inbox.push(stream.waiting, front=True)
            stream.done = len(stream.recent)
        unseen = [*held[:1], *stream.waiting[:1], *snapshot.inbox[:1]]
        self._seen = int(unseen[0][NUMBER]) if unseen else self.state.accepted
        if snapshot.model and snapshot.reference and snapshot.evidence is not None:
            first = int(snapshot.again[0, NUMBER]) if len(snapshot.again) else self._seen
            self._track(snapshot.model, snapshot.reference, first).sums = snapshot.evidence
            self.serving = snapshot.model

    def _track(self, model: Model, reference: Model, first: int) -> DriftDetector:
        habits = self.state.habits or Habits(np.full(len(model.outputs.owner), 0.7))
        detector = DriftDetector(habits, self.learning.tolerance)
        self._tracker = Tracker(self.layout, model, reference, first, detector)
        return detector

    def _event(self, kind: str, **figures: Any) -> Event:
        return {"event": kind, "row": self._seen, **figures}

    def _announce(self, kind: str, **figures: Any) -> None:
        self.events.append(self._event(kind, **figures))
