"""Kills a busy node at random moments: python tools/kills.py [KILLS [SEED]]

After each kill, every acknowledged row must be counted exactly once, a model must serve, and no
version number may have gone to a second model.
"""

from __future__ import annotations

import sys
import tempfile
import threading
from collections import Counter
from pathlib import Path

import numpy as np

from evokm_node.simulation.robot import DAMAGES, HEALTHY, Robot
from evokm_ports import PortError
from live import Node, feed


def run(folder: Path, kills: int, seed: int) -> Counter[str]:
    rng, robot, seen = np.random.default_rng(seed), Robot(seed), Counter[str]()
    kernels: dict[int, str] = {}
    with Node(folder, {"tuning": {"evaluations": 8}, "learning": {"window": 1000}}) as node:
        acknowledged = feed(node.start().client(), *robot.move(500))["accepted"]
        train, control = node.port("reaching/train:i", 1.0), node.client(timeout=1.0)
        seq = newest = 0
        for kill in range(kills):
            robot.damage = DAMAGES["slip"] if kill // 5 % 2 else HEALTHY
            timer = threading.Timer(rng.uniform(0, 1.5), node.kill)
            timer.start()
            try:
                while True:
                    x, y = robot.move(int(rng.choice([1, 10, 60])))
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
                reply = node.port("reaching/train:i").request(unanswered)
                acknowledged += reply["accepted"]
                seen["retries of rows already saved"] += reply.get("duplicate", False)
            assert patient.status()["accepted"] == acknowledged, "a retry did not count once"
            seen["kills"] += 1
    return seen + Counter(rows=acknowledged, versions=newest)


if __name__ == "__main__":
    given = [*map(int, sys.argv[1:3])]
    with tempfile.TemporaryDirectory() as scratch:
        print(dict(run(Path(scratch), *given, *(100, 0)[len(given) :])))
