"""No exception in the learner stops a start, hangs a client or loses a row."""

import dataclasses
import sys

import numpy as np
import pytest

from arms import Arm
from evokm_node.files import archive
from evokm_node.learning.diagnosis.buffer import InnovationBuffer
from evokm_node.learning.diagnosis.noise import ScoredRows
from evokm_node.learning.knowledge import Knowledge
from evokm_node.learning.learner import Learner
from evokm_node.learning.pipeline import SamplePipeline
from evokm_node.learning.readings.stamps import Stamps
from evokm_node.learning.retuning import jobs
from evokm_node.learning.retuning.searches import Searches
from evokm_node.learning.rows import NUMBER
from evokm_node.learning.transitions import Transitions
from evokm_node.learning.versions import Versions
from evokm_node.node.status_text import condition, describe
from evokm_node.simulation.robot import DAMAGES, HEALTHY, NOISE, Robot
from live import feed
from places import SUPPORT
from seeds import seeds
from storing import QUICK, Mapping, X, history
from streams import Stream

POISON = 620  # the number of the row that the learner fails on
STAGES = {  # each function, and where its arguments have the rows
    "reading": (Stamps, "mended", lambda self, rows: rows),
    "scoring": (ScoredRows, "by", lambda model, layout, rows: rows),
    "after the verdict": (InnovationBuffer, "release", lambda self, *_: self.held.rows),
    "learning": (Knowledge, "learn", lambda self, rows: rows),
}


def poison(monkeypatch, stage):
    """The function does its work and then raises, so that it leaves the learner half changed."""
    owner, name, rows_of = STAGES[stage]
    real = getattr(owner, name)

    def failing(*arguments):
        numbers, result = rows_of(*arguments)[:, NUMBER], real(*arguments)
        if POISON in numbers:
            raise IndexError("injected")
        return result

    monkeypatch.setattr(owner, name, failing)


def errors(mapping):
    return [event for event in mapping.events() if event["event"] == "internal_error"]


def assert_set_aside(mapping, x, y):
    """The poisoned row and its neighbours are in a file and counted, and all others are kept."""
    status, [event] = mapping.service.status(), errors(mapping)
    [path] = (mapping.store.path / "set-aside").iterdir()
    aside, kept = np.loadtxt(path, delimiter=","), mapping.service.read(Learner.rows)
    lacking = np.setdiff1d(np.arange(len(x)), kept[:, NUMBER])
    assert POISON in lacking and len(kept) + len(lacking) == status["accepted"] == len(x)
    np.testing.assert_array_equal(aside[:, 1:], np.hstack([x, y])[lacking])
    assert status["dropped"] == {"internal_error": len(aside)} and event["rows"] == len(aside) < 99
    assert status["internal_errors"] == 1 and "IndexError: injected" in describe(event)


@pytest.mark.parametrize("stage", STAGES)
def test_rows_that_the_learner_fails_on_are_set_aside(tmp_path, monkeypatch, robot, stage):
    x, y = robot.move(1000)
    mapping = Mapping(tmp_path / "m").feed(x[:600], y[:600])
    poison(monkeypatch, stage)
    mapping.feed(x[600:700], y[600:700])
    assert condition(mapping.service.status() | {"version": 1}) == "internal error"
    assert_set_aside(mapping.feed(x[700:], y[700:]), x, y)
    assert condition(mapping.service.status() | {"version": 1}) != "internal error"
    assert np.abs(mapping.effects.model.predict(x) - y).mean() < 0.2
    assert_set_aside(mapping.killed(tmp_path / "again").work(), x, y)


@pytest.mark.parametrize("judged", [True, False], ids=["in the replay", "after it"])
def test_rows_that_fail_only_at_a_start_do_not_stop_it(tmp_path, monkeypatch, robot, judged):
    x, y = robot.move(700)
    mapping = Mapping(tmp_path / "m").feed(x[:600], y[:600])
    mapping.service.journal.checkpoint()
    mapping.service.train({"x": x[600:].tolist(), "y": y[600:].tolist()})
    if judged:
        mapping.work(finish=False)
    poison(monkeypatch, "scoring")
    assert_set_aside(again := mapping.killed(tmp_path / "again").work(), x, y)
    assert again.effects.model


def test_a_learner_that_fails_on_every_row_keeps_its_model(tmp_path, monkeypatch, robot):
    mapping = Mapping(tmp_path / "m").feed(*robot.move(600))
    answer = mapping.effects.model.predict(X)
    monkeypatch.setattr(SamplePipeline, "step", lambda self: 1 / 0)
    status = mapping.feed(*robot.move(1500)).service.status()
    assert not status["busy"] and status["dropped"]["internal_error"] >= 1500
    assert len(errors(mapping)) == 1 and len([*mapping.store.path.glob("set-aside/*")]) == 20
    np.testing.assert_array_equal(mapping.effects.model.predict(X), answer)


def test_a_model_of_nan_is_never_served_or_stored(tmp_path, monkeypatch, robot):
    mapping = Mapping(tmp_path / "m").feed(*robot.move(600))
    answer, real = mapping.effects.model.predict(X), Knowledge.learn

    def spoiling(self, *arguments):
        real(self, *arguments)
        [head] = self.model.heads
        machine = head.machine.shifted(head.machine.weights * np.nan)
        head = dataclasses.replace(head, machine=machine)
        self.model = dataclasses.replace(self.model, heads=(head,))

    monkeypatch.setattr(Knowledge, "learn", spoiling)
    for own in (mapping.feed(*robot.move(100)), mapping.killed(tmp_path / "again")):
        np.testing.assert_array_equal(own.effects.model.predict(X), answer)
        assert errors(own) and "damaged" not in str(own.events())


@pytest.mark.parametrize(("owner", "name"), [(Searches, "start"), (Versions, "promote")])
def test_a_search_that_fails_in_the_learner_is_given_up(tmp_path, monkeypatch, robot, owner, name):
    mapping = Mapping(tmp_path / "m")
    with monkeypatch.context() as patch:
        patch.setattr(owner, name, lambda *arguments, **options: 1 / 0)
        status = mapping.feed(*robot.move(200)).service.status()
    assert [status[key] for key in ("busy", "rows", "internal_errors")] == [False, 200, 1]
    assert "job_failed" in str(mapping.events()) and mapping.feed(*robot.move(200)).effects.model


def test_a_failure_after_a_return_leaves_the_other_context_as_it_was(tmp_path, monkeypatch, robot):
    mapping = Mapping(tmp_path / "m").feed(*robot.move(2000))
    robot.damage = DAMAGES["slip"]
    mapping.feed(*robot.move(500))
    robot.damage, real = HEALTHY, Knowledge.enter

    def spoiling(self, *arguments):
        real(self, *arguments)
        self.model = dataclasses.replace(self.model, noise=self.model.noise * np.nan)

    with monkeypatch.context() as patch:
        patch.setattr(Knowledge, "enter", spoiling)
        mapping.feed(*robot.move(100))
    again = mapping.killed(tmp_path / "again").feed(*robot.move(150))
    assert errors(again) and "damaged" not in str(again.events())
    assert again.service.status()["context"] == 1


def test_a_switch_that_fails_is_cancelled_and_costs_no_row(tmp_path, monkeypatch, robot):
    mapping = Mapping(tmp_path / "m", rate=50).feed(*robot.move(600))
    assert mapping.service.enter("full", 40.0)["pending"]
    monkeypatch.setattr(Transitions, "named", lambda *arguments: 1 / 0)
    status = mapping.feed(*robot.move(1500)).service.status()
    [event] = errors(mapping)
    assert "the switch to full is cancelled" in event["reason"] and not status["pending_contexts"]
    assert "internal_error" not in status["dropped"]


def test_what_was_under_way_is_brought_to_its_end(tmp_path, monkeypatch, robot):
    mapping = Mapping(tmp_path / "m").feed(*robot.move(2000))
    x, y = robot.move(50)
    assert mapping.feed(x, y + 30 * NOISE).service.status()["state"] == "contact"
    with monkeypatch.context() as patch:
        patch.setattr(SamplePipeline, "step", lambda self: 1 / 0)
        mapping.feed(*robot.move(10))
    assert [e["event"] for e in mapping.events()[-2:]] == ["contact_ended", "internal_error"]

    mapping.service.command(Learner.retrain)
    outcome = dataclasses.replace(jobs.run(mapping.work(finish=False).effects.job), comparison=None)
    mapping.service.finish(outcome)
    monkeypatch.setattr(Knowledge, "learn", lambda *arguments: 1 / 0)
    version = mapping.feed(*robot.move(50)).effects.model.version
    assert [e["version"] for e in mapping.events() if e["event"] == "promoted"][-1] == version
    assert mapping.service.journal.versions()[-1] == version


def test_a_checkpoint_that_does_not_load_gives_way_to_the_one_before(tmp_path, robot):
    mapping = Mapping(tmp_path / "m").feed(*robot.move(600))
    mapping.service.journal.checkpoint()
    mapping.feed(*robot.move(30))
    data = (path := mapping.store.segments()[-1]).read_bytes()
    checkpoint, end = archive.decode(data, own=True)
    checkpoint["learner"]["noise"]["slow"] -= 1e9  # no covariance any more
    path.write_bytes(archive.encode(checkpoint) + data[end:])
    again = mapping.killed(tmp_path / "again").work()
    [damage] = (event for event in again.events() if event["event"] == "damaged")
    assert "LinAlgError" in damage["reason"] and damage["lost_rows"] == 0
    assert len(again.service.read(Learner.rows)) == 630 and again.effects.model


def test_a_node_answers_and_settles_while_its_learner_fails(nodes, robot):
    node = nodes({"tuning": QUICK}).start((sys.executable, str(SUPPORT / "faulty_learner.py")))
    status = feed(client := node.client(), *robot.move(700), batch=100)
    assert status["condition"] == "internal error" and "injected" in status["internal_error"]
    assert client.predict(X).version and "internal_error" in str(history(client))
    assert "internal error" in node.cli("status", check=False).stdout
    node.kill()
    assert node.start().client().settle()["accepted"] == 700


# These once raised. A `Stream` contains no exception, so each has to be mended at its cause.


@seeds(4)
def test_ten_seconds_of_noise_on_an_output_raise_nothing(seed):
    stream, (x, y) = Stream(tuning=QUICK | {"max_centres": 60}), Robot(seed).move(2000)
    y[1500:, 1] = np.random.default_rng(seed).uniform(y[:, 1].min(), y[:, 1].max(), 500)
    stream.feed(x, y, np.arange(2000) / 50, batch=25)
    assert stream.status("dropped") and np.isfinite(stream.learner.serving.predict(X)).all()


@pytest.mark.slow
def test_minutes_of_zero_torques_at_rest_raise_nothing():
    arm, stream = Arm(0, 3), Stream(9, 3)
    x, y = (own[::4] for own in arm.record(6000))
    x = np.vstack([x, np.tile(x[-1] * np.repeat([1, 0, 0], 3), (3500, 1))])
    stream.feed(x, np.pad(y, ((0, 3500), (0, 0))), np.arange(5000) / 25, batch=250)
    assert sum(stream.status("dropped").values()) > 3000
