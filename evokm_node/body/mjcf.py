"""MuJoCo's MJCF for the mechanism in a URDF, with the armatures and actuators that URDF lacks."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import NamedTuple
from xml.etree.ElementTree import Comment, Element, SubElement

import numpy as np

from evokm_node.arrays import Array
from evokm_node.body import xml_text
from evokm_node.body.dynamics import GRAVITY, rotation
from evokm_node.body.urdf_writer import UNLIMITED
from evokm_node.body.xml_text import spelled
from evokm_node.errors import EvokmError

_KINDS = {"revolute": "hinge", "continuous": "hinge", "prismatic": "slide"}
_INERTIA = ("ixx", "ixy", "ixz", "ixy", "iyy", "iyz", "ixz", "iyz", "izz")


class Actuator(NamedTuple):
    """A motor with `gain` N·m for a control of 1, or a servo with so many for an error of 1 rad."""

    gain: float
    is_servo: bool = False


def from_urdf(
    text: bytes,
    actuators: Mapping[str, Actuator],
    armature: Mapping[str, float],
    gravity: Iterable[float] = (0, 0, -GRAVITY),
) -> bytes:
    """Each link is a body. Thin rods that collide with nothing stand in for the links' shapes."""
    robot = xml_text.parsed(text).root
    links = {link.get("name"): link for link in robot.findall("link")}
    below: dict[str | None, list[Element]] = {name: [] for name in links}
    for joint in robot.findall("joint"):
        below[_value(joint, "parent", "link")].append(joint)
    root = Element("mujoco", model=robot.get("name", "robot"))
    root.append(Comment(" Written by evokm. The rods only show the links, and have no mass. "))
    # URDF's roll, pitch and yaw turn about the fixed axes.
    SubElement(root, "compiler", angle="radian", eulerseq="XYZ", inertiafromgeom="false")
    SubElement(root, "option", gravity=spelled(gravity), integrator="implicitfast")
    rod = {"type": "capsule", "size": "0.01", "contype": "0", "conaffinity": "0"}
    SubElement(SubElement(root, "default"), "geom", rod)
    world, couplings, drives = (SubElement(root, t) for t in ("worldbody", "equality", "actuator"))

    def fill(body: Element, link: str) -> None:
        if (inertial := links[link].find("inertial")) is not None and body is not world:
            body.extend(_inertial(inertial))
        for joint in below[link]:
            child, place = _value(joint, "child", "link"), _numbers(joint, "origin", "xyz")
            if np.linalg.norm(place) > 1e-3:
                SubElement(body, "geom", fromto=spelled([0, 0, 0, *place]))
            own = SubElement(body, "body", name=child, pos=spelled(place))
            own.set("euler", spelled(_numbers(joint, "origin", "rpy")))
            if joint.get("type") != "fixed":
                own.append(_joint(joint, armature.get(name := joint.attrib["name"], 0.0)))
                if (mimic := joint.find("mimic")) is not None:
                    line = f"{mimic.get('offset', 0)} {mimic.get('multiplier', 1)} 0 0 0"
                    pair = {"joint1": name, "joint2": mimic.attrib["joint"], "polycoef": line}
                    SubElement(couplings, "joint", pair, solref="0.004 1", solimp="0.999 0.9999")
            fill(own, child)

    children = {_value(joint, "child", "link") for joint in robot.findall("joint")}
    base = next(str(name) for name in links if name not in children)
    fill(world if base == "world" else SubElement(world, "body", name=base), base)
    for name, (gain, is_servo) in actuators.items():
        kind, key = ("position", "kp") if is_servo else ("motor", "gear")
        SubElement(drives, kind, {"name": name, "joint": name, key: spelled([gain])})
    return xml_text.written(root)


def _joint(joint: Element, armature: float) -> Element:
    name, kind = joint.attrib["name"], joint.get("type", "")
    if kind not in _KINDS:
        raise EvokmError(f"the joint {name} is {kind}, and only hinges and slides are written")
    own = Element("joint", name=name, type=_KINDS[kind], armature=spelled([armature], 5))
    own.set("axis", _value(joint, "axis", "xyz", "1 0 0"))
    own.set("damping", _value(joint, "dynamics", "damping", "0"))
    own.set("frictionloss", _value(joint, "dynamics", "friction", "0"))
    low, high = (_value(joint, "limit", end, "0") for end in ("lower", "upper"))
    if kind != "continuous" and float(low) < float(high) and high != UNLIMITED["upper"]:
        own.set("range", f"{low} {high}")
    return own


def _inertial(given: Element) -> list[Element]:
    roll, pitch, yaw = rotation(np.diag(_numbers(given, "origin", "rpy")))
    turn, mass = yaw @ pitch @ roll, _value(given, "mass", "value", "0")
    inertia = np.reshape([float(_value(given, "inertia", key, "0")) for key in _INERTIA], (3, 3))
    inertia = (turn @ inertia @ turn.T)[[0, 1, 2, 0, 0, 1], [0, 1, 2, 1, 2, 2]]
    own = Element("inertial", pos=spelled(_numbers(given, "origin", "xyz")), mass=mass)
    own.set(*(("fullinertia", spelled(inertia)) if inertia.any() else ("diaginertia", "0 0 0")))
    return [own] if float(mass) else []


def _value(parent: Element, tag: str, key: str, default: str = "") -> str:
    return default if (own := parent.find(tag)) is None else own.get(key, default)


def _numbers(parent: Element, tag: str, key: str) -> Array:
    return np.array(_value(parent, tag, key, "0 0 0").split(), float)
