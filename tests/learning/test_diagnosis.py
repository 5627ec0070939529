"""The filter names what has changed, and how much."""

import numpy as np
import pytest
from scipy import special, stats

from evokm_node import EvokmError
from evokm_node.learning.constants import EVIDENCE
from evokm_node.learning.diagnosis.frames import SCALES, USUAL, Frames
from evokm_node.learning.diagnosis.noise import Noise
from evokm_node.machines.model_file import decode, encode
from evokm_node.simulation.robot import DAMAGES, NOISE
from seeds import seeds
from stories import TROUBLE, Cell, commissioned, healthy
from streams import Stream


def test_the_evidence_is_the_density_of_students_t(model, robot):
    layout, (x, y) = Stream().learner.layout, robot.move(60)
    t, density = np.arange(60) / 50, Noise.of(3, 10).density(1.0)
    frames = Frames(model, layout, density, np.column_stack([t, t, t, t, x, y + 1]), [0.2])
    features = np.random.default_rng(0).normal(1e-3, 1e-3, (len(frames.rows), 3, 4))
    b, r = frames.framed(features), frames.framed(frames.scored.residuals[..., None])[:, 0]
    noise = density.covariance(frames._mean, frames.clock, frames.columns) + frames.doubt

    def log(scale):
        return stats.multivariate_t(shape=noise + scale**2 * b @ b.T, df=density.freedom).logpdf(r)

    expected = special.logsumexp([*map(log, SCALES)], b=USUAL / USUAL.sum()) - log(0)
    nothing = frames.plain(0 * frames.scored.residuals).evidence
    assert frames.fit(features).evidence - nothing == pytest.approx(expected, abs=1e-6)
    assert frames.fit_gram(b @ b.T).evidence - nothing == pytest.approx(expected, abs=1e-6)


@pytest.mark.parametrize("outputs", [1, 3, 7])
def test_the_alarm_has_the_stated_rate(outputs):
    density = Noise.of(outputs, 100).density(1.0)
    length = np.sqrt(outputs * stats.f(outputs, density.freedom).isf(np.exp(-EVIDENCE)))
    z = length * np.linalg.cholesky(density.slow)[:, :1].T
    assert density.rarity(z)[0] == pytest.approx(EVIDENCE, abs=0.2)


def with_outliers(rng, y):
    return y + (rng.random((len(y), 1)) < 0.03) * rng.choice([-1, 1], y.shape) * 60 * NOISE


@seeds(5)
@pytest.mark.parametrize(
    "cause, channel, size",
    [("input_offset", "x4", 8), ("output_offset", "y2", 3), ("output_gain", "y1", 0.3)],
)
def test_reaching_with_false_detections_is_told_what_changed(seed, cause, channel, size):
    (robot, stream, before), rng = healthy(seed), np.random.default_rng(seed)
    gain, offset = [1 + size * (cause == "output_gain"), 1, 1], [0, size * (channel == "y2"), 0]
    robot.damage = DAMAGES["slip"].scaled(cause == "input_offset")
    x, truth = robot.workspace()

    def error():
        model = decode(type(serving := stream.learner.serving), encode(serving))
        np.testing.assert_allclose(model.predict(x[0]), serving.predict(x[:1])[0], atol=1e-6)
        return ((model.predict(x) - truth * gain - offset) ** 2 / truth.var(0)).mean() - before

    caused, rows = error(), robot.move(150)
    stream.feed(rows[0], with_outliers(rng, rows[1] * gain + offset))
    [drift] = stream.events("drift")
    assert (drift["cause"], drift["channel"]) == (cause, channel) and error() < 0.03 * caused
    assert drift["size"] == pytest.approx(size, rel=0.1) and 0 < drift["size_std"] < 0.1 * size


@seeds(2)
def test_no_error_is_so_large_that_it_passes_for_ignorance(seed):
    model, robot = (story := healthy(seed))[1].learner.serving, story[0]
    stream = Stream(outputs=[{"name": f"y{n}", "limits": [-1e6, 1e6]} for n in (1, 2, 3)])
    stream.learner.adopt(model, "loaded")
    for gain, rows in ((1, 200), (1000, 300), (1, 200)):
        x, y = robot.move(rows)
        stream.feed(x, y * [gain, 1, 1])
    there, back = stream.events("drift")
    assert (there["cause"], there["size"]) == ("output_gain", pytest.approx(999, rel=0.05))
    assert back["context"] == 1 and stream.error(robot) < 1.5 * story[2]


@seeds(2)
def test_what_no_named_cause_removes_starts_a_search(seed):
    robot, stream, _ = healthy(seed)
    robot.damage = DAMAGES["bent"]
    stream.feed(*robot.move(1000))
    [change] = stream.status("changes")
    assert change["cause"] == "unknown" and "size" not in change
    assert len(stream.events("drift")) == 1 and stream.events("job_started")
    assert stream.error(robot) < 1e-3


@seeds(2)
@pytest.mark.parametrize("damage, cause", [("tool", "tool"), ("bump", "sensor_moved")])
def test_a_stream_names_a_move_of_the_tool_or_the_sensor(seed, damage, cause):
    robot, stream, _ = healthy(seed)
    before, robot.damage = robot.workspace()[1], DAMAGES[damage]
    stream.feed(*robot.move(600))
    [_], [drift] = stream.events("drift"), stream.status("changes")
    size = np.sqrt(((robot.workspace()[1] - before) ** 2).sum(1).mean())
    assert (drift["cause"], drift["size"]) == (cause, pytest.approx(size, rel=0.25))
    assert stream.error(robot) < 1e-3


@seeds(2)
def test_slow_wear_stays_in_its_context_and_has_a_trend(seed):
    robot, stream, before = healthy(seed)
    for second in range(60):
        robot.damage = DAMAGES["slip"].scaled(min(second, 40) / 60)
        stream.feed(*robot.move(50))
    first = stream.events("drift")[0]
    assert first["reason"] == "slow change" and stream.status("contexts") == 1
    assert stream.error(robot) < 10 * before and all(own["trend"] for own in stream.status("wear"))


def test_parts_are_weighed_within_a_second():
    cell = Cell()
    for kilograms in (0.5, 3, 1.5, 0, 3):
        cell.arm.carry(kilograms)
        assert cell.work(1) < 0.4
        assert cell.stream.status("payload")["mass"] == pytest.approx(kilograms, abs=0.1)
        cell.work(2.6)
    sizes = [
        (event["cause"], round(2 * event["size"]) / 2) for event in cell.stream.events("drift")
    ]
    assert sizes == [("payload", size) for size in (0.5, 2.5, -1.5, -1.5, 3)]
    assert cell.stream.status("contexts") == 4


@pytest.mark.parametrize("force", [(20, -20, 10), (0, 0, -30)], ids=["sideways", "downwards"])
def test_an_obstacle_stays_a_contact_and_is_never_served(force):
    cell, stream = (cell := Cell()), cell.stream
    cell.work(1)
    stream.residuals = []
    assert cell.work(5, force) < 0.2 and stream.status("state") == "contact"
    found = np.array([message["force"] for message in stream.residuals])
    cell.work(1)
    assert [e["event"] for e in stream.events(*TROUBLE, "contact_ended")] == [
        "contact",
        "contact_ended",
    ]
    # Four joints feel only a part of a force, and with no URDF only the vertical is known.
    felt = np.array([cell.felt(q, force) for q in cell.x[100 : 100 + len(found), :4]])
    for size in (lambda own: own[:, 2], lambda own: np.linalg.norm(own, axis=1)):
        assert np.median(np.abs(size(found) - size(felt))) < 4.5  # 4.1 N sideways
    assert 15 < np.linalg.norm(stream.events("contact_ended")[0]["force"]) < 35


def test_standing_joints_do_not_narrow_std():
    """Friction may hide any error there, so small ones say nothing of the noise."""
    cell = Cell()
    before, x = cell.stream.learner.serving.answer(cell.x[:300]).std, cell.x[:1500].copy()
    x[:, [1, 2, 3]], x[:, [5, 6, 7, 9, 10, 11]] = x[0, [1, 2, 3]], 0
    cell.x = x
    cell.work(15)
    ratios = cell.stream.learner.serving.answer(Cell().x[:300]).std / before
    assert np.median(ratios, axis=0).min() > 0.75


def test_a_loaded_model_knows_its_robots_rest():
    (arm, commissioned_stream), stream = commissioned(), Stream(12, 4)
    stream.learner.adopt(commissioned_stream.learner.serving, "test")
    rng, pose = np.random.default_rng(0), arm.motion(1) * np.repeat([1, 0, 0], 4)
    x = pose + rng.normal(0, 1e-4, (1000, 12))
    stream.feed(x, arm.forces(pose) + rng.normal(0, 1e-3, (1000, 4)), np.arange(1000) / 100)
    assert stream.status("rows") <= 150 and not stream.events("job_started")


def test_friction_is_named_and_a_glitch_of_a_velocity_is_a_spike():
    cell = Cell()
    cell.x[50:550:50, 5] += 1
    cell.noise[50:550:50] -= cell.arm.forces(cell.x[50:550:50]) - cell.arm.forces(cell.x[51:551:50])
    cell.work(6)
    assert [e.get("channels") for e in cell.stream.events(*TROUBLE)] == [["x6"]] * 10
    cell.arm._friction[1, 1] += 0.8
    cell.work(6)
    [drift] = cell.stream.events("drift")
    assert (drift["cause"], drift["channel"]) == ("friction", "y2")
    assert drift["size"] == pytest.approx(0.8, rel=0.15)


def test_a_named_context_is_binding():
    cell, learner = (cell := Cell()), cell.stream.learner
    learner.name(1, "empty")
    for name, kilograms, mass in (("a", 1, None), ("b", 2, 2.0), ("a", 1, None), ("b", 1, None)):
        cell.arm.carry(kilograms)
        cell.work(0.1)  # the word comes late
        learner.enter(name, 10 + (cell.row - 10) / 100, mass)
        assert mass is None or abs(cell.stream.status("payload")["mass"] - mass) < 0.05
        assert cell.work(3) < 0.3 and cell.stream.status("context_name") == name
    named = {own["name"]: own for own in learner.contexts() if own["name"]}
    assert named["a"]["rows"] <= 620 and named["a"]["payload"]["mass"] == pytest.approx(1, abs=0.1)
    assert cell.stream.events("drift")[-1]["context"] == named["b"]["context"]  # it disagrees


def test_a_mass_needs_a_body():
    with pytest.raises(EvokmError, match="needs a model with a body"):
        healthy(0)[1].learner.enter("full", mass=1.0)
