"""Chooses static poses by Bayesian I-optimal design, which minimises the mean predictive variance.

It is greedy: each pose is the one of many candidates that removes most variance (Cohn, 1996).
"""

from __future__ import annotations

from collections.abc import Generator, Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np

from evokm_node.arrays import Array
from evokm_node.errors import check
from evokm_node.exploration import beliefs
from evokm_node.exploration.coverage import coverage, in_view
from evokm_node.exploration.joints import Known
from evokm_node.exploration.limits import Limits

MOST = 500
CANDIDATES, VARIATIONS, ROUNDS = 400, 40, 3
MARGIN = 0.02  # of each limit stays unused
NOTICE = (
    "This is only a proposal. It keeps the limits that you gave, but knows nothing of obstacles "
    "or of the robot's own links: check each pose, and the way to it, before a robot goes there."
)


class PoseProposal(NamedTuple):
    names: list[str]  # of the N positions
    position: Array  # (poses, N), the most telling first
    coverage: float  # before them

    def plain(self) -> dict[str, Any]:
        return self._asdict() | {"position": self.position.tolist(), "notice": NOTICE}


def proposing(known: Known, asked: Mapping[str, Any]) -> Iterator[PoseProposal | None]:
    """Yields None between short steps of work, and at last the proposal."""
    count, viewed = asked["poses"], asked.get("in_view") or False
    check(
        type(count) is int and 0 < count <= MOST, f"poses must be a whole number from 1 to {MOST}"
    )
    check(type(viewed) is bool, "in_view must be true or false")
    check(known.model or not viewed, "in_view needs a model, which says where the hand would be")
    limits = Limits.at_rest(asked, known)
    share = coverage(known, limits, viewed)
    yield None
    poses = yield from _designed(known, limits, count, viewed)
    yield PoseProposal(limits.joints.names, poses, share)


def _designed(
    known: Known, limits: Limits, count: int, viewed: bool
) -> Generator[None, None, Array]:
    model, rng, chosen = known.model, np.random.default_rng(0), []
    half = (1 - MARGIN) * limits.reach[0]

    def states(places: Array) -> Array:
        """(n, 3, N), for places (n, N) in [−1, 1]."""
        return np.pad((limits.middle + half * places)[:, None], ((0, 0), (0, 2), (0, 0)))

    def allowed(places: Array) -> Array:
        if not (model and viewed):
            return places
        return np.asarray(
            places[in_view(model, limits.joints.rows(states(places), known.seen.mean(0)))]
        )

    # A chain's form is known to be right. Any other model's is not, and a generic prior speaks too.
    held = [] if model and model.kinematics else [beliefs.generic(limits, known.seen)]
    if model and model.kinematics:
        held.append(
            beliefs.of_chain(
                model,
                limits,
                states(
                    allowed(rng.uniform(-1, 1, (CANDIDATES * (1 + 9 * viewed), len(half))))[
                        :CANDIDATES
                    ]
                ),
            )
        )
    elif model and (own := (yield from beliefs.posterior(model, limits))):
        held.append(own)
    for _ in range(count):
        # They follow the arcsine law, as optimal designs for polynomials do.
        places = allowed(np.cos(np.pi * rng.random((CANDIDATES * (1 + 4 * viewed), len(half)))))[
            :CANDIDATES
        ]
        check(
            len(places), "no pose within these limits keeps the hand where the sensor has seen it"
        )
        for _ in range(ROUNDS):
            best = places[np.argmax(sum(own.gains(states(places)[:, None], 1.0) for own in held))]
            changed = rng.random((VARIATIONS, len(half))) < 2 / len(half)
            others = np.cos(np.pi * rng.random(changed.shape))
            places = np.vstack([best, allowed(np.where(changed, others, best))])
            yield
        chosen.append(states(best[None]))
        held = [belief.after(chosen[-1], 1.0) for belief in held]
    return np.concatenate(chosen)[:, 0]
