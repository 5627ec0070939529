"""Many contexts and their versions on the disk."""

import copy
import os

import pytest

from evokm_node.files import archive
from evokm_node.learning.learner import Learner
from evokm_node.simulation.robot import Robot
from storing import QUICK, Mapping


def cell(folder, robot, count):
    mapping = Mapping(folder, tuning=QUICK | {"max_centres": 30})  # so that all models are as large
    for number in range(count):
        mapping.enter(f"part {number}").feed(*robot.move(300))
    return mapping


@pytest.mark.slow
def test_a_switch_costs_the_same_among_many_contexts(tmp_path, monkeypatch):
    costs, encode, fsync = [], archive.encode, os.fsync

    def encoding(*arguments):  # all that is written or hashed
        costs[-1][0] += len(data := encode(*arguments))
        return data

    def syncing(descriptor):
        costs[-1][1] += 1
        fsync(descriptor)

    for count in (5, 20):
        mapping = cell(tmp_path / str(count), robot := Robot(0), 3)
        twin = copy.deepcopy(robot)  # so that the switches get the same rows either time
        for number in range(3, count):
            mapping.enter(f"part {number}").feed(*twin.move(300))
        mapping.enter("part 1").enter("part 2")
        mapping.service.history.restore({"history": []})  # which has a limit of its own
        costs.append([0, 0])
        with monkeypatch.context() as patch:
            patch.setattr(archive, "encode", encoding)
            patch.setattr(os, "fsync", syncing)
            for name in ("part 1", "part 2") * 3:
                mapping.enter(name).feed(*robot.move(5))
    assert costs[1][0] < 1.02 * costs[0][0] and costs[1][1] <= costs[0][1]
    mapping.service.command(lambda learner: learner.name("part 7", "renamed"))
    stored = mapping.killed(tmp_path / "again").service.read(Learner.contexts)
    assert stored == mapping.service.read(Learner.contexts) and len(stored) == 20
    assert len([*mapping.store.path.glob("parts/*")]) <= 20 + 3


def test_a_damaged_context_costs_no_other(tmp_path, robot):
    mapping = cell(tmp_path / "m", robot, 3)
    for path in mapping.store.path.glob("parts/*"):
        if archive.decode(path.read_bytes())[0]["name"] == "part 0":
            path.write_bytes(path.read_bytes()[:-1])
    again = mapping.killed(tmp_path / "again")
    assert [own["name"] for own in again.service.read(Learner.contexts)] == ["part 1", "part 2"]
    assert again.events()[-1]["cost"] == "context part 0 is lost"


def test_large_idle_contexts_keep_their_own_parts(tmp_path, monkeypatch, robot):
    monkeypatch.setattr("evokm_node.node.storage.parts.SIZE", 10_000)
    mapping = cell(tmp_path / "m", robot, 3)
    again = mapping.killed(tmp_path / "once").killed(tmp_path / "twice")
    assert again.service.read(Learner.contexts) == mapping.service.read(Learner.contexts)
    assert again.events() == mapping.events()


def test_the_versions_that_the_learner_keeps_outlast_newer_ones(tmp_path, monkeypatch, model):
    kept, mapping = {2}, Mapping(tmp_path)
    monkeypatch.setattr(Learner, "kept_versions", property(lambda _: kept))
    for versions in ([2, 5, 6, 7, 8, 9], [14, 15, 16, 17, 18]):
        for _ in range(9):
            mapping.service.command(lambda learner: learner.adopt(model, "loaded"))
            mapping.store.sync()
        assert mapping.store.versions() == versions
        kept.clear()
