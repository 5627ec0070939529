"""The ports and the workers of a mapping that learns. Its MappingService makes the decisions."""

from __future__ import annotations

import contextlib
import time
from collections.abc import Callable, Iterator
from functools import partial

from evokm_node.arrays import Array
from evokm_node.body.tool import Tool
from evokm_node.learning.constants import STEP
from evokm_node.learning.containment import described
from evokm_node.learning.learner import Learner
from evokm_node.learning.prequential import Residuals
from evokm_node.learning.retuning.jobs import Job, Outcome
from evokm_node.node.config import ChannelConfig, MappingConfig
from evokm_node.node.ingest.replies import Replies
from evokm_node.node.ingest.requests import is_enabled, refusing
from evokm_node.node.ingest.selector import ChannelSelector
from evokm_node.node.ingest.sensors import Sensors
from evokm_node.node.jobs.supervisor import Assignment, Workers
from evokm_node.node.jobs.waiters import Waiters
from evokm_node.node.mapping import Mapping
from evokm_node.node.service import MappingService, Result
from evokm_node.node.storage.store import Store
from evokm_ports import Network, PortError, Request
from evokm_ports.wire import Message

# Single rows wait to be learned together, since a step costs nearly the same for one row as for
# fifty. The more mappings share the serving thread, the longer they wait.
GATHER_SECONDS, GATHER_SECONDS_EACH = 0.15, 0.01
WATCHED_SECONDS = 0.02  # the most that they wait while somebody reads the residuals
RETRIES = 6  # of a job whose worker died, after 0.5 s, 1 s, 2 s…


class Trainer(Mapping):
    def __init__(
        self,
        network: Network,
        name: str,
        prefix: str,
        config: MappingConfig,
        store: Store,
        workers: Workers,
        mappings: int,
        sync: bool,
    ) -> None:
        service = self.service = MappingService(name, config, store)
        super().__init__(network, name, prefix, config, service.history)
        self._workers, self._loop = workers, network.loop
        self._port = network.input(f"{prefix}/train:i", self._train)
        self._residuals = network.output(f"{prefix}/residual:o")
        network.input(f"{prefix}/retrain:i", self.retrain)
        switch = ChannelSelector([ChannelConfig(name="enabled")], config.enabled_from)
        network.input(f"{prefix}/enabled:i", partial(self._enable, switch))
        self._sensors = Sensors(
            network, prefix, config, self._paired, self._not_finite, self.announce, service.labelled
        )
        self._waiters = Waiters()
        self._replies = Replies(self._port, store, sync, self._act)
        self._assignment: Assignment | None = None
        self._progress: Message = {}
        self._pumping = self._gathering = False
        self._started = time.monotonic()
        self._heard = self._started if service.status()["accepted"] else None
        self._rejecting = False  # whether the last request's rows all were
        self._patience = min(GATHER_SECONDS + GATHER_SECONDS_EACH * (mappings - 1), 1.0)
        self._failures, self._not_before = 0, 0.0
        self._act()
        self.announce("started", last_row_t=service.journal.heard or None)

    # Rows

    def _train(self, request: Request) -> None:
        self._heard, self._rejecting = time.monotonic(), True
        try:
            reply, single = self.service.train(request.body)
        except PortError:
            self._act()  # the disk may have failed
            raise
        self._rejecting = bool(reply["rejected"]) and not reply["accepted"]
        self._replies.owe(request, reply, single)
        self._gather() if single else self._pump()

    def _enable(self, switch: ChannelSelector, request: Request) -> Message:
        if len(values := switch.pick(request)[1]) != 1:
            raise PortError(
                "bad_request", f"data has {len(values)} values: pick one in enabled_from"
            )
        self.service.enable(is_enabled(values[0], "data"))
        return {}

    def _paired(self, rows: Array) -> None:
        self._heard, self._rejecting = time.monotonic(), False
        self.service.admit(rows)
        self._gather()

    def _not_finite(self, channels: list[int]) -> None:
        self._heard = time.monotonic()
        with self.acting():
            self.service.note_not_finite(channels)

    def _gather(self) -> None:
        if self.service.pending >= STEP:
            self._pump()
        elif not self._gathering:
            self._gathering = True
            self._loop.later(
                WATCHED_SECONDS if self._residuals.has_readers else self._patience, self._gathered
            )

    def _gathered(self) -> None:
        self._gathering = False
        self._pump()

    def _pump(self) -> None:
        if not self._pumping:
            self._pumping = True
            self._loop.spawn(self._steps())

    def _steps(self) -> Iterator[None]:
        """Learn the waiting rows a few at a time, with other requests served in between."""
        try:
            while True:
                self.service.step()
                self._act()
                if not self.service.pending:
                    break
                yield
        finally:
            self._pumping = False
            self._replies.learned()

    # Effects

    def _act(self, retry_storage: bool = False) -> None:
        service = self.service
        effects = service.effects(time.monotonic() >= self._not_before, retry_storage)
        self._assign(effects.job)
        self.serve(effects.model, passing=service.pending > 0)
        for residuals in effects.residuals if self._residuals.has_readers else ():
            self._publish_residuals(residuals)
        for message in effects.messages:
            self.publish(message)
        if self._waiters:
            told = (message for message in effects.messages if "row" in message)
            for event, message in zip(effects.events, told, strict=True):
                self._waiters.hear(event, message, self.model.version if self.model else 0)
            if trouble := service.journal.trouble:
                self._waiters.fail(f"the search goes on, but its outcome must wait: {trouble}")
            elif not service.busy:
                self._waiters.fail("the search was cancelled or has no rows")
        if service.pending >= STEP or (service.pending and not self._gathering):
            self._pump()

    def _publish_residuals(self, residuals: Residuals) -> None:
        try:
            tools = Tool.all_of(residuals.model)  # the force is along the axes of this geometry
            axes = {"geometry": tools[0].geometry} if tools else {}
            for message in residuals.messages():
                self._residuals.write(message | axes)
        except Exception as error:  # the events and the rows that wait must not suffer for it
            self.announce("internal_error", reason=described(error), rows=0)

    def _assign(self, job: Job | None) -> None:
        if self._assignment and self._assignment.job is not job:
            self._workers.cancel(self._assignment)
            self._assignment = None
        if job and not self._assignment:
            self._assignment = Assignment(
                job, self._on_progress, self._on_outcome, self._on_failure
            )
            self._progress = {
                "job": "search",
                "evaluations": 0,
                "budget": None,
                "error": None,
            }
            self._workers.submit(self._assignment)

    def _on_progress(self, evaluations: int, budget: int, error: float) -> None:
        self._progress |= {"evaluations": evaluations, "budget": budget, "error": error}
        self.announce("progress", **self._progress)

    def _on_outcome(self, outcome: Outcome) -> None:
        self._waiters.finished()
        self._assignment, self._failures = None, 0
        self.service.finish(outcome)
        self._act()

    def _on_failure(self, cause: str, worker_fault: bool) -> None:
        self._assignment, self._failures = None, (self._failures + 1) * worker_fault
        self.service.fail(cause, retry=0 < self._failures <= RETRIES)
        if worker_fault:
            delay = 0.25 * 2 ** min(self._failures, RETRIES)
            self._not_before = time.monotonic() + delay
            self._loop.later(delay, self._act)
        self._act()

    def tick(self) -> None:
        super().tick()
        self._sensors.tick()
        self.service.tick()
        self._act(retry_storage=True)

    def close(self) -> None:
        self._waiters.fail("the node is stopping")
        self.service.close()

    # Requests

    def retrain(self, request: Request) -> Message | None:
        if wait := request.body.get("wait"):
            self._waiters.require_room()
        with refusing("bad_request"), self.acting():
            self.service.command(Learner.retrain)
            if wait:
                self._waiters.add(request)
        return {}

    def command(self, change: Callable[[Learner], Result], after_rows: bool = False) -> Result:
        """With `after_rows`, the rows that were accepted before it are dealt with first."""
        if after_rows:
            self.catch_up()
        with self.acting():
            return self.service.command(change)

    def catch_up(self) -> None:
        while self.service.pending:
            self.service.step()
            self._act()

    @contextlib.contextmanager
    def acting(self) -> Iterator[None]:
        """For a use of the service. What follows from it is carried out, even if it is refused."""
        try:
            yield
        finally:
            self._act()

    def rows(self) -> Array:
        return self.service.read(Learner.rows)

    def vitals(self) -> Message:
        idle = self._heard and time.monotonic() - self._heard
        sensors = {"pairing": self._sensors.status(), "idle": idle, "rejecting": self._rejecting}
        sensors["unheard"] = self._heard is self._started  # it had rows, but none since it started
        return super().vitals() | self.service.status() | sensors

    def status(self) -> Message:
        search = self._progress if self._assignment else None
        return super().status() | self.vitals() | {"search": search}
