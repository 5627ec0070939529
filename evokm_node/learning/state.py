"""What a learner remembers over a restart."""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass, field
from typing import ClassVar

from evokm_node.arrays import Array
from evokm_node.learning.drift import Habits
from evokm_node.learning.jobs import Prior
from evokm_node.learning.schedule import Schedule
from evokm_node.machines.coding import Label
from evokm_node.machines.model import Model


@dataclass
class State:
    COUNTERS: ClassVar = ("last_version", "accepted", "drifts", "retunes", "faults", "dropped")

    schedule: Schedule
    words: list[list[Label]]  # each output's text labels; its rows hold indices into them
    fitted_rows: int = 0  # of the serving version
    mature: bool = False  # it has seen enough for its errors to mean a drift
    prior: Prior | None = None
    last_version: int = 0
    habits: Habits | None = None  # of its errors
    rolled_back_to: int = 0  # the version that the serving one is a copy of
    accepted: int = 0  # and so the next row's number
    drifts: int = 0
    retunes: int = 0
    faults: int = 0
    dropped: Counter[str] = field(default_factory=Counter)  # accepted but not learned, by reason
    frozen: dict[int, float] = field(default_factory=dict)  # channel to its stuck reading
    frozen_since: int = 0
    paused: bool = False
    pinned: bool = False


@dataclass(frozen=True)
class Snapshot:
    """A `State` with the models and rows that go with it."""

    state: State
    model: Model | None  # learns every row
    reference: Model | None  # as promoted; a model that adapts would hide a drift
    window: Array
    again: Array  # passed the guards, and yet to be learned by `model`
    inbox: Array
    range: Array | None
    evidence: Array | None  # the drift detector's sums
    held: Array | None = None  # by the range guard
    stream: tuple[Array, int, Array] | None = None  # what the pipeline remembers
    delays: tuple[float, ...] = ()  # that the rows have
