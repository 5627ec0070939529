"""`evokm demo --arm`: an unknown arm explores, is ready, weighs parts, is pushed, and wears."""

from __future__ import annotations

import json
import math
import time
from argparse import Namespace
from collections.abc import Callable
from typing import Any

import numpy as np

from evokm_node.client import Client
from evokm_node.errors import EvokmError
from evokm_node.node.status_text import describe
from evokm_node.simulation.arm import ACCELERATION, JOINTS, LIMITS, NOISE, PUSH, RATE, SPEED, Arm
from evokm_ports import Connection
from evokm_ports.wire import Message

READY, MOTION, MOST_MOTIONS = 0.9, 15, 8  # coverage; seconds of one proposal; and their number
PARTS = (1.5, 0.5, 0.0)  # kilograms
FORCE = (12.0, -16.0, 0.0)  # newtons
WORN, WEAR, WEARING = "elbow", 36, 90  # N·m of dry friction an hour, for so many seconds
NEWS = ("drift", "contact_ended", "fault")


def config(name_server: str) -> str:
    positions = [{"name": n, "limits": own} for n, own in zip(JOINTS, LIMITS.tolist(), strict=True)]
    speeds, torques = ([f"{name}_{kind}" for name in JOINTS] for kind in ("speed", "torque"))
    mapping = {"inputs": positions + speeds, "derive": speeds, "outputs": torques}
    return json.dumps(
        {"name": "/demo", "name_server": name_server, "mappings": {"torques": mapping}}
    )


class Story:
    """The node is asked only where to move. Whatever it reports is told, true or not."""

    def __init__(
        self, node: Client, robot: Connection, args: Namespace, say: Callable[[str], None]
    ) -> None:
        self._node, self._robot, self._args, self._say = node, robot, args, say
        self._twin = Arm(args.seed)  # only to measure the node's error with
        self._pose, self._time, self._told = self._twin.pose, 0.0, 0.0

    def tell(self) -> dict[str, Any]:
        self._say("A simulated arm sends its four joints' positions, speeds and torques at 100 Hz.")
        self._say("The node has no URDF and knows only the limits. It proposes where to move.")
        figures = self._explore() | self._weigh() | self._bump() | self._wear()
        status = self._node.status()
        counts = {key: status[key] for key in ("drifts", "retunes", "contexts", "contacts")}
        self._say(
            "\nDrifts: {}. Searches: {}. Contexts: {}. Contacts: {}.".format(*counts.values())
        )
        return figures | counts

    def _explore(self) -> dict[str, Any]:
        for _ in range(MOST_MOTIONS):
            way = self._node.explore(self._pose, None, SPEED, ACCELERATION, MOTION, RATE)
            self._line(f"coverage {way.coverage:.2f}")
            if way.coverage > READY:
                break
            self._ask(plan=np.hstack([way.position, way.velocity, way.acceleration]))
        else:
            raise EvokmError(f"the node is not ready after {self._time:.0f} s of motion")
        self._say(f"It is ready, since its coverage is above {READY}.")
        figures = {"seconds_to_ready": self._time, "coverage": way.coverage}
        figures["error_ready"] = self._measure()
        self._say("\nThe arm goes to work.")
        self._ask(seconds=10)
        return figures

    def _weigh(self) -> dict[str, Any]:
        masses = []
        for mass in PARTS:
            self._say(f"\nIt takes a part of {mass} kg." if mass else "\nIt puts the part down.")
            self._ask(payload=mass, seconds=6)
            if payload := self._node.status()["payload"]:
                self._line(f"payload: {payload['mass']:.2f} ± {payload['std']:.2f} kg")
            masses.append(payload and payload["mass"])
        return {"masses": masses}

    def _bump(self) -> dict[str, Any]:
        self._say(f"\nSomething pushes its hand with {math.hypot(*FORCE):.0f} N for {PUSH} s.")
        events = self._ask(force=FORCE, seconds=1) + self._ask(seconds=4)
        forces = [math.hypot(*own["force"]) for own in events if "force" in own]
        if not forces:
            self._line("the node has felt no contact")
        return {"forces": forces}

    def _wear(self) -> dict[str, Any]:
        self._say(f"\nThe {WORN}'s dry friction grows by {WEAR} N·m an hour, for {WEARING} s.")
        began = self._time
        while self._time < began + WEARING:
            size = WEAR * (self._time - began) / 3600
            self._twin.worn = size * (np.array(JOINTS) == WORN)
            if any(own["event"] == "drift" for own in self._ask(worn=self._twin.worn, seconds=1)):
                self._line(f"in truth it has grown by {size:.2f} N·m so far")
        wear = self._node.status()["wear"]
        for own in (own for own in wear if "trend" in own):
            text = "wear in all: {cause} in {channel}, {size:+.2f}, now {trend:+.0f} an hour"
            self._line(text.format_map(own))
        self._line("the node reports no wear; " * (not wear) + f"in truth it is {size:.2f} N·m")
        return {"worn": size, "wear": wear, "error_worn": self._measure()}

    def _ask(self, **command: Any) -> list[Message]:
        """Has the robot do that, and tells what the node made of it."""
        reply = self._robot.request(command)
        self._pose, self._time = reply["pose"], reply["time"]
        self._node.settle()
        events = [own for own in self._node.command("history")["events"] if own["t"] > self._told]
        for event in events:
            self._told = event["t"]
            if self._args.verbose or event["event"] in NEWS:
                self._line(describe(event))
        if self._args.monitor:
            time.sleep(0.1 * command.get("seconds", MOTION) + 0.2)
        return [event for event in events if event["event"] in NEWS]

    def _line(self, text: str) -> None:
        self._say(f"  {self._time:4.0f} s  {text}")

    def _measure(self) -> float:
        """Against the true torques, all over the limits."""
        plan = self._twin.workspace()
        predicted = self._node.predict(plan).y
        error = float(np.sqrt(((predicted - self._twin.torques(plan)) ** 2).mean()))
        noise = np.sqrt((NOISE[2] ** 2).mean())
        self._say(
            f"  Its torques are off by {error:.2f} N·m. The sensors' noise is {noise:.2f} N·m."
        )
        return error
