"""A kinematic chain's share of the regression, linearised where it now stands.

The regression is described in docs/methods/change-detection.md.
Each row sees the chain with the tool and the sensor of its own time, and those act exactly.
"""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace

import numpy as np

from evokm_node.arrays import Array
from evokm_node.kinematics import moves
from evokm_node.kinematics.calibration import Calibration
from evokm_node.kinematics.moves import Part
from evokm_node.learning.changes import MOVES, Change
from evokm_node.machines.kinematic import KinematicMachine

FEWEST = 3  # poses that place a part
FIXED = 1e-12  # the spread of a parameter that only a move changes


@dataclass(frozen=True, eq=False)
class Geometry:
    """Its weights are the chain's fitted parameters, and then a step of each move.

    All are over their prior's deviation.
    """

    machine: KinematicMachine  # from before any move
    moves: dict[int, Change]
    holding: Array  # (n, moves): which of those each row has

    @classmethod
    def of(
        cls,
        machine: KinematicMachine,
        changes: Mapping[int, Change],
        clock: Array,
        z: Array,
        y: Array,
        good: Array,
    ) -> Geometry:
        """A move that has no δ for this chain is placed by its good rows."""
        own = {n: change for n, change in changes.items() if change.cause in MOVES}
        holding = np.reshape([c.share(clock) > 0.5 for c in own.values()], (-1, len(z))).T
        x, base = machine.inputs.values(z), machine.calibration
        unplaced = [n for n, change in own.items() if change.delta is None]
        if len(unplaced) == len(own) > 0 and (rows := good & ~holding.any(1)).sum() > FEWEST:
            base = moves.placed(base, [*Part], x[rows], y[rows])
        for n in unplaced:
            part, column = MOVES[own[n].cause], [*own].index(n)
            start = next(
                (
                    c.delta
                    for c in reversed(own.values())
                    if c.cause is own[n].cause and c.delta is not None
                ),
                None,
            )
            start = 0 * part.spreads(base.chain) if start is None else start
            own[n] = replace(own[n], delta=start)
            if (rows := good & holding[:, column]).any():  # of which the first state will do
                rows &= (holding == (state := holding[rows][clock[rows].argmin()])).all(1)
                others = [
                    c for c, on in zip(own.values(), state, strict=True) if on and c is not own[n]
                ]
                before = _with(base, [c for c in others if c.delta is not None])
                after = moves.placed(moves.displaced(before, part, start), [part], x[rows], y[rows])
                own[n] = replace(own[n], delta=moves.between(before.chain, after.chain, part))
        return cls(replace(machine, calibration=base), own, holding)

    @property
    def size(self) -> int:
        return int(self._places[-1].stop)

    @property
    def start(self) -> Array:
        """Its weights, as it now stands. A vague prior is centred there."""
        own = self.machine.calibration
        offsets = np.nan_to_num(own.offsets[own.fitted]) / own.spreads[own.fitted]
        return np.pad(offsets, (0, self.size - len(offsets)))

    def predict(self, z: Array) -> Array:
        """(n, f), for inputs that go with its rows."""
        scores = np.empty((len(z), len(self.machine.mean)))
        for rows, _, machine in self._states():
            scores[rows] = machine.predict(z[rows])
        return scores

    def columns(self, z: Array) -> Array:
        """(n, f, size): the slopes of that by its weights."""
        columns, own = (
            np.zeros((len(z), len(self.machine.mean), self.size)),
            self.machine.calibration,
        )
        for rows, state, machine in self._states():
            columns[rows, :, self._places[0]] = machine.design(z[rows])[1] * own.spreads[own.fitted]
            for change, places, on in zip(
                self.moves.values(), self._places[1:], state, strict=True
            ):
                if on:
                    columns[rows, :, places] = machine.move_design(MOVES[change.cause], z[rows])[1]
        return columns

    def stepped(self, step: Array) -> Geometry:
        old, changed = self.machine.calibration, {}
        shared = step[self._places[0]] * old.spreads[old.fitted]
        new = old.stepped(shared)
        for (n, change), places in zip(self.moves.items(), self._places[1:], strict=True):
            part = MOVES[change.cause]
            state = moves.displaced(
                _with(old, [change]), part, step[places] * part.spreads(old.chain)
            )
            delta = moves.between(new.chain, state.stepped(shared).chain, part)
            changed[n] = replace(change, delta=delta)
        return replace(self, machine=replace(self.machine, calibration=new), moves=changed)

    def result(self, root: Array, unit: Array) -> tuple[KinematicMachine, dict[int, Change]]:
        """The chain as it is now and the moves, for this root (size, …) of its weights' covariance.

        `unit` (f,) is the noise of an independent row.
        """
        base, changes = self.machine.calibration, {}
        whole = np.zeros((len(base.spreads), root.shape[1]))
        whole[base.fitted] = base.spreads[base.fitted, None] * root[self._places[0]]
        now = base
        for (n, change), places in zip(self.moves.items(), self._places[1:], strict=True):
            part = MOVES[change.cause]
            own = part.spreads(base.chain)[:, None] * root[places]
            changes[n] = change.travelled(self.machine, own)
            if change.shares[-1]:
                whole[part.of(base.chain)] += own
                now = _with(now, [change])
        # The doubt about a moved sensor needs the mount among the fitted parameters.
        spreads = np.where(whole.any(1) & (base.spreads == 0), FIXED, base.spreads)
        square = np.asarray(np.linalg.qr(whole[spreads > 0].T, "r")).T
        now = replace(now, spreads=spreads, root=square)
        return replace(self.machine, calibration=now, unit=unit), changes

    @property
    def _places(self) -> list[slice]:
        own = self.machine.calibration
        sizes = [len(MOVES[c.cause].spreads(own.chain)) for c in self.moves.values()]
        ends = np.cumsum([0, len(own.fitted), *sizes]).tolist()
        return [slice(*pair) for pair in itertools.pairwise(ends)]

    def _states(self) -> Iterator[tuple[Array, Array, KinematicMachine]]:
        """The rows (n,) that have the same moves, which those are, and the chain with them."""
        keys = self.holding @ 2.0 ** np.arange(len(self.moves))
        for key in np.unique(keys):
            state = self.holding[(rows := keys == key).argmax()]
            held = [change for change, on in zip(self.moves.values(), state, strict=True) if on]
            yield (
                rows,
                state,
                replace(self.machine, calibration=_with(self.machine.calibration, held)),
            )


def _with(calibration: Calibration, changes: list[Change]) -> Calibration:
    for change in changes:
        assert change.delta is not None
        calibration = moves.displaced(calibration, MOVES[change.cause], change.delta)
    return calibration
