"""Derived inputs, delays and clocks: in files, in the library and in a node."""

import json

import numpy as np
import pytest

from evokm_node import EvokmError, Model, tune
from evokm_node.features import signals
from evokm_node.features.pipeline import Pipeline
from evokm_node.features.stream import LiveStream, TrainingStream
from evokm_node.node import config
from evokm_node.simulation.robot import Robot
from evokm_ports import PortError
from live import evokm, until
from seeds import seeds
from streams import Stream, nmse

NAMES = ["a", "b"]


def stamps(rate, seconds=10, seed=0):
    return np.random.default_rng(seed).uniform(0.4, 1.6, rate * seconds).cumsum() / rate


def waves(t):
    return np.column_stack([np.sin(2 * t), np.cos(1.3 * t + 1)])


def mass_on_a_spring(t):
    """A position and a velocity, and the force that moves it so."""
    speeds, phases = np.array([0.7, 1.9, 3.1]), np.array([0, 1, 2])
    angle = t[:, None] * speeds + phases
    q, dq, ddq = (
        (w * f(angle)).sum(1) for w, f in ((1, np.sin), (speeds, np.cos), (-(speeds**2), np.sin))
    )
    return np.column_stack([q, dq]), (2 * ddq + 0.5 * dq + 3 * q)[:, None]


@pytest.mark.parametrize("rate", [25, 100, 2000])
def test_derivatives_cope_with_uneven_stamps_at_any_rate(rate):
    t = 1.7e9 + stamps(rate)
    x, whole = Pipeline.named(NAMES, derive=["a"], derive_twice=[1])(
        t, waves(t - 1.7e9), [None] * 2
    )
    assert whole.all()
    np.testing.assert_allclose(x[:, 2], 2 * np.cos(2 * (t - 1.7e9)), atol=0.03)
    assert np.abs(x[5:-5, 3] + 4 * x[5:-5, 0]).mean() < 0.08


def test_a_derivative_has_a_fraction_of_a_difference_s_noise():
    t = np.arange(2000) / 200
    noisy = waves(t) + np.random.default_rng(0).normal(0, 0.01, (2000, 2))
    ours = Pipeline.named(NAMES, derive=[1])(t, noisy, [None] * 2)[0][:, 2]
    errors = [np.std(slope - 2 * np.cos(2 * t)) for slope in (ours, np.gradient(noisy[:, 0], t))]
    assert errors[0] < errors[1] / 10


def test_no_filter_reads_across_a_gap_a_new_clock_or_the_wrap_of_an_angle():
    t = np.concatenate([np.arange(50), 500 + np.arange(50), np.arange(50)]) / 100
    angle = (300 * t + np.repeat([170, 20, -90], 50) + 180) % 360 - 180
    x, whole = Pipeline.named(["a"], derive=[1], delay=0.025)(t, angle[:, None], [360])
    assert np.flatnonzero(~whole).tolist() == [0, 1, 2, 50, 51, 52, 100, 101, 102]
    np.testing.assert_allclose(x[:, 1], 300)
    np.testing.assert_allclose((angle - x[:, 0])[whole], 7.5)


def test_past_and_direction_remember_the_last_move():
    x = np.array([[0, 1, 3, 3, 2.9, 3, 2, 2]], float).T
    rows = Pipeline.named(["a"], past=[1], direction=[1], deadband=0.5)(None, x, [None])[0]
    np.testing.assert_allclose(rows[:, 1], [0, -1, -2, 0, 0.1, -0.1, 1, 0])
    assert rows[:, 2].tolist() == [0, 1, 1, 1, 1, 1, -1, -1]


@pytest.mark.parametrize("batch", [1, 7, 400])
@pytest.mark.parametrize("delay", [0, 0.13, -0.08])
@pytest.mark.parametrize("rate", [20, 300])
def test_a_stream_gives_what_the_file_gives(batch, delay, rate):
    t = np.concatenate([stamps(rate, 3), stamps(rate, 2, 1)])
    x = waves(t) + np.random.default_rng(0).normal(0, 0.01, (len(t), 2))
    kinds = {"derive": [1], "derive_twice": [2], "past": [2], "direction": [1, 2]}
    pipeline = Pipeline.named(NAMES, delay, deadband=0.05, **kinds)
    stream, rows = (
        TrainingStream(pipeline, [None] * 2, 1),
        np.column_stack([range(len(t)), t, x, t]),
    )
    pushed = [stream.push(rows[at : at + batch]) for at in range(0, len(t), batch)]
    given, (expected, whole) = np.vstack([p[0] for p in pushed]), pipeline(t, x, [None] * 2)
    assert len(given) + sum(p[1] for p in pushed) + len(stream.waiting) == len(t)
    assert len(stream.waiting) < 0.16 * rate + 8
    np.testing.assert_allclose(given[:, 2:-1], expected[whole][: len(given)], atol=1e-7)


def test_a_live_stream_derives_from_the_past_alone():
    stream, t = LiveStream(Pipeline.named(NAMES, derive=[1], past=[2]), [None] * 2), stamps(100)
    rows = [stream.push(when, x) for when, x in zip(t, waves(t).tolist(), strict=True)]
    assert rows[:2] == [None, None]
    np.testing.assert_allclose(np.array(rows[2:])[:, 2], 2 * np.cos(2 * t[2:]), atol=0.05)
    np.testing.assert_allclose(np.array(rows[2:])[:, 3], -np.diff(waves(t)[1:, 1]))


@pytest.mark.slow
def test_a_file_with_no_accelerations_is_enough_and_the_model_knows_how(tmp_path):
    def write(name, t, header="t,q,dq,f"):
        rows = np.column_stack([t, *mass_on_a_spring(t)])
        np.savetxt(tmp_path / name, rows, delimiter=",", header=header, comments="")
        return tmp_path / name

    first, other = write("a.csv", stamps(100, 20)), write("b.csv", t := 50 + stamps(100))
    flags, model = ["--inputs", "q,dq", "--outputs", "f", "--derive", "dq"], tmp_path / "m"
    report = json.loads(
        evokm("tune", first, *flags, "--test", other, "--save", model, "--json").stdout
    )
    assert report["test_nmse"] < 1e-3 and report["derived"] == ["d_dq"]
    assert 0 < report["rms_error"]["f"] < 0.3 and 0 < report["test_rms_error"]["f"] < 0.3
    predicted = np.loadtxt(evokm("predict", model, other).stdout.split()[1:], delimiter=",")
    assert nmse(predicted[:, :1], mass_on_a_spring(t)[1]) < 1e-3
    assert Model.load(model).predict([1, 2, 3])[0] == pytest.approx(10, abs=0.1)

    bare = write("c.csv", np.arange(2000) / 100, "n,q,dq,f")
    for command in (["tune", bare, *flags], ["predict", model, bare]):
        assert "--time" in (said := evokm(*command, check=False).stderr) and "--rate" in said
    evokm("tune", bare, *flags, "--rate", 100, "--save", model)
    assert len(evokm("predict", model, bare).stdout.split()) == 2001
    assert "not in --inputs" in evokm("tune", first, *flags[:-1], "f", check=False).stderr
    assert config.parse(evokm("init", bare, *flags[:4], "--model", model).stdout).mappings[
        "main"
    ].derive == [2]


def test_a_late_sensor_and_another_clock_are_found_in_files(tmp_path):
    def write(name, t, values):
        np.savetxt(tmp_path / name, np.c_[t, values], delimiter=",", header="t,v", comments="")
        return tmp_path / name

    t = np.arange(80) / 20
    joints, force = write("q.csv", t, np.sin(9 * t)), 5 * np.sin(9 * (t - 0.05))
    command = ["tune", joints, "--inputs", "v", "--outputs", "v", "--json", "--targets"]
    late, other = write("f.csv", t, force), write("g.csv", t + 3600, force)
    assert "0.05 s late: try --delay auto" in evokm(*command, late).stderr
    assert "3600 s apart. Give --offset -3600" in evokm(*command, other, check=False).stderr
    for more in ([late], [other, "--offset", -3600], [other, "--offset", "auto"]):
        report = json.loads(evokm(*command, *more, "--delay", "auto").stdout)
        assert report["delay"] == pytest.approx(0.05, abs=0.002) and report["cv_error"] < 1e-3


def late_head(seed, rows, delay):
    robot, t = Robot(seed), 1 + np.arange(rows) / 50
    return robot, robot.encoders(robot.pose(t)), robot.head(robot.pose(t - delay)), t


@seeds()
def test_the_head_s_delay_is_found_offline(seed):
    robot, x, y, t = late_head(seed, 3000, 0.06)
    model = tune(x, y, t=t, delay="auto").model
    assert model.pipeline.delay == pytest.approx(0.06, abs=0.01)
    arm = robot.pose(t + 100)
    head, punctual = robot.head(arm), tune(*late_head(seed, 3000, 0)[1:3]).model
    assert nmse(model.predict(arm), head) < 1.2 * nmse(punctual.predict(arm), head)


@pytest.mark.long
@seeds()
def test_the_head_s_delay_is_found_live(seed):
    errors = []
    for delay, stream in ((0.06, Stream(delay="auto")), (0, Stream())):
        robot, x, y, t = late_head(seed, 8000, delay)
        stream.feed(x, y, t, batch=500)
        assert stream.learner.serving.pipeline.delay == pytest.approx(delay, abs=0.01)
        assert not stream.events("drift")
        arm = robot.pose(t + 200)
        errors.append(nmse(stream.learner.serving.predict(arm), robot.head(arm)))
    assert errors[0] < 1.5 * errors[1]


@pytest.mark.slow
def test_each_source_may_have_a_delay_of_its_own():
    robot, x, y, t = late_head(0, 3000, 0)
    x[:, 3] = robot.pose(t - 0.04)[:, 3]
    sources = [
        {"port": "/a", "channels": [1, 2, 3]},
        {"port": "/b", "channels": [1], "delay": "auto"},
    ]
    stream = Stream(input_from=sources)
    stream.feed(x, y, t, batch=1000)
    np.testing.assert_allclose(stream.learner.serving.pipeline.delays, [0, 0, 0, -0.04], atol=0.005)


def test_a_node_derives_its_inputs_and_keeps_waiting_rows_over_a_kill(nodes):
    node = nodes(
        {"inputs": ["q", "dq"], "outputs": ["f"], "derive": ["dq"], "delay": "auto"}
    ).start()
    client, t = node.client(), stamps(100, 20)
    x, y = mass_on_a_spring(t)
    with pytest.raises(PortError, match=r"'t' is missing, and derive needs it.*rate"):
        client.train(x, y)
    client.train(x[:1500], y[:1500], t[:1500])
    client.retrain(wait=True)
    node.kill()
    client = node.start().client()
    client.train(x[1500:], y[1500:], t[1500:])
    status = client.settle()
    assert (status["inputs"], status["derived"]) == (["q", "dq"], ["d_dq"])
    assert abs(status["delay"]) < 0.01
    rows = client.command("rows")
    assert len(rows["t"]) + sum(status["dropped"].values()) == 2000 and rows["t"][-1] == t[-1]
    np.testing.assert_allclose(
        rows["x"][9:], mass_on_a_spring(np.array(rows["t"][9:]))[0], atol=0.02
    )
    assert client.predict([1, 2, 3]).y[0] == pytest.approx(10, abs=0.2)
    with pytest.raises(PortError, match="the measured inputs, then d_dq"):
        client.predict([1, 2])
    port = node.port("reaching/predict:i")
    answers = [port.request({"t": t[row], "data": x[row]}) for row in range(100, 130)]
    assert answers[-1]["y"][0] == pytest.approx(y[129, 0], abs=0.5)


def send_both(node, count, apart):
    ports = node.port("reaching/input:i"), node.port("reaching/target:i")
    for row, (x, y) in enumerate(zip(*Robot(0).move(count), strict=True)):
        ports[0].request({"t": row / 50, "data": x})
        ports[1].request({"t": row / 50 + apart, "data": y})
    return node.client()


@pytest.mark.parametrize("apart", [3600, -3600])
def test_clocks_an_hour_apart_raise_an_event_that_names_the_offset(nodes, apart):
    client = send_both(nodes().start(), 40, apart)
    [event] = client.command("history", event="clock_skew")["events"]
    assert event["offset"] == pytest.approx(3600, abs=0.1) and "offset" in event["reason"]
    assert event["source"].endswith("input:i" if apart > 0 else "target:i")


@pytest.mark.parametrize("offset", [-3600, "auto"])
def test_an_offset_brings_the_clocks_together(nodes, offset):
    client = send_both(nodes({"target_from": {"offset": offset}}).start(), 200, 3600)
    assert until(lambda: client.status()["accepted"]) > 150
    assert not client.command("history", event="clock_skew")["events"]


def test_no_prediction_is_made_from_a_stale_input(nodes, model, tmp_path):
    model.save(tmp_path / "m")
    sources = [{"port": "/a", "channels": [1, 2, 3]}, {"port": "/b", "channels": [1]}]
    node = nodes({"model": str(tmp_path / "m"), "input_from": sources, "silence": 60}).start()

    def answered(source, t):
        message = {"source": source, "t": t, "data": [60, 10, 0]}
        return "y" in node.port("reaching/predict:i").request(message)

    steps = [("/a", 0), ("/b", 0), ("/a", 3600), ("/a", 3601), ("/b", 3601)]
    assert [answered(*step) for step in steps] == [False, True, False, False, True]
    told = [e for e in node.client().command("history")["events"] if "input" in e["event"]]
    assert [(e["event"], e["channels"]) for e in told] == [
        ("input_stale", ["x4"]),
        ("input_fresh", ["x4"]),
    ]


@pytest.mark.parametrize(
    ("keys", "cause"),
    [
        ("derive: [7]", "line 5: mappings.m.derive: names 7, but the inputs are x1, x2"),
        ("derive: [x1, 1]", "twice"),
        ("delay: soon", "must be seconds or auto"),
        ("delay: 3600", "give an offset"),
        ("tuning: {joints: 3}", "tuning.joints: cannot exceed"),
        ("target_from: [{port: /a, delay: auto}, /b]", "give this one in seconds"),
    ],
)
def test_a_wrong_setting_names_its_cause(keys, cause):
    with pytest.raises(EvokmError, match=cause):
        config.parse(f"mappings:\n  m:\n    inputs: 2\n    outputs: 2\n    {keys}")


def test_one_jump_of_a_turn_between_recordings_is_no_wrap():
    swing = 1.2 * np.sin(np.linspace(0, 20, 1000))
    joined = np.r_[swing, np.linspace(swing[-1], 0.49, 50), np.linspace(-0.49, 0, 50)]
    wrapping = (np.linspace(0, 3, len(joined)) + 0.5) % 1 - 0.5
    assert signals.periods_of(np.column_stack([joined, wrapping]), [None] * 2) == [None, 1]
