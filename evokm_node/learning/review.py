"""After each block, looks back over the learned rows for what raises no alarm."""

from __future__ import annotations

import math

import numpy as np

from evokm_node.arrays import Array
from evokm_node.learning.changes import Changes
from evokm_node.learning.constants import BRIEF, CLEAR_RATIO, GROWN, MIN_ROWS, STEP
from evokm_node.learning.contexts import added
from evokm_node.learning.diagnosis import standing
from evokm_node.learning.diagnosis.frames import Frames
from evokm_node.learning.diagnosis.hypotheses import Hypotheses
from evokm_node.learning.diagnosis.noise import Scored
from evokm_node.learning.diagnosis.wear import worn
from evokm_node.learning.events import Reason
from evokm_node.learning.prequential import errors_of
from evokm_node.learning.rows import TIME, VALUES, intervals
from evokm_node.learning.watch import LONGEST, Watch

MISFIT = 2.0  # times the noise's variance, that a load may leave unexplained
GROWTH = 1.2  # of an output's variance, that calls for another look at its wear


class Review:
    def __init__(self, changes: Changes, watch: Watch, tolerance: float) -> None:
        self._changes, self._watch, self._tolerance = changes, watch, tolerance
        self._layout, self._bank = changes.layout, changes.bank
        self._unlooked = 0.0  # seconds since it last looked for wear
        self._cleared: tuple[object, Array] = None, np.empty(0)  # a model, up to these variances

    def block(self, rows: int, seconds: float) -> None:
        self._freezes(rows)
        if self._bank.current.seconds < LONGEST:
            self.weigh()
        elif (unlooked := self._unlooked + seconds) < LONGEST / 3:
            self._unlooked = unlooked
        else:
            self._unlooked = 0.0
            self._wear()

    def weigh(self) -> None:
        """While a payload is new, each block gives its mass more exactly."""
        context, base = self._bank.current, self._bank.base
        rows = context.window.rows
        if base is context or not (base.online and context.change) or len(rows) < MIN_ROWS:
            return
        clock, model = np.linspace(0, max(context.seconds, BRIEF), len(rows)), base.online.model
        table = np.column_stack([clock, clock, rows])
        frames = Frames(model, self._layout, self._watch.noise, table, slice(0, len(rows)))
        loads = [*Hypotheses(frames).payloads(base.number, model)]
        found = max(loads, key=lambda own: own.evidence)
        if (found.change.std or 0) < (context.change.std or math.inf):
            context.change, context.payload = found.change, added(base.payload, found.change)
        # If a load does not fit as it is, the geometry is wrong. A search is then owed at once.
        first = context.schedule.last_search > context.schedule.rows
        ripe = first and intervals(rows[:, TIME], np.nan).sum() >= self._changes.hold
        if ripe and min(exact.misfit for exact in loads[::2]) > MISFIT:
            context.schedule.owe(Reason.DRIFT)

    def _wear(self) -> None:
        context, watch = self._bank.current, self._watch
        online, widths = self._cleared
        least = widths if online is context.online else MISFIT**0.5
        suspect = context.proven and (context.noise.widths > least).any()
        if suspect and not watch.episode and len(rows := context.window.rows) > STEP:
            self._cleared = context.online, np.maximum(least, GROWTH * context.noise.widths)
            noise = context.noise.tested(self._tolerance, widest=1)  # it has absorbed the wear
            if found := worn(watch.model, self._layout, noise, rows):
                watch.change(*found, errors_of(found[0].frames, found[0].frames.rows[0]))

    def _unmoved(self, pair: Array) -> bool:
        """Whether the outputs moved far less between two rows than the model expects."""
        scored = Scored.by(self._watch.model, self._layout, pair)
        expected, seen = np.ptp([scored.scores, scored.scores + scored.residuals], axis=1)
        return bool(seen @ seen < CLEAR_RATIO**2 * (expected @ expected))

    def _freezes(self, newest: int) -> None:
        """Those that the readings themselves give away."""
        layout, watch = self._layout, self._watch
        channels, last = standing.thawed(layout, rows := watch.rows(), watch.span, newest)
        if channels and self._unmoved(rows[last : last + 2]):
            watch.freeze(channels, rows[: last + 1])
        elif (found := standing.silenced(watch.model, layout, rows, newest))[0]:
            watch.freeze(found[0], rows[: found[1] + 1])
        elif trail := watch.trail:
            runs = standing.runs(layout, trail.rows[:, VALUES], watch.span)
            x, earlier = layout.x(trail.rows), layout.x(rows[-GROWN:])
            if stuck := standing.contradicted(watch.model, trail.clock, x, runs, earlier):
                watch.freeze(stuck, np.vstack([rows, trail.rows[-1:]]))
