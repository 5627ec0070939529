"""The manual's examples run, and its tables name everything that exists."""

import contextlib
import dataclasses
import os
import re
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from evokm_node.kernels.base import ATOMS
from evokm_node.learning.settings import Learning
from evokm_node.node import commands, config
from evokm_node.node.config.ros import RosConfig, RosSource
from evokm_node.tuning.settings import Tuning
from evokm_ports import wire
from live import evokm, free_endpoint
from places import ROOT

DOCS, EXAMPLES = ROOT / "docs", ROOT / "docs" / "examples"
PAGES = [ROOT / "README.md", *sorted(DOCS.glob("*.md")), *sorted(DOCS.glob("methods/*.md"))]


def blocks(page, languages):
    return re.findall(rf"^```({languages})\n(.*?)^```", page.read_text(), re.S | re.M)


def run_page(page, folder, name_server, languages="sh|python"):
    """As one shell script. The shell waits for what the page has started and stopped."""
    parts = [
        code if language == "sh" else f"python - <<'PYTHON'\n{code}PYTHON\n"
        for language, code in blocks(page, languages)
    ]
    script = "".join(parts).replace("PYTHON\npython - <<'PYTHON'\n", "") + "wait"
    script = script.replace("tcp://127.0.0.1:7600", name_server)
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    environment = os.environ | {"PATH": path, "EVOKM_NAME_SERVER": name_server}
    with open(folder / "output", "w") as output:
        options = {"cwd": folder, "env": environment, "stdout": output, "stderr": output}
        shell = subprocess.Popen(["bash", "-ec", script], start_new_session=True, **options)
        try:
            shell.wait()
        finally:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(shell.pid, signal.SIGKILL)
    text = (folder / "output").read_text()
    assert parts and shell.returncode == 0 and "Traceback" not in text, text
    return text


@pytest.mark.slow
def test_the_tutorial(tmp_path):
    told = run_page(DOCS / "tutorial.md", tmp_path, free_endpoint())
    assert re.search(r"drift: .*promoted", told, re.S)
    assert "drifts 1" in told and len((tmp_path / "predicted.csv").read_text().split()) == 3001


def test_a_bare_client_trains_retrains_and_predicts_and_a_sensor_joins(nodes, tmp_path):
    node = nodes().start()
    run_page(DOCS / "protocol.md", tmp_path, node.name_server)
    status = node.client().status()
    assert status["accepted"] == 300 and status["ports"]["input:i"]["received"] == 100


def test_the_readme_s_client(trained, tmp_path):
    run_page(ROOT / "README.md", tmp_path, trained.name_server, "python")
    assert trained.client().status()["accepted"] == 501


@pytest.mark.parametrize("page", ["tuning", "architecture", "security", "body", "explore"])
def test_examples_without_a_node(page, tmp_path):
    run_page(DOCS / f"{page}.md", tmp_path, free_endpoint())


@pytest.mark.slow
def test_the_recipes(tmp_path):
    run_page(DOCS / "recipes.md", tmp_path, free_endpoint())


@pytest.mark.slow
def test_the_calibration_recipe(tmp_path):
    told = run_page(DOCS / "calibration.md", tmp_path, free_endpoint())
    assert "Chose a kinematic chain" in told and "sensor moved by" in told
    assert '<link name="tool"' in (tmp_path / "hand.urdf").read_text()


@pytest.mark.slow
def test_the_servo_recipe(tmp_path):
    run_page(DOCS / "servo.md", tmp_path, free_endpoint())
    assert config.parse((tmp_path / "robot.yaml").read_text()).mappings["arm"].servo


def test_the_compiled_model(need, tmp_path):
    need(shutil.which("cc"), "install a C compiler")
    assert re.search(r"is -22\.\d+, give", run_page(DOCS / "control.md", tmp_path, free_endpoint()))


@pytest.mark.parametrize("language", ["C++", "JavaScript"])
def test_clients_in_other_languages(need, trained, tmp_path, language):
    if language == "C++":
        headers = all(Path("/usr/include", name).exists() for name in ("zmq.hpp", "msgpack.hpp"))
        need(shutil.which("g++") and headers, "install g++, cppzmq-dev and libmsgpack-cxx-dev")
        command = [tmp_path / "client"]
        flags = ["-std=c++17", "-DMSGPACK_NO_BOOST", "-lzmq", "-o", *command]
        subprocess.run(["g++", EXAMPLES / "client.cpp", *flags], check=True)
    else:
        need((EXAMPLES / "node_modules").exists(), "run npm install in docs/examples")
        command = ["node", EXAMPLES / "client.mjs"]
    expected = trained.client().predict([60, 10, 0, 45]).y
    angles, count = subprocess.check_output([*command, trained.name_server], text=True).splitlines()
    np.testing.assert_allclose([*map(float, angles.split())], expected, rtol=1e-4)
    assert count == "accepted 1" and trained.client().status()["accepted"] == 501


def test_every_configuration_in_the_manual_is_valid():
    texts = [code for page in PAGES for _, code in blocks(page, "yaml")]
    assert len([config.parse(text) for text in texts]) >= 3


def test_the_manual_names_everything(trained):
    sections = (config.Config, config.MappingConfig, config.ChannelConfig, config.SourceConfig)
    verbs = re.findall(r"^    (\w+) ", evokm("--help").stdout, re.M)
    kernels = [name for name, atom in ATOMS.items() if atom.__module__.startswith("evokm")]
    wanted = {
        "configuration": [*(key for s in sections for key in s.model_fields), *vars(Learning())],
        "tuning": [*(field.name for field in dataclasses.fields(Tuning)), *kernels],
        "protocol": [
            *wire.CODES,
            *commands.READING,
            *commands.CHANGING,
            *trained.client().status(),
        ],
        "ros": [*RosConfig.model_fields, *RosSource.model_fields],
        "commands": [f"evokm {verb}" for verb in verbs],
    }
    assert "serve" in verbs
    for page, names in wanted.items():
        text = (DOCS / f"{page}.md").read_text()
        assert [name for name in names if not re.search(rf"`{name}\b", text)] == []


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\(([\w./-]*)#?([\w-]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists()
        if anchor:
            titles = re.findall(r"^#+ (.*)", target.read_text(), re.M)
            assert anchor in [
                re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles
            ]
