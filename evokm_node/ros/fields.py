"""Reads the numbers at a field's path out of any message."""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import Any

from evokm_node.errors import EvokmError
from evokm_node.node.config.ros import RosSource

_NOT_VALUES = ("header", "layout")


def fields_of(message: Any) -> list[str]:
    names: dict[str, str] = getattr(message, "get_fields_and_field_types", dict)()
    return [name for name in names if name not in _NOT_VALUES]


def joint_names(message: Any) -> list[str] | None:
    names = getattr(message, "name", getattr(message, "joint_names", None))
    return names if isinstance(names, list) else None


def stamp_of(message: Any) -> float:
    """In seconds; 0 if it has none."""
    stamp = getattr(getattr(message, "header", None), "stamp", None)
    return stamp.sec + stamp.nanosec / 1e9 if stamp else 0.0


def frame_of(message: Any) -> str:
    return getattr(getattr(message, "header", None), "frame_id", "")


def child_of(message: Any) -> str:
    return getattr(message, "child_frame_id", "")


def unpacked(messages: Sequence[Any]) -> list[Any]:
    """Each transform of a TFMessage has its own stamp and frames, and is a message of its own."""
    return [own for message in messages for own in _transforms(message) or [message]]


def _transforms(message: Any) -> list[Any]:
    return getattr(message, "transforms", []) if not hasattr(message, "header") else []


class Field:
    """One source of the configuration."""

    def __init__(self, source: RosSource) -> None:
        self.source, self.width = source, len(source.names or ())
        self._path = [int(p) if p.isdecimal() else p for p in re.findall(r"\w+", source.field)]

    def read(self, message: Any) -> dict[int, float]:
        """Its channels that the message has, by their place in the source."""
        source = self.source
        if source.frame not in (None, frame_of(message)):
            return {}
        if source.child not in (None, child_of(message)):
            return {}
        joints = joint_names(message)
        if source.names is None:
            if joints and isinstance(self._at(message), Sequence):
                raise self._error(
                    f"needs names, since joints come in any order: {', '.join(joints)}"
                )
            values = self._numbers(self._at(message))
            self.width = self.width or len(values)
            if not values or len(values) != self.width:
                raise self._error(
                    f"has {len(values)} values" + f", not {self.width}" * bool(values)
                )
            return dict(enumerate(values))
        if joints is None:
            raise self._error("has names, but the message names no joints")
        places = {name: place for place, name in enumerate(joints)}
        ours = {i: places[name] for i, name in enumerate(source.names) if name in places}
        values = self._numbers(self._at(message))
        if ours and len(values) != len(joints):
            raise self._error(f"has {len(values)} values for {len(joints)} joints")
        return {i: values[place] for i, place in ours.items()}

    def _at(self, value: Any) -> Any:
        for part in self._path:
            try:
                value = value[part] if isinstance(part, int) else getattr(value, part)
            except AttributeError:
                known = ", ".join(fields_of(value)) or "no fields"
                raise self._error(f"is no field: {type(value).__name__} has {known}") from None
            except (IndexError, TypeError):
                raise self._error(f"has no item {part}") from None
        return value

    def _numbers(self, value: Any) -> list[float]:
        value = value.tolist() if hasattr(value, "tolist") else value
        if isinstance(value, int | float):
            return [float(value)]
        if isinstance(value, list) and all(type(item) is float for item in value):
            return value
        if isinstance(value, str | bytes):
            raise self._error("holds text, not numbers")
        items = value if isinstance(value, list) else [getattr(value, f) for f in fields_of(value)]
        return [number for item in items for number in self._numbers(item)]

    def _error(self, problem: str) -> EvokmError:
        return EvokmError(f"{self.source.topic}: {self.source.field} {problem}")
