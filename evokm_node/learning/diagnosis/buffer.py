"""The newest rows on their way into the archive: those held back, and some from before them."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from evokm_node.arrays import Array
from evokm_node.learning.archive import Blocks, Label
from evokm_node.learning.changes import Cause
from evokm_node.learning.constants import CORRELATION, EVIDENCE, MIN_ROWS, NORMAL
from evokm_node.learning.diagnosis.frames import Frames
from evokm_node.learning.diagnosis.innovations import Innovations
from evokm_node.learning.diagnosis.noise import ScoredRows, medians
from evokm_node.learning.events import Trouble
from evokm_node.learning.readings.faults import Faults
from evokm_node.learning.rows import NUMBER, VALUES, intervals
from evokm_node.learning.transitions import Transitions
from evokm_node.machines.model import Model

PAST = 20 * MIN_ROWS  # released rows that are kept at least
WITHHELD = Trouble.DRIVES_OFF, Trouble.UNRELATED, Trouble.UNEXPLAINED


class InnovationBuffer:
    def __init__(self, transitions: Transitions, faults: Faults) -> None:
        self._transitions, self._faults = transitions, faults
        self._knowledge, self._layout = transitions.knowledge, transitions.knowledge.archive.layout
        self.past = self.held = Innovations.empty(
            self._layout.empty(), len(self._knowledge.noise.widths)
        )
        self.learned: list[Innovations] = []  # which the noise is yet to follow
        self.renew(np.inf)

    def renew(self, since: float) -> None:
        """The model as it is now scores the next rows. The past is kept from this time on."""
        knowledge, past = self._knowledge, self.past
        if self.learned:
            knowledge.noise = knowledge.noise.updated(Innovations.joined(self.learned))
        self.noise = knowledge.noise.density(self._transitions.learning.tolerance)
        self.model, self.learned = knowledge.model, []
        self.past = past[max(0, min(past.at(min(since, knowledge.clock) - 1), len(past) - PAST)) :]

    def resume(self) -> None:
        """After a restart, the archive's newest rows show how the next ones differ."""
        blocks = self._knowledge.rows()[-PAST:]
        if model := self.model:
            blocks = blocks[blocks.is_measured & model.outputs.known(self._layout.y(blocks.rows))]
        if model and blocks:
            scored, steps = (
                ScoredRows.by(model, self._layout, blocks.rows),
                intervals(blocks.clock, 0),
            )
            self.past = self.following(scored, blocks.clock, steps, steps > 0)
            self.restart()

    def recent(self, count: int = PAST) -> Innovations:
        """The held rows, after so many of the past."""
        return (
            Innovations.joined([self.past[-count:], self.held]) if self.held else self.past[-count:]
        )

    def following(
        self, scored: ScoredRows, clock: Array, steps: Array, moving: Array
    ) -> Innovations:
        return self.recent().following(
            scored, clock, steps, moving, self.noise, self._rival(scored)
        )

    def _rival(self, scored: ScoredRows) -> Array | float:
        """After a change of unknown cause, the model may be too unsure to notice its end.

        So each row also counts by how much likelier it is under the model from before.
        """
        knowledge, noise, ours = self._knowledge, self.noise, self.model
        other = knowledge.earlier or knowledge.contexts[-2:][0]
        causes = {knowledge.changes[n].cause for n in knowledge.current.changes - other.changes}
        if not (
            Cause.UNKNOWN in causes
            and ours
            and other.model
            and other.model.outputs.like(ours.outputs)
        ):
            return -np.inf
        theirs = ScoredRows.by(other.model, self._layout, scored.rows)
        logs = [
            noise.log(((own.z / noise.scale) ** 2).sum(1), len(noise.scale))
            for own in (theirs, scored)
        ]
        wider = np.log(scored.std * ours.outputs.scale / (theirs.std * other.model.outputs.scale))
        gain = logs[0] - logs[1] + wider.sum(1).clip(None, EVIDENCE / 2)
        return np.asarray(np.minimum(gain - 1, EVIDENCE / 2))

    def release(self, until: float = np.inf, label: Label = Label.GOOD, learn: bool = True) -> None:
        """The held rows from before this time enter the archive."""
        if not (count := self.held.at(until)):
            return
        rows, labels = self.held[:count], np.full(count, label)
        if label <= Label.DOUBTFUL and (np.abs(rows.z) > self.noise.limit * self.noise.scale).any():
            labels[self._spikes(count)] = Label.SPIKE
        self.admit(labels, learn)

    def admit(self, labels: Array, learn: bool = True) -> None:
        """The first held rows enter the archive, with these labels."""
        if not (count := len(labels)):
            return
        rows, self.held, good = self.held[:count], self.held[count:], labels == Label.GOOD
        if good.any():
            self.end_troubles()
            sound = rows if good.all() else rows[good]
            self.past = Innovations.joined([self.past, sound])
            self.learned = self.learned + [sound] * learn
        labels[good & ~rows.moving & learn] = Label.AT_REST  # after a change, a rest is news too
        self._knowledge.unfitted += float((rows.z[good] ** 2).max(1).sum()) / NORMAL**2 * learn
        self._transitions.admit(
            Blocks(rows.rows, rows.clock, labels), rows.steps, rows.novel, learn
        )

    @property
    def troubles(self) -> list[Trouble]:
        """Those for which an error's rows are withheld, perhaps since before a restart."""
        return [trouble for trouble in self._faults.lasting if trouble in WITHHELD]

    def end_troubles(self) -> None:
        for trouble in self.troubles:
            self._faults.end(trouble)

    def _spikes(self, count: int) -> Array:
        """Which of the first held rows are outliers. A reading that has jumped there is a fault."""
        assert self.model is not None
        around, places = self.recent(2 * MIN_ROWS), self._layout.places
        own = len(around) - len(self.held) + np.arange(count)
        values = around.rows[:, VALUES][:, places]
        outliers = (around.outliers(self.noise) & ~self.model.outputs.is_class)[own].any(1)
        usual = np.quantile(np.abs(np.diff(values, axis=0, prepend=0)), 0.7, axis=0) + 1e-100
        # A peak that the model expects in part is a real one, and a servo's goal may jump.
        scores = ScoredRows.by(self.model, self._layout, around.rows).scores
        expected = self.model.outputs.decode(scores)[0]
        peaks = np.inf if self._layout.servo else np.abs(expected - medians(expected))
        least = np.tile(2 * NORMAL * usual, (len(values), 1))
        least[:, len(self._layout.measured) :] += NORMAL * peaks
        jumped = (np.abs(values - medians(values)) > least)[own] & outliers[:, None]
        self._faults.blip(places, jumped, around.rows[own, NUMBER])
        return np.asarray(outliers)

    def restart(self) -> None:
        """The errors so far have been explained, and count towards no further alarm."""
        self.past, self.held = (
            replace(own, total=0 * own.total, z=own.z * (own is self.held))
            for own in (self.past, self.held)
        )

    def frames(self, model: Model, edges: list[float], skipped: float, earliest: float) -> Frames:
        """From just before the first edge on, without so many seconds after the second edge."""
        rows = self.recent(len(self.past))
        first = min(rows.at(edges[0] - CORRELATION), rows.at(edges[0]) - 4)
        rows = rows[max(first, rows.at(earliest)) :]
        sound = (rows.clock < edges[1]) | (rows.clock >= edges[1] + skipped)
        sound[:-2] &= ~rows.outliers(self.noise).max(1)[:-2]
        table = np.column_stack([rows.clock, rows.motion, rows.rows])[sound]
        return Frames(model, self._layout, self.noise, table, edges)
