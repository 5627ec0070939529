"""Lives a life through a mapping, with its admission, journal and commands but no sockets."""

from __future__ import annotations

import contextlib
import hashlib
import pickle
import tempfile
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from evokm_node import EvokmError, Model, PortError, tune
from evokm_node.arrays import Array
from evokm_node.learning.containment import described
from evokm_node.learning.learner import Learner
from evokm_node.learning.retuning import jobs
from evokm_node.learning.rows import NUMBER
from evokm_node.node.config import MappingConfig
from evokm_node.node.service import MappingService
from evokm_node.node.status_text import condition
from evokm_node.node.storage.store import Store
from lives.bodies import TOOL_MASS
from lives.life import Life
from lives.mishaps import COMMANDS, Mishap

TICK = 0.5  # seconds of rows in a request
Order = tuple[float, str, Mishap]


@dataclass
class Transcript:
    """What a user of the mapping could have seen. The arrays have a row for each sample."""

    y: Array  # the answer to each row's exact inputs, from before it was sent
    std: Array
    trusted: Array  # the mapping was `healthy`, and the answer not `novel`
    learned: Array  # the row was among a context's own once its mishap was over
    samples: list[int] = field(default_factory=list)  # the life's row for each accepted one
    models: list[tuple[float, Model]] = field(default_factory=list)  # as served at that time
    wear: list[tuple[float, list[dict[str, Any]]]] = field(default_factory=list)  # of the status
    events: list[dict[str, Any]] = field(default_factory=list)  # `at` is life's time
    rollbacks: list[tuple[float, int]] = field(default_factory=list)  # the time, and the version
    failures: list[tuple[float, str]] = field(default_factory=list)  # exceptions, and lost rows
    twin: Model | None = None  # the last model of the same life without its contacts and faults


def live(life: Life) -> Transcript:
    with tempfile.TemporaryDirectory() as name:
        folder, outcomes = Path(name), {}
        seen = Run(life, folder, "state", outcomes).live()
        if twin := life.unspoilt():
            other = Run(twin, folder, "twin", outcomes).live(watched=False)
            seen.failures += [(at, f"in its twin, {what}") for at, what in other.failures]
            seen.twin = other.models[-1][1] if other.models else None
    return seen


def look_interval(life: Life) -> float:
    """Seconds from one look at the whole model to the next."""
    return {"hour": 20.0, "shift": 5.0}.get(life.kind, 2.0)


class Run:
    """Two runs share their `outcomes`, since they search alike until their rows differ."""

    def __init__(
        self, life: Life, folder: Path, state: str, outcomes: dict[bytes, jobs.Outcome]
    ) -> None:
        self._life, self._state, self._outcomes = life, folder / state, outcomes
        n, joints, settings = len(life.t), len(life.body.low), {}
        if life.body.dynamic:
            settings["derive"] = [*range(joints + 1, 2 * joints + 1)]
        if life.start != "nothing":
            if not (path := folder / "start.evokm").exists():
                t, x, y = life.commissioning()
                tune(x, y, t=t, workers=1, **settings).model.save(path)
            settings["model"] = path
        sizes = {"inputs": life.inputs, "outputs": life.exact.shape[1]}
        self._config = MappingConfig(**sizes, **settings, tuning={"workers": 1})
        self.seen = Transcript(*np.full((2, *life.exact.shape), np.nan), *np.zeros((2, n), bool))
        self._now, self._job, self._job_ends = 0.0, None, 0.0
        self._fuse: int | None = None  # the steps into the next request at which it is killed

    def live(self, watched: bool = True) -> Transcript:
        """Unless it is `watched`, only its last model is taken."""
        try:
            self._open()
            self._live(watched)
            self._look()
        except Exception as error:
            self.seen.failures.append((self._now, described(error)))
        self._store.close()
        return self.seen

    def _live(self, watched: bool) -> None:
        life, orders = self._life, self._orders()
        ticks = np.arange(0, life.t[-1], TICK).tolist()
        starts = sorted({*ticks, *(at for at, *_ in orders if at < life.t[-1])})
        for self._now, end in zip(starts, [*starts[1:], np.inf], strict=True):
            if not self._now % look_interval(life):
                self._store.sync()  # which deletes old segments
                if watched:
                    self._look()
            for order in (order for order in orders if order[0] == self._now):
                refusals = (EvokmError, PortError) * (order[1] != "restart")  # are by the book too
                with contextlib.suppress(*refusals):
                    self._obey(*order[1:])
                self._work()
            if (rows := life.during(self._now, end)).stop > rows.start:
                if watched:
                    self._ask(rows)
                self._now = life.t[rows.stop - 1]
                self._train(rows)

    def _orders(self) -> list[Order]:
        orders, undo = [], {"pin": "unpin", "pause": "resume"}
        for mishap in self._life.mishaps:
            if mishap.kind == "named tool":  # half of the words come just before the pick
                early = 0.3 * (_lot(mishap) % 2)
                orders += [(mishap.start - early, "pick", mishap), (mishap.end, "place", mishap)]
            elif mishap.kind in (*COMMANDS, "kill"):
                orders.append((mishap.start, mishap.kind, mishap))
                orders += [(mishap.end, undo[mishap.kind], mishap)] if mishap.kind in undo else []
        return orders

    def _obey(self, verb: str, mishap: Mishap) -> None:
        service, empty = self._service, f"empty at {mishap.start:.0f}"
        if verb in ("pin", "unpin"):
            service.command(lambda learner: learner.pin(verb == "pin"))
        elif verb in ("pause", "resume"):
            service.command(lambda learner: learner.pause(verb == "pause"))
        elif verb == "retrain":
            service.command(Learner.retrain)
        elif verb == "reload" and (model := self._model):
            service.command(lambda learner: learner.adopt(model, "loaded"))
        elif verb == "rollback":
            self.seen.rollbacks.append((self._now, service.rollback()))
        elif verb == "pick":
            status = service.status()
            service.command(lambda learner: learner.name(status["context"], empty))
            weighed = self._life.sensors.newton_metres and status["payload"]
            mass = TOOL_MASS * mishap.defect.size if weighed else None
            service.enter(f"full at {mishap.start:.0f}", mass=mass)
        elif verb == "place":
            service.enter(empty)
        elif verb == "kill":
            self._fuse = _lot(mishap) % 4
        elif verb == "restart":
            service.close()
            self._reopen()

    def _open(self) -> None:
        self._store = Store(self._state)
        self._service = MappingService("life", self._config, self._store)
        if lost := len(self.seen.samples) - self._service.status()["accepted"]:
            self.seen.failures.append((self._now, f"a start lost {lost} rows"))
        self._work()

    def _reopen(self) -> None:
        self._store.close()
        self._open()

    def _ask(self, rows: slice) -> None:
        if self._model:
            y, std, novel = self._model.answer(self._life.sensors.query(self._life.states[rows]))
            status = self._service.status() | {"version": self._model.version}
            self.seen.y[rows], self.seen.std[rows] = y, std
            self.seen.trusted[rows] = ~novel & (condition(status) == "healthy")

    def _train(self, rows: slice) -> None:
        life = self._life
        x, y = np.hsplit(life.rows[rows], [life.inputs])
        t = None if life.stamps is None else life.stamps[rows].tolist()
        if self._service.train({"x": x.tolist(), "y": y.tolist(), "t": t})[0]["accepted"]:
            finite = np.isfinite(life.rows[rows]).all(1)
            self.seen.samples += (rows.start + np.flatnonzero(finite)).tolist()
        if self._fuse is not None:
            for _ in range(self._fuse):
                self._service.step()
                self._listen()
            self._fuse = None
            self._reopen()
        self._work()

    def _listen(self) -> None:
        effects = self._service.effects()
        self._model = effects.model
        self.seen.events += [message | {"at": self._now} for message in effects.messages]
        if effects.job is not self._job:
            self._job, self._job_ends = effects.job, self._now + self._life.search_seconds

    def _work(self) -> None:
        while True:
            self._listen()
            if self._service.pending:
                self._service.step()
            elif self._job and self._now >= self._job_ends:
                self._search(self._job)
            else:
                return

    def _search(self, job: jobs.Job) -> None:
        weights = [head.machine.weights for head in job.champion.heads] if job.champion else []
        key = hashlib.sha256(
            pickle.dumps([job.tuning.seed, *map(bytes, [job.problem.blocks.rows, *weights])])
        )
        try:
            outcome = self._outcomes.get(key.digest()) or jobs.run(job)
        except Exception as error:
            if not isinstance(error, EvokmError):  # which a search may end with
                self.seen.failures.append((self._now, described(error)))
            self._service.fail(str(error), retry=False)
        else:
            self._outcomes[key.digest()] = outcome
            self._service.finish(outcome)

    def _look(self) -> None:
        life = self._life
        if self._model:
            self.seen.models.append((self._now, self._model))
        self.seen.wear.append((self._now, self._service.status()["wear"]))
        known = self._service.read(lambda learner: learner.knowledge)
        contexts = known.contexts if known.model else ()
        numbers = [known.archive.of(own.number).measured[:, NUMBER] for own in contexts]
        rows = np.array(self.seen.samples, int)[np.concatenate([[], *numbers]).astype(int)]
        # A mishap's rows may be kept until it is clear what they were.
        ends = [0 if mishap.kind == "outliers" else mishap.end for mishap in life.mishaps]
        ends = [life.heard(end) for end in ends]
        over = np.maximum(life.t, np.array([*ends, 0])[life.spoilt]) + 3 < self._now
        self.seen.learned[rows[over[rows]]] = True


def _lot(mishap: Mishap) -> int:
    """A random number that is the same in a life and its twin."""
    return int(1e6 * mishap.start)
