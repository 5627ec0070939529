"""How a context gets a new model: from a search that has ended, or from elsewhere."""

from __future__ import annotations

from typing import Any

import numpy as np

from evokm_node.features.pipeline import Pipeline
from evokm_node.learning import events
from evokm_node.learning.changes import Changes
from evokm_node.learning.course import Course
from evokm_node.learning.diagnosis import corrections
from evokm_node.learning.diagnosis.noise import Noise
from evokm_node.learning.events import Change, Errors, Reason, Rule, Trouble
from evokm_node.learning.online import OnlineModel
from evokm_node.learning.readings.samples import SampleFilter
from evokm_node.learning.retuning.jobs import Outcome
from evokm_node.learning.retuning.retuning import Challenge
from evokm_node.learning.rows import NUMBER, stamp
from evokm_node.machines.model import Model


class Succession:
    def __init__(self, changes: Changes, course: Course, samples: SampleFilter) -> None:
        self._changes, self._course, self._samples = changes, course, samples
        self._layout, self._bank, self._tally = changes.layout, changes.bank, changes.tally

    def finish(self, outcome: Outcome, challenge: Challenge, figures: dict[str, Any]) -> None:
        """`figures` are for the event, and their `rule` says who has won."""
        context = self._bank.current
        if outcome.false is not None:
            false = np.isin(context.window.rows[:, NUMBER], outcome.false)
            context.window.replace(context.window.rows[~false])
            self._tally.dropped[Trouble.SPIKE.value] += int(false.sum())
        if outcome.unloaded and challenge.base:
            self._changes.reshaped(challenge.base, challenge.context, outcome.model, figures)
            self._course.review.weigh()
        elif challenge.context is not context:
            self._tally.tell(events.JobCancelled(events.Kind.SEARCH, Reason.DRIFT))
        elif figures["rule"] in (Rule.UNOPPOSED, Rule.BETTER, Rule.BODY):
            self._won(outcome, challenge, figures)
        elif context.online:
            self._lost(outcome, challenge, figures, context.online)
        self._changes.versions.serve()

    def promote(self, model: Model, first: int, **figures: Any) -> None:
        """Make `model` the context's. It serves once it has learned the rows from `first` on."""
        context, old = self._bank.current, self._bank.current.online
        self.use(self._samples.with_found(model.pipeline))
        context.online, context.schedule.novel = OnlineModel(model, first), 0
        context.noise = context.noise.succeeded()
        if not (old and old.model.outputs.like(model.outputs)):
            context.noise = Noise.of(len(model.outputs.owner))
            self._samples.ready.push(self._course.watch.clear(), front=True)
        self._changes.versions.announce(**figures)

    def use(self, pipeline: Pipeline) -> None:
        """Give the rows that are kept, and all later ones, these delays and mendings."""
        if pipeline != self._samples.pipeline:
            self._samples.ready.push(self._course.watch.clear(), front=True)
            windows = [context.window for context in self._bank.contexts]
            self._tally.dropped["incomplete"] += self._samples.use(pipeline, windows)

    def _won(self, outcome: Outcome, challenge: Challenge, figures: dict[str, Any]) -> None:
        context = challenge.context
        if context.online is None:  # the rows that came meanwhile have not been judged
            self._samples.ready.push(context.take(challenge.first), front=True)
        if not outcome.builds and context.schedule.rows >= context.window.capacity:
            context.prior = None  # its own rows cover what that knew
        self.promote(outcome.model, challenge.first, **figures)
        known = outcome.model.outputs.known(self._layout.y(context.window.rows)).all()
        if known and context.schedule.owed is Reason.NEW_CLASS:
            context.schedule.owed = None

    def _lost(
        self, outcome: Outcome, challenge: Challenge, figures: dict[str, Any], online: OnlineModel
    ) -> None:
        context, serving, watch = (
            challenge.context,
            self._changes.versions.serving,
            self._course.watch,
        )
        old = serving.describe() if serving else None
        self._tally.tell(events.Refused(old=old, new=outcome.model.describe(), **figures))
        if outcome.change:  # it came in new territory, and shows only now
            number, sizes = outcome.change
            rows = np.vstack([context.take(number), watch.clear()])
            errors = Errors(sizes, {}, number, stamp(rows[0]))
            model = corrections.loosened(online.model, 0.1)
            self._changes.changed(model, Change(), context, rows, errors, "hidden change")
            watch.clear()
            return
        # Rows that it cannot learn may be those of a change, and must not pass for noise.
        if outcome.serving_noise is not None and challenge.reason is not Reason.NEW_TERRITORY:
            online.remeasure(outcome.serving_noise, self._layout.x(challenge.job.rows))
        if online.anchors:
            online.anchor(self._layout, context.window.rows, context.heritage)
