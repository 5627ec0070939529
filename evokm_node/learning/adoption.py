"""A model from elsewhere: whether it belongs to a mapping, and the rows that it brings."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence

import numpy as np

from evokm_node.arrays import Array
from evokm_node.errors import EvokmError
from evokm_node.learning.archive import INHERITED, Blocks
from evokm_node.learning.changes import Change
from evokm_node.learning.constants import NORMAL, USUAL_INTERVAL
from evokm_node.learning.diagnosis.noise import TESTED, ScoredRows
from evokm_node.learning.knowledge import Knowledge
from evokm_node.learning.retuning.schedule import Schedule
from evokm_node.learning.rows import Layout
from evokm_node.machines.coding import Channel, Coding, Label, numbered
from evokm_node.machines.model import Model
from evokm_node.tuning.preparation import index_labels
from evokm_node.tuning.tuner import SAMPLE

OLD_SAMPLE = 400  # the most rows in a file of format 3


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


def inherit(knowledge: Knowledge, schedule: Schedule, model: Model) -> float:
    """The model's rows join the archive, unless they are no news. Returns their seconds.

    If the mapping's own rows contradict the model, the robot is taken to have changed since those.
    """
    layout, old, rows = knowledge.archive.layout, knowledge.model, rows_of(model)

    def error(judge: Model, rows: Array) -> float:
        rows = rows[judge.outputs.known(layout.y(rows))][-SAMPLE:]
        return float((ScoredRows.by(judge, layout, rows).z ** 2).mean()) if len(rows) else 0.0

    if changed := bool(old and error(model, knowledge.rows().measured) > NORMAL**2):
        step = Change(times=(knowledge.clock + 1e-6,) * 2, shares=(0.0, 1.0))
        knowledge.edit(knowledge.current, changes=knowledge.add(step))
    if (
        changed
        or not old
        or old.answer(layout.x(rows)).novel.mean() > 0.1
        or error(old, rows) > NORMAL
    ):
        clock = knowledge.clock + USUAL_INTERVAL * np.arange(1, len(rows) + 1)
        knowledge.archive.add(
            knowledge.current.number, Blocks(rows, clock, np.zeros(len(rows), int))
        )
        knowledge.entered += clock[-1] - knowledge.clock
        knowledge.clock, schedule.rows = clock[-1], schedule.rows + len(rows)
    schedule.last_search = schedule.rows
    return max(USUAL_INTERVAL * len(rows), TESTED)


def rows_of(model: Model, most: int = SAMPLE) -> Array:
    """Those that it carries. Older files have few or none, so more are drawn from its posterior."""
    width, rng = len(model.inputs.owner), np.random.default_rng(0)
    sample = (
        np.empty((0, width + len(model.outputs.owner))) if model.sample is None else model.sample
    )
    t = np.full(len(sample), np.nan) if model.stamps is None else model.stamps
    if model.stamps is None and not 0 < len(sample) < OLD_SAMPLE:
        known = np.vstack(
            [sample[:, :width], *(h.machine.basis.centres for h in model.heads), model.box.mean(0)]
        )
        starts = rng.choice(known, 2 * most)
        z = starts + rng.random((len(starts), 1)) ** 2 * (
            rng.uniform(model.box[0], model.box[1], starts.shape) - starts
        )
        scores, leverage = model.weigh(z := model.inputs.encode(model.inputs.decode(z)[0]))
        # As many rows as would give a model its leverage there, and never more than it deserves.
        order = np.argsort(leverage.max(1))[:most]
        features = max(len(head.machine.weights) for head in model.heads)
        order = np.sort(order[: max(1, np.searchsorted(leverage.max(1)[order].cumsum(), features))])
        noise = np.sqrt(model.noise[0] + model.noise[1] * leverage) * rng.standard_normal(
            scores.shape
        )
        sample = np.vstack([sample, np.hstack([z, scores + noise])[order]])
        t = np.full(len(sample), np.nan)
    x, y = model.inputs.decode(sample[:, :width])[0], model.outputs.decode(sample[:, width:])[0]
    return np.column_stack([np.full(len(t), INHERITED), t, x, y])
