"""Starts real nodes on loopback, for the tests and the tools."""

from __future__ import annotations

import json
import os
import random
import socket
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

from evokm_node import Client
from evokm_ports import Connection, Keys, PortError

EVOKM = [sys.executable, "-m", "evokm_node"]


def free_endpoint() -> str:
    """Below the ephemeral range, where no other socket takes it while a process restarts."""
    while True:
        port = random.SystemRandom().randrange(11000, 32000)
        with socket.socket() as probe:
            try:
                probe.bind(("127.0.0.1", port))
            except OSError:
                continue
        return f"tcp://127.0.0.1:{port}"


def until(condition: Callable[[], Any], timeout: float = 60.0) -> Any:
    """The condition's first true value."""
    deadline = time.monotonic() + timeout
    while not (value := condition()):
        if time.monotonic() > deadline:
            raise TimeoutError(f"still false after {timeout} s")
        time.sleep(0.01)
    return value


def evokm(
    *arguments: object, check: bool = True, **options: Any
) -> subprocess.CompletedProcess[str]:
    command = [*EVOKM, *map(str, arguments)]
    done = subprocess.run(command, capture_output=True, text=True, timeout=900, **options)
    if "Traceback" in done.stderr or (check and done.returncode):
        raise RuntimeError(f"{command[3:]} failed:\n{done.stderr}")
    return done


def proc_status(pid: int, key: str) -> str:
    lines = Path(f"/proc/{pid}/status").read_text().splitlines()
    return next(line.split()[1] for line in lines if line.startswith(key))


class Node:
    """`evokm serve`, by default with the mapping /robot/reaching of 4 inputs and 3 outputs."""

    def __init__(
        self,
        folder: Path,
        reaching: dict[str, Any] | None = None,
        client_keys: Keys | None = None,
        **config: Any,
    ) -> None:
        folder.mkdir(parents=True, exist_ok=True)
        mappings = {"reaching": {"inputs": 4, "outputs": 3} | (reaching or {})}
        self.config = {
            "name": "/robot",
            "name_server": free_endpoint(),
            "mappings": mappings,
        } | config
        self.folder, self.name_server, self.keys = folder, self.config["name_server"], client_keys
        self.state, self.log = folder / "state", folder / "node.log"
        self.process: subprocess.Popen[bytes] | None = None
        self._open: list[Client | Connection] = []

    def write_config(self) -> Path:
        (self.folder / "node.yaml").write_text(json.dumps(self.config))
        return self.folder / "node.yaml"

    def start(
        self, prefix: tuple[str, ...] = (), timeout: float = 60.0, **environment: str
    ) -> Node:
        with open(self.log, "a") as log:
            command = [*prefix, *EVOKM, "serve", str(self.write_config())]
            self.process = subprocess.Popen(command, stderr=log, env=os.environ | environment)
        until(self._is_up, timeout)
        return self

    def _is_up(self) -> bool:
        if self.process.poll() is not None:
            raise RuntimeError(f"the node ended:\n{self.log.read_text()}")
        try:
            port = f"{self.config['name']}/cmd:i"
            with Connection(port, self.name_server, timeout=0.3, keys=self.keys) as link:
                first = {"op": "status", "mapping": next(iter(self.config["mappings"]))}
                return link.request(first)["pid"] == self.process.pid
        except PortError:
            return False

    def client(self, mapping: str = "reaching", timeout: float = 30.0) -> Client:
        prefix = f"{self.config['name']}/{mapping}"
        self._open.append(Client(prefix, self.name_server, timeout=timeout, keys=self.keys))
        return self._open[-1]

    def port(self, name: str | None, timeout: float = 30.0) -> Connection:
        """`name` is relative to the node's; None is the name server."""
        full = name and f"{self.config['name']}/{name}"
        self._open.append(Connection(full, self.name_server, timeout=timeout, keys=self.keys))
        return self._open[-1]

    def endpoint(self, name: str) -> str:
        request = {"op": "lookup", "name": f"{self.config['name']}/{name}"}
        return self.port(None).request(request)["endpoint"]

    def cli(self, *arguments: object, **options: Any) -> subprocess.CompletedProcess[str]:
        return evokm(*arguments, "--name-server", self.name_server, **options)

    def kill(self) -> None:
        self.process.kill()
        self.process.wait()

    def stop(self) -> int:
        self.process.terminate()
        return self.process.wait(20)

    def __enter__(self) -> Node:
        return self

    def __exit__(self, *exception: object) -> None:
        for link in self._open:
            link.close()
        if self.process:
            self.kill()


def feed(client: Client, x: Any, y: Any, batch: int = 500) -> dict[str, Any]:
    """Send rows, letting the node finish its jobs after each batch. Returns its status."""
    for at in range(0, len(x), batch):
        client.train(x[at : at + batch], y[at : at + batch])
        status = client.settle()
    return status
