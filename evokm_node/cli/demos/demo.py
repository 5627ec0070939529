"""`evokm demo`: a simulated robot and a node, as separate processes on real sockets."""

from __future__ import annotations

import contextlib
import os
import signal
import socket
import subprocess
import sys
import tempfile
import time
import webbrowser
from argparse import Namespace
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np

from evokm_node.cli.demos import demo_arm
from evokm_node.cli.output import note, print_json
from evokm_node.client import Client
from evokm_node.errors import EvokmError, require
from evokm_node.node.status_text import describe
from evokm_node.simulation import arm_process, process
from evokm_node.simulation.robot import ARM, HEAD, Robot, damaged
from evokm_ports import Connection

SECONDS = 40  # of the robot's time, before the first damage and after each
STORIES = {
    "slip": "The elbow's encoder slips by 8°.",
    "tool": "The robot picks up a 6 cm tool, and now looks at its tip.",
    "bump": "Its head is bumped, and now sits 3 cm from where it was.",
    "bent": "Its upper arm is bent, for which the node has no name.",
    "wear": "Three joints wear, by up to 3° over 100 s.",
}
CONFIG = """
name: /demo
name_server: {name_server}
mappings:
  reaching:
    inputs: {arm}
    outputs: {head}
    input_from: {arm_port}
    target_from: {head_port}
    silence: 3600
"""


def run(args: Namespace) -> None:
    if args.monitor:
        for module in ("plotly", "prometheus_client"):
            require(module, "monitor")
    say = note if args.json else lambda text: print(text, flush=True)
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    os.environ.pop("EVOKM_KEYS", None)
    with contextlib.ExitStack() as stack:
        name_server = stack.enter_context(_processes(args.seed, args.arm))
        mapping = arm_process.MAPPING if args.arm else "/demo/reaching"
        node = stack.enter_context(Client(mapping, name_server, timeout=30))
        robot = stack.enter_context(Connection(process.COMMAND_PORT, name_server, timeout=30))
        _until(lambda: robot.request({})["connected"])
        if args.monitor:
            from evokm_node.monitor.server import Monitor

            page = stack.enter_context(Monitor("/demo", name_server, None, 0))
            say(f"Watch it at {page.url}")
            webbrowser.open(page.url)
        figures = (demo_arm.Story if args.arm else _Story)(node, robot, args, say).tell()
        if args.json:
            print_json(figures)
        if args.monitor:
            say("The robot goes on moving, and the page stays up, until Ctrl-C.")
            page.wait(lambda: robot.request({"seconds": 1}))


class _Story:
    def __init__(
        self, node: Client, robot: Connection, args: Namespace, say: Callable[[str], None]
    ) -> None:
        self._node, self._robot, self._args, self._say = node, robot, args, say
        self._twin = Robot(args.seed)  # only to measure the node's error with
        self._seconds, self._told, self._shares = 0, 0.0, dict[str, float]()

    def tell(self) -> dict[str, Any]:
        """The errors in its figures are those around the damage that was asked for."""
        say, asked = self._say, self._args.damage
        say("A simulated humanoid follows its hand with its eyes. The node pairs the arm's stream")
        say("(100 Hz) with the head's (30 Hz). It knows no geometry, and is sent no command.")
        self._move(10)
        self._measure("After 10 s")
        self._move(SECONDS - 10)
        errors = {"nmse_healthy": self._measure(f"After {SECONDS} s")}
        say(f"  {self._node.status()['machines'][0].get('chain', 'It has found no chain.')}")
        say("  Gaze angles measure no lengths, so changes are sized in degrees of gaze.")
        for damage in "tool", "bump", "wear" if asked == "wear" else "slip", "bent":
            if damage == "bent":
                self._recall()
            figures = self._suffer(damage)
            errors |= figures if damage == asked else {}
        say("\nSomething pushes its head aside for a second.")
        self._move(2, push=True)
        self._move(10)
        self._measure("Afterwards")
        status = self._node.status()
        counts = {key: status[key] for key in ("drifts", "retunes", "contexts", "contacts")}
        say("\nDrifts: {}. Searches: {}. Contexts: {}. Contacts: {}.".format(*counts.values()))
        return errors | counts | {"causes": [own["cause"] for own in status["changes"]]}

    def _suffer(self, damage: str) -> dict[str, float]:
        self._say(f"\n{STORIES[damage]}")
        self._twin.damage = damaged(self._shares | {damage: 1.0})
        before, steps = self._measure("At once"), 50 if damage == "wear" else 1
        for step in range(steps):
            self._set(damage, (step + 1) / steps)
            self._move(2)
        self._move(SECONDS - 2)
        return {"nmse_damaged": before, "nmse_recovered": self._measure(f"{SECONDS} s later")}

    def _recall(self) -> None:
        for share, story in (0.0, "It puts the tool down."), (1.0, "It takes the tool again."):
            self._say(f"\n{story}")
            self._set("tool", share)
            self._move(2)
            self._measure("2 s later")
            self._move(12)

    def _set(self, damage: str, share: float) -> None:
        self._shares[damage] = share
        self._robot.request({"damages": self._shares})
        self._twin.damage = damaged(self._shares)

    def _move(self, seconds: int, push: bool = False) -> None:
        for _ in range(seconds // 2):
            self._deliver(self._robot.request({"seconds": 2, "push": push})["sent"])
            self._seconds += 2
            if self._node.settle()["version"]:
                self._node.predict(self._twin.workspace(1)[0][0])
            for event in self._node.command("history", limit=20)["events"]:
                unnamed = "bent" in self._shares  # and so the searches are the story
                if event["t"] > self._told and (
                    self._args.verbose or _is_news(event, push, unnamed)
                ):
                    self._say(f"  {self._seconds:4d} s  {describe(event)}")
                    self._told = event["t"]
            if self._args.monitor:
                time.sleep(0.2)

    def _deliver(self, sent: int) -> None:
        def arrived() -> bool:
            pairing = self._node.status()["pairing"]
            return bool(pairing["paired"] + sum(pairing["unmatched"].values()) >= sent)

        _until(arrived)

    def _measure(self, title: str) -> float:
        """Against what the head's encoders read, noise included, all over the workspace."""
        arm = self._twin.workspace(5000)[0]
        head = self._twin.head(arm)
        squared = ((np.array(self._node.predict(arm).y) - head) ** 2).mean(0)
        nmse = float((squared / head.var(0)).mean())
        degrees = ", ".join(f"{n} {e:.2f}°" for n, e in zip(HEAD, np.sqrt(squared), strict=True))
        self._say(f"  {title}: off by {degrees} (nMSE {nmse:.2g}).")
        return nmse


def _is_news(event: dict[str, Any], push: bool, unnamed: bool) -> bool:
    if event["event"] == "revised":
        return bool(event["revises"] == "drift")
    if event["event"] in ("job_started", "promoted"):
        return event["reason"] in ("unexplained", "drift") and unnamed
    return event["event"] in ("drift", "fault", *(("contact", "contact_ended") if push else ()))


def _until(condition: Callable[[], object]) -> None:
    deadline = time.monotonic() + 60
    while not condition():
        if time.monotonic() > deadline:
            raise EvokmError("the robot's data does not reach the node")
        time.sleep(0.005)


@contextlib.contextmanager
def _processes(seed: int, arm: bool) -> Iterator[str]:
    """Starts the node and the robot, and gives their name server."""
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        name_server = f"tcp://127.0.0.1:{probe.getsockname()[1]}"
    with (
        tempfile.TemporaryDirectory(prefix="evokm-demo-") as folder,
        contextlib.ExitStack() as stack,
    ):
        ports = {"arm_port": process.ARM_PORT, "head_port": process.HEAD_PORT}
        text = CONFIG.format(name_server=name_server, arm=ARM, head=HEAD, **ports)
        Path(folder, "demo.yaml").write_text(demo_arm.config(name_server) if arm else text)
        log = stack.enter_context(open(Path(folder, "log"), "w+"))
        commands = [
            ["evokm_node", "serve", "demo.yaml"],
            [(arm_process if arm else process).__name__, name_server, str(seed)],
        ]
        for command in commands:
            child = subprocess.Popen(
                [sys.executable, "-m", *command], cwd=folder, stdin=subprocess.PIPE, stderr=log
            )
            stack.enter_context(child)
            stack.callback(child.terminate)
        try:
            yield name_server
        except Exception:
            note(Path(folder, "log").read_text()[-2000:])
            raise
