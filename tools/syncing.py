"""Measures what syncing costs, in rows a second: python tools/syncing.py [SECONDS [FOLDER]]

Two nodes, with `sync` on and off, take turns. Their models are pinned, so that no search or update
takes the time. FOLDER is on the disk to be measured.
"""

from __future__ import annotations

import multiprocessing
import os
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

from evokm_node import Client
from evokm_node.simulation.robot import Robot
from live import Node, feed

ROUNDS = 5
WAYS = {  # clients, rows in a call, and whether it waits
    "single rows, 1 client": (1, 1, True),
    "single rows, 8 clients": (8, 1, True),
    "single rows, not waiting": (1, 1, False),
    "batches of 50": (1, 50, True),
}


def send(name_server: str, size: int, wait: bool, start: float, seconds: float) -> float:
    """Rows a second that were acknowledged."""
    x, y = (own.reshape(-1, size, own.shape[1]).squeeze().tolist() for own in Robot(1).move(5000))
    with Client("/robot/reaching", name_server, timeout=60) as client:
        client.train(x[0], y[0])
        time.sleep(max(0.0, start - time.monotonic()))
        began, calls = time.monotonic(), 0
        while time.monotonic() < began + seconds:
            reply = client.train(x[calls % len(x)], y[calls % len(x)], wait=wait)
            calls += 1
            if reply.get("waiting", 0) > 10_000:
                client.flush()
        rows = calls * size if wait else client.flush()["accepted"]
        return rows / (time.monotonic() - began)


def bare_sync(folder: Path) -> float:
    """Seconds to append a row's bytes and sync them."""
    times = []
    with open(folder / "probe", "ab", buffering=0) as file:
        for _ in range(200):
            began = time.perf_counter()
            file.write(bytes(128))
            os.fsync(file.fileno())
            times.append(time.perf_counter() - began)
    return float(np.median(times))


def syncing(folder: Path, seconds: float = 2.0) -> None:
    print(f"an append and its sync take {1e3 * bare_sync(folder):.2f} ms on this disk")
    with (
        multiprocessing.Pool(max(clients for clients, *_ in WAYS.values())) as pool,
        Node(folder / "on") as on,
        Node(folder / "off", sync=False) as off,
    ):
        for node in (on, off):
            feed(client := node.start().client(), *Robot(0).move(3000), batch=3000)
            client.command("pin")
        for way, (clients, size, wait) in WAYS.items():
            rates = np.zeros((ROUNDS, 2))
            for turn, side in np.ndindex(rates.shape):
                task = (on, off)[side].name_server, size, wait, time.monotonic() + 0.5, seconds
                rates[turn, side] = sum(pool.starmap(send, [task] * clients, 1))
            (synced, unsynced), ratios = np.median(rates, 0), rates[:, 0] / rates[:, 1]
            print(f"{way}: {synced:.0f} rows a second, {unsynced:.0f} without syncing: ", end="")
            print(f"{np.median(ratios):.2f} times ({ratios.min():.2f} to {ratios.max():.2f})")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory(dir=sys.argv[2] if sys.argv[2:] else None) as scratch:
        syncing(Path(scratch), *map(float, sys.argv[1:2]))
