"""How the model does on rows before it learns them."""

from __future__ import annotations

from collections import deque
from dataclasses import dataclass
from typing import Any

import numpy as np

from evokm_node.arrays import Array
from evokm_node.body.tool import Tool
from evokm_node.learning.constants import NORMAL
from evokm_node.learning.diagnosis.frames import Frames
from evokm_node.learning.diagnosis.noise import ScoredRows, medians
from evokm_node.learning.events import Errors
from evokm_node.learning.rows import NUMBER, TIME, Layout, stamp
from evokm_node.machines.coding import Coding, difference
from evokm_node.machines.model import Model

RECENT = 200  # rows whose error the status reports


def errors_of(frames: Frames, first: Array) -> Errors:
    """Of the outputs that err plainly, for an error that began with this row."""
    outputs, scored, ratios = frames.model.outputs, frames.scored[frames.erring], frames.sizes
    residuals = scored.residuals * outputs.scale
    peaks = residuals[np.abs(residuals).argmax(0), np.arange(len(ratios))]
    columns = sorted(np.flatnonzero(ratios >= min(NORMAL, ratios.max())), key=lambda c: ratios[c])
    named = {outputs.names[outputs.owner[c]]: c for c in columns}
    order = [name for name in outputs.names if name in named]
    sizes = [{name: float(values[named[name]]) for name in order} for values in (ratios, peaks)]
    force = doubt = None
    if found := _forces(frames.model, frames.layout, scored):
        strongest = np.argsort((found[0] ** 2).sum(1))[len(found[0]) // 2 :]
        force, doubt = (own[strongest].mean(0).tolist() for own in found)
    return Errors(sizes[0], sizes[1], int(first[NUMBER]), stamp(first), force, doubt)


def _forces(model: Model, layout: Layout, scored: ScoredRows) -> tuple[Array, Array] | None:
    """As `Tool.force`, on the tool of a body's first arm."""
    for tool in Tool.all_of(model)[:1]:
        z = model.inputs.encode(layout.x(scored.rows))
        return tool.force(z, scored.residuals, np.sqrt(scored.variance + scored.sticking))
    return None


@dataclass(frozen=True, eq=False)
class Residuals:
    """Of some rows, for `residual:o`."""

    layout: Layout
    model: Model
    scored: ScoredRows
    widths: Array
    contact: Array  # (n,)

    def messages(self) -> list[dict[str, Any]]:
        outputs, scored = self.model.outputs, self.scored
        predicted, slopes = outputs.decode(scored.scores)
        data = difference(outputs.channels, self.layout.y(scored.rows), predicted)
        variance = scored.variance * self.widths + scored.sticking
        z = data / np.sqrt(outputs.by_channel(variance * slopes**2))
        parts = scored.rows[:, TIME].tolist(), data.tolist(), z.tolist(), self.contact.tolist()
        forces = _forces(self.model, self.layout, scored)
        return [
            ({"t": t} if t == t else {})
            | {"data": own, "z": sizes, "contact": contact, "names": outputs.names}
            | ({} if forces is None else {"force": forces[0][row].tolist()})
            for row, (t, own, sizes, contact) in enumerate(zip(*parts, strict=True))
        ]


class PrequentialError:
    def __init__(self, layout: Layout) -> None:
        self._layout = layout
        self._recent: deque[tuple[Coding, Array, Array, Array]] = deque()
        self._length = 0
        self._contacts = deque[tuple[int, int]](maxlen=RECENT // 10)

    def excuse(self, first: int, end: int) -> None:
        """These rows were a contact, which is no error of the model's."""
        self._contacts.append((first, end))

    def add(self, outputs: Coding, scored: ScoredRows, widths: Array | float) -> None:
        sizes = scored.residuals**2 / (scored.variance * widths + scored.sticking)
        self._recent.append((outputs, scored.rows, scored.scores, sizes.mean(1)))
        self._length += len(scored.rows)
        while self._length - len(self._recent[0][1]) >= RECENT:
            self._length -= len(self._recent.popleft()[1])

    def clear(self) -> None:
        self._recent, self._length = deque(), 0

    @property
    def scored(self) -> int:
        """One more than the number of the newest row that was scored; 0 if none was."""
        return int(self._recent[-1][1][-1, NUMBER]) + 1 if self._recent else 0

    def trace(self) -> dict[str, Array]:
        """The recent rows' numbers, predictions and measurements."""
        rows = np.concatenate([self._layout.empty(), *(rows for _, rows, *_ in self._recent)])
        measured = self._layout.y(rows)
        decoded = [coding.decode(scores)[0] for coding, _, scores, _ in self._recent]
        predicted = np.concatenate([measured[:0], *decoded])
        return {"rows": rows[:, NUMBER].astype(int), "predicted": predicted, "measured": measured}

    def errors(self) -> dict[str, Any]:
        """Each output's recent RMS error in its units, and their nMSE. Classes count mistakes."""
        if not self._recent:
            return {"rms_error": None, "nmse": None, "z": None}
        trace, coding = self.trace(), self._recent[-1][0]
        delta = difference(coding.channels, trace["predicted"], trace["measured"])
        classes = [bool(channel.classes) for channel in coding.channels]
        sizes = np.concatenate([own for *_, own in self._recent])
        # A lone false reading is no error of the model's.
        sound = (sizes < NORMAL**4) | (medians(sizes[:, None])[:, 0] > NORMAL**2) | any(classes)
        for first, end in self._contacts:
            sound &= (trace["rows"] < first) | (trace["rows"] >= end)
        if not sound.any():
            return {"rms_error": None, "nmse": None, "z": None}
        squared = (np.where(classes, delta != 0, delta) ** 2)[sound].mean(0)
        turns = np.array([(c.period or 2 * np.pi) / (2 * np.pi) for c in coding.channels])
        variance = np.where(classes, 1.0, coding.by_channel(coding.scale**2) * turns**2)
        return {
            "rms_error": dict(zip(coding.names, np.sqrt(squared).tolist(), strict=True)),
            "nmse": float((squared / variance).mean()),
            "z": float(np.sqrt(sizes[sound].mean())),
        }
