"""Inverse queries: the inputs nearest to the present ones that give the outputs wanted."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any, NamedTuple, Protocol

import numpy as np
from numpy.typing import ArrayLike

from evokm_node.arrays import Array
from evokm_node.errors import check
from evokm_node.least_squares import minimise_in_cube
from evokm_node.machines.coding import MAX_VALUE, Coding, difference
from evokm_node.machines.head import Head

# The weight of staying near, beside that of the target, is relaxed in steps. So the solution
# moves along the nearest poses, and in the end the target counts alone.
PULLS = (0.3, 0.03, 1e-4)
EDGE = 0.95  # the degree of novelty from which the search is pushed back
CAUTION = 5.0  # the weight of the model's doubt, beside that of the distance
STARTS, DRAWS = 6, 500  # further starts if the present pose leads nowhere, among so many poses
EVALUATIONS = 30  # for each pull
MAX_FREE = 128


class Solution(NamedTuple):
    x: Array
    y: Array
    std: Array
    novel: bool
    reached: bool


class Forward(Protocol):
    """What is needed of a Model."""

    @property
    def inputs(self) -> Coding: ...
    @property
    def outputs(self) -> Coding: ...
    @property
    def heads(self) -> tuple[Head, ...]: ...
    @property
    def box(self) -> Array: ...
    def graded(self, x: ArrayLike) -> tuple[Array, Array, Array]: ...
    def jacobian(self, x: ArrayLike) -> Array: ...


def solutions(
    model: Forward, y: Any, x: Any, fixed: Any, limits: Any, weights: Any, tolerance: Any
) -> Iterator[Solution]:
    """The best so far, after each start. `Model.inverse` explains the arguments."""
    query = _Query(model, y, x, fixed, limits, weights, tolerance)
    yield (best := query.descend(query.present))
    for start in () if best.reached else query.starts():
        yield (best := min(best, query.descend(start), key=query.rank))


class _Query:
    def __init__(
        self, model: Forward, y: Any, x: Any, fixed: Any, limits: Any, weights: Any, tolerance: Any
    ) -> None:
        self._model, inputs, outputs = model, model.inputs, model.outputs
        count, channels = len(inputs.channels), outputs.channels
        self._target = _numbers(y, len(channels), "y", gaps=True)
        self._wanted = ~np.isnan(self._target)
        check(self._wanted.any(), "y must give at least one output")
        for channel in (c for c, own in zip(channels, self._wanted, strict=True) if own):
            check(not channel.classes, f"{channel.name} is a class: leave it out of y, with null")
        self._tolerance = (
            None if tolerance is None else _sizes(tolerance, len(channels), "tolerance")
        )

        # The robot is never sent beyond the values that it has been seen at.
        firsts = np.searchsorted(inputs.owner, range(count))
        low, high = (model.box * inputs.scale + inputs.mean)[:, firsts]
        periods = np.array([channel.period or 0 for channel in inputs.channels])
        middle = np.where(
            periods, inputs.columns.values(model.box.mean(0)[None])[0], (low + high) / 2
        )
        self.present = middle if x is None else _numbers(x, count, "x")
        low = np.where(periods, self.present - periods / 2, low)
        high = np.where(periods, self.present + periods / 2, high)
        for index, (least, most) in limited(limits, count):
            if periods[index]:
                low[index], high[index] = least, most
            else:
                low[index], high[index] = np.clip([low[index], high[index]], least, most)
        held = _picked(fixed, inputs.names)
        check(x is not None or not held, "fixed inputs need x, which gives their values")
        low[held] = high[held] = self.present[held]
        self._low, self._high, self._periods = low, high, periods
        self._free = high - low > 1e-12 * np.abs(high)
        check(self._free.sum() <= MAX_FREE, f"at most {MAX_FREE} inputs may move: fix the others")
        self._cost = np.ones(count) if weights is None else _sizes(weights, count, "weights")
        self._nearest = np.clip(self.present, low, high)
        centres = max((head.machine.basis.centres for head in model.heads), key=len)
        known = inputs.columns.values(centres[:DRAWS])
        self._known = self.present + difference(inputs.channels, known, self.present)
        stds = model.graded(np.vstack([self._nearest, middle, self._known]))[1]
        self._surest = stds.min(0)[self._wanted] + 1e-100

    def descend(self, start: Array) -> Solution:
        model, free, x = self._model, self._free, np.clip(start, self._low, self._high)
        if not free.any():
            return self._judged(x)
        low, span = self._low[free], (self._high - self._low)[free]
        cost = self._cost[free] / np.sqrt(np.mean((self._cost[free] * span) ** 2))
        unit = self._allowed(self._answer(x)[1])

        def pose(u: Array) -> Array:
            x[free] = low + u * span
            return x

        def slopes(u: Array) -> Array:
            return np.asarray(model.jacobian(pose(u))[self._wanted][:, free] * span / unit[:, None])

        def risks(u: Array) -> Array:
            """How far the pose is past the edge, and how much less sure than the surest."""
            _, std, novelty = self._answer(pose(u))
            ratios = std[self._wanted] / self._surest
            return np.array([max(novelty - EDGE, 0), max(ratios.sum() / len(ratios) - 1, 0)])

        def linearised(u: Array, pull: float) -> tuple[Array, Array]:
            """The residuals and their Jacobian."""
            missed = self._missed(self._answer(pose(u))[0]) / unit
            away, weights = pull * cost * (x - self.present)[free], np.array([1, pull * caution])
            here, *near = map(risks, u + 1e-5 * np.eye(len(u) + 1, len(u), -1))
            risky = (np.array(near) - here) / 1e-5 * weights
            jacobian = np.vstack([slopes(u), np.diag(pull * cost * span), risky.T])
            return np.concatenate([missed, away, here * weights]), jacobian

        u = np.clip((x[free] - low) / span, 0, 1)
        check(np.isfinite(unit).all(), "x is so far out that the kernel overflows")
        unit = unit * max(float(np.linalg.norm(slopes(u), 2)), 1.0)
        # A detour for the sake of certainty grows with the move, so a small move stays small.
        first = np.linalg.norm(self._missed(self._answer(self._nearest)[0]) / unit)
        caution = CAUTION * min(float(first), 0.3)
        for pull in PULLS:
            u = minimise_in_cube(partial(linearised, pull=pull), u, EVALUATIONS, 1e-3)
        return self._judged(np.clip(pose(u), self._low, self._high))

    def starts(self) -> Array:
        """The poses, among the centres and some random ones, whose outputs are nearest."""
        drawn = np.random.default_rng(0).uniform(self._low, self._high, (DRAWS, len(self._low)))
        poses = np.clip(np.vstack([self._known, drawn]), self._low, self._high)
        y, std, novelty = self._model.graded(poses)
        missed = np.linalg.norm(self._missed(y) / self._allowed(std.min(0)), axis=1)
        return np.asarray(poses[np.lexsort([missed, novelty > 1])[: STARTS * self._free.any()]])

    def rank(self, solution: Solution) -> tuple[bool, bool, float]:
        if solution.reached:
            return False, False, float(np.linalg.norm(self._cost * (solution.x - self.present)))
        outputs = self._model.outputs
        spread = np.sqrt(outputs.by_channel(outputs.scale**2))  # a std would favour ignorance
        return (
            True,
            solution.novel,
            float(np.linalg.norm(self._missed(solution.y) / self._allowed(spread))),
        )

    def _answer(self, x: Array) -> tuple[Array, Array, float]:
        y, std, novelty = self._model.graded(x)
        return y[0], std[0], float(novelty[0])

    def _missed(self, y: Array) -> Array:
        return difference(self._model.outputs.channels, y, self._target)[..., self._wanted]

    def _allowed(self, std: Array) -> Array:
        allowed = 2 * std + 1e-12 if self._tolerance is None else self._tolerance
        return np.asarray(allowed[self._wanted])

    def _judged(self, x: Array) -> Solution:
        y, std, novelty = self._answer(x)
        near = bool((np.abs(self._missed(y)) <= self._allowed(std)).all())
        return Solution(x, y, std, novelty > 1, near and novelty <= 1)


def _numbers(values: Any, count: int, key: str, gaps: bool = False) -> Array:
    values = values.tolist() if isinstance(values, np.ndarray | np.generic) else values
    values = [values] if count == 1 and isinstance(values, int | float) else values
    listed = isinstance(values, list | tuple) and len(values) == count
    check(listed, f"{key} must be a list of {count} numbers")
    for index, value in enumerate(values):
        number = isinstance(value, int | float | np.number) and not isinstance(value, bool)
        sound = (number and abs(value) <= MAX_VALUE) or (gaps and value is None)
        check(sound, f"{key}[{index}] must be a finite number{', or null to leave it out' * gaps}")
    return np.array(values, float)


def _sizes(values: Any, count: int, key: str) -> Array:
    sizes = _numbers([values] * count if np.isscalar(values) else values, count, key)
    check((sizes > 0).all(), f"{key} must be positive")
    return sizes


def limited(limits: Any, count: int) -> Iterator[tuple[int, Array]]:
    """Each input that has limits, and those."""
    listed = limits is None or (
        isinstance(limits, list | tuple | np.ndarray) and len(limits) == count
    )
    check(listed, f"limits must have [low, high] or null for each of {count} inputs")
    for index, given in enumerate(() if limits is None else limits):
        if given is not None:
            pair = _numbers(given, 2, f"limits[{index}]")
            check(pair[0] <= pair[1], f"limits[{index}] must be [low, high]")
            yield index, pair


def _picked(fixed: Any, names: Sequence[str]) -> list[int]:
    check(isinstance(fixed, list | tuple), "fixed must be a list of input names or numbers")
    places: dict[object, int] = {key: i for i, name in enumerate(names) for key in (name, i + 1)}
    for key in fixed:
        known = type(key) in (int, str) and key in places
        check(known, f"fixed takes input names, or numbers from 1 to {len(names)}, not {key!r:.60}")
    return [places[key] for key in fixed]
