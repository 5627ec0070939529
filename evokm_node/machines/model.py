"""The Model: machines, scaling and calibration, frozen, so that a swap is one reference."""

from __future__ import annotations

import contextlib
import dataclasses
import os
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from evokm_node.arrays import Array
from evokm_node.body.mechanics import Mechanics, Terms
from evokm_node.errors import EvokmError
from evokm_node.kinematics import wording
from evokm_node.machines import coupling, inverse, model_file
from evokm_node.machines.friction import sticking
from evokm_node.machines.guard import NO_GUARD, Guard
from evokm_node.machines.inverse import Solution
from evokm_node.machines.lowering import NoPlanError, lower
from evokm_node.machines.lssvm import CHUNK
from evokm_node.machines.restraint import Restraint, guessed_span
from evokm_node.native.library import library
from evokm_node.native.plan import Plan

MARGIN = 0.1  # of an input's learned range; a row further outside than this is novel
FORWARD = 64  # inputs. A plan's Jacobian costs a pass for each, so with more NumPy's is quicker.


def extent(*rows: Array) -> Array:
    """(2, columns): the least and the greatest values in all of these rows."""
    stacked = np.concatenate(rows)
    return np.array([stacked.min(0), stacked.max(0)])


class Answer(NamedTuple):
    y: Array  # (n, outputs)
    std: Array  # (n, outputs), sensor noise included
    novel: Array  # (n,)


@dataclass(frozen=True, eq=False)
class Model(model_file.Contents):
    """A learned mapping in the user's units. Get one from `tune` or `Model.load`."""

    @property
    def measured(self) -> list[str]:
        """The names of the inputs that are not derived from others."""
        return self.inputs.names[: len(self.inputs.names) - len(self.pipeline.sources)]

    @property
    def measured_periods(self) -> list[float | None]:
        return [channel.period for channel in self.inputs.channels[: len(self.measured)]]

    @property
    def shared(self) -> int:
        """How many weights all outputs share: ten for each link of a body, and otherwise none."""
        return self.heads[0].shared

    def features(self, x: ArrayLike, t: ArrayLike | None = None) -> Array:
        """What `predict` takes, for measured inputs x in time order and their stamps t in seconds.

        The derived inputs are added, and each row is aligned with outputs stamped at its time.
        """
        rows, count = np.atleast_2d(np.asarray(x, float)), len(self.measured)
        stamps = None if t is None else np.asarray(t, float)
        if rows.shape[1:] != (count,) or (stamps is not None and stamps.shape != (len(rows),)):
            raise EvokmError(f"the model measures {count} inputs, and each row has one stamp")
        return self.pipeline(stamps, rows, self.measured_periods)[0]

    def predict(self, x: ArrayLike) -> Array:
        """Outputs (n, outputs) for inputs (n, inputs), or (outputs,) for one row."""
        rows = np.asarray(x, float)
        if rows.shape == self._shape and rows.dot(rows) < np.inf and self._numeric_plan:
            return self._numeric_plan.predict(rows)
        z = self.inputs.encode(self._rows(rows))
        y = self.outputs.decode(self._restraint(z, self.scores(z)))[0]
        if any(channel.worded for channel in self.outputs.channels):
            y = np.array(self.outputs.present(y), dtype=object)
        return y[0] if rows.ndim == 1 else y

    def answer(self, x: ArrayLike) -> Answer:
        """Predictions with their standard deviation and novelty. Always two-dimensional."""
        y, std, novelty = self.graded(x)
        return Answer(y, std, novelty > 1)

    def graded(self, x: ArrayLike) -> tuple[Array, Array, Array]:
        """As `answer`, with the degree of novelty (n,), which is above 1 where a row is novel.

        As in `predict`, the plan answers a lone row, and NumPy a table of rows.
        """
        rows, parts = self._rows(x), []
        if np.ndim(x) == 1 and self.compiled:
            y, std, degree = self.compiled.answer(rows[0])
            return y[None], std[None], np.array([degree])
        low, high = self.bounds()
        for at in range(0, max(1, len(rows)), CHUNK):
            z = self.inputs.encode(rows[at : at + CHUNK])
            scores, leverage = self.weigh(z)
            variance = self.noise[0] + self.noise[1] * leverage + self.sticking(z)
            degrees = [np.abs(2 * z - (low + high)) / (high - low), leverage / self.most_leverage()]
            y, slopes = self.outputs.decode(self._restraint(z, scores))
            std = np.sqrt(self.outputs.by_channel(variance * slopes**2))
            parts.append((y, std, np.hstack(degrees).max(1)))
        y, std, novelty = map(np.concatenate, zip(*parts, strict=True))
        return y, std, novelty

    def plan(self, guard: Guard = NO_GUARD, terms: bool = False) -> Plan:
        """Raises NoPlanError for a plug-in kernel. A body's `terms` take longer to lower."""
        limits = self.bounds(), self._restraint, guard
        mechanics = self.mechanics if terms and self.shared else None
        return lower(
            self.inputs, self.outputs, self.heads, self.noise, *limits, mechanics, self.kinematics
        )

    @cached_property
    def compiled(self) -> Plan | None:
        """The plan, if it has one and the library is there to run it."""
        with contextlib.suppress(NoPlanError):
            return self.plan() if library() else None
        return None

    @cached_property
    def _restraint(self) -> Restraint:
        learned = self.box, self.learned_span, self._reach
        return Restraint.of(self.inputs, self.outputs, self.heads, *learned)

    @cached_property
    def _reach(self) -> Array | float:
        """How far beyond the box it is left to a chain's leverage to say what is novel."""
        return self.kinematics.ordinary() if self.kinematics else 0.0

    @cached_property
    def learned_span(self) -> Array:
        return guessed_span(self.heads) if self.span is None else self.span

    @cached_property
    def _shape(self) -> tuple[int]:
        return (len(self.inputs.channels),)

    @cached_property
    def _numeric_plan(self) -> Plan | None:
        return None if any(channel.worded for channel in self.outputs.channels) else self.compiled

    def __getstate__(self) -> dict[str, Any]:
        return {field.name: getattr(self, field.name) for field in dataclasses.fields(self)}

    def terms(self, x: ArrayLike) -> Terms:
        """A body's prediction at one row: `mass`, `coriolis`, `gravity`, `friction` and `rest`."""
        if len(rows := self._rows(x)) != 1:
            raise EvokmError(f"terms takes one row, not {len(rows)}")
        return self.mechanics.terms(self.inputs.encode(rows), self.predict(rows[0]))

    @cached_property
    def mechanics(self) -> Mechanics:
        """Raises EvokmError unless it is a body."""
        return Mechanics.of(self.heads, self.outputs)

    def jacobian(self, x: ArrayLike) -> Array:
        """∂output/∂input at one row, in the user's units: (outputs, inputs)."""
        rows = self._rows(x)
        if rows.shape[1] <= FORWARD and self.compiled:
            return self.compiled.jacobian(rows[0])
        z = self.inputs.encode(rows)
        scores = self.scores(z)
        inner = self._restraint.gradient(z[0], scores[0], self.gradient(z[0]))
        outer = self.outputs.decode_slopes(self._restraint(z, scores)[0]) @ inner
        return np.asarray(outer @ self.inputs.encode_slopes(rows[0]))

    def inverse(
        self,
        y: Sequence[float | None] | Array,
        x: ArrayLike | None = None,
        *,
        fixed: Sequence[str | int] = (),
        limits: Sequence[Sequence[float] | None] | None = None,
        weights: ArrayLike | None = None,
        tolerance: ArrayLike | None = None,
    ) -> Solution:
        """The inputs nearest to x, within learned territory, that give the outputs y.

        None in y marks an output that does not matter. `fixed` inputs, by name or by number from
        1, stay as in x. `limits` has (low, high) or None for each input, and `weights` say how
        much moving each counts. y is `reached` within `tolerance`, by default twice the `std`.
        """
        *_, best = inverse.solutions(self, y, x, fixed, limits, weights, tolerance)
        return best

    def save(self, path: str | os.PathLike[str]) -> None:
        model_file.save(self, Path(path))

    @staticmethod
    def load(path: str | os.PathLike[str]) -> Model:
        return model_file.load(Model, Path(path))

    def describe(self) -> list[dict[str, Any]]:
        """The hyperparameters of each group of outputs."""
        names, chain = self.outputs.names, self.kinematics and self.kinematics.calibration
        about = {"chain": wording.summary(chain, self.inputs.names)} if chain else {}
        return [
            {
                "outputs": [names[i] for i in np.unique(self.outputs.owner[head.columns])],
                "kernel": str(head.machine.basis.kernel),
                "C": head.machine.C,
                "centres": len(head.machine.basis.centres),
            }
            | about
            for head in self.heads
        ]

    # The rest works on encoded columns: z (n, input columns) and targets (n, f).
    # Its scores are not restrained, since a learner must see how wrong they are.

    def scores(self, z: Array) -> Array:
        scores = np.empty((len(z), len(self.outputs.owner)))
        for head in self.heads:
            scores[:, head.columns] = head.predict(z)
        if self.kinematics:
            for at in range(0, len(z), CHUNK):
                scores[at : at + CHUNK] += self.kinematics.predict(z[at : at + CHUNK])
        return scores

    def gradient(self, z: Array) -> Array:
        """∂scores/∂z at one row: (f, input columns)."""
        slopes = np.empty((len(self.outputs.owner), len(z)))
        for head in self.heads:
            slopes[head.columns] = head.gradient(z)
        return slopes + self.kinematics.gradient(z) if self.kinematics else slopes

    def assess(self, z: Array, strict: bool = False) -> tuple[Array, Array, Array]:
        """Scores (n, f), their error variance (n, f), and whether each row is novel (n,).

        `strict` counts a row as novel as soon as it is less than familiar.
        """
        scores, leverage = self.weigh(z)
        novel = self.outside(z) | (leverage > self.most_leverage(strict)).any(1)
        return scores, self.noise[0] + self.noise[1] * leverage, novel

    def weigh(self, z: Array) -> tuple[Array, Array]:
        """Scores and their leverage, both (n, f)."""
        scores, leverage = np.empty((2, len(z), len(self.outputs.owner)))
        for head in self.heads:
            scores[:, head.columns], own = head.assess(z)
            leverage[:, head.columns] = own[:, None]
        if self.kinematics and len(z):
            own, doubt = self.kinematics.assess(z)
            return scores + own, leverage + doubt
        return scores, leverage

    def most_leverage(self, strict: bool = False) -> Array:
        """(f,): the leverage above which a row is novel."""
        most = np.empty(len(self.outputs.owner))
        for head in self.heads:
            most[head.columns] = head.familiar if strict else head.novel
        return most

    def sticking(self, z: Array) -> Array:
        """(n, f): the variance of dry friction, which may be anything up to its size at rest."""
        variance = np.empty((len(z), len(self.outputs.owner)))
        for head in self.heads:
            variance[:, head.columns] = sticking(head.machine, z) ** 2
        return variance

    def bounds(self) -> tuple[Array, Array]:
        low, high = self.box
        margin = np.maximum(MARGIN * (high - low), self._reach) + 1e-9
        return low - margin, high + margin

    def box_of(self, *rows: Array) -> Array:
        """Once it has learned these. A chain learns nothing of an input that drives no joint."""
        return np.where(self._reach, extent(*rows), self.box) if self.kinematics else extent(*rows)

    def outside(self, z: Array) -> Array:
        low, high = self.bounds()
        return np.asarray(((z < low) | (z > high)).any(1))

    def row_weights(self, z: Array) -> Array:
        """(n, f): how much rows with these inputs count. Where a body's joint stands, little."""
        friction = self.sticking(z) if self.shared else np.zeros((len(z), 1))
        return np.asarray(1 / (1 + friction / (self.noise[0] + 1e-100)))

    def updated(self, z: Array, targets: Array, most_centres: int = 0) -> Model:
        """The next revision, which has learned these rows too, and may have more centres."""
        grown = [
            dataclasses.replace(h, machine=h.machine.grown(z, most_centres)) for h in self.heads
        ]
        box, span = self.box_of(self.box, z), extent(self.learned_span, targets)
        if chain := self.kinematics:
            chain = chain.updated(z, targets - self.scores(z) + chain.predict(z))
            targets = targets - chain.predict(z)
        heads = coupling.updated(grown, z, targets, self.row_weights(z))
        return dataclasses.replace(
            self, heads=heads, kinematics=chain, box=box, span=span, revision=self.revision + 1
        )

    def _rows(self, x: ArrayLike) -> Array:
        rows, count = np.atleast_2d(np.asarray(x, float)), len(self.inputs.channels)
        if rows.ndim != 2 or rows.shape[1] != count:
            hint = "; `features` adds the derived ones" * bool(self.pipeline.sources)
            raise EvokmError(
                f"the model takes rows of {count} inputs, not shape {np.shape(x)}{hint}"
            )
        if not np.isfinite(rows).all():
            raise EvokmError("the inputs hold NaN or infinity")
        return rows
