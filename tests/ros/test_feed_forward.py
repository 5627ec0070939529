"""The efforts that the bridge gives a trajectory, with plain records in place of ROS's messages."""

from dataclasses import dataclass
from types import SimpleNamespace as Message

import numpy as np
import pinocchio as pin
import pytest
from scipy.interpolate import BPoly

from arms import Arm
from bodies import small_body
from evokm_node import EvokmError
from evokm_node.machines import model_file
from evokm_node.node.config import MappingConfig, parse
from evokm_node.ros.feed_forward import ORDERS, add_efforts

STATED = {"effort_unit": "Nm", "robot_compensates_gravity": False}


@dataclass
class Point:
    positions: list = ()
    velocities: list = ()
    accelerations: list = ()
    effort: list = ()
    time_from_start: Message = None


def mapping(stated=STATED, orders=3, **more):
    joints = {"topic": "/j", "names": ["a", "b", "c"]}
    inputs = [joints | {"field": field} for field in ("position", "velocity")[:orders]]
    ros = {"inputs": inputs, "outputs": joints | {"field": "effort"}} | stated
    derive = [4, 5, 6] * (orders == 3)
    return MappingConfig(inputs=3 * len(inputs), outputs=3, derive=derive, ros=ros, **more)


def planned(times, state, names="abc"):
    """From the state (points, orders, joints)."""
    stamps = [Message(sec=int(t), nanosec=round(t % 1 * 1e9)) for t in times]
    points = [Point(*own, time_from_start=t) for own, t in zip(state.tolist(), stamps, strict=True)]
    return Message(joint_names=[*names], points=points)


def table(trajectory, key):
    return np.array([getattr(point, key) for point in trajectory.points])


def seconds(trajectory):
    return np.array([t.sec + t.nanosec / 1e9 for t in table(trajectory, "time_from_start")])


def echo(request, novel=False, std=0.01):
    """Its outputs are its last three inputs."""
    x = request["x"]
    terms = [{"gravity": [0, 0, 0]}] * len(x)
    reply = {"y": [row[-3:] for row in x], "novel": [novel] * len(x), "terms": terms}
    return reply | {"std": [[std] * 3] * len(x), "version": 1}


@pytest.mark.parametrize("orders", [1, 2, 3])
def test_added_points_lie_on_the_controller_s_spline_and_joints_go_by_name(orders):
    times, state = [0, 0.004, 1.237, 7], np.random.default_rng(0).normal(size=(4, orders, 4))
    trajectory = planned(times, state, ["c", "finger", "a", "b"])
    for point, t in zip(trajectory.points, times, strict=True):
        point.effort = [9, 2 * t, 9, 9]
    add_efforts(mapping(orders=orders), trajectory, echo, pytest.fail)
    t, spline = seconds(trajectory), BPoly.from_derivatives(times, state)
    assert np.diff(t).min() > 0 and {*times} <= {*t.round(9)}
    for order, key in enumerate(ORDERS):
        wanted = spline(t, order) if order < orders else np.empty((len(t), 0))
        np.testing.assert_allclose(table(trajectory, key), wanted, atol=1e-6)
    efforts = spline(t, orders - 1)
    efforts[-1] *= orders == 1  # at rest
    efforts[:, 1] = 2 * t
    np.testing.assert_allclose(table(trajectory, "effort"), efforts, atol=1e-6)


def test_points_are_added_only_where_lines_would_miss_the_efforts():
    """It rests for 50 s, and moves for 10. A greater doubt in some place excuses nothing."""
    times, state, fine = [0, 50, 60], np.zeros((3, 3, 3)), np.arange(0, 59.99, 0.01)
    state[2, 0] = 10, -20, 30

    def ask(request):
        return echo(request) | {"std": [[0.01 if row[0] < 5 else 9] * 3 for row in request["x"]]}

    add_efforts(mapping(), trajectory := planned(times, state), ask, pytest.fail)
    t, wanted = seconds(trajectory), BPoly.from_derivatives(times, state)(fine, 2)
    sent = np.array([np.interp(fine, t, own) for own in table(trajectory, "effort").T]).T
    assert t[1] == 50 and len(t) < 50 and np.abs(sent - wanted).max() <= 0.01


@pytest.mark.parametrize("speed", [0, 0.5])
def test_a_trajectory_ends_on_the_holding_torque_and_keeps_its_path(speed):
    def ask(request):
        q, dq, ddq = np.hsplit(np.array(request["x"]), 3)
        return echo(request) | {"y": (20 * q + dq + 2 * ddq).tolist()}

    state = np.array([[-1 - speed, 2 + speed, -2], [0, speed, -2]])[..., None] * np.ones(3)
    state[:, 0] += 1  # it brakes evenly, and arrives at 1
    add_efforts(mapping(), trajectory := planned([0, 1], state), ask, pytest.fail)
    last, efforts = trajectory.points[-1], table(trajectory, "effort")
    assert [getattr(last, key) for key in ORDERS] == state[-1].tolist()
    np.testing.assert_allclose(seconds(trajectory)[-2:], [0.99, 1])
    np.testing.assert_allclose(efforts[-2:], [[16 + speed] * 3, [20] * 3], atol=0.1)


def test_a_controller_that_joins_the_efforts_by_lines_gets_the_arm_s_torques(nodes):
    node = nodes(mappings={"arm": {"inputs": 9, "outputs": 3}})
    node.start().client("arm").command("load", model=model_file.encode(small_body()[0]))
    arm, times = Arm(1, joints=3, crooked=True), [0, 1, 2, 3]
    state, fine = arm.motion(301)[::100].reshape(4, 3, 3), np.arange(0, 3, 0.001)
    x = np.hstack([BPoly.from_derivatives(times, state)(fine, order) for order in range(3)])
    data, torques = arm.model.createData(), arm.forces(x)
    gravity = [pin.computeGeneralizedGravity(arm.model, data, q).copy() for q in x[:, :3]]
    currents = {"effort_unit": "current", "robot_compensates_gravity": True}
    for config, wanted in (
        (mapping(), torques),
        (mapping(currents, torque_scale=[2, 3, 4]), (torques - gravity) * [2, 3, 4]),
    ):
        add_efforts(
            config, own := planned(times, state), node.port("arm/predict:io").request, print
        )
        sent = np.array([np.interp(fine, seconds(own), e) for e in table(own, "effort").T]).T
        assert ((sent - wanted).std(0) < 0.1 * wanted.std(0)).all()
        assert (np.abs((sent - wanted).mean(0)) < 0.1 * wanted.std(0)).all()


@pytest.mark.parametrize(
    ("config", "times", "state", "cause"),
    [
        (mapping({}), [], np.ones((0, 3, 3)), "effort_unit and ros.robot_compensates_gravity"),
        (mapping({"effort_unit": "Nm"}), [0], np.ones((1, 3, 3)), "state ros.robot_compensates"),
        (mapping(), [0], np.ones((1, 2, 3)), "point 1 has 0 accelerations"),
        (mapping(), [1, 1], np.ones((2, 3, 3)), "times do not increase"),
        (mapping(), [0, 2e9], np.ones((2, 3, 3)), "more than 60000 points"),
        (mapping(), [0, 1], np.full((2, 3, 3), np.nan), "NaN"),
        (
            mapping(STATED | {"robot_compensates_gravity": True}, fallback=0),
            [0],
            np.ones((1, 3, 3)),
            "would cancel the robot's own gravity compensation",
        ),
    ],
)
def test_a_trajectory_is_refused(config, times, state, cause):
    with pytest.raises(EvokmError, match=cause):
        add_efforts(config, planned(times, state), lambda own: echo(own, novel=True), print)


def test_novel_points_and_a_late_start_are_warned_of():
    trajectory, warnings = planned([2], np.ones((1, 3, 3))), []
    add_efforts(mapping(), trajectory, lambda own: echo(own, novel=True), warnings.append)
    assert "1 of the 1 samples along a trajectory are novel" in warnings[0]
    assert "after time 0" in warnings[1] and table(trajectory, "effort").tolist() == [[0, 0, 0]]


@pytest.mark.parametrize(
    ("unit", "scale", "cause"),
    [("current", "", "needs torque_scale"), ("Nm", "12", "another unit"), ("A", "12", "current")],
)
def test_the_unit_must_agree_with_torque_scale(unit, scale, cause):
    text = f"mappings:\n a:\n  inputs: 1\n  outputs: 1\n  torque_scale: {scale}\n  ros:\n"
    with pytest.raises(EvokmError, match=f"line 8: .*effort_unit.*{cause}"):
        parse(text + f"   inputs: {{topic: /j, field: p}}\n   effort_unit: {unit}\n")
