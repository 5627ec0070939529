"""A calibration's description and its URDF, as Pinocchio reads that."""

import dataclasses
import json
import re
import subprocess

import mujoco
import numpy as np
import pinocchio as pin
import pytest

import calibrations
from chains import Rig
from evokm_node import tune
from evokm_node.body.export import kinematic
from live import EVOKM, evokm

LINKS = "head_pan", "head_tilt", "a", "b", "c", "d"
JOINT = """  <link name="{0}_link"/>
  <joint name="{0}" type="{1}"><parent link="{2}"/><child link="{0}_link"/>
    <origin xyz="{3} {4} {5}" rpy="{6} {7} {8}"/><axis xyz="{9}"/>
    <limit lower="-3" upper="3" effort="9" velocity="9"/></joint>
"""
DRAWING = [
    ("head_pan", "revolute", "base", [0, 0, 0.6, 0, 0, 0], "0 0 1"),
    ("head_tilt", "revolute", "head_pan_link", [0.05, 0, 0.1, 0, 0, 0], "0 1 0"),
    ("camera", "fixed", "head_tilt_link", [0.05, 0.02, 0.05, -1.57, 0, -1.57], "0 0 1"),
    ("a", "revolute", "base", [0.1, -0.2, 0.3, 0, 0, 0], "0 0 1"),
    ("b", "revolute", "a_link", [0.1, 0, 0.1, 0, 0, 0], "0 1 0"),
    ("c", "revolute", "b_link", [0.3, 0, 0, 0, 0, 0], "0 1 0"),
    ("d", "revolute", "c_link", [0.25, 0, 0.02, 0, 0, 0], "1 0 0"),
    ("marker", "fixed", "d_link", [0.1, 0.05, 0, 0, 0, 0], "0 0 1"),
]


def humanoid(flaws=0.0):
    """Its URDF, with origins that are off by so many metres and radians."""
    rng = np.random.default_rng(0)
    joints = (JOINT.format(*own[:3], *rng.normal(own[3], flaws), own[4]) for own in DRAWING)
    return f'<robot name="r"><!-- kept -->\n  <link name="base"/>\n{"".join(joints)}</robot>'


def seen(text, names, q, frames=("sensor", "tool")):
    """(n, 4, 4): the second frame in the first."""
    model = pin.buildModelFromXML(text)
    data, places, found = model.createData(), [model.idx_qs[model.getJointId(n)] for n in names], []
    for row in q:
        pin.framesForwardKinematics(model, data, row[np.argsort(places)])
        sensor, tool = (data.oMf[model.getFrameId(name)] for name in frames)
        found.append(sensor.actInv(tool).homogeneous)
    return np.array(found)


def marker(text, q):
    return seen(text, LINKS, q, ("camera_link", "marker_link"))[:, :3, 3]


def body(model, folder, *flags):
    model.save(folder / "hand.evokm")
    return json.loads(evokm("body", folder / "hand.evokm", "--json", *flags).stdout)


@pytest.mark.parametrize(
    "seed, sensor", [(0, "position"), (2, "pose"), (35, "pose"), (5, "points")]
)
def test_pinocchio_agrees_with_the_rigid_chain(seed, sensor, tmp_path):
    rig = Rig.drawn(seed, sensor)
    model = tune(x := rig.poses(80), rig.read(x), sensor=sensor.replace("points", "position")).model
    facts = body(model, tmp_path, "-o", tmp_path / "hand.urdf")
    units = {
        own["name"]: own["unit"] / (rig.length_unit if own["kind"] == "sliding" else 1)
        for own in facts["joints"]
    }
    x, names = rig.poses(20, wider=2), model.inputs.names
    poses = seen((tmp_path / "hand.urdf").read_text(), names, x * [units[name] for name in names])
    rigid = kinematic.skeleton(model).rigid.read(x).T
    np.testing.assert_allclose(poses[:, :3, 3], rigid[:, :3] / rig.length_unit, atol=1e-7)
    if sensor == "pose":
        np.testing.assert_allclose(
            poses[:, :3, :2].swapaxes(1, 2).reshape(-1, 6), rigid[:, 3:], atol=1e-7
        )


def test_a_real_arm_s_urdf_is_as_good_as_a_rigid_chain_can_be(data, tmp_path):
    """Least squares on the maker's geometry reaches 0.43 mm. Without its sag the chain has 1.4."""
    x, y = calibrations.irb120()
    model = tune(x[:700], y[:700]).model
    [_, note] = body(model, tmp_path, "-o", tmp_path / "hand.urdf")["urdf"]["notes"]
    poses = seen((tmp_path / "hand.urdf").read_text(), model.inputs.names, np.radians(x[700:]))
    assert np.linalg.norm(1000 * poses[:, :3, 3] - y[700:], axis=1).mean() < 0.5
    differences = np.sqrt(((1000 * poses[:, :3, 3] - model.predict(x[700:])) ** 2).mean(0))
    stated = [float(size) for size in re.findall(r"([\d.]+) in y", note)]
    assert stated == pytest.approx(differences, rel=0.3)


def test_mujoco_agrees_with_the_chain(tmp_path):
    q = np.random.default_rng(0).uniform(-0.7, 0.7, (80, 6))
    model = tune(q[:60], marker(humanoid(), q[:60]).round(4), inputs=LINKS).model
    body(model, tmp_path, "-o", tmp_path / "hand.xml")
    robot = mujoco.MjModel.from_xml_path(str(tmp_path / "hand.xml"))
    state = mujoco.MjData(robot)
    for row, truth in zip(q[60:], marker(humanoid(), q[60:]), strict=True):
        for name, angle in zip(LINKS, row, strict=True):
            state.joint(name).qpos = angle
        mujoco.mj_kinematics(robot, state)
        sensor, tool = state.body("sensor"), state.body("tool")
        position = (tool.xpos - sensor.xpos) @ sensor.xmat.reshape(3, 3)
        np.testing.assert_allclose(position, truth, atol=3e-4)


def test_a_camera_on_a_head_is_written_on_a_branch_of_its_own(tmp_path):
    q = np.random.default_rng(0).uniform(-0.7, 0.7, (80, 6))
    model = tune(q[:60], marker(humanoid(), q[:60]).round(4), inputs=LINKS).model
    facts = body(model, tmp_path, "-o", tmp_path / "hand.urdf")
    assert [own["name"] for own in facts["joints"] if own["carries"] == "sensor"] == [
        "head_tilt",
        "head_pan",
    ]
    ours = seen((tmp_path / "hand.urdf").read_text(), LINKS, q[60:])[:, :3, 3]
    np.testing.assert_allclose(ours, marker(humanoid(), q[60:]), atol=3e-4)


def test_only_the_origins_of_the_robot_s_own_file_change(tmp_path):
    rng, truth, path = np.random.default_rng(1), humanoid(0.003), tmp_path / "robot.urdf"
    path.write_text(humanoid())
    q = rng.uniform(-0.7, 0.7, (70, 6))
    y = rng.normal(1000 * marker(truth, q[:20]), 0.1)
    result = tune(np.degrees(q[:20]), y, inputs=LINKS, urdf=str(path))
    assert "The URDF's geometry is its prior" in result.reason
    facts = body(result.model, tmp_path, "--urdf", path, "-o", tmp_path / "new.urdf")
    assert "The frame of camera_link is now that of the sensor." in facts["urdf"]["notes"]
    text = (tmp_path / "new.urdf").read_text()
    assert re.sub("<origin.*?>", "", text) == re.sub("<origin.*?>", "", humanoid())
    before, after = (
        np.abs(marker(own, q[20:]) - marker(truth, q[20:])).mean() for own in (humanoid(), text)
    )
    assert after < 2e-4 < before / 20


def test_another_robot_s_file_is_refused(tmp_path):
    q = np.random.default_rng(0).uniform(-0.7, 0.7, (60, 6))
    tune(q, marker(humanoid(), q).round(4), inputs=LINKS).model.save(tmp_path / "hand.evokm")
    (tmp_path / "other.urdf").write_text(
        humanoid().replace('"c" type="revolute"', '"c" type="prismatic"')
    )
    flags = "--urdf", tmp_path / "other.urdf", "-o", tmp_path / "new.urdf"
    done = subprocess.run(
        [*EVOKM, "body", tmp_path / "hand.evokm", *flags], capture_output=True, text=True
    )
    assert "does not describe this robot" in done.stderr and not (tmp_path / "new.urdf").exists()


def test_it_says_how_accurate_it_is_and_what_is_undetermined(tmp_path):
    rig = dataclasses.replace(Rig.drawn(0, "position", filed=True), length_unit=1000.0)
    x = rig.poses(40)
    facts = body(model := tune(x, rig.read(x)).model, tmp_path)
    errors = model.predict(others := rig.poses(500)) - rig.read(others)
    totals = [own["total"] for own in facts["accuracy"].values()]
    assert totals == pytest.approx(np.sqrt((errors**2).mean(0)), rel=0.3)
    assert facts["undetermined"]["determined"] == facts["undetermined"]["combinations"]
    x[:, 1] /= 100
    facts = body(tune(x, rig.read(x), sensor="position").model, tmp_path)
    assert facts["undetermined"]["determined"] < facts["undetermined"]["combinations"]
    assert max(facts["joints"], key=lambda own: own["doubt"])["name"] == "x2"
    assert "would teach most" in evokm("body", tmp_path / "hand.evokm").stdout
