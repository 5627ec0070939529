"""An arm swaps parts 100 times an hour, for ten hours: python tools/endurance.py [HOURS]

It fails if memory, the checkpoint or the time for a row grows from the third hour to the last.
"""

from __future__ import annotations

import os
import sys
import time

import numpy as np
from threadpoolctl import threadpool_limits

from arms import Arm
from evokm_node.files import archive
from evokm_node.node.storage import schema
from live import proc_status
from streams import Stream

RATE, SWAPS = 25, 100  # rows a second, and swaps an hour
MASSES = np.linspace(0, 3, 13)  # more parts than there is room for contexts without a name


def run(hours: int) -> None:
    arm, rng, rows = Arm(0, joints=3), np.random.default_rng(0), 3600 * RATE // SWAPS
    stream, usage, mass = Stream(9, 3, tuning={"workers": 1}), [], 0.0
    print(
        "hour, MB in memory, MB in a checkpoint, µs a row, searches, drifts, masses within 0.1 kg"
    )
    for hour in range(1, hours + 1):
        seconds, right = 0.0, 0
        for _ in range(SWAPS):
            x, y = arm.record(rows, RATE)
            t, began = (stream.learner.accepted + np.arange(rows)) / RATE, time.process_time()
            stream.feed(x, y, t, batch=RATE)
            seconds += time.process_time() - began
            right += abs((stream.status("payload") or {"mass": np.inf})["mass"] - mass) < 0.1
            stream.told.clear()
            arm.carry(mass := rng.choice(MASSES[mass != MASSES]))
        checkpoint = len(archive.encode(schema.from_memory(stream.learner.memory()))) / 2**20
        memory = int(proc_status(os.getpid(), "VmRSS")) / 1024
        usage.append([memory, checkpoint, 1e6 * seconds / (rows * SWAPS)])
        counts = stream.status("retunes"), stream.status("drifts"), right
        print(hour, *np.round(usage[-1], 1), *counts, flush=True)
    if (np.array(usage[-1]) > 1.25 * np.array(usage[2])).any():
        sys.exit("it has grown")


if __name__ == "__main__":
    with threadpool_limits(1):
        run(max(4, int(sys.argv[1])) if sys.argv[1:] else 10)
