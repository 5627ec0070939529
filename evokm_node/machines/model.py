"""The Model: machines, scaling and calibration, frozen, so that a swap is one reference."""

from __future__ import annotations

import dataclasses
import os
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from evokm_node.arrays import Array
from evokm_node.errors import EvokmError
from evokm_node.features.pipeline import NO_PIPELINE, Pipeline
from evokm_node.kernels.physics import Friction
from evokm_node.machines.coding import Coding
from evokm_node.machines.lssvm import CHUNK, Machine
from evokm_node.machines.row import RowPredictor

MARGIN = 0.1  # of an input's learned range; a row further outside than this is novel


class Answer(NamedTuple):
    y: Array  # (n, outputs)
    std: Array  # (n, outputs), sensor noise included
    novel: Array  # (n,)


@dataclass(frozen=True, eq=False)
class Head:
    """One machine, and the output columns that share its hyperparameters."""

    machine: Machine
    columns: Array
    familiar: float  # the leverage up to which its errors are mostly noise
    # (2, columns): a tame answer, and the leverage at which the head gives it half of the say.
    fallback: Array | None = None

    def assess(self, z: Array) -> tuple[Array, Array]:
        """Scores (n, columns) and leverage (n,)."""
        scores, leverage = self.machine.assess(z)
        if self.fallback is not None:
            tame, half = self.fallback
            scores = tame + (scores - tame) / (1 + (leverage[:, None] / half) ** 2)
        return scores, leverage

    def predict(self, z: Array) -> Array:
        if self.fallback is None:
            return self.machine.predict(z)
        starts = range(0, max(1, len(z)), CHUNK)
        return np.concatenate([self.assess(z[at : at + CHUNK])[0] for at in starts])

    def gradient(self, z: Array) -> Array:
        """∂scores/∂z at one row: (columns, input columns)."""
        if self.fallback is None:
            return self.machine.gradient(z)
        steps = 1e-5 * np.eye(len(z))
        above, below = np.split(self.predict(np.vstack([z + steps, z - steps])), 2)
        return np.asarray((above - below).T / 2e-5)

    @property
    def novel(self) -> float:
        """The leverage above which a row is flagged."""
        return max(1.0, self.familiar)


@dataclass(frozen=True, eq=False)
class Model:
    """A learned mapping in the user's units. Get one from `tune` or `Model.load`."""

    inputs: Coding
    outputs: Coding
    heads: tuple[Head, ...]
    noise: Array  # (2, f): each column's error variance is noise[0] + noise[1] × leverage
    box: Array  # (2, input columns): the least and the greatest values learned from
    version: int = 0
    revision: int = 0
    pipeline: Pipeline = NO_PIPELINE  # how `inputs` come from the measured ones
    doubt: float = 0.0  # for an arm, the factor in `noise[1]` that tuning/caution.py explains

    @property
    def measured(self) -> list[str]:
        """The names of the inputs that are not derived from others."""
        return self.inputs.names[: len(self.inputs.names) - len(self.pipeline.sources)]

    @property
    def measured_periods(self) -> list[float | None]:
        return [channel.period for channel in self.inputs.channels[: len(self.measured)]]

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
        if rows.shape == self.inputs.mean.shape and self._row and rows.dot(rows) < np.inf:
            return self._row.predict(rows)
        y = self.outputs.decode(self.scores(self.inputs.encode(self._rows(rows))))[0]
        if any(channel.worded for channel in self.outputs.channels):
            y = np.array(self.outputs.present(y), dtype=object)
        return y[0] if rows.ndim == 1 else y

    def answer(self, x: ArrayLike) -> Answer:
        """Predictions with their standard deviation and novelty. Always two-dimensional."""
        rows, parts = self._rows(x), []
        for at in range(0, max(1, len(rows)), CHUNK):
            z = self.inputs.encode(rows[at : at + CHUNK])
            scores, variance, novel = self.assess(z)
            variance += self.sticking(z)
            y, slopes = self.outputs.decode(scores)
            parts.append((y, np.sqrt(self.outputs.by_channel(variance * slopes**2)), novel))
        return Answer(*map(np.concatenate, zip(*parts, strict=True)))

    def answer_row(self, x: list[float]) -> tuple[list[Any], list[float], bool]:
        """`answer` for one checked row, as lists. This is the node's prediction path."""
        if self._row is None:
            answer = self.answer(x)
            return self.outputs.present(answer.y)[0], answer.std[0].tolist(), bool(answer.novel[0])
        return self._row.answer(x)

    @cached_property
    def _row(self) -> RowPredictor | None:
        if len(self.heads) > 1 or not (self.inputs.plain and self.outputs.plain):
            return None
        head, bounds = self.heads[0], self.bounds()
        if head.machine.basis.primal or head.fallback is not None:
            return None
        return RowPredictor(head.machine, self.inputs, self.outputs, self.noise, bounds, head.novel)

    def jacobian(self, x: ArrayLike) -> Array:
        """∂output/∂input at one row, in the user's units: (outputs, inputs)."""
        rows = self._rows(x)
        z = self.inputs.encode(rows)
        slopes = self.outputs.decode(self.scores(z))[1][0]
        outer = self.outputs.by_channel(self.gradient(z[0]).T * slopes).T
        return np.asarray(outer @ self.inputs.encode_slopes(rows[0]))

    def save(self, path: str | os.PathLike[str]) -> None:
        from evokm_node.machines import model_file

        model_file.save(self, Path(path))

    @staticmethod
    def load(path: str | os.PathLike[str]) -> Model:
        from evokm_node.machines import model_file

        return model_file.load(Path(path))

    def describe(self) -> list[dict[str, Any]]:
        """The hyperparameters of each group of outputs."""
        names = self.outputs.names
        return [
            {
                "outputs": [names[i] for i in np.unique(self.outputs.owner[head.columns])],
                "kernel": str(head.machine.basis.kernel),
                "C": head.machine.C,
                "centres": len(head.machine.basis.centres),
            }
            for head in self.heads
        ]

    # The rest works on encoded columns: z (n, input columns) and targets (n, f).

    def scores(self, z: Array) -> Array:
        scores = np.empty((len(z), len(self.outputs.owner)))
        for head in self.heads:
            scores[:, head.columns] = head.predict(z)
        return scores

    def gradient(self, z: Array) -> Array:
        """∂scores/∂z at one row: (f, input columns)."""
        slopes = np.empty((len(self.outputs.owner), len(z)))
        for head in self.heads:
            slopes[head.columns] = head.gradient(z)
        return slopes

    def assess(self, z: Array, strict: bool = False) -> tuple[Array, Array, Array]:
        """Scores (n, f), their error variance (n, f), and whether each row is novel (n,).

        `strict` counts a row as novel as soon as it is less than familiar.
        """
        scores, leverage = np.empty((2, len(z), len(self.outputs.owner)))
        novel = self.outside(z)
        for head in self.heads:
            scores[:, head.columns], own = head.assess(z)
            leverage[:, head.columns] = own[:, None]
            novel |= own > (head.familiar if strict else head.novel)
        return scores, self.noise[0] + self.noise[1] * leverage, novel

    def sticking(self, z: Array) -> Array:
        """(n, f): the variance of dry friction, which may be anything up to its size at rest."""
        variance = np.zeros((len(z), len(self.outputs.owner)))
        for head in self.heads:
            size = np.zeros((len(z), len(head.columns)))
            for term, own in head.machine.basis.terms(Friction):
                unit = np.sqrt(getattr(term, "weight", 1.0))
                stands = 1 - (np.split(term.features(z), 3, axis=1)[1] / (unit + 1e-300)) ** 2
                size += stands @ (unit * sum(np.split(head.machine.weights[own], 3)))
            variance[:, head.columns] = size**2
        return variance

    def bounds(self) -> tuple[Array, Array]:
        low, high = self.box
        margin = MARGIN * (high - low) + 1e-9
        return low - margin, high + margin

    def outside(self, z: Array) -> Array:
        low, high = self.bounds()
        return np.asarray(((z < low) | (z > high)).any(1))

    def updated(self, z: Array, targets: Array) -> Model:
        """The next revision, which has learned these rows too."""
        heads = tuple(
            dataclasses.replace(head, machine=head.machine.updated(z, targets[:, head.columns]))
            for head in self.heads
        )
        box = np.array([np.minimum(self.box[0], z.min(0)), np.maximum(self.box[1], z.max(0))])
        return dataclasses.replace(self, heads=heads, box=box, revision=self.revision + 1)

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
