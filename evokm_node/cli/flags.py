"""The kinds of value, and the groups of flags, that several commands share."""

from __future__ import annotations

import math
from argparse import ArgumentParser, RawDescriptionHelpFormatter
from pathlib import Path
from typing import Any

COLS = "names, numbers from 1, ranges and patterns, such as 1-12, q1,q2 or 'speed*'"
MAPPING = "such as /robot/reaching, or just reaching; needless if there is only one"


def positive(text: str) -> float:
    if not 0 < float(text) < math.inf:
        raise ValueError
    return float(text)


def count(text: str) -> int:
    return int(positive(str(int(text))))


def natural(text: str) -> int:
    return count(str(int(text) + 1)) - 1


def seconds(text: str) -> float | str:
    if text != "auto" and not math.isfinite(float(text)):
        raise ValueError
    return text if text == "auto" else float(text)


def numbers(text: str) -> list[float | None]:
    return [float(item) if item.strip() else None for item in text.split(",")]


def ranges(text: str) -> list[list[float] | None]:
    return [[*map(float, item.split(":"))] if item.strip() else None for item in text.split(",")]


def command(commands: Any, name: str, run: str, summary: str, *examples: str) -> ArgumentParser:
    parser: ArgumentParser = commands.add_parser(
        name,
        help=summary,
        description=f"{summary[0].upper()}{summary[1:]}.",
        epilog="examples:\n" + "\n".join(f"  evokm {example}" for example in examples),
        formatter_class=RawDescriptionHelpFormatter,
    )
    parser.set_defaults(run=run)
    return parser


def add_json(parser: ArgumentParser) -> None:
    parser.add_argument("--json", action="store_true", help="print the result as JSON")


def add_robot(parser: ArgumentParser, damage: str | None, arm: str | None = None) -> None:
    """`arm` is the help for a flag that takes the other robot, which has damage of its own."""
    add = parser.add_mutually_exclusive_group().add_argument
    kinds = ["slip", "tool", "bump", "bent", "wear"]
    add("--damage", choices=kinds, default=damage, help=f"default: {damage}")
    if arm:
        add("--arm", action="store_true", help=arm)
    parser.add_argument("--seed", type=natural, default=0, help="builds another robot")


def add_network(parser: ArgumentParser, timeout: float = 5.0) -> None:
    add = parser.add_argument_group("network").add_argument
    add("--name-server", metavar="URL", help="default: $EVOKM_NAME_SERVER or tcp://127.0.0.1:7600")
    add("--keys", metavar="FILE", help="our secret key file (default: $EVOKM_KEYS)")
    add("--insecure", action="store_true", help="listen beyond loopback without keys")
    add("--timeout", type=positive, default=timeout, metavar="S", help=f"default: {timeout:g}")


def add_reading(parser: ArgumentParser, columns: str = "", required: bool = True) -> None:
    joining = "q.csv+dq.csv+tau.csv is one recording, of those files side by side"
    add = parser.add_argument_group("reading recordings", joining).add_argument
    if "x" in columns:
        add("--inputs", metavar="COLS", required=required, help=COLS)
    if "y" in columns:
        add("--outputs", metavar="COLS", required=required, help="likewise")
        add(
            "--targets",
            type=Path,
            action="append",
            default=[],
            metavar="FILE",
            help="take the outputs from here; once for each recording",
        )
        add("--offset", type=seconds, metavar="S|auto", help="add this to the targets' stamps")
        add("--target-topic", metavar="TOPIC", help="take the outputs from this topic of the bag")
        add(
            "--keep-wild",
            action="store_true",
            help="keep rows with values far outside their column",
        )
    add("--topic", help="the topic of a ROS bag")
    add("--sheet", metavar="NAME", help="the sheet of a workbook")
    add("--publisher", type=count, metavar="N", help="of a topic that has several")
    add("--msg", type=Path, action="append", default=[], metavar="PATH", help="a bag's own types")
    add("--time", metavar="COL", help="the column of stamps; or those of seconds and nanoseconds")
    add("--transpose", action="store_true", help="the channels are in rows")
    add("--trials", action="store_true", help="an array's axes are trials, rows and channels")
    add("--delimiter", metavar="CHAR", help="a character, tab or space (default: detected)")
    add("--decimal", choices=[".", ","], metavar="MARK", help=". or , (default: detected)")
    add("--header", choices=["yes", "no"], help="whether the first row holds names")


def add_features(parser: ArgumentParser) -> None:
    add = parser.add_argument_group(
        "inputs that are worked out from the measured ones"
    ).add_argument
    add("--derive", metavar="COLS", help="their time derivatives, such as of the velocities")
    add("--derive-twice", metavar="COLS", help="their second derivatives")
    add("--servo", action="store_true", help="the outputs are goals for the inputs' positions")
    add("--past", metavar="COLS", help="their values in the row before")
    add("--direction", metavar="COLS", help="the sign of their last move")
    add("--goal-hold", type=float, metavar="S", help="of each goal (default: the stamps' step)")
    add("--smoothing", type=positive, metavar="S", help="that a derivative reads on either side")
    add("--deadband", type=positive, metavar="SIZE", help="of moves that change no direction")
    add("--delay", type=seconds, metavar="S|auto", help="how late the outputs are stamped")
    add_rate(parser)


def add_torque_scale(parser: ArgumentParser, default: str) -> None:
    parser.add_argument(
        "--torque-scale",
        metavar="NM,...",
        help=f"N·m in one unit of the outputs: one number, or one for each (default: {default})",
    )


def add_rate(parser: ArgumentParser) -> None:
    parser.add_argument("--rate", type=positive, metavar="HZ", help="of rows that have no stamps")
