"""The ROS bridge's own logic, and ros_peers.py against real rclpy where only loopback exists."""

import os
import subprocess
from types import SimpleNamespace as Message

import pytest

from evokm_node import EvokmError
from evokm_node.node.config import MappingConfig, parse
from evokm_node.ros.fields import unpacked
from evokm_node.ros.health import ERROR, OK, STALE, WARN, diagnosis
from evokm_node.ros.streams import Streams
from live import evokm
from places import ROOT, SUPPORT
from seeds import long

AB = {"topic": "/j", "names": ["a", "b"]}
ARM = {"inputs": [AB | {"field": "position"}, AB | {"field": "velocity"}]}
ARM["outputs"] = AB | {"field": "effort"}


@pytest.mark.parametrize(
    "group",
    [
        long("ur10e"),
        long("alphabetical"),
        "fast",
        "awkward",
        "restart",
        "operating",
        "init",
        "exploring",
        "body",
        "described",
        "marker",
    ],
)
@pytest.mark.slow
def test_real_rclpy(need, namespaces, data, tmp_path, group):
    python = os.environ.get("EVOKM_ROS_PYTHON")
    need(python, "set EVOKM_ROS_PYTHON to a Python with rclpy and this project (docs/ros.md)")
    inner = SUPPORT / "ros_peers.py"
    options = f"-q --tb=short -p no:cacheprovider --basetemp {tmp_path}/t -k test_{group}"
    script = "ip link set lo up && mount -t tmpfs none /dev/shm"  # DDS meets there too
    command = ["unshare", "-rnm", "sh", "-c", f"{script} && {python} -m pytest {options} {inner}"]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr


def joints(frame="", **values):
    fields = [[float(v * factor) for v in values.values()] for factor in (1, 10, 100)]
    named = dict(zip(("position", "velocity", "effort"), fields, strict=True))
    return Message(header=Message(frame_id=frame), name=[*values], **named)


def streams(inputs=4, outputs=2, ros=ARM):
    warnings, now = [], [0.0]
    config = MappingConfig(inputs=inputs, outputs=outputs, ros=ros)
    return Streams(config, warnings.append, lambda: now[0]), warnings, now


def test_joints_are_matched_by_name_whoever_publishes_them():
    own, warnings, now = streams()
    assert own.take("/j", joints(b=2, a=1), 1.0) == ([[1.0, 1, 2, 10, 20, 100, 200]], True)
    assert own.take("/j", joints(finger=9), 1.1) == ([], False)
    assert own.inputs() == [1, 2, 10, 20] and not warnings and not own.missing()
    assert own.take("/j", joints("rviz", a=0, b=0), 1.2) == ([], False)
    assert "two sources of x1" in warnings[0] and own.lost == {"second_publisher": 1}
    now[0] = 5.0
    assert own.inputs() is None
    own.take("/j", joints(b=2), 5.0)  # now a publisher for each joint, at its own times
    own.take("/j", joints(a=1), 5.1)
    assert own.take("/j", joints(b=4), 5.2)[0] == [pytest.approx([5.1, 1, 3, 10, 30, 100, 300])]


@pytest.mark.parametrize(
    ("source", "message", "cause"),
    [
        (AB | {"field": "position"}, joints(a=1, b=float("nan")), "NaN or infinity in x2"),
        (
            AB | {"field": "position"},
            Message(name=["a", "b"], position=[]),
            "0 values for 2 joints",
        ),
        (AB | {"field": "positon"}, joints(a=1), "positon is no field"),
        ({"topic": "/j", "field": "position"}, joints(a=1, b=2), "needs names"),
        ({"topic": "/j", "field": "data"}, Message(data=[1.0, 2.0, 3.0]), "give 3 values"),
        ({"topic": "/j", "field": "data[5]"}, Message(data=[1.0]), "no item 5"),
        ({"topic": "/j", "field": "data"}, Message(data="1 2"), "holds text"),
    ],
)
def test_a_message_that_cannot_be_used_is_counted_and_explained(source, message, cause):
    own, warnings, _ = streams(2, 1, {"inputs": source})
    assert own.take("/j", message, 1.0) == ([], False)
    assert cause in warnings[0] and own.lost.total() == 1


def test_diagnostics_levels():
    cases = [({}, []), ({}, ["x"]), ({"state": "contact"}, []), ({"state": "fault"}, [])]
    good = {"version": 1, "nmse": 0.1, "context": 1, "context_name": None}
    good |= {"payload": None, "changes": []}
    levels = [diagnosis(good | status, warnings)[0] for status, warnings in cases]
    assert [*levels, diagnosis(None, [])[0]] == [OK, WARN, WARN, ERROR, STALE]


def test_the_configuration_is_checked_and_a_missing_rclpy_is_explained():
    ros = "   ros:\n    {inputs: {topic: /j, field: p, names: a}}}"
    with pytest.raises(EvokmError, match=r"line 5: .*ros.inputs: has 1 channels for the 2 inputs"):
        parse("mappings:\n a:\n  {inputs: 2, outputs: 1,\n" + ros)
    with pytest.raises(EvokmError, match="topic: must be a ROS name such as /joint_states"):
        parse("mappings:\n a:\n  {inputs: 1, outputs: 1,\n" + ros.replace("/j", "/joint states"))
    told = evokm("ros", ROOT / "configs/ros-arm.yaml", check=False).stderr
    assert "Source /opt/ros" in told and "rclpy" in told


def test_a_transform_is_picked_from_tf_once_the_arm_has_settled():
    def transform(child, x):
        header, place = Message(frame_id="camera"), Message(x=float(x))
        return Message(header=header, child_frame_id=child, transform=Message(translation=place))

    marker = {"topic": "/tf", "field": "transform.translation.x", "child": "marker"}
    own, warnings, _ = streams(
        2, 1, {"inputs": AB | {"field": "position"}, "outputs": marker, "settle": 0.45}
    )
    rows = []
    for tick in range(40):  # it moves for a second and stands for a second, twice
        t, a = tick / 10, min(tick % 20, 10) + 10 * (tick // 20)
        for message in unpacked(
            [Message(transforms=[transform("hand", -1), transform("marker", t)])]
        ):
            rows += own.take("/tf", message, t)[0]
        rows += own.take("/j", joints(a=a, b=0), t)[0]
    assert rows == [[1.5, 10, 0, 1.5], [3.5, 20, 0, 3.5]] and not warnings
