"""A model's channels as joints' fields."""

from __future__ import annotations

from collections.abc import Sequence
from math import nan
from typing import Any

from evokm_node.errors import EvokmError
from evokm_node.node.config import MappingConfig
from evokm_node.node.config.ros import RosSource

FIELDS = ("position", "velocity", "effort")
ORDERS = ("positions", "velocities", "accelerations")  # of a trajectory's point


def joint_channels(sources: Sequence[RosSource]) -> list[tuple[str, str]] | None:
    """The field and the joint of each channel, if all are JointState's."""
    if sources and all(source.names and source.field in FIELDS for source in sources):
        return [(source.field, name) for source in sources for name in source.names or ()]
    return None


def model_channels(config: MappingConfig) -> tuple[list[tuple[int, str]], list[str]]:
    """The order and the joint of each input, derived ones too, and the joint of each effort."""
    assert config.ros is not None
    measured, pipeline = joint_channels(config.ros.inputs), config.layout.pipeline
    outputs = joint_channels(config.ros.outputs) or [("", "")]
    only_efforts = {field for field, _ in outputs} == {"effort"}
    if measured is None or pipeline.past or pipeline.direction or not only_efforts:
        raise EvokmError("efforts need a mapping from joints' positions and rates to their efforts")
    inputs = [(FIELDS.index(field), name) for field, name in measured]
    inputs += [(inputs[i][0] + 1, inputs[i][1]) for i in pipeline.derive]
    inputs += [(inputs[i][0] + 2, inputs[i][1]) for i in pipeline.derive_twice]
    if any(field == "effort" for field, _ in measured) or max(inputs)[0] >= len(ORDERS):
        raise EvokmError("a trajectory has only positions, velocities and accelerations")
    return inputs, [name for _, name in outputs]


class JointLayout:
    """Outputs that are no joints' fields go by their own names, as positions."""

    def __init__(self, config: MappingConfig) -> None:
        assert config.ros is not None
        channels = joint_channels(config.ros.outputs) or [
            ("position", c.name) for c in config.outputs
        ]
        self.names = [*dict.fromkeys(name for _, name in channels)]
        self._places = {
            field: [
                channels.index((field, n)) if (field, n) in channels else -1 for n in self.names
            ]
            for field in {field for field, _ in channels}
        }

    def fields(self, values: Sequence[Any]) -> dict[str, list[float]]:
        padded = [*(nan if isinstance(value, str) else float(value) for value in values), nan]
        return {field: [padded[place] for place in own] for field, own in self._places.items()}
