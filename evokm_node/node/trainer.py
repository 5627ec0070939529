"""A mapping that learns: joins its Learner to the ports, the workers and the disk."""

from __future__ import annotations

import time
from collections import Counter
from collections.abc import Iterator

from evokm_node.arrays import Array
from evokm_node.learning.jobs import Outcome
from evokm_node.learning.learner import STEP, Learner
from evokm_node.machines import model_file
from evokm_node.node.config import MappingConfig
from evokm_node.node.intake import Intake
from evokm_node.node.ledger import Ledger
from evokm_node.node.mapping import Mapping
from evokm_node.node.requests import refusing
from evokm_node.node.sensors import Sensors
from evokm_node.node.store import Store
from evokm_node.node.waiters import Waiters
from evokm_node.node.workers import Ticket, Workers
from evokm_ports import Network, Request
from evokm_ports.wire import Message

# Single rows wait to be learned together, since a step costs nearly the same for one row as for
# fifty. The more mappings share the serving thread, the longer they wait.
GATHER_SECONDS, GATHER_SECONDS_EACH = 0.15, 0.01
RETRIES = 6  # of a job whose worker died, after 0.5 s, 1 s, 2 s…
_SAVED = ("promoted", "refused", "reset")  # events that are on disk before anyone hears of them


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
    ) -> None:
        self.learner = Learner(config.layout, config.learning, config.tuning)
        self.ledger = Ledger(store, self.learner)
        damage = self.ledger.restore()
        super().__init__(network, name, prefix, config, self.ledger.history)
        self._workers, self._loop = workers, network.loop
        self._intake = Intake(config, self.learner, self.ledger)
        self._port = network.input(f"{prefix}/train:i", self._train)
        network.input(f"{prefix}/retrain:i", self.retrain)
        self._sensors = Sensors(
            network, prefix, config, self._paired, self.announce, self._intake.labels
        )
        self._waiters = Waiters()
        self._replies: list[tuple[Request, Message]] = []  # sent once their rows are learned
        self._ticket: Ticket | None = None
        self._progress: Message = {}
        self._pumping = self._gathering = False
        self._patience = min(GATHER_SECONDS + GATHER_SECONDS_EACH * (mappings - 1), 1.0)
        self._failures, self._not_before = 0, 0.0
        self._trouble: str | None = None
        self.learner.events[:0] = damage
        if config.model and not self.learner.state.last_version:
            self.learner.adopt(model_file.load(config.model), "starting model")
        self.act()

    # Rows

    def _train(self, request: Request) -> Message | None:
        try:
            reply, single = self._intake.train(request.body)
        finally:
            self._report_storage()
        if single:
            self._gather()
            return reply
        request.defer()
        self._replies.append((request, reply))
        self._port.pause(True)  # senders wait in their own queues, and our memory stays bounded
        self._pump()
        return None

    def _paired(self, rows: Array) -> None:
        self._intake.admit(rows, Counter())
        self._gather()

    def _gather(self) -> None:
        if self.learner.pending >= STEP:
            self._pump()
        elif not self._gathering:
            self._gathering = True
            self._loop.later(self._patience, self._gathered)

    def _gathered(self) -> None:
        self._gathering = False
        self._pump()

    def _pump(self) -> None:
        if not self._pumping:
            self._pumping = True
            self._loop.spawn(self._steps())

    def _steps(self) -> Iterator[None]:
        """Learn the waiting rows a few at a time, with predictions served in between."""
        try:
            while True:
                self._step()
                if not self.learner.pending:
                    break
                yield
        finally:
            self._pumping = False
            replies, self._replies = self._replies, []
            for request, reply in replies:
                request.reply(reply)
            self._port.pause(False)

    def _step(self) -> None:
        if self.learner.pending:
            self.learner.step()
        self.act()

    # Effects

    def act(self, save: bool = False) -> None:
        """Carry out what the learner has decided."""
        learner, ledger = self.learner, self.ledger
        if self._ticket and self._ticket.job is not learner.job:
            self._workers.cancel(self._ticket)
            self._ticket = None
        ready = ledger.store.trouble is None and time.monotonic() >= self._not_before
        if ready and (job := learner.next_job()):
            self._ticket = Ticket(job, self._on_progress, self._on_outcome, self._on_failure)
            self._progress = {"job": job.kind, "evaluations": 0, "budget": None, "error": None}
            self._workers.submit(self._ticket)
        events, learner.events = [self.note(event) for event in learner.events], []
        if save or ledger.long or any(event["event"] in _SAVED for event in events):
            ledger.checkpoint()
            self._report_storage()
        if learner.serving is None or learner.serving.version <= ledger.saved_version:
            self.serve(learner.serving)
        for event in events:
            self.publish(event)
            self._waiters.hear(event, self.model.version if self.model else 0)
        if self._waiters and (ledger.store.trouble or not learner.busy):
            self._waiters.fail(ledger.store.trouble or "the search was cancelled or has no rows")
        if learner.pending >= STEP or (learner.pending and not self._gathering):
            self._pump()

    def _on_progress(self, evaluations: int, budget: int, error: float) -> None:
        self._progress |= {"evaluations": evaluations, "budget": budget, "error": error}
        self.announce("progress", **self._progress)

    def _on_outcome(self, outcome: Outcome) -> None:
        assert self._ticket is not None
        if self._ticket.job.kind == "search":
            self._waiters.finished()
        self._ticket, self._failures = None, 0
        self.learner.finish(outcome)
        self.act()

    def _on_failure(self, cause: str, worker_fault: bool) -> None:
        self._ticket, self._failures = None, (self._failures + 1) * worker_fault
        self.learner.fail(cause, retry=0 < self._failures <= RETRIES)
        if worker_fault:
            delay = 0.25 * 2 ** min(self._failures, RETRIES)
            self._not_before = time.monotonic() + delay
            self._loop.later(delay, self.act)
        self.act()

    def _report_storage(self) -> None:
        trouble = self.ledger.store.trouble
        if trouble and not self._trouble:
            self.announce("storage_failed", reason=trouble)
        elif self._trouble and not trouble:
            self.announce("storage_restored")
        self._trouble = trouble

    def tick(self) -> None:
        super().tick()
        self._sensors.tick()
        self._report_storage()
        if self._trouble:
            self.act(save=True)

    def close(self) -> None:
        self._waiters.fail("the node is stopping")

    # Requests

    def retrain(self, request: Request) -> Message | None:
        with refusing("bad_request"):
            self.learner.retrain()
        if request.body.get("wait"):
            self._waiters.add(request)
        self.act()
        return {}

    def status(self) -> Message:
        if not self._pumping:
            self._step()
        learner, state = self.learner, self.learner.state
        return super().status() | {
            "accepted": state.accepted,
            "busy": learner.busy,
            "drifts": state.drifts,
            "retunes": state.retunes,
            "faults": state.faults,
            "rows": len(learner.window),
            "rejected": dict(+self.ledger.rejected),
            "dropped": dict(+state.dropped),
            "frozen": [learner.layout.channels[index].name for index in state.frozen],
            "paused": state.paused,
            "pinned": learner.pinned,
            "search": self._progress if self._ticket else None,
            "storage": self.ledger.store.trouble,
            "pairing": self._sensors.status(),
            **learner.scorecard.errors(),
        }
