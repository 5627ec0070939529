"""The two promises: what a release's manual shows works or has an upgrade step, and what a
release stored opens."""

import re
import shlex
import subprocess
import sys

import numpy as np
import pytest
from test_docs import blocks, run_page

from arms import Arm
from evokm_node import Model, PortError
from evokm_node.cli import parser
from evokm_node.node import config
from evokm_node.simulation.robot import DAMAGES, Robot
from live import feed, free_endpoint, until
from places import ROOT
from recordings import nmse

RELEASES = FIRST, SECOND, LAST = "6d269ad", "e4be45f", "71fae3a"
X = [60.0, 10.0, 0.0, 45.0]
pytestmark = pytest.mark.slow

# What the last release's manual shows and no longer works, as a name or as a piece of an example,
# and the words of its upgrade step in the changelog.
UPGRADES: dict[str, str] = {}

# Prints each name that a user can write, and how a manual would show it.
NAMES = r"""
import argparse, dataclasses, inspect
import evokm_node, evokm_ports
from evokm_node.cli import parser
from evokm_node.learning.settings import Learning
from evokm_node.node import commands, config
from evokm_node.tuning.settings import Tuning

def flags(name, own):
    for action in own._actions:
        for flag in action.option_strings:
            print(name, flag, rf"[` ]{flag}(?![\w-])")
        if isinstance(action, argparse._SubParsersAction):
            for verb, inner in action.choices.items():
                print(name, verb, rf"\b{verb}\b")
                flags(f"{name}.{verb}", inner)

flags("evokm", parser.build())
for package in (evokm_node, evokm_ports):
    for name in package.__all__:
        print(package.__name__, name, rf"\b{name}\b")
        for key in dir(thing) if inspect.isclass(thing := getattr(package, name)) else ():
            print(name, key, rf"\w\.{key}\(|`{key}\(|(?i:{name})\.{key}\b")
for key in inspect.signature(evokm_node.tune).parameters:
    print("tune", key, rf"`{key}\b|\b{key}=")
sections = (config.Config, config.MappingConfig, config.ChannelConfig, config.SourceConfig)
keys = {section.__name__: section.model_fields for section in sections}
keys |= {own.__name__: [f.name for f in dataclasses.fields(own)] for own in (Learning, Tuning)}
for owner, own in (keys | {"op": commands.READING + commands.CHANGING}).items():
    for key in own:
        print(owner, key, rf"`{key}\b")
"""

# Tunes a model for each NAME.npz in a folder, and keeps its answers beside it.
TUNE = """
import ast, pathlib, sys
import numpy as np
from evokm_node import tune

for name, settings in ast.literal_eval(sys.argv[2]).items():
    path = pathlib.Path(sys.argv[1], name)
    rows = np.load(path.with_suffix(".npz"))
    model = tune(rows["x"], rows["y"], workers=1, **settings).model
    model.save(path.with_suffix(".evokm"))
    np.save(path.with_suffix(".npy"), np.hstack(model.answer(rows["x"])[:2]))
"""
MODELS = {
    "plain": {"evaluations": 8},
    "groups": {"evaluations": 8, "groups": "each"},
    "selected": {"evaluations": 12, "periods": {"x1": 360}, "select_inputs": True},
    "evolved": {"evaluations": 12, "optimizer": "gp"},
    "full": {"evaluations": 8, "machine": "full"},
}


class Release:
    """A commit's files, and the words before a command that make it run that commit's code."""

    def __init__(self, commit, folder):
        self.commit, self.folder = commit, folder
        self.prefix = ("env", "-C", str(folder), f"PYTHONPATH={folder}:{folder}/ports")
        self.pages = [folder / "README.md", *sorted(folder.glob("docs/*.md"))]
        self.models = MODELS | ({"arm": {}} if commit != FIRST else {})
        if commit == LAST:
            self.models["selected"] = {
                "evaluations": 12,
                "periods": {"x1": 360},
                "pareto": "inputs",
            }


@pytest.fixture(scope="module")
def releases(need, tmp_path_factory):
    found = {}
    for commit in RELEASES:
        packed = subprocess.run(["git", "-C", ROOT, "archive", commit], capture_output=True)
        need(packed.returncode == 0, f"this needs a git clone that has the commit {commit}")
        folder = tmp_path_factory.mktemp(commit)
        subprocess.run(["tar", "x", "-C", folder], input=packed.stdout, check=True)
        found[commit] = Release(commit, folder)
    return found


@pytest.fixture(scope="module", params=RELEASES)
def release(releases, request):
    """With the models that it has tuned, in its folder."""
    own = releases[request.param]
    for name in own.models:
        x, y = Arm(0, joints=2).record(1000) if name == "arm" else Robot(0).move(200)
        np.savez(own.folder / name, x=x, y=y)
    command = [*own.prefix, sys.executable, "-c", TUNE, own.folder, repr(own.models)]
    subprocess.run(command, check=True)
    return own


def promised(example):
    return not any(piece in example for piece in UPGRADES)


def test_each_upgrade_step_is_in_the_changelog(releases):
    manual = "".join(page.read_text() for page in releases[LAST].pages)
    changelog = (ROOT / "CHANGELOG.md").read_text()
    assert [piece for piece in UPGRADES if piece not in manual] == []
    assert [step for step in UPGRADES.values() if step not in changelog] == []


def test_every_name_flag_and_key_that_its_manual_shows_is_still_there(releases):
    def names(*prefix):
        output = subprocess.check_output([*prefix, sys.executable, "-c", NAMES], text=True)
        return {tuple(line.split(" ", 2)) for line in output.splitlines()}

    manual = "".join(page.read_text() for page in releases[LAST].pages)
    then = names(*releases[LAST].prefix)
    shown = {own for own in then if own[1] in manual and re.search(own[2], manual)}
    assert {("Model", "features"), ("Tuning", "pareto")} <= {own[:2] for own in shown}
    gone = {(owner, name) for owner, name, _ in shown - names()}
    assert sorted(own for own in gone if promised(own[1])) == []


def test_its_configurations_and_command_lines_are_understood(releases):
    last = releases[LAST]
    texts = [code for page in last.pages for _, code in blocks(page, "yaml")]
    texts += [path.read_text() for path in last.folder.glob("configs/*.yaml")]
    assert all(config.parse(text).mappings for text in filter(promised, texts))
    shell = "".join(code for page in last.pages for _, code in blocks(page, "sh|text"))
    lines = re.findall(
        r"^(?:evokm|tools/run) ((?:(?!2>)[^>&|#\n])*)", shell.replace("\\\n", ""), re.M
    )
    commands = parser.build()
    assert all(commands.parse_args(shlex.split(line)).run for line in filter(promised, lines))
    assert len(texts) > 10 and len(lines) > 20


def test_its_examples_that_today_s_manual_lacks_run(releases, nodes, request, tmp_path):
    """The other examples are today's too, so test_docs.py runs them."""
    for page in releases[LAST].pages:
        today = ROOT / page.relative_to(releases[LAST].folder)
        text = today.read_text() if today.exists() else ""
        languages = "python" if page.name == "README.md" else "sh|python"  # its sh installs
        examples = [own for own in blocks(page, languages) if promised(own[1])]
        if all(code in text for _, code in examples):
            continue
        (folder := tmp_path / page.stem).mkdir()
        kept = "".join(f"```{language}\n{code}```\n" for language, code in examples)
        (folder / page.name).write_text(kept)
        if page.name == "README.md":
            name_server = request.getfixturevalue("trained").name_server
        elif page.name == "protocol.md":
            name_server = nodes().start().name_server
        else:
            name_server = free_endpoint()
        run_page(folder / page.name, folder, name_server, languages)


def test_its_models_give_the_same_answers(release):
    for name in release.models:
        path = release.folder / name
        model, x = Model.load(f"{path}.evokm"), np.load(f"{path}.npz")["x"]
        now, then = np.hstack(model.answer(x)[:2]), np.load(f"{path}.npy")
        np.testing.assert_allclose(now, then, rtol=1e-5, atol=1e-5, err_msg=name)
        assert ("chain(" in model.describe()[0]["kernel"]) == (name == "arm")


def test_a_state_from_amid_a_drift_a_search_and_held_rows_opens_whole(release, nodes, robot):
    quick = {"evaluations": 8, "max_centres": 100}
    mappings = {
        "reaching": {"inputs": 4, "outputs": 3, "tuning": quick},
        "words": {"inputs": 4, "outputs": 1, "tuning": quick | {"task": "classification"}},
        "arm": {"inputs": 6, "outputs": 2},
    }
    node = nodes(mappings=mappings).start(release.prefix)
    client, sorter, arm = map(node.client, mappings)
    feed(sorter, x := robot.move(300)[0], [["high" if row[0] > 60 else "low"] for row in x])
    if has_arm := "arm" in release.models:
        arm.upload((release.folder / "arm.evokm").read_bytes())
        feed(arm, *Arm(0, joints=2).record(200))
    feed(client, *robot.move(2000))
    robot.damage = DAMAGES["tool"]
    assert feed(client, *robot.move(300), batch=50)["drifts"] == 1  # it has a prior now
    client.command("save", name="kept")
    assert node.stop() == 0
    mappings["reaching"]["tuning"] = {"evaluations": 10**6}
    client, sorter, arm = map(node.start(release.prefix).client, mappings)
    client.retrain()
    until(lambda: (client.status()["search"] or {}).get("evaluations"))
    client.command("resume")  # a command makes a checkpoint, which has the search in it
    x, y = robot.move(10)
    client.train(x, y + 60)  # held back, as they may be a spike
    motion = Arm(0, joints=2).motion(10)
    before, answers = client.status(), (client.predict(X).y, sorter.predict(x).y)
    torques = arm.predict(motion).y if has_arm else None
    history, versions = (client.command(op) for op in ("history", "versions"))
    node.kill()
    stored = 1 + RELEASES.index(release.commit)
    assert (node.state / "format.json").read_text() == f'{{"format": {stored}}}'

    client, sorter, arm = map(node.start().client, mappings)
    after, keys = client.status(), ("accepted", "version", "drifts", "retunes", "busy")
    assert [after[key] for key in keys] == [before[key] for key in keys]
    assert client.predict(X).y == pytest.approx(answers[0], abs=0.5)
    assert sorter.predict(x).y == answers[1]
    assert client.command("history")["events"][:5] == history["events"][:5]
    assert client.command("versions")["versions"] == versions["versions"]
    np.testing.assert_array_equal(client.command("rows")["y"][-10:], y + 60)
    assert until(lambda: client.status()["search"])["job"] == "search"
    assert client.command("load", name="kept")["version"] > before["version"]
    if has_arm:
        status = arm.status()
        assert status["accepted"] == 200 and "chain(" in status["machines"][0]["kernel"]
        np.testing.assert_allclose(arm.predict(motion).y, torques, atol=1e-3)


@pytest.mark.parametrize("release", [SECOND], indirect=True)
def test_retrain_gives_its_arm_a_body(release, nodes):
    """The old model is at the noise already, so no challenger can beat it."""
    client = nodes({"inputs": 6, "outputs": 2}).start().client()
    client.upload((release.folder / "arm.evokm").read_bytes())
    feed(client, *(arm := Arm(0, joints=2)).record(1000), batch=1000)
    x, y = arm.record(1000)
    with pytest.raises(PortError, match="no body"):
        client.predict(x[0], terms=True)
    before = nmse(np.array(client.predict(x).y), y)
    assert client.retrain(wait=True)["promoted"]
    assert np.shape(client.predict(x[0], terms=True).terms["mass"]) == (2, 2)
    assert nmse(np.array(client.predict(x).y), y) < 1.1 * before
