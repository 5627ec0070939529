"""From one mapping's ROS messages to training rows, and to the newest inputs. It has no I/O."""

from __future__ import annotations

import itertools
import time
from collections import Counter
from collections.abc import Callable
from math import isfinite, nan
from typing import Any

from evokm_node.errors import EvokmError
from evokm_node.features.pairing import Pairer
from evokm_node.features.settling import Settling
from evokm_node.node.config import MappingConfig
from evokm_node.ros.fields import Field, child_of, frame_of, joint_names

Row = list[float]


class Streams:
    """`warn` takes a sentence. Slots count the inputs first, then the outputs."""

    def __init__(
        self,
        config: MappingConfig,
        warn: Callable[[str], None],
        clock: Callable[[], float] = time.monotonic,
    ) -> None:
        assert config.ros is not None
        self._config, self._warn, self._clock = config, warn, clock
        self._sides = [[*map(Field, side)] for side in (config.ros.inputs, config.ros.outputs)]
        self._channels = config.layout.measured + config.layout.outputs
        self._inputs = len(config.inputs)
        periods = [channel.period for channel in self._channels]
        self._pairer = Pairer(periods, self._inputs, config.max_gap)
        self._settling = Settling(config.ros.settle) if config.ros.settle else None
        self._owners: dict[int, tuple[object, float]] = {}  # each slot's stream, and when it spoke
        self._newest: dict[int, float] = {}
        self._joints: set[str] = set()
        self._lost: Counter[str] = Counter()
        self._switch, self._enabled = config.ros.enabled and Field(config.ros.enabled), True
        self.topics = [*dict.fromkeys(f.source.topic for side in self._sides for f in side)]

    @property
    def lost(self) -> Counter[str]:
        return self._lost + self._pairer.unmatched

    def take(self, topic: str, message: Any, t: float) -> tuple[list[Row], bool]:
        """The rows [t, inputs…, outputs…] that it completes, and whether it brought inputs.

        Their readings are NaN while the robot is not enabled.
        """
        try:
            parts = self._read(topic, message)
        except EvokmError as error:
            self._lost["malformed"] += 1
            self._warn(str(error))
            return [], False
        rows, fresh, now = [], False, self._clock()
        stream = (
            topic,
            (frame_of(message), child_of(message)),
            frozenset(joint_names(message) or ()),
        )
        for offset, values in parts.items():
            if not (self._owns(stream, values, now) and self._finite(topic, values)):
                continue
            if min(values) < self._inputs:
                self._newest.update(values)
                fresh = True
                if self._settling:
                    self._settling.note(
                        t + offset, {k: v for k, v in values.items() if k < self._inputs}
                    )
            if self._sides[1]:
                slots = tuple(sorted(values))
                rows += self._pairer.add(slots, t + offset, [values[slot] for slot in slots])
        rows = [row for row in rows if not self._settling or self._settling.takes(row[0])]
        return rows if self._enabled else [[row[0]] + [nan] * len(row[1:]) for row in rows], fresh

    def switch(self, message: Any) -> None:
        """Takes a message that says whether the robot is enabled."""
        try:
            values = self._switch.read(message) if self._switch else {}
        except EvokmError as error:
            self._warn(str(error))
        else:
            self._enabled = all(values.values()) if values else self._enabled

    def inputs(self) -> Row | None:
        """The newest value of every input, unless one is missing or stale."""
        slots, oldest = range(self._inputs), self._clock() - self._config.silence
        if all(slot in self._newest and self._owners[slot][1] >= oldest for slot in slots):
            return [self._newest[slot] for slot in slots]
        return None

    def missing(self) -> list[str]:
        """A sentence for each joint that the topics ought to have, once others have come."""
        return [
            f"{field.source.topic} has no joint {name}; it has {', '.join(sorted(self._joints))}"
            for field in itertools.chain(*self._sides)
            for name in field.source.names or ()
            if self._joints and name not in self._joints
        ]

    def _read(self, topic: str, message: Any) -> dict[float, dict[int, float]]:
        """The values by slot, for each offset that the topic's sources have."""
        if len(self._joints) < 1000:
            self._joints.update(joint_names(message) or ())
        parts: dict[float, dict[int, float]] = {}
        ends = 0, self._inputs, len(self._channels)
        for key, side, first, end in zip(
            ("inputs", "outputs"), self._sides, ends, ends[1:], strict=False
        ):
            found = [field.read(message) if field.source.topic == topic else {} for field in side]
            if not side or not all(field.width for field in side):
                continue  # the sources after one that has not spoken yet have no places
            if (count := sum(field.width for field in side)) != end - first:
                raise EvokmError(
                    f"ros.{key} give {count} values, and the mapping has {end - first} {key}"
                )
            for field, values in zip(side, found, strict=True):
                if values:
                    own = parts.setdefault(field.source.offset, {})
                    own.update((first + place, value) for place, value in values.items())
                first += field.width
        return parts

    def _owns(
        self, stream: tuple[str, object, object], values: dict[int, float], now: float
    ) -> bool:
        """A channel stays with one publisher until that falls silent."""
        for slot in values:
            owner, heard = self._owners.get(slot, (stream, now))
            if owner != stream and now - heard < self._config.silence:
                self._lost["second_publisher"] += 1
                self._warn(
                    f"{stream[0]} has two sources of {self._channels[slot].name}: keeping to the "
                    "first. Give the source a frame, or the publishers topics of their own"
                )
                return False
        self._owners.update(dict.fromkeys(values, (stream, now)))
        return True

    def _finite(self, topic: str, values: dict[int, float]) -> bool:
        if bad := [self._channels[slot].name for slot, v in values.items() if not isfinite(v)]:
            self._lost["not_finite"] += 1
            self._warn(f"{topic} has NaN or infinity in {', '.join(bad)}, so it is not used")
        return not bad
