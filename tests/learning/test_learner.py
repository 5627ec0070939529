"""The learner, with no sockets and no clock."""

import dataclasses

import numpy as np
import pytest

from evokm_node.files import archive
from evokm_node.learning.events import Reason
from evokm_node.learning.retuning import jobs
from evokm_node.learning.retuning.comparison import Comparison
from evokm_node.learning.retuning.schedule import Schedule
from evokm_node.node.storage import schema
from evokm_node.simulation.robot import DAMAGES, NOISE, Robot
from seeds import seeds
from stories import healthy
from streams import Stream


@pytest.mark.slow
def test_the_window_keeps_the_workspace_while_work_goes_on_in_a_corner():
    robot, stream, _ = healthy(0)
    pose = 0.1 * robot.pose(robot.time + np.arange(12_000) / 50) + [35, 0, 0, 20]
    stream.feed(robot.encoders(pose), robot.head(pose), batch=1000)
    numbers = stream.learner.rows()[:, 0]
    assert len(numbers) <= 4000 and (numbers < 5000).mean() > 0.6


def test_a_search_outlives_a_drift_and_its_result_knows_the_rows_since():
    robot, stream, _ = healthy(0)
    learner = stream.learner
    learner.retrain()
    outcome, robot.damage = jobs.run(job := learner.next_job()), DAMAGES["slip"]
    stream.add(*robot.move(300))
    while learner.pending:
        learner.step()
    assert learner.job is job and stream.events("drift")
    old, before = learner.serving.version, stream.error(robot)
    learner.finish(dataclasses.replace(outcome, comparison=Comparison(0.0, 1.0)))
    assert learner.serving.version == old + 1 and stream.error(robot) < 1.5 * before


def test_a_worse_search_is_refused_with_its_rule():
    learner = (stream := healthy(0)[1]).learner
    learner.retrain()
    version, outcome = learner.serving.version, jobs.run(learner.next_job())
    learner.finish(dataclasses.replace(outcome, comparison=Comparison(1.01, 1.0)))
    [refusal] = stream.events("refused")
    assert "no better" in refusal["rule"] and learner.serving.version == version
    assert refusal["old"] == learner.serving.describe()


@pytest.mark.parametrize("reason", [Reason.MORE_ROWS, Reason.NEW_TERRITORY])
def test_searches_come_more_seldom_while_they_gain_nothing(reason):
    def wait(*gains):
        """The rows until the next search is due, after searches that gained or did not."""
        schedule = Schedule(rows=10_000, last_search=10_000)
        for gained in gains:
            schedule.finished(reason, gained)
        while not schedule.due(window=4000, min_rows=60):
            schedule.rows += 50
            schedule.novel += 50 * (reason is Reason.NEW_TERRITORY)
        return schedule.rows - 10_000

    assert wait() == wait(True) == wait(False, False, True) < wait(False) < wait(False, False)
    assert wait(*[False] * 10) == wait(*[False] * 20)  # they never stop


@pytest.mark.long
@seeds(3)
def test_a_learner_that_backs_off_searches_less(monkeypatch, seed, known_to_fail):
    def searches():
        tuning = {"kernel": "rbf(gamma=0.02)", "evaluations": 0, "max_centres": 60}  # no gain
        stream = Stream(tuning=tuning, learning={"window": 500})
        stream.feed(*Robot(seed).move(6000), batch=250)
        return len(stream.events("job_started"))

    backing_off = searches()
    monkeypatch.setattr("evokm_node.learning.retuning.schedule.MAX_BACK_OFF", 1)
    known_to_fail("new centres win now and then, and each win ends the back-off", seed == 1)
    assert backing_off < 0.75 * searches()


def test_online_learning_can_be_switched_off(robot):
    offline = Stream(learning={"online": False})
    offline.feed(*robot.move(600), batch=500)
    assert offline.learner.serving.revision == 0


def test_a_label_that_comes_during_a_search_costs_one_more():
    stream, x = (
        Stream(1, 1, tuning={"task": "classification"}),
        np.random.default_rng(0).normal(size=(90, 1)),
    )
    stream.add(x[:60], 1.0 * (x[:60] > 0))
    while not (job := stream.learner.next_job()):
        stream.learner.step()
    stream.add(x[60:], np.digitize(x[60:], [0, 1]))
    stream.learner.step()
    stream.learner.finish(jobs.run(job))
    stream.settle()
    assert stream.status("retunes") == 2 and stream.learner.serving.outputs.channels[0].labels == (
        0,
        1,
        2,
    )


def restarted(stream, **mapping):
    record = archive.decode(archive.encode(schema.from_memory(stream.learner.memory())))[0]
    other = Stream(**mapping)
    other.learner.restore(schema.to_memory(record, other.learner.layout))
    return other


@pytest.mark.parametrize("offset", [30 * NOISE, 9999], ids=["contact", "far"])
def test_rows_that_are_held_back_survive_a_restart(offset):
    robot, stream, _ = healthy(0)
    x, y = robot.move(20)
    stream.feed(x, y + offset)
    other = restarted(stream)
    other.settle()
    assert other.learner.rows()[-20:, 0].tolist() == [*range(5000, 5020)]
    other.feed(*robot.move(100))
    assert not np.isin(other.learner.rows()[:, 0], range(5000, 5020)).any()
    assert other.status("state") == "healthy" and other.learner.rows()[-1, 0] == 5119


def test_contexts_survive_a_restart():
    robot, stream, before = healthy(0)
    healthy_damage, robot.damage = robot.damage, DAMAGES["tool"]
    stream.feed(*robot.move(500), batch=250)
    other = restarted(stream)
    assert other.learner.contexts() == stream.learner.contexts()
    assert other.learner.serving.version == stream.learner.serving.version
    robot.damage = healthy_damage
    other.feed(*robot.move(50))
    assert other.events("recalled") and other.error(robot) < 1.2 * before


def test_a_lower_min_rows_takes_effect_after_a_restart(robot):
    stream = Stream(learning={"min_rows": 3000})
    stream.feed(*robot.move(100))
    other = restarted(stream)
    other.settle()
    assert stream.learner.serving is None and other.learner.serving.version == 1


def test_reset_lifts_neither_a_pause_nor_a_pin():
    robot, stream, _ = healthy(0)
    stream.learner.pause(True)
    stream.learner.pin(True)
    stream.learner.reset()
    assert [stream.status(key) for key in ("paused", "pinned", "rows")] == [True, True, 0]
    stream.feed(*robot.move(2000))
    assert stream.status("pinned") and stream.condition() != "healthy"
    stream.learner.pin(False)
    stream.settle()
    assert not stream.status("pinned") and stream.error(robot) < 0.01
