"""A row's way from the inbox to the model: in blocks, through the filter, and into a window."""

from __future__ import annotations

import numpy as np

from evokm_node.arrays import Array
from evokm_node.errors import NumericalError
from evokm_node.learning.changes import Changes
from evokm_node.learning.constants import (
    BLOCK_ROWS,
    BLOCK_SECONDS,
    CLEAR_RATIO,
    CORNER_ROWS,
    FLICKER,
    STEP,
    USUAL_INTERVAL,
)
from evokm_node.learning.contexts import Context
from evokm_node.learning.diagnosis.noise import Scored
from evokm_node.learning.events import Reason, Trouble
from evokm_node.learning.prequential import PrequentialError, Residuals
from evokm_node.learning.readings.faults import Faults
from evokm_node.learning.readings.rest import Rest
from evokm_node.learning.readings.samples import SampleFilter
from evokm_node.learning.retuning.schedule import Schedule
from evokm_node.learning.review import Review
from evokm_node.learning.rows import NUMBER, TIME, intervals
from evokm_node.learning.settings import Learning
from evokm_node.learning.watch import Watch

STRAIN = 2  # rows in new territory, for each that the model cannot learn without forgetting others


class Course:
    def __init__(self, changes: Changes, samples: SampleFilter, learning: Learning) -> None:
        self._changes, self._samples, self._learning = changes, samples, learning
        self._layout, self._bank, self._tally = changes.layout, changes.bank, changes.tally
        self.faults = Faults([channel.name for channel in self._layout.channels], self._tally.tell)
        self.rest, self.errors = Rest(), PrequentialError(self._layout)
        self.watch = Watch(changes, self.faults, learning.tolerance)
        self.review = Review(changes, self.watch, learning.tolerance)
        self.residuals: list[Residuals] = []
        self._stamp, self._block_seconds, self._block_rows = np.nan, 0.0, 0

    def judge(self) -> bool:
        """The next rows, up to the end of their block or to the first that calls for a verdict.

        Returns whether a pending switch comes first. It then leaves the rows waiting.
        """
        samples, context = self._samples, self._bank.current
        if not len(samples.ready):
            self._tally.dropped.update(samples.refill(self.faults))
        # Straight after a change each row teaches much, so the model that scores them is fresher.
        block = BLOCK_SECONDS / (4 if self._changes.adapting else 1) - 1e-6
        if not len(samples.ready):
            return False
        if self._block_seconds >= block or self._block_rows >= BLOCK_ROWS:
            self._end_block()
        rows = samples.ready.take(STEP)
        steps = intervals(rows[:, TIME], self._stamp)
        if samples.stamps.stretched:  # they are in another unit, or mere numbers
            steps[:] = USUAL_INTERVAL
        end = int(np.searchsorted(steps.cumsum(), block - self._block_seconds)) + 1
        end = min(end, len(rows), BLOCK_ROWS - self._block_rows)
        for switch in self._tally.switches[:1]:
            if not (end := min(end, switch.preceded_by(rows))):
                samples.ready.push(rows, front=True)
                return True
        moving = self.rest.moving(rows)
        end = self._handled(rows[:end], steps[:end], moving[:end])
        samples.ready.push(rows[end:], front=True)
        self.rest.note(rows[:end], moving[:end])
        self._tally.seen = max(self._tally.seen, int(rows[end - 1, NUMBER]) + 1)
        self._stamp, self._block_rows = rows[end - 1, TIME], self._block_rows + end
        self._block_seconds += float(steps[:end].sum())
        context.seconds += float(steps[:end].sum())
        return False

    def learn(self, most_centres: int) -> None:
        context = self._bank.current
        if not (online := context.online) or not context.behind:
            return
        if not self._learning.online or self._changes.versions.pinned:
            online.next_row = context.window.end
            return
        try:
            # Straight after a change, what it says beyond its few rows is a guess.
            known = not (context.change and context.schedule.rows < CORNER_ROWS)
            if known and not (online.anchors or online.unfitted):
                online.anchor(self._layout, context.window.rows, context.heritage)
            rows = context.window.since(online.next_row, STEP)
            if online.learn(self._layout, rows, most_centres):
                context.schedule.novel += STRAIN * len(rows)  # its kernel cannot hold both
        except (NumericalError, np.linalg.LinAlgError):  # the rows wait for the next fit
            context.schedule.owe(Reason.NUMERICAL)
            online.next_row = context.window.end

    def _handled(self, rows: Array, steps: Array, moving: Array) -> int:
        """Returns how many of the rows it has dealt with."""
        context, layout = self._bank.current, self._layout
        if late := self._tally.late:
            if count := late.preceded_by(rows):
                self._hand_back(rows[:count], self._bank.find(late.context))
                return count
            self._tally.late = None
        online = context.online
        if not (online and online.model.outputs.known(layout.y(rows)).all()):
            context.window.add(np.vstack([self.watch.clear(), rows[moving]]))
            context.schedule.rows += int(moving.sum())
            context.schedule.owe(Reason.NEW_CLASS if online else None)
            self._tally.dropped["at_rest"] += int((~moving).sum())
            return len(rows)
        model, widths, seen = online.reference, context.noise.widths, self._tally.seen
        scored, serving = Scored.by(model, layout, rows), self._changes.versions.apart
        span = self.rest.ranges.span if self.rest.ranges else self.watch.span
        if frozen := self.faults.thaw(rows, FLICKER * span):
            self._tally.dropped[Trouble.FROZEN.value] += frozen
        self.watch.span = span
        contact = np.zeros(frozen, bool) if frozen else self.watch.feed(scored, steps, moving)
        if (new := np.flatnonzero(rows[: len(contact), NUMBER] >= seen)).size:
            self.residuals.append(
                Residuals(layout, model, own := scored[new], widths, contact[new])
            )
            own = Scored.by(serving, layout, own.rows) if serving else own
            self.errors.add((serving or model).outputs, own, 1.0 if serving else widths)
        return len(contact)

    def _hand_back(self, rows: Array, left: Context | None) -> None:
        """Late rows join the context that the robot was in, if its model finds them normal."""
        normal = np.zeros(len(rows), bool)
        if left and left.online and left is not self._bank.current:
            noise = left.noise.tested(self._learning.tolerance)
            normal = noise.surprise(Scored.by(left.online.model, self._layout, rows).z, False) < 0
            left.window.add(rows[normal])
            left.window.trim()
        self._tally.dropped["doubtful"] += int((~normal).sum())

    def _end_block(self) -> None:
        context, block = self._bank.current, (self._block_rows, self._block_seconds)
        self._block_seconds, self._block_rows = 0.0, 0
        if context.online:
            context.online.reference = context.online.model
            self.watch.end_block()
            self.review.block(*block)
            if not self._changes.on_probation(context):
                self._bank.make_room()
        if self.rest.end_block() and len(context.window) > 2 * STEP:
            self._drop_first_rest(context)

    def _drop_first_rest(self, context: Context) -> None:
        """Until a robot has moved, its noise cannot be told from motion. Now it can."""
        assert self.rest.ranges is not None
        x = self._layout.x(context.window.rows)
        still = self.rest.ranges.still(x, np.median(x, axis=0))
        if still.mean() <= CLEAR_RATIO:
            return
        self._changes.abandon(Reason.NEW_TERRITORY)
        still[np.flatnonzero(still)[-STEP // 2 :]] = False
        context.window.replace(context.window.rows[~still])
        self._tally.dropped["at_rest"] += int(still.sum())
        context.schedule.rows = len(context.window)
        # A model of that noise knows nothing, so the first motion is no change from it.
        online, versions = context.online, self._changes.versions
        if not (online and (versions.pinned or online.model.noise[0].min() < CLEAR_RATIO)):
            context.window.add(self.watch.clear())
            context.schedule = Schedule(len(context.window), owed=context.schedule.owed)
            context.online, context.prior, context.change, context.fitted = None, None, None, True
            versions.withdraw()
