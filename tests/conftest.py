import contextlib
import itertools
import os
import subprocess
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

from evokm_node import tune
from evokm_node.simulation.robot import Robot
from live import Node, feed

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")
for variable in ("EVOKM_KEYS", "EVOKM_NAME_SERVER"):
    os.environ.pop(variable, None)


def pytest_addoption(parser):
    parser.addoption("--slow", action="store_true", help="run the slow tests too")


def pytest_collection_modifyitems(config, items):
    if not config.getoption("--slow"):
        config.hook.pytest_deselected(items=[i for i in items if i.get_closest_marker("slow")])
        items[:] = [item for item in items if not item.get_closest_marker("slow")]


@pytest.fixture(scope="session")
def need():
    """Skips a test that lacks something, unless CI has said that nothing may be lacking."""

    def need(present, reason):
        if not present:
            (pytest.fail if os.environ.get("EVOKM_NO_SKIP") else pytest.skip)(reason)

    return need


@pytest.fixture(scope="session")
def data(need):
    need(os.environ.get("EVOKM_DATA"), "set EVOKM_DATA to the real recordings (docs/results.md)")
    return Path(os.environ["EVOKM_DATA"])


@pytest.fixture(scope="session")
def namespaces(need):
    probe = subprocess.run("unshare -rnm ip link set lo up", shell=True, capture_output=True)
    need(probe.returncode == 0, "this needs `unshare -rnm` and `ip`, for a namespace of its own")


@pytest.fixture
def nodes(tmp_path):
    """Makes nodes, which are yet to be started and are killed afterwards."""
    numbers = itertools.count()
    with contextlib.ExitStack() as stack:
        made = []

        def make(*arguments, **config):
            made.append(
                stack.enter_context(Node(tmp_path / f"n{next(numbers)}", *arguments, **config))
            )
            return made[-1]

        yield make
    for node in made:
        assert not node.log.exists() or "Traceback" not in node.log.read_text(), (
            node.log.read_text()
        )


@pytest.fixture
def spawn():
    """Starts processes that are killed afterwards."""
    with contextlib.ExitStack() as stack:

        def start(command, **options):
            process = stack.enter_context(
                subprocess.Popen([*map(str, command)], text=True, **options)
            )
            stack.callback(process.kill)
            return process

        yield start


@pytest.fixture
def robot():
    return Robot(0)


@pytest.fixture
def trained(nodes, robot):
    node = nodes().start()
    feed(node.client(), *robot.move(500))
    return node


@pytest.fixture(scope="session")
def model():
    return tune(*Robot(0).move(3000), evaluations=8).model
