"""A mapping's `ros` section (docs/ros.md). Only `evokm ros` acts on it."""

from __future__ import annotations

from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field, field_validator

from evokm_node.errors import SettingError
from evokm_node.node.config.sections import Positive, Section

_PART = r"[A-Za-z_]\w*"
Topic = Annotated[str, Field(pattern=rf"^(~/|/)?{_PART}(/{_PART})*$", max_length=200)]


def _listed(value: Any) -> Any:
    return value if isinstance(value, list) else [value]


class RosSource(Section):
    topic: Topic
    field: Annotated[str, Field(pattern=rf"^{_PART}(\[\d+\])?(\.{_PART}(\[\d+\])?)*$")]
    names: Annotated[list[str], BeforeValidator(_listed), Field(min_length=1)] | None = None
    frame: str | None = None  # only messages with this frame_id count
    child: str | None = None  # and with this child_frame_id, as on /tf
    offset: float = 0.0  # seconds added to its stamps

    @field_validator("names")
    @classmethod
    def _distinct(cls, names: list[str]) -> list[str]:
        if len(set(names)) < len(names):
            raise ValueError("a joint is named twice")
        return names


RosSources = Annotated[list[RosSource], BeforeValidator(_listed)]


class RosExplore(Section):
    speed: Positive | list[Positive]
    acceleration: Positive | list[Positive]
    limits: list[tuple[float, float] | None] | None = None
    seconds: Positive | None = None
    rate: Positive | None = None


class RosConfig(Section):
    inputs: Annotated[RosSources, Field(min_length=1)]
    outputs: RosSources = []  # without them the bridge only predicts
    enabled: RosSource | None = None  # whether the robot's drives are on
    settle: Positive | None = None  # seconds that the robot must stand for, for one row a pose
    explore: RosExplore | None = None  # the limits of proposed motions (docs/explore.md)
    qos: Literal["auto", "reliable", "best_effort"] = "auto"
    max_rate: Positive | None = None  # of predictions
    description: Topic | None = None  # the topic with the robot's URDF
    base_frame: str = ""  # the link along whose axes the force is given; by default the root
    # Neither has a default, since a wrong guess would drive the robot with the wrong torques.
    effort_unit: Literal["Nm", "current"] | None = None  # of the efforts that are measured
    robot_compensates_gravity: bool | None = None  # whether it adds that to a commanded effort

    def check(self, inputs: int, outputs: int, torque_scale: tuple[float, ...] | None) -> None:
        """A source without names has as many channels as its first message says."""
        if self.effort_unit == "current" and not torque_scale:
            problem = "is current, so the mapping needs torque_scale: the N·m in one unit of each"
            raise SettingError("ros.effort_unit", f"{problem} output")
        if self.effort_unit == "Nm" and {*(torque_scale or ())} - {1}:
            raise SettingError("ros.effort_unit", "is Nm, but torque_scale gives another unit")
        for key, sources, count in (
            ("inputs", self.inputs, inputs),
            ("outputs", self.outputs, outputs),
        ):
            least = sum(len(source.names or [None]) for source in sources)
            if sources and (least > count or (least < count and all(s.names for s in sources))):
                raise SettingError(f"ros.{key}", f"has {least} channels for the {count} {key}")
