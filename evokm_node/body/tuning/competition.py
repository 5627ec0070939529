"""Lets the structures compete for an arm.

Folds flatter a structure whose hyperparameters were fitted on all of them, and a geometry has
dozens. So each competitor is fitted to the first part of the rows alone, and judged on the rest.
Only the directions of the axes come from all rows, since they are evolved once.
"""

from __future__ import annotations

import dataclasses
import math
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import cache, partial

import numpy as np

from evokm_node.arrays import spaced
from evokm_node.body.dynamics import MAX_JOINTS
from evokm_node.body.evolution import STEPS, USUAL_ERROR
from evokm_node.body.individual import Individual
from evokm_node.body.tuning.body_fit import fit_plainly, prior
from evokm_node.body.tuning.geometry import find_body
from evokm_node.body.tuning.structures import (
    ROWS,
    STRUCTURES,
    WITH_CHAIN,
    WITH_GAUSSIAN,
    ArmRows,
    Recipe,
)
from evokm_node.errors import NumericalError, SettingError
from evokm_node.kernels.atoms import Ard
from evokm_node.kernels.physics import Chain
from evokm_node.machines.lssvm import Basis, solve_full
from evokm_node.tuning.fitness.folds import make_folds
from evokm_node.tuning.fitness.marginal_likelihood import gradient_start
from evokm_node.tuning.running.budget import Effort
from evokm_node.tuning.running.pools import cores

HELD = 0.4  # of the folds, on which the structures are judged
JUDGING_ROWS, JUDGING_CENTRES = 400, 128
MARGIN = 0.9  # a less tame structure must bring the error down to this share
BODY_MARGIN = 0.5  # and one with no chain to this, since its gain seldom holds for another motion
WRONG_URDF = 3.0  # times the error of a geometry that explains most of the outputs


@dataclass(frozen=True)
class Verdict:
    structure: str
    body: Individual | None
    error: float  # on the rows that it was judged on
    reason: str


class Competition:
    """`warm` is a geometry that has served."""

    def __init__(self, effort: Effort, warm: Chain | None) -> None:
        self._effort, self._tuning, self._warm = effort, effort.tuning, warm
        self._identified = cache(lambda arm, body: arm.rows.counted(body).identified(body))

    def run(self, arm: ArmRows, test: ArmRows | None) -> Verdict:
        """Without `test` rows of the user's, the last folds of the arm's are held out."""
        first, test = (arm, test) if test else self._split(arm)
        test = dataclasses.replace(test, matched=arm.joints)
        # The structures that need no geometry are judged while that evolves, if a core is free.
        spare = (self._tuning.workers or cores()) > 1
        with ThreadPoolExecutor(1) as pool:
            plain = [structure for structure in STRUCTURES if structure not in WITH_CHAIN]
            judged = (pool.map if spare else map)(
                partial(self._error, first, test, body=None), plain
            )
            body = self.body(arm) if arm.torques or arm.sensors or self._tuning.urdf else None
            early = body and (body if first is arm else _refitted(first, body))
            found = {s: self._error(first, test, s, early) for s in WITH_CHAIN if early}
            # A body that has served, and is as good as bodies are, need not prove that again.
            if not (self._warm and found.get("chain", math.inf) < USUAL_ERROR**2):
                found |= zip(plain, judged, strict=True)
        errors = {structure: found[structure] for structure in STRUCTURES if structure in found}
        if early and self._tuning.urdf:
            self._check_urdf(first, test, early, errors["chain"])
        winner = next(iter(errors))
        for structure, error in errors.items():
            margin = BODY_MARGIN if winner in WITH_CHAIN and structure not in WITH_CHAIN else MARGIN
            winner = structure if error < margin * errors[winner] else winner
        others = "; ".join(f"{STRUCTURES[s]} {e:.3g}" for s, e in errors.items() if s != winner)
        reason = (
            f"Chose {STRUCTURES[winner]}. On {len(test.x)} rows that no competitor had seen, its "
            f"error was {errors[winner]:.3g} ({others})."
        )
        if errors[winner] > min(errors.values()):
            reason += (
                " A form that extrapolates worse must gain a tenth, or half if it has no chain."
            )
        if self._tuning.urdf and winner not in WITH_CHAIN:
            reason += f" So the geometry of {self._tuning.urdf} is not used."
        if arm.motion.joints > MAX_JOINTS:
            reason += f" No chain competed, since one has at most {MAX_JOINTS} joints."
        elif body is None:
            reason += " No chain competed, since the outputs are too many for torques or a wrench."
        return Verdict(winner, body if winner in WITH_CHAIN else None, errors[winner], reason)

    def recipes(self, arm: ArmRows, structure: str, body: Individual | None) -> list[Recipe]:
        outputs = tuple(range(arm.y.shape[1]))
        if structure == "gaussian":
            z = arm.inputs.encode(arm.x)
            guess = gradient_start(Ard().sized(z.shape[1]), z, arm.y)
            assert guess is not None
            return [Recipe(outputs, guess[0], guess[1] * min(1, ROWS / len(z)))]
        if body and body.sensor is not None:
            return [arm.recipe(structure, arm.chain(body), outputs)]
        with ThreadPoolExecutor(self._tuning.workers or cores()) as pool:
            if body is None:
                return list(pool.map(partial(arm.recipe, structure, None), arm.groups()))
            found, gaussian = self._identified(arm, body), structure in WITH_GAUSSIAN
            return list(pool.map(partial(arm.body_recipe, found, gaussian=gaussian), outputs))

    def body(self, arm: ArmRows, given: Chain | None = None) -> Individual:
        return find_body(self._effort, arm, self._warm, given)

    def _split(self, arm: ArmRows) -> tuple[ArmRows, ArmRows]:
        tuning = dataclasses.replace(self._tuning, objective="kfold")
        folds = make_folds(tuning, arm.inputs.encode(arm.x), arm.y, np.zeros(arm.y.shape[1], bool))
        assert folds is not None
        cut = len(folds) - max(1, round(HELD * len(folds)))
        first, test = (np.sort(np.concatenate(part)) for part in (folds[:cut], folds[cut:]))
        return arm.part(first), arm.part(test)

    def _error(
        self, first: ArmRows, test: ArmRows, structure: str, body: Individual | None
    ) -> float:
        """The mean squared error on `test` of the structure as `first` shapes it."""
        fitting, test = (arm.part(spaced(len(arm.x), JUDGING_ROWS)) for arm in (first, test))
        z, unseen = first.inputs.encode(fitting.x), first.inputs.encode(test.x)
        each, predicted = len(first.x) / len(z), np.empty_like(test.y)
        try:
            recipes = self.recipes(first, structure, body)
            if body and body.sensor is None:
                centres = z[spaced(len(z), JUDGING_CENTRES)]
                priors = [
                    prior(Basis(recipe.kernel, centres), each * recipe.C, first.outputs, column)
                    for column, recipe in enumerate(recipes)
                ]
                predicted = np.hstack(
                    [m.predict(unseen) for m in fit_plainly(priors, z, fitting.y)[0]]
                )
                recipes = []
            for recipe in recipes:
                weights = solve_full(
                    recipe.kernel, each * recipe.C, z, fitting.y[:, recipe.outputs]
                )
                predicted[:, recipe.outputs] = recipe.kernel(unseen, z) @ weights[:-1] + weights[-1]
        except (NumericalError, np.linalg.LinAlgError):
            return math.inf
        return float(((predicted - test.y) ** 2).mean())

    def _check_urdf(self, first: ArmRows, test: ArmRows, body: Individual, error: float) -> None:
        free = dataclasses.replace(body, shaped=False, crooked=True, gains=None)
        nearest = first.rows.separate().refined(free, 2 * STEPS)
        nearest = _refitted(first, dataclasses.replace(nearest, gains=body.gains))
        better, spread = self._error(first, test, "chain", nearest), test.y.var(0).mean()
        # Below a thousandth of the variance, what is left is a matter of calibration.
        if min(error, spread) > WRONG_URDF * max(better, spread / 1000):
            raise SettingError(
                "urdf",
                f"{self._tuning.urdf} does not describe this arm: its error is {error:.3g}, and "
                f"another geometry has {better:.3g}. Check the joints' order, signs and zeros, or "
                "leave urdf out to have the geometry evolved",
            )


def _refitted(arm: ArmRows, body: Individual) -> Individual:
    """With the offsets, tilts and gains that these rows alone give it."""
    rows = arm.rows.counted(body)
    evidence = rows.shared() if body.sensor is None else rows.separate()
    return evidence.refined(body, STEPS)
