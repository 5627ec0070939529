"""Rows, changes, commands, restarts and disk faults in any order. EVOKM_STORIES makes it longer."""

import contextlib
import errno
import os
import shutil
import tempfile
from pathlib import Path
from unittest import mock

import numpy as np
import pytest
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, rule

from evokm_node import EvokmError, PortError
from evokm_node.learning.learner import Learner
from evokm_node.learning.retuning import jobs
from evokm_node.learning.rows import NUMBER
from evokm_node.node.config import MappingConfig
from evokm_node.node.service import MappingService
from evokm_node.node.storage.store import Store
from evokm_node.simulation.robot import DAMAGES, HEALTHY, Robot

TUNING = {"kernel": "rbf(gamma=0.1)", "evaluations": 0, "max_centres": 60}
CONFIG = MappingConfig(inputs=4, outputs=3, tuning=TUNING, learning={"window": 10**5, "hold": 1})
COMMANDS = {
    "retrain": Learner.retrain,
    "cancel": Learner.cancel,
    "pause": lambda learner: learner.pause(True),
    "resume": lambda learner: learner.pause(False),
    "pin": lambda learner: learner.pin(True),
    "unpin": lambda learner: learner.pin(False),
    "empty": lambda learner: learner.enter("empty"),
    "full": lambda learner: learner.enter("full"),
    "reset": Learner.reset,
}


class Life(RuleBasedStateMachine):
    @initialize(seed=st.integers(0, 9))
    def start(self, seed):
        self.folder, self.robot = Path(tempfile.mkdtemp()), Robot(seed)
        self.acknowledged = self.seq = self.newest = 0
        self.wiped = None  # rows that were neither kept nor dropped, as of the last reset
        self.served, self.fault = {}, contextlib.ExitStack()
        self.open()
        self.rows(400, "clean")
        self.settle()

    def teardown(self):
        if hasattr(self, "folder"):
            self.settle()
            self.accounts()
            self.store.close()
            shutil.rmtree(self.folder)

    def open(self):
        self.store = Store(self.folder)
        self.service = MappingService("m", CONFIG, self.store)
        self.act()

    def act(self):
        self.effects = self.service.effects(retry_storage=True)
        if model := self.effects.model:
            assert model.version >= self.newest, "the version went back"
            own = [machine | {"centres": None} for machine in model.describe()]  # those may grow
            assert self.served.setdefault(model.version, own) == own, "a number went to two models"
            self.newest = model.version

    @rule(
        count=st.sampled_from([1, 30, 400]), kind=st.sampled_from(["clean"] * 3 + ["wild", "push"])
    )
    def rows(self, count, kind):
        x, y = self.robot.move(count)
        y[count // 2 :][:20, 0] += {"clean": 0, "wild": 9999, "push": 15}[kind]
        self.seq += 1
        message = {"x": x.tolist(), "y": y.tolist(), "client": "arm", "seq": self.seq}
        with contextlib.suppress(PortError):
            self.acknowledged += self.service.train(message)[0]["accepted"]
            assert self.service.train(message)[0]["duplicate"]
        self.act()

    @rule(damage=st.sampled_from([HEALTHY, DAMAGES["tool"], DAMAGES["slip"]]))
    def change(self, damage):
        self.robot.damage = damage
        self.rows(300, "clean")

    @rule(steps=st.integers(1, 12))
    def work(self, steps):
        for _ in range(steps):
            self.service.step()
            self.act()

    @rule()
    def finish(self):
        if self.effects.job:
            self.service.finish(jobs.run(self.effects.job))
            self.act()

    @rule(name=st.sampled_from([*COMMANDS]))
    def command(self, name):
        self.drain()
        with contextlib.suppress(EvokmError, PortError):
            self.service.command(COMMANDS[name])
            if name == "reset":
                self.wiped = self.service.read(self.unaccounted)
        self.act()

    @rule()
    def rollback(self):
        self.drain()
        with contextlib.suppress(PortError):
            self.service.rollback()
        self.act()

    @rule(clean=st.booleans())
    def restart(self, clean):
        if clean:
            self.service.close()
        self.store.sync()
        self.store.close()
        self.open()

    @rule(call=st.sampled_from(["write", "fsync", "replace"]))
    def break_disk(self, call):
        error = OSError(errno.ENOSPC, "No space left")
        self.fault.enter_context(mock.patch.object(os, call, side_effect=error))

    @rule()
    def mend_disk(self):
        self.fault.close()
        self.act()

    def drain(self):
        while self.service.pending:
            self.work(1)

    @rule()
    def settle(self):
        self.mend_disk()
        for _ in range(20):
            self.drain()
            self.finish()
        assert not self.service.busy, "it does not come to rest"

    @staticmethod
    def unaccounted(learner):
        memory = learner.memory()
        archive = memory.knowledge.archive
        kept = [*(archive.of(number).measured for number in [*archive.parts]), *memory.unjudged]
        numbers = np.concatenate(
            [rows[:, NUMBER] for rows in (*kept, memory.screen.rows, *memory.inbox)]
        )
        assert len(set(numbers)) == len(numbers), "a row is kept twice"
        return learner.accepted - len(numbers) - sum(learner.status()["dropped"].values())

    @invariant()
    def accounts(self):
        assert self.service.status()["accepted"] == self.acknowledged
        assert self.service.read(self.unaccounted) == (self.wiped or 0)


def test_a_search_that_waited_for_the_disk_starts_once_that_is_back():
    (life := Life()).start(0)
    life.service.command(Learner.retrain)
    life.break_disk("write")
    life.rows(1, "clean")
    assert not life.effects.job
    life.mend_disk()
    assert life.effects.job
    life.teardown()


TestLife = pytest.mark.slow(Life.TestCase)
TestLife.settings = settings(
    settings.default, max_examples=int(os.environ.get("EVOKM_STORIES", 15)), stateful_step_count=30
)
