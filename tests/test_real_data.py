"""The accuracy that docs/results.md reports, on default settings."""

import json

import numpy as np
import pytest

import streams
from evokm_node import tune
from evokm_node.recordings.reader import read
from live import evokm, feed
from streams import Stream, nmse, ur10e_cycles

ICUB = ["--inputs", "1-12", "--outputs", "13-18", "--json"]


@pytest.fixture(scope="module")
def icub(data):
    return streams.icub("train"), streams.icub("test")


@pytest.mark.parametrize("seed", range(5))
def test_icub_tuned(icub, seed):
    train, (x, y) = icub
    assert nmse(tune(*train, seed=seed).model.predict(x), y) <= 0.022


def test_icub_replayed(data, nodes):
    node = nodes({"inputs": 12, "outputs": 6}).start()
    files = [data / f"icub/icubdyn_{part}.dat" for part in ("train", "test")]
    report = json.loads(node.cli("replay", *files, *ICUB).stdout)
    assert report["predicted"] == 5000 and report["nmse"] <= 0.0115
    assert report["drifts"] <= 1 and report["faults"] == 0


def test_icub_std_covers_the_stream(icub, nodes):
    client, (x, y), inside = nodes({"inputs": 12, "outputs": 6}).start().client(), icub[1], []
    feed(client, *icub[0], batch=2000)
    for at in range(0, 5000, 50):
        answer = client.predict(x[at : at + 50])
        inside.append(np.abs(answer.y - y[at : at + 50]) < 1.96 * np.array(answer.std))
        feed(client, x[at : at + 50], y[at : at + 50])
    assert 0.9 <= np.mean(inside) <= 0.99


def test_ur10e_picks_up_its_payload(data):
    stream, unloaded, loaded = Stream(12, 6), ur10e_cycles(False), ur10e_cycles(True)
    for cycle in unloaded[:3]:
        stream.feed(*cycle, batch=100)
    assert not stream.events("drift")
    x, y = (np.vstack(part) for part in zip(*loaded[:3], strict=True))
    stream.feed(x[:200], y[:200])
    assert len(stream.events("drift")) == 1
    stream.feed(x[200:], y[200:], batch=500)
    assert nmse(stream.learner.serving.predict(loaded[3][0]), loaded[3][1]) <= 0.02
    assert not stream.events("fault")


def test_babybot_and_its_noise_columns(data):
    x, y = np.hsplit(np.loadtxt(data / "babybot/HFKNEW"), [3])
    assert nmse(tune(x[:400], y[:400]).model.predict(x[400:]), y[400:]) <= 0.02
    noisy = np.hstack([x, np.random.default_rng(0).normal(size=(len(x), 6))])
    assert tune(noisy, y, select_inputs=True).model.heads[0].machine.basis.kernel.inputs == (
        0,
        1,
        2,
    )


@pytest.mark.parametrize(
    ("path", "rows", "inputs", "outputs"),
    [
        ("tiago/eye_hand_401.csv", 401, "arm_*", "head_*"),
        ("ur10e/ur-20_02_19_15harm50secLoad.csv", 6107, "2-13", "14-19"),
        ("uci/breast-cancer-wisconsin.data", 699, "2-10", "11"),
        ("formats/libsvm/heart_scale", 270, "feature", "label"),
        ("formats/spreadsheet/dataset_02052023.csv", 7409, "speed_*", "current_*"),
        ("formats/spreadsheet/dataset_02052023.csv", 7409, "3-21", "grip_lost"),
        ("formats/rostopic_p/imu.csv", 4827, "field.orientation.*", "field.linear_acceleration.*"),
        (
            "formats/plotjuggler/exp_52.csv",
            871,
            "/beacon_distances/data",
            "/ground_truth/*/pose/position/x",
        ),
        ("formats/rosbag2_sqlite", 2839, "position", "effort"),
        ("formats/rosbag2_mcap", 1866, "position", "velocity"),
        ("formats/yarp/dumper-samples/pair_default", 50, "1-12", "13-18"),
    ],
)
def test_files_as_people_saved_them_are_tuned(data, path, rows, inputs, outputs):
    flags = ["--inputs", inputs, "--outputs", outputs, "--evaluations", 3, "--json"]
    report = json.loads(evokm("tune", data / path, *flags).stdout)
    assert report["rows_read"] == rows == report["rows_used"] + sum(report["left_out"].values())
    assert report["cv_error"] < 1e3


def test_every_dumper_log_is_read(data):
    sizes = {"head": 5733, "rightArm": 5752, "left_leg_stateExt": 7428, "left_leg_analog": 7501}
    first = np.loadtxt(data / "icub/icubdyn_train.dat")[:50]
    for log in data.glob("formats/yarp/*/*/data.log"):
        recording = read(log.parent)
        assert len(recording) == sizes.get(log.parent.name, 50) and recording.time[0] > 1e9
        if log.parent.name.startswith(("vector", "pair", "nostamp")):
            np.testing.assert_allclose(recording.values, first)


def test_two_logs_become_one_mapping(data):
    logs = data / "formats/yarp/icub_yoga"
    flags = ["--inputs", "1-6", "--targets", logs / "left_leg_analog", "--outputs", "1-6", "--json"]
    report = json.loads(evokm("tune", logs / "left_leg_stateExt", *flags).stdout)
    assert report["rows_used"] > 7000 and report["cv_error"] < 0.8
