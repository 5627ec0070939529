"""The `context` command: its stamp, a switch that waits for its rows, and its mass."""

import time

import numpy as np
import pytest

from evokm_node import EvokmError, PortError, tune
from evokm_node.learning.learner import Learner
from evokm_node.learning.rows import TIME
from evokm_node.simulation.robot import DAMAGES, NOISE
from stories import Cell, commissioned
from storing import QUICK, Mapping

EPOCH = 1.7e9


class Stamped(Mapping):
    def follow(self, robot, rows, push=0):
        t, (x, y) = EPOCH + robot.time + np.arange(rows) / 50, robot.move(rows)
        self.service.train({"x": x.tolist(), "y": (y + push).tolist(), "t": t.tolist()})
        return self.work()

    def stamps(self):
        known = self.service.read(Learner.memory).knowledge
        rows = {own.name: known.archive.of(own.number).measured for own in known.contexts}
        rows[known.current.name] = self.service.read(Learner.rows)
        return {name: own[:, TIME] - EPOCH for name, own in rows.items()}


@pytest.fixture
def mapping(tmp_path, robot, model):
    """It has had 20 s of rows in the context `empty`."""
    mapping = Stamped(tmp_path / "m", tuning={"evaluations": 0})
    mapping.service.command(lambda learner: learner.adopt(model, "test"))
    mapping.service.command(lambda learner: learner.name(1, "empty"))
    return mapping.follow(robot, 1000)


@pytest.mark.parametrize(
    "t",
    [EPOCH + 3600, 1000 * EPOCH, EPOCH + 90, EPOCH - 1, 20.0],
    ids=["hour", "ms", "70s", "early", "uptime"],
)
def test_a_stamp_on_another_clock_is_refused_with_both_clocks(mapping, tmp_path, t):
    for own in (mapping, mapping.killed(tmp_path / "again").work()):
        before = own.service.status()
        with pytest.raises(EvokmError, match=f"t is {t:.3f}.* stamped {EPOCH + 19.98:.3f}"):
            own.service.enter("full", t)
        assert own.service.status() == before


def test_a_stamp_from_before_the_serving_context_is_refused(mapping, robot):
    mapping.service.enter("full", EPOCH + 15)
    with pytest.raises(EvokmError, match=f"began only at {EPOCH + 15:.3f}"):
        mapping.follow(robot, 100).service.enter("empty", EPOCH + 14)
    assert mapping.service.enter("full", EPOCH + 15)["context"] == 2  # as after a lost reply


def test_the_rows_clock_goes_on_while_no_rows_come(mapping, tmp_path, monkeypatch):
    later = time.time() + 8 * 3600
    monkeypatch.setattr(time, "time", lambda: later)
    again = mapping.killed(tmp_path / "again")
    assert again.service.enter("full", EPOCH + 20 + 8 * 3600) == {"context": 2, "pending": False}
    assert again.work().service.status()["context_name"] == "full"


def test_a_pending_switch_lets_rows_be_judged_and_survives_a_kill(mapping, tmp_path, robot):
    assert mapping.service.enter("full", EPOCH + 50) == {"context": 2, "pending": True}
    mapping.service.enter("empty", EPOCH + 54)
    mapping.follow(robot, 100).follow(robot, 50, push=30 * NOISE).follow(robot, 100)
    status = (mapping := mapping.killed(tmp_path / "again")).service.status()
    assert (status["context_name"], status["contacts"]) == ("empty", 1)
    assert [own["t"] - EPOCH for own in status["pending_contexts"]] == [50, 54]
    mapping.follow(robot, 1250)
    robot.damage = DAMAGES["slip"]
    assert mapping.follow(robot, 150).service.status()["context"] == 2
    stamps = mapping.stamps()
    assert 49.9 < stamps["empty"].max() < 50 <= stamps["full"].min()
    assert not ((stamps["empty"] >= 22) & (stamps["empty"] < 23)).any()
    status = mapping.follow(robot, 60).service.status()
    assert status["context_name"] == "empty" and not status["pending_contexts"]


def test_a_later_word_takes_the_place_of_a_pending_switch(mapping, robot):
    mapping.service.enter("full", EPOCH + 50)
    mapping.service.enter("spare")
    assert mapping.follow(robot, 10).service.status()["context_name"] == "spare"
    assert not mapping.service.status()["pending_contexts"]


def test_a_clock_that_starts_again_brings_a_pending_switch_on(mapping, robot):
    mapping.service.enter("full", EPOCH + 50)
    x, y = robot.move(20)
    mapping.service.train({"x": x.tolist(), "y": y.tolist(), "t": [n / 50 for n in range(20)]})
    assert mapping.work().service.status()["context_name"] == "full"


def test_one_wrong_stamp_is_no_restarted_clock(mapping, robot):
    mapping.service.enter("full", EPOCH + 50)
    x, y = robot.move(1)
    mapping.service.train({"x": x.tolist(), "y": y.tolist(), "t": [0.0]})
    assert mapping.work().follow(robot, 10).service.status()["pending_contexts"]
    with pytest.raises(EvokmError, match="began only at"):
        mapping.service.enter("spare", 20.0)


def test_pending_switches_come_in_order_though_no_rows_do(mapping, monkeypatch):
    for name, seconds in (("a", 10), ("b", 20), ("c", 30)):
        mapping.service.enter(name, EPOCH + 20 + seconds)
    now = time.time()
    monkeypatch.setattr(time, "time", lambda: now + 11)
    mapping.service.tick()
    assert mapping.work().service.status()["context_name"] == "a"
    monkeypatch.setattr(time, "time", lambda: now + 26)
    assert mapping.service.enter("empty", EPOCH + 45) == {"context": 1, "pending": False}
    assert [*mapping.stamps()] == ["a", "b", "empty"]


def test_a_pending_switch_follows_a_rename_and_goes_with_its_context(mapping, robot):
    mapping.service.enter("full")
    mapping.service.enter("empty", EPOCH + 50)
    mapping.service.command(lambda learner: learner.name("empty", "bare"))
    assert mapping.service.status()["pending_contexts"] == [{"name": "bare", "t": EPOCH + 50}]
    mapping.service.command(lambda learner: learner.forget("bare"))
    assert not mapping.service.status()["pending_contexts"]


def test_rows_that_are_late_for_a_switch_are_judged_by_their_own_context(mapping, tmp_path, robot):
    assert not mapping.service.enter("full", EPOCH + 20.4)["pending"]
    mapping = mapping.killed(tmp_path / "again")
    mapping.follow(robot, 10).follow(robot, 10, push=10 * NOISE).follow(robot, 20)
    stamps = mapping.stamps()
    assert 20.1 < stamps["empty"].max() < 20.2 and stamps["full"].min() > 20.39
    assert mapping.service.status()["dropped"]["doubtful"] >= 10


def test_a_stamp_needs_rows_that_have_stamps(nodes, robot):
    client = nodes({"tuning": QUICK}).start().client()
    client.train(*robot.move(100))
    with pytest.raises(PortError, match="the rows have no stamps") as refusal:
        client.context("full", t=2.0)
    assert refusal.value.code == "bad_request" and client.status()["context_name"] is None


@pytest.mark.parametrize(
    ("mass", "cause"),
    [(2000, "could hold"), (1e99, "could hold"), (-50, "less than none"), (-5, "less than none")],
)
def test_a_mass_that_no_such_arm_could_have_is_refused(mass, cause):
    learner = commissioned()[1].learner
    learner.name(1, "empty")
    for name in ("full", "empty"):
        with pytest.raises(EvokmError, match=cause):
            learner.enter(name, mass=mass)
    assert [own["payload"]["mass"] for own in learner.contexts()] == [0]
    assert [learner.enter("heavy", mass=8), learner.enter("bare", mass=-0.5)] == [2, 3]


def test_a_known_name_takes_another_mass():
    cell, learner = (cell := Cell()), cell.stream.learner
    learner.name(1, "empty")
    for name, mass in (("full", 1), ("empty", 0), ("full", 3), ("full", 2), ("empty", 0)):
        cell.arm.carry(mass)
        learner.enter(name, mass=mass)
        assert cell.stream.status("payload")["mass"] == pytest.approx(mass)
        assert cell.work(3) < 0.3
    assert not cell.stream.events("drift", "contact") and cell.stream.status("contexts") == 2


def test_a_centre_is_given_only_along_the_serving_body_s_axes():
    cell = Cell()
    cell.arm.carry(2)
    cell.work(2)
    assert any((weighed := cell.stream.status("payload"))["centre"])
    other = tune(*cell.arm.record(300), workers=1, kernel="chain", evaluations=0).model
    cell.stream.learner.adopt(other, "another geometry")
    payload = cell.stream.status("payload")
    assert payload["geometry"] != weighed["geometry"] and payload["centre"] == [0, 0, 0]


def test_the_reply_says_why_a_known_name_keeps_its_model(tmp_path):
    arm, stream = commissioned()
    mapping = Mapping(tmp_path, inputs=12, outputs=4)
    mapping.service.command(lambda learner: learner.adopt(stream.learner.serving, "test"))
    assert "notice" not in mapping.service.enter("full", mass=2.0)
    arm.carry(2.1)
    mapping.feed(*arm.record(200), finish=False)
    notice = mapping.service.enter("full", mass=2.0)["notice"]
    assert float(notice.split()[-4]) == pytest.approx(2.1, abs=0.05) and "weighed" in notice
