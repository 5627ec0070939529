"""Run in a network namespace of its own by test_safe_defaults.py: model:o over a failing link."""

import contextlib
import subprocess
import sys
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[2] / "tools"))
from asker import PIPES, ask
from live import Node, until

POSE, NAMES, PORT = [60, 10, 0, 45], "tcp://10.77.0.1:7600", "/robot/reaching/model:o"
folder, program, model = map(Path, sys.argv[1:])


def sh(command):
    return subprocess.check_output(command, shell=True, text=True)


with contextlib.ExitStack() as stack:

    def start(*command):
        process = stack.enter_context(subprocess.Popen(command, text=True, **PIPES))
        stack.callback(process.kill)
        return process

    host = start("unshare", "-n", "sh", "-c", "ip link set lo up && echo && exec cat")
    host.stdout.readline()
    there = ("nsenter", "-t", str(host.pid), "-n")
    far = f"{' '.join(there)} ip"
    sh(f"ip link set lo up && ip link add near type veth peer name far netns {host.pid}")
    sh("ip address add 10.77.0.1/24 dev near && ip link set near up")
    sh(f"{far} address add 10.77.0.2/24 dev far && {far} link set far up")
    config = {"name_server": NAMES, "insecure": True}
    trainer = stack.enter_context(Node(folder / "trainer", **config)).start().client()
    copy = stack.enter_context(Node(folder / "copy", {"follow": PORT}, name="/copy", **config))
    replica, follower = copy.start(there).client(), start(*there, program, NAMES, PORT, "4", "3")

    @contextlib.contextmanager
    def outage():
        """It lasts until the node has given its readers up."""
        # TCP sends no keepalive while it waits for an acknowledgement, and retries for minutes.
        until(lambda: "unacked" not in sh("ss --tcp --info state established dst 10.77.0.2"))
        sh(f"{far} link set far down")
        until(lambda: not trainer.status()["ports"]["model:o"]["has_readers"])
        yield
        sh("ip neighbour flush dev near")  # or its farewell would still be waiting to be sent
        sh(f"{far} link set far up")

    def both_serve(version):
        until(lambda: ask(follower, POSE).version == version, 20)
        until(lambda: replica.status()["version"] == version, 20)

    both_serve(trainer.command("load", model=model.read_bytes())["version"])
    with outage():
        newer = trainer.command("load", model=model.read_bytes())["version"]
        assert ask(follower, POSE).ok
    both_serve(newer)
    with outage():
        trainer.command("reset")
    until(lambda: not ask(follower, POSE).ok and replica.status()["discarded"], 20)
