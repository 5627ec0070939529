"""Tries each limit of docs/operation.md just under and just over: python tools/limits.py [CASE…]

Under a limit, the node trains, restarts whole, feeds a replica and exports. Over it, the refusal
names the limit. Each case runs in a process of its own, with a cap on memory and on time.
"""

from __future__ import annotations

import contextlib
import json
import resource
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import msgpack
import numpy as np
import zmq

from evokm_node import Client, Model
from evokm_ports import Network, PortError
from evokm_ports.yarp import bottle
from evokm_ports.yarp.carriers import Generations
from evokm_ports.yarp.names import Names
from evokm_ports.yarp.port import YarpPort
from live import Node, evokm, feed, free_endpoint, until

MEMORY, SECONDS = 16 << 30, 1800  # of address space for each process, and for each case
FIXED = {"kernel": "rbf(gamma=0.5)", "C": 100, "evaluations": 0}  # so that no search is waited for
SMALL = {"inputs": 2, "outputs": 1, "tuning": FIXED}
CASES: dict[str, Callable[[Path], None]] = {}
slowest = 0.0


def case(function: Callable[[Path], None]) -> Callable[[Path], None]:
    return CASES.setdefault(function.__name__, function)


def rows(count: int, inputs: int = 2, outputs: int = 1) -> tuple[Any, Any]:
    rng = np.random.default_rng(0)
    x = rng.uniform(-1, 1, (count, inputs))
    y = np.sin(x[:, :2] @ rng.normal(size=(2, outputs)))
    return x, y + rng.normal(0, 0.01, y.shape)


def refused(limit: object, attempt: Callable[[], object]) -> None:
    """The attempt returns the refusal, or raises it."""
    global slowest
    began = time.monotonic()
    try:
        told = attempt()
    except (PortError, bottle.BottleError) as error:
        told = error
    slowest = max(slowest, time.monotonic() - began)
    assert str(limit) in str(told), told


def refusal(*arguments: object) -> str:
    done = evokm(*arguments, check=False)
    assert done.returncode == 1, done.stdout[:1000]
    return done.stderr


def unconfigurable(folder: Path, limit: object, mapping: dict[str, Any], **config: Any) -> None:
    path = Node(folder / "over", mapping, **config).write_config()
    refused(limit, lambda: refusal("serve", "--check", path))


def life(
    folder: Path,
    mapping: dict[str, Any],
    x: Any,
    y: Any,
    batch: int = 50_000,
    then: Callable[[Node, Client], object] = lambda *_: None,
    **config: Any,
) -> Model:
    """Trains, is killed, comes back whole, feeds a replica and exports. Returns the model."""
    if "mappings" in config:
        config["mappings"]["reaching"] = mapping
    with Node(folder / "trainer", mapping, **config) as node:
        client = node.start(timeout=SECONDS).client(timeout=SECONDS)
        for at in range(0, len(x), batch):
            client.train(x[at : at + batch], y[at : at + batch])
        client.settle(SECONDS)
        then(node, client)
        before, answer = client.settle(SECONDS), client.predict(x[0])
        assert before["accepted"] >= len(x)
        node.kill()
        client = node.start(timeout=SECONDS).client(timeout=SECONDS)
        after = client.settle(SECONDS)
        keys = ("accepted", "rows", "version")
        assert [after[key] for key in keys] == [before[key] for key in keys], (before, after)
        assert not client.command("history", event="damaged")["events"]
        # A replay refits at other rows than the first run did, which shows far below the noise.
        earlier, answer = answer, client.predict(x[0])
        assert answer.y == earlier.y or np.allclose(answer.y, earlier.y, rtol=1e-5, atol=2e-3)

        follows = {key: mapping[key] for key in ("inputs", "outputs")}
        follows["follow"] = "/robot/reaching/model:o"
        with Node(folder / "replica", follows, name="/copy", name_server=node.name_server) as copy:
            replica = copy.start().client(timeout=SECONDS)
            until(lambda: replica.status()["version"] == before["version"], SECONDS)
            _same(replica.predict(x[0]).y, answer.y)
        files = ("--model", folder / "model", "--rows", folder / "rows")
        node.cli("export", "/robot/reaching", *files, "--timeout", SECONDS)
    with open(folder / "rows") as exported:
        assert sum(1 for _ in exported) > before["rows"]
    model = Model.load(folder / "model")
    _same(model.predict(x[0]).tolist(), answer.y)
    return model


def _same(a: list[Any], b: list[Any]) -> None:
    assert a == b or np.allclose(a, b, rtol=1e-5, atol=1e-5), (a, b)


@case
def channels(folder: Path) -> None:
    life(folder, {"inputs": 1024, "outputs": 1024, "tuning": FIXED}, *rows(200, 1024, 1024))
    for side in ("inputs", "outputs"):
        unconfigurable(folder, 1024, {side: 1025})


@case
def machines(folder: Path) -> None:
    """Every promotion describes 1,024 machines twice, and the history is in each checkpoint."""

    def promote(node: Node, client: Client) -> None:
        for _ in range(71):
            client.command("rollback", version=client.status()["version"])

    tuning = FIXED | {"groups": "each", "max_centres": 4}
    life(folder, {"inputs": 2, "outputs": 1024, "tuning": tuning}, *rows(60, 2, 1024), then=promote)


@case
def parts(folder: Path) -> None:
    """A model that fills more than one message."""
    tuning = FIXED | {"groups": "each", "kernel": "rbf(gamma=30)", "centres": 300}
    life(folder, {"inputs": 2, "outputs": 48, "tuning": tuning}, *rows(450, 2, 48))
    assert (folder / "model").stat().st_size > 32 << 20


@case
def model(folder: Path) -> None:
    tuning = FIXED | {"groups": "each", "kernel": "rbf(gamma=30)", "centres": 327}
    mapping = {"inputs": 2, "outputs": 1024, "tuning": tuning}
    life(folder, mapping, *rows(420, 2, 1024))
    assert (folder / "model").stat().st_size > 800 << 20
    unconfigurable(folder, "1 GB", mapping | {"tuning": tuning | {"centres": 328}})
    with open(folder / "model", "ab") as file:
        file.truncate((1 << 30) + 1)
    refused(1 << 30, lambda: refusal("predict", folder / "model", folder / "rows"))


@case
def centres(folder: Path) -> None:
    tuning = FIXED | {"kernel": "rbf(gamma=3000)", "centres": 6000}
    mapping = SMALL | {"tuning": tuning, "learning": {"window": 8000, "min_rows": 7000}}
    assert life(folder, mapping, *rows(7000)).describe()[0]["centres"] == 6000
    unconfigurable(folder, 6000, {"tuning": {"max_centres": 6001}})


@case
def classes(folder: Path) -> None:
    def one_more(node: Node, client: Client) -> None:
        refused("100 labels", lambda: client.train([0, 0], ["one more"]))

    x = rows(2000)[0]
    y = [[f"cell {int(5 * a + 5)}{int(5 * b + 5)}"] for a, b in x]
    mapping = SMALL | {"tuning": FIXED | {"task": "classification", "kernel": "rbf(gamma=10)"}}
    assert len(life(folder, mapping, x, y, then=one_more).outputs.channels[0].labels) == 100


@case
def mappings(folder: Path) -> None:
    others = {f"m{n}": SMALL for n in range(256)}
    unconfigurable(folder, 256, SMALL, mappings=others | {"more": SMALL})
    del others["m0"]
    life(folder, SMALL, *rows(100), mappings=others)


@case
def window(folder: Path) -> None:
    learning = {"window": 10**6, "min_rows": 10**6}
    mapping = SMALL | {"learning": learning, "tuning": FIXED | {"max_centres": 20}}
    x, y = rows(1_010_000)
    life(folder, mapping, x, y)
    unconfigurable(folder, 10**6, {"learning": {"window": 10**6 + 1}})


@case
def kernel(folder: Path) -> None:
    def mapping(terms: int, length: int) -> dict[str, Any]:
        text = " + ".join(["rbf(gamma=0.5)"] * terms).ljust(length)
        return SMALL | {"tuning": FIXED | {"kernel": text}}

    life(folder, mapping(32, 200_000), *rows(100))
    unconfigurable(folder, 32, mapping(33, 0))
    unconfigurable(folder, 200_000, mapping(1, 200_001))


@case
def batch(folder: Path) -> None:
    x, y = rows(50_001)

    def more(node: Node, client: Client) -> None:
        assert len(client.predict(x[1:]).y) == 50_000
        refused(50_000, lambda: client.train(x, y))
        refused(50_000, lambda: client.predict(x))
        with contextlib.closing(_dealer(node, "predict:io")) as sock:
            for _ in range(17):
                sock.send(msgpack.packb({"x": x[:20_000].tolist(), "jacobian": True}))
            replies = [msgpack.unpackb(sock.recv()) for _ in range(17)]
        assert sum(reply["ok"] for reply in replies) == 16
        refused(16, lambda: replies[0]["error"])

    # The window holds them all, since a replay may evict other rows than the first run did.
    mapping = SMALL | {"tuning": FIXED | {"max_centres": 20}, "learning": {"window": 50_000}}
    life(folder, mapping, x[1:], y[1:], then=more)


@case
def value(folder: Path) -> None:
    def more(node: Node, client: Client) -> None:
        refused("1e+100", lambda: client.train([0, 1.01e100], [0]))

    x, y = rows(200)
    life(folder, SMALL, x * 1e100, y * 0.9e100, then=more)


@case
def message(folder: Path) -> None:
    """Unknown keys are ignored, so each limit is filled under one."""
    cases: list[tuple[int, Callable[[int], bytes]]] = [
        (32 << 20, lambda n: msgpack.packb(bytes(n - 34))),
        (100_000, lambda n: msgpack.packb([0] * n)),
        (4096, lambda n: msgpack.packb(dict.fromkeys(map(str, range(n))))),
        (4_000_000, lambda n: msgpack.packb([[0] * 99_999] * 39 + [[0] * (n - 3_900_005)])),
        (250_000, lambda n: msgpack.packb([[[]] * 99_999] * 2 + [[[]] * (n - 200_004)])),
        (1024, lambda n: b"\x91" * (n - 1) + b"\x00"),
    ]
    with Node(folder, SMALL) as node:
        feed(node.start().client(), *rows(100))
        with contextlib.closing(_dealer(node, "predict:io")) as sock:

            def ask(filling: bytes) -> Any:
                sock.send(b"\x82\xa1x" + msgpack.packb([0.5, 0.5]) + b"\xa6filler" + filling)
                return msgpack.unpackb(sock.recv())

            for limit, fill in cases:
                assert (reply := ask(fill(limit)))["ok"], (limit, reply)
                refused(limit, lambda: ask(fill(limit + 1))["error"])  # noqa: B023


@case
def configuration(folder: Path) -> None:
    path = folder / "node.yaml"
    path.write_text(json.dumps({"mappings": {"m": SMALL}}).ljust(1 << 20))
    evokm("serve", "--check", path)
    path.write_text(path.read_text() + " ")
    refused(1 << 20, lambda: refusal("serve", "--check", path))


@case
def recording(folder: Path) -> None:
    lines = "".join(",".join(f"{v:+.12e}" for v in row) + "\n" for row in rows(1000, 20)[0])
    with open(path := folder / "table.csv", "w") as file:
        file.writelines([lines] * ((2 << 30) // len(lines)))
    assert json.loads(evokm("inspect", path, "--json").stdout)["rows_read"] == 5_368_000
    with open(path, "a") as file:
        file.write(lines)
    refused(2 << 30, lambda: refusal("inspect", path))


@case
def yarp(folder: Path) -> None:
    def nested(levels: int) -> Any:
        return bottle.from_text("(" * (levels - 1) + "1" + ")" * (levels - 1))

    assert bottle.decode(bottle.encode(nested(32))) == nested(32)
    refused(32, lambda: nested(33))
    with Network(free_endpoint()) as network, contextlib.ExitStack() as stack:
        network.serve_names()
        troubles, own = [], network.input("/in", lambda request: {})
        own.on_trouble = lambda *told: troubles.append(told)
        port = YarpPort("/in", own, Names(), Generations(3), {})
        port.listen("127.0.0.1")
        stack.callback(port.close)
        for _ in range(65):
            assert not troubles
            stack.enter_context(socket.create_connection(port.address))
            port.accept()
        refused(64, lambda: troubles)


def _dealer(node: Node, port: str) -> Any:
    sock = zmq.Context.instance().socket(zmq.DEALER)
    sock.linger = 0
    sock.connect(node.endpoint(f"reaching/{port}"))
    return sock


def capped(name: str) -> str:
    """Runs a case under the caps, and returns its figures. Raises if it fails."""
    with tempfile.TemporaryDirectory() as folder:
        command = ["timeout", str(SECONDS), sys.executable, __file__, "--in", folder, name]
        return subprocess.check_output(command, text=True).strip()


if __name__ == "__main__" and sys.argv[1:2] == ["--in"]:
    resource.setrlimit(resource.RLIMIT_AS, (MEMORY, MEMORY))
    began = time.monotonic()
    CASES[sys.argv[3]](Path(sys.argv[2]))
    peak = resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss / 1024
    print(f"{time.monotonic() - began:.0f} s, {peak:.0f} MB; slowest refusal {slowest:.2f} s")
elif __name__ == "__main__":
    for name in sys.argv[1:] or CASES:
        print(f"{name}: {capped(name)}", flush=True)
