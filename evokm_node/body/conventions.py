"""The genes for how a driver counts: the order, units and couplings of its joints, and gravity."""

from __future__ import annotations

import dataclasses
import itertools
from collections.abc import Iterator, Sequence

import numpy as np

from evokm_node.arrays import Array
from evokm_node.body.dynamics import GRAVITY, MAX_JOINTS, Body
from evokm_node.body.individual import Individual
from evokm_node.body.linkage import Linkage
from evokm_node.body.motion import Motion, unit_name

DOWN = np.array([0, 0, -GRAVITY])


def alternatives(one: Individual, motion: Motion) -> list[Individual]:
    """Its neighbours, which differ from it in one convention. A given shape stays as it is."""
    if one.mounted or one.sensor is not None:
        return []
    body = one.body
    bodies = [dataclasses.replace(body, gravity=DOWN * (not body.gravity.any()))]
    bodies += _swapped(body) if one.shaped else [*_reordered(body), *_coupled(body), *_cut(body)]
    return [dataclasses.replace(one, body=own) for own in bodies] + _other_units(one, motion)


def _other_units(one: Individual, motion: Motion) -> list[Individual]:
    """For one turning joint, and for all that could have that unit."""
    turning, found = ~one.body.sliding, {}
    for unit in {unit for own in motion.angles for unit in own}:
        able = turning & [unit in own for own in motion.angles]
        for changed in [able, *np.eye(len(able), dtype=bool)[able]]:
            if ((units := np.where(changed, unit, one.units)) != one.units).any():
                found[units.tobytes()] = dataclasses.replace(one, units=units, scaled=False)
    return [found[key] for key in sorted(found)]


def oddities(one: Individual, motion: Motion) -> int:
    """How many of its conventions are unusual, each of which the rows must bear out."""
    ours, usual, turning = one.body.linkage, motion.linkage, one.units[~one.body.sliding]
    count = (not one.body.gravity.any()) + (len(turning) if one.scaled else len({*turning}))
    breaks = len({*itertools.pairwise(ours.order)} - {*itertools.pairwise(usual.drivers)})
    shape = len(ours.mimics) + len({*ours.starts} - {*usual.starts})
    return count + min(2, breaks) + 2 * shape * (not one.shaped)


def remarks(one: Individual, names: Sequence[str]) -> Iterator[str]:
    """One sentence for each, with these names of the positions."""
    linkage, turning = one.body.linkage, np.flatnonzero(~one.body.sliding)
    units = {unit_name(unit): turning[one.units[turning] == unit] for unit in one.units[turning]}
    for unit, own in units.items():
        who = "The positions" if len(own) == len(turning) else ", ".join(names[k] for k in own)
        if unit != "radians":
            yield f"{who} {'is' if len(own) == 1 < len(turning) else 'are'} in {unit}."
    chains = [
        ", ".join(
            names[linkage.drivers[k]] for k in sorted(linkage.own) if own.start <= k < own.stop
        )
        for own in linkage.chains
    ]
    if len(chains) > 1:
        yield f"There are {len(chains)} chains: {'; '.join(chains)}."
    elif linkage.own != sorted(linkage.own):
        yield f"From the base outwards, the joints are {chains[0]}."
    for k in linkage.mimics:
        ratio, name = f"{linkage.ratios[k]:.3g}".replace("-", "−"), names[linkage.drivers[k]]
        after = next((linkage.drivers[j] for j in sorted(linkage.own) if j > k), -1)
        yield f"A joint before {names[after]} moves by {ratio} times {name}."
    if not one.body.gravity.any():
        yield "The outputs leave gravity out."


def _picked(body: Body, joints: Sequence[int], linkage: Linkage | None = None) -> Body:
    """These of its joints, which keep their axes and their positions."""
    old, picked = body.linkage, list(joints)
    drivers, ratios = tuple(old.drivers[k] for k in joints), tuple(old.ratios[k] for k in joints)
    linkage, slides = (
        linkage or Linkage(drivers, ratios, old.starts),
        [body.slides[k] for k in joints],
    )
    return Body(body.frames[picked], body.points[picked], body.gravity, tuple(slides), linkage)


def _reordered(body: Body) -> Iterator[Body]:
    count = len(body.slides)
    for joint, place in itertools.permutations(range(count), 2):
        if place != joint - 1 and not body.linkage.mimics:
            others = [k for k in range(count) if k != joint]
            yield _picked(body, [*others[:place], joint, *others[place:]])


def _swapped(body: Body) -> list[Body]:
    bodies, linkage = [], body.linkage
    for a, b in itertools.combinations(range(linkage.positions), 2):
        if body.sliding[a] == body.sliding[b]:
            drivers = tuple({a: b, b: a}.get(own, own) for own in linkage.drivers)
            swapped = dataclasses.replace(linkage, drivers=drivers)
            bodies.append(dataclasses.replace(body, linkage=swapped))
    return bodies


def _coupled(body: Body) -> Iterator[Body]:
    """With a mimic joint fewer, or one more that adds ± the joint before to a joint's angle."""
    old, count = body.linkage, len(body.slides)
    for k in old.mimics:
        if k not in old.starts:
            rest, starts = np.delete(range(count), k), tuple(s - (s > k) for s in old.starts)
            own = _picked(body, rest.tolist())
            yield dataclasses.replace(own, linkage=dataclasses.replace(own.linkage, starts=starts))
    for k, ratio in itertools.product(old.own if count < MAX_JOINTS else (), (-1.0, 1.0)):
        if k not in old.starts and k - 1 in old.own and not any(body.slides[k - 1 : k + 1]):
            drivers = (*old.drivers[:k], old.drivers[k - 1], *old.drivers[k:])
            ratios = (*old.ratios[:k], ratio, *old.ratios[k:])
            linkage = Linkage(drivers, ratios, tuple(s + (s > k) for s in old.starts))
            yield _picked(body, [*range(k + 1), *range(k, count)], linkage)


def _cut(body: Body) -> Iterator[Body]:
    """With a chain cut in two, or two joined."""
    for k in range(1, len(body.slides)):
        starts = tuple(sorted({*body.linkage.starts} ^ {k}))
        yield dataclasses.replace(body, linkage=dataclasses.replace(body.linkage, starts=starts))


def by_size(sizes: Array) -> Iterator[Linkage]:
    """Orders for joints with torques of these sizes. Those fall outwards, but for the first's."""
    order = np.argsort(-sizes).tolist()
    for first in order:
        yield Linkage.of([first, *(position for position in order if position != first)])
