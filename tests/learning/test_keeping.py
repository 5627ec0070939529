"""What was known stays known, whether its rows are still there or not."""

import numpy as np
import pytest

from arms import Arm
from evokm_node import tune
from evokm_node.kernels.atoms import Rbf
from evokm_node.learning.events import Rule
from evokm_node.learning.retuning.comparison import Comparison
from evokm_node.machines.lssvm import Basis, fit_reduced, updated
from evokm_node.simulation.robot import Robot
from recordings import nmse
from seeds import long, seeds
from stories import healthy
from streams import Stream


def pick_and_place(arm, noise, rng, seconds):
    """Stamps, positions and velocities, and torques with a ripple that the chain lacks."""
    t, start = np.arange(50 * seconds) / 50, arm.motion(1)[0, :7]
    way, angle = rng.uniform(-0.3, 0.3, 7), 1.7 * t[:, None]
    x = np.hstack(
        [start + way * np.sin(angle), 1.7 * way * np.cos(angle), -2.89 * way * np.sin(angle)]
    )
    y = arm.forces(x)
    return t, x[:, :14], y + noise * (np.sin(9 * x[:, :7]) + rng.normal(size=y.shape))


@pytest.mark.slow
@pytest.mark.parametrize(("seed", "start"), [(0, "model"), long(1, "state")])
def test_a_narrow_job_spares_a_commissioned_arm(seed, start):
    arm, settings = Arm(seed, 7), {"derive": [*range(8, 15)]}
    (x, y), t, stream = arm.record(6000), np.arange(6000) / 100, Stream(14, 7, **settings)
    if start == "model":
        stream.learner.adopt(tune(x[::2, :14], y[::2], t=t[::2], **settings).model, "test")
    else:
        stream.feed(x[::2, :14], y[::2], t[::2], batch=1500)
    noise = (y - arm.forces(x)).std(0)
    poses = arm.motion(3000)[::10] * (np.arange(21) < 7)

    def gravity_error():
        """As its sensors would measure it."""
        squared = (stream.learner.serving.predict(poses) - arm.forces(poses)) ** 2
        return np.sqrt(np.mean(squared) + np.mean(noise**2))

    before, (t, x, y) = gravity_error(), pick_and_place(arm, noise, np.random.default_rng(seed), 80)
    for count, part in enumerate(np.array_split(np.arange(len(t)), 16)):
        stream.feed(x[part], y[part], 100 + t[part])
        if count in (2, 15):
            stream.learner.retrain()
            stream.settle()
        assert gravity_error() < 2**0.5 * before < 0.5
    assert stream.status("retunes") >= 3


@pytest.mark.slow
def test_new_territory_is_learned_and_the_old_kept():
    """One robot, on which plain least squares bends the old workspace. The campaign has rates."""
    robot, stream, before = healthy(5)
    pose = robot.pose(robot.time + np.arange(3000) / 50)
    pose[:, 0] += np.minimum(np.arange(3000), 45)
    for part in np.split(pose[:2500], 25):
        stream.feed(robot.encoders(part), robot.head(part), batch=100)
        assert stream.error(robot) < 2 * before
    assert nmse(stream.learner.serving.predict(pose[2500:]), robot.gaze(pose[2500:])) < 0.01


@pytest.mark.slow
@seeds(2)
def test_a_loaded_model_outlives_a_rest_and_a_corner(model, seed):
    robot, stream = Robot(0), Stream(tuning={"seed": seed})
    stream.learner.adopt(model, "test")
    before, pose = stream.error(robot), robot.pose(100 + np.arange(2500) / 50)
    pose = 0.15 * np.vstack([pose[:1].repeat(700, 0), pose]) + [35, 0, 0, 20]
    errors = []
    for count, part in enumerate(np.split(pose, 16)):
        stream.feed(robot.encoders(part), robot.head(part))
        if count % 5 == 4:
            stream.learner.retrain()
            stream.settle()
        errors.append(stream.error(robot))
    assert stream.status("retunes") >= 3
    assert max(errors) < 2 * before


def test_a_machine_that_grows_is_a_gaussian_process():
    rng, kernel = np.random.default_rng(0), Rbf(2.0)
    x = np.vstack([rng.uniform(-1, 0, (40, 2)), rng.uniform(0, 2, (40, 2))])
    y, query = np.sin(x.sum(1, keepdims=True)), rng.uniform(-1, 2, (50, 2))
    first = fit_reduced(Basis(kernel, x[:40]), 100.0, x[:40], y[:40])
    grown = first.grown(x[40:], 300)
    np.testing.assert_allclose(grown.assess(query)[1], first.assess(query)[1], rtol=1e-5)
    k = kernel(x, x) + 1e6 + np.eye(80) / 100  # a wide prior on the bias
    exact = (kernel(query, x) + 1e6) @ np.linalg.solve(k, y)
    [learned] = updated([grown], x[40:], [y[40:]], [1.0])
    np.testing.assert_allclose(learned.predict(query), exact, atol=0.005)
    assert len(first.grown(x[40:], 45).basis.centres) == 45


def test_rows_that_contradict_a_model_cannot_bend_it_elsewhere(gaussian, robot):
    model, stream = gaussian, Stream(tuning={"kernel": "ard"})
    pose = robot.pose(np.arange(500) / 50)
    pose[:, 0] += 50
    stream.learner.adopt(model, "test")
    stream.feed(pose, 1.5 * robot.gaze(pose))
    free = model.updated(model.inputs.encode(pose), model.outputs.encode(1.5 * robot.gaze(pose)))
    stream.feed(*robot.move(150))
    x, y = robot.workspace()
    before, bent = (nmse(own.predict(x), y) for own in (model, free))
    assert stream.error(robot) < bent / 10 and bent > 20 * before


def test_luck_seldom_wins():
    rng = np.random.default_rng(0)

    def wins(gain):
        ours, theirs = rng.normal(size=(2, 50)) ** 2  # each stretch's loss
        return Comparison.of(gain * ours, theirs).rule

    assert np.mean([wins(1.0) is Rule.BETTER for _ in range(1000)]) < 0.2
    assert np.mean([wins(0.3) is Rule.BETTER for _ in range(1000)]) > 0.9


def test_a_body_that_was_asked_for_wins_a_tie_but_no_more():
    rules = [Comparison(error, 1.0, 0.0, gains_body=True).rule for error in (0.98, 1.02, 2.0)]
    assert rules == [Rule.BODY, Rule.BODY, Rule.WORSE]
