"""The share of the limits that a model knows about as well as its sensors allow.

A model's variance holds only if its form is right, and a narrow job cannot show that. So a state
counts as known only if the rows vouch for it too.
"""

from __future__ import annotations

import numpy as np

from evokm_node.arrays import Array, squares
from evokm_node.exploration.joints import Joints, Known
from evokm_node.exploration.limits import Limits
from evokm_node.machines.model import Model

PROBES = 400
DOUBT = 2.0  # times the noise's variance: what the model's own may be where a state is known
CHAIN_DOUBT = 0.5  # likewise for a kinematic chain, on average over its outputs
CURVED = 10  # position columns, up to which a model's few hundred rows determine all products
NEIGHBOURS = 24  # rows whose errors speak for a state
FIT, WILD = 2.0, 6.0  # times the noise: the error that those may have, and that one counts with


def coverage(known: Known, limits: Limits | None = None, viewed: bool = False) -> float:
    """Without `limits`, it is within the positions' own, and at the rates that the rows have.

    With `viewed`, only the states count that are `in_view`.
    """
    model, seen, rng = known.model, known.seen, np.random.default_rng(1)
    if model is None or not len(seen):
        return 0.0
    joints = limits.joints if limits else Joints.of(known)
    probes = seen[rng.integers(len(seen), size=PROBES)]
    if limits:
        probes = joints.rows(limits.drawn(PROBES), probes)
    else:
        # A rate's limits say what a sensor may read, which is more than any work asks for.
        limited = {place: own for place, own in enumerate(known.ranges) if own}
        for place in [place for place in joints.positions if place in limited] or limited:
            probes[:, place] = rng.uniform(*limited[place], PROBES)
    if viewed and not len(probes := probes[in_view(model, probes)]):
        return 0.0
    z, posed = model.inputs.encode(probes), np.isin(model.inputs.owner, joints.positions)
    doubt, noise = model.noise[1] * model.weigh(z)[1], model.noise[0] + model.sticking(z)
    sure = ~model.outside(z) & (doubt <= DOUBT * noise).all(1)
    if model.kinematics:  # whose form is right, and whose few poses should leave less doubt
        sure &= (doubt / noise).mean(1) <= CHAIN_DOUBT
    elif sure.any():
        sure &= _surrounded(z, model.inputs.encode(seen), posed, bool(model.shared))
    if sure.any() and known.rows and len(known.rows[0]):
        sure &= _fitting(model, z, posed, *known.rows)
    return float(sure.mean())


def in_view(model: Model, x: Array) -> Array:
    """(n,): whether the outputs would lie among those that the sensor has given so far.

    That is within the ellipsoid and the box that hold all of those.
    """
    scores, (low, high) = model.scores(model.inputs.encode(x)), model.learned_span
    seen = model.learned_span if model.sample is None else model.sample[:, -len(low) :]
    middle = seen.mean(0)
    white = np.linalg.inv(
        np.linalg.cholesky(np.cov(seen.T).reshape(len(low), -1) + 1e-6 * np.eye(len(low)))
    ).T
    inside = squares((scores - middle) @ white) <= squares((seen - middle) @ white).max()
    return np.asarray(inside & ((scores >= low) & (scores <= high)).all(1))


def _surrounded(z: Array, seen: Array, posed: Array, body: bool) -> Array:
    """Whether a response surface through the rows would be surer than one row is: a test for
    hidden extrapolation (Cook, 1979). It is quadratic in the positions, so that a few paths across
    the workspace do not pass for all of it. How a body's joints act together follows from
    mechanics, so there each position has only its square.
    """
    both = np.vstack([z, seen])
    both = (both - both.mean(0)) / (both.std(0) + 1e-6)
    q, count = both[:, posed], int(posed.sum())
    first, second = np.diag_indices(count) if body or count > CURVED else np.triu_indices(count)
    terms = np.column_stack([np.ones(len(both)), both, q[:, first] * q[:, second]])
    asked, given = np.split(terms, [len(z)])
    normal = given.T @ given + 1e-6 * np.eye(terms.shape[1])
    return np.asarray(squares(np.linalg.solve(np.linalg.cholesky(normal), asked.T).T) <= 1)


def _fitting(model: Model, z: Array, posed: Array, x: Array, y: Array) -> Array:
    """Whether the errors on the nearest rows are about the noise. A wrong geometry that learns on
    grows ever surer, but keeps its errors.
    """
    rows = model.inputs.encode(x)
    noise = model.noise[0] + model.sticking(rows)
    errors = np.minimum((model.scores(rows) - model.outputs.encode(y)) ** 2 / noise, WILD**2)
    here, there = (own[:, posed] / (z[:, posed].std(0) + 1e-3) for own in (z, rows))
    count = min(NEIGHBOURS, len(rows))
    nearest = (squares(there) - 2 * here @ there.T).argpartition(count - 1)[:, :count]
    return np.asarray((errors[nearest].mean(1) <= FIT**2).all(1))
