import pickle

import numpy as np
import pytest

from evokm_node import EvokmError, Model, parse_kernel, tune
from evokm_node.machines.linalg import choose_centres
from evokm_node.machines.lssvm import Basis, fit_full, fit_reduced, updated
from evokm_node.machines.validation import validate_full, validate_reduced

RNG = np.random.default_rng(0)
X, NEW = RNG.normal(size=(60, 3)), RNG.normal(size=(9, 3))
Y = np.column_stack([np.sin(X[:, 0]) + 90, X[:, 1] * X[:, 2]]) + 0.1 * RNG.normal(size=(60, 2))
KERNEL, CENTRES = parse_kernel("rbf(gamma=0.4) + 0.1*poly(degree=2, c=1)"), X[:15]


def equation_2_37(C, x, y, new):
    ones = np.ones((len(x), 1))
    left = np.block([[KERNEL(x, x) + np.eye(len(x)) / C, ones], [ones.T, 0]])
    solution = np.linalg.solve(left, np.vstack([y, [0, 0]]))
    return KERNEL(new, x) @ solution[:-1] + solution[-1]


def equation_2_43(C, x, y, new):
    design = np.column_stack([KERNEL(x, CENTRES), np.ones(len(x))])
    left = design.T @ design + np.pad(KERNEL(CENTRES, CENTRES), (0, 1)) / C
    solution = np.linalg.solve(left, design.T @ y)
    return KERNEL(new, CENTRES) @ solution[:-1] + solution[-1]


@pytest.mark.parametrize("C", [0.01, 10, 1e4])
def test_both_machines_solve_their_equations(C):
    full, reduced = fit_full(KERNEL, C, X, Y), fit_reduced(Basis(KERNEL, CENTRES), C, X, Y)
    np.testing.assert_allclose(full.predict(NEW), equation_2_37(C, X, Y, NEW), atol=1e-7)
    np.testing.assert_allclose(reduced.predict(NEW), equation_2_43(C, X, Y, NEW), atol=1e-7)


@pytest.mark.parametrize("Cs", [[5.0], [0.1, 30.0, 1e3]])
@pytest.mark.parametrize("kind", ["blocked", "shuffled", "holdout", "loo"])
def test_fast_validation_equals_refitting(Cs, kind):
    order = np.random.default_rng(1).permutation(60) if kind == "shuffled" else np.arange(60)
    folds = np.array_split(order, 60 if kind == "loo" else 7)[-1 if kind == "holdout" else 0 :]
    given = (KERNEL, np.array(Cs), X, Y, None if kind == "loo" else folds)
    fast = {equation_2_37: validate_full(*given), equation_2_43: validate_reduced(*given, CENTRES)}
    for solve, predictions in fast.items():
        for index, C in enumerate(Cs):
            refits = [solve(C, np.delete(X, f, 0), np.delete(Y, f, 0), X[f]) for f in folds]
            np.testing.assert_allclose(predictions[:, index], np.vstack(refits), atol=1e-6)


def test_leverage_is_the_gaussian_process_variance():
    k = lambda a, b: KERNEL(a, b) + 1e6  # noqa: E731  (a wide prior on the bias)
    across = k(NEW, X)
    variance = k(NEW, NEW) - across @ np.linalg.solve(k(X, X) + np.eye(60) / 10, across.T)
    np.testing.assert_allclose(
        fit_full(KERNEL, 10, X, Y).assess(NEW)[1], 10 * np.diag(variance), rtol=1e-4
    )


@pytest.mark.long
def test_recursive_updates_equal_a_batch_fit_after_two_million_rows():
    rng, kernel = np.random.default_rng(2), parse_kernel("rbf(gamma=0.02)")  # nearly singular
    x = rng.normal(size=(2_000_000, 3))
    x[500_000:1_500_000] = x[0]  # a long rest is what ruins the plain covariance form
    y = np.sin(x[:, :1]) + 0.01 * rng.normal(size=(len(x), 1))
    basis = Basis(kernel, x[:25])
    machine = fit_reduced(basis, 1e6, x[:50], y[:50])
    for at in range(50, len(x), 25):
        [machine] = updated([machine], x[at : at + 25], [y[at : at + 25]], [1.0])
    # What the centres do not span of a later row counts as its noise.
    design = basis(x)
    roots = (1 + 1e6 * basis.unexplained(x, design) * (np.arange(len(x)) >= 50))[:, None] ** -0.5
    features, new = roots * design @ basis.lift(), basis(NEW) @ basis.lift()
    covariance = np.linalg.inv(features.T @ features + np.diag([*[1e-6] * len(basis), 0]))
    leverage = (new @ covariance * new).sum(1) + 1e6 * basis.unexplained(NEW, basis(NEW))
    batch = new @ covariance @ (features.T @ (roots * y)), leverage
    for ours, theirs in zip(machine.assess(NEW), batch, strict=True):
        np.testing.assert_allclose(ours, theirs, rtol=1e-4, atol=1e-5)


def test_centres_stop_at_the_kernels_rank():
    assert len(choose_centres(parse_kernel("poly(degree=2, c=1)"), X, 50, 0.0)) == 10


@pytest.mark.parametrize("machine", ["full", "reduced"])
@pytest.mark.parametrize("kernel", ["ard", "poly", "sigmoid", "linear"])
def test_duplicates_and_constant_columns_are_harmless(machine, kernel):
    x = np.column_stack([X[:20].repeat(3, 0), np.full(60, 7.0)])
    y = np.column_stack([x[:, 0] + 90, np.full(60, -3.0)])
    predicted = tune(x, y, kernel=kernel, machine=machine, evaluations=30).model.predict(x)
    np.testing.assert_allclose(predicted, y, atol=0.2)


def test_the_single_row_path_agrees_with_the_batch_path(gaussian, robot):
    model = gaussian
    x = np.vstack([robot.workspace(20)[0], [[500, 0, 0, 40], [60, 10, -80, 40]]])
    batch = model.answer(x)
    rows = [model.answer(row) for row in x]
    for ours, expected in zip(zip(*rows, strict=True), batch, strict=True):
        np.testing.assert_allclose(np.concatenate(ours), expected, rtol=1e-5)
    np.testing.assert_allclose([model.predict(row) for row in x], batch.y, rtol=1e-6)
    assert batch.novel[-2:].all() and batch.novel.mean() < 0.3
    assert (batch.std[-2] > 10 * np.median(batch.std, 0)).all()


def test_a_model_survives_its_file(model, robot, tmp_path):
    x = robot.workspace(20)[0]
    model.predict(x[0])
    model.save(tmp_path / "m")
    for copy in (Model.load(tmp_path / "m"), pickle.loads(pickle.dumps(model))):
        np.testing.assert_allclose(copy.answer(x).std, model.answer(x).std, rtol=1e-6)
        np.testing.assert_allclose(copy.predict(x), model.predict(x), rtol=1e-12)
    content = bytearray((tmp_path / "m").read_bytes())
    content[5000] ^= 1
    (tmp_path / "m").write_bytes(content)
    with pytest.raises(EvokmError, match="checksum"):
        Model.load(tmp_path / "m")


def test_angles_wrap_in_inputs_outputs_and_slopes():
    x = RNG.uniform(-180, 180, (300, 1))
    model = tune(x, (x + 270) % 360 - 180, periods={"x1": 360, "y1": 360}, evaluations=10).model
    queries = [[179.9], [-179.9], [89.0], [91.0], [449.0]]
    np.testing.assert_allclose(
        model.predict(queries)[:, 0], [-90.1, -89.9, 179, -179, 179], atol=0.05
    )
    assert model.jacobian([179.9])[0, 0] == pytest.approx(1, abs=0.01)
    assert model.answer(queries).std.max() < 0.5


def test_a_fit_survives_a_regularisation_that_rounding_swamps():
    x = np.random.default_rng(0).normal(size=(60, 2))
    y, kernel = x[:, :1] ** 2, parse_kernel("poly(degree=8, c=64)")
    for machine in (
        fit_full(kernel, 1e9, x, y),
        fit_reduced(Basis(kernel, x), 1e9, x[:30], y[:30]),
    ):
        np.testing.assert_allclose(machine.predict(x[:30]), y[:30], atol=1e-3)
