"""The robot is pushed."""

import numpy as np
import pytest

from evokm_node.simulation.robot import DAMAGES, NOISE
from seeds import seeds
from stories import healthy, push


@seeds(2)
@pytest.mark.parametrize("seconds", [1.0, 3.0])
def test_a_push_leaves_no_trace(seed, seconds):
    robot, stream, before = healthy(seed)
    t = np.arange(round(50 * (seconds + 2))) / 50
    push(stream, *robot.move(len(t)), t, 20 * NOISE * [1, 0, -1], seconds)
    assert stream.error(robot) < 1.1 * before
    counts = [stream.status(key) for key in ("state", "contexts", "contacts", "drifts")]
    assert counts == (["healthy", 1, 1, 0] if seconds < 2 else ["healthy", 1, 0, 2])


@seeds(2)
def test_touches_are_reported_while_pinned(seed):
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
