"""Which channels stand still, and whether their own readings say that they cannot."""

from __future__ import annotations

import numpy as np

from evokm_node.arrays import Array
from evokm_node.body.tool import joint_inputs
from evokm_node.learning.constants import CALM, EVIDENCE, FLICKER, MIN_ROWS, NORMAL
from evokm_node.learning.diagnosis.innovations import Innovations
from evokm_node.learning.rows import VALUES, Layout
from evokm_node.machines.model import Model

STEADY = 0.6  # of its last steps' mean: a joint that brakes has a smaller one among them
TRAVEL = 0.04  # radians in each second, by which a position and its velocity must disagree


def runs(layout: Layout, values: Array, span: Array) -> Array:
    """(channels,): for how many of the last rows each has stood. An input may flicker."""
    last = values[-3 * MIN_ROWS :]
    band, half = np.ptp(last, axis=0), max(1, len(last) // 2)
    aimless = np.abs(last[:half].mean(0) - last[-half:].mean(0)) < band / 2
    restless = np.abs(np.diff(last, axis=0)).sum(0) > NORMAL * band
    flickers = aimless & restless & (band < FLICKER * span)
    flickers[len(layout.inputs) :] = False  # an output's noise looks the same
    changed = np.abs(values - values[-1]) > 1.5 * band * flickers
    return np.where(changed.any(0), changed[::-1].argmax(0), len(values))


def still(
    model: Model, layout: Layout, recent: Innovations, span: Array, since: float
) -> dict[int, bool]:
    """The measured channels that have stood since then, and whether each stopped as if frozen.

    A joint that turns round may stand for a moment, and the outputs of a robot at rest for ever.
    """
    values, inputs, places = recent.rows[:, VALUES], len(layout.inputs), layout.places
    rows, pause = (max(1, len(recent) - recent.at(t)) for t in (since, recent.clock[-1] - CALM))
    run = runs(layout, values, span)
    moves = (np.ptp(values[-rows:], axis=0) > FLICKER * span)[:inputs].any()
    leapt = (
        np.abs(values[-1] - values[-1 - run.clip(0, len(values) - 1), range(len(run))]) > span / 10
    )
    least = np.where(leapt[places] & (places >= inputs), NORMAL, max(pause, MIN_ROWS)).clip(rows)
    found = places[(run[places] >= least) & (span[places] > 0) & ((places < inputs) | moves)]
    # A quantised output stands whenever the truth does, so one of them must be expected to move.
    if not any(
        leapt[c] or should_move(model, layout.x(recent.rows[-run[c] :]), c - inputs)
        for c in found[found >= inputs]
    ):
        found = found[found < inputs]
    return {
        c: (stopped_dead if c < inputs else fell_silent)(values[:, c], run[c])
        for c in found.tolist()
    }


def evident(model: Model, layout: Layout, recent: Innovations, span: Array) -> list[int]:
    """The channels that are frozen by their own readings, whether or not that causes an error."""
    values = recent.rows[:, VALUES]
    if len(values) <= MIN_ROWS or np.ptp(values[-MIN_ROWS:], axis=0).all():
        return []
    run = runs(layout, values, span)
    return silenced(model, layout, recent.rows, run) or contradicted(
        model, recent.clock, layout.x(recent.rows), run
    )


def is_clipped(layout: Layout, values: Array, channels: list[int], bounds: Array) -> bool:
    """Whether these are outputs that have run into their extremes after the first row."""
    (low, high), (before, now) = bounds[:, channels], values[[0, -1]][:, channels]
    arrived = ((now <= low) | (now >= high)) & (NORMAL * np.abs(now - before) < high - low)
    return bool(arrived.all() and min(channels) >= len(layout.inputs))


def stopped_dead(column: Array, run: int) -> bool:
    """Whether it stood from full speed. A joint slows down first, and a frozen reading does not."""
    steps = np.diff(column[: len(column) - run + 1][-5:])
    if len(steps) < 4:
        return False
    steps *= np.sign(steps.sum())
    return bool(steps.min() > max(NORMAL * np.ptp(column[-run:]), STEADY * steps.mean()))


def fell_silent(column: Array, run: int) -> bool:
    """Whether it changed from row to row until it stood, as a sensor with noise does."""
    steps = np.diff(column[: len(column) - run + 1][-3 * MIN_ROWS :])
    return bool(np.count_nonzero(steps) > max(len(steps), NORMAL) / 2)


def silenced(model: Model, layout: Layout, rows: Array, run: Array) -> list[int]:
    """The outputs that have stood for longer than their noise allows, though they should move."""
    found, first = [], len(layout.inputs)
    for c, count in enumerate(run[first:].tolist()):
        if MIN_ROWS < count < len(rows) - MIN_ROWS:
            same = np.diff(layout.y(rows[: 1 - count])[-10 * MIN_ROWS :, c]) == 0
            unlikely = count * np.log((len(same) + 2) / (same.sum() + 1)) > EVIDENCE
            found += [first + c] * bool(unlikely and should_move(model, layout.x(rows[-count:]), c))
    return found


def should_move(model: Model, x: Array, output: int) -> bool:
    """Over these inputs. Where its joint stands, friction may hold it at any one reading."""
    # A derived velocity begins a few rows before the motion does.
    z, outputs = model.inputs.encode(x[: max(1, len(x) - int(NORMAL))]), model.outputs
    scores = np.ma.masked_where(model.sticking(z) > model.noise[0], model.scores(z))
    moves = np.ma.filled(np.ma.ptp(scores, axis=0), 0) > 2 * NORMAL * model.noise[0] ** 0.5
    return bool((moves & ~outputs.is_class)[outputs.owner == output].any())


def contradicted(model: Model, clock: Array, x: Array, run: Array) -> list[int]:
    """A joint's position or velocity that has stood exactly, while the other one contradicts it."""
    found = []
    if inputs := joint_inputs(model):
        chain, places = inputs
        units = np.resize(chain.units or 1.0, places.shape) * np.resize(chain.factors, places.shape)
        for pair, unit in zip(places[:2].T, units[:2].T, strict=True) if len(places) > 1 else ():
            if (rows := run[pair].max()) >= MIN_ROWS and not np.ptp(x[-rows:, pair], axis=0).all():
                q, dq = (x[:, pair] * unit).T
                steps = (np.diff(q) + np.pi) % (2 * np.pi) - np.pi
                slips = (steps - dq[1:] * np.diff(clock))[1 - rows :]
                slips[np.abs(slips).argmax()] = 0  # it may have been moved while no rows came
                apart = np.abs(slips.cumsum()).max() > TRAVEL * max(1, clock[-1] - clock[-rows])
                # A young model may pair the wrong inputs, so the two must have agreed before.
                signs = np.sign(steps * dq[1:])
                found += [int(pair[run[pair].argmax()])] * bool(
                    apart and signs.sum() > np.abs(signs).sum() / 2
                )
    return found
