"""Keeps the answers to impossible queries, such as a garbled velocity, within the learned range."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from evokm_node.arrays import Array, squares
from evokm_node.kernels.base import Kernel
from evokm_node.kernels.combined import Select
from evokm_node.kernels.physics import Chain
from evokm_node.machines.coding import Coding
from evokm_node.machines.head import Head

# It sets in where an input lies this many of its ranges outside the box, and holds at twice that.
ONSET = 3.0
# Mechanics holds for a joint that has hardly moved, so its position, velocity and acceleration
# count as having the ranges of an ordinary motion at least. In radians or metres, and seconds.
ORDINARY = (2.0, 2.0, 10.0)


@dataclass(frozen=True, eq=False)
class Restraint:
    """On encoded columns. Any angle is a possible input, and any class a possible output."""

    edges: Array  # (2, input columns): where it sets in
    slope: Array  # (input columns,): one over the distance from there to where it holds
    span: Array  # (2, f): the least and the greatest scores that are then given
    free: Array  # (f,): the scores of classes

    @classmethod
    def of(
        cls,
        inputs: Coding,
        outputs: Coding,
        heads: Sequence[Head],
        box: Array,
        span: Array,
        reach: Array | float = 0.0,
    ) -> Restraint:
        """`reach` is how far beyond the box a kinematic chain holds."""
        # A constant input has no range, and is not scaled.
        ranges = np.maximum(box[1] - box[0], np.maximum(reach, 1.0))
        for head in heads:
            for places, least in _ordinary(head.machine.basis.kernel, np.arange(len(ranges))):
                ranges[places] = np.maximum(ranges[places], least / inputs.scale[places])
        plain = np.array([not channel.period for channel in inputs.channels])[inputs.owner]
        room, outwards = ONSET * ranges, np.array([[-1.0], [1.0]])
        inside = span - outwards * 1e-9 * (span[1] - span[0])  # or rounding would pass it
        return cls(box + outwards * room, plain / room, inside, outputs.is_class)

    def __call__(self, z: Array, scores: Array) -> Array:
        """Scores (n, f) for the rows z (n, input columns)."""
        excess = self._excess(z)
        if not excess.any():
            return scores
        held = np.clip(scores, *self.span)
        return np.asarray(held + self._share(excess) * (scores - held))

    def gradient(self, z: Array, scores: Array, slopes: Array) -> Array:
        """Of its result at one row, from the scores (f,) and their slopes (f, input columns)."""
        excess, held = self._excess(z), np.clip(scores, *self.span)
        share = self._share(excess[None])[0]
        fading = (scores - held) * (share > 0) * ~self.free
        own = np.where(held == scores, 1.0, share)[:, None] * slopes
        return np.asarray(own - np.outer(fading, 2 * excess * self.slope))

    def _excess(self, z: Array) -> Array:
        return np.asarray((z - np.clip(z, *self.edges)) * self.slope)

    def _share(self, excess: Array) -> Array:
        """(n, f): how much is left of whatever lies beyond the span."""
        return np.where(self.free, 1.0, np.maximum(1 - squares(excess), 0.0)[:, None])


def guessed_span(heads: Sequence[Head]) -> Array:
    """(2, f), for a model that does not know the range of its targets.

    Centres are learned rows. Without any, it is one standard deviation either way: too narrow a
    range is safe and grows with later rows, while one that is too wide never shrinks.
    """
    span = np.outer([-1.0, 1.0], np.ones(sum(len(head.columns) for head in heads)))
    for head in heads:
        if len(scores := head.predict(head.machine.basis.centres)):
            span[:, head.columns] = scores.min(0), scores.max(0)
    return span


def _ordinary(kernel: Kernel, places: Array) -> Iterator[tuple[Array, Array]]:
    """The columns that each chain reads, and their ordinary ranges in the user's units."""
    if isinstance(kernel, Chain):
        units = np.abs(kernel.units or np.ones(kernel.joints)) + 1e-100
        ranges = np.divide.outer(ORDINARY, units).ravel()
        ranges[: len(kernel.rates or ())] /= np.abs(kernel.rates or ()) + 1e-100
        owner = list(kernel.columns.owner if kernel.columns else range(len(places)))
        yield places, ranges[owner]
    for child in kernel.children:
        yield from _ordinary(
            child, places[kernel.columns] if isinstance(kernel, Select) else places
        )
