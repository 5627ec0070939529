"""Whole scenarios on the simulated robot, with no sockets and no clock."""

import copy
import functools

import numpy as np
import pytest

from evokm_node.learning import jobs
from evokm_node.learning.drift import DriftDetector, Habits, hidden_change
from evokm_node.learning.pairing import Pairer
from evokm_node.machines.coding import Channel, numbered
from evokm_node.simulation.robot import DAMAGES, ENCODER_STEP, Robot
from streams import Stream, nmse


@functools.cache
def _healthy():
    robot, stream = Robot(0), Stream()
    stream.feed(*robot.move(5000), batch=500)
    stream.learner.events.clear()
    return robot, stream


@pytest.fixture
def healthy():
    """A robot, its stream, and the error over the workspace."""
    robot, stream = copy.deepcopy(_healthy())
    return robot, stream, stream.error(robot)


def held(robot, rows, joints):
    pose = robot.pose(robot.time + np.arange(rows) / 50)
    pose[:, joints] = pose[0, joints]
    return robot.encoders(pose), robot.head(pose)


@pytest.mark.parametrize(("seed", "damage"), [(1, "slip"), (2, "tool"), (3, "slip")])
def test_damage_is_noticed_and_repaired(seed, damage):
    robot, stream = Robot(seed), Stream()
    stream.feed(*robot.move(20_000))
    assert stream.learner.state.drifts == stream.learner.state.faults == 0
    before, robot.damage = stream.error(robot), DAMAGES[damage]
    caused = stream.error(robot) - before
    stream.feed(*robot.move(200))
    [drift] = stream.events("drift")
    assert abs(drift["onset"] - 20_000) < 60 and min(drift["outputs"].values()) > 2
    assert stream.learner.window.rows[0, 0] == drift["onset"]
    stream.feed(*robot.move(300))
    assert stream.error(robot) - before < 0.1 * caused
    stream.feed(*robot.move(3500))
    assert stream.error(robot) < 0.002


@pytest.mark.parametrize("shift", [-1, 1])
def test_one_output_may_shift_either_way(healthy, shift):
    robot, stream, _ = healthy
    x, y = robot.move(200)
    stream.feed(x, y + np.array([0, 0, 0.2 * shift]))
    assert [list(event["outputs"]) for event in stream.events("drift")] == [["y3"]]


@pytest.mark.parametrize("size", [3600, 10])
def test_spikes_are_reported_and_not_learned(healthy, size):
    robot, stream, before = healthy
    x, y = robot.move(3000)
    y[50::100, 1] += size
    stream.feed(x, y)
    assert stream.error(robot) < 1.5 * before
    assert [event["channels"] for event in stream.events("fault")] == [["y2"]] * 30
    assert stream.learner.state.dropped["spike"] == 30 and not stream.events("drift")


@pytest.mark.parametrize("length", [5, 25])
def test_a_glitch_of_several_rows_is_one_fault(healthy, length):
    robot, stream, before = healthy
    x, y = robot.move(300)
    y[140 : 140 + length] = 0
    stream.feed(x, y)
    assert [(event["reason"], event["rows"]) for event in stream.events("fault")] == [
        ("spike", length)
    ]
    assert stream.error(robot) < 1.5 * before and not stream.events("drift")


def test_rows_held_as_a_glitch_are_kept_once_they_prove_real(healthy):
    robot, stream, _ = healthy
    x, y = robot.move(200)
    stream.feed(x, y + 10)
    assert stream.learner.window.rows[:, 0].tolist() == [*range(5000, 5200)]
    assert len(stream.events("drift")) == 1 and not stream.events("fault")


def test_a_change_that_was_fitted_away_is_found_in_the_residuals():
    rng, numbers = np.random.default_rng(0), np.arange(3000) + 70
    errors = rng.normal(size=(3000, 2))
    assert hidden_change(numbers, errors) is None
    errors[400:, 1] += 5
    alarm = hidden_change(numbers, errors)
    assert (alarm.kind, alarm.onset, alarm.columns.tolist()) == ("sudden", 470, [1])


def test_damage_before_the_workspace_is_known_is_found_later(robot):
    stream = Stream()
    stream.feed(*robot.move(120))
    x, y = robot.move(2500)
    stream.feed(x, y + np.array([0, 0, 1.0]), batch=250)
    [drift] = stream.events("drift")
    assert abs(drift["onset"] - 120) < 60


def test_a_frozen_encoder_may_flicker(healthy):
    robot, stream, before = healthy
    x, y = robot.move(1500)
    x[:, 0] = x[0, 0] + ENCODER_STEP * np.random.default_rng(0).integers(2, size=1500)
    stream.feed(x, y)
    assert [(e["reason"], e["channels"]) for e in stream.events("fault")] == [("frozen", ["x1"])]
    assert stream.error(robot) < 1.5 * before and not stream.events("drift")


def test_spikes_before_the_first_model_are_not_learned(robot):
    stream, (x, y) = Stream(), robot.move(3000)
    y[3::100], x[20::300, 2] = 3600, -4000
    stream.feed(x, y, batch=500)
    assert stream.error(robot) < 0.002


def test_a_reading_that_stays_absurd_is_one_fault(healthy):
    robot, stream, before = healthy
    x, y = robot.move(800)
    y[100:600, 0] = 4000 + y[100:600, 0] / 10
    stream.feed(x, y)
    assert [event["reason"] for event in stream.events("fault")] == ["out_of_range"]
    assert (
        stream.error(robot) < 1.5 * before and stream.learner.state.dropped["out_of_range"] == 500
    )


@pytest.mark.parametrize("channels", [[0], [2], [3], [1, 2], [0, 1, 2, 3], [5], [4, 5, 6]], ids=str)
def test_a_frozen_channel_is_a_fault_and_learning_resumes(healthy, channels):
    robot, stream, before = healthy
    rows = np.hstack(robot.move(1500))
    rows[:, channels] = rows[0, channels]
    stream.feed(rows[:, :4], rows[:, 4:])
    [fault] = stream.events("fault")
    assert fault["channels"] == [stream.learner.layout.channels[c].name for c in channels]
    assert stream.error(robot) < 1.5 * before
    stream.feed(*robot.move(300))
    assert stream.events("fault_cleared") and not stream.events("drift")
    assert stream.learner.window.rows[-1, 0] == 6799 and stream.error(robot) < 1.5 * before


def test_a_joint_that_is_held_still_is_no_fault_and_hides_no_damage(healthy):
    robot, stream, _ = healthy
    x, y = held(robot, 1500, [2])
    robot.damage = DAMAGES["tool"]
    stream.feed(x[:1200], y[:1200])
    assert not stream.events("fault") and not stream.events("drift")
    stream.feed(x[1200:], robot.head(x[1200:]))
    assert not stream.events("fault") and stream.events("drift")


@pytest.mark.parametrize("jitter", [0, 0.05])
def test_rest_does_not_erase_the_workspace(healthy, jitter):
    robot, stream, before = healthy
    x, y = held(robot, 30_000, [0, 1, 2, 3])
    stream.feed(x + np.random.default_rng(0).normal(0, jitter, x.shape), y)
    stream.learner.retrain()
    stream.settle()
    assert stream.error(robot) < 1.5 * before
    assert not stream.events("fault") and not stream.events("drift")


def test_the_window_keeps_the_workspace_while_work_goes_on_in_a_corner(healthy):
    robot, stream, _ = healthy
    pose = 0.1 * robot.pose(robot.time + np.arange(12_000) / 50) + [35, 0, 0, 20]
    stream.feed(robot.encoders(pose), robot.head(pose), batch=1000)
    numbers = stream.learner.window.rows[:, 0]
    assert len(numbers) <= 4000 and (numbers < 5000).sum() > 2500


def test_new_territory_is_learned_and_the_old_is_kept(healthy):
    robot, stream, before = healthy
    pose = robot.pose(robot.time + np.arange(3000) / 50)
    pose[:, 0] += np.minimum(np.arange(3000), 45)
    stream.feed(robot.encoders(pose[:2500]), robot.head(pose[:2500]))
    assert not stream.events("drift") and not stream.events("fault")
    assert nmse(stream.learner.serving.predict(pose[2500:]), robot.gaze(pose[2500:])) < 0.003
    assert stream.error(robot) < 2 * before


def test_a_robot_that_starts_at_rest_is_learned_once_it_moves(robot):
    stream, (x, y) = Stream(), held(robot, 2000, [0, 1, 2, 3])
    stream.feed(x + np.random.default_rng(0).normal(0, 0.02, x.shape), y, batch=500)
    stream.feed(*robot.move(4000), batch=100)
    assert stream.error(robot) < 0.002


def test_slow_wear_is_caught_and_corrected(healthy):
    robot, stream, _ = healthy
    unmended = stream.learner.serving
    for step in range(100):
        robot.damage = DAMAGES["wear"].scaled((step + 1) / 100)
        stream.feed(*robot.move(100))
    stream.feed(*robot.move(3000))
    x, y = robot.workspace()
    assert stream.events("drift") and not stream.events("fault")
    assert stream.error(robot) < min(0.002, nmse(unmended.predict(x), y) / 20)


def test_damage_is_found_in_a_flood_that_outruns_the_jobs(robot):
    stream = Stream()
    stream.add(*robot.move(3000))
    robot.damage = DAMAGES["tool"]
    stream.add(*robot.move(3000))
    learner = stream.learner
    while learner.busy:
        learner.next_job()
        if learner.pending:
            learner.step()
        elif learner.job:  # a result arrives only once every row has gone by
            learner.finish(jobs.run(learner.job))
    [drift] = stream.events("drift")
    assert abs(drift["onset"] - 3000) < 100 and stream.error(robot) < 0.002


def test_a_result_catches_up_before_it_serves_and_a_drift_drops_it(healthy):
    robot, stream, _ = healthy
    learner = stream.learner
    learner.retrain()
    outcome, old = jobs.run(learner.next_job()), learner.serving.version
    stream.add(*robot.move(200))
    while learner.pending:
        learner.step()
    learner.finish(jobs.dataclasses.replace(outcome, candidate_error=0.0))
    assert learner.serving.version == old and not stream.events("promoted")
    stream.settle()
    assert (learner.serving.version, learner.serving.revision) == (old + 1, 4)

    learner.retrain()
    learner.next_job()
    robot.damage = DAMAGES["tool"]
    stream.add(*robot.move(200))
    while learner.pending:
        learner.step()
    assert learner.job is None and stream.events("job_cancelled")[0]["reason"] == "drift"


def test_a_worse_candidate_is_refused_with_its_figures(healthy):
    _, stream, _ = healthy
    learner, serving = stream.learner, stream.learner.serving
    learner.tuning = jobs.dataclasses.replace(learner.tuning, kernel="linear")
    learner.retrain()
    stream.settle()
    [refusal] = stream.events("refused")
    assert refusal["candidate_error"] > 10 * refusal["serving_error"] > 0
    assert refusal["new"][0]["kernel"] == "linear()" and refusal["old"] == serving.describe()
    assert learner.serving is serving


def test_searches_back_off(healthy):
    robot, stream, _ = healthy
    stream.feed(*robot.move(100_000), batch=5000)
    assert len(stream.events("job_started")) <= 6  # 9 without backing off


def test_online_learning_can_be_switched_off_and_a_model_pinned(healthy, robot):
    offline = Stream(learning={"online": False})
    offline.feed(*robot.move(600), batch=500)
    assert offline.learner.serving.revision == 0

    robot, stream, _ = healthy
    stream.learner.pin(True)
    serving, robot.damage = stream.learner.serving, DAMAGES["tool"]
    stream.feed(*robot.move(500))
    assert stream.learner.serving is serving and len(stream.events("drift")) == 1
    stream.learner.pin(False)
    stream.settle()
    assert stream.error(robot) < 0.02


def test_std_is_calibrated(healthy):
    robot, stream, _ = healthy
    x, y = robot.move(4000)
    answer = stream.learner.serving.answer(x)
    assert 0.9 < (np.abs(answer.y - y) < 1.96 * answer.std).mean() < 0.99


def test_the_detector_dates_a_small_shift():
    errors = np.random.default_rng(0).normal(size=(6000, 2))
    detector = DriftDetector(Habits.of(errors[:2000], 1.0))
    errors[4000:, 1] -= 1.5
    assert detector.observe(np.arange(4000), errors[:4000]) is None
    alarm = detector.observe(np.arange(4000, 6000), errors[4000:])
    assert alarm.columns.tolist() == [1] and abs(alarm.onset - 4000) < 100


def test_streams_at_different_rates_pair_as_well_as_perfect_rows(robot):
    arm_times, head_times = np.arange(12_000) / 100, 0.003 + np.arange(3590) / 30
    head = robot.head(pose := robot.pose(head_times))
    arrivals = [
        (t, (0, 1, 2, 3), t, row)
        for t, row in zip(arm_times, robot.encoders(robot.pose(arm_times)).tolist(), strict=True)
    ]
    arrivals += [
        (t + 0.05, (4, 5, 6), t, row) for t, row in zip(head_times, head.tolist(), strict=True)
    ]
    pairer = Pairer(numbered("c", 7), 4)
    rows = np.array([row for _, *sample in sorted(arrivals) for row in pairer.add(*sample)])
    paired, perfect = Stream(), Stream()
    paired.feed(rows[:, 1:5], rows[:, 5:], batch=500)
    perfect.feed(robot.encoders(pose), head, batch=500)
    assert len(rows) == 3590 and paired.error(robot) < 1.2 * perfect.error(robot)


def test_pairing_wraps_angles_and_counts_what_it_cannot_match():
    pairer = Pairer([Channel("a", 360), Channel("b"), Channel("y")], 2, max_gap=2)
    a, b, y = (functools.partial(pairer.add, (slot,)) for slot in range(3))
    assert y(0, [0]) + a(1, [170]) + b(1, [0]) + a(2, [-170]) + y(1.25, [7]) == []
    assert b(3, [8]) == [[1.25, 175, 1, 7]]
    assert a(2, [0]) + a(1.5, [0]) + a(9, [0]) + b(9, [0]) + y(5, [0]) == []
    assert +pairer.unmatched == {"no_partner": 1, "repeated_stamp": 1, "late": 1, "gap": 1}
    rows = [row for t in (0.1, 0.2, 0.3, 0.4) for add in (a, b, y) for row in add(t, [t])]
    assert pairer.resets == 3 and rows == [[t] * 4 for t in (0.1, 0.2, 0.3, 0.4)]


def test_rows_wait_for_a_stream_that_is_slower_to_show_a_new_clock():
    pairer = Pairer(numbered("c", 2), 1)
    for run, order in enumerate([(0, 1), (1, 0), (1, 0)]):
        rows = [row for slot in order for t in range(100) for row in pairer.add((slot,), t, [run])]
        assert rows == [[t, run, run] for t in range(100)]
    assert not +pairer.unmatched
