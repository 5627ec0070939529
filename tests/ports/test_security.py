import contextlib
import subprocess
import sys

import msgpack
import pytest
import zmq

from evokm_ports import Connection, Keys, Network, PortError
from live import evokm, feed
from places import SUPPORT

X = [60.0, 10.0, 0.0, 45.0]


@pytest.fixture
def keys(tmp_path):
    folder = tmp_path / "keys"
    evokm("keys", folder, "operator", "stranger")
    evokm("keys", folder, "controller", "--read-only")
    (folder / "stranger.public").unlink()
    return {path.stem: path for path in folder.glob("*.secret")}


def test_only_listed_keys_get_in_and_a_read_only_key_changes_nothing(nodes, keys, robot):
    operator, controller, stranger = (
        Keys.load(keys[n]) for n in ("operator", "controller", "stranger")
    )
    node = nodes(client_keys=operator, keys=str(keys["node"])).start()
    feed(node.client(), *robot.move(100))
    assert keys["node"].stat().st_mode & 0o777 == 0o600
    assert "/robot/reaching" in node.cli("status", "--keys", keys["controller"]).stdout

    def ask(port, **message):
        with Connection(
            port and f"/robot/{port}", node.name_server, keys=controller, timeout=30
        ) as link:
            return link.request(message)

    assert ask("reaching/predict:io", x=X)["version"] == 1
    for port, message in [
        ("reaching/train:i", {"x": X, "y": [0, 0, 0]}),
        ("reaching/input:i", {"data": X, "t": 0}),
        ("reaching/retrain:i", {}),
        ("cmd:i", {"op": "reset"}),
        (None, {"op": "unregister", "name": "/robot/cmd:i"}),
        (None, {"op": "connect", "from": "/a", "to": "/robot/reaching/train:i"}),
    ]:
        with pytest.raises(PortError) as refusal:
            ask(port, **message)
        assert refusal.value.code == "forbidden"
    with Network(node.name_server, keys=controller) as network:
        heard = []
        network.read("/robot/reaching/model:o", lambda request: heard.append(request.body))
        assert network.run(lambda: heard, 30)

    entries = node.port(None).request({"op": "list"})["ports"]
    entries.append({"endpoint": node.name_server, "kind": "input"})
    failures = (
        zmq.EVENT_HANDSHAKE_FAILED_AUTH
        | zmq.EVENT_HANDSHAKE_FAILED_PROTOCOL
        | zmq.EVENT_DISCONNECTED
    )
    with zmq.Context() as context:
        for entry, key in ((entry, key) for entry in entries for key in (stranger, None)):
            with context.socket(zmq.DEALER if entry["kind"] == "input" else zmq.SUB) as sock:
                sock.linger = 0
                if key:
                    sock.curve_publickey, sock.curve_secretkey = (
                        key.public.encode(),
                        key.secret.encode(),
                    )
                    sock.curve_serverkey = key.name_server.encode()
                with sock.get_monitor_socket(failures | zmq.EVENT_HANDSHAKE_SUCCEEDED) as monitor:
                    sock.connect(entry["endpoint"])
                    if entry["kind"] == "input":
                        # Once refused, the socket has no peer, and a blocking send never returns.
                        with contextlib.suppress(zmq.Again):
                            sock.send(msgpack.packb({"op": "reset"}), zmq.DONTWAIT)
                    assert monitor.poll(30_000)
                    assert int.from_bytes(monitor.recv_multipart()[0][:2], sys.byteorder) & failures
                    sock.disable_monitor()
    status = node.client().status()
    assert (status["version"], status["accepted"]) == (1, 100)


def test_every_port_listens_on_loopback_by_default(trained):
    entries = trained.port(None).request({"op": "list"})["ports"]
    assert len(entries) == 13 and all(e["endpoint"].startswith("tcp://127.0.0.1:") for e in entries)


@pytest.mark.parametrize(
    ("config", "cause"),
    [
        ({"name_server": "tcp://0.0.0.0:7600"}, "insecure"),
        ({"host": "192.0.2.1"}, "insecure"),
        ({"keys": "missing.secret", "insecure": True}, "cannot read the key file"),
    ],
)
def test_it_fails_closed(nodes, namespaces, config, cause):
    path = nodes(**config).write_config()
    serve = f"ip link set lo up && {sys.executable} -m evokm_node serve {path}"
    done = subprocess.run(
        ["unshare", "-rn", "sh", "-c", serve], capture_output=True, text=True, timeout=60
    )
    assert done.returncode == 1 and cause in done.stderr


@pytest.mark.slow
def test_a_cut_link_between_two_hosts_heals_and_the_gap_is_counted(namespaces, keys, tmp_path):
    script = SUPPORT / "two_hosts.py"
    command = ["unshare", "-rnm", sys.executable, script, tmp_path, keys["node"], keys["operator"]]
    done = subprocess.run(command, capture_output=True, text=True, timeout=200)
    assert done.returncode == 0, done.stderr
    assert int(done.stdout) > 100
