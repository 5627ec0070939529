"""Polls a node's status, and adds rates and the round trip. The history is the node's own."""

from __future__ import annotations

import contextlib
import statistics
import threading
import time
from collections import deque
from collections.abc import Callable
from functools import partial
from typing import Any

from evokm_node.node.answers import answers, latest
from evokm_node.node.status_text import condition, context_names, describe, remarks
from evokm_ports import Connection, Keys, PortError
from evokm_ports.wire import Message

PERIOD, PATIENCE = 0.5, 3.0  # seconds between two polls, and for a reply
LONGEST_SEARCH = 86_400.0  # seconds


class Gauge:
    """Of one mapping, in one run of the node."""

    def __init__(self, link: Connection, history: Callable[[], Message]) -> None:
        self.link, self._history = link, history
        self.searches: deque[Message] = deque(maxlen=8)  # that a page asked for
        self._latest: list[Message] = []
        self._news: float | None = None
        self._counts: deque[tuple[float, int, int]] = deque(maxlen=5)
        self._latencies: deque[float] = deque(maxlen=100)

    def figures(self, status: Message) -> Message:
        ports = status.pop("ports")
        asked = sum(ports[port]["received"] for port in ("predict:io", "predict:i"))
        self._counts.append((time.monotonic(), status["accepted"], asked))
        first, last = self._counts[0], self._counts[-1]
        seconds, rows, requests = (max(0, b - a) for a, b in zip(first, last, strict=True))
        with contextlib.suppress(PortError):  # such as no model yet
            x = [0.0] * len(status["inputs"] + status["derived"])
            began = time.perf_counter()
            self.link.request({"x": x, "probe": True})
            self._latencies.append(time.perf_counter() - began)
        if status["news"] != self._news:
            self._latest, self._news = latest(self._history()["events"]), status["news"]
        return status | {
            "latest": self._latest,
            "answers": answers(status, self._latest),
            "own_searches": list(self.searches),
            "condition": condition(status),
            "remarks": remarks(status),
            "asked": asked,
            "row_rate": rows / (seconds or 1),
            "prediction_rate": requests / (seconds or 1),
            "latency": statistics.median(self._latencies) if self._latencies else None,
            "lost": sum(port.get("lost", 0) for port in ports.values()),
        }


class Watcher:
    """Any thread may read `state` and `ask`."""

    def __init__(self, node: str, name_server: str | None, keys: Keys | None) -> None:
        self._node, self._name_server, self._keys = node, name_server, keys
        self.state: Message = {"node": node, "down_since": None, "mappings": {}}
        self._gauges: dict[str, Gauge] = {}
        self._commands, self._asking = self._link("cmd:i"), threading.Lock()
        self._started = 0.0  # when the node did, by our clock, or a little later
        self._last = 0, 0.0  # the node's pid and uptime, which tell of a restart
        self._poll()
        self._closing = threading.Event()
        self._thread = threading.Thread(target=self._run, name="watcher", daemon=True)
        self._thread.start()

    def close(self) -> None:
        self._closing.set()
        self._thread.join()
        with self._asking:
            for link in (self._commands, *(gauge.link for gauge in self._gauges.values())):
                link.close()

    def ask(self, op: str, **arguments: Any) -> Message:
        """The node will not carry out a command that we have given up on."""
        self._require_up()
        return self._request(op, **arguments)

    def retrain(self, name: str) -> Message:
        """Only the node knows which search answers a request, so a thread waits for its reply."""
        self._require_up()
        if (gauge := self._gauges.get(name)) is None:
            raise PortError("not_found", f"no mapping is called {name}")
        search: Message = {"asked": time.time(), "outcome": None}
        request = {"op": "retrain", "mapping": name, "wait": True, "before": self._deadline()}

        def wait() -> None:
            with self._link("cmd:i") as link:
                try:
                    link.request({"op": "help"})  # so that connecting gets the short timeout
                    verdict = link.request(request, LONGEST_SEARCH)
                    contexts = link.request({"op": "contexts", "mapping": name})["contexts"]
                    names = context_names([], contexts)
                    search["outcome"] = f"The search ended: {describe(verdict, names)}."
                except PortError as error:
                    search["outcome"] = f"There is no verdict: {error}."

        gauge.searches.append(search)
        threading.Thread(target=wait, name="search", daemon=True).start()
        return search

    def _require_up(self) -> None:
        if self.state["down_since"]:
            raise PortError("timeout", "the node is down")

    def _deadline(self) -> float:
        return time.monotonic() - self._started + PATIENCE - PERIOD

    def _request(self, op: str, **arguments: Any) -> Message:
        with self._asking:
            return self._commands.request({"op": op, "before": self._deadline(), **arguments})

    def _link(self, port: str) -> Connection:
        name = f"{self._node}/{port}"
        return Connection(name, self._name_server, timeout=PATIENCE, keys=self._keys)

    def _run(self) -> None:
        while not self._closing.wait(PERIOD):
            self._poll()

    def _poll(self) -> None:
        began = time.time()
        try:
            self.state = self._read()
        except PortError:
            self.state = self.state | {"down_since": self.state["down_since"] or began}

    def _read(self) -> Message:
        reply = self._request("status")
        statuses, (pid, uptime) = reply["mappings"], self._last
        self._started, self._last = (
            time.monotonic() - reply["uptime"],
            (reply["pid"], reply["uptime"]),
        )
        if reply["pid"] != pid or reply["uptime"] < uptime:
            while self._gauges:
                self._gauges.popitem()[1].link.close()
        for name in statuses.keys() - self._gauges.keys():
            history = partial(self._request, "history", mapping=name)
            self._gauges[name] = Gauge(self._link(f"{name}/predict:io"), history)
        mappings = {name: self._gauges[name].figures(own) for name, own in statuses.items()}
        return {"node": self._node, "down_since": None, "mappings": mappings}
