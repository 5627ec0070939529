"""Nothing is wrong, however odd it looks."""

from __future__ import annotations

import copy

import numpy as np

from evokm_node import Model
from evokm_node.simulation.robot import DAMAGES, NOISE, Robot
from recordings import nmse
from stories import TROUBLE, healthy, held, scenario
from streams import Stream


@scenario(25, 1000)
def health_raises_nothing(seed: int, rate: int, rows: int = 20_000) -> None:
    robot, stream, inside = Robot(seed), Stream(), []
    for at in range(0, rows, 100):
        t = (at + np.arange(100)) / rate
        x, y = robot.encoders(pose := robot.pose(t)), robot.head(pose)
        if at > rows / 2:
            answer = stream.learner.serving.answer(x)
            inside.append(np.abs(answer.y - y) < 1.96 * answer.std)
        stream.feed(x, y, t, batch=100)
    assert not stream.events(*TROUBLE) and (rows / rate < 60 or 0.92 < np.mean(inside) < 0.98)


@scenario()
def a_held_joint_is_no_fault_and_hides_no_damage(seed: int) -> None:
    robot, stream, _ = healthy(seed)
    x, y = held(robot, 1500, [2])
    stream.feed(x[:1200], y[:1200])
    assert not stream.events(*TROUBLE)
    robot.damage = DAMAGES["tool"]
    stream.feed(x[1200:], robot.head(x[1200:]))
    assert not stream.events("fault") and stream.events("drift")


@scenario()
def a_grid_scan_is_learned(seed: int) -> None:
    axes = np.meshgrid([-0.5, 0.2], np.linspace(-1, 1, 8), np.linspace(-1, 1, 10), indexing="ij")
    x = np.stack(axes, -1).reshape(-1, 3) + np.random.default_rng(seed).normal(0, 1e-3, (160, 3))
    stream = Stream(3, 1)
    stream.feed(x, np.sin(x @ [[0.4], [0.8], [0.3]]), batch=10)
    assert not stream.events(*TROUBLE) and stream.status("rows") == 160


@scenario(0, 0.05)
def rest_erases_nothing(seed: int, jitter: float) -> None:
    robot, stream, before = healthy(seed)
    x, y = held(robot, 10_000, [0, 1, 2, 3])
    stream.feed(x + np.random.default_rng(seed).normal(0, jitter, x.shape), y)
    stream.learner.retrain()
    stream.settle()
    assert stream.error(robot) < 1.5 * before and not stream.events(*TROUBLE)


@scenario()
def a_robot_boots_and_stands_still(seed: int) -> None:
    errors = []
    for rows in (3000, 0):
        robot, stream = Robot(seed), Stream()
        pose = robot.pose(np.zeros(3000)) + np.random.default_rng(seed).normal(0, 1e-3, (3000, 4))
        stream.feed(pose[:rows], robot.head(pose)[:rows], batch=250)
        stream.feed(*robot.move(1500))
        errors.append(stream.error(robot))
        assert not stream.events(*TROUBLE) and stream.status("rows") < 1600
    assert errors[0] < max(3 * errors[1], 0.01)


@scenario()
def outputs_flicker_between_two_values_at_rest(seed: int) -> None:
    robot, stream, rng = Robot(seed), Stream(), np.random.default_rng(seed)
    pose = robot.pose(np.zeros(160))
    stream.feed(pose, robot.gaze(pose).round(1) + 0.1 * rng.integers(2, size=(160, 3)), batch=20)
    x, y = robot.move(1500)
    stream.feed(x, y.round(1), batch=20)
    assert len(stream.events("job_started")) < 16 and stream.error(robot) < 0.03


@scenario()
def batching_and_units_change_no_verdict(seed: int) -> None:
    robot, stream, _ = healthy(seed)
    x, y = np.hsplit(
        np.vstack([np.hstack(p) for p in (robot.move(300), held(robot, 300, [0, 1, 2, 3]))]), [4]
    )
    y[100:150] += 30 * NOISE
    y[220, 1] += 20
    stories = []
    for batch, unit in ((1, 1), (50, 1), (600, np.pi / 180)):
        own = Stream()
        own.learner.adopt(in_units(stream.learner.serving, unit), "test")
        own.feed(*(unit * rows for rows in (x, y)), batch=batch)
        told = [(e["event"], e["row"]) for e in own.events(*TROUBLE, "contact_ended")]
        stories.append((told, own.status("dropped")))
    assert stories[0] == stories[1] == stories[2] and stories[0][1].keys() == {
        "at_rest",
        "contact",
        "spike",
    }


def in_units(model: Model, unit: float) -> Model:
    model = copy.deepcopy(model)
    for coding in (model.inputs, model.outputs):
        coding.mean, coding.scale = unit * coding.mean, unit * coding.scale
    return model


@scenario()
def new_territory_is_learned_and_the_old_kept(seed: int) -> None:
    robot, stream, _ = healthy(seed)
    pose = robot.pose(robot.time + np.arange(3000) / 50)
    pose[:, 0] += np.minimum(np.arange(3000), 45)
    stream.feed(robot.encoders(pose[:2500]), robot.head(pose[:2500]), batch=100)
    assert not stream.events(*TROUBLE) and stream.error(robot) < 0.002
    assert nmse(stream.learner.serving.predict(pose[2500:]), robot.gaze(pose[2500:])) < 0.01
