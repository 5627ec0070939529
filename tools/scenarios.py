"""What the learner must do, on many robots: python tools/scenarios.py [SEEDS] [SCENARIO…]

Each scenario raises AssertionError if it does not hold. The tests run them on five seeds, and this
tool reports the share of fifty. They use no sockets and no clock.
"""

from __future__ import annotations

import copy
import functools
import sys
import traceback
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor

import numpy as np

from evokm_node import Model
from evokm_node.arrays import Array
from evokm_node.learning import jobs
from evokm_node.simulation.robot import DAMAGES, ENCODER_STEP, HEALTHY, NOISE, Robot
from recordings import Motion, nmse
from streams import Stream

SCENARIOS: dict[str, Callable[[int], None]] = {}
TROUBLE = ("drift", "fault", "contact")


def scenario(*cases: object) -> Callable[[Callable[..., None]], None]:
    """Registers a function of the seed, and of each of `cases` if there are any."""

    def register(run: Callable[..., None]) -> None:
        for case in cases:
            SCENARIOS[f"{run.__name__}[{case}]".replace(" ", "")] = lambda seed, case=case: run(
                seed, case
            )
        if not cases:
            SCENARIOS[run.__name__] = run

    return register


@functools.lru_cache(5)
def _healthy(seed: int) -> tuple[Robot, Stream]:
    robot, stream = Robot(seed), Stream()
    stream.feed(*robot.move(5000), batch=500)
    stream.told.clear()
    return robot, stream


def healthy(seed: int) -> tuple[Robot, Stream, float]:
    """A robot that has worked for 5,000 rows, its stream, and the error over the workspace."""
    robot, stream = copy.deepcopy(_healthy(seed))
    return robot, stream, stream.error(robot)


def held(robot: Robot, rows: int, joints: list[int]) -> tuple[Array, Array]:
    pose = robot.pose(robot.time + np.arange(rows) / 50)
    pose[:, joints] = pose[0, joints]
    return robot.encoders(pose), robot.head(pose)


def faults(stream: Stream) -> list[tuple[str, list[str]]]:
    return [(event["reason"], event["channels"]) for event in stream.events("fault")]


# Contexts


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


# Contacts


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


# Faults


@scenario((5, 3600), (5, 10), (1, 3600), (1, 25))
def spikes_are_named_and_not_learned(seed: int, case: tuple[int, float]) -> None:
    (robot, stream, before), (channel, size) = healthy(seed), case
    rows = np.hstack(robot.move(1000))
    rows[50::100, channel] += size * np.sign(
        np.median(rows[:, channel]) - rows[50::100, channel] + 1e-9
    )
    stream.feed(rows[:, :4], rows[:, 4:])
    named = [("spike", [stream.learner.layout.channels[channel].name])]
    assert (
        faults(stream) == named * len(stream.events("fault_cleared")) and len(faults(stream)) >= 8
    )
    assert stream.error(robot) < 1.5 * before and not stream.events("drift", "contact")


@scenario(5, 25)
def a_glitch_is_one_fault(seed: int, length: int) -> None:
    robot, stream, before = healthy(seed)
    x, y = robot.move(300)
    y[140 : 140 + length] = 0
    stream.feed(x, y)
    assert [(e["reason"], e["rows"]) for e in stream.events("fault")] == [("spike", length)]
    assert stream.error(robot) < 1.5 * before and not stream.events("drift", "contact")


@scenario("stuck", "alive")
def an_absurd_reading_is_a_fault_while_it_lasts(seed: int, kind: str) -> None:
    robot, stream, before = healthy(seed)
    x, y = robot.move(400)
    y[:300, 0] = 9999 + y[:300, 0] / 10 * (kind == "alive")
    stream.feed(x[:300], y[:300])
    assert stream.status("state") == "fault" and faults(stream) == [("out_of_range", ["y1"])]
    stream.feed(x[300:], y[300:])
    assert stream.status("state") == "healthy" and len(stream.events("fault_cleared")) == 1
    assert stream.error(robot) < 1.5 * before and stream.status("dropped")["out_of_range"] == 300


@scenario([0], [2], [3], [1, 2], [0, 1, 2, 3], [5], [4, 5, 6], "flicker")
def a_frozen_channel_is_only_a_fault(seed: int, channels: list[int] | str) -> None:
    robot, stream, before = healthy(seed)
    rows, flicker, channels = (
        np.hstack(robot.move(800)),
        channels == "flicker",
        [0] if channels == "flicker" else channels,
    )
    rows[:, channels] = rows[0, channels] + flicker * ENCODER_STEP * np.random.default_rng(
        seed
    ).integers(2, size=(800, 1))
    stream.feed(rows[:, :4], rows[:, 4:])
    assert faults(stream) == [
        ("frozen", [stream.learner.layout.channels[c].name for c in channels])
    ]
    assert stream.status("state") == "fault"
    stream.feed(*robot.move(300))
    assert stream.events("fault_cleared") and not stream.events("drift")
    assert stream.status("state") == "healthy" and stream.error(robot) < 1.5 * before


@scenario()
def spikes_before_the_first_model(seed: int) -> None:
    robot, stream = Robot(seed), Stream()
    x, y = robot.move(3000)
    y[3::100], x[20::300, 2] = 3600, -4000
    stream.feed(x, y, batch=500)
    assert stream.error(robot) < 0.003


@scenario()
def a_switch_glitches(seed: int) -> None:
    stream, x = Stream(2, 1), np.random.default_rng(seed).normal(size=(700, 2))
    y = 1.0 * (x[:, :1] > 0)
    y[400] = 65535
    stream.feed(x, y, batch=100)
    assert faults(stream) == [("spike", ["y1"])] and not stream.events("drift")
    assert stream.learner.serving.outputs.channels[0].labels == (0, 1)


# Health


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


def _failures(seed: int, names: list[str]) -> dict[str, str]:
    failed = {}
    for name in names:
        try:
            SCENARIOS[name](seed)
        except (AssertionError, ValueError, StopIteration) as error:
            failed[name] = f"{seed} (line {traceback.extract_tb(error.__traceback__)[-1].lineno})"
    return failed


if __name__ == "__main__":
    count, *wanted = sys.argv[1:] or ["50"]
    chosen = [name for name in SCENARIOS if name.startswith((*wanted,) or "")]
    with ProcessPoolExecutor() as pool:
        results = list(pool.map(functools.partial(_failures, names=chosen), range(int(count))))
    for name in chosen:
        seeds = [failed[name] for failed in results if name in failed]
        print(f"{name}: {1 - len(seeds) / len(results):.0%}", *seeds)
