"""A search from its start to its verdict."""

from __future__ import annotations

import dataclasses
from typing import Any

import numpy as np

from evokm_node.arrays import Array
from evokm_node.features import findings
from evokm_node.features.pipeline import Pipeline
from evokm_node.learning import events
from evokm_node.learning.changes import Change
from evokm_node.learning.constants import FIRST_POSES, MIN_ROWS, NORMAL
from evokm_node.learning.diagnosis.noise import Noise, ScoredRows
from evokm_node.learning.events import JobKind, Reason, Rule
from evokm_node.learning.knowledge import Knowledge
from evokm_node.learning.pipeline import SamplePipeline
from evokm_node.learning.retuning.jobs import Job, Outcome
from evokm_node.learning.retuning.schedule import FIRST_BATCH
from evokm_node.learning.rows import TIME
from evokm_node.machines.model import Model
from evokm_node.tuning.settings import Tuning

GAIN = 0.9  # searches that leave more of the error than this come more seldom
LEFT = 0.1  # of an unexplained squared error: a sound model leaves no more on rows left out


class Searches:
    def __init__(self, pipeline: SamplePipeline, tuning: Tuning) -> None:
        self._pipeline, self.tuning, own = pipeline, tuning, pipeline.transitions
        self._knowledge, self._counters, self._schedule = own.knowledge, own.counters, own.schedule
        self._versions = own.versions
        self.job: Job | None = None
        self._transitions, self._suspected = own, own.suspected  # as the job supposes it
        self._reason, self.before = Reason.REQUEST, self._schedule  # of the job, and as it began

    def due(self, pending: int) -> Reason | None:
        """Why a search would start now, with so many rows waiting."""
        knowledge, schedule = self._knowledge, self._schedule
        rows = knowledge.archive.count(knowledge.current.number)
        samples = self._pipeline.samples
        poses = samples.stamps.separate
        reason = schedule.due(min(rows, knowledge.archive.capacity), samples.first_rows, poses)
        if (
            self.job
            or self._versions.pinned
            or rows < MIN_ROWS
            or (reason is Reason.REQUEST and pending)
        ):
            return None
        if knowledge.model is None and reason is Reason.MORE_ROWS:
            # The robot may have changed between any two poses, so a model soon judges the rest.
            batch = 4 * FIRST_POSES if poses else FIRST_BATCH
            return None if pending and schedule.rows < batch else Reason.FIRST_MODEL
        return reason

    def start(self, reason: Reason) -> Job:
        knowledge, counters, samples = self._knowledge, self._counters, self._pipeline.samples
        if reason is Reason.REQUEST:
            self._pipeline.detector.flush()
        if knowledge.model and knowledge.model.shared:
            knowledge.label_flaws()
        layout, rows = knowledge.archive.layout, knowledge.rows().measured
        names = [channel.name for channel in layout.measured]
        self.use(
            findings.mended(samples.pipeline, rows[:, TIME], layout.x(rows)[:, : len(names)], names)
        )
        layout = dataclasses.replace(layout, pipeline=samples.pipeline)
        self._suspected = self._transitions.suspected if reason is Reason.UNEXPLAINED else None
        knowledge = knowledge.supposing(self._suspected[0]) if self._suspected else knowledge
        problem = dataclasses.replace(knowledge.problem(every_class=True), layout=layout)
        seed, scale = self.tuning.seed + counters.retunes, self._torque_scale
        tuning = dataclasses.replace(self.tuning, seed=seed, torque_scale=scale)
        unexplained = self._suspected and _soundness(knowledge, self._suspected[0])
        doubted = bool(problem.changes and not (counters.commanded or unexplained))
        doubted &= samples.are_poses(knowledge.model)
        champion = knowledge.hyperparameters
        self.job = Job(problem, tuning, counters.labels, champion, unexplained, doubted)
        self._reason, self.before = reason, dataclasses.replace(self._schedule)
        self._schedule.started()
        counters.emit(events.JobStarted(JobKind.SEARCH, reason, len(problem.blocks)))
        return self.job

    @property
    def _torque_scale(self) -> tuple[float, ...] | None:
        """The configuration's, or else that of a model that was loaded or calibrated."""
        known = self._knowledge.model.torque_scale if self._knowledge.model else None
        return self.tuning.torque_scale or (None if known is None else tuple(known.tolist()))

    def finish(self, outcome: Outcome) -> None:
        job, self.job, found, knowledge = self.job, None, outcome.comparison, self._knowledge
        assert job is not None
        rule = found.rule if found else Rule.UNOPPOSED
        gained = not found or found.challenger < GAIN * found.champion
        if job.unexplained and outcome.explains and self._suspected is self._transitions.suspected:
            self._pipeline.detector.explained()
        elif job.unexplained:
            rule, gained = Rule.UNSOUND, False
        self._counters.retunes = self._counters.retunes + 1
        self._schedule.finished(self._reason, gained)
        figures: dict[str, Any] = {
            "job": JobKind.SEARCH,
            "reason": self._reason,
            "rule": rule,
            "candidate_error": found and found.challenger,
            "serving_error": found and found.champion,
            "judged_on": len(job.problem.blocks) if found else 0,
            "cv_error": outcome.cv_error,
            "evaluations": outcome.evaluations,
            "choice": outcome.choice,
        }
        if rule in (Rule.WORSE, Rule.CHANCE, Rule.UNSOUND) and (serving := self._versions.serving):
            old, new = serving.describe(), outcome.model.describe()
            return self._counters.emit(events.Refused(old=old, new=new, **figures))
        if knowledge.model is None:  # the rows that came meanwhile have not been judged
            later = knowledge.rows().clock > job.problem.blocks.clock[-1]
            self._pipeline.samples.ready.push(
                knowledge.archive.take(knowledge.current.number, later).rows, front=True
            )
            self._schedule.rows -= int(later.sum())
        self.install(outcome.model, fitted=False)
        if outcome.needs_no_change:
            self._transitions.retract(job.problem.changes.keys() & knowledge.changes.keys())
        knowledge.refit()
        self._pipeline.detector.renew()
        known = outcome.model.outputs.known(knowledge.archive.layout.y(knowledge.rows().measured))
        if known.all() and self._schedule.owed is Reason.NEW_CLASS:
            self._schedule.owed = None
        return self._versions.promote(**figures)

    def install(self, model: Model, fitted: bool) -> None:
        """The mapping takes the model's hyperparameters and its delays."""
        knowledge = self._knowledge
        detector = self._pipeline.detector
        samples = self._pipeline.samples
        like = knowledge.model and knowledge.model.outputs.like(model.outputs)
        self.use(samples.with_found(model.pipeline))
        detector.renew()
        knowledge.use(dataclasses.replace(model, pipeline=samples.pipeline), fitted)
        knowledge.noise = knowledge.noise.renewed() if like else Noise.of(len(model.outputs.owner))
        self._schedule.novel = 0
        if not like:
            samples.ready.push(detector.clear(), front=True)

    def use(self, pipeline: Pipeline) -> None:
        """Gives the rows that are kept, and all later ones, these delays and mendings."""
        samples, knowledge = self._pipeline.samples, self._knowledge
        if pipeline != samples.pipeline:
            samples.ready.push(self._pipeline.detector.clear(), front=True)
            self._counters.dropped["incomplete"] += samples.use(pipeline, knowledge.archive)
            knowledge.model = knowledge.model and dataclasses.replace(
                knowledge.model, pipeline=pipeline
            )

    def stop(self, event: events.Event, retry: bool) -> None:
        """The job gives no outcome. Without `retry`, the next one waits for more rows."""
        if self.job:
            self._counters.emit(event)
            if retry:
                self._schedule.undo(self.before)
        self.job = None


def _soundness(knowledge: Knowledge, change: Change) -> tuple[float, Array]:
    """See `Job.unexplained`. A model is also sound if it leaves little more than the noise."""
    model, blocks, since = knowledge.model, knowledge.rows().good, change.times[0]
    assert model is not None
    scored = ScoredRows.by(model, knowledge.archive.layout, blocks.rows[blocks.clock >= since])
    usual = NORMAL * (scored.variance * knowledge.noise.widths.clip(1) + scored.sticking).mean(0)
    return since, np.maximum(LEFT * (scored.residuals**2).mean(0), usual) * model.outputs.scale**2
