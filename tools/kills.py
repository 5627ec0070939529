"""Kills a busy node at random moments: python tools/kills.py [KILLS [SEED]]

It learns an arm that takes a payload and puts it down. After each kill, every acknowledged row must
be counted exactly once, a model must serve, and no version number may have gone to a second model.
"""

from __future__ import annotations

import sys
import tempfile
import threading
from collections import Counter
from pathlib import Path

import numpy as np

from arms import Arm
from evokm_ports import PortError
from live import Node, feed


def run(folder: Path, kills: int, seed: int) -> Counter[str]:
    rng, arm, seen = np.random.default_rng(seed), Arm(seed, joints=2), Counter[str]()
    kernels: dict[int, str] = {}
    with Node(folder, {"inputs": 6, "outputs": 2, "learning": {"window": 1000}}) as node:
        first = node.start().client()
        for load in (0, 2):
            arm.carry(load)
            acknowledged = feed(first, *arm.record(1500))["accepted"]
        train, control = node.port("reaching/train:i", 0.5), node.client(timeout=0.5)
        seq = newest = 0
        for kill in range(kills):
            arm.carry(2 * (kill // 5 % 2))
            rows, at = arm.record(3000), 0
            timer = threading.Timer(3 * rng.uniform() ** 4, node.kill)
            timer.start()
            try:
                while True:
                    count = int(rng.choice([1, 10, 60]))
                    x, y = (own[at % 2900 :][:count] for own in rows)
                    at += count
                    seq += 1
                    unanswered = {"x": x, "y": y, "client": "killer", "seq": seq}
                    acknowledged += train.request(unanswered)["accepted"]
                    unanswered = None
                    status = control.status()
                    kernel, newest = str(status["machines"]), status["version"]
                    assert kernels.setdefault(newest, kernel) == kernel, "a number was reused"
                    if not status["search"]:
                        control.retrain()
            except PortError as error:
                assert error.code == "timeout", error
            timer.join()
            node.start()
            patient = node.client()
            assert patient.status()["accepted"] >= acknowledged, "acknowledged rows were lost"
            assert patient.predict(x[0]).version >= max(1, newest), "a promotion was lost"
            if unanswered:
                reply = train.request(unanswered, 30)
                acknowledged += reply["accepted"]
                seen["retries of rows already saved"] += reply.get("duplicate", False)
            assert patient.status()["accepted"] == acknowledged, "a retry did not count once"
            seen["kills"] += 1
            status = patient.status()
            seen["with a chain"] += "chain" in status["machines"][0]["kernel"]
            patient.close()
    return seen + Counter(rows=acknowledged, versions=newest, contexts=status["contexts"])


if __name__ == "__main__":
    given = [*map(int, sys.argv[1:3])]
    with tempfile.TemporaryDirectory() as scratch:
        print(dict(run(Path(scratch), *given, *(100, 0)[len(given) :])))
