"""A search from its start to its verdict."""

from __future__ import annotations

import dataclasses
from dataclasses import dataclass
from typing import Any

import numpy as np

from evokm_node.learning import events
from evokm_node.learning.constants import CORNER_ROWS, FIRST_BATCH, GROWN, MEMORY, MIN_ROWS, SPACING
from evokm_node.learning.contexts import Context
from evokm_node.learning.events import Kind, Reason, Rule
from evokm_node.learning.retuning.jobs import Job, Outcome
from evokm_node.learning.retuning.schedule import Schedule
from evokm_node.learning.rows import NUMBER, TIME, Layout, intervals
from evokm_node.learning.tally import Tally
from evokm_node.tuning.settings import Tuning

HELD, MOST_HELD = 0.2, 500  # the newest rows, on which a challenger is judged
GAIN = 0.9  # searches that leave more of the error than this come more seldom


@dataclass(frozen=True)
class Challenge:
    job: Job
    context: Context
    base: Context | None  # the same body with no load, if the change may have been one
    reason: Reason
    before: Schedule  # as it was when the job started

    @property
    def first(self) -> int:
        """The number of the first row that the job does not have."""
        return int(self.job.rows[-1, NUMBER]) + 1


class Retuning:
    def __init__(self, tuning: Tuning, tally: Tally, min_rows: int) -> None:
        self.tuning, self._tally, self._min_rows = tuning, tally, min_rows
        self.challenge: Challenge | None = None

    def due(self, context: Context, pending: int) -> Reason | None:
        """Why a search would start now, with so many rows waiting."""
        reason = context.schedule.due(len(context.window), self._min_rows)
        if (
            self.challenge
            or (context.online and context.online.unfitted)
            or len(context.window) < MIN_ROWS
            or (reason is Reason.REQUEST and pending)
        ):
            return None
        if context.online is None and reason is Reason.MORE_ROWS:
            return None if pending and context.schedule.rows < FIRST_BATCH else Reason.FIRST_MODEL
        return reason

    def start(self, context: Context, base: Context | None, reason: Reason, layout: Layout) -> Job:
        rows, tally = context.window.rows, self._tally
        tuning = dataclasses.replace(self.tuning, seed=self.tuning.seed + tally.retunes)
        # Near copies count for their share of the time, or a fast sensor would hold most back.
        age = np.minimum(intervals(rows[:, TIME], np.nan) / SPACING, 1)[::-1].cumsum()
        held = min(int(age.searchsorted(HELD * age[-1])) + 1, int(HELD * len(rows)), MOST_HELD)
        champion = context.online.model if context.online else None
        # A young load shows the geometry. Later its own rows are enough for any search.
        young = len(rows) < GROWN and not tuning.urdf and not tuning.kernel
        unloaded = (base.online.model, base.window.rows) if young and base and base.online else None
        rivals = champion, context.prior, context.heritage, unloaded
        tested = min(context.noise.seconds, context.seconds) >= MEMORY
        job, before = (
            Job(
                layout, tuning, tally.labels, rows, held, *rivals, tested, reason is Reason.REQUEST
            ),
            dataclasses.replace(context.schedule),
        )
        self.challenge = Challenge(job, context, base, reason, before)
        context.schedule.started()
        tally.tell(events.JobStarted(Kind.SEARCH, reason, len(rows)))
        return job

    def finish(self, outcome: Outcome) -> tuple[Challenge, dict[str, Any]]:
        """The figures for the event that gives the verdict. Their `rule` says who has won."""
        challenge, self.challenge, found = self.challenge, None, outcome.comparison
        assert challenge is not None
        job, context = challenge.job, challenge.context
        corner = context.change is not None and len(job.rows) < CORNER_ROWS
        rule = (
            Rule.SPANS_CHANGE if outcome.change else found.rule(corner) if found else Rule.UNOPPOSED
        )
        gained = not found or (rule is Rule.BETTER and found.challenger < GAIN * found.champion)
        context.schedule.finished(challenge.reason, gained)
        context.fitted, self._tally.retunes = True, self._tally.retunes + 1
        return challenge, {
            "job": Kind.SEARCH,
            "reason": challenge.reason,
            "rule": rule,
            "candidate_error": found and found.challenger,
            "serving_error": found and found.champion,
            "judged_on": job.held if found else 0,
            "cv_error": outcome.cv_error,
            "evaluations": outcome.evaluations,
            "choice": outcome.choice,
        }

    def fail(self, cause: str, retry: bool) -> None:
        """The job gave no outcome. Without `retry`, the next one waits for more rows."""
        challenge, self.challenge = self.challenge, None
        assert challenge is not None
        self._tally.tell(events.JobFailed(Kind.SEARCH, cause, retry))
        if retry:
            challenge.context.schedule.undo(challenge.before)

    def abandon(self, reason: Reason) -> None:
        """Drops the running job, which is then owed again. One for a body outlives its loads."""
        if (challenge := self.challenge) and not (
            challenge.job.unloaded and reason is Reason.DRIFT
        ):
            self._tally.tell(events.JobCancelled(Kind.SEARCH, reason))
            challenge.context.schedule.undo(challenge.before)
            self.challenge = None
