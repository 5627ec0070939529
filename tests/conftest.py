import contextlib
import itertools
import os
import subprocess
import tempfile
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

import warm_ups
from evokm_node import tune
from evokm_node.simulation.robot import Robot
from live import Node, feed

QUICK, SLOW, LONG = range(3)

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
    parser.addoption("--slow", action="store_true", help="run the slow tests too, as CI does")
    parser.addoption("--long", action="store_true", help="run all tests, with the long sweeps")


def pytest_configure(config):
    if not hasattr(config, "workerinput"):  # xdist's workers inherit the folder
        folder = tempfile.TemporaryDirectory(prefix="evokm-warm-ups-")
        config.add_cleanup(folder.cleanup)
        os.environ[warm_ups.FOLDER] = folder.name


def tier(item):
    marks = {mark.name for mark in item.iter_markers()}
    return LONG if "long" in marks else SLOW if "slow" in marks else QUICK


@pytest.hookimpl(tryfirst=True)  # before xdist reads the groups
def pytest_collection_modifyitems(config, items):
    """The slowest tier starts first, so that no core idles at the end."""
    wanted = LONG if config.getoption("--long") else SLOW if config.getoption("--slow") else QUICK
    config.hook.pytest_deselected(items=[item for item in items if tier(item) > wanted])
    items[:] = sorted((item for item in items if tier(item) <= wanted), key=tier, reverse=True)
    for item in items:
        if tier(item) == SLOW:  # one worker takes a file's, and builds their fixtures once
            item.add_marker(pytest.mark.xdist_group(item.path.stem))


@pytest.fixture(scope="session")
def need():
    """Skips a test that lacks something, unless CI has said that nothing may be lacking."""

    def need(present, reason):
        if not present:
            (pytest.fail if os.environ.get("EVOKM_NO_SKIP") else pytest.skip)(reason)

    return need


@pytest.fixture
def known_to_fail(request):
    """The assertions from here on are expected to fail, strictly. Those before must hold."""

    def mark(reason, when=True):
        request.applymarker(
            pytest.mark.xfail(when, reason=reason, raises=AssertionError, strict=True)
        )

    return mark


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


@warm_ups.once
def trained_state():
    """The files of a mapping that has learned the robot's first 500 rows."""
    with tempfile.TemporaryDirectory() as folder, Node(Path(folder)) as node:
        feed(node.start().client(), *Robot(0).move(500))
        assert node.stop() == 0
        paths = sorted((node.state / "reaching").rglob("*"))
        return {p.relative_to(node.state): p.read_bytes() for p in paths if p.is_file()}


@pytest.fixture
def trained(nodes, robot):
    """A running node that has learned the first 500 rows of `robot`."""
    node = nodes()
    for name, content in trained_state().items():
        (path := node.state / name).parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content)
    robot.move(500)
    node.start().client().settle()
    return node


@warm_ups.once
def tuned_model():
    return tune(*Robot(0).move(3000), evaluations=8).model


@pytest.fixture(scope="session")
def model():
    return tuned_model()


@warm_ups.once
def tuned_gaussian():
    return tune(*Robot(0).move(3000), kernel="ard", evaluations=8).model


@pytest.fixture(scope="session")
def gaussian():
    """Of the same rows as `model`, which is a kinematic chain."""
    return tuned_gaussian()
