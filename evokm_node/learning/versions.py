"""Which model serves, and under which number."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence
from typing import Any

import numpy as np

from evokm_node.cholesky import finite
from evokm_node.errors import EvokmError
from evokm_node.learning import events
from evokm_node.learning.counters import Counters
from evokm_node.learning.knowledge import Knowledge
from evokm_node.machines.model import Model

VERSIONS = 5  # of each context, that are kept for a rollback


@dataclasses.dataclass
class Versions:
    knowledge: Knowledge
    counters: Counters
    fixed: bool  # the configuration pins the model
    serving: Model | None = None
    promoted: Model | None = None  # the newest version, before it learned on
    rolled_back_to: int = 0  # the version that the serving one is a copy of

    @property
    def pinned(self) -> bool:
        return self.serving is not None and (self.counters.pinned or self.fixed)

    @property
    def stale(self) -> bool:
        """Whether the serving model is another than the one that the mapping knows."""
        model = self.knowledge.model
        return bool(model and not (self.serving and self.serving.heads is model.heads))

    def promote(self, **figures: Any) -> None:
        """The mapping's model serves as a new version."""
        counters, context, old = self.counters, self.knowledge.current, self.serving
        version = counters.last_version = counters.last_version + 1
        self.knowledge.edit(context, versions=(*context.versions[1 - VERSIONS :], version))
        self.serving = self.promoted = new = self._numbered(version, 0)
        figures |= {"version": version, "context": context.number, "new": new.describe()}
        self.rolled_back_to = 0
        counters.emit(events.Promoted(old=old.describe() if old else None, **figures))

    def follow(self, rule: events.Rule = events.Rule.RECALLED) -> None:
        """Promotes the model of the serving context, unless a pin forbids that."""
        if self.knowledge.model and not self.pinned:
            context = self.knowledge.current
            self.promote(job=None, reason=f"context {context.name or context.number}", rule=rule)

    def serve(self) -> None:
        """What has been learned since is a new revision."""
        if self.serving and self.stale and not self.pinned:
            self.serving = self._numbered(self.serving.version, self.serving.revision + 1)

    def orphan(self, versions: Sequence[int]) -> None:
        self.counters.orphans = sorted({*self.counters.orphans, *versions})[-VERSIONS:]

    def context_of(self, version: int) -> int | None:
        return next((c.number for c in self.knowledge.contexts if version in c.versions), None)

    def earlier(self, stored: Sequence[int], wanted: int | None = None) -> list[int]:
        """Which of the stored versions a rollback may serve, the first choice first.

        They are the serving context's own, or else were of no context that it knows of.
        """
        context, blank = self.knowledge.current, self.serving is None
        if wanted is None:
            origin = self.rolled_back_to or max(context.versions, default=0)
            return [n for n in stored[::-1] if blank or (n in context.versions and n < origin)]
        owner = self.knowledge.find(self.context_of(wanted) or 0)
        if wanted in stored and (owner not in (None, context) or wanted in self.counters.orphans):
            whose = f"context {owner.name or owner.number}" if owner else "a forgotten context"
            raise EvokmError(f"version {wanted} is of {whose}, and not of the serving one")
        return [wanted] * (wanted in stored)

    def _numbered(self, version: int, revision: int) -> Model:
        model = self.knowledge.model
        assert model is not None
        # A model with NaN would answer NaN, and a checkpoint of it would never open.
        noise = finite(model.noise * self.knowledge.noise.widths)
        finite(np.array([h.machine.weights.sum() + h.machine.root.sum() for h in model.heads]))
        return dataclasses.replace(model, noise=noise, version=version, revision=revision)
