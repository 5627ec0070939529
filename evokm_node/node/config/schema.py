"""The keys of the configuration, and which values go together (docs/configuration.md)."""

from __future__ import annotations

import dataclasses
from functools import cached_property
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import (
    BeforeValidator,
    Field,
    SerializerFunctionWrapHandler,
    StrictInt,
    ValidationInfo,
    field_validator,
    model_serializer,
    model_validator,
)

from evokm_node.errors import EvokmError, SettingError
from evokm_node.features.pipeline import KEYS, SMOOTHING, Pipeline
from evokm_node.kernels.columns import Columns
from evokm_node.kernels.text import parse_kernel
from evokm_node.learning.rows import Layout
from evokm_node.learning.settings import Learning
from evokm_node.machines.coding import MAX_CHANNELS, Channel, numbered, with_derived
from evokm_node.machines.guard import Guard
from evokm_node.node.config.ros import RosConfig
from evokm_node.node.config.sections import (
    File,
    Picks,
    PortName,
    Positive,
    Seconds,
    Section,
    beside_file,
    checked_by,
)
from evokm_node.tuning.settings import MOST_CENTRES, Tuning, torque_scale
from evokm_ports import Network, wire
from evokm_ports.sockets import default_name_server, split_endpoint
from evokm_ports.transport import Transport
from evokm_ports.yarp.bridge import Bridge

MAX_CENTRES = 300  # by default, since every prediction and update costs their square


class ChannelConfig(Section):
    name: Annotated[str, Field(min_length=1, max_length=255)]
    limits: tuple[float, float] | None = None
    period: Positive | None = None

    @field_validator("limits")
    @classmethod
    def _ordered(cls, limits: tuple[float, float]) -> tuple[float, float]:
        if limits[0] >= limits[1]:
            raise ValueError("must be [low, high]")
        return limits


class SourceConfig(Section):
    port: PortName | None = None  # without one: whichever port is connected from outside
    channels: Annotated[list[StrictInt | str], Field(min_length=1)] | None = None
    offset: Seconds = 0.0  # added to its stamps, to bring them onto the other sources' clock
    delay: Seconds = 0.0  # how late it stamps its readings

    @model_serializer(mode="wrap")
    def _without_zeros(self, plain: SerializerFunctionWrapHandler) -> dict[str, Any]:
        return {key: value for key, value in plain(self).items() if value != 0}

    @field_validator("channels")
    @classmethod
    def _from_one(cls, channels: list[int | str]) -> list[int | str]:
        if any(isinstance(channel, int) and channel < 1 for channel in channels):
            raise ValueError("channel numbers count from 1")
        return channels


def _sources(value: Any) -> Any:
    items = value if isinstance(value, list) else [value]
    return [{"port": item} if isinstance(item, str) else item for item in items]


Sources = Annotated[list[SourceConfig], BeforeValidator(_sources)]


class MappingConfig(Section):
    inputs: list[ChannelConfig]
    outputs: list[ChannelConfig]
    input_from: Sources = []
    target_from: Sources = []
    enabled_from: Sources = []
    servo: bool = False
    goal_hold: float = 0.0
    derive: Picks = []
    derive_twice: Picks = []
    past: Picks = []
    direction: Picks = []
    smoothing: Positive = SMOOTHING
    deadband: float = 0.0
    rate: Positive | None = None
    delay: Seconds = 0.0
    max_gap: Positive | None = None
    silence: Positive = 2.0
    blend: Annotated[float, Field(ge=0, le=3600)] = 0.0
    clamp: Any = None
    fallback: Any = None
    learning: Learning = Learning()
    torque_scale: tuple[float, ...] | None = None
    tuning: Tuning = Field(Tuning(max_centres=MAX_CENTRES), validate_default=True)
    model: File | None = None
    follow: PortName | None = None
    yarp_prefix: PortName | None = None
    ros: RosConfig | None = None

    @field_validator("inputs", "outputs", mode="before")
    @classmethod
    def _channels(cls, value: Any, info: ValidationInfo) -> Any:
        if type(value) is float and value.is_integer():
            value = int(value)
        if isinstance(value, str) and value.isdecimal() and len(value) < 9:
            value = int(value)
        count = value if type(value) is int else len(value) if isinstance(value, list) else 0
        if not 1 <= count <= MAX_CHANNELS:
            raise ValueError(
                f"must be a count from 1 to {MAX_CHANNELS} or a list of names, "
                f"not {wire.show(value)}"
            )
        if type(value) is int:
            value = [c.name for c in numbered("x" if info.field_name == "inputs" else "y", count)]
        return [{"name": item} if isinstance(item, str) else item for item in value]

    @field_validator("inputs", "outputs")
    @classmethod
    def _distinct(cls, channels: list[ChannelConfig]) -> list[ChannelConfig]:
        names = [channel.name for channel in channels]
        if twice := {name for name in names if names.count(name) > 1}:
            raise ValueError(f"the channel {min(twice)} is named twice")
        return channels

    @field_validator("input_from", "target_from")
    @classmethod
    def _covering(cls, sources: list[SourceConfig], info: ValidationInfo) -> list[SourceConfig]:
        side = "inputs" if info.field_name == "input_from" else "outputs"
        picked = [len(source.channels) for source in sources if source.channels]
        if picked and len(picked) < len(sources):
            raise ValueError("either every source lists its channels, or none does")
        if picked and side in info.data and sum(picked) != len(info.data[side]):
            raise ValueError(f"picks {sum(picked)} channels for {len(info.data[side])} {side}")
        ports = [source.port for source in sources]
        if len(ports) > 1 and (None in ports or len(set(ports)) < len(ports)):
            raise ValueError("several sources must each name a different port")
        return sources

    @field_validator("torque_scale", mode="before")
    @classmethod
    def _one_for_each(cls, value: Any, info: ValidationInfo) -> tuple[float, ...] | None:
        try:
            given = Tuning(torque_scale=value)
            if "outputs" in info.data:
                given.newton_metres(len(info.data["outputs"]))
        except SettingError as error:
            raise ValueError(error.problem) from None
        return given.torque_scale

    @field_validator("tuning", mode="before")
    @classmethod
    def _small_by_default(cls, value: Any) -> Any:
        if not isinstance(value, dict):
            return value
        scale = {"torque_scale": torque_scale(value.get("torque_scale"))}
        return {"max_centres": MAX_CENTRES} | value | scale

    @field_validator("tuning")
    @classmethod
    def _fitting(cls, tuning: Tuning, info: ValidationInfo) -> Tuning:
        for key in ("max_centres", "centres"):
            if (getattr(tuning, key) or 0) > MOST_CENTRES:
                raise SettingError(key, f"may be {MOST_CENTRES} at most")
        if tuning.urdf:
            tuning = dataclasses.replace(tuning, urdf=str(beside_file(Path(tuning.urdf), info)))
        if scale := info.data.get("torque_scale"):
            if tuning.torque_scale not in (None, scale):
                raise SettingError("torque_scale", "differs from the mapping's own: give only one")
            tuning = dataclasses.replace(tuning, torque_scale=scale)
        if "outputs" in info.data:
            tuning.newton_metres(len(info.data["outputs"]))
            tuning.within_size(len(tuning.grouped(len(info.data["outputs"]))))
        if tuning.preset:  # a window keeps its order, so here the folds do the shuffling
            tuning = dataclasses.replace(tuning, folds=tuning.folds or "shuffled")
        return tuning.resolved()

    @model_validator(mode="after")
    def _consistent(self) -> MappingConfig:
        sources, inputs = self.input_from + self.target_from, self.layout.inputs
        if self.input_from and self.target_from and all(s.offset == "auto" for s in sources):
            raise SettingError("target_from", "must keep its clock: not every offset can be auto")
        if self.tuning.kernel is not None:
            try:
                parse_kernel(self.tuning.kernel).over(Columns.unscaled([c.period for c in inputs]))
            except EvokmError as error:
                raise SettingError("tuning.kernel", str(error)) from None
        if self.tuning.machine == "full" and self.learning.window > MOST_CENTRES:
            limit = f"makes every row a centre, so learning.window may be {MOST_CENTRES} at most"
            raise SettingError("tuning.machine", limit)
        if (self.tuning.joints or 0) > len(inputs):
            raise SettingError("tuning.joints", f"cannot exceed the {len(inputs)} inputs")
        if self.servo and (len(self.outputs) > len(self.inputs) or not self._plain_outputs):
            raise SettingError("servo", "needs a position for each goal, and no period or class")
        if len(self.enabled_from) > 1 or any(len(s.channels or "1") > 1 for s in self.enabled_from):
            raise SettingError("enabled_from", "takes one source, with one channel")
        if self.ros:
            self.ros.check(len(self.inputs), len(self.outputs), self.tuning.torque_scale)
        _ = self.guard
        return self

    @property
    def _plain_outputs(self) -> bool:
        return self.tuning.task != "classification" and not any(c.period for c in self.outputs)

    @cached_property
    def guard(self) -> Guard:
        clamp = [channel.limits for channel in self.outputs] if self.clamp is True else self.clamp
        if self.clamp is True and self.servo:
            raise SettingError("clamp", "needs ranges of its own, since limits are those of goals")
        if self.clamp is True and not any(clamp):
            raise SettingError("clamp", "is true, but no output has limits")
        return Guard.of(len(self.outputs), None if clamp is False else clamp, self.fallback)

    @cached_property
    def layout(self) -> Layout:
        inputs, outputs = (
            [Channel(c.name, c.period) for c in side] for side in (self.inputs, self.outputs)
        )
        settings, unknown = {key: getattr(self, key) for key in KEYS}, self._unknown_delays()
        settings["delay"] = self.delay or ("auto" if unknown else 0.0)
        pipeline = Pipeline.named([channel.name for channel in inputs], **settings)
        limited = tuple(at for at, c in enumerate(self.inputs + self.outputs) if c.limits)
        channels = tuple(with_derived(inputs, pipeline)), tuple(outputs)
        return Layout(*channels, pipeline, unknown, limited, self.servo)

    def _unknown_delays(self) -> tuple[tuple[int, ...], ...]:
        """For each delay that is to be found, the inputs that it moves against the outputs."""
        every, first = tuple(range(len(self.inputs))), 0
        groups = [every] * ("auto" in (self.delay, *(s.delay for s in self.target_from)))
        for key, sources in (("input_from", self.input_from), ("target_from", self.target_from)):
            for source in sources:
                own = every[first : first + len(source.channels or every)]
                first += len(own)
                if source.delay != "auto":
                    continue
                if len(sources) > 1 and (key == "target_from" or not source.channels):
                    raise SettingError(
                        key,
                        "can find the delay of its only source, or of input sources that list "
                        "their channels: give this one in seconds",
                    )
                groups += [own] * (key == "input_from" and own not in groups)
        return tuple(groups)


class Config(Section):
    name: PortName = "/evokm"
    name_server: Annotated[str, checked_by(split_endpoint)] = Field(
        default_factory=default_name_server
    )
    state_dir: File = Field(Path("state"), validate_default=True)
    sync: bool = True  # whether the `ok` of `train:i` waits for the disk
    host: str | None = None
    keys: File | None = None
    insecure: bool = False
    yarp: bool = False
    yarp_server: Annotated[str, checked_by(split_endpoint)] | None = None
    yarp_version: Literal[3, 4] | None = None
    mappings: Annotated[
        dict[Annotated[str, Field(pattern=r"^\w[\w-]*$", max_length=64)], MappingConfig],
        Field(min_length=1, max_length=256),
    ]

    @field_validator("name")
    @classmethod
    def _as_prefix(cls, name: str) -> str:
        return name.rstrip("/")

    def transports(self, network: Network) -> list[Transport]:
        """Those beside ZeroMQ that it asks for."""
        server = split_endpoint(self.yarp_server) if self.yarp_server else None
        return [Bridge(network, server, self.yarp_version)] if self.yarp else []
