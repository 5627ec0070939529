"""A learner's counts, and the events that it has yet to hand over."""

from __future__ import annotations

import math
from collections import Counter
from dataclasses import dataclass, field, replace

from evokm_node.arrays import Array
from evokm_node.learning.events import Drift, Event, Fault, InternalError
from evokm_node.learning.switch import LATENCY, Switch
from evokm_node.machines.coding import Label


@dataclass
class Counters:
    """They outlive a reset, so that no number is given out twice."""

    labels: list[list[Label]]  # each output's text labels; its rows hold indices into them
    last_version: int = 0
    last_context: int = 0
    accepted: int = 0  # and so the next row's number
    seen: int = 0  # the number of the first row that has never been scored
    drifts: int = 0
    contacts: int = 0
    retunes: int = 0
    faults: int = 0
    internal_errors: int = 0
    last_error: tuple[int, str] | None = None  # with `seen` as it was then
    dropped: Counter[str] = field(default_factory=Counter)  # accepted but not learned, by reason
    orphans: list[int] = field(default_factory=list)  # the last versions of forgotten contexts
    paused: bool = False
    pinned: bool = False
    commanded: bool = False  # the robot names its contexts, so no rows go to another
    stamps: tuple[float, ...] = ()  # of the last three rows
    began: float = math.nan  # the earliest stamp at which the serving context may have begun
    switches: tuple[Switch, ...] = ()  # that wait for the rows to reach their stamps
    late: Switch | None = None  # the last one, while rows from before it may still come
    news: list[tuple[int, Event]] = field(default_factory=list)  # each with `seen` as it was then

    def emit(self, *events: Event) -> None:
        for event in events:
            self.news.append((self.seen, event))
            self.faults += isinstance(event, Fault)
            self.drifts += isinstance(event, Drift)
            if isinstance(event, InternalError):
                self.internal_errors += 1
                self.last_error = self.seen, event.reason

    @property
    def newest(self) -> float:
        return self.stamps[-1] if self.stamps else math.nan

    def note_stamps(self, t: Array) -> None:
        """Those of the rows just accepted. Three that are far back show a restarted clock."""
        self.stamps = (*self.stamps, *t[-3:].tolist())[-3:]
        latest = max(self.stamps, default=math.nan) + LATENCY
        if len(t) and not latest >= self.began:
            self.began = float(t.min())
        if self.late and latest < self.late.newest:
            self.late = None
        if self.switches and not latest >= self.switches[-1].newest:  # their time will never come
            self.switches = tuple(replace(own, t=math.nan) for own in self.switches)

    def next_switch(self) -> Switch:
        first, self.switches = self.switches[0], self.switches[1:]
        return first

    def copy(self) -> Counters:
        return replace(self, dropped=self.dropped.copy(), news=self.news.copy())
