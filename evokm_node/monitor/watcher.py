"""Polls a node and keeps what the page needs. Uses only ports that any client may read."""

from __future__ import annotations

import threading
import time
from collections import defaultdict, deque
from typing import Any

from evokm_ports import Connection, Keys, Network, PortError, Request
from evokm_ports.wire import Message

PERIOD = 0.25
POINTS = 2000  # of the error's history; beyond it, every other one goes


class Watcher:
    def __init__(self, node: str, name_server: str | None, keys: Keys | None) -> None:
        self._node, self._name_server, self._keys = node, name_server, keys
        self.state: Message = {"node": node, "problem": "connecting", "mappings": {}}
        self._errors: dict[str, list[tuple[int, float]]] = defaultdict(list)
        self._searches: dict[str, list[tuple[int, float]]] = defaultdict(list)
        self._counts: dict[str, deque[tuple[float, int, int]]] = defaultdict(
            lambda: deque(maxlen=9)
        )
        self._latencies: dict[str, deque[float]] = defaultdict(lambda: deque(maxlen=200))
        self._links: dict[str, Connection] = {}
        self._network = Network(name_server, keys=keys)
        self._thread = threading.Thread(target=self._run, name="watcher", daemon=True)
        self._thread.start()

    def close(self) -> None:
        self._network.stop()
        self._thread.join()

    def _run(self) -> None:
        self._network.loop.every(PERIOD, self._poll)
        self._network.run()
        for link in self._links.values():
            link.close()
        self._network.close()

    def _ask(self, port: str, **message: Any) -> Message:
        if port not in self._links:
            name = f"{self._node}/{port}"
            self._links[port] = Connection(name, self._name_server, timeout=2, keys=self._keys)
        return self._links[port].request(message)

    def _poll(self) -> None:
        try:
            statuses = self._ask("cmd:i", op="status")["mappings"]
            mappings = {name: self._look(name, status) for name, status in statuses.items()}
            self.state = {"node": self._node, "problem": None, "mappings": mappings}
        except PortError as error:
            self.state = self.state | {"problem": str(error)}

    def _look(self, name: str, status: Message) -> Message:
        if name not in self._counts:
            self._network.read(f"{self._node}/{name}/events:o", self._hear)
        counts, errors, latencies = self._counts[name], self._errors[name], self._latencies[name]
        asked = sum(status["ports"][port]["received"] for port in ("predict:io", "predict:i"))
        counts.append((time.monotonic(), status["accepted"], asked))
        seconds, rows, requests = (b - a for a, b in zip(counts[0], counts[-1], strict=True))
        if status.get("nmse") is not None and (not errors or errors[-1][0] != status["accepted"]):
            errors.append((status["accepted"], status["nmse"]))
            if len(errors) > POINTS:
                del errors[: POINTS // 2 : 2]
        if status["version"]:
            began = time.perf_counter()
            self._ask(
                f"{name}/predict:io", x=[0.0] * len(status["inputs"] + status.get("derived", []))
            )
            latencies.append(time.perf_counter() - began)
        probes = (len(counts) - 1) * bool(status["version"])
        trace = None if status.get("follows") else self._ask("cmd:i", op="trace", mapping=name)
        return {
            "status": status,
            "errors": list(errors),
            "search": list(self._searches[name]),
            "events": self._ask("cmd:i", op="history", mapping=name, limit=200)["events"],
            "trace": trace,
            "row_rate": max(0, rows) / (seconds or 1),
            "prediction_rate": max(0, requests - probes) / (seconds or 1),
            "latency": sorted(latencies)[len(latencies) // 2] if latencies else None,
            "lost": sum(port.get("lost", 0) for port in status["ports"].values()),
        }

    def _hear(self, request: Request) -> None:
        event = request.body
        if event.get("event") == "progress":
            search = self._searches[event["mapping"]]
            if search and event["evaluations"] <= search[-1][0]:
                search.clear()
            search.append((event["evaluations"], event["error"]))
