"""Written files in the simulators that people use: MuJoCo, Drake and Gazebo's SDFormat."""

import json
import re
import shutil
import subprocess
from pathlib import Path
from xml.etree import ElementTree

import mujoco
import numpy as np
import pinocchio as pin
import pytest
from test_handover import DRAWN, mounted_arm, urdf

from evokm_node import Model, tune
from evokm_node.body.urdf import read_body
from evokm_node.cli import main
from evokm_node.machines.model_file import decode, encode
from evokm_node.simulation import servo_arm
from warm_ups import once

NAMES = ["waist", "shoulder", "elbow"]
ARMATURE, DAMPING, FRICTION = [0.3, 0.2, 0.08], [0.9, 0.7, 0.3], [0.6, 0.8, 0.25]
AMPERE, NOISE, SUBSTEPS = 4.0, 0.05, 5  # N·m, N·m, and steps of the simulation in a row


def true_arm():
    spec = mujoco.MjSpec.from_string(urdf((3, 2.5, 1, 0.5, 0.1, 0.1), fingers="fixed"))
    for name in NAMES:
        spec.add_actuator(target=name, trntype=mujoco.mjtTrn.mjTRN_JOINT, gear=[AMPERE, *[0] * 5])
    model = spec.compile()
    model.dof_armature, model.dof_damping, model.dof_frictionloss = ARMATURE, DAMPING, FRICTION
    model.jnt_limited, model.opt.integrator = 0, mujoco.mjtIntegrator.mjINT_IMPLICITFAST
    mujoco.mj_setConst(model, mujoco.MjData(model))
    return model


def recorded(seed, rows=3000):
    """The states and the currents of the true arm, as it follows a motion at 100 Hz."""
    arm, wanted = true_arm(), mounted_arm(0)
    wanted._rng = rng = np.random.default_rng(seed)
    data, log = mujoco.MjData(arm), []
    motion = wanted.motion(SUBSTEPS * rows, 100 * SUBSTEPS).reshape(-1, 3, 3)
    data.qpos, data.qvel = motion[0, :2]
    for q, dq, _ in motion:
        data.ctrl = (150 * (q - data.qpos) + 12 * (dq - data.qvel)) / AMPERE
        mujoco.mj_forward(arm, data)
        log.append([*data.qpos, *data.qvel, *data.qacc, *data.ctrl])
        mujoco.mj_step(arm, data)
    x, y = np.hsplit(np.array(log)[::SUBSTEPS], [9])
    return x, y + rng.normal(0, NOISE / AMPERE, y.shape)


@once
def learned():
    names = [f"{kind}{name}" for kind in ("", "v_", "a_") for name in NAMES]
    x, y = recorded(0)
    order = np.add.outer([0, 3, 6], [2, 0, 1]).ravel()  # not the chain's
    inputs = [names[i] for i in order]
    return encode(tune(x[:, order], y, inputs=inputs, torque_scale=AMPERE, workers=1).model)


@pytest.fixture
def written(tmp_path, capsys):
    def write(name, *flags, model=None):
        (tmp_path / "m").write_bytes(model or learned())
        words = "body", tmp_path / "m", "-o", tmp_path / name, "--json", *flags
        assert not main([*map(str, words)])
        return str(tmp_path / name), json.loads(capsys.readouterr().out)["urdf"]

    return write


def replay_error(model, x, y):
    """Of the positions, when the recorded currents drive it for 0.3 s at a time."""
    data, errors = mujoco.MjData(model), []
    currents = np.column_stack(
        [np.interp(np.arange(0, len(y), 0.2), range(len(y)), c) for c in y.T]
    )
    for start in range(0, len(x) - 30, 30):
        data.qpos, data.qvel = x[start, :3], x[start, 3:6]
        for data.ctrl in currents[SUBSTEPS * start : SUBSTEPS * (start + 30)]:
            mujoco.mj_step(model, data)
        errors.append(data.qpos - x[start + 30, :3])
    return np.sqrt(np.mean(np.square(errors)))


@pytest.mark.slow
@pytest.mark.parametrize("original", [False, True])
def test_the_mjcf_replays_another_motion_as_the_true_arm_does(written, tmp_path, original):
    (tmp_path / "drawn.urdf").write_text(urdf(DRAWN, fingers="fixed"))
    path, _ = written("arm.xml", *["--urdf", tmp_path / "drawn.urdf"] * original)
    ours, (x, y) = mujoco.MjModel.from_xml_path(path), recorded(1, 1500)
    assert [ours.actuator(k).name for k in range(3)] == NAMES
    errors = [replay_error(model, x, y) for model in (ours, true_arm())]
    assert errors[0] < 1.5 * errors[1]
    np.testing.assert_allclose(ours.dof_frictionloss, FRICTION, rtol=0.1)


@pytest.mark.slow
def test_drake_finds_the_arm_fixed_to_the_world_with_its_rotors(written):
    parsing = pytest.importorskip("pydrake.multibody.parsing")
    from pydrake.multibody.plant import MultibodyPlant

    path, facts = written("arm.urdf")
    assert facts["joints"] == NAMES and facts["driven"] == ["elbow", "waist", "shoulder"]
    assert re.search(r"armature to waist = \S+, shoulder = \S+, elbow = 0.0", facts["notes"][0])
    parsing.Parser(plant := MultibodyPlant(0.001)).AddModels(path)
    plant.Finalize()
    assert (plant.num_positions(), plant.num_actuators()) == (3, 3)
    arm, context, mass = true_arm(), plant.CreateDefaultContext(), np.zeros((3, 3))
    (data := mujoco.MjData(arm)).qpos = q = recorded(0, 1)[0][0, :3]
    plant.SetPositions(context, q)
    mujoco.mj_forward(arm, data)
    for k, unit in enumerate(np.eye(3)):
        mujoco.mj_mulM(arm, data, mass[k], unit)
    np.testing.assert_allclose(plant.CalcMassMatrix(context), mass, atol=0.02)
    np.testing.assert_allclose(
        -plant.CalcGravityGeneralizedForces(context), data.qfrc_bias, atol=0.1
    )


@pytest.mark.slow
def test_gazebo_keeps_every_link_and_the_joint_to_the_world(written):
    if not shutil.which("gz"):
        pytest.skip("needs Gazebo's `gz sdf`")
    done = subprocess.run(["gz", "sdf", "-p", written("arm.urdf")[0]], capture_output=True)
    model = ElementTree.fromstring(done.stdout).find("model")
    assert len(model.findall("link")) == 4
    parents = {joint.get("name"): joint.findtext("parent") for joint in model.findall("joint")}
    assert parents.pop("world_joint") == "world" and [*parents] == NAMES
    friction = [float(own.text) for own in model.findall("joint/axis/dynamics/friction")]
    np.testing.assert_allclose(friction[-3:], FRICTION, rtol=0.1)


QUIRKS = {
    "an undeclared prefix": ("</robot>", '<gazebo><sensor:camera a:b="1"/></gazebo></robot>'),
    "dashes in a comment": ("<!-- kept -->", "<!-- ---- -->"),
    "a blank first line": ("<!-- kept -->", '\n<?xml version="1.0" encoding="UTF-8"?>'),
    "a default namespace": ("<robot ", '<robot xmlns="http://www.ros.org" '),
}


@pytest.mark.slow
@pytest.mark.parametrize("quirk", QUIRKS)
def test_a_urdf_is_read_and_edited_as_leniently_as_urdfdom_reads_it(written, tmp_path, quirk):
    (clean := tmp_path / "clean.urdf").write_text(text := urdf(DRAWN, fingers="fixed"))
    (odd := tmp_path / "odd.urdf").write_text(text.replace(*QUIRKS[quirk]))
    assert pin.buildModelFromUrdf(odd).nq == 3
    np.testing.assert_array_equal(*(read_body(str(p), None, NAMES, 3).packed for p in (clean, odd)))
    plain, edited = (Path(written("a", "--urdf", own)[0]).read_text() for own in (clean, odd))
    assert edited == plain.replace(*QUIRKS[quirk])


@pytest.mark.slow
@pytest.mark.parametrize("zeros", [(2048, 2048, 2048), (2048, 1024, 2048)])
def test_the_zeros_of_a_servo_s_ticks_are_found(written, tmp_path, zeros):
    x, y = mounted_arm(0).record(3000)
    model = encode(tune(x * 2048 / np.pi + [*zeros, *[0] * 6], y, workers=1).model)
    (original := tmp_path / "drawn.urdf").write_text(urdf(DRAWN, fingers="fixed"))
    path, facts = written("arm.urdf", "--urdf", original, model=model)
    assert facts["zeros"] == [*zeros] and facts["gravity"] == [0, 0, -9.81]
    assert "at zero where the inputs read x1 = 2048" in facts["notes"][-1]
    arms = pin.buildModelFromUrdf(path), mounted_arm(0).model
    held = [pin.computeGeneralizedGravity(arm, arm.createData(), x[0, :3]) for arm in arms]
    np.testing.assert_allclose(*held, atol=0.1)


@pytest.mark.slow
def test_a_servo_s_held_goals_do_not_count_as_damping(written, tmp_path, capsys):
    x, y, t, _ = servo_arm.ServoArm(0).work(120)
    header = "t," + ",".join(f"{kind}{k}" for kind in "qg" for k in range(5))
    np.savetxt(log := tmp_path / "log.csv", np.column_stack([t, x, y]), "%.4f", ",", header=header)
    scale = servo_arm.GAIN * servo_arm.TICK
    flags = f"--inputs q* --outputs g* --servo --torque-scale {scale} --save {tmp_path / 's'}"
    assert not main(["tune", str(log), *flags.split()]) and capsys.readouterr()
    saved = (tmp_path / "s").read_bytes()
    assert decode(Model, saved).pipeline.goal_hold == 0.0333
    arm = mujoco.MjModel.from_xml_path(written("arm.xml", model=saved)[0])
    np.testing.assert_allclose(arm.dof_armature[2:], servo_arm.ROTOR, rtol=0.15)
    np.testing.assert_allclose(arm.dof_damping, servo_arm.DAMPING, rtol=0.1)
    np.testing.assert_allclose(arm.actuator_gainprm[:, 0], servo_arm.GAIN, rtol=0.01)
