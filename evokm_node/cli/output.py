"""Results go to standard output; progress, notes and logs to standard error."""

from __future__ import annotations

import contextlib
import json
import logging
import re
import sys
import textwrap
import time
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from evokm_node.node.status_text import jsonable

BURST, PERIOD = 10, 10.0  # log lines on one topic, and the seconds in which they may come
_CONTROL = re.compile("[\0-\x08\x0b-\x1f\x7f-\x9f]")


def printable(text: object) -> str:
    """Names come from files and ports, and a terminal would obey their control characters."""
    return _CONTROL.sub(lambda found: f"\\x{ord(found[0]):02x}", str(text))


def say(*parts: object, end: str = "\n") -> None:
    """Prints text for people. Data, such as CSV, goes out as it is."""
    print(*map(printable, parts), end=end, flush=True)


def note(text: str) -> None:
    print(printable(text), file=sys.stderr, flush=True)


def print_json(value: Any, indent: int | None = None) -> None:
    print(json.dumps(jsonable(value), indent=indent, default=str), flush=True)


def print_table(rows: Sequence[Sequence[Any]]) -> None:
    cells = [
        ["-" if v is None else f"{v:.4g}" if type(v) is float else printable(v) for v in r]
        for r in rows
    ]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    for row in cells:
        print("  ".join(map(str.ljust, row, widths)).rstrip())


@contextlib.contextmanager
def progress_bar(title: str) -> Iterator[Callable[[int, int, str], None]]:
    """Gives a function of the work done, the total and a remark. Shows only on a terminal."""
    if not sys.stderr.isatty():
        yield lambda done, total, remark: None
        return
    from rich.console import Console
    from rich.progress import BarColumn, MofNCompleteColumn, Progress, TimeElapsedColumn

    columns = (title, BarColumn(), MofNCompleteColumn(), TimeElapsedColumn(), "{task.description}")
    with Progress(
        *columns, console=Console(stderr=True), transient=True, redirect_stdout=False
    ) as bar:
        task = bar.add_task("", total=None)
        yield lambda done, total, remark: bar.update(
            task, completed=done, total=total, description=remark
        )


class RateLimit(logging.Filter):
    """Lets a burst on each topic through, then counts the rest and says how many there were."""

    def __init__(self, clock: Callable[[], float] = time.monotonic) -> None:
        super().__init__()
        self._clock = clock
        self._topics: dict[object, tuple[float, int]] = {}

    def filter(self, record: logging.LogRecord) -> bool:
        topic, now = getattr(record, "topic", (record.pathname, record.lineno)), self._clock()
        since, count = self._topics.get(topic, (now, 0))
        if now - since > PERIOD:
            if count > BURST:
                record.msg = f"{record.msg} (and {count - BURST} more like it, not shown)"
            since, count = now, 0
        self._topics[topic] = since, count + 1
        record.msg, record.args = printable(record.getMessage()), ()
        return count < BURST


def start_logging() -> None:
    handler = logging.StreamHandler()
    handler.addFilter(RateLimit())
    form = "%(asctime)s %(levelname)s %(message)s"
    logging.basicConfig(
        level=logging.INFO, format=form, datefmt="%Y-%m-%d %H:%M:%S", handlers=[handler]
    )


def paragraph(text: str) -> None:
    say(f"\n{textwrap.fill(text, 96)}")


def vector(values: Sequence[float]) -> str:
    return "({:g}, {:g}, {:g})".format(*(round(value, 3) + 0.0 for value in values))
