"""A calibration as a part of a model file (docs/formats.md). It is checked on the way in."""

from __future__ import annotations

from typing import Any

import numpy as np

from evokm_node.arrays import Array
from evokm_node.body.dynamics import MAX_JOINTS
from evokm_node.files.archive import Record
from evokm_node.kinematics.calibration import Calibration
from evokm_node.kinematics.chain import Chains
from evokm_node.kinematics.joint_errors import INPUTS, KINDS, JointErrors
from evokm_node.kinematics.orientation import Orientation
from evokm_node.kinematics.sensors import CLASSES

_CHAIN = ("drivers", "slides", "free", "frames", "points", "units", "tips", "turn", "numbers")


def from_orientation(orientation: Orientation | None) -> Record | None:
    keys = ("notation", "unit", "reference")
    return {key: getattr(orientation, key) for key in keys} if orientation else None


def to_orientation(record: Record | None) -> Orientation | None:
    if not record:
        return None
    return Orientation(record["notation"], record["unit"], tuple(map(float, record["reference"])))


def from_calibration(calibration: Calibration) -> Record:
    sensor, errors, vague = calibration.sensor, calibration.errors, np.isnan(calibration.offsets)
    return {
        "sensor": sensor.name,
        "channels": sensor.channels,
        "length": sensor.length,
        "orientation": from_orientation(sensor.orientation),
        "constants": sensor.constants,
        **{key: getattr(calibration.chain, key)[0] * 1.0 for key in _CHAIN},
        "centres": calibration.centres,
        "errors": errors.table * 1.0,
        "weights": errors.weights,
        "load": errors.load,
        "spreads": calibration.spreads,
        "vague": vague * 1.0,
        "offsets": np.nan_to_num(calibration.offsets),
        "root": calibration.root,
    }


def to_calibration(record: Record, inputs: int, outputs: int) -> Calibration:
    """For a model with so many channels. Raises ValueError or the like if it is malformed."""
    channels, constants = (
        tuple(map(int, record["channels"])),
        tuple(map(float, record["constants"])),
    )
    length, orientation = float(record["length"]), to_orientation(record["orientation"])
    sensor, n = (
        CLASSES[record["sensor"]](channels, length, orientation, constants),
        len(record["units"]),
    )
    if sorted(channels) != [*range(outputs)] or not (0 < n <= MAX_JOINTS and 0 < length < np.inf):
        raise ValueError("its chain does not fit its outputs")
    shapes = (
        (n,),
        (n,),
        (n,),
        (n, 3, 3),
        (n, 3),
        (n,),
        (sensor.tips, 3),
        (3, 3),
        sensor.spreads.shape,
    )
    drivers, slides, free, *geometry = (
        checked(record[key], *shape)[None] for key, shape in zip(_CHAIN, shapes, strict=True)
    )
    chain = Chains(sensor, drivers.astype(int), slides > 0, free > 0, *geometry)
    count = len(record["weights"])
    table = checked(record["errors"], count, 3).astype(int)
    limits = len(KINDS), n, INPUTS * n + inputs
    if not (np.isin(drivers, range(inputs)).all() and ((table >= 0) & (table < limits)).all()):
        raise ValueError("its chain does not fit its inputs")
    errors = JointErrors(table, checked(record["weights"], count), checked(record["load"], 3))
    spreads, vague, offsets = (
        checked(record[key], chain.size + count) for key in ("spreads", "vague", "offsets")
    )
    root, centres = (
        checked(record["root"], *[int(np.count_nonzero(spreads))] * 2),
        checked(record["centres"], inputs),
    )
    found = Calibration(chain, centres, errors, spreads, np.where(vague, np.nan, offsets), root)
    checked(found.linearised(centres[None])[1], len(root), len(sensor.columns), 1)
    return found


def checked(value: Any, *shape: int) -> Array:
    if not isinstance(value, np.ndarray) or value.shape != shape or not np.isfinite(value).all():
        raise ValueError(f"an array is not {shape} finite numbers")
    return value.astype(float, copy=False)
