"""The real recordings that docs/results.md credits, as motions to learn and to test on."""

from __future__ import annotations

import os
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
from scipy.io import loadmat

from evokm_node import Model, tune
from evokm_node.arrays import Array
from evokm_node.tuning.tuner import Result

UR10E = {
    "14": "20_02_19_14harm50sec",
    "14 loaded": "20_02_19_14harm50secLoad",
    "15": "20_02_19_15harm50sec",
    "ptp": "20_01_17-ptp_10_points",
    "pushes": "20_01_22-push_pose_1",
    "six pushes": "20_01_22-push_pose_2",
}

# N·m in an ampere: the UR10e's as identified with its recordings, and the UR5's nominal ones.
UR10E_GAINS, UR5_GAINS = [14.87, 13.26, 11.13, 10.62, 11.03, 11.47], [12.6] * 3 + [9.3] * 3


def data(name: str) -> Path:
    if "EVOKM_DATA" not in os.environ:
        raise SystemExit("set EVOKM_DATA to the folder of recordings (docs/results.md)")
    return Path(os.environ["EVOKM_DATA"]) / name


def nmse(predicted: Array, measured: Array) -> float:
    return float((((predicted - measured) ** 2).mean(0) / measured.var(0)).mean())


@dataclass(frozen=True)
class Motion:
    t: Array
    x: Array  # as measured
    y: Array
    settings: dict[str, Any] = field(default_factory=dict)  # what a user would add
    judged: Array | slice = field(default_factory=lambda: slice(None))

    def __getitem__(self, rows: slice) -> Motion:
        judged = self.judged if isinstance(self.judged, slice) else self.judged[rows]
        return Motion(self.t[rows], self.x[rows], self.y[rows], self.settings, judged)

    def tune(self, **settings: Any) -> Result:
        return tune(self.x, self.y, t=self.t, **self.settings | settings)

    def error(self, model: Model) -> float:
        return nmse(model.predict(model.features(self.x, self.t))[self.judged], self.y[self.judged])

    def coverage(self, model: Model) -> float:
        """The share of values within 1.96 std."""
        y, std, _ = model.answer(model.features(self.x, self.t))
        return float((np.abs(y - self.y) < 1.96 * std)[self.judged].mean())


def _arm(t: Array, rows: Array, joints: int) -> Motion:
    """From positions, velocities and efforts."""
    derive = {"derive": [*range(joints + 1, 2 * joints + 1)]}
    return Motion(t, rows[:, : 2 * joints], rows[:, 2 * joints : 3 * joints], derive)


def ur10e_path(name: str) -> Path:
    return data(f"ur10e/ur-{UR10E[name]}.csv")


def ur10e_table(name: str) -> Array:
    lines = ur10e_path(name).read_text().splitlines()[:-1]  # the logger cuts the last one short
    return np.loadtxt(lines, delimiter=",", usecols=range(25))


def ur10e(name: str) -> Motion:
    """It is judged from the first row in which a joint moves to the last."""
    rows = ur10e_table(name)
    moves = np.abs(rows[:, 7:13]).max(1) > 0.01
    moving = np.logical_or.accumulate(moves) & np.logical_or.accumulate(moves[::-1])[::-1]
    arm = _arm(rows[:, 0], rows[:, 1:], 6)
    return Motion(arm.t, arm.x, arm.y, arm.settings, moving)


def ur5(name: str) -> Motion:
    """`name` begins its folder's. The files' last rows may be cut short."""
    [folder] = data("ur5").glob(f"{name}*")
    texts = ((folder / f"log_{signal}_actual.csv").read_text() for signal in ("q", "qd", "i"))
    parts = [np.loadtxt(text.splitlines()[:-1], delimiter=",") for text in texts]
    rows = min(map(len, parts))
    return _arm(parts[0][:rows, 0], np.hstack([part[:rows, 1:] for part in parts]), 6)


def ur5_pushes() -> tuple[Motion, Array, Array]:
    """With the stamps at which its sensor's force passes 15 N, and that force at each row."""
    [path], motion = data("ur5").glob("No9*Force*/log_force_sensor.csv"), ur5("No9*Force")
    t, *force = np.loadtxt(path.read_text().splitlines()[:-1], delimiter=",").T[:4]
    size = np.linalg.norm(force - np.median(force, axis=1, keepdims=True), axis=0)
    return motion, t[1:][(size[1:] > 15) & (size[:-1] <= 15)], np.interp(motion.t, t, size)


def kinova(number: int) -> Motion:
    """Some of its joints wrap at ±π."""
    t, *parts = (
        np.loadtxt(data(f"kinova/{signal}_downsampled_{number}.csv"))
        for signal in ("t", "q", "q_d", "tau")
    )
    return _arm(t, np.hstack(parts), 7)


def joined(*motions: Motion) -> Motion:
    """Several trials in one, whose stamps go back at each seam."""
    parts = zip(*((own.t - own.t[0], own.x, own.y) for own in motions), strict=True)
    return Motion(*map(np.concatenate, parts), motions[0].settings)


def kr300(name: str) -> Motion:
    """In degrees."""
    own = loadmat(data(f"kr300/{name}.mat"), simplify_cells=True)["rec"]
    names = ("act_pos_mot_deg", "act_vel_mot_deg_per_s", "act_torque_abs_nm")
    return _arm(own["time_cont"], np.vstack([own[name] for name in names]).T, 6)


def panda() -> tuple[Motion, Motion]:
    t, *parts = (
        np.loadtxt(data(f"panda/exciting_traj_{name}.txt"))
        for name in ("time", "positions", "velocity", "torques")
    )
    whole, cut = _arm(t, np.hstack([part.reshape(-1, 7) for part in parts]), 7), len(t) * 3 // 5
    return whole[:cut], whole[cut:]


def icub() -> tuple[Motion, ...]:
    tables = (np.loadtxt(data(f"icub/icubdyn_{part}.dat")) for part in ("train", "test"))
    return tuple(Motion(np.arange(len(rows)) / 50, *np.hsplit(rows, [12])) for rows in tables)


def baxter() -> tuple[Motion, ...]:
    names = ("Random", "sin_XYZ_10s_T2_Tz_5T_r10")
    tables = (np.loadtxt(data(f"baxter/{name}_ang_vel_torq.csv"), skiprows=1) for name in names)
    return tuple(_arm(np.arange(len(rows)) / 100, rows, 7) for rows in tables)


def psm(name: str) -> Motion:
    rows = np.loadtxt(data(f"dvrk_psm/{name}.csv"), delimiter=",")
    return _arm(np.arange(len(rows)) / 200, rows, 7)


def cables() -> tuple[Motion, Motion]:
    """From commanded poses to their errors. The last hundred rows are broken."""
    wanted, reached = (np.load(data(f"dvrk_cables/q_{name}.npy"))[:4100] for name in ("des", "act"))
    whole = Motion(np.arange(4100.0), wanted, reached - wanted)
    return whole[:3000], whole[3000:]


def babybot() -> tuple[Motion, Motion]:
    whole = Motion(np.arange(506.0), *np.hsplit(np.loadtxt(data("babybot/HFKNEW")), [3]))
    return whole[:400], whole[400:]


PAIRS = {
    "UR10e": lambda: (ur10e("14"), ur10e("15")),
    "Panda": panda,
    "iCub": icub,
    "Baxter": baxter,
    "dVRK PSM": lambda: (psm("one_results"), psm("three_results")),
    "Babybot": babybot,
}
IMPORTS = {
    "UR10e": lambda: (ur10e("14"), ur10e("ptp")),
    "UR5": lambda: (ur5("No5"), ur5("No9*NoDist")),
    "Kinova": lambda: (kinova(1), kinova(4)),
}
