"""Whether an error's outputs are no measurement of a working robot."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from evokm_node.arrays import Array
from evokm_node.features import validity
from evokm_node.learning.constants import NORMAL
from evokm_node.learning.diagnosis.innovations import Innovations
from evokm_node.learning.events import Trouble
from evokm_node.learning.readings.habits import LEAP
from evokm_node.learning.rows import Layout
from evokm_node.machines.model import Model, extent

ENOUGH = 8  # rows to show that a channel is noise. Two outliers among them do not.


class Finding(NamedTuple):
    trouble: Trouble
    channels: list[int]
    is_clear: bool  # or else it is too early to say


def trouble(model: Model, layout: Layout, rows: Innovations, bounds: Array) -> Finding | None:
    """That of the newest of an error's rows. `bounds` (2, channels) are the extremes so far."""
    if not (model.outputs.plain and rows):
        return None
    first, rows = len(layout.inputs), rows[-validity.WINDOW :]
    y, expected = layout.y(rows.rows), model.predict(layout.x(rows.rows))
    noise, bounds = np.sqrt(model.noise[0]) * model.outputs.scale, extent(bounds[:, first:], y)
    for reason, flawed in validity.flaws(y, noise, bounds, expected).items():
        own, channels = Trouble(reason), first + np.flatnonzero(flawed[-1])
        if len(channels) and (own is not Trouble.DRIVES_OFF or layout.is_dynamic or model.shared):
            enough = ENOUGH if own is Trouble.UNRELATED else validity.RUN
            return Finding(own, channels.tolist() * own.is_fault, len(rows) >= enough)
    # A contact's error leaps once, and noise goes on leaping.
    span = np.ptp(bounds, axis=0)
    leaps = np.abs(np.diff(y - expected, axis=0)) > np.maximum(LEAP * span, 2 * NORMAL * noise)
    early = len(rows) < ENOUGH and leaps.any() and validity.is_smooth(expected, span)
    restless = validity.turning(y, noise, span, expected)[-1].max() > validity.RESTLESS
    return Finding(Trouble.UNRELATED, [], False) if early or restless else None
