"""Anchors: inputs at which a model is good, with its answers there. Its successors must keep them.

Some are its own rows. Others are drawn from the model itself, so they also stand for rows that are
gone, or that only another machine has seen.
"""

from __future__ import annotations

import contextlib
import dataclasses
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from evokm_node.arrays import Array, spaced
from evokm_node.errors import NumericalError
from evokm_node.learning.constants import CLEAR_RATIO, MIN_ROWS, STEP
from evokm_node.machines import coupling
from evokm_node.machines.head import Head
from evokm_node.machines.lssvm import Basis, Machine, fit_reduced
from evokm_node.machines.model import Model
from evokm_node.tuning.fitness.folds import regions

ANCHORS, REGIONS = 900, 8  # inputs that mark where a model is good, and the parts that they form
GOOD = 0.1  # of an output's variance: the most error of a model that has something to lose
KEEP = 0.5  # of its error in any region: the most that a successor may add
INHERITED = 0.2  # of that, on the rows of a model from elsewhere, which no search can learn again
SURER = 2.0  # times the variance that an answer has lost: how far it may move in learning

# Rows that a model from elsewhere has learned: inputs, and targets and its scores, both unscaled.
Heritage = tuple[Array, Array, Array]
NO_HERITAGE: Heritage = (np.empty((0, 0)),) * 3


def heritage_of(model: Model, x: Array) -> Heritage:
    """Empty if it has no `sample`, is poor on that, or knows no more than rows with inputs x."""
    if model.sample is None or not len(model.sample):
        return NO_HERITAGE
    z, targets = np.hsplit(model.sample, [len(model.inputs.owner)])
    scores, outputs = model.scores(z), model.outputs
    measured, predicted = np.array([targets, scores]) * outputs.scale + outputs.mean
    anchors = Anchors.inherited(model, heritage := (model.inputs.decode(z)[0], measured, predicted))
    new = anchors is not None and (not len(x) or anchors.beyond(x).good.mean() > CLEAR_RATIO)
    useful = ((scores - targets) ** 2).mean() < CLEAR_RATIO * targets.var(0).mean()
    return heritage if new and useful else NO_HERITAGE


@dataclass(frozen=True, eq=False)
class Anchors:
    """The arrays are (n, f) and in the model's own scaling, unless they say otherwise."""

    model: Model
    x: Array  # (n, inputs), in the user's units
    scores: Array
    leverage: Array
    error: Array  # the squared error that the model has there, or expects
    good: Array  # which of the answers count
    regions: Array  # (regions, n): which anchors lie in each
    targets: Array | None = None  # if they are rows
    _designs: dict[int, tuple[Basis, Array]] = field(default_factory=dict, init=False)

    @classmethod
    def around(cls, model: Model, x: Array) -> Anchors:
        """On the ways from its rows x, its centres and its middle to anywhere in its box."""
        rng, centres = np.random.default_rng(0), [h.machine.basis.centres for h in model.heads]
        kinds = [own for own in (model.inputs.encode(x), np.vstack(centres)) if len(own)]
        kinds.append(model.box.mean(0, keepdims=True))
        starts = np.vstack([rng.choice(own, ANCHORS // len(kinds)) for own in kinds])
        ways = rng.uniform(model.box[0], model.box[1], starts.shape) - starts
        x = model.inputs.decode(starts + rng.random((len(starts), 1)) * ways)[0]
        scores, leverage = model.weigh(z := model.inputs.encode(x))
        error = model.noise[0] + model.noise[1] * leverage
        good = (leverage <= model.most_leverage()) & (error < GOOD)
        # A fitted variance is generous, and no row shows whether a change here is for the better.
        return cls(model, x, scores, leverage, error / 2, good, _members(regions(z, REGIONS)))

    @classmethod
    def on(cls, model: Model, x: Array, y: Array) -> Anchors:
        """On some of its rows, which are in time order. A region is a stretch of those."""
        rows = np.flatnonzero(model.outputs.known(y))
        rows = rows[spaced(len(rows), ANCHORS)]
        own = cls._on(model, x[rows], model.outputs.encode(y[rows]))
        good = (own.error < GOOD) & (np.median(own.error, axis=0) < GOOD)
        return dataclasses.replace(own, good=good)

    @classmethod
    def inherited(cls, model: Model, heritage: Heritage) -> Anchors | None:
        """On the rows of a model from elsewhere, with its answers. None if there are none."""
        x, targets, scores = heritage
        if not len(x) or targets.shape[1] != len(model.outputs.owner):
            return None
        mean, scale = model.outputs.mean, model.outputs.scale
        own = cls._on(model, x, (targets - mean) / scale, (scores - mean) / scale)
        return dataclasses.replace(own, error=INHERITED * own.error)

    @classmethod
    def _on(cls, model: Model, x: Array, targets: Array, scores: Array | None = None) -> Anchors:
        own, leverage = model.weigh(model.inputs.encode(x))
        scores = own if scores is None else scores
        members = _members(np.array_split(np.arange(len(x)), 2 * REGIONS))
        error = members.T @ (members @ (targets - scores) ** 2 / members.sum(1)[:, None].clip(1))
        error = error + error.mean(0) / 100 + 1e-12
        return cls(model, x, scores, leverage, error, error > 0, members, targets)

    def beyond(self, x: Array) -> Anchors:
        """Those at which the model knows more than the rows with these inputs could tell it."""
        rows, z = self.model.inputs.encode(x), self.model.inputs.encode(self.x)
        good, heads = self.good.copy(), self.model.heads
        for group in coupling.groups(heads):
            with contextlib.suppress(NumericalError):  # rows that it cannot fit tell it nothing
                for index, alone in zip(
                    group, _fitted([heads[i] for i in group], rows), strict=True
                ):
                    own = self.leverage[:, (c := heads[index].columns)]
                    good[:, c] &= alone.assess(z)[1][:, None] > 2 * own
        return dataclasses.replace(self, good=good)

    def harm(self, other: Model, least: float = 0.0) -> float:
        """The share that the other adds to the error, or to `least`, in the worst region."""
        scores = np.empty((len(self.x), len(other.outputs.owner)))
        for index, head in enumerate(other.heads):
            scores[:, head.columns] = (
                self._design(other, index) @ head.machine.weights
                if head.fallback is None
                else head.predict(other.inputs.encode(self.x))
            )
        scores = self.model.outputs.rescaled(scores, other.outputs)
        return float(self._added(scores, slice(None), self.error.clip(least)).mean(1).max())

    def taught_to(self, other: Model, most_centres: int) -> Model:
        """The other model, after it has learned them as rows of just the weight that it lacks.

        Rows whose weights times leverages add up to the number of features carry about the
        whole posterior (leverage-score sampling).
        """
        if not self.good.any():
            return other
        z, scores = (
            other.inputs.encode(self.x),
            other.outputs.rescaled(self.scores, self.model.outputs),
        )
        lacking, heads = (
            1 / (self.leverage + 1e-12) - 1 / (other.weigh(z)[1] + 1e-12),
            [*other.heads],
        )
        for group in coupling.groups(heads):
            weights = np.zeros_like(lacking)
            for index in group:
                machine, c = heads[index].machine, heads[index].columns
                if np.any(wanted := (self.good & (lacking > 0))[:, c].any(1)):
                    machine = machine.grown(z[wanted], most_centres)
                    features = len(machine.basis) - other.shared * (1 - 1 / len(group))
                    weights[:, c] = (wanted * lacking[:, c].max(1) * features / len(z))[:, None]
                    heads[index] = dataclasses.replace(heads[index], machine=machine)
            own, rows = tuple(heads[index] for index in group), np.flatnonzero(weights.any(1))
            for part in (rows[at : at + 2 * STEP] for at in range(0, len(rows), 2 * STEP)):
                own = coupling.updated(own, z[part], scores[part], weights[part])
            heads[group.start : group.stop] = own
        return dataclasses.replace(other, heads=tuple(heads)).covering(self.model)

    def held(self, other: Model) -> Model:
        """The other model, pulled back wherever it adds more than half of `KEEP` to the error.

        It is the very same model if there is no such region, or if that would only spoil another.
        """
        heads = tuple(
            head for own in coupling.groups(other.heads) for head in self._held(other, own)
        )
        if heads == other.heads:
            return other
        pulled = dataclasses.replace(other, heads=heads)
        # A body's outputs share their weights, so a pull on one may throw the others far off.
        return min(other, pulled, key=self.harm) if other.shared else pulled

    def _held(self, other: Model, group: range) -> Sequence[Head]:
        heads, pulls = [other.heads[i] for i in group], [self._pulls(other, i) for i in group]
        if not any(pulls):
            return heads
        if other.shared:
            return coupling.pulled(heads, [own.get(0) for own in pulls], _shortest)
        machine, shift = heads[0].machine, np.zeros_like(heads[0].machine.weights)
        for column, pull in pulls[0].items():
            shift[:, column] = machine.root @ _shortest(*pull)
        return [dataclasses.replace(heads[0], machine=machine.shifted(shift))]

    def _pulls(self, other: Model, index: int) -> dict[int, tuple[Array, Array]]:
        """For each of a head's columns that has strayed: a and b, where a u = b would undo that.

        u is a step of its weights in the coordinates of its root.
        """
        head, ours, theirs = other.heads[index], self.model.outputs, other.outputs
        machine, c = head.machine, head.columns
        design, unit = self._design(other, index), (theirs.scale / ours.scale)[c]
        scores = design @ machine.weights * unit + ((theirs.mean - ours.mean) / ours.scale)[c]
        strayed = self._added(scores, c, allowed := KEEP / 2 * self.error[:, c]) > 1
        if strayed.any() and self.targets is None:
            # With no row to judge by, an answer may move as far as it has become surer (Hausman).
            rows = (strayed.any(1) @ self.regions > 0) & self.good[:, c].any(1)
            leverage = machine.leverage(other.inputs.encode(self.x[rows]), design[rows])[:, None]
            surer = (self.leverage[rows][:, c] - leverage).clip(0)
            allowed[rows] += SURER * self.model.noise[1, c] * surer
            strayed = self._added(scores, c, allowed) > 1
        pulls, moved = {}, scores - self.scores[:, c]
        for own in np.flatnonzero(strayed.any(0)):
            rows = (strayed[:, own] @ self.regions > 0) & self.good[:, c[own]]
            sure = allowed[rows, own] ** -0.5
            spread = (unit[own] * sure)[:, None] * design[rows] @ machine.root
            pulls[int(own)] = spread, -sure * moved[rows, own]
        return pulls

    def _design(self, other: Model, index: int) -> Array:
        basis = other.heads[index].machine.basis
        if self._designs.get(index, (None,))[0] is not basis:
            self._designs[index] = basis, basis(other.inputs.encode(self.x))
        return self._designs[index][1]

    def _added(self, scores: Array, columns: Array | slice, unit: Array) -> Array:
        """(regions, columns): what these scores add to the mean squared error, in `unit`s.

        That is their distance from ours, unless the rows show it to be less. A region with few
        good anchors counts for less.
        """
        own, good = self.scores[:, columns], self.good[:, columns]
        terms = [(scores - own) ** 2]
        if self.targets is not None:
            terms.append((scores - (truth := self.targets[:, columns])) ** 2 - (own - truth) ** 2)
        sums = self.regions @ np.where(good, np.array(terms) / unit, 0)
        return np.asarray(sums.min(0) / np.maximum(self.regions @ good, MIN_ROWS))


def _fitted(heads: Sequence[Head], z: Array) -> list[Machine]:
    """One group's machines, if they had learned only these inputs. Their weights mean nothing."""
    machines, ones = [head.machine for head in heads], np.ones(len(z))
    if not heads[0].shared:
        return [fit_reduced(machines[0].basis, machines[0].C, z, z[:, :1])]
    rows = (coupling.moments(machine, z, ones, ones) for machine in machines)
    return coupling.fitted(machines, heads[0].shared, [own.T @ own for own in rows])


def _members(parts: list[Array]) -> Array:
    count = sum(map(len, parts))
    return np.array([np.bincount(part, minlength=count) for part in parts], float)


def _shortest(a: Array, b: Array) -> Array:
    """About the shortest u that brings the mean square of a u − b below a half: a ridge path.

    If none does, it takes the one that comes within a tenth of the best.
    """
    values, vectors = np.linalg.eigh(a.T @ a)
    moments, ridges = vectors.T @ (a.T @ b), values[-1] * 2.0 ** np.arange(4, -36, -1)[:, None]
    path = moments / (values.clip(0) + ridges + 1e-300)
    left = (b @ b - (path * (2 * moments - values * path)).sum(1)) / len(b)
    return np.asarray(vectors @ path[(left <= max(0.5, 1.1 * left.min())).argmax()])
