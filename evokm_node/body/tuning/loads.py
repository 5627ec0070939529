"""Evolves a body's geometry on with a load in its hand. A light wrist hides it until then."""

from __future__ import annotations

import dataclasses

import numpy as np

from evokm_node.arrays import Array, spaced
from evokm_node.body.export.survey import Survey
from evokm_node.body.motion import Motion
from evokm_node.body.tuning.body_fit import body_priors, fit_body
from evokm_node.body.tuning.extrapolation import cautious
from evokm_node.body.tuning.geometry import individual_of, search_for
from evokm_node.body.tuning.structures import ArmRows
from evokm_node.machines.model import Model
from evokm_node.tuning.fitness.problem import Problem
from evokm_node.tuning.running.budget import Effort
from evokm_node.tuning.tuner import assemble

ROWS = 400  # of each state, that the search draws on

Pair = tuple[Array, Array]  # inputs and outputs, in the user's units


def reshaped(model: Model, unloaded: Pair, loaded: Pair, effort: Effort) -> Model:
    """The model of the unloaded arm, with the geometry that explains both states."""
    inputs, outputs, survey = model.inputs, model.outputs, Survey.of(model)
    roles, units, linkage = survey.roles, survey.units, survey.chain.body.linkage
    rates = np.resize(survey.chain.factors, roles.shape)
    wraps = np.array([bool(inputs.channels[i].period) for i in roles[0]])
    motion = Motion(roles, rates, units, [()] * len(units), units, wraps, linkage)
    scale, joints = effort.tuning.newton_metres(len(model.heads)), model.mechanics.joints.tolist()

    def arm(x: Array, y: Array) -> ArmRows:
        return ArmRows(inputs, outputs, motion, scale, x, outputs.encode(y), tuple(joints))

    few = [[own[spaced(len(own), ROWS)] for own in pair] for pair in (unloaded, loaded)]
    both = arm(*map(np.vstack, zip(*few, strict=True))).rows
    both = dataclasses.replace(both, loaded=np.arange(len(both.x)) >= len(few[0][0]))
    found = search_for(effort, both, True, ()).loaded(individual_of(survey.chain))
    alone = arm(*unloaded)
    body = alone.rows.identified(
        dataclasses.replace(found, shaped=True, crooked=False, scaled=False)
    )
    recipes = [alone.body_recipe(body, output, gaussian=False) for output in range(len(joints))]
    z = inputs.encode(alone.x)
    problems = [
        Problem(z, alone.y[:, c], c, c, outputs.is_class[c], effort.tuning, inputs.columns)
        for c in (head.columns for head in model.heads)
    ]
    priors = body_priors(problems, [(own.kernel, own.C) for own in recipes], outputs)
    assert priors is not None
    new = assemble(inputs, outputs, z, fit_body(problems, priors), alone.y)
    new = dataclasses.replace(new, pipeline=model.pipeline, torque_scale=model.torque_scale)
    return cautious(new, z, alone.y, model.doubt or 1.0)
