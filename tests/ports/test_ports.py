import json
import subprocess
import sys
import threading

import msgpack
import numpy as np
import pytest
import zmq

from evokm_ports import Connection, NameServer, Network, PortError
from live import EVOKM, evokm, free_endpoint, until

PIPE = subprocess.PIPE


@pytest.fixture
def names():
    with NameServer(free_endpoint()) as server:
        yield server.endpoint


def pump(*networks, until_):
    def step():
        for network in networks:
            network.run(timeout=0.005)
        return until_()

    until(step)


def test_the_package_loads_no_numpy():
    code = "import sys, evokm_ports.yarp.bridge, evokm_node.client, evokm_node.cli.live.port"
    code += "; print({'numpy', 'scipy'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"


def test_a_connection_returns_after_any_restart_in_any_order():
    address, heard = free_endpoint(), []

    def flows():
        token = len(heard), np.random.rand()
        pump(writer, reader, until_=lambda: out.write(data=token) or list(token) in heard)

    def open_reader():
        network = Network(address)
        network.input("/in:i", lambda request: heard.append(request.body["data"]))
        return network

    reader, writer = open_reader(), Network(address)
    out = writer.output("/out:o")
    writer.connect("/out:o", "/in:i")
    server = NameServer(address)  # last of all
    flows()
    writer.close()
    out = (writer := Network(address)).output("/out:o")
    flows()
    server.close()
    reader.close()
    reader, server = open_reader(), NameServer(address)  # only the writer remembers now
    flows()
    with Connection(None, address) as link:
        link.request({"op": "disconnect", "from": "/out:o", "to": "/in:i"})
    pump(writer, reader, until_=lambda: not out.has_readers)
    for part in (reader, writer, server):
        part.close()


def test_a_name_in_use_is_refused_until_its_holder_dies(names, spawn):
    holder = spawn([*EVOKM, "port", "write", "/a:o", "--name-server", names], stdin=PIPE)
    evokm("port", "wait", "/a:o", "--name-server", names)
    with Network(names) as network:
        with pytest.raises(PortError, match="/a:o is in use"):
            network.output("/a:o")
        holder.kill()
        holder.wait()
        assert network.output("/a:o").name == "/a:o"


def test_latest_only_skips_and_a_full_queue_loses_and_both_count(names):
    with Network(names) as writer, Network(names) as reader:
        out, heard = writer.output("/out:o", queue=100), {True: [], False: []}
        ports = {
            latest: reader.read(
                "/out:o", lambda r, k=latest: heard[k].append(r.body["seq"]), latest=latest
            )
            for latest in heard
        }
        pump(writer, reader, until_=lambda: out.write() or all(heard.values()))
        for _ in range(30_000):  # far more than the queues hold, while the reader is stalled
            out.write(data=b"x" * 1000)
        flooded = out.seq
        pump(
            writer,
            reader,
            until_=lambda: out.write() or all(h[-1] > flooded for h in heard.values()),
        )
    for latest, seqs in heard.items():
        counts = ports[latest].counts
        assert seqs == sorted(seqs) and counts["lost"] > 0
        assert (counts["skipped"] > 500) == latest
        assert len(seqs) + counts["lost"] + counts["skipped"] >= seqs[-1] - seqs[0] + 1


def test_a_late_reply_is_never_taken_and_a_timed_out_request_never_runs(names):
    with Connection("/echo:io", names, timeout=0.2) as link, Network(names) as network:
        with pytest.raises(PortError, match="no port is called /echo:io"):
            link.request({"n": 0})
        requests = []

        def answer_late(request):
            request.defer()
            requests.append(request)
            if len(requests) == 2:
                for waiting in requests:
                    waiting.reply({"n": waiting.body["n"]})

        network.input("/echo:io", answer_late)
        thread = threading.Thread(target=network.run)
        thread.start()
        try:
            with pytest.raises(PortError) as error:
                link.request({"n": 1}, 1.0)
            assert error.value.code == "timeout"
            assert link.request({"n": np.float32(2)}, 30)["n"] == 2
        finally:
            network.stop()
            thread.join()
    assert [request.body["n"] for request in requests] == [1, 2]


def test_a_bare_sensor_joins_and_its_connection_outlives_the_node(nodes):
    node = nodes().start()
    with zmq.Context() as context, context.socket(zmq.XPUB) as sensor:
        sensor.linger, sensor.rcvtimeo, sensor.xpub_verbose = 0, 30_000, True
        sensor.bind("tcp://127.0.0.1:*")
        entry = {"name": "/bare:o", "endpoint": sensor.last_endpoint.decode(), "kind": "output"}
        node.port(None).request({"op": "register", **entry})
        node.cli("port", "connect", "/bare:o", "/robot/reaching/train:i")
        for count in (1, 2):
            until(lambda: sensor.recv() == b"\1")
            sensor.send(msgpack.packb({"seq": count, "t": 0.0, "x": [1, 2, 3, 4], "y": [5, 6, 7]}))
            client = node.client()
            until(lambda: client.status()["accepted"] == count)  # noqa: B023
            node.kill()
            node.start()


def test_the_port_commands(spawn):
    at = ["--name-server", free_endpoint()]
    server = spawn([*EVOKM, "names", *at])
    reader = spawn([*EVOKM, "port", "read", "/in", "--count", 2001, *at], stdout=PIPE)
    evokm("port", "wait", "/in", *at)
    assert "/in  input" in evokm("port", "list", *at).stdout
    assert (
        json.loads(evokm("port", "rpc", "/in", '{"op": "describe"}', *at).stdout)["received"] == 0
    )
    lines = "".join(f"{n} 0.5\n" for n in range(2000)) + '{"word": "end"}\n'
    writer = spawn([*EVOKM, "port", "write", "/out", "/in", *at], stdin=PIPE)
    writer.stdin.write(lines)
    writer.stdin.close()
    heard = [json.loads(line) for line in reader.stdout]
    assert [m["data"] for m in heard[:-1]] == [[n, 0.5] for n in range(2000)]
    assert heard[-1]["word"] == "end" and writer.wait() == reader.wait() == 0
    evokm("port", "disconnect", "/out", "/in", *at)
    assert "not connected" in evokm("port", "disconnect", "/out", "/in", *at, check=False).stderr
    assert (
        "no port is called"
        in evokm("port", "wait", "/x", "--timeout", 0.1, *at, check=False).stderr
    )
    server.terminate()
    assert server.wait() == 0


@pytest.mark.slow
def test_connections_survive_whichever_node_serves_names(nodes):
    def connections(node):
        return [link["from"] for link in node.port(None).request({"op": "list"})["connections"]]

    def kept(node, source):
        file = node.state / "names.json"
        return file.exists() and source in file.read_text()

    first = nodes().start()
    second = nodes(name="/other", name_server=first.name_server)
    for source in ("/arm:o", "/old:o"):
        first.cli("port", "connect", source, "/robot/reaching/input:i")
    first.kill()
    second.start()  # it serves names, and has never heard of them
    first.start()
    until(lambda: connections(first) == ["/arm:o", "/old:o"])

    first.cli("port", "connect", "/head:o", "/robot/reaching/target:i")
    until(lambda: kept(first, "/head:o"))
    first.kill()
    second.cli("port", "disconnect", "/old:o", "/robot/reaching/input:i", check=False)
    first.start()
    until(lambda: not kept(first, "/old:o"))
    second.kill()  # so the first takes over
    until(lambda: connections(first) == ["/arm:o", "/head:o"])


def test_port_write_waits_for_the_readers_that_it_should_have(nodes, spawn):
    node = nodes().start()
    node.cli("port", "connect", "/rows:o", "/robot/reaching/train:i")
    command = [*EVOKM, "port", "read", "/rows:o", "--count", 30, "--name-server", node.name_server]
    reader, names, client = spawn(command, stdout=PIPE), node.port(None), node.client()
    until(lambda: names.request({"op": "list"})["readers"] == {"/rows:o": 2})
    node.cli("port", "write", "/rows:o", "--timeout", 30, input="1 2 3 4 5 6 7\n" * 30)
    until(lambda: client.status()["accepted"] == 30)
    assert len(reader.stdout.readlines()) == 30
    typo = node.cli("port", "write", "/a:o", "/robot/reaching/trian:i", "--timeout", 1, check=False)
    assert typo.returncode == 1 and "did you mean /robot/reaching/train:i" in typo.stderr
