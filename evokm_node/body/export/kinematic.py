"""What `evokm body` says of a kinematic chain."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from evokm_node.arrays import Array
from evokm_node.kinematics import wording
from evokm_node.kinematics.export import Skeleton, nearest_rigid
from evokm_node.kinematics.orientation import Orientation
from evokm_node.machines.model import Model

PROBES = 400
WIDE = np.pi / 2  # radians either way from its middle: a joint's whole range, for all that is known
OPEN = 10.0  # times the noise: with more doubt over whole ranges, a combination is undetermined


def skeleton(model: Model, metres: float | None = None) -> Skeleton:
    """With the rigid chain that is nearest to the model at the learned poses."""
    rough = sketch(model)
    rigid = nearest_rigid(rough.calibration, poses(model) + rough.shifts, noise(model))
    return replace(rough, rigid=rigid, given_metres=metres)


def sketch(model: Model) -> Skeleton:
    """With the joints' errors only dropped, which is quick and good enough for a drawing."""
    assert model.kinematics is not None
    calibration = model.kinematics.calibration
    return Skeleton(calibration, calibration.without_errors, model.measured, model.inputs.shift)


def noise(model: Model) -> Array:
    """(f,): the variance of each of the sensor's readings."""
    machine = model.kinematics
    assert machine is not None
    return np.asarray((model.noise[0] * machine.scale**2)[machine.calibration.sensor.columns])


def rigid_errors(model: Model, skeleton: Skeleton) -> dict[str, float]:
    """For each output, the rms difference between the rigid chain and the whole model."""
    assert model.kinematics is not None
    z = model.inputs.encode(poses(model))
    scores, rigid = model.weigh(z)[0], replace(model.kinematics, calibration=skeleton.rigid)
    squared = ((rigid.predict(z) - scores) * model.outputs.decode(scores)[1]) ** 2
    sizes = np.sqrt(model.outputs.by_channel(squared.mean(0))).tolist()
    return dict(zip(model.outputs.names, sizes, strict=True))


def poses(model: Model) -> Array:
    """(n, inputs): those that it has learned, as the inputs read now."""
    z = model.box if model.sample is None else model.sample[:, : len(model.inputs.owner)]
    return model.inputs.decode(z)[0]


def accuracy(model: Model) -> dict[str, dict[str, float]]:
    """For each output, in its unit: the sensor's noise, the model's doubt, and the two together.

    They are root mean squares over the learned poses, each as if it had been left out.
    """
    scores, leverage = model.weigh(model.inputs.encode(poses(model)))
    leverage = leverage / (1 - leverage).clip(0.1)
    slopes = model.outputs.decode(scores)[1] ** 2
    noisy, doubt = (
        model.outputs.by_channel((variance * slopes).mean(0))
        for variance in (model.noise[0], model.noise[1] * leverage)
    )
    sizes = np.sqrt([noisy, doubt, noisy + doubt]).T.tolist()
    keys = "noise", "model", "total"
    return {
        name: dict(zip(keys, own, strict=True))
        for name, own in zip(model.outputs.names, sizes, strict=True)
    }


def geometry(own: Skeleton) -> dict[str, Any]:
    """The joints, the tool and the sensor, in the sensor's frame with every input at zero."""
    chain = own.chain
    joints = [
        {
            "name": name,
            "kind": "sliding" if chain.slides[0, k] else "turning",
            "unit": float(chain.units[0, k]),
            "axis": chain.frames[0, k, :, 2].tolist(),
            "point": chain.points[0, k].tolist(),
            "carries": "sensor" if k < own.carrying else "tool",
            "errors": own.calibration.flaws(k),
        }
        for k, name in enumerate(own.joint_names)
    ]
    tool: dict[str, Any] = {"points": chain.tips[0].tolist()}
    if chain.sensor.orientation:
        axes = chain.turn[0].T[:2].ravel().tolist()
        tool["rpy"] = [*map(float, Orientation("rpy").read(axes)[0])]
    sensor = chain.sensor
    about = {"kind": sensor.kind, "reads": str(sensor), "metric": sensor.is_metric}
    return {"sensor": about, "joints": joints, "tool": tool}


def describe(model: Model, metres: float | None = None) -> dict[str, Any]:
    x, facts = poses(model), geometry(own := skeleton(model, metres))
    columns = x.T[own.chain.drivers[0]]
    for joint, seen, doubt in zip(facts["joints"], columns, _doubts(model, x), strict=True):
        joint |= {"range": [float(seen.min()), float(seen.max())], "doubt": doubt}
    return {
        "structure": "kinematic",
        **facts,
        "poses": len(x),
        "accuracy": accuracy(model),
        "undetermined": (left := _undetermined(model, x)),
        "notes": [*_notes(model, own, left)],
    }


def _like(x: Array) -> Array:
    """Poses near the learned ones, with the same means and covariances (a smoothed bootstrap)."""
    rng, centred = np.random.default_rng(0), x - x.mean(0)
    noise = rng.normal(size=(PROBES, len(x))) @ centred / len(x) ** 0.5
    return np.asarray(x.mean(0) + 0.8 * rng.choice(centred, PROBES) + 0.6 * noise)


def _whole_ranges(model: Model, x: Array) -> Array:
    """Poses with every turning joint anywhere in its whole range."""
    assert model.kinematics is not None
    chain, wide = model.kinematics.calibration.chain, _like(x)
    drivers, units = (own[0, ~chain.slides[0]] for own in (chain.drivers, chain.units))
    turns = np.random.default_rng(1).uniform(-WIDE, WIDE, (PROBES, len(drivers)))
    wide[:, drivers] = np.median(x, axis=0)[drivers] + turns / units
    return wide


def _doubts(model: Model, x: Array) -> Iterator[float]:
    """For each joint: the model's doubt over the noise, while it alone has its whole range."""
    assert model.kinematics is not None
    wide = _whole_ranges(model, x)
    for driver in model.kinematics.calibration.chain.drivers[0]:
        rows = np.where(np.arange(x.shape[1]) == driver, wide, _like(x))
        leverage = model.weigh(model.inputs.encode(rows))[1]
        yield float(np.sqrt((leverage * model.noise[1] / model.noise[0]).mean()))


def _undetermined(model: Model, x: Array) -> dict[str, int]:
    """Combinations of the geometry that any reading could show, and those that the poses have."""
    assert model.kinematics is not None
    own = model.kinematics.calibration
    slopes = model.kinematics.design(model.inputs.encode(_whole_ranges(model, x)))[1]
    slopes = (slopes / np.sqrt(model.noise[0] * PROBES * len(model.noise[0]))[:, None]).reshape(
        -1, len(own.root)
    )
    rigid = own.fitted < own.chain.size
    prior, posterior = (
        int((np.linalg.svd(slopes[:, rigid] @ root, compute_uv=False) > OPEN).sum())
        for root in (np.diag(own.spreads[own.fitted[rigid]]), own.root[rigid])
    )
    return {"combinations": prior, "determined": max(0, prior - posterior)}


def _notes(model: Model, own: Skeleton, left: dict[str, int]) -> Iterator[str]:
    yield (
        f"The poses determine {left['determined']} of the {left['combinations']} combinations of "
        "the geometry that this sensor can show."
    )
    if idle := [name for k, name in enumerate(model.measured) if k not in own.chain.drivers]:
        yield f"{wording.listed(idle)} never moved, and so the chain lacks that."
    if not own.chain.sensor.is_metric:
        yield "This sensor measures no lengths, so the chain's scale is unknown."
    if own.chain.sensor.kind == "distance":
        yield "A distance shows no directions, so the frame may be turned anyhow about its origin."
    if not model.heads[0].is_idle:
        yield "A Gaussian has learned further errors, which are not in the chain."
