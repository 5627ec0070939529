"""Proposed motions keep their limits and teach quickly, and `coverage` does not flatter."""

import csv
import dataclasses
import io
import itertools

import msgpack
import numpy as np
import pytest
import zmq
from hypothesis import given, settings
from hypothesis import strategies as st

from evokm_node import EvokmError, PortError, tune
from evokm_node.cli import main
from evokm_node.exploration import beliefs
from evokm_node.exploration.coverage import coverage
from evokm_node.exploration.design import propose
from evokm_node.exploration.joints import Joints, Known
from evokm_node.exploration.limits import Limits
from evokm_node.machines import model_file
from evokm_node.machines.coding import numbered
from evokm_node.simulation.robot import ARM, LIMITS, Robot
from exploration import ArmRig, ReachingRig, life, states_of
from live import feed
from warm_ups import once

POSE = [60, 10, 0, 45]
ASKED = {"x": POSE, "limits": LIMITS.T.tolist(), "speed": 60, "acceleration": 200}
LIMITED = {
    "inputs": [{"name": n, "limits": own} for n, own in zip(ARM, ASKED["limits"], strict=True)]
}
LIMITED["outputs"] = 3


def share(known, **asked):
    return coverage(known, Limits.of(ASKED | asked, known))


sizes = st.floats(-3, 4).map(lambda power: 10.0**power)
places = st.sampled_from([0.0, 1.0]) | st.floats(0, 1)
joints = st.tuples(st.floats(-1e3, 1e3), st.just(0.0) | sizes, places, sizes, sizes)


@given(st.lists(joints, min_size=1, max_size=4), st.floats(0.02, 8), st.floats(50, 300))
@settings(max_examples=60)
def test_a_motion_is_smooth_rests_at_its_ends_and_keeps_every_limit(joints, seconds, rate):
    low, width, place, speed, most = np.transpose(joints)
    x, high = low + place * width, low + width
    asked = {"limits": np.c_[low, high], "speed": speed, "acceleration": most}
    _, t, q, dq, ddq, _ = propose(Known(), x=x, seconds=seconds, rate=rate, **asked)
    assert t[0] == 0 and seconds - 1 / rate < t[-1] <= seconds + 1e-6
    assert (q[0] == x).all() and not dq[[0, -1]].any() and not ddq[[0, -1]].any()
    assert ((low <= q) & (q <= high) & (np.abs(dq) <= speed) & (np.abs(ddq) <= most)).all()
    # Each is the integral of the next, within the trapezoid rule's error for this jerk.
    step, jerk = 1 / rate, 2 * most / min(0.3, t[-1] / 3)
    assert (np.abs(np.diff(ddq, axis=0)) <= jerk * step).all()
    for own, slope, error in ((q, dq, jerk * step**3 / 12), (dq, ddq, jerk * step**2 / 4)):
        left = np.diff(own, axis=0) - step * (slope[1:] + slope[:-1]) / 2
        assert (np.abs(left) <= error + 1e-11 * (1 + np.abs(own).max())).all()


@pytest.mark.parametrize(
    ("wrong", "cause"),
    [
        ({"x": None}, "x is missing"),
        ({"x": [60, "10", 0, 45]}, "x must be the joints' positions"),
        ({"x": [60, 10, 0]}, "x has 3 positions, but the 4 inputs"),
        ({"x": [60, 10, 0, 99]}, r"x4 is at 99, outside \[15, 80\]"),
        ({"limits": None}, "x1 has no limits"),
        ({"limits": [[0, 99]] * 3}, "for each of the 4 positions"),
        ({"limits": [[99, 0]] * 4}, "limits for x1 must be"),
        ({"limits": [[0, [1]]] * 4}, "limits for x1 must be"),
        ({"speed": None}, "speed is missing"),
        ({"speed": [1, 2]}, "one for each of the 4 joints"),
        ({"acceleration": 0}, "acceleration must be a positive number"),
        ({"seconds": float("nan")}, "seconds must be a positive number"),
        ({"seconds": 601}, "600 at most"),
        ({"rate": 1e6}, "seconds × rate must be from 1 to"),
    ],
)
def test_a_bad_argument_is_named(wrong, cause):
    with pytest.raises(EvokmError, match=cause):
        propose(Known(inputs=numbered("x", 4)), **ASKED | wrong)


def test_the_channels_own_limits_hold_too():
    asked = {"x": [0], "limits": [[-9, 1]], "speed": 9, "acceleration": 9, "seconds": 10}
    motion = propose(Known(inputs=numbered("x", 2), ranges=[(-2, 2), (-1, 3)]), **asked)
    assert -2 < motion.position.min() < -1.5 and 0.5 < motion.position.max() < 1
    assert 0.9 < np.abs(motion.velocity).max() < 1
    mixed = Known(inputs=numbered("x", 4), ranges=[(-1, 1), None, (-1, 1), None])
    assert Joints.of(mixed, 2).names == ["x1", "x3"]


@once
def arm_model():
    """Of an arm whose driver gives velocities first, in rpm and of either sign, then degrees."""
    rig = ArmRig(0)
    states = states_of(propose(Known(), **rig.request(rig.limits.mean(1), 20)))
    (x, y), factors = rig.measured(states), np.array([9.55, -9.55, 9.55, *[180 / np.pi] * 3])
    x, t = x[:, [3, 4, 5, 0, 1, 2]] * factors, np.arange(len(x)) / rig.rate
    model = tune(x, y, t=t, derive=[1, 2, 3], kernel="chain", workers=1).model
    asked = {key: np.degrees(own) for key, own in rig.request(rig.limits.mean(1)).items()}
    return model, asked | {"seconds": 5, "rate": 50}, np.degrees(states), model.features(x, t)


def test_a_motion_without_a_model_teaches_a_body_in_a_driver_s_own_units():
    model, asked, states, rows = arm_model()
    limits = Limits.of(asked, known := Known(model))
    assert limits.joints.names == ["x4", "x5", "x6"]
    assert ((limits.joints.rows(states, np.zeros(9)) - rows).std(0) < 0.1 * rows.std(0)).all()
    assert coverage(known, limits) > 0.9
    assert share(known, **asked | {"speed": 3 * asked["speed"]}) < 0.5


def test_a_belief_foresees_what_a_body_s_joints_learn_together():
    model, asked, *_ = arm_model()
    model = dataclasses.replace(model, noise=np.ones_like(model.noise))  # so variance is leverage
    limits = Limits.of(asked, Known(model))
    with pytest.raises(StopIteration) as done:
        steps = beliefs.posterior(model, limits)
        while True:
            next(steps)
    belief, further = done.value.value, 2 * limits.drawn(20)
    probes, z = (
        model.inputs.encode(limits.joints.rows(own, np.zeros(9)))
        for own in (limits.drawn(beliefs.PROBES), further)
    )
    before, after = (
        own.weigh(probes)[1].mean() for own in (model, model.updated(z, model.scores(z)))
    )
    assert after < 0.9 * before and belief.variance == pytest.approx(before, rel=0.01)
    assert belief.after(further, 1).variance == pytest.approx(after, rel=0.02)
    assert belief.gains(further[None], 1)[0] == pytest.approx(1 - after / before, abs=0.02)


@pytest.mark.parametrize("kind", [ReachingRig, pytest.param(ArmRig, marks=pytest.mark.long)])
def test_after_a_narrow_job_a_proposal_teaches_faster_than_random_moves(kind):
    (job, proposed, random), _ = life(kind(0), [10.0])
    assert job.coverage < 0.05 and proposed.nmse < 0.005
    assert proposed.nmse < random.nmse or proposed.noises < 1.1  # both may have reached the noise


@once
def sure_and_wrong():
    """Its rows span every joint's range, but along one line. And it has no doubt at all."""
    along = np.sin(np.linspace(0, 20, 400))[:, None]
    x = LIMITS.mean(0) + along * np.diff(LIMITS, axis=0) / 2
    model = tune(x, Robot(0).head(x), kernel="rbf", evaluations=8, workers=1).model
    return dataclasses.replace(model, noise=model.noise * [[1], [1e-12]])


def test_a_model_that_is_too_sure_gets_no_coverage_and_its_motion_fills_the_limits():
    motion = propose(Known(sure_and_wrong()), **ASKED)
    corners = {*map(tuple, motion.position > LIMITS.mean(0))}
    assert motion.coverage < 0.05 and len(corners) == 16
    assert (np.ptp(motion.position, axis=0) > 0.9 * np.diff(LIMITS, axis=0)).all()


def test_errors_on_the_present_rows_lower_the_coverage_where_they_are(model, robot):
    x, y = (own[::5] for own in robot.move(2000))
    inner = {"limits": [[45, 75], [0, 30], [-15, 25], [30, 65]]}
    assert share(Known(model, rows=(x, y)), **inner) > 0.9
    assert 0.2 < share(Known(model, rows=(x, y + (x[:, :1] > 60))), **inner) < 0.6


def test_the_motion_goes_where_the_model_has_not_been(robot):
    x, y = robot.move(3000)
    low = x[:, 0] < 60
    model = tune(x[low], y[low], kernel="rbf", evaluations=8, workers=1).model
    assert (propose(Known(model), **ASKED, seconds=10).position[:, 0] > 60).mean() > 0.7


@pytest.mark.slow
def test_a_node_proposes_from_nothing_until_it_knows_its_limits(nodes, robot):
    client = nodes(LIMITED).start().client()
    assert client.status()["coverage"] == 0
    x, shares = POSE, []
    for _ in range(4):
        motion = client.explore(x, speed=60, acceleration=200, rate=50)
        x, poses = motion.position[-1], np.array(motion.position)
        shares.append(motion.coverage)
        if motion.coverage > 0.9:
            break
        feed(client, robot.encoders(poses), robot.head(poses))
    status, (x, truth) = client.status(), robot.workspace()
    assert shares[0] == 0 and min(shares[-1], status["coverage"]) > 0.9 and not status["rejected"]
    assert (np.std(client.predict(x).y - truth, axis=0) < 2 * ReachingRig.noise).all()
    assert motion.names == ARM and "obstacles" in motion["notice"]
    client.command("reset")
    assert client.status()["coverage"] == 0


def test_the_status_follows_the_model_that_serves(nodes, model):
    inner = [{"name": f"x{k + 1}", "limits": [at - 15, at + 15]} for k, at in enumerate(POSE)]
    client = nodes(LIMITED | {"inputs": inner}).start().client()
    assert client.status()["coverage"] == 0
    for served, known in ((model, 1.0), (sure_and_wrong(), 0.0)):
        client.upload(model_file.encode(served))
        assert client.status()["coverage"] == pytest.approx(known, abs=0.1)


def test_a_node_goes_on_answering_while_it_proposes(trained):
    client = trained.client()
    assert "coverage" not in client.status()
    with pytest.raises(PortError, match="x1 has no limits") as refusal:
        client.explore(POSE, speed=1, acceleration=1)
    assert refusal.value.code == "bad_request"
    with zmq.Context() as context, context.socket(zmq.DEALER) as sock:
        sock.linger, sock.rcvtimeo = 0, 60_000
        sock.connect(trained.endpoint("cmd:i"))
        asked = [ASKED | {"op": "explore", "seconds": 5}] * 5 + [{"op": "status"}]
        for number, message in enumerate(asked):
            sock.send_multipart([b"", msgpack.packb(message | {"id": number})])
        replies = [msgpack.unpackb(sock.recv_multipart()[-1]) for _ in asked]
    assert [reply["id"] for reply in replies[:2]] == [4, 5]
    assert replies[0]["error"]["code"] == "too_large" and len(replies[-1]["t"]) == 501


def test_the_command_prints_csv_from_a_node_a_file_or_nothing(trained, model, tmp_path, capsys):
    (path := tmp_path / "m.evokm").write_bytes(model_file.encode(model))
    flags = "--x -1,10,0,45 --limits -5:85,-10:40,0:0,15:80 --speed 60,9,9,9 --acceleration 200"
    sources = ["--name-server", trained.name_server], ["--model", str(path)], ["--no-model"]
    for source in sources:
        assert main(["explore", *flags.split(), "--seconds", "2", *source]) == 0
        out, told = capsys.readouterr()
        names, *rows = csv.reader(io.StringIO(out))
        table = np.array(rows, float)
        assert names == ["t", *map("".join, itertools.product(["x", "d_x", "dd_x"], "1234"))]
        assert table[0].tolist() == [0, -1, 10, 0, 45, *[0] * 8] and table[-1, 0] == 2
        assert 0 < np.abs(table[:, 6]).max() < 9 and not table[:, 3].any() and "obstacles" in told
