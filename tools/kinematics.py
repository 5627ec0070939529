"""The figures on kinematics in docs/results.md: python tools/kinematics.py [PART …]"""

from __future__ import annotations

import sys
import time
import warnings
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np
from matplotlib.figure import Figure
from scipy.optimize import least_squares
from scipy.spatial.transform import Rotation
from sklearn.exceptions import ConvergenceWarning
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.gaussian_process.kernels import RBF, ConstantKernel, WhiteKernel
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from threadpoolctl import threadpool_limits

import calibrations
from calibrations import Table
from campaign import share
from chains import Rig, transform
from evokm_node import Model, tune
from evokm_node.arrays import Array
from evokm_node.exploration.design import propose
from evokm_node.exploration.joints import Known
from evokm_node.machines.coding import difference
from evokm_node.simulation.robot import LIMITS, NOISE, Robot
from streams import Stream

SEEDS = range(20, 25)
# The makers' Denavit-Hartenberg tables, in millimetres and quarter turns: θ, d, a and α.
IRB120 = [
    [0, 290, 0, -1],
    [-1, 0, 270, 0],
    [0, 0, 70, -1],
    [0, 302, 0, 1],
    [0, 0, 0, -1],
    [0, 72, 0, 0],
]
MECA500 = [
    [0, 135, 0, -1],
    [-1, 0, 135, 0],
    [0, 0, 38, -1],
    [0, 120, 0, 1],
    [0, 0, 0, -1],
    [0, 70, 0, 0],
]
UR10 = [
    [0, 127.3, 0, 1],
    [0, 0, -612, 0],
    [0, 0, -572.3, 0],
    [0, 163.9, 0, 1],
    [0, 115.7, 0, -1],
    [0, 92.2, 0, 0],
]


class Case(NamedTuple):
    learned: Callable[[], Table]
    poses: int
    other: Callable[[], Table] | None = None  # or else it is judged on its own other poses
    nominal: list[list[float]] | None = None
    columns: int | None = 3  # of the outputs

    def split(self, seed: int) -> tuple[Table, Table]:
        x, y = self.learned()
        order = np.random.default_rng(seed).permutation(len(x))
        chosen, rest = np.sort(order[: self.poses]), order[self.poses :]
        test = self.other() if self.other else (x[rest], y[rest])
        return (x[chosen], y[chosen, : self.columns]), (test[0], test[1][:, : self.columns])


def _ur10(series: str) -> Callable[[], Table]:
    return lambda: calibrations.ur10(series)


CASES = {
    "IRB 120, 20": Case(calibrations.irb120, 20, None, IRB120),
    "IRB 120, 50": Case(calibrations.irb120, 50, None, IRB120),
    "IRB 120, 700": Case(calibrations.irb120, 700, None, IRB120),
    "Meca500": Case(
        lambda: calibrations.meca500("large"), 276, lambda: calibrations.meca500("small"), MECA500
    ),
    "UR10, 200": Case(_ur10("C"), 200, _ur10("B"), UR10),
    "UR10, all": Case(_ur10("C"), 2773, _ur10("B"), UR10),
    "UR10's pose, 200": Case(_ur10("C"), 200, _ur10("B"), None, 6),
    "TIAGo, 100": Case(calibrations.tiago, 100),
    "TALOS, 30": Case(calibrations.talos, 30),
    "draw-wire, 800": Case(calibrations.draw_wire, 800),
}


def nominal_fit(table: list[list[float]], x: Array, y: Array) -> Callable[[Array], Array]:
    """SciPy's least squares for the base, the tool and six numbers of each link.

    The links have a prior of a millimetre and a milliradian, which does best with few poses.
    """
    along, up = np.eye(3)[[0, 2]]
    theta, d, a, alpha = np.transpose(table)
    links = transform(np.outer(theta * np.pi / 2, up), np.outer(d, up))
    links = links @ transform(np.outer(alpha * np.pi / 2, along), np.outer(a, along))
    unit = np.pi / 180 if np.abs(x).max() > 7 else 1.0

    def hand(numbers: Array, q: Array) -> Array:
        steps = numbers[3:].reshape(-1, 2, 3)
        pose, errors = (
            transform(*steps[0]),
            transform(*steps[1:].swapaxes(0, 1) * [[[1e-3]], [[1]]]),
        )
        for angle, link, error in zip(q.T * unit, links, errors, strict=False):
            pose = pose @ transform(np.outer(angle, up)) @ link @ error
        return np.asarray(pose[:, :3] @ np.append(numbers[:3], 1))

    rows = slice(None, None, -(-len(x) // 700))
    flange = hand(np.zeros(9 + 6 * len(links)), x)
    turn = Rotation.align_vectors(y - y.mean(0), flange - flange.mean(0))[0]
    start = np.r_[
        0, 0, 0, turn.as_rotvec(), y.mean(0) - turn.apply(flange.mean(0)), np.zeros(6 * len(links))
    ]
    found = least_squares(
        lambda own: np.append(hand(own, x[rows]) - y[rows], 0.3 * own[9:]), start, x_scale="jac"
    ).x
    return lambda q: hand(found, q)


def judged(case: Case, seed: int) -> dict[str, float]:
    (x, y), (others, truth) = case.split(seed)
    result = tune(x, y, seed=seed)
    predicted, std, _ = result.model.answer(others)
    errors = difference(result.model.outputs.channels, predicted, truth)
    lengths = np.linalg.norm(errors[:, :3], axis=1)
    found = {"mean": lengths.mean(), "rms": np.sqrt((lengths**2).mean()), "seconds": result.seconds}
    found |= {
        "covered": (np.abs(errors) < 1.96 * std).mean(),
        "chain": result.structure == "kinematic",
    }
    if y.shape[1] == 6:
        ours, theirs = (Rotation.from_euler("XYZ", own[:, 3:], True) for own in (predicted, truth))
        found["degrees"] = np.degrees((ours * theirs.inv()).magnitude()).mean()
    if case.nominal:
        began, peer = time.monotonic(), nominal_fit(case.nominal, x, y)
        found["SciPy"] = np.linalg.norm(peer(others) - truth, axis=1).mean()
        found["SciPy's seconds"] = time.monotonic() - began
    return found


def _medians(title: str, each: list[dict[str, float]]) -> None:
    print(
        title,
        *(f"{key} {np.median([own[key] for own in each]):.3g}" for key in each[0]),
        sep="; ",
        flush=True,
    )


def real() -> None:
    for name, case in CASES.items():
        _medians(name, [judged(case, seed) for seed in SEEDS])


def gaussian_process(x: Array, y: Array) -> Callable[[Array], Array]:
    """scikit-learn's, with a width for each joint and the noise chosen by the evidence."""
    kernel = ConstantKernel() * RBF(np.ones(x.shape[1])) + WhiteKernel(1e-4, (1e-10, 1))
    regressor = GaussianProcessRegressor(kernel, normalize_y=True)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", ConvergenceWarning)  # a joint that does not matter
        return make_pipeline(StandardScaler(), regressor).fit(x, y).predict


def curve() -> None:
    """The IRB 120's mean error against the number of poses, drawn as docs/poses.png."""
    counts, medians = [15, 20, 30, 50, 100, 200, 400, 700], []
    for count in counts:
        case, each = Case(calibrations.irb120, count, None, IRB120), []
        for seed in SEEDS:
            (learned, (others, truth)), found = case.split(seed), judged(case, seed)
            peer = np.linalg.norm(gaussian_process(*learned)(others) - truth, axis=1).mean()
            each.append([peer, found["SciPy"], found["mean"]])
        medians.append(np.median(each, axis=0))
    colours = {
        "scikit-learn's Gaussian process": "grey",
        "SciPy's least squares, given the maker's geometry": "tab:orange",
        "evokm, given no geometry": "tab:blue",
    }
    axes = (figure := Figure((7, 3.8), layout="constrained")).subplots()
    for (name, colour), errors in zip(colours.items(), np.transpose(medians), strict=True):
        print(name, *(f"{n}: {mm:.3g}" for n, mm in zip(counts, errors, strict=True)), sep="; ")
        axes.loglog(counts, errors, "o-", color=colour, label=name)
    axes.set(xlabel="poses", ylabel="mean error on the other poses (mm)")
    axes.set(title="A real ABB IRB 120, measured by a laser tracker")
    axes.set_xticks(counts, map(str, counts))
    axes.set_yticks(ticks := [0.3, 1, 3, 10, 30, 100], map(str, ticks))
    axes.minorticks_off()
    axes.grid(alpha=0.3)
    axes.legend(loc=(0.01, 0.24), frameon=False)
    figure.savefig(Path(__file__).parents[1] / "docs" / "poses.png", dpi=110)


def reached(seed: int, targets: int = 40) -> dict[str, float]:
    robot, rng = Robot(seed), np.random.default_rng(seed)
    x = rng.uniform(*LIMITS, (30, 4))
    model = tune(robot.encoders(x), robot.gaze(x) + NOISE * rng.normal(size=(30, 3))).model
    y, std, _ = model.answer(x := rng.uniform(*LIMITS, (1000, 4)))
    errors = y - robot.gaze(x)
    noisy = errors + NOISE * rng.normal(size=errors.shape)
    return {
        "rms degrees": np.sqrt((errors**2).sum(1).mean()),
        "covered": (np.abs(noisy) < 1.96 * std).mean(),
        "reached": np.mean([model.inverse(own).reached for own in robot.gaze(x[:targets])]),
    }


def reaching() -> None:
    _medians("Reaching, 30", [reached(seed) for seed in SEEDS])


def is_found(seed: int) -> bool:
    """From 100 poses, it errs by less than twice the noise."""
    rig = Rig.drawn(seed)
    result, others = tune(x := rig.poses(100), rig.read(x)), rig.poses(300)
    return result.structure == "kinematic" and rig.miss(result.model.predict(others), others) < 2


def rigs() -> None:
    missed = [Rig.drawn(seed).sensor for seed in range(1000, 1200) if not is_found(seed)]
    print("chains found:", share(200 - len(missed), 200), "missed:", *missed)


def recalibrated(name: str, seed: int) -> dict[str, float]:
    """60 poses, and then 5 after the change."""
    x, y = before = calibrations.ur10("C") if name == "sensor_moved" else calibrations.irb120()
    after = {
        "tool": lambda: calibrations.irb120(2),
        "input_offset": lambda: (x + np.eye(6)[2], y),
        "sensor_moved": lambda: calibrations.ur10("D"),
    }[name]()
    rng, stream = np.random.default_rng(seed), Stream(6, 3)
    for (x, y), count, start in (before, 60, 0), (after, 5, 600):
        rows, rest = np.split(rng.permutation(len(x)), [count])
        stream.feed(x[rows], y[rows, :3], start + 10.0 * np.arange(count), batch=1)
    error = np.linalg.norm(stream.learner.serving.predict(x[rest]) - y[rest, :3], axis=1).mean()
    return {"error": error, "named": [own["cause"] for own in stream.events("drift")] == [name]}


def unchanged(x: Array, y: Array) -> tuple[int, float]:
    """The drifts, and the share of the poses that are not learned."""
    stream = Stream(x.shape[1], y.shape[1])
    stream.feed(x, y, 10.0 * np.arange(len(x)), batch=1)
    return stream.status("drifts"), sum(stream.status("dropped").values()) / len(x)


def live() -> None:
    for name in "tool", "input_offset", "sensor_moved":
        each = [recalibrated(name, seed) for seed in range(20, 30)]
        errors = np.sort([own["error"] for own in each]).round(2)
        print(
            name, "named", sum(own["named"] for own in each), "of 10; errors", *errors, flush=True
        )


def series() -> None:
    tables = {"IRB 120": calibrations.irb120(), "Meca500": calibrations.meca500("large")}
    tables |= {f"UR10 {own}": calibrations.ur10(own) for own in "BCD"}
    for name, (x, y) in (
        tables | {"TIAGo": calibrations.tiago(), "TALOS": calibrations.talos()}
    ).items():
        print(name, "drifts {}; lost {:.1%}".format(*unchanged(x, y[:, :3])), flush=True)


def saved(seed: int, random: int = 30, repeats: int = 8) -> float:
    """The share of so many random poses that proposed ones need for the same true error."""
    rig = Rig.drawn(seed, "position", filed=True)
    ends, others = np.abs(rig.poses(5000)).max(0), rig.poses(500)
    curves = []
    for _ in range(repeats):
        model = tune(x := rig.poses(15), rig.read(x), sensor="position").model
        proposed = propose(Known(model), poses=random, limits=np.outer(ends, [-1, 1])).position
        curves.append(
            [[*_errors(rig, model, own, others)] for own in (proposed, rig.poses(random))]
        )
    ours, theirs = np.mean(curves, axis=0)
    return float(1 + np.append(ours <= theirs[-1], True).argmax()) / random


def _errors(rig: Rig, model: Model, poses: Array, others: Array) -> Iterator[float]:
    exact = rig.read(others, noisy=False)
    for pose in poses[:, None]:
        model = model.updated(model.inputs.encode(pose), model.outputs.encode(rig.read(pose)))
        yield float(((model.predict(others) - exact) ** 2).mean())


def proposals() -> None:
    print(
        "proposed over random poses:", *sorted(round(saved(seed), 2) for seed in range(1000, 1010))
    )


def speed() -> None:
    rig = next(
        own for seed in range(99) if len((own := Rig.drawn(seed, "position", True)).order) == 6
    )
    for count in 100, 10_000:
        print(count, "poses:", f"{tune(x := rig.poses(count), rig.read(x)).seconds:.2f} s")
    rng = np.random.default_rng(0)
    for count, inputs, outputs in (100, 2, 1), (100, 6, 3), (500, 6, 3), (3000, 4, 3), (3000, 8, 1):
        x = rng.uniform(-1, 1, (count, inputs))
        y = np.tanh(x @ rng.normal(size=(inputs, 8))) @ rng.normal(size=(8, outputs))
        y += 0.01 * rng.normal(size=y.shape)
        ours, plain = (tune(x, y, **own).seconds for own in ({}, {"kernel": "ard"}))
        print(f"no chain, {count} × {inputs} to {outputs}: {ours:.2f} s, {ours / plain:.2f} times")


PARTS = {own.__name__: own for own in (real, curve, reaching, rigs, live, series, proposals, speed)}

if __name__ == "__main__":
    with threadpool_limits(1):
        for part in sys.argv[1:] or PARTS:
            PARTS[part]()
