"""Drives off, hand-guiding, bad channels and warm-up, with no word from the robot."""

import re

import numpy as np
import pytest

import recordings
import shifts
from arms import Arm
from evokm_node import tune
from evokm_node.features import validity
from evokm_node.learning.changes import Cause, Change, Term
from evokm_node.node.answers import answers, latest
from recordings import nmse
from seeds import seeds, slow
from stories import TROUBLE, commissioned, faults_of, healthy
from streams import Stream

NEWS = (*TROUBLE, "withholding", "withholding_ended")


class Day:
    """A commissioned arm at 100 Hz, whose outputs a test may spoil."""

    def __init__(self, seed=0):
        self.arm, self.stream = commissioned()
        self.arm._rng, self.now = np.random.default_rng(seed), 10.0
        self.probes = self.arm.motion(500)
        self.before = self.stream.learner.serving.predict(self.probes)
        self.stream.told.clear()

    def send(self, x, y):
        self.stream.feed(x, y, self.now + np.arange(len(x)) / 100)
        self.now += len(x) / 100

    def noisy(self, y):
        return y + self.arm._noise * self.arm._rng.standard_normal(y.shape)

    def work(self, seconds):
        self.send(*self.arm.record(100 * seconds))

    def resting(self, seconds):
        return np.tile(self.arm.motion(1) * np.repeat([1, 0, 0], 4), (100 * seconds, 1))

    def told(self):
        return [event["event"] for event in self.stream.events(*NEWS)]

    @property
    def is_unharmed(self):
        return nmse(self.stream.learner.serving.predict(self.probes), self.before) < 1e-4


@pytest.mark.parametrize("noise", [0, 1])
@seeds(7)
def test_drives_that_are_off_are_not_learned(seed, noise):
    day = Day(seed)
    day.send(x := day.resting(20), noise * day.noisy(0 * day.arm.forces(x)))
    assert day.stream.condition() == "drives off" and day.is_unharmed
    assert day.stream.status("dropped")["drives_off"] > 1500 and not day.stream.status("faulty")
    day.work(3)
    assert day.told() == ["withholding", "withholding_ended"]
    assert day.stream.condition() == "healthy" and day.is_unharmed


def test_a_load_that_is_mounted_while_the_drives_are_off_is_weighed():
    day = Day()
    day.send(x := day.resting(5), day.noisy(0 * day.arm.forces(x)))
    day.arm.carry(1.5)
    day.work(5)
    assert day.told().count("drift") == 1
    assert day.stream.status("payload")["mass"] == pytest.approx(1.5, abs=0.1)


@pytest.mark.slow
@seeds(4)
def test_hand_guiding_is_not_learned(seed):
    day = Day(seed)
    x = day.arm.motion(6000)
    day.send(x, day.noisy(day.arm.forces(x * np.repeat([1, 0, 0], 4))))
    assert day.stream.condition() == "contact" and day.is_unharmed
    day.work(3)
    assert day.told() == ["contact"] and day.is_unharmed


def test_a_drivers_zeros_are_a_fault():
    day = Day()
    x, y = day.arm.record(400)
    x[200:220], y[200:220] = 0, 0
    day.send(x, y)
    assert day.told() == ["fault"] and day.stream.events("fault")[0]["reason"] == "zeros"
    assert day.stream.status("dropped")["zeros"] == 20 and day.is_unharmed


@pytest.mark.parametrize("reach", [0.5, 2])
@seeds(5)
def test_noise_on_one_output_is_that_channels_fault_and_nothing_else(seed, reach):
    day, c = Day(seed), seed % 4
    x, y = day.arm.record(1400)
    y[200:1200, c] = y[:, c].mean() + np.ptp(y[:, c]) * day.arm._rng.uniform(-reach, reach, 1000)
    day.send(x, y)
    assert {*day.told()} == {"fault"} and day.is_unharmed
    faults = [fault for fault in faults_of(day.stream) if fault != ("spike", [f"y{c + 1}"])]
    assert faults == [("unrelated", [f"y{c + 1}"])] and day.stream.condition() == "healthy"


def test_noise_on_a_heads_output_is_its_fault_too():
    robot, stream, before = healthy(0)
    x, y = robot.move(600)
    y[100:500, 1] = np.random.default_rng(0).uniform(y[:, 1].min(), y[:, 1].max(), 400)
    stream.feed(x, y)
    assert ("unrelated", ["y2"]) in faults_of(stream) and not stream.events("drift", "contact")
    assert stream.error(robot) < 1.1 * before


@pytest.mark.slow
def test_a_torque_that_has_always_saturated_is_named_and_left_out():
    arm, stream = Arm(1, 3), Stream(9, 3, lag=100)
    (x, y), (other, truth) = arm.record(6000, 50), arm.record(1000, 10)
    y[:, 1] = y[:, 1].clip(None, np.quantile(y[:, 1], 0.75))
    stream.feed(x, y, np.arange(len(x)) / 50)
    assert {(reason, *names) for reason, names in faults_of(stream)} == {("saturated", "y2")}
    assert stream.status("dropped")["saturated"] > 1200
    assert nmse(stream.learner.serving.predict(other), truth) < 2 * nmse(arm.forces(other), truth)


def spoil(kind, x, y):
    """A log with a flaw in 250 of its 1,500 rows."""
    rng = np.random.default_rng(0)
    if kind == "saturated":
        y[:, 1] = y[:, 1].clip(None, np.sort(y[:, 1])[-250])
    elif kind == "drives off":
        x[1250:], y[1250:] = x[1249] * np.repeat([1, 0, 0], 3), rng.normal(0, 0.01, (250, 3))
    else:
        y[500:750, 1] = rng.uniform(y[:, 1].min(), y[:, 1].max(), 250)


@pytest.mark.parametrize("kind", ["saturated", slow("drives off"), slow("mere noise")])
def test_tune_leaves_the_same_rows_out_of_a_log(kind):
    arm = Arm(1, 3)
    (x, y), (other, truth) = arm.record(1500, 25), arm.record(1000, 10)
    spoil(kind, x, y)
    result = tune(x, y, workers=1)
    [count] = re.findall(rf"Left out (\d+) rows in which [^.]*{kind}", result.reason)
    assert int(count) == pytest.approx(250, abs=30)
    assert nmse(result.model.predict(other), truth) < 2 * nmse(arm.forces(other), truth)


def test_a_ceiling_in_any_other_mapping_is_learned():
    x = np.random.default_rng(0).uniform(-1, 1, (400, 2))
    result = tune(x, x.sum(1).clip(None, 0.5), evaluations=8)
    assert "saturated" not in result.reason
    assert result.model.predict([0.8, 0.8]) == pytest.approx(0.5, abs=0.05)


def test_real_arms_have_no_such_rows(data):
    motions = [*map(recordings.ur10e, ("14", "ptp")), *map(recordings.kr300, "ABC")]
    for motion in (*motions, recordings.ur5("No7"), *recordings.baxter()):
        assert not validity.of_torques(motion.y)


def test_a_change_must_be_physically_possible():
    model = commissioned()[1].learner.serving

    def allowed(cause, size):
        change = Change(cause, (0,), size=size, std=0.01)
        return Term(change, model).allows(change)

    assert [allowed(Cause.PAYLOAD, kg) for kg in (-30, -0.1, 3, 2000)] == [False, True, True, False]
    assert [allowed(Cause.FRICTION, size) for size in (-5, -0.2, 5)] == [False, True, True]
    assert [allowed(Cause.OUTPUT_GAIN, size) for size in (-1, -0.5)] == [False, True]


@pytest.mark.slow
@seeds(3)
def test_what_nothing_explains_is_withheld_until_a_search_finds_a_sound_model(seed):
    day = Day(seed)

    def cable(x):  # which pulls at two joints, as no payload or friction does
        return np.outer(np.sin(2 * x[:, 0] + x[:, 2]), [3, 0, 2, 0])

    x, y = day.arm.record(4000)
    y += cable(x)
    day.send(x[:600], y[:600])
    assert day.stream.condition() == "unexplained" and day.is_unharmed
    assert not day.stream.events("drift") and day.stream.status("dropped")["unexplained"]
    day.send(x[600:], y[600:])
    assert [event["cause"] for event in day.stream.events("drift")] == ["unknown"]
    truth = day.arm.forces(day.probes) + cable(day.probes)
    assert nmse(day.stream.learner.serving.predict(day.probes), truth) < nmse(day.before, truth) / 4


@pytest.mark.slow
def test_an_error_that_is_no_function_of_the_motion_never_becomes_a_drift():
    day = Day()
    x, y = day.arm.record(2500)
    waves = np.sin(np.outer(np.arange(2500) / 100, [1.9, 2.9, 3.7, 4.3]))
    day.send(x, y + 25 * day.arm._noise * waves)
    assert day.stream.condition() in ("contact", "unexplained")
    assert not day.stream.events("drift") and day.is_unharmed


@pytest.mark.slow
@seeds(3)
def test_a_warm_up_is_one_slow_change_and_no_wear_once_it_has_come_back(seed):
    day, cold = Day(seed), commissioned()[0]._friction

    def advice():
        status = day.stream.learner.status() | {"version": 1, "classes": {}, "torque_scale": None}
        events = [event | {"t": event["row"]} for event in day.stream.told]
        return " ".join(
            line["text"] for line in answers(status, latest(events))["What should I do?"]
        )

    day.work(20)
    for warmth in np.linspace(0, 0.27, 25):
        day.arm._friction = (1 - warmth) * cold
        day.work(4)
    day.work(10)
    [drift], [wear] = day.stream.events("drift"), day.stream.status("wear")
    assert (drift["cause"], drift["reason"]) == ("friction", "slow change") and wear["size"] < 0
    assert "warm-up" in advice() and "lubrication" not in advice()
    day.arm._friction, day.now = cold, day.now + 3600
    day.work(20)
    [change] = day.stream.status("changes")
    assert change["reversible"] and abs(change["size"]) < abs(wear["size"]) / 3
    assert day.stream.status("drifts") == 1 and not day.stream.status("wear")
    assert "no wear" in advice() and day.is_unharmed


@pytest.mark.slow
@seeds(3)
def test_a_zero_that_creeps_is_one_slow_change(seed):
    robot, stream, _ = healthy(seed)
    x, y = robot.move(10_000)
    y[:, 0] += np.linspace(0, 3.3, len(y)).clip(0, 3)
    stream.feed(x, y)
    [drift], [change] = stream.events("drift"), stream.status("wear")
    assert drift["cause"] == change["cause"] == "output_offset"
    assert change["size"] == pytest.approx(3, rel=0.1)


@pytest.mark.long
def test_a_whole_shift_keeps_the_holding_torque():
    shift = shifts.worked(0)
    assert shift.holding < 0.05 and len(shift.false) <= 1 and not shift.failures
