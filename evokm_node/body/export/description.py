"""A body's facts as plain data, with sentences on what the rows have left undetermined."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from evokm_node.body import conventions
from evokm_node.body.export.survey import Estimate, Survey
from evokm_node.body.individual import Individual

STILL = {"turning": 0.2, "sliding": 0.02}  # radians and metres: less travel is hardly a move
ASSUMED = (
    "Masses and forces assume that the outputs are in N·m, and in N where a joint slides. "
    "For motor currents, give torque_scale."
)
SINGLE_MASSES = (
    "Joint torques never tell single masses apart, only their combinations. So a URDF's links give "
    "the right torques together, but one link's mass is no measurement."
)
ROTORS = (
    "No motion tells the first joint's rotor from its link, nor usually the second's. The mass "
    "matrix needs only their sum."
)
MIRROR = (
    "Unless the geometry came from a URDF, it was evolved from the outputs. Its mirror image has "
    "the same torques, and so has a joint's origin anywhere along its axis: do not use it for "
    "kinematics."
)


def describe(survey: Survey) -> dict[str, Any]:
    body, (low, high) = survey.chain.body, survey.reach[:, 0]
    joints: list[dict[str, Any]] = [
        {
            "name": name,
            "kind": "sliding" if body.slides[k] else "turning",
            "axis": body.frames[k, :, 2].round(5).tolist(),
            "offset": body.offsets[k].round(5).tolist(),
            "range": [float(low[position]), float(high[position])],
        }
        for position, (k, name) in enumerate(zip(body.linkage.own, survey.names, strict=True))
    ]
    still = [own["name"] for own in joints if np.ptp(own["range"]) < STILL[own["kind"]]]
    facts = {"joints": joints, "gravity": body.gravity.tolist(), "missing": survey.missing}
    left: dict[str, Any] = {"still": still}
    if survey.missing:
        return facts | {"undetermined": left, "notes": [survey.missing, *_still(still), MIRROR]}
    at_rest = survey.state * np.array([1, 0, 0])[:, None, None]
    gravity_std = np.sqrt(survey.variance(at_rest).mean(1)).round(12)
    for output, k in enumerate(survey.model.mechanics.joints):
        friction = survey.friction(output)
        joints[k] |= {
            "output": survey.model.outputs.names[output],
            "gain": float(survey.gains[output]),
            "gravity_std": float(gravity_std[output]),
            "rotor": _plain(survey.rotor(output)),
            "friction": friction and {key: _plain(v) for key, v in friction._asdict().items()},
        }
    count, open_ones = survey.combinations()
    # About so many of the open combinations lie in each link, with its joint's rotor.
    owners = np.append(np.repeat(body.linkage.drivers, 10), survey.model.mechanics.joints)
    shares = np.bincount(owners, (open_ones**2).sum(1))
    left |= {
        "combinations": count,
        "determined": count - open_ones.shape[1],
        "links": {name: n for name, n in zip(survey.names, map(round, shares), strict=True) if n},
        "friction": [own["name"] for own in joints if not _has_friction(own)],
    }
    scale = None if survey.torque_scale is None else survey.torque_scale.tolist()
    found = conventions.remarks(Individual(body, survey.units), survey.names)
    notes = [*found, *_notes(survey, joints, left), SINGLE_MASSES, MIRROR]
    return facts | {"torque_scale": scale, "undetermined": left, "notes": notes}


def gains_differ(gains: Iterable[float]) -> bool:
    return bool(np.ptp(np.log([*gains])) > 0.01)


def _plain(value: Estimate | float | None) -> Any:
    return value._asdict() if isinstance(value, Estimate) else value


def _has_friction(joint: dict[str, Any]) -> bool:
    friction = joint.get("friction")
    return bool(friction and friction["dry"]["determined"] and friction["viscous"]["determined"])


def _notes(survey: Survey, joints: list[dict[str, Any]], left: dict[str, Any]) -> Iterator[str]:
    if survey.torque_scale is None:
        yield ASSUMED
    if gains_differ(survey.gains):
        told = "" if survey.model.torque_scale is None else ", even with the tuner's torque_scale"
        yield (
            f"The outputs do not share one unit{told}. A gain is the output for one unit of "
            "torque, over their geometric mean. The rows show only the gains' ratios."
        )
    text = (
        f"The rows determine {left['determined']} of the {left['combinations']} combinations of "
        "inertial numbers that can affect the torques."
    )
    if left["determined"] < left["combinations"]:
        text += (
            " The others keep usual values. They matter in other poses and at higher "
            "accelerations: record those before you rely on the body there."
        )
        if links := [f"{name} (about {count})" for name, count in left["links"].items()]:
            text += f" They lie in the links and rotors of {_listed(links)}."
    yield text
    if len(survey.roles) < 3:
        lacks = "accelerations" if len(survey.roles) == 2 else "velocities or accelerations"
        yield (
            f"The inputs have no {lacks}, so the mass matrix is largely a guess"
            + ("." if len(survey.roles) == 2 else ", and friction is unknown.")
            + " `derive` adds them."
        )
    if silent := [own["name"] for own in joints if "output" not in own]:
        yield f"No output is the torque of {_listed(silent)}, so friction is unknown there."
    if len(survey.roles) > 1 and (vague := [n for n in left["friction"] if n not in silent]):
        yield (
            f"The friction of {_listed(vague)} is not determined. That needs moves in both "
            "directions, slow ones and fast ones."
        )
    yield from _still(left["still"])
    if len(survey.roles) == 3:
        yield ROTORS


def _still(names: list[str]) -> Iterator[str]:
    if names:
        yield (
            f"{_listed(names)} hardly moved, and the body holds only near that position. An "
            "evolved axis is a guess there, which may spoil the other joints' numbers too."
        )


def _listed(names: list[str]) -> str:
    return " and ".join(filter(None, [", ".join(names[:-1]), *names[-1:]]))
