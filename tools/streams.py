"""Drives a Learner in this process, with no sockets. For benchmarks and tests."""

from __future__ import annotations

import os
from pathlib import Path

import numpy as np

from evokm_node.arrays import Array
from evokm_node.learning import jobs
from evokm_node.learning.learner import Event, Learner
from evokm_node.learning.rows import Layout
from evokm_node.learning.settings import Learning
from evokm_node.machines.coding import numbered
from evokm_node.simulation.robot import Robot
from evokm_node.tuning.settings import Tuning


def data(name: str) -> Path:
    if "EVOKM_DATA" not in os.environ:
        raise SystemExit("set EVOKM_DATA to the folder of recordings (docs/results.md)")
    return Path(os.environ["EVOKM_DATA"]) / name


def nmse(predicted: Array, measured: Array) -> float:
    return float((((predicted - measured) ** 2).mean(0) / measured.var(0)).mean())


class Stream:
    """Feeds rows in batches and runs each job as soon as it is due."""

    def __init__(self, inputs: int = 4, outputs: int = 3, **learning: object) -> None:
        layout = Layout(tuple(numbered("x", inputs)), tuple(numbered("y", outputs)))
        self.learner = Learner(layout, Learning(**learning), Tuning(max_centres=300))

    def add(self, x: Array, y: Array) -> None:
        self.learner.add(np.full(len(x), np.nan), np.hstack([x, y]))

    def feed(self, x: Array, y: Array, batch: int = 50) -> None:
        for at in range(0, len(x), batch):
            self.add(x[at : at + batch], y[at : at + batch])
            self.settle()

    def settle(self) -> None:
        while self.learner.busy:
            if job := self.learner.job or self.learner.next_job():
                self.learner.finish(jobs.run(job))
            else:
                self.learner.step()

    def events(self, kind: str) -> list[Event]:
        return [event for event in self.learner.events if event["event"] == kind]

    def error(self, robot: Robot) -> float:
        """nMSE over the robot's whole workspace."""
        x, y = robot.workspace()
        return nmse(self.learner.serving.predict(x), y)


def icub(part: str) -> list[Array]:
    """The inputs and the outputs of the "train" or the "test" file."""
    return np.hsplit(np.loadtxt(data(f"icub/icubdyn_{part}.dat")), [12])


def ur10e_cycles(loaded: bool) -> list[tuple[Array, Array]]:
    """The moving rows as four work cycles at 25 Hz: positions and speeds, and currents."""
    name, first, last = ("14harm50secLoad", 162, 5077) if loaded else ("14harm50sec", 50, 4974)
    path = data(f"ur10e/ur-20_02_19_{name}.csv")
    rows = np.loadtxt(path, delimiter=",", max_rows=last)[first - 1 :]
    return [(rows[offset::4, 1:13], rows[offset::4, 13:19]) for offset in range(4)]
