"""What the tests of the monitor share."""

import http.client
import os
import subprocess
from pathlib import Path

import numpy as np
import pinocchio as pin

from arms import RATE, Arm
from bodies import small_body
from live import EVOKM, until

DATE = r"\d{4}-\d\d-\d\d \d\d:\d\d:\d\d"


def monitor(node, spawn, *flags):
    """The process, and its page's address."""
    where = (node.config["name"], "--port", 0, "--name-server", node.name_server, *flags)
    process = spawn([*EVOKM, "monitor", *where], stdout=subprocess.PIPE)
    return process, process.stdout.readline().strip()


def fetch(url, method="GET", **headers):
    _, _, host, path = url.split("/", 3)
    link = http.client.HTTPConnection(host, timeout=30)
    link.request(method, f"/{path}", headers=headers)
    with link.getresponse() as answer:
        return answer.status, answer.read().decode()


def answer(part, question):
    return part.locator(".answers .card", has_text=question)


def photograph(page, name):
    if folder := os.environ.get("EVOKM_SCREENSHOTS"):
        page.screenshot(path=Path(folder, f"{name}.png"), full_page=True)


class WorkingArm:
    """The arm of `small_body` in one long motion, with the mapping that starts from that model."""

    def __init__(self, folder):
        self.arm, self._row = Arm(1, joints=3, crooked=True), 0
        self._x, y = self.arm.record(12_000)
        self._noise = 0.1 * (y - self.arm.forces(self._x))
        small_body()[0].save(path := folder / "arm.evokm")
        joints = ["waist", "shoulder", "elbow"]
        positions = [{"name": name, "limits": [-4, 4]} for name in joints]
        rates = [f"{name}_{rate}" for rate in ("speed", "acceleration") for name in joints]
        self.mapping = {
            "inputs": positions + rates,
            "outputs": [f"{name}_torque" for name in joints],
            "model": str(path),
            "tuning": {"kernel": "chain", "evaluations": 0},
        }

    def pushed(self, x, force):
        """The torques that hold a force on the last link."""
        model, tool = self.arm.model, pin.SE3(np.eye(3), np.array([0.1, 0.05, 0.1]))
        frame = model.addFrame(pin.Frame("tool", 3, tool, pin.FrameType.OP_FRAME))
        data, aligned = model.createData(), pin.LOCAL_WORLD_ALIGNED
        return [
            -pin.computeFrameJacobian(model, data, q, frame, aligned)[:3].T @ force
            for q in x[:, :3]
        ]

    def work(self, client, seconds, slip=0.0, push=None):
        """`slip` is added to the shoulder's readings, and `push(x)` to the torques."""
        rows = range(self._row, end := self._row + int(seconds * RATE))
        x, self._row = self._x[rows], end
        y = self.arm.forces(x) + self._noise[rows] + (push(x) if push else 0)
        x[:, 1] += slip
        client.train(x, y, [row / RATE for row in rows])
        until(lambda: client.command("cancel") and not client.status()["busy"])  # a search is dear
