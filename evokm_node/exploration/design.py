"""Chooses a motion by Bayesian I-optimal design, which minimises the mean predictive variance.

It is sequential, with a receding horizon: of many random ways to go on, it takes the one that
removes most variance (Cohn, 1996), and keeps its first half. A model of a narrow job may have the
wrong form, so the criterion is a compound one (Läuter, 1974): the sum of the shares removed from
the model's posterior and from that of a generic prior.
"""

from __future__ import annotations

import math
from collections.abc import Generator, Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np

from evokm_node.arrays import Array
from evokm_node.exploration import beliefs, poses
from evokm_node.exploration.coverage import coverage
from evokm_node.exploration.joints import Known
from evokm_node.exploration.limits import Limits
from evokm_node.exploration.spline import Spline

WAYS, ROUNDS = 16, 3  # at each stage: so many at random, and then variations of the best
SAMPLES = 8  # states by which a way is judged
STAGES = 40  # at most, so that a long motion takes no longer to find
MARGIN = 0.02  # of each limit stays unused, since a robot does not follow exactly
NOTICE = (
    "This is only a proposal. It keeps the limits that you gave, but knows nothing of obstacles, "
    "of the robot's own links or of its torques: check it before a robot runs it."
)


class Proposal(NamedTuple):
    names: list[str]  # of the N positions
    t: Array  # (rows,)
    position: Array  # (rows, N), and so are the next two
    velocity: Array
    acceleration: Array
    coverage: float  # before the motion

    def plain(self) -> dict[str, Any]:
        """In lists, and with the notice."""
        lists = {k: v.tolist() for k, v in self._asdict().items() if isinstance(v, np.ndarray)}
        return self._asdict() | lists | {"notice": NOTICE}


def propose(known: Known, **asked: Any) -> Proposal | poses.PoseProposal:
    """The arguments are those of the command `explore`."""
    with np.errstate(all="ignore"):
        return next(found for found in proposing(known, asked) if found)


def proposing(
    known: Known, asked: Mapping[str, Any]
) -> Iterator[Proposal | poses.PoseProposal | None]:
    """Yields None between short steps of work, and at last the proposal."""
    if asked.get("poses") is not None:
        yield from poses.proposing(known, asked)
        return
    limits = Limits.of(asked, known)
    share = coverage(known, limits)
    yield None
    spline = yield from _designed(known, limits)
    position, velocity, acceleration = spline.sampled(len(limits.t)).swapaxes(0, 1)
    position = position.clip(limits.low, limits.high)  # for rounding, where it starts on a limit
    yield Proposal(limits.joints.names, limits.t, position, velocity, acceleration, share)


def _designed(known: Known, limits: Limits) -> Generator[None, None, Spline]:
    held = [beliefs.generic(limits, known.seen)]
    if known.model and (own := (yield from beliefs.posterior(known.model, limits))):
        held.append(own)
    rng, spline = np.random.default_rng(0), Spline.resting(limits.start, limits.t[-1])
    half, speed, acceleration = (1 - MARGIN) * np.array(
        [limits.reach[0], limits.speed, limits.acceleration]
    )
    # The spans in which each joint gets from end to end.
    crossing = np.maximum(2 * half / speed + limits.reach[1] / acceleration, 1) / spline.span
    stride = math.ceil(max(np.median(crossing) / 2, spline.left / STAGES))
    while spline.left:
        horizon = min(2 * stride, spline.left)
        places = (np.arange(SAMPLES) + 0.5) * horizon / SAMPLES
        best = None
        for _ in range(ROUNDS):
            aims = _aims(rng, horizon, crossing, best)
            steps = spline.pursuits(limits.middle + half * aims, speed, acceleration)
            states = spline.ahead(steps, places)
            way = np.argmax(sum(belief.gains(states, horizon / SAMPLES) for belief in held))
            best = aims[way]
            yield
        held = [belief.after(states[way, places < stride], horizon / SAMPLES) for belief in held]
        spline = spline.extended(steps[way, :stride])
    return spline


def _aims(rng: np.random.Generator, horizon: int, crossing: Array, best: Array | None) -> Array:
    """(WAYS, horizon, N) in [−1, 1]: where each joint is heading, which changes now and then.

    They follow the arcsine law, as optimal designs for polynomials do. With the `best` so far,
    the first is that one, and the others differ from it in a joint or two.
    """
    shape = WAYS, horizon, len(crossing)
    legs = (rng.random(shape) < 1.5 / crossing).cumsum(1) % horizon
    aims = np.take_along_axis(np.cos(np.pi * rng.random(shape)), legs, axis=1)
    if best is None:
        return aims
    changed = np.zeros((WAYS, len(crossing)), bool)
    changed[np.arange(WAYS), rng.integers(len(crossing), size=(2, WAYS))] = True
    changed[0] = False
    return np.where(changed[:, None], aims, best)
