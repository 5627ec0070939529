"""A state folder that is deleted, moved or replaced under a running node."""

import contextlib
import json
import shutil
from pathlib import Path

import pytest

from evokm_node.files.archive import FORMAT
from evokm_node.node.storage.folder import StateFolder
from live import evokm, until
from storing import Mapping, X, Y, history, refusal
from urdfs import JOINTS, write_urdf

LOSSES = {
    "deleted": shutil.rmtree,
    "moved": lambda path: path.rename(path.with_name("moved")),
    "emptied": lambda path: [own.unlink() for own in path.rglob("*") if own.is_file()],
}


def committed(store):
    """Why a commit fails, if it does."""
    store.commit((failures := []).append)
    store.sync()
    return failures[0]


def test_a_node_says_so_and_writes_a_folder_that_opens_whole(trained, nodes):
    client = trained.client()
    client.command("context", name="full")
    link = {"from": "/camera", "to": "/robot/reaching/train:i"}
    trained.port(None).request({"op": "connect", **link})
    names = (trained.state / "names.json").read_text()
    shutil.rmtree(trained.state)
    until(lambda: history(client)[-1]["event"] == "storage_restored", 20)
    assert history(client)[-2]["event"] == "storage_failed"
    client.train(X, Y)
    assert json.loads((trained.state / "format.json").read_text()) == {"format": FORMAT}
    until((trained.state / "names.json").exists, 20)
    assert (trained.state / "names.json").read_text() == names
    twin = nodes(state_dir=str(trained.state))
    assert "in use by another node" in evokm("serve", twin.write_config(), check=False).stderr
    trained.kill()
    status = (client := trained.start().client()).status()
    assert (status["accepted"], status["contexts"]) == (501, 2) and client.predict(X).version
    assert not client.command("history", event="damaged")["events"]


@pytest.mark.parametrize("loss", LOSSES)
@pytest.mark.parametrize("first", ["commit", "rows", "command"])
def test_whatever_comes_first_after_the_loss_is_refused(tmp_path, loss, first):
    mapping = Mapping(tmp_path / "state")
    mapping.service.train(row := {"x": X, "y": Y})
    LOSSES[loss](mapping.store.path)
    if first == "commit":
        assert "deleted, moved or replaced" in committed(mapping.store)
    elif first == "rows":
        assert refusal(mapping.service.train, row) == "storage"
    else:
        assert refusal(mapping.enter, "full") == "storage"
    told = [event["event"] for event in mapping.service.effects(retry_storage=True).messages]
    assert told == ["storage_failed", "storage_restored"] and not committed(mapping.store)
    assert mapping.killed(tmp_path / "copy").service.status()["accepted"] == 1


def test_lost_parts_are_written_again(tmp_path, robot):
    mapping = Mapping(tmp_path / "state").feed(*robot.move(200)).enter("empty").enter("full")
    before = mapping.service.status()["contexts"]
    shutil.rmtree(mapping.store.path / "parts")
    assert committed(mapping.store)
    assert mapping.work().killed(tmp_path / "copy").service.status()["contexts"] == before > 1


def test_so_is_the_urdf_that_searches_read(tmp_path):
    urdf = Path(write_urdf(tmp_path / "arm.urdf", JOINTS)).read_text()
    mapping = Mapping(path := tmp_path / "state", inputs=9)
    mapping.service.describe_robot(urdf, None)
    shutil.rmtree(path)
    assert committed(mapping.store) and not committed(mapping.work().store)
    assert not mapping.service.describe_robot(urdf, None)


def test_a_backup_that_is_put_in_its_place_is_left_for_the_next_start(tmp_path):
    mapping = Mapping(path := tmp_path / "state")
    shutil.copytree(path, tmp_path / "backup")
    mapping.service.train({"x": X, "y": Y})
    shutil.rmtree(path)
    shutil.copytree(tmp_path / "backup", path)
    before = mapping.files()
    assert committed(mapping.store)
    assert "restart" in mapping.work().service.status()["storage"]
    mapping.service.close()
    assert mapping.files() == before
    shutil.rmtree(path)
    assert mapping.work().killed(tmp_path / "copy").service.status()["accepted"] == 1


def test_a_folder_that_another_node_or_a_later_release_has_taken_is_left_alone(tmp_path):
    with contextlib.closing(StateFolder(path := tmp_path / "state")) as folder:
        store = folder.store("replica")
        shutil.rmtree(path)
        with contextlib.closing(StateFolder(path)):
            assert not store.put("file", b"") and "in use by another node" in store.trouble
        (path / "format.json").write_text(json.dumps({"format": FORMAT + 1}))
        assert not store.put("file", b"") and "upgrade" in store.trouble
        assert not store.path.exists()
