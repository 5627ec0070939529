"""Reads the node's configuration (docs/configuration.md). An error names the key and its line."""

from __future__ import annotations

import dataclasses
import difflib
from pathlib import Path
from typing import Any

from pydantic import (
    ValidationError,
)

from evokm_node.body import urdf
from evokm_node.errors import EvokmError, SettingError
from evokm_node.files.text import read_text
from evokm_node.learning.adoption import conformed
from evokm_node.learning.settings import Learning
from evokm_node.machines.model import Model
from evokm_node.node.config import yaml_text
from evokm_node.node.config.ros import RosConfig, RosSource
from evokm_node.node.config.schema import ChannelConfig, Config, MappingConfig, SourceConfig
from evokm_node.tuning.settings import Tuning
from evokm_ports import Keys, wire

__all__ = [
    "ChannelConfig",
    "Config",
    "MappingConfig",
    "SourceConfig",
    "check_files",
    "check_urdfs",
    "load",
    "parse",
]

MAX_BYTES = 1 << 20


def load(path: Path) -> Config:
    return parse(read_text(path, MAX_BYTES), path)


def check_files(config: Config) -> None:
    """Raises unless the key, the models and the URDF files that it names can be used."""
    if config.keys:
        Keys.load(config.keys)
    for mapping in config.mappings.values():
        if mapping.model:
            conformed(Model.load(mapping.model), mapping.layout)
    check_urdfs(config)


def check_urdfs(config: Config) -> None:
    for mapping in config.mappings.values():
        if path := mapping.tuning.urdf:
            names = [channel.name for channel in mapping.inputs]
            urdf.read_body(path, mapping.tuning.urdf_joints, names, mapping.tuning.joints)


def parse(text: str, path: Path = Path("config.yaml")) -> Config:
    try:
        document, lines = yaml_text.parse(text.replace("\xa0", " "))  # as pasted from a page
    except EvokmError as error:
        raise EvokmError(f"{path}, {error}") from None
    if not isinstance(document, dict):
        raise EvokmError(f"{path}, line 1: expected keys such as name and mappings")
    try:
        return Config.model_validate(document, context={"folder": path.parent})
    except ValidationError as invalid:
        # A misspelt key is also a missing one, and the spelling is the news.
        faults = sorted(invalid.errors(), key=lambda fault: fault["type"] == "missing")
        raise EvokmError("\n".join(f"{path}, {_explain(f, lines)}" for f in faults[:5])) from None


def _explain(fault: Any, lines: dict[yaml_text.Place, int]) -> str:
    place, cause = tuple(fault["loc"]), fault.get("ctx", {}).get("error")
    problem = f"{fault['msg'][0].lower()}{fault['msg'][1:]}, not {wire.show(fault['input'])}"
    if isinstance(cause, SettingError):
        place, problem = (*place, *cause.key.split(".")), cause.problem
    elif cause:
        problem = str(cause)
    elif fault["type"] == "missing":
        problem = "is missing"
    elif fault["type"] in ("extra_forbidden", "unexpected_keyword_argument"):
        close = difflib.get_close_matches(str(place[-1]), _KEYS, 1, cutoff=0.7)
        problem = "is not a key here" + (f"; did you mean {close[0]}?" if close else "")
        problem = problem.replace(f"did you mean {place[-1]}?", "it belongs in another section")
    elif place[-1:] == ("[key]",):
        place, problem = place[:-1], "a mapping's name is up to 64 letters, digits, - and _"
    elif fault["type"] == "string_pattern_mismatch":
        like = "position, or wrench.force.x" if place[-1] == "field" else "/joint_states"
        problem = f"must be a ROS name such as {like}, not {wire.show(fault['input'])}"
    elif fault["type"] in ("model_type", "dataclass_type", "dict_type"):
        problem = f"must hold keys and values, not {wire.show(fault['input'])}"
    line = next(lines[place[:n]] for n in range(len(place), -1, -1) if place[:n] in lines)
    return f"line {line}: {'.'.join(map(str, place))}: {problem}"


_KEYS = [
    *(
        key
        for c in (Config, MappingConfig, ChannelConfig, SourceConfig, RosConfig, RosSource)
        for key in c.model_fields
    ),
    *(field.name for c in (Learning, Tuning) for field in dataclasses.fields(c)),
]
