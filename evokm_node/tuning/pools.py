"""Where candidates are evaluated. Each uses one BLAS thread, so all places give one result."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import CancelledError, ThreadPoolExecutor

from threadpoolctl import threadpool_limits

from evokm_node.errors import EvokmError, require
from evokm_node.tuning.driver import Evaluate
from evokm_node.tuning.objective import Candidate, Score
from evokm_node.tuning.settings import Tuning

Objective = Callable[[Candidate], Score]


def cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


@contextlib.contextmanager
def evaluator(objective: Objective, tuning: Tuning) -> Iterator[Evaluate]:
    if tuning.scheduler:
        with _cluster(objective, tuning.scheduler) as evaluate:
            yield evaluate
    else:
        # Threads share the rows and start at once, and NumPy's heavy calls release the GIL.
        pool = ThreadPoolExecutor(tuning.workers or cores())
        try:
            yield lambda candidates: list(pool.map(objective, candidates))
        finally:
            pool.shutdown(cancel_futures=True)


@contextlib.contextmanager
def _cluster(objective: Objective, address: str) -> Iterator[Evaluate]:
    require("distributed", "dask")
    from distributed import Client, KilledWorker

    try:
        client = Client(address, timeout=10, set_as_default=False)
    except (OSError, ValueError) as error:
        raise EvokmError(f"cannot reach a Dask scheduler at {address}: {error}") from None
    with client:
        # A task's result goes to each worker once. Unlike scattered data, Dask can make it again
        # when the worker that held it is lost.
        shared = client.submit(_arrive, objective, pure=False)

        def evaluate(candidates: Sequence[Candidate]) -> list[Score]:
            futures = [client.submit(_score, shared, c, pure=False) for c in candidates]
            try:
                return list(client.gather(futures))
            except (KilledWorker, CancelledError, OSError) as error:
                raise EvokmError(f"the Dask cluster at {address} failed: {error!r}") from None

        yield evaluate


def _arrive(objective: Objective) -> Objective:
    return objective


def _score(objective: Objective, candidate: Candidate) -> Score:
    with threadpool_limits(1):
        return objective(candidate)
