"""From accepted rows to rows that can be judged: stamps, readings, then the feature pipeline."""

from __future__ import annotations

import dataclasses
from collections import Counter

import numpy as np

from evokm_node.arrays import Array
from evokm_node.features.pipeline import Pipeline
from evokm_node.features.stream import TrainingStream
from evokm_node.learning.archive import Archive
from evokm_node.learning.constants import FIRST_POSES, FIRST_ROWS, MIN_ROWS, STEP
from evokm_node.learning.events import Trouble
from evokm_node.learning.readings.faults import Faults
from evokm_node.learning.readings.habits import REACH
from evokm_node.learning.readings.screen import WARM_UP, Mark, ReadingFilter
from evokm_node.learning.readings.stamps import Stamps
from evokm_node.learning.rows import NUMBER, TIME, VALUES, Layout, Queue
from evokm_node.machines.model import Model


class SampleFilter:
    """With `labelled`, the outputs are labels, which may be anything, as may goals."""

    def __init__(self, layout: Layout, min_rows: int | None, labelled: bool) -> None:
        measured = layout.measured + layout.outputs
        self._layout, self._min_rows, self._hurried = layout, min_rows, False
        self.inbox, self.ready = Queue(len(measured)), Queue(len(layout.channels))
        self.stamps, is_input = Stamps(len(layout.measured)), layout.places < len(layout.inputs)
        periods = np.array([channel.period or 0.0 for channel in measured])
        free = ~is_input & (labelled or layout.servo)
        exempt = free | np.isin(range(len(measured)), layout.limited)
        self.readings = ReadingFilter(is_input, periods, exempt)
        self.stream = TrainingStream(layout.pipeline, layout.periods, len(layout.outputs))

    def __len__(self) -> int:
        """The rows that can go on without waiting for others."""
        screen = self.readings.screen
        warm = screen.habits is None and len(screen.rows) >= self._warm_up
        return len(self.inbox) + len(self.ready) + warm * len(screen.rows)

    def hurry(self) -> None:
        """Make do with fewer rows for the first ranges."""
        self._hurried = True

    @property
    def first_rows(self) -> int:
        """For the first model."""
        return self._min_rows or (FIRST_POSES if self.stamps.separate else FIRST_ROWS)

    @property
    def _warm_up(self) -> int:
        return MIN_ROWS if self._hurried else min(WARM_UP, self.first_rows)

    def are_poses(self, model: Model | None) -> bool:
        """Whether the newest rows are separate poses, and the model a kinematic chain."""
        if not (model and model.kinematics):
            return False
        return self.stamps.jump(np.ptp(model.inputs.decode(model.box)[0], axis=0))

    def expect(self, corners: Array) -> None:
        """The readings that a model from elsewhere has learned are possible ones."""
        self.readings.expect(corners[:, self._layout.places])

    def refill(self, faults: Faults, model: Model | None) -> Counter[str]:
        """Moves a few rows from `inbox` to `ready`. Returns how many it drops, by reason."""
        rows, dropped = self.inbox.take(STEP), Counter[str]()
        # Bunched stamps are spaced out by counting the rows, which fails while some are missing.
        gaps = faults.lasting.keys() & {Trouble.NOT_FINITE, Trouble.OUT_OF_LIMITS}
        if gaps and self.stamps.bunched and self.pipeline.timed:
            return Counter(incomplete=len(rows))
        rows = self.stamps.mended(rows)
        if self._untimed():
            dropped[Trouble.STAMPS.value] = len(rows)
            faults.begin(Trouble.STAMPS, [], len(rows))
            rows = rows[:0]
        else:
            faults.end(Trouble.STAMPS)
        if (disabled := np.isnan(rows[:, -1])).any():
            dropped[Trouble.DRIVES_OFF.value] = int(disabled.sum())
            faults.begin(Trouble.DISABLED, [], 0, int(rows[disabled.argmax(), NUMBER]))
        if not disabled[-1:].all():
            faults.end(Trouble.DISABLED)
        # Poses have no course to leap off, and a sensor that has moved reads far out of its range.
        trusted = self.are_poses(model) or (
            self.stamps.separate and not model and bool(self.readings.screen.habits)
        )
        rows, marks = self.readings.admit(rows[~disabled], self._warm_up, trusted)
        spikes, zeros = marks == Mark.SPIKE, marks == Mark.PLACEHOLDER
        wild = (marks >= Mark.WILD) & ~zeros
        # False detections are a camera's daily work. Readings far outside its range are a fault.
        habits, places = self.readings.screen.habits, self._layout.places
        far = spikes & (
            habits.beyond(rows[:, VALUES]) > REACH if habits and spikes.any() else False
        )
        found = {Trouble.SPIKE: far, Trouble.OUT_OF_RANGE: wild, Trouble.ZEROS: zeros}
        for trouble, bad in found.items():
            faults.note(trouble, places, bad, rows[:, NUMBER])
        faults.blip(places, spikes & ~far, rows[:, NUMBER])
        dropped[Trouble.OUT_OF_RANGE.value] = int(wild.any(1).sum())
        dropped[Trouble.SPIKE.value] = int((spikes.any(1) & ~wild.any(1)).sum())
        dropped[Trouble.ZEROS.value] = int(zeros[:, 0].sum())
        rows, dropped["incomplete"] = self.stream.push(rows[(marks <= Mark.GOOD).all(1)])
        self.ready.push(rows)
        return dropped

    def _untimed(self) -> bool:
        """Whether derivatives or delays would be wrong. A wide `smoothing` allows slow rows."""
        pipeline, stamps = self.stream.pipeline, self.stamps
        return bool(pipeline.timed and (stamps.stalled or stamps.stretched > pipeline.smoothing))

    @property
    def pipeline(self) -> Pipeline:
        return self.stream.pipeline

    def with_found(self, other: Pipeline) -> Pipeline:
        """With another's mendings, and its delays as far as the configuration leaves them open."""
        own, given, unknown = self.pipeline, self._layout.pipeline, self._layout.unknown
        if other.derive == own.derive:
            own = dataclasses.replace(own, dead=own.dead or other.dead, held=own.held or other.held)
        if not (unknown and other.delays):
            return own
        found = np.isin(np.arange(len(other.delays)), np.concatenate(unknown))
        return own.with_delays(np.where(found, other.delays, given.delays))

    def use(self, pipeline: Pipeline, archive: Archive) -> int:
        """For the archive's rows, the waiting ones and all later ones. Returns the rows lost."""
        old, self.stream.pipeline, layout = self.pipeline, pipeline, self._layout

        def redone(rows: Array) -> tuple[Array, Array]:
            if (old.dead, old.held) != (pipeline.dead, pipeline.held) and len(rows):
                x, y = np.hsplit(layout.undone(rows, old)[:, VALUES], [len(layout.measured)])
                x, whole = pipeline(rows[:, TIME], x, layout.periods)
                return np.hstack([rows[:, :2], x, y]), whole
            return layout.shifted(rows, np.subtract(pipeline.delays or 0, old.delays or 0))

        rows, whole = redone(self.ready.take(len(self.ready)))
        self.ready.push(rows[whole])
        lost = int((~whole).sum())
        for context in [*archive.parts]:
            blocks = archive.of(context)
            rows = blocks.rows.copy()
            whole = np.ones(len(blocks), bool)
            own = blocks.rows[:, NUMBER] >= 0
            rows[own], whole[own] = redone(rows[own])
            archive.parts[context] = (dataclasses.replace(blocks, rows=rows)[whole],)
            lost += int((blocks.is_measured & ~whole).sum())
        if not (pipeline.sources or pipeline.delays) and len(waiting := self.stream.waiting):
            self.ready.push(waiting)
            self.stream.done += len(waiting)
        return lost

    def waiting(self) -> Array:
        """The rows that have not been through the pipeline, as they were measured."""
        rows = np.vstack([self.stream.waiting, self.readings.screen.rows, self.inbox.peek()])
        return np.asarray(rows[~np.isnan(rows[:, -1])])
