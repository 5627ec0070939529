"""Whether a model's efforts, in the unit that the configuration states, suit the URDF's masses."""

from __future__ import annotations

import dataclasses

import numpy as np
from numpy.linalg import norm

from evokm_node.arrays import Array, spaced
from evokm_node.body.urdf import UrdfArm
from evokm_node.errors import EvokmError
from evokm_node.machines.model import Model
from evokm_node.node.config import MappingConfig
from evokm_node.ros.frames import body_of, same_shape
from evokm_node.ros.motions import model_channels

POSES = 50
# The ratios that pass. A URDF lacks the tool and the payload, which may make the torques four times
# as large. An ampere is some 12 N·m.
LEAST, MOST = 0.25, 6.0
SLIGHT = 0.1  # of a joint's own inertial torque: a weaker coupling is lost in the model's error


def check_unit(config: MappingConfig, model: Model, arm: UrdfArm) -> None:
    assert config.ros is not None
    for kind, ratio in torque_ratios(config, model, arm).items():
        if not LEAST < ratio < MOST:
            raise EvokmError(
                f"with effort_unit {config.ros.effort_unit}, the model's {kind} torques are "
                f"{ratio:.2g} times those of the URDF's masses. Check effort_unit, torque_scale, "
                "robot_compensates_gravity and those masses"
            )


def torque_ratios(config: MappingConfig, model: Model, arm: UrdfArm) -> dict[str, float]:
    """The model's over the URDF's, in poses that it has learned, as far as the URDF implies any.

    Holding torques keep the arm still. A driver may leave them out in whole or in part, so they
    count only if they are commanded. Coupling torques are what one joint's motion causes in the
    others, so they have neither the friction nor the rotors that a URDF lacks.
    """
    assert config.ros is not None
    inputs, outputs = model_channels(config)
    joints = [name for order, name in inputs if order == 0]
    named = {*outputs, *(name for _, name in inputs)}
    if len(joints) != arm.body.linkage.positions or named != {*joints}:
        raise EvokmError("the mapping's joints are not those of the URDF's arm")
    places = [(order, joints.index(name)) for order, name in inputs]
    rates, driven = [place for place in places if place[0]], [*map(joints.index, outputs)]
    q = _learned_rows(model)[:, [order == 0 for order, _ in inputs]]
    probes = np.zeros((3, len(joints), 1 + len(rates), len(q)))  # at rest, then each rate at 1
    probes[0] = q.T[:, None]
    for probe, place in enumerate(rates, 1):
        probes[place][probe] = 1
    state, shape = probes.reshape(3, len(joints), -1), (len(driven), -1, len(q))
    y = model.predict(np.column_stack([state[place] for place in places]))
    ours = (y * config.tuning.newton_metres(len(driven))).T.reshape(shape)

    body, found = arm.body, body_of(model.describe()[0]["kernel"])
    if found and same_shape(found, body) and found.gravity.any():  # it may hang on a wall
        body = dataclasses.replace(body, gravity=found.gravity)
    theirs = body.torques(arm.numbers, state)[driven].reshape(shape)
    moved, expected = (own[:, 1:] - own[:, :1] for own in (ours, theirs))
    others, ratios = np.not_equal.outer(driven, [joint for _, joint in rates]), {}
    least = SLIGHT * norm(expected[~others]) + 1e-9
    if not config.ros.robot_compensates_gravity and norm(theirs[:, 0]) > least:
        ratios["holding"] = float(norm(ours[:, 0]) / norm(theirs[:, 0]))
    if model.shared and norm(expected[others]) > least:  # only a body tells them from the rest
        ratios["coupling"] = float(norm(moved[others]) / norm(expected[others]))
    return ratios


def _learned_rows(model: Model) -> Array:
    """Inputs. An old model file has only their range."""
    low, high = model.box
    z = np.linspace(low, high, POSES) if model.sample is None else model.sample[:, : len(low)]
    return model.inputs.decode(z[spaced(len(z), POSES)])[0]
