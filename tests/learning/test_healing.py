"""A wrong verdict does not last, because the model is derived from the archive."""

import numpy as np
import pytest

from arms import Arm
from evokm_node import tune
from evokm_node.learning.archive import Label
from evokm_node.simulation.robot import DAMAGES, HEALTHY, NOISE, Robot
from recordings import nmse
from seeds import long, seeds, slow
from stories import TROUBLE, Cell, healthy
from streams import Stream


def mislabel(stream, label):
    """As if these rows had been judged good, and learned."""
    knowledge = stream.learner.knowledge
    bad = knowledge.rows().labels == label
    knowledge.archive.relabel(knowledge.current.number, bad, Label.GOOD)
    knowledge.learn(knowledge.rows().rows[bad])
    stream.learner.versions.serve()


@pytest.mark.slow
def test_a_push_on_an_arm_that_is_relabelled_as_good_is_rejected_again():
    cell = Cell()
    stream, (x, y) = cell.stream, cell.arm.record(1000)
    before = nmse(stream.learner.serving.predict(x), y)
    cell.work(6, (20, -20, 10))
    cell.work(1)
    mislabel(stream, Label.CONTACT)
    assert nmse(stream.learner.serving.predict(x), y) > 10 * before
    cell.work(23)
    assert nmse(stream.learner.serving.predict(x), y) < 1.1 * before
    assert stream.status("dropped")["outlier"] > 500 and not stream.status("changes")


@seeds(3)
def test_bumps_of_a_head_that_are_relabelled_as_good_are_rejected_again(seed):
    robot, stream, before = healthy(seed)
    for _ in range(4):
        x, y = robot.move(150)
        stream.feed(x, y + 60 * NOISE * (np.arange(150) < 75)[:, None])
    mislabel(stream, Label.CONTACT)
    assert stream.error(robot) > 10 * before
    stream.feed(*robot.move(1500))
    assert stream.error(robot) < 1.2 * before and not stream.status("changes")


@pytest.mark.parametrize("seed", [slow(0), *map(long, range(1, 12))])
def test_a_steady_push_on_a_moving_arm_stays_a_contact(seed):
    cell, rng = Cell(), np.random.default_rng(seed)
    x, y = cell.arm.record(1000)
    before, way = nmse(cell.stream.learner.serving.predict(x), y), rng.normal(size=3)
    cell.work(1 + seed)
    cell.work(6, (*way * rng.uniform(25, 41) / np.linalg.norm(way),))
    cell.work(2)
    assert [event["event"] for event in cell.stream.events(*TROUBLE)] == ["contact"]
    assert nmse(cell.stream.learner.serving.predict(x), y) < 1.1 * before


@pytest.mark.slow
@seeds(3)
def test_a_model_of_few_rows_is_no_burden(seed, known_to_fail):
    robot, (loaded, blank) = Robot(seed), (Stream(), Stream())
    loaded.learner.adopt(tune(*robot.move(100), workers=1).model, "test")
    x, y = robot.move(3000)
    for stream in (loaded, blank):
        stream.feed(x, y)
    assert loaded.error(robot) < 2 * blank.error(robot)
    known_to_fail("its nMSE is 1.4 times as high, though both are far below the noise", seed == 2)
    assert loaded.error(robot) < 1.2 * blank.error(robot)


@pytest.mark.slow
@seeds(4)
def test_a_young_body_that_takes_a_load_is_right_or_says_that_it_is_not(seed):
    arm, stream = Arm(seed, 4), Stream(12, 4, lag=200)
    for second, rows in ((0, 800), (8, 1000)):
        stream.feed(*arm.record(rows), second + np.arange(rows) / 100)
        arm.carry(2)
    x, y = arm.record(1000)
    answer = stream.learner.serving.answer(x)
    trusted = ~answer.novel & (stream.condition() == "healthy")
    assert np.mean(trusted[:, None] * (answer.y - y) ** 2 / y.var(0)) < 0.01


@pytest.mark.parametrize("early", [0.1, slow(0.3), long(0.6)])
def test_a_load_that_is_announced_just_before_its_pick_is_served(early, known_to_fail):
    cell, learner = (cell := Cell()), cell.stream.learner
    learner.name(1, "empty")
    learner.enter("full", mass=2.0)
    cell.work(early)
    cell.arm.carry(2)
    cell.work(2)
    assert cell.work(2) < 0.3 and cell.stream.status("state") in ("healthy", "adapting")
    known_to_fail("the rows before the pick stay in the load's estimate", early == 0.6)
    assert cell.stream.status("payload")["mass"] == pytest.approx(2, abs=0.1)


@pytest.mark.slow
@seeds(3)
def test_a_tool_that_comes_off_during_a_fault_heals(seed):
    robot, stream, before = healthy(seed)
    robot.damage = DAMAGES["tool"]
    stream.feed(*robot.move(600))
    x, y = robot.move(200)
    stream.feed(x, y + 1e5)
    robot.damage = HEALTHY
    stream.feed(*robot.move(500))
    assert stream.error(robot) < 1.2 * before and stream.status("context") == 1


@seeds(2)
def test_a_cause_is_revised_once_the_robot_moves(seed, known_to_fail):
    """At rest, a gain looks just like an offset."""
    robot, stream, before = healthy(seed)
    pose, gain = robot.pose(np.full(800, robot.time)), [1, 1.3, 1]
    stream.feed(robot.encoders(pose), robot.head(pose) * gain)
    x, y = robot.move(750)
    stream.feed(x, y * gain)
    [drift], revision = stream.events("drift"), stream.events("revised")[-1]
    [change], (x, y) = stream.status("changes"), robot.workspace()
    assert (change["cause"], change["channel"]) == ("output_gain", "y2")
    assert change["size"] == pytest.approx(0.3, rel=0.05)
    assert nmse(stream.learner.serving.predict(x), y * gain) < 1.2 * before
    known_to_fail(
        "the resting encoders pass for frozen, so the drift comes only in motion", seed == 1
    )
    assert (revision["revises"], revision["onset"]) == ("drift", drift["onset"])
    assert (revision["cause"], revision["size"]) == ("output_gain", pytest.approx(0.3, rel=0.05))


@pytest.mark.slow
def test_a_grid_scan_without_noise_is_learned():
    robot, stream = Robot(0), Stream()
    corners = np.quantile(robot.workspace()[0], [0.05, 0.95], axis=0)
    grid = np.stack(np.meshgrid(*np.linspace(*corners, 7).T, indexing="ij"), -1).reshape(-1, 4)
    stream.feed(grid, robot.gaze(grid))
    assert stream.status("rows") > 0.99 * len(grid)
