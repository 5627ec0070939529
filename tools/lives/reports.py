"""Matches a mapping's events with the mishaps that call for them (docs/methods/campaign.md).

Each mishap allows a few events, and each of those allowances is used once. Any other is false.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from lives.bodies import TOOL_MASS
from lives.life import Life
from lives.mishaps import CONTACTS, READINGS, SLOW, STOPS, Mishap
from lives.run import Transcript

PLAIN = 8.0  # times the noise: a mishap of this size must be reported
SOON = {"drift": 5.0, "contact": 1.0, "fault": 2.0}  # seconds within which it must
HIDING = ("pause", *READINGS, *CONTACTS, *STOPS)  # while one lasts, no other need be reported
SIZED = 0.1  # the share by which a change's size may be off
Event = dict[str, Any]


@dataclass
class Allowance:
    mishap: Mishap
    kind: str  # of the event
    at: float  # from when it may come,
    until: float  # and up to when
    deadline: float | None = None  # if it must come
    event: Event | None = None  # that has used it

    @property
    def met(self) -> bool:
        return bool(self.event and self.event["at"] <= self.deadline)


class Reports:
    def __init__(self, life: Life, seen: Transcript) -> None:
        self._life, self._seen = life, seen
        self._allowances = [own for mishap in life.mishaps for own in self._allowed(mishap)]
        self._outliers = {*np.flatnonzero(life.outliers).tolist()}
        self.false = [e for e in seen.events if e["event"] in SOON and not self._explained(e)]
        self.due = [own for own in self._allowances if own.deadline is not None]

    def diagnoses(self) -> Iterator[tuple[Allowance, str | None]]:
        """Each change that had to be reported, and what is wrong with its report, if anything."""
        for own in (own for own in self.due if own.kind == "drift"):
            cause, channel, size = self._truth(own)
            told = self._believed(own.event) if own.event else {}
            found = self._worn(own.mishap, told) if own.mishap.kind in SLOW else told.get("size")
            named = told.get("cause") == cause and channel in (None, told.get("channel"))
            if named and (size is None or abs((found or 0) / size - 1) <= SIZED):
                yield own, None
            else:
                said = " ".join(map(str, (told.get("cause"), told.get("channel"), found)))
                yield own, f"{own.mishap} is {cause} {channel} {size}, not {said}"

    def _believed(self, drift: Event) -> Event:
        """Its last revision within a few seconds, or else the drift itself."""
        soon = (e for e in self._seen.events if 0 <= e["at"] - drift["at"] <= SOON["drift"])
        same = (e for e in soon if e.get("revises") == "drift" and e["onset"] == drift["onset"])
        return [drift, *same][-1]

    def _allowed(self, mishap: Mishap) -> Iterator[Allowance]:
        life, start, kind = self._life, mishap.start, mishap.kind
        over = life.heard(mishap.end) + SOON["fault"]
        if kind in CONTACTS:
            yield self._due(mishap, "contact", start, over, mishap.size, start + SOON["contact"])
        if kind == "obstacle" and not life.body.dynamic:  # it is an offset once it outlasts `hold`
            yield Allowance(mishap, "drift", start, over)
            yield from (
                Allowance(mishap, own, mishap.end, over + 3) for own in ("drift", "contact")
            )
        if kind in READINGS:
            deadline = self._stuck(mishap) if kind == "frozen" else start + SOON["fault"]
            yield self._due(mishap, "fault", start, max(over, deadline), mishap.size, deadline)
        if kind in ("frozen", *STOPS):  # which begin as a contact does
            yield Allowance(mishap, "contact", start, over)
        if kind == "off":
            yield Allowance(mishap, "fault", start, over)
        for at in [start, mishap.end][: 1 + ("tool" in kind)] if mishap.defect else ():
            whole = mishap.end if kind in SLOW else at
            deadline = life.felt(whole) + SOON["drift"]
            yield Allowance(mishap, "contact", at, deadline)
            if kind != "named tool":  # it may come late, until the robot changes again
                times = (t for m in life.mishaps if m.defect for t in (m.start, m.end))
                until = max(deadline, min((t for t in times if t > whole), default=np.inf))
                unfelt = kind == "tool" and life.felt(start) + SOON["drift"] >= mishap.end
                size = life.plainness(mishap.defect, whole) * (not unfelt)
                yield self._due(mishap, "drift", at, until, size, deadline)

    def _due(
        self, mishap: Mishap, kind: str, at: float, until: float, size: float, deadline: float
    ) -> Allowance:
        life = self._life
        others = (m for m in life.mishaps if m is not mishap and m.kind in HIDING)
        hidden = any(m.start < deadline and deadline - SOON[kind] < m.end + 1 for m in others)
        young = kind != "fault" and mishap.start < life.grown  # with no model to hold it against
        due = size >= PLAIN and deadline < life.t[-1] and not (hidden or young)
        return Allowance(mishap, kind, at, until, deadline if due else None)

    def _stuck(self, mishap: Mishap) -> float:
        """By when a frozen reading must be named. It is right until the truth has moved on.

        Without mechanics, a frozen input then looks like a contact, for which `hold` is the policy.
        """
        life = self._life
        wrong = life.t[life.spoilt == life.mishaps.index(mishap)]
        alike = not life.body.dynamic and mishap.channels[0] < life.inputs
        return min(wrong, default=mishap.end) + SOON["drift" if alike else "fault"]

    def _explained(self, event: Event) -> bool:
        kind, at, named = event["event"], event["at"], {*event.get("channels", ())}
        if event.get("reason") == "spike" and event.get("onset") is not None:
            row = self._seen.samples[event["onset"]]
            if row in self._outliers and all(name.startswith("y") for name in named):
                self._outliers.remove(row)
                return True
        fitting = [
            own
            for own in self._allowances
            if own.kind == kind
            and own.at <= at <= own.until
            and (kind != "fault" or own.mishap.kind == "off" or self._blames(named, own.mishap))
        ]
        # A fault's channels may be named one after another, but each only once.
        for own in fitting:
            if own.event and named and not named & {*own.event["channels"]}:
                own.event = own.event | {"channels": [*own.event["channels"], *named]}
                return True
        if unused := [own for own in fitting if not own.event]:
            max(unused, key=lambda own: (own.deadline is not None, own.at)).event = event
        return bool(unused)

    def _blames(self, named: set[str], mishap: Mishap) -> bool:
        """Whether these are some of its channels, and no others."""
        inputs = self._life.inputs
        names = {f"x{c + 1}" if c < inputs else f"y{c + 1 - inputs}" for c in mishap.channels}
        return bool(named) and named <= names

    def _truth(self, own: Allowance) -> tuple[str, str | None, float | None]:
        """The cause, channel and size that are right. None stands for any."""
        sensors, (cause, index, size) = self._life.sensors, own.mishap.defect
        place = sensors.place(index) + 1
        if cause == "tool" and self._life.body.dynamic:
            mass = TOOL_MASS * size * (1 if own.at == own.mishap.start else -1)
            return "payload", None, mass if sensors.newton_metres else None
        if cause == "tool" and self._life.body.kind == "reaching":
            return "tool", None, None
        if cause == "slip":
            return "input_offset", f"x{place}", size * sensors.unit
        if cause == "gain":
            return "output_gain", f"y{place}", size
        if cause in ("offset", "friction"):
            name = "output_offset" if cause == "offset" else cause
            return name, f"y{place}", size * sensors.gain(index)
        return "friction" if cause == "warmth" else "unknown", None, None

    def _worn(self, mishap: Mishap, told: Event) -> float:
        """What the status has added up for a slow change, once that is complete."""

        def total(until: float) -> float:
            wear = [[], *(own for at, own in self._seen.wear if at <= until)][-1]
            same = (w for w in wear if all(w.get(k) == told.get(k) for k in ("cause", "channel")))
            return sum(own.get("size", 0.0) for own in same)

        return total(self._life.felt(mishap.end) + 2 * SOON["drift"]) - total(mishap.start)
