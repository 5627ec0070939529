"""What a mapping knows: its archive, its changes and its contexts, and the model of all that."""

from __future__ import annotations

import contextlib
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from evokm_node.arrays import Array, spaced
from evokm_node.errors import EvokmError, NumericalError, check
from evokm_node.features import validity
from evokm_node.learning.archive import INHERITED, Archive, Blocks, Label
from evokm_node.learning.changes import MOVES, STATES, Cause, Change, with_changes, with_readings
from evokm_node.learning.constants import STEP
from evokm_node.learning.diagnosis.noise import Noise
from evokm_node.learning.refit import Refit, RefitProblem
from evokm_node.learning.rows import NUMBER
from evokm_node.machines.coding import Coding
from evokm_node.machines.model import Model
from evokm_node.machines.units import rescaled

FITTED = 3  # other contexts whose rows join the serving one's, and changes that hold in none
LASTING = 16  # the most changes that hold in every context
REVISABLE = 90.0  # seconds after which a change's cause is final
FIT_ROWS, FIT_VALUES = 20_000, 50_000_000  # the most of the serving context in one refit
DRIFTED = 0.01  # of a known weight, by which the model may misjudge it
NO_LOAD = Change(Cause.PAYLOAD, size=0.0, std=0.0)
Changes = frozenset[int]


@dataclass(frozen=True, eq=False)
class Context:
    """A state of the robot, which is a set of changes."""

    number: int
    changes: Changes = frozenset()
    name: str | None = None
    model: Model | None = None  # as it last served, by which a return is recognised
    seconds: float = 0.0  # that the robot had spent in it when it last left
    versions: tuple[int, ...] = ()  # the newest that it has served
    declared_mass: float | None = None  # that the robot last gave with its name


@dataclass
class Knowledge:
    """Its members are replaced and never changed, so a copy is cheap."""

    archive: Archive
    contexts: tuple[Context, ...]  # in the order in which they last served
    changes: dict[int, Change] = field(default_factory=dict)
    model: Model | None = None  # the last refit's, with the rows since learned recursively
    noise: Noise = field(default_factory=lambda: Noise.of(1))
    clock: float = 0.0
    entered: float = 0.0  # when the serving context was
    room: Callable[[int], int] = lambda heads: 0  # the centres that each of so many may have
    codings: tuple[Coding, Coding] | None = None  # the model's, before any change
    moves: tuple[Change, ...] = ()  # that the model's kinematic chain has
    earlier: Context | None = None  # the serving one, before it last changed in place
    rejected: Array = field(default_factory=lambda: np.empty(0))  # the clocks of the last refit's
    unfitted: float = 0  # the rows since the last refit, of which a surprising one counts for many

    @property
    def current(self) -> Context:
        return self.contexts[-1]

    @property
    def holding(self) -> list[Change]:
        return [self.changes[number] for number in sorted(self.current.changes)]

    @property
    def slow(self) -> list[Change]:
        return [change for change in self.holding if change.trend is not None]

    def copy(self) -> Knowledge:
        return replace(self, archive=replace(self.archive, parts=dict(self.archive.parts)))

    def find(self, key: int | str) -> Context | None:
        return next((c for c in self.contexts if key in (c.number, c.name)), None)

    def get(self, key: int | str) -> Context:
        if (context := self.find(key)) is None:
            known = ", ".join(c.name or str(c.number) for c in self.contexts)
            raise EvokmError(f"there is no context {key}; there are {known}")
        return context

    def edit(self, context: Context, **fields: Any) -> None:
        edited = replace(context, **fields)
        self.contexts = tuple(edited if c.number == context.number else c for c in self.contexts)

    def payload(self, changes: Changes) -> Change:
        """Counted from the state in which the body was first learned."""
        loads = (self.changes[n] for n in changes if self.changes[n].cause is Cause.PAYLOAD)
        return next(loads, NO_LOAD)

    def holds(self, context: Context, mass: float) -> bool:
        """Whether the context stands for this payload."""
        load = self.payload(context.changes)
        return abs(mass - (load.size or 0)) <= 2 * (load.std or 0) or mass == context.declared_mass

    def rows(self) -> Blocks:
        return self.archive.of(self.current.number)

    def relabel(self, which: Array, label: Label) -> None:
        """These rows (n,) of the serving context. The model follows."""
        if self.archive.relabel(self.current.number, which, label):
            self.refit()

    def trust_unexplained(self, since: float) -> None:
        which = (self.rows().labels == Label.UNEXPLAINED) & (self.rows().clock >= since)
        self.archive.relabel(self.current.number, which, Label.GOOD)

    def supposing(self, change: Change) -> Knowledge:
        """A copy in which this change accounts for the unexplained rows."""
        other = self._draft()
        other.trust_unexplained(change.times[0])
        other.edit(other.current, changes=other.add(change))
        return other

    def unlearn(self, since: float) -> None:
        """Until the next refit, the model is that of the rows before this time."""
        other = self._draft()
        other.archive.take(self.current.number, self.rows().clock >= since)
        other.refit()
        self.model, self.moves = other.model, other.moves

    def _draft(self) -> Knowledge:
        """A copy whose rows count nowhere."""
        other = self.copy()
        other.archive.dropped = Counter()
        return other

    def label_flaws(self) -> None:
        """Finds an arm's rows that are no measurement, as `tune` does. They may predate a model."""
        layout, blocks = self.archive.layout, self.rows()
        judged = np.isin(blocks.labels, (Label.GOOD, Label.OUTLIER, Label.SATURATED))
        judged &= blocks.rows[:, NUMBER] != INHERITED
        for reason, flawed in validity.of_torques(layout.y(blocks.rows[judged])).items():
            which = np.isin(range(len(blocks)), np.flatnonzero(judged)[flawed.any(1)])
            self.archive.relabel(self.current.number, which, Label[reason.upper()])

    # The model

    def use(self, model: Model, fitted: bool) -> None:
        """Takes its hyperparameters. A `fitted` model has the changes that hold in it."""
        base = with_readings(model, self.holding, -1) if fitted else model
        self.model, self.codings = model, (base.inputs, base.outputs)
        self.moves = _moves(self.holding) * fitted
        self.changes = {n: replace(change, delta=None) for n, change in self.changes.items()}

    @property
    def hyperparameters(self) -> Model | None:
        if not (self.model and self.codings):
            return None
        model = with_changes(self.model, [*self.moves], -1) if self.model.kinematics else self.model
        return replace(model, inputs=self.codings[0], outputs=self.codings[1])

    def learn(self, rows: Array) -> None:
        """Recursive least squares, which saves a refit for each new row."""
        layout, model = self.archive.layout, self.model
        assert model is not None
        for part in (rows[at : at + STEP] for at in range(0, len(rows), STEP)):
            z, targets = model.inputs.encode(layout.x(part)), model.outputs.encode(layout.y(part))
            model = model.updated(z, targets, self.room(len(model.heads)))
        self.model = model

    def refit(self) -> None:
        """Derives the model anew. If the kernel cannot be solved on the archive, it stays."""
        self.unfitted, model = 0, self.hyperparameters
        if model is None or not len((problem := self.problem()).blocks.good):
            return
        with contextlib.suppress(NumericalError), np.errstate(all="ignore"):
            fit = Refit(problem, model, self.room(len(model.heads)))
            fit.reject_outliers()
            self.model, changes, _ = fit.result()
            self.changes = self.changes | changes
            self.moves = _moves(c for c in changes.values() if c.shares[-1])
            self._keep_calibration(DRIFTED)
            own = problem.contexts == self.current.number
            self.rejected = problem.blocks.clock[own & ~fit.kept]
            for label, which in ((Label.GOOD, fit.kept), (Label.OUTLIER, ~fit.kept)):
                judged = np.isin(self.rows().clock, problem.blocks.clock[own & which])
                self.archive.relabel(self.current.number, judged & (self.rows().labels <= 1), label)

    def calibrate(self, mass: float) -> Array:
        """The payload that holds has this mass. Returns the `torque_scale` that follows."""
        self.refit()
        load = self.payload(self.current.changes)
        check(self.model and self.model.shared, "calibrating needs a model with a body")
        check(mass > 0, f"the mass must be above 0, not {mass:g}")
        unweighed = "the arm holds no load that it has weighed: move it without, and then with it"
        check(load.is_significant and (load.size or 0) > 0, unweighed)
        self.changes = {
            n: replace(own, weight=mass if own is load else None) for n, own in self.changes.items()
        }
        self.refit()
        self._keep_calibration(0.0)
        assert self.model is not None and self.model.torque_scale is not None
        return self.model.torque_scale

    def _keep_calibration(self, tolerance: float) -> None:
        """Other link lengths give other masses, so the known weight sets the scale again."""
        for known in [own for own in self.changes.values() if own.weight and own.is_significant]:
            factor = (known.weight or 0) / (known.size or 1)
            if self.model and self.model.shared and factor > 0 and abs(factor - 1) >= tolerance:
                self.model = rescaled(self.model, factor)
                self.changes = {n: own.heavier(factor) for n, own in self.changes.items()}

    def problem(self, every_class: bool = False) -> RefitProblem:
        """The serving context's rows, and as many again of those that tell most about it."""
        current, archive, model = self.current, self.archive, self.model
        others = sorted(self.contexts[-2::-1], key=lambda c: not c.changes <= current.changes)
        others = [c for c in others if archive.count(c.number)][:FITTED]
        width = sum(len(head.machine.weights) for head in model.heads) if model else 1
        if model and model.kinematics:
            width += len(model.kinematics.calibration.fitted) * len(model.outputs.owner)
        most, parts = min(FIT_ROWS, FIT_VALUES // width), {}
        for context in (*others[::-1], current):
            blocks = archive.of(context.number)
            usable = blocks.labels <= Label.OUTLIER
            if model and not every_class:
                usable &= model.outputs.known(archive.layout.y(blocks.rows))
            count = most if context is current else min(most, archive.capacity) // len(others)
            parts[context.number] = blocks[np.flatnonzero(usable)[spaced(usable.sum(), count)]]
        blocks = Blocks.joined([*parts.values()])
        contexts = np.repeat([*parts], [*map(len, parts.values())])
        changes = {
            n: change
            for n, change in sorted(self.changes.items(), key=lambda item: item[1].times[-1])
            if n in current.changes or change.share(blocks.clock).any()
        }
        return RefitProblem(archive.layout, blocks, contexts, changes)

    def alternatives(self) -> Iterator[tuple[Changes, Model]]:
        """The states that the robot may go back to, each with its model."""
        now, model = self.current.changes, self.model
        assert model is not None
        known = {c.changes: c.model for c in (*self.contexts[:-1], self.earlier) if c}
        sudden = (n for n in now if self.changes[n].trend is None)
        for changes in {*known, *(now - {n} for n in sudden)} - {now}:
            on, off = ([self.changes[n] for n in own] for own in (changes - now, now - changes))
            if all(change.delta is not None for change in on + off):
                yield changes, with_changes(with_changes(model, off, -1), on)
            elif (other := known.get(changes)) and other.outputs.like(model.outputs):
                yield changes, other

    # Changes and contexts

    def add(self, change: Change, held: Changes | None = None) -> Changes:
        """Returns the changes that hold with it. It may take the place of another of its kind."""
        number = max(self.changes, default=0) + 1
        self.changes = self.changes | {number: change}
        held = self.current.changes if held is None else held
        if change.cause in STATES:
            held = frozenset(n for n in held if self.changes[n].cause is not change.cause)
        return held | {number}

    def enter(self, context: Context, since: float) -> None:
        """The robot has been in this context since then. It may be the serving one, changed.

        A named fault or a slow change within a context is taken to hold in all the others too.
        """
        left, model = self.current, self.model and replace(self.model, sample=None, stamps=None)
        left = replace(left, model=model, seconds=left.seconds + since - self.entered)
        toggled, contexts = left.changes ^ context.changes, [*self.contexts[:-1], left]
        for n in (n for n in toggled if self.changes[n].shares[-1] != (n in context.changes)):
            self.changes = self.changes | {n: self.changes[n].switched(since, n in context.changes)}
        if context.number == left.number:
            loose = (Cause.PAYLOAD, Cause.TOOL, Cause.UNKNOWN)
            every = {
                n for n in toggled if self.changes[n].cause not in loose or self.changes[n].trend
            }
            kept = every & context.changes
            contexts = [replace(c, changes=c.changes - every | kept) for c in contexts]
            context = replace(context, seconds=left.seconds)
        sudden = all(self.changes[n].trend is None for n in toggled)
        self.earlier = left if context.number == left.number and sudden else None
        self.contexts = (*(c for c in contexts if c.number != context.number), context)
        self.archive.move(left.number, context.number, since)
        self.entered = since
        self._retire()
        self.refit()

    def forget(self, context: Context) -> None:
        self.contexts = tuple(c for c in self.contexts if c.number != context.number)
        self.archive.parts.pop(context.number, None)

    def drop(self, number: int) -> None:
        self.contexts = tuple(replace(c, changes=c.changes - {number}) for c in self.contexts)
        self.changes = {n: own for n, own in self.changes.items() if n != number}
        self.earlier = None

    def revisable(self) -> int:
        """The newest change, if it holds and began lately, with no other since. Or else 0."""
        number = max(self.current.changes, default=0)
        own, others = self.changes.get(number), (c for n, c in self.changes.items() if n != number)
        since = max((other.times[-1] for other in others), default=-np.inf)
        recent = own and max(since, self.clock - REVISABLE) <= own.times[0]
        return number if own and recent and own.shares[1:].count(0) == 0 else 0

    def _retire(self) -> None:
        """Bounds the changes. The oldest go, with the rows that are on their other side."""
        sets, archive = [c.changes for c in self.contexts], self.archive
        in_none = self.changes.keys() - frozenset.union(*sets)
        in_all = frozenset.intersection(*sets)
        for n in sorted(in_none)[:-FITTED] + sorted(in_all)[:-LASTING]:
            change = self.changes[n]
            for number in [*archive.parts]:
                blocks = archive.of(number)
                if not (same := change.share(blocks.clock) == change.shares[-1]).all():
                    archive.parts[number] = (blocks[same],)
            self.drop(n)
            self.moves = tuple(own for own in self.moves if own is not change or n not in in_all)
            if n in in_all and (model := self.hyperparameters):
                model = with_readings(model, [change])
                self.codings = model.inputs, model.outputs
        for n, change in self.changes.items():
            if len(change.times) > 100 and len(change.times) % 50 < 2:  # now and then
                clock = np.concatenate([archive.of(number).clock for number in [*archive.parts]])
                self.changes = self.changes | {n: change.pruned(clock)}


def _moves(changes: Iterable[Change]) -> tuple[Change, ...]:
    return tuple(own for own in changes if own.cause in MOVES and own.delta is not None)
