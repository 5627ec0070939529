"""One job from start to verdict: what its candidate is judged on, and whether it wins."""

from __future__ import annotations

import dataclasses
from dataclasses import dataclass
from typing import Any

from evokm_node.arrays import Array
from evokm_node.learning.jobs import Job, Kind, Outcome, Prior
from evokm_node.learning.rows import NUMBER
from evokm_node.learning.schedule import Schedule
from evokm_node.learning.tracker import Tracker
from evokm_node.machines.model import Model

MOST_HELD = 500  # rows
CORNER = 1000  # after a drift, fewer rows than this are a corner, where a new kernel must excel
GAIN = 0.9  # a candidate's error, over the serving model's, that counts as a gain


def rival(
    kind: Kind, rows: Array, tracker: Tracker | None, prior: Prior | None
) -> tuple[int, Model | None, bool]:
    """A `Job`'s `held`, `serving` and `witnessed`."""
    held = min(len(rows) // 5, MOST_HELD)
    if tracker is None:
        return held, None, False
    if kind == "correction" and prior:
        return held, prior.model, True
    first, snapshot = tracker.before(rows[-held, NUMBER])
    unseen = int((rows[:, NUMBER] >= first).sum())
    if kind == "correction" or held / 2 <= unseen <= 2 * held:
        return unseen, snapshot, True
    return held, tracker.model, False


@dataclass(frozen=True)
class Contest:
    job: Job
    reason: str
    before: Schedule  # as it was when the job started

    @property
    def first(self) -> int:
        """The number of the first row that the job does not have."""
        return int(self.job.rows[-1, NUMBER]) + 1

    def undone(self, now: Schedule) -> Schedule:
        """The schedule as if the job had not started."""
        before = self.before
        return dataclasses.replace(
            before, rows=now.rows, novel=before.novel + now.novel, owed=now.owed or before.owed
        )

    def verdict(self, outcome: Outcome, fitted_rows: int) -> tuple[bool, bool]:
        """Whether to promote, and whether the job gained. The rival was fitted on `fitted_rows`."""
        job, ours, theirs = self.job, outcome.candidate_error, outcome.serving_error
        if ours is None or theirs is None:
            return True, True
        # A few hundred correlated rows judge roughly, so a model of more rows wins a tie.
        grown = len(job.rows) >= 1.2 * fitted_rows or self.reason == "new territory"
        better = ours <= theirs + grown * min(outcome.margin, theirs / 4)
        if job.prior and len(job.rows) < CORNER:
            better = ours < theirs / 2
        return better or job.kind == "correction", ours < GAIN * theirs

    def figures(self, outcome: Outcome) -> dict[str, Any]:
        """For the event that gives the verdict."""
        return {
            "job": self.job.kind,
            "reason": self.reason,
            "candidate_error": outcome.candidate_error,
            "serving_error": outcome.serving_error,
            "judged_on": 0 if outcome.candidate_error is None else self.job.held,
            "cv_error": outcome.cv_error,
            "evaluations": outcome.evaluations,
            "choice": outcome.choice,
        }
