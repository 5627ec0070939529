"""A memetic (μ + λ) evolution strategy for a chain's structure and its sensor.

Mutations change the joints' order, kinds and units. Levenberg-Marquardt steps then fit each child's
geometry, in a race that drops the worse ones early. The fitness is the evidence.
"""

from __future__ import annotations

import itertools
import math
import time
from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from evokm_node.arrays import Array
from evokm_node.kinematics import baseline
from evokm_node.kinematics.chain import Chains
from evokm_node.kinematics.likelihood import Poses
from evokm_node.kinematics.sensors import Sensor
from evokm_node.kinematics.variation import Variation

PARENTS, CHILDREN, BATCH = 5, 40, 24
FOUNDERS = 16  # with the likeliest sensor; the other sensors share twice as many
RACE = (5, 1 / 3), (12, 1 / 2)  # the steps of each round, and the share that is kept after it
GAIN = 0.03  # of its error, by which a generation must improve on the best so far
CATCHING_UP = 0.08  # likewise, while a quick Gaussian does better
PRECISE = 0.01  # of the readings' spread. A chain that errs less has at most details wrong.
AHEAD = 0.5  # of the Gaussian's error: a start that has no more, and still leads, is right
GENERATIONS = 80
# Minus the log prior odds of a jump in the inputs' order, a fitted unit or a sliding joint, a
# passive joint, and a sensor with a formula. They grow with the readings, or else any of them
# would be taken on to fit a real robot's small flaws.
JUMP, FREE, PASSIVE, FORMULA, READINGS = 0.7, 3.0, 10.0, 3.0, 50


class Individual(NamedTuple):
    chain: Chains
    cost: float  # minus its log posterior
    ratio: float  # of its error on poses left out to a quick Gaussian's
    error: float  # its noise over the readings' spread


class Evolution:
    """`units` are the inputs' usual ones. With `insist`, a better Gaussian does not stop it."""

    def __init__(
        self, poses: Poses, sensors: Sequence[Sensor], units: Array, seed: int, insist: bool
    ) -> None:
        self._poses, self._sensors, self._insist = poses, sensors, insist
        self._rng, moving = np.random.default_rng(seed), poses.travel > 0
        self._variation = Variation(poses, units, self._rng)
        self.parents, self.evaluations = list[Individual](), 0
        inputs, sensor = poses.inputs[moving].T / poses.travel[moving], sensors[0]
        errors = baseline.left_out_errors(inputs, poses.readings(sensor)[0].T).T
        self._rival = poses.weighed(sensor, errors[None], np.zeros(1))[0][0]
        self._values = len(poses) * sensor.freedom.sum()

    def run(self, starts: Sequence[Chains], deadline: float, budget: float) -> Individual:
        """`starts` are chains that may be right already."""
        self._select(starts)
        given = self.parents[0].cost if starts else math.inf
        for sensors in self._sensors[:1], self._sensors[1:]:
            if sensors and not (self.parents and self.parents[0].error < PRECISE):
                self._select(self._founders(sensors, self._variation.moving))
        stalled = 0
        for _ in range(GENERATIONS):
            best = self.parents[0]
            founded = best.cost < given - GAIN * self._values
            spent = self.evaluations >= budget or time.monotonic() > deadline
            if spent or stalled >= self._patience(best, founded):
                break
            ranks = np.minimum(self._rng.geometric(0.5, CHILDREN), len(self.parents)) - 1
            self._select([self._variation.child(self.parents[rank].chain) for rank in ranks])
            if stalled % 2 and not (best.error < PRECISE and best.chain.sensor.is_direct):
                self._restart(
                    self.parents[0].chain,
                    self._sensors if stalled % 4 == 1 else [best.chain.sensor],
                )
            gain = (best.cost - self.parents[0].cost) / self._values
            needed = GAIN if best.ratio < 1 or self._insist else CATCHING_UP
            stalled = 0 if gain > needed else stalled + 1
        return self.parents[0]

    def _restart(self, chain: Chains, sensors: Sequence[Sensor]) -> None:
        """These sensors inherit the chain, and get founders with its order."""
        others = [own for own in sensors if own != chain.sensor]
        self._select([self._variation.seen_by(chain, own) for own in others], ((20, 1),))
        if self.parents[0].error > PRECISE:
            self._select(self._founders(sensors, chain.drivers[0]))

    def _patience(self, best: Individual, founded: bool) -> int:
        """The generations without a gain after which it stops."""
        joints = best.chain.joints
        if not (self._insist or best.ratio < 1):
            return max(2, joints // 2) * (joints > 2)
        if best.error < PRECISE or (best.ratio < AHEAD and not founded):
            return 2
        return 2 * joints + 2 * (joints > 4)

    def _founders(self, sensors: Sequence[Sensor], order: Array) -> list[Chains]:
        """Half have this order, and the others its reverse, as for a camera on the hand, or any."""
        orders = order, order[::-1], order, self._rng.permutation(order)
        return [
            self._variation.founder(sensor, orders[k % 4], free=k % 8 in (2, 7))
            for sensor in sensors
            for k in range(np.clip(2 * FOUNDERS // len(sensors), 4, FOUNDERS))
        ]

    def _select(self, chains: Sequence[Chains], race: Sequence[tuple[int, float]] = RACE) -> None:
        self.evaluations += len(chains)
        for steps, share in race:
            found = [
                (cost + self._prior(batch[[k]]), batch[[k]])
                for batch, costs in (self._poses.refined(own, steps) for own in _batches(chains))
                for k, cost in enumerate(costs)
            ]
            kept = sorted(found, key=lambda pair: pair[0])[: math.ceil(share * len(found))]
            chains = [chain for _, chain in kept]
        # Of those with one structure only the best stays, so the parents differ.
        best = {_structure(own.chain): own for own in self.parents}
        for batch in _batches(chains):
            for k, (cost, left_out, error) in enumerate(np.transpose(self._poses.judged(batch))):
                # A structure that was picked from many looks better than it is, by about its prior.
                prior = self._prior(chain := batch[[k]])
                ratio = math.exp(min(9, (left_out + prior / 2 - self._rival) / self._values))
                new = Individual(chain, cost + prior, ratio, error)
                if new.cost <= best.get(_structure(chain), new).cost:
                    best[_structure(chain)] = new
        self.parents = sorted(best.values(), key=lambda own: own.cost)[:PARENTS]

    def _prior(self, chain: Chains) -> float:
        own = [*dict.fromkeys(chain.drivers[0].tolist())]
        steps = [after - before for before, after in itertools.pairwise(own)]
        cost = JUMP * sum((abs(step) > 1) + (step < 0) / len(own) for step in steps)
        cost += FREE * chain.free.sum()
        cost += PASSIVE * (chain.joints - len(own)) + FORMULA * (not chain.sensor.is_direct)
        return float(cost * (1 + self._values / READINGS))


def _batches(chains: Sequence[Chains]) -> list[Chains]:
    alike = defaultdict(list)
    for chain in chains:
        alike[chain.sensor, chain.joints].append(chain)
    return [
        Chains.joined(own[first : first + BATCH]).anchored()
        for own in alike.values()
        for first in range(0, len(own), BATCH)
    ]


def _structure(chain: Chains) -> tuple[object, ...]:
    return chain.sensor, chain.drivers.tobytes(), chain.slides.tobytes(), chain.free.tobytes()
