"""URDF text: a new file for a chain, or new numbers in a file that is otherwise left as it is."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple
from xml.etree.ElementTree import Comment, Element, SubElement, TreeBuilder, indent, tostring
from xml.parsers import expat

import numpy as np

from evokm_node.arrays import Array
from evokm_node.body.dynamics import Body, rotation
from evokm_node.body.inertia import about_centre
from evokm_node.errors import EvokmError

_ATTRIBUTE = re.compile(rb"""(\s+([^\s=]+)\s*=\s*)("[^"]*"|'[^']*')""")
_START_TAG = re.compile(rb"(?P<head><[\w:]+(?:%b)*)(?P<end>\s*/?>)" % _ATTRIBUTE.pattern)
_NOT_XML = re.compile("[\0-\x08\x0b\x0c\x0e-\x1f\ud800-\udfff\ufffe\uffff]")


# The format asks for limits, and what a robot has been seen to do says nothing of those.
UNLIMITED = {"lower": "-1000", "upper": "1000", "effort": "1000000", "velocity": "1000"}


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
    SubElement(inertial, "origin", xyz=_text(centre.round(12)), rpy="0 0 0")
    SubElement(inertial, "mass", value=_text([mass]))
    pairs = zip(*np.triu_indices(3), strict=True)
    upper = {f"i{'xyz'[i]}{'xyz'[j]}": _text([inertia[i, j]]) for i, j in pairs}
    SubElement(inertial, "inertia", upper)
    return element


def joint(name: str, friction: tuple[float, float] | None) -> Element:
    """With its dry and its viscous friction, if those are known."""
    element = Element("joint", name=name)
    if friction:
        dry, viscous = (_text([max(0.0, own)], 5) for own in friction)
        SubElement(element, "dynamics", damping=viscous, friction=dry)
    return element


def origin(name: str, pose: Array) -> Element:
    """A joint with this pose (4, 4) as its origin."""
    # The pitch is read last, so that the three angles agree even at a gimbal lock.
    yaw = np.arctan2(pose[1, 0], pose[0, 0])
    rest = rotation(np.array([0, 0, -yaw])) @ pose[:3, :3]
    angles = np.arctan2(-rest[1, 2], rest[1, 1]), np.arctan2(-rest[2, 0], rest[0, 0]), yaw
    element = Element("joint", name=name)
    SubElement(element, "origin", xyz=_text(pose[:3, 3].round(9)), rpy=_text(np.round(angles, 9)))
    return element


def new_file(
    name: str,
    remark: str,
    body: Body,
    links: Sequence[Element],
    joints: Sequence[Element],
    frames: Sequence[Frame] = (),
) -> bytes:
    """Each link's frame lies at its joint, and is parallel to the base's at the zero positions."""
    robot = Element("robot", name=name)
    robot.append(Comment(f" {remark} "))
    base = parent = SubElement(robot, "link", name="base_link")
    linkage = body.linkage
    for k, (child, given) in enumerate(zip(links, joints, strict=True)):
        parent = base if k in linkage.starts else parent
        offset = body.points[k] if k in linkage.starts else body.offsets[k]
        own = SubElement(robot, "joint", given.attrib)
        own.set("type", "prismatic" if body.slides[k] else "revolute")
        SubElement(own, "parent", link=parent.attrib["name"])
        SubElement(own, "child", link=child.attrib["name"])
        SubElement(own, "origin", xyz=_text(offset.round(9)), rpy="0 0 0")
        SubElement(own, "axis", xyz=_text(body.frames[k, :, 2].round(9)))
        SubElement(own, "limit", UNLIMITED)
        if k in linkage.mimics:
            leader = joints[linkage.own[linkage.drivers[k]]].attrib["name"]
            SubElement(own, "mimic", joint=leader, multiplier=_text([linkage.ratios[k]]))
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
    indent(robot)
    text = _NOT_XML.sub("\ufffd", tostring(robot, "unicode"))
    return f'<?xml version="1.0" encoding="UTF-8"?>\n{text}\n'.encode()


def edited(original: bytes, changes: Iterable[Element]) -> bytes:
    """With these links' and joints' attributes and children set, and every other byte kept."""
    builder, parser, starts = TreeBuilder(), expat.ParserCreate(), dict[Element, int]()

    def start(tag: str, attributes: dict[str, str]) -> None:
        starts[builder.start(tag, attributes)] = parser.CurrentByteIndex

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

    parser.StartElementHandler, parser.EndElementHandler = start, builder.end
    parser.Parse(original, True)
    named = {(element.tag, element.get("name")): element for element in builder.close()}
    every = [edit for new in changes for edit in edits(named[new.tag, new.get("name")], new)]
    result = bytearray(original)
    for first, last, text in sorted(every, reverse=True):
        result[first:last] = text
    return bytes(result)


def _text(values: Iterable[float], digits: int = 10) -> str:
    return " ".join(f"{value + 0.0:.{digits}g}" for value in values)
