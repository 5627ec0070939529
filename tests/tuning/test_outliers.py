"""False outputs are left out and counted, and honest rows are not."""

import json

import numpy as np
import pytest

from evokm_node import robust, tune
from evokm_node.cli import main
from evokm_node.simulation.robot import DAMAGES, NOISE, Robot
from evokm_node.tuning import outliers
from streams import Stream

ROWS = 2000


def spoiled(y, size, burst, columns=(0, 1, 2)):
    """With 5% of the rows off by `size` times the noise, or anywhere in the range if it is None."""
    rng, false = np.random.default_rng(1), y.copy()
    for start in burst * rng.choice(len(y) // burst, len(y) // 20 // burst, replace=False):
        for column in columns:
            own = false[start : start + burst, column]
            anywhere = rng.uniform(y[:, column].min(), y[:, column].max())
            own[:] = own + rng.choice([-size, size]) * NOISE[column] if size else anywhere
    return false


def error(model, robot):
    x = robot.pose(500 + np.arange(2000) / 50)
    return ((model.predict(x) - robot.gaze(x)) ** 2 / robot.gaze(x).var(0)).mean()


def marker(rows=200):
    """Independent rows of a hand's position, with little noise."""
    rng = np.random.default_rng(0)
    x = rng.uniform(-1, 1, (rows, 2))
    y = np.column_stack([np.sin(x[:, 0] + x[:, 1]), 2 + np.cos(x[:, 0])])
    return x, y + 0.002 * rng.standard_normal(y.shape)


def lost(y, value=0.0):
    return np.where(np.arange(len(y))[:, None] % 25 == 7, value, y)


@pytest.fixture(scope="module")
def reaching():
    robot = Robot(7)
    x, y = robot.move(ROWS)
    return robot, x, y, tune(x, y)


def test_the_scale_ignores_outliers_and_the_weights_reject_them():
    noise = np.random.default_rng(0).standard_normal((4000, 2)) * [1, 3]
    noise[::25] = 1e6
    assert robust.scale(noise) == pytest.approx([1, 3], rel=0.1)
    assert robust.weights(np.array([0, -4, 4.5, -5, 1e9])).tolist() == [1, 1, 0.5, 0, 0]


@pytest.mark.parametrize(
    "size, burst, columns",
    [(8, 1, [0]), (8, 25, [0, 1, 2]), (40, 100, [2]), (None, 1, [0, 1, 2]), (None, 25, [0, 1, 2])],
)
def test_false_detections_spoil_neither_answers_nor_std(reaching, size, burst, columns):
    robot, x, y, clean = reaching
    false = spoiled(y, size, burst, columns)
    result = tune(x, false)
    assert error(result.model, robot) < 2 * error(clean.model, robot)
    assert result.outliers == pytest.approx(ROWS / 20, rel=0.1)
    assert f"Left out outliers in {result.outliers} of {ROWS} rows." in result.reason
    ours, theirs = (np.median(r.model.answer(x).std, axis=0) for r in (result, clean))
    assert ours == pytest.approx(theirs, rel=0.2)


def test_clean_rows_get_plain_least_squares(reaching, monkeypatch):
    _, x, y, clean = reaching
    assert clean.outliers == 0 and "outliers" not in clean.reason
    monkeypatch.setattr(outliers, "FITS", 1)
    assert np.array_equal(tune(x, y).model.predict(x), clean.model.predict(x))


@pytest.mark.parametrize("value", [0.0, -99999.0])
def test_the_model_keeps_no_trace_of_a_lost_marker(value):
    x, y = marker()
    result = tune(x, lost(y, value))
    model, kept = result.model, np.arange(len(x)) % 25 != 7
    assert result.outliers == 8 and max(result.rms_error.values()) < 0.003
    assert model.outputs.scale == pytest.approx(y[kept].std(0))
    assert model.outputs.decode(model.sample[:, 2:])[0] == pytest.approx(y[kept])
    assert model.outputs.decode(model.span)[0][0] == pytest.approx(y[kept].min(0))


def test_a_long_recording_is_judged_in_parts(monkeypatch):
    monkeypatch.setattr(outliers, "MOST_ROWS", 300)
    x, y = marker(1000)
    y[[5, 6, 503]] += 1
    assert tune(x, y).outliers == 3


def test_an_angle_has_outliers_but_its_wrap_is_none():
    x, y = marker(400)
    angle = (100 * y[:, 0]) % 360
    assert tune(x, angle, periods={"y1": 360}).outliers == 0
    angle[::20] = (angle[::20] + 180) % 360
    result = tune(x, angle, periods={"y1": 360})
    assert result.outliers == 20 and result.rms_error["y1"] < 0.3


def test_a_delay_is_found_in_spite_of_them():
    robot, t = Robot(7), 1 + np.arange(ROWS) / 50
    x, y = robot.encoders(robot.pose(t)), robot.head(robot.pose(t - 0.06))
    result = tune(x, spoiled(y, None, 5), t=t, delay="auto")
    assert result.model.pipeline.delay == pytest.approx(0.06, abs=0.005)
    assert result.outliers == pytest.approx(ROWS / 20, rel=0.1)


HONEST = {
    "a step": lambda x, noise: (x[:, 0] > 0.2) + 0.3 * x[:, 1] + 0.01 * noise,
    "a narrow peak": lambda x, noise: np.exp(-100 * (x**2).sum(1)) + x[:, 0] + 0.01 * noise,
    "a kink": lambda x, noise: np.abs(x).sum(1),
    "a noisy region": lambda x, noise: np.sin(x[:, 0]) + np.where(x[:, 1] > 0.6, 0.2, 0.01) * noise,
    "no error at all": lambda x, noise: np.column_stack([x[:, 0], 0 * noise + 3]),
}


@pytest.mark.parametrize("name", HONEST)
def test_what_the_model_cannot_follow_is_no_outlier(name):
    rng = np.random.default_rng(3)
    x = rng.uniform(-1, 1, (400, 2))
    assert tune(x, HONEST[name](x, rng.standard_normal(400))).outliers == 0


def test_classes_the_preset_and_fixed_hyperparameters_stay_plain():
    x, y = marker()
    assert tune(x, lost(y), preset="thesis", evaluations=20).outliers == 0
    assert tune(x, lost(y), evaluations=0, C=1e4).outliers == 0
    assert tune(x, lost(y), evaluations=0).outliers == 8
    assert tune(x, lost(np.sign(x[:, :1]), 1.0)).outliers == 0


@pytest.mark.parametrize("changed", [False, True])
def test_a_node_leaves_them_out_before_and_after_a_change(reaching, changed):
    robot = Robot(7)
    robot.damage = DAMAGES["slip"].scaled(changed)
    first, (x, y) = robot.move(200), robot.move(1000)

    def learned(outputs):
        stream = Stream(tuning={"evaluations": 0})
        stream.learner.adopt(reaching[3].model, "test")
        stream.feed(*first)
        stream.feed(x, outputs)
        return stream.learner.serving

    best, ours = learned(y), learned(spoiled(y, None, 10))
    assert error(ours, robot) < 2 * error(best, robot)
    assert (ours.noise[0] < (3 if changed else 1.3) * best.noise[0]).all()


def test_the_command_reports_them(tmp_path, capsys):
    x, y = marker()
    np.savetxt(path := tmp_path / "marker.csv", np.hstack([x, lost(y)]), delimiter=",")
    main(["tune", str(path), "--inputs", "1-2", "--outputs", "3-4", "--json"])
    assert json.loads(capsys.readouterr().out)["outliers"] == 8
