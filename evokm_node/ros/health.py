"""What the bridge warns of, and its entry in /diagnostics."""

from __future__ import annotations

import math
import time
from collections.abc import Callable, Sequence

from evokm_node.node.answers import answers
from evokm_node.node.status_text import condition
from evokm_ports.wire import Message

OK, WARN, ERROR, STALE = range(4)
LASTS, REPEAT = 3.0, 30.0  # seconds that a warning stands, and before it is logged again
_CONTENT = ("healthy", "learning", "following", "pinned", "drives off")
_KEYS = ("state", "version", "accepted", "nmse", "context", "drifts", "contacts", "faults")


class Warnings:
    """Any thread may call it."""

    def __init__(self, log: Callable[[str], object]) -> None:
        self._log = log
        self._times: dict[str, tuple[float, float]] = {}  # when each was raised, and logged

    def __call__(self, sentence: str) -> None:
        now = time.monotonic()
        logged = self._times.get(sentence, (0, now - REPEAT))[1]
        if len(self._times) < 100 or sentence in self._times:
            if now - logged >= REPEAT:
                self._log(sentence)
                logged = now
            self._times[sentence] = now, logged

    def standing(self) -> list[str]:
        now, times = time.monotonic(), dict(self._times)
        for sentence in (
            sentence for sentence, (raised, _) in times.items() if now - raised > REPEAT
        ):
            del self._times[sentence]
        return [sentence for sentence, (raised, _) in times.items() if now - raised < LASTS]


def diagnosis(
    status: Message | None, warnings: list[str], latest: Sequence[Message] = ()
) -> tuple[int, str, Message]:
    """A level, a sentence and figures. The answers are for people, and the rest for programs."""
    if status is None:
        return STALE, "the node does not answer", {}
    word = condition(status)
    level = ERROR if word in ("sensor fault", "disk trouble") else OK
    level = level or (WARN if warnings or word not in _CONTENT else OK)
    told = answers(status, latest).items()
    figures: Message = {key: " ".join(line["text"] for line in lines) for key, lines in told}
    figures |= {key: status.get(key) for key in _KEYS}
    payload = status.get("payload") or {}
    drift = next((own for own in latest if own["event"] == "drift"), {})
    force = next((own["force"] for own in latest if "force" in own), None)
    if_known = {
        "context name": status.get("context_name"),
        "payload": payload.get("mass"),
        "payload std": payload.get("std"),
        "coverage": status.get("coverage"),
        **{f"last change: {key}": drift.get(key) for key in ("cause", "channel", "size")},
        **{
            " ".join(filter(None, ["change:", own["cause"], own.get("channel")])): own.get("size")
            for own in status.get("changes", ())
        },
        **{f"accuracy: {name}": size for name, size in status.get("accuracy", {}).items()},
        "last contact: force": force and math.hypot(*force),
    }
    figures |= {key: value for key, value in if_known.items() if value is not None}
    return level, "; ".join([word, *warnings]), figures
