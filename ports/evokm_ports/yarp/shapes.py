"""Between Bottles and our messages. The shapes are those of iCub's learningMachine."""

from __future__ import annotations

from math import nan
from typing import Any

from evokm_ports.wire import Message
from evokm_ports.yarp.bottle import Bottle, Vocab


def to_message(bottle: Bottle, envelope: str = "") -> Message:
    """Numbers are `data`, (x…) (y…) is a training pair, and a first word is an `op`."""
    message: Message = {}
    pairs = {item[0]: item[1:] for item in bottle if _is_pair(item)}
    plain = [item for item in bottle if not _is_pair(item)]
    if bottle and isinstance(bottle[0], str):
        words = [item for item in bottle[1:] if not _is_pair(item)]
        message = {"op": str(bottle[0])}
        if message["op"] in ("save", "load", "context", "rename", "forget") and words:
            message["name"] = words.pop(0)
        if words:
            message["mapping"] = words[0]
        if message["op"] == "wait":
            message["wait"] = True
    elif len(plain) == 2 and all(type(item) is list for item in plain):
        message = {"x": plain[0], "y": [None if value == [] else value for value in plain[1]]}
    elif not pairs:
        message = {"data": values_of(bottle)}
    for key, values in pairs.items():
        message[str(key)] = values[0] if len(values) == 1 else values
    fields = envelope.split()
    try:
        seq, t = int(fields[0]), float(fields[1])
    except (ValueError, IndexError):
        return message
    return {"seq": seq, "t": t, **message} if seq >= 0 else message  # -1 marks an invalid Stamp


def _is_pair(item: Any) -> bool:
    return type(item) is list and len(item) > 1 and isinstance(item[0], str)


def values_of(bottle: Bottle) -> list[Any]:
    """Its values, flat. In a robot's extended state, a word after each list says if it is valid."""
    match bottle:
        case [int(rows), int(columns), list(cells)] if len(cells) == rows * columns:  # a Matrix
            return cells
    values: list[Any] = []
    for item, following in zip(bottle, [*bottle[1:], None], strict=False):
        if type(item) is list:
            own = values_of(item)
            values += [nan] * len(own) if type(following) is Vocab and following == "fail" else own
        elif type(item) is not Vocab:
            values.append(item)
    return values


def from_reply(reply: Message) -> Bottle:
    if not reply["ok"]:
        return [Vocab("fail"), reply["error"]["code"], reply["error"]["message"]]
    if "reached" in reply:
        flags = int(reply["reached"]), int(reply["novel"])
        return [reply["x"], _vector(reply["y"]), reply["std"], *flags]
    if "std" in reply:
        pair = [_vector(reply["y"]), reply["std"]]
        return [*pair, reply["jacobian"]] if "jacobian" in reply else pair
    if "help" in reply:
        return [Vocab("help"), *reply["help"]]
    return [Vocab("ok"), *_value({key: value for key, value in reply.items() if key != "ok"})]


def from_broadcast(message: Message) -> tuple[str, Bottle]:
    """The data command with its Stamp, and the Bottle."""
    command = f"D {message['seq'] % 2**31} {message['t']!r}"
    if "data" in message:
        return command, _vector(_value(message["data"]))
    return command, _value({k: v for k, v in message.items() if k not in ("seq", "t")})


def _vector(values: list[Any]) -> list[Any]:
    return [float(value) if type(value) is int else value for value in values]


def _value(value: Any) -> Any:
    """Maps become lists of (key value), as in a YARP Property."""
    if hasattr(value, "tolist"):
        return value.tolist()
    if isinstance(value, dict):
        return [[str(key), _value(item)] for key, item in value.items() if item is not None]
    if isinstance(value, list | tuple):
        return [_value(item) for item in value]
    return [] if value is None else value
