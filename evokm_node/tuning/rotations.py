"""Finds outputs that are one rotation in a notation that jumps, such as at 180° or in its sign."""

from __future__ import annotations

import math
from collections.abc import Iterator

import numpy as np

from evokm_node.arrays import Array, spaced
from evokm_node.kinematics import baseline, orientation
from evokm_node.kinematics.orientation import Orientation
from evokm_node.machines.coding import Channel, Coding, orientations, with_orientation

ROWS, MOST_OUTPUTS = 150, 32
NEAR = 0.9  # of half a turn: angles that stay below this never jump
GAIN = 0.25  # of the squared error as plain numbers, below which it must come as a rotation


def marked(channels: tuple[Channel, ...], z: Array, y: Array) -> list[Channel]:
    """For encoded inputs z. A quick Gaussian machine must clearly do better on the rotation."""
    found, rows = [*channels], spaced(len(y), ROWS)
    options = [*_candidates(channels, y[rows])] if len(channels) <= MOST_OUTPUTS else []
    if not options:
        return found
    z, y = z[rows], y[rows]
    plain = (baseline.left_out_errors(z, y[:, :, None].swapaxes(0, 1))[..., 0] ** 2).mean(1)
    axes = np.array([own.axes(y[:, at]) for at, own in options])
    shares = []
    for (at, own), predicted in zip(options, axes - baseline.left_out_errors(z, axes), strict=True):
        values = np.transpose(own.read([*predicted.T])[0])
        squared = ((values - own.nearest(y[:, at], values)) ** 2).mean(0)
        shares.append(
            (squared.sum() / (plain[at].sum() + 1e-100), squared.sum() / y[:, at].var(0).sum())
        )
    for best in np.argsort(np.array(shares)[:, 1]):
        at, own = options[best]
        if shares[best][0] < GAIN and not any(channel.orientation for channel in found[at]):
            found = with_orientation(found, at.start, own)
    return found


def _candidates(channels: tuple[Channel, ...], y: Array) -> Iterator[tuple[slice, Orientation]]:
    for size in (4, 3):
        for at in (slice(first, first + size) for first in range(len(channels) - size + 1)):
            if any(c.period or c.classes or c.orientation for c in channels[at]):
                continue
            for own in orientation.candidates(values := y[:, at]):
                # A jump puts the same rotation at both ends of a column's range.
                if own.unit * np.ptp(values, axis=0).max() > (NEAR * math.pi if size == 3 else 0):
                    yield at, own


def described(outputs: Coding) -> Iterator[str]:
    for at, own in orientations(outputs.channels):
        yield f"Took {', '.join(outputs.names[at])} for {own}, and learned them as one rotation."
