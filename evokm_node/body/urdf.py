"""A chain's geometry and its links' inertias from a URDF file (the urdf extra)."""

from __future__ import annotations

import dataclasses
import functools
import io
import re
import warnings
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple
from xml.etree import ElementTree
from xml.parsers.expat import ExpatError

import numpy as np

from evokm_node.arrays import Array
from evokm_node.body import xml_text
from evokm_node.body.dynamics import GRAVITY, MAX_JOINTS, Body, frames_along, rotation
from evokm_node.body.inertia import moved, numbers_of, pseudo_of
from evokm_node.body.linkage import Linkage
from evokm_node.errors import SettingError, require

_MOVING = ("revolute", "continuous", "prismatic")
FINGER = 2  # a branch with at most so many joints is too light to load the arm


class UrdfLink(NamedTuple):
    """A <link> of the file, in the base's frame with every position at zero."""

    name: str
    pose: Array  # (4, 4)
    pseudo: Array  # (4, 4): its pseudo-inertia, which is zero if the file gives none


class UrdfArm(NamedTuple):
    joints: list[str]  # a torso's come once for each arm that it carries
    body: Body
    # For each joint: its child, then all that is welded to that or branches off it, like fingers.
    parts: list[list[UrdfLink]]
    # The axes (3, 3), in the body's frame, of the links that are welded to the first joint's
    # parent. Any other link, even the root, may turn with a joint that is no input.
    bases: dict[str, Array]
    hand: Array  # those of the first chain's last link, with every position at zero

    @property
    def numbers(self) -> Array:
        """(N, 10): the file's inertial numbers."""
        whole = [sum((part.pseudo for part in parts), np.zeros((4, 4))) for parts in self.parts]
        return numbers_of(moved(np.array(whole), np.linalg.inv(self.body.poses)))


class Joint(NamedTuple):
    parent: str
    child: str
    origin: Array  # (4, 4)
    axis: Array  # (3,), in the child's frame
    slides: bool
    offset: Array  # (4, 4): that a mimic joint has moved by while its leader is at zero


@dataclasses.dataclass(frozen=True, eq=False)
class Tree:
    """All of a file's joints. Those that no input drives stand at zero."""

    joints: dict[str, Joint]
    driven: dict[str, tuple[int, float]]  # each with the input that it follows, and its ratio

    def joint_above(self, link: str) -> str | None:
        return next((name for name, own in self.joints.items() if own.child == link), None)

    def way(self, joint: str) -> list[str]:
        """The joints from the root to this one."""
        above = self.joint_above(self.joints[joint].parent)
        return [*(self.way(above) if above else ()), joint]

    def poses(self, origins: Mapping[str, Array] | None = None) -> dict[str, Array]:
        """Each link's (4, 4) in the root's frame, perhaps with other origins for some joints."""
        found: dict[str, Array] = {}
        for name, own in self.joints.items():  # in which a parent comes before its children
            parent = found.setdefault(own.parent, np.eye(4))
            found[own.child] = parent @ (origins or {}).get(name, own.origin) @ own.offset
        return found

    def welded(self, link: str) -> list[str]:
        """The links that no input moves against this one, from the root outwards."""

        def topmost(name: str) -> str:
            above = self.joint_above(name)
            return (
                topmost(self.joints[above].parent) if above and above not in self.driven else name
            )

        return [name for name in self.poses() if topmost(name) == topmost(link)]


def read_tree(path: str, named: str | None, inputs: Sequence[str]) -> Tree:
    """For inputs that are all positions. Their joints are found as in `read_body`."""
    every = _robot(path).joints
    names, body, _ = _chain(every, path, named, inputs, len(inputs))
    above, joints = {joint.child: joint for joint in every}, {}
    for own in sorted(every, key=lambda joint: len(_way(joint, above, path))):
        axis = own.axis / np.linalg.norm(own.axis) if own.name in names else np.zeros(3)
        offset, moved_by = np.eye(4), axis * (own.mimic.offset if own.mimic else 0)
        if slides := own.type == "prismatic":
            offset[:3, 3] = moved_by
        else:
            offset[:3, :3] = rotation(moved_by)
        joints[own.name] = Joint(own.parent, own.child, _pose([own]), axis, slides, offset)
    drivers = zip(body.linkage.drivers, body.linkage.ratios, strict=True)
    return Tree(joints, dict(zip(names, drivers, strict=True)))


def read_body(path: str, named: str | None, inputs: Sequence[str], count: int | None) -> Body:
    """The joints are those `named`, or those that the `inputs` are called after, or the file's arm.

    `count` is the number of positions, which come first among the inputs, if that is known. Other
    joints stand at 0, unless they mimic one of those.
    """
    return _chain(_robot(path).joints, path, named, inputs, count)[1]


def read_arm(path: str, named: str | None, inputs: Sequence[str], count: int) -> UrdfArm:
    """As `read_body`, with the links."""
    robot = _robot(path)
    names, body, origin = _chain(robot.joints, path, named, inputs, count)
    above, parts = {j.child: j for j in robot.joints}, [list[UrdfLink]() for _ in names]
    for link in (link for link in robot.links if link.name in above):
        pose = _pose(way := _way(above[link.name], above, path))
        pose[:3, 3] -= origin
        if moving := [names.index(joint.name) for joint in way if joint.name in names]:
            own = parts[moving[-1]]
            part = UrdfLink(link.name, pose, moved(_pseudo(link, path), pose))
            own.insert(0 if way[-1].name in names else len(own), part)
    children = {joint.name: joint.child for joint in robot.joints}
    for name in names:
        if not (own := parts[names.index(name)]) or own[0].name != children[name]:
            raise SettingError("urdf", f"{path} lacks the link {children[name]}")
    joints, last = {joint.name: joint for joint in robot.joints}, body.linkage.hand
    axes = parts[last][0].pose[:3, :3]
    # A mimic joint's offset has turned the body's frames away from the file's.
    turn = body.frames[last] @ frames_along((axes @ joints[names[last]].axis)[None])[0].T
    return UrdfArm(names, body, parts, _welded(joints[names[0]].parent, above, path), turn @ axes)


def _welded(link: str, above: dict[str, Any], path: str) -> dict[str, Array]:
    """The axes of the links that cannot move against this one. The topmost is first."""

    def topmost(name: str) -> str:
        while name in above and above[name].type == "fixed":
            name = above[name].parent
        return name

    ways = {name: _way(joint, above, path) for name, joint in above.items()}
    welded = (name for name in (topmost(link), *above) if topmost(name) == topmost(link))
    return {name: _pose(ways.get(name, []))[:3, :3] for name in welded}


def _pseudo(link: Any, path: str) -> Array:
    if (given := link.inertial) is None:
        return np.zeros((4, 4))
    inertia = np.zeros((3, 3)) if given.inertia is None else np.array(given.inertia, float)
    pseudo = pseudo_of(np.array(given.mass or 0.0, float), np.zeros(3), inertia)
    pseudo = pseudo if given.origin is None else moved(pseudo, given.origin)
    if not np.isfinite(pseudo).all():
        raise SettingError("urdf", f"{path} gives {link.name} an inertia that is not finite")
    return pseudo


def _chain(
    joints: list[Any], path: str, named: str | None, inputs: Sequence[str], count: int | None
) -> tuple[list[str], Body, Array]:
    """The joints' names, their body, and where its base lies in the file's root link."""
    above = {joint.child: joint for joint in joints}
    ways = {joint.name: _way(joint, above, path) for joint in joints if joint.type in _MOVING}
    moving = {name: [j.name for j in way if j.name in ways] for name, way in ways.items()}
    mimic = {name: way[-1].mimic for name, way in ways.items() if way[-1].mimic}
    listed = [name.strip() for name in named.split(",")] if named else []
    if unknown := [name for name in listed if name not in ways]:
        raise SettingError("urdf_joints", f"names {unknown[0]}, but {path} has {', '.join(ways)}")
    free = {name: [own for own in way if own not in mimic] for name, way in moving.items()}
    driven = _called(listed or [*ways], inputs, count or len(listed))
    driven = driven or listed or _arm({k: way for k, way in free.items() if k not in mimic}, count)
    if not driven or not len(driven) == len({*driven}) == (count or len(driven)):
        raise SettingError(
            "urdf",
            f"{path} has the joints {', '.join(ways) or 'none'}, and the inputs have "
            f"{count or 'no'} positions. Name theirs in urdf_joints, or leave urdf out",
        )
    used = {*driven, *(name for name, own in mimic.items() if own.joint in driven)}
    chains = _branches([[name for name in moving[last] if name in used] for last in driven])
    if len(names := [name for chain in chains for name in chain]) > MAX_JOINTS:
        raise SettingError(
            "urdf", f"{path} needs {len(names)} joints, and the limit is {MAX_JOINTS}"
        )
    drivers = [driven.index(name if name in driven else mimic[name].joint) for name in names]
    ratios = [1.0 if name in driven else float(mimic[name].multiplier) for name in names]
    starts = np.cumsum([0, *map(len, chains[:-1])]).tolist()
    poses, last = np.array([_pose(ways[name]) for name in names]), [ways[n][-1] for n in names]
    for joint, pose in zip(last, poses, strict=True):
        if np.shape(joint.axis) != (3,) or not 0 < np.abs(pose[:3, :3] @ joint.axis).sum() < 1e9:
            raise SettingError("urdf", f"{path} gives {joint.name} no axis")
    axes = np.array([pose[:3, :3] @ joint.axis for joint, pose in zip(last, poses, strict=True)])
    slides, points = tuple(joint.type == "prismatic" for joint in last), poses[:, :3, 3]
    direct, down = Linkage.of(range(len(names)), starts), np.array([0, 0, -GRAVITY])
    body = Body(frames_along(axes), points - points[0], down, slides, direct)
    # A mimic joint may stand at an offset where all positions are zero.
    body = body.at(np.array([0 if name in driven else mimic[name].offset for name in names], float))
    linkage = Linkage(tuple(drivers), tuple(ratios), direct.starts)
    return names, dataclasses.replace(body, linkage=linkage), points[0]


def _branches(ways: list[list[str]]) -> list[list[str]]:
    """Serial chains for these ways from the base. A finger beside another stands on its own."""
    tips = [way for way in ways if not any(way[-1] in other[:-1] for other in ways)]
    chains, fingers = [], []
    for way in tips:
        own = [name for name in way if not any(name in other for other in tips if other != way)]
        finger = len(own) <= FINGER and own != way
        chains.append(way[: len(way) - len(own) * finger])
        fingers += [own] * finger
    if fingers:
        return _branches([*map(list, dict.fromkeys(map(tuple, chains)))]) + fingers
    return sorted(chains, key=len, reverse=True)


def _pose(way: list[Any]) -> Array:
    origins = [joint.origin for joint in way if joint.origin is not None]
    return np.array(functools.reduce(np.matmul, origins, np.eye(4)))


def _robot(path: str) -> Any:
    require("yourdfpy", "urdf")
    from yourdfpy import URDF

    try:
        root = xml_text.parsed(Path(path).read_bytes()).root  # yourdfpy would take half a file
        if any(element.tag.startswith("xacro") for element in root.iter()):
            raise ValueError("it is a xacro file, so run xacro on it first")
        if root.tag != "robot":
            raise ValueError(f"it holds <{root.tag}>, not <robot>")
        text = io.BytesIO(ElementTree.tostring(_plain(root)))
        return URDF.load(text, build_scene_graph=False, load_meshes=False).robot
    except OSError as error:
        raise SettingError("urdf", f"{path} cannot be read: {error.strerror}") from None
    except (ExpatError, ValueError, TypeError, LookupError, AttributeError) as error:
        raise SettingError("urdf", f"{path} is not a URDF file: {error}") from None


def _plain(root: ElementTree.Element) -> ElementTree.Element:
    """As yourdfpy can read it: with no shapes or extensions, and with angles for quaternions."""
    from scipy.spatial.transform import Rotation

    root[:] = root.findall("link") + root.findall("joint")
    for own in [*root.iter()]:
        own[:] = [child for child in own if ":" not in child.tag]
        own.attrib = {k: v for k, v in own.items() if ":" not in k and k != "xmlns"}
    for link in root.iter("link"):
        link[:] = link.findall("inertial")
    for origin in root.findall(".//origin[@quat_xyzw]"):
        if "rpy" in origin.attrib:
            raise ValueError("an origin has both rpy and quat_xyzw")
        turn = Rotation.from_quat([*map(float, origin.attrib["quat_xyzw"].split())])
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # of a gimbal lock, which loses nothing
            origin.set("rpy", " ".join(map(str, turn.as_euler("xyz").tolist())))
    return root


def _way(joint: Any, above: dict[str, Any], path: str) -> list[Any]:
    """The joints from the base to this one."""
    way = [joint]
    while way[0].parent in above:
        if len(way) > len(above):
            raise SettingError("urdf", f"{path} has a loop at {joint.name}")
        way.insert(0, above[way[0].parent])
    return way


def _called(joints: Sequence[str], inputs: Sequence[str], count: int) -> list[str]:
    """The joints that the inputs are named after, in their order. Empty unless there are enough."""
    called = []
    for channel in inputs:
        own = [n for n in joints if re.search(rf"(?<![^\W_]){re.escape(n)}(?![^\W_])", channel)]
        called += [max(own, key=len)] if own else []
    called = list(dict.fromkeys(called))
    return called[: count or None] if len(called) >= count else []


def _arm(ways: dict[str, list[str]], count: int | None) -> list[str]:
    """All of these joints, or else the first of those that every branch shares."""
    tips = [way for name, way in ways.items() if not any(name in w[:-1] for w in ways.values())]
    trunk = [name for name in (tips or [[]])[0] if all(name in way for way in tips)]
    return [*ways] if len(trunk) < len(ways) == count else trunk[:count]
