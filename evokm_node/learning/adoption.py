"""Checks that a model from elsewhere belongs to a mapping."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence

import numpy as np

from evokm_node.arrays import Array
from evokm_node.errors import EvokmError
from evokm_node.learning.retuning.anchors import INHERITED, KEEP, Anchors, Heritage, heritage_of
from evokm_node.learning.rows import Layout
from evokm_node.machines.coding import Channel, Coding, Label, numbered
from evokm_node.machines.model import Model
from evokm_node.tuning.preparation import index_labels


def conformed(model: Model, layout: Layout, labels: list[list[Label]] | None = None) -> Model:
    """The model under the mapping's channel names and table of labels, or an error."""
    measured = _named(model.inputs.channels[: len(model.measured)], layout.measured, "x", "inputs")
    names = [channel.name for channel in measured]
    theirs, ours = (pipeline.names(names) for pipeline in (model.pipeline, layout.pipeline))
    if theirs != ours:
        raise EvokmError(
            f"the model derives {', '.join(theirs) or 'no inputs'}, but the mapping "
            f"{', '.join(ours) or 'none'}: set its derive, derive_twice, past and direction alike"
        )
    derived = zip(model.inputs.channels[len(names) :], ours, strict=True)
    inputs = measured + [dataclasses.replace(channel, name=name) for channel, name in derived]
    outputs = _named(model.outputs.channels, layout.outputs, "y", "outputs")
    for index, channel in enumerate(outputs):
        if channel.worded:
            classes = tuple(
                map(float, index_labels(channel.labels, labels[index] if labels else []))
            )
            outputs[index] = dataclasses.replace(channel, classes=classes)
    return dataclasses.replace(
        model,
        inputs=Coding(inputs, model.inputs.mean, model.inputs.scale),
        outputs=Coding(outputs, model.outputs.mean, model.outputs.scale),
    )


def _named(
    channels: Sequence[Channel], own: Sequence[Channel], prefix: str, side: str
) -> list[Channel]:
    """Names must agree, in order, unless one side merely numbers its channels."""
    names, plain = [c.name for c in own], [c.name for c in numbered(prefix, len(own))]
    given = [channel.name for channel in channels]
    if len(given) != len(names) or not (given == names or plain in (names, given)):
        raise EvokmError(
            f"the model's {side} are {', '.join(given)}, but the mapping's are {', '.join(names)}"
        )
    for theirs, ours in zip(channels, own, strict=True):
        if theirs.period != ours.period:
            raise EvokmError(f"{ours.name} has period {ours.period}, in the model {theirs.period}")
    return [dataclasses.replace(c, name=n) for c, n in zip(channels, names, strict=True)]


def corners(model: Model) -> Array:
    """(2, channels): the least and the greatest readings that it has learned."""
    x, y = model.inputs.decode(model.box)[0], model.outputs.decode(model.learned_span)[0]
    return np.sort(np.hstack([x, y]), axis=0)


def heritage(model: Model, given: Heritage, x: Array) -> Heritage:
    """What a context was `given` before still counts, unless this model is another robot's."""
    before = Anchors.inherited(model, given)
    return given if before and before.harm(model) <= KEEP / INHERITED else heritage_of(model, x)
