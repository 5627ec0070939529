"""The Reaching task: 4 arm joints, and the 3 head joints that fixate the hand. In degrees."""

from __future__ import annotations

import bisect
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from evokm_node.arrays import Array

ARM = ["shoulder_pitch", "shoulder_roll", "shoulder_yaw", "elbow"]
HEAD = ["neck_yaw", "neck_pitch", "vergence"]
LIMITS = np.array([[35.0, -10.0, -25.0, 15.0], [85.0, 40.0, 35.0, 80.0]])
RATE = 50.0  # rows a second
ENCODER_STEP = 360 / 4096
NOISE = np.array([0.15, 0.15, 0.03])  # of each head joint
CORRELATION = 0.9  # of the noise, from one row to the next


@dataclass(frozen=True)
class Damage:
    slip: Array = field(default_factory=lambda: np.zeros(4))  # degrees that the encoders miss
    tool: float = 0.0  # metres beyond the hand, where the head now looks
    bump: Array = field(default_factory=lambda: np.zeros(3))  # metres that the head has moved by
    bend: float = 0.0  # degrees by which the upper arm is bent, and as many percent shorter

    def scaled(self, share: float) -> Damage:
        return Damage(*(share * size for size in vars(self).values()))


HEALTHY = Damage()
DAMAGES = {
    "slip": Damage(slip=np.array([0.0, 0.0, 0.0, 8.0])),
    "tool": Damage(tool=0.06),
    "bump": Damage(bump=np.array([0.01, 0.025, -0.015])),
    "bent": Damage(bend=15.0),
    "wear": Damage(slip=np.array([3.0, -2.0, 0.0, 3.0])),  # meant to come on slowly
}


def damaged(shares: Mapping[str, float]) -> Damage:
    """These shares of DAMAGES together."""
    parts = [HEALTHY, *(DAMAGES[name].scaled(share) for name, share in shares.items())]
    totals: dict[str, Any] = {key: sum(vars(p)[key] for p in parts) for key in vars(HEALTHY)}
    return Damage(**totals)


class Robot:
    """Each seed builds a robot of other proportions, which moves in its own way."""

    def __init__(self, seed: int = 0) -> None:
        self._rng, self._route = np.random.default_rng(seed).spawn(2)
        size = self._rng.uniform(0.85, 1.15, 5)
        self._upper_arm, self._forearm, self._baseline = np.array([0.22, 0.24, 0.07]) * size[:3]
        self._shoulder = np.array([0.0, -0.12 * size[3], -0.18 * size[4]])  # from the eyes
        self._times, self._poses = [0.0], [LIMITS.mean(0)]
        self._noise = np.zeros(3)
        self.time, self.damage = 0.0, HEALTHY

    def gaze(self, arm: Array) -> Array:
        """The exact head angles (n, 3) for encoder readings (n, 4)."""
        pitch, roll, yaw, elbow = np.radians(arm + self.damage.slip).T
        forearm = self._forearm + self.damage.tool
        # x is forward, y left and z up. At zero the arm hangs straight down.
        x = forearm * np.sin(elbow)
        z, y = _turn(-forearm * np.cos(elbow), 0 * x, np.radians(self.damage.bend))
        z -= self._upper_arm * (1 - self.damage.bend / 100)
        x, y = _turn(x, y, yaw)
        z, y = _turn(z, y, roll)
        x, z = _turn(x, z, pitch)
        x, y, z = (np.column_stack([x, y, z]) + self._shoulder - self.damage.bump).T
        flat = np.hypot(x, y)
        vergence = 2 * np.arctan2(self._baseline / 2, np.hypot(flat, z))
        return np.asarray(np.degrees([np.arctan2(y, x), np.arctan2(z, flat), vergence]).T)

    def pose(self, t: Array) -> Array:
        """The arm at times t (n,): minimum-jerk reaches between random postures."""
        while self._times[-1] <= t.max():
            self._times.append(self._times[-1] + self._route.uniform(0.6, 1.4))
            self._poses.append(self._route.uniform(*LIMITS))
        first = bisect.bisect_right(self._times, t.min()) - 1
        times, poses = np.array(self._times[first:]), np.array(self._poses[first:])
        leg = np.searchsorted(times, t, "right") - 1
        s = ((t - times[leg]) / (times[leg + 1] - times[leg]))[:, None]
        return np.asarray(poses[leg] + (poses[leg + 1] - poses[leg]) * _minimum_jerk(s))

    def encoders(self, pose: Array) -> Array:
        return np.asarray(np.round(pose / ENCODER_STEP) * ENCODER_STEP)

    def head(self, pose: Array) -> Array:
        """What the head's encoders read while it follows the hand, one row after another."""
        noise = self._rng.standard_normal((len(pose), 3)) * NOISE * np.sqrt(1 - CORRELATION**2)
        for row in noise:
            row += CORRELATION * self._noise
            self._noise = row
        return np.asarray(self.gaze(pose) + noise)

    def move(self, rows: int) -> tuple[Array, Array]:
        """The next rows of arm and head readings."""
        pose = self.pose(self.time + np.arange(rows) / RATE)
        self.time += rows / RATE
        return self.encoders(pose), self.head(pose)

    def workspace(self, rows: int = 2000) -> tuple[Array, Array]:
        """Postures from all over the workspace, with their exact head angles."""
        arm = np.random.default_rng(0).uniform(LIMITS[0], LIMITS[1], (rows, 4))
        return arm, self.gaze(arm)


def _turn(a: Array, b: Array, angle: Array) -> tuple[Array, Array]:
    return a * np.cos(angle) - b * np.sin(angle), a * np.sin(angle) + b * np.cos(angle)


def _minimum_jerk(s: Array) -> Array:
    return np.asarray(s**3 * (10 - 15 * s + 6 * s**2))
