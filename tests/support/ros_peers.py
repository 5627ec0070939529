"""Real rclpy peers against the bridge. Started by test_ros.py, in a network namespace."""

import dataclasses
import itertools
import json
import signal
import subprocess
import threading
import time
from pathlib import Path

import numpy as np
import pytest
from builtin_interfaces.msg import Duration
from diagnostic_msgs.msg import DiagnosticArray, KeyValue
from geometry_msgs.msg import Inertia, PoseStamped, TransformStamped, WrenchStamped
from rclpy.qos import (
    DurabilityPolicy,
    QoSProfile,
    qos_profile_sensor_data,
    qos_profile_system_default,
)
from rosgraph_msgs.msg import Clock
from sensor_msgs.msg import JointState
from std_msgs.msg import Bool, Float64, Float64MultiArray, String
from std_srvs.srv import SetBool, Trigger
from trajectory_msgs.msg import JointTrajectory, JointTrajectoryPoint

import described_arm
from chains import Rig
from evokm_node import Model
from evokm_node.machines import model_file
from evokm_node.node import config
from evokm_node.node.config import yaml_text
from evokm_node.ros.fields import stamp_of
from evokm_node.simulation.robot import ARM, HEAD
from evokm_ports import Keys, Network
from live import EVOKM, evokm, feed
from recordings import nmse, ur10e
from ros_peer import REACHING, Peer, joint_state

LATCHED = QoSProfile(depth=1, durability=DurabilityPolicy.TRANSIENT_LOCAL)
ARM_CONFIG = Path(__file__).parents[2] / "configs/ros-arm.yaml"
POSE = [60, 10, 0, 45]


@pytest.fixture
def peer():
    assert not subprocess.check_output(["ip", "route"]), "run these through test_ros.py"
    yield (own := Peer())
    own.close()


@pytest.fixture
def bridge(spawn, tmp_path):
    def start(node, *arguments):
        with open(tmp_path / "bridge.log", "a") as log:
            return spawn([*EVOKM, "ros", node.write_config(), *arguments], stderr=log)

    yield start
    assert "Traceback" not in (told := (tmp_path / "bridge.log").read_text()), told


def reaching(peer, qos=1000):
    topics = "/joint_states", "/head/joint_states"
    arm, head = (peer.node.create_publisher(JointState, topic, qos) for topic in topics)

    def send(robot, rows, rate=1000):
        stamps, began = 1 + robot.time + np.arange(rows) / 50, time.monotonic()
        for tick, (t, x, y) in enumerate(zip(stamps, *robot.move(rows), strict=True)):
            time.sleep(max(0, began + tick / rate - time.monotonic()))
            arm.publish(joint_state(t, ARM, position=x))
            head.publish(joint_state(t, HEAD, position=y))

    return arm, head, send


def diagnosed(peer, reports, words):
    def found():
        return next((r.status[0] for r in reports[-1:] if words in r.status[0].message), None)

    return peer.until(found)


def test_ur10e(peer, bridge, nodes, data):
    shipped = yaml_text.parse(ARM_CONFIG.read_text())[0]
    mapping = shipped["mappings"]["arm"] | {"blend": 0, "torque_scale": 12}
    # The rows come far faster than in real time, so what early searches saw would be luck.
    mapping["learning"] = {"min_rows": 4000}
    mapping["ros"] |= {"effort_unit": "current", "robot_compensates_gravity": False}
    names, rng = mapping["ros"]["outputs"][0]["names"], np.random.default_rng(0)
    node = nodes(mappings={"arm": mapping}).start()
    client, out = node.client("arm"), peer.node.create_publisher(JointState, "/joint_states", 5000)
    heard = peer.listen(JointState, "/robot/arm/prediction")
    bridge(node)
    peer.matched(out)

    def play(t, x, y):
        order = rng.permutation(6)
        fields = {"position": x[order], "velocity": x[6 + order], "effort": y[order]}
        out.publish(joint_state(t, [names[i] for i in order], **fields))
        out.publish(joint_state(t, ["finger"], position=[0.01]))

    first, other = ur10e("14"), ur10e("15")[200:1700]
    for at, row in enumerate(zip(1 + first.t - first.t[0], first.x, first.y, strict=True), 1):
        play(*row)
        if at % 500 == 0:
            peer.until(lambda: client.status()["accepted"] > at - 50)  # noqa: B023
    assert client.settle()["drifts"] == 0
    client.command("pin")
    stamps, predicted = 100 + other.t - other.t[0], {}
    for at, row in enumerate(zip(stamps, other.x, other.y, strict=True)):
        play(*row)
        if at > 10:
            peer.until(lambda: heard and abs(stamp_of(heard[-1]) - row[0]) < 1e-6)  # noqa: B023
            predicted[at] = heard[-1].effort
    port = node.port("arm/predict:i")
    direct = [port.request({"t": t + 100, "data": x}) for t, x in zip(stamps, other.x, strict=True)]
    rows = [*predicted]
    ours = nmse(np.array([*predicted.values()]), other.y[rows])
    theirs = nmse(np.array([direct[row]["y"] for row in rows]), other.y[rows])
    assert heard[-1].name == names and ours < min(1.2 * theirs, 0.04)

    filled = peer.listen(JointTrajectory, "/robot/arm/trajectory_with_efforts")
    plans = peer.node.create_publisher(JointTrajectory, "/robot/arm/trajectory", 1)
    peer.until(lambda: peer.node.count_publishers("/robot/arm/trajectory_with_efforts"))
    peer.matched(plans)
    q, dq, ddq = other.x[500, :6], other.x[500, 6:], np.full(6, 0.1)
    point = JointTrajectoryPoint(positions=q[::-1], velocities=dq[::-1], accelerations=ddq)
    plans.publish(JointTrajectory(joint_names=names[::-1], points=[point]))
    expected = 12 * np.array(client.predict([*q, *[0] * 12]).y)  # it is the last point
    np.testing.assert_allclose(peer.until(lambda: filled)[0].points[0].effort, expected[::-1])

    node.config["mappings"]["arm"]["ros"]["description"] = "/robot_description"
    described = peer.node.create_publisher(String, "/robot_description", LATCHED)
    described.publish(String(data=(data / "ur10e/ur10e.urdf").read_text()))
    client.command("unpin")
    bridge(node, "--ros-args", "-r", "__ns:=/other")
    peer.until((node.state / "arm/robot.urdf").exists)
    assert "chain" in client.settle()["machines"][0]["kernel"]


def initial(peer, spawn, out, message):
    """The configuration that `evokm init` writes for a topic with such messages."""
    words = ["--topic", "/joint_states", "--inputs", "position,velocity", "--outputs", "effort"]
    words += ["--derive", "velocity", "--timeout", 60]
    process = spawn([*EVOKM, "init", *words], stdout=subprocess.PIPE)
    peer.until(lambda: out.publish(message) or process.poll() is not None)
    return process.stdout.read()


def test_alphabetical(peer, bridge, nodes, spawn, data):
    """A UR's driver lists its joints so, and `evokm init` keeps that order."""
    ordered = yaml_text.parse(ARM_CONFIG.read_text())[0]["mappings"]["arm"]
    names, first, other = ordered["ros"]["outputs"][0]["names"], ur10e("14"), ur10e("15")
    orders = {"ordered": np.arange(6), "listed": (listed := np.argsort(names))}
    messages = [
        joint_state(t, sorted(names), position=x[listed], velocity=x[6 + listed], effort=y[listed])
        for t, x, y in zip(1 + first.t - first.t[0], first.x, first.y, strict=True)
    ]
    out = peer.node.create_publisher(JointState, "/joint_states", 5000)
    written = yaml_text.parse(initial(peer, spawn, out, messages[0]))[0]["mappings"]["main"]
    node = nodes(mappings={"ordered": ordered, "listed": written}).start()
    clients, errors = {name: node.client(name) for name in orders}, {}
    peer.until(lambda: not out.get_subscription_count())
    bridge(node)
    peer.until(lambda: out.get_subscription_count() == len(clients))  # each mapping has its own
    for at, message in enumerate(messages, 1):
        out.publish(message)
        for client in clients.values() if at % 200 == 0 or at == len(messages) else ():
            peer.until(lambda: client.status()["accepted"] > at - 50)  # noqa: B023
            if at % 1000 == 0 or at == len(messages):
                client.settle()
    for name, order in orders.items():
        (path := node.state / f"{name}.evokm").write_bytes(clients[name].download())
        same = dataclasses.replace(other, x=other.x[:, [*order, *order + 6]], y=other.y[:, order])
        errors[name] = same.error(Model.load(path))
    print(errors)
    # When the searches happen to run moves either error by up to a tenth.
    assert errors["listed"] < 1.25 * errors["ordered"] < 0.02, errors


def test_fast(peer, bridge, nodes, robot):
    node, (arm, head, send) = nodes(REACHING).start(), reaching(peer)
    bridge(node)
    peer.matched(arm, head)
    send(robot, 4000, rate=500)
    client = node.client()
    peer.until(lambda: client.status()["accepted"] == 4000)


def test_awkward_publishers(peer, bridge, nodes, robot):
    node, (arm, head, send) = nodes(REACHING).start(), reaching(peer, qos_profile_sensor_data)
    reports, client = peer.listen(DiagnosticArray, "/diagnostics"), node.client()
    bridge(node)
    peer.matched(arm, head)
    diagnosed(peer, reports, "/joint_states delivers nothing, though it has a publisher")
    send(robot, 300, rate=200)
    peer.until(lambda: client.status()["accepted"] > 250)
    arm.publish(joint_state(99, ARM, position=[1, 2, np.nan, 4]))
    arm.publish(joint_state(99, ARM, velocity=[1, 2, 3, 4]))
    status = diagnosed(peer, reports, "NaN or infinity in x3")
    assert "position has 0 values for 4 joints" in status.message and status.level == b"\1"
    assert ("lost: not_finite", "1") in [(pair.key, pair.value) for pair in status.values]


def test_awkward_fields_and_simulated_time(peer, bridge, nodes):
    force = {"topic": "wrench", "field": "wrench.force"}
    ros = {"inputs": {"topic": "array", "field": "data"}, "outputs": force}
    wrong = ros | {"inputs": force | {"field": "wrench.froce"}}
    sizes = {"inputs": 4, "outputs": 3}
    node = nodes(mappings={"1-a": sizes | {"ros": wrong}, "b": sizes | {"ros": ros}}).start()
    reports, client = peer.listen(DiagnosticArray, "/diagnostics"), node.client("b")
    array = peer.node.create_publisher(Float64MultiArray, "/left/array", 100)
    wrench = peer.node.create_publisher(WrenchStamped, "/left/wrench", 100)
    clock = peer.node.create_publisher(Clock, "/clock", 10)
    heard = peer.listen(JointState, "/left/robot/b/prediction")
    bridge(node, "--ros-args", "-r", "__ns:=/left", "-p", "use_sim_time:=true")
    peer.matched(array, wrench, clock)
    array.publish(Float64MultiArray(data=[0.0] * 4))
    peer.until(lambda: reports and "no /clock yet" in reports[-1].status[1].message)
    rng, now = np.random.default_rng(0), [0.0]

    def step():
        now[0] += 0.02
        message, x = WrenchStamped(header=joint_state(now[0], []).header), rng.normal(size=4)
        message.wrench.force.x = x[0]
        clock.publish(Clock(clock=message.header.stamp))
        wrench.publish(message)
        array.publish(Float64MultiArray(data=x))

    for start in (1000.0, 5.0):  # the simulation is reset
        now[0], before = start, client.status()["accepted"]
        peer.until(lambda: step() or client.status()["accepted"] > before + 100)  # noqa: B023
        peer.until(lambda: step() or (heard and 0 <= now[0] - stamp_of(heard[-1]) < 4))
    peer.until(lambda: step() or "Wrench has force, torque" in reports[-1].status[0].message)
    assert peer.node.count_publishers("/left/robot/n1_a/prediction")


def test_restart(peer, bridge, nodes, robot):
    node, (arm, head, send) = nodes(REACHING), reaching(peer)
    reports = peer.listen(DiagnosticArray, "/diagnostics")
    heard, process = peer.listen(JointState, "/robot/reaching/prediction"), bridge(node)
    peer.matched(arm, head)
    send(robot, 300)
    assert diagnosed(peer, reports, "does not answer").level == b"\3"
    client = node.start().client(timeout=2)
    peer.until(lambda: client.status()["accepted"] == 300)
    client.settle()
    node.kill()
    send(robot, 300)
    client = node.start().client()
    peer.until(lambda: client.status()["accepted"] == 600)
    for number in (signal.SIGTERM, signal.SIGINT):
        heard.clear()
        peer.until(lambda: send(robot, 1) or heard)
        process.send_signal(number)
        assert process.wait(30) == 0
        peer.until(lambda: not arm.get_subscription_count())
        process = bridge(node)
        peer.matched(arm, head)


def test_restart_hears_that_the_robot_is_not_enabled(peer, bridge, nodes, robot):
    ros = REACHING["ros"] | {"enabled": {"topic": "/running", "field": "data"}}
    node, (arm, head, send) = nodes({"ros": ros}).start(), reaching(peer)
    client, running = node.client(), peer.node.create_publisher(Bool, "/running", LATCHED)
    running.publish(Bool(data=False))  # before the bridge has started
    bridge(node)
    peer.matched(arm, head, running)
    peer.until(lambda: send(robot, 5) or client.status()["state"] == "drives off")
    running.publish(Bool(data=True))
    peer.until(lambda: send(robot, 5) or client.status()["state"] != "drives off")
    assert client.settle()["dropped"]["drives_off"] > 0


def test_operating(peer, bridge, nodes, robot, tmp_path):
    evokm("keys", tmp_path / "keys", "operator")
    keys = Keys.load(tmp_path / "keys/operator.secret")
    node = nodes(REACHING, keys, keys=str(tmp_path / "keys/node.secret")).start()
    feed(client := node.client(), *robot.move(2000))
    client.upload(client.download())  # so that there is a version to go back to
    (arm, head, send), prefix = reaching(peer), "/robot/reaching/"
    events, contacts = peer.listen(String, prefix + "events"), peer.listen(Bool, prefix + "contact")
    residuals, stds = (peer.listen(JointState, prefix + key) for key in ("residual", "std"))
    bridge(node, "--keys", tmp_path / "keys/operator.secret")
    peer.matched(arm, head)
    peer.until(lambda: send(robot, 5) or (residuals and stds and contacts))
    assert residuals[-1].name == HEAD and np.abs(residuals[-1].position).max() < 2
    assert min(stds[-1].position) > 0 and not contacts[-1].data
    for op, key in (("pause", "paused"), ("pin", "pinned")):
        for value in (True, False):
            assert peer.call(SetBool, prefix + op, data=value).success
            assert client.status()[key] is value
    assert all(peer.call(Trigger, prefix + op).success for op in ("retrain", "cancel", "rollback"))
    peer.until(lambda: any("rollback" in json.loads(event.data)["text"] for event in events))
    peer.call(SetBool, prefix + "pin", data=True)
    assert "unpin it first" in peer.call(Trigger, prefix + "retrain").message


def test_body(peer, bridge, nodes):
    """The ports are played here, with a body whose gravity is 5 and whose mass is 2."""
    joint, stated = {"topic": "/j", "names": ["a"]}, {"robot_compensates_gravity": True}
    ros = {"inputs": [joint | {"field": field} for field in ("position", "velocity")]}
    ros |= {"outputs": joint | {"field": "effort"}}
    arm = {"inputs": 2, "outputs": 1, "derive": 2, "torque_scale": 10}
    both = {"arm": ros | stated | {"effort_unit": "current"}, "unsaid": ros | stated}
    node = nodes(mappings={name: arm | {"ros": own} for name, own in both.items()})
    payload = {"mass": 1.5, "std": 0.02, "centre": [0, 0.1, 0.2]}
    worn = {"cause": "friction", "channel": "y1", "size": 0.5, "size_std": 0.1, "trend": 0.25}
    status = {"version": 1, "nmse": 0.1, "contacts": 0, "coverage": 0.9, "torque_scale": [10]}
    status |= {"context_name": "gear", "payload": payload, "changes": [worn], "news": 1}
    status |= {"context": 1, "machines": [{"kernel": "chain(axes=[0, 1, 0], joint=1)"}]}
    drift = {"event": "drift", "reason": "sudden change", "t": 1}
    events = [drift | {"cause": "payload", "size": 1.5, "size_std": 0.02}]

    def predict(request):
        x = request.body["x"]
        y, terms = [[5 + 2 * row[2]] for row in x], [{"gravity": [5]}] * len(x)
        reply = {"y": y, "std": [[0.1]] * len(x), "novel": [False] * len(x), "terms": terms}
        return reply | {"version": 1}

    with Network(node.name_server) as network:
        network.serve_names()
        reply = {"mappings": dict.fromkeys(both, status), "events": events}
        network.input("/robot/cmd:i", lambda _: reply)
        for name in both:
            network.input(f"/robot/{name}/predict:i", lambda _: {})
            network.input(f"/robot/{name}/predict:io", predict)
        residuals, stopping = network.output("/robot/arm/residual:o"), threading.Event()

        def serve():
            while not network.run(stopping.is_set, 0.05):
                residuals.write(t=7.5, data=[0.0], contact=True, force=[2, 3.0, -6.0])

        (serving := threading.Thread(target=serve)).start()
        try:
            bridge(node)
            check_body(peer, status, events)
        finally:
            stopping.set()
            serving.join()


def check_body(peer, status, events):
    forces = peer.listen(WrenchStamped, "/robot/arm/force")
    reports = peer.listen(DiagnosticArray, "/diagnostics")
    sizes = peer.listen(Float64, "/robot/arm/force_magnitude")
    diagnosed(peer, reports, "no force: there is no URDF")
    assert peer.until(lambda: sizes)[0].data == 7 and not forces
    told = {pair.key: pair.value for pair in diagnosed(peer, reports, "healthy").values}
    wanted = {"context name": "gear", "payload": "1.5", "coverage": "0.9"}
    assert told.items() > (wanted | {"last change: cause": "payload"}).items()
    assert told["What is it holding?"].startswith("1.5 ± 0.02 kg more than")
    assert "in y1 changed by +0.5 ± 0.1 (growing by 0.25 an hour)" in told["What changed?"]
    events.append({"event": "contact_ended", "learned": False, "force": [3, 0, -4], "t": 2})
    status["news"] = 2
    wanted = KeyValue(key="last contact: force", value="5.0")
    peer.until(lambda: wanted in reports[-1].status[0].values)
    payloads = peer.listen(Inertia, "/robot/arm/payload", LATCHED)
    assert (peer.until(lambda: payloads)[0].m, np.isnan(payloads[0].com.z)) == (1.5, True)
    status["payload"] = None
    peer.until(lambda: np.isnan(payloads[-1].m))

    points = [  # q = t², for a second
        JointTrajectoryPoint(
            positions=[1.0 * t],
            velocities=[2.0 * t],
            accelerations=[2.0],
            time_from_start=Duration(sec=t),
        )
        for t in (0, 1)
    ]
    heard = {}
    for name in ("unsaid", "arm"):
        topic = f"/robot/{name}/trajectory"
        heard[name] = peer.listen(JointTrajectory, topic + "_with_efforts", 1)
        peer.matched(plans := peer.node.create_publisher(JointTrajectory, topic, 1))
        peer.until(lambda: peer.node.count_publishers(topic + "_with_efforts"))  # noqa: B023
        plans.publish(JointTrajectory(joint_names=["a"], points=points))
    filled = peer.until(lambda: heard["arm"])[0].points
    np.testing.assert_allclose([point.effort for point in filled], [[10 * 2 * 2]] * 2 + [[0]])
    assert filled[1].time_from_start.nanosec == 99e7
    assert filled[1].positions[0] == pytest.approx(0.99**2)
    peer.until(lambda: "ros.effort_unit" in reports[-1].status[1].message)
    assert not heard["unsaid"]


def test_described(peer, bridge, nodes):
    """A real node, whose arm has a URDF. The mapping `amperes` takes its N·m for currents."""
    joints = {"topic": "/j", "names": described_arm.JOINTS}
    ros = {"inputs": [joints | {"field": field} for field in ("position", "velocity")]}
    ros |= {"outputs": joints | {"field": "effort"}, "robot_compensates_gravity": False}
    ros |= {"description": "/robot_description", "base_frame": "base"}
    arm = {"inputs": 6, "outputs": 3, "derive": [4, 5, 6]}
    amperes = arm | {"torque_scale": 12, "ros": ros | {"effort_unit": "current"}}
    node = nodes(mappings={"arm": arm | {"ros": ros | {"effort_unit": "Nm"}}, "amperes": amperes})
    node.start()
    reports = peer.listen(DiagnosticArray, "/diagnostics")
    described = peer.node.create_publisher(String, "/robot_description", LATCHED)
    described.publish(String(data=described_arm.URDF))
    bridge(node)
    for name in ("arm", "amperes"):
        peer.until((node.state / name / "robot.urdf").exists)
        node.client(name).upload(model_file.encode(described_arm.tuned(True)))
    check_long_trajectories(peer, reports, node.client("arm"))
    check_directions(peer, reports, node.client("arm"))


def check_long_trajectories(peer, reports, client):
    def counted(place, key, count):
        wanted = KeyValue(key=f"trajectories {key}", value=str(count))
        return peer.until(lambda: reports and wanted in reports[-1].status[place].values)

    def minute(points):
        t = np.linspace(0, 60, points)
        stamps = (Duration(sec=int(own), nanosec=int(own % 1 * 1e9)) for own in t)
        rows = zip(described_arm.motion(t / 3) / [[1], [3], [9]], stamps, strict=True)
        points = [
            JointTrajectoryPoint(positions=q, velocities=dq, accelerations=ddq, time_from_start=at)
            for (q, dq, ddq), at in rows
        ]
        return JointTrajectory(joint_names=described_arm.JOINTS, points=points)

    topic = "/robot/arm/trajectory"
    plans = peer.node.create_publisher(JointTrajectory, topic, 10)
    wrong = peer.node.create_publisher(JointTrajectory, "/robot/amperes/trajectory", 10)
    peer.matched(plans, wrong)
    plans.publish(plan := minute(61))
    wrong.publish(plan)
    counted(0, "unheard", 1)
    counted(1, "refused", 1)
    assert "are 12 times those of the URDF's masses" in reports[-1].status[1].message
    # The controller's own profile, which is best effort.
    heard = peer.listen(JointTrajectory, topic + "_with_efforts", qos_profile_system_default)
    start = JointTrajectory(joint_names=plan.joint_names, points=plan.points[:1])
    published = itertools.count(2)
    while not heard:  # until the bridge has found the subscriber
        plans.publish(start)
        counted(0, "published", next(published))
    for count in range(1, 6):
        plans.publish(plan)
        peer.until(lambda: sum(len(own.points) > 1 for own in heard) == count)  # noqa: B023
    last = heard[-1].points[-1]
    np.testing.assert_allclose(last.effort, client.predict([*last.positions, *[0] * 6]).y)
    assert len(heard[-1].points) < 600
    counted(0, "oversized", 0)
    plans.publish(minute(2000))
    counted(0, "oversized", 1)


def check_directions(peer, reports, client):
    forces = peer.listen(WrenchStamped, "/robot/arm/force")
    sizes, now = peer.listen(Float64, "/robot/arm/force_magnitude"), [0.0]
    events = peer.listen(String, "/robot/arm/events")

    def move(rows, push=(0, 0, 0)):
        state = described_arm.motion(t := now[0] + np.arange(1, rows + 1) / 50)
        now[0] = t[-1]
        client.train(state[:, :2].reshape(-1, 6), described_arm.torques(state, push=push), t)
        client.settle()

    def contact():
        """The event of a push with 30 N along the world's x."""
        events.clear()
        move(500)
        move(40, (30, 0, 0))
        move(100)
        found = peer.until(lambda: [own for own in events if '"event": "contact"' in own.data])
        return json.loads(found[0].data)

    client.command("pin")
    peer.until(lambda: move(5) or (forces and sizes))
    event = contact()
    assert event["frame_id"] == forces[-1].header.frame_id == "base"
    # Three joints show a force only roughly. The world's x is along −y of the base.
    assert -event["force"][1] > np.cos(np.radians(30)) * event["force_magnitude"] > 15

    def pushes():
        vectors = [[f.wrench.force.x, f.wrench.force.y, f.wrench.force.z] for f in forces]
        return [own for own in vectors if np.linalg.norm(own) > 15]

    push = np.median(peer.until(pushes), axis=0)
    assert -push[1] > np.cos(np.radians(30)) * np.linalg.norm(push)
    client.command("unpin")
    client.upload(model_file.encode(described_arm.tuned(False)))
    client.command("pin")
    since, event = now[0], contact()
    assert "force" not in event and event["force_magnitude"] > 15
    peer.until(lambda: move(5) or "the URDF's geometry" in reports[-1].status[0].message)
    assert stamp_of(forces[-1]) <= since and max(own.data for own in sizes) > 15


def test_init(peer, spawn):
    out = peer.node.create_publisher(JointState, "/joint_states", 10)
    message = joint_state(1, ["b", "a"], position=[1, 2], velocity=[1, 2], effort=[1, 2])
    mapping = config.parse(initial(peer, spawn, out, message)).mappings["main"]
    assert mapping.layout.pipeline.derive == (2, 3) and (ros := mapping.ros)
    assert [(s.field, s.names) for s in ros.inputs + ros.outputs] == [
        (field, ["b", "a"]) for field in ("position", "velocity", "effort")
    ]


def test_exploring(peer, bridge, nodes, robot):
    limits = [[at - 30, at + 30] for at in POSE]
    asked = {"limits": limits, "speed": 60, "acceleration": 200, "seconds": 3, "rate": 20}
    node = nodes(REACHING | {"ros": REACHING["ros"] | {"explore": asked}, "silence": 60}).start()
    (arm, head, _), prefix = reaching(peer), "/robot/reaching/"
    heard = peer.listen(JointTrajectory, prefix + "proposal")
    bridge(node)
    peer.matched(arm, head)
    assert "positions are not known" in peer.call(Trigger, prefix + "explore").message
    state = joint_state(1, ARM[::-1], position=POSE[::-1])
    peer.until(lambda: arm.publish(state) or (peer.call(Trigger, prefix + "explore") and heard))
    expected, points = node.client().explore(POSE, **asked), heard[0].points
    assert heard[0].joint_names == ARM and points[-1].time_from_start.sec == 3
    np.testing.assert_allclose([point.positions for point in points], expected.position)
    np.testing.assert_allclose([point.velocities for point in points], expected.velocity)
    np.testing.assert_allclose([point.accelerations for point in points], expected.acceleration)


@pytest.mark.parametrize("kind", [PoseStamped, TransformStamped])
def test_marker(peer, bridge, nodes, kind):
    """The camera is 0.3 s late, so only a reading of the settled arm is right."""
    rig = Rig.drawn(7, "pose", filed=True)
    rig = dataclasses.replace(rig, factors=1 + 0 * rig.factors, length_unit=1.0, notation="xyzw")
    names, field = [f"joint_{k}" for k in rig.order], "pose" if kind is PoseStamped else "transform"
    section = {
        "inputs": {"topic": "/joint_states", "field": "position", "names": names},
        "outputs": {"topic": "/marker", "field": field, "frame": "camera"},
        "settle": 0.5,
    }
    node = nodes(mappings={"hand": {"inputs": names, "outputs": 7, "ros": section}}).start()
    client, arm = node.client("hand"), peer.node.create_publisher(JointState, "/joint_states", 1000)
    camera, poses = peer.node.create_publisher(kind, "/marker", 1000), rig.poses(25)
    heard = peer.listen(JointState, "/robot/hand/prediction")
    bridge(node)
    peer.matched(arm, camera)
    for count, (before, pose) in enumerate(itertools.pairwise(poses), 1):
        for tick in range(10):
            arm.publish(state := joint_state(2 * count + tick / 10, names, position=pose))
            seen, message = iter(rig.read((before if tick < 3 else pose)[None])[0]), kind()
            message.header.stamp, message.header.frame_id = state.header.stamp, "camera"
            for part in (own := getattr(message, field)).get_fields_and_field_types():
                for axis in getattr(own, part).get_fields_and_field_types():
                    setattr(getattr(own, part), axis, next(seen))
            camera.publish(message)
        peer.until(lambda: client.status()["accepted"] == count)  # noqa: B023
    assert client.settle()["dropped"] == {}
    others = rig.poses(50)
    assert rig.miss(np.array(client.predict(others).y), others) < 3
    arm.publish(joint_state(100, names, position=others[0]))
    peer.until(lambda: heard and stamp_of(heard[-1]) == 100)
    assert rig.miss(np.array([heard[-1].position]), others[:1]) < 10
