"""NumPy's .npy and .npz, and MATLAB's .mat. Arrays of one length stand side by side."""

from __future__ import annotations

import zipfile
import zlib
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from evokm_node.arrays import Array
from evokm_node.errors import EvokmError
from evokm_node.recordings.recording import MAX_BYTES, Recording


def read_matrices(path: Path) -> Recording:
    try:
        arrays = dict(_flattened("", _load(path)))
    except NotImplementedError:
        raise EvokmError(f"{path} is a MATLAB 7.3 file: save it with the option -v7") from None
    except (ValueError, EOFError, TypeError, OSError, zipfile.BadZipFile, zlib.error) as error:
        raise EvokmError(f"cannot read {path}: {error}") from None
    if not arrays:
        raise EvokmError(f"{path} holds no vector or matrix")
    # The rows run along the length that most of the values share, and else down the first axis.
    votes = Counter[int]()
    for array in arrays.values():
        wide = array.ndim == 2 and array.shape[1] > max(1024, array.shape[0])
        votes[array.shape[1 if wide else 0]] += array.size + 1
        votes[array.shape[-1]] += array.size * (array.shape[-1] > array.shape[0])
    rows, columns, notes = votes.most_common(1)[0][0], [], []
    names: list[str] = []
    for name, array in arrays.items():
        if rows not in array.shape:
            notes.append(f"left out {name}, whose shape {array.shape} does not have {rows} rows")
            continue
        if len(array) != rows:
            notes.append(f"transposed {name or 'the array'}, whose shape is {array.shape}")
        own = list((array if len(array) == rows else array.T).reshape(rows, -1).T)
        columns += own
        names += [f"{name}[{i + 1}]" if name and len(own) > 1 else name for i in range(len(own))]
    words = {
        i: [str(c).strip() for c in column]
        for i, column in enumerate(columns)
        if column.dtype.kind == "U"
    }
    values = [
        np.full(rows, np.nan) if i in words else c.astype(float) for i, c in enumerate(columns)
    ]
    return Recording(
        str(path), path.suffix[1:], names, np.column_stack(values), text=words, notes=notes
    )


def _load(path: Path) -> Any:
    if path.suffix.lower() == ".mat":
        from scipy.io import loadmat, matlab

        try:
            return loadmat(path, simplify_cells=True)
        except matlab.MatReadError as error:
            raise ValueError(error) from None
    content = np.load(path, allow_pickle=False)
    if isinstance(content, np.ndarray):
        return content
    with content:
        if sum(member.file_size for member in content.zip.infolist()) > MAX_BYTES:
            raise ValueError(f"it unpacks to more than {MAX_BYTES} bytes")
        return dict(content)


def _flattened(name: str, value: Any) -> Iterator[tuple[str, Array]]:
    fields = (
        value if isinstance(value, dict) else getattr(getattr(value, "dtype", None), "names", None)
    )
    if fields:
        for key in fields:
            if not key.startswith("__"):
                yield from _flattened(f"{name}.{key}".lstrip("."), value[key])
    elif isinstance(value, np.ndarray) and value.size > 1 and value.dtype.kind in "fiubU":
        yield name, value if value.ndim < 3 else value.reshape(len(value), -1)
