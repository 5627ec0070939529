"""The benchmark's parts on serving: round trips, stalls under load, and compiled C."""

from __future__ import annotations

import contextlib
import json
import os
import select
import subprocess
import sys
import sysconfig
import time
from collections.abc import Callable, Iterator
from pathlib import Path

import msgpack
import numpy as np
import zmq

import calibrations
from evokm_node import Model, tune
from evokm_node.simulation.robot import Robot
from live import Node, evokm, feed, free_endpoint, until
from recordings import data, ur10e

PEERS = [sys.executable, str(Path(__file__).with_name("peers.py"))]
ICUB = {"inputs": 12, "outputs": 6}
CONTEXT = zmq.Context()


def icub(part: str) -> list[np.ndarray]:
    return np.hsplit(np.loadtxt(data(f"icub/icubdyn_{part}.dat")), [12])


def as_lists(x: np.ndarray, y: np.ndarray) -> list[tuple[list[float], list[float]]]:
    return [*zip(x.tolist(), y.tolist(), strict=True)]


def bare(endpoint: str, kind: int = zmq.REQ) -> zmq.Socket:
    sock = CONTEXT.socket(kind)
    sock.linger, sock.rcvtimeo = 0, 30_000
    sock.connect(endpoint)
    return sock


def trip(sock: zmq.Socket, x: list[float]) -> float:
    began = time.perf_counter()
    sock.send(msgpack.packb({"x": x}))
    assert msgpack.unpackb(sock.recv()).get("ok", True)
    return time.perf_counter() - began


@contextlib.contextmanager
def echo() -> Iterator[zmq.Socket]:
    with subprocess.Popen([*PEERS, "echo", endpoint := free_endpoint()]) as process:
        try:
            yield bare(endpoint)
        finally:
            process.kill()


def side_by_side(sockets: list[zmq.Socket], rows: list[list[float]], laps: int) -> np.ndarray:
    """Round trips in µs, taking turns in short runs so that both meet the same machine."""
    runs = [
        [[trip(s, x) for x in rows[at : at + 200]] for s in sockets]
        for at in [*range(0, 5000, 200)] * laps
    ]
    return 1e6 * np.hstack(runs[2:])


@contextlib.contextmanager
def one_core() -> Iterator[None]:
    """For what starts inside. Our own ZeroMQ threads must not have started yet."""
    cores = os.sched_getaffinity(0)

    def pin(allowed: set[int]) -> None:
        for thread in os.listdir("/proc/self/task"):
            with contextlib.suppress(ProcessLookupError):
                os.sched_setaffinity(int(thread), allowed)

    pin({min(cores)})
    try:
        yield
    finally:
        pin(cores)


def serving(folder: Path, model: Model) -> dict[str, object]:
    """A mapping's configuration."""
    model.save(path := folder / f"{len([*folder.iterdir()])}.evokm")
    sides = {"inputs": model.inputs.channels, "outputs": model.outputs.channels}
    named = {k: [{"name": c.name, "period": c.period} for c in side] for k, side in sides.items()}
    named["inputs"] = named["inputs"][: len(model.measured)]
    return named | {"model": str(path), "derive": [i + 1 for i in model.pipeline.derive]}


def round_trip(folder: Path) -> None:
    (x, y), rows, arm, robot = icub("train"), icub("test")[0], ur10e("14"), Robot(0)
    chain, poses = arm.tune().model, robot.move(5000)
    turning = dict.fromkeys(("x1", "x2", "x3", "x4", "y1", "y2"), 360)
    cases = {
        "iCub": (tune(x, y).model, rows),
        "UR10e": (chain, chain.features(arm.x, arm.t)),
        "iCub, one Gaussian": (tune(x, y, kernel="ard", max_centres=300).model, rows),
        "Reaching, groups": (tune(*poses, groups="each", max_centres=300).model, poses[0]),
        "Reaching, a sum": (tune(*poses, kernel="ard + poly", max_centres=300).model, poses[0]),
        "Reaching, angles": (tune(*poses, periods=turning, max_centres=300).model, poses[0]),
        "iCub, groups": (tune(x, y, kernel="ard", groups="each", max_centres=300).model, rows),
    }
    mappings = {f"m{i}": serving(folder, model) for i, (model, _) in enumerate(cases.values())}
    with one_core(), Node(folder, mappings=mappings).start() as node, echo() as peer:
        for mapping, (name, (model, rows)) in zip(mappings, cases.items(), strict=True):
            sockets = [bare(node.endpoint(f"{mapping}/predict:io")), peer]
            ours, theirs = np.median(side_by_side(sockets, rows[:5000].tolist(), 2), axis=1)
            centres = sum(machine["centres"] for machine in model.describe())
            print(
                f"{name}, {centres} centres: {ours:.0f} µs, echo {theirs:.0f}: {ours / theirs:.2f}"
            )


def during_a_search(folder: Path) -> None:
    mappings = {
        "reaching": ICUB,
        "busy": ICUB | {"tuning": {"evaluations": 10**7, "kernel": "ard"}},
    }
    with Node(folder, mappings=mappings) as node, echo() as peer:
        feed(node.start().client(), *icub("train"), batch=2000)
        sockets, rows = [bare(node.endpoint("reaching/predict:io")), peer], icub("test")[0].tolist()
        busy = node.client("busy")
        busy.train(*icub("train"))
        until(lambda: (busy.status()["search"] or {}).get("evaluations"))
        ours, theirs = np.quantile(side_by_side(sockets, rows, 8), 0.99, axis=1)
        print(
            f"p99 during a search: {ours:.0f} µs, echo {theirs:.0f} µs: {ours / theirs:.2f} times"
        )


def probe(endpoint: str, other: str) -> None:
    """In a process of its own: prints the longest waits of both, once its input closes."""
    sockets, trips = [bare(endpoint), bare(other)], []
    for ready in range(10**9):
        trips.append([trip(sock, [60.0, 10.0, 0.0, 45.0]) for sock in sockets])
        if ready == 10:
            trips.clear()
            print(flush=True)
        if select.select([sys.stdin], [], [], 0.001)[0]:
            break
    print(json.dumps(np.max(trips, axis=0).tolist()))


def stalls(folder: Path) -> None:
    rng = np.random.default_rng(0)

    def fixed(inputs: int, outputs: int, **settings: object) -> Model:
        x, y = rng.normal(size=(400, inputs)), rng.normal(size=(400, outputs))
        plain = {"kernel": f"rbf(gamma={1 / inputs})", "C": 10, "evaluations": 0, "centres": 300}
        return tune(x, y, **plain, **settings).model

    def noise(rows: int, *widths: int) -> list[np.ndarray]:
        return [rng.normal(size=(rows, width)) for width in widths]

    def large_model(client: object) -> None:
        for _ in range(3):
            client.train(*noise(50, 12, 48))
            client.command("pause"), client.command("resume")  # each is a checkpoint

    def full_window(client: object) -> None:
        for _ in range(19):
            client.train(*noise(50_000, 1, 1))
        client.command("pause")

    watching = {"learning": {"pinned": True}}
    idle = {"inputs": 1, "outputs": 1, "learning": {"window": 10**6, "min_rows": 10**6}}
    wide, many = serving(folder, fixed(1024, 6)), serving(folder, fixed(12, 48, groups="each"))
    loads: dict[str, tuple[object, Callable[..., object]]] = {
        "Jacobians of 128 rows with 1,024 inputs": (
            wide,
            lambda client: client.predict(*noise(128, 1024), jacobian=True),
        ),
        "a 31 MB training batch": (wide | watching, lambda c: c.train(*noise(3300, 1024, 6))),
        "50,000 small rows": (idle, lambda client: client.train(*noise(50_000, 1, 1))),
        "training and checkpoints of a 35 MB model": (many, large_model),
        "a checkpoint with 950,000 rows": (idle, full_window),
    }
    small = serving(folder, tune(*Robot(0).move(3000)).model)
    for index, (name, (mapping, load)) in enumerate(loads.items()):
        node = Node(folder / str(index), mappings={"reaching": small, "loaded": mapping})
        with node.start(), echo() as peer:
            ends = node.endpoint("reaching/predict:io"), peer.last_endpoint.decode()
            pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
            with subprocess.Popen([sys.executable, __file__, *ends], **pipes) as prober:
                prober.stdout.readline()
                load(node.client("loaded", timeout=300))
                ours, theirs = json.loads(prober.communicate()[0])
        print(f"{name}: longest wait {1000 * ours:.1f} ms, echo {1000 * theirs:.1f} ms", flush=True)


def compiled(folder: Path) -> None:
    """Both as C or C++ in one program, with the same flags. Needs g++, and Eigen's headers."""
    arm, prefix = ur10e("14"), Path(sysconfig.get_path("purelib"), "cmeel.prefix")
    (model := arm.tune().model).save(folder / "arm.evokm")
    evokm("compile", folder / "arm.evokm", "--name", "arm", "-o", folder)
    joints, points = calibrations.ur10("C")
    tune(joints[:30], points[:30, :3]).model.save(folder / "chain.evokm")
    evokm("compile", folder / "chain.evokm", "--name", "chain", "-o", folder)
    rows = model.features(arm.x, arm.t)[1000:2000].tobytes()
    folders = [f"-I{path}" for path in (folder, prefix / "include", "/usr/include/eigen3")]
    folders += [
        f"-I{prefix}/include/urdfdom_headers",
        f"-L{prefix}/lib",
        f"-Wl,-rpath,{prefix}/lib",
    ]
    flags = ["-O3", "-march=native", "-DNDEBUG", "-w", *folders]
    subprocess.run(["gcc", *flags, "-c", "arm.c", "chain.c"], check=True, cwd=folder)
    sources = [Path(__file__).with_name("rnea.cpp"), *folder.glob("*.o"), "-o", folder / "race"]
    subprocess.run(["g++", "-std=c++17", *flags, *sources], check=True)
    import pinocchio as pin

    body = pin.buildModelFromUrdf(str(data("ur10e/ur10e.urdf")))
    joints = [
        [*place.rotation.T.ravel(), *place.translation, "XYZ".index(joint.shortname()[-1])]
        for place, joint in list(zip(body.jointPlacements, body.joints, strict=True))[1:]
    ]
    told = subprocess.check_output(folder / "race", input=np.array(joints).tobytes() + rows)
    theirs, ours, with_std, terms, forward, chain = map(float, told.split())
    print(
        f"compiled UR10e: {ours:.2f} µs, with std {with_std:.2f}; Pinocchio's {theirs:.2f}: ",
        end="",
    )
    print(f"{ours / theirs:.2f} and {with_std / theirs:.1f} times. Its terms: {terms:.2f} µs")
    print(f"compiled chain: {chain:.2f} µs; Pinocchio's {forward:.2f}: {chain / forward:.2f} times")


if __name__ == "__main__":
    probe(*sys.argv[1:])
