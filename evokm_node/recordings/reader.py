"""Opens any recording."""

from __future__ import annotations

from pathlib import Path

from evokm_node.errors import EvokmError
from evokm_node.recordings import bags, dumper, libsvm, matrices, tables
from evokm_node.recordings.recording import MAX_BYTES, Options, Recording
from evokm_node.text_files import read_text


def read(path: Path, options: Options | None = None) -> Recording:
    options = options or Options()
    recording = _open(path, options)
    recording.find_time(options.time)
    return recording


def _open(path: Path, options: Options) -> Recording:
    suffix = path.suffix.lower()
    folder = path.parent if path.name in ("data.log", "info.log") else path
    if (folder / "data.log").is_file() and (folder / "info.log").is_file():
        return dumper.read_dumper(folder)
    path.stat()  # so that a missing file is reported as that
    if suffix in (".bag", ".db3", ".mcap") or (path / "metadata.yaml").is_file():
        return bags.read_bag(path, options.topic)
    if path.is_dir():
        logs = sorted(str(log.parent) for log in path.glob("*/data.log"))
        hint = f"; name one of {', '.join(logs)}" if logs else ""
        raise EvokmError(f"{path} is a folder, but no yarpdatadumper log or ROS 2 bag{hint}")
    if suffix in (".npy", ".npz", ".mat"):
        return matrices.read_matrices(path)
    if suffix in (".xlsx", ".xls", ".ods", ".gz", ".zip"):
        raise EvokmError(f"cannot read {suffix} files: save or unpack {path} as CSV")
    text = read_text(path, MAX_BYTES)
    if libsvm.is_libsvm(text):
        return libsvm.read_libsvm(str(path), text)
    return tables.read_table(str(path), text, options)
