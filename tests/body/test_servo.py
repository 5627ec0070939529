"""Arms on position servos, and a known weight. docs/servo.md runs the whole story."""

import numpy as np
import pytest

import servo as measuring
from evokm_node import EvokmError, Model
from evokm_node.features import servo
from evokm_node.machines.units import rescaled
from evokm_node.node import config
from evokm_node.simulation.servo_arm import ServoArm
from live import evokm
from stories import Cell, commissioned, healthy
from streams import Stream


@pytest.fixture(scope="module")
def log(tmp_path_factory):
    positions, goals, t, _ = ServoArm().work(30)
    path = tmp_path_factory.mktemp("servo") / "log.csv"
    names = ["t", *(f"{kind}{k}" for kind in ("pos", "goal") for k in range(1, 6))]
    rows = np.column_stack([t, positions, goals])
    np.savetxt(path, rows, delimiter=",", header=",".join(names), comments="")
    return path


def test_init_tells_goals_from_positions_that_follow_a_command(log):
    def written(inputs, outputs):
        text = evokm("init", log, "--inputs", inputs, "--outputs", outputs).stdout
        return config.parse(text).mappings["main"]

    mapping = written("pos*", "goal*")
    assert mapping.servo and len(mapping.layout.inputs) == 15
    assert not written("goal*", "pos*").servo


@pytest.mark.slow
def test_tune_learns_the_goal_less_the_position(log, tmp_path):
    flags = "--inputs", "pos*", "--outputs", "goal*", "--servo", "--save", tmp_path / "m.evokm"
    evokm("tune", log, *flags)
    arm = ServoArm()
    assert arm.work(20, Model.load(tmp_path / "m.evokm").predict)[3] < arm.work(20)[3] / 5


def test_exported_rows_have_the_goals_again():
    positions, goals, t, _ = ServoArm().work(1)
    stream = Stream(5, 5, servo=True, learning={"min_rows": 500})
    stream.feed(positions, goals, t)
    learner = stream.learner
    assert np.array_equal(learner.rows()[:, 7:], goals - positions)
    assert learner.layout.table(learner.rows(), learner.labels)["y"] == goals.tolist()


@pytest.mark.long
def test_coarse_encoders_raise_no_fault_where_the_user_subtracts(known_to_fail):
    arm, stream = ServoArm(1), Stream(5, 5, **servo.settings(5))
    positions, goals, t, _ = arm.work(400)
    stream.feed(positions, goals - positions, t, batch=6)
    assert not stream.events("fault") and not stream.status("changes")
    false = len(stream.events("drift"))
    arm.hold(0.2)
    positions, goals, t, _ = arm.work(20)
    stream.feed(positions, goals - positions, t, batch=6)
    assert [event["cause"] for event in stream.events("drift")[false:]] == ["payload"]
    known_to_fail("a weightless load is reported once, and revised nine seconds later")
    assert not false


@pytest.mark.long
@pytest.mark.parametrize("seed", range(2))
def test_a_servo_arm_arrives_and_weighs(seed):
    found = measuring.measure(seed)
    assert found["compensated"] < found["plain"] / 10 and not found["faults"]
    assert found["grams"] == pytest.approx(100, rel=0.15)


def test_other_kilograms_leave_the_answers_as_they_are(tmp_path):
    arm, stream = commissioned()
    model, x = stream.learner.serving, arm.motion(50)
    rescaled(model, 3.0).save(tmp_path / "heavy.evokm")
    heavy = Model.load(tmp_path / "heavy.evokm")
    np.testing.assert_allclose(heavy.answer(x)[:2], model.answer(x)[:2], atol=1e-6)
    np.testing.assert_allclose(heavy.terms(x[0]).gravity, model.terms(x[0]).gravity, atol=1e-4)
    np.testing.assert_allclose(heavy.mechanics.numbers, 3 * model.mechanics.numbers, atol=1e-4)


def test_one_known_weight_sets_the_torque_scale():
    cell, learner = (cell := Cell()), cell.stream.learner
    with pytest.raises(EvokmError, match="holds no load"):
        learner.calibrate(1.0)
    with pytest.raises(EvokmError, match="needs a model with a body"):
        healthy(0)[1].learner.calibrate(1.0)
    cell.arm.carry(2)
    cell.work(6)
    assert learner.calibrate(1.0) == pytest.approx([0.5] * 4, rel=0.05)  # as if a unit were 0.5 N·m
    cell.arm.carry(1)
    cell.work(6)
    assert cell.stream.status("payload")["mass"] == pytest.approx(0.5, abs=0.03)
    learner.retrain()
    assert learner.next_job().tuning.torque_scale == pytest.approx([0.5] * 4, rel=0.05)
