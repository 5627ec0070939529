"""Drift detection beside river's detectors: python tools/detectors.py [HEALTHY_ROWS]

The node's whole learner runs on the simulated robot. ADWIN and Page-Hinkley, at their defaults and
one to an output, watch the errors of a frozen copy of its healthy model, in units of that model's
`std`. So no repair of ours can fade a shift for them. Since those errors are correlated, a second
pair watches their means over blocks of 20 rows. The node's time is that of its first event.
"""

from __future__ import annotations

import copy
import sys

import numpy as np
from river.drift import ADWIN, PageHinkley

from evokm_node.simulation.robot import NOISE, Robot
from streams import Stream

NAMES = ("evokm", "ADWIN", "Page-Hinkley", "ADWIN on blocks", "Page-Hinkley on blocks")
BATCH, BLOCK, HORIZON = 10, 20, 3000


class Bench:
    def __init__(self, seed: int) -> None:
        self.robot, self.stream = Robot(seed), Stream()
        self.stream.feed(*self.robot.move(5000))
        self.frozen = self.stream.learner.serving
        kinds = [(kind, size) for size in (1, BLOCK) for kind in (ADWIN, PageHinkley)]
        self.peers = [([kind() for _ in NOISE], size, []) for kind, size in kinds]

    def alarms(self, rows: int, shift: float = 0.0, batch: int = BATCH) -> list[list[int]]:
        """The rows at which each detector raised one. `shift` is added to the first output."""
        found: list[list[int]] = [[] for _ in NAMES]
        first, self.stream.told = self.stream.learner.accepted, []
        for at in range(0, rows, batch):
            x, y = self.robot.move(batch)
            y[:, 0] += shift
            answer = self.frozen.answer(x)
            for row, errors in enumerate(((y - answer.y) / answer.std).tolist(), at + 1):
                for (detectors, size, block), own in zip(self.peers, found[1:], strict=True):
                    block.append(errors)
                    if len(block) == size:
                        for detector, column in zip(
                            detectors, zip(*block, strict=True), strict=True
                        ):
                            detector.update(sum(column) / size)
                        own += [row] * any(detector.drift_detected for detector in detectors)
                        block.clear()
            if not (shift and found[0]):
                self.stream.feed(x, y)
                found[0] = [
                    e["row"] - first for e in self.stream.events("contact", "drift", "fault")
                ]
        return found


def main(healthy: int) -> None:
    benches = [Bench(seed) for seed in range(5)]
    runs = (copy.deepcopy(bench).alarms(healthy // 5, batch=50) for bench in benches)
    false = np.sum([[*map(len, run)] for run in runs], axis=0)
    for bench in benches:  # every detector first sees a while of health
        bench.alarms(5000, batch=50)
    print(f"| | {' | '.join(NAMES)} |\n|---|{'---|' * len(NAMES)}")
    print(f"| false alarms in {healthy:,} healthy rows | {' | '.join(map(str, false))} |")
    for size in (1.5, 2, -3, 5, -10, 30):
        runs = [copy.deepcopy(bench).alarms(HORIZON, size * NOISE[0]) for bench in benches]
        delays = np.median([[min(rows, default=np.inf) for rows in run] for run in runs], axis=0)
        cells = (f"{delay:.0f}" if delay < np.inf else f"over {HORIZON}" for delay in delays)
        print(f"| rows to notice a shift of {size:+g} σ | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main(int(sys.argv[1]) if sys.argv[1:] else 1_000_000)
