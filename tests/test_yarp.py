"""Runs yarp_programs.py where only loopback exists, since yarpserver listens everywhere."""

import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from evokm_ports.yarp import bottle, shapes

PROGRAMS = ("yarp", "yarpserver", "yarpdatadumper", "yarpdataplayer-console", "lmtest")


@pytest.mark.parametrize("group", ["tools", "player", "lmtest", "restart"])
@pytest.mark.slow
def test_real_yarp_programs(need, namespaces, data, tmp_path, group):
    missing = [program for program in PROGRAMS if not shutil.which(program)]
    need(not missing, f"{', '.join(missing)} not on PATH: install libyarp and libicub-main")
    inner = Path(__file__).with_name("yarp_programs.py")
    options = f"-q --tb=short -p no:cacheprovider --basetemp {tmp_path}/t -k {group}"
    pytest_ = f"{sys.executable} -m pytest {options} {inner}"
    done = subprocess.run(
        ["unshare", "-rn", "sh", "-c", f"ip link set lo up && {pytest_}"],
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stdout + done.stderr


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("1 2.5", {"data": [1, 2.5]}),
        ("(1 2) (3)", {"x": [1, 2], "y": [3]}),
        ("(1 2) [ok] (3) [ok]", {"data": [1, 2, 3]}),
        ("(x 1 2) (jacobian true)", {"x": [1, 2], "jacobian": True}),
        ("rollback arm (version 3)", {"op": "rollback", "mapping": "arm", "version": 3}),
        ('[save] "my model"', {"op": "save", "name": "my model"}),
    ],
)
def test_bottles_become_messages(text, message):
    assert shapes.to_message(bottle.from_text(text), " 7 1.5") == message | {"seq": 7, "t": 1.5}


def test_a_pair_of_vectors_is_encoded_as_yarp_does():
    vectors = "0a010000 01000000 000000000000f03f 0a010000 01000000 0000000000000840"
    assert bottle.encode([[1.0], [3.0]]) == bytes.fromhex("00010000 02000000" + vectors)
