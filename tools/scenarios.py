"""What the learner must do, on many robots: python tools/scenarios.py [SEEDS] [SCENARIO…]

Each scenario in stories/ raises AssertionError if it does not hold. The tests run them on five
seeds, and this tool reports the share of fifty. They use no sockets and no clock.
"""

from __future__ import annotations

import functools
import sys
import traceback
from concurrent.futures import ProcessPoolExecutor

from stories import SCENARIOS, contacts, contexts, faults, health  # noqa: F401


def _failures(seed: int, names: list[str]) -> dict[str, str]:
    failed = {}
    for name in names:
        try:
            SCENARIOS[name](seed)
        except (AssertionError, ValueError, StopIteration) as error:
            failed[name] = f"{seed} (line {traceback.extract_tb(error.__traceback__)[-1].lineno})"
    return failed


if __name__ == "__main__":
    count, *wanted = sys.argv[1:] or ["50"]
    chosen = [name for name in SCENARIOS if name.startswith((*wanted,) or "")]
    with ProcessPoolExecutor() as pool:
        results = list(pool.map(functools.partial(_failures, names=chosen), range(int(count))))
    for name in chosen:
        seeds = [failed[name] for failed in results if name in failed]
        print(f"{name}: {1 - len(seeds) / len(results):.0%}", *seeds)
