"""YARP's Bottle, in binary and as text. A Bottle is a list of numbers, words, blobs and lists."""

from __future__ import annotations

import re
import struct
from typing import Any

from evokm_ports.wire import MAX_BYTES, MAX_CONTAINERS, MAX_LIST, MAX_VALUES

Bottle = list[Any]
MAX_DEPTH = 32

INT32, STRING, VOCAB, BLOB, INT64, VOCAB64, LIST, DICT = 1, 4, 9, 12, 17, 18, 256, 768
_WHOLES = {32: "b", 64: "h", INT32: "i", INT64: "q"}
_REALS = {3: {128: "f", 10: "d"}, 4: {10: "f", 20: "d"}}  # by YARP's generation
_FLOAT64 = {3: 10, 4: 20}
_INT = struct.Struct("<i")


class BottleError(ValueError):
    """Bytes or text that are not a Bottle, or are one past the limits."""


class Vocab(str):
    """A word of up to four characters, written [ok]."""

    __slots__ = ()


def has_reals(value: Any) -> bool:
    """Whether the generations encode it differently."""
    if isinstance(value, list | tuple):
        return any(map(has_reals, value))
    return isinstance(value, float) or (isinstance(value, int) and abs(value) >= 2**63)


def encode(bottle: Bottle, generation: int = 3) -> bytes:
    tag, body = _encode(bottle, _FLOAT64[generation])
    return _INT.pack(tag) + body


def _encode(value: Any, real: int) -> tuple[int, bytes]:
    if isinstance(value, list | tuple):
        count = _INT.pack(len(value))
        if value and all(type(item) is float for item in value):  # all that a C++ Vector reads
            return LIST + real, count + struct.pack(f"<{len(value)}d", *value)
        items = [_encode(item, real) for item in value]
        tags = {tag for tag, _ in items}
        if len(tags) == 1 and (tag := tags.pop()) < LIST:
            return LIST + tag, count + b"".join(body for _, body in items)
        return LIST, count + b"".join(_INT.pack(tag) + body for tag, body in items)
    if isinstance(value, bool | Vocab):
        word = value.encode("latin-1") if isinstance(value, str) else b"1" * value
        return VOCAB, word.ljust(4, b"\0")
    if isinstance(value, int) and -(2**63) <= value < 2**63:
        tag = INT32 if -(2**31) <= value < 2**31 else INT64
        return tag, struct.pack("<" + _WHOLES[tag], value)
    if isinstance(value, int | float):
        return real, struct.pack("<d", value)
    data = value.encode() if isinstance(value, str) else bytes(value)
    return STRING if isinstance(value, str) else BLOB, _INT.pack(len(data)) + data


def decode(data: bytes) -> Bottle:
    return decode_any(data)[0]


def decode_any(data: bytes, known: int | None = None) -> tuple[Bottle, int | None]:
    """The Bottle, and the generation that it shows or that was `known`.

    One tag means 8 bytes in YARP 3 and 4 in YARP 4, so only one reading ends where the bytes do.
    """
    readings, faults = {}, []
    for generation in (4, 3) if known == 4 else (3, 4):
        try:
            readings[generation] = bottle = _read(data, generation)
        except BottleError as error:
            faults.append(error)
            continue
        if generation == known or not has_reals(bottle):
            return bottle, known
    if len(readings) > 1:
        raise BottleError("it reads differently in YARP 3 and 4: set yarp_version")
    if not readings:
        raise faults[0]
    generation, bottle = readings.popitem()
    return bottle, generation


def _read(data: bytes, generation: int) -> Bottle:
    formats = _WHOLES | _REALS[generation]
    values = lists = offset = 0

    def take(count: int) -> bytes:
        nonlocal offset
        offset += count
        if offset > len(data):
            raise BottleError("the Bottle is cut short")
        return data[offset - count : offset]

    def integer() -> int:
        return int(_INT.unpack(take(4))[0])

    def length(most: int) -> int:
        if not 0 <= (count := integer()) <= most:
            raise BottleError(f"a length of {count} is outside 0 to {most}")
        return count

    def value(tag: int, depth: int) -> Any:
        nonlocal values, lists
        if tag in formats:
            return struct.unpack("<" + formats[tag], take(struct.calcsize("<" + formats[tag])))[0]
        if tag in (VOCAB, VOCAB64):
            word = take(4 if tag == VOCAB else 8).rstrip(b"\0").decode("latin-1")
            return word == "1" if word in ("", "1") else Vocab(word)
        if tag in (STRING, BLOB):
            data = take(length(MAX_BYTES))
            return data if tag == BLOB else data.decode(errors="replace").removesuffix("\0")
        if depth > MAX_DEPTH:
            raise BottleError(f"lists are nested more than {MAX_DEPTH} deep")
        if tag == DICT:
            return value(integer(), depth + 1)
        if not LIST <= tag < 2 * LIST:
            raise BottleError(f"{tag} is not a Bottle's type tag")
        count, shared = length(MAX_LIST), tag - LIST
        values, lists = values + count, lists + 1
        if values > MAX_VALUES or lists > MAX_CONTAINERS:
            raise BottleError("the Bottle holds too many values")
        if shared in formats:
            form = f"<{count}{formats[shared]}"
            return list(struct.unpack(form, take(struct.calcsize(form))))
        return [value(shared or integer(), depth + 1) for _ in range(count)]

    bottle = value(integer(), 1)
    if not isinstance(bottle, list):
        raise BottleError("a message must be a list")
    if offset < len(data):
        raise BottleError("bytes follow the Bottle's end")
    return bottle


_TOKEN = re.compile(r'"(?:[^"\\]|\\.)*"|\[[^\]\s]{0,4}\]|\{[^{}]*\}|[()"]|[^\s()",]+', re.S)
_WHOLE = re.compile(r"[-+]?(\d{1,18}|0[xX][0-9a-fA-F]{1,15})", re.ASCII)
_REAL = re.compile(r"[-+]?((\d+(\.\d*)?|\.\d+)([eE][-+]?\d+)?|inf|nan)", re.ASCII)
_ESCAPES = {"n": "\n", "r": "\r", "t": "\t", "0": "\0"}
_QUOTED = str.maketrans({"\\": "\\\\", '"': '\\"', "\n": "\\n", "\r": "\\r", "\0": "\\0"})


def from_text(text: str) -> Bottle:
    stack: list[Bottle] = [[]]
    for count, match in enumerate(_TOKEN.finditer(text)):
        token = match[0]
        if count > MAX_CONTAINERS or len(stack) > MAX_DEPTH:
            raise BottleError(f"a Bottle may have {MAX_DEPTH} levels, and {MAX_CONTAINERS} items")
        if token == "(":
            stack[-1].append([])
            stack.append(stack[-1][-1])
        elif token == ")" and len(stack) > 1:
            stack.pop()
        elif token in (")", '"'):
            raise BottleError(f"{token} has no partner")
        else:
            stack[-1].append(_from_token(token))
    if len(stack) > 1:
        raise BottleError("( has no partner")
    return stack[0]


def _from_token(token: str) -> Any:
    if token[0] == '"':
        return re.sub(r"\\(.)", lambda m: _ESCAPES.get(m[1], m[1]), token[1:-1], flags=re.S)
    if token[0] + token[-1] == "[]" and len(token) <= 6 and token.isascii():
        return Vocab(token[1:-1])
    if token[0] + token[-1] == "{}":
        try:
            return bytes(map(int, token[1:-1].split()))
        except ValueError:
            raise BottleError("a blob holds numbers from 0 to 255") from None
    if _WHOLE.fullmatch(token):
        return int(token, 16 if "x" in token.lower() else 10)
    if _REAL.fullmatch(token):
        return float(token)
    return {"true": True, "false": False}.get(token, token)


def to_text(bottle: Bottle) -> str:
    return " ".join(map(_to_token, bottle))


def _to_token(value: Any) -> str:
    if isinstance(value, list | tuple):
        return f"({to_text(list(value))})"
    if isinstance(value, Vocab):
        return f"[{value}]"
    if isinstance(value, str):
        bare = re.fullmatch(r"[A-Za-z_]\w*", value, re.ASCII) and _from_token(value) == value
        return value if bare else f'"{value.translate(_QUOTED)}"'
    if isinstance(value, bytes):
        return "{" + " ".join(map(str, value)) + "}"
    return repr(value).lower()
