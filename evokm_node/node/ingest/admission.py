"""Admits training rows: checks limits, counts what it rejects, and gets the rest onto disk."""

from __future__ import annotations

from collections import Counter
from typing import Any

import numpy as np

from evokm_node.arrays import Array
from evokm_node.learning.events import Trouble
from evokm_node.learning.learner import Learner
from evokm_node.node.config import MappingConfig
from evokm_node.node.ingest.requests import labelled, needs_stamps, training_rows
from evokm_node.node.storage.journal import Journal, RequestId
from evokm_ports import PortError
from evokm_ports.wire import Message, show


class Admission:
    def __init__(self, config: MappingConfig, learner: Learner, journal: Journal) -> None:
        self._learner, self._journal = learner, journal
        self._classes = config.tuning.task == "classification"
        self._widths = len(config.inputs), len(config.outputs)
        self._unstamped = needs_stamps(config.layout.pipeline)
        limits = [channel.limits for channel in config.inputs + config.outputs]
        self.enabled = True  # as the robot has last said on `enabled:i`
        self._limits = np.array([pair or (-np.inf, np.inf) for pair in limits]).T

    def train(self, body: Message) -> tuple[Message, bool]:
        """The reply to a `train:i` request, and whether it was a single row."""
        request = _request_id(body)
        if counts := self._journal.receipt(request):
            return {"accepted": counts[0], "rejected": counts[1], "duplicate": True}, True
        labels = self._learner.labels if self._classes else None  # a refusal leaves none behind
        batch = training_rows(body, *self._widths, labels)
        if self._unstamped and np.isnan(batch.rows[:, 0]).any():
            raise PortError("bad_request", self._unstamped)
        if batch.single and batch.first_flaw:
            self.admit(batch.rows, batch.rejected, None, batch.not_finite)
            raise PortError("bad_request", batch.first_flaw)
        self._learner.resume_from(labels=labels or ())
        accepted = self.admit(batch.rows, batch.rejected, request, batch.not_finite)
        reply: Message = {"accepted": accepted, "rejected": batch.rejected.total()}
        if reply["rejected"]:
            reply |= {"reasons": dict(+batch.rejected), "first_flaw": batch.first_flaw}
        return reply, batch.single

    def labelled(self, slots: tuple[int, ...], values: list[Any]) -> list[Any]:
        """These outputs, with numbers in place of text labels."""
        if not self._classes:
            return values
        labels = self._learner.labels
        numbers: list[Any] = labelled(values, [labels[slot] for slot in slots])
        self._learner.resume_from(labels=labels)
        return numbers

    def admit(
        self,
        rows: Array,
        rejected: Counter[str],
        request: RequestId | None = None,
        not_finite: Array | None = None,
    ) -> int:
        """Returns how many of the rows (n, 1 + channels) it took, and adds to `rejected`.

        `not_finite` marks the readings of these rows and of those that were left out for them.
        """
        if not self.enabled:
            rows, not_finite = np.column_stack([rows[:, 0], np.nan * rows[:, 1:]]), None
        beyond = (rows[:, 1:] < self._limits[0]) | (rows[:, 1:] > self._limits[1])
        found = {
            Trouble.NOT_FINITE: np.zeros_like(beyond) if not_finite is None else not_finite,
            Trouble.OUT_OF_LIMITS: beyond,
        }
        bad = {kind: own for kind, own in found.items() if own.any() or self._learner.faulty(kind)}
        if self._learner.counters.paused:
            rejected["paused"] += len(rows)
            rows = rows[:0]
        elif beyond.any():
            rejected["out_of_limits"] += int(beyond.any(1).sum())
            rows = rows[~beyond.any(1)]
        news = len(rows) or request or rejected.total() or bad
        if news and not self._journal.accept(rows, request, rejected, bad):
            self._journal.rejected["storage"] += len(rows)
            raise PortError("storage", f"{self._journal.trouble}; the rows were not taken")
        return len(rows)


def _request_id(body: Message) -> RequestId | None:
    client, seq = body.get("client"), body.get("seq")
    if client is None or seq is None:
        return None
    client = client.hex() if type(client) is bytes else client
    if type(client) not in (str, int) or len(str(client)) > 255 or type(seq) is not int:
        raise PortError(
            "bad_request",
            f"client must be short text and seq an integer, not {show(client)} and {show(seq)}",
        )
    return client, seq
