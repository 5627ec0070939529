"""Its sensors fail."""

import numpy as np
import pytest

from arms import Arm
from evokm_node import PortError
from evokm_node.simulation.robot import ENCODER_STEP, Robot
from seeds import seeds
from stories import faults_of, healthy
from streams import Stream


@seeds(2)
@pytest.mark.parametrize("case", [(5, 3600), (5, 10), (1, 3600), (1, 25)])
def test_spikes_are_named_and_not_learned(seed, case):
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


@seeds(2)
@pytest.mark.parametrize("length", [5, 25])
def test_a_glitch_is_one_fault(seed, length):
    robot, stream, before = healthy(seed)
    x, y = robot.move(300)
    y[140 : 140 + length] = 0
    stream.feed(x, y)
    assert faults_of(stream) == [("frozen", ["y1", "y2", "y3"])]  # since they repeat one reading
    assert sum(stream.status("dropped").values()) == length
    assert stream.error(robot) < 1.5 * before and not stream.events("drift", "contact")


@seeds(2)
@pytest.mark.parametrize("kind", ["stuck", "alive"])
def test_an_absurd_reading_is_a_fault_while_it_lasts(seed, kind):
    robot, stream, before = healthy(seed)
    x, y = robot.move(400)
    y[:300, 0] = 9999 + y[:300, 0] / 10 * (kind == "alive")
    stream.feed(x[:300], y[:300])
    assert stream.status("state") == "fault" and faults_of(stream) == [("out_of_range", ["y1"])]
    stream.feed(x[300:], y[300:])
    assert stream.status("state") == "healthy" and len(stream.events("fault_cleared")) == 1
    assert stream.error(robot) < 1.5 * before and stream.status("dropped")["out_of_range"] == 300


@seeds(2)
@pytest.mark.parametrize(
    "channels", [[0], [2], [3], [1, 2], [0, 1, 2, 3], [5], [4, 5, 6], "flicker"]
)
def test_a_frozen_channel_is_only_a_fault(seed, channels):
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
    names = [stream.learner.layout.channels[c].name for c in channels]
    [(reason, named)] = faults_of(stream)
    assert reason == "frozen" and named and {*named} <= {*names}
    assert stream.status("state") == "fault"
    stream.feed(*robot.move(300))
    assert stream.events("fault_cleared") and not stream.events("drift")
    assert stream.status("state") == "healthy" and stream.error(robot) < 1.5 * before
    assert named == names


def test_an_output_that_falls_silent_is_a_fault_where_no_error_raises_an_alarm():
    (robot, tuned, _), stream = healthy(0), Stream(learning={"tolerance": 1000})
    stream.learner.adopt(tuned.learner.serving, "test")
    x, y = robot.move(200)
    y[60:110, 0] = y[60, 0]
    stream.feed(x, y)
    assert faults_of(stream) == [("frozen", ["y1"])] and stream.events("fault_cleared")
    assert not np.isin(stream.learner.rows()[:, 0], range(61, 110)).any()


@pytest.mark.slow
@seeds(2)
def test_spikes_before_the_first_model(seed):
    robot, stream = Robot(seed), Stream()
    x, y = robot.move(3000)
    y[3::100], x[20::300, 2] = 3600, -4000
    stream.feed(x, y, batch=500)
    assert stream.error(robot) < 0.003


@seeds(2)
def test_a_switch_glitches(seed):
    stream, x = Stream(2, 1), np.random.default_rng(seed).normal(size=(700, 2))
    y = 1.0 * (x[:, :1] > 0)
    y[400] = 65535
    stream.feed(x, y, batch=100)
    assert faults_of(stream) == [("spike", ["y1"])] and not stream.events("drift")
    assert stream.learner.serving.outputs.channels[0].labels == (0, 1)


@seeds(2)
@pytest.mark.parametrize("channel", [1, 5], ids=["input", "output"])
@pytest.mark.parametrize(("low", "high"), [(-1e6, 1e6), (0, 65535)])
@pytest.mark.parametrize("share", [1, 0.5], ids=["always", "on and off"])
def test_a_noisy_cable_is_a_fault_and_teaches_nothing(seed, channel, low, high, share):
    (robot, stream, before), rng = healthy(seed), np.random.default_rng(seed)
    rows, name = np.hstack(robot.move(900)), stream.learner.layout.channels[channel].name
    bad = np.flatnonzero(rng.random(600) < share)
    rows[bad, channel], rows[800, channel] = rng.uniform(low, high, len(bad)), 9999
    for at in range(0, 900, 10):
        stream.feed(*np.hsplit(rows[at : at + 10], [4]))
        assert not 40 <= at < 590 or stream.status("state") == "fault"
    assert {own for _, names in faults_of(stream) for own in names} == {name}
    assert faults_of(stream)[-1] == ("spike", [name])  # so the range has not grown
    assert not np.isin(stream.learner.rows()[:, 0], 5000 + np.append(bad, 800)).any()
    assert stream.status("state") == "healthy" and not stream.events("drift", "contact")
    assert stream.error(robot) < 1.5 * before


@pytest.mark.slow
@seeds(3)
@pytest.mark.parametrize("unit", [180 / np.pi, np.pi / 180, 1000])
def test_inputs_in_another_unit_are_a_fault_for_as_long_as_they_last(seed, unit):
    arm, stream = Arm(seed, 3), Stream(9, 3, tuning={"evaluations": 0, "kernel": "linear"})
    x, y = arm.record(2000)
    x[1500:1650] *= unit
    for at in range(0, 2000, 10):
        stream.feed(x[at : at + 10], y[at : at + 10], np.arange(at, at + 10) / 100)
        assert not 1530 <= at < 1650 or stream.status("state") == "fault"
    learned = stream.learner.rows()[:, 0]
    assert stream.status("state") != "fault" and not ((learned >= 1500) & (learned < 1650)).any()
    assert 150 <= stream.status("dropped")["out_of_range"] < 175


@seeds(3)
def test_an_output_takes_another_unit_as_it_sets_off_from_zero(seed):
    t, stream = np.arange(900) / 50, Stream(1, 1, learning={"min_rows": 1000})
    x = np.sin(np.pi * t / 2)[:, None]
    y = x**2 + np.random.default_rng(seed).normal(0, 0.002, x.shape)
    y[600:750] *= 1000
    stream.feed(x, y, t)
    assert faults_of(stream) == [("out_of_range", ["y1"])]
    assert len(rows := stream.learner.rows()) > 700 and np.abs(rows[:, -1]).max() < 5


def test_two_broken_channels_are_each_named_and_cleared_on_their_own():
    robot, stream, _ = healthy(0)
    x, y = robot.move(700)
    y[100:400, 0], x[250:550, 2] = 9999, -65535
    faulty = []
    for at in range(0, 700, 50):
        stream.feed(x[at : at + 50], y[at : at + 50])
        faulty.append(stream.status("faulty").get("out_of_range", []))
    assert faulty == [[]] * 2 + [["y1"]] * 3 + [["x3", "y1"]] * 3 + [["x3"]] * 3 + [[]] * 3
    told = [(e["event"], *e["channels"]) for e in stream.events("fault", "fault_cleared")]
    assert told == [
        ("fault", "y1"),
        ("fault", "x3"),
        ("fault_cleared", "y1"),
        ("fault_cleared", "x3"),
    ]


def test_a_model_from_elsewhere_judges_even_the_first_readings(model, robot):
    (stream := Stream()).learner.adopt(model, "test")
    x, y = robot.move(400)
    stream.feed(x * np.where(np.arange(400) < 200, 1000, 1)[:, None], y)
    assert stream.learner.rows()[0, 0] == 200 and stream.status("state") == "healthy"


@pytest.mark.slow
def test_a_channel_with_limits_may_read_anything_within_them(robot):
    stream = Stream(4, [{"name": "y1", "limits": [-1e5, 1e5]}, "y2", "y3"])
    x, y = robot.move(400)
    y[200:, 0] += 9e4
    stream.feed(x, y)
    assert not stream.events("fault")


def test_nan_is_a_fault_of_its_channel_on_every_port(nodes, robot):
    node = nodes().start()
    client, (x, y) = node.client(), robot.move(300)
    y[200:, 1] = np.nan
    assert client.train(x, y)["reasons"] == {"not_finite": 100}
    assert [client.status()[key] for key in ("state", "faults")] == ["fault", 1]
    with pytest.raises(PortError, match="NaN"):
        client.train([np.nan, 0, 0, 0], y[0])
    with pytest.raises(PortError, match="inf"):
        node.port("reaching/target:i").request({"t": 0, "data": [0, 0, np.inf]})
    client.train(*robot.move(100))
    events = [e for e in client.command("history")["events"] if e.get("reason") == "not_finite"]
    for kind in ("fault", "fault_cleared"):
        assert [e["channels"] for e in events if e["event"] == kind] == [["y2"], ["x1"], ["y3"]]
    assert client.status()["state"] != "fault"
