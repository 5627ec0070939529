"""A body's vectors along the axes of the URDF's links, where those are known.

Torques do not show an evolved geometry's yaw, nor tell it from its mirror image. And a model that
was tuned before the URDF came, or was loaded, may serve although there is a URDF. So a direction
is known only if the geometry that gave it is the URDF's.
"""

from __future__ import annotations

from collections.abc import Sequence
from functools import lru_cache

import numpy as np

from evokm_node.body.dynamics import Body
from evokm_node.body.urdf import UrdfArm
from evokm_node.errors import EvokmError
from evokm_node.kernels.physics import Chain
from evokm_node.kernels.text import parse_kernel
from evokm_node.ros.description import Description
from evokm_ports.wire import Message

ROUNDING = 1e-4  # a chain keeps five decimals of its axes and offsets


class UrdfFrames:
    """A geometry goes by its body's fingerprint."""

    def __init__(self, description: Description, base_frame: str) -> None:
        self._description, self._base_frame = description, base_frame
        self._body: Body | None = None  # the serving model's

    def follow(self, status: Message) -> None:
        payload = status.get("payload")
        self._body = body_of(status["machines"][0]["kernel"]) if payload else None

    def force(self, force: Sequence[float], geometry: int | None) -> tuple[str, list[float]]:
        """A frame_id, and the force along its axes. Raises why, if they are not known."""
        bases = self._arm(geometry).bases
        frame = self._base_frame or next(iter(bases))
        # A frame_id may have a prefix that the URDF's links lack.
        if (axes := bases.get(frame, bases.get(frame.rpartition("/")[2]))) is None:
            raise EvokmError(f"ros.base_frame is {frame}, but the arm stands on {', '.join(bases)}")
        return frame, (force @ axes).tolist()

    def payload(self, status: Message) -> tuple[float, list[float] | None] | None:
        """In the status last followed: its mass, and its centre in the last link's frame."""
        if not (payload := status.get("payload")):
            return None
        centre = payload["centre"]
        try:
            arm = self._arm(payload.get("geometry"))
        except EvokmError:
            return payload["mass"], None
        # A mass that was only stated has no centre, and the status does not say which arm holds it.
        known = any(centre) and len(arm.body.chains) == 1
        return payload["mass"], (centre @ arm.hand).tolist() if known else None

    def _arm(self, geometry: int | None) -> UrdfArm:
        arm, body = self._description.arm, self._body
        if not (body and body.fingerprint == geometry and same_shape(body, arm.body)):
            raise EvokmError("the serving model does not have the URDF's geometry")
        return arm


@lru_cache(maxsize=16)
def body_of(kernel: str) -> Body | None:
    chains = (own for own in parse_kernel(kernel).walk() if isinstance(own, Chain))
    return next((chain.body for chain in chains), None)


def same_shape(one: Body, other: Body) -> bool:
    """Gravity may differ, since the tuner finds how the arm is mounted."""
    alike = one.linkage.starts == other.linkage.starts and one.slides == other.slides
    return alike and np.allclose(one.shape, other.shape, rtol=0, atol=ROUNDING)
