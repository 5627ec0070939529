"""A mapping that gets separate poses, and the poses that it proposes."""

import dataclasses

import numpy as np
import pytest

import calibrations
import kinematics
import recalibration
from chains import Rig, transform
from evokm_node import EvokmError, tune
from evokm_node.exploration.design import propose
from evokm_node.exploration.joints import Known
from streams import Stream
from warm_ups import once


class Cell:
    """In millimetres and radians."""

    def __init__(self, step):
        rig = Rig.drawn(0, "position", filed=True)
        self.rig = dataclasses.replace(rig, factors=1 + 0 * rig.factors, length_unit=1000.0)
        self.stream, self._step, self._now = Stream(len(rig.order), 3), step, 0.0

    def work(self, count, batch=1, spoil=lambda y: y):
        t = self._now + (self._step or 0) * np.arange(1, count + 1)
        x, self._now = self.rig.poses(count), t[-1]
        self.stream.feed(x, spoil(self.rig.read(x)), t if self._step else None, batch)

    def change(self, **changes):
        self.rig = dataclasses.replace(self.rig, **changes)

    def miss(self):
        return self.rig.miss(self.stream.learner.serving.predict(x := self.rig.poses(200)), x)

    def drifts(self):
        return [(own["cause"], own.get("size")) for own in self.stream.events("drift")]


@once
def calibrated(step):
    (cell := Cell(step)).work(60)
    return cell


@pytest.mark.parametrize("step, batch", [(1.0, 1), (3600.0, 1), (None, 1), (None, 20), (5.0, 20)])
def test_there_is_a_chain_by_the_twentieth_pose_and_none_is_dropped(step, batch):
    (cell := Cell(step)).work(20, batch)
    assert cell.stream.learner.serving.kinematics and cell.miss() < 2
    cell.work(60, batch)
    assert cell.stream.status("dropped") == {} and cell.stream.condition() == "healthy"


@pytest.mark.parametrize("step", [10.0, None])
@pytest.mark.parametrize(
    "cause, size", [("tool", 80), ("sensor_moved", 30), ("input_offset", 0.02)]
)
def test_a_change_is_named_and_mended_within_five_poses(step, cause, size):
    cell = calibrated(step)
    changes = {
        "tool": {"tool": cell.rig.tool @ transform(shift=np.array([0, 0.048, 0.064]))},
        "sensor_moved": {"mount": transform(shift=np.array([0.018, 0.024, 0])) @ cell.rig.mount},
        "input_offset": {"zeros": 0.02 * np.eye(len(cell.rig.order))[1]},
    }
    cell.change(**changes[cause])
    cell.work(5)
    assert cell.drifts() == [(cause, pytest.approx(size, rel=0.1))] and cell.miss() < 2.5
    cell.work(30)
    assert len(cell.drifts()) == 1 and cell.miss() < 1 and cell.stream.condition() == "healthy"


def test_a_sensor_may_be_carried_to_the_other_side():
    cell = calibrated(10.0)
    cell.change(mount=transform(np.array([0, 3.1, 0]), np.array([0, 0, 4.0])) @ cell.rig.mount)
    cell.work(5)
    assert [cause for cause, _ in cell.drifts()] == ["sensor_moved"] and cell.miss() < 2.5


def test_a_tool_that_comes_back_is_recalled():
    cell = calibrated(10.0)
    first = cell.rig.tool
    for tool in first @ transform(shift=np.array([0, 0, 0.08])), first:
        cell.change(tool=tool)
        cell.work(12)
    assert cell.stream.events("recalled") and cell.stream.status("context") == 1
    assert cell.drifts() == [("tool", pytest.approx(80, rel=0.05))] * 2 and cell.miss() < 1


def test_one_odd_pose_is_an_outlier():
    cell = calibrated(10.0)
    for spoil in (lambda y: y + 50), (lambda y: y * 1e6):
        cell.work(1, spoil=spoil)
        cell.work(6)
    assert not cell.drifts() and cell.stream.status("dropped") == {"outlier": 2} and cell.miss() < 1


def test_a_frozen_tracker_is_a_fault_and_no_new_robot():
    cell = calibrated(10.0)
    cell.work(25, spoil=lambda y: 0 * y + [1, 2, 3])
    assert cell.stream.condition() == "sensor fault"
    cell.work(10)
    assert not cell.drifts() and cell.stream.condition() == "healthy" and cell.miss() < 1


def test_what_has_no_name_is_left_to_a_search():
    cell = calibrated(10.0)
    bends = transform(*np.random.default_rng(0).normal(0, 0.02, (2, len(cell.rig.order), 3)))
    cell.change(links=cell.rig.links @ bends)
    cell.work(9)
    assert cell.stream.condition() == "unexplained"
    cell.work(30)
    assert cell.drifts() == [("unknown", None)] and cell.miss() < 1.5


@pytest.mark.slow
@pytest.mark.parametrize("seed", [0, 1, 3, 5])
def test_a_random_robot_s_changes_are_named(seed):
    verdict = recalibration.judged(seed)
    assert verdict.changes and not verdict.wrong and verdict.miss < 2


@pytest.mark.slow
@pytest.mark.parametrize(
    "cause, most", [("tool", 1.2), ("input_offset", 0.7), ("sensor_moved", 1.5)]
)
def test_real_changes_are_mended_from_five_poses(data, cause, most):
    found = kinematics.recalibrated(cause, 0)
    assert found["named"] and found["error"] < most


@pytest.mark.slow
def test_a_change_that_later_poses_refute_is_taken_back(data):
    """This series moves through its workspace region by region, and each looks like a change."""
    (x, y), stream = calibrations.ur10("B"), Stream(6, 3)
    stream.feed(x[:640], y[:640, :3], 10.0 * np.arange(len(x[:640])), batch=1)
    assert stream.events("revised") and stream.status("changes") == []


@pytest.mark.long
def test_poses_on_a_grid_are_not_lost(data):
    (x, y), stream = calibrations.meca500("large"), Stream(6, 3)
    stream.feed(x, y[:, :3], 10.0 * np.arange(len(x)), batch=1)
    assert not stream.events("drift") and sum(stream.status("dropped").values()) < 0.02 * len(x)


@pytest.mark.slow
def test_proposed_poses_teach_faster_than_random_ones():
    assert kinematics.saved(0, repeats=3) < 0.8


def test_proposed_poses_keep_their_limits_and_may_stay_in_view():
    rig = Rig.drawn(0, "position", filed=True)
    model = tune(x := rig.poses(40, wider=0.5), y := rig.read(x)).model
    limits = np.outer(np.abs(x).max(0), [-2, 2])
    free, viewed = (
        propose(Known(model), poses=10, limits=limits, in_view=own).position
        for own in (False, True)
    )
    assert free.shape == (10, x.shape[1]) and (np.abs([free, viewed]) <= limits[:, 1]).all()
    inside = [
        ((own >= y.min(0)) & (own <= y.max(0))).all(1).mean()
        for own in map(model.predict, (free, viewed))
    ]
    assert inside[0] < 0.5 and inside[1] == 1
    with pytest.raises(EvokmError, match="poses must be a whole number"):
        propose(Known(model), poses=0, limits=limits)


@pytest.mark.slow
def test_a_node_proposes_poses_until_it_has_enough(nodes):
    rig = Rig.drawn(0, "position", filed=True)
    ends = np.abs(rig.poses(500)).max(0).tolist()
    inputs = [{"name": f"q{k}", "limits": [-end, end]} for k, end in enumerate(ends)]
    client = nodes(mappings={"hand": {"inputs": inputs, "outputs": 3}}).start().client("hand")
    for _ in range(8):
        if (proposal := client.explore(poses=10)).coverage > 0.9:
            break
        client.train(x := np.array(proposal.position), rig.read(x))
        client.settle()
    x = rig.poses(99)
    assert proposal.coverage > 0.9 and rig.miss(np.array(client.predict(x).y), x) < 1


def test_a_joint_that_stood_in_the_first_poses_joins_the_chain_once_it_moves():
    cell = Cell(10.0)
    x = cell.rig.poses(60)
    x[:30, 0] = x[0, 0]
    y, t = cell.rig.read(x), 10.0 * np.arange(60)
    cell.stream.feed(x[:32], y[:32], t[:32], batch=1)
    model = cell.stream.learner.serving
    assert model.kinematics and model.answer(x[30:32]).novel.all()
    cell.stream.feed(x[32:], y[32:], t[32:], batch=1)
    assert cell.miss() < 2 and not cell.drifts() and not cell.stream.status("dropped")
