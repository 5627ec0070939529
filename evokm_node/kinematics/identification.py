"""From a table of joints and readings to a calibrated chain."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from evokm_node.arrays import Array, spaced
from evokm_node.body.urdf import Tree
from evokm_node.kinematics import baseline, nominal, pairing, sensors
from evokm_node.kinematics.calibration import Calibration
from evokm_node.kinematics.fit import ChainFit, Data, fit
from evokm_node.kinematics.likelihood import Poses
from evokm_node.kinematics.search import Evolution
from evokm_node.kinematics.variation import usual_units

VALUES = 28  # readings for each joint that the search looks at
MOST_POSES = 6000  # that are fitted
FOLDS = 20  # for separate poses. With few of those, leaving out a fifth would overstate the error.
SENSORS = 3  # the likeliest, with which a URDF is tried at once
HOPELESS = 2.0  # times the quick Gaussian's error


@dataclass(frozen=True, eq=False)
class Task:
    x: Array  # (n, M), in time order
    y: Array  # (n, outputs)
    names: Sequence[str]  # of the inputs that may be joints, which come first
    periods: Sequence[float | None]  # of those
    directions: Mapping[int, int] = field(default_factory=dict)  # see `JointErrors.possible`
    kind: str | None = None  # of the sensor, if the user has said that there is one
    warm: Calibration | None = None  # one that has served
    tree: Tree | None = None  # the robot's URDF
    seed: int = 0
    deadline: float = math.inf
    evaluations: float = math.inf  # after which no further generation begins


class IdentifiedChain(NamedTuple):
    fit: ChainFit
    x: Array  # the poses that it was fitted to, rightly paired
    y: Array
    rows: Array  # the place of each one's readings in the task
    shifts: Array  # see `pairing.shifts`
    ratio: float  # of its error to a quick Gaussian's, on the search's few poses
    evaluations: int
    is_nominal: bool  # the URDF is its prior


def identify(task: Task, folds: int = 5) -> IdentifiedChain | None:
    """None if no chain comes near what a Gaussian does. A stream has so many `folds`."""
    x, y, count = task.x, task.y, len(task.periods)
    known = [own for own in sensors.candidates(y) if task.kind in (None, own.kind)]
    centres, travel = x.mean(0), x.std(0) * (np.arange(x.shape[1]) < count)
    travel[travel < 1e-9 * np.abs(centres)] = 0
    if not (known and travel.any()):
        return None
    centres[[*task.directions.values()]] = 0
    separate = pairing.are_poses(x[:, :count])
    rows, shift = _sample(x, y, travel, separate)
    poses = Poses(np.ascontiguousarray((x[rows + shift] - centres).T), y[rows], travel)
    units = np.pad(usual_units(x[:, :count], task.periods), (0, x.shape[1] - count))
    evolution = Evolution(poses, known, units, task.seed, insist=bool(task.kind))
    starts = [task.warm.chain.at((centres - task.warm.centres)[:, None])] if task.warm else []
    # No mutation adds a joint that has only now begun to move.
    starts = [own for own in starts if np.isin(np.flatnonzero(travel), own.drivers).all()]
    drawn = task.tree and nominal.placed(
        task.tree, poses, known[:SENSORS], centres, units, task.seed
    )
    best = evolution.run(
        [*starts, drawn.chain] if drawn else starts, task.deadline, task.evaluations
    )
    if task.tree and best.chain.sensor not in known[:SENSORS]:
        drawn = nominal.placed(task.tree, poses, [best.chain.sensor], centres, units, task.seed)
    if best.ratio > HOPELESS and not (task.kind or drawn):
        return None
    shifts = np.zeros(len(x), int)
    if separate:
        sensor = best.chain.sensor
        [predicted] = best.chain.read(best.chain.angles((x - centres).T))
        noise = best.error * poses.readings(sensor)[2][sensor.groups]
        shifts = pairing.shifts(predicted, sensor.readings(y), noise)
    rows = np.arange(len(x))
    rows = rows[(rows + shifts >= 0) & (rows + shifts < len(x))]
    rows = rows[spaced(len(rows), MOST_POSES)]
    x, y = x[rows + shifts[rows]], y[rows]
    parts = np.array_split(np.arange(len(rows)), min(len(rows), FOLDS if separate else folds))
    periodic = [bool(period) for period in task.periods]
    found = free = fit(
        best.chain, centres, data := Data(x, y, parts, separate, periodic, task.directions)
    )
    if drawn:
        found = fit(drawn.chain, centres, data, nominal=True)
        # A structure that was chosen on these very poses looks better on them than it is.
        chosen = np.count_nonzero(free.calibration.spreads) / y.size
        found = free if free.cost < found.cost - 0.1 - 2 * chosen else found
    return IdentifiedChain(
        found, x, y, rows, shifts, best.ratio, evolution.evaluations, found is not free
    )


def _sample(x: Array, y: Array, travel: Array, separate: bool) -> tuple[Array, int]:
    """The rows to search on, and how many rows further on their inputs stand."""
    n, moving = len(x), travel > 0
    count = int(np.clip(VALUES * moving.sum() / min(y.shape[1], 5), 40, 150))
    rows = spaced(n, count)
    if not separate or n <= count + 6:
        return rows, 0
    rows, shifts = 3 + spaced(n - 6, count), np.array([0, 1, -1, 2, -2, 3, -3])
    inputs = (x[rows] - x[rows].mean(0))[:, moving] / travel[moving]
    errors = baseline.left_out_errors(inputs, y[rows - shifts[:, None]])
    sizes = np.log(np.median(np.abs(errors), axis=1) + 1e-100).mean(1) + 0.5 * (shifts != 0)
    if shift := int(shifts[sizes.argmin()]):
        return rows - shift, shift
    # A pairing is right until it first slips, so the early poses are the safest.
    distinct = np.flatnonzero(np.abs(np.diff(x[:, moving] / travel[moving], axis=0)).max(1) > 0.01)
    early, later = np.split(distinct, [count // 2])
    return np.append(early, later[spaced(len(later), count - len(early))]), 0
