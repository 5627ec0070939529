"""What the learner's tests share. They use no sockets and no clock."""

from __future__ import annotations

import copy

import numpy as np
import pinocchio as pin

from arms import Arm
from evokm_node import tune
from evokm_node.arrays import Array
from evokm_node.simulation.robot import NOISE, Robot
from recordings import Motion
from streams import Stream
from warm_ups import once

TROUBLE = ("drift", "fault", "contact")


@once
def _healthy(seed: int) -> tuple[Robot, Stream]:
    robot, stream = Robot(seed), Stream()
    stream.feed(*robot.move(5000), batch=500)
    stream.told.clear()
    return robot, stream


def healthy(seed: int) -> tuple[Robot, Stream, float]:
    """A robot that has worked for 5,000 rows, its stream, and the error over the workspace.

    Tests compare later errors with that one. Below a tenth of the readings' noise its ratios
    say nothing, so it is at least that.
    """
    robot, stream = _healthy(seed)
    noise = np.mean(NOISE**2 / robot.workspace()[1].var(0))
    return robot, stream, max(stream.error(robot), noise / 10)


@once
def commissioned():
    arm = Arm(0, 4)
    stream, (x, y) = Stream(12, 4), arm.record(500)
    stream.learner.adopt(tune(*arm.record(4000), workers=1).model, "test")
    stream.feed(x, y, np.arange(500) / 100)
    return arm, stream


class Cell:
    """A commissioned arm with no URDF, in one long motion."""

    def __init__(self):
        self.arm, self.stream = commissioned()
        self.x, y = self.arm.record(3000)
        self.noise, self.row = y - self.arm.forces(self.x), 0

    def jacobian(self, q):
        pin.computeJointJacobians(self.arm.model, self.arm._data, q)
        return pin.getJointJacobian(self.arm.model, self.arm._data, 4, pin.LOCAL_WORLD_ALIGNED)

    def felt(self, q, force):
        own = self.jacobian(q).T * np.repeat([1, 0.1], 3)
        return (np.linalg.pinv(own, 0.02) @ own[:, :3] @ force)[:3]

    def work(self, seconds, force=None):
        """With a steady force on the hand, in the base's frame. Returns the served error."""
        own = slice(self.row, self.row + round(100 * seconds))
        y = self.arm.forces(x := self.x[own])
        for row, q in enumerate(x[:, :4] if force else ()):
            y[row] -= self.jacobian(q)[:3].T @ force
        self.stream.feed(x, y + self.noise[own], 10 + np.arange(own.start, own.stop) / 100)
        self.row = own.stop
        return np.abs(self.stream.learner.serving.predict(x) - self.arm.forces(x)).max()


def held(robot: Robot, rows: int, joints: list[int]) -> tuple[Array, Array]:
    pose = robot.pose(robot.time + np.arange(rows) / 50)
    pose[:, joints] = pose[0, joints]
    return robot.encoders(pose), robot.head(pose)


def faults_of(stream: Stream) -> list[tuple[str, list[str]]]:
    return [(event["reason"], event["channels"]) for event in stream.events("fault")]


def push(stream: Stream, x: Array, y: Array, t: Array, size: Array, seconds: float) -> None:
    """From the first second on. It must be reported at once, and show to its end."""
    during = (t >= t[0] + 1) & (t < t[0] + 1 + seconds)
    first, stream.residuals = stream.learner.accepted, []
    stream.feed(x, y + during[:, None] * size, t, batch=25)
    rows = [event["row"] for event in stream.events("contact") if event["row"] > first]
    assert rows and 0 <= t[rows[0] - 1 - first] - t[during][0] <= 0.1
    if seconds < 2:
        shown = np.array([r["data"] for r in stream.residuals if r["t"] in t[during]])
        assert (shown[-10:].mean(0)[size != 0] / size[size != 0] >= 0.8).all()


def pushes_on_a_real_arm(stream: Stream, motion: Motion, seed: int) -> None:
    """Three, each on one or two joints and 20 times the size of the model's errors there."""
    rng, stream.told = np.random.default_rng(seed), []
    model, first = stream.learner.serving, int(rng.integers(100, len(motion.t) - 900))
    noise = (model.predict(model.features(motion.x, motion.t)) - motion.y)[motion.judged].std(0)
    twin = copy.deepcopy(stream)
    for own in (motion[at : at + 200] for at in range(first, first + 600, 200)):
        size = np.bincount(rng.integers(len(noise), size=2), minlength=len(noise)) > 0
        push(stream, own.x, own.y, own.t, 20 * noise * size * rng.choice([-1, 1]), 1.0)
        twin.feed(own.x, own.y, own.t)
    assert stream.status("contacts") == twin.status("contacts") + 3 and not stream.events("drift")
    assert motion.error(stream.learner.serving) < 1.1 * motion.error(twin.learner.serving)
