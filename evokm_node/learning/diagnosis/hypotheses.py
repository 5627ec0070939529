"""What may explain an error. Each hypothesis is a few features B(x) that the model supplies."""

from __future__ import annotations

import dataclasses
import itertools
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from enum import Enum, auto
from functools import cached_property, partial

import numpy as np

from evokm_node.arrays import Array
from evokm_node.body import drive
from evokm_node.body.dynamics import GRAVITY, LENGTH
from evokm_node.kernels.drives import Drive
from evokm_node.kernels.physics import Chain
from evokm_node.learning.diagnosis import corrections
from evokm_node.learning.diagnosis.corrections import Steps
from evokm_node.learning.diagnosis.frames import LEFT, Fit, Frames
from evokm_node.learning.diagnosis.noise import Scored
from evokm_node.learning.events import Cause, Change
from evokm_node.machines.friction import opened
from evokm_node.machines.model import Model
from evokm_node.machines.tool import SHAPE, Tool

SUSPECTS, MOST_INPUTS = 2, 32  # channels of a kind that get a closer look, and that get any
DOUBTS, TAIL = 3.0 ** np.arange(8), 4.0  # by which a model may overrate itself, and their prior
RARE = math.log(20)  # a sensor shifts far more often than its gain changes, and they look alike


class Kind(Enum):
    NOTHING = auto()  # the model did not know the place
    FORCE = auto()  # from outside, which may take any course in time
    FROZEN = auto()
    OFFSET = auto()  # a change that looks just like a steady push
    CHANGE = auto()
    RETURN = auto()  # to a remembered context


@dataclass(frozen=True, eq=False)
class Explanation:
    kind: Kind
    evidence: float
    change: Change = Change()  # noqa: RUF009 (it is frozen)
    model: Callable[[], Model] | None = None  # of the changed robot
    key: int = 0  # the context that it returns to, or that the payload is counted from
    channels: tuple[int, ...] = ()  # that are frozen
    misfit: float = 1.0
    plain: bool = True  # enough to be reported


class Hypotheses:
    """For one set of frames, whose error was `sudden` or else was growing before its onset."""

    def __init__(self, frames: Frames, sudden: bool = True, ramp: float = 0.0) -> None:
        """`ramp` is for how many seconds it has been growing, if that is known."""
        self._ramp = ramp
        self.sudden, self._since = sudden, 1.0 * ((frames.part >= 0) | (not sudden))
        self.frames, self.model, self._residuals = frames, frames.model, frames.scored.residuals
        self._z, self.tools = self.model.inputs.encode(frames.x), Tool.all_of(self.model)
        self._designs = [head.machine.basis(self._z) for head in self.model.heads]
        self._heads = {
            c: i for i, head in enumerate(self.model.heads) for c in head.columns.tolist()
        }
        plain = [not (c.period or c.classes) for c in self.model.outputs.channels]
        self._plain = [c for c in frames.columns.tolist() if plain[self.model.outputs.owner[c]]]
        self._groups = [[c] for c in self._plain[:SUSPECTS]] + [self._plain] * (
            len(self._plain) > 1
        )
        # A load or a force comes at once, but may have been there unnoticed before the alarm.
        self._steps = [frames.part[:, None] >= first for first in range(0, frames.part[0] - 1, -1)]

    @cached_property
    def _course(self) -> Array:
        """(rows,): how much of a change is there. It is a step, or a line through the errors."""
        if self.sudden:
            return np.asarray(self._since)
        clock = self.frames.clock - self.frames.clock[-1]
        if self._ramp:
            return np.asarray((1 + clock / self._ramp).clip(0))
        size = np.linalg.norm(self._residuals / self.frames.std, axis=1)
        design = np.vander(clock, 2)  # one row alone leaves the slope open, and lstsq takes none
        line = (design @ np.linalg.lstsq(design, size, rcond=None)[0]).clip(0)
        return np.asarray((line / (line[-1] + 1e-100)).clip(0, 1))

    def passing(self) -> Iterator[Explanation]:
        """Those that leave the robot as it is."""
        frames, model = self.frames, self.model
        roots = [
            own @ head.machine.root for own, head in zip(self._designs, model.heads, strict=True)
        ]
        doubt = [roots[i] * model.noise[1, c] ** 0.5 for c, i in sorted(self._heads.items())]
        ignorance = frames.fit_gram(frames.gram(doubt, model.shared), None, DOUBTS, TAIL)
        yield Explanation(Kind.NOTHING, ignorance.evidence)
        for step in self._steps:
            during = step * (frames.part < 1)[:, None]
            anyhow = frames.gram([during * frames.courses] * len(self._heads))
            yield Explanation(Kind.FORCE, frames.fit_gram(anyhow).evidence)
            for tool in self.tools:
                forces = tool.forces(self._z) * (GRAVITY * tool.usual_mass * SHAPE[:4])
                forces = forces * during[..., None, None]
                down = np.einsum("nfak,a->nfk", forces, tool.chain.body.gravity / GRAVITY)
                for own in (down, forces.reshape(*forces.shape[:2], -1)):
                    yield Explanation(Kind.FORCE, frames.fit(own).evidence)
                yield Explanation(Kind.FORCE, self._pushed(forces).evidence)

    def frozen(self, still: Sequence[int]) -> Iterator[Explanation]:
        """`still` are the channels whose readings have stood throughout."""
        frames, count = self.frames, len(self.frames.layout.inputs)
        if outputs := [channel - count for channel in still if channel >= count]:
            left = self._residuals * ~np.isin(self.model.outputs.owner, outputs)
            channels = tuple(count + own for own in outputs)
            yield Explanation(Kind.FROZEN, frames.plain(left, frames.std), channels=channels)
        inputs = [channel for channel in still if channel < count][:MOST_INPUTS]
        for own in {*((channel,) for channel in inputs[: 2 * SUSPECTS]), tuple(inputs)} - {()}:
            for step in self._steps:
                fit = self._input_fit(own, frames.courses * step, 4)
                yield Explanation(Kind.FROZEN, fit.evidence, channels=own)

    def returns(self, others: Mapping[int, Model]) -> Iterator[Explanation]:
        frames = self.frames
        for key, model in others.items():
            scored, unit = self._as_ours(model)
            for after in self._steps:
                left = np.where(after, scored.residuals * unit, self._residuals)
                evidence = frames.plain(left, np.where(after, frames.deviation(scored) * unit, 0))
                yield Explanation(Kind.RETURN, evidence, key=key)

    def payloads(self, key: int, base: Model) -> Iterator[Explanation]:
        """Counted from the model of context `key`."""
        scored, unit = self._as_ours(base)
        tools = [own for tool in Tool.all_of(base) for own in (tool, tool.slack)]
        for tool, course in itertools.product(tools, self._steps):
            left = np.where(course, scored.residuals * unit, self._residuals)
            sizes = tool.sizes
            load = tool.load(base.inputs.encode(self.frames.x)) * sizes
            fit = self.frames.fit((course * unit)[..., None] * load, left)
            mass, *moment = (fit.mean * sizes)[:4].tolist()
            lever = tool.chain.body.frames[tool.link] @ moment * LENGTH / (mass or math.inf)
            centre = (*lever.tolist(),)
            std = float(sizes[0] * fit.covariance[0, 0] ** 0.5)
            model = partial(corrections.loaded, tool, fit.mean.tolist(), fit.scale)
            change = Change(Cause.PAYLOAD, None, mass, std, centre, geometry=tool.geometry)
            yield Explanation(Kind.CHANGE, fit.evidence, change, model, key, misfit=fit.misfit)

    def offsets(self) -> Iterator[Explanation]:
        for columns in self._groups:
            biases = {c: np.eye(len(self._design(c).T))[:, -1:] for c in columns}
            yield self._linear(Kind.OFFSET, Cause.OUTPUT_OFFSET, biases)

    def named(self) -> Iterator[Explanation]:
        frames, outputs, course = self.frames, self.model.outputs, self._course[:, None]
        for columns in self._groups if self.model.shared else ():
            yield self._linear(Kind.CHANGE, Cause.FRICTION, {c: self._rubbing(c) for c in columns})
        for c in self._plain[:SUSPECTS]:
            whole = (frames.scored.scores + outputs.mean / outputs.scale) * np.eye(
                len(outputs.owner)
            )[c]
            fit = frames.fit((course * whole)[..., None])
            change = _sized(Cause.OUTPUT_GAIN, outputs.names[outputs.owner[c]], fit, np.ones(1))
            if fit.mean[0] > -1:  # a reversed output is no mere gain, and is learned as anything
                model = partial(corrections.amplified, self.model, c, fit.mean[0])
                yield Explanation(Kind.CHANGE, fit.evidence - RARE, change, model)
        inputs = sorted(self._encoders(), key=lambda i: -self._input_fit((i,), course, 1).evidence)
        for i in inputs[:SUSPECTS]:
            fit, spread = self._input_fit((i,), course, 4), self._spreads[[i]]
            change = _sized(Cause.INPUT_OFFSET, self.model.inputs.names[i], fit, spread)
            model = partial(corrections.slipped, self.model, i, change.size or 0.0)
            # Gauss–Newton may not have settled, so the slip must fit without linearising too.
            x = frames.x + course * np.eye(len(self._spreads))[i] * (change.size or 0.0)
            moved = self.model.scores(self.model.inputs.encode(x)) - frames.scored.scores
            evidence = min(fit.evidence, frames.plain(self._residuals - moved, frames.std))
            yield Explanation(Kind.CHANGE, evidence, change, model)

    def anything(self) -> Explanation:
        model = partial(corrections.loosened, self.model, self._smooth.scale)
        return Explanation(Kind.CHANGE, self._smooth.evidence, model=model)

    def corrected(self, found: Explanation) -> Model:
        """With room for what a named cause leaves unexplained, and for its being the wrong one."""
        assert found.model is not None
        model = found.model()
        if found.change.cause is Cause.UNKNOWN or model.outputs.is_class.any():
            return model
        error = self.frames.framed((self._course[:, None] * self._residuals)[..., None])
        left, other = LEFT**2 * (error**2).sum() / np.trace(self._prior), self._smooth
        chance = np.exp(other.evidence - np.logaddexp(other.evidence, found.evidence))
        return corrections.loosened(model, math.sqrt(left + chance * other.scale**2))

    def _pushed(self, forces: Array) -> Fit:
        """A force that takes any smooth course, at one point. That is bilinear: Gauss–Newton."""
        frames, point, courses = self.frames, np.zeros(3), self.frames.courses
        levers, size = np.zeros((*forces.shape[:2], 3)), 1.0
        for _ in range(4):
            along = (forces @ np.append(1, point))[..., None] * courses[:, None, None]
            both = np.concatenate([along.reshape(*levers.shape[:2], -1), levers / size], axis=2)
            fit = frames.fit(both, self._residuals + levers @ point)
            point, force = fit.mean[-3:] / size, courses @ fit.mean[:-3].reshape(3, -1).T
            levers, size = np.einsum("nfak,na->nfk", forces[..., 1:], force), fit.scale
        return fit

    @cached_property
    def _prior(self) -> Array:
        """The kernel itself, as a gram of the frames."""
        model, own = self.model, []
        for c, i in sorted(self._heads.items()):
            machine = model.heads[i].machine
            size = 1.0 if model.shared else math.sqrt(model.noise[1, c] * machine.C)
            own.append(size * self._course[:, None] * (self._designs[i] @ machine.basis.lift()))
        return self.frames.gram(own, model.shared)

    @cached_property
    def _smooth(self) -> Fit:
        return self.frames.fit_gram(self._prior)

    def _design(self, column: int) -> Array:
        return self._designs[self._heads[column]]

    def _as_ours(self, model: Model) -> tuple[Scored, Array]:
        """Another's errors, and the factor (f,) from its standardised outputs to ours."""
        scored = Scored.by(model, self.frames.layout, self.frames.rows)
        return scored, model.outputs.scale / self.model.outputs.scale

    def _rubbing(self, column: int) -> Array:
        """(m + 1, 3): steps of viscous and dry friction, each of size 1 at a usual speed."""
        machine = self.model.heads[column].machine
        term, places = machine.basis.terms(Drive)[0]
        *_, atom = term.walk()
        assert isinstance(atom, Drive)
        own = [drive.VISCOUS, drive.DRY.start, drive.DRY.start + 1]
        sizes = np.take(atom.spreads, own) * [atom.width / drive.WIDTH, 1, 1]
        return np.asarray(np.eye(len(machine.weights))[:, places[own]] / sizes)

    def _linear(self, kind: Kind, cause: Cause, own: Steps) -> Explanation:
        """Each of these columns changes along its own steps. The greatest is named."""
        outputs, each = self.model.outputs, len(next(iter(own.values())).T)
        picks = np.eye(each * len(own)).reshape(len(own), each, -1)
        steps = {c: own[c] @ pick for c, pick in zip(own, picks, strict=True)}
        features = np.zeros((*self._residuals.shape, each * len(own)))
        for c, step in steps.items():
            features[:, c] = self._course[:, None] * (self._design(c) @ step)
        fit = self.frames.fit(features)
        first, unit = next(iter(own)), outputs.scale[next(iter(own))] * picks[0].sum(0)
        change = _sized(cause, outputs.names[outputs.owner[first]], fit, unit)
        model = partial(corrections.moved, self.model, steps, fit.mean, fit.scale)
        return Explanation(kind, fit.evidence, change, model)

    def _encoders(self) -> list[int]:
        """The inputs that may slip: a chain's positions, or else all that are measured."""
        inputs = self.model.inputs
        for term, _ in self.model.heads[0].machine.basis.terms(Chain)[:1]:
            chain, owners = opened(term, inputs.owner[None])
            return [*dict.fromkeys(owners[0].tolist())][: getattr(chain, "joints", 0)]
        return [*range(len(self.frames.layout.measured))][:MOST_INPUTS]

    @cached_property
    def _spreads(self) -> Array:
        """(inputs,): how far each usually moves."""
        inputs = self.model.inputs
        scales = inputs.scale[np.searchsorted(inputs.owner, range(len(inputs.channels)))]
        return np.array(
            [(c.period or 0) / math.tau or s for c, s in zip(inputs.channels, scales, strict=True)]
        )

    def _input_fit(self, channels: Sequence[int], courses: Array, rounds: int) -> Fit:
        """The inputs are really off by courses (rows, m) @ δ. Gauss–Newton relinearises."""
        frames, model = self.frames, self.model
        moves = np.eye(len(self._spreads))[[*channels]] * self._spreads
        off, targets = np.zeros((len(courses), len(moves))), frames.scored.scores + self._residuals
        for _ in range(rounds):
            x = frames.x + off @ moves + np.vstack([0 * moves[:1], 1e-4 * moves])[:, None]
            scores = model.scores(model.inputs.encode(np.concatenate(x))).reshape(
                len(x), *targets.shape
            )
            slopes = (scores[1:] - scores[0]).transpose(1, 2, 0) / 1e-4  # (rows, f, channels)
            features = (slopes[..., None] * courses[:, None, None]).reshape(*targets.shape, -1)
            fit = frames.fit(features, targets - scores[0] + (slopes @ off[..., None])[..., 0])
            off = courses @ fit.mean.reshape(len(moves), -1).T
        return fit


def _sized(cause: Cause, channel: str, fit: Fit, mix: Array) -> Change:
    return Change(cause, channel, float(mix @ fit.mean), float(mix @ fit.covariance @ mix) ** 0.5)


def with_prior(explanation: Explanation, nats: float) -> Explanation:
    return dataclasses.replace(explanation, evidence=explanation.evidence + nats)
