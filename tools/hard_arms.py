"""Arms that are far from rigid, and how well each structure does on them.

python tools/hard_arms.py [SEEDS]
"""

from __future__ import annotations

import sys
from unittest import mock

import numpy as np
from scipy.signal import lfilter
from threadpoolctl import threadpool_limits

from arms import Arm
from campaign import seeds
from evokm_node.arrays import Array
from evokm_node.body.tuning import competition
from evokm_node.body.tuning.structures import STRUCTURES
from recordings import Motion

RATE, SECONDS = 50, 40


class HardArm:
    """Its encoders are on the motors, behind elastic gears with strong friction that lags (Dahl).

    A lever makes each drive's gain depend on the joint's angle, as a hydraulic cylinder's does,
    and hoses pull on it from the joints before.
    """

    def __init__(self, seed: int) -> None:
        self._rng = rng = np.random.default_rng(seed)
        self._arm = Arm(seed, n := int(rng.integers(4, 8)))
        self._arm._friction *= 0
        self._spread = self._arm.forces(self._arm.motion(2000)).std(0)
        sizes = rng.uniform(0, 2, (4, 1)) * rng.uniform(0.3, 1, (4, n))
        self._give, self._friction, self._lever, self._pull = sizes
        self._hoses = np.tril(rng.normal(size=(n, n))) / np.sqrt(np.arange(1, n + 1))[:, None]

    def motions(self, rhythmic: bool) -> tuple[Motion, Motion]:
        """Two free motions, or the halves of one rhythmic motion whose shape slowly changes."""
        if not rhythmic:
            first, other = (self._arm.motion(RATE * SECONDS, RATE) for _ in range(2))
            return self._recorded(first), self._recorded(other)
        t = np.arange(2 * RATE * SECONDS)[:, None] / RATE
        shapes = [self._arm.motion(len(t), 12 * RATE)[:, : len(self._spread)] for _ in range(2)]
        q = 0.5 * (shapes[0] * np.sin(2.5 * t) + shapes[1] * np.cos(2.5 * t))
        dq = np.gradient(q, 1 / RATE, axis=0)
        whole = self._recorded(np.hstack([q, dq, np.gradient(dq, 1 / RATE, axis=0)]))
        return whole[: len(t) // 2], whole[len(t) // 2 :]

    def _recorded(self, x: Array) -> Motion:
        n, t = len(self._spread), np.arange(len(x)) / RATE
        load = self._arm.forces(x)
        q = x[:, :n] + 0.05 * self._give * load / self._spread
        dq = np.gradient(q, t, axis=0)
        bristles = np.zeros_like(q)
        for row in range(1, len(q)):
            step = q[row] - q[row - 1]
            bristles[row] = np.sign(step) + (bristles[row - 1] - np.sign(step)) * np.exp(
                -50 * np.abs(step)
            )
        friction = (
            bristles * (1 + 0.5 * np.exp(-((dq / 0.2) ** 2)) + 0.3 * np.sin(2 * q)) + 0.5 * dq
        )
        y = load + self._spread * (
            0.8 * self._friction * friction + self._pull * np.sin(1.5 * q @ self._hoses.T)
        )
        y *= 1 + 0.4 * self._lever * np.sin(q + np.arange(n))
        wander = lfilter([0.2], [1, -0.98], self._rng.normal(size=y.shape), axis=0)
        y += self._spread * (0.05 * wander + 0.05 * self._rng.normal(size=y.shape))
        return Motion(t, np.hstack([q, dq]), y, {"derive": [*range(n + 1, 2 * n + 1)]})


def errors(first: Motion, other: Motion) -> tuple[str, dict[str, float]]:
    """The structure that is chosen, and each one's nMSE on the other motion."""
    chosen, found = first.tune(workers=1).structure, {}
    for structure in STRUCTURES:

        def error(_: object, *given: object, wanted: str = structure, **more: object) -> float:
            return float(given[2] != wanted) + 0.02

        with mock.patch.object(competition.Competition, "_error", error):
            found[structure] = other.error(first.tune(workers=1).model)
    return chosen, found


if __name__ == "__main__":
    regrets: list[Array] = []
    with threadpool_limits(1):
        for seed in seeds(sys.argv[1] if sys.argv[1:] else "100-119"):
            chosen, found = errors(*HardArm(seed).motions(rhythmic=bool(seed % 2)))
            print(seed, chosen, {key: round(own, 3) for key, own in found.items()}, flush=True)
            regrets.append(found[chosen] / min(found.values()))
    print(f"over the best structure: median {np.median(regrets):.2f}, worst {max(regrets):.2f}")
