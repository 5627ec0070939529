"""Which channels stand still, and whether their own readings say that they cannot."""

from __future__ import annotations

import numpy as np

from evokm_node.arrays import Array
from evokm_node.kernels.physics import Chain
from evokm_node.learning.constants import EVIDENCE, FLICKER, MIN_ROWS, NORMAL
from evokm_node.learning.rows import VALUES, Layout
from evokm_node.machines.friction import opened
from evokm_node.machines.model import Model

LEAP = 0.05  # of a channel's range: more than a robot moves from one row to the next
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


def throughout(
    layout: Layout, values: Array, run: Array, span: Array, rows: int, pause: int
) -> dict[int, int]:
    """The measured channels that have stood for the last so many rows, and their runs.

    A joint that turns round may stand for a `pause`, and the outputs of a robot at rest for ever.
    """
    inputs, places = len(layout.inputs), layout.places
    moves = (np.ptp(values[-rows:], axis=0) > FLICKER * span)[:inputs].any()
    leapt = (
        np.abs(values[-1] - values[-1 - run.clip(0, len(values) - 1), range(len(run))]) > span / 10
    )
    least = np.where(leapt[places] & (places >= inputs), NORMAL, max(pause, MIN_ROWS)).clip(rows)
    still = places[(run[places] >= least) & (span[places] > 0) & ((places < inputs) | moves)]
    return {channel: int(run[channel]) for channel in still.tolist()}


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


def thawed(layout: Layout, rows: Array, span: Array, newest: int) -> tuple[list[int], int]:
    """The inputs that have thawed in the newest so many rows, and the last row before that.

    Such a reading moved, then stood, and then leapt to catch up, while no output leapt.
    """
    first, count = max(0, len(rows) - newest - 2), len(layout.measured)
    steps = np.abs(np.diff(rows[first:, VALUES][:, :count], axis=0))
    for at, c in np.argwhere((steps[1:] > LEAP * span[:count]) & (steps[:-1] == 0)).tolist():
        last = first + at + 1
        moves = np.abs(np.diff(rows[: last + 2, VALUES], axis=0))
        stood = int((moves[-2::-1, c] > 0).argmax())
        before, y = (
            moves[: last - stood, c][-MIN_ROWS:],
            moves[-3 * MIN_ROWS :, len(layout.inputs) :],
        )
        smooth = np.count_nonzero(before) > MIN_ROWS / 2 and moves[-1, c] > 2 * before.max()
        if stood > 2 * MIN_ROWS and smooth and (y[-1] < 2 * y[:-1].max(0)).all():
            return [c], last
    return [], 0


def silenced(model: Model, layout: Layout, rows: Array, newest: int) -> tuple[list[int], int]:
    """An output that has stood exactly in the newest so many rows, and the last such row.

    Its earlier noise makes such a run too rare, and the model expected it to move meanwhile.
    """
    first, outputs = max(0, len(rows) - newest - 10 * MIN_ROWS), model.outputs
    same = np.diff(layout.y(rows[first:]), axis=0) == 0
    for c in np.flatnonzero(same[-newest - MIN_ROWS :].sum(0) >= MIN_ROWS).tolist():
        edges = np.flatnonzero(np.diff(same[:, c], prepend=False, append=False)).reshape(-1, 2)
        start, end = edges[np.diff(edges).argmax()]
        chance = (same[:start, c].sum() + 1) / (start + 2)
        if start >= MIN_ROWS and (end - start) * -np.log(chance) > EVIDENCE:
            z = model.inputs.encode(layout.x(rows[first + start : first + end + 1]))
            moves = np.ptp(model.scores(z), axis=0) > 2 * NORMAL * model.noise[0] ** 0.5
            if (moves & ~outputs.is_class)[outputs.owner == c].any():
                return [len(layout.inputs) + c], first + end
    return [], 0


def contradicted(model: Model, clock: Array, x: Array, run: Array, earlier: Array) -> list[int]:
    """A chain's inputs that have stood exactly, while their joint says that it moves.

    A young model may pair the wrong inputs, so the two must agree in the `earlier` inputs.
    """
    found = []
    for term, _ in model.heads[0].machine.basis.terms(Chain)[:1]:
        chain, owners = opened(term, model.inputs.owner[None])
        assert isinstance(chain, Chain)
        places = np.array([*dict.fromkeys(owners[0].tolist())]).reshape(-1, chain.joints)
        units = np.resize(chain.units or 1.0, places.shape) * np.resize(chain.factors, places.shape)
        for pair, unit in zip(places[:2].T, units[:2].T, strict=True) if len(places) > 1 else ():
            if (rows := run[pair].max()) >= MIN_ROWS and not np.ptp(x[-rows:, pair], axis=0).all():
                q, dq = (x[-rows:, pair] * unit).T
                steps = (np.diff(q) + np.pi) % (2 * np.pi) - np.pi
                slips = steps - dq[1:] * np.diff(clock[-rows:])
                slips[np.abs(slips).argmax()] = 0  # it may have been moved while no rows came
                apart = np.abs(slips.cumsum()).max()
                least = TRAVEL * max(1, clock[-1] - clock[-rows])
                moves, speeds = (
                    np.diff(earlier[:, pair[0]]) * unit[0],
                    earlier[1:, pair[1]] * unit[1],
                )
                agree = np.sign(moves * speeds).sum() > np.count_nonzero(moves * speeds) / 2
                found += [int(pair[run[pair].argmax()])] * bool(agree and apart > least)
    return found
