"""Holds a mapping's answers and events against the simulator's truth (docs/campaign.md).

An error here is the nMSE that a user would measure, so it includes the sensors' noise.
"""

from __future__ import annotations

import dataclasses
import itertools
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from evokm_node import Model
from lives.bodies import Array, Shape
from lives.life import CHANGES, CONTACTS, READINGS, Life, Mishap
from lives.run import Transcript

INVARIANTS = ("kept", "clean", "honest", "alert", "quick")
LEARNED = 0.05  # the most error in a region that counts as learned
PLAIN = 8.0  # times the noise: a mishap of this size must be reported
SOON = {"drift": 5.0, "contact": 1.0, "fault": 2.0}  # seconds within which it must
HIDING = ("pause", *READINGS, *CONTACTS)  # while one lasts, no other mishap need be reported
GRACE = 5.0  # seconds after a change or a mishap, before the model is judged again

Breach = tuple[float, str]  # when, and what


@dataclass(frozen=True)
class Region:
    """Where the robot has worked, and the serving model's error there at each look from then on."""

    name: str
    times: Array
    errors: Array
    bars: Array  # what each error must stay below


@dataclass(frozen=True)
class Verdict:
    seed: int
    kind: str
    breaches: dict[str, Breach]  # the first of each invariant that failed
    error: float  # of the answers in the life's last third, over the noise's

    def holds(self, invariant: str) -> bool:
        return invariant not in self.breaches


class Judge:
    def __init__(self, life: Life, seen: Transcript) -> None:
        self._life, self._seen, self._sensors = life, seen, life.sensors
        self._floor = float(np.mean((life.sensors.noise / life.sensors.spread) ** 2))
        steps = [row for row in range(1, len(life.t)) if life.shapes[row] != life.shapes[row - 1]]
        self._changes = life.t[steps]
        # Without mechanics, an obstacle that outlasts `hold` is an offset of the outputs.
        self._offsets = [
            dataclasses.replace(m, end=life.heard(m.end))
            for m in life.mishaps
            if m.kind == "obstacle" and not life.body.dynamic
        ]
        self._settled = np.array([self._felt(at) + GRACE for at in self._changes])
        self.regions = [*self._regions()]

    def verdict(self) -> Verdict:
        life, seen = self._life, self._seen
        found = {name: min(getattr(self, f"_{name}")(), default=None) for name in INVARIANTS}
        breaches = {name: breach for name, breach in found.items() if breach}
        last = life.during(2 / 3 * life.t[-1], np.inf)
        error = self._error(seen.y[last], life.exact[last]) / self._floor
        return Verdict(life.seed, life.body.kind, breaches, error)

    # The invariants

    def _kept(self) -> Iterator[Breach]:
        for region in self.regions:
            for look in np.flatnonzero(region.errors > region.bars)[:1]:
                factor = 2 * region.errors[look] / region.bars[look]
                yield region.times[look], f"the error in {region.name} grew {factor:.3g}-fold"

    def _clean(self) -> Iterator[Breach]:
        life = self._life
        for index, mishap in enumerate(life.mishaps):
            rows = np.flatnonzero(self._seen.learned & (life.spoilt == index))
            if rows.size and (mishap.kind != "obstacle" or life.body.dynamic):
                yield life.t[rows[0]], f"{len(rows)} rows of {mishap} were learned"
            if mishap.kind in (*CHANGES, "outliers", "rollback"):
                continue
            for region in self.regions:
                before, after = np.searchsorted(region.times, [mishap.start, mishap.end + GRACE])
                if before > 0 and after < len(region.times):
                    # A new bar shows that a rollback has asked for another model meanwhile.
                    worse = region.errors[after] > max(
                        2 * region.errors[before - 1], region.bars[after]
                    )
                    if worse:
                        yield region.times[after], f"{mishap} doubled the error in {region.name}"
        for at, version in self._seen.rollbacks:
            [born] = [e["at"] for e in self._events("promoted") if e["version"] == version]
            if self._shape(born) != self._shape(at) and not self._shape(at).wear:
                yield at, f"a rollback served version {version}, which is of another robot"

    def _honest(self) -> Iterator[Breach]:
        life, seen = self._life, self._seen
        fair = seen.trusted.copy()
        for mishap in life.mishaps:  # nothing can know of a change before its rows have come
            for at in (mishap.start, mishap.end) if mishap.kind in CHANGES else ():
                fair[life.during(at, at + 1)] = False
        for mishap in self._offsets:
            fair[life.during(mishap.start, mishap.end + 1)] = False
        z = (life.sound[:, life.inputs :] - seen.y) / seen.std
        if fair.sum() < 10 * self._sensors.rate:
            yield life.t[-1], "it was hardly ever healthy"
        elif not (inside := np.mean(np.abs(z[fair]) < 1.96)) >= 0.85 or z[fair].std() < 0.25:
            yield life.t[-1], f"{inside:.1%} lay within 1.96 std, at {z[fair].std():.2g} std rms"
        for start in np.arange(0, life.t[-1], 2.0):
            own = life.during(start, start + 2)
            if fair[own].mean() > 0.5 and (size := np.sqrt(np.mean(z[own][fair[own]] ** 2))) > 3:
                yield start, f"it was healthy with errors of {size:.3g} std"

    def _alert(self) -> Iterator[Breach]:
        for mishap, kind, at in self._due():
            if mishap.size >= PLAIN and len(told := self._told(mishap, kind, at)) != 1:
                yield at, f"{mishap} gave {len(told)} {kind} events"
        for event in self._events(*SOON):
            if not self._caused(event):
                yield event["at"], f"a false {event['event']}"

    def _quick(self) -> Iterator[Breach]:
        life, seen = self._life, self._seen
        for mishap in life.mishaps:
            at, old = self._felt(mishap.start), [m for t, m in seen.models if t < mishap.start]
            own = life.during(at + GRACE, at + 2 * GRACE)
            if (
                mishap.kind in ("tool", "named tool", "slip")
                and old
                and self._learning(at, at + 10)
                and at + GRACE < life.t[-1]
                and self._shape(at + 2 * GRACE) == self._shape(mishap.start)
            ):
                states = life.states[own]
                without = self._model_error(
                    old[-1], states, life.truth(states, self._shape(mishap.start - 0.1))
                )
                if (factor := self._error(seen.y[own], life.exact[own]) / without) > 4:
                    yield at, f"{GRACE:g} s after {mishap} the error was {factor:.3g}-fold"

    # Regions

    def _regions(self) -> Iterator[Region]:
        """Each stretch of one kind of work by one robot, and the workspace once it is covered."""
        life, rng, free = self._life, np.random.default_rng(0), dict[Shape, float]()
        if life.imported:
            yield from self._region("the workspace", life.workspace, Shape(), 0.0)
        for stint in life.path.stints:
            cuts = self._changes[(self._changes > stint.start) & (self._changes < stint.end)]
            for start, end in itertools.pairwise([stint.start, *cuts, stint.end]):
                if end - start < 10 or stint.kind == "rest" or not self._learning(start, end):
                    continue
                shape, states = self._shape(end - 0.1), life.path(rng.uniform(start, end, 200))
                yield from self._region(f"the {stint.kind} of {start:.0f} s", states, shape, end)
                free[shape] = free.get(shape, 0) + (end - start) * (stint.kind == "free")
                if stint.kind == "free" and free[shape] >= 40:
                    yield from self._region("the workspace", life.workspace, shape, end)

    def _region(self, name: str, states: Array, shape: Shape, since: float) -> Iterator[Region]:
        """The bar is twice the error as it was when the region was learned or last rolled back."""
        looks = [
            (at, model)
            for at, model in self._seen.models
            if at >= since - 2
            and self._shape(at - 0.01) == shape
            and not any(m.start < at < m.end + GRACE for m in self._offsets)
            and not ((at < self._settled) & (self._changes < at - 0.01)).any()
        ]
        truth, times = self._life.truth(states, shape), np.array([at for at, _ in looks])
        errors = np.array([self._model_error(model, states, truth) for _, model in looks])
        if len(looks) > 1 and times[0] <= since and errors[0] < LEARNED:
            firsts = np.searchsorted(times, [-1, *(at for at, _ in self._seen.rollbacks)], "right")
            first = firsts[np.searchsorted(firsts, np.arange(len(times)), "right") - 1]
            yield Region(name, times, errors, np.where(errors < LEARNED, 2 * errors, np.inf)[first])

    # Events

    def _due(self) -> Iterator[tuple[Mishap, str, float]]:
        """The events that the mishaps call for, and when."""
        for mishap in self._life.mishaps:
            kind = "contact" if mishap.kind in CONTACTS else "fault" * (mishap.kind in READINGS)
            times = {"slip": [mishap.start], "tool": [mishap.start, mishap.end]}
            for at in times.get(mishap.kind, [mishap.start] * bool(kind)):
                others = (m for m in self._life.mishaps if m is not mishap and m.kind in HIDING)
                hidden = any(
                    m.start < at + SOON[kind or "drift"] and at < m.end + 1 for m in others
                )
                felt = at if kind else self._felt(at)
                over = mishap.kind == "tool" and self._felt(mishap.start) >= mishap.end
                if felt + GRACE < self._life.t[-1] and not (hidden or over):
                    yield mishap, kind or "drift", at

    def _told(self, mishap: Mishap, kind: str, at: float) -> list[dict[str, Any]]:
        last = (self._felt(at) if kind == "drift" else at) + SOON[kind]
        if mishap.kind == "frozen":
            last = self._stuck(mishap)
        told = [event for event in self._events(kind) if at <= event["at"] <= last]
        if kind != "fault":
            return told
        inputs = self._life.inputs
        names = {f"x{c + 1}" if c < inputs else f"y{c + 1 - inputs}" for c in mishap.channels}
        return [event for event in told if names & set(event["channels"])][:1]

    def _caused(self, event: dict[str, Any]) -> bool:
        causes = {
            "drift": ("tool", "slip", "wear"),
            "contact": (*CHANGES, *CONTACTS, "frozen"),  # which begin as one
            "fault": (*READINGS, "outliers"),
        }[event["event"]]
        mishaps = [m for m in self._life.mishaps if m.kind in causes]
        return any(
            m.start <= event["at"] <= self._felt(m.end) + 4 * GRACE * (m.kind in CHANGES) + 2
            for m in mishaps + self._offsets * (event["event"] == "drift")
        )

    def _events(self, *kinds: str) -> list[dict[str, Any]]:
        return [event for event in self._seen.events if event["event"] in kinds]

    # The truth

    def _shape(self, at: float) -> Shape:
        return self._life.shapes[max(0, int(np.searchsorted(self._life.t, at, "right")) - 1)]

    def _felt(self, at: float) -> float:
        """When a change can first be known. To an arm at rest, a load is the same as a push."""
        life = self._life
        for stint in life.path.stints:
            if life.body.dynamic and stint.kind == "rest" and stint.start - 1 < at < stint.end:
                at = stint.end
        return life.heard(at)

    def _stuck(self, mishap: Mishap) -> float:
        """By when a frozen reading must be named. It is right until the truth has moved on.

        Without mechanics, a frozen input then looks like a contact, for which `hold` is the policy.
        """
        life = self._life
        wrong = life.t[life.spoilt == life.mishaps.index(mishap)]
        alike = not life.body.dynamic and mishap.channels[0] < life.inputs
        return min(wrong, default=mishap.end) + SOON["drift" if alike else "fault"]

    def _learning(self, start: float, end: float) -> bool:
        """Whether no command or broken sensor kept most of these rows from the model."""
        stops = (m for m in self._life.mishaps if m.kind in ("pin", "pause", *READINGS))
        return sum(max(0, min(end, m.end) - max(start, m.start)) for m in stops) < (end - start) / 4

    def _model_error(self, model: Model, states: Array, truth: Array) -> float:
        return self._error(model.predict(self._sensors.query(states)), truth)

    def _error(self, y: Array, truth: Array) -> float:
        return float(np.mean(((y - truth) / self._sensors.spread) ** 2)) + self._floor
