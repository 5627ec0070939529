"""URDF text: a new file for a chain, or new numbers in a file that is otherwise left as it is."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple
from xml.etree.ElementTree import Comment, Element, SubElement, tostring

import numpy as np

from evokm_node.arrays import Array
from evokm_node.body import xml_text
from evokm_node.body.dynamics import Body, rotation
from evokm_node.body.inertia import about_centre, pseudo_of
from evokm_node.body.xml_text import spelled
from evokm_node.errors import EvokmError

_ATTRIBUTE = re.compile(rb"""(\s+([^\s=]+)\s*=\s*)("[^"]*"|'[^']*')""")
_START_TAG = re.compile(rb"(?P<head><[\w:]+(?:%b)*)(?P<end>\s*/?>)" % _ATTRIBUTE.pattern)

# The format asks for limits, and what a robot has been seen to do says nothing of those.
UNLIMITED = {"lower": "-1000", "upper": "1000", "effort": "1000000", "velocity": "1000"}
# For a link whose mass is unknown. Gazebo drops one that has none, with all that it carries.
PLACEHOLDER = pseudo_of(np.array(0.1), np.zeros(3), 1e-4 * np.eye(3))


class Frame(NamedTuple):
    """A link without a mass. Its place is in the base's frame, with every position at zero."""

    name: str
    joint: int | None  # whose link it is fixed to, or None for the base
    point: Array
    axes: Array  # (3, 3)


def link(name: str, pseudo: Array) -> Element:
    """With this pseudo-inertia in its own frame."""
    (mass, centre, inertia), element = about_centre(pseudo), Element("link", name=name)
    inertial = SubElement(element, "inertial")
    SubElement(inertial, "origin", xyz=spelled(centre.round(12)), rpy="0 0 0")
    SubElement(inertial, "mass", value=spelled([mass]))
    pairs = zip(*np.triu_indices(3), strict=True)
    upper = {f"i{'xyz'[i]}{'xyz'[j]}": spelled([inertia[i, j]]) for i, j in pairs}
    SubElement(inertial, "inertia", upper)
    return element


def joint(name: str, friction: tuple[float, float] | None) -> Element:
    """With its dry and its viscous friction, if those are known."""
    element = Element("joint", name=name)
    if friction:
        dry, viscous = (spelled([max(0.0, own)], 5) for own in friction)
        SubElement(element, "dynamics", damping=viscous, friction=dry)
    return element


def origin(name: str, pose: Array) -> Element:
    """A joint with this pose (4, 4) as its origin."""
    # The pitch is read last, so that the three angles agree even at a gimbal lock.
    yaw = np.arctan2(pose[1, 0], pose[0, 0])
    rest = rotation(np.array([0, 0, -yaw])) @ pose[:3, :3]
    angles = np.arctan2(-rest[1, 2], rest[1, 1]), np.arctan2(-rest[2, 0], rest[0, 0]), yaw
    element = Element("joint", name=name)
    SubElement(
        element, "origin", xyz=spelled(pose[:3, 3].round(9)), rpy=spelled(np.round(angles, 9))
    )
    return element


def new_file(
    name: str,
    remark: str,
    body: Body,
    links: Sequence[Element],
    joints: Sequence[Element],
    frames: Sequence[Frame] = (),
    armature: Mapping[str, float] | None = None,
) -> bytes:
    """Each link's frame lies at its joint, and is parallel to the base's at the zero positions.

    The joints in `armature` get an actuator, in which Drake finds the rotor's inertia.
    """
    robot = Element("robot", {"name": name, "xmlns:drake": "http://drake.mit.edu"})
    base = parent = link("base_link", PLACEHOLDER)
    mount = Element("joint", name="world_joint", type="fixed")
    mount.extend([Element("parent", link="world"), Element("child", link="base_link")])
    robot.append(Comment(f" {remark} "))
    robot.extend([Element("link", name="world"), mount, base])
    linkage = body.linkage
    for k, (child, given) in enumerate(zip(links, joints, strict=True)):
        parent = base if k in linkage.starts else parent
        offset = body.points[k] if k in linkage.starts else body.offsets[k]
        own = SubElement(robot, "joint", given.attrib)
        own.set("type", "prismatic" if body.slides[k] else "revolute")
        SubElement(own, "parent", link=parent.attrib["name"])
        SubElement(own, "child", link=child.attrib["name"])
        SubElement(own, "origin", xyz=spelled(offset.round(9)), rpy="0 0 0")
        SubElement(own, "axis", xyz=spelled(body.frames[k, :, 2].round(9)))
        SubElement(own, "limit", UNLIMITED)
        if k in linkage.mimics:
            leader = joints[linkage.own[linkage.drivers[k]]].attrib["name"]
            SubElement(own, "mimic", joint=leader, multiplier=spelled([linkage.ratios[k]]))
        own.extend(given)
        robot.append(parent := child)
    for frame in frames:
        on, start = (
            (base, 0) if frame.joint is None else (links[frame.joint], body.points[frame.joint])
        )
        own = origin(f"{frame.name}_joint", np.column_stack([frame.axes, frame.point - start]))
        own.set("type", "fixed")
        SubElement(own, "parent", link=on.attrib["name"])
        SubElement(own, "child", link=frame.name)
        robot.extend([own, Element("link", name=frame.name)])
    robot.extend([_transmission(*pair) for pair in (armature or {}).items()])
    return xml_text.written(robot)


def _transmission(joint_name: str, rotor: float) -> Element:
    element = Element("transmission", name=f"{joint_name}_transmission")
    SubElement(element, "type").text = "transmission_interface/SimpleTransmission"
    own = SubElement(element, "joint", name=joint_name)
    SubElement(own, "hardwareInterface").text = "hardware_interface/EffortJointInterface"
    actuator = SubElement(element, "actuator", name=f"{joint_name}_motor")
    SubElement(actuator, "mechanicalReduction").text = "1"
    SubElement(actuator, "drake:rotor_inertia", value=spelled([rotor], 5))
    return element


def free_joints(text: bytes) -> list[str]:
    """The names of those that move and mimic no other."""
    joints = xml_text.parsed(text).root.findall("joint")
    return [
        j.attrib["name"] for j in joints if j.get("type") != "fixed" and j.find("mimic") is None
    ]


def edited(original: bytes, changes: Iterable[Element]) -> bytes:
    """With these links' and joints' attributes and children set, and every other byte kept."""
    root, starts = xml_text.parsed(original)

    def edits(old: Element, new: Element) -> Iterator[tuple[int, int, bytes]]:
        if not (tag := _START_TAG.match(original, starts[old])):
            raise EvokmError("the URDF can only be edited as UTF-8, without entities for elements")
        if "quat_xyzw" in old.attrib and new.attrib.pop("rpy", ""):
            new.set("quat_xyzw", "0 0 0 1")
        values = {key.encode(): v.encode() for key, v in new.items() if old.get(key) != v}
        head = _ATTRIBUTE.sub(
            lambda m: b'%b"%b"' % (m[1], values.pop(m[2])) if m[2] in values else m[0], tag["head"]
        )
        head += b"".join(b' %b="%b"' % pair for pair in values.items())
        added, end = b"", tag["end"]
        for child in new:
            if (existing := old.find(child.tag)) is None:
                added += tostring(child)
            else:
                yield from edits(existing, child)
        if added and end.endswith(b"/>"):
            end, added = b">", added + f"</{old.tag}>".encode()
        yield tag.start(), tag.end(), head + end + added

    named = {(element.tag, element.get("name")): element for element in root}
    every = [edit for new in changes for edit in edits(named[new.tag, new.get("name")], new)]
    result = bytearray(original)
    for first, last, text in sorted(every, reverse=True):
        result[first:last] = text
    return bytes(result)
