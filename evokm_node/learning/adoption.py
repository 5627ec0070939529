"""Checks that a model from elsewhere belongs to a mapping."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence

from evokm_node.errors import EvokmError
from evokm_node.learning.rows import Layout
from evokm_node.machines.coding import Channel, Coding, Label, numbered
from evokm_node.machines.model import Model
from evokm_node.tuning.preparation import index_labels


def conformed(model: Model, layout: Layout, words: list[list[Label]] | None = None) -> Model:
    """The model under the mapping's channel names and table of labels, or an error."""
    inputs = _named(model.inputs, layout.inputs, "x", "inputs")
    outputs = _named(model.outputs, layout.outputs, "y", "outputs")
    for index, channel in enumerate(outputs):
        if channel.worded:
            classes = tuple(map(float, index_labels(channel.labels, words[index] if words else [])))
            outputs[index] = dataclasses.replace(channel, classes=classes)
    return dataclasses.replace(
        model,
        inputs=Coding(inputs, model.inputs.mean, model.inputs.scale),
        outputs=Coding(outputs, model.outputs.mean, model.outputs.scale),
    )


def _named(coding: Coding, own: Sequence[Channel], prefix: str, side: str) -> list[Channel]:
    """Names must agree, in order, unless one side merely numbers its channels."""
    names, plain = [c.name for c in own], [c.name for c in numbered(prefix, len(own))]
    if len(coding.names) != len(names) or not (
        coding.names == names or plain in (names, coding.names)
    ):
        raise EvokmError(
            f"the model's {side} are {', '.join(coding.names)}, "
            f"but the mapping's are {', '.join(names)}"
        )
    for theirs, ours in zip(coding.channels, own, strict=True):
        if theirs.period != ours.period:
            raise EvokmError(f"{ours.name} has period {ours.period}, in the model {theirs.period}")
    return [dataclasses.replace(c, name=n) for c, n in zip(coding.channels, names, strict=True)]
