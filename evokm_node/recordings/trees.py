"""Finds the signals, their stamps and the trials in a container's tree of arrays."""

from __future__ import annotations

import re
from collections import Counter
from dataclasses import dataclass
from typing import Any

import numpy as np

from evokm_node.arrays import Array
from evokm_node.errors import EvokmError
from evokm_node.recordings import lists, stamps
from evokm_node.recordings.containers import Unread, plain
from evokm_node.recordings.recording import MAX_DEPTH, Options, Recording, Signals, check_cells

_NUMBERED = re.compile(r"((?:demo|episode|traj|trajectory|trial|run|rollout)[_-]?)(\d+)", re.I)


@dataclass
class _Leaf:
    """An array, or one for each trial."""

    trials: list[Array]
    clock: str | None = None  # the path of its stamps


def read_tree(source: str, format: str, tree: Any, options: Options) -> Recording:
    return _Reader(source, options).recording(format, tree)


class _Reader:
    def __init__(self, source: str, options: Options) -> None:
        self._source, self._options, self._cells = source, options, 0
        self._notes: dict[str, None] = {}
        self._note = self._notes.setdefault  # each is said once

    def recording(self, format: str, tree: Any) -> Recording:
        leaves = self._leaves("", tree, 0)
        if not leaves:
            raise EvokmError("; ".join([f"{self._source} holds no vector or matrix", *self._notes]))
        self._find_clocks(leaves)
        usual = _usual_rows([leaf.trials[0] for leaf in leaves.values() if leaf.clock is None])
        parts: dict[object, Signals] = {}
        for name, leaf in leaves.items():
            clock = [own.size for own in leaves[leaf.clock].trials] if leaf.clock else None
            rows = clock or [usual if len(leaf.trials) == 1 else 0] * len(leaf.trials)
            if (trials := self._upright(name, leaf.trials, rows)) is None:
                continue
            lengths = tuple(map(len, trials))
            own = _signals(name, np.concatenate(trials))
            own.trial = np.repeat(range(len(trials)), lengths) if len(trials) > 1 else None
            if leaf.clock:
                time = np.concatenate(leaves[leaf.clock].trials, axis=None, dtype=float)
                own.time = stamps.seconds(time, leaf.clock)
            _extend(parts.setdefault((lengths, own.time is None or own.time.tobytes()), own), own)
        if not parts:
            raise EvokmError("; ".join([f"{self._source} holds no usable array", *self._notes]))
        if trial := max(0 if p.trial is None else p.trial[-1] for p in parts.values()):
            self._note(f"it holds {trial + 1} trials")
        return Recording(self._source, format, [*parts.values()], [*self._notes])

    def _leaves(self, path: str, value: Any, depth: int) -> dict[str, _Leaf]:
        if depth > MAX_DEPTH:
            raise EvokmError(f"{self._source} is nested over {MAX_DEPTH} deep")
        if hasattr(value, "toarray"):
            check_cells(self._source, float(np.prod(value.shape, dtype=float)))
            value = np.squeeze(value.toarray())
        value = plain(value)
        if isinstance(value, dict):
            value = {key: own for key, own in value.items() if not re.fullmatch("__.*__", key)}
            if (numbered := _numbered(value)) is None:
                named = {f"{path}.{key}".lstrip("."): own for key, own in value.items()}
                inner = (self._leaves(name, own, depth + 1) for name, own in named.items())
                return {name: leaf for own in inner for name, leaf in own.items()}
            return self._trials(path, numbered, depth) or self._listed(path, numbered, depth)
        if isinstance(value, list):
            return self._listed(path, value, depth)
        if isinstance(value, np.ndarray) and value.size > 1 and value.dtype.kind in "fiubU":
            self._cells += value.size
            check_cells(self._source, self._cells)
            return {path: _Leaf(self._split(path, value))}
        if isinstance(value, Unread) or np.size(value) > 1:
            what = value if isinstance(value, Unread) else "no real numbers"
            self._note(f"left out {path}: {what}")
        return {}

    def _listed(self, path: str, items: list[Any], depth: int) -> dict[str, _Leaf]:
        if lists.are_samples(items, self._options.trials):
            return self._leaves(path, lists.stacked(items), depth + 1)
        return self._trials(path, items, depth)

    def _trials(self, path: str, items: list[Any], depth: int) -> dict[str, _Leaf]:
        """Items that are alike are trials, and others stay apart."""
        each = [self._leaves(path, item, depth + 1) for item in items]
        shared = [name for name in (each or [{}])[0] if all(name in own for own in each)]
        if not shared:
            return {
                name: leaf
                for number, item in enumerate(items, 1)
                for name, leaf in self._leaves(f"{path}[{number}]", item, depth + 1).items()
            }
        for name in {name for own in each for name in own} - set(shared):
            self._note(f"left out {name}, which not every trial has")
        found = {name: [t for own in each for t in own[name].trials] for name in shared}
        shapes = {array.shape for own in found.values() for array in own}
        timed = self._options.trials or any(stamps.is_time(n.rpartition(".")[2]) for n in shared)
        if not timed and len(shapes) == 1 == len(shapes.pop()) and len(items) > 1:
            self._note(f"took the items of {path} for channels: --trials makes them trials")
            return {name: _Leaf([np.column_stack(own)]) for name, own in found.items()}
        return {name: _Leaf(own) for name, own in found.items()}

    def _split(self, name: str, array: Array) -> list[Array]:
        """An array of three axes may be trials, rows and channels."""
        if array.ndim != 3:
            return [array]
        if self._options.trials or array.shape[1] > max(array.shape[0], array.shape[2]):
            return [*array]
        if array.shape[0] >= array.shape[1] > lists.SHORT:
            said = f"took the first axis of {name or 'the array'} {array.shape} for its rows"
            self._note(f"{said}: if it counts trials, give --trials")
        return [array]

    def _find_clocks(self, leaves: dict[str, _Leaf]) -> None:
        """A signal's stamps are the nearest ones in the tree that have its length."""
        clocks = [
            name
            for name, leaf in leaves.items()
            if stamps.is_time(name.rpartition(".")[2])
            and all(own.size == max(own.shape) and own.dtype.kind in "fiu" for own in leaf.trials)
        ]
        for name, leaf in leaves.items():
            fitting = [
                clock
                for clock in clocks
                if f".{name}".startswith(f".{clock}".rpartition(".")[0] + ".")
                and len(leaves[clock].trials) == len(leaf.trials)
                and all(
                    t.size in a.shape
                    for t, a in zip(leaves[clock].trials, leaf.trials, strict=True)
                )
            ]
            leaf.clock = max(fitting, key=lambda clock: clock.count("."), default=None)

    def _upright(self, name: str, trials: list[Array], rows: list[int]) -> list[Array] | None:
        """Each as (rows, channels). `rows` has each one's count, or 0 if that is unknown."""
        found = []
        for array, count in zip(trials, rows, strict=True):
            count = count or _usual_rows([array])
            if self._options.transpose and array.ndim == 2:
                array = array.T
            elif count in array.shape[1:] and len(array) != count:
                self._note(f"transposed {name or 'the array'}, whose shape is {trials[0].shape}")
                array = np.moveaxis(array, array.shape.index(count), 0)
            elif len(array) != count and max(array.shape) < max(10, count / 100):
                self._note(f"left out {name}, whose shape {array.shape} does not have {count} rows")
                return None
            found.append(array.reshape(len(array), -1))
        if len({array.shape[1] for array in found}) > 1:
            self._note(f"left out {name}, whose trials have different shapes")
            return None
        return found


def _usual_rows(arrays: list[Array]) -> int:
    """The rows run along the length that most of the values share, and else down the first axis."""
    votes = Counter[int]({0: 0})
    for array in arrays:
        wide = array.ndim > 1 and array.shape[-1] > max(1024, array.shape[0])
        votes[array.shape[-1 if wide else 0]] += array.size + 1
        votes[array.shape[-1]] += array.size * (array.shape[-1] > array.shape[0])
    return votes.most_common(1)[0][0]


def _numbered(fields: dict[str, Any]) -> list[Any] | None:
    """Groups such as demo_0 and demo_1, in order."""
    found = [*map(_NUMBERED.fullmatch, fields)]
    if len(found) < 2 or not all(found) or len({own[1] for own in found if own}) > 1:
        return None
    return [fields[own[0]] for own in sorted(filter(None, found), key=lambda own: int(own[2]))]


def _signals(name: str, array: Array) -> Signals:
    width = array.shape[1]
    names = [f"{name}[{i + 1}]" if name and width > 1 else name for i in range(width)]
    if array.dtype.kind != "U":
        return Signals(names, array.astype(float))
    words = {i: [str(cell).strip() for cell in column] for i, column in enumerate(array.T)}
    return Signals(names, np.full(array.shape, np.nan), text=words)


def _extend(part: Signals, more: Signals) -> None:
    if more is not part:
        part.text |= {len(part.names) + column: own for column, own in more.text.items()}
        part.names, part.values = part.names + more.names, np.hstack([part.values, more.values])
