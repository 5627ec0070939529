"""A learning mapping without its sockets: it takes requests and outcomes, and returns effects."""

from __future__ import annotations

import tempfile
import time
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

import numpy as np

from evokm_node.arrays import Array
from evokm_node.body.urdf import read_body
from evokm_node.learning import events
from evokm_node.learning.constants import STEP
from evokm_node.learning.learner import Learner
from evokm_node.learning.prequential import Residuals
from evokm_node.learning.report import mass_notice
from evokm_node.learning.retuning.jobs import Job, Outcome
from evokm_node.machines.model import Model
from evokm_node.node.config import MappingConfig
from evokm_node.node.ingest.admission import Admission
from evokm_node.node.storage.history import History
from evokm_node.node.storage.journal import Journal
from evokm_node.node.storage.store import Store
from evokm_ports import PortError
from evokm_ports.wire import Message

Result = TypeVar("Result")
_URDF, _JOINTS = "robot.urdf", "robot-joints.txt"


@dataclass(frozen=True)
class Effects:
    """What the ports and the workers are to do now."""

    model: Model | None  # to serve
    job: Job | None  # to be running
    messages: list[Message]  # for `events:o`, and in the history already
    events: list[events.Event]  # those of the learner among them
    residuals: list[Residuals]


class MappingService:
    def __init__(self, name: str, config: MappingConfig, store: Store) -> None:
        self._learner, self.history = (
            Learner(config.layout, config.learning, config.tuning),
            History(name),
        )
        self._store, self._config = store, config
        self.journal = Journal(store, self._learner, self.history)
        if (store.path / _JOINTS).exists() and config.ros and config.ros.description:
            joints = (store.path / _JOINTS).read_text() or None  # for a job that the replay starts
            self._learner.use_urdf(str(store.path / _URDF), joints, search=False)
            store.retain(_URDF, _JOINTS)
        self.journal.restore()
        self._noted = self._note_damage()  # and yet to be published
        self._admission = Admission(config, self._learner, self.journal)
        self._model: Model | None = None
        self._trouble: str | None = None
        if config.model and not self._learner.last_version:
            self._learner.adopt(Model.load(config.model), "starting model")

    @property
    def pending(self) -> int:
        return self._learner.pending

    @property
    def busy(self) -> bool:
        return self._learner.busy

    def train(self, body: Message) -> tuple[Message, bool]:
        """The reply to a `train:i` request, and whether it was a single row."""
        return self._admission.train(body)

    def admit(self, rows: Array) -> None:
        self._admission.admit(rows, Counter())

    def enable(self, enabled: bool) -> None:
        self._admission.enabled = enabled

    def note_not_finite(self, channels: list[int]) -> None:
        """A sensor's message, which made no row."""
        count = len(self._config.inputs + self._config.outputs)
        bad = np.isin(np.arange(count), channels)[None]
        self._admission.admit(np.empty((0, 1 + count)), Counter(), None, bad)

    def labelled(self, slots: tuple[int, ...], values: list[Any]) -> list[Any]:
        return self._admission.labelled(slots, values)

    def step(self) -> None:
        if self._learner.pending:
            self.journal.contained.step(then=self._note_error)

    def _note_error(self) -> None:
        noted = self.history.points[-1][0] if self.history.points else 0
        row, step = self._learner.errors.scored, 1 if self._learner.takes_poses else STEP
        if row >= noted + step and (nmse := self._learner.errors.errors()["nmse"]) is not None:
            self.journal.note_error(row, nmse)

    def tick(self) -> None:
        """A robot that sends no rows must get its context too, by the computer's clock."""
        while self._learner.switch_due(self._idle) and not self.journal.trouble:
            self.journal.contained.switch()
            self.journal.checkpoint()

    @property
    def _idle(self) -> float:
        return max(0.0, time.time() - self.journal.heard)

    def finish(self, outcome: Outcome) -> None:
        self.journal.contained.finish(outcome)

    def fail(self, cause: str, retry: bool) -> None:
        self._learner.fail(cause, retry)

    def describe_robot(self, urdf: str, joints: str | None) -> bool:
        """Keeps the URDF for the searches from now on. Returns whether it is a new one."""
        config, path = self._config, self._store.path / _URDF
        joints = config.tuning.urdf_joints or joints
        with tempfile.TemporaryDirectory() as folder:
            (draft := Path(folder, _URDF)).write_text(urdf, "utf-8")
            read_body(str(draft), joints, [c.name for c in config.inputs], config.tuning.joints)
        new = not path.exists() or path.read_bytes() != urdf.encode()
        with self.journal.command():
            for name, text in ((_URDF, urdf), (_JOINTS, joints or "")):
                if not self._store.put(name, text.encode()):
                    raise self.journal.refusal()
            self._learner.use_urdf(str(path), joints, search=new)
        self._store.retain(_URDF, _JOINTS)
        return new

    def enter(self, name: str, t: float | None = None, mass: float | None = None) -> Message:
        """The reply to a `context` command."""
        number = self.command(partial(Learner.enter, name=name, t=t, mass=mass, idle=self._idle))
        notice = None if mass is None else mass_notice(self._learner.knowledge, name, mass)
        reply = {"context": number, "pending": bool(self._learner.counters.switches)}
        return reply | ({"notice": notice} if notice else {})

    def earlier(self, version: int | None = None) -> list[int]:
        """The versions that a rollback may serve, the first choice first."""
        return self._learner.versions.earlier(self.journal.versions(), version)

    def rollback(self, version: int | None = None) -> int:
        """Returns the version that it serves a copy of. It steps past one that is damaged."""
        for number in self.earlier(version):
            if model := self.journal.version(number):
                reason = f"rollback to {number}"
                self.command(partial(Learner.adopt, model=model, reason=reason, origin=number))
                return number
        context = self._learner.status()["context"]
        own = [
            n for n in self.journal.versions() if self._learner.versions.context_of(n) == context
        ]
        raise PortError("not_found", f"this context has no such earlier version; kept are {own}")

    def read(self, question: Callable[[Learner], Result]) -> Result:
        return question(self._learner)

    def command(self, change: Callable[[Learner], Result]) -> Result:
        """It is on disk when this returns. If this raises, it has had no effect."""
        with self.journal.command():
            return change(self._learner)

    def status(self) -> Message:
        journal = self.journal
        return self._learner.status() | {
            "rejected": dict(+journal.rejected),
            "storage": journal.trouble,
        }

    def close(self) -> None:
        """So that the next start has nothing to replay."""
        self.journal.checkpoint()

    def effects(self, start_jobs: bool = True, retry_storage: bool = False) -> Effects:
        learner, journal = self._learner, self.journal
        if retry_storage and journal.trouble:  # first, so that a job that waited for it starts now
            self._noted += self._note_trouble()  # or the retry would hide one that a sync has met
            journal.checkpoint()
        if start_jobs and journal.trouble is None:
            journal.contained.next_job()
        messages, self._noted = self._noted + self._note_damage(), []
        journal.note_news()
        told, residuals = journal.chronicle.take()
        messages += [message for _, message in told]
        messages += self._note_trouble()
        if learner.serving is None or learner.serving.version <= journal.saved_version:
            self._model = learner.serving
        return Effects(self._model, learner.job, messages, [event for event, _ in told], residuals)

    def _note_trouble(self) -> list[Message]:
        before, self._trouble = self._trouble, self.journal.trouble
        if bool(before) == bool(self._trouble):
            return []
        failed: Message = {"event": "storage_failed", "reason": self._trouble}
        return [self.history.note(failed if self._trouble else {"event": "storage_restored"})]

    def _note_damage(self) -> list[Message]:
        damage, self.journal.damage = self.journal.damage, []
        return [*map(self.history.note, damage)]
