"""A Model as a record and as a file (docs/formats.md). Every field is checked on the way in."""

from __future__ import annotations

import dataclasses
from pathlib import Path
from typing import Any, TypeVar

import numpy as np

from evokm_node.arrays import Array
from evokm_node.errors import EvokmError, SettingError
from evokm_node.features.pipeline import KINDS, NO_PIPELINE, Pipeline
from evokm_node.files import archive
from evokm_node.files.archive import DamagedError, Record
from evokm_node.kernels.base import Kernel
from evokm_node.kernels.combined import Select
from evokm_node.kernels.text import parse_kernel
from evokm_node.kinematics import record as chains
from evokm_node.kinematics.record import checked
from evokm_node.machines import coupling
from evokm_node.machines.coding import (
    MAX_CHANNELS,
    MAX_CLASSES,
    Channel,
    Coding,
    orientations,
    with_orientation,
)
from evokm_node.machines.head import Head
from evokm_node.machines.kinematic import KinematicMachine
from evokm_node.machines.lssvm import Basis, Machine, split

_NUMBERS = ("smoothing", "deadband", "rate")


@dataclasses.dataclass(frozen=True, eq=False)
class Contents:
    """What a model file holds. `Model` adds what can be done with it."""

    inputs: Coding
    outputs: Coding
    heads: tuple[Head, ...]
    noise: Array  # (2, f): each column's error variance is noise[0] + noise[1] × leverage
    box: Array  # (2, input columns): the least and the greatest values learned from
    version: int = 0
    revision: int = 0
    pipeline: Pipeline = NO_PIPELINE  # how `inputs` come from the measured ones
    doubt: float = 0.0  # an arm's factor in `noise[1]`: see body/tuning/extrapolation.py
    span: Array | None = None  # (2, f): the least and the greatest targets learned from, if known
    sample: Array | None = None  # (n, input columns + f): some of its rows, encoded and in order
    stamps: Array | None = (
        None  # (n,): those of `sample`. Before format 4, it had at most 400 rows.
    )
    torque_scale: Array | None = None  # (f,): N·m in one unit of each output, if the user has said
    kinematics: KinematicMachine | None = None  # whose scores are added to the heads'


M = TypeVar("M", bound=Contents)


def save(model: Contents, path: Path) -> None:
    archive.write(path, encode(model))


def load(kind: type[M], path: Path) -> M:
    try:
        return decode(kind, archive.read(path))
    except EvokmError as error:
        refusal = DamagedError if isinstance(error, DamagedError) else EvokmError
        raise refusal(f"cannot read the model {path}: {error}") from None


def encode(model: Contents) -> bytes:
    data = archive.encode(to_record(model))
    if len(data) > archive.MAX_BYTES:
        raise EvokmError(f"the model has {len(data)} bytes, and the limit is {archive.MAX_BYTES}")
    return data


def decode(kind: type[M], data: bytes, like: M | None = None) -> M:
    return from_record(kind, archive.decode(data)[0], like)


def to_record(model: Contents) -> Record:
    record: Record = {
        "kind": "model",
        "version": model.version,
        "revision": model.revision,
        "inputs": _coding_record(model.inputs),
        "outputs": _coding_record(model.outputs),
        "noise": model.noise,
        "box": model.box,
        "pipeline": pipeline_record(model.pipeline),
        "doubt": model.doubt,
        "heads": [
            {
                "columns": head.columns,
                "familiar": head.familiar,
                "kernel": str(head.machine.basis.kernel),
                "C": head.machine.C,
                "centres": head.machine.basis.centres,
                "weights": head.machine.weights,
                "root": head.machine.root,
                "fallback": head.fallback,
                "shared": head.shared,
            }
            for head in model.heads
        ],
    }
    if machine := model.kinematics:
        coding = {"mean": machine.mean, "scale": machine.scale, "unit": machine.unit}
        record["kinematics"] = chains.from_calibration(machine.calibration) | coding
    optional = ("span", "sample", "stamps", "torque_scale")
    record |= {key: own for key in optional if (own := getattr(model, key)) is not None}
    return record


def pipeline_record(pipeline: Pipeline) -> Record:
    keys = *KINDS, *_NUMBERS, "delays", "dead", "held", *["goal_hold"] * bool(pipeline.goal_hold)
    return {key: getattr(pipeline, key) for key in keys}


def pipeline_from(record: Record, inputs: int) -> Pipeline:
    """`inputs` counts the derived ones too."""
    kinds: Record = {kind: tuple(map(int, record[kind])) for kind in KINDS}
    numbers: Record = {key: record[key] and float(record[key]) for key in _NUMBERS}
    dead = tuple((int(velocity), int(position)) for velocity, position in record.get("dead", ()))
    delays, held = tuple(map(float, record["delays"])), float(record.get("held", 0))
    hold = float(record.get("goal_hold", 0))
    pipeline = Pipeline(**kinds, **numbers, delays=delays, goal_hold=hold, dead=dead, held=held)
    measured = range(inputs - len(pipeline.sources))
    if not {*pipeline.sources, *pipeline.sloped} <= {*measured} or len(delays) not in (
        0,
        len(measured),
    ):
        raise ValueError("its pipeline does not fit its inputs")
    return pipeline


def from_record(kind: type[M], record: Record, like: M | None = None) -> M:
    """Bases that equal those of `like` are shared with it, which saves factorising them again."""
    try:
        if record["kind"] != "model":
            raise ValueError("it is another kind of record")
        inputs, outputs = _coding(record["inputs"]), _coding(record["outputs"])
        d, f = len(inputs.owner), len(outputs.owner)
        known = [head.machine.basis for head in like.heads] if like else []
        with np.errstate(all="ignore"):
            heads = tuple(_head(h, inputs, known, "pipeline" in record) for h in record["heads"])
        if sorted(np.concatenate([head.columns for head in heads])) != list(range(f)):
            raise ValueError("its machines do not cover its outputs")
        if any(head.shared for head in heads) and not (outputs.plain and coupling.sound(heads)):
            raise ValueError("its machines are not one body")
        noise, box = checked(record["noise"], 2, f), _range(record["box"], d)
        span = _range(record["span"], f) if "span" in record else None
        sample = (
            checked(record["sample"], len(record["sample"]), d + f) if "sample" in record else None
        )
        if (noise < 0).any() or inputs.is_class.any() or [*orientations(inputs.channels)]:
            raise ValueError("a variance is negative or an input is a class")
        version, revision = int(record["version"]), int(record["revision"])
        if not (0 <= version < 2**63 and 0 <= revision < 2**63):
            raise ValueError("its version or revision is no count")
        model = kind(
            inputs, outputs, heads, noise, box, version, revision, span=span, sample=sample
        )
        if "pipeline" not in record:
            return model
        if not 0 <= (doubt := float(record["doubt"])) < np.inf:
            raise ValueError("its doubt is no factor")
        pipeline = pipeline_from(record["pipeline"], len(inputs.channels))
        scale = checked(record["torque_scale"], f) if "torque_scale" in record else None
        stamps = checked(record["stamps"], len(record["sample"])) if "stamps" in record else None
        chain = (
            _kinematics(record["kinematics"], inputs, outputs) if "kinematics" in record else None
        )
        return dataclasses.replace(
            model,
            pipeline=pipeline,
            doubt=doubt,
            stamps=stamps,
            torque_scale=scale,
            kinematics=chain,
        )
    except SettingError as error:  # of the file, so it is none that the user could change
        raise DamagedError(f"it is not a model (its {error})") from None
    except EvokmError:
        raise
    except (ValueError, TypeError, LookupError, AttributeError, ArithmeticError) as error:
        raise DamagedError(f"it is not a model ({type(error).__name__}: {error})") from None


def _kinematics(record: Record, inputs: Coding, outputs: Coding) -> KinematicMachine:
    with np.errstate(all="ignore"):
        calibration = chains.to_calibration(record, len(inputs.names), len(outputs.names))
    mean, scale, unit = (
        checked(record[key], len(outputs.owner)) for key in ("mean", "scale", "unit")
    )
    if len(calibration.sensor.columns) != len(mean) or min(*scale, *unit) <= 0:
        raise ValueError("its chain does not fit its outputs")
    return KinematicMachine(calibration, inputs.columns, mean, scale, unit)


def _coding_record(coding: Coding) -> Record:
    channels = [*map(channel_record, coding.channels)]
    return {"channels": channels, "mean": coding.mean, "scale": coding.scale}


def channel_record(channel: Channel) -> Record:
    keys = ("name", "period", "start", "classes", "labels", "threshold", "shift")
    turn = {"orientation": chains.from_orientation(channel.orientation), "part": channel.part}
    return {key: getattr(channel, key) for key in keys} | (turn if channel.orientation else {})


def channel_from(record: Record) -> Channel:
    channel = Channel(
        record["name"],
        None if record["period"] is None else float(record["period"]),
        float(record["start"]),
        tuple(map(float, record["classes"])),
        tuple(record["labels"]),
        float(record["threshold"]),
        float(record.get("shift", 0)),
        chains.to_orientation(record.get("orientation")),
        int(record.get("part", 0)),
    )
    numbers = [
        channel.period or 0,
        channel.start,
        channel.threshold,
        channel.shift,
        *channel.classes,
    ]
    if (
        not isinstance(channel.name, str)
        or not np.isfinite(numbers).all()
        or not len(channel.classes) == len(channel.labels) <= MAX_CLASSES
        or not all(isinstance(label, str | int | float) for label in channel.labels)
        or ((channel.period or channel.orientation) and channel.classes)
    ):
        raise ValueError("a channel is malformed")
    return channel


def _coding(record: Record) -> Coding:
    if not 0 < len(record["channels"]) <= MAX_CHANNELS:
        raise ValueError(f"a model has 1 to {MAX_CHANNELS} inputs and outputs")
    channels = [channel_from(channel) for channel in record["channels"]]
    whole = [dataclasses.replace(channel, orientation=None, part=0) for channel in channels]
    for parts, own in orientations(channels):
        whole = with_orientation(whole, parts.start, own) * (parts.stop <= len(channels))
    if whole != channels:
        raise ValueError("an orientation lacks a part")
    width = sum(channel.width for channel in channels)
    mean, scale = checked(record["mean"], width), checked(record["scale"], width)
    if (scale <= 0).any():
        raise ValueError("a scale is not positive")
    return Coding(channels, mean, scale)


def _head(record: Record, inputs: Coding, known: list[Basis], format_2: bool) -> Head:
    columns, C = record["columns"], float(record["C"])
    try:
        kernel = parse_kernel(record["kernel"])
    except EvokmError as error:  # no damage, since a plug-in may be missing
        raise EvokmError(str(error).partition("\n")[0]) from None
    kernel = (kernel if format_2 else _by_columns(kernel)).over(inputs.columns)
    centres = checked(record["centres"], len(record["centres"]), len(inputs.owner))
    empty = not len(centres) and split(kernel)[1]
    if columns.dtype.kind != "i" or columns.ndim != 1 or not 0 < C < np.inf or empty:
        raise ValueError("a machine is malformed")
    if record["root"].size < len(centres) ** 2:  # so the file's size bounds the factorisation's
        raise ValueError("a machine has more centres than weights")
    same = (b for b in known if b.kernel == kernel and np.array_equal(b.centres, centres))
    basis = next(same, None)
    basis = Basis(kernel, centres) if basis is None else basis
    weights = checked(record["weights"], len(basis) + 1, len(columns))
    root = checked(record["root"], len(basis) + 1, len(basis) + 1)
    fallback = record["fallback"] if format_2 else None
    if fallback is not None and (checked(fallback, 2, len(columns))[1] <= 0).any():
        raise ValueError("a fallback is malformed")
    machine, shared = Machine(basis, C, weights, root), int(record.get("shared", 0))
    return Head(machine, columns, float(record["familiar"]), fallback, shared)


def _by_columns(kernel: Kernel) -> Kernel:
    """In format 1, `select` counts an angle's sine and cosine as two inputs."""
    kernel = kernel.with_children(*map(_by_columns, kernel.children))
    return dataclasses.replace(kernel, encoded=True) if isinstance(kernel, Select) else kernel


def _range(value: Any, columns: int) -> Array:
    ends = checked(value, 2, columns)
    if (ends[0] > ends[1]).any():
        raise ValueError("a range ends before it begins")
    return ends
