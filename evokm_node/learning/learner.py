"""The Learner: every decision about one mapping, with no sockets, files or clocks.

A row passes the guards, is scored, and joins the window and the model. The owner calls `step`
while rows are `pending`, runs the jobs that `next_job` hands out, and publishes `events`.
"""

from __future__ import annotations

import dataclasses
from dataclasses import dataclass
from typing import Any

import numpy as np

from evokm_node.arrays import Array, spaced
from evokm_node.errors import EvokmError, NumericalError
from evokm_node.learning.adoption import conformed
from evokm_node.learning.diagnosis import frozen_channels
from evokm_node.learning.drift import Alarm, DriftDetector, Habits
from evokm_node.learning.guards import WARM_UP, RangeGuard, SpikeGuard
from evokm_node.learning.jobs import Job, Kind, Outcome, Prior
from evokm_node.learning.rest import Rest
from evokm_node.learning.rows import NUMBER, TIME, VALUES, Layout, Queue
from evokm_node.learning.schedule import Schedule
from evokm_node.learning.scorecard import Scorecard
from evokm_node.learning.settings import Learning
from evokm_node.learning.state import Snapshot, State
from evokm_node.learning.tracker import Tracker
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
CORNER = 1000  # after a drift, fewer rows than this are a corner, where a new kernel must excel
GAIN = 0.9  # a candidate's error, over the serving model's, that counts as a gain


@dataclass(frozen=True)
class _Running:
    job: Job
    reason: str
    first: int  # the number of the first row that the job does not have
    before: Schedule


class Learner:
    def __init__(self, layout: Layout, learning: Learning, tuning: Tuning) -> None:
        self.layout, self.learning, self.tuning = layout, learning, tuning
        self.events: list[Event] = []
        self._fresh(State(Schedule(learning.min_rows), [[] for _ in layout.outputs]))

    def _fresh(self, state: State) -> None:
        self.state, self.window = state, Window(self.layout, self.learning.window)
        self.serving: Model | None = None
        self.scorecard = Scorecard(self.layout)
        self._inbox, self._again = Queue(self.layout), Queue(self.layout)
        self._range = RangeGuard(self.layout, self._drop)
        self._spikes = SpikeGuard(len(self.layout.inputs), self._drop)
        self._rest = Rest()
        self._tracker: Tracker | None = None
        self._running: _Running | None = None
        self._promotions: list[Event] = []  # announced once the model has caught up
        self._seen = 0  # rows below this number have been scored, perhaps by an earlier model

    # Rows

    def add(self, t: Array, values: Array) -> None:
        """Accept rows: stamps (n,), and inputs beside outputs (n, channels)."""
        numbers = self.state.accepted + np.arange(len(t))
        self.state.accepted += len(t)
        self._inbox.push(np.column_stack([numbers, t, values]))

    @property
    def pending(self) -> int:
        return len(self._inbox) + len(self._again)

    def step(self) -> None:
        """Learn a few waiting rows."""
        if len(self._again):
            rows = self._again.take(STEP)
        else:
            self._range.exempt[len(self.layout.inputs) :] = self._class_outputs()
            rows = self._range.admit(self._inbox.take(STEP), min(WARM_UP, self.learning.min_rows))
        rows = self._thawed(rows)
        if len(rows):
            with np.errstate(all="ignore"):
                self._learn(rows)
        self.window.trim(CATCH_UP if self._running else 0)
        self._serve()

    def _learn(self, rows: Array) -> None:
        state, tracker = self.state, self._tracker
        new = rows[:, NUMBER] >= self._seen
        self._seen = max(self._seen, int(rows[-1, NUMBER]) + 1)
        keep = ~new  # rows that come again were judged the first time
        if new.any():
            keep[new] = self._rest.moving(rows[new, VALUES], self._range.span)
        if tracker is None or not tracker.model.outputs.knows(self.layout.y(rows)):
            if tracker:
                state.schedule.owed, keep[:] = "new class", True
            state.dropped["at_rest"] += int((~keep).sum())
            self._keep(rows[keep])
            return
        scored, outputs = tracker.score(rows), tracker.model.outputs
        keep |= (np.abs(scored.drift) > 6).any(1) & ~scored.novel  # such as a load taken at rest
        state.dropped["at_rest"] += int((~keep).sum())
        alarm = tracker.watch(scored, keep) if self._armed() else None
        if new.any():
            surprise = np.where(
                outputs.is_class | scored.strange[:, None], 0, np.abs(scored.errors)
            )
            keep[new] &= self._spikes.sound(outputs.by_channel(surprise[new]))
            self.scorecard.add(outputs, rows[new], scored.scores[new])
        self._keep(rows[keep])
        state.schedule.novel += int(scored.novel[keep].sum())
        if keep.any() and self.learning.online and not self.pinned:
            try:
                tracker.learn(scored, keep)
            except (NumericalError, np.linalg.LinAlgError):  # the rows wait for the next fit
                state.schedule.owed = "numerical trouble"
        if alarm:
            self._investigate(tracker, alarm)

    def _keep(self, rows: Array) -> None:
        self.window.add(rows)
        self.state.schedule.rows += len(rows)

    def _class_outputs(self) -> list[bool] | bool:
        if self.serving is None:
            return self.tuning.task == "classification"
        return [bool(channel.classes) for channel in self.serving.outputs.channels]

    def _armed(self) -> bool:
        if self.state.schedule.changed or (
            self._running and self._running.job.kind == "correction"
        ):
            return False
        return self.state.mature

    def _serve(self) -> None:
        if self._tracker and not len(self._again):
            self.serving = self._tracker.model
            self.events += self._promotions
            self._promotions = []

    # Faults and drift

    def _drop(self, reason: str, channels: list[int], rows: int, begins: bool) -> None:
        self.state.dropped[reason] += rows
        if begins:
            self.fault(reason, channels, rows=rows)

    def fault(self, reason: str, channels: list[int], **figures: Any) -> None:
        self.state.faults += 1
        names = [self.layout.channels[index].name for index in channels]
        self._announce("fault", reason=reason, channels=names, **figures)

    def _thawed(self, rows: Array) -> Array:
        """Without the rows in which a channel is still frozen."""
        frozen = self.state.frozen
        if not frozen or not len(rows):
            return rows
        later = rows[:, NUMBER] >= self.state.frozen_since
        # If only some channels thaw, the others are found out again.
        moved = (rows[:, VALUES][:, list(frozen)] != list(frozen.values())).any(1)
        thawed = np.logical_or.accumulate(moved & later)
        sound = thawed | ~later
        self.state.dropped["frozen"] += int((~sound).sum())
        if thawed.any():
            names = [self.layout.channels[index].name for index in frozen]
            self._announce("fault_cleared", reason="frozen", channels=names)
            frozen.clear()
        return np.asarray(rows[sound])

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
            state.frozen = {c: float(rows[-1, VALUES][c]) for c in frozen.channels}
            state.frozen_since = frozen.since
            sound, spoilt = self.window.split(frozen.since)
            self.window.replace(sound)
            state.schedule.rows = max(0, state.schedule.rows - len(spoilt))
            self._relearn(tracker.rewind(frozen.since))
            state.dropped["frozen"] += len(spoilt)
            self.fault("frozen", frozen.channels, rows=len(spoilt), onset=frozen.since)
            return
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
        return bool(self.pending or self._running or self._due())

    def _due(self) -> tuple[Kind, str] | None:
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
        due = self._due()
        if due is None:
            return None
        (kind, reason), state, rows = due, self.state, self.window.rows
        if state.schedule.rows >= 2 * self.window.capacity:
            state.prior = None  # the new rows have long covered what it knew
        held, serving, witnessed = min(len(rows) // 5, 500), None, False
        if self._tracker:
            first, snapshot = self._tracker.before(rows[-held, NUMBER])
            unseen = int((rows[:, NUMBER] >= first).sum())
            witnessed = kind == "correction" or held / 2 <= unseen <= 2 * held
            serving = snapshot if witnessed else self._tracker.model
            if kind == "correction" and state.prior:
                serving = state.prior.model
            elif witnessed:
                held = unseen
        tuning = dataclasses.replace(self.tuning, seed=self.tuning.seed + state.retunes)
        job = Job(
            kind, self.layout, tuning, state.words, rows, held, serving, witnessed, state.prior
        )
        before = dataclasses.replace(state.schedule)
        self._running = _Running(job, reason, int(rows[-1, NUMBER]) + 1, before)
        state.schedule.started(kind)
        self._announce("job_started", job=kind, reason=reason, rows=len(rows))
        return job

    def finish(self, outcome: Outcome) -> None:
        running, state = self._running, self.state
        assert running is not None
        self._running, job = None, running.job
        ours, theirs = outcome.candidate_error, outcome.serving_error
        better = gained = True
        if ours is not None and theirs is not None:
            # A few hundred correlated rows judge roughly, so a model of more rows wins a tie.
            grown = len(job.rows) >= 1.2 * state.fitted_rows or running.reason == "new territory"
            better = ours <= theirs + grown * min(outcome.margin, theirs / 4)
            if job.prior and len(job.rows) < CORNER:
                better = ours < theirs / 2
            better, gained = better or job.kind == "correction", ours < GAIN * theirs
        state.retunes += job.kind == "search"
        state.schedule.finished(running.reason, gained, self.window.capacity)
        figures = {
            "job": job.kind,
            "reason": running.reason,
            "candidate_error": ours,
            "serving_error": theirs,
            "judged_on": job.held if ours is not None else 0,
            "cv_error": outcome.cv_error,
            "evaluations": outcome.evaluations,
        }
        if len(outcome.trending) and state.mature:
            self._announce("refused", **figures | {"reason": "its rows span a slow change"})
            onset, recent = int(job.rows[-len(job.rows) // 4, NUMBER]), job.rows[-200:]
            assert self._tracker is not None
            ratios = np.sqrt((self._tracker.score(recent).drift ** 2).mean(0))
            self._retire(outcome.model, Alarm("slow", onset, ratios, outcome.trending))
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
        """The schedule as if the running job had not started."""
        now = self.state.schedule
        if self._running is None:
            return now
        before = self._running.before
        return dataclasses.replace(
            before, rows=now.rows, novel=before.novel + now.novel, owed=now.owed or before.owed
        )

    def _abandon(self, reason: str) -> None:
        if self._running:
            self._announce("job_cancelled", job=self._running.job.kind, reason=reason)
            self.state.schedule, self._running = self._undone(), None

    def _promote(self, model: Model, first: int, figures: dict[str, Any]) -> None:
        """Make `model` the next version. It serves once it has learned the rows from `first` on."""
        self.state.last_version += 1
        self.state.rolled_back_to = 0
        model = dataclasses.replace(model, version=self.state.last_version, revision=0)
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
        if self._range.range is None and len(self._range.held) + len(self._inbox) >= MIN_ROWS:
            self._learn(self._range.admit(self._inbox.take(WARM_UP), MIN_ROWS))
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
        """Every row that it holds, learned yet or not."""
        return np.vstack(
            [self.window.rows, self._again.peek(), *self._range.held, self._inbox.peek()]
        )

    def table(self, rows: Array) -> dict[str, list[Any]]:
        """Rows as `train:i` takes them."""
        words, y = self.state.words, self.layout.y(rows).tolist()
        return {
            "t": [t if t == t else None for t in rows[:, TIME].tolist()],
            "x": self.layout.x(rows).tolist(),
            "y": [[w[int(v)] if w else v for v, w in zip(row, words, strict=True)] for row in y],
        }

    def snapshot(self) -> Snapshot:
        tracker = self._tracker
        return Snapshot(
            dataclasses.replace(self.state, schedule=self._undone()),
            tracker.model if tracker else None,
            tracker.reference if tracker else None,
            self.window.rows,
            self._again.peek(),
            np.vstack([*self._range.held, self._inbox.peek()]),
            self._range.range,
            tracker.detector.sums if tracker else None,
        )

    def restore(self, snapshot: Snapshot) -> None:
        self._fresh(snapshot.state)
        self.window.replace(snapshot.window)
        self._again.push(snapshot.again)
        self._inbox.push(snapshot.inbox)
        self._range.range = snapshot.range
        self._seen = int(snapshot.inbox[0, NUMBER]) if len(snapshot.inbox) else self.state.accepted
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
