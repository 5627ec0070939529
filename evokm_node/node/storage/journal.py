"""Keeps one learner durable: what is written when, and how it all comes back."""

from __future__ import annotations

import time
from collections import Counter, OrderedDict
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from evokm_node.arrays import Array
from evokm_node.errors import EvokmError, NumericalError
from evokm_node.files import archive
from evokm_node.files.archive import DamagedError, Record
from evokm_node.learning.containment import SET_ASIDE, Containment, described
from evokm_node.learning.learner import Learner
from evokm_node.learning.rows import NUMBER, TIME, Layout
from evokm_node.learning.settings import Learning
from evokm_node.machines import model_file
from evokm_node.machines.coding import Channel
from evokm_node.machines.model import Model
from evokm_node.node.storage import rejections, schema
from evokm_node.node.storage.chronicle import Chronicle, needs_checkpoint
from evokm_node.node.storage.history import History
from evokm_node.node.storage.parts import Shelf
from evokm_node.node.storage.recovery import Recovered, recover
from evokm_node.node.storage.store import Store
from evokm_node.node.storage.undo import undone_on_error
from evokm_node.tuning.settings import Tuning
from evokm_ports import PortError
from evokm_ports.wire import Message

MAX_SAVED = 20
CLIENTS, RECEIPTS = 256, 128  # whose requests are remembered, and how many of each
SEGMENT_ROWS = 20_000  # bounds the replay at a restart
_FRAMING = 40  # the fewest bytes that a record takes beside its rows
RequestId = tuple[str | int, int]  # a request's `client` and `seq`


class Journal:
    def __init__(self, store: Store, learner: Learner, history: History) -> None:
        self._store, self._learner, self.history = store, learner, history
        self.contained, self._shelf = Containment(learner), Shelf(store)
        self.chronicle = Chronicle(learner, self.contained, history)
        self.rejected: Counter[str] = Counter()
        self.saved_version = 0  # a later one must not serve, or a kill could reuse its number
        self.heard = 0.0  # when the newest row came, on the computer's clock
        self.damage: list[Message] = []  # events that are yet to be told
        self._receipts: OrderedDict[str | int, dict[int, list[int]]] = OrderedDict()
        self._segment_rows = 0
        self._known_labels = learner.labels
        self._marked: list[int] = []  # how far the files say that the learner has got
        history.on_note = lambda event: self._append({"kind": "event", "event": event})

    def restore(self) -> None:
        """Bring the learner back."""
        found, learner = self.open(), self._learner
        lost = self.load(found, replay=found.checkpoint is not None)
        for path, why in found.damaged.items():
            self._report(path, why, lost, found.lost.contexts.get(path.name))
            lost = 0
            if path.suffix == ".part":  # or the next checkpoint would take it for written
                self._store.set_aside(path)
        intact = [number for number in self.versions() if self._intact(self._model_path(number))]
        if found.checkpoint is None and found.damaged:
            self._adopt_newest(intact)
        while learner.pending and not (learner.job or learner.due()):  # a job gets its rows first
            self.contained.step()
        self._store.remove_drafts()
        if self.checkpoint():
            for path in found.damaged:
                self._store.set_aside(path)
            self._store.sync()

    def open(self) -> Recovered:
        """Give the learner the newest checkpoint that it can take."""
        learner, unusable = self._learner, dict[Path, str]()
        while checkpoint := (found := recover(self._store, unusable)).checkpoint:
            self._check(schema.to_layout(checkpoint["layout"]))
            blank, told = learner.memory(), checkpoint["history"]
            try:
                learner.restore(schema.to_memory(checkpoint["learner"], learner.layout, told))
                break
            except Exception as error:
                # A plug-in kernel that is not installed, say, leaves the state itself sound.
                elsewhere = isinstance(error, EvokmError | ImportError | MemoryError)
                if elsewhere and not isinstance(error, DamagedError | NumericalError):
                    raise
                unusable[found.segment] = f"its checkpoint does not load: {described(error)}"
            learner.restore(blank)
        return found

    def load(self, found: Recovered, replay: bool = False) -> int:
        """Give the learner the rows after the checkpoint. Returns how many are lost.

        With `replay`, it also deals with those rows as far as it had before.
        """
        learner, lost = self._learner, found.lost.rows
        if checkpoint := found.checkpoint:
            self.history.restore(checkpoint)
            points = self.history.points  # earlier releases noted only these times
            self.heard = checkpoint.get("heard", points[-1][1] if points else 0.0)
            self.rejected.update(checkpoint["rejected"])
            for client, receipts in checkpoint["receipts"]:
                self._receipts[client] = {int(seq): rest for seq, *rest in receipts}
        learner.resume_from(version=found.last_version)
        if learner.serving and not learner.versions.promoted:
            self.saved_version = learner.serving.version
        width = 1 + len(learner.layout.measured + learner.layout.outputs)
        for record in [*filter(None, [checkpoint]), *found.journal]:
            if record["kind"] == "error":
                self.history.add_point(record["point"])
            elif record["kind"] == "event":
                self.history.enter(record["event"])
            elif record["kind"] == "rows" and record["rows"].shape[1] == width:
                lost += max(0, record["first"] - learner.accepted)
                learner.resume_from(accepted=record["first"], labels=record.get("words", ()))
                self._apply(record)
            elif replay and "mark" in record:
                self.chronicle.replay(record)
        self.chronicle.end_replay()
        return lost + max(0, found.lost_tail - _FRAMING) // (8 * width)

    def note_error(self, row: int, nmse: float) -> None:
        self.history.add_point(point := [row, time.time(), nmse])
        self._store.append({"kind": "error", "point": point})

    def receipt(self, request: RequestId | None) -> list[int] | None:
        """How many rows were accepted and rejected, if this request has been seen."""
        return self._receipts.get(request[0], {}).get(request[1]) if request else None

    def accept(
        self,
        rows: Array,
        request: RequestId | None = None,
        rejected: Counter[str] | None = None,
        bad: rejections.Bad | None = None,
    ) -> bool:
        """Write rows (n, 1 + channels), then pass them on. False if the disk refuses.

        What was rejected beside them is in the same record, so that a retry counts it once too.
        """
        labels, rejected = self._learner.labels, +(rejected or Counter())
        record: Record = {"kind": "rows", "first": self._learner.accepted, "rows": rows}
        if len(rows):
            record["heard"] = time.time()
        if request:
            record["receipt"] = [*request, rejected.total()]
        if labels != self._known_labels:
            record["words"] = self._known_labels = labels
        if rejected:
            record["rejected"] = rejected
        if bad:
            record["bad"] = rejections.to_record(bad)
        if not self._append(record, max(1, len(rows))):
            return False
        self._apply(record)
        if bad:  # so that the fault is dated now, and is on disk with the reply
            self.note_news()
        return True

    def note_news(self) -> None:
        """Enters the learner's events in the history, and writes them before anyone hears them."""
        told, mark = self.chronicle.hear(), self.chronicle.mark()
        long = self._segment_rows >= SEGMENT_ROWS and not self.trouble
        if long or any(needs_checkpoint(event) for event, _ in told):
            self.checkpoint()
        elif told or mark != self._marked:
            record = {"kind": "told", "mark": mark, "events": [message for _, message in told]}
            self._append(record, len(told))
            self._marked = mark

    @contextmanager
    def command(self) -> Iterator[None]:
        """What the block does to the learner and the files is on disk after it, or is undone."""
        changing = self._learner, self.chronicle.told, self.chronicle.residuals
        with undone_on_error(changing), self.history.undone_on_error(), self._store.together():
            yield
            if not self.checkpoint():
                raise self.refusal()

    def refusal(self) -> PortError:
        return PortError("storage", f"{self.trouble}; nothing was changed")

    def checkpoint(self) -> bool:
        """Returns whether it is on disk."""
        learner, files = self._learner, {}
        self.chronicle.hear()
        if (promoted := learner.versions.promoted) and promoted.version > self.saved_version:
            files[self._store.model_name(promoted.version)] = model_file.encode(promoted)
        for rows in filter(len, self.contained.set_aside):
            lines = (",".join(map(repr, row)) + "\n" for row in rows[:, TIME:].tolist())
            files[f"set-aside/{rows[0, NUMBER]:012.0f}.csv"] = "".join(lines).encode()
        record = {
            "layout": schema.from_layout(learner.layout),
            **self.history.record(),
            "mark": (mark := self.chronicle.mark()),
            "heard": self.heard,
            "rejected": self.rejected,
            "receipts": [
                [client, [[seq, *counts] for seq, counts in receipts.items()]]
                for client, receipts in self._receipts.items()
            ],
        }

        def make() -> tuple[Record, set[str]]:
            memory, parts = self._shelf.shelve(schema.from_memory(learner.memory()))
            return record | {"learner": memory}, parts

        kept = frozenset(learner.kept_versions)
        if not self._store.checkpoint(make, learner.last_version, files, kept):
            return False
        self.contained.set_aside.clear()
        for old in sorted(self._store.path.glob("set-aside/*.csv"))[:-SET_ASIDE]:
            with suppress(OSError):
                old.unlink()
        self.saved_version, self._segment_rows = learner.last_version, 0
        self._known_labels, self._marked = learner.labels, mark
        return True

    @property
    def trouble(self) -> str | None:
        """Why the disk cannot be written to, if it cannot."""
        return self._store.trouble

    def versions(self) -> list[int]:
        return self._store.versions()

    def saved_model(self, name: str) -> Model:
        if not (path := self._store.path / "saved" / f"{name}.evokm").exists():
            raise PortError("not_found", f"no model is saved as {name}")
        if not self._intact(path):
            raise PortError("not_found", f"the model saved as {name} is damaged, and is set aside")
        return Model.load(path)

    def save_model(self, name: str, data: bytes) -> None:
        if len({name, *(path.stem for path in self._store.path.glob("saved/*.evokm"))}) > MAX_SAVED:
            raise PortError("too_large", f"{MAX_SAVED} models are saved already: reuse a name")
        if not self._store.put(f"saved/{name}.evokm", data):
            raise self.refusal()

    def version(self, number: int) -> Model | None:
        """None if its file is damaged, which is then set aside and reported."""
        path = self._model_path(number)
        return Model.load(path) if self._intact(path) else None

    def _model_path(self, number: int) -> Path:
        return self._store.path / self._store.model_name(number)

    def _intact(self, path: Path) -> bool:
        try:
            archive.decode(archive.read(path))
        except DamagedError as error:
            self._report(path, str(error), 0)
            self._store.set_aside(path)
            return False
        return True

    def _report(self, path: Path, reason: str, rows: int, context: str | None = None) -> None:
        cost = "that model is lost" if path.suffix == ".evokm" else f"{rows} rows are lost"
        cost = f"context {context} is lost" if context else cost
        figures = {"file": path.name, "reason": reason, "lost_rows": rows, "cost": cost}
        self.damage.append({"event": "damaged", **figures})

    def _append(self, record: Record, rows: int = 1) -> bool:
        """It counts as this many rows towards the segment's end."""
        self._segment_rows += rows
        return self._store.append(record)

    def _apply(self, record: Record) -> None:
        rows, self.heard = record["rows"], record.get("heard", self.heard)
        self.rejected.update(record.get("rejected", {}))
        rejections.tell(self._learner, record.get("bad", {}))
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

    def _adopt_newest(self, versions: list[int]) -> None:
        for number in reversed(versions):
            try:
                model = Model.load(self._model_path(number))
                self._learner.adopt(model, f"recovered from version {number}")
                return
            except Exception as error:
                self._report(self._model_path(number), str(error), 0)
                self._store.set_aside(self._model_path(number))

    def _check(self, stored: Layout) -> None:
        layout = self._learner.layout
        if _channels(stored) != _channels(layout):
            raise EvokmError(
                f"the state in {self._store.path} is for {_spell(stored)}, but the configuration "
                f"has {_spell(self._learner.layout)}. Put the configuration back, or move that "
                "folder away to start afresh; `evokm export --state` gets its rows and model out."
            )


def read_state(folder: Path) -> Learner:
    """One mapping's stored state, whatever the configuration now says. Changes nothing."""
    store = Store(folder)
    found = recover(store, {})
    if found.checkpoint is None:
        raise EvokmError(f"{folder} holds no mapping's state; name one such as state/reaching")
    learner = Learner(schema.to_layout(found.checkpoint["layout"]), Learning(), Tuning())
    journal = Journal(store, learner, History(""))
    journal.load(journal.open())
    return learner


def _channels(layout: Layout) -> tuple[object, ...]:
    return layout.inputs, layout.outputs, layout.servo


def _spell(layout: Layout) -> str:
    def side(channels: tuple[Channel, ...]) -> str:
        return ", ".join(c.name + (f" (period {c.period:g})" if c.period else "") for c in channels)

    outputs = "servo goals" if layout.servo else "outputs"
    return f"inputs {side(layout.inputs)} and {outputs} {side(layout.outputs)}"
