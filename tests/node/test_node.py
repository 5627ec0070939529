import math
import threading

import msgpack
import numpy as np
import pytest
import zmq

from evokm_node.simulation.robot import ARM, DAMAGES, HEAD, Robot
from evokm_ports import Network, PortError
from live import Node, feed, until
from streams import nmse

X = [60.0, 10.0, 0.0, 45.0]


def events(client, kind):
    return client.command("history", event=kind)["events"]


@pytest.mark.slow
def test_no_prediction_fails_across_a_drift_a_search_and_a_swap(nodes, robot):
    node = nodes().start()
    client, asker = node.client(), node.client()
    feed(client, *robot.move(2000), batch=2000)
    versions, failures, done = [], [], threading.Event()

    def ask():
        while not done.is_set():
            try:
                versions.append(asker.predict(X).version)
            except PortError as error:
                failures.append(error)

    thread = threading.Thread(target=ask)
    thread.start()
    robot.damage = DAMAGES["tool"]
    status = feed(client, *robot.move(500), batch=100)
    until(lambda: versions[-1] == status["version"])
    done.set()
    thread.join()
    assert not failures and versions == sorted(versions) and versions[-1] > versions[0]
    assert status["drifts"] == 1
    x, y = robot.workspace()
    assert nmse(np.array(client.predict(x).y), y) < 0.03


@pytest.fixture(scope="module")
def shared(tmp_path_factory):
    mappings = {name: {"inputs": 4, "outputs": 3} for name in ("reaching", "empty")}
    with Node(tmp_path_factory.mktemp("shared"), mappings=mappings) as node:
        feed(node.start().client(), *Robot(0).move(300))
        yield node


@pytest.mark.parametrize(
    ("port", "message", "code", "cause"),
    [
        ("reaching/predict:io", {"x": [1, 2, 3]}, "bad_request", "length 3"),
        ("reaching/predict:io", {"x": [1, 2, math.nan, 4]}, "bad_request", "x[2] is NaN"),
        ("reaching/predict:io", {"x": [1, "1.5", 3, 4]}, "bad_request", "'1.5'"),
        ("reaching/predict:io", {"x": [1, True, 3, None]}, "bad_request", "True"),
        ("reaching/predict:io", {"x": [X, [1e300] * 4]}, "bad_request", "x[1][0]"),
        ("reaching/predict:io", {}, "bad_request", "'x' is missing"),
        ("reaching/predict:io", {"x": [X] * 50_001}, "too_large", "50000"),
        ("reaching/predict:io", b"\xc1 hello", "bad_message", "not a msgpack"),
        ("reaching/predict:io", b"", "bad_message", "not a msgpack"),
        ("reaching/predict:io", msgpack.packb([1, 2]), "bad_message", "map"),
        ("reaching/predict:io", b"\x91" * 5000, "too_large", "nested"),
        ("empty/predict:io", {"x": X}, "no_model", "no model"),
        ("empty/retrain:i", {"wait": True}, "bad_request", "at least 10 rows"),
        ("reaching/train:i", {"x": X, "y": [1, 2]}, "bad_request", "y has length 2"),
        ("reaching/train:i", {"x": X, "y": [1, 2, math.inf]}, "bad_request", "y[2] is inf"),
        ("reaching/train:i", {"x": X, "y": [1, 2, 3], "t": "now"}, "bad_request", "'now'"),
        ("reaching/train:i", {"x": [X, X], "y": [[1, 2, 3]]}, "bad_request", "2 rows"),
        ("reaching/input:i", {"data": X}, "bad_request", "'t' is missing"),
        ("cmd:i", {"op": "explode"}, "bad_request", "the ops are"),
        ("cmd:i", {"op": "reset"}, "bad_request", "must say which"),
        ("cmd:i", {"op": "reset", "mapping": "../x"}, "not_found", "reaching"),
        ("cmd:i", {"op": "save", "mapping": "reaching", "name": "../../x"}, "bad_request", "name"),
        ("cmd:i", {"op": "load", "mapping": "reaching", "name": "/etc/x"}, "bad_request", "name"),
        ("cmd:i", {"op": "load", "mapping": "reaching", "model": b"junk"}, "bad_request", "evokm"),
    ],
    ids=lambda value: str(value)[:24],
)
def test_bad_input_gets_its_cause_and_changes_nothing(shared, port, message, code, cause):
    client = shared.client()
    before = client.predict(X), client.status()["accepted"]
    with zmq.Context() as context, context.socket(zmq.REQ) as sock:
        sock.linger, sock.rcvtimeo = 0, 30_000
        sock.connect(shared.endpoint(port))
        sock.send(message if isinstance(message, bytes) else msgpack.packb(message | {"id": [7]}))
        reply = msgpack.unpackb(sock.recv())
    assert (reply["ok"], reply["error"]["code"]) == (False, code)
    assert cause in reply["error"]["message"]
    assert reply.get("id") == (None if isinstance(message, bytes) else [7])
    assert (client.predict(X), client.status()["accepted"]) == before


def test_answers_have_the_shape_of_their_question(shared):
    client = shared.client()
    one, many = (
        client.predict(np.float32(X), jacobian=True),
        client.predict([X, [900] * 4] * 99, jacobian=True),
    )
    assert np.shape(many.y) == np.shape(many.std) == (198, 3) and many.novel[1] is True
    for key in ("y", "std", "novel", "jacobian"):
        np.testing.assert_allclose(getattr(one, key), getattr(many, key)[-2], rtol=1e-5)
    assert np.shape(one.jacobian) == (3, 4) and client.predict([]).y == []


def test_bad_rows_are_counted_and_the_rest_are_kept(nodes):
    client = nodes({"outputs": [{"name": "yaw", "limits": [-90, 90]}]}).start().client()
    x = [X, [1, 2], [1, 2, 3, math.nan], X, X, None, X]
    reply = client.train(x, [[1], [1], [1], ["a"], [3600], [1], 2.5])
    assert (reply["accepted"], reply["rejected"]) == (2, 5) and "row 1" in reply["first_flaw"]
    status = client.status()
    reasons = ["wrong_length", "not_finite", "not_a_number", "out_of_limits", "not_a_row"]
    assert status["rejected"] == dict.fromkeys(reasons, 1) and status["faults"] == 2
    assert [event["channels"] for event in events(client, "fault")] == [["x4"], ["yaw"]]
    assert client.train([[1]], [[1]])["accepted"] == 0
    assert client.command("rows")["y"] == [[1], [2.5]] and events(client, "fault_cleared")


def test_the_commands(trained, robot):
    client = trained.client()
    first = client.predict(X)
    client.command("save", name="first")
    client.command("pause")
    assert client.train(*robot.move(10))["reasons"] == {"paused": 10}
    client.command("resume")
    client.command("load", name="first")
    assert feed(client, *robot.move(1500), batch=1500)["version"] > 1
    assert client.predict(X).y != first.y

    newest = client.status()["version"]
    assert client.command("rollback", version=1)["version"] == newest + 1
    np.testing.assert_allclose(client.predict(X).y, first.y, rtol=1e-9)
    client.command("pin")
    feed(client, *robot.move(100))
    with pytest.raises(PortError, match="pinned"):
        client.retrain()
    assert client.predict(X).revision == 0
    client.command("unpin")

    retunes = client.settle()["retunes"]
    client.retrain()
    assert client.command("cancel")["cancelled"] and client.settle()["retunes"] == retunes
    outcome = client.retrain(wait=True)
    assert outcome["event"] == ("promoted" if outcome["promoted"] else "refused")
    assert client.status()["retunes"] == retunes + 1 and outcome["serving_error"] > 0

    newest = client.status()["version"]
    client.command("reset")
    assert (client.status()["version"], client.status()["rows"]) == (0, 0)
    assert client.command("load", name="first")["version"] == newest + 1
    np.testing.assert_allclose(client.predict(X).y, first.y, rtol=1e-9)


@pytest.mark.slow
def test_contexts_and_contacts_over_the_ports(nodes, robot):
    node, heard = nodes({"outputs": HEAD}).start(), []
    client = node.client()
    feed(client, *robot.move(2500), batch=2500)
    with Network(node.name_server) as network:
        network.read("/robot/reaching/residual:o", lambda request: heard.append(request.body))
        assert network.run(lambda: client.status()["ports"]["residual:o"]["has_readers"], 30)
        (x, y), t = robot.move(150), 100 + np.arange(150) / 50
        y[50:100, 0] += 12
        client.train(x, y, t)
        assert network.run(lambda: len(heard) == 150, 30)
    assert [message["t"] for message in heard] == t.tolist() and heard[0]["names"] == HEAD
    flagged = {row for row, message in enumerate(heard) if message["contact"]}
    # The alarm is a mean over 0.1 s, or five rows, and so flags the rows from 54 to 105.
    assert {*range(55, 100)} <= flagged <= {*range(50, 107)}
    assert heard[99]["data"][0] == pytest.approx(12, abs=1.5) and heard[99]["z"][0] > 10
    [ended] = events(client, "contact_ended")
    assert (ended["onset_t"], ended["end_t"], [*ended["sizes"]]) == (t[50], t[99], ["neck_yaw"])

    node.cli("control", "rename", "--name", "empty")
    before, robot.damage = client.predict(X), DAMAGES["tool"]
    assert client.command("context", name="full")["context"] == 2
    feed(client, *robot.move(300))
    node.kill()
    client = node.start().client()
    assert "empty" in node.cli("control", "contexts").stdout and client.predict(X).y != before.y
    with pytest.raises(PortError, match="the serving one"):
        client.command("forget", context="full")
    client.command("context", name="empty")
    assert (np.abs(np.subtract(client.predict(X).y, before.y)) < 0.2 * np.array(before.std)).all()
    node.cli("control", "forget", "--context", 2)
    status = client.status()
    assert [status[key] for key in ("state", "context", "contexts", "contacts")] == [
        "healthy",
        1,
        1,
        1,
    ]


def test_a_tuned_model_is_a_starting_point_unless_its_channels_differ(nodes, model, tmp_path):
    model.save(tmp_path / "m")
    client = nodes({"model": str(tmp_path / "m"), "inputs": ARM}).start().client()
    np.testing.assert_allclose(client.predict(X).y, model.predict(X))
    named = client.command("model")["model"]
    with pytest.raises(PortError, match="the model's inputs are shoulder_pitch"):
        nodes({"inputs": ARM[::-1]}).start().client().command("load", model=named)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("labels", "task"), [(["slip", "grip"], "classification"), ([2, 4], "auto")]
)
def test_labels_go_over_ports_and_survive_a_restart(nodes, labels, task):
    node = nodes({"inputs": 2, "outputs": 1, "tuning": {"task": task}}).start()
    x = np.random.default_rng(0).normal(size=(200, 2))
    feed(node.client(), x, [[labels[int(row[0] > 0)]] for row in x])
    node.kill()
    answer = node.start().client().predict([[-1, 0], [1, 0]]).y
    assert repr(answer) == repr([[label] for label in labels])


def test_sensors_are_picked_paired_watched_and_predicted_for(nodes, robot, tmp_path, spawn):
    sources = {
        "input_from": [
            {"port": "/upper:o", "channels": [2, 3, 4]},
            {"port": "/elbow:o", "channels": ["e"]},
        ],
        "target_from": "/head:o",
    }
    node = nodes({"inputs": ARM, "outputs": HEAD, "silence": 0.5} | sources).start()
    client, heard = node.client(), []
    with Network(node.name_server) as network:
        upper, elbow, head = ports = [network.output(f"/{n}:o") for n in ("upper", "elbow", "head")]
        assert network.run(lambda: all(port.has_readers for port in ports), 30)
        x, y = robot.move(300)
        for _ in range(2):  # the second time, the clock jumps back
            for t, (a, b) in enumerate(zip(x, y, strict=True)):
                upper.write(t=t, data=[99, *a[:3]])
                elbow.write(t=t, data=[0, a[3]], names=["wrist", "e"])
                head.write(t=t, data=b[::-1], names=HEAD[::-1])
            until(lambda: client.status()["accepted"] >= 300 + 290 * _)  # noqa: B023
        rows = client.command("rows")
        assert (rows["x"][:300], rows["y"][:300]) == (x.tolist(), y.tolist())
        assert len(events(client, "clock_reset")) == 3
        until(lambda: len(client.settle()["pairing"]["silent"]) == 3)

        network.read("/robot/reaching/predict:o", lambda request: heard.append(request.body))
        for port in (upper, elbow):
            network.connect(port.name, "/robot/reaching/predict:i")

        def streams():
            upper.write(t=999.5, data=[0, *X[:3]])
            elbow.write(t=999.5, data=X[3:], names=["e"])
            return network.run(lambda: heard, 0.05)

        until(streams)
        assert heard[0]["t"] == 999.5 and heard[0]["data"] == heard[0]["y"]
        np.testing.assert_allclose(heard[0]["y"], client.predict(X).y, atol=1)
        assert events(client, "source_back")


@pytest.mark.slow
def test_a_replica_follows_joins_late_and_outlives_the_trainer(trained, nodes, robot):
    trainer = trained.client()
    replica = nodes(
        {"follow": "/robot/reaching/model:o"}, name="/copy", name_server=trained.name_server
    )
    client = replica.start().client()

    def agrees():
        return client.status()["version"] and client.predict(X) == trainer.predict(X)

    until(agrees)
    first = client.predict(X).version
    trainer.upload(trainer.download())
    trainer.train(*robot.move(1500))
    while trainer.status()["busy"]:
        client.predict(X)  # raises if it fails
    until(agrees)
    last = client.predict(X)
    assert last.version > first
    with pytest.raises(PortError, match="only predicts"):
        client.train(X, [0, 0, 0])
    trained.kill()
    assert replica.client().predict(X) == last  # a new client, so the replica serves the names now
    assert replica.stop() == 0
    assert replica.start().client().predict(X) == last
