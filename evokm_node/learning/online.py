"""A promoted model as it learns on, and what it must keep meanwhile."""

from __future__ import annotations

from dataclasses import dataclass, field, replace

import numpy as np

from evokm_node.arrays import Array, spaced
from evokm_node.learning.retuning.anchors import ANCHORS, KEEP, Anchors, Heritage
from evokm_node.learning.rows import NUMBER, Layout
from evokm_node.machines.model import Model
from evokm_node.tuning.fitness.problem import familiar_up_to


@dataclass
class OnlineModel:
    model: Model  # with the variance that it was fitted with
    next_row: int  # the number of the first row that it has yet to learn
    fitted_at: int = 0  # until it has learned the rows before this one, it is a mere prior
    # Those from when it was promoted, and from the last search that it withstood.
    anchors: list[list[Anchors]] = field(default_factory=list)
    _inherited: Anchors | None = None
    _anchored: tuple[Model, int] | None = None  # `model` and `next_row` at the last anchoring

    def __post_init__(self) -> None:
        self.reference = self.model  # as it was when this block began; it scores the block's rows

    @property
    def unfitted(self) -> bool:
        return self.next_row < self.fitted_at

    def learn(self, layout: Layout, rows: Array, most_centres: int) -> bool:
        """Returns whether its anchors held it back."""
        self.next_row = int(rows[-1, NUMBER]) + 1
        inputs, outputs = self.model.inputs, self.model.outputs
        if not len(rows := rows[outputs.known(layout.y(rows))]):
            return False
        z, targets = inputs.encode(layout.x(rows)), outputs.encode(layout.y(rows))
        model = free = self.model.updated(z, targets, most_centres)
        every = [anchors for own in reversed(self.anchors) for anchors in own]
        for anchors in filter(None, [*every, self._inherited]):
            model = anchors.held(model)
        # No pull may have helped. No search could bring back what it inherited, so the rows wait.
        harm = self._inherited.harm if self._inherited and model.shared else None
        if not (harm and (after := harm(model)) > KEEP and after > harm(self.model)):
            self.model = model
        return self.model is not free

    def anchor(self, layout: Layout, rows: Array, heritage: Heritage) -> None:
        """From now on, learning keeps what it knows. `rows` are those of its window."""
        rows, model = rows[rows[:, NUMBER] < self.next_row], self.model
        own = [Anchors.around(model, x := layout.x(rows))]
        own += [Anchors.on(model, x, layout.y(rows))] if len(rows) else []
        # A model that has gone wrong on most of its rows is not held to how it began.
        self.anchors = [*self.anchors[: int(own[-1].good.any())], own]
        self._inherited, self._anchored = Anchors.inherited(model, heritage), (model, self.next_row)

    def disown(self, first: int) -> bool:
        """Goes back to before it learned the row with this number, if it can."""
        if self._anchored and self._anchored[1] <= first < self.next_row:
            self.model, self.next_row = self._anchored
            self.reference = self.model
        return self.next_row <= first

    def remeasure(self, noise: Array, x: Array) -> None:
        """It has withstood a search on these inputs, which has measured its noise anew."""
        leverage = self.model.weigh(self.model.inputs.encode(x[spaced(len(x), ANCHORS)]))[1]
        heads = tuple(
            replace(
                own, familiar=familiar_up_to(leverage[:, own.columns[0]], noise[:, own.columns])
            )
            for own in self.model.heads
        )
        self.reference = self.model = replace(self.model, noise=np.asarray(noise), heads=heads)
