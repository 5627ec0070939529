"""What real logs do to their outputs: new zeros, rotations that jump, and coupled joints."""

import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from arms import Arm
from evokm_node import Model, tune
from evokm_node.machines.model_file import decode, encode
from streams import nmse


@pytest.mark.slow
def test_sensors_that_were_zeroed_between_trials_get_an_offset_for_each():
    arm = Arm(3, 4)
    (x, y), (new, truth) = (
        map(np.vstack, zip(*map(arm.record, [900] * 3), strict=True)),
        arm.record(900),
    )
    trials = np.repeat([7, 3, 5], 900)
    clean = tune(x, y, trials=trials, workers=1)
    zeros = np.array([[0.5, 0, -0.4, 1], [0, 0.3, 0, 0], [0, 0, 0, 0]]) * y.std(0)
    found = tune(x, y + np.repeat(zeros, 900, axis=0), trials=trials, workers=1)
    assert nmse(found.model.predict(new), truth) < 2 * nmse(clean.model.predict(new), truth)
    assert "another zero" not in clean.reason and "Trial 3" not in found.reason
    said = found.reason.partition("Trial 2 reads y2 ")[2].rstrip(".")
    assert float(said) == pytest.approx(zeros[1, 1], rel=0.05)


NOTATIONS = {
    "roll, pitch and yaw in degrees": (
        lambda turn, _: turn.as_euler("xyz", degrees=True),
        lambda y: Rotation.from_euler("xyz", y, degrees=True),
    ),
    "a rotation vector": (lambda turn, _: turn.as_rotvec(), Rotation.from_rotvec),
    "a quaternion": (lambda turn, signs: turn.as_quat() * signs, Rotation.from_quat),
}


@pytest.mark.parametrize("name", NOTATIONS)
def test_an_orientation_is_a_rotation_where_no_chain_explains_it(name):
    write, read = NOTATIONS[name]
    x = (rng := np.random.default_rng(0)).uniform(-1, 1, (400, 2))
    a, b = x.T  # the pressures of a soft arm, whose tip points down
    turn = Rotation.from_rotvec(0.5 * np.column_stack([a * b, np.sin(2 * a), b**3 - a]))
    turn = turn * Rotation.from_rotvec([np.pi, 0, 0])
    seen = turn * Rotation.from_rotvec(rng.normal(0, 0.002, (400, 3)))
    y = np.column_stack(
        [a + b**2 + rng.normal(0, 0.01, 400), write(seen, rng.choice([-1, 1], (400, 1)))]
    )
    result = tune(x[:300], y[:300], workers=1)
    model = decode(Model, encode(result.model))
    assert (
        result.structure == "gaussian" and result.outliers == 0 and "Took y2, y3" in result.reason
    )
    assert (
        np.degrees((read(model.predict(x[300:])[:, 1:]).inv() * turn[300:]).magnitude()).max() < 1
    )
    np.testing.assert_allclose(model.predict(x[0]), model.predict(x[:2])[0], atol=1e-6)


def test_outputs_that_merely_have_the_range_of_angles_stay_plain():
    x = np.random.default_rng(0).uniform(-1, 1, (200, 2))
    y = np.column_stack([3 * np.sin(3 * x[:, 0]), x[:, 1] ** 2, 3.1 * np.tanh(9 * x[:, 1])])
    assert tune(x, y + 0.01 * x[::-1, :1], kernel="rbf", workers=1).model.outputs.plain


@pytest.mark.slow
def test_six_joints_of_which_one_counts_from_the_base_give_the_clean_error():
    def coupled(x, y):
        x, y = x.copy(), y.copy()
        x[:, 2::6] += x[:, 1::6]
        y[:, 1] -= y[:, 2]
        return x, y

    arm = Arm(1, 6, axes=[2, 1, 1, 0, 1, 0])
    arm._friction *= 4
    (old, new), errors = (arm.record(1500, 50) for _ in range(2)), []
    for counted in (lambda *own: own, coupled):
        result, (x, y) = tune(*counted(*old), workers=1), counted(*new)
        errors.append(nmse(result.model.predict(x), y))
    assert errors[1] < 2 * errors[0] and "before x3 moves by −1 times x2" in result.reason
    model, terms = decode(Model, encode(result.model)), result.model.terms(x[9])
    np.testing.assert_allclose(model.predict(x[9]), model.predict(x)[9], atol=1e-6)
    assert np.abs(terms.rest[1:3]).max() < 0.1 * np.abs(terms.friction[1:3]).max()
