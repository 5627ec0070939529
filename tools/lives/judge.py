"""Holds a mapping's answers and events against the simulator's truth (docs/methods/campaign.md).

An error here is the nMSE that a user would measure, so it includes the sensors' noise. Each check
is written so that NaN fails it.
"""

from __future__ import annotations

import dataclasses
import itertools
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from evokm_node import Model
from lives.bodies import Array, Shape
from lives.life import Life
from lives.mishaps import READINGS, SLOW, SPOILERS, STOPS, SUDDEN, Mishap
from lives.reports import Reports
from lives.run import Transcript, look_interval

INVARIANTS = (
    *("survival", "retention", "no ruin", "no contamination", "calibration", "detection"),
    *("recovery", "accuracy", "healing"),
)
LEARNED = 0.05  # the most error in a region that counts as learned
ACCURATE = 0.01  # the most error at the end of a life
GRACE = 5.0  # seconds after a change or a mishap, before the model is judged again
REGIONS = 8  # the most stretches of work that are followed in one life


class Case(NamedTuple):
    """One occasion on which an invariant is put to the test."""

    at: float
    what: str  # happened, if it does not hold
    holds: bool


@dataclass(frozen=True)
class Region:
    """Where the robot has worked, and the serving model's error there at each look from then on."""

    name: str
    times: Array
    errors: Array
    first: Array  # the error as it was when the region was learned, or last rolled back


@dataclass(frozen=True)
class Verdict:
    seed: int
    kind: str  # of the life
    robot: str
    seconds: float
    tested: frozenset[str]  # the invariants that had a case
    breaches: dict[str, Case]  # the first of each invariant that failed
    silent: float  # the share of the time
    changes: int  # that had to be reported
    misdiagnosed: list[str]
    false: Counter[str]  # events, by kind


class Judge:
    def __init__(self, life: Life, seen: Transcript) -> None:
        self._life, self._seen, self._sensors = life, seen, life.sensors
        self._floor = float(np.mean((life.sensors.noise / life.sensors.spread) ** 2))
        steps = [row for row in range(1, len(life.t)) if life.shapes[row] != life.shapes[row - 1]]
        self._changes, self._reports = life.t[steps], Reports(life, seen)
        # Without mechanics, an obstacle that outlasts `hold` is an offset of the outputs.
        self._offsets = [
            dataclasses.replace(m, end=life.heard(m.end))
            for m in life.mishaps
            if m.kind == "obstacle" and not life.body.dynamic
        ]
        self._looks, self._places = self._settled_looks(), [*self._learned_places()]
        self.regions = [region for place in self._places for region in self._regions(*place)]

    def verdict(self) -> Verdict:
        life, diagnoses = self._life, [wrong for _, wrong in self._reports.diagnoses()]
        cases = {name: [*getattr(self, f"_{name.replace(' ', '_')}")()] for name in INVARIANTS}
        failed = {name: [case for case in own if not case.holds] for name, own in cases.items()}
        return Verdict(
            life.seed,
            life.kind,
            life.body.kind,
            float(life.t[-1]),
            frozenset(name for name, own in cases.items() if own),
            {name: min(own) for name, own in failed.items() if own},
            self._silent_error(),
            len(diagnoses),
            [*filter(None, diagnoses)],
            Counter(event["event"] for event in self._reports.false),
        )

    # The invariants

    def _survival(self) -> Iterator[Case]:
        yield Case(0, "", True)
        yield from (Case(at, what, False) for at, what in self._seen.failures)
        for event in self._seen.events:
            if event["event"] in ("internal_error", "damaged"):
                yield Case(event["at"], event["reason"], False)

    def _retention(self) -> Iterator[Case]:
        for region in self.regions:
            for at, growth in zip(region.times, region.errors / region.first, strict=True):
                yield Case(at, f"the error in {region.name} grew {growth:.3g}-fold", growth <= 2)

    def _no_ruin(self) -> Iterator[Case]:
        for region in self.regions:
            sound, since = region.errors <= 10 * region.first, np.inf
            for at, own in zip(region.times, sound, strict=True):
                since = np.inf if own else min(since, at)
                what = f"the error in {region.name} was ten times worse for over 10 s"
                yield Case(at, what, at - since <= 10)

    def _no_contamination(self) -> Iterator[Case]:
        life = self._life
        for index, mishap in enumerate(life.mishaps):
            offset = mishap.kind == "obstacle" and not life.body.dynamic
            if mishap.kind in SPOILERS and mishap.kind != "nan" and not offset:  # NaN is rejected
                count = np.count_nonzero(self._seen.learned & (life.spoilt == index))
                yield Case(mishap.start, f"{count} rows of {mishap} were kept", not count)
            if mishap.kind not in (*SUDDEN, *SLOW, "outliers", "rollback"):
                yield from self._absorbed(mishap)
        promotions = {e["version"]: e["at"] for e in self._seen.events if e["event"] == "promoted"}
        for at, version in self._seen.rollbacks:
            same = version in promotions and self._build(promotions[version]) == self._build(at)
            yield Case(at, f"a rollback served version {version}, which is of another robot", same)

    def _build(self, at: float) -> list[Mishap]:
        """The sudden changes that hold then. Slow ones stay within a context."""
        row = self._life.t[: max(1, np.searchsorted(self._life.t, at, "right"))][-1]
        return [m for m in self._life.mishaps if m.kind in SUDDEN and m.share(np.array(row))]

    def _absorbed(self, mishap: Mishap) -> Iterator[Case]:
        """Whatever rows it has kept, the model must be no worse where the mishap happened."""
        life, shape = self._life, self._life.shape(mishap.start)
        looks, over = self._looks.get(shape, []), life.heard(mishap.end) + GRACE
        before = [look for look in looks if look[0] <= mishap.start][-1:]
        after = [look for look in looks if look[0] >= over][:1]
        states = life.path(np.linspace(mishap.start, mishap.end + 1, 100))
        for (began, old), (at, new) in zip(before, after, strict=False):
            asked = any(began <= own < at for own, _ in self._seen.rollbacks)
            first, last = self._errors([old, new], states, shape)
            if first < LEARNED and not asked:
                what = f"{mishap} made the error there {last / first:.3g}-fold"
                yield Case(at, what, last <= 2 * first)

    def _calibration(self) -> Iterator[Case]:
        life, seen, end = self._life, self._seen, self._life.t[-1]
        fair = seen.trusted.copy()
        for mishap in life.mishaps:  # nothing can know of a change before its rows have come
            for at in (mishap.start, mishap.end) if mishap.kind in SUDDEN else ():
                fair[life.during(at, at + 1)] = False
        for mishap in self._offsets:
            fair[life.during(mishap.start, mishap.end + 1)] = False
        z = (life.sound[:, life.inputs :] - seen.y) / seen.std
        yield Case(end, "it was hardly ever healthy", fair.sum() >= 10 * self._sensors.rate)
        if fair.any():
            inside, size = np.mean(np.abs(z[fair]) < 1.96), z[fair].std()
            what = f"{inside:.1%} lay within 1.96 std, at {size:.2g} std rms"
            yield Case(end, what, inside >= 0.85 and size >= 0.25)
        for start in np.arange(0, end, 2.0):
            if fair[own := life.during(start, start + 2)].mean() > 0.5:
                size = np.sqrt(np.mean(z[own][fair[own]] ** 2))
                yield Case(start, f"it was healthy with errors of {size:.3g} std", size <= 3)

    def _detection(self) -> Iterator[Case]:
        yield Case(0, "", True)
        for own in self._reports.due:
            yield Case(own.at, f"{own.mishap} gave no {own.kind} in time", own.met)
        for event in self._reports.false:
            yield Case(event["at"], f"a false {event['event']}", False)

    def _recovery(self) -> Iterator[Case]:
        life, seen = self._life, self._seen
        for mishap in (m for m in life.mishaps if m.kind in SUDDEN):
            for change in [mishap.start, mishap.end][: 1 + ("tool" in mishap.kind)]:
                at, old = life.felt(change), [model for t, model in seen.models if t < change]
                own = life.during(at + GRACE, at + 2 * GRACE)
                again = (self._changes > change + 1) & (self._changes < at + 2 * GRACE)
                held = any(m.start < at + 2 * GRACE and at < m.end + GRACE for m in self._offsets)
                if old and self._learning(at, at + 2 * GRACE) and not (again.any() or held):
                    [without] = self._errors(old[-1:], life.states[own], life.shape(change - 1e-6))
                    factor = self._error(seen.y[own], life.exact[own]) / min(without, LEARNED)
                    what = f"{GRACE:g} s after {mishap} the error was {factor:.3g}-fold"
                    yield Case(at, what, factor <= 4)

    def _accuracy(self) -> Iterator[Case]:
        life = self._life
        last = life.during(life.t[-1] - 15, np.inf)
        error = self._error(self._seen.y[last], life.exact[last])
        yield Case(life.t[-1], f"its last answers had an nMSE of {error:.3g}", error <= ACCURATE)

    def _healing(self) -> Iterator[Case]:
        life, seen = self._life, self._seen
        models = [seen.models[-1][1] if seen.models else None, seen.twin]
        places = {name: states for name, states, *_ in self._places}
        last = life.path.stints[-1]
        places["its last work"] = life.path(np.linspace(last.start, last.end, 200))
        for name, states in places.items() if seen.twin else ():
            ours, theirs = self._errors(models, states, life.shapes[-1])
            if theirs < LEARNED:
                what = f"the error in {name} ended at {ours / theirs:.3g} times its twin's"
                yield Case(life.t[-1], what, ours <= 1.5 * theirs)

    def _silent_error(self) -> float:
        life, seen = self._life, self._seen
        near = (np.abs(seen.y - life.exact) <= 5 * seen.std).all(1)
        return float(np.mean(seen.trusted & ~near))

    # Regions

    def _learned_places(self) -> Iterator[tuple[str, Array, float]]:
        """Each stretch of one kind of work by one robot, and the workspace once it is covered.

        Each comes with its name, its states and the time of its end.
        """
        life, rng, free = self._life, np.random.default_rng(0), Counter[Shape]()
        if life.start == "a model":
            yield "the workspace", life.workspace, 0.0
        stints = [own for own in life.path.stints if own.kind not in ("rest", *STOPS)]
        for stint in stints[:: 1 + len(stints) // (REGIONS + 1)]:
            cuts = self._changes[(self._changes > stint.start) & (self._changes < stint.end)]
            for start, end in itertools.pairwise([stint.start, *cuts, stint.end]):
                if end - start < 10 or not self._learning(start, end):
                    continue
                shape, states = life.shape(end - 1e-6), life.path(rng.uniform(start, end, 200))
                yield f"the {stint.kind} of {start:.0f} s", states, end
                free[shape] += (end - start) * (stint.kind in ("free", "poses"))
                if stint.kind in ("free", "poses") and free[shape] >= 40:
                    yield "the workspace", life.workspace, end

    def _regions(self, name: str, states: Array, since: float) -> Iterator[Region]:
        """One for each shape that the robot has from then on, from when its error is small.

        After a rollback the error may be large, and then has no bound.
        """
        for shape, every in self._looks.items():
            looks = [own for own in every if own[0] > since - look_interval(self._life)]
            errors = self._errors([model for _, model in looks], states, shape)
            learned = np.logical_or.accumulate(errors < LEARNED)
            times, errors = np.array([at for at, _ in looks])[learned], errors[learned]
            if len(times) > 1:
                rollbacks = [-1, *(at for at, _ in self._seen.rollbacks)]
                firsts = np.searchsorted(times, rollbacks, "right")
                first = firsts[np.searchsorted(firsts, np.arange(len(times)), "right") - 1]
                yield Region(name, times, errors, np.where(errors < LEARNED, errors, np.inf)[first])

    def _settled_looks(self) -> dict[Shape, list[tuple[float, Model]]]:
        """For each shape, those at which the robot has had it for long enough."""
        looks, settled = defaultdict(list), [self._life.felt(at) + GRACE for at in self._changes]
        for at, model in self._seen.models:
            offset = any(m.start < at < m.end + GRACE for m in self._offsets)
            if not (offset or ((at < np.array(settled)) & (self._changes < at - 0.01)).any()):
                looks[self._life.shape(at - 0.01)].append((at, model))
        return dict(looks)

    def _learning(self, start: float, end: float) -> bool:
        """Whether no command, stop or broken sensor kept most of these rows from the model."""
        stops = (m for m in self._life.mishaps if m.kind in ("pin", "pause", *READINGS, *STOPS))
        return sum(max(0, min(end, m.end) - max(start, m.start)) for m in stops) < (end - start) / 4

    def _errors(self, models: list[Model | None], states: Array, shape: Shape) -> Array:
        x, truth = self._sensors.query(states), self._life.truth(states, shape)
        return np.array([self._error(own.predict(x) if own else np.nan, truth) for own in models])

    def _error(self, y: Array | float, truth: Array) -> float:
        return float(np.mean(((y - truth) / self._sensors.spread) ** 2)) + self._floor
