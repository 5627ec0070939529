"""Its sensors fail."""

from __future__ import annotations

import numpy as np

from evokm_node.simulation.robot import ENCODER_STEP, Robot
from stories import faults_of, healthy, scenario
from streams import Stream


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
        faults_of(stream) == named * len(stream.events("fault_cleared"))
        and len(faults_of(stream)) >= 8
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
    assert stream.status("state") == "fault" and faults_of(stream) == [("out_of_range", ["y1"])]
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
    assert faults_of(stream) == [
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
    assert faults_of(stream) == [("spike", ["y1"])] and not stream.events("drift")
    assert stream.learner.serving.outputs.channels[0].labels == (0, 1)
