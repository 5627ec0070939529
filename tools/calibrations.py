"""The real calibrations that docs/results.md credits: static poses, and where the hand was."""

from __future__ import annotations

import numpy as np

from evokm_node.arrays import Array
from evokm_node.recordings.reader import read
from recordings import data

Table = tuple[Array, Array]  # the joints and the readings


def irb120(reflector: int = 1) -> Table:
    """Degrees and millimetres."""
    names = "joints", f"SMR_{reflector}"
    joints, points = (np.loadtxt(data(f"irb120/processed_{name}.txt")) for name in names)
    return joints, points


def meca500(volume: str) -> Table:
    """Degrees and millimetres, in the large or the small volume. Each pose comes three times."""
    [path] = data("meca500").glob(f"right_{volume}*.csv")
    rows = np.loadtxt(path, delimiter=",")
    return rows[:, :6], 1000 * rows[:, 6:9]


def ur10(series: str) -> Table:
    """Radians, and then millimetres and degrees."""
    [path] = data("ur10_tracker").glob(f"{series.lower()}-*.csv")
    rows = np.loadtxt(path.read_text().replace(",", ".").splitlines()[1:], delimiter=";")
    return rows[:, 7:13], rows[:, 14::2]


def tiago() -> Table:
    """Seven arm joints and two of the head, and a marker's pose in millimetres and radians."""
    rows = np.loadtxt(data("tiago/eye_hand_401.csv"), delimiter=",", skiprows=1, usecols=range(15))
    return rows[:, 6:], rows[:, :6] * np.repeat([1000, 1], 3)


def tiago_markers() -> Table:
    """A sliding torso and seven arm joints, and four markers in millimetres."""
    rows = np.loadtxt(data("tiago/qualysis_base_hand_calibration.csv"), delimiter=",", skiprows=1)
    return rows[:, 12:], 1000 * rows[:, :12]


def talos() -> Table:
    """Two torso joints and seven of the arm, and millimetres."""
    [path] = data("talos").glob("*.csv")
    rows = np.loadtxt(path, delimiter=",", skiprows=1)
    return rows[:, 4:], 1000 * rows[:, 1:4]


def draw_wire() -> Table:
    """An IRB 120's degrees, and the millimetres of a wire to its hand."""
    rows = read(data("irb120_wire/RobotCali-new.xlsx")).parts[0].values
    return rows[:, 3:9], rows[:, 9:]
