"""Tells rows at rest from rows in motion, with no model and in any units."""

from __future__ import annotations

import numpy as np

from evokm_node.arrays import Array

BLOCK = 8
PATIENCE = 32  # rows of each rest that are kept
STILL = 0.02  # of a channel's range


class Rest:
    """A robot rests while every channel stays near where it stopped, within its own jitter."""

    def __init__(self) -> None:
        self._anchor: Array | None = None
        self._rested = 0

    def moving(self, values: Array, span: Array) -> Array:
        """Which of the next rows (n, channels) are worth learning. `span` is each one's range."""
        keep, near = np.ones(len(values), bool), STILL * span
        for at in range(0, len(values), BLOCK):
            block = values[at : at + BLOCK]
            if self._anchor is not None and self._stays(
                np.abs(block - self._anchor).max(0), block, near
            ):
                self._rested += len(block)
                keep[at : at + BLOCK] = self._rested <= PATIENCE
            else:
                self._anchor, self._rested = block[-1], 0
        return keep

    @staticmethod
    def _stays(distance: Array, block: Array, near: Array) -> bool:
        # Half must be close by their range, or rows in random order would pass as jitter.
        if 2 * np.count_nonzero(distance < near) < max(1, int(np.count_nonzero(near))):
            return False
        jitter = np.abs(np.diff(block, 2, axis=0)).sum(0) / max(1, len(block) - 2)
        return bool((distance <= np.maximum(near, 3 * jitter)).all())
