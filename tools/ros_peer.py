"""A real ROS 2 node for the tests. As a program, the benchmark of the bridge's delay.

Run it in a Python with rclpy, where only loopback exists:
unshare -rn sh -c 'ip link set lo up && python tools/ros_peer.py'
"""

from __future__ import annotations

import contextlib
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import rclpy
from rclpy.executors import SingleThreadedExecutor
from sensor_msgs.msg import JointState

from evokm_node.simulation.robot import ARM, HEAD, Robot
from live import EVOKM, Node, feed

REACHING = {
    "ros": {
        "inputs": [{"topic": "/joint_states", "field": "position", "names": ARM}],
        "outputs": [{"topic": "/head/joint_states", "field": "position", "names": HEAD}],
    }
}


def joint_state(t: float, names: list[str], **fields: Any) -> JointState:
    message = JointState(name=names, **{key: [*map(float, own)] for key, own in fields.items()})
    message.header.stamp.sec, message.header.stamp.nanosec = divmod(round(1e9 * t), 10**9)
    return message


class Peer:
    def __init__(self) -> None:
        rclpy.init()
        self.node, self._executor = rclpy.create_node("peer"), SingleThreadedExecutor()
        self._executor.add_node(self.node)

    def listen(self, kind: type, topic: str, qos: Any = 10_000) -> list[Any]:
        """A list that fills with its messages."""
        heard: list[Any] = []
        self.node.create_subscription(kind, topic, heard.append, qos)
        return heard

    def until(self, condition: Callable[[], Any], timeout: float = 60.0) -> Any:
        deadline = time.monotonic() + timeout
        while not (value := condition()):
            if time.monotonic() > deadline:
                raise TimeoutError(f"still false after {timeout} s")
            self._executor.spin_once(0.005)
        return value

    def matched(self, *publishers: Any) -> None:
        self.until(lambda: all(own.get_subscription_count() for own in publishers))

    def call(self, kind: Any, service: str, **fields: Any) -> Any:
        client = self.node.create_client(kind, service)
        self.until(client.service_is_ready)
        self.until((future := client.call_async(kind.Request(**fields))).done)
        return future.result()

    def close(self) -> None:
        self.node.destroy_node()
        rclpy.shutdown()


@contextlib.contextmanager
def running(*command: object) -> Iterator[None]:
    with subprocess.Popen([*map(str, command)], stderr=subprocess.DEVNULL) as process:
        try:
            yield
        finally:
            process.kill()


def relay() -> None:
    rclpy.init()
    node = rclpy.create_node("relay")
    out = node.create_publisher(JointState, "/relayed", 100)
    node.create_subscription(JointState, "/to_relay", out.publish, 100)
    rclpy.spin(node)


def delays(folder: Path) -> None:
    """At 500 Hz, in turns of a second, so that both meet the same machine."""
    robot, peer = Robot(0), Peer()
    with Node(folder, REACHING).start() as node, running(sys.executable, __file__, "relay"):
        before = feed(client := node.client(), *robot.move(5000))["accepted"]
        topics = "/joint_states", "/to_relay", "/head/joint_states"
        ours, theirs, head = (peer.node.create_publisher(JointState, t, 1000) for t in topics)
        ways = (
            (ours, peer.listen(JointState, "/robot/reaching/prediction"), []),
            (theirs, peer.listen(JointState, "/relayed"), []),
        )
        with running(*EVOKM, "ros", node.write_config()):
            peer.matched(ours, theirs, head)
            for out, heard, _ in ways:
                first = joint_state(0.5, ARM, position=[60, 10, 0, 45])
                peer.until(lambda: out.publish(first) or heard)  # noqa: B023
            began, t = time.perf_counter(), 1 + np.arange(10_000) / 500
            for tick, (x, y) in enumerate(
                zip(pose := robot.pose(t), robot.head(pose), strict=True)
            ):
                time.sleep(max(0, began + tick / 500 - time.perf_counter()))
                out, heard, times = ways[tick // 500 % 2]
                message = joint_state(t[tick], ARM, position=x)
                heard.clear()
                sent = time.perf_counter()
                out.publish(message)
                peer.until(lambda: heard and heard[-1].header == message.header, 5)  # noqa: B023
                times.append(time.perf_counter() - sent)
                if out is theirs:
                    ours.publish(message)
                head.publish(joint_state(t[tick], HEAD, position=y))
            rate = len(t) / (time.perf_counter() - began)
            with contextlib.suppress(TimeoutError):
                peer.until(lambda: client.status()["accepted"] == before + len(t), 5)
            lost = before + len(t) - client.status()["accepted"]
    bridge, bare = (1e6 * np.median(times) for *_, times in ways)
    print(f"{rate:.0f} Hz, {lost} rows lost; delay {bridge:.0f} µs, a bare relay's ", end="")
    print(f"{bare:.0f} µs: {bridge / bare:.2f} times")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        relay() if sys.argv[1:] else delays(Path(scratch))
