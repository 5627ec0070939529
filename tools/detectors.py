"""Drift detection beside river's detectors: python tools/detectors.py [HEALTHY_ROWS]

The node's whole learner runs on the simulated robot. ADWIN and Page-Hinkley, at their defaults
and one to an output, watch the same stream: the absolute errors of the serving model, in units
of its `std`, so that no choice of scale counts against them. Since those errors are correlated, a
second pair watches their means over blocks of 20 rows, as the node does.
"""

from __future__ import annotations

import copy
import sys

import numpy as np
from river.drift import ADWIN, PageHinkley

from evokm_node.learning.drift import BLOCK
from evokm_node.simulation.robot import NOISE, Robot
from streams import Stream

NAMES = ("evokm", "ADWIN", "Page-Hinkley", "ADWIN on blocks", "Page-Hinkley on blocks")
BATCH, HORIZON = 10, 3000


class Bench:
    def __init__(self, seed: int) -> None:
        self.robot, self.stream = Robot(seed), Stream()
        self.stream.feed(*self.robot.move(5000))
        kinds = [(kind, size) for size in (1, BLOCK) for kind in (ADWIN, PageHinkley)]
        self.peers = [([kind() for _ in NOISE], size, []) for kind, size in kinds]

    def alarms(self, rows: int, shift: float = 0.0, batch: int = BATCH) -> list[list[int]]:
        """The rows at which each detector raised one. `shift` is added to the first output."""
        found: list[list[int]] = [[] for _ in NAMES]
        for at in range(0, rows, batch):
            (x, y), state = self.robot.move(batch), self.stream.learner.state
            y[:, 0] += shift
            answer, drifts = self.stream.learner.serving.answer(x), state.drifts
            for row, errors in enumerate((np.abs(y - answer.y) / answer.std).tolist(), at + 1):
                for (detectors, size, block), own in zip(self.peers, found[1:], strict=True):
                    block.append(errors)
                    if len(block) == size:
                        for detector, column in zip(
                            detectors, zip(*block, strict=True), strict=True
                        ):
                            detector.update(sum(column) / size)
                        own += [row] * any(detector.drift_detected for detector in detectors)
                        block.clear()
            self.stream.feed(x, y)
            found[0] += [at + batch] * (state.drifts - drifts)
        return found


def main(healthy: int) -> None:
    benches = [Bench(seed) for seed in range(5)]
    false = np.sum([[*map(len, b.alarms(healthy // 5, batch=50))] for b in benches], axis=0)
    print(f"| | {' | '.join(NAMES)} |\n|---|{'---|' * len(NAMES)}")
    print(f"| false alarms in {healthy:,} healthy rows | {' | '.join(map(str, false))} |")
    for size in (1.5, 2, -3, 5, -10, 30):
        runs = [copy.deepcopy(bench).alarms(HORIZON, size * NOISE[0]) for bench in benches]
        delays = np.median([[min(rows, default=np.inf) for rows in run] for run in runs], axis=0)
        cells = (f"{delay:.0f}" if delay < np.inf else f"over {HORIZON}" for delay in delays)
        print(f"| rows to notice a shift of {size:+g} σ | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main(int(sys.argv[1]) if sys.argv[1:] else 1_000_000)
