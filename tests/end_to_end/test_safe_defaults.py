"""What a controller gets on default settings when a query, a file, a link or a process is bad."""

import copy
import dataclasses
import shutil
import subprocess
import sys
import zlib
from pathlib import Path

import numpy as np
import pytest

from arms import Arm
from asker import PIPES, SOURCE, ask
from evokm_node import EvokmError, Model, tune
from evokm_node.files import archive
from evokm_node.machines import model_file
from evokm_node.machines.coding import Coding
from evokm_ports import Network
from evokm_ports.yarp import bottle, shapes
from live import evokm, until
from places import FIXTURES, SUPPORT

POSE, PORT = [60.0, 10.0, 0.0, 45.0], "/robot/reaching/model:o"
ARM = {"inputs": 12, "outputs": 4}


@pytest.fixture(scope="module")
def arm():
    """A chain's model, the torques that it has learned, and queries that no arm can be in."""
    robot = Arm(0)
    x, y = robot.record(1500)
    garbled = robot.motion(16)
    garbled[range(16), 4 + np.arange(16) % 8] = np.repeat([65535, -32768], 8)
    return tune(x, y).model, y, np.vstack([garbled, np.degrees(robot.motion(2000)[::50])])


def within(answers, learned):
    return ((learned.min(0) <= answers) & (answers <= learned.max(0))).all()


def unrestrained(model, x):
    return model.outputs.decode(model.scores(model.inputs.encode(x)))[0]


def in_numpy(model):
    twin = dataclasses.replace(model)
    vars(twin)["compiled"] = None
    return twin


def load(node, model):
    return node.client().command("load", model=model_file.encode(model))["version"]


def test_impossible_queries_are_answered_within_the_learned_range(arm):
    rng = np.random.default_rng(0)
    x = rng.uniform(-1, 1, (200, 2))
    cubic = tune(x, y := x**3 + 5, kernel="poly(degree=3)").model
    for model, learned, rows in [arm, (cubic, y, np.array([[65535, 0], [-40.0, 50]]))]:
        assert not within(unrestrained(model, rows), learned)
        for own in (model_file.decode(Model, model_file.encode(model)), in_numpy(model)):
            y_rows, _, novel = map(np.concatenate, zip(*map(own.answer, rows), strict=True))
            ways = own.predict(rows), own.answer(rows).y, [*map(own.predict, rows)], y_rows
            assert within(np.array(ways), learned) and all(novel) and own.answer(rows).novel.all()
            np.testing.assert_allclose(ways[1:], [ways[0]] * 3, atol=1e-6)


def test_the_limit_sets_in_continuously_and_has_its_jacobian():
    x = np.random.default_rng(0).uniform(0, 1, (200, 2))
    model = tune(x, x @ [[2.0, 0.1], [1, -1]], kernel="linear").model
    rows = np.column_stack([np.linspace(-9, 10, 1901), np.full(1901, 0.5)])
    y, near = model.predict(rows), np.abs(rows[:, 0] - 0.5) < 3.4
    np.testing.assert_allclose(y[near], rows[near] @ [[2.0, 0.1], [1, -1]], atol=1e-3)
    assert np.abs(np.diff(y, axis=0)).max() < 0.1 and 0 < y[0, 0] < y[-1, 0] < 3
    steps = 1e-5 * np.eye(2)
    for row in [*rows[::100], np.array([5.0, -4.0])]:
        slopes = (model.predict(row + steps) - model.predict(row - steps)).T / 2e-5
        for own in (model, in_numpy(model)):
            np.testing.assert_allclose(own.jacobian(row), slopes, atol=1e-6)


def test_a_chain_extrapolates_for_a_joint_that_hardly_moved():
    robot = Arm(0)
    x, other = robot.motion(1500), robot.motion(500)
    x[:, 0::4] *= 0.001  # the first joint turns about the vertical
    model = tune(x, y := robot.forces(x)).model
    assert "chain" in model.describe()[0]["kernel"]
    assert (np.abs(other[:, 0::4]).max(0) > 100 * np.ptp(x[:, 0::4], axis=0)).all()
    assert not within(model.predict(other), y)
    np.testing.assert_array_equal(model.predict(other), unrestrained(model, other))


def test_the_learned_range_grows_with_the_rows():
    x = np.linspace(0, 1, 100)[:, None]
    model = tune(x, 2 * x, kernel="linear").model
    later = model.updated(model.inputs.encode(x + 1), model.outputs.encode(2 * x + 2))
    for own, most in [(model, 2), (later, 4)]:
        np.testing.assert_allclose(own.predict([[-1e4], [1e4]]), [[0], [most]], atol=1e-6)


@pytest.mark.parametrize("name", ["format1", "format2"])
def test_a_stored_model_without_its_range_gets_an_estimate(name):
    model = Model.load(FIXTURES / name / "model.evokm")
    rows = 65535 * np.vstack([unit := np.eye(len(model.inputs.names)), -unit])
    assert model.span is None
    assert np.abs(model.outputs.encode(model.predict(rows))).max() < 4  # standard deviations


@pytest.mark.slow
@pytest.mark.parametrize("native", [True, False])
def test_a_node_and_its_replica_restrain_every_kind_of_query(nodes, arm, native):
    (model, learned, rows), switch = arm, {"EVOKM_NO_NATIVE": "" if native else "1"}
    trainer = nodes(ARM).start(**switch)
    replica = nodes(ARM | {"follow": PORT}, name="/copy", name_server=trainer.name_server)
    load(trainer, model)
    for node in (trainer, replica.start(**switch)):
        client, stream = node.client(), node.port("reaching/predict:i")
        until(lambda client=client: client.status()["version"])
        single, batch = [*map(client.predict, rows)], client.predict(rows)
        streamed = [stream.request({"data": row}) for row in rows.tolist()]
        ways = [a.y for a in single], batch.y, [a["y"] for a in streamed]
        assert within(np.array(ways), learned)
        assert all([*(a.novel for a in single), *batch.novel, *(a["novel"] for a in streamed)])


MAIN = r"""
#include <stdio.h>
#include "arm.h"
int main(void) {
    double x[ARM_INPUTS], y[ARM_OUTPUTS] = {0}, j[ARM_OUTPUTS * ARM_INPUTS];
    while (fread(x, sizeof x, 1, stdin)) {
        double flags[] = {arm_predict(x, y, NULL), arm_jacobian(x, j)};
        fwrite(flags, sizeof flags, 1, stdout);
        fwrite(y, sizeof y, 1, stdout);
    }
    return 0;
}
"""


def not_finite(row):
    return np.array([[value, *row[1:]] for value in (np.nan, -np.nan, np.inf, -np.inf)])


@pytest.mark.slow
@pytest.mark.parametrize("flags", ["-O2", "-O2 -ffast-math", "-Ofast -flto"])
def test_compiled_c_is_safe_under_any_flags(need, arm, tmp_path, flags):
    need(shutil.which("cc"), "install a C compiler")
    model, learned, rows = arm
    model.save(tmp_path / "m")
    evokm("compile", tmp_path / "m", "--name", "arm", "-o", tmp_path)
    (tmp_path / "main.c").write_text(MAIN)
    subprocess.run(["cc", *flags.split(), "main.c", "arm.c", "-lm"], cwd=tmp_path, check=True)
    asked = np.vstack([rows, not_finite(rows[0]), np.full(12, 1e200)])
    output = subprocess.check_output(tmp_path / "a.out", input=asked.tobytes())
    good, bad = np.split(np.frombuffer(output).reshape(len(asked), -1), [len(rows)])
    assert (bad[:, :2] == -1).all() and (bad[:, 2:] == good[-1, 2:]).all()
    assert (good[:, 0] == 1).all() and within(good[:, 2:], learned)


@pytest.fixture(scope="module")
def program(need, tmp_path_factory):
    """The follower, with the flags under which a test for NaN is most easily lost."""
    headers = all(Path("/usr/include", n).exists() for n in ("zmq.hpp", "msgpack.hpp", "zlib.h"))
    need(shutil.which("g++") and headers, "install g++, cppzmq-dev, libmsgpack-cxx-dev, zlib1g-dev")
    evokm("compile", "--follower", "-o", folder := tmp_path_factory.mktemp("asker"))
    (folder / "main.cpp").write_text(SOURCE)
    flags = "-std=c++17 -Ofast -Wall -Wextra -Werror -DMSGPACK_NO_BOOST -pthread -lzmq -lz"
    subprocess.run(["g++", "main.cpp", *flags.split()], cwd=folder, check=True)
    return folder / "a.out"


@pytest.mark.slow
def test_the_follower_is_safe_with_fast_math(program, nodes, spawn, arm):
    (model, learned, rows), node = arm, nodes(ARM).start()
    follower = spawn([program, node.name_server, PORT, 12, 4], **PIPES)
    load(node, model)
    until(lambda: ask(follower, rows[0]).ok)
    answers = [ask(follower, row) for row in rows]
    assert within(np.array([a.y for a in answers]), learned) and all(a.novel for a in answers)
    for row in not_finite(rows[0]):
        assert ask(follower, row)[::4] == (0, answers[-1].y)

    good, nan = node.client().command("model"), np.array(np.nan).tobytes()
    node.stop()
    plan, places = good["plan"], (64, 64 + model.plan().data.nbytes)  # the data, and an output
    spoilt = [plan[:at] + nan + plan[at + 8 :] for at in places]
    changes = [{"plan": own, "crc": zlib.crc32(own)} for own in spoilt] + [{"blend": np.nan}]
    with Network(node.name_server) as network:
        network.serve_names()
        port = network.output(PORT)
        assert network.run(lambda: port.has_readers, 30)
        for change in changes:
            port.write(good | {"version": 9} | change)
        until(lambda: ask(follower, rows[0]).refused == len(changes), 20)
    assert ask(follower, rows[0]).version == 1


@pytest.mark.slow
def test_a_reset_reaches_the_follower_and_a_restart_does_not(program, nodes, spawn, model):
    node = nodes({"blend": 10}).start()
    follower = spawn([program, node.name_server, PORT, 4, 3], **PIPES)
    load(node, model)
    until(lambda: ask(follower, POSE).ok)
    node.client().command("reset")
    until(lambda: not ask(follower, POSE).ok, 20)
    moved = Coding(model.outputs.channels, model.outputs.mean + 10, model.outputs.scale)
    load(node, other := dataclasses.replace(model, outputs=moved))
    first = until(lambda: (answer := ask(follower, POSE)).ok and answer)
    np.testing.assert_allclose(first.y, other.predict(POSE))  # nothing of the discarded one

    def joined(own):
        client = own.start().client()
        until(lambda: client.status()["ports"]["model:o"]["has_readers"])
        return client

    node.stop()
    with_no_state = nodes(name_server=node.name_server)
    for own in (node, with_no_state):
        status = joined(own).status()
        assert status["ports"]["model:o"]["sent"] == bool(status["version"])
        own.stop()
        assert ask(follower, POSE) == first

    node.config["name_server"] = nodes().name_server  # where the follower does not look
    node.name_server = node.config["name_server"]
    node.start().client().command("reset")
    node.kill()
    node.name_server = node.config["name_server"] = with_no_state.name_server
    joined(node)
    until(lambda: not ask(follower, POSE).ok, 20)
    assert ask(follower, POSE).refused == 0


@pytest.mark.slow
def test_a_replica_serves_on_after_a_reset_and_says_so(program, nodes, spawn, model):
    trainer, port = nodes().start(), "/copy/reaching/model:o"
    replica = nodes({"follow": PORT}, name="/copy", name_server=trainer.name_server).start()
    follower = spawn([program, trainer.name_server, port, 4, 3], **PIPES)
    load(trainer, model)
    until(lambda: ask(follower, POSE).ok)
    trainer.client().command("reset")
    until(lambda: not ask(follower, POSE).ok, 20)
    client = replica.client()
    assert len(client.command("history", event="reset")["events"]) == 1
    assert client.status()["ports"]["model:i"]["refused"] == 0
    trainer.stop()
    replica.stop()
    client = replica.start().client()
    assert client.status()["discarded"]
    np.testing.assert_allclose(client.predict(POSE).y, model.predict(POSE))
    version = load(trainer.start(), model)
    until(lambda: ask(follower, POSE).version == version)
    assert not client.status()["discarded"]


def test_a_reset_is_a_bottle_too(nodes, model):
    node, heard = nodes().start(), []
    load(node, model)
    with Network(node.name_server) as network:
        network.read(PORT, lambda request: heard.append(request.body))
        assert network.run(lambda: heard, 20)
        node.client().command("reset")
        assert network.run(lambda: heard[-1].get("reset"), 20)
    text = bottle.to_text(shapes.from_broadcast(heard[-1])[1])
    assert text == "(version 0) (revision 0) (reset true)"


@pytest.mark.slow
def test_readers_follow_again_after_the_network_was_down(namespaces, program, model, tmp_path):
    model.save(tmp_path / "m")
    script = [sys.executable, SUPPORT / "cut_readers.py", tmp_path, program, tmp_path / "m"]
    done = subprocess.run(["unshare", "-rnm", *script], capture_output=True, text=True, timeout=200)
    assert done.returncode == 0, done.stderr


def fields(record, at=()):
    parts = enumerate(record) if isinstance(record, list) else ()
    for key, value in record.items() if isinstance(record, dict) else parts:
        yield (*at, key)
        yield from fields(value, (*at, key))


def test_a_model_file_with_any_bad_field_is_refused_in_one_line_or_is_usable(tmp_path):
    model, path = Model.load(FIXTURES / "format2/model.evokm"), tmp_path / "m"
    whole = model_file.to_record(model) | {"span": np.array([[-1.0, -1], [1, 1]])}
    for *way, key in fields(whole):
        for value in (None, -1, 1e308, np.nan, "a\nb", [-1], np.array([[1.0, 1], [0, 0]])):
            record = part = copy.deepcopy(whole)
            for step in way:
                part = part[step]
            part[key] = value
            path.write_bytes(archive.encode(record))
            try:
                model_file.encode(Model.load(path))
            except EvokmError as error:
                assert str(error).startswith("cannot read the model") and "\n" not in str(error)
    whole["pipeline"]["smoothing"] = -1
    path.write_bytes(archive.encode(whole))
    with pytest.raises(archive.DamagedError):  # so that a node sets it aside
        Model.load(path)
    [line] = evokm("compile", path, "-o", tmp_path, check=False).stderr.splitlines()
    assert "smoothing must be above 0" in line
