"""Opens NumPy, MATLAB, HDF5 and Parquet files as trees of arrays, and workbooks as text."""

from __future__ import annotations

import itertools
import re
import struct
import zipfile
import zlib
from pathlib import Path
from typing import Any

import numpy as np

from evokm_node.errors import EvokmError, require
from evokm_node.recordings import stamps
from evokm_node.recordings.recording import MAX_BYTES, MAX_DEPTH, check_cells

SUFFIXES = (".npy", ".npz", ".mat", ".h5", ".hdf5", ".hdf", ".parquet")
WORKBOOKS = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")
MAX_ITEMS = 200_000  # groups and data sets of an HDF5 file


class Unread(str):
    """Stands in the tree for what is left out, and says what that is."""


def _object(kind: str) -> Unread:
    return Unread(f"a MATLAB {kind}, which only MATLAB reads; save it as plain arrays, or as CSV")


def plain(value: Any) -> Any:
    """A struct as a map and a cell array as a list, in whichever form SciPy or NumPy has them."""
    if type(value).__name__ == "MatlabOpaque":
        return _object("object, such as a table")
    if keys := getattr(value, "_fieldnames", None):
        return {key: getattr(value, key) for key in keys}
    if isinstance(value, np.ndarray) and value.dtype.names:
        return {key: value[key] for key in value.dtype.names}
    return [*value.ravel()] if isinstance(value, np.ndarray) and value.dtype.kind == "O" else value


def load(path: Path, sheet: str | None = None) -> Any:
    suffix = path.suffix.lower()
    try:
        if zipfile.is_zipfile(path):
            with zipfile.ZipFile(path) as packed:
                _within(path, sum(member.file_size for member in packed.infolist()))
        if suffix in WORKBOOKS:
            return _workbook(path, sheet)
        if suffix == ".mat":
            return _matlab(path)
        if suffix == ".parquet":
            return _parquet(path)
        return _numpy(path) if suffix in (".npy", ".npz") else _hdf5(path)
    except (EvokmError, ImportError):
        raise
    except Exception as error:  # each library has its own, and passes on those of its parts
        raise EvokmError(f"cannot read {path}: {error or type(error).__name__}") from None


def _within(path: Path, size: int) -> None:
    if size > MAX_BYTES:
        raise EvokmError(f"{path} unpacks to more than the limit of {MAX_BYTES} bytes")


def _workbook(path: Path, name: str | None) -> str:
    """The named sheet, or the one that has nearly all of the numbers, with tabs between cells."""
    import pandas as pd

    sheets = pd.read_excel(path, None, header=None, dtype=object, engine="calamine")
    texts = {key: own.to_csv(sep="\t", header=False, index=False) for key, own in sheets.items()}
    sizes = {key: sum(map(text.count, "0123456789")) for key, text in texts.items()}
    found = [k for k in texts if (k == name if name else 5 * sizes[k] >= max(sizes.values()))]
    if len(found) != 1:
        raise EvokmError(f"{path} has the sheets {', '.join(texts)}: name one with --sheet")
    return str(texts[found[0]])


def _numpy(path: Path) -> Any:
    _within(path, path.stat().st_size)
    content = np.load(path, allow_pickle=False)
    if isinstance(content, np.ndarray):
        return content
    with content:
        return dict(content)


def _matlab(path: Path) -> Any:
    from scipy.io import loadmat

    with open(path, "rb") as file:
        header = file.read(128)
    if header.startswith(b"#"):
        raise EvokmError(f"{path} is in Octave's text format: save it with the option -v7")
    if header.startswith(b"MATLAB 7.3"):
        return _hdf5(path, matlab=True)
    if header.startswith(b"MATLAB") and len(header) < 128:
        raise EvokmError(f"{path} is cut short: it has only {len(header)} bytes")
    _within(path, _declared(path) if header.endswith(b"IM") else 0)
    variables = loadmat(path, simplify_cells=True)  # which loses the name of an object
    return {"a variable" if key == "None" else key: own for key, own in variables.items()}


def _declared(path: Path) -> int:
    """The bytes that a MATLAB 5 file's variables say they have, which SciPy would believe."""
    total = 0
    with open(path, "rb") as file:
        file.seek(128)
        while len(tag := file.read(8)) == 8:
            kind, size = struct.unpack("<II", tag)
            end = file.tell() + size
            if kind == 15:  # compressed
                tag = zlib.decompressobj().decompress(file.read(min(size, 4096)), 8)
            total += struct.unpack("<II", tag)[1]
            file.seek(end)
    return total


def _hdf5(path: Path, matlab: bool = False) -> Any:
    require("h5py", "hdf5")
    import h5py

    items, sizes = itertools.count(), [0]

    def tree(node: Any, depth: int) -> Any:
        if depth > MAX_DEPTH or next(items) > MAX_ITEMS:
            raise EvokmError(f"{path} has over {MAX_ITEMS} items, or is nested over {MAX_DEPTH}")
        if "MATLAB_object_decode" in node.attrs:  # the file has only its handle here
            return _object(np.bytes_(node.attrs.get("MATLAB_class", "object")).decode())
        if isinstance(node, h5py.Group):
            if "MATLAB_sparse" in node.attrs:
                return Unread("a sparse matrix")
            links = {key: node.get(key, getlink=True) for key in node if key[0] != "#"}
            own = [key for key, link in links.items() if isinstance(link, h5py.HardLink)]
            fields = {key: tree(node[key], depth + 1) for key in own}  # of this file alone
            # MATLAB stores a struct array field by field.
            split = (type(fields[k]) is list and "MATLAB_class" not in node[k].attrs for k in own)
            if matlab and own and all(split):
                rows = zip(*fields.values(), strict=True)
                return [dict(zip(own, row, strict=True)) for row in rows]
            return fields
        if not isinstance(node, h5py.Dataset) or node.external or node.is_virtual:
            return Unread("data in another file")
        if node.ndim > 3 or (node.ndim == 3 and node.dtype.itemsize == 1 and not matlab):
            return Unread("an array of images")
        sizes[0] += 8 * (node.size or 0)
        _within(path, sizes[0])
        if h5py.check_ref_dtype(node.dtype):
            return [tree(node.file[reference], depth + 1) for reference in np.ravel(node[()])]
        if node.attrs.get("MATLAB_class") == b"char" or node.attrs.get("MATLAB_empty"):
            return None
        if h5py.check_string_dtype(node.dtype):
            return np.array(node.asstr(errors="replace")[()], str)
        return np.squeeze(np.transpose(node[()])) if matlab else node[()]

    with h5py.File(path, "r") as file:
        return tree(file, 0)


def _parquet(path: Path) -> Any:
    require("pyarrow", "parquet")
    import pyarrow as arrow
    from pyarrow import parquet

    with parquet.ParquetFile(path) as file:
        groups = [file.metadata.row_group(i) for i in range(file.metadata.num_row_groups)]
        _within(path, sum(group.total_byte_size for group in groups))
        chunks = (group.column(i) for group in groups for i in range(group.num_columns))
        check_cells(str(path), sum(chunk.num_values for chunk in chunks))
        table = file.read()

    def tree(column: Any, depth: int) -> Any:
        kind, types = column.type, arrow.types
        if depth > MAX_DEPTH:
            raise EvokmError(f"{path} is nested over {MAX_DEPTH} deep")
        if types.is_struct(kind):
            return {kind[i].name: tree(own, depth + 1) for i, own in enumerate(column.flatten())}
        if re.match(r"(fixed_size_|large_)?list", str(kind)):
            lengths = column.value_lengths().fill_null(0).to_numpy()
            inner = tree(column.flatten(), depth + 1)
            numeric = isinstance(inner, np.ndarray) and inner.dtype.kind != "U"
            if not numeric or len(set(lengths) - {0}) != 1:
                return Unread("lists of unequal lengths, or of no numbers")
            rows = np.full((len(column), inner.size // np.count_nonzero(lengths)), np.nan)
            rows[lengths > 0] = inner.reshape(-1, rows.shape[1])
            return rows
        if types.is_timestamp(kind) or types.is_duration(kind):
            per_second = {"s": 1, "ms": 1e3, "us": 1e6, "ns": 1e9}[kind.unit]
            return column.cast(arrow.int64()).to_numpy(zero_copy_only=False) / per_second
        if types.is_string(kind) or types.is_large_string(kind) or types.is_dictionary(kind):
            return np.array(column.cast(arrow.string()).fill_null("").to_pylist(), str)
        if types.is_decimal(kind) or (types.is_primitive(kind) and not types.is_temporal(kind)):
            return column.cast(arrow.float64(), safe=False).to_numpy(zero_copy_only=False)
        return Unread(f"values of the type {kind}")

    columns = {name: tree(table[name].combine_chunks(), 1) for name in table.column_names}
    # pandas stores its index as the last columns. One of whole numbers only counts the rows.
    for name in (table.schema.pandas_metadata or {}).get("index_columns", []):
        if isinstance(name, str) and not any(map(stamps.is_time, columns)):
            kind, unnamed = table[name].type, name.startswith("__index_level_")
            dated = arrow.types.is_timestamp(kind) or arrow.types.is_duration(kind)
            if dated or (unnamed and arrow.types.is_floating(kind) and stamps.rise(columns[name])):
                columns["time"] = columns[name]
    return columns
