"""`evokm ros`."""

from __future__ import annotations

import contextlib
import sys
from argparse import Namespace
from collections.abc import Iterator

from evokm_node.cli.output import start_logging
from evokm_node.errors import EvokmError, MissingExtraError
from evokm_node.node import config
from evokm_ports import Keys


@contextlib.contextmanager
def needing_ros() -> Iterator[None]:
    try:
        yield
    except ImportError as error:
        package = str(error.name).partition(".")[0].replace("_", "-")
        raise MissingExtraError(
            f"this needs ROS 2's Python packages, and {sys.executable} cannot import {error.name}. "
            f"Source /opt/ros/$ROS_DISTRO/setup.bash, install ros-$ROS_DISTRO-{package}, and run "
            "evokm in the Python version that ROS was built for"
        ) from None


def run(args: Namespace) -> None:
    settings = config.load(args.config)
    if not any(mapping.ros for mapping in settings.mappings.values()):
        raise EvokmError(f"no mapping in {args.config} has a ros section; `evokm init` writes one")
    with needing_ros():
        from evokm_node.ros import bridge
    start_logging()
    keys = Keys.load(args.keys) if args.keys else Keys.from_environment()
    bridge.run(
        settings, keys or (Keys.load(settings.keys) if settings.keys else None), args.ros_args
    )
