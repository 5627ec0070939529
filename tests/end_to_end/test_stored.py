"""Files of every format open, and those of a later one are left alone."""

import shutil

import numpy as np
import pytest

from evokm_node import EvokmError, Model
from evokm_node.files import archive
from live import evokm
from places import FIXTURES

X = [60.0, 10.0, 0.0, 45.0]


def events(client, kind):
    return client.command("history", event=kind)["events"]


def test_format_1_opens(nodes):
    """The fixtures were written by release 0.1.0. Never regenerate them."""
    expected = np.loadtxt(FIXTURES / "format1" / "answers.csv", delimiter=",")
    node = nodes({"inputs": ["a", "b"], "outputs": ["u"]})
    shutil.copytree(FIXTURES / "format1" / "state", node.state)
    client = node.start().client()
    status = client.status()
    assert [status[key] for key in ("accepted", "drifts", "faults")] == [625, 1, 1]
    assert events(client, "drift")
    np.testing.assert_allclose(client.predict(expected[:, :2]).y, expected[:, 2:3], atol=1e-6)
    retry = {"x": [0, 0], "y": [0], "client": "fixture", "seq": 1}
    assert node.port("reaching/train:i").request(retry)["duplicate"]
    assert client.retrain(wait=True)["candidate_error"] < 0.1
    model = Model.load(FIXTURES / "format1" / "model.evokm")
    np.testing.assert_allclose(model.predict(expected[:, :2]), expected[:, 2:3], atol=1e-6)


def test_format_2_opens(nodes):
    """An arm with derived inputs, a delay and two contexts. Never regenerate the fixtures."""
    x, y, std = np.hsplit(np.loadtxt(FIXTURES / "format2" / "answers.csv", delimiter=","), [6, 8])
    channels = {"inputs": ["q1", "q2", "v1", "v2"], "outputs": ["f1", "f2"]}
    node = nodes(channels | {"derive": ["v1", "v2"], "delay": 0.01})
    shutil.copytree(FIXTURES / "format2" / "state", node.state)
    client = node.start().client()
    assert client.status()["accepted"] == 770
    assert [c["name"] for c in client.command("contexts")["contexts"]] == ["empty", "full"]
    for answer in (client.predict(x), Model.load(FIXTURES / "format2" / "model.evokm").answer(x)):
        np.testing.assert_allclose([answer.y, answer.std], [y, std], rtol=1e-6)
    client.command("context", name="full")
    assert client.predict(x).version == 4
    owners = [own["context"] for own in client.command("versions")["promotions"]]
    assert owners == [1, 2, 1, 2]


def test_format_3_opens(nodes):
    """A body with two contexts, which release 0.2.0 wrote before a kill. Never regenerate them."""
    x, y, std = np.hsplit(np.loadtxt(FIXTURES / "format3" / "answers.csv", delimiter=","), [6, 8])
    channels = {"inputs": ["q1", "q2", "v1", "v2"], "outputs": ["f1", "f2"]}
    node = nodes(channels | {"derive": ["v1", "v2"]})
    shutil.copytree(FIXTURES / "format3" / "state", node.state)
    client = node.start().client()
    assert client.status()["accepted"] == 750
    contexts = client.command("contexts")["contexts"]
    masses = {c["name"]: c["payload"]["mass"] for c in contexts}
    assert masses == pytest.approx({"empty": 0, "full": 1.5}, abs=0.01)
    answer = Model.load(FIXTURES / "format3" / "model.evokm").answer(x)
    np.testing.assert_allclose([answer.y, answer.std], [y, std], rtol=1e-6)
    assert (np.abs(client.predict(x).y - y) < 0.1 * std).all()  # its last rows are learned again
    assert client.context("full", t=7.5) == 2 and client.command("load", name="kept")["version"]


def test_a_state_on_which_release_0_2_0_never_started_again_opens(nodes):
    """Reaching at 5 Hz was killed ten rows after a `context`. Never regenerate the fixture."""
    node = nodes()
    shutil.copytree(FIXTURES / "format3" / "stuck", node.state)
    client = node.start().client()
    status, contexts = client.status(), client.command("contexts")["contexts"]
    assert [own["name"] for own in contexts] == [None, "a", "b"] and client.predict(X).version
    kept = sum(own["rows"] for own in contexts[:2]) + len(client.command("rows")["t"])
    assert kept + sum(status["dropped"].values()) == status["accepted"] == 310


def test_a_later_format_is_refused_and_left_alone(trained):
    trained.kill()
    (later := trained.state / "reaching" / "99999999-v9.log").write_bytes(archive.encode({}, 5))
    assert "format 5" in evokm("serve", trained.write_config(), check=False).stderr
    with pytest.raises(EvokmError, match="upgrade"):
        Model.load(later)
