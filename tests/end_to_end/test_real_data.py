"""The accuracy that docs/results.md reports, on default settings."""

import copy
import json

import numpy as np
import pytest

import recordings
from evokm_node import Model, tune
from evokm_node.recordings.reader import read
from live import evokm, feed
from recordings import nmse, ur10e, ur10e_path
from seeds import long, seeds
from stories import pushes_on_a_real_arm
from streams import Stream, imported, loaded, pushed

ICUB = ["--inputs", "1-12", "--outputs", "13-18", "--json"]
UR10E = ["--time", 1, "--inputs", "2-13"]


@pytest.mark.slow
@seeds()
def test_ur10e_beats_its_factory_model_on_another_motion(data, tmp_path, seed):
    flags = [*UR10E, "--derive", "8-13", "--outputs", "14-19", "--seed", seed]
    evokm("tune", ur10e_path("14"), *flags, "--save", tmp_path / "m")
    lines = evokm("predict", tmp_path / "m", ur10e_path("15"), *UR10E).stdout.splitlines()
    other, factory = ur10e("15"), recordings.ur10e_table("15")[:, 19:25]
    predicted = np.loadtxt(lines[1 : 1 + len(factory)], delimiter=",", usecols=range(6))
    ours, theirs = (nmse(y[other.judged], other.y[other.judged]) for y in (predicted, factory))
    assert ours <= 0.012 and theirs > 0.022
    assert ur10e("ptp").error(Model.load(tmp_path / "m")) <= 0.058


@pytest.mark.long
def test_ur10e_with_its_urdf(data):
    result = ur10e("14").tune(urdf=str(data / "ur10e/ur10e.urdf"))
    assert result.structure == "chain" and ur10e("15").error(result.model) <= 0.012


@seeds()
def test_icub_tuned(data, seed):
    first, other = recordings.icub()
    assert other.error(first.tune(seed=seed).model) <= 0.013


@pytest.mark.slow
@pytest.mark.parametrize(
    ("robot", "most"),
    [long("Panda", 0.02), long("Baxter", 0.28), long("dVRK PSM", 0.35), ("Babybot", 0.018)],
)
def test_other_arms_on_another_motion(data, robot, most):
    first, other = recordings.PAIRS[robot]()
    assert other.error(first.tune().model) <= most


@pytest.mark.slow
@pytest.mark.parametrize("rows", [500, long(1000), long(2000)])
def test_few_rows_are_no_worse_than_their_mean_and_know_it(data, rows, known_to_fail):
    first, other = ur10e("14")[:rows], ur10e("15")
    model = first.tune().model
    assert other.error(model) <= nmse(first.y.mean(0), other.y[other.judged])
    novel = model.answer(model.features(other.x, other.t))[2][other.judged]
    assert other.coverage(model) >= 0.9 or novel.mean() >= 0.9
    known_to_fail("where so young a model is novel, its std covers only 76%", rows == 500)
    assert other.coverage(model) >= 0.9


@pytest.mark.slow
def test_past_inputs_explain_the_play_in_cables(data):
    first, other = recordings.cables()
    plain, past = (other.error(first.tune(past=past).model) for past in ([], range(1, 7)))
    assert past < 2 / 3 * plain


@pytest.mark.long
def test_a_live_node_learns_one_ur10e_motion_and_follows_another(data, nodes, tmp_path):
    node = nodes({"inputs": 12, "outputs": 6, "derive": [*range(7, 13)]}).start()
    flags = [*UR10E, "--outputs", "14-19", "--json"]
    report = json.loads(node.cli("replay", ur10e_path("14"), ur10e_path("15"), *flags).stdout)
    assert report["nmse"] <= 0.03 and report["drifts"] == 0


@pytest.mark.long
@pytest.mark.parametrize(("robot", "error"), [("Panda", 0.02), ("Baxter", 0.28)])
def test_a_fast_sensor_or_an_elastic_arm_is_no_change(data, robot, error):
    first, other = recordings.PAIRS[robot]()
    stream = Stream.of(first)
    stream.feed(first.x, first.y, first.t)
    assert nmse(stream.follow(other)[0], other.y) <= error and stream.status("drifts") <= 1


@pytest.mark.long
@pytest.mark.parametrize("lag", [200, 800])
def test_slow_jobs_raise_no_false_alarm(data, lag):
    stream = Stream.of(first := ur10e("14"), lag=lag)
    stream.feed(first.x, first.y, first.t)
    assert not stream.events("drift", "contact")


@pytest.mark.long
def test_a_model_of_rest_does_not_keep_its_successor_out(data):
    stream = Stream.of(first := ur10e("15")[:400])
    stream.feed(first.x, first.y, first.t)
    assert stream.learner.serving.version > 1 and not stream.events("job_failed")


@pytest.fixture(scope="module")
def ur10e_stream(data):
    stream = Stream.of(first := ur10e("14")[::2])
    stream.feed(first.x, first.y, first.t)
    return stream


@pytest.mark.long
def test_ur10e_takes_a_payload_and_recalls_being_without(ur10e_stream):
    stream, other = copy.deepcopy(ur10e_stream), ur10e("15")[::2]
    stream.follow(ur10e("14 loaded")[::2])
    assert stream.events("drift")
    assert [stream.status(key) for key in ("drifts", "contexts")] == [1, 2]
    predicted = stream.follow(other)[0][other.judged]
    assert stream.status("drifts") == 2 and [e["context"] for e in stream.events("recalled")] == [1]
    assert nmse(predicted[100:], other.y[other.judged][100:]) <= 0.03


@pytest.mark.long
@seeds()
def test_pushes_on_a_moving_ur10e(ur10e_stream, seed):
    pushes_on_a_real_arm(copy.deepcopy(ur10e_stream), ur10e("15")[::2], seed)


def tuned_stream(first, second, **settings):
    """It keeps the model that it is given, since searches would take most of the test's time."""
    stream = Stream.of(first, lag=10**9)
    stream.learner.adopt(first.tune(**settings).model, "tuned")
    stream.feed(second.x, second.y, second.t)
    return stream


@pytest.mark.slow
def test_the_pushes_on_a_ur5_are_reported(data, known_to_fail):
    stream = tuned_stream(recordings.ur5("No8"), recordings.ur5("No9*NoDist"))
    found = pushed(stream, *recordings.ur5_pushes())
    assert len(found["late"]) >= 7 and np.median(found["late"]) < 0.15 and found["false"] <= 1
    known_to_fail("one push just misses the alarm, and one is reported half a second late")
    assert len(found["late"]) >= 9 and not found["false"]


@pytest.mark.long
def test_six_pushes_on_a_resting_ur10e_are_contacts_and_nothing_else(data, known_to_fail):
    stream, pushes = Stream.of(first := ur10e("14")), ur10e("six pushes")
    stream.feed(first.x, first.y, first.t)
    stream.told.clear()
    stream.feed(pushes.x, pushes.y, pushes.t)
    assert len(stream.events("contact")) >= 3 and not stream.events("fault")
    assert not stream.status("changes") and stream.status("contexts") == 1
    known_to_fail("one push passes for a load while it lasts, and two hide in a joint's friction")
    assert len(stream.events("contact")) == 6 and not stream.events("drift")


@pytest.mark.slow
def test_the_first_load_of_a_ur10e_mends_the_geometry_that_it_has_evolved(data):
    settings = {"torque_scale": recordings.UR10E_GAINS}
    stream = Stream.of(first := ur10e("14"), tuning=settings)
    stream.learner.adopt(first.tune(**settings).model, "tuned")
    second = ur10e("15")
    stream.feed(second.x, second.y, second.t)
    found = loaded(stream, ur10e("14 loaded")[:1800])
    assert [cause for _, cause in found["drifts"]] == ["payload"] and found["nmse"] < 0.035
    assert found["mass"] == pytest.approx(2.805, rel=0.15)


@pytest.mark.slow
def test_the_load_of_a_ur10e_is_weighed(data):
    settings = {"torque_scale": recordings.UR10E_GAINS, "urdf": str(data / "ur10e/ur10e.urdf")}
    stream = tuned_stream(ur10e("14"), ur10e("15")[:2500], **settings)
    found = loaded(stream, ur10e("14 loaded")[:1500])
    [(seconds, cause)] = found["drifts"]
    assert seconds < 3 and cause == "payload" and found["nmse"] < 0.03
    assert found["mass"] == pytest.approx(2.805, rel=0.15)


@pytest.mark.long
@pytest.mark.parametrize("lag", [0, 200])
def test_three_loads_on_the_dvrk_are_three_contexts(data, lag, known_to_fail):
    loads = ("", "_1.0_scale_105_grams_parallel", "_1.0_scale_205_grams_parallel", "")
    motions = [recordings.psm(f"one_results{load}") for load in loads]
    stream = Stream.of(motions[0], lag=lag)
    known_to_fail("the step from 105 g to 205 g raises no drift", lag == 0)
    for changes, motion in enumerate(motions):
        stream.feed(motion.x, motion.y, motion.t)
        assert stream.status("drifts") == changes
    assert [stream.status(key) for key in ("contexts", "context")] == [3, 1]


@pytest.mark.long
def test_icub_replayed(data, nodes):
    node = nodes({"inputs": 12, "outputs": 6}).start()
    files = [data / f"icub/icubdyn_{part}.dat" for part in ("train", "test")]
    report = json.loads(node.cli("replay", *files, *ICUB).stdout)
    assert report["predicted"] == 5000 and report["nmse"] <= 0.0115
    assert report["drifts"] <= 1 and report["faults"] == 0


@pytest.mark.long
def test_icub_std_covers_the_stream(data, nodes):
    (first, other), inside = recordings.icub(), []
    client, x, y = nodes({"inputs": 12, "outputs": 6}).start().client(), other.x, other.y
    feed(client, first.x, first.y, batch=2000)
    for at in range(0, 5000, 50):
        answer = client.predict(x[at : at + 50])
        inside.append(np.abs(answer.y - y[at : at + 50]) < 1.96 * np.array(answer.std))
        feed(client, x[at : at + 50], y[at : at + 50])
    assert 0.9 <= np.mean(inside) <= 0.99


@pytest.mark.long
def test_babybot_s_noise_columns_are_dropped(data):
    x, y = np.hsplit(np.loadtxt(data / "babybot/HFKNEW"), [3])
    noisy = np.hstack([x, np.random.default_rng(0).normal(size=(len(x), 6))])
    kernel = tune(noisy, y, pareto="inputs").model.heads[0].machine.basis.kernel
    assert kernel.inputs == (0, 1, 2)


def tuned_briefly(path, rows, inputs, outputs):
    """The error and the warnings, of a file whose every row is accounted for."""
    flags = ["--inputs", inputs, "--outputs", outputs, "--evaluations", 3, "--json"]
    report = json.loads((done := evokm("tune", path, *flags)).stdout)
    assert report["rows_read"] == rows == report["rows_used"] + sum(report["left_out"].values())
    return report["cv_error"], done.stderr


@pytest.mark.slow
@pytest.mark.parametrize(
    ("path", "rows", "inputs", "outputs", "most"),
    [
        ("tiago/eye_hand_401.csv", 401, "arm_*", "head_*", 0.2),
        ("ur10e/ur-20_02_19_15harm50secLoad.csv", 6107, "2-13", "14-19", 0.2),
        ("uci/breast-cancer-wisconsin.data", 699, "2-10", "11", 0.08),
        ("formats/libsvm/heart_scale", 270, "feature", "label", 0.25),
        ("formats/spreadsheet/dataset_02052023.csv", 7409, "speed_*", "current_*", 0.75),
        (
            "formats/rostopic_p/imu.csv",
            4827,
            "field.orientation.*",
            "field.linear_acceleration.*",
            0.95,
        ),
        (
            "formats/plotjuggler/exp_52.csv",
            871,
            "/beacon_distances/data",
            "/ground_truth/*/pose/position/x",
            0.35,
        ),
        ("formats/rosbag2_mcap", 1866, "position.gripper_left*", "position.gripper_right*", 0.2),
        ("formats/yarp/dumper-samples/pair_default", 50, "1-12", "13-18", 0.2),
    ],
)
def test_files_as_people_saved_them_are_learned(data, path, rows, inputs, outputs, most):
    """A constant's error is 1, or 0.34 and 0.44 on the two sets of classes."""
    assert tuned_briefly(data / path, rows, inputs, outputs)[0] < most


@pytest.mark.slow
@pytest.mark.parametrize(
    ("path", "rows", "inputs", "outputs"),
    [
        ("formats/spreadsheet/dataset_02052023.csv", 7409, "3-21", "grip_lost"),  # a rare event
        ("formats/rosbag2_sqlite", 2839, "position", "effort"),  # an arm at rest
    ],
)
def test_a_file_from_which_nothing_is_learned_gets_a_warning(data, path, rows, inputs, outputs):
    assert "hardly beats a constant" in tuned_briefly(data / path, rows, inputs, outputs)[1]


def test_every_dumper_log_is_read(data):
    sizes = {"head": 5733, "rightArm": 5752, "left_leg_stateExt": 7428, "left_leg_analog": 7501}
    first = np.loadtxt(data / "icub/icubdyn_train.dat")[:50]
    for log in data.glob("formats/yarp/*/*/data.log"):
        [recording] = read(log.parent).parts
        assert len(recording) == sizes.get(log.parent.name, 50) and recording.time[0] > 1e9
        if log.parent.name.startswith(("vector", "pair", "nostamp")):
            np.testing.assert_allclose(recording.values, first)


@pytest.mark.slow
def test_two_logs_become_one_mapping(data):
    logs = data / "formats/yarp/icub_yoga"
    flags = ["--inputs", "1-6", "--targets", logs / "left_leg_analog", "--outputs", "1-6", "--json"]
    report = json.loads(evokm("tune", logs / "left_leg_stateExt", *flags).stdout)
    assert report["rows_used"] > 7000 and report["cv_error"] < 0.8


@pytest.mark.parametrize("name", ["ur5 No5", "ur5 No7", "ur5 No8", "kinova 1", "kinova 3"])
def test_the_first_motion_of_a_real_arm_is_no_fault(data, name):
    robot, run = name.split()
    stream = Stream.of(motion := getattr(recordings, robot)(run), learning={"min_rows": 4000})
    stream.feed(motion.x, motion.y, motion.t)
    dropped = stream.status("dropped")
    assert sum(dropped.values()) - dropped.get("at_rest", 0) < 0.002 * len(motion.t)


@pytest.mark.long
@pytest.mark.parametrize("robot", [*recordings.IMPORTS])
def test_an_imported_model_is_no_worse_on_its_motion_after_another(data, robot, known_to_fail):
    found = imported(*recordings.IMPORTS[robot]())
    assert found["after"] < 2 * found["before"] and found["dropped"] <= 0.01
    known_to_fail("no one model fits both motions, and the rows count alike", robot == "Kinova")
    assert found["after"] < 1.1 * found["before"]
