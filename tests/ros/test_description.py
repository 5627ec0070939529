"""What the bridge takes from a URDF: the frames of a body's vectors, and a check of the unit."""

import numpy as np
import pinocchio as pin
import pytest

from described_arm import JOINTS, URDF, in_file, motion, torques, tuned
from evokm_node import EvokmError, tune
from evokm_node.body.urdf import read_arm
from evokm_node.node.config import MappingConfig
from evokm_node.ros.description import Description
from evokm_node.ros.effort_unit import check_unit
from evokm_node.ros.frames import UrdfFrames, body_of


def mapping(unit="Nm", scale=None, compensates=False, topic="/urdf", **more):
    joints = {"topic": "/j", "names": JOINTS}
    ros = {"inputs": [joints | {"field": field} for field in ("position", "velocity")]}
    ros |= {"outputs": joints | {"field": "effort"}, "description": topic}
    ros |= {"effort_unit": unit, "robot_compensates_gravity": compensates}
    return MappingConfig(inputs=6, outputs=3, derive=[4, 5, 6], torque_scale=scale, ros=ros, **more)


def described(text=URDF):
    description = Description(mapping(), print)
    description.read_text(text)
    return description


def status(model, centre=(0.1, 0.2, 0.3)):
    payload = {"mass": 2, "centre": [*centre], "geometry": geometry(model)}
    return {"machines": model.describe(), "payload": payload}


def geometry(model):
    return body_of(model.describe()[0]["kernel"]).fingerprint


def serving(model, description, base_frame=""):
    frames = UrdfFrames(description, base_frame)
    frames.follow(status(model))
    return frames


@pytest.mark.parametrize(
    ("asked", "frame", "wanted"),
    [
        ("", "world", [30, 0, 0]),
        ("base", "base", [0, -30, 0]),
        ("left/base", "left/base", [0, -30, 0]),
    ],
)
def test_a_force_is_turned_into_its_frame(asked, frame, wanted):
    model = tuned(True)
    found = serving(model, described(), asked).force([30, 0, 0], geometry(model))
    assert found == (frame, pytest.approx(wanted))


def test_the_root_is_no_base_if_it_turns_with_another_joint():
    text = URDF.replace('type="fixed">', 'type="continuous"><axis xyz="0 0 1"/>')
    assert [*described(text).arm.bases] == ["base"]


def test_a_centre_is_in_the_last_link_s_frame_unless_none_was_measured():
    truth, model = pin.buildModelFromXML(URDF), tuned(True)
    pin.forwardKinematics(truth, data := truth.createData(), pin.neutral(truth))
    frames = serving(model, described())
    frames.follow(held := status(model, data.oMi[3].rotation @ [0.1, 0, 0.05]))
    assert frames.payload(held) == (2, pytest.approx([0.1, 0, 0.05]))
    frames.follow(stated := status(model, (0, 0, 0)))
    assert frames.payload(stated) == (2, None)


def test_no_direction_is_known_unless_the_geometry_that_gave_it_is_the_urdf_s():
    given, evolved = tuned(True), tuned(False)
    longer, other = described(URDF.replace("0.4 0 0.05", "0.5 0 0.05")), "the URDF's geometry"
    for model, description, cause in (
        (given, Description(mapping(topic=None), print), "there is no URDF"),
        (given, Description(mapping(), print), "has not come yet"),
        (given, described("<robot"), "cannot be used"),
        (given, longer, other),
        (evolved, described(), other),
    ):
        frames = serving(model, description)
        with pytest.raises(EvokmError, match=cause):
            frames.force([30, 0, 0], geometry(model))
        assert frames.payload(status(model)) == (2, None)
    frames.follow(status(given))  # what the evolved model measured stays along its axes
    assert frames.payload(status(evolved)) == (2, None)
    with pytest.raises(EvokmError, match=other):
        frames.force([30, 0, 0], geometry(evolved))
    with pytest.raises(EvokmError, match="stands on world, base"):
        serving(given, described(), "c_link").force([30, 0, 0], geometry(given))


def test_the_mapping_s_file_is_read_though_it_calls_the_joints_otherwise(tmp_path):
    (path := tmp_path / "arm.urdf").write_text(URDF.replace('joint name="', 'joint name="ur_'))
    description = Description(mapping(topic=None, tuning={"urdf": str(path)}), pytest.fail)
    description.read_file()
    assert description.arm.joints == ["ur_a", "ur_b", "ur_c"]


@pytest.mark.parametrize("weight", [1.0, 0.1, 0.0])  # a driver's compensation may lack the tool
def test_newton_metres_that_are_called_currents_are_refused(weight):
    model, arm = tuned(True, weight), described().arm
    check_unit(mapping(compensates=True), model, arm)
    for compensates in (True, False):
        with pytest.raises(EvokmError, match="effort_unit current"):
            check_unit(mapping("current", 12, compensates), model, arm)


def test_gravity_must_be_in_the_efforts_unless_the_robot_adds_it():
    check_unit(mapping(), tuned(False), described().arm)
    with pytest.raises(EvokmError, match="holding torques"):
        check_unit(mapping(), tuned(True, 0.0), described().arm)


def test_currents_that_are_called_newton_metres_are_refused_without_a_body_too():
    state = motion(np.arange(0, 30, 0.2))
    model = tune(state.reshape(-1, 9), torques(state) / 12, kernel="linear", workers=1).model
    check_unit(mapping("current", 12), model, described().arm)
    with pytest.raises(EvokmError, match=r"effort_unit Nm, .* 0.0[78]\d times"):
        check_unit(mapping(), model, described().arm)


def test_a_urdf_without_masses_refuses_no_unit():
    text = URDF.replace("<inertial>", "<!--").replace("</inertial>", "-->")
    arm = in_file(lambda path: read_arm(path, None, [], 3), text)
    check_unit(mapping("current", 12), tuned(True), arm)
