"""The chain's mathematics, against independent computations."""

import dataclasses

import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from chains import SENSORS, Rig
from evokm_node import EvokmError, Model, TunedLSSVMRegressor, tune
from evokm_node.files import archive
from evokm_node.kinematics import moves, orientation
from evokm_node.machines import model_file
from evokm_node.machines.coding import difference
from evokm_node.machines.guard import between
from warm_ups import once

TURNS = Rotation.random(100, random_state=1)
WRITTEN = {
    "rpy": TURNS.as_euler("xyz", degrees=True),
    "ypr": TURNS.as_euler("ZYX"),
    "xyz": TURNS.as_euler("XYZ") % (2 * np.pi) * [1, 0, 1] + TURNS.as_euler("XYZ") * [0, 1, 0],
    "zyz": TURNS.as_euler("ZYZ"),
    "zxz": TURNS.as_euler("ZXZ", degrees=True),
    "rotvec": TURNS.as_rotvec(),
    "xyzw": TURNS.as_quat(canonical=True),
    "wxyz": np.roll(TURNS.as_quat(canonical=True), 1, axis=1),
}


@once
def calibrated(sensor):
    """With an eccentric gear and a joint that sags, so that the joints' errors are fitted too."""
    rig = Rig.drawn(3, sensor, filed=True)
    rig = dataclasses.replace(rig, factors=np.where(rig.slides, 1, 180 / np.pi))
    x = rig.poses(120)
    return rig, tune(x, rig.read(flawed(x)), sensor=KINDS.get(sensor, sensor)).model


KINDS = {"points": "position", "stereo": "pixels"}


def flawed(x):
    return x + 0.1 * np.sin(np.radians(2 * x))


@pytest.mark.parametrize("notation", WRITTEN)
def test_each_notation_is_read_and_written_as_scipy_does(notation):
    values = WRITTEN[notation]
    [own] = [own for own in orientation.candidates(values) if own.notation == notation]
    np.testing.assert_allclose(own.matrices(values), TURNS.as_matrix(), atol=1e-12)
    np.testing.assert_allclose(np.transpose(own.read(own.axes(values).T)[0]), values, atol=1e-9)


@pytest.mark.parametrize("notation", WRITTEN)
def test_a_notation_s_variances_are_those_of_small_random_turns(notation):
    [own] = [c for c in orientation.candidates(WRITTEN[notation]) if c.notation == notation]
    noise = Rotation.from_rotvec(1e-4 * np.random.default_rng(0).normal(size=(4000, 3)))
    axes = (noise * TURNS[0]).as_matrix().swapaxes(1, 2)[:, :2].reshape(-1, 6)
    values, variances = own.read(axes.T)
    np.testing.assert_allclose(np.var(values, axis=1) / 1e-8, np.mean(variances, axis=1), rtol=0.1)


def test_a_half_turn_has_a_quaternion():
    own = orientation.Orientation("xyzw")
    values = np.transpose(own.read(own.axes(np.eye(4)).T)[0])
    np.testing.assert_allclose(np.abs(values), np.eye(4), atol=1e-9)


@pytest.mark.parametrize("sensor", SENSORS)
def test_each_sensor_is_learned_with_honest_error_bars(sensor):
    rig, model = calibrated(sensor)
    y, std, novel = model.answer(x := rig.poses(500))
    errors = difference(model.outputs.channels, y, rig.read(flawed(x)))
    assert rig.miss(y, flawed(x)) < 1.5 and novel.mean() < 0.05
    assert 0.88 < (np.abs(errors) < 1.96 * std).mean() < 0.995


@pytest.mark.parametrize("sensor", SENSORS)
def test_the_features_are_the_slopes_by_the_parameters(sensor):
    rig, model = calibrated(sensor)
    own, x = model.kinematics.calibration.without_errors, rig.poses(20)
    step = 1e-7 * own.spreads[own.fitted] * np.random.default_rng(0).normal(size=len(own.fitted))
    readings, slopes = own.linearised(x)
    change = own.stepped(step).read(x) - readings
    np.testing.assert_allclose(
        np.tensordot(step, slopes, 1), change, atol=1e-4 * np.abs(change).max()
    )


@pytest.mark.parametrize("sensor", SENSORS)
def test_the_file_and_the_plan_answer_as_numpy_does(sensor, tmp_path):
    rig, model = calibrated(sensor)
    model.save(tmp_path / "hand.evokm")
    loaded, x = Model.load(tmp_path / "hand.evokm"), rig.poses(5, wider=1.5)
    assert loaded.compiled and len(model.kinematics.calibration.errors)
    for ours, expected in zip(
        zip(*map(loaded.graded, x), strict=True), model.graded(x), strict=True
    ):
        np.testing.assert_allclose(np.concatenate(ours), expected, rtol=1e-5, atol=1e-9)
    steps = 1e-4 * np.eye(x.shape[1])
    slopes = (
        difference(
            model.outputs.channels, model.predict(x[0] + steps), model.predict(x[0] - steps)
        ).T
        / 2e-4
    )
    model.__dict__["compiled"] = None
    for own in model, loaded:
        np.testing.assert_allclose(own.jacobian(x[0]), slopes, atol=1e-5 * np.abs(slopes).max())


@pytest.mark.parametrize("part", moves.Part)
def test_a_move_is_exact_at_any_size_and_can_be_undone(part):
    rig, model = calibrated("pose")
    own, x = model.kinematics.calibration, rig.poses(10)
    delta = part.spreads(own.chain) * [1, -1.2, 0.8, 0.5, 1, -1.5]
    moved = moves.displaced(own, part, delta)
    np.testing.assert_allclose(moves.between(own.chain, moved.chain, part), delta, rtol=1e-9)
    np.testing.assert_allclose(
        moves.displaced(moved, part, delta, -1).read(x), own.read(x), atol=1e-9
    )


def test_a_blend_never_mixes_the_two_signs_of_a_quaternion():
    rig, model = calibrated("pose")
    y = model.predict(rig.poses(1))
    other = y * np.where(np.arange(y.size) < 3, 1, -1)
    for share, expected in (0.4, y), (0.6, other):
        np.testing.assert_array_equal(between(model.outputs.channels, y, other, share), expected)


@pytest.mark.parametrize(
    "key", ["drivers", "frames", "errors", "root", "channels", "sensor", "unit"]
)
def test_a_damaged_chain_is_refused(key):
    record = archive.decode(model_file.encode(calibrated("position")[1]))[0]
    old = record["kinematics"][key]
    record["kinematics"][key] = old + 99 if key in ("drivers", "errors") else old[:-1]
    with pytest.raises(EvokmError, match="not a model"):
        model_file.from_record(Model, record)


def test_the_estimator_finds_a_chain():
    rig = Rig.drawn(0, "position", filed=True)
    estimator = TunedLSSVMRegressor().fit(x := rig.poses(40), rig.read(x))
    x = rig.poses(99)
    assert estimator.model_.kinematics and rig.miss(estimator.predict(x), x) < 1.5
