"""Judges the learner on seeded random lives (docs/methods/campaign.md).

python tools/campaign.py 1000-1199                    the rates over these seeds
python tools/campaign.py 1000-1399 --kinds ordinary   over those of them that are of this kind
python tools/campaign.py 17 --plot 17.png             one life, with its events and a picture
"""

from __future__ import annotations

import argparse
import time
from collections.abc import Sequence
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

from scipy.stats import binomtest
from threadpoolctl import threadpool_limits

from evokm_node.node.status_text import describe
from lives.judge import INVARIANTS, Judge, Verdict
from lives.life import KINDS, Life, kind_of
from lives.reports import SOON
from lives.run import live


def judged(seed: int) -> Verdict:
    with threadpool_limits(1):
        life = Life(seed)
        return Judge(life, live(life)).verdict()


def replay(seed: int, picture: Path | None) -> None:
    print(life := Life(seed))
    with threadpool_limits(1):
        judge = Judge(life, seen := live(life))
    for event in seen.events:
        print(f"{event['at']:7.1f} s  {describe(event)}")
    print(account(judge.verdict()))
    if picture:
        from lives import plot

        plot.save(life, seen, judge, picture)


def account(verdict: Verdict) -> str:
    title = f"seed {verdict.seed} ({verdict.kind}, {verdict.robot}): silent {verdict.silent:.1%}"
    lines = [f"  {name} at {at:.1f} s: {what}" for name, (at, what, _) in verdict.breaches.items()]
    return "\n".join([title, *lines, *(f"  diagnosis: {what}" for what in verdict.misdiagnosed)])


def share(count: int, of: int) -> str:
    """With Wilson's interval at 95%."""
    if not of:
        return "no case"
    low, high = binomtest(count, of).proportion_ci(method="wilson")
    return f"{count} of {of}, {count / of:.0%} ({low:.0%} to {high:.0%})"


def figures(verdicts: Sequence[Verdict]) -> dict[str, str]:
    """An invariant's rate is over the lives that put it to the test."""
    found = {}
    for name in INVARIANTS:
        holds = [name not in own.breaches for own in verdicts if name in own.tested]
        found[name] = share(sum(holds), len(holds))
    found["all of these"] = share(sum(not own.breaches for own in verdicts), len(verdicts))
    changes = sum(own.changes for own in verdicts)
    found["diagnosis"] = share(changes - sum(len(own.misdiagnosed) for own in verdicts), changes)
    seconds = sum(own.seconds for own in verdicts)
    found["silent error"] = f"{sum(own.silent * own.seconds for own in verdicts) / seconds:.2%}"
    for kind in SOON:
        count = sum(own.false[kind] for own in verdicts)
        found[f"false {kind}s an hour"] = f"{3600 * count / seconds:.1f} ({count} in all)"
    return found | {"hours": f"{seconds / 3600:.1f}"}


def summary(verdicts: Sequence[Verdict]) -> str:
    groups = {kind: [own for own in verdicts if own.kind == kind] for kind in KINDS}
    lines = []
    for kind, own in (groups | {"all": verdicts}).items():
        if own:
            lines.append(f"\n{kind}: {len(own)} lives")
            lines += [f"  {name:24}{value}" for name, value in figures(own).items()]
    return "\n".join(lines)


def seeds(text: str) -> list[int]:
    spans = [[*map(int, part.split("-"))] for part in text.split(",")]
    return [seed for span in spans for seed in range(span[0], span[-1] + 1)]


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("seeds", type=seeds, help="such as 17, 0-39 or 3,8,21")
    parser.add_argument(
        "--kinds", nargs="+", choices=[*KINDS][:-1], default=KINDS, help="only these"
    )
    parser.add_argument("--plot", type=Path, help="for one seed, the picture to write")
    parser.add_argument("--workers", type=int, help="processes; by default one for each core")
    arguments, began, verdicts = parser.parse_args(), time.monotonic(), []
    if len(arguments.seeds) == 1:
        return replay(arguments.seeds[0], arguments.plot)
    if arguments.plot:
        parser.error("--plot takes one seed")
    chosen = [seed for seed in arguments.seeds if kind_of(seed) in arguments.kinds]
    chosen.sort(key=lambda seed: kind_of(seed) != "hour")  # so that no core idles at the end
    with ProcessPoolExecutor(arguments.workers) as pool:
        for verdict in pool.map(judged, chosen):
            print(account(verdict), flush=True)
            verdicts.append(verdict)
    return print(f"{summary(verdicts)}\n\nIt took {time.monotonic() - began:.0f} s.")


if __name__ == "__main__":
    main()
