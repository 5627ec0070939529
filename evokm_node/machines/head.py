"""One of a model's machines, with what makes it safe away from its rows."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from evokm_node.arrays import Array
from evokm_node.machines.lssvm import CHUNK, Machine

IDLE = 1e-12  # the C of a head that has nothing to learn beside a kinematic chain


@dataclass(frozen=True, eq=False)
class Head:
    """One machine, and the output columns that share its hyperparameters."""

    machine: Machine
    columns: Array
    familiar: float  # the leverage up to which its errors are mostly noise
    # (2, columns): a tame answer, and the leverage at which the head gives it half of the say.
    fallback: Array | None = None
    shared: int = 0  # its first so many weights are the same in every head: see coupling.py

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
    def is_idle(self) -> bool:
        """Whether it gives just its bias."""
        return self.machine.C == IDLE

    @property
    def novel(self) -> float:
        """The leverage above which a row is flagged."""
        return max(1.0, self.familiar)
