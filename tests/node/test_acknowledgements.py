"""What an `ok` for rows promises, on a disk that is slow, fails or loses power."""

import contextlib
import subprocess
import sys
import threading

import msgpack
import numpy as np
import pytest
import zmq

from evokm_node import Client
from live import free_endpoint, until
from storing import LIMITED, Disk, X, Y, history, refusal


@contextlib.contextmanager
def dealer(node):
    with zmq.Context() as context, context.socket(zmq.DEALER) as sock:
        sock.linger, sock.rcvtimeo = 0, 30_000
        sock.connect(node.endpoint("reaching/train:i"))
        yield lambda **m: sock.send(msgpack.packb(m)), lambda: msgpack.unpackb(sock.recv())


def test_a_power_cut_loses_nothing_that_was_acknowledged(nodes, robot):
    disk = Disk(node := nodes({"learning": {"min_rows": 1000}}))
    client = node.client()
    client.train(*robot.move(50))
    client.command("rename", name="empty")
    client.train(*robot.move(50))
    client.train(X, Y)
    disk.cut_power()
    client = node.start().client()
    assert client.status()["accepted"] == 101
    assert client.command("contexts")["contexts"][0]["name"] == "empty"


def test_replies_wait_for_a_sync_that_they_share_while_the_node_serves_on(nodes):
    disk = Disk(node := nodes({"learning": {"min_rows": 1000}}))
    client = node.client()
    with dealer(node) as (send, receive):
        disk.hold.touch()
        before = len(disk.syncs())
        for seq in [*range(100), 0]:
            send(x=X, y=Y, client="arm", seq=seq, id=seq)
        send(x=[X], y=[Y], id="batch")
        send(x=X, y=Y, wait=False, id="row")
        send(x=[X], y=[Y], wait=False, id="rows")
        assert [receive()["id"] for _ in "12"] == ["row", "rows"]
        assert client.settle()["accepted"] == 103
        disk.hold.unlink()
        replies = [receive() for _ in range(102)]
    assert all(reply["ok"] for reply in replies) and replies[100]["duplicate"]
    syncs = [thread for *_, path, thread in disk.syncs()[before:] if path.endswith(".log")]
    assert set(syncs) == {"sync"} and len(syncs) < 10


def test_a_failed_sync_is_no_ok_even_for_a_retry(nodes):
    disk = Disk(node := nodes())
    train, client = node.port("reaching/train:i"), node.client()
    row, batch = ({"x": x, "y": y, "client": "arm"} for x, y in ((X, Y), ([X, X], [Y, Y])))
    for seq, message in enumerate((row, batch)):
        disk.fail.write_text(".")
        assert [refusal(train.request, message | {"seq": seq}) for _ in "12"] == ["storage"] * 2
        assert history(client)[-1]["event"] == "storage_failed"
        disk.fail.unlink()
        until(lambda: not client.status()["storage"])
        assert train.request(message | {"seq": seq})["ok"]
    disk.cut_power()
    assert node.start().client().status()["accepted"] == 3


def test_a_slow_disk_can_opt_out(nodes):
    disk = Disk(node := nodes(sync=False))
    disk.hold.touch()
    assert node.client().train(X, Y)["accepted"] == 1
    until((node.folder / "held").exists)  # it is synced all the same, in time


def test_a_loop_trains_without_waiting_and_hears_of_refusals_later(nodes):
    disk = Disk(node := nodes({"inputs": LIMITED, "learning": {"min_rows": 1000}}))
    client, x = node.client(), np.array(X)
    disk.hold.touch()
    for x[0] in [*range(200), 5000, np.nan]:  # one array, filled anew
        report = client.train(x, Y, wait=False)
    assert (report["waiting"], report["accepted"]) == (202, 0)
    assert refusal(client.train, [X, X], [Y], wait=False) == "bad_request"
    until(lambda: client.status()["accepted"])
    disk.fail.write_text(".")
    disk.hold.unlink()
    until(lambda: "Input/output" in (client.train([], [], wait=False)["error"] or ""))
    disk.fail.unlink()
    client.command("pause")  # which must not overtake them
    report = client.flush()
    assert [report[key] for key in ("accepted", "rejected", "waiting")] == [200, 2, 0]
    assert [row[0] for row in client.command("rows")["x"]] == [*range(200)]
    client.train([X], [Y], wait=False)
    assert client.flush()["reasons"]["paused"] == 1


def test_rows_for_a_node_that_is_away_take_bounded_memory(monkeypatch):
    monkeypatch.setattr("evokm_node.backlog.ROOM", 100_000)
    with Client("/robot/reaching", free_endpoint(), timeout=0.2) as client:
        for _ in range(5000):
            report = client.train(X, Y, wait=False)
        assert 0 < report["waiting"] == 5000 - report["overflow"] < 1000
        assert refusal(client.flush) == "timeout"


def test_a_timed_replay_does_not_wait_for_the_disk_at_each_row(nodes, robot, tmp_path):
    node = nodes({"learning": {"min_rows": 1000}}).start()
    np.savetxt(path := tmp_path / "rows.csv", np.hstack(robot.move(400)), delimiter=",")
    columns = ["--inputs", "1-4", "--outputs", "5-7", "--batch", 1, "--rate", 10**5]
    assert '"accepted": 400' in node.cli("replay", path, *columns, "--json").stdout
    status = node.client().status()
    assert status["accepted"] == 400 > status["ports"]["train:i"]["received"]


SENDER = f"""
import multiprocessing, sys
from evokm_node import Client

def send():
    client = Client("/robot/reaching", sys.argv[1], timeout=float(sys.argv[2]))
    for _ in range(500):
        client.train({X}, {Y}, wait=False)
    return client
"""
ENDINGS = {
    "exit": "client = send()",
    "error": "client = send(); sys.exit(1)",
    "close": "send().close()",
    "with": "with send(): pass",
    "collected": "send()",
    "child": "multiprocessing.get_context('fork').Process(target=send).start()",
}


def sender(ending, name_server, timeout):
    """What the program says as it ends."""
    command = [sys.executable, "-c", SENDER + ENDINGS[ending], name_server, str(timeout)]
    return subprocess.run(command, capture_output=True, text=True, timeout=60).stderr


@pytest.mark.slow
def test_a_program_that_ends_without_a_flush_sends_its_rows(nodes):
    client = (node := nodes({"learning": {"min_rows": 5000, "window": 5000}}).start()).client()
    for count, ending in enumerate(ENDINGS, 1):
        assert sender(ending, node.name_server, 30) == "", ending
        assert client.status()["accepted"] == 500 * count, ending
    client.command("pause")
    assert "rejected 500 rows" in sender("exit", node.name_server, 30)


@pytest.mark.parametrize("ending", ENDINGS)
def test_a_program_whose_node_is_gone_ends_and_says_what_is_lost(ending):
    assert "500 rows may not have reached /robot/reaching" in sender(ending, free_endpoint(), 0.1)


def test_a_collected_client_sends_its_rows_and_leaves_no_thread(nodes):
    node = nodes()
    client = Client("/robot/reaching", node.name_server, timeout=60)
    before = set(threading.enumerate())
    client.train(X, Y, wait=False)
    [thread] = set(threading.enumerate()) - before
    del client  # which must not wait for the node
    node.start()
    until(lambda: not thread.is_alive(), 30)
    assert node.client().status()["accepted"] == 1
