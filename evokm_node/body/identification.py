"""From an arm's rows to the evidence for its body, and from a body to its hyperparameters."""

from __future__ import annotations

import dataclasses
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from evokm_node.arrays import Array, spaced
from evokm_node.body import drive
from evokm_node.body.dynamics import frames_along, state_of
from evokm_node.body.individual import Individual
from evokm_node.body.motion import USUAL, Motion
from evokm_node.body.separate import Separate
from evokm_node.body.shared import Posterior, Shared, carrying

SEPARATE_ROWS, SHARED_ROWS = 160, 128  # on which the search ranks its individuals
FINAL_ROWS, MOST_ROWS = 1000, 20_000  # on which the winner is refined, and its residuals are seen
APART = 0.15  # seconds. Nearer rows share the errors of a model that is not quite the robot.
STICKING = 30.0  # a standing joint's variance over a moving one's, until its friction is known
USUAL_LOSS = 0.03  # the share of its load that a gear loses
BELIEF = 0.3  # of one observation: the weight of a drive's usual spreads
ROUNDS = 4


@dataclass(frozen=True, eq=False)
class Identified:
    """A body's hyperparameters, for p outputs over their spread."""

    individual: Individual
    masses: Array  # (N,): the prior's
    spreads: Array  # (p, FEATURES and more): of each drive's weights, and then each bearing's
    losses: Array  # (p,): the spread of the load's friction, or 0 where the rows show none
    numbers: Array  # (N, 10): the posterior's mean
    factors: Array  # (p,): from N·m to the outputs
    precision: Array  # (p,): of one row, with its neighbours' correlation allowed for
    residuals: Array  # (n, p)


class Coupled(NamedTuple):
    """A joint whose velocity is the first position's plus `factor` times the second's."""

    positions: list[int]
    factor: float
    velocities: Array  # (n,)
    width: float  # over which its friction turns round


@dataclass(frozen=True, eq=False)
class BodyRows:
    """An arm's, in time order."""

    motion: Motion
    x: Array  # (n, M × orders): positions, velocities and accelerations, in the positions' units
    y: Array  # (n, p), over their spread but not centred
    scale: Array  # (p,): N·m in one unit of y, as far as that is known
    joints: tuple[int, ...]  # whose torque each output would be
    loaded: Array | None = None  # (n,): the rows in which the hand holds a load, if any are
    couplings: tuple[tuple[int, int, float], ...] = ()  # as a linkage's. Each has its own friction.

    def counted(self, one: Individual) -> BodyRows:
        """With the units and the couplings that it has found."""
        angle = np.where(one.body.sliding, self.motion.angle, one.units)
        couplings = one.body.linkage.couplings * (len(self.motion.roles) > 1)
        same = (angle == self.motion.angle).all() and couplings == self.couplings
        motion = dataclasses.replace(self.motion, angle=angle)
        return self if same else dataclasses.replace(self, motion=motion, couplings=couplings)

    @cached_property
    def bearings(self) -> list[Coupled]:
        velocities, angle = state_of(self.x, np.ones(self.motion.joints))[1], self.motion.angle
        found = []
        for own, leader, ratio in self.couplings:
            factor = float(ratio * angle[leader] / angle[own])
            across = velocities[own] + factor * velocities[leader]
            width = float(_share_of(across[None], drive.WIDTH)[0])
            found.append(Coupled([own, leader], factor, across, width))
        return found

    @cached_property
    def _state(self) -> Array:
        """(3, p, n): of each output's own joint."""
        return state_of(self.x, np.ones(self.motion.joints))[:, list(self.joints)]

    @cached_property
    def centres(self) -> Array:
        return np.asarray(self._state[0].mean(1))

    @cached_property
    def widths(self) -> Array:
        return _share_of(self._state[1], drive.WIDTH)

    @cached_property
    def surges(self) -> Array:
        return _share_of(self._state[2], drive.SURGE)

    @cached_property
    def _usual(self) -> Array:
        """(p, FEATURES). By what any arm may yet do, so a slight motion gets no large weight."""
        joints = list(self.joints)
        reach = np.maximum(self._state.std(2), np.divide.outer(USUAL, self.motion.angle[joints]))
        spreads = drive.usual_spreads(reach).T
        spreads[self.motion.wraps[joints], drive.SPRING] *= 1e-9
        for own in self.bearings:  # which only the outputs of its two positions feel
            usual = drive.usual_spreads(np.full((3, 1), own.velocities.std() + 1e-100))[:, 0]
            usual = np.append(usual[drive.VISCOUS], usual[drive.DRY])
            spreads = np.hstack([spreads, np.outer(np.isin(joints, own.positions), usual)])
        return spreads

    @cached_property
    def _standing(self) -> Array:
        """(p, n). With no velocities, no row is told from another."""
        return drive.standing(self._state[1], self.widths[:, None]) * (len(self.motion.roles) > 1)

    @cached_property
    def _weights(self) -> Array:
        """(p, n): how much each row says, before anything is fitted."""
        return np.asarray(1 / (1 + STICKING * self._standing**2))

    @cached_property
    def _apart(self) -> Array:
        """(p,): the rows in `APART` seconds, as velocities tell. It is 1 for rows in no order."""
        steps, speeds = np.abs(np.diff(self._state[0])), np.abs(self._state[1, :, 1:])
        fast = speeds > speeds.mean()
        interval = np.median(steps[fast] / speeds[fast]) if fast.any() else APART
        return np.full(len(self.joints), np.clip(APART / (interval + 1e-100), 1, len(self.x)))

    @property
    def independent(self) -> float:
        """About how many of the rows are."""
        return float(self._weights.mean(0).sum() / self._apart[0]) if self.joints else len(self.x)

    def separate(self) -> Separate:
        rows = self._picked(SEPARATE_ROWS)
        own = self._features(rows) * self._usual[..., None]
        y = self.y[rows].T.copy()
        return Separate(self.motion, self.x[rows], y, self.joints, own[:, drive.SPRING :])

    def shared(self, best: Individual | None = None) -> Shared:
        """The residuals of the `best` body so far show how few of the rows are independent."""
        rows = self._picked(SHARED_ROWS)
        own = self._features(rows) * self._usual[..., None]
        evidence = self._evidence(rows, own, self._weights, self._apart)
        if best is None:
            return evidence
        found = evidence.posterior(best)
        drives = np.einsum("pf,pfn->pn", found.own * self._usual, self._features(slice(None)))
        residuals = self.y.T - self._load(evidence, best, found) - drives
        return self._evidence(rows, own, self._weights, self._correlated(residuals, self._weights))

    def identified(self, individual: Individual) -> Identified:
        """It is refined on more rows, while the noise, the drives and the rows' weights settle."""
        rows, weights, apart = self._picked(FINAL_ROWS), self._weights, self._apart
        # The last feature is the friction that grows with the load, once that is known.
        features = np.pad(self._features(slice(None)), ((0, 0), (0, 1), (0, 0)))
        spreads = usual = np.column_stack([self._usual, np.full(len(apart), USUAL_LOSS)])
        for turn in range(ROUNDS):
            evidence = self._evidence(
                rows, features[..., rows] * spreads[..., None], weights, apart
            )
            if 0 < turn < ROUNDS - 1:
                individual = _canonical(evidence.refined(individual, 4))
            found = evidence.posterior(individual, 3)
            individual = dataclasses.replace(individual, noise=found.noise)
            load, own = self._load(evidence, individual, found), found.own * spreads
            residuals = self.y.T - load - np.einsum("pf,pfn->pn", own, features)
            features[:, -1] = drive.load_friction(self._state[1], self.widths[:, None], load)
            dry = own[:, drive.DRY].sum(1, keepdims=True) + own[:, -1:] * np.abs(load)
            weights = drive.row_weights(residuals.T, (dry * self._standing).T).T
            apart = self._correlated(residuals, weights)
            # MacKay's update of each weight's prior, which `BELIEF` keeps from collapsing.
            left = _variances(found)
            spreads = np.sqrt((own**2 + BELIEF * usual**2) / (1 - left + BELIEF))
        numbers, factors = evidence.numbers(individual, found), evidence.factors(individual)
        losses = spreads[:, -1] * (found.own[:, -1] * np.sign(factors) > 2 * np.sqrt(left[:, -1]))
        prior = individual.masses(evidence.first_mass), spreads[:, :-1], losses
        return Identified(
            individual, *prior, numbers, factors, 1 / (found.noise * apart), residuals.T
        )

    def _load(self, evidence: Shared, individual: Individual, found: Posterior) -> Array:
        """(p, n): the rigid body's part of y."""
        state, numbers = state_of(self.x, individual.units), evidence.numbers(individual, found)
        torques = carrying(individual.body, numbers, state, self.loaded)[list(self.joints)]
        return np.asarray(torques * evidence.factors(individual)[:, None])

    def _correlated(self, residuals: Array, weights: Array) -> Array:
        """(p,): how many rows make one that is independent."""
        return np.asarray(np.maximum(_correlation_time(residuals * np.sqrt(weights)), self._apart))

    def _picked(self, count: int) -> Array:
        """Rows spread evenly over the motion, with few from its rests."""
        if not self.joints or len(self.x) <= count:
            return spaced(len(self.x), count)
        worth = self._weights.mean(0).cumsum()
        return np.unique(np.searchsorted(worth, (np.arange(count) + 0.5) / count * worth[-1]))

    def _features(self, rows: Array | slice) -> Array:
        """(p, FEATURES and then BEARING for each coupling, rows)."""
        scales = (own[:, None] for own in (self.centres, self.widths, self.surges))
        own = drive.features(self._state[:, :, rows], *scales)
        across = [drive.bearing(b.velocities[rows], b.width)[:, None] for b in self.bearings]
        parts = [own, *(part.repeat(len(self.joints), 1) for part in across)]
        return np.concatenate(parts).transpose(1, 0, 2)

    def _evidence(self, rows: Array, own: Array, weights: Array, apart: Array) -> Shared:
        """`apart` (p,) is how many of all the rows make one that is independent."""
        share = np.minimum(1, weights.sum(1) / apart / weights[:, rows].sum(1))
        y, weights = self.y[rows].T.copy(), weights[:, rows] + 1e-12
        loaded = None if self.loaded is None else self.loaded[rows]
        facts = self.scale, weights, share, loaded
        return Shared(self.motion, self.x[rows], y, self.joints, own, *facts)


def _share_of(rates: Array, share: float) -> Array:
    """(p,): of each one's root mean square, rounded for the text form."""
    return np.array([float(f"{share * rms:.3g}") or 1.0 for rms in np.sqrt((rates**2).mean(1))])


def _canonical(individual: Individual) -> Individual:
    """With the frames that a chain's text gives it, in which its inertial numbers then stand."""
    body = individual.body
    frames = frames_along(np.round(body.frames[:, :, 2], 5) + 0.0)
    return dataclasses.replace(individual, body=dataclasses.replace(body, frames=frames))


def _variances(found: Posterior) -> Array:
    """(p, f): of the drives' weights, as a share of their priors'."""
    through = np.einsum("pfs,pfs->pf", found.pull @ found.covariance, found.pull)
    return np.asarray(np.einsum("pii->pi", found.own_covariance) + through)


def _correlation_time(residuals: Array) -> Array:
    """(p,): 1 + 2 Σ ρ in rows, summed while the autocorrelation ρ stays positive (Geyer, 1992)."""
    n = residuals.shape[1]
    power = np.abs(np.fft.rfft(residuals, 1 << (2 * n).bit_length())) ** 2
    products = np.fft.irfft(power)[:, :n]
    rho = products[:, 1:] / (products[:, :1] + 1e-300)
    return np.asarray(1 + 2 * (rho * np.logical_and.accumulate(rho > 0, axis=1)).sum(1))
