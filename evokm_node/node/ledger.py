"""Keeps one learner durable: what is written when, and how it all comes back."""

from __future__ import annotations

from collections import Counter, OrderedDict, deque
from pathlib import Path

from evokm_node.archive import Record
from evokm_node.arrays import Array
from evokm_node.errors import EvokmError
from evokm_node.learning.learner import Event, Learner
from evokm_node.learning.rows import Layout
from evokm_node.learning.settings import Learning
from evokm_node.machines import model_file
from evokm_node.machines.coding import Channel
from evokm_node.machines.model import Model
from evokm_node.node import records
from evokm_node.node.store import Recovered, Store
from evokm_node.tuning.settings import Tuning

HISTORY = 500  # events
CLIENTS, RECEIPTS = 256, 128  # whose requests are remembered, and how many of each
SEGMENT_ROWS = 20_000  # bounds the replay at a restart
Ticket = tuple[str | int, int]  # a request's `client` and `seq`


class Ledger:
    def __init__(self, store: Store, learner: Learner) -> None:
        self.store, self._learner = store, learner
        self.history: deque[Event] = deque(maxlen=HISTORY)
        self.rejected: Counter[str] = Counter()
        self.saved_version = 0  # a later one must not serve, or a kill could reuse its number
        self._receipts: OrderedDict[str | int, dict[int, list[int]]] = OrderedDict()
        self._segment_rows = self._known_words = 0

    def restore(self) -> list[Event]:
        """Bring the learner back, and return what was found damaged."""
        found, learner = self.store.recover(), self._learner
        self.load(found)
        learner.state.last_version = max(learner.state.last_version, found.last_version)
        damaged = dict(found.damaged)
        if found.checkpoint is None and found.damaged:
            self._adopt_newest(damaged)
        while learner.pending and not learner.due():  # a job must see the rows as it did before
            learner.step()
        self.store.remove_drafts()
        self.saved_version = learner.serving.version if learner.serving else 0
        self.checkpoint()
        if self.store.trouble is None:
            self.store.sync()
            for path in damaged:
                self.store.set_aside(path)
        return [
            {"event": "damaged", "file": path.name, "reason": why} for path, why in damaged.items()
        ]

    def load(self, found: Recovered) -> None:
        """Give the learner the checkpoint and the rows after it."""
        learner = self._learner
        if checkpoint := found.checkpoint:
            self._check(records.to_layout(checkpoint["layout"]))
            learner.restore(records.to_snapshot(checkpoint["learner"]))
            self.history.extend(checkpoint["history"])
            self.rejected.update(checkpoint["rejected"])
            for client, receipts in checkpoint["receipts"]:
                self._receipts[client] = {int(seq): rest for seq, *rest in receipts}
        for record in found.journal:
            rows = record["rows"]
            if rows.shape[1] == 1 + len(learner.layout.measured + learner.layout.outputs):
                learner.state.accepted = max(learner.state.accepted, record["first"])
                learner.state.words = record.get("words", learner.state.words)
                self._apply(record)

    def receipt(self, ticket: Ticket | None) -> list[int] | None:
        """How many rows were accepted and rejected, if this request has been seen."""
        return self._receipts.get(ticket[0], {}).get(ticket[1]) if ticket else None

    def accept(self, rows: Array, ticket: Ticket | None = None, rejected: int = 0) -> bool:
        """Write rows (n, 1 + channels), then pass them on. False if the disk refuses."""
        state = self._learner.state
        record: Record = {"kind": "rows", "first": state.accepted, "rows": rows}
        if ticket:
            record["receipt"] = [*ticket, rejected]
        if (words := sum(map(len, state.words))) != self._known_words:
            record["words"], self._known_words = state.words, words
        self.store.append(record)
        if self.store.trouble is None:
            self._apply(record)
            self._segment_rows += max(1, len(rows))
        return self.store.trouble is None

    @property
    def long(self) -> bool:
        return self._segment_rows >= SEGMENT_ROWS

    def checkpoint(self) -> None:
        learner = self._learner
        snapshot = learner.snapshot()
        if (promoted := snapshot.reference) and promoted.version > self.saved_version:
            name = self.store.model_name(promoted.version)
            if not self.store.put(name, model_file.encode(promoted)):
                return
        record = {
            "layout": records.from_layout(learner.layout),
            "learner": records.from_snapshot(snapshot),
            "history": list(self.history),
            "rejected": self.rejected,
            "receipts": [
                [client, [[seq, *counts] for seq, counts in receipts.items()]]
                for client, receipts in self._receipts.items()
            ],
        }
        self.store.checkpoint(record, learner.state.last_version)
        if self.store.trouble is None:
            self.saved_version, self._segment_rows = learner.state.last_version, 0

    def version(self, number: int) -> Model:
        return model_file.load(self.store.path / self.store.model_name(number))

    def _apply(self, record: Record) -> None:
        rows = record["rows"]
        self._learner.add(rows[:, 0], rows[:, 1:])
        if "receipt" in record:
            client, seq, rejected = record["receipt"]
            receipts = self._receipts.setdefault(client, {})
            self._receipts.move_to_end(client)
            receipts[seq] = [len(rows), rejected]
            if len(receipts) > RECEIPTS:
                del receipts[next(iter(receipts))]
            if len(self._receipts) > CLIENTS:
                self._receipts.popitem(last=False)

    def _adopt_newest(self, damaged: dict[Path, str]) -> None:
        for number in reversed(self.store.versions()):
            try:
                self._learner.adopt(self.version(number), f"recovered from version {number}")
                return
            except EvokmError as error:
                damaged[self.store.path / self.store.model_name(number)] = str(error)

    def _check(self, stored: Layout) -> None:
        layout = self._learner.layout
        if (stored.inputs, stored.outputs) != (layout.inputs, layout.outputs):
            raise EvokmError(
                f"the state in {self.store.path} is for {_spell(stored)}, but the configuration "
                f"has {_spell(self._learner.layout)}. Put the configuration back, or move that "
                "folder away to start afresh; `evokm export --state` gets its rows and model out."
            )


def read_state(folder: Path) -> Learner:
    """One mapping's stored state, whatever the configuration now says. Changes nothing."""
    store = Store(folder)
    found = store.recover()
    if found.checkpoint is None:
        raise EvokmError(f"{folder} holds no mapping's state; name one such as state/reaching")
    learner = Learner(records.to_layout(found.checkpoint["layout"]), Learning(), Tuning())
    Ledger(store, learner).load(found)
    return learner


def _spell(layout: Layout) -> str:
    def side(channels: tuple[Channel, ...]) -> str:
        return ", ".join(c.name + (f" (period {c.period:g})" if c.period else "") for c in channels)

    return f"inputs {side(layout.inputs)} and outputs {side(layout.outputs)}"
