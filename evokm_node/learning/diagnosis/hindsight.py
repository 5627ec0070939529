"""Holds the archive's newer rows against a model of the older ones.

That finds a change which raised no clear alarm, and shows whether the last verdict was right.
The method is in docs/methods/change-detection.md.
"""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from evokm_node.learning.archive import INHERITED
from evokm_node.learning.changes import Change
from evokm_node.learning.constants import EVIDENCE, LAG, MARGIN, MEMORY, MIN_ROWS
from evokm_node.learning.diagnosis.detector import ChangeDetector
from evokm_node.learning.diagnosis.frames import Frames
from evokm_node.learning.diagnosis.hypotheses import Explanation, Hypotheses, Kind, best
from evokm_node.learning.diagnosis.noise import Density, medians
from evokm_node.learning.knowledge import Knowledge
from evokm_node.learning.prequential import errors_of
from evokm_node.learning.refit import Refit, RefitProblem
from evokm_node.learning.rows import NUMBER, stamp
from evokm_node.learning.transitions import Transitions
from evokm_node.machines.model import Model

STARTS = 12  # times within the newer rows at which a change may have begun, or ended
INTERVAL = 3.0  # seconds between two looks back
GROWTH = 1.5  # of the errors' variance, that calls for one


class Hindsight:
    """Looks back if the errors give a reason to, and whenever the last change's age doubles."""

    def __init__(self, transitions: Transitions, detector: ChangeDetector) -> None:
        self._transitions, self._detector = transitions, detector
        self._knowledge, self._last_time = transitions.knowledge, transitions.knowledge.clock
        self._cleared = 1.0  # the errors' variance at the last look, or less since

    def look_back(self) -> None:
        knowledge, detector, before = self._knowledge, self._detector, self._last_time
        undecided = detector.open or (detector.provisional and detector.provisional.reported)
        if undecided or knowledge.noise.seconds < LAG or knowledge.clock < before + INTERVAL:
            return
        self._last_time, erring = knowledge.clock, self._erring(before)
        last, aged = knowledge.revisable(), False
        if last:
            ages = np.array([before, knowledge.clock]) - knowledge.changes[last].times[0]
            aged = bool(np.diff(np.log2(ages.clip(1) / LAG) // 1))
        if not (erring or aged):
            return
        noise = knowledge.noise.renewed().density(self._transitions.learning.tolerance)
        found = unnoticed(knowledge, noise) if erring else None
        later = found[1] if found else None
        better = reconsidered(knowledge, noise, last, later) if last and (found or aged) else None
        if verdict := better or found:
            detector.flush()  # only now, since rows that wait may be the start of a sudden error
            frames, explanation = verdict
            row = frames.rows[frames.clock >= explanation.change.times[-1]][:1] if better else ()
            errors = errors_of(frames, [*row, frames.rows[0]][0])
            if better:
                self._transitions.revise(last, explanation.kind, explanation.change, errors)
            else:
                self._transitions.discovered(explanation.change, errors)
            knowledge.noise = knowledge.noise.renewed()
            detector.clear()

    def _erring(self, since: float) -> bool:
        knowledge, size = self._knowledge, max(1.0, float(self._knowledge.noise.widths.max()))
        lately = knowledge.clock - MEMORY / 2
        reasons = (
            any(change.times[-1] > lately for change in knowledge.slow),
            (knowledge.rejected > since - INTERVAL).sum() >= MIN_ROWS,
            size > GROWTH * self._cleared,
            self._detector.suspicious,
        )
        self._cleared = size if any(reasons) else min(self._cleared, size)
        self._detector.suspicious = False
        return any(reasons)


def unnoticed(knowledge: Knowledge, noise: Density) -> tuple[Frames, Explanation] | None:
    """The change that the last half minute shows, if any. One that has grown has a `trend`."""
    problem, model = knowledge.problem(), knowledge.hyperparameters
    assert model is not None
    clock, inherited = problem.blocks.clock, problem.blocks.rows[:, NUMBER] == INHERITED
    start = max(knowledge.clock - MEMORY, float(np.median(clock)))
    for newest in [*problem.changes.values()][-1:]:
        if newest.trend is None:
            problem = Refit(problem, model, 0).as_now()
        else:  # its size must not be fitted to the rows that may show further growth
            start = max(start, newest.times[-1])
    if not (hypotheses := _since(start, problem, model, noise)):
        return None
    # A loaded model's rows show how well it does without them, but no change begins among them.
    start, end = max(start, clock[inherited].max(initial=0) + 1e-6), hypotheses.frames.clock[-1]
    if start >= end:
        return None
    times = np.linspace(start, end, STARTS + 1)
    growing = [change.key for change in knowledge.slow]

    def weighed(first: float, last: float) -> list[Explanation]:
        """A change that is known to grow may well grow on. Any other needs more than an alarm."""
        profile = Change(times=(first, last), shares=(0.0, 1.0))
        return [
            own.costing(MARGIN + max(own.cost, EVIDENCE) * (own.change.key not in growing))
            for own in hypotheses.changes(profile, slow=knowledge.slow)
            if own.cost < np.inf
        ]

    nothing, guesses = hypotheses.nothing().score, times[[0, STARTS // 2, STARTS - 2]]
    found = best(own for first in guesses for own in weighed(first, end))
    if found.score < nothing - EVIDENCE:
        return None
    spans = [(first, last) for first in times[:-1] for last in (first, (first + end) / 2, end)]
    fits = (hypotheses.weighed(replace(found.change, times=own)) for own in spans)
    found = best(options := weighed(*best(fits).change.times))
    # It is in no hurry. So it waits until the moves tell the causes apart, and show that it lasts.
    rivals = [own for own in options if own.change.cause is not found.change.cause]
    rivals.append(hypotheses.weighed(found.change.switched(times[-2], False)).costing(found.cost))
    if found.score < max(nothing, best(rivals).score + MARGIN):
        return None
    rows = problem.blocks[problem.blocks.clock >= found.change.times[0]]
    row = rows.rows[rows.clock.argmin()]
    change = replace(found.change.paced(), onset=(int(row[NUMBER]), stamp(row)))
    return hypotheses.frames, replace(found, change=change)


def reconsidered(
    knowledge: Knowledge, noise: Density, number: int, later: Explanation | None
) -> tuple[Frames, Explanation] | None:
    """A better explanation of the rows since this change began, also than it with a `later` one."""
    problem, model, old = knowledge.problem(), knowledge.hyperparameters, knowledge.changes[number]
    assert model is not None
    problem = replace(problem, changes={n: c for n, c in problem.changes.items() if n != number})
    if not (hypotheses := _since(first := old.times[0], problem, model, noise)):
        return None
    frames, standing = hypotheses.frames, hypotheses.weighed(old)
    times, bar = np.linspace(first, frames.clock[-1], STARTS + 1), standing.score
    if later:
        further = Hypotheses(frames.given(standing.fit)).weighed(later.change)
        bar = max(bar, further.fit.evidence - later.cost - standing.cost)
    options = [hypotheses.nothing()]
    for span in {(first, first), (first, times[STARTS // 2]), (first, times[-1])}:
        profile = Change(times=span, shares=(0.0, 1.0), onset=old.onset)
        options += hypotheses.changes(profile, slow=knowledge.slow)
    for end in times[1:-1]:
        ended = hypotheses.weighed(old.switched(end, False))
        options.append(replace(ended, kind=Kind.RETURN, cost=ended.cost + 2 * MARGIN))
    found = best(options)
    found = replace(found, change=found.change.paced()) if found.kind is Kind.CHANGE else found
    return (frames, found) if found.score > bar + MARGIN else None


def _since(start: float, problem: RefitProblem, model: Model, noise: Density) -> Hypotheses | None:
    blocks = problem.blocks[np.argsort(problem.blocks.clock)]
    # A run of rejected rows may be a change, but a lone one is just an outlier.
    blocks = blocks[blocks.labels <= medians(blocks.labels[:, None])[:, 0]]
    older, newer = blocks[blocks.clock < start].good, blocks[blocks.clock >= start]
    if min(len(older), len(newer)) < 5 * MIN_ROWS:
        return None
    model = Refit(replace(problem, blocks=older, contexts=older.labels), model, 0).result()[0]
    table = np.column_stack([newer.clock, newer.clock, newer.rows])
    return Hypotheses(Frames(model, problem.layout, noise, table, [start]))
