"""`evokm body`: the description, the URDF as Pinocchio and MuJoCo read it, and torque_scale."""

import json
import re
import subprocess
import sys
from xml.etree import ElementTree

import mujoco
import numpy as np
import pinocchio as pin
import pytest

from arms import Arm
from evokm_node import EvokmError, Model, tune
from evokm_node.body import urdf_writer
from evokm_node.cli import main
from evokm_node.machines.model_file import decode, encode
from evokm_node.node import config
from evokm_node.tuning.settings import Tuning
from places import ROOT
from seeds import long
from warm_ups import once

SCALE = np.array([12.0, 8.0, 5.0])
NAMES = ['<waist a="1">', "shoulder & --> é", "elbow"]
INERTIAL = """<inertial><origin xyz="{}" rpy="0.2 0 0.4"/> <mass value='{}'/>
      <inertia ixx="{i}" iyy="{i}" izz="{i}" ixy="0" ixz="0" iyz="0"/></inertial>"""
JOINT = """<joint name="{}" type="{}"><parent link="{}"/><child link="{}"/><axis xyz="{}"/>
    <origin xyz="{}" rpy="{}"/> <limit lower="-3" upper="3" effort="90" velocity="9"/>{}</joint>"""


def urdf(masses, tilt=0.0, elbow="1 0 0", fingers="prismatic"):
    """An arm with a welded tool and two fingers. A mass of 0 leaves the <inertial> out."""
    links = [
        f'<link name="{name}">{INERTIAL.format(centre, mass, i=0.004 * mass)}</link>'
        if mass
        else f'<link name="{name}"/>'
        for name, mass, centre in zip(
            ("l1", "l2", "l3", "tool", "left", "right"),
            masses,
            ("0 0.1 0", "0.2 0 0.05", "0.1 0.15 0", "0 0 0.05", "0 0.02 0", "0 -0.02 0"),
            strict=True,
        )
    ]
    dynamics = '<dynamics damping="0" K="7"/>'
    joints = [
        ("mount", "fixed", "floor", "l0", "0 0 1", "0 0 1", f"{tilt} 0 0", ""),
        ("waist", "revolute", "l0", "l1", "0 0 1", "0 0 0.2", "0 0 1", dynamics),
        ("shoulder", "revolute", "l1", "l2", "0 1 0", "0.1 0.15 0.2", "0 0.4 0", ""),
        ("elbow", "revolute", "l2", "l3", elbow, "0.35 -0.1 0", "0.3 0 1.5707963", dynamics),
        ("flange", "fixed", "l3", "tool", "0 0 1", "0.05 0.25 0.1", "1 0 0", ""),
        ("left", fingers, "tool", "left", "0 1 0", "0 0.03 0.1", "0 0 0", ""),
        ("right", fingers, "tool", "right", "0 1 0", "0 -0.03 0.1", "0 0 0", ""),
    ]
    lines = ['<link name="floor"/> <!-- é --> <link name="l0"/>', *links]
    lines += [JOINT.format(*joint) for joint in joints]
    lines += ['<transmission name="t"><joint name="waist"/></transmission>']
    return '<!-- kept -->\r\n<robot name="arm">\r\n  {}\r\n</robot>'.format("\r\n  ".join(lines))


TRUE, DRAWN = (3, 2.5, 1, 0.5, 0.1, 0.1), (2, 0, 0.7, 0.4, 0.1, 0.1)


def mounted_arm(tilt):
    arm = Arm(0, 3)
    arm.model = pin.buildModelFromXML(urdf(TRUE, tilt, fingers="fixed"))
    arm._data = arm.model.createData()
    return arm


@once
def upright_model():
    names = [f"{kind}{name}" for kind in ("", "v ", "a ") for name in NAMES]
    return encode(tune(*mounted_arm(0).record(3000), inputs=names, workers=1).model)


@once
def tilted_model():
    """In degrees and amperes."""
    x, y = mounted_arm(0.6).record(3000)
    return encode(tune(np.degrees(x), y / SCALE, torque_scale=SCALE, workers=1).model)


@pytest.fixture
def body(tmp_path, capsys):
    """Runs `evokm body` on a model, and gives its output, or its refusal."""

    def run(model, *flags, code=0):
        (path := tmp_path / "arm.evokm").write_bytes(model)
        assert main(["body", str(path), *map(str, flags)]) == code
        out, err = capsys.readouterr()
        return err if code else json.loads(out) if "--json" in flags else " ".join(out.split())

    return run


def relative(found, truth):
    return np.linalg.norm(np.subtract(found, truth)) / np.linalg.norm(truth)


def errors(path, arm, facts):
    """Of the file's gravity in Pinocchio and in MuJoCo, and of its whole torques in Pinocchio."""
    ours, theirs, n = (
        pin.buildModelFromUrdf(path),
        mujoco.MjModel.from_xml_path(str(path)),
        arm.model.nv,
    )
    assert [*ours.names][1 : n + 1] == [theirs.joint(k).name for k in range(n)] == facts["joints"]
    ours.gravity.linear = theirs.opt.gravity = np.array(facts["gravity"])
    ours.armature[:n] = facts["armature"]
    data, state, rows = ours.createData(), mujoco.MjData(theirs), []
    for x in arm.motion(2000)[::40].reshape(-1, 3, n):
        padded = np.pad(x, ((0, 0), (0, ours.nv - n)))
        state.qpos = padded[0]
        mujoco.mj_forward(theirs, state)
        rows.append(
            [
                pin.computeGeneralizedGravity(ours, data, padded[0])[:n].copy(),
                state.qfrc_bias[:n].copy(),
                pin.rnea(ours, data, *padded)[:n].copy(),
                pin.computeGeneralizedGravity(arm.model, arm._data, x[0]).copy(),
                pin.rnea(arm.model, arm._data, *x).copy(),
            ]
        )
    by_pinocchio, by_mujoco, whole, gravity, truth = np.swapaxes(rows, 0, 1)
    return relative(by_pinocchio, gravity), relative(by_mujoco, gravity), relative(whole, truth)


@pytest.mark.slow
def test_the_description_gives_the_joints_and_their_friction(body):
    facts, (viscous, dry) = body(upright_model(), "--json"), mounted_arm(0)._friction
    assert [own["name"] for own in facts["joints"]] == NAMES
    up = -np.array(facts["gravity"]) / 9.81
    leaning = [abs(up @ own["axis"]) for own in facts["joints"]]
    np.testing.assert_allclose(leaning, [1, 0, 0], atol=0.02)
    for key, truth in (("dry", dry), ("viscous", viscous)):
        found = [own["friction"][key] for own in facts["joints"]]
        np.testing.assert_allclose([own["value"] for own in found], truth, rtol=0.05)
        assert all(0 < own["std"] < 0.1 * own["value"] for own in found)
    left = facts["undetermined"]
    assert left["determined"] == left["combinations"] and not left["friction"] + left["still"]
    text = body(upright_model())
    assert all(words in text for words in (*NAMES, "assume", "single masses", "mirror image"))
    assert "assume" not in body(upright_model(), "--torque-scale", 1) + body(tilted_model())


def test_friction_is_in_newton_metres_and_radians_whatever_the_units(body):
    joints, truth = body(tilted_model(), "--json")["joints"], mounted_arm(0)._friction
    found = [[own["friction"][key]["value"] for own in joints] for key in ("viscous", "dry")]
    np.testing.assert_allclose(found, truth, rtol=0.05)


def test_a_joint_that_stood_is_named(body, tmp_path):
    arm = Arm(1, 3)
    arm._reach[2] = 0
    model = encode(tune(*arm.record(2000), joints=3, kernel="chain", workers=1).model)
    left = body(model, "--json")["undetermined"]
    assert left["still"] == left["friction"] == ["x3"]
    assert left["determined"] < left["combinations"] and "x3" in left["links"]
    assert "x3 hardly moved" in body(model) and "friction of x3 is not" in body(model)
    facts = body(model, "-o", path := tmp_path / "arm.urdf", "--json")["urdf"]
    assert max(facts["errors"]) < 1e-3 and mujoco.MjModel.from_xml_path(str(path)).njnt == 3


@pytest.mark.parametrize("model, tilt", [(upright_model, 0), (tilted_model, 0.6)])
def test_a_new_urdf_has_the_arm_s_torques(body, tmp_path, model, tilt):
    facts, arm = body(model(), "-o", path := tmp_path / "a.urdf", "--json"), mounted_arm(tilt)
    np.testing.assert_allclose(facts["urdf"]["gravity"], [0, 0, -9.81], atol=1e-3)
    assert facts["urdf"]["joints"] == decode(Model, model()).inputs.names[:3]
    assert max(errors(path, arm, facts["urdf"])) < 0.02
    loaded = pin.buildModelFromUrdf(path)
    np.testing.assert_allclose([loaded.damping, loaded.friction], arm._friction, rtol=0.05)
    limits = -loaded.lowerPositionLimit, loaded.upperPositionLimit, loaded.effortLimit
    assert np.min(limits) >= 1000  # what it has been seen to do is no limit of the robot's


def test_a_new_urdf_needs_no_extra(tmp_path):
    (model := tmp_path / "m").write_bytes(upright_model())
    code = (
        "import sys; sys.modules['yourdfpy'] = None; from evokm_node.cli import main; exit(main())"
    )
    subprocess.run([sys.executable, "-c", code, "body", model, "-o", tmp_path / "a"], check=True)
    assert ElementTree.parse(tmp_path / "a").getroot().tag == "robot"


def test_the_flag_overrides_the_model_s_scale(body, tmp_path):
    path, doubled = tmp_path / "a.urdf", ",".join(map(str, 2 * SCALE))
    facts = body(tilted_model(), "-o", path, "--torque-scale", doubled, "--json")["urdf"]
    np.testing.assert_allclose(errors(path, mounted_arm(0.6), facts), 1, atol=0.03)
    assert len(facts["notes"]) == 1
    notes = body(tilted_model(), "-o", path, "--torque-scale", "1,1,9", "--json")["urdf"]["notes"]
    assert "No one body" in notes[-1]
    assert "2 numbers for 3 outputs" in body(tilted_model(), "--torque-scale", "1,2", code=1)


def without_numbers(text):
    text = re.sub(r"<inertial>.*?</inertial>|<dynamics [^>]*>", "", text, flags=re.S)
    return text.replace('"></link>', '"/>')


@pytest.mark.parametrize(
    "model, tilt, drawn_tilt, masses",
    [
        (upright_model, 0, 0, DRAWN),
        (upright_model, 0, 0, (*DRAWN[:3], 9, 1, 1)),
        (tilted_model, 0.6, 0.6, DRAWN),
        (tilted_model, 0.6, 0, DRAWN),
    ],
    ids=["upright", "too heavy a tool", "tilted", "tilted unknown to the file"],
)
def test_an_original_gets_new_numbers_and_keeps_the_rest(
    body, tmp_path, model, tilt, drawn_tilt, masses
):
    original, path = tmp_path / "original.urdf", tmp_path / "new.urdf"
    original.write_bytes((before := urdf(masses, drawn_tilt)).encode())
    facts = body(model(), "--urdf", original, "-o", path, "--json")["urdf"]
    assert max(errors(path, mounted_arm(tilt), facts)) < 0.02
    after, notes = path.read_bytes().decode(), " ".join(facts["notes"])
    assert without_numbers(after) == without_numbers(before) and after.count('K="7"') == 2
    assert ("Gravity is not" in notes) == (tilt != drawn_tilt)
    tool = re.search('<link name="tool">.*<link name="right">.*?</link>', before, re.S)[0]
    assert (tool in after) == ("no room" not in notes)
    assert (tool in after) == (masses == DRAWN) or tilt != drawn_tilt
    friction = pin.buildModelFromUrdf(path).friction[:3]
    np.testing.assert_allclose(friction, mounted_arm(0)._friction[1], rtol=0.05)


def test_editing_fills_empty_elements():
    changes = [urdf_writer.link("a", np.eye(4)), urdf_writer.joint("j", (-1.0, 2.0))]
    original = b"<robot><link name='a'><inertial /></link><joint name='j' x='>'/></robot>"
    root = ElementTree.fromstring(urdf_writer.edited(original, changes))
    assert root.find("link/inertial/inertia").get("ixx") == "2"
    assert root.find("joint/dynamics").attrib == {"damping": "2", "friction": "0"}
    with pytest.raises(EvokmError, match="UTF-8"):
        urdf_writer.edited(original.decode().encode("utf-16"), changes)


@pytest.mark.parametrize("elbow", ["0 1 0", "0 0 1", "-1 0 0"])
def test_another_arm_s_file_is_refused(body, tmp_path, elbow):
    (original := tmp_path / "other.urdf").write_bytes(urdf(TRUE, elbow=elbow).encode())
    refusal = body(upright_model(), "--urdf", original, "-o", path := tmp_path / "new", code=1)
    assert "does not describe this arm" in refusal and not path.exists()


def test_mistaken_flags_are_named(body, tmp_path):
    assert "with -o" in body(upright_model(), "--urdf", "a.urdf", code=1)
    assert "which is the model" in body(upright_model(), "-o", tmp_path / "arm.evokm", code=1)
    flags = "-o", tmp_path / "new", "--urdf", tmp_path / "none"
    assert "cannot be read" in body(upright_model(), *flags, code=1)


def test_models_that_are_no_body_say_what_is_missing(body, tmp_path):
    old, plain = ((ROOT / f"tests/fixtures/format{n}/model.evokm").read_bytes() for n in (2, 1))
    sensor = encode(tune(*Arm(2, 2, sensor=1).record(1500), kernel="chain", workers=1).model)
    for model, names, words in ((old, ["q1", "q2"], "0.1.0"), (sensor, ["x1", "x2"], "sensor")):
        facts = body(model, "--json")
        assert [own["name"] for own in facts["joints"]] == names and words in facts["missing"]
        assert words in body(model) and words in body(model, "-o", tmp_path / "a", code=1)
    assert "has no body" in body(plain, code=1)


@pytest.mark.parametrize("given", [2, 2.0, np.float32(2), np.array(2), [2], np.array([2]), "2"])
def test_a_torque_scale_is_a_number_or_any_sequence(given):
    assert Tuning(torque_scale=given).newton_metres(3) == (2.0, 2.0, 2.0)


@pytest.mark.parametrize("given", [0, -1, np.inf, [1, np.nan], [], "1,,2", True, [[1, 2]], [1, 2]])
def test_a_bad_torque_scale_is_refused(given):
    with pytest.raises(EvokmError, match=r"torque_scale (must be a positive|has 2 numbers for 3)"):
        tune(np.eye(12), np.eye(12, 3), torque_scale=given)


def test_a_mapping_s_torque_scale_reaches_the_tuner():
    def parsed(keys):
        return config.parse(f"mappings:\n  arm: {{inputs: 6, outputs: 2, {keys}}}")

    for keys in ("torque_scale: 3", "tuning: {torque_scale: 3}", "torque_scale: [3], tuning: {}"):
        again = config.parse(parsed(keys).model_dump_json())  # as `serve --check` prints it
        assert again.mappings["arm"].tuning == Tuning(torque_scale=3, max_centres=300)
    for keys, problem in (
        ("torque_scale: [1, 2, 3]", "arm.torque_scale: has 3 numbers for 2"),
        ("torque_scale: -1", "arm.torque_scale: must be a positive"),
        ("tuning: {torque_scale: [1, 2, 3]}", "tuning.torque_scale: has 3 numbers"),
        ("torque_scale: 1, tuning: {torque_scale: 2}", "tuning.torque_scale: differs"),
    ):
        with pytest.raises(EvokmError, match=f"line 2: .*{problem}"):
            parsed(keys)


def test_tune_gives_its_verdict_first_and_init_takes_the_scale(tmp_path, capsys):
    x, y = Arm(0, 2).record(1500)
    np.savetxt(rows := tmp_path / "rows", np.hstack([x, y / [2, 3]]))
    flags, model = [str(rows), "--inputs", "1-6", "--outputs", "7-8"], str(tmp_path / "m")
    assert main(["tune", *flags, "--torque-scale", "2,3", "--save", model]) == 0
    text = capsys.readouterr().out
    assert text.index("rigid-body chain") < text.index("cv error") < text.index("evokm body")
    assert "axes=" not in text and max(map(len, text.splitlines()[:-1])) < 100
    for more, scale in ((["--model", model], (2, 3)), (["--torque-scale", "4"], (4,))):
        assert main(["init", *flags, *more]) == 0
        assert config.parse(capsys.readouterr().out).mappings["main"].tuning.torque_scale == scale


@pytest.mark.parametrize("arm", [(3, 3, (1,)), *(long((n, 3 + n % 5)) for n in range(10))], ids=str)
def test_a_minute_of_free_motion_gives_the_mass_matrix_and_gravity(
    body, tmp_path, arm, known_to_fail
):
    is_weak = arm == (2, 5)
    arm = Arm(*arm)
    model = tune(*arm.record(6000), workers=1).model
    rows = arm.motion(2000)[::100]
    found = np.array([model.terms(x).mass for x in rows])
    truth = [np.triu(pin.crba(arm.model, arm._data, x[: len(x) // 3])) for x in rows]
    np.testing.assert_allclose(found, found.swapaxes(1, 2), atol=1e-9)
    assert np.linalg.eigvalsh(found).min() > 0
    facts = body(encode(model), "-o", path := tmp_path / "arm.urdf", "--json")["urdf"]
    mass = relative(found, [upper + np.triu(upper, 1).T for upper in truth])
    known_to_fail("its mass matrix is 7.5% off", is_weak)
    assert mass < 0.03 and max(errors(path, arm, facts)[:2]) < 0.02


@pytest.mark.slow
@pytest.mark.parametrize(("reach", "stiffness", "off"), [(0.4, 0, 0.04), (1.5, 2, 0.2)])
def test_gravity_is_the_whole_weight_and_no_spring(reach, stiffness, off):
    arm, rng = Arm(3, 3), np.random.default_rng(0)
    x = arm.motion(3000) * np.tile([1, reach, 1], 3)
    y = arm.forces(x) + np.outer(x[:, 1], [0, stiffness, 0])
    model = tune(x, y + rng.normal(0, 0.2, y.shape), workers=1).model
    poses = np.pad(x[::300, :3] + np.outer(rng.choice([-1, 1], 10), [0, 1, 0]), ((0, 0), (0, 6)))
    found = [model.terms(pose).gravity for pose in poses]
    np.testing.assert_allclose(found, arm.forces(poses), atol=off)
