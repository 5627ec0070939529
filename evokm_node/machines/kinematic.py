"""A calibrated chain as a part of a model. The model's heads learn what it leaves."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from evokm_node import regression
from evokm_node.arrays import Array
from evokm_node.cholesky import finite
from evokm_node.kernels.columns import Columns
from evokm_node.kinematics import moves
from evokm_node.kinematics.calibration import Calibration

ORDINARY = 2.0  # radians, or workspaces: how far beyond the learned poses the chain may be asked
LINEAR = 0.1  # of the noise: by so much may an update miss what its linearisation promised


@dataclass(frozen=True, eq=False)
class KinematicMachine:
    """It works on encoded columns. It keeps the codings that it was fitted with, so that a slipped
    encoder or a sensor's gain in the model's own codings acts on it as on any head.
    """

    calibration: Calibration
    inputs: Columns
    mean: Array  # (f,): of the output columns
    scale: Array  # (f,)
    unit: Array  # (f,): the standardised deviation that goes with a leverage of 1

    @property
    def order(self) -> Array:
        """(f,): the reading that each output column is."""
        return np.argsort(self.calibration.sensor.columns)

    def predict(self, z: Array) -> Array:
        """(n, f)."""
        return self._encoded(self.calibration.read(self.inputs.values(z)))

    def design(self, z: Array) -> tuple[Array, Array]:
        """The scores (n, f), and their slopes (n, f, k) by the fitted parameters."""
        return self._design(*self.calibration.linearised(self.inputs.values(z)))

    def move_design(self, part: moves.Part, z: Array) -> tuple[Array, Array]:
        """Likewise by a move of that part, over its prior's deviations."""
        return self._design(*moves.slopes(self.calibration, part, self.inputs.values(z)))

    def displaced(self, part: moves.Part, delta: Array, sign: int = 1) -> KinematicMachine:
        return replace(self, calibration=moves.displaced(self.calibration, part, delta, sign))

    def travel(self, part: moves.Part, delta: Array) -> Array:
        """See `moves.travel`."""
        ends = self.inputs.values(np.outer([-0.5, 0.5], np.ones(len(self.inputs.owner))))
        return moves.travel(self.calibration, part, delta, np.ptp(ends, axis=0))

    def assess(self, z: Array) -> tuple[Array, Array]:
        """The scores and their leverage, both (n, f)."""
        scores, spread = self.spread(z)
        return scores, (spread**2).sum(2) @ self.pooling

    def spread(self, z: Array) -> tuple[Array, Array]:
        """The scores, and the root (n, f, k) of their covariance in units of `unit`."""
        scores, slopes = self.design(z)
        spread = slopes.reshape(-1, slopes.shape[2]) @ self.calibration.root
        return scores, spread.reshape(slopes.shape) / self.unit[:, None]

    @property
    def pooling(self) -> Array:
        """(f, f): an orientation's six columns share their leverage."""
        turns = self.calibration.sensor.freedom[self.order] < 1
        return np.asarray(np.diag(~turns) + np.outer(turns, turns) / 6)

    def gradient(self, z: Array) -> Array:
        """∂scores/∂z at one row: (f, input columns)."""
        steps = 1e-5 * np.eye(len(z))
        above, below = np.split(self.predict(np.vstack([z + steps, z - steps])), 2)
        return np.asarray((above - below).T / 2e-5)

    def ordinary(self) -> Array:
        """(input columns,): a standardised distance over which the chain holds. 0 for no joint."""
        chain, found = self.calibration.chain, np.zeros(len(self.inputs.periods))
        units = np.abs(chain.units[0]) / np.where(chain.slides[0], chain.sensor.length, 1)
        found[chain.drivers[0]] = ORDINARY / (units + 1e-100)
        return np.asarray(np.minimum(found[[*self.inputs.owner]] / self.inputs.scale, 1e6))

    def updated(self, z: Array, targets: Array) -> KinematicMachine:
        """With these rows learned too, as by an extended Kalman filter."""
        scores, slopes = self.design(z)
        errors, old = ((targets - scores) / self.unit).reshape(-1, 1), self.calibration
        design = (slopes / self.unit[:, None]).reshape(len(errors), -1)
        table = np.hstack([design @ old.root, errors])
        [(mean, root, _)] = regression.solve([table.T @ table], 0).groups
        step, root = finite(old.root @ mean[:, 0]), finite(old.root @ root)
        # A step in a direction that the poses hardly determine may be too long to be linear.
        for share in 0.25 ** np.arange(3):
            new = replace(self, calibration=replace(old.stepped(share * step), root=root))
            if np.abs((new.predict(z) - scores - share * slopes @ step) / self.unit).max() < LINEAR:
                return new
        return self

    def _design(self, readings: Array, slopes: Array) -> tuple[Array, Array]:
        return self._encoded(readings), slopes.T[:, self.order] / self.scale[:, None]

    def _encoded(self, readings: Array) -> Array:
        return np.asarray((readings[self.order].T - self.mean) / self.scale)
