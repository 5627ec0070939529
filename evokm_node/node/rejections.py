"""How the learner hears of rejected rows, both as they come and when the journal is replayed."""

from __future__ import annotations

import numpy as np

from evokm_node.arrays import Array
from evokm_node.files.archive import Record
from evokm_node.learning.events import Trouble
from evokm_node.learning.learner import Learner

Bad = dict[Trouble, Array]  # (rows, measured inputs and outputs): the readings with that trouble


def to_record(bad: Bad) -> Record:
    return {trouble.value: [own.shape, np.packbits(own).tobytes()] for trouble, own in bad.items()}


def tell(learner: Learner, record: Record) -> None:
    for name, ((rows, channels), bits) in record.items():
        bad = np.unpackbits(np.frombuffer(bits, np.uint8), count=rows * channels)
        note_rejected(learner, Trouble(name), bad.reshape(rows, channels).astype(bool))


def note_rejected(learner: Learner, trouble: Trouble, bad: Array) -> None:
    layout, places = learner.layout, np.flatnonzero(bad.any(0))
    derived = len(layout.pipeline.sources)  # these lie between inputs and outputs
    channels = (places + derived * (places >= len(layout.measured))).tolist()
    learner.report(trouble, channels, int(bad.any(1).sum()))
    if not bad[-1].any():
        learner.report(trouble, channels, 0)
