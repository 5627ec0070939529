"""How a driver's M positions move a body's N joints: θ = A q, and so τ = Aᵀ (the joints' torques).

Each joint follows one position. That covers any order of the columns, and mimic joints. It covers a
linear coupling too: an elbow that is counted from the base is a mimic joint that undoes the
shoulder, and then the elbow itself.
"""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from evokm_node.arrays import Array


@dataclass(frozen=True)
class Linkage:
    """The joints are listed from the base outwards, one chain after another."""

    drivers: tuple[int, ...] = ()  # the position that each joint follows
    ratios: tuple[float, ...] = ()  # by which it does
    starts: tuple[int, ...] = (0,)  # the joints that sit on the base

    @classmethod
    def of(cls, order: Sequence[int], starts: Sequence[int] = (0,)) -> Linkage:
        return cls(tuple(map(int, order)), (1.0,) * len(order), tuple(starts))

    @cached_property
    def positions(self) -> int:
        return max(self.drivers) + 1

    @cached_property
    def serial(self) -> bool:
        """Whether it is one chain in the positions' own order."""
        return self == Linkage.of(range(len(self.drivers)))

    @cached_property
    def own(self) -> list[int]:
        """Each position's own joint. The others are mimic joints."""
        pairs = [*zip(self.drivers, self.ratios, strict=True)]
        return [pairs.index((position, 1)) for position in range(self.positions)]

    @cached_property
    def order(self) -> list[int]:
        """The positions, as their own joints come from the base outwards."""
        return [self.drivers[joint] for joint in sorted(self.own)]

    @cached_property
    def mimics(self) -> list[int]:
        return [joint for joint in range(len(self.drivers)) if joint not in self.own]

    @cached_property
    def couplings(self) -> tuple[tuple[int, int, float], ...]:
        """For each mimic joint before an own one: that one's position, its leader and its ratio."""
        coupled = (k for k in self.mimics if k + 1 in self.own and k + 1 not in self.starts)
        return tuple((self.drivers[k + 1], self.drivers[k], self.ratios[k]) for k in coupled)

    @cached_property
    def chains(self) -> list[slice]:
        return [slice(*ends) for ends in itertools.pairwise([*self.starts, len(self.drivers)])]

    @property
    def hand(self) -> int:
        """The last link of the first chain."""
        return int(self.chains[0].stop) - 1

    @cached_property
    def depths(self) -> Array:
        """(N,): how many joints lie between each and the base."""
        return np.concatenate([np.arange(own.stop - own.start) for own in self.chains])

    @cached_property
    def matrix(self) -> Array:
        """A (N, M)."""
        return np.asarray(np.eye(self.positions)[[*self.drivers]] * np.c_[[*self.ratios]])

    def moved(self, state: Array) -> Array:
        """The joints' state (3, N, n) from the positions' (3, M, n)."""
        return state if self.serial else self.matrix @ state

    def felt(self, torques: Array, axis: int) -> Array:
        """Aᵀ along this axis."""
        if not self.mimics:
            return torques if self.serial else torques.take(self.own, axis)
        return np.moveaxis(np.tensordot(self.matrix.T, torques, (1, axis)), 0, axis)
