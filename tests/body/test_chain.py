"""The chain kernel, its geometry, and the tuner's choice of a structure."""

import dataclasses
import json

import numpy as np
import pinocchio as pin
import pytest
from scipy.linalg import block_diag

from arms import Arm
from evokm_node import EvokmError, Model, parse_kernel, tune
from evokm_node.body.dynamics import LENGTH, Body, frames_along
from evokm_node.body.motion import seen_roles
from evokm_node.body.tuning.body_fit import body_priors, fit_body, prior
from evokm_node.body.urdf import read_body
from evokm_node.kernels.combined import terms, total
from evokm_node.kernels.physics import Chain
from evokm_node.machines import coupling
from evokm_node.machines.model_file import decode, encode
from evokm_node.simulation.robot import Robot
from evokm_node.tuning.fitness.problem import Problem
from evokm_node.tuning.settings import Tuning
from live import evokm
from seeds import seeds
from streams import nmse
from urdfs import FINGERS, JOINTS, write_urdf


def true_body(model):
    data = model.createData()
    screws = pin.computeJointJacobians(model, data, np.zeros(model.nv)).reshape(6, -1)
    slides = ~screws[3:].any(0)
    points = np.array([data.oMi[k + 1].translation for k in range(model.nv)])
    axes = np.where(slides, screws[:3], screws[3:]).T
    return Body(frames_along(axes), points, model.gravity.linear, tuple(slides.tolist()))


def inertial_numbers(model, body):
    """Pinocchio's inertias in our frames and our scaling."""
    numbers = []
    for frame, inertia in zip(body.frames, list(model.inertias)[1:], strict=True):
        turned = pin.SE3(frame.T, np.zeros(3)).act(inertia)
        i, j = np.triu_indices(3)
        spin = turned.matrix()[3:, 3:][i, j] * np.where(i == j, 1, np.sqrt(2)) * 2 / LENGTH**2
        numbers.append([turned.mass, *(turned.mass * turned.lever / LENGTH), *spin])
    return np.array(numbers)


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("slides", [(), (0, 3)])
def test_the_regressor_gives_pinocchio_s_torques_and_wrenches(seed, slides):
    arm = Arm(seed, 5, slides, crooked=True)
    model, data, body = arm.model, arm.model.createData(), true_body(arm.model)
    state, numbers = arm.motion(300)[::30].reshape(10, 3, 5), inertial_numbers(model, body)
    pose = np.array([state[0, 0], np.zeros(5), np.zeros(5)])
    for own, rows in ((body, state), (body.at(pose[0]), state - pose)):
        torques = np.einsum("jkpn,kp->nj", own.regressor(rows.transpose(1, 2, 0)), numbers)
        wrenches = np.einsum("akpn,kp->na", own.regressor(rows.transpose(1, 2, 0), 2), numbers[2:])
        for row, torque, wrench in zip(state, torques, wrenches, strict=True):
            np.testing.assert_allclose(torque, pin.rnea(model, data, *row), atol=1e-10)
            expected = np.array([data.f[3].angular, data.f[3].linear]) @ body.frames[2]
            np.testing.assert_allclose(wrench, expected.ravel(), atol=1e-10)


def test_the_text_form_round_trips():
    chain = Chain.of(true_body(Arm(0, 3, (1,), crooked=True).model), np.array([0.5, 1e-3, 1]))
    for kernel in (
        chain,
        dataclasses.replace(chain, joint=2),
        dataclasses.replace(chain, sensor=3),
    ):
        assert parse_kernel(str(kernel)) == kernel
    assert str(parse_kernel("chain + friction(width=0.1)")) == "chain() + friction(width=0.1)"


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("chain(axes=[0, 0, 1, 0])", "3 numbers a joint"),
        ("chain(axes=[0, 0, 0])", "cannot be zero"),
        ("chain(axes=[0, 0, 1], joint=2)", "from 1 to 1"),
        ("chain(axes=[0, 0, 1], offsets=[1])", "offsets must have 3"),
        ("chain(joint=1)", "give axes too"),
        ("chain(axes=[0, 0, 1, 0, 1, 0], joint=1)", "takes 2, 4 or 6 inputs, not 3"),
        ("friction(width=0)", "positive"),
    ],
)
def test_a_wrong_chain_names_its_cause(text, cause):
    with pytest.raises(EvokmError, match=cause):
        parse_kernel(text).sized(3)


@pytest.mark.slow
@seeds()
@pytest.mark.parametrize(
    "build",
    [{}, {"crooked": True}, {"slides": (2,)}, {"sensor": 1}, {"sensor": 3, "crooked": True}],
    ids=str,
)
def test_the_body_is_evolved_from_one_motion_and_holds_for_another(seed, build):
    arm = Arm(seed, **build)
    result, (x, y) = tune(*arm.record(3000), seed=seed), arm.record(2000)
    most = 0.02 if "slides" in build else 0.005  # next to a slide, a turn may be taken for one too
    assert result.structure in ("chain", "sum") and nmse(result.model.predict(x), y) < most
    assert ("a sensor after" if "sensor" in build else "joint torques") in result.reason


def test_degrees_any_order_of_columns_gains_and_a_single_torque():
    arm, order = Arm(1, 3), [0, 3, 6, 1, 4, 7, 2, 5, 8]
    (x, y), (new, truth) = (
        (np.degrees(x[:, order]), y * [3, -0.1, 40]) for x, y in map(arm.record, (3000, 999))
    )
    for outputs in ([0, 1, 2], [1]):
        result = tune(x, y[:, outputs])
        assert "3 joints (positions x1, x4, x7;" in result.reason and "in degrees" in result.reason
        assert nmse(result.model.predict(new), truth[:, outputs]) < 0.005


@pytest.mark.slow
def test_gravity_alone_needs_only_the_count_of_joints():
    arm, rng = Arm(2, 4, crooked=True), np.random.default_rng(0)
    q = rng.uniform(-3, 3, (400, 4))
    y = arm.forces(np.pad(q, ((0, 0), (0, 8)))) + rng.normal(0, 0.01, (400, 4))
    chain, plain = (
        nmse(tune(q[:150], y[:150], joints=n).model.predict(q[150:]), y[150:]) for n in (4, None)
    )
    assert chain < 0.002 and plain > 20 * chain


def test_roles_are_seen_through_noise_and_a_joint_that_stands_still():
    x = Arm(0, 5).motion(3000)
    x[:, 2::5] = [0.4, 0, 0]
    x += np.random.default_rng(0).normal(size=x.shape) * np.repeat([1e-4, 0.1, 1], 5)
    assert seen_roles(x).tolist() == np.arange(15).reshape(3, 5).tolist()
    assert seen_roles(x[:, :10]).shape == (2, 5)
    assert all(seen_roles(Robot(seed).move(2000)[0]) is None for seed in range(5))


@pytest.fixture(scope="module")
def rough():
    """A model of an arm with a ripple that no rigid body has, and rows of another motion."""
    arm = Arm(3, 3)
    (x, y), other = (
        (x, y + 0.4 * y.std(0) * np.sin(3 * x[:, :1])) for x, y in map(arm.record, (4000, 600))
    )
    return tune(x, y), (x, y), other


@pytest.mark.slow
def test_a_gaussian_learns_what_physics_leaves(rough):
    result, rows, (x, y) = rough
    alone = tune(*rows, kernel="chain").model
    assert result.structure == "sum"
    assert nmse(result.model.predict(x), y) < nmse(alone.predict(x), y) / 2


def test_a_chain_is_a_machine_like_the_others(rough):
    result, rows, (x, _) = rough
    model = result.model
    steps = np.diag(1e-4 * x.std(0))
    slopes = (model.predict(x[9] + steps) - model.predict(x[9] - steps)).T / 2 / steps.sum(0)
    np.testing.assert_allclose(model.jacobian(x[9]), slopes, rtol=1e-3, atol=1e-3)
    for copy, own in zip(decode(Model, encode(model)).answer(x), model.answer(x), strict=True):
        np.testing.assert_allclose(copy, own, rtol=1e-6)
    near, far = model.answer(rows[0][9]), model.answer(rows[0][9] * np.repeat([1, 9, 9], 3))
    assert far.novel and not near.novel and (far.std > 3 * near.std).all()


def test_a_gaussian_that_no_centres_can_span_counts_as_noise():
    x, y = Arm(0, 2).record(1500)
    model = tune(x, y, workers=1).model
    z, targets = model.inputs.encode(x), model.outputs.encode(y)
    owner, tuning = model.outputs.owner, Tuning(max_centres=40)
    problems = [
        Problem(z, targets[:, c], c, owner[c], owner[c] < 0, tuning, model.inputs.columns)
        for c in (head.columns for head in model.heads)
    ]
    narrow = parse_kernel("0.1*rbf(gamma=100)")
    kernels = [(total([*terms(h.machine.basis.kernel), narrow]), 1e4) for h in model.heads]
    for fit in fit_body(problems, body_priors(problems, kernels, model.outputs)):
        assert np.median(fit.head.machine.assess(z)[1]) < 2 < fit.head.familiar


def test_a_body_learns_as_one_dense_regression_would():
    (x, y), rng = Arm(3, 3).record(900), np.random.default_rng(0)
    model = tune(x, y, kernel="chain").model
    z, targets, s = model.inputs.encode(x), model.outputs.encode(y), model.shared
    priors = [
        prior(head.machine.basis, head.machine.C, model.outputs, j)
        for j, head in enumerate(model.heads)
    ]
    weights = rng.uniform(0.1, 1, y.shape)
    products = [
        (own := coupling.moments(machine, z[:300], targets[:300, j], weights[:300, j])).T @ own
        for j, machine in enumerate(priors)
    ]
    machines = coupling.fitted(priors, s, products)
    heads = [dataclasses.replace(h, machine=m) for h, m in zip(model.heads, machines, strict=True)]
    for at in range(300, 900, 50):
        heads = coupling.updated(heads, *(own[at : at + 50] for own in (z, targets, weights)))

    designs = [machine.basis(z)[:, :-1] for machine in priors]
    dense = np.hstack(
        [np.vstack([d[:, :s] for d in designs]), block_diag(*(d[:, s:] for d in designs))]
    )
    start = np.concatenate([machine.predict(z)[:, 0] for machine in priors])
    weighted = dense.T * (weights * [machine.C for machine in priors]).T.ravel()
    covariance = np.linalg.inv(np.eye(len(weighted)) + weighted @ dense)
    mean = start + dense @ (covariance @ (weighted @ (targets.T.ravel() - start)))
    scores, leverage = map(np.array, zip(*(head.machine.assess(z) for head in heads), strict=True))
    np.testing.assert_allclose(scores.ravel(), mean, atol=1e-6)
    variance = leverage / np.array([[machine.C] for machine in priors])
    np.testing.assert_allclose(variance.ravel(), ((dense @ covariance) * dense).sum(1), rtol=1e-4)


def test_friction_that_stalls_grows_with_the_load_and_differs_by_direction_is_learned():
    def rubbed(x, y):
        dq = x[:, 3:6]
        dry = 0.05 * size * (1 + np.exp(-((dq / 0.15) ** 2)) + 0.4 * (dq > 0)) + 0.08 * np.abs(y)
        return x, y + dry * np.tanh(dq / 0.02)

    arm = Arm(2, 3)
    size = arm.record(500)[1].std(0)
    (x, y), (new, plain) = rubbed(*arm.record(3000)), arm.record(1000)
    model, truth = tune(x, y, kernel="chain").model, rubbed(new, plain)[1]
    assert nmse(model.predict(new), truth) < nmse(plain, truth) / 20
    assert "load(" in model.describe()[1]["kernel"]


def test_false_torques_are_left_out_and_counted():
    arm, rng = Arm(5, 3), np.random.default_rng(0)
    (x, y), (new, truth) = arm.record(2000), arm.record(1000)
    false = y.copy()
    false[::25, 1] += rng.choice([-1, 1], 80) * y[:, 1].std()
    clean, result = tune(x, y), tune(x, false)
    assert nmse(result.model.predict(new), truth) < 2 * nmse(clean.model.predict(new), truth)
    assert result.outliers == pytest.approx(80 + clean.outliers, rel=0.1)


def test_the_evolution_resumes_from_its_log_and_keeps_to_its_budget(tmp_path):
    rows, log = Arm(0, 3).record(1000), tmp_path / "log"
    first = tune(*rows, log=log)
    lines = log.read_text().splitlines(keepends=True)
    assert all("chain(axes=" in line for line in lines)
    log.write_text("".join(lines[:50]))
    assert tune(*rows, log=log).model.describe() == first.model.describe()
    assert log.read_text() == "".join(lines)
    assert 50 < tune(*rows, evaluations=60).evaluations <= 60


@pytest.mark.slow
def test_dask_evolves_the_same_geometry():
    from distributed import LocalCluster

    rows = Arm(0, 3).record(1000)
    options = {"host": "127.0.0.1", "dashboard_address": None, "threads_per_worker": 1}
    options |= {"scheduler_kwargs": {"dashboard": False, "dashboard_address": "127.0.0.1:0"}}
    with LocalCluster(n_workers=1, **options) as cluster:
        remote = tune(*rows, scheduler=cluster.scheduler_address)
        assert cluster.scheduler.n_tasks > 50
    assert remote.model.describe() == tune(*rows).model.describe()


def test_a_urdf_gives_the_body_that_pinocchio_reads(tmp_path):
    path = write_urdf(tmp_path / "arm.urdf", JOINTS + FINGERS)
    expected = true_body(pin.buildModelFromUrdf(path))
    for named, inputs, count in (
        (None, [], 3),
        ("waist,shoulder,elbow,left", [], 4),
        (None, ["q_waist", "q_shoulder"], 2),
    ):
        body = read_body(path, named, inputs, count)
        np.testing.assert_allclose(body.frames[:, :, 2], expected.frames[:count, :, 2], atol=1e-12)
        np.testing.assert_allclose(body.offsets, expected.offsets[:count], atol=1e-12)
        assert body.slides == expected.slides[:count]


@pytest.mark.slow
def test_a_right_urdf_is_used_and_a_wrong_one_is_named(tmp_path):
    text = write_urdf(
        tmp_path / "arm.urdf", JOINTS + [(n, "fixed", *rest) for n, _, *rest in FINGERS]
    )
    arm = Arm(0, 3)
    arm.model = pin.buildModelFromUrdf(text)
    arm._data = arm.model.createData()
    np.savetxt(rows := tmp_path / "rows", np.hstack(arm.record(3000)))

    def run(path):
        flags = ["--inputs", "1-9", "--outputs", "10-12", "--json", "--save", tmp_path / "m"]
        return evokm("tune", rows, *flags, "--urdf", path, check=False)

    assert "the geometry was given" in json.loads(run(text).stdout)["reason"]
    x, y = arm.record(1000)
    assert nmse(Model.load(tmp_path / "m").predict(x), y) < 0.02
    bent = [JOINTS[0], (*JOINTS[1][:4], "1 0 0"), JOINTS[2]]
    assert "does not describe this arm" in run(write_urdf(tmp_path / "b", bent)).stderr
    assert "Name theirs in urdf_joints" in run(write_urdf(tmp_path / "c", JOINTS[:2])).stderr
    (tmp_path / "cut").write_text((tmp_path / "b").read_text()[:-200])
    assert "is not a URDF file" in run(tmp_path / "cut").stderr
    assert "cannot be read" in run(tmp_path / "none").stderr


@seeds()
def test_laps_cannot_vouch_for_each_other(seed):
    def lap(rng, laps):
        angle = np.arange(20 * laps)[:, None] * np.pi / 10 * [1, 2, 1, 3] + rng.uniform(0, 6, 4)
        size = rng.uniform(0.1, 1, 4)
        x = np.hstack([size * np.sin(angle), size * [1, 2, 1, 3] * np.cos(angle)])
        y = np.sin(x[:, 0] + x[:, 1]) + 0.3 * np.tanh(9 * x[:, 4]) + x[:, 2] * x[:, 5]
        return x + rng.normal(0, 1e-3, x.shape), y[:, None] + rng.normal(0, 0.01, (len(x), 1))

    rng = np.random.default_rng(seed)
    rows, (x, y) = lap(rng, 4), lap(rng, 1)
    ours, blocked = tune(*rows), tune(*rows, folds="blocked")
    assert "The laps repeat" in ours.reason and "cv_error flatters" in blocked.reason
    assert ours.cv_error > 2 * blocked.cv_error
    assert nmse(ours.model.predict(x), y) < 1.5 * max(1, nmse(rows[1].mean(), y))


def test_select_counts_the_user_s_inputs_though_an_angle_takes_two_columns():
    x = np.random.default_rng(0).uniform(-180, 180, (100, 2))
    result = tune(x, x[:, 1], periods={"x1": 360}, kernel="select(linear, inputs=[2])")
    assert result.cv_error < 1e-9
    copy = decode(Model, encode(result.model))
    assert copy.describe()[0]["kernel"] == "select(linear(), inputs=[2])"
    np.testing.assert_allclose(copy.predict(x)[:, 0], x[:, 1], atol=1e-3)
