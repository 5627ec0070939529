"""The commands that work with a live node."""

import json
import subprocess

import numpy as np
import pytest

from evokm_node import Model
from evokm_node.simulation.robot import ARM, HEAD
from evokm_ports import Network
from live import EVOKM, evokm, feed

X = [60.0, 10.0, 0.0, 45.0]


@pytest.mark.slow
def test_the_demo_tells_the_story():
    figures = json.loads(evokm("demo", "--json").stdout)
    assert figures["nmse_damaged"] > 10 * figures["nmse_healthy"]
    assert figures["nmse_recovered"] < 2 * figures["nmse_healthy"]
    assert {*figures["causes"]} == {"tool", "sensor_moved", "input_offset", "unknown"}
    assert figures["contacts"] in (1, 2)  # the bump, and at times a false one


@pytest.mark.slow
def test_the_demo_tells_the_story_of_an_arm():
    figures = json.loads(evokm("demo", "--arm", "--json").stdout)
    assert figures["seconds_to_ready"] < 61 and figures["error_ready"] < 0.16  # twice the noise
    assert figures["masses"] == pytest.approx([1.5, 0.5, 0], abs=0.1)
    assert figures["forces"] == pytest.approx([20], rel=0.2)
    [wear] = figures["wear"]
    assert (wear["cause"], wear["channel"]) == ("friction", "elbow_torque")
    assert 0.8 < wear["size"] / figures["worn"] < 1.2 and 18 < wear["trend"] < 72
    assert figures["error_worn"] < 0.16


def test_the_demo_s_arm_takes_no_other_damage():
    refused = subprocess.run([*EVOKM, "demo", "--arm", "--damage", "slip"], capture_output=True)
    assert refused.returncode == 2 and b"not allowed with" in refused.stderr


@pytest.mark.slow
def test_the_command_line_operates_a_node(trained, nodes, robot, tmp_path):
    np.savetxt(log := tmp_path / "log.csv", np.hstack(robot.move(600)), delimiter=",")
    columns = ["--inputs", "1-4", "--outputs", "5-7", "--json"]
    report = json.loads(trained.cli("replay", log, *columns).stdout)
    assert report["accepted"] == report["predicted"] == 600 and report["nmse"] < 0.1
    assert (
        json.loads(trained.cli("replay", log, *columns, "--rate", 2000).stdout)["accepted"] == 600
    )
    assert "against" in trained.cli("retrain", "--wait").stdout
    assert "/robot/reaching" in trained.cli("status").stdout
    assert "promoted version 1" in trained.cli("control", "history").stdout
    assert (
        len(json.loads(trained.cli("port", "rpc", "/robot/reaching/predict:io", *X).stdout)["y"])
        == 3
    )
    assert "there are /robot/reaching" in trained.cli("retrain", "walking", check=False).stderr

    files = ["--rows", tmp_path / "rows.csv", "--model", tmp_path / "m"]
    trained.client().settle()
    trained.cli("export", *files)
    np.testing.assert_allclose(Model.load(tmp_path / "m").predict(X), trained.client().predict(X).y)
    other = nodes().start()
    other.cli("import", *files)
    other.client().settle()
    assert other.client().command("rows")["x"] == trained.client().command("rows")["x"]
    assert other.client().command("history", event="promoted")["events"][0]["reason"] == "loaded"


def test_init_and_record_work_from_live_ports(nodes, robot, tmp_path, spawn):
    node = nodes().start()
    at = ["--name-server", node.name_server]
    with Network(node.name_server) as network:
        arm, head = network.output("/arm:o"), network.output("/head:o")
        init = spawn(
            [*EVOKM, "init", "--input-port", "/arm:o", "--target-port", "/head:o", *at],
            stdout=subprocess.PIPE,
        )
        recorder = spawn(
            [*EVOKM, "record", "/arm:o", "/head:o", "-o", tmp_path / "r.csv", "--count", 400, *at]
        )
        while init.poll() is None or recorder.poll() is None:
            [x], [y] = robot.move(1)
            arm.write(t=robot.time, data=x, names=ARM)
            head.write(t=robot.time + 0.001, data=y)
            network.run(timeout=0.002)
    (tmp_path / "c.yaml").write_text(init.stdout.read())
    mapping = json.loads(evokm("serve", "--check", tmp_path / "c.yaml").stdout)["mappings"]["main"]
    assert (
        mapping["input_from"] == [{"port": "/arm:o", "channels": ARM}]
        and len(mapping["outputs"]) == 3
    )
    replayed = node.cli(
        "replay", tmp_path / "r.csv", "--inputs", "/arm:o", "--outputs", "/head:o", "--json"
    )
    assert json.loads(replayed.stdout)["accepted"] > 100


@pytest.mark.slow
def test_slips_at_the_command_line_are_caught(nodes, tmp_path):
    (arm := tmp_path / "arm.csv").write_text(evokm("simulate", "--seconds", 4).stdout)
    node, model = nodes({"inputs": ARM, "outputs": HEAD}).start(), tmp_path / "m"
    right, shifted = (["--inputs", a, "--outputs", b] for a, b in (("2-5", "6-8"), ("1-4", "5-7")))

    def refusal(run, *arguments):
        done = run(*arguments, check=False)
        assert done.returncode == 1
        return done.stderr

    said = refusal(node.cli, "replay", arm, *shifted)
    assert "the time is among the inputs" in said and "not taking t, shoulder_pitch" in said
    assert node.client().status()["accepted"] == 0
    assert "which is a recording" in refusal(evokm, "tune", arm, *right, "--save", arm)
    evokm("tune", arm, *right, "--save", model, "--evaluations", 1)
    assert "warning: taking t, " in evokm("predict", model, arm, "--inputs", "1-4").stderr
    assert "the model's inputs" in refusal(evokm, "init", arm, *shifted, "--model", model)

    node.cli("import", "--model", model)
    assert '"y"' in node.cli("port", "rpc", "/robot/reaching/predict:io", 6, "-1e-3", 0, 4).stdout
    node.cli("control", "pause")
    assert "rejected all 200" in refusal(node.cli, "replay", arm, *right)
    assert "paused" in refusal(node.cli, "import", "--rows", arm)


def test_a_model_is_saved_and_loaded_from_the_command_line(trained, robot):
    answer = (client := trained.client()).predict(X)
    trained.cli("control", "save", "--name", "good")
    feed(client, *robot.move(100))
    client.command("reset")
    trained.cli("control", "load", "--name", "good")
    versions = trained.cli("control", "versions").stdout
    assert versions.startswith("version  context") and "gamma" not in versions
    assert client.predict(X).y == pytest.approx(answer.y)
