"""Checksummed records: the framing of model files and of the state folder (docs/formats.md)."""

from __future__ import annotations

import errno
import os
import stat
import struct
import zlib
from pathlib import Path
from typing import Any

import msgpack
import numpy as np

from evokm_node.errors import EvokmError

FORMAT = 4
MAGIC = b"EVKM"
MAX_BYTES = 1 << 30
_HEADER = struct.Struct("<4sIII")  # magic, format, length, CRC-32 of the body and the format
_DTYPES = {1: "<f8", 2: "<i8"}  # by msgpack extension code
_MAX_ITEMS = 1 << 20

Record = dict[str, Any]


class DamagedError(EvokmError):
    """Bytes that are not an intact record."""


class CutShortError(DamagedError):
    """The bytes end before the record does."""


def encode(record: Record, format: int = FORMAT) -> bytes:
    body: bytes = msgpack.packb(record, default=_pack_array)
    return _HEADER.pack(MAGIC, format, len(body), zlib.crc32(body, format)) + body


def mended(data: bytes) -> Record | None:
    """The record that these bytes are, if its body fits its checksum whatever the rest says."""
    body = data[_HEADER.size :]
    for format in range(1, FORMAT + 1) if body else ():
        if zlib.crc32(body, format) == (checksum := _HEADER.unpack_from(data)[3]):
            return decode(_HEADER.pack(MAGIC, format, len(body), checksum) + body, own=True)[0]
    return None


def decode(data: bytes, offset: int = 0, own: bool = False) -> tuple[Record, int]:
    """The record at `offset`, and the offset after it.

    The node's `own` records have as many items as it wrote. Others' are held to a limit.
    """
    start = offset + _HEADER.size
    if not MAGIC.startswith(data[offset : offset + len(MAGIC)]):
        raise DamagedError("it does not start like an evokm file")
    if len(data) < start:
        raise CutShortError("it is cut short")
    _, version, length, checksum = _HEADER.unpack_from(data, offset)
    body = memoryview(data)[start : start + length]
    if len(body) < length:
        raise CutShortError("it is cut short")
    if zlib.crc32(body, version) != checksum:
        raise DamagedError("its checksum is wrong")
    if not 1 <= version <= FORMAT:
        raise EvokmError(
            f"it has format {version} and this release reads up to {FORMAT}: upgrade evokm"
        )
    budget = _MAX_ITEMS

    def count(container: Any) -> Any:
        nonlocal budget
        budget -= len(container) + 1
        if budget < 0:
            raise ValueError("too many items")
        return container

    try:
        longest = min(length, 1 << 16)
        limits = {
            "list_hook": count,
            "object_hook": count,
            "max_array_len": longest,
            "max_map_len": longest,
        }
        record = msgpack.unpackb(body, ext_hook=_unpack_array, **{} if own else limits)
    except (ValueError, TypeError, KeyError, IndexError, OverflowError, struct.error) as error:
        raise DamagedError(f"its content is malformed ({error})") from None
    if not isinstance(record, dict):
        raise DamagedError("it holds no map")
    return record, start + length


def read(path: Path) -> bytes:
    with open(path, "rb") as file:
        if os.fstat(file.fileno()).st_size > MAX_BYTES:
            raise EvokmError(f"it is larger than the limit of {MAX_BYTES} bytes")
        return file.read()


def write(path: Path, data: bytes, sync: bool = True, mode: int = 0o666) -> None:
    """A power cut leaves the old file or the new. Without `sync`, the caller syncs the folder."""
    draft = path.with_name(path.name + ".tmp")
    try:
        descriptor = os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_TRUNC, mode)
        try:
            write_all(descriptor, data)
            os.fsync(descriptor)
        finally:
            os.close(descriptor)
        os.replace(draft, path)
    except OSError as error:
        if os.path.isfile(draft):
            draft.unlink()
        raise OSError(error.errno, error.strerror, str(path)) from None
    if sync:
        sync_path(path.parent)


def write_all(descriptor: int, data: bytes) -> None:
    rest = memoryview(data)
    while rest:
        rest = rest[os.write(descriptor, rest) :]


def sync_path(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    except OSError as error:
        # Some file systems cannot sync a directory, and then nothing more can be done for it.
        if error.errno != errno.EINVAL or not stat.S_ISDIR(os.fstat(descriptor).st_mode):
            raise
    finally:
        os.close(descriptor)


def _pack_array(value: Any) -> Any:
    if isinstance(value, np.generic):
        return value.item()
    if not isinstance(value, np.ndarray):
        raise TypeError(f"cannot store a {type(value).__name__}")
    code = 1 if value.dtype.kind == "f" else 2
    shape = struct.pack(f"<B{value.ndim}I", value.ndim, *value.shape)
    return msgpack.ExtType(code, shape + value.astype(_DTYPES[code], copy=False).tobytes())


def _unpack_array(code: int, data: bytes) -> Any:
    shape = struct.unpack_from(f"<{data[0]}I", data, 1)
    return np.frombuffer(data, _DTYPES[code], offset=1 + 4 * data[0]).reshape(shape).copy()
