"""The forms that a model of an arm may take, and the weights of their terms."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from evokm_node.arrays import Array, spaced
from evokm_node.body import drive, names
from evokm_node.body.drive import joints_by_friction
from evokm_node.body.dynamics import MAX_JOINTS
from evokm_node.body.identification import MOST_ROWS, BodyRows, Identified
from evokm_node.body.individual import Individual
from evokm_node.body.motion import Motion
from evokm_node.kernels.atoms import Linear
from evokm_node.kernels.base import Kernel
from evokm_node.kernels.combined import Select, Weighted, total
from evokm_node.kernels.drives import Bearing, Drive, Load
from evokm_node.kernels.physics import Chain, Friction
from evokm_node.machines.coding import Coding
from evokm_node.tuning.fitness.marginal_likelihood import weigh

# From the tamest away from the data to the least tame.
STRUCTURES = {
    "chain": "a rigid-body chain",
    "sum": "a rigid-body chain plus Gaussians",
    "linear": "linear and friction terms",
    "separate": "Gaussians with linear and friction terms",
    "gaussian": "one Gaussian",
}
WITH_CHAIN, WITH_GAUSSIAN = ("chain", "sum"), ("separate", "sum")
WIDTH = 0.01  # of a velocity's spread: where friction turns round
ROWS = 200  # thinning makes a stream's rows nearly independent, as a likelihood assumes


@dataclass(frozen=True)
class Recipe:
    """For one head."""

    outputs: tuple[int, ...]
    kernel: Kernel
    C: float  # for as many rows as the arm has, which are not independent


def chain_for(individual: Individual) -> Chain:
    sensor = individual.sensor
    return Chain.of(individual.body, individual.units, None if sensor is None else sensor + 1)


@dataclass(frozen=True, eq=False)
class ArmRows:
    """Rows of an arm, with what is known of their inputs."""

    inputs: Coding
    outputs: Coding
    motion: Motion
    torque_scale: tuple[float, ...]  # N·m in one unit of each output
    x: Array  # (n, inputs), in the user's units
    y: Array  # (n, outputs), encoded
    matched: tuple[int, ...] = ()  # `joints`, if more rows than these have shown them

    def part(self, rows: Array) -> ArmRows:
        return dataclasses.replace(self, x=self.x[rows], y=self.y[rows], matched=self.joints)

    @cached_property
    def _few(self) -> ArmRows:
        return self.part(spaced(len(self.x), ROWS))

    @property
    def torques(self) -> bool:
        """Whether the outputs may be the torques of its joints."""
        return self.y.shape[1] <= self.motion.joints <= MAX_JOINTS

    @property
    def sensors(self) -> list[int]:
        """The links, from 0, whose wrench the outputs may be."""
        joints, outputs = self.motion.joints, self.y.shape[1]
        wrench = outputs <= 6 and (outputs != joints or outputs in (3, 6))
        return [*range(joints)] * (wrench and joints <= MAX_JOINTS)

    @cached_property
    def joints(self) -> tuple[int, ...]:
        """The joint whose torque each output would be, as names tell, or else friction."""
        if self.y.shape[1] > self.motion.joints:
            return ()
        positions = [self.inputs.names[i] for i in self.motion.roles[0]]
        named = self.matched or names.joints_of(self.outputs.names, positions)
        return named or joints_by_friction(self.motion.state(self.x), self.y, self.motion.joints)

    @cached_property
    def rows(self) -> BodyRows:
        few, outputs = self.part(spaced(len(self.x), MOST_ROWS)), self.outputs
        y = (few.y + outputs.mean / outputs.scale) / self._spread
        scale = self._spread * outputs.scale * self.torque_scale
        x = self.motion.state(few.x + self.inputs.shift)
        return BodyRows(self.motion, x, y, scale, self.joints)

    @cached_property
    def _spread(self) -> Array:
        """(outputs,): of y, which is 1 unless these are a part of the rows."""
        return np.where(self.y.std(0) > 1e-9, self.y.std(0), 1)

    def groups(self) -> list[tuple[int, ...]]:
        """With no chain: a torque has hyperparameters of its own, and other outputs share them."""
        outputs = range(self.y.shape[1])
        torques = self.joints and self.y.shape[1] <= MAX_JOINTS
        return [(output,) for output in outputs] if torques else [tuple(outputs)]

    def chain(self, one: Individual) -> Chain:
        return dataclasses.replace(chain_for(one), rates=_unless_ones(self.motion.rates))

    def body_recipe(self, body: Identified, output: int, gaussian: bool) -> Recipe:
        """One joint's head. Its weights are the variances of a prior, and 1/C is its noise."""
        joint, roles, unit = self.joints[output], self.motion.roles, self._spread[output]
        chain = self.chain(body.individual)
        gain, width = float(body.factors[output] * unit), float(self.rows.widths[output])
        size = _short([body.individual.size])[0]
        shared = dataclasses.replace(
            chain, joint=joint + 1, masses=_short(body.masses), scale=size, gain=gain
        )
        [centre], every = _short([self.rows.centres[output]]), _short(unit * body.spreads[output])
        spreads, rest = (
            every[: drive.FEATURES],
            np.reshape(every[drive.FEATURES :], (-1, drive.BEARING)),
        )
        surge, rates = float(self.rows.surges[output]), _unless_ones(self.motion.rates[:, joint])
        motor = Drive(centre=centre, width=width, surge=surge, spreads=spreads, rates=rates)
        terms = [
            self._on(shared, roles.ravel()),
            self._on(motor, roles[:, joint]),
        ]
        for coupled, sizes in zip(self.rows.counted(body.individual).bearings, rest, strict=True):
            if joint in (pair := coupled.positions):
                factors = (self.motion.rates[1, pair] * [1, coupled.factor]).tolist()
                bearing = Bearing(rates=tuple(factors), width=coupled.width, spreads=_short(sizes))
                terms.append(self._on(bearing, roles[1, pair]))
        if body.losses[output]:
            own: dict[str, Any] = vars(chain) | {"joint": joint + 1}
            load = Load(**own, numbers=_short(body.numbers.ravel()), width=width)
            weight = _short([(body.losses[output] * gain) ** 2])[0]
            terms.append(Weighted(self._on(load, roles.ravel()), weight))
        C = body.precision[output] / unit**2 * len(body.residuals) / len(self.x)
        if gaussian:
            rows = spaced(len(body.residuals), ROWS)
            z = self.inputs.encode(self.x[spaced(len(self.x), MOST_ROWS)[rows]])
            left = unit * body.residuals[rows, output : output + 1]
            _, found, noise = weigh([_unit(terms[1].features(z))], z, left)
            assert isinstance(found, Weighted)
            terms.append(Weighted(found.inner, _short([found.weight * left.var()])[0]))
            C = max(C, min(1, ROWS / len(self.x)) / (noise * left.var() + 1e-12))
        return Recipe((output,), total(terms), float(C))

    def recipe(self, structure: str, chain: Chain | None, outputs: tuple[int, ...]) -> Recipe:
        """For any head but a body's. `chain` is that of a sensor."""
        roles, terms = self.motion.roles, list[Kernel]()
        if chain:
            terms.append(self._on(chain, roles.ravel()))
        else:
            terms.append(Linear())
            terms += [self._friction(roles[1])] if len(roles) > 1 else []
            torque = len(outputs) == 1 and self.joints
            terms += self._own_terms(self.joints[outputs[0]]) if torque else []
        # Each term is scaled by its size over the whole workspace, not over the rows. So a prior
        # cannot grow large on a motion that the rows hardly show, and be wild where it is large.
        z = self.inputs.encode(self._few.x)
        wide = self.inputs.encode(
            self.motion.workspace(self.x, [*chain.body.sliding] if chain else ())
        )
        features = [term.features(z) for term in terms]
        sizes = [
            ((term.features(wide) - own.mean(0)) ** 2).sum(1).mean() + 1e-12
            for term, own in zip(terms, features, strict=True)
        ]
        scaled = [own / np.sqrt(size) for own, size in zip(features, sizes, strict=True)]
        y = self._few.y[:, outputs]
        weights, gaussian, noise = weigh(scaled, z if structure in WITH_GAUSSIAN else None, y)
        weighted: list[Kernel] = [
            Weighted(term, float(f"{weight / size:.4g}"))
            for term, weight, size in zip(terms, weights, sizes, strict=True)
        ]
        kernel = total(weighted + ([gaussian] if gaussian else []))
        return Recipe(outputs, kernel, min(1, ROWS / len(self.x)) / noise)

    def _own_terms(self, joint: int) -> list[Kernel]:
        """A spring; then viscous friction, the rotor's inertia and dry friction."""
        own = self.motion.roles[:, joint]
        linear = [self._on(Linear(), own[order : order + 1]) for order in range(len(own))]
        return linear + ([self._friction(own[1:2])] if len(own) > 1 else [])

    def _friction(self, velocities: Array) -> Kernel:
        spread = np.sqrt((self.x[:, velocities] ** 2).mean(0))
        widths = tuple(float(f"{WIDTH * s:.3g}") or 1.0 for s in spread)
        return self._on(Friction(width=widths if len(widths) > 1 else widths[0]), velocities)

    def _on(self, kernel: Kernel, inputs: Array) -> Kernel:
        every = inputs.tolist() == [*range(self.x.shape[1])]
        return (kernel if every else Select(kernel, tuple(inputs.tolist()))).over(
            self.inputs.columns
        )


def _short(values: Iterable[float]) -> tuple[float, ...]:
    """Rounded, for the text form."""
    return tuple(float(f"{value:.4g}") for value in values)


def _unless_ones(rates: Array) -> tuple[float, ...] | None:
    return tuple(rates.ravel().tolist()) if (rates != 1).any() else None


def _unit(features: Array) -> Array:
    centred = features - features.mean(0)
    return np.asarray(centred / np.sqrt((centred**2).sum(1).mean() + 1e-12))
