"""A dynamic body as URDF or MJCF: in its own geometry, or in that of a file."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple
from xml.etree.ElementTree import Element

import numpy as np

from evokm_node.arrays import Array
from evokm_node.body import mjcf, refit, urdf, urdf_writer
from evokm_node.body.dynamics import GRAVITY, Body, rotation
from evokm_node.body.export.description import ASSUMED, MIRROR, SINGLE_MASSES
from evokm_node.body.export.survey import Survey
from evokm_node.body.inertia import moved, pseudo_inertia
from evokm_node.errors import EvokmError

TOLERANCE = 0.1  # of a torque's spread: a greater misfit, beyond what the noise excuses, is wrong
ATTACHED = 0.98  # the most of a link's inertia, in any direction, that its attachments may have
ARMATURE = (
    "Standard URDF has no place for the rotors' inertia. For the whole mass matrix, write MJCF "
    "with -o FILE.xml, or set the joints' armature to"
)
OTHER_GRAVITY = (
    "Gravity is not 9.81 m/s² along −z of the root link. In the program that loads the file, "
    "set it to"
)


class Written(NamedTuple):
    text: bytes
    joints: list[str]  # from the base outwards
    driven: list[str]  # the joint of each position, in the inputs' order
    gravity: list[float]  # in the root link's frame
    armature: list[float]  # for each joint: the rotor's inertia that is not in the links
    errors: list[float]  # for each output: how far its rigid-body torque is from the model's, rms
    notes: list[str]
    zeros: list[float]  # for each position: its reading where the file's joint is at zero


def new_urdf(survey: Survey, name: str) -> Written:
    _require_body(survey)
    if len(set(survey.names)) < len(survey.names):
        raise EvokmError("a URDF needs another name for each joint, and two positions share one")
    body, target, names = _upright(survey.chain.body), _target(survey), survey.joint_names
    found = refit.refitted(body, survey.model.mechanics.numbers * _level(survey), target)
    poses = body.poses
    poses[:, :3, 3] = 0
    pseudo = moved(pseudo_inertia(found.numbers), poses)
    links = [urdf_writer.link(f"link_{k + 1}", own) for k, own in enumerate(pseudo)]
    written = _written(survey, names, body, found)
    if wrong := _misfit(survey, target, found):
        written.notes.append(
            f"No one body has the model's torques with this torque_scale: {wrong}. "
            "Check the scale's ratios, and tune with it."
        )
    said = ["Learned by evokm.", SINGLE_MASSES, MIRROR, *[ASSUMED] * (survey.torque_scale is None)]
    joints = [*_joints(survey, names, body, target)]
    armature = {names[k]: written.armature[k] for k in body.linkage.own}
    text = urdf_writer.new_file(name, "\n       ".join(said), body, links, joints, (), armature)
    return written._replace(text=text)


def edited_urdf(survey: Survey, path: str, named: str | None) -> Written:
    """`named` are the file's joints, separated by commas, if the inputs' names do not tell."""
    _require_body(survey)
    arm, target = urdf.read_arm(path, named, survey.names, survey.chain.joints), _target(survey)
    poses, given = arm.body.poses, arm.numbers
    body = dataclasses.replace(arm.body, gravity=arm.body.gravity * survey.chain.body.gravity.any())
    zeros = refit.zeros(body, given, target)
    target = target.counted_from(zeros)
    body = refit.mounted(body, given, target) if body.gravity.any() else body
    found = refit.refitted(body, given, target)
    if wrong := _misfit(survey, target, found):
        scale = "" if survey.torque_scale is None else ", and torque_scale"
        raise EvokmError(
            f"{path} does not describe this arm: with the best inertias for its geometry, {wrong}. "
            f"Check its joints' order, zeros and directions{scale}"
        )
    written, changes = _written(survey, arm.joints, body, found), []
    written = written._replace(zeros=(zeros / survey.units).round(3).tolist())
    if zeros.any():
        readings = _named(survey.names, written.zeros, digits=5)
        written.notes.append(f"The file's joints are at zero where the inputs read {readings}.")
    pseudo, names = moved(pseudo_inertia(found.numbers), poses), np.array(arm.joints)
    for name in dict.fromkeys(arm.joints):
        parts = arm.parts[arm.joints.index(name)]
        links, share = _divided(pseudo[names == name].sum(0), parts)
        changes += links
        if share < 1:
            written.notes.append(
                f"The torques leave no room for all that is attached to {parts[0].name}, so that "
                f"has {share:.1%} of the original's masses."
            )
    changes += [own for own in _joints(survey, arm.joints, body, target) if len(own)]
    return written._replace(text=urdf_writer.edited(Path(path).read_bytes(), changes))


def as_mjcf(survey: Survey, written: Written) -> Written:
    """A motor's control is in its output's unit. A servo's is its goal, in radians or metres."""
    actuators, is_servo = {}, bool(survey.model.pipeline.goal_hold)
    for k, newtons in zip(survey.model.mechanics.joints, survey.newtons.tolist(), strict=True):
        gain = abs(newtons / survey.units[k]) if is_servo else newtons
        actuators[written.driven[k]] = mjcf.Actuator(gain, is_servo)
    armature = dict(zip(written.joints, written.armature, strict=True))
    text = mjcf.from_urdf(written.text, actuators, armature, written.gravity)
    notes = [own for own in written.notes if not own.startswith((ARMATURE, OTHER_GRAVITY))]
    return written._replace(text=text, notes=notes)


def _require_body(survey: Survey) -> None:
    if survey.missing:
        raise EvokmError(f"this model gives no URDF. {survey.missing}")


def _level(survey: Survey) -> float:
    """Kilograms in one unit of the model's masses."""
    return float(np.exp(np.log(survey.newtons * survey.model.mechanics.factors).mean()))


def _target(survey: Survey) -> refit.Target:
    mechanics, state = survey.model.mechanics, survey.state
    torques = survey.chain.body.torques(mechanics.numbers, state)[mechanics.joints]
    torques *= (survey.newtons * mechanics.factors)[:, None]
    torques += survey.rotors[:, None] * state[2, mechanics.joints]
    least = (1e-3 * survey.model.outputs.scale * survey.newtons) ** 2
    variance = survey.variance(state) + np.maximum(survey.noise, least)[:, None]
    masses = np.array(survey.chain.masses)[survey.chain.body.linkage.own] * _level(survey)
    return refit.Target(state, mechanics.joints, torques, variance, survey.rotors, masses)


def _misfit(survey: Survey, target: refit.Target, found: refit.FittedLinks) -> str | None:
    """The worst joint's, if it is more than the model's own doubt and a tolerance."""
    weights = 1 / target.variance
    squared = (found.residuals**2 * weights).sum(1) / weights.sum(1)
    allowed = 1 / weights.mean(1) + TOLERANCE**2 * target.torques.var(1)
    worst = int(np.argmax(squared / allowed))
    if squared[worst] <= allowed[worst]:
        return None
    share = np.sqrt(squared[worst] / (target.torques[worst].var() + survey.noise[worst]))
    return f"{survey.model.outputs.names[worst]} is off by {share:.0%} of its spread"


def _upright(body: Body) -> Body:
    """Turned so that gravity is along −z."""
    size = np.linalg.norm(body.gravity)
    across = np.cross(body.gravity, [0, 0, -1])
    angle = np.arctan2(np.linalg.norm(across), -body.gravity[2]) if size else 0.0
    turn = rotation(angle * (across / np.linalg.norm(across) if across.any() else np.eye(3)[0]))
    turned = turn @ body.frames, body.points @ turn.T, turn @ body.gravity
    return Body(*turned, body.slides, body.linkage)


def _divided(pseudo: Array, parts: Sequence[urdf.UrdfLink]) -> tuple[list[Element], float]:
    """The links that change, so that these parts together have this pseudo-inertia.

    The joint's child takes what its attachments leave. They keep their own inertias, or the
    greatest share of them that leaves it a real one, which is returned too.
    """
    attached = [part for part in parts[1:] if part.pseudo[3, 3] > 0]
    rest = sum((part.pseudo for part in attached), np.zeros((4, 4)))
    share = ATTACHED / max(ATTACHED, np.linalg.eigvals(np.linalg.solve(pseudo, rest)).real.max())
    changed = [(parts[0], pseudo - share * rest)]
    changed += [(part, share * part.pseudo) for part in attached if share < 1]
    links = [urdf_writer.link(p.name, moved(own, np.linalg.inv(p.pose))) for p, own in changed]
    return links, float(share)


def _joints(
    survey: Survey, names: Sequence[str], body: Body, target: refit.Target
) -> Iterator[Element]:
    """A URDF's dry friction is one number, so it has that of the mean load too."""
    known = {}
    for output, k in enumerate(target.joints):
        if own := survey.friction(output):
            load = own.load.value * np.abs(target.torques[output]).mean() if own.load else 0.0
            known[body.linkage.own[k]] = own.dry.value + load, own.viscous.value
    return (urdf_writer.joint(name, known.get(k)) for k, name in enumerate(names))


def _written(survey: Survey, names: list[str], body: Body, found: refit.FittedLinks) -> Written:
    armature, notes = np.zeros(len(names)), [ASSUMED] * (survey.torque_scale is None)
    if len(survey.roles) == 3:
        armature[np.take(body.linkage.own, survey.model.mechanics.joints)] = found.rotors.round(9)
        notes.append(f"{ARMATURE} {_named(names, armature.tolist())}.")
    if not np.allclose(body.gravity, [0, 0, -GRAVITY], atol=0.01):
        notes.append(f"{OTHER_GRAVITY} {_named('xyz', body.gravity.round(3).tolist())}.")
    errors, driven = np.sqrt((found.residuals**2).mean(1)), [names[k] for k in body.linkage.own]
    gravity, rotors, sizes = (own.tolist() for own in (body.gravity, armature, errors))
    return Written(b"", names, driven, gravity, rotors, sizes, notes, [0.0] * len(driven))


def _named(names: Sequence[str], values: Sequence[float], digits: int = 3) -> str:
    pairs = zip(names, values, strict=True)
    return ", ".join(f"{name} = {value + 0.0:.{digits}g}" for name, value in pairs)
