"""Kernels for what a joint's motor and gear add to its torque. body/drive.py has the features."""

from __future__ import annotations

from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from evokm_node.arrays import Array
from evokm_node.body import drive
from evokm_node.body.dynamics import state_of
from evokm_node.errors import check
from evokm_node.kernels.base import Kernel, register_kernel
from evokm_node.kernels.physics import Chain, Physical


@register_kernel
@dataclass(frozen=True)
class Drive(Physical):
    """The inputs are one joint's position, velocity and acceleration, as far as there are any."""

    name: ClassVar[str] = "drive"
    centre: float = 0.0  # the position at which its spring is slack
    width: float = 0.01  # the velocity over which its friction turns round
    surge: float = 1.0  # the acceleration at which it breaks away
    spreads: tuple[float, ...] = (1.0,) * drive.FEATURES  # each weight's prior deviation
    rates: tuple[float, ...] | None = None  # as a chain's

    def __post_init__(self) -> None:
        check(np.shape(self.spreads) == (drive.FEATURES,), f"spreads has {drive.FEATURES} numbers")
        scalars = self.centre, self.width, self.surge
        check(not any(map(np.ndim, scalars)), "centre, width and surge must be numbers")
        check(min(self.width, self.surge) > 0, "width and surge must be positive")

    def sized(self, inputs: int) -> Kernel:
        inputs = self._count(inputs)
        check(inputs <= 3, f"a drive takes 3 inputs at most, not {inputs}")
        return self

    def state(self, a: Array) -> Array:
        """(3, n), in the user's units."""
        return state_of(self._values(a), np.ones(1))[:, 0]

    def features(self, a: Array) -> Array:
        return np.asarray(
            drive.features(self.state(a), self.centre, self.width, self.surge).T * self.spreads
        )


@register_kernel
@dataclass(frozen=True)
class Bearing(Physical):
    """Friction between two links whose angles both count from the base, or from a third link.

    The inputs are their two velocities, and `rates` make their sum the relative velocity.
    """

    name: ClassVar[str] = "bearing"
    rates: tuple[float, ...] = (1.0, -1.0)
    width: float = 0.01  # as a drive's
    spreads: tuple[float, ...] = (1.0,) * drive.BEARING

    def __post_init__(self) -> None:
        check(np.shape(self.spreads) == (drive.BEARING,), f"spreads has {drive.BEARING} numbers")
        check(not np.ndim(self.width) and self.width > 0, "width must be a positive number")

    def sized(self, inputs: int) -> Kernel:
        self._count(inputs)
        return self

    def features(self, a: Array) -> Array:
        return np.asarray(drive.bearing(self._values(a).sum(1), self.width).T * self.spreads)


@register_kernel
@dataclass(frozen=True)
class Load(Chain):
    """Dry friction that grows with the torque that a chain with these `numbers` puts on `joint`."""

    name: ClassVar[str] = "load"
    numbers: tuple[float, ...] = ()  # ten for each link
    width: float = 0.01  # as a drive's

    def __post_init__(self) -> None:
        check(self.axes and self.joint, "give axes and joint")
        super().__post_init__()
        check(np.shape(self.numbers) == (10 * self.links,), "numbers has ten for each link")
        check(
            not isinstance(self.width, tuple) and self.width > 0, "width must be a positive number"
        )

    def velocity(self, a: Array) -> Array:
        """(n,): its joint's, in the user's units."""
        velocities = state_of(self._values(a), np.ones(self.joints))[1]
        return np.asarray(velocities[int(self.joint or 0) - 1])

    def load(self, a: Array) -> Array:
        """(n,), in N·m."""
        torques = self.body.torques(np.array(self.numbers), self.state_at(a))
        return np.asarray(torques[int(self.joint or 0) - 1])

    def features(self, a: Array) -> Array:
        return np.asarray(drive.load_friction(self.velocity(a), self.width, self.load(a))[:, None])
