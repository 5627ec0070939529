"""One life as a picture: the errors in each learned region, the answers' errors, and the events."""

from __future__ import annotations

from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

from lives.judge import Judge
from lives.life import Life
from lives.run import Transcript

_SHOWN = ("promoted", "refused", "contact", "drift", "fault", "fault_cleared")


def save(life: Life, seen: Transcript, judge: Judge, path: Path) -> None:
    figure = Figure((12, 9), layout="constrained")
    regions, answers, story = figure.subplots(3, sharex=True)
    for region in judge.regions:
        [line] = regions.semilogy(region.times, region.errors, ".-", label=region.name)
        regions.plot(region.times, 2 * region.first, ":", color=line.get_color())
    regions.set(ylabel="nMSE; dotted is its bar", title=str(life).partition("\n")[0])
    if judge.regions:
        regions.legend(fontsize="small")

    errors = np.abs(life.sound[:, life.inputs :] - seen.y) / seen.std
    for own, label in ((seen.trusted, "healthy, and not novel"), (~seen.trusted, "otherwise")):
        answers.semilogy(life.t[own], errors[own].max(1), ".", markersize=2, label=label)
    answers.set(ylabel="the greatest error, in std", ylim=(0.1, None))
    answers.legend(fontsize="small", markerscale=5)

    for stint in life.path.stints:
        story.barh(stint.kind, stint.end - stint.start, left=stint.start, color="silver")
    for mishap in life.mishaps:
        story.barh(mishap.kind, mishap.end - mishap.start + 0.3, left=mishap.start, color="tomato")
    for kind in _SHOWN:
        if times := [event["at"] for event in seen.events if event["event"] == kind]:
            story.plot(times, [f"{kind} event"] * len(times), "k|")
    story.set(xlabel="seconds", xlim=(0, life.t[-1]))
    figure.savefig(path)
