"""One prediction in as few NumPy calls as it takes: at this size, their overhead is the cost."""

from __future__ import annotations

from math import sqrt
from operator import gt, lt

import numpy as np

from evokm_node.arrays import Array
from evokm_node.machines.coding import Coding
from evokm_node.machines.lssvm import Machine
from evokm_node.machines.restraint import Restraint


class RowPredictor:
    """For a model with one machine and plain channels. Agrees with `Model.answer`."""

    def __init__(
        self,
        machine: Machine,
        inputs: Coding,
        outputs: Coding,
        noise: Array,
        bounds: tuple[Array, Array],
        novel: float,
        restraint: Restraint,
    ) -> None:
        self._mean, self._scale = inputs.mean, inputs.scale
        self._basis, self._whitener = machine.basis, machine.basis.whitener
        self._C, self._root, self._novel = machine.C, machine.root, novel
        self._weights = machine.weights * outputs.scale
        self._weights[-1] += outputs.mean
        self._noise = (noise * outputs.scale**2).T.tolist()
        self._low, self._high = ((edge * inputs.scale + inputs.mean).tolist() for edge in bounds)
        self._restraint, self._outputs = restraint, outputs
        # No z within this squared length is restrained, which one call can tell.
        self._near = max(0.0, float(np.min(restraint.edges * [[-1], [1]]))) ** 2

    def predict(self, x: Array) -> Array:
        z = (x - self._mean) / self._scale
        y: Array = self._basis.row(z)[0].dot(self._weights)
        return y if z.dot(z) < self._near else self._restrained(z, y)

    def answer(self, x: list[float]) -> tuple[list[float], list[float], bool]:
        z = np.subtract(x, self._mean) / self._scale
        k, own = self._basis.row(z)
        white, spread = self._whitener.dot(k[:-1]), k.dot(self._root)
        leverage = float(spread.dot(spread)) + self._C * max(own - float(white.dot(white)), 0.0)
        y, outside = k.dot(self._weights), any(map(lt, x, self._low)) or any(map(gt, x, self._high))
        return (
            (self._restrained(z, y) if outside else y).tolist(),
            [sqrt(a + b * leverage) for a, b in self._noise],
            leverage > self._novel or outside,
        )

    def _restrained(self, z: Array, y: Array) -> Array:
        scores = self._restraint(z[None], self._outputs.encode(y[None]))
        return np.asarray(self._outputs.decode(scores)[0][0])
