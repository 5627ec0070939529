"""Which model serves, and under which number."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence
from typing import Any

import numpy as np

from evokm_node.cholesky import finite
from evokm_node.errors import EvokmError
from evokm_node.learning import events
from evokm_node.learning.contexts import VERSIONS, Bank
from evokm_node.learning.readings.samples import SampleFilter
from evokm_node.learning.tally import Tally
from evokm_node.machines.model import Model


class Versions:
    """With `fixed`, the configuration pins the model."""

    def __init__(self, bank: Bank, tally: Tally, samples: SampleFilter, fixed: bool) -> None:
        self._bank, self._tally, self._samples, self._fixed = bank, tally, samples, fixed
        self.serving: Model | None = None
        self.promoted: Model | None = None  # the newest version, before it learned on
        self.served: Model | None = None  # the online model that `serving` was made from
        self.rolled_back_to = 0
        self.promotions: list[events.Promoted] = []  # announced once the model has caught up

    @property
    def pinned(self) -> bool:
        return self.serving is not None and (self._tally.pinned or self._fixed)

    @property
    def coming(self) -> Model | None:
        """The version that is catching up, if one is."""
        return self._dressed(self.promotions[-1].version, 0) if self.promotions else None

    @property
    def apart(self) -> Model | None:
        """The serving model, if that is not its context's."""
        return self.serving if self.pinned or self.promotions else None

    def announce(self, **figures: Any) -> None:
        """The context's model is a new version. It serves once it has learned the rows so far."""
        context, tally = self._bank.current, self._tally
        assert context.online is not None
        tally.last_version, self.rolled_back_to = tally.last_version + 1, 0
        old, new = (
            self.serving.describe() if self.serving else None,
            context.online.model.describe(),
        )
        context.versions = [*context.versions[1 - VERSIONS :], tally.last_version]
        figures |= {"version": tally.last_version, "context": context.number}
        self.promotions.append(events.Promoted(old=old, new=new, **figures))
        self.promoted = self._dressed(tally.last_version, 0)
        self.serve()

    def follow(self, rule: events.Rule = events.Rule.RECALLED) -> None:
        """Serve the context's model, if it is another one and no pin forbids that."""
        context = self._bank.current
        if context.online and context.online.model is not self.served and not self.pinned:
            self.announce(job=None, reason=f"context {context.name or context.number}", rule=rule)

    def withdraw(self) -> None:
        self.promotions = []

    def serve(self) -> None:
        context, serving = self._bank.current, self.serving
        if context.online is None:
            return
        # A model with NaN would answer NaN, and a checkpoint of it would never open.
        model = context.online.model
        finite(model.noise * context.noise.widths)
        finite(np.array([h.machine.weights.sum() + h.machine.root.sum() for h in model.heads]))
        if self.promotions and not context.behind:
            self.serving, self.served = self.coming, context.online.model
            for event in self.promotions:
                self._tally.tell(event)
            self.promotions = []
        elif serving and context.online.model is not self.served and not self.apart:
            self.serving = self._dressed(serving.version, serving.revision + 1)
            self.served = context.online.model

    def context_of(self, version: int) -> int | None:
        return next((c.number for c in self._bank.contexts if version in c.versions), None)

    def earlier(self, stored: Sequence[int], wanted: int | None = None) -> list[int]:
        """Which of the stored versions a rollback may serve, the first choice first.

        They are the serving context's own, or else were of no context that it knows of.
        """
        context, blank = self._bank.current, self.serving is None
        if wanted is None:
            origin = self.rolled_back_to or max(context.versions, default=0)
            return [n for n in stored[::-1] if blank or (n in context.versions and n < origin)]
        owner = self._bank.find(self.context_of(wanted) or 0)
        if wanted in stored and (owner not in (None, context) or wanted in self._tally.orphans):
            whose = f"context {owner.name or owner.number}" if owner else "a forgotten context"
            raise EvokmError(f"version {wanted} is of {whose}, and not of the serving one")
        return [wanted] * (wanted in stored)

    def _dressed(self, version: int, revision: int) -> Model:
        context = self._bank.current
        assert context.online is not None
        model, pipeline = context.online.model, self._samples.pipeline
        noise = model.noise * context.noise.widths
        return dataclasses.replace(
            model, noise=noise, version=version, revision=revision, pipeline=pipeline
        )
