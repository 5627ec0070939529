"""Names, types and subscriptions in the ROS graph."""

from __future__ import annotations

import importlib
import re
import time
from collections.abc import Callable
from typing import Any

from rclpy.qos import DurabilityPolicy, QoSProfile, ReliabilityPolicy

from evokm_node.errors import EvokmError

DEPTH = 5000  # messages that wait for the bridge


def legal(port: str) -> str:
    """A relative name, so that it follows the namespace."""
    parts = (re.sub(r"[^A-Za-z0-9]+", "_", part) for part in port.strip("/").split("/"))
    return "/".join("n" * part[0].isdecimal() + part for part in parts if part)


def message_type(name: str) -> Any:
    package, *_, kind = name.split("/")
    try:
        return getattr(importlib.import_module(f"{package}.msg"), kind)
    except (ImportError, AttributeError):
        raise EvokmError(
            f"the type {name} is unknown here: source its package's workspace"
        ) from None


class Listener:
    """Subscribes once a publisher shows the topic's type, with a QoS that hears every publisher."""

    def __init__(
        self,
        node: Any,
        topic: str,
        qos: str,
        hear: Callable[[list[Any]], None],
        latched: bool = False,
    ) -> None:
        """With `latched`, it also gets the last message that a publisher has kept, if all do."""
        self._latched = latched
        self._node, self.topic, self._qos, self._hear = node, topic, qos, hear
        self._subscription: Any = None
        self._heard, self._publishers, self.overruns = time.monotonic(), 0, 0

    def renew(self) -> None:
        node, old = self._node, self._subscription
        publishers = node.get_publishers_info_by_topic(node.resolve_topic_name(self.topic))
        self._publishers = len(publishers)
        if not publishers:
            return
        kinds = {publisher.qos_profile.reliability for publisher in publishers}
        reliable = {"auto": kinds == {ReliabilityPolicy.RELIABLE}, "reliable": True}.get(self._qos)
        policy = ReliabilityPolicy.RELIABLE if reliable else ReliabilityPolicy.BEST_EFFORT
        kind = message_type(publishers[0].topic_type)
        if old is None or (old.msg_type, old.qos_profile.reliability) != (kind, policy):
            if old:
                node.destroy_subscription(old)
            profile = QoSProfile(depth=DEPTH, reliability=policy)
            kept = {own.qos_profile.durability for own in publishers}
            if self._latched and kept == {DurabilityPolicy.TRANSIENT_LOCAL}:
                profile.durability = DurabilityPolicy.TRANSIENT_LOCAL
            self._subscription = node.create_subscription(kind, self.topic, self._take, profile)

    def silence(self, seconds: float) -> str | None:
        """Why nothing has come for so long, if nothing has."""
        if time.monotonic() - self._heard < seconds:
            return None
        name = self._node.resolve_topic_name(self.topic)
        if not self._publishers:
            return f"{name} delivers nothing: it has no publisher"
        hint = "; a best-effort one cannot be heard with qos: reliable" * (self._qos == "reliable")
        return f"{name} delivers nothing, though it has a publisher{hint}"

    def _take(self, message: Any) -> None:
        """With all that waits behind it, so that only the newest is predicted for."""
        messages, own = [message], self._subscription
        with own.handle:
            while len(messages) < DEPTH and (taken := own.handle.take_message(own.msg_type, False)):
                messages.append(taken[0])
        self._heard = time.monotonic()
        self.overruns += len(messages) == DEPTH
        self._hear(messages)


def first_message(topic: str, seconds: float) -> Any:
    """Of those that come within a moment, the one with most joints."""
    import rclpy

    from evokm_node.ros.fields import joint_names

    heard: list[Any] = []
    rclpy.init(args=[])
    try:
        node, deadline = rclpy.create_node("evokm_init"), time.monotonic() + seconds
        listener = Listener(node, topic, "auto", heard.extend)
        while time.monotonic() < deadline:
            listener.renew()
            rclpy.spin_once(node, timeout_sec=0.05)
            deadline = min(deadline, time.monotonic() + 0.5) if heard else deadline
        if not heard:
            raise EvokmError(str(listener.silence(0)))
    finally:
        rclpy.try_shutdown()
    return max(heard, key=lambda message: len(joint_names(message) or ()))
