"""Which of a mapping's inputs are the joints' positions, and which follow from their motion."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from evokm_node.arrays import Array
from evokm_node.body.export.survey import Survey
from evokm_node.body.motion import given_roles, seen_roles
from evokm_node.errors import EvokmError
from evokm_node.features.pipeline import NO_PIPELINE, Pipeline
from evokm_node.machines.coding import Channel, numbered
from evokm_node.machines.model import Model

Range = tuple[float, float] | None


@dataclass(frozen=True, eq=False)
class Known:
    """What there is to go by. With none of it, the inputs are taken for an arm's."""

    model: Model | None = None
    inputs: Sequence[Channel] = ()  # the derived ones too; a model has its own
    pipeline: Pipeline = NO_PIPELINE
    ranges: Sequence[Range] = ()  # the measured inputs' own limits
    rows: tuple[Array, Array] | None = None  # inputs and outputs that the robot gives at present

    @property
    def sample(self) -> Array:
        """The inputs of the rows that the model carries. An older one has only its centres."""
        if (model := self.model) is None:
            return np.empty((0, len(self.inputs)))
        centres = max((head.machine.basis.centres for head in model.heads), key=len)
        z = centres if model.sample is None else model.sample[:, : len(model.inputs.owner)]
        return model.inputs.columns.values(z)

    @property
    def seen(self) -> Array:
        """(n, inputs): where the robot has been."""
        return np.vstack([self.sample, self.rows[0]]) if self.rows else self.sample


@dataclass(frozen=True, eq=False)
class Joints:
    """The N positions count in the order of the inputs. The other arrays follow `moving`."""

    inputs: Sequence[Channel]
    positions: Array  # (N,): places among the inputs
    moving: Array  # the places of all inputs that the motion sets
    joint: Array
    order: Array  # 0 for a position, 1 for a velocity and 2 for an acceleration
    rates: Array  # the factors that bring them to the position's unit and sign

    @classmethod
    def of(cls, known: Known, count: int | None = None) -> Joints:
        """`count` is the number of positions, if the user has said."""
        model = known.model
        inputs = model.inputs.channels if model else known.inputs or numbered("x", 3 * (count or 1))
        pipeline = model.pipeline if model else known.pipeline
        measured, derived = len(inputs) - len(pipeline.sources), pipeline.derivatives(len(inputs))
        for roles, factors in _guesses(known, inputs[:measured], derived, count):
            if count in (None, roles.shape[1]):
                joints, rates = roles[0].argsort().argsort(), np.broadcast_to(factors, roles.shape)
                own = {int(i): (joints[j], k, rates[k, j]) for (k, j), i in np.ndenumerate(roles)}
                for (source, times), place in derived.items():
                    if source in own and own[source][1] + times < 3:
                        joint, order, rate = own[source]
                        own.setdefault(place, (joint, order + times, rate))
                parts = map(np.array, zip(*own.values(), strict=True))
                return cls(inputs, np.sort(roles[0]), np.array([*own]), *parts)
        raise EvokmError(
            f"x has {count} positions, but the {measured} inputs are not so many positions, "
            "followed by their velocities and accelerations if there are any"
        )

    @property
    def names(self) -> list[str]:
        return [self.inputs[place].name for place in self.positions]

    def rows(self, states: Array, others: Array) -> Array:
        """Inputs for states (n, 3, N). Those that no motion sets are as in `others`."""
        rows = np.broadcast_to(others, (len(states), len(self.inputs))).copy()
        rows[:, self.moving] = states[:, self.order, self.joint] / self.rates
        return rows

    def states(self, rows: Array, middle: Array) -> Array:
        """(n, 3, N), with an angle on the turn that is nearest to `middle` (N,)."""
        states = np.zeros((len(rows), 3, len(self.positions)))
        states[:, self.order, self.joint] = rows[:, self.moving] * self.rates
        for joint, place in enumerate(self.positions):
            if turn := self.inputs[place].period:
                states[:, 0, joint] -= turn * np.round((states[:, 0, joint] - middle[joint]) / turn)
        return states


def _guesses(
    known: Known,
    measured: Sequence[Channel],
    derived: dict[tuple[int, int], int],
    count: int | None,
) -> Iterator[tuple[Array, Array | float]]:
    """Roles (1 to 3, N) and their rates, the best founded first."""
    inputs, names = len(measured), [channel.name for channel in measured]
    if known.model:
        with contextlib.suppress(EvokmError):  # it has no chain
            survey = Survey.of(known.model)
            yield survey.roles, np.resize(survey.chain.factors, survey.roles.shape)
        if (roles := seen_roles(known.sample[:, :inputs], names, derived)) is not None:
            yield roles, 1.0
    limited = [place for place, own in enumerate(known.ranges) if own]
    if len(limited) == count and limited != [*range(count)]:
        yield np.array([limited]), 1.0
    count = count or inputs
    can_rest = all(own[0] <= 0 <= own[1] for own in known.ranges[count:] if own)
    if inputs in (count, 2 * count, 3 * count) and can_rest:
        yield given_roles(count, inputs), 1.0
