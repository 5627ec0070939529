"""A search's challenger inherits what the champion knows, and must then beat it without harm."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from evokm_node.arrays import Array
from evokm_node.learning.retuning.anchors import GOOD, KEEP, Anchors, Heritage
from evokm_node.learning.retuning.comparison import Comparison
from evokm_node.learning.rows import intervals
from evokm_node.machines.model import Model
from evokm_node.tuning.settings import Tuning
from evokm_node.tuning.tuner import Rows


class Contest:
    """`losses` gives a model's on the newest `held` rows, which no trial model has learned."""

    def __init__(
        self,
        champion: Model,
        heritage: Heritage,
        rows: Rows,
        held: int,
        tuning: Tuning,
        losses: Callable[[Model], Array],
        tested: bool,
    ) -> None:
        self._tested = tested
        self._champion, self._tuning, self._losses = champion, tuning, losses
        own, older = (part.aligned_for(champion) for part in (rows, rows.part(slice(-held))))
        self._held = own.part(slice(-held, None))
        self._seconds = float(intervals(rows.t[-held:], np.nan).sum())
        self._on_rows = Anchors.on(champion, older.x, older.y)
        self._around = Anchors.around(champion, older.x)
        self._elsewhere = self._around.beyond(own.x)
        self._inherited = Anchors.inherited(champion, heritage)

    @property
    def knows_more(self) -> bool:
        """Whether the champion knows much that the rows do not show."""
        return bool(self._inherited or self._elsewhere.good.mean() >= GOOD)

    def judge(
        self, trial: Model, final: Model, unaware: Model, errors: tuple[float | None, float | None]
    ) -> tuple[Model, Comparison]:
        """The challenger as it would serve, and how it did.

        `trial` is the challenger and `unaware` the champion, both without the held rows. `errors`
        are those of their kernels on the folds of all rows, each in its own scaling.
        """
        champion, losses = self._champion, self._losses
        if not champion.outputs.like(final.outputs):
            return final, Comparison.of(losses(trial), losses(unaware), self._seconds)
        trial, final = self._heir(trial), self._heir(final)
        # The champion has learned the held rows, which flatters it. Its errors there still count.
        ours, theirs = (
            losses(trial),
            max(losses(self._heir(unaware)), losses(champion), key=np.mean),
        )
        # It is held to the champion's answers, as online learning is. Its kernel may be unable to
        # give those of one that has overfitted, and then it is judged as it is.
        between, closer = errors[1] or 0.0, losses(self._held_back(trial))
        if closer.mean() < (1 + KEEP) * ours.mean():
            final, ours = self._held_back(final), closer
        # Where the champion is sure and wrong, a challenger may differ from it by as much.
        allowed = KEEP + self._overconfidence(unaware, ours, theirs)
        # A young champion may have overfitted its rows. The folds say nothing of a tested one.
        least = 0.0 if self._tested and between >= GOOD else between
        harms = [self._on_rows.harm(final, least) / KEEP, self._elsewhere.harm(final) / allowed]
        if self._inherited:
            harms.append(self._inherited.harm(final) / KEEP)
        between *= float(np.mean((champion.outputs.scale / final.outputs.scale) ** 2))
        if errors[0] and 0 < between < GOOD:
            harms.append((errors[0] / between - 1) / KEEP)
        return final, Comparison.of(ours, theirs, self._seconds, float(np.max(harms)))

    def _held_back(self, model: Model) -> Model:
        return self._on_rows.held(self._around.held(model))

    def _heir(self, model: Model) -> Model:
        for anchors in filter(None, [self._elsewhere, self._inherited]):
            model = anchors.taught_to(model, self._tuning.room(len(model.heads)))
        return self._inherited.held(model) if self._inherited else model

    def _overconfidence(self, champion: Model, ours: Array, theirs: Array) -> float:
        """The challenger's gain on held rows that the champion knows, over that one's variance."""
        scores, variance, novel = champion.assess(champion.inputs.encode(self._held.x))
        if novel.all():
            return 0.0
        size = np.mean(((scores - champion.outputs.encode(self._held.y)) ** 2 / variance)[~novel])
        return float(size * max(0, 1 - ours[~novel].sum() / (theirs[~novel].sum() + 1e-100)))
