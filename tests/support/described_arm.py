"""A three-joint arm with a URDF whose frames are all turned. It runs in the ROS environment too."""

import dataclasses
import tempfile
from pathlib import Path

import numpy as np

from evokm_node import tune
from evokm_node.body.urdf import read_arm
from warm_ups import once

JOINTS = ["a", "b", "c"]
_LINK = """<link name="{0}_link"><inertial><origin xyz="0.15 0.03 0.05"/><mass value="{1}"/>
<inertia ixx="0.02" iyy="0.03" izz="0.03" ixy="0" ixz="0" iyz="0"/></inertial></link>
<joint name="{0}" type="continuous"><parent link="{2}"/><child link="{0}_link"/>
<origin xyz="{3}" rpy="{4}"/><axis xyz="{5}"/></joint>"""
URDF = f"""<robot name="arm"><link name="world"/><link name="base"/>
<joint name="bolts" type="fixed"><parent link="world"/><child link="base"/>
<origin xyz="1 0 0" rpy="0 0 {np.pi / 2}"/></joint>
{_LINK.format("a", 4, "base", "0 0 0.2", "0 0 0.4", "0 0 1")}
{_LINK.format("b", 3, "a_link", "0.1 0.1 0.1", "0.3 0 0", "0 1 0")}
{_LINK.format("c", 2, "b_link", "0.4 0 0.05", "0 0.5 0.2", "0 1 0")}</robot>"""


def in_file(use, text=URDF):
    with tempfile.TemporaryDirectory() as folder:
        (path := Path(folder, "arm.urdf")).write_text(text)
        return use(str(path))


def motion(t):
    """(n, 3 orders, 3 joints)."""
    rng = np.random.default_rng(0)
    speed = rng.uniform(0.3, 2.5, (4, 3))
    angle = t[:, None, None] * speed + rng.uniform(0, 6, (4, 3))
    waves = np.sin(angle), speed * np.cos(angle), -(speed**2) * np.sin(angle)
    return np.stack([0.5 * wave.sum(1) for wave in waves], axis=1)


def torques(state, weight=1.0, push=(0, 0, 0)):
    """With this share of gravity, and a push on the last link's origin along the world's axes."""
    arm, state = in_file(lambda path: read_arm(path, None, [], 3)), state.transpose(1, 2, 0)
    lighter = dataclasses.replace(arm.body, gravity=weight * arm.body.gravity)
    pushed, point = dataclasses.replace(arm.body, gravity=np.array(push, float)), np.zeros((3, 10))
    point[2, :2] = 1, 0.2  # a kilogram just off that origin, whose weight is the push
    resisted = pushed.torques(point, state * np.array([1, 0, 0])[:, None, None])
    friction = 0.4 * state[1] + 0.5 * np.tanh(state[1] / 0.02)
    rigid = lighter.torques(arm.numbers, state)
    return (rigid + resisted + friction).T + np.random.default_rng(1).normal(0, 0.05, rigid.T.shape)


@once
def tuned(described, weight=1.0):
    """On N·m, with the URDF's geometry or with an evolved one."""
    state = motion(t := np.arange(0, 30, 0.02))
    rows = state[:, :2].reshape(-1, 6), torques(state, weight)
    settings = {"t": t, "derive": [4, 5, 6], "kernel": "chain", "workers": 1}
    return in_file(lambda path: tune(*rows, urdf=path if described else None, **settings).model)
