"""The wire format: one frame holds one msgpack map. docs/protocol.md is its authority."""

from __future__ import annotations

import reprlib
from collections.abc import Sized
from typing import Any

import msgpack

Message = dict[str, Any]

PROTOCOL = 1
MAX_BYTES = 32 << 20
MAX_LIST = 100_000
MAX_KEYS = 4096
MAX_VALUES = 4_000_000
MAX_CONTAINERS = 250_000
_SMALL = 64 << 10  # too short to hold more than the totals above, so not worth counting

CODES = (
    "bad_message",
    "bad_request",
    "too_large",
    "not_found",
    "name_in_use",
    "no_model",
    "forbidden",
    "storage",
    "failed",
    "timeout",
)


class PortError(Exception):
    """A refused or unanswered request. `code` is one of `CODES`."""

    def __init__(self, code: str, message: str) -> None:
        super().__init__(message)
        self.code = code

    def reply(self) -> Message:
        return {"ok": False, "error": {"code": self.code, "message": str(self)}}


def show(value: object) -> str:
    """A peer's value, cut short enough to quote in an error."""
    return reprlib.repr(value)


def _plain(value: Any) -> Any:
    if hasattr(value, "tolist"):  # NumPy's arrays and scalars, without importing NumPy
        return value.tolist()
    raise TypeError(f"cannot send a value of type {type(value).__name__}")


def packer() -> Any:
    """A reusable encoder, for one thread."""
    return msgpack.Packer(default=_plain).pack


def pack(message: Message) -> bytes:
    frame: bytes = msgpack.packb(message, default=_plain)
    if len(frame) > MAX_BYTES:  # ZeroMQ would drop it and tell neither side
        raise _oversized(frame)
    return frame


def unpack(frame: bytes) -> Message:
    size = len(frame)
    if size > MAX_BYTES:
        raise _oversized(frame)
    try:
        if size <= MAX_KEYS:
            message = msgpack.unpackb(frame)
        else:
            hook = _Budget() if size > _SMALL else None
            message = msgpack.unpackb(
                frame,
                max_array_len=min(size, MAX_LIST),
                max_map_len=MAX_KEYS,
                list_hook=hook,
                object_hook=hook,
                ext_hook=lambda code, data: hook([]) if hook else None,
            )
    except msgpack.StackError:
        raise PortError("too_large", "the message is nested more than 1024 deep") from None
    except (ValueError, TypeError, OverflowError, MemoryError) as error:
        if size > MAX_KEYS and "exceeds max_" in str(error):
            raise PortError(
                "too_large", f"a list may hold {MAX_LIST} items and a map {MAX_KEYS} keys"
            ) from None
        cause = str(error)[:80] or type(error).__name__
        raise PortError("bad_message", f"the frame is not a msgpack map: {cause}") from None
    if type(message) is not dict:
        kind = type(message).__name__
        raise PortError("bad_message", f"the frame must hold a msgpack map, not {kind}")
    return message


def text(message: Message, key: str) -> str:
    """A request's required string."""
    value = message.get(key)
    if not isinstance(value, str) or not 0 < len(value) <= 255:
        raise PortError(
            "bad_request", f"'{key}' must be text of 1 to 255 characters, not {show(value)}"
        )
    return value


def port_name(name: str) -> str:
    if not name.startswith("/") or " " in name or not name.isprintable():
        raise PortError("bad_request", f"a port name starts with / and has no spaces: {show(name)}")
    return name


def _oversized(frame: bytes) -> PortError:
    return PortError("too_large", f"the message has {len(frame)} bytes; the limit is {MAX_BYTES}")


class _Budget:
    """Stops a decode early: one byte on the wire can become 64 in memory."""

    def __init__(self) -> None:
        self.values = self.containers = 0

    def __call__(self, container: Sized) -> Sized:
        self.values += len(container)
        self.containers += 1
        if self.values > MAX_VALUES or self.containers > MAX_CONTAINERS:
            raise PortError(
                "too_large",
                f"a message may hold {MAX_VALUES} values in {MAX_CONTAINERS} lists and maps",
            )
        return container
