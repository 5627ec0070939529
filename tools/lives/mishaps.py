"""What can happen in a life, and when it does."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from lives.bodies import Defect
from lives.work import Path

SUDDEN = ("tool", "named tool", "slip", "offset", "gain")
SLOW = ("wear", "warm-up", "creep")
CHANGES = (*SUDDEN, *SLOW)
CONTACTS = ("push", "obstacle")
READINGS = ("frozen", "wild", "nan", "unit", "noise", "zeros")
STOPS = ("off", "guiding")  # the rows are true, but not those of a robot at work
SPOILERS = (*CONTACTS, *READINGS, *STOPS, "outliers")  # nothing of these may be learned
COMMANDS = ("retrain", "rollback", "pin", "pause", "reload", "restart")

# Each family's kinds in any life, of which a repeated one is likelier, and their mean number.
_FAMILIES = (
    (("tool", "tool", "named tool", "slip", "slip", "offset", "gain", "wear"), 0.8),
    (CONTACTS, 0.6),
    (READINGS[:4], 0.8),
    (COMMANDS, 1.0),
)
_SECONDS = {
    **dict.fromkeys(("frozen", "wild", "nan", "unit", "pin", "pause"), (1, 12)),
    **dict.fromkeys(("tool", "named tool", "wear"), (12, 30)),
    **dict.fromkeys(("warm-up", "creep"), (25, 35)),
    "push": (0.4, 1.4),
    "obstacle": (3, 8),
    "noise": (6, 15),
    "zeros": (0.2, 0.2),
}
APART = 12.0  # seconds between two changes of the robot
STEPS = 50  # in which a slow change grows


@dataclass(frozen=True)
class Mishap:
    kind: str
    start: float
    end: float
    channels: tuple[int, ...] = ()  # measured inputs, then outputs
    size: float = 0.0  # the rms of its effect on the channel that it shows most in, over the noise
    defect: Defect | None = None  # of a change, once that is complete

    def __str__(self) -> str:
        where = f" in {[*self.channels]}" * bool(self.channels)
        return f"{self.kind}{where} {self.start:.1f}–{self.end:.1f} s"

    def share(self, t: np.ndarray) -> np.ndarray:
        """How much of a change is there at these times."""
        if self.kind in SLOW:
            return np.round(STEPS * ((t - self.start) / (self.end - self.start)).clip(0, 1)) / STEPS
        return 1.0 * ((t >= self.start) & ((t < self.end) | ("tool" not in self.kind)))


def of_a_working_day(rng: np.random.Generator, kind: str, dynamic: bool) -> list[str]:
    """The kinds that only such lives have. An hour has them all."""
    if kind == "shift":
        return ["zeros", *STOPS]
    own = ["noise", "zeros", "creep", *(("warm-up", *STOPS) if dynamic else ())]
    count = {"hour": len(own), "working day": int(rng.integers(1, 3))}.get(kind, 0)
    return [*map(str, rng.choice(own, count, replace=False))]


def draw(
    rng: np.random.Generator, kind: str, path: Path, rate: float, first: float, further: list[str]
) -> list[Mishap]:
    """They may overlap, but the robot's changes follow each other, from `first` on.

    All are over before the last stint. Every life is killed twice: at any moment, and in a mishap.
    """
    last, many = path.stints[-1].start, 4 if kind == "hour" else 1
    kinds = [own for own in further if own not in STOPS]
    for family, mean in _FAMILIES * (kind not in ("healthy", "shift")):
        if not (kind == "poses" and family is CONTACTS):
            kinds += map(str, rng.choice(family, min(2 * many, rng.poisson(many * mean))))
    kinds += ["restart"] * (kind == "shift")
    if kind not in ("healthy", "shift") and not {*kinds} & {*CHANGES, *CONTACTS}:
        kinds.append(str(rng.choice(_FAMILIES[0][0])))
    mishaps = [Mishap(s.kind, s.start + 1, s.end - 0.5) for s in path.stints if s.kind in STOPS]
    mishaps += [Mishap("warm-up", 0, last)] * (kind == "shift")
    for own in kinds:
        seconds = rng.uniform(*_SECONDS.get(own, (0, 0))) * (20 if own in SLOW and many > 1 else 1)
        seconds = max(seconds, 5 / rate * (own in CONTACTS), 1 / rate * (own in READINGS))
        earliest = 5 if own in READINGS else first
        seconds = min(seconds, last - earliest)
        taken = [(m.start, m.end) for m in mishaps if m.kind in CHANGES and own in CHANGES]
        for start in rng.uniform(earliest, last - seconds, 20):  # the first that finds room
            if all(end + APART < start or start + seconds + APART < at for at, end in taken):
                mishaps.append(Mishap(own, start, start + seconds))
                break
    within = mishaps[rng.integers(len(mishaps))] if mishaps else Mishap("", 0, last)
    kills = rng.uniform([0, within.start], [last, within.end + 1])
    return mishaps + [Mishap("kill", at, at) for at in kills.tolist()]
