"""ROS bags, with the quirks that real ones have."""

import shutil
import sqlite3
import sys
from importlib import import_module

import numpy as np
import pytest
import yaml
from test_formats import ROWS, F, Q, T, check

from evokm_node import EvokmError
from evokm_node.cli import data as reading
from evokm_node.cli.parser import build
from evokm_node.features.pipeline import Pipeline
from evokm_node.node import config
from evokm_node.recordings.reader import read
from evokm_node.recordings.recording import Options
from evokm_node.recordings.samples import samples
from joint_bags import write_joint_bag
from live import evokm

JOINTS, NONE = "sensor_msgs/msg/JointState", np.zeros(0)


def bag(folder, kind, make, definitions=None, embed=True):
    """`make` gives the fields of one or more messages for each row."""
    from rosbags.rosbag2 import Writer
    from rosbags.typesys import Stores, get_types_from_msg, get_typestore

    store = get_typestore(Stores.ROS2_HUMBLE)
    store.register(get_types_from_msg(definitions, kind) if definitions else {})
    types = {name.rpartition("/")[2]: own for name, own in store.types.items()}

    def header(s, ns, frame=""):
        return types["Header"](types["Time"](s, ns), frame)

    with Writer(folder, version=8) as writer:
        connection = writer.add_connection("/topic", kind, typestore=store)
        for (s, ns, *_), q, f in zip(ROWS, Q, F, strict=True):
            for fields in make(types, header, s, ns, q, f):
                raw = store.serialize_cdr(store.types[kind](*fields), kind)
                writer.write(connection, s * 10**9 + ns, raw)
    if not embed:
        with sqlite3.connect(next(folder.glob("*.db3"))) as base:
            base.executescript(
                "UPDATE schema SET schema_version = 3; DROP TABLE message_definitions"
            )
    return folder


def test_bags_with_a_second_publisher_no_stamps_or_no_names(tmp_path):
    def with_zeros(types, header, s, ns, q, f):
        yield header(s * (ns > 0), ns), ["x", "y"], q, NONE, f
        yield header(0, 0), ["y", "x"], np.zeros(2), NONE, NONE

    recording = read(path := bag(tmp_path / "a", JOINTS, with_zeros))
    check(samples(recording, "position", "effort"))
    assert "40 messages of zeros" in recording.notes[0]
    assert not np.nansum(read(path, Options(publisher=2)).parts[0].values)
    nameless = bag(tmp_path / "b", JOINTS, lambda _, h, s, ns, q, f: [(h(s, ns), [], q, NONE, f)])
    check(samples(read(nameless), "position", "effort"))

    flags = ["--inputs", "position", "--outputs", "effort.y"]
    ros = config.parse(evokm("init", path, *flags).stdout).mappings["main"].ros
    assert (ros.inputs[0].names, ros.outputs[0].field) == (["x", "y"], "effort")


def test_a_bag_of_transforms_has_columns_for_each_frame(tmp_path):
    def transforms(types, header, s, ns, q, f):
        for frame, own in (("hand", q), ("tool", f)):
            pose = types["Transform"](types["Vector3"](*own, 0), types["Quaternion"](0, 0, 0, 1))
            yield ([types["TransformStamped"](header(s, ns, "base"), frame, pose)],)

    recording = read(bag(tmp_path / "a", "tf2_msgs/msg/TFMessage", transforms))
    picks = (f"{f}.transform.translation.x,{f}.transform.translation.y" for f in ("hand", "tool"))
    check(samples(recording, *picks))


def test_humble_s_bags_and_custom_types(tmp_path):
    def ranges(types, header, s, ns, q, f):
        return [(header(s, ns), 0, *q, *f)]

    path = bag(tmp_path / "a", "sensor_msgs/msg/Range", ranges, embed=False)
    assert read(path).parts[0].values[:, 1:] == pytest.approx(np.hstack([Q, F]), abs=1e-6)
    definition = "uint8 IDLE=1\nstd_msgs/Header header\nfloat64[2] O_T_EE\nfloat64[2] tau\n"
    path = bag(
        tmp_path / "b",
        "arm_msgs/msg/State",
        lambda _, h, s, ns, q, f: [(h(s, ns), q, f)],
        definition,
        embed=False,
    )
    with pytest.raises(EvokmError, match=r"arm_msgs/msg/State.*--msg"):
        read(path)
    (tmp_path / "arm_msgs/msg").mkdir(parents=True)
    (tmp_path / "arm_msgs/msg/State.msg").write_text(definition)
    recording = read(path, Options(msg=[tmp_path / "arm_msgs"]))
    check(samples(recording, "O_T_EE", "tau"))
    assert len(recording.names) == 4


def test_real_bags_named_by_a_lone_or_packed_file(data, tmp_path):
    zstd = import_module("compression.zstd" if sys.version_info >= (3, 14) else "backports.zstd")

    lone = next((data / "formats/rosbag2_mcap").rglob("*.mcap"))
    (tmp_path / "a.mcap").write_bytes(lone.read_bytes())
    assert len(read(tmp_path / "a.mcap")) == 1866
    base = next((data / "formats/rosbag2_sqlite").rglob("*.db3"))
    (packed := tmp_path / "b" / f"{base.name}.zstd").parent.mkdir()
    packed.write_bytes(zstd.compress(base.read_bytes()))
    text = (base.parent / "metadata.yaml").read_text().replace(base.name, packed.name)
    for key, value in (("format", "zstd"), ("mode", "FILE")):
        text = text.replace(f'compression_{key}: ""', f"compression_{key}: {value}")
    (packed.parent / "metadata.yaml").write_text(text)
    assert len(read(packed)) == 2839


def split_bag(folder, **options):
    """The halves of the motion, as the two files of one bag."""
    folder.mkdir()
    for number, own in enumerate((slice(20), slice(20, 40))):
        part = folder.with_name(f"part{number}")
        write_joint_bag(part, 1 + T[own], "xy", Q[own], None, F[own], **options)
        [file] = part.glob("part*")
        file.rename(folder / file.name.replace(part.name, f"split_{number}"))
    files = sorted(folder.iterdir())
    text = (part / "metadata.yaml").read_text()
    about = yaml.safe_load(text)
    about["rosbag2_bagfile_information"]["relative_file_paths"] = [own.name for own in files]
    (folder / "metadata.yaml").write_text(yaml.safe_dump(about))
    return files


@pytest.mark.parametrize(
    "options", [{}, {"storage": "mcap"}, {"packing": "file"}, {"packing": "message"}], ids=str
)
def test_a_file_of_a_split_bag_gives_its_own_messages(tmp_path, options):
    for file, own in zip(split_bag(tmp_path / "a", **options), np.split(Q, 2), strict=True):
        np.testing.assert_array_equal(samples(part := read(file), "position", "effort").x, own)
        assert "one of the bag's 2 files" in part.notes[-1]
    check(samples(read(tmp_path / "a"), "position", "effort"))
    (tmp_path / "a/metadata.yaml").unlink()  # which a recorder writes last
    check(samples(read(tmp_path / "a"), "position", "effort"))


def test_a_killed_recorder_s_mcap_gives_its_whole_chunks(tmp_path):
    last = split_bag(tmp_path / "a", storage="mcap")[1]
    content = last.read_bytes()
    summary = int.from_bytes(content[-28:-20], "little")
    for cut, rows in ((len(content) - 3, 40), (summary - 30, 40), (summary // 2, 20)):
        last.write_bytes(content[:cut])
        recording = read(tmp_path / "a")
        np.testing.assert_array_equal(samples(recording, "position", "effort").x, Q[:rows])
        assert "split_1.mcap was never closed" in recording.notes[-1]
        assert last.read_bytes() == content[:cut]
    with pytest.raises(EvokmError, match="holds no messages"):
        read(last)


def test_a_killed_recorder_s_sqlite_gives_the_rows_in_its_log(tmp_path):
    first, second = split_bag(tmp_path / "a")
    base = sqlite3.connect(first)
    base.execute("PRAGMA journal_mode = WAL")
    base.execute("ATTACH ? AS more", [str(second)])
    columns = "topic_id, timestamp, data"
    base.execute(f"INSERT INTO main.messages ({columns}) SELECT {columns} FROM more.messages")
    base.commit()
    shutil.copytree(first.parent, tmp_path / "killed")
    base.close()
    check(samples(read(tmp_path / "killed" / first.name), "position", "effort"))


@pytest.mark.parametrize("name", ["a.bag", "a.bag.active"])
def test_a_killed_ros_1_recorder_s_bag_says_how_to_recover_it(tmp_path, name):
    from rosbags.rosbag1 import Writer

    with Writer(tmp_path / "whole.bag"):
        pass
    start, key, rest = (tmp_path / "whole.bag").read_bytes().partition(b"index_pos=")
    (tmp_path / name).write_bytes(start + key + bytes(8) + rest[8:])
    with pytest.raises(EvokmError, match="rosbag reindex"):
        read(tmp_path / name)


@pytest.mark.parametrize(
    ("derive", "joints"), [("velocity", "yx"), ("velocity.x,velocity.y", "xy")]
)
def test_a_derived_input_stays_with_its_column_when_inputs_are_reordered(tmp_path, derive, joints):
    slopes = {"y": 3.0, "x": -2.0}
    path = write_joint_bag(tmp_path / "a", 1 + T, slopes, Q, np.outer(T, [*slopes.values()]), F)
    inputs = "position.y,position.x,velocity.y,velocity.x"
    words = ["tune", str(path), "--inputs", inputs, "--derive", derive, "--outputs", "effort"]
    rows = reading.rows(args := build().parse_args(words), path)
    pipeline = Pipeline.named(rows.inputs, **reading.features(args, rows.source))
    assert pipeline.names(rows.inputs) == [f"d_velocity.{joint}" for joint in joints]
    x, whole = pipeline(rows.t, rows.x, [None] * 4)
    np.testing.assert_allclose(np.median(x[whole, 4:], 0), [slopes[j] for j in joints], atol=1e-6)
