"""The robot changes, and changes back."""

from __future__ import annotations

import numpy as np

from evokm_node.learning import jobs
from evokm_node.simulation.robot import DAMAGES, HEALTHY, Robot
from recordings import nmse
from stories import healthy, scenario
from streams import Stream


@scenario()
def a_tool_is_remembered(seed: int) -> None:
    robot, stream, left = Robot(seed), Stream(), {}
    for visit in range(6):
        robot.damage = DAMAGES["tool"] if visit % 2 else HEALTHY
        stream.feed(*robot.move(50))
        assert visit < 2 or stream.error(robot) < 2 * left[visit % 2]
        stream.feed(*robot.move(1950))
        left[visit % 2] = stream.error(robot)
    assert [stream.status(key) for key in ("contexts", "drifts", "faults")] == [2, 5, 0]
    assert len(stream.events("recalled")) == 4
    for verdict in stream.events("promoted"):
        assert (verdict["candidate_error"] or 0) <= (verdict["serving_error"] or 0) and verdict[
            "rule"
        ]


@scenario("slip", "tool")
def damage_is_repaired(seed: int, damage: str) -> None:
    robot, stream, before = healthy(seed)
    robot.damage = DAMAGES[damage]
    caused = stream.error(robot) - before
    stream.feed(*robot.move(200))
    [drift] = stream.events("drift")
    assert abs(drift["onset"] - 5000) < 10 and min(drift["outputs"].values()) > 2
    stream.feed(*robot.move(400))
    assert stream.error(robot) - before < 0.1 * caused
    stream.feed(*robot.move(3400), batch=200)
    assert stream.error(robot) < 0.002 and stream.status("drifts") == 1


@scenario(-0.2, 0.2)
def one_output_shifts(seed: int, shift: float) -> None:
    robot, stream, _ = healthy(seed)
    x, y = robot.move(250)
    stream.feed(x, y + np.array([0, 0, shift]))
    assert [list(event["outputs"]) for event in stream.events("drift")] == [["y3"]]


@scenario(84, 160)
def a_young_mapping_changes(seed: int, rows: int) -> None:
    """Postures in random order, as a calibration takes them."""
    robot, stream = Robot(seed), Stream()
    x = np.random.default_rng(seed).permutation(robot.workspace()[0])
    stream.feed(x[:rows], robot.head(x[:rows]), batch=10)
    x = x[rows : rows + 600]
    stream.feed(x, robot.head(x)[:, [1, 0, 2]] * [1, 1, -1], batch=10)
    assert stream.status("drifts") == 1


@scenario()
def damage_in_new_territory_is_found_later(seed: int) -> None:
    robot, stream = Robot(seed), Stream()
    stream.feed(*robot.move(120))
    x, y = robot.move(2500)
    stream.feed(x, y + np.array([0, 0, 1.0]), batch=250)
    x, y = robot.workspace()
    assert stream.events("drift") and nmse(stream.learner.serving.predict(x) - [0, 0, 1], y) < 0.01


@scenario()
def slow_wear_is_corrected(seed: int) -> None:
    robot, stream, _ = healthy(seed)
    for step in range(50):
        robot.damage = DAMAGES["wear"].scaled((step + 1) / 50)
        stream.feed(*robot.move(100))
    stream.feed(*robot.move(4000), batch=200)
    assert stream.events("drift") and not stream.events("fault") and stream.error(robot) < 0.002


@scenario()
def a_flood_outruns_the_jobs(seed: int) -> None:
    robot, stream = Robot(seed), Stream()
    for robot.damage in (HEALTHY, DAMAGES["tool"]):
        stream.add(*robot.move(3000))
    while (learner := stream.learner).busy:
        learner.next_job()
        if learner.pending:
            learner.step()
        elif learner.job:  # a result arrives only once every row has gone by
            learner.finish(jobs.run(learner.job))
    [drift] = stream.events("drift")
    assert abs(drift["onset"] - 3000) < 300 and stream.error(robot) < 0.005


@scenario()
def the_robot_names_its_contexts(seed: int) -> None:
    robot, stream, before = healthy(seed)
    learner = stream.learner
    learner.name(1, "empty")
    learner.enter("full")
    robot.damage = DAMAGES["tool"]
    stream.feed(*robot.move(1500), batch=250)
    full, robot.damage = stream.error(robot), HEALTHY
    learner.enter("empty")
    assert stream.error(robot) < 1.1 * before and full < 0.005
    assert [context["name"] for context in learner.contexts()] == ["empty", "full"]
    learner.forget("full")
    assert [stream.status(key) for key in ("context", "contexts", "drifts", "contacts")] == [
        1,
        1,
        0,
        0,
    ]
