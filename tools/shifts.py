"""An arm works for an hour with no enable signal: python tools/shifts.py 1000-1019

It warms up, idles and cools, has an emergency stop, is guided by hand, and its driver and the node
are restarted (docs/methods/campaign.md).
"""

from __future__ import annotations

import sys
import tempfile
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import NamedTuple

import numpy as np
from threadpoolctl import threadpool_limits

from campaign import seeds
from evokm_node.node.status_text import describe
from lives.bodies import NEW
from lives.life import Life
from lives.reports import Reports
from lives.run import Run

COMMISSIONED = 20.0  # seconds after its first free motion has taught it, from which it is judged


class Shift(NamedTuple):
    holding: float  # the worst error at any look and pose, over the rms holding torque
    false: list[dict[str, object]]  # events
    failures: list[tuple[float, str]]


def worked(seed: int) -> Shift:
    with threadpool_limits(1), tempfile.TemporaryDirectory() as folder:
        life = Life(seed, "shift")
        seen = Run(life, Path(folder), "state", {}).live()
    poses = life.workspace[::6] * np.array([1, 0, 0])[:, None]
    x, truth, sensors = life.sensors.query(poses), life.truth(poses, NEW), life.sensors
    gains = sensors.scaled(np.ones(truth.shape[1]))  # so that all joints count in N·m
    size = np.sqrt(((truth / gains) ** 2).sum(1).mean())
    models = [model for at, model in seen.models if at > life.grown + COMMISSIONED]
    worst = max(np.linalg.norm((own.predict(x) - truth) / gains, axis=1).max() for own in models)
    return Shift(float(worst / size), Reports(life, seen).false, seen.failures)


def main() -> None:
    chosen, shifts = seeds(sys.argv[1]), []
    with ProcessPoolExecutor() as pool:
        for seed, shift in zip(chosen, pool.map(worked, chosen), strict=True):
            lines = [f"  {event['at']:.0f} s: {describe(event)}" for event in shift.false]
            lines += [f"  {at:.0f} s: {what}" for at, what in shift.failures]
            print(f"seed {seed}: holding torque within {shift.holding:.1%}", *lines, sep="\n")
            sys.stdout.flush()
            shifts.append(shift)
    false = Counter(e.get("cause", e["event"]) for shift in shifts for e in shift.false)
    print(f"worst holding torque {max(shift.holding for shift in shifts):.1%}")
    print(f"false events an hour {false.total() / len(shifts):.2f}: {dict(false)}")


if __name__ == "__main__":
    main()
