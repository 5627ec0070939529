"""The robot changes, and changes back."""

import numpy as np
import pytest

from evokm_node import EvokmError, PortError
from evokm_node.learning.naming import NAMED
from evokm_node.learning.retuning import jobs
from evokm_node.simulation.robot import DAMAGES, HEALTHY, Robot
from live import feed
from recordings import nmse
from seeds import seeds
from stories import healthy
from streams import Stream


@seeds(2)
@pytest.mark.parametrize("damage", ["slip", "tool"])
def test_damage_is_repaired(seed, damage):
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


@seeds(2)
@pytest.mark.parametrize("shift", [-0.2, 0.2])
def test_one_output_shifts(seed, shift):
    robot, stream, _ = healthy(seed)
    x, y = robot.move(250)
    stream.feed(x, y + np.array([0, 0, shift]))
    assert [list(event["outputs"]) for event in stream.events("drift")] == [["y3"]]


@pytest.mark.slow
@seeds(2)
@pytest.mark.parametrize("rows", [84, 160])
def test_a_young_mapping_changes(seed, rows, known_to_fail):
    """Postures in random order, as a calibration takes them."""
    robot, stream = Robot(seed), Stream()
    x = np.random.default_rng(seed).permutation(robot.workspace()[0])
    stream.feed(x[:rows], robot.head(x[:rows]), batch=10)
    x = x[rows : rows + 600]
    stream.feed(x, robot.head(x)[:, [1, 0, 2]] * [1, 1, -1], batch=10)
    known_to_fail("five noisy poses in a row pass for an offset before the change", seed == 1)
    assert len(stream.events("drift")) - len(stream.events("revised")) == 1
    assert len(stream.status("changes")) == 1


@pytest.mark.slow
@seeds(2)
def test_damage_in_new_territory_is_learned(seed):
    robot, stream = Robot(seed), Stream()
    stream.feed(*robot.move(120))
    x, y = robot.move(2500)
    stream.feed(x, y + np.array([0, 0, 1.0]), batch=250)
    x, y = robot.workspace()
    assert nmse(stream.learner.serving.predict(x) - [0, 0, 1], y) < 0.01


@seeds(2)
def test_a_flood_outruns_the_jobs(seed):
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
    assert abs(drift["onset"] - 3000) < 300 and stream.error(robot) < 0.01


@seeds(2)
def test_the_robot_names_its_contexts(seed):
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


def test_named_contexts_stay_until_they_are_forgotten():
    robot, stream, before = healthy(0)
    learner, robot.damage = stream.learner, DAMAGES["tool"]
    learner.name(1, "commissioned")
    for part in range(NAMED - 1):
        learner.enter(f"part {part}")
        if part == 0:  # the others start from its model
            stream.feed(*robot.move(1000), batch=250)
    with pytest.raises(EvokmError, match=f"{NAMED} contexts"):
        learner.enter("one more")
    assert stream.status("contexts") == NAMED and not stream.events("context_forgotten")
    robot.damage = HEALTHY
    learner.enter("commissioned")
    assert stream.status("context") == 1 and stream.error(robot) < 1.5 * before
    learner.forget("part 0")
    learner.enter("one more")


@pytest.mark.slow
def test_a_rollback_stays_within_its_context(nodes, robot):
    client = nodes().start().client()
    feed(client, *robot.move(1500))
    client.command("rename", name="empty")
    for _ in range(4):  # more versions than one context keeps
        client.command("context", name="full")
        robot.damage = DAMAGES["tool"]
        full = feed(client, *robot.move(300))["version"]
        client.command("context", name="empty")
    robot.damage = HEALTHY
    with pytest.raises(PortError, match="of context full"):
        client.command("rollback", version=full)
    listed = client.command("versions")
    owners = {own["version"]: own["context"] for own in listed["promotions"]}
    assert owners[full] == 2 and owners[listed["previous"]] == 1
    client.command("rollback")
    x, y = robot.workspace()
    assert nmse(np.array(client.predict(x).y), y) < 0.01
