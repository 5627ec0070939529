"""How well rigid chains explain a few poses, and Levenberg-Marquardt steps that improve that.

A pose's errors follow Student's t, so that a false detection hardly pulls at a chain. The noise's
size is fitted along with it, once for each group of the sensor's readings.
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np

from evokm_node.arrays import Array
from evokm_node.kinematics.chain import Chains
from evokm_node.kinematics.sensors import Sensor
from evokm_node.least_squares import Quadratic, minimise

TAILS = 1.5  # the t's degrees of freedom over a pose's. It then withstands 40% of false poses.
EXACT = 1e-5  # of a reading's spread: a smaller error is rounding
ALIKE = 0.03  # of the worst group's relative error: no other group's counts as smaller
LEFT = 0.15  # of the readings count as free, however many parameters there are
DAMPING, SETTLED = 3.0, 0.05


@dataclass(eq=False)
class Poses:
    inputs: Array  # (M, n), less their centres
    y: Array  # (n, outputs)
    travel: Array  # (M,): each input's deviation
    given: Mapping[Sensor, Array] = field(default_factory=dict)  # readings (f, n) in place of y
    typical: Array | None = None  # (f, m): readings that show their spread, if these are too few
    _readings: dict[Sensor, tuple[Array, Array, Array]] = field(default_factory=dict)

    def __len__(self) -> int:
        return len(self.y)

    def readings(self, sensor: Sensor) -> tuple[Array, Array, Array]:
        """They are (f, n). With them come the groups' members (g, f) and their spreads (g,)."""
        if sensor not in self._readings:
            readings = self.given[sensor] if sensor in self.given else sensor.readings(self.y)
            members = np.eye(sensor.groups.max() + 1)[:, sensor.groups]
            typical = readings if self.typical is None else self.typical
            squared = members @ (typical - np.median(typical, axis=1, keepdims=True)) ** 2
            spreads = np.sqrt(np.quantile(squared, 0.7, axis=1) / (members @ sensor.freedom))
            self._readings[sensor] = readings, members, spreads + 1e-100
        return self._readings[sensor]

    def weighed(self, sensor: Sensor, errors: Array, fitted: Array) -> tuple[Array, Array, Array]:
        """For errors (B, f, n) after fitting so many (B,) parameters.

        It returns minus their log likelihood (B,), the roots (B, f, n) of their weights, and the
        noise of each group over its spread (B, g).
        """
        _, members, spreads = self.readings(sensor)
        freedom, n = members @ sensor.freedom, len(self)
        squared, d = members @ errors**2 / spreads[:, None] ** 2, freedom.sum()
        # Each parameter uses up a degree of freedom, as in restricted maximum likelihood.
        left = np.maximum(1 - fitted / (n * d), LEFT)[:, None] * freedom
        variance = np.partition(squared, n // 2)[..., n // 2] / left
        for remaining in reversed(range(4)):  # expectation-maximisation
            variance = variance + ALIKE**2 * variance.max(1, keepdims=True) + EXACT**2
            sizes = (squared / variance[..., None]).sum(1) / (TAILS * d)
            weights = (1 + 1 / TAILS) / (1 + sizes)
            if remaining:
                variance = (weights[:, None] * squared).mean(2) / left
        cost = n * (left * np.log(variance)).sum(1) / 2 + n * freedom @ np.log(spreads)
        cost += (1 + TAILS) * d / 2 * np.log1p(sizes).sum(1)
        if sensor.orientation:  # its density in the outputs' own unit
            cost -= 3 * n * np.log(sensor.orientation.unit * 2**0.5)
        noise = (np.sqrt(variance) * spreads) @ members
        roots = np.sqrt(weights)[:, None] / noise[..., None]
        return np.nan_to_num(cost, nan=np.inf), roots, np.sqrt(variance)

    def quadratic(self, chains: Chains, spreads: Array) -> tuple[Quadratic, Array]:
        """In the parameters over their `spreads` (B, k), without those that all have none."""
        angles, active = chains.angles(self.inputs), spreads.any(0)
        readings, slopes = chains.linearised(angles)
        slopes[:, chains.gains] *= angles.swapaxes(0, 1)[:, :, None]
        errors, spreads = self.readings(chains.sensor)[0] - readings, spreads[:, active]
        cost, roots, noise = self.weighed(chains.sensor, errors, np.count_nonzero(spreads, axis=1))
        slopes = slopes[:, active]
        slopes = np.multiply(slopes, roots[:, None], out=slopes).reshape(*spreads.shape, -1)
        curvature = slopes @ slopes.swapaxes(1, 2) * (spreads[:, None] * spreads[..., None])
        eye = np.eye(spreads.shape[1])
        descent = (slopes @ (roots * errors).reshape(len(chains), -1, 1))[..., 0] * spreads
        return Quadratic(cost, curvature * (1 + 1e-13 * eye) + eye, descent), noise

    def refined(
        self, chains: Chains, steps: int, spreads: Array | None = None
    ) -> tuple[Chains, Array]:
        """The chains after so many steps, and their costs. Only parameters with a spread move."""
        sizes = chains.spreads(self.travel) if spreads is None else spreads
        active = sizes.any(0)

        def linearised(geometry: Array) -> Quadratic:
            return self.quadratic(chains.with_geometry(geometry), sizes)[0]

        def moved(geometry: Array, step: Array) -> Array:
            whole = np.zeros_like(sizes)
            whole[:, active] = step * sizes[:, active]
            return chains.with_geometry(geometry).stepped(whole).geometry()

        geometry, costs = minimise(linearised, chains.geometry(), steps, DAMPING, SETTLED, moved)
        return chains.with_geometry(geometry), costs

    def judged(self, chains: Chains) -> tuple[Array, Array, Array]:
        """Three measures (B,) of each chain.

        They are minus its log evidence, by Laplace's approximation; minus the log likelihood that
        it would have on poses left out; and its worst noise over the readings' spread.
        """
        spreads = chains.spreads(self.travel)
        found, noise = self.quadratic(chains, spreads)
        freedom = self.readings(chains.sensor)[1] @ chains.sensor.freedom
        values = len(self) * freedom.sum()
        used = np.minimum(np.count_nonzero(spreads, axis=1) / values, 1 - LEFT)
        misfit = found.cost + used * len(self) * (np.log(noise) @ freedom)
        evidence = misfit + np.linalg.slogdet(found.curvature)[1] / 2
        left_out = misfit - values * np.log1p(-used) / 2
        return np.nan_to_num(evidence, nan=np.inf), left_out, noise.max(1)
