"""A calibration as a URDF: a new one, or a robot's own with other origins."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

import numpy as np

from evokm_node.arrays import Array
from evokm_node.body import urdf, urdf_writer
from evokm_node.body.dynamics import GRAVITY, Body, frames_along, rotation
from evokm_node.body.linkage import Linkage
from evokm_node.errors import EvokmError, check
from evokm_node.kinematics import nominal, wording
from evokm_node.kinematics.calibration import Calibration
from evokm_node.kinematics.chain import Chains
from evokm_node.kinematics.fit import TOLERANCE
from evokm_node.kinematics.likelihood import Poses
from evokm_node.kinematics.orientation import DEGREE, rotation_vector
from evokm_node.least_squares import Quadratic, minimise

LARGEST = 15.0  # metres. A chain that seems longer is in millimetres.
PROBES = 200
# A link counts as the sensor's or the tool's frame if it lies within this share of the chain's
# length of it, and within three times as many radians.
NEAR = 0.03
MISFIT = 3.0  # times the noise, by which an edited file may differ from the rigid chain


class WrittenChain(NamedTuple):
    text: bytes
    joints: list[str]
    notes: list[str]


@dataclass(frozen=True, eq=False)
class Skeleton:
    """The rigid chain in metres and in the base's frame, with every input reading zero.

    If the sensor is fixed, the base's frame is the sensor's. Otherwise it is parallel to that.
    """

    calibration: Calibration  # with the joints' errors
    rigid: Calibration  # which stands in for that
    names: Sequence[str]  # of the inputs
    shifts: Array  # (M,): that are added to their readings
    given_metres: float | None = None  # in one unit of the outputs

    @cached_property
    def chain(self) -> Chains:
        """In the outputs' unit and the sensor's frame, with points where the joints seem to be."""
        old = self.rigid.chain.at((self.shifts - self.rigid.centres)[:, None])
        pose = old.sensor.pose(old.numbers[0])
        turn, signs = pose[:3, :3], np.sign(old.units[0])
        axes = (
            old.frames[0, :, :, 2]
            @ turn
            * (signs * np.where(old.slides[0], 1, np.linalg.det(turn)))[:, None]
        )
        points, tips = ((own[0] - pose[:3, 3]) @ turn for own in (old.points, old.tips))
        points = _joined(axes, points, old.slides[0], tips)
        changed = {"frames": frames_along(axes), "points": points, "tips": tips}
        return replace(old, units=np.abs(old.units), **{k: v[None] for k, v in changed.items()})

    @cached_property
    def size(self) -> float:
        """The chain's length from its first joint to the tool, in the outputs' unit."""
        points = np.vstack([self.chain.points[0], self.chain.tips[0, :1]])
        return float(np.linalg.norm(np.diff(points, axis=0), axis=1).sum()) + 1e-100

    @property
    def metres(self) -> float:
        """In one unit of its lengths. A sensor that measures none gets a chain of 1 m."""
        if not self.chain.sensor.is_metric:
            return 1 / max(self.size, 1e-6)
        return self.given_metres or (1e-3 if self.size > LARGEST else 1.0)

    @cached_property
    def carrying(self) -> int:
        """How many joints carry the sensor. Their inputs count down towards the base."""
        drivers = [*dict.fromkeys(self.chain.drivers[0].tolist())]
        steps = itertools.takewhile(
            lambda pair: pair[0] == pair[1] + 1, itertools.pairwise(drivers)
        )
        last = drivers[count := len([*steps])]
        return int(np.flatnonzero(self.chain.drivers[0] == last)[0]) + 1 if count else 0

    @property
    def joint_names(self) -> list[str]:
        """In the chain's order."""
        drivers = self.chain.drivers[0].tolist()
        repeats = (drivers[:k].count(driver) for k, driver in enumerate(drivers))
        return [
            self.names[d] + f"_passive_{n}" * bool(n) for d, n in zip(drivers, repeats, strict=True)
        ]

    def notes(self) -> Iterator[str]:
        chain = self.chain
        if not chain.sensor.is_metric:
            yield "This sensor measures no lengths, so the chain is scaled to a length of 1 m."
        elif self.given_metres is None:
            unit = "millimetres" if self.metres < 1 else "metres"
            yield f"The outputs are taken for {unit}. If they are not, give --metres."
        for name, unit, slides in zip(
            self.joint_names, chain.units[0], chain.slides[0], strict=True
        ):
            if slides or unit not in (1, DEGREE):
                factor = unit * (self.metres if slides else 1)
                measure = "metres" if slides else "radians"
                yield f"The file's {name} is its input times {factor:.6g}, in {measure}."


def nearest_rigid(calibration: Calibration, x: Array, noise: Array) -> Calibration:
    """The rigid chain that reads most like it at the poses x (n, M), for readings' `noise` (f,).

    Only to drop the joints' errors would leave a bias: sag, for one, lowers the tool everywhere.
    """
    readings, deviations = calibration.read(x), np.sqrt(noise)[:, None]
    chain, angles = calibration.chain, calibration.without_errors.angles(x)
    spreads = 3 * TOLERANCE * chain.spreads(x.std(0))[0]
    spreads[chain.gains] = 0  # so that the inputs keep their units

    def linearised(u: Array) -> Quadratic:
        [read], [slopes] = chain.stepped(spreads * u).linearised(angles)
        errors = ((readings - read) / deviations).ravel()
        slopes = (slopes / deviations).reshape(len(spreads), -1) * spreads[:, None]
        cost, curvature = errors @ errors + u[0] @ u[0], slopes @ slopes.T + np.eye(len(spreads))
        return Quadratic(np.array([cost]), curvature[None], slopes @ errors - u)

    step = spreads * minimise(linearised, np.zeros((1, len(spreads))), 5, 0.0, 1.0)[0]
    return replace(calibration.without_errors, chain=chain.stepped(step))


def _joined(axes: Array, points: Array, slides: Array, tips: Array) -> Array:
    """The point on each line at which the links between them are shortest.

    A sliding joint may be anywhere.
    """
    n, free = (
        len(axes),
        np.where(slides[:, None, None], np.eye(3), axes[:, :, None] * axes[:, None]),
    )
    steps = np.eye(n + 1, n, 0)[:n] - np.eye(n, k=1)  # from each point to the next, or to the tool
    ends = np.vstack([points[1:], tips[:1] if len(tips) else points[-1:]])
    design = np.einsum("lj,jab->lajb", steps, free).reshape(3 * n, -1)
    # Parallel lines leave a shift along all of them open.
    moves = np.linalg.lstsq(design, (ends - points).ravel(), rcond=1e-2)[0].reshape(n, 3, 1)
    return np.asarray(points + (free @ moves)[..., 0])


def new_urdf(skeleton: Skeleton, name: str) -> WrittenChain:
    chain, back, names = skeleton.chain, skeleton.carrying, skeleton.joint_names
    check(
        len({*names}) == len(names),
        "a URDF needs another name for each joint, and two inputs share one",
    )
    order = [*range(back, chain.joints), *reversed(range(back))]
    origin = chain.points[0, back - 1] * bool(back)
    axes = (chain.frames[0, :, :, 2] * np.where(np.arange(chain.joints) < back, -1, 1)[:, None])[
        order
    ]
    drivers = np.unique(chain.drivers[0], return_inverse=True)[1]
    leaders = [drivers.tolist().index(driver) for driver in drivers]
    units = chain.units[0] * np.where(chain.slides[0], skeleton.metres, 1)
    starts = tuple(dict.fromkeys([0, (chain.joints - back) % chain.joints]))
    linkage = Linkage(
        (*drivers[order].tolist(),), (*(units / units[leaders])[order].tolist(),), starts
    )
    points, tips, [sensor] = (
        skeleton.metres * (own - origin)
        for own in (chain.points[0], chain.tips[0], np.zeros((1, 3)))
    )
    body = Body(
        frames_along(axes),
        points[order],
        np.array([0, 0, -GRAVITY]),
        (*chain.slides[0, order].tolist(),),
        linkage,
    )
    hand = chain.joints - back - 1 if back < chain.joints else None
    frames = [urdf_writer.Frame("sensor", chain.joints - 1 if back else None, sensor, np.eye(3))]
    for k, tip in enumerate(tips if len(tips) else points[-1:]):
        turn = chain.turn[0] if chain.sensor.orientation else np.eye(3)
        frames.append(urdf_writer.Frame("tool" + f"_{k + 1}" * bool(k), hand, tip, turn))
    links = [
        urdf_writer.link(f"link_{k + 1}", urdf_writer.PLACEHOLDER) for k in range(chain.joints)
    ]
    joints, notes = [urdf_writer.joint(names[k], None) for k in order], [*skeleton.notes()]
    remark = "Calibrated by evokm. The masses are placeholders, and the joints' limits are unknown."
    driven = {names[order[k]]: 0.0 for k in linkage.own}
    text = urdf_writer.new_file(name, remark, body, links, joints, frames, driven)
    return WrittenChain(text, [names[k] for k in order], notes)


class Original(NamedTuple):
    path: str
    joints: str | None = None  # their names, separated by commas, if the inputs' do not tell
    sensor_link: str | None = None  # whose frame is the sensor's
    tool_link: str | None = None


def edited_urdf(skeleton: Skeleton, original: Original, x: Array, noise: Array) -> WrittenChain:
    """The origins change as little as they can, so that the file agrees with the rigid chain.

    It does so near the poses x (n, M), well within the readings' `noise` (f,).
    """
    rigid, rng = skeleton.rigid, np.random.default_rng(0)
    sensor, count = rigid.sensor, len(skeleton.names)
    tree = urdf.read_tree(original.path, original.joints, skeleton.names)
    x = rng.choice(x, PROBES) + 0.2 * x.std(0) * rng.normal(size=(PROBES, x.shape[1]))
    readings, inputs = rigid.read(x), (x - skeleton.shifts).T
    poses = Poses(inputs, np.empty((PROBES, 0)), x.std(0) + 1e-100, {sensor: readings})
    turning = ~rigid.chain.slides[0]
    units = np.ones(x.shape[1])
    units[rigid.chain.drivers[0, turning]] = np.abs(rigid.chain.units[0, turning])
    found = nominal.placed(tree, poses, [sensor], np.zeros(len(units)), units, 0)
    assert found is not None
    fitted = _Origins(tree, found).fitted(inputs, readings, noise)
    errors = readings - fitted.chain.read(fitted.chain.angles(inputs))[0]
    if (misfit := np.sqrt((errors**2 / noise[:, None]).mean())) > MISFIT:
        raise EvokmError(
            f"{original.path} does not describe this robot: with the best origins, it is still off "
            f"by {misfit:.0f} times the noise. Name the {count} inputs' joints in --urdf-joints"
        )
    notes: list[str] = []
    origins = fitted.with_frames(original, notes)
    changes = [urdf_writer.origin(name, pose) for name, pose in origins.items()]
    return WrittenChain(
        urdf_writer.edited(Path(original.path).read_bytes(), changes), [*origins], notes
    )


def _transform(step: Array) -> Array:
    """(4, 4), from a rotation vector and a shift."""
    return np.block([[rotation(step[:3]), step[3:, None]], [np.eye(4)[3:]]])


class _Origins:
    """A URDF before the sensor. Its unknowns are a step of the origin of each joint on the route,
    of the root's pose, of the tool in the last link, and of the sensor's numbers.
    """

    def __init__(self, tree: urdf.Tree, placed: nominal.Placed) -> None:
        self._tree, self._route, self._scale, self.chain = (
            tree,
            placed.route,
            placed.scale,
            placed.chain,
        )
        axes, points = nominal.lines(tree, placed.route, poses := tree.poses())
        turn = self.chain.frames[0, 0] @ frames_along(axes[:1])[0].T
        self._root = np.eye(4)  # in the sensor's frame, in metres
        self._root[:3] = np.column_stack(
            [turn, self.chain.points[0, 0] / placed.scale - turn @ points[0]]
        )
        self._ends = self._end_links()
        hand = np.linalg.inv(self._root @ poses[self._ends[1]])
        self._tips = self.chain.tips[0] / placed.scale @ hand[:3, :3].T + hand[:3, 3]
        self._turn = hand[:3, :3] @ self.chain.turn[0]
        self.origins = {name: tree.joints[name].origin for name in placed.route.joints}

    def _end_links(self) -> tuple[str, str]:
        """Those that the sensor and the tool are fixed to."""
        first, last = (self._tree.joints[self._route.joints[k]] for k in (0, -1))
        returns = self._route.back == len(self._route.joints)
        return (
            first.child if self._route.back else first.parent,
            last.parent if returns else last.child,
        )

    def _parts(self, step: Array) -> tuple[dict[str, Array], Array, Array, Array, Array]:
        count, tips = len(self.origins), self._tips.size
        own, root, turn, shifts, numbers = np.split(step, np.cumsum([6 * count, 6, 3, tips]))
        pairs = zip(self.origins.items(), own.reshape(-1, 6), strict=True)
        origins = {name: origin @ _transform(change) for (name, origin), change in pairs}
        tool = rotation(turn) @ self._turn, self._tips + shifts.reshape(-1, 3)
        return origins, self._root @ _transform(root), *tool, self.chain.numbers[0] + numbers

    def _chain(self, step: Array) -> Chains:
        origins, root, turn, tips, numbers = self._parts(step)
        poses = {name: root @ pose for name, pose in self._tree.poses(origins).items()}
        (axes, points), hand = nominal.lines(self._tree, self._route, poses), poses[self._ends[1]]
        own = {
            "frames": frames_along(axes),
            "points": self._scale * points,
            "tips": self._scale * (tips @ hand[:3, :3].T + hand[:3, 3]),
            "turn": hand[:3, :3] @ turn,
            "numbers": numbers,
        }
        return replace(self.chain, **{key: value[None] for key, value in own.items()})

    def fitted(self, inputs: Array, readings: Array, noise: Array) -> _Origins:
        """Changes itself, and returns itself."""
        sensor = self.chain.sensor
        spreads = np.repeat([3 * TOLERANCE, 1.0], [6 * len(self.origins), 9 + self._tips.size])
        spreads, angles = np.append(spreads, np.abs(sensor.spreads)), self.chain.angles(inputs)
        probes = 1e-6 * np.eye(len(spreads) + 1, len(spreads), -1) / spreads.clip(None, 1)

        def linearised(x: Array) -> Quadratic:
            chains = Chains.joined([self._chain(spreads * own) for own in x[0] + probes])
            errors = (chains.read(angles.repeat(len(chains), 1)) - readings) / np.sqrt(noise)[
                :, None
            ]
            here, *near = errors.reshape(len(chains), -1)
            slopes = (np.array(near) - here) / probes.max(0)[:, None]
            cost, curvature = here @ here + x[0] @ x[0], slopes @ slopes.T + np.eye(len(spreads))
            return Quadratic(np.array([cost]), curvature[None], (-slopes @ here - x[0])[None])

        step = spreads * minimise(linearised, np.zeros((1, len(spreads))), 40, 1.0, 0.01)[0][0]
        self.chain, parts = self._chain(step), self._parts(step)
        self.origins, self._root, self._turn, self._tips, _ = parts
        return self

    def with_frames(self, original: Original, notes: list[str]) -> dict[str, Array]:
        """The origins, with a link at the sensor and one at the tool if the file has such."""
        tree, sensor, origins = self._tree, self.chain.sensor, dict(self.origins)
        poses, length = (
            tree.poses(origins),
            np.linalg.norm(np.diff(self.chain.points[0], axis=0), axis=1).sum() / self._scale,
        )
        eye, tool = sensor.pose(self.chain.numbers[0]), np.eye(4)
        eye[:3, 3] /= self._scale
        tool[:3, :3], tool[:3, 3] = self._turn, self._tips[:1].sum(0)
        ends = (
            (
                "sensor",
                original.sensor_link,
                np.linalg.inv(self._root) @ eye,
                sensor.kind != "distance",
            ),
            ("tool", original.tool_link, poses[self._ends[1]] @ tool, bool(sensor.orientation)),
        )
        for (what, asked, pose, turns), end, k in zip(ends, self._ends, (0, -1), strict=True):
            welded = tree.welded(end)
            check(
                asked in (None, *welded),
                f"the {what} is fixed to {wording.listed(welded)}, and not to {asked}",
            )
            gaps = {name: np.linalg.inv(poses[name]) @ pose for name in welded}
            for gap in gaps.values():
                gap[:3, :3] = gap[:3, :3] if turns else np.eye(3)
                gap[:3, 3] *= bool(sensor.tips)
            sizes = {
                name: np.linalg.norm(gap[:3, 3]) / length
                + np.linalg.norm(rotation_vector(gap[:3, :3])) / 3
                for name, gap in gaps.items()
            }
            name = asked or min(reversed(sizes), key=sizes.__getitem__)
            joint, above = self._route.joints[k], tree.joint_above(name)
            carries = name in [tree.joints[own].parent for own in tree.way(joint)]
            if (asked or sizes[name] < NEAR) and (carries or above not in tree.driven):
                if carries:  # the rest of the robot moves against it instead
                    parent = poses[tree.joints[joint].parent]
                    moved = poses[name] @ np.linalg.inv(poses[name] @ gaps[name])
                    origins[joint] = np.linalg.inv(parent) @ moved @ parent @ origins[joint]
                else:
                    assert above is not None
                    origins[above] = tree.joints[above].origin @ gaps[name]
                notes.append(f"The frame of {name} is now that of the {what}.")
            else:
                where = urdf_writer.origin(name, gaps[name])[0].attrib
                notes.append(
                    f'The {what} lies at xyz="{where["xyz"]}" rpy="{where["rpy"]}" '
                    f"in the frame of {name}. To move a link there, name it in --{what}-link."
                )
        return origins
