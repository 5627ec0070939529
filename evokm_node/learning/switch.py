"""A switch of context that the robot has announced, and the rows that come before it."""

from __future__ import annotations

from dataclasses import dataclass

from evokm_node.arrays import Array
from evokm_node.learning.rows import NUMBER, TIME

LATENCY = 0.5  # seconds that a row may take from its stamp to the node


@dataclass(frozen=True)
class Switch:
    name: str
    context: int  # the number that a pending one will enter, or that a past one has left
    t: float  # NaN if the robot gave no stamp
    mass: float | None
    accepted: int  # the count of rows when it was announced,
    newest: float  # and the newest one's stamp

    def preceded_by(self, rows: Array) -> int:
        """How many of the first rows come before it. Without a stamp, a row's number tells."""
        stamps, accepted = rows[:, TIME], rows[:, NUMBER] < self.accepted
        before = (stamps < self.t) | (accepted & ~(stamps >= self.t))
        return int(before.cumprod().sum())
