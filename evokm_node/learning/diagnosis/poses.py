"""Judges separate poses against a kinematic chain. Time means nothing among them.

One odd pose is an outlier, and a few that agree are a change.
"""

from __future__ import annotations

import numpy as np

from evokm_node import robust
from evokm_node.arrays import Array
from evokm_node.learning.archive import Label
from evokm_node.learning.changes import Cause, Change
from evokm_node.learning.constants import MARGIN, NORMAL
from evokm_node.learning.diagnosis import frozen
from evokm_node.learning.diagnosis.detector import ChangeDetector
from evokm_node.learning.diagnosis.episode import Episode
from evokm_node.learning.diagnosis.frames import Frames
from evokm_node.learning.diagnosis.hypotheses import Explanation, Hypotheses, Kind, best
from evokm_node.learning.diagnosis.noise import ScoredRows
from evokm_node.learning.events import Trouble
from evokm_node.learning.prequential import errors_of
from evokm_node.learning.readings.faults import Faults
from evokm_node.learning.rows import NUMBER, VALUES
from evokm_node.learning.transitions import Transitions

# Poses: that show a change or its absence, by which its cause is chosen, and that are held back.
FEW, ENOUGH, MOST = 3, 5, 8
RARE = 3.0  # minus the logarithm of the share of poses that are outliers
ROUNDS = 6  # of Gauss-Newton steps


class PoseDetector:
    """It shares the held rows and the open episode with the detector of streams."""

    def __init__(self, detector: ChangeDetector, transitions: Transitions, faults: Faults) -> None:
        self._detector, self._transitions, self._faults = detector, transitions, faults
        self._knowledge, self._layout = transitions.knowledge, transitions.knowledge.archive.layout

    def feed(self, scored: ScoredRows, clock: Array, steps: Array) -> None:
        """Takes one pose."""
        detector, buffer = self._detector, self._detector.buffer
        new = buffer.following(scored, clock, steps, steps > 0)
        buffer.held, self._knowledge.clock = buffer.held.joined([buffer.held, new]), float(clock[0])
        detector.provisional, odd = None, self._odd()
        if len(odd) > FEW and not odd[-FEW:].any():
            self._release(len(odd))
        else:
            self._release(int(np.append(odd, True).argmax()))
        if self._odd().sum() < 2 and not self._far().any():  # which is no reason for doubt yet
            detector.open = None
            return
        assert buffer.model is not None
        onset, trouble = float(buffer.held.clock[0]), next(iter(buffer.troubles), None)
        detector.open = Episode(onset, onset, buffer.model, {}, trouble=trouble)
        if self._odd().sum() >= FEW and not (self._is_frozen() or self._is_change()):
            self._age()

    def _odd(self) -> Array:
        """Which of the held poses are. None is to a model that has yet to predict any well."""
        buffer = self._detector.buffer
        surprise = buffer.noise.surprise(buffer.held.z, smoothed=False)
        return (surprise > 0) & self._knowledge.noise.tested

    def _far(self) -> Array:
        buffer = self._detector.buffer
        sizes = np.abs(buffer.held.z / buffer.noise.scale).max(1, initial=0)
        return np.asarray(self._odd() & (sizes > 2 * robust.REJECTED))

    def _release(self, count: int) -> None:
        """A pose that is only somewhat odd is learned, or the noise would seem ever smaller."""
        buffer = self._detector.buffer
        withheld = bool(buffer.troubles)
        label = Label.UNEXPLAINED if withheld else Label.OUTLIER
        buffer.admit(
            np.where((self._odd() if withheld else self._far())[:count], label, Label.GOOD)
        )
        if withheld and not buffer.troubles:  # there was no change, so the robust fit judges them
            self._knowledge.relabel(self._knowledge.rows().labels == label, Label.OUTLIER)

    def _is_frozen(self) -> bool:
        """Whether outputs stand exactly, though the chain says that they move."""
        detector, first = self._detector, len(self._layout.inputs)
        rows, model = detector.buffer.held.rows[-FEW:], detector.buffer.model
        assert model is not None
        x, still = self._layout.x(rows), ~np.ptp(rows[:, VALUES], axis=0)[first:].astype(bool)
        x = np.vstack([x, x[[-1] * int(NORMAL)]])
        stuck = [
            first + c for c in np.flatnonzero(still).tolist() if frozen.should_move(model, x, c)
        ]
        if stuck:
            detector.freeze(stuck, [])
        return bool(stuck)

    def _frames(self, first: int) -> Frames:
        buffer = self._detector.buffer
        assert buffer.model is not None
        held = buffer.held[first:]
        table = np.column_stack([held.clock, 10 * held.clock, held.rows])
        return Frames(buffer.model, self._layout, buffer.noise, table, [held.clock[0]])

    def _is_change(self) -> bool:
        """Acts on one that has begun with an odd pose, the earliest that it can."""
        detector, buffer, odd = self._detector, self._detector.buffer, self._odd()
        others = dict(self._knowledge.alternatives())
        for first in np.flatnonzero(odd & (odd[::-1].cumsum()[::-1] >= FEW)).tolist():
            hypotheses = Hypotheses(frames := self._frames(first))
            onset = float(buffer.held.clock[first])
            step = Change(times=(onset, onset), shares=(0.0, 1.0))
            named = (
                own
                for own in hypotheses.changes(step, ROUNDS)
                if own.change.cause is not Cause.UNKNOWN
            )
            options = [*hypotheses.returns(others, step), *named]
            found = best(options)
            if found.score < _chance(hypotheses).score or not _suffices(frames, found):
                continue
            rival = best(own for own in options if own.key != found.key)
            if found.score < rival.score + MARGIN and len(odd) - first < ENOUGH:
                return False
            errors = errors_of(frames, frames.rows[0])
            self._release(first)
            buffer.admit(np.full(len(buffer.held), Label.GOOD), learn=False)
            what = found.members if found.kind is Kind.RETURN else found.change
            self._transitions.change(what, onset, None if self._transitions.announced else errors)
            detector.clear()
            return True
        return False

    def _age(self) -> None:
        """Poses that stay odd for no known reason are withheld, and a search tries them."""
        buffer, odd = self._detector.buffer, self._odd()
        if len(odd) < MOST:
            return
        hypotheses = Hypotheses(frames := self._frames(0))
        unknown = hypotheses.weighed(Change(times=(float(frames.clock[0]),) * 2, shares=(0.0, 1.0)))
        if odd.sum() >= MOST - 1 and frames.sizes.max() > 2 * NORMAL:
            self._transitions.suspect(unknown.change, errors_of(frames, frames.rows[0]))
            self._faults.begin(Trouble.UNEXPLAINED, [], len(odd), int(frames.rows[0, NUMBER]))
        self._release(1 + int(np.append(odd[1:], True).argmax()))
        self._detector.open = self._detector.open if buffer.held else None


def _chance(hypotheses: Hypotheses) -> Explanation:
    """The model did not know the place, or the poses are outliers that have nothing in common."""
    frames = hypotheses.frames
    scattered = Explanation(
        Kind.NOTHING, frames.fit_gram(np.eye(len(frames.doubt))), RARE * len(frames.rows)
    )
    return best([hypotheses.nothing(), scattered])


def _suffices(frames: Frames, found: Explanation) -> bool:
    """Whether what it leaves is noise."""
    further = frames.given(found.fit).fit_gram(np.eye(len(frames.doubt)))
    return further.evidence < found.fit.evidence + MARGIN / 2
