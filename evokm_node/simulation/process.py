"""The robot as a process: `python -m evokm_node.simulation.process NAME_SERVER SEED`.

It publishes its arm and its head on separate ports at different rates, and moves when asked,
as fast as it can, with stamps in simulated time.
"""

from __future__ import annotations

import sys
import threading
from collections.abc import Callable

import numpy as np

from evokm_node.simulation.robot import ARM, HEAD, Robot, damaged
from evokm_ports import Network, Request
from evokm_ports.wire import Message

ARM_PORT, HEAD_PORT, COMMAND_PORT = "/sim/arm:o", "/sim/head:o", "/sim/rpc:i"
ARM_RATE, HEAD_RATE = 100, 30
PUSH = np.array([6.0, 0.0, 0.0])  # degrees


def run(name_server: str, seed: int) -> None:
    robot = Robot(seed)

    def command(request: Request) -> Message:
        """Take on these shares of `damages`, then move for some whole `seconds`.

        With `push`, something pushes the head aside in the first of them.
        """
        body = request.body
        if "damages" in body:
            robot.damage = damaged(body["damages"])
        for second in range(body.get("seconds", 0)):
            push = PUSH * (body.get("push", False) and not second)
            arm_times, head_times = (robot.time + np.arange(n) / n for n in (ARM_RATE, HEAD_RATE))
            for t, angles in zip(arm_times, robot.encoders(robot.pose(arm_times)), strict=True):
                arm.write(t=t, data=angles, names=ARM)
            for t, angles in zip(head_times, robot.head(robot.pose(head_times)), strict=True):
                head.write(t=t, data=angles + push, names=HEAD)
            robot.time += 1
        return {"connected": arm.has_readers and head.has_readers, "sent": head.seq}

    with Network(name_server) as network:
        arm, head = network.output(ARM_PORT), network.output(HEAD_PORT)
        obey(network, command)


def obey(network: Network, command: Callable[[Request], Message]) -> None:
    """Takes commands for as long as the parent process lives."""

    def leave_with_parent() -> None:
        sys.stdin.read()
        network.stop()

    network.input(COMMAND_PORT, command)
    threading.Thread(target=leave_with_parent, daemon=True).start()
    network.run()


if __name__ == "__main__":
    run(sys.argv[1], int(sys.argv[2]))
