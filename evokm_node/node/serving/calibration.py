"""What a mapping says of its kinematic chain: the geometry, the accuracy and each pose's error."""

from __future__ import annotations

import time

import numpy as np

from evokm_node.arrays import Array
from evokm_node.body.export import kinematic
from evokm_node.learning.rows import NUMBER, TIME, VALUES, Layout
from evokm_node.machines.coding import difference
from evokm_node.machines.model import Model
from evokm_ports.wire import Message

NEWEST = 500  # poses whose errors are given
FRESH_SECONDS = 0.4


class CalibrationStatus:
    """A stream revises the model with every row, so the figures are kept for a moment."""

    def __init__(self) -> None:
        self._model: Model | None = None
        self._figures: Message = {}
        self._time = 0.0

    def __call__(self, model: Model | None) -> Message:
        if not (model and model.kinematics):
            return {}
        stale = model is not self._model and time.monotonic() > self._time + FRESH_SECONDS
        if stale or not self._model or model.version != self._model.version:
            self._model, self._time = model, time.monotonic()
            accuracy = {name: own["total"] for name, own in kinematic.accuracy(model).items()}
            chain = kinematic.geometry(kinematic.sketch(model))
            self._figures = {"accuracy": accuracy, "chain": chain}
        return self._figures


def pose_errors(model: Model, layout: Layout, rows: Array) -> Message:
    """Measured less predicted, for the newest of these measured rows that have a number."""
    rows = rows[-NEWEST:]
    x, y = np.hsplit(rows[:, VALUES], [len(layout.measured)])
    x, whole = (
        model.pipeline(rows[:, TIME], x, layout.periods) if len(rows) else (x, np.zeros(0, bool))
    )
    whole &= rows[:, NUMBER] >= 0
    errors = (
        difference(model.outputs.channels, y[whole], model.answer(x[whole]).y)
        if whole.any()
        else y[:0]
    )
    return {"rows": rows[whole, NUMBER].astype(int), "errors": errors}
