"""From accepted rows to rows that can be judged: the range filter, then the feature pipeline."""

from __future__ import annotations

import numpy as np

from evokm_node.arrays import Array
from evokm_node.features.pipeline import Pipeline
from evokm_node.features.stream import TrainingStream
from evokm_node.learning.constants import MIN_ROWS, STEP
from evokm_node.learning.readings import RangeFilter, Ranges, Report, reach_of
from evokm_node.learning.rows import VALUES, Layout, Queue


class SampleFilter:
    def __init__(self, layout: Layout, warm_up: int) -> None:
        measured = layout.measured + layout.outputs
        self._layout, self._warm_up = layout, warm_up
        self.inbox, self.ready = Queue(len(measured)), Queue(len(layout.channels))
        self.range = RangeFilter(np.array([channel.period or 0.0 for channel in measured]))
        self.stream = TrainingStream(layout.pipeline, layout.periods, len(layout.outputs))

    def __len__(self) -> int:
        """The rows that can go on without waiting for others."""
        warm = self.range.low is None and len(self.range.held) >= self._warm_up
        return len(self.inbox) + len(self.ready) + warm * len(self.range.held)

    def hurry(self) -> None:
        """Make do with fewer rows for the first ranges."""
        self._warm_up = MIN_ROWS

    def refill(
        self, ranges: Ranges | None, known: Array, modelled: bool, free: bool
    ) -> tuple[list[Report], int]:
        """Moves a few rows from `inbox` to `ready`. Returns the faulty and the incomplete ones.

        `known` (outputs,) says whose range is a true one because a model explains it, and `free`
        that the outputs are labels, which may be anything.
        """
        layout = self._layout
        place = np.r_[: len(layout.measured), len(layout.inputs) : len(layout.channels)]
        output = place >= len(layout.inputs)
        scaled = ranges.lively[place] if ranges else output & False
        scaled[output] |= known
        reach = np.where(output & free, np.inf, reach_of(scaled, output & modelled))
        rows, reports = self.range.admit(self.inbox.take(STEP), reach, scaled, self._warm_up)
        rows, incomplete = self.stream.push(rows)
        self.ready.push(rows)
        return [Report(r.trouble, place[r.channels].tolist(), r.rows) for r in reports], incomplete

    def align(self, pipeline: Pipeline) -> Array:
        """Give the waiting rows, and all later ones, these delays. Returns what that adds."""
        further = np.subtract(pipeline.delays or 0, self.stream.pipeline.delays or 0)
        self.stream.pipeline = pipeline
        if further.any():
            self.ready.push(self._layout.shifted(self.ready.take(len(self.ready)), further)[0])
        if not (pipeline.sources or pipeline.delays) and len(waiting := self.stream.waiting):
            self.ready.push(waiting)
            self.stream.done += len(waiting)
        return np.asarray(further)

    def waiting(self) -> Array:
        """The rows that have not been through the pipeline, as they were measured."""
        return np.vstack([self.stream.waiting, *self.range.held, self.inbox.peek()])


class Rest:
    """Once a whole block has rested at one pose, later rows at that pose teach nothing more."""

    def __init__(self, ranges: Ranges | None = None) -> None:
        self.ranges, self._pose, self._block = ranges, np.empty(0), list[Array]()

    def moving(self, rows: Array) -> Array:
        """(n,), as they would be if they came next."""
        if not (self.ranges and self._pose.size):
            return np.ones(len(rows), bool)
        return np.logical_or.accumulate(~self.ranges.still(rows[:, VALUES], self._pose))

    def note(self, rows: Array, moving: Array) -> None:
        self._block.append(rows[:, VALUES])
        self._pose = self._pose[:0] if moving.any() else self._pose

    def end_block(self) -> bool:
        """Returns whether the robot has now moved for the first time."""
        if not self._block:
            return False
        values, self._block, before = np.concatenate(self._block), [], self.ranges
        ranges = self.ranges = before.joined(Ranges.of(values)) if before else Ranges.of(values)
        if not self._pose.size and len(values) > 2 and ranges.still(values, values.mean(0)).all():
            self._pose = values.mean(0)
        return bool(before and ranges.telling and not before.telling)
