"""What evokm-observer.h needs of a body, beside its terms."""

from __future__ import annotations

import numpy as np

from evokm_node.body.mechanics import Mechanics
from evokm_node.kernels.physics import Chain
from evokm_node.machines.coding import Coding
from evokm_node.machines.friction import opened
from evokm_node.machines.lowering.features import moved, state
from evokm_node.machines.lowering.heads import Heads
from evokm_node.native.tape import Op, Vector


def observer(mechanics: Mechanics, inputs: Coding, heads: Heads, doubts: Vector) -> None:
    """Adds the last step. `doubts` has the outputs' variances, and then their sticking friction.

    A body that has not learned from accelerations gets none, since its mass matrix is a guess.
    """
    chain, values = mechanics.chain, heads.each[0].leaves[0].values
    if len(values) < 3 * chain.joints:
        return
    term = mechanics.heads[0].machine.basis.terms(Chain)[0][0]
    owners = opened(term, inputs.owner[None])[1].ravel().tolist()  # an angle has two columns
    roles = np.reshape([*dict.fromkeys(owners)], (3, -1))
    rates = np.broadcast_to(chain.factors, roles.size).reshape(3, -1)
    own, body = chain.body.chains[0]
    links, tape = len(body.slides), values.tape
    linkage = chain.body.linkage.matrix[own].T[mechanics.joints]  # (outputs, links)
    positions = moved(chain, state(values, chain.joints, chain.units), own)[:links]
    data = roles[1:], rates[1] / rates[2], 1 / mechanics.factors, linkage, body.packed
    place = tape.join([doubts, positions]).stored()
    tape.step(Op.OBSERVER, 0, place, 0, links, np.concatenate(data, axis=None))
