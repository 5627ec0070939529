"""Enters each of the learner's events in the history once, however often its rows are replayed.

The journal keeps the events with a mark of how far the learner had got. A restart takes the learner
to each mark again, and passes over what it says on the way.
"""

from __future__ import annotations

from collections import Counter

from evokm_node.files.archive import Record
from evokm_node.learning import events
from evokm_node.learning.containment import Containment
from evokm_node.learning.events import Event
from evokm_node.learning.learner import Learner
from evokm_node.learning.prequential import Residuals
from evokm_node.node.storage.history import History
from evokm_ports.wire import Message

Told = tuple[Event, Message]
_TURNING = (events.Refused, events.Reset, events.Drift, events.ContextStarted, events.InternalError)
_JOBS = (events.JobStarted, events.JobCancelled)


def needs_checkpoint(event: Event) -> bool:
    """Whether it changes what lasts, in a way that a replay might not find again."""
    return isinstance(event, _TURNING) or getattr(event, "reason", None) is events.Trouble.FROZEN


class Chronicle:
    def __init__(self, learner: Learner, contained: Containment, history: History) -> None:
        self._learner, self._contained, self._history = learner, contained, history
        self.told: list[Told] = []  # in the history, and yet to be published
        self.residuals: list[Residuals] = []
        self._replayed: list[tuple[int, Event]] = []
        self._reached = 0  # the row up to which the history has every event
        self._owed: Counter[str] = Counter()  # to the learner's counters
        self._contacts: dict[str, int] = {}  # the rows at which the last one began and ended

    def hear(self) -> list[Told]:
        """Enters what the learner has said since the last call."""
        news, residuals = self._learner.take_news()
        self.residuals += residuals
        return self._enter(news)

    def take(self) -> tuple[list[Told], list[Residuals]]:
        taken, self.told, self.residuals = (self.told, self.residuals), [], []
        return taken

    def mark(self) -> list[int]:
        return [self._learner.accepted, self._learner.pending]

    def replay(self, record: Record) -> None:
        """Takes the learner to the record's mark, and enters its events as they were."""
        learner, (accepted, pending) = self._learner, record["mark"]
        self._contained.next_job()  # which then has the rows that it had before
        while learner.pending > pending:
            self._contained.step()
            self._contained.next_job()
        self._replayed += learner.take_news()[0]
        self._reached = max(self._reached, accepted - pending)
        for message in record.get("events", ()):
            self._history.enter(message)
            self._reached = max(self._reached, message["row"])
            self._owed.update(_counted(message))

    def end_replay(self) -> None:
        """A replay scores rows not quite as the first run did. Where they differ, that counts."""
        lasting, news = self._lasting(), []
        for row, event in self._replayed:
            beyond = row > self._reached and not isinstance(event, _JOBS)
            if beyond or needs_checkpoint(event) or any(event is own for own in lasting):
                news.append((row, event))
            else:
                self._owed.subtract(_counted(event.message()))
        self._count(self._owed)
        self._replayed, self._owed = [], Counter()
        for message in self._history.events:
            if message["event"] in (events.Contact.kind, events.ContactEnded.kind):
                self._contacts["contact"] = self._contacts[message["event"]] = message["row"]
        self._enter(news)

    def _lasting(self) -> list[Event]:
        """The beginnings of the job that the replay has left running, and of such a contact."""
        jobs = [event for _, event in self._replayed if isinstance(event, events.JobStarted)]
        passed = (event for row, event in self._replayed if row <= self._reached)
        contacts = [event for event in passed if isinstance(event, events.Contact)]
        unended = [event for event in contacts[-1:] if not isinstance(event, events.ContactEnded)]
        return [*(jobs[-1:] if self._learner.job else ()), *unended]

    def _repeats(self, event: Event) -> bool:
        """A slight contact may be found to begin or end some rows later than before the restart."""
        return isinstance(event, events.Contact) and event.onset < self._contacts.get(event.kind, 0)

    def _count(self, changes: Counter[str]) -> None:
        self._learner.counters.faults += changes["faults"]
        self._learner.counters.contacts += changes["contacts"]

    def _enter(self, news: list[tuple[int, Event]]) -> list[Told]:
        for event in (event for _, event in news if self._repeats(event)):
            self._count(Counter(dict.fromkeys(_counted(event.message()), -1)))
        news = [(row, event) for row, event in news if not self._repeats(event)]
        history = self._history
        told = [(event, history.stamped(event.message() | {"row": row})) for row, event in news]
        for _, message in told:
            history.enter(message)
        self.told += told
        return told


def _counted(message: Message) -> list[str]:
    """The status's counters that this event adds one to."""
    if message["event"] == "contact_ended" and not message["learned"]:
        return ["contacts"]
    return ["faults"] if message["event"] == "fault" else []
