"""One chain with its joints' errors, and the Gaussian posterior of their parameters.

It is an LS-SVM in the primal: the readings' slopes by the parameters are its features.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from evokm_node.arrays import Array
from evokm_node.kinematics import chain as chains
from evokm_node.kinematics.algebra import Triple, Value, each, join
from evokm_node.kinematics.chain import Chains, Joints
from evokm_node.kinematics.joint_errors import KINDS, JointErrors, Kinematics
from evokm_node.kinematics.sensors import Sensor

PLAIN = 6.0  # by which a χ² must exceed its degrees of freedom


@dataclass(frozen=True, eq=False)
class Calibration:
    """Its K parameters are the chain's and then the errors' weights. Of those, k are fitted."""

    chain: Chains  # just one
    centres: Array  # (M,): of the inputs
    errors: JointErrors
    spreads: Array  # (K,): the prior's deviations, which are 0 for what is not fitted
    offsets: Array  # (K,): from the prior's mean. NaN for a vague prior, which has no mean.
    root: Array  # (k, k): the posterior's covariance is root rootᵀ

    @property
    def sensor(self) -> Sensor:
        return self.chain.sensor

    @cached_property
    def fitted(self) -> Array:
        """(k,): their places."""
        return np.flatnonzero(self.spreads)

    @property
    def without_errors(self) -> Calibration:
        return replace(self, errors=replace(self.errors, weights=0 * self.errors.weights))

    def flaws(self, joint: int | None = None) -> list[str]:
        """The kinds of error that the poses plainly show, in this joint or in any (Wald's test)."""
        errors, found = self.errors, []
        roots = self.root[len(self.root) - len(errors) :]
        for kind, name in enumerate(KINDS):
            own = (errors.table[:, 0] == kind) & (joint is None or errors.joints == joint)
            weights, covariance = errors.weights[own], roots[own] @ roots[own].T
            if (
                own.any()
                and weights @ np.linalg.lstsq(covariance, weights, rcond=None)[0]
                > PLAIN + own.sum()
            ):
                found.append(name)
        return found

    def angles(self, x: Array) -> Array:
        """(N, 1, n): where the joints really are, for the inputs (n, M)."""
        return np.asarray(self.corrected(self._centred(x), self._posed)[0])

    def corrected(self, inputs: Value, posed: Kinematics) -> tuple[Value, Value, Value]:
        """The joints' angles with their errors and without, and the errors' features.

        The inputs are less their centres.
        """
        chain = self.chain
        angles = inputs[chain.drivers[0]] * each(chain.units[0], inputs)
        if not len(self.errors):
            return angles, angles, angles[:0]
        features = self.errors.features(chain, inputs, angles, posed)
        return self.errors.added(angles, features), angles, features

    def read(self, x: Array) -> Array:
        """The sensor's readings (f, n), for the inputs (n, M)."""
        return np.asarray(self.chain.read(self.angles(x))[0])

    def linearised(self, x: Array) -> tuple[Array, Array]:
        """The readings (f, n), and their slopes (k, f, n) by the fitted parameters."""
        angles, nominal, features = self.corrected(self._centred(x), self._posed)
        [readings], [slopes] = self.chain.linearised(angles)
        return readings, self.by_fitted(slopes, nominal, features)

    def by_fitted(self, slopes: Value, nominal: Value, features: Value) -> Value:
        """From the slopes that `Chains.linearised` gives, and two results of `corrected`."""
        gains = self.chain.gains
        parts = [slopes[: gains.start], slopes[gains] * nominal, slopes[gains.stop :]]
        if len(self.errors):
            parts.append(slopes[gains][self.errors.joints] * features)
        return join(parts)[self.fitted]

    def stepped(self, step: Array) -> Calibration:
        """With the fitted parameters changed by (k,)."""
        whole, size = np.zeros(len(self.spreads)), self.chain.size
        whole[self.fitted] = step
        errors = replace(self.errors, weights=self.errors.weights + whole[size:])
        chain = self.chain.stepped(whole[None, :size])
        return replace(self, chain=chain, errors=errors, offsets=self.offsets + whole)

    def _centred(self, x: Array) -> Array:
        return np.ascontiguousarray((x - self.centres).T[:, None])

    def _posed(
        self, links: Array, hand: Array, angles: Array
    ) -> tuple[Joints, Sequence[Triple] | Array]:
        return chains.posed(links, self.chain.slides, hand, angles)
