"""A Model as a record and as a file (docs/formats.md). Every field is checked on the way in."""

from __future__ import annotations

import dataclasses
from pathlib import Path
from typing import Any

import numpy as np

from evokm_node import archive
from evokm_node.archive import DamagedError, Record
from evokm_node.arrays import Array
from evokm_node.errors import EvokmError
from evokm_node.kernels.text import parse_kernel
from evokm_node.machines.coding import MAX_CHANNELS, MAX_CLASSES, Channel, Coding
from evokm_node.machines.lssvm import Basis, Machine
from evokm_node.machines.model import Head, Model


def save(model: Model, path: Path) -> None:
    archive.write(path, encode(model))


def load(path: Path) -> Model:
    try:
        return decode(archive.read(path))
    except EvokmError as error:
        raise type(error)(f"cannot read the model {path}: {error}") from None


def encode(model: Model) -> bytes:
    return archive.encode(to_record(model))


def decode(data: bytes, like: Model | None = None) -> Model:
    return from_record(archive.decode(data)[0], like)


def to_record(model: Model) -> Record:
    return {
        "kind": "model",
        "version": model.version,
        "revision": model.revision,
        "inputs": _coding_record(model.inputs),
        "outputs": _coding_record(model.outputs),
        "noise": model.noise,
        "box": model.box,
        "heads": [
            {
                "columns": head.columns,
                "familiar": head.familiar,
                "kernel": str(head.machine.basis.kernel),
                "C": head.machine.C,
                "centres": head.machine.basis.centres,
                "weights": head.machine.weights,
                "root": head.machine.root,
            }
            for head in model.heads
        ],
    }


def from_record(record: Record, like: Model | None = None) -> Model:
    """Bases that equal those of `like` are shared with it, which saves factorising them again."""
    try:
        if record["kind"] != "model":
            raise ValueError("it is another kind of record")
        inputs, outputs = _coding(record["inputs"]), _coding(record["outputs"])
        d, f = len(inputs.owner), len(outputs.owner)
        known = [head.machine.basis for head in like.heads] if like else []
        with np.errstate(all="ignore"):
            heads = tuple(_head(head, d, known) for head in record["heads"])
        if sorted(np.concatenate([head.columns for head in heads])) != list(range(f)):
            raise ValueError("its machines do not cover its outputs")
        noise, box = _array(record["noise"], 2, f), _array(record["box"], 2, d)
        if (noise < 0).any() or inputs.is_class.any():
            raise ValueError("a variance is negative or an input is a class")
        version, revision = int(record["version"]), int(record["revision"])
        return Model(inputs, outputs, heads, noise, box, version, revision)
    except EvokmError:
        raise
    except (ValueError, TypeError, LookupError, AttributeError, ArithmeticError) as error:
        raise DamagedError(f"it is not a model ({type(error).__name__}: {error})") from None


def _coding_record(coding: Coding) -> Record:
    channels = [dataclasses.asdict(channel) for channel in coding.channels]
    return {"channels": channels, "mean": coding.mean, "scale": coding.scale}


def channel_from(record: Record) -> Channel:
    channel = Channel(
        record["name"],
        None if record["period"] is None else float(record["period"]),
        float(record["start"]),
        tuple(map(float, record["classes"])),
        tuple(record["labels"]),
        float(record["threshold"]),
    )
    numbers = [channel.period or 0, channel.start, channel.threshold, *channel.classes]
    if (
        not isinstance(channel.name, str)
        or not np.isfinite(numbers).all()
        or not len(channel.classes) == len(channel.labels) <= MAX_CLASSES
        or not all(isinstance(label, str | int | float) for label in channel.labels)
        or (channel.period and channel.classes)
    ):
        raise ValueError("a channel is malformed")
    return channel


def _coding(record: Record) -> Coding:
    if not 0 < len(record["channels"]) <= MAX_CHANNELS:
        raise ValueError(f"a model has 1 to {MAX_CHANNELS} inputs and outputs")
    channels = [channel_from(channel) for channel in record["channels"]]
    width = sum(channel.width for channel in channels)
    mean, scale = _array(record["mean"], width), _array(record["scale"], width)
    if (scale <= 0).any():
        raise ValueError("a scale is not positive")
    return Coding(channels, mean, scale)


def _head(record: Record, inputs: int, known: list[Basis]) -> Head:
    m, columns, C = len(record["centres"]), record["columns"], float(record["C"])
    if columns.dtype.kind != "i" or columns.ndim != 1 or not 0 < C < np.inf or m == 0:
        raise ValueError("a machine is malformed")
    centres = _array(record["centres"], m, inputs)
    weights = _array(record["weights"], m + 1, len(columns))
    root = _array(record["root"], m + 1, m + 1)
    kernel = parse_kernel(record["kernel"]).sized(inputs)
    same = (b for b in known if b.kernel == kernel and np.array_equal(b.centres, centres))
    basis = next(same, None) or Basis(kernel, centres)
    return Head(Machine(basis, C, weights, root), columns, float(record["familiar"]))


def _array(value: Any, *shape: int) -> Array:
    if not isinstance(value, np.ndarray) or value.shape != shape or not np.isfinite(value).all():
        raise ValueError(f"an array is not {shape} finite numbers")
    return value.astype(float, copy=False)
