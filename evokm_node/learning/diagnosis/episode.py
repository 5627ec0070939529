"""An error from its alarm on, and the explanations that are open to it, each with its cost."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from evokm_node.learning.archive import Label
from evokm_node.learning.changes import STATES, Cause, Change
from evokm_node.learning.constants import EVIDENCE, MARGIN
from evokm_node.learning.diagnosis.hypotheses import Explanation, Hypotheses, best
from evokm_node.learning.events import Errors, Trouble
from evokm_node.learning.knowledge import Changes, Knowledge
from evokm_node.learning.transitions import Transitions
from evokm_node.machines.model import Model

RECENT = 3.0  # seconds of an error that are weighed, since one cause may have followed another
SOON = 1e-6  # seconds by which sums of intervals may differ


@dataclass
class Episode:
    """An error, from its alarm until its explanation is no longer provisional."""

    onset: float
    due: float  # when it is next examined
    model: Model  # which has learned nothing of it
    others: dict[Changes, Model]  # the states that the robot may have returned to
    reported: Errors | None = None
    acted_on: tuple[Explanation, Knowledge] | None = None  # with what was known before that
    trouble: Trouble | None = None  # for which its rows are withheld

    @property
    def label(self) -> Label:
        return Label[self.trouble.name] if self.trouble else Label.CONTACT


class Candidates:
    def __init__(self, transitions: Transitions) -> None:
        self._transitions, self._knowledge = transitions, transitions.knowledge
        self._hold = transitions.hold

    def sudden(
        self, hypotheses: Hypotheses, episode: Episode, start: float, end: float = np.inf
    ) -> list[Explanation]:
        """All that may have happened at its onset. A contact lasts from `start` to `end`."""
        clock, seconds = hypotheses.frames.clock, self._knowledge.clock - episode.onset
        step = Change(times=(episode.onset,) * 2, shares=(0.0, 1.0))
        announced = self._transitions.announced
        found = [*hypotheses.returns(episode.others, step)]
        # After an unknown change the model is so unsure that a return seems to begin late.
        if any(change.cause is Cause.UNKNOWN for change in self._knowledge.holding):
            found += hypotheses.returns(episode.others, replace(step, times=(start, start)))
        # In a new place, the errors of an untested model show no more than its own ignorance.
        if self._knowledge.noise.tested or announced or hypotheses.frames.novelty < 0.5:
            found = [
                own.costing(own.cost - 2 * MARGIN * announced)
                for own in (*found, *hypotheses.changes(step, slow=self._knowledge.slow))
            ]
            # Without a body a push looks just like an offset, so none outlasts `hold`.
            if hypotheses.tools or seconds < self._hold - SOON or end < np.inf:
                steady, soft = (1.0 * (clock >= t) * (clock <= end) for t in (episode.onset, start))
                soft, age = soft if hypotheses.tools else steady, seconds / max(self._hold, RECENT)
                found += hypotheses.contacts(steady, soft, age)
                found += hypotheses.guided(1.0 * (clock >= start))
        return [hypotheses.nothing(), *found]

    def gradual(self, hypotheses: Hypotheses) -> list[Explanation]:
        """The model was wrong in some such way already. Hindsight will say since when.

        That is no surprise for a change that grows, or that has only just been found.
        """
        held = self._knowledge.holding
        costs = {change.key: 2 * MARGIN for change in held if change.columns}
        if self._transitions.adapting:
            costs |= {change.key: 0 for change in held[-1:] if change.columns}
        return [
            own.costing(costs.get(own.change.key, EVIDENCE))
            for own in hypotheses.changes(Change(), 0, self._knowledge.slow)
            if own.cost < np.inf
            and (own.change.key in costs or own.change.cause is not Cause.PAYLOAD)
        ]

    def ramps(
        self, hypotheses: Hypotheses, episode: Episode, options: list[Explanation]
    ) -> Iterator[Explanation]:
        """A slow change has moved on since it was last seen to, or else a new one has begun."""
        now = self._knowledge.clock
        ramps = [(c, (c.times[-1], now), MARGIN) for c in self._knowledge.slow if c.columns]
        for change, *_ in [*ramps]:  # it may jerk as it grows, and gears cool while no rows come
            if change.cause is Cause.FRICTION or episode.onset < change.times[-1] + self._hold:
                ramps.append((change, (episode.onset - SOON, episode.onset), MARGIN))
        steps = [own for own in options if own.change.columns and own.change.cause not in STATES]
        if steps and now - episode.onset > self._hold - SOON:
            step = best(steps)
            starts = episode.onset - (now - episode.onset) * np.array([0, 0.25, 1])
            ramps += [(step.change, (start, now), step.cost + MARGIN) for start in starts.tolist()]
        for change, times, cost in ramps:
            ramp = Change(change.cause, change.columns, times=times, shares=(0.0, 1.0))
            if times[0] < now and (found := hypotheses.weighed(ramp)).cost < np.inf:
                yield replace(found, cost=cost, change=found.change.paced())
