"""Keeps an exception in the learner from stopping its mapping.

The learner goes back to its memory from before the call, as it would after a restart. The rows that
the call had in hand are set aside, so that neither the next step nor a replay meets them again.
"""

from __future__ import annotations

import dataclasses
import traceback
from collections import deque
from collections.abc import Callable
from pathlib import Path

import numpy as np

from evokm_node.arrays import Array
from evokm_node.learning import events
from evokm_node.learning.constants import STEP
from evokm_node.learning.events import JobKind, Reason
from evokm_node.learning.learner import Learner
from evokm_node.learning.memory import Memory
from evokm_node.learning.retuning.jobs import Outcome
from evokm_node.learning.rows import NUMBER

SET_ASIDE = 20  # errors whose rows are kept


class Containment:
    """Makes those calls on a learner that no request waits for, and so nobody could refuse."""

    def __init__(self, learner: Learner) -> None:
        self._learner = learner
        self.set_aside: deque[Array] = deque(maxlen=SET_ASIDE)  # rows that are yet to be stored

    def step(self, then: Callable[[], object] = lambda: None) -> None:
        """`then` may read the learner, and counts as a part of the step."""
        learner = self._learner
        before, job = learner.memory(), learner.job
        try:
            learner.step()
            then()
        except Exception as error:
            if job:  # which the memory owes again
                before.counters.emit(events.JobCancelled(JobKind.SEARCH, Reason.INTERNAL_ERROR))
            if len(learner.counters.switches) < len(
                before.counters.switches
            ):  # that step takes no rows
                self._give_up_switch(before, error)
            else:
                self.set_aside.append(rows := self._in_hand(before))
                self._go_back(_without(before, rows[:, NUMBER]), described(error), len(rows))

    def switch(self) -> None:
        before = self._learner.memory()
        try:
            self._learner.switch()
        except Exception as error:
            self._give_up_switch(before, error)

    def next_job(self) -> None:
        if self._learner.due():
            before = self._learner.memory()
            try:
                self._learner.next_job()
            except Exception as error:
                self._give_up_search(before, error)

    def finish(self, outcome: Outcome) -> None:
        before = self._learner.memory()
        try:
            self._learner.finish(outcome)
        except Exception as error:
            self._give_up_search(before, error)

    def _give_up_search(self, before: Memory, error: Exception) -> None:
        """The same rows would fail again, so the next search waits for more."""
        before.schedule.started()
        before.counters.emit(events.JobFailed(JobKind.SEARCH, described(error), retry=False))
        self._go_back(before, described(error), 0)

    def _give_up_switch(self, before: Memory, error: Exception) -> None:
        name = before.counters.next_switch().name
        self._go_back(before, f"{described(error)}; the switch to {name} is cancelled", 0)

    def _go_back(self, memory: Memory, reason: str, rows: int) -> None:
        memory.counters.dropped["internal_error"] += rows
        memory.counters.emit(*memory.unfinished, events.InternalError(reason, rows))
        self._learner.restore(memory)

    def _in_hand(self, memory: Memory) -> Array:
        """The rows that the next step works on, with their measured channels alone."""
        (held, *ready), measured = memory.unjudged, self._learner.layout.without_derived
        if ready:
            return measured(np.vstack([held, np.vstack(ready)[:STEP]]))
        recent, done, _ = memory.stream or (memory.screen.rows, len(memory.screen.rows), None)
        inbox = np.vstack([memory.screen.rows[:0], *memory.inbox])[:STEP]
        return np.vstack([measured(held), recent[done:], memory.screen.rows, inbox])


def described(error: Exception) -> str:
    """Its type, its text and the package's line that it came from, for a bug report."""
    frames = traceback.extract_tb(error.__traceback__)
    *_, last = frames[0], *(frame for frame in frames if "evokm_node" in frame.filename)
    return (
        f"{type(error).__name__}: {str(error)[:200]}, at {Path(last.filename).name}:{last.lineno}"
    )


def _without(memory: Memory, numbers: Array) -> Memory:
    def others(rows: Array) -> Array:
        return ~np.isin(rows[:, NUMBER], numbers)

    screen, stream = memory.screen, memory.stream
    kept = others(screen.rows)
    return dataclasses.replace(
        memory,
        unjudged=tuple(rows[others(rows)] for rows in memory.unjudged),
        stream=stream if stream and others(stream[0][stream[1] :]).all() else None,
        screen=dataclasses.replace(screen, rows=screen.rows[kept], marks=screen.marks[kept]),
        inbox=tuple(rows[others(rows)] for rows in memory.inbox),
    )
