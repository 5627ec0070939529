"""The model as a function of the archive, and the archive's limits."""

import numpy as np
import pytest

from evokm_node import tune
from evokm_node.learning.archive import Archive, Blocks, Label
from evokm_node.learning.changes import Cause, Change
from evokm_node.learning.refit import BIAS, Refit, RefitProblem
from streams import Stream

STEP = {"times": (2.0, 2.0), "shares": (0.0, 1.0)}  # after the first 100 rows


def problem_of(x, y, changes):
    layout, clock = Stream(x.shape[1], 1).learner.layout, np.arange(len(x)) / 50
    blocks = Blocks(np.column_stack([clock, clock, x, y]), clock, np.zeros(len(x), int))
    return RefitProblem(layout, blocks, np.ones(len(x), int), changes)


@pytest.mark.parametrize("cause", [Cause.OUTPUT_OFFSET, Cause.UNKNOWN])
def test_a_refit_is_the_gaussian_process_with_a_term_for_the_change(cause):
    rng = np.random.default_rng(0)
    x, query = rng.uniform(-1, 1, (160, 2)), rng.uniform(-1, 1, (30, 2))
    later = np.arange(160) >= 100
    y = x @ [1, 2] + later * (0.5 + 0.3 * x[:, 0]) + 0.05 * rng.standard_normal(160)
    model = tune(x[:100], y[:100], kernel="linear", C=100.0, evaluations=0).model
    change = Change(cause, (0,) * (cause is not Cause.UNKNOWN), **STEP)
    fitted, changes, _ = Refit(problem_of(x, y, {1: change}), model, 0).result()

    [head], noise, scale = model.heads, model.noise[1, 0], changes[1].scale
    z, asked, C = model.inputs.encode(x), model.inputs.encode(query), head.machine.C

    def prior(a, b):
        return noise * C * (head.machine.basis.kernel(a, b) + BIAS**2)

    gram, cross = prior(z, z) + noise * np.eye(160), prior(asked, z)
    if cause is Cause.UNKNOWN:  # the earlier rows have further weights of their own
        gram += scale**2 * prior(z, z) * np.outer(~later, ~later)
    else:
        gram, cross = gram + scale**2 * np.outer(later, later), cross + scale**2 * later
    expected = cross @ np.linalg.solve(gram, model.outputs.encode(y[:, None]))
    np.testing.assert_allclose(fitted.scores(asked), expected, atol=1e-6)


def test_an_unknown_change_that_never_was_fades():
    rng = np.random.default_rng(0)
    x = rng.uniform(-1, 1, (200, 2))
    y = np.sin(2 * x).sum(1) + 0.02 * rng.standard_normal(200)
    model = tune(x[:100], y[:100], workers=1).model

    def scale(outputs):
        return Refit(problem_of(x, outputs, {1: Change(**STEP)}), model, 0).changes[1].scale

    assert 30 * scale(y) < scale(y + (np.arange(200) >= 100) * np.cos(3 * x[:, 0]))


def test_a_full_context_evicts_a_narrow_job_and_keeps_the_workspace(model, robot):
    archive, (x, y) = Archive(Stream().learner.layout, window=1000), robot.move(5500)
    x[500:] = 0.05 * x[500:] + 0.95 * x.mean(0)
    rows = np.column_stack([np.arange(5500), np.arange(5500) / 50, x, y])
    for part in np.split(rows, 110):
        archive.add(1, Blocks(part, part[:, 1], np.full(50, Label.GOOD)))
        archive.evict(1, model)
    numbers = archive.of(1).rows[:, 0]
    assert len(numbers) <= 1000 and (numbers < 500).sum() > 400 and numbers[-1] == 5499
