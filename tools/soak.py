"""An arm changes payloads for long, while four clients predict: python tools/soak.py [ROWS]"""

from __future__ import annotations

import contextlib
import os
import sys
import tempfile
import threading
from collections import Counter
from pathlib import Path

import numpy as np

from arms import Arm
from evokm_node import Client
from evokm_ports import PortError
from live import Node, feed, proc_status

SPELL = 50_000  # rows between two changes


def disk(folder: Path) -> float:
    size = 0
    for path in folder.rglob("*"):
        with contextlib.suppress(FileNotFoundError):
            size += path.stat().st_size
    return size / 2**20


def run(folder: Path, rows: int) -> None:
    arm, done, counts, usage = (
        Arm(0, joints=2),
        threading.Event(),
        [Counter() for _ in range(4)],
        [],
    )

    def ask(client: Client, count: Counter[str]) -> None:
        while not done.wait(0.02):
            try:
                count["answered" if np.isfinite(client.predict([0] * 6).y).all() else "failed"] += 1
            except PortError:
                count["failed"] += 1

    with Node(folder, {"inputs": 6, "outputs": 2}) as node:
        client, pid = node.start().client(), node.process.pid
        feed(client, *arm.record(3000))
        threads = [threading.Thread(target=ask, args=(node.client(timeout=2), c)) for c in counts]
        for thread in threads:
            thread.start()
        try:
            print("rows, MB in memory, descriptors, MB on disk")
            for spell in range(rows // SPELL):
                arm.carry(spell % 3)
                x, y = arm.record(SPELL)
                for at in range(0, SPELL, 1000):
                    client.train(x[at : at + 1000], y[at : at + 1000])
                status = client.settle()
                memory, descriptors = (
                    int(proc_status(pid, "VmRSS")) / 1024,
                    os.listdir(f"/proc/{pid}/fd"),
                )
                usage.append([memory, len(descriptors), disk(node.state)])
                print(status["accepted"], *np.round(usage[-1], 1), flush=True)
        finally:
            done.set()
            for thread in threads:
                thread.join()
        peak = int(proc_status(pid, "VmHWM")) / 1024
    total = sum(counts, Counter())
    early, late = (part.max(0) for part in np.array_split(np.array(usage), 2))
    print(f"{total['answered']} predictions, {total['failed']} failed; peak {peak:.0f} MB")
    print(f"{status['drifts']} drifts for {len(usage) - 1} changes; {status['faults']} faults")
    print(f"{status['contexts']} contexts; {status['machines'][0]['kernel'][:40]}…")
    print(f"greatest in the first half {early.round(1)}, in the second {late.round(1)}")
    if total["failed"] or peak > 300 or (late > early * [1.15, 1.25, 1.5]).any():
        sys.exit("the soak failed")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        run(Path(scratch), max(2 * SPELL, int(sys.argv[1])) if sys.argv[1:] else 5_000_000)
