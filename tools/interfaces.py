"""Times each feature through each interface, on a small input and on ten times as much.

python tools/interfaces.py [SEED]. It prints a table of seconds, for robots that the seed draws.
"""

from __future__ import annotations

import sys
import tempfile
import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from threadpoolctl import threadpool_limits

from arms import Arm
from evokm_node import Model, tune
from evokm_node.recordings.reader import read
from evokm_node.simulation.robot import Robot
from live import Node, evokm

Case = tuple[str, Callable[[], object]]
ARM = ["--inputs", "2-13", "--derive", "8-13", "--outputs", "14-19"]


def arm_table(seed: int, rows: int) -> pd.DataFrame:
    x, y = Arm(seed, 6).record(rows)
    names = [f"{kind}{joint}" for kind in ("q", "dq", "tau") for joint in range(1, 7)]
    table = np.column_stack([np.arange(rows) / 100, x[:, :12], y])
    return pd.DataFrame(table.round(6), columns=["t", *names])


def files(folder: Path, seed: int, scale: int) -> Iterator[Case]:
    """20,000 rows of 19 columns, in each format."""
    table = pd.concat([arm_table(seed, 2000)] * 10 * scale, ignore_index=True)
    table["t"] = np.arange(len(table)) / 100
    dated = table.assign(t=pd.to_datetime(1.7e9 + table["t"], unit="s").dt.round("ms"))
    sparse = table.mask(np.add.outer(np.arange(len(table)), np.arange(19) > 12) % 2 > 0)
    kinds = {"CSV": table, "CSV with dates": dated, "CSV with gaps": sparse.assign(t=table["t"])}
    for name, own in kinds.items():
        own.to_csv(path := folder / f"{name}.csv", index=False)
        yield f"read {name}|Python", partial(read, path)
    yield "inspect CSV|command", partial(evokm, "inspect", folder / "CSV.csv")
    table[: len(table) // 10].to_excel(path := folder / "rows.xlsx", index=False)
    yield "read a tenth as a workbook|Python", partial(read, path)
    table.to_parquet(path := folder / "rows.parquet")
    yield "read Parquet|Python", partial(read, path)
    (folder / "info.log").write_text("Type: Bottle;\n")
    table.to_csv(folder / "data.log", sep=" ", header=False)
    yield "read yarpdatadumper|Python", partial(read, folder)


def dynamics(folder: Path, seed: int, scale: int) -> Iterator[Case]:
    """2,000 rows of a six-joint arm."""
    (table := arm_table(seed, 2000 * scale)).to_csv(log := folder / "arm.csv", index=False)
    t, x, y = table["t"].to_numpy(), *np.hsplit(table.to_numpy()[:, 1:], [12])
    yield "tune an arm|Python", partial(tune, x, y, t=t, derive=range(7, 13))
    yield "tune an arm|command", partial(evokm, "tune", log, *ARM, "--save", saved := folder / "m")
    rows = (model := Model.load(saved)).features(x, t)
    yield "predict its torques|Python", partial(model.answer, rows)
    yield "predict its torques|command", partial(evokm, "predict", saved, log, *ARM[:2])
    yield "write its MJCF|command", partial(evokm, "body", saved, "-o", folder / "arm.xml")
    yield "compile it|command", partial(evokm, "compile", saved, "-o", folder)
    mapping = {"inputs": 12, "outputs": 6, "derive": [*range(7, 13)], "model": str(saved)}
    with Node(folder / "node", mapping) as node:
        client = node.start().client(timeout=600)
        yield "predict its torques|port", partial(client.predict, rows)
        yield "learn its rows|port", lambda: (client.train(x, y, t), client.settle())
        yield "export its rows|command", partial(node.cli, "export", "--rows", folder / "rows.csv")


def kinematics(folder: Path, seed: int, scale: int) -> Iterator[Case]:
    """100 poses of the Reaching robot."""
    x, y = (own[::20] for own in Robot(seed).move(2000 * scale))
    np.savetxt(log := folder / "poses.csv", np.hstack([x, y]), delimiter=",")
    flags = ["--inputs", "1-4", "--outputs", "5-7", "--save", saved := folder / "m"]
    yield "calibrate a chain|Python", partial(tune, x, y)
    yield "calibrate a chain|command", partial(evokm, "tune", log, *flags)
    yield "tune a Gaussian on them|Python", partial(tune, x, y, kernel="ard")
    model = Model.load(saved)
    yield "describe the chain|command", partial(evokm, "body", saved)
    yield "invert each pose|Python", lambda: [model.inverse(target) for target in y]
    with Node(folder / "node", {"model": str(saved)}) as node:
        client, limits = node.start().client(timeout=600), np.transpose([x.min(0), x.max(0)])
        yield "invert each pose|port", lambda: [client.inverse(target) for target in y]
        yield (
            "propose a tenth as many|port",
            partial(client.explore, poses=10 * scale, limits=limits.tolist()),
        )
        t = 2.0 * np.arange(len(x))
        yield "learn the poses|port", lambda: (client.train(x, y, t), client.settle())


if __name__ == "__main__":
    for part in (files, dynamics, kinematics):
        seconds = defaultdict[str, list[float]](list)
        for scale in (1, 10):
            with tempfile.TemporaryDirectory() as scratch, threadpool_limits(1):
                for name, call in part(
                    Path(scratch), int(sys.argv[1]) if sys.argv[1:] else 50, scale
                ):
                    began = time.perf_counter()
                    call()
                    seconds[name].append(time.perf_counter() - began)
        print(f"\n{part.__doc__}\n")
        for name, (small, large) in seconds.items():
            print(f"| {name.replace('|', ' | ')} | {small:.2g} | {large:.2g} |", flush=True)
