import errno
import os
import shutil
import signal
import socket
import stat
from pathlib import Path

import msgpack
import numpy as np
import pytest
import zmq

import kills
from evokm_node import Model
from evokm_node.cli.output import RateLimit
from evokm_node.files import archive
from evokm_node.node.storage.history import History
from evokm_node.node.storage.journal import Journal
from evokm_node.node.storage.store import Store
from evokm_node.simulation.robot import DAMAGES, HEALTHY
from evokm_ports import PortError
from live import evokm, feed, proc_status, until
from streams import Stream

X = [60.0, 10.0, 0.0, 45.0]


def events(client, kind):
    return client.command("history", event=kind)["events"]


def alive(pid):
    try:
        return proc_status(pid, "State") != "Z"
    except OSError:
        return False


@pytest.mark.slow
def test_kills_at_random_moments_lose_nothing(tmp_path):
    assert kills.run(tmp_path, 6, seed=1)["kills"] == 6


def test_a_restart_carries_on_and_a_retry_counts_once(trained, robot):
    x, y = robot.move(30)
    message = {"x": x, "y": y, "client": "arm", "seq": 4}
    train, client = trained.port("reaching/train:i"), trained.client()
    assert [train.request(message)["accepted"] for _ in "12"] == [30, 30]
    before, answer = client.settle(), client.predict(X)
    trained.kill()
    client = trained.start().client()
    assert trained.port("reaching/train:i").request(message)["duplicate"]
    keys = ("version", "accepted", "retunes", "rows", "busy")
    assert [client.status()[key] for key in keys] == [before[key] for key in keys]
    assert before["accepted"] == 530
    np.testing.assert_allclose(client.predict(X).y, answer.y, rtol=1e-6)


@pytest.mark.slow
def test_damage_in_rows_that_no_job_has_seen_is_found_after_a_restart(tmp_path, robot):
    journal = Journal(store := Store(tmp_path), Stream().learner, History(""))
    journal.restore()
    for robot.damage in (HEALTHY, DAMAGES["tool"], DAMAGES["tool"]):
        journal.accept(np.column_stack([np.zeros(1500), *robot.move(1500)]))
    store.close()
    journal = Journal(store := Store(tmp_path), (stream := Stream()).learner, History(""))
    journal.restore()
    store.close()
    stream.settle()
    [drift] = stream.events("drift")
    assert abs(drift["onset"] - 1500) < 300 and stream.error(robot) < 0.005


@pytest.mark.parametrize("fatal", [False, True], ids=["error", "crash"])
def test_a_failure_at_every_write_sync_and_rename_leaves_a_state_that_opens(
    tmp_path, monkeypatch, model, robot, fatal
):
    class Crash(BaseException):
        pass

    rows = np.column_stack([np.zeros(20), *robot.move(20)])

    def opened(folder):
        journal = Journal(store := Store(folder), learner := Stream().learner, History(""))
        journal.restore()
        return journal, store, learner, journal.damage

    def failing(real):
        def call(*arguments):
            calls.append(real.__name__)
            if len(calls) - 1 != doomed:
                return real(*arguments)
            if real.__name__ == "write":
                real(arguments[0], bytes(arguments[1])[: len(arguments[1]) // 2])
            raise Crash if fatal else OSError(errno.EIO, "injected")

        return call

    for doomed in range(1000):
        calls, acknowledged, served = [], 0, 0
        with monkeypatch.context() as patch:
            for name in ("write", "fsync", "replace"):
                patch.setattr(os, name, failing(getattr(os, name)))
            try:
                journal, store, learner, _ = opened(tmp_path / str(doomed))
                for _ in range(4):
                    acknowledged += 20 * journal.accept(rows)
                    learner.adopt(model, "test")
                    journal.checkpoint()
                    served = journal.saved_version
                    acknowledged += 20 * journal.accept(rows)
                    store.sync()
                store.close()
            except Crash:
                pass
        journal, store, learner, damage = opened(tmp_path / str(doomed))
        store.close()
        assert (learner.accepted, damage) == (acknowledged, [])
        assert (learner.serving.version if learner.serving else 0) >= served
        if doomed >= len(calls):
            break
    assert set(calls) == {"write", "fsync", "replace"} and doomed > 40
    assert len(list((tmp_path / str(doomed)).glob("*.log"))) == 3


@pytest.mark.slow
@pytest.mark.parametrize("victims", [1, 99], ids=["newest", "all"])
def test_damaged_files_are_set_aside_and_the_newest_intact_model_serves(trained, robot, victims):
    before = feed(trained.client(), *robot.move(1500), batch=1500)
    feed(trained.client(), *robot.move(20))
    trained.kill()
    folder = trained.state / "reaching"
    spoilt = sorted(folder.glob("*.log"))[-victims:]
    for path in spoilt:
        content = bytearray(path.read_bytes())
        content[200] ^= 1
        path.write_bytes(content)
    client = trained.start().client()
    assert {event["file"] for event in events(client, "damaged")} == {path.name for path in spoilt}
    assert (folder / "damaged" / spoilt[-1].name).exists()
    assert client.status()["accepted"] == 2020
    served = client.predict(X).version
    client.command("rollback", version=before["version"])
    assert served > 0 and client.settle()["version"] > before["version"]


def test_a_full_or_read_only_disk_stops_acknowledgements_but_not_predictions(
    nodes, robot, namespaces
):
    node = nodes()
    node.state.mkdir()
    mount = f'mount -t tmpfs -o size=20m none {node.state} && exec "$@"'
    client = node.start(("unshare", "-rm", "sh", "-c", mount, "sh")).client()
    accepted = feed(client, *robot.move(300))["accepted"]
    filler = Path(f"/proc/{node.process.pid}/root{node.state}/filler")
    with pytest.raises(OSError, match="No space"):
        filler.write_bytes(bytes(21 << 20))
    with pytest.raises(PortError, match="No space left") as refusal:
        client.train(*robot.move(200))
    assert refusal.value.code == "storage" and events(client, "storage_failed")
    assert client.predict(X).version == 1 and client.status()["accepted"] == accepted
    filler.unlink()
    until(lambda: events(client, "storage_restored"))
    assert client.train(*robot.move(200))["accepted"] == 200

    other = nodes()
    shutil.copytree(filler.parent, other.state)
    mount = f'mount --bind -o ro {other.state} {other.state} && exec "$@"'
    client = other.start(("unshare", "-rm", "sh", "-c", mount, "sh")).client()
    assert client.predict(X).version >= 1
    with pytest.raises(PortError, match="Read-only"):
        client.train(X, [0, 0, 0])


def test_two_nodes_share_neither_a_folder_nor_a_name(trained, nodes):
    twin = nodes(state_dir=str(trained.state))
    assert "in use by another node" in evokm("serve", twin.write_config(), check=False).stderr
    twin = nodes(name_server=trained.name_server)
    refusal = evokm("serve", twin.write_config(), check=False)
    assert refusal.returncode and len(refusal.stderr.splitlines()) == 1
    assert "a node called /robot is already running" in refusal.stderr and not twin.state.exists()
    assert "already running" in evokm("serve", trained.write_config(), check=False).stderr
    assert trained.client().predict(X).version == 1


def test_state_for_other_channels_is_refused_with_a_way_forward(trained, tmp_path):
    trained.kill()
    trained.config["mappings"]["reaching"]["inputs"] = 5
    refusal = evokm("serve", trained.write_config(), check=False)
    assert (
        refusal.returncode == 1
        and "x4, x5" in refusal.stderr
        and "export --state" in refusal.stderr
    )
    evokm(
        "export",
        "--state",
        trained.state / "reaching",
        "--rows",
        tmp_path / "r",
        "--model",
        tmp_path / "m",
    )
    assert (
        len((tmp_path / "r").read_text().splitlines()) == 501
        and Model.load(tmp_path / "m").version == 1
    )


@pytest.mark.parametrize(("blow", "word"), [(signal.SIGKILL, "died"), (signal.SIGSTOP, "hung")])
@pytest.mark.slow
def test_a_lost_worker_is_reported_and_replaced_and_spares_other_mappings(nodes, robot, blow, word):
    slow = {"inputs": 4, "outputs": 3, "tuning": {"evaluations": 500}}
    node = nodes(mappings={"reaching": slow, "other": {"inputs": 4, "outputs": 3}}).start()
    client = node.client()
    client.train(*robot.move(300))
    until(lambda: (client.status()["search"] or {}).get("evaluations"))
    os.kill(client.command("status")["workers"][0], blow)
    assert feed(node.client("other"), *robot.move(100))["version"] == 1
    assert client.settle()["version"] == 1
    [failure] = events(client, "job_failed")
    assert word in failure["reason"] and not events(node.client("other"), "job_failed")


@pytest.mark.parametrize("blow", [signal.SIGTERM, signal.SIGINT, signal.SIGKILL])
def test_no_worker_outlives_the_node(nodes, robot, blow):
    node = nodes({"tuning": {"evaluations": 10**6}}).start()
    client = node.client()
    client.train(*robot.move(300))
    until(lambda: (client.status()["search"] or {}).get("evaluations"))
    [worker] = client.command("status")["workers"]
    node.process.send_signal(blow)
    assert node.process.wait(30) == (-blow if blow == signal.SIGKILL else 0)
    until(lambda: not alive(worker), 30)


def test_systemd_hears_readiness_and_the_watchdog(nodes):
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as sock:
        sock.bind(f"\0evokm-test-{os.getpid()}")
        sock.settimeout(30)
        nodes().start(NOTIFY_SOCKET=f"@evokm-test-{os.getpid()}", WATCHDOG_USEC="300000")
        assert [sock.recv(99) for _ in "123"] == [b"READY=1", b"WATCHDOG=1", b"WATCHDOG=1"]


def test_logs_are_rate_limited():
    import logging

    now = [0.0]
    limit = RateLimit(lambda: now[0])
    records = [logging.makeLogRecord({"msg": "again"}) for _ in range(101)]
    assert sum(map(limit.filter, records[:100])) == 10
    now[0] = 11.0
    assert limit.filter(records[100]) and "90 more" in records[100].msg


@pytest.mark.slow
def test_floods_and_deaf_clients_do_not_starve_a_prediction(trained, robot):
    client, (x, y) = trained.client(), robot.move(50_000)
    with (
        zmq.Context() as context,
        context.socket(zmq.DEALER) as deaf,
        context.socket(zmq.DEALER) as flood,
    ):
        deaf.linger = flood.linger = 0
        deaf.rcvhwm, deaf.rcvbuf = 1, 1024
        deaf.connect(trained.endpoint("reaching/predict:io"))
        for _ in range(30_000):
            deaf.send(msgpack.packb({"x": X, "id": "x" * 500}))
        until(lambda: client.status()["ports"]["predict:io"]["unsent"])
        for port in ("train:i", "predict:io"):
            flood.connect(endpoint := trained.endpoint(f"reaching/{port}"))
            received = client.status()["ports"][port]["received"]
            flood.send(msgpack.packb({"x": x.tolist(), "y": y.tolist()}))
            until(lambda: client.status()["ports"][port]["received"] > received)  # noqa: B023
            served = 0
            while not flood.poll(0):
                served += client.predict(X).version > 0
            assert served > 5 and msgpack.unpackb(flood.recv())["ok"]
            flood.disconnect(endpoint)


def test_rollback_steps_past_a_damaged_version_and_reports_it(trained):
    client = trained.client()
    for _ in range(2):
        client.upload(client.download())
    (trained.state / "reaching" / "models" / "2.evokm").write_bytes(b"EVKM, and no more")
    assert client.command("rollback")["version"] == 4
    assert events(client, "promoted")[-1]["reason"] == "rollback to 1"
    assert [event["file"] for event in events(client, "damaged")] == ["2.evokm"]
    assert client.command("versions")["versions"] == [1, 3, 4]


@pytest.mark.parametrize(("at", "lost"), [(10, 0), (500, 20)], ids=["length", "body"])
def test_a_flipped_bit_in_the_last_record_is_reported_with_its_cost(tmp_path, robot, at, lost):
    def opened():
        journal = Journal(store := Store(tmp_path), learner := Stream().learner, History(""))
        journal.restore()
        return journal, store, learner

    journal, store, _ = opened()
    journal.accept(np.column_stack([np.zeros(20), *robot.move(20)]))
    store.close()
    data = bytearray((path := store.segments()[-1]).read_bytes())
    data[data.rindex(archive.MAGIC) + at] ^= 1
    path.write_bytes(data)
    journal, store, learner = opened()
    store.close()
    assert learner.accepted == 20 - lost
    assert [(e["file"], e["lost_rows"]) for e in journal.damage] == [(path.name, lost)]


def test_every_file_is_synced_before_it_is_renamed(tmp_path, monkeypatch, model):
    synced, renamed, fsync, replace = set(), [], os.fsync, os.replace

    def sync(descriptor):
        synced.add(os.fstat(descriptor).st_ino)
        fsync(descriptor)

    def rename(source, target):
        renamed.append(os.stat(source).st_ino in synced)
        synced.clear()
        replace(source, target)

    monkeypatch.setattr(os, "fsync", sync)
    monkeypatch.setattr(os, "replace", rename)
    journal = Journal(store := Store(tmp_path), learner := Stream().learner, History(""))
    journal.restore()
    learner.adopt(model, "test")
    journal.checkpoint()
    for content in (b"one", b"another"):
        journal.save_model("kept", content)
    model.save(tmp_path / "model")
    store.close()
    assert len(renamed) >= 6 and all(renamed)


@pytest.mark.parametrize(
    ("kind", "code", "works"),
    [
        (stat.S_IFDIR, errno.EINVAL, True),
        (stat.S_IFDIR, errno.EIO, False),
        (stat.S_IFREG, errno.EINVAL, False),
    ],
)
def test_a_file_system_need_not_sync_its_folders(tmp_path, monkeypatch, kind, code, works):
    def sync(descriptor, fsync=os.fsync):
        if stat.S_IFMT(os.fstat(descriptor).st_mode) == kind:
            raise OSError(code, os.strerror(code))
        fsync(descriptor)

    monkeypatch.setattr(os, "fsync", sync)
    journal = Journal(store := Store(tmp_path), Stream().learner, History(""))
    assert journal.checkpoint() == works
    store.close()


def test_a_checkpoint_writes_only_what_changed(tmp_path, robot):
    learner = Stream(learning={"window": 200_000, "min_rows": 200_000}).learner
    journal = Journal(store := Store(tmp_path), learner, History(""))
    journal.restore()
    sizes = []
    for count in (100_000, 100):
        journal.accept(np.column_stack([np.full(count, np.nan), *robot.move(count)]))
        while learner.pending:
            learner.step()
        journal.checkpoint()
        sizes.append(sum(path.stat().st_size for path in tmp_path.glob("parts/*")))
    store.close()
    assert sizes[0] > 5 << 20 > 4 * (sizes[1] - sizes[0] + store.segments()[-1].stat().st_size)


def test_a_replica_s_full_disk_shows_and_is_tried_again(trained, nodes, namespaces):
    node = nodes({"follow": "/robot/reaching/model:o"}, name="/c", name_server=trained.name_server)
    node.state.mkdir()
    mount = f'mount -t tmpfs -o size=4m none {node.state} && exec "$@"'
    replica = node.start(("unshare", "-rm", "sh", "-c", mount, "sh")).client()
    until(lambda: events(replica, "promoted"))
    filler = Path(f"/proc/{node.process.pid}/root{node.state}/filler")
    with pytest.raises(OSError, match="No space"):
        filler.write_bytes(bytes(5 << 20))
    version = trained.client().upload(replica.download())
    assert "No space" in until(lambda: replica.status()["storage"])
    assert replica.predict(X).version == version
    filler.unlink()
    until(lambda: events(replica, "storage_restored"))
    assert Model.load(filler.parent / "reaching" / "followed.evokm").version == version
