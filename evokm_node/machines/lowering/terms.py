"""A body's terms, as `Mechanics.terms` gives them."""

from __future__ import annotations

import numpy as np

from evokm_node.body.mechanics import Mechanics, friction_places
from evokm_node.kernels.physics import Chain
from evokm_node.machines.lowering.features import state, torques
from evokm_node.machines.lowering.heads import Heads
from evokm_node.native.tape import Vector


def terms(mechanics: Mechanics, heads: Heads) -> Vector:
    """In the order of `Terms`. The rest lacks y, which a clamp or a blend may yet change."""
    chain, values, _ = heads.each[0].leaves[0]
    assert isinstance(chain, Chain)
    tape, n, joints, rotors = values.tape, chain.joints, mechanics.joints, mechanics.rotors
    at, units = state(values, n, chain.units), np.diag(chain.units or np.ones(n))

    def outputs(probe: Vector) -> Vector:
        return torques(chain, probe, [mechanics.numbers])[joints] * mechanics.factors

    still = at * np.repeat([1, 0, 0], n)
    probes = [still + np.append(np.zeros(2 * n), unit) for unit in units]
    gravity, each = outputs(still), [*map(outputs, [*probes, at * np.repeat([1, 1, 0], n)])]
    moving = tape.join(each) + tape.join([gravity * -1] * (n + 1))
    places = np.arange(len(moving)).reshape(n + 1, -1)
    mass = moving[places[:n].T.ravel()] + (rotors[:, None] * np.eye(n)[joints]).ravel()

    pairs = []
    for head, lowered in zip(mechanics.heads, heads.each, strict=True):
        own = friction_places(head.machine.basis)
        pairs.append((lowered.own[own - head.shared], head.machine.weights[own]))
    friction = tape.products(pairs) * mechanics.outputs.scale
    whole = outputs(at) + state(values, n)[2 * n + joints] * rotors + friction
    return tape.join(
        [
            mass * np.tile(mechanics.surges, len(joints)),
            moving[places[n]],
            gravity,
            friction,
            whole * -1,
        ]
    )
