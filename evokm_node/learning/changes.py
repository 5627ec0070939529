"""A change of the robot: the term p(t) B(x) δ that it adds to the regression.

The method is in docs/methods/change-detection.md.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace
from enum import Enum
from typing import Any

import numpy as np

from evokm_node.arrays import Array
from evokm_node.body import drive
from evokm_node.body.dynamics import LENGTH
from evokm_node.body.mechanics import friction_places
from evokm_node.body.tool import Tool
from evokm_node.kernels.drives import Drive
from evokm_node.kinematics.moves import Part
from evokm_node.learning.constants import MEMORY
from evokm_node.machines.coding import Coding
from evokm_node.machines.kinematic import KinematicMachine
from evokm_node.machines.model import Model

RIGID = 0.01  # a payload's `scale` where the links' lengths are right, and it adds no friction
ALIKE = 0.1  # of a change in all joints' friction: by so much does one joint's share differ


class Cause(Enum):
    PAYLOAD = "payload"
    FRICTION = "friction"
    INPUT_OFFSET = "input_offset"
    OUTPUT_OFFSET = "output_offset"
    OUTPUT_GAIN = "output_gain"
    TOOL = "tool"
    SENSOR_MOVED = "sensor_moved"
    UNKNOWN = "unknown"


MOVES = {Cause.TOOL: Part.TOOL, Cause.SENSOR_MOVED: Part.MOUNT}  # of a kinematic chain
# These come at once, and each takes the place of the last of its kind.
STATES = (Cause.PAYLOAD, *MOVES)


@dataclass(frozen=True)
class Change:
    """Its size is in kilograms, in the channel's own unit, or a share for a gain."""

    cause: Cause = Cause.UNKNOWN
    columns: tuple[int, ...] = ()  # the tool, the input or the output columns; the first is named
    scale: float = 1.0  # of δ's prior. For a payload, of its part that is no rigid body.
    times: tuple[float, ...] = (0.0,)  # p(t) is linear between these, on the learner's clock,
    shares: tuple[float, ...] = (1.0,)  # and is 1 while the change holds
    onset: tuple[int, float | None] = (-1, None)  # the row, if it was reported, and the stamp
    expected: tuple[float, float] = (0.0, 1.0)  # a payload's prior mass, and its share of the doubt
    trend: float | None = None  # of a slow one, in its size an hour
    reversible: bool = False  # it has come back by itself, as a warm-up does and wear does not
    weight: float | None = None  # a payload's known kilograms, which calibrate the outputs
    # The rest is estimated from the archive.
    channel: str | None = None
    size: float | None = None
    std: float | None = None
    # A payload's, in metres from the last joint. For a move, a vector as long as its size.
    centre: tuple[float, ...] = (0.0, 0.0, 0.0)
    geometry: int | None = None  # the fingerprint of the body along whose axes the centre is
    delta: Array | None = field(default=None, compare=False)  # for the serving kernel, if fitted

    def figures(self) -> dict[str, Any]:
        own = {"channel": self.channel, "size": self.size, "size_std": self.std}
        known = {k: v for k, v in (own | {"trend": self.trend}).items() if v is not None}
        flags = {"reversible": self.reversible, "other_channels": len(self.columns) > 1}
        return {"cause": self.cause.value} | known | {k: True for k, v in flags.items() if v}

    @property
    def key(self) -> tuple[Cause, tuple[int, ...]]:
        """The same for two that differ only in their size and their time."""
        return self.cause, self.columns

    @property
    def is_significant(self) -> bool:
        return abs(self.size or 0) > 2 * (self.std or 0)

    def share(self, clock: Array) -> Array:
        """p(t). Two equal `times` make a step, which holds from that time on."""
        return np.asarray(np.interp(clock, self.times, self.shares))

    def switched(self, clock: float, on: bool) -> Change:
        knots = [(t, p) for t, p in zip(self.times, self.shares, strict=True) if t < clock]
        knots += [(clock, float(self.share(np.nextafter(clock, -np.inf)))), (clock, float(on))]
        return replace(self, times=tuple(t for t, _ in knots), shares=tuple(p for _, p in knots))

    def heavier(self, factor: float) -> Change:
        if self.cause is not Cause.PAYLOAD:
            return self
        size, std, mass = (factor * (own or 0) for own in (self.size, self.std, self.expected[0]))
        return replace(self, size=size, std=std, expected=(mass, self.expected[1]))

    def travelled(self, chain: KinematicMachine, root: Array) -> Change:
        """A move of this chain with its size, for a δ with the covariance root rootᵀ."""
        assert self.delta is not None
        deltas = self.delta + 1e-6 * np.eye(len(root) + 1, len(root), -1)
        way, *near = (chain.travel(MOVES[self.cause], delta) for delta in deltas)
        slopes = (np.linalg.norm(near, axis=1) - (size := float(np.linalg.norm(way)))) / 1e-6
        return replace(
            self, size=size, std=float(np.linalg.norm(slopes @ root)), centre=(*way.tolist(),)
        )

    def paced(self) -> Change:
        """A load or a move comes at once. Any other change that took its time has a trend.

        So has the friction of all joints, which follows their temperature however it was noticed.
        """
        first, last = self.times
        thermal = self.cause is Cause.FRICTION and len(self.columns) > 1
        if (last == first and not thermal) or self.cause in STATES:
            return replace(self, times=(first, first))
        return replace(self, trend=float(3600 * (self.size or 0) / (last - first or MEMORY)))

    def grown(self, more: Change) -> Change:
        """The sum of two changes of one cause and channel."""
        times = np.union1d(self.times, [np.nextafter(more.times[0], -np.inf), more.times[-1]])
        size = (self.size or 0) + (more.size or 0)
        shares = sum(change.share(times) * (change.size or 0) / size for change in (self, more))
        profile: dict[str, Any] = {"times": (*times,), "shares": (*np.asarray(shares),)}
        trend = float(3600 * (more.size or 0) / max(1.0, more.times[-1] - self.times[-1]))
        profile["reversible"] = bool(self.reversible or np.abs(shares).max() > 2)
        return replace(self, **profile, size=size, trend=trend, std=None, delta=None)

    def pruned(self, clock: Array) -> Change:
        """With only the knots that rows at these times depend on, and the last two."""
        after = np.searchsorted(self.times, clock, "right")
        kept = np.unique(np.r_[after - 1, after, len(self.times) + np.array([-2, -1])])
        kept = kept[(kept >= 0) & (kept < len(self.times))]
        times, shares = (tuple(own[k] for k in kept) for own in (self.times, self.shares))
        return replace(self, times=times, shares=shares)


class Term:
    """B(x) of a change with a named cause, for one model. δ has a standard normal prior.

    An input's offset and an output's gain act on the readings, and their δ is a Gauss–Newton step.
    Each other cause moves the weights.
    """

    def __init__(self, change: Change, model: Model) -> None:
        self.change, self.model, first = change, model, change.columns[0]
        inputs, outputs = model.inputs, model.outputs
        self.steps: dict[int, Array] = {}  # for output columns: those (m + 1, k) of their weights
        if change.cause is Cause.INPUT_OFFSET:
            period, scale = inputs.channels[first].period, inputs.scale[inputs.owner == first]
            self.sizes = np.array([period / (2 * np.pi) if period else scale[0]])
        elif change.cause is Cause.OUTPUT_GAIN:
            self.sizes = np.array([1 + (change.size or 0)])
        elif change.cause is Cause.PAYLOAD:
            self.tool = Tool.all_of(model)[first].slack
            load, count = self.tool.weights() * self.tool.sizes / 2, len(model.heads)
            for c, head in enumerate(model.heads):  # on a real arm, a load adds friction too
                rigid = np.pad(load, ((0, len(head.machine.weights) - len(load)), (0, 0)))
                dry = np.outer(self._friction(c)[:, -1], np.eye(count)[c]) / 10
                self.steps[c] = np.hstack([rigid, dry])
            self.sizes = np.eye(load.shape[1] + count)[0] * self.tool.usual_mass / 2
        else:
            own = self._friction if change.cause is Cause.FRICTION else self._bias
            picks = np.eye(len(change.columns))
            for c, pick in zip(change.columns, picks, strict=True):
                self.steps[c] = np.kron(pick, own(c))
            self.sizes = np.kron(picks[0], np.full(own(first).shape[1], outputs.scale[first]))
            if change.cause is Cause.FRICTION and len(picks) > 1:  # as when an arm warms up
                for c, steps in self.steps.items():
                    weights, size = self._present_friction(c)
                    self.steps[c] = np.hstack([weights, ALIKE * size * steps])
                size = self._present_friction(first)[1]
                self.sizes = size * np.append(outputs.scale[first], ALIKE * self.sizes)

    def allows(self, change: Change) -> bool:
        """Whether a real robot can have this further change, within the doubt about its size."""
        size, doubt, first = change.size or 0, 2 * (change.std or 0), change.columns[0]
        if change.cause is Cause.PAYLOAD and abs(size) - doubt > self.tool.usual_mass * (size > 0):
            least, most = self.tool.load_limits()
            return least - doubt <= size <= most + doubt
        if change.cause is Cause.FRICTION:
            friction = self._present_friction(first)[1] * self.model.outputs.scale[first]
            return bool(size + doubt >= -friction)
        return change.cause is not Cause.OUTPUT_GAIN or size > doubt - 1

    def spreads(self, scale: float) -> Array:
        """(k,): the prior's deviations for a change with this `scale`."""
        spreads = np.full(len(self.sizes), float(scale))
        if self.change.cause is Cause.PAYLOAD:
            spreads[:10] = self.change.expected[1], *np.ones(9)
        return spreads

    def columns(
        self, x: Array, designs: list[Array], scores: Array, scorer: Callable[[Array], Array]
    ) -> Array:
        """(n, f, k) at inputs x, where each head has this design and `scorer` these scores."""
        model, first = self.model, self.change.columns[0]
        columns = np.zeros((*scores.shape, len(self.sizes)))
        if self.change.cause is Cause.INPUT_OFFSET:
            moved = x + 1e-4 * self.sizes * np.eye(x.shape[1])[first]
            columns[..., 0] = (scorer(model.inputs.encode(moved)) - scores) / 1e-4
        elif self.change.cause is Cause.OUTPUT_GAIN:
            columns[:, first, 0] = (scores + model.outputs.mean / model.outputs.scale)[:, first]
        for head, design in zip(model.heads, designs, strict=True):
            for c in self.steps.keys() & head.columns.tolist():
                columns[:, c] = design @ self.steps[c]
        return columns

    def estimated(self, delta: Array, root: Array, compared: bool = False) -> Change:
        """The change, for a δ with this mean and the covariance root rootᵀ.

        A load that is `compared` with a known weight counts as the rigid one with like torques.
        """
        change, model, first = self.change, self.model, self.change.columns[0]
        numbers = self.sizes[None]
        if change.cause is Cause.PAYLOAD:
            numbers = self.tool.nearest_rigid() if compared else np.diag(self.tool.sizes)
            numbers = np.pad(numbers[:4] / 2, ((0, 0), (0, len(model.heads))))
        size = float(numbers[0] @ delta) + (0 if self.steps else change.size or 0)
        change = replace(change, size=size, std=float(np.linalg.norm(numbers[0] @ root)))
        if change.cause is Cause.PAYLOAD:
            tool, moment = self.tool, numbers[1:] @ delta
            centre = tool.chain.body.frames[tool.link] @ moment * LENGTH / (size or np.inf)
            return replace(change, delta=delta, centre=(*centre.tolist(),), geometry=tool.geometry)
        if change.cause is Cause.INPUT_OFFSET:
            return replace(change, delta=delta, channel=model.inputs.names[first])
        return replace(change, delta=delta, channel=model.outputs.names[model.outputs.owner[first]])

    def _bias(self, column: int) -> Array:
        head = next(head for head in self.model.heads if column in head.columns)
        return np.eye(1, len(head.machine.weights))[:, ::-1].T

    def _friction(self, column: int) -> Array:
        """(m + 1, 3): steps of viscous and dry friction, each of size 1 at a usual speed."""
        places, sizes = self._friction_features(column)
        count = len(self.model.heads[column].machine.weights)
        return np.asarray((np.arange(count)[:, None] == places[:3]) / sizes[:3])

    def _present_friction(self, column: int) -> tuple[Array, float]:
        """The weights (m + 1, 1) of all of a joint's friction, and its size at a usual speed."""
        machine = self.model.heads[column].machine
        (places, sizes), weights = self._friction_features(column), machine.weights
        own = np.isin(range(len(weights)), friction_places(machine.basis))
        return weights * own[:, None], abs(float(weights[places, 0] @ sizes)) + 1e-9

    def _friction_features(self, column: int) -> tuple[Array, Array]:
        """The places of the viscous and the dry ones, and their sizes at a usual speed."""
        term, places = self.model.heads[column].machine.basis.terms(Drive)[0]
        *_, atom = term.walk()
        assert isinstance(atom, Drive)
        own = np.r_[drive.VISCOUS, drive.DRY]
        speeds = np.where(own == drive.VISCOUS, atom.width / drive.WIDTH, 1)
        return places[own], np.take(atom.spreads, own) * speeds


def has_term(change: Change, model: Model) -> bool:
    """Whether the model can express its cause. If not, the change counts as unknown."""
    if change.cause in MOVES:
        return bool(model.kinematics)
    if change.cause is Cause.PAYLOAD:
        return change.columns[0] < len(Tool.all_of(model))
    return bool(model.shared) if change.cause is Cause.FRICTION else bool(change.columns)


def with_readings(model: Model, changes: Iterable[Change], sign: int = 1) -> Model:
    """The model with the offsets of inputs and the gains among these changes, or without them."""
    inputs, outputs = model.inputs, model.outputs
    channels, factors = [*inputs.channels], np.ones(len(outputs.owner))
    for change in changes:
        if change.cause is Cause.INPUT_OFFSET:
            old = channels[change.columns[0]]
            channels[change.columns[0]] = replace(old, shift=old.shift + sign * (change.size or 0))
        elif change.cause is Cause.OUTPUT_GAIN:
            factors[change.columns[0]] *= (1 + (change.size or 0)) ** sign
    outputs = Coding(outputs.channels, outputs.mean * factors, outputs.scale * factors)
    return replace(model, inputs=Coding(channels, inputs.mean, inputs.scale), outputs=outputs)


def with_changes(model: Model, changes: list[Change], sign: int = 1) -> Model:
    """The model with these fitted changes added to its mean, or taken away."""
    heads = [*model.heads]
    for change in changes:
        if model.kinematics and change.cause in MOVES and change.delta is not None:
            chain = model.kinematics.displaced(MOVES[change.cause], change.delta, sign)
            model = replace(model, kinematics=chain)
            continue
        steps = Term(change, model).steps
        for index, head in enumerate(heads if steps else ()):
            none = np.zeros_like(head.machine.weights[:, 0])
            shift = [steps[c] @ change.delta if c in steps else none for c in head.columns.tolist()]
            heads[index] = replace(head, machine=head.machine.shifted(sign * np.array(shift).T))
    return with_readings(replace(model, heads=tuple(heads)), changes, sign)
