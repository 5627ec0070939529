"""`evokm ros`: one ROS node that stands for the mappings of a configuration (docs/ros.md)."""

from __future__ import annotations

import contextlib
import json
import math
import signal
import threading
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any

import rclpy
from builtin_interfaces.msg import Time
from diagnostic_msgs.msg import DiagnosticArray, DiagnosticStatus, KeyValue
from geometry_msgs.msg import Inertia, Vector3, WrenchStamped
from rclpy.callback_groups import ReentrantCallbackGroup
from rclpy.clock import Clock, ClockType
from rclpy.executors import SingleThreadedExecutor
from rclpy.qos import DurabilityPolicy, QoSProfile
from rclpy.signals import SignalHandlerOptions
from rclpy.task import Future
from sensor_msgs.msg import JointState
from std_msgs.msg import Bool, Float64, String
from std_srvs.srv import SetBool, Trigger

from evokm_node.errors import EvokmError
from evokm_node.node.config import Config, MappingConfig
from evokm_node.node.status_text import describe, jsonable
from evokm_node.ros.description import Description
from evokm_node.ros.exploring import Exploring
from evokm_node.ros.fields import stamp_of, unpacked
from evokm_node.ros.frames import UrdfFrames
from evokm_node.ros.graph import Listener, legal
from evokm_node.ros.health import Warnings, diagnosis
from evokm_node.ros.link import Link
from evokm_node.ros.motions import JointLayout
from evokm_node.ros.streams import Streams
from evokm_node.ros.trajectories import Trajectories
from evokm_ports import Keys, Network, PortError, Request

TRIGGERS = ("retrain", "cancel", "rollback")
SWITCHES = {"pause": "resume", "pin": "unpin"}  # each with the command that undoes it
LATCHED = QoSProfile(depth=1, durability=DurabilityPolicy.TRANSIENT_LOCAL)


def run(config: Config, keys: Keys | None, arguments: Sequence[str]) -> None:
    """Until SIGINT or SIGTERM."""
    stopping = threading.Event()
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, lambda *_: stopping.set())
    rclpy.init(args=["evokm", *arguments], signal_handler_options=SignalHandlerOptions.NO)
    with contextlib.ExitStack() as stack:
        stack.callback(rclpy.try_shutdown)
        node, executor = rclpy.create_node("evokm"), SingleThreadedExecutor()
        executor.add_node(node)
        network = stack.enter_context(Network(config.name_server, keys=keys, insecure=True))
        mappings = [
            RosMapping(node, network, f"{config.name}/{name}", own)
            for name, own in config.mappings.items()
            if own.ros
        ]
        for mapping in mappings:
            stack.callback(mapping.link.close)
        diagnostics = node.create_publisher(DiagnosticArray, "/diagnostics", 10)

        def report() -> None:
            array = DiagnosticArray(status=[mapping.diagnose() for mapping in mappings])
            array.header.stamp = node.get_clock().now().to_msg()
            diagnostics.publish(array)

        def renew() -> None:
            for mapping in mappings:
                mapping.renew()

        steady = Clock(clock_type=ClockType.STEADY_TIME)  # simulated time may stand still
        node.create_timer(1.0, report, clock=steady)
        node.create_timer(0.2, renew, clock=steady)
        (listening := threading.Thread(target=network.run, daemon=True)).start()
        stack.callback(listening.join)
        stack.callback(network.stop)
        while not stopping.is_set():
            executor.spin_once()


def _vector(values: Sequence[float]) -> Vector3:
    x, y, z = map(float, values)
    return Vector3(x=x, y=y, z=z)


class RosMapping:
    def __init__(self, node: Any, network: Network, prefix: str, config: MappingConfig) -> None:
        assert config.ros is not None
        self._node, self._prefix, self._config, self._ros = node, prefix, config, config.ros
        self._warn = Warnings(lambda sentence: node.get_logger().warning(f"{prefix}: {sentence}"))
        self._streams, self._layout = Streams(config, self._warn), JointLayout(config)
        sizes = len(config.inputs), bool(config.layout.pipeline.sources)
        self.link = Link(prefix, *sizes, network.name_server, network.keys, self._warn)
        self._pool, self._not_before, self._urdf = ThreadPoolExecutor(1), 0.0, ""
        self._description = Description(config, self._warn)
        self._frames = UrdfFrames(self._description, self._ros.base_frame)
        self._pool.submit(self._description.read_file)
        self._listeners = [
            Listener(node, topic, self._ros.qos, partial(self._hear, topic))
            for topic in self._streams.topics
        ]
        self._switches = [  # such a state is published only when it changes
            Listener(node, source.topic, "auto", self._hear_switch, latched=True)
            for source in filter(None, [self._ros.enabled])
        ]
        name, waiting = legal(prefix), {"callback_group": ReentrantCallbackGroup()}
        self._out = {
            key: node.create_publisher(kind, f"{name}/{key}", qos)
            for key, kind, qos in (
                *((key, JointState, 100) for key in ("prediction", "std", "residual")),
                ("novel", Bool, LATCHED),
                ("contact", Bool, LATCHED),
                ("force", WrenchStamped, 100),
                ("force_magnitude", Float64, 100),
                ("payload", Inertia, LATCHED),
                ("events", String, 100),
            )
        }
        self._flags: dict[str, bool] = {}
        self._payload: tuple[float, list[float] | None] | None = None
        self._geometry: int | None = None  # of the model that gave the newest residual
        self._trajectories = Trajectories(
            node, name, config, self.link, self._description, self._aside, self._warn
        )
        for op in (*TRIGGERS, *SWITCHES):
            kind = SetBool if op in SWITCHES else Trigger
            node.create_service(kind, f"{name}/{op}", self._service(op), **waiting)
        if self._ros.explore:
            Exploring(node, name, config, self._streams.inputs, self.link.command, self._aside)
        if self._ros.description:
            node.create_subscription(String, self._ros.description, self._described, LATCHED)
        network.read(f"{prefix}/events:o", self._event)
        if self._ros.outputs:
            network.read(f"{prefix}/residual:o", self._residual)

    def renew(self) -> None:
        for listener in self._listeners + self._switches:
            try:
                listener.renew()
            except EvokmError as error:
                self._warn(str(error))
        if self._urdf and self.link.status:
            urdf, self._urdf = self._urdf, ""
            self._pool.submit(self._send_urdf, urdf)
        if status := self.link.status:
            self._frames.follow(status)
            if (payload := self._frames.payload(status)) != self._payload:
                self._payload, (mass, centre) = payload, payload or (math.nan, None)
                inertia = Inertia(m=float(mass), com=_vector(centre or [math.nan] * 3))
                self._out["payload"].publish(inertia)

    def diagnose(self) -> DiagnosticStatus:
        silences = (listener.silence(self._config.silence) for listener in self._listeners)
        for sentence in [*filter(None, silences), *self._streams.missing()]:
            self._warn(sentence)
        level, message, figures = diagnosis(
            self.link.status, self._warn.standing(), self.link.latest
        )
        figures |= {f"rows {key}": count for key, count in self.link.counts.items()}
        figures |= {f"lost: {key}": count for key, count in self._streams.lost.items()}
        figures |= {f"trajectories {key}": n for key, n in self._trajectories.counts.items()}
        figures["rows waiting"] = self.link.waiting
        figures["queue overruns"] = sum(listener.overruns for listener in self._listeners)
        return DiagnosticStatus(
            level=bytes([level]),
            name=f"{self._node.get_name()}: {self._prefix}",
            hardware_id="none",
            message=message,
            values=[KeyValue(key=key, value=str(value)) for key, value in figures.items()],
        )

    def _hear(self, topic: str, messages: list[Any]) -> None:
        newest, rows = None, []
        for message in unpacked(messages):
            stamp = (
                message.header.stamp if stamp_of(message) else self._node.get_clock().now().to_msg()
            )
            if not (t := stamp.sec + stamp.nanosec / 1e9):
                self._warn(f"{topic} has no stamps, and there is no /clock yet")
                continue
            paired, fresh = self._streams.take(topic, message, t)
            rows += paired
            newest = (stamp, t) if fresh else newest
        if newest and time.monotonic() >= self._not_before and (x := self._streams.inputs()):
            self._not_before = time.monotonic() + 1 / (self._ros.max_rate or float("inf"))
            if reply := self.link.predict(x, newest[1]):
                self._publish("prediction", reply["y"], newest[0])
                self._publish("std", reply["std"], newest[0])
                self._flag("novel", reply["novel"])
        self.link.add(rows)

    def _hear_switch(self, messages: list[Any]) -> None:
        for message in messages:
            self._streams.switch(message)

    def _publish(self, key: str, values: list[Any], stamp: Time) -> None:
        if key == "prediction" or self._out[key].get_subscription_count():
            message = JointState(name=self._layout.names, **self._layout.fields(values))
            message.header.stamp = stamp
            self._out[key].publish(message)

    def _flag(self, key: str, value: bool) -> None:
        if self._flags.get(key) != value:
            self._flags[key] = value
            self._out[key].publish(Bool(data=value))

    def _residual(self, request: Request) -> None:
        seconds, nanoseconds = divmod(round(1e9 * request.body["t"]), 10**9)
        stamp = Time(sec=seconds, nanosec=nanoseconds)
        self._publish("residual", request.body["data"], stamp)
        self._flag("contact", request.body["contact"])
        self._geometry = request.body.get("geometry")
        if force := request.body.get("force"):
            self._publish_force(force, stamp)

    def _publish_force(self, force: list[float], stamp: Time) -> None:
        if self._out["force_magnitude"].get_subscription_count():
            self._out["force_magnitude"].publish(Float64(data=math.hypot(*force)))
        if not self._out["force"].get_subscription_count():
            return
        try:
            frame, turned = self._frames.force(force, self._geometry)
        except EvokmError as error:
            self._warn(f"only force_magnitude is published, and no force: {error}")
            return
        message = WrenchStamped()
        message.header.stamp, message.header.frame_id = stamp, frame
        message.wrench.force = _vector(turned)
        self._out["force"].publish(message)

    def _event(self, request: Request) -> None:
        event = jsonable(request.body) | {"text": describe(request.body)}
        if force := event.pop("force", None):
            event["force_magnitude"] = math.hypot(*force)
            with contextlib.suppress(EvokmError):
                event["frame_id"], event["force"] = self._frames.force(force, self._geometry)
        self._out["events"].publish(String(data=json.dumps(event)))

    def _described(self, message: String) -> None:
        self._urdf = message.data
        self._pool.submit(self._description.read_text, message.data)

    def _send_urdf(self, urdf: str) -> None:
        try:
            self.link.command("urdf", text=urdf, joints=self._description.joints)
        except PortError as error:
            self._warn(f"the URDF from {self._ros.description} is not used: {error}")
            self._urdf = self._urdf or urdf * (error.code in ("timeout", "not_found"))

    async def _aside(self, call: Callable[[], Any]) -> Any:
        """Waits for the node on another thread, so that predictions go on."""
        done, executor = Future(), self._node.executor
        work = self._pool.submit(call)
        work.add_done_callback(lambda _: (done.set_result(True), executor.wake()))
        await done
        return work.result()

    def _service(self, op: str) -> Callable[..., Any]:
        async def serve(request: Any, response: Any) -> Any:
            chosen = op if getattr(request, "data", True) else SWITCHES[op]
            try:
                reply = await self._aside(partial(self.link.command, chosen))
                response.success, response.message = True, json.dumps(reply)
            except PortError as error:
                response.message = str(error)
            return response

        return serve
