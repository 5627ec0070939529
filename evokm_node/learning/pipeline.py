"""A row's way from the inbox to the archive, and what is looked back on after each second."""

from __future__ import annotations

import numpy as np

from evokm_node.arrays import Array
from evokm_node.learning.archive import INHERITED, Blocks, Label
from evokm_node.learning.constants import FLICKER, LONGEST_INTERVAL, STEP, USUAL_INTERVAL
from evokm_node.learning.diagnosis import frozen
from evokm_node.learning.diagnosis.detector import ChangeDetector
from evokm_node.learning.diagnosis.hindsight import Hindsight
from evokm_node.learning.diagnosis.noise import Noise, ScoredRows
from evokm_node.learning.diagnosis.poses import PoseDetector
from evokm_node.learning.events import ContactEnded, Reason
from evokm_node.learning.prequential import PrequentialError, Residuals
from evokm_node.learning.readings.faults import Faults
from evokm_node.learning.readings.rest import Rest
from evokm_node.learning.readings.samples import SampleFilter
from evokm_node.learning.rows import NUMBER, TIME, intervals
from evokm_node.learning.transitions import Transitions

PERIOD_SECONDS, PERIOD_ROWS = 1.0, 500  # for which one model scores the rows
UNJUDGED = 20_000  # rows beyond its capacity that a context holds until it has a model
REFIT = 0.5  # of a context's rows: when so many are new, the model is derived again


class SamplePipeline:
    def __init__(self, transitions: Transitions, samples: SampleFilter) -> None:
        self.transitions, self.samples = transitions, samples
        self._knowledge, self._counters = transitions.knowledge, transitions.counters
        self._layout = self._knowledge.archive.layout
        self.faults = Faults(
            [channel.name for channel in self._layout.channels], self._counters.emit
        )
        self.rest, self.errors = Rest(), PrequentialError(self._layout)
        self.detector = ChangeDetector(transitions, self.faults)
        self.residuals: list[Residuals] = []
        self._stamp, self._began, self._rows = np.nan, self._knowledge.clock, 0
        self._hindsight = Hindsight(transitions, self.detector)
        self._pose_detector = PoseDetector(self.detector, transitions, self.faults)
        self.takes_poses = False  # whether the newest rows were poses of a kinematic chain

    def step(self) -> bool:
        """The next rows, up to the end of their period or to the first that calls for a verdict.

        Returns whether a pending switch comes first. It then leaves the rows waiting.
        """
        samples, knowledge = self.samples, self._knowledge
        if not len(samples.ready):
            self._counters.dropped.update(samples.refill(self.faults, knowledge.model))
        if not len(samples.ready):
            return False
        # Straight after a change each row teaches much, so the model that scores them is fresher.
        period = PERIOD_SECONDS / (4 if self.transitions.adapting else 1) - 1e-6
        if knowledge.clock >= self._began + period or self._rows >= PERIOD_ROWS:
            self._end_period()
        rows = samples.ready.take(STEP)
        steps = intervals(rows[:, TIME], self._stamp)
        if samples.stamps.stretched:  # they are in another unit, or mere numbers
            steps[:] = USUAL_INTERVAL
        self.takes_poses = samples.are_poses(knowledge.model)
        if self.takes_poses or (samples.stamps.separate and not knowledge.model):
            steps[:] = LONGEST_INTERVAL
        clock = knowledge.clock + steps.cumsum()
        end = int(np.searchsorted(clock, self._began + period)) + 1
        end = min(end, len(rows), PERIOD_ROWS - self._rows)
        for switch in self._counters.switches[:1]:
            if not (end := min(end, switch.preceded_by(rows))):
                samples.ready.push(rows, front=True)
                return True
        moving = self.rest.moving(rows) | self.takes_poses
        end = self._handled(rows[:end], clock[:end], steps[:end], moving[:end])
        samples.ready.push(rows[end:], front=True)
        self.rest.note(rows[:end], moving[:end])
        self._counters.seen = max(self._counters.seen, int(rows[end - 1, NUMBER]) + 1)
        self._stamp = rows[end - 1, TIME]
        self._rows += end
        knowledge.clock = clock[end - 1]
        return False

    def _handled(self, rows: Array, clock: Array, steps: Array, moving: Array) -> int:
        """Returns how many of the rows it has dealt with."""
        layout, detector, counters = self._layout, self.detector, self._counters
        if late := counters.late:
            if count := late.preceded_by(rows):
                self._hand_back(rows[:count], late.context)
                return count
            counters.late = None
        model, widths, seen = detector.buffer.model, self._knowledge.noise.widths, counters.seen
        if not (model and model.outputs.known(layout.y(rows)).all()):
            detector.flush()
            blocks = Blocks(rows, clock, np.where(moving, Label.GOOD, Label.AT_REST))
            self.transitions.admit(blocks, steps, moving & False, learn=False)
            self.transitions.schedule.owe(Reason.NEW_CLASS if model else None)
            return len(rows)
        held, told = self._knowledge.current.changes, len(counters.news)
        scored, versions = ScoredRows.by(model, layout, rows), self.transitions.versions
        if ranges := self.rest.ranges:
            detector.bounds = np.array([ranges.low, ranges.high])
        if (stuck := self.faults.thaw(rows, FLICKER * detector.span)) and self.faults.stuck:
            counters.dropped[self.faults.stuck.value] += stuck
        if stuck or self.takes_poses:
            contact = np.zeros(stuck or 1, bool)
        if not stuck and self.takes_poses:
            self._pose_detector.feed(scored[:1], clock[:1], steps[:1])
        elif not stuck:
            contact = detector.feed(scored, clock, steps, moving)
        if (first := int(np.searchsorted(rows[:, NUMBER], seen))) < len(contact):
            new = scored[first : len(contact)]
            self.residuals.append(Residuals(layout, model, new, widths, contact[first:]))
            if versions.pinned and (model := versions.serving):
                new, widths = ScoredRows.by(model, layout, new.rows), np.ones(1)
            self.errors.add(model.outputs, new, widths)
        for _, event in counters.news[told:]:
            if isinstance(event, ContactEnded) and not event.learned:
                self.errors.excuse(event.onset, int(rows[0, NUMBER]))
        if self.takes_poses and (self._knowledge.current.changes != held or self.faults.lasting):
            self.errors.clear()  # it would be long before enough poses had replaced those
        return len(contact)

    def _hand_back(self, rows: Array, number: int) -> None:
        """Late rows join the context that the robot was in, if its model finds them normal."""
        knowledge, left = self._knowledge, self._knowledge.find(number)
        if left and left.model and left is not knowledge.current:
            z = ScoredRows.by(left.model, self._layout, rows).z
            normal = self.detector.buffer.noise.surprise(z, smoothed=False) < 0
            labels = np.where(normal, Label.GOOD, Label.DOUBTFUL)
            clock = np.full(len(rows), knowledge.entered - 1e-7)
            knowledge.archive.add(number, Blocks(rows, clock, labels))
        else:
            self._counters.dropped["doubtful"] += len(rows)

    def _end_period(self) -> None:
        knowledge, detector, archive = self._knowledge, self.detector, self._knowledge.archive
        self._began, self._rows, model = knowledge.clock, 0, knowledge.model
        if self.rest.end_block():
            self._drop_first_rest()
        recent = detector.buffer.recent()
        judged = model if not self.faults.stuck else None
        if judged and (stuck := frozen.evident(judged, self._layout, recent, detector.span)):
            detector.freeze(stuck, [])
        if not detector.provisional:
            self.transitions.make_room()
        count = archive.count(number := knowledge.current.number)
        # The rows that come during the first search are yet to be judged by its model.
        if model or count > archive.capacity + UNJUDGED:
            archive.evict(number, model)
        if self.transitions.learning.online and knowledge.unfitted > max(
            STEP * (not self.takes_poses), REFIT * count
        ):
            knowledge.refit()
        if not self.takes_poses:
            self._hindsight.look_back()
        detector.renew()

    def _drop_first_rest(self) -> None:
        """Until a robot has moved, its noise cannot be told from motion. Now it can."""
        knowledge, rows, ranges = self._knowledge, self._knowledge.rows().rows, self.rest.ranges
        if ranges and len(x := self._layout.x(rows)) > 2 * STEP:
            still = ranges.still(x, np.median(x, axis=0)) & (rows[:, NUMBER] != INHERITED)
            if still.mean() > 0.5:
                still[np.flatnonzero(still)[-STEP // 2 :]] = False
                knowledge.relabel(still, Label.AT_REST)
                knowledge.noise = Noise.of(len(knowledge.noise.widths))
                self.transitions.schedule.restart(int((~still).sum()))
