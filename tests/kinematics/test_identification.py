"""Finding a chain in a table of poses."""

import dataclasses
import json

import numpy as np
import pytest
from scipy.spatial.transform import Rotation

import kinematics
from chains import Rig
from evokm_node import EvokmError, tune
from evokm_node.simulation.robot import LIMITS, Robot
from live import evokm


def six_joints(**changes):
    """In radians and millimetres, with 0.2 mm of noise."""
    rigs = (Rig.drawn(seed, "position", filed=True) for seed in range(99))
    rig = next(own for own in rigs if len(own.order) == 6 and not own.slides.any())
    return dataclasses.replace(rig, **{"factors": np.ones(6), "length_unit": 1000.0} | changes)


def miss(rig, model, truth=lambda x: x):
    return rig.miss(model.predict(x := rig.poses(300)), truth(x))


def test_seventeen_poses_are_enough():
    rig = six_joints()
    result = tune(x := rig.poses(17), rig.read(x))
    assert result.structure == "kinematic" and miss(rig, result.model) < 2.5


def test_a_pose_far_from_the_learned_ones_is_novel_only_if_the_chain_is_unsure():
    rig = six_joints()
    model = tune(x := rig.poses(100, wider=0.6), rig.read(x)).model
    y, _, novel = model.answer(x := rig.poses(300))
    assert novel.mean() < 0.1 and rig.miss(y, x) < 2
    narrow = tune(x := rig.poses(100) * [1, 1, 0.002, 1, 1, 1], rig.read(x)).model
    assert narrow.answer([[0, 0, 0.8, 0, 0, 0], [1e6, 0, 0, 0, 0, 0]]).novel.all()


def test_an_input_that_never_moved_is_novel_once_it_does():
    rig = six_joints()
    model = tune(x := rig.poses(50) * [1, 1, 1, 0, 1, 1], rig.read(x)).model
    assert model.answer([x[0], x[0] + 0.1 * np.eye(6)[3]]).novel.tolist() == [False, True]


def test_views_of_a_board_that_is_seen_turned_are_left_out_and_counted():
    rig = six_joints()
    turned = dataclasses.replace(
        rig, tool=rig.tool @ np.diag([-1.0, -1, 1, 1]) + np.eye(4, k=3) / 20
    )
    x, false = rig.poses(200), np.arange(200) % 7 == 3
    result = tune(x, np.where(false[:, None], turned.read(x), rig.read(x)))
    assert result.outliers == false.sum() and miss(rig, result.model) < 0.6


@pytest.mark.parametrize(
    "row, said", [(130, "From row 131 on"), (60, "From row 61 on"), (0, "From row 1 on")]
)
def test_a_pairing_that_has_slipped_is_named_and_mended(row, said):
    rig = six_joints()
    y = np.delete(rig.read(x := rig.poses(200, wider=0.6)), [row, row + 1], axis=0)
    result = tune(x[:198], y)
    assert f"{said}, the outputs belong to the inputs 2 rows further down" in result.reason
    assert result.outliers == 0 and miss(rig, result.model) < 1.5


@pytest.mark.parametrize("notation", ["xyzw", "rpy", "rotvec"])
def test_an_orientation_alone_may_cross_its_jumps(notation):
    rig = six_joints(sensor="pose", notation=notation)
    result = tune(x := rig.poses(100), rig.read(x)[:, 3:])
    read = {"xyzw": Rotation.from_quat, "rotvec": Rotation.from_rotvec}.get(
        notation, lambda y: Rotation.from_euler("xyz", y, degrees=True)
    )
    ours, truth = result.model.predict(x := rig.poses(300)), rig.read(x, noisy=False)[:, 3:]
    assert result.outliers == 0 and (read(ours) * read(truth).inv()).magnitude().max() < 2e-3


def test_a_parallelogram_s_passive_joint_is_found():
    rng = np.random.default_rng(0)

    def hand(q):  # the forearm's angle counts from the base, and the tool stays level
        reach = 400 * np.cos(q[:, 1]) + 300 * np.cos(q[:, 2] - 1) + 100
        up = 400 * np.sin(q[:, 1]) + 300 * np.sin(q[:, 2] - 1)
        return np.column_stack([reach * np.cos(q[:, 0]), reach * np.sin(q[:, 0]), up])

    result = tune(x := rng.uniform(-0.8, 0.8, (40, 3)), rng.normal(hand(x), 0.1))
    assert "passive" in result.reason
    x = rng.uniform(-1, 1, (99, 3))
    assert np.abs(result.model.predict(x) - hand(x)).mean() < 0.2


def test_backlash_is_suspected_and_then_learned_from_the_directions():
    rig = six_joints()
    x = rig.poses(300)
    real = x - 2e-3 * np.sign(np.diff(x, axis=0, prepend=x[:1])) * np.eye(6)[1]
    y = rig.read(real)
    assert "which way x2 last moved" in tune(x[:200], y[:200]).reason
    result = tune(x[:200], y[:200], direction=[1, 2, 3, 4, 5, 6])
    predicted = result.model.predict(result.model.features(x))
    assert "backlash" in result.reason and rig.miss(predicted[200:], real[200:]) < 0.7


def test_a_gaussian_learns_what_the_chain_leaves():
    rig = six_joints()

    def bump(x):
        return 3 * np.exp(-((x[:, :1] - x[:, 2:3]) ** 2) * 4)

    result = tune(x := rig.poses(400), rig.read(x) + bump(x))
    assert "A Gaussian learns what it leaves" in result.reason
    x = rig.poses(300)
    assert rig.miss(result.model.predict(x) - bump(x), x) < 2
    np.testing.assert_allclose(
        result.model.answer(x[0])[:2], [own[:1] for own in result.model.answer(x)[:2]], rtol=1e-5
    )


@pytest.mark.parametrize("outputs", [1, 2, 3])
def test_a_mapping_that_is_no_chain_keeps_its_gaussian(outputs):
    rng = np.random.default_rng(outputs)
    x = rng.uniform(-1, 1, (150, 3))
    y = np.tanh(x @ rng.normal(size=(3, 8))) @ rng.normal(size=(8, outputs))
    assert tune(x, rng.normal(y, 0.01)).structure == "gaussian"


def test_a_sensor_that_cannot_be_is_refused_with_the_reason():
    x = np.random.default_rng(0).normal(size=(30, 3))
    with pytest.raises(EvokmError, match="3 outputs cannot be those of a distance sensor"):
        tune(x, x, sensor="distance")
    with pytest.raises(EvokmError, match="kernel asks for another machine"):
        tune(x, x, sensor="position", kernel="rbf")


def test_a_late_head_s_delay_is_found_with_the_chain():
    robot, t = Robot(0), 1 + np.arange(1500) / 50
    result = tune(robot.pose(t), robot.head(robot.pose(t - 0.06)), t=t, delay="auto")
    assert result.model.kinematics and result.model.pipeline.delay == pytest.approx(0.06, abs=0.004)


def test_the_command_reports_a_chain(tmp_path):
    robot, x = Robot(0), np.random.default_rng(0).uniform(*LIMITS, (30, 4))
    np.savetxt(tmp_path / "poses.csv", np.hstack([x, robot.gaze(x)]), "%.2f", ",")
    flags = "--inputs", "1-4", "--outputs", "5-7", "--sensor", "gaze", "--json"
    report = json.loads(evokm("tune", tmp_path / "poses.csv", *flags).stdout)
    assert report["structure"] == "kinematic" and "gaze angles" in report["chain"]


@pytest.mark.slow
def test_reaching_from_thirty_poses():
    found = kinematics.reached(0, targets=20)
    assert found["rms degrees"] < 0.25 and found["covered"] > 0.9 and found["reached"] >= 0.9


@pytest.mark.parametrize(
    "count", [pytest.param(12, marks=pytest.mark.slow), pytest.param(100, marks=pytest.mark.long)]
)
def test_random_arms_orders_units_and_sensors_are_found(count):
    assert sum(map(kinematics.is_found, range(count))) >= 0.9 * count


@pytest.mark.parametrize(
    "case, key, most",
    [
        ("IRB 120, 20", "mean", 0.7),
        ("IRB 120, 700", "mean", 0.36),
        ("Meca500", "mean", 0.05),
        ("UR10, all", "mean", 1.1),
        ("UR10's pose, 200", "degrees", 0.1),
        ("TALOS, 30", "rms", 1.5),
        pytest.param("TIAGo, 100", "rms", 13, marks=pytest.mark.slow),
    ],
)
def test_real_calibrations(data, case, key, most):
    each = [
        kinematics.judged(kinematics.CASES[case]._replace(nominal=None), seed) for seed in range(3)
    ]
    assert np.median([own[key] for own in each]) < most
    assert np.median([own["covered"] for own in each]) > 0.88
