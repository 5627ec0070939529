"""Nothing is wrong, however odd it looks."""

import copy

import numpy as np
import pytest

from arms import Arm
from evokm_node import Model
from evokm_node.files import archive
from evokm_node.node.storage import schema
from evokm_node.simulation.robot import DAMAGES, NOISE, Robot
from recordings import nmse
from seeds import seeds
from stories import TROUBLE, faults_of, healthy, held
from streams import Stream


@seeds(2)
def test_a_held_joint_is_no_fault_and_hides_no_damage(seed):
    robot, stream, _ = healthy(seed)
    x, y = held(robot, 1500, [2])
    stream.feed(x[:1200], y[:1200])
    assert not stream.events(*TROUBLE)
    robot.damage = DAMAGES["tool"]
    stream.feed(x[1200:], robot.head(x[1200:]))
    assert not stream.events("fault") and stream.events("drift")


@seeds(2)
def test_a_grid_scan_is_learned(seed):
    axes = np.meshgrid([-0.5, 0.2], np.linspace(-1, 1, 8), np.linspace(-1, 1, 10), indexing="ij")
    x = np.stack(axes, -1).reshape(-1, 3) + np.random.default_rng(seed).normal(0, 1e-3, (160, 3))
    stream = Stream(3, 1)
    stream.feed(x, np.sin(x @ [[0.4], [0.8], [0.3]]), batch=10)
    assert not stream.events(*TROUBLE) and stream.status("rows") == 160


@pytest.mark.slow
@seeds(2)
def test_outputs_flicker_between_two_values_at_rest(seed):
    robot, stream, rng = Robot(seed), Stream(), np.random.default_rng(seed)
    pose = robot.pose(np.zeros(160))
    stream.feed(pose, robot.gaze(pose).round(1) + 0.1 * rng.integers(2, size=(160, 3)), batch=20)
    x, y = robot.move(1500)
    stream.feed(x, y.round(1), batch=20)
    assert len(stream.events("job_started")) < 16 and stream.error(robot) < 0.03


@seeds(2)
def test_batching_and_units_change_no_verdict(seed):
    robot, stream, _ = healthy(seed)
    x, y = np.hsplit(
        np.vstack([np.hstack(p) for p in (robot.move(300), held(robot, 300, [0, 1, 2, 3]))]), [4]
    )
    y[100:150] += 30 * NOISE
    y[220, 1] += 20
    stories = []
    for batch, unit in ((1, 1), (50, 1), (600, np.pi / 180)):
        own = Stream()
        own.learner.adopt(in_units(stream.learner.serving, unit), "test")
        own.feed(*(unit * rows for rows in (x, y)), batch=batch)
        told = [(e["event"], e["onset"] or e["row"]) for e in own.events(*TROUBLE, "contact_ended")]
        stories.append((told, own.status("dropped")))
    assert stories[0] == stories[1] == stories[2] and stories[0][1].keys() == {
        "at_rest",
        "contact",
        "spike",
    }


def in_units(model: Model, unit: float) -> Model:
    model = copy.deepcopy(model)
    for coding in (model.inputs, model.outputs):
        coding.mean, coding.scale = unit * coding.mean, unit * coding.scale
    return model


@pytest.mark.long
def test_a_minute_at_rest_changes_nothing_of_what_follows():
    """After 400 rows the error over the workspace is much a matter of luck, hence the median."""

    def error(seed, rows):
        robot, stream = Robot(seed), Stream()
        pose = robot.pose(np.zeros(3000)) + np.random.default_rng(seed).normal(0, 1e-3, (3000, 4))
        stream.feed(pose[:rows], robot.head(pose)[:rows], batch=250)
        stream.feed(*robot.move(400))
        assert stream.status("rows") < 500
        told.extend(stream.events(*TROUBLE))
        return stream.error(robot)

    told = []
    assert np.median([error(seed, 3000) / error(seed, 0) for seed in range(6)]) < 2.5
    assert not told


@pytest.mark.long
@seeds(3)
def test_a_joint_that_has_only_trembled_may_step(seed, known_to_fail):
    axes = np.meshgrid(*[np.linspace(-0.45, 0.45, 4)] * 5, indexing="ij")
    x = np.stack(axes, -1).reshape(-1, 5) + np.random.default_rng(seed).normal(0, 5e-4, (1024, 5))
    stream = Stream(5, 1)
    stream.feed(x, np.sin(x.sum(1, keepdims=True)))
    known_to_fail("without noise, a chain that nearly fits takes its misfit for changes and spikes")
    assert not stream.events("drift")
    assert sum(stream.status("dropped").values()) <= 0.01 * len(x)


@seeds(2)
@pytest.mark.parametrize("noise", [0, 1e-5, 1e-3])
def test_an_arm_s_first_motion_is_learned(seed, noise):
    arm, rng = Arm(seed, 4), np.random.default_rng(seed)
    x = arm.motion(400)
    x = np.vstack([np.tile(x[0] * (np.arange(12) < 4), (400, 1)), x])
    y = arm.forces(x) + rng.normal(0, 0.01, (800, 4))
    stream = Stream(12, 4, learning={"min_rows": 4000})
    stream.feed(x + rng.normal(0, noise, x.shape), y)
    assert not stream.events("fault") and (stream.learner.rows()[:, 0] >= 400).sum() == 400


def arm_stream(stamps):
    """Returns the stream after 25 s of an arm at 100 Hz, and its error on another motion."""
    arm, stream = Arm(0, 2), Stream(4, 2, derive=[3, 4])
    (x, y), (other, truth) = arm.record(2500), arm.record(1000)
    stream.feed(x[:, :4], y, stamps(np.arange(2500) / 100), batch=250)
    serving = stream.learner.serving
    return stream, serving and nmse(serving.predict(other), truth)


@pytest.mark.slow
@pytest.mark.parametrize(
    "stamps",
    [lambda t: np.ceil(t * 10 + 0.05) / 10 + t / 1000, lambda t: 1.7e9 + t.round(1)],
    ids=["on arrival", "rounded"],
)
def test_stamps_that_come_in_bunches_are_spaced_out(stamps):
    stream, error = arm_stream(stamps)
    assert error < 0.005 and stream.status("dropped").get("incomplete", 0) < 50
    assert stream.condition() == "healthy"


def test_a_restart_does_not_let_a_bunch_of_stamps_through():
    x, y = Robot(0).move(400)
    t, streams = np.arange(400) // 5 / 10, [Stream(lag=10**9, derive=[1]) for _ in range(2)]
    for stream in streams:
        stream.feed(x[:200], y[:200], t[:200])
    learner = streams[1].learner
    stored = archive.decode(archive.encode(schema.from_memory(learner.memory())))[0]
    learner.restore(schema.to_memory(stored, learner.layout))
    for stream in streams:
        stream.feed(x[200:], y[200:], t[200:])
    np.testing.assert_array_equal(*(stream.learner.rows() for stream in streams))


@pytest.mark.parametrize("unit", [1e3, 1e9, 0], ids=["ms", "ns", "none"])
def test_stamps_that_are_no_seconds_are_named_where_they_matter(unit):
    stream, _ = arm_stream(lambda t: unit * (100 + t))
    assert faults_of(stream) == [("stamps", [])] and stream.condition() == "bad stamps"
    assert stream.learner.serving is None


@pytest.mark.parametrize("unit", [1e3, 1e9], ids=["ms", "ns"])
def test_stamps_that_are_no_seconds_do_no_harm_elsewhere(unit):
    robot, stream, before = healthy(0)
    x, y = robot.move(600)
    y[300:350] += 30 * NOISE
    stream.feed(x, y, unit * np.arange(600) / 50)
    assert [event["event"] for event in stream.events(*TROUBLE)] == ["contact"]
    assert stream.error(robot) < 1.5 * before


@pytest.mark.slow
@seeds(2)
def test_it_is_not_healthy_until_it_is_good(seed):
    (x, y), stream, seen = Arm(seed, 3).record(1500), Stream(9, 3), set()
    for at in range(0, 1500, 50):
        stream.feed(x[at : at + 50], y[at : at + 50], np.arange(at, at + 50) / 100)
        seen.add(condition := stream.condition())
        assert condition != "healthy" or stream.status("nmse") < 0.5
    assert seen & {"inaccurate", "untested"}
    assert condition == "healthy"


def test_a_pinned_model_shows_its_own_error():
    robot, stream, _ = healthy(0)
    stream.learner.name(1, "empty")
    stream.learner.enter("full")
    robot.damage = DAMAGES["tool"]
    stream.feed(*robot.move(1000), batch=250)
    stream.learner.enter("empty")
    stream.learner.pin(True)
    stream.feed(*(rows := robot.move(250)))
    true = np.sqrt(((stream.learner.serving.predict(rows[0]) - rows[1])[50:] ** 2).mean(0))
    # It knows that the robot is as it was when `full`, but the name that it was given is binding.
    assert stream.events("recalled") and stream.status("context_name") == "empty"
    assert stream.condition() == "inaccurate"
    np.testing.assert_allclose([*stream.status("rms_error").values()], true, rtol=0.1)
