"""Compensates a servo arm and weighs with it: python tools/servo.py [SEEDS]"""

from __future__ import annotations

import sys

import numpy as np
from threadpoolctl import threadpool_limits

from campaign import seeds
from evokm_node.features import servo
from evokm_node.simulation.servo_arm import ServoArm
from streams import Stream


def measure(seed: int) -> dict[str, float]:
    """It learns for two minutes, is calibrated with 200 g, and then weighs 100 g."""
    arm, stream = ServoArm(seed), Stream(5, 5, lag=60, servo=True, **servo.settings(5))

    def work(seconds: float, compensated: bool = True) -> float:
        misses = []
        for _ in range(round(seconds / 4)):
            *rows, miss = arm.work(3, stream.learner.serving.predict if compensated else None)
            stream.feed(*rows, batch=6)
            misses.append(miss)
        return float(np.mean(misses))

    found = {"plain": 1000 * work(120, compensated=False), "compensated": 1000 * work(40)}
    found["false contacts"] = len(stream.events("contact"))
    for kilograms in (0.2, 0.0, 0.1):
        arm.hold(kilograms)
        work(32)
        if kilograms == 0.2:
            stream.learner.calibrate(kilograms)
    found["grams"] = 1000 * stream.status("payload")["mass"]
    return found | {"faults": stream.status("faults"), "drifts": stream.status("drifts")}


if __name__ == "__main__":
    with threadpool_limits(1):
        for seed in seeds(sys.argv[1] if sys.argv[1:] else "10-14"):
            print(seed, {key: round(own, 2) for key, own in measure(seed).items()}, flush=True)
