"""The one regression, against the dense formulas of a Gaussian."""

import numpy as np
import pytest
from scipy import stats
from scipy.linalg import block_diag

from evokm_node import regression
from evokm_node.cholesky import inverse_factor_anyway


@pytest.mark.parametrize("shared", [0, 3])
def test_groups_of_outputs_get_the_dense_posterior_and_evidence(shared):
    rng, n, outputs = np.random.default_rng(0), 20, [2, 1]
    own = [rng.normal(size=(n, m)) for m in (4, 40)]
    rest = [rng.normal(size=(n, p, shared + 1)) for p in outputs]
    tables = [np.hstack([x, s.reshape(n, -1)]) for x, s in zip(own, rest, strict=True)]
    found = regression.solve([table.T @ table for table in tables], shared, outputs)

    stacked = np.vstack([rest[0][:, 0], rest[0][:, 1], rest[1][:, 0]])
    design, y = np.hstack([stacked[:, :-1], block_diag(own[0], own[0], own[1])]), stacked[:, -1]
    covariance = np.linalg.inv(design.T @ design + np.eye(design.shape[1]))
    means = [found.mean, *(group.mean.T.ravel() for group in found.groups)]
    np.testing.assert_allclose(np.concatenate(means), covariance @ design.T @ y, atol=1e-10)
    last, through = found.groups[1], found.groups[1].pull[:, 0] @ found.root
    marginal = last.root @ last.root.T + through @ through.T
    np.testing.assert_allclose(marginal, covariance[-40:, -40:], atol=1e-10)
    density = stats.multivariate_normal(cov=design @ design.T + np.eye(len(y))).logpdf(y)
    assert found.misfit + found.volume + len(y) * np.log(2 * np.pi) == pytest.approx(-2 * density)


def test_a_covariance_that_cancellation_has_made_indefinite_is_still_factored():
    basis = np.linalg.qr(np.random.default_rng(0).normal(size=(5, 5)))[0]
    matrix = basis * [1.0, 0.5, 0.1, 1e-9, -1e-8] @ basis.T
    inverse = inverse_factor_anyway(matrix)
    np.testing.assert_allclose(np.linalg.inv(inverse.T @ inverse), matrix, atol=1e-7)
