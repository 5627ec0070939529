"""Measures us beside the peers, in one run: python tools/benchmark.py [PART…]

Needs the bench extra and EVOKM_DATA. The parts are the functions in `PARTS`.
"""

from __future__ import annotations

import io
import json
import os
import subprocess
import sys
import tempfile
import time
import timeit
from collections.abc import Callable
from pathlib import Path

import msgpack
import numpy as np
import zmq
from threadpoolctl import threadpool_limits

import accuracy
import closed_loop
from evokm_node import tune
from evokm_node.simulation.robot import DAMAGES, Robot
from latency import (
    ICUB,
    PEERS,
    as_lists,
    bare,
    compiled,
    during_a_search,
    echo,
    icub,
    round_trip,
    stalls,
    trip,
)
from live import EVOKM, Node, feed, until
from recordings import data, nmse
from syncing import syncing


def control_loop(folder: Path) -> None:
    robot = Robot(0)
    with Node(folder) as node, echo() as peer:
        client = node.start().client()
        before = feed(client, *robot.move(4000))
        rows = as_lists(*robot.move(500))
        robot.damage = DAMAGES["tool"]
        rows += as_lists(*robot.move(2500))
        predict, train = (
            bare(node.endpoint("reaching/predict:io")),
            bare(node.endpoint("reaching/train:i"), zmq.DEALER),
        )
        trips, began = [], time.perf_counter()
        for tick in range(10 * len(rows)):
            time.sleep(max(0, began + tick / 1000 - time.perf_counter()))
            x, y = rows[tick // 10]
            trips.append([trip(predict, x), trip(peer, x)])
            if tick % 10 == 0:
                train.send(msgpack.packb({"x": x, "y": y}))
            elif train.poll(0):
                train.recv()
        after, (ours, theirs) = client.settle(), (np.array(trips) > 1e-3).mean(0)
        story = f"{after['drifts']} drift, {after['version'] - before['version']} swaps"
        print(f"1 kHz loop ({story}): {ours:.2%} of round trips over 1 ms, echo {theirs:.2%}")


def in_process(folder: Path) -> None:
    from sklearn.kernel_ridge import KernelRidge

    x, y = icub("train")
    model, z = tune(x, y).model, (x - x.mean(0)) / x.std(0)
    peer, row, scaled = KernelRidge(kernel="rbf", gamma=0.01).fit(z, y), x[7], z[7:8]
    calls = (lambda: model.predict(row), lambda: peer.predict(scaled))
    ours, theirs = (min(timeit.repeat(call, number=1000, repeat=9)) * 1e3 for call in calls)
    print(f"one prediction: {ours:.1f} µs, KernelRidge {theirs:.0f} µs: {theirs / ours:.0f} times")


def timed(command: list[object], **environment: str) -> tuple[float, str]:
    """Seconds, and the output."""
    began, options = time.perf_counter(), {"check": True, "capture_output": True, "text": True}
    done = subprocess.run([*map(str, command)], env=os.environ | environment, **options)
    return time.perf_counter() - began, done.stdout


def tuning(folder: Path, peer: str = "optuna", seeds: int = 3) -> None:
    train, test = (data(f"icub/icubdyn_{part}.dat") for part in ("train", "test"))
    columns = ["--inputs", "1-12", "--outputs", "13-18"]
    command = [*EVOKM, "tune", train, *columns, "--test", test, "--json"]
    for flags in (["--kernel", "ard"], []):
        runs = [timed([*command, *flags, "--seed", seed]) for seed in range(5)]
        errors = [json.loads(output)["test_nmse"] for *_, output in runs]
        ours = np.median([seconds for seconds, *_ in runs])
        print("evokm tune", *flags, f"takes {ours:.2f} s, nMSE {np.median(errors):.4f}", end="")
        print(f" (worst seed {max(errors):.4f})")
    trials = {n: timed([*PEERS, peer, train, test, 0], OPENBLAS_NUM_THREADS=n) for n in "12"}
    threads = min(trials, key=trials.get)
    runs = [trials[threads]]
    runs += [
        timed([*PEERS, peer, train, test, s], OPENBLAS_NUM_THREADS=threads) for s in range(1, seeds)
    ]
    seconds, error = np.median(np.array(runs, float), axis=0)
    print(f"{peer}, {threads} threads: {seconds:.1f} s, nMSE {error:.4f}: ", end="")
    print(f"we are {seconds / ours:.1f} times as fast")


def gaussian_process(folder: Path) -> None:
    tuning(folder, "gp", 1)


def dynamics(folder: Path) -> None:
    """Beside the UR10e's factory model and Pinocchio's least squares."""
    accuracy.factory()


def feed_forward(folder: Path) -> None:
    for seed in range(3):
        closed_loop.compare(seed)


def throughput(folder: Path) -> None:
    from river import linear_model, preprocessing

    train, (x, y) = icub("train"), icub("test")
    batches = [(x[at : at + 50].tolist(), y[at : at + 50].tolist()) for at in range(0, 5000, 50)]
    with Node(folder, ICUB) as node:
        client, predicted, seconds = node.start().client(), [], 0.0
        feed(client, *train, batch=2000)
        for batch in batches:  # searches run meanwhile, and nothing waits for them
            predicted += client.predict(batch[0]).y
            began = time.perf_counter()
            client.train(*batch)
            seconds += time.perf_counter() - began
    ours = 5000 / seconds, nmse(np.array(predicted), y)

    scaler, regressors = (
        preprocessing.StandardScaler(),
        [linear_model.LinearRegression() for _ in range(6)],
    )
    mean, std = train[1].mean(0), train[1].std(0)

    def learn(xs: list[list[float]], ys: np.ndarray) -> float:
        pairs = [
            (dict(enumerate(a)), b) for a, b in zip(xs, ((ys - mean) / std).tolist(), strict=True)
        ]
        began = time.perf_counter()
        for row, targets in pairs:
            scaler.learn_one(row)
            scaled = scaler.transform_one(row)
            for regressor, target in zip(regressors, targets, strict=True):
                regressor.learn_one(scaled, target)
        return time.perf_counter() - began

    learn(train[0].tolist(), train[1])
    predicted, seconds = [], 0.0
    for xs, ys in batches:
        scaled = [scaler.transform_one(dict(enumerate(row))) for row in xs]
        predicted += [[regressor.predict_one(row) for regressor in regressors] for row in scaled]
        seconds += learn(xs, np.array(ys))
    theirs = 5000 / seconds, nmse(np.array(predicted) * std + mean, y)
    print(
        "rows a second: {:.0f} at nMSE {:.4f}, river {:.0f} at {:.3f}: ".format(*ours, *theirs),
        end="",
    )
    print(f"{ours[0] / theirs[0]:.2f} times its rate at 1/{theirs[1] / ours[1]:.0f} of its error")


def scaling(folder: Path) -> None:
    parts = [
        np.loadtxt(data(f"panda/exciting_traj_{n}.txt"))
        for n in ("positions", "velocity", "torques")
    ]
    panda = np.hstack([part.reshape(-1, 7) for part in parts])
    sets = [("Panda", panda[::10][:2000], 14), ("Panda", panda[:20_000], 14)]
    sets += [("simulated", np.hstack(Robot(0).move(n)), 4) for n in (2000, 20_000, 200_000)]
    for name, rows, inputs in sets:
        np.savetxt(folder / "rows.csv", rows, "%.6g", ",")
        columns = ["--inputs", f"1-{inputs}", "--outputs", f"{inputs + 1}-{rows.shape[1]}"]
        # Through a small parent, since a child's peak starts at its parent's size.
        peak = "import resource, subprocess, sys; subprocess.run(sys.argv[1:], check=True)"
        peak += "; print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss // 1024)"
        seconds, output = timed(
            [sys.executable, "-c", peak, *EVOKM, "tune", folder / "rows.csv", *columns]
        )
        print(f"tune on {len(rows)} {name} rows: {seconds:.1f} s, {output.split()[-1]} MB")


def reading(folder: Path) -> None:
    rows = np.random.default_rng(0).normal(size=(110_000, 20))
    np.savetxt(text := io.StringIO(), rows, "%.6f", ",")
    (path := folder / "large.csv").write_text(
        ",".join("abcdefghijklmnopqrst") + "\n" + text.getvalue() * 10
    )
    # Both need pandas, so its import is in neither time.
    script = """import {}, pandas, pathlib, sys, time
began = time.perf_counter()
{}(pathlib.Path(sys.argv[1]))
peak = [line.split()[1] for line in open("/proc/self/status") if line.startswith("VmHWM")]
print(time.perf_counter() - began, 1024 * int(*peak))"""
    readers = ("evokm_node.recordings.reader as r", "r.read"), ("pandas", "pandas.read_csv")
    runs = [
        [timed([sys.executable, "-c", script.format(*own), path])[1].split() for own in readers]
        for _ in range(3)
    ]
    (ours, peak), (theirs, _) = np.array(runs, float).min(0)
    size = path.stat().st_size
    print(
        f"{size / 1e6:.0f} MB: {ours:.2f} s, pandas {theirs:.2f} s: {ours / theirs:.2f} times; ",
        end="",
    )
    print(f"{peak / size:.2f} times its size in memory")


def many_mappings(folder: Path) -> None:
    for count in (1, 32):
        names, robot = [f"m{index}" for index in range(count)], Robot(0)
        mappings = {name: {"inputs": 4, "outputs": 3} for name in names}
        with Node(folder / str(count), mappings=mappings) as node, echo() as peer:
            clients, first = [*map(node.start().client, names)], robot.move(500)
            for client in clients:
                client.train(*first)
            for client in clients:
                client.settle()
            trains = [bare(node.endpoint(f"{name}/train:i"), zmq.DEALER) for name in names]
            predicts = [bare(node.endpoint(f"{name}/predict:io")) for name in names]
            trips, began = [], time.perf_counter()
            for tick, (x, y) in enumerate(as_lists(*robot.move(2000))):
                for index, train in enumerate(trains):
                    time.sleep(max(0, began + (tick + index / count) / 100 - time.perf_counter()))
                    if index == tick % count:
                        trips.append([trip(predicts[index], x), trip(peer, x)])
                    train.send(msgpack.packb({"x": x, "y": y}))
                    if train.poll(0):
                        train.recv()
            seconds = time.perf_counter() - began
            lost = sum(2500 - client.settle()["accepted"] for client in clients)
        median, tail = 1e6 * np.quantile(trips, [0.5, 0.99], axis=0)
        print(f"{count} mappings at {2000 / seconds:.0f} Hz: {lost} rows lost; ", end="")
        print("median {:.0f} µs, echo {:.0f}; p99 {:.0f} µs, echo {:.0f}".format(*median, *tail))


def start_up(folder: Path) -> None:
    with Node(folder).start() as node:
        for words in ("--help", "status", "port list"):
            runs = [
                timed([*EVOKM, *words.split()], EVOKM_NAME_SERVER=node.name_server)
                for _ in range(9)
            ]
            print(f"evokm {words}: {np.median([run[0] for run in runs]):.2f} s")
        client = node.client()
        client.train(*Robot(0).move(3000))
        until(lambda: client.status()["search"])
        print(f"SIGTERM during a search: {timeit.timeit(node.stop, number=1):.2f} s")


PARTS: list[Callable[[Path], None]] = [
    dynamics,
    round_trip,
    during_a_search,
    stalls,
    compiled,
    feed_forward,
    control_loop,
    in_process,
    tuning,
    gaussian_process,
    throughput,
    syncing,
    scaling,
    reading,
    many_mappings,
    start_up,
]

if __name__ == "__main__":
    known = {part.__name__: part for part in PARTS}
    if unknown := set(sys.argv[1:]) - known.keys():
        sys.exit(f"no part is called {min(unknown)}; there are {', '.join(known)}")
    for chosen in sys.argv[1:] or known:
        with tempfile.TemporaryDirectory() as scratch, threadpool_limits(1):
            known[chosen](Path(scratch))
        sys.stdout.flush()
