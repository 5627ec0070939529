"""What a learner remembers over a restart. node/storage/schema.py says how it is stored."""

from __future__ import annotations

from dataclasses import dataclass

from evokm_node.arrays import Array
from evokm_node.features.pipeline import Pipeline
from evokm_node.learning.counters import Counters
from evokm_node.learning.events import Event, Trouble
from evokm_node.learning.knowledge import Knowledge
from evokm_node.learning.readings.rest import Ranges
from evokm_node.learning.readings.screen import Screen
from evokm_node.learning.retuning.schedule import Schedule
from evokm_node.machines.model import Model


@dataclass(frozen=True)
class Memory:
    """A snapshot, which the learner's next call leaves as it is. It copies no rows and no model."""

    knowledge: Knowledge
    counters: Counters
    schedule: Schedule
    serving: Model | None
    rolled_back_to: int  # the version that the serving one is a copy of
    troubles: dict[Trouble, list[int]]  # the faults that last, and their channels
    frozen_at: Array  # the readings of the frozen channels
    pipeline: Pipeline  # with the delays that the rows have, and what is mended in them
    ranges: Ranges | None
    # Rows on their way, the furthest first:
    unjudged: tuple[Array, ...]  # with their derived inputs; the first ones were held back
    stream: tuple[Array, int, Array] | None  # what the pipeline remembers
    screen: Screen  # what the filter of readings remembers
    inbox: tuple[Array, ...]
    stamping: tuple[Array, float] | None  # what the judge of the stamps remembers
    # These are not stored, and serve to go back to a snapshot within one run:
    promoted: Model | None = None  # the newest version, as its file has it
    unfinished: tuple[Event, ...] = ()  # that end what was under way, such as a contact
