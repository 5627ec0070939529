"""Keeps one reading for each pose at which a robot has come to rest."""

from __future__ import annotations

import math
from collections.abc import Mapping

STILL = 0.002  # radians or metres, within which a joint stands


class Settling:
    """A reading counts once all inputs have stood for so many seconds before its stamp.

    Neither the sensor's latency nor the arm's swaying then matters.
    """

    def __init__(self, seconds: float) -> None:
        self._seconds, self._anchors = seconds, dict[int, float]()
        self._since, self._taken = math.inf, False

    def note(self, t: float, inputs: Mapping[int, float]) -> None:
        """Takes some of the inputs, by their places."""
        anchors = self._anchors
        if any(abs(value - anchors.get(slot, math.inf)) > STILL for slot, value in inputs.items()):
            anchors.update(inputs)
            self._since, self._taken = t, False
        self._since = min(self._since, t)  # the clock may have been set back

    def takes(self, t: float) -> bool:
        """Whether the reading with this stamp is the first of a settled pose."""
        first = not self._taken and t >= self._since + self._seconds
        self._taken |= first
        return first
