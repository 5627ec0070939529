"""The robot is pushed."""

from __future__ import annotations

import copy

import numpy as np

from evokm_node.arrays import Array
from evokm_node.simulation.robot import DAMAGES, NOISE
from recordings import Motion
from stories import healthy, scenario
from streams import Stream


def push(stream: Stream, x: Array, y: Array, t: Array, size: Array, seconds: float) -> None:
    """From the first second on. It must be reported at once, and show to its end."""
    during = (t >= t[0] + 1) & (t < t[0] + 1 + seconds)
    first, stream.residuals = stream.learner.accepted, []
    stream.feed(x, y + during[:, None] * size, t, batch=25)
    contact = next(event for event in stream.events("contact") if event["row"] > first)
    assert 0 <= t[contact["row"] - 1 - first] - t[during][0] <= 0.1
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


@scenario(1.0, 3.0)
def a_push_leaves_no_trace(seed: int, seconds: float) -> None:
    robot, stream, before = healthy(seed)
    t = np.arange(round(50 * (seconds + 2))) / 50
    push(stream, *robot.move(len(t)), t, 20 * NOISE * [1, 0, -1], seconds)
    assert stream.error(robot) < 1.1 * before
    counts = [stream.status(key) for key in ("state", "contexts", "contacts", "drifts")]
    assert counts == (["healthy", 1, 1, 0] if seconds < 2 else ["healthy", 1, 0, 2])


@scenario()
def touches_are_reported_while_pinned(seed: int) -> None:
    robot, stream, _ = healthy(seed)
    stream.learner.pin(True)
    serving, rows = stream.learner.serving, stream.status("rows")
    for start in (0, 5):
        push(stream, *robot.move(250), start + np.arange(250) / 50, 30 * NOISE, 3.0)
    assert stream.learner.serving is serving and stream.status("context") == 1
    assert stream.status("rows") > 0.9 * rows
    robot.damage = DAMAGES["tool"]
    stream.feed(*robot.move(500))
    assert stream.learner.serving is serving
    stream.learner.pin(False)
    stream.settle()
    assert stream.error(robot) < 0.02
