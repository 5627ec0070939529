"""What the tests of storage share: a node on a faulty disk, and a mapping without its ports."""

import os
import shutil
import sys

import pytest

from evokm_node import PortError
from evokm_node.learning.retuning import jobs
from evokm_node.node.config import MappingConfig
from evokm_node.node.service import MappingService
from evokm_node.node.storage.store import Store
from places import SUPPORT

X, Y = [60.0, 10.0, 0.0, 45.0], [-22.5, -27.2, 8.2]
QUICK = {"kernel": "rbf(gamma=0.02)", "evaluations": 0, "max_centres": 200}
LIMITED = [{"name": "x1", "limits": [-1000, 1000]}, "x2", "x3", "x4"]


class Disk:
    """Starts a node on faulty_disk.py."""

    def __init__(self, node):
        self.node, self.hold, self.fail = node, node.folder / "hold", node.folder / "fail"
        node.start((sys.executable, str(SUPPORT / "faulty_disk.py"), str(node.folder)))

    def syncs(self):
        return [line.split() for line in (self.node.folder / "synced").read_text().splitlines()]

    def cut_power(self):
        self.node.kill()
        sizes = {int(inode): int(size) for inode, size, *_ in self.syncs()}
        for path in self.node.state.glob("*/*.log"):
            os.truncate(path, sizes[path.stat().st_ino])


class Mapping:
    """A mapping in this process, without its ports."""

    def __init__(self, folder, **config):
        self.config, self.store = (
            {"inputs": 4, "outputs": 3, "tuning": QUICK} | config,
            Store(folder),
        )
        self.service = MappingService("m", MappingConfig(**self.config), self.store)
        self.effects = self.service.effects()

    def feed(self, x, y, batch=500, finish=True):
        for at in range(0, len(x), batch):
            self.service.train({"x": x[at:][:batch].tolist(), "y": y[at:][:batch].tolist()})
            self.work(finish)
        return self

    def work(self, finish=True):
        while True:
            self.effects = self.service.effects(retry_storage=True)
            if self.service.pending:
                self.service.step()
            elif finish and self.effects.job:
                self.service.finish(jobs.run(self.effects.job))
            else:
                return self

    def enter(self, name):
        self.service.command(lambda learner: learner.enter(name))
        return self.work()

    def killed(self, folder):
        """What a restart would find now."""
        self.store.sync()
        shutil.rmtree(folder, ignore_errors=True)
        return type(self)(shutil.copytree(self.store.path, folder), **self.config)

    def events(self):
        return [own for own in self.service.history.events if "storage" not in own["event"]]

    def files(self):
        paths = (path for path in self.store.path.rglob("*") if path.is_file())
        return {path: path.read_bytes() for path in paths}


def history(client):
    """Without the events that each start adds."""
    return [own for own in client.command("history")["events"] if own["event"] != "started"]


def refusal(call, *arguments, **options):
    with pytest.raises(PortError) as caught:
        call(*arguments, **options)
    return caught.value.code
