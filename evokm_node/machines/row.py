"""One prediction in as few NumPy calls as it takes: at this size, their overhead is the cost."""

from __future__ import annotations

from math import sqrt
from operator import gt, lt

import numpy as np

from evokm_node.arrays import Array
from evokm_node.machines.coding import Coding
from evokm_node.machines.lssvm import Machine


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
    ) -> None:
        self._mean, self._scale = inputs.mean, inputs.scale
        self._basis, self._whitener = machine.basis, machine.basis.whitener
        self._C, self._root, self._novel = machine.C, machine.root, novel
        self._weights = machine.weights * outputs.scale
        self._weights[-1] += outputs.mean
        self._noise = (noise * outputs.scale**2).T.tolist()
        self._low, self._high = ((edge * inputs.scale + inputs.mean).tolist() for edge in bounds)

    def predict(self, x: Array) -> Array:
        y: Array = self._basis.row((x - self._mean) / self._scale)[0].dot(self._weights)
        return y

    def answer(self, x: list[float]) -> tuple[list[float], list[float], bool]:
        k, own = self._basis.row(np.subtract(x, self._mean) / self._scale)
        white, spread = self._whitener.dot(k[:-1]), k.dot(self._root)
        leverage = float(spread.dot(spread)) + self._C * max(own - float(white.dot(white)), 0.0)
        return (
            k.dot(self._weights).tolist(),
            [sqrt(a + b * leverage) for a, b in self._noise],
            leverage > self._novel or any(map(lt, x, self._low)) or any(map(gt, x, self._high)),
        )
