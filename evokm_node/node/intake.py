"""Admits training rows: checks limits, counts what it rejects, and gets the rest onto disk."""

from __future__ import annotations

from collections import Counter
from typing import Any

import numpy as np

from evokm_node.arrays import Array
from evokm_node.learning.learner import Learner
from evokm_node.machines.coding import Label
from evokm_node.node.config import MappingConfig
from evokm_node.node.ledger import Ledger, Ticket
from evokm_node.node.requests import labelled, needs_stamps, training_rows
from evokm_ports import PortError
from evokm_ports.wire import Message, show


class Intake:
    def __init__(self, config: MappingConfig, learner: Learner, ledger: Ledger) -> None:
        self._learner, self._ledger = learner, ledger
        self._classes = config.tuning.task == "classification"
        self._widths = len(config.inputs), len(config.outputs)
        self._unstamped = needs_stamps(config.layout.pipeline)
        limits = [channel.limits for channel in config.inputs + config.outputs]
        self._limits = None
        if any(limits):
            self._limits = np.array([pair or (-np.inf, np.inf) for pair in limits]).T
        self._beyond = False  # the last row was out of limits

    def train(self, body: Message) -> tuple[Message, bool]:
        """The reply to a `train:i` request, and whether it was a single row."""
        ticket = _ticket(body)
        if counts := self._ledger.receipt(ticket):
            return {"accepted": counts[0], "rejected": counts[1], "duplicate": True}, True
        words = self._words()
        batch = training_rows(body, *self._widths, words)
        if self._unstamped and np.isnan(batch.rows[:, 0]).any():
            raise PortError("bad_request", self._unstamped)
        self._learner.state.words = words or self._learner.state.words
        accepted = self.admit(batch.rows, batch.rejected, ticket)
        reply: Message = {"accepted": accepted, "rejected": batch.rejected.total()}
        if reply["rejected"]:
            reply |= {"reasons": dict(+batch.rejected), "first_flaw": batch.first_flaw}
        return reply, batch.single

    def labels(self, slots: tuple[int, ...], values: list[Any]) -> list[Any]:
        tables = [self._learner.state.words[slot] for slot in slots]
        return labelled(values, tables) if self._classes else values

    def admit(self, rows: Array, rejected: Counter[str], ticket: Ticket | None = None) -> int:
        """Returns how many of the rows (n, 1 + channels) it took, and adds to `rejected`."""
        if self._learner.state.paused:
            rejected["paused"] += len(rows)
            rows = rows[:0]
        if self._limits is not None and len(rows):
            beyond = (rows[:, 1:] < self._limits[0]) | (rows[:, 1:] > self._limits[1])
            bad = beyond.any(1)
            if (bad & ~np.append(self._beyond, bad[:-1])).any():
                layout, places = self._learner.layout, np.flatnonzero(beyond.any(0))
                derived = len(layout.pipeline.sources)  # these lie between inputs and outputs
                channels = (places + derived * (places >= self._widths[0])).tolist()
                self._learner.screen.fault("out_of_limits", channels, rows=int(bad.sum()))
            rejected["out_of_limits"] += int(bad.sum())
            rows, self._beyond = rows[~bad], bool(bad[-1])
        if (len(rows) or ticket) and not self._ledger.accept(rows, ticket, rejected.total()):
            self._ledger.rejected["storage"] += len(rows)
            raise PortError("storage", f"{self._ledger.store.trouble}; the rows were not taken")
        if rejected:
            self._ledger.rejected.update(rejected)
        return len(rows)

    def _words(self) -> list[list[Label]] | None:
        """A copy, so that a refused request leaves no labels behind."""
        return [list(table) for table in self._learner.state.words] if self._classes else None


def _ticket(body: Message) -> Ticket | None:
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
