"""The topics `trajectory` and `trajectory_with_efforts`."""

from __future__ import annotations

from collections import Counter
from collections.abc import Awaitable, Callable
from functools import partial
from typing import Any

from rclpy.callback_groups import ReentrantCallbackGroup
from rclpy.qos import ReliabilityPolicy
from rclpy.serialization import serialize_message
from trajectory_msgs.msg import JointTrajectory

from evokm_node.body.urdf import UrdfArm
from evokm_node.errors import EvokmError
from evokm_node.machines import model_file
from evokm_node.machines.model import Model
from evokm_node.node.config import MappingConfig
from evokm_node.ros.description import Description
from evokm_node.ros.effort_unit import check_unit
from evokm_node.ros.feed_forward import add_efforts
from evokm_node.ros.link import Link
from evokm_ports import PortError

# Bytes. A message goes out in one burst, and Linux's default receive buffer holds 208 KiB with the
# packets' overhead. What overflows it is never sent again to a best-effort subscriber.
BURST = 180 * 1024


class Trajectories:
    def __init__(
        self,
        node: Any,
        name: str,
        config: MappingConfig,
        link: Link,
        description: Description,
        aside: Callable[[Callable[[], Any]], Awaitable[Any]],
        warn: Callable[[str], None],
    ) -> None:
        self._node, self._config, self._link = node, config, link
        self._description, self._aside, self._warn = description, aside, warn
        self._passed: tuple[set[int], UrdfArm | None] = set(), None  # versions that suit this URDF
        self.counts: Counter[str] = Counter(published=0, refused=0, unheard=0, oversized=0)
        self._out = node.create_publisher(JointTrajectory, f"{name}/trajectory_with_efforts", 10)
        group = ReentrantCallbackGroup()
        node.create_subscription(
            JointTrajectory, f"{name}/trajectory", self._pass_on, 10, callback_group=group
        )

    async def _pass_on(self, trajectory: JointTrajectory) -> None:
        try:
            data = await self._aside(partial(self._filled, trajectory))
        except (EvokmError, PortError) as error:
            self._count("refused", f"a trajectory was not passed on: {error}")
            return
        self._out.publish(data)
        self.counts["published"] += 1
        readers = self._node.get_subscriptions_info_by_topic(self._out.topic_name)
        unsure = [r for r in readers if r.qos_profile.reliability != ReliabilityPolicy.RELIABLE]
        if not self._out.get_subscription_count():
            self._count("unheard", f"a trajectory was lost: nobody reads {self._out.topic_name}")
        elif unsure and len(data) > BURST:
            self._count(
                "oversized",
                f"a trajectory of {len(data) // 1024} KiB may not reach {unsure[0].node_name}, "
                "whose subscription is best effort. Send shorter ones, or pass it on as a "
                "FollowJointTrajectory goal",
            )

    def _filled(self, trajectory: JointTrajectory) -> bytes:
        ask = partial(self._link.ask, "predict:io")
        versions = add_efforts(self._config, trajectory, ask, self._warn)
        if versions and self._description.source:
            arm, (passed, before) = self._description.arm, self._passed
            if arm is not before or versions != passed:
                check_unit(self._config, model_file.decode(Model, self._link.download()), arm)
                self._passed = versions, arm
        return bytes(serialize_message(trajectory))

    def _count(self, key: str, sentence: str) -> None:
        """A warning passes and is not repeated at once, but the count stays."""
        self.counts[key] += 1
        self._warn(sentence)
