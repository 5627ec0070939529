"""Which rows each fold holds out."""

from __future__ import annotations

import numpy as np

from evokm_node.arrays import Array
from evokm_node.errors import EvokmError
from evokm_node.tuning.settings import Tuning


def make_folds(tuning: Tuning, y: Array, is_class: Array) -> list[Array] | None:
    """For targets y (n, f). None stands for leave-one-out.

    Neighbours in a stream are near copies, so only folds of consecutive rows test a model on
    anything new. Stratified folds are consecutive within each class.
    """
    if tuning.objective == "loo":
        return None
    kind = tuning.folds or ("stratified" if is_class.all() else "blocked")
    rows, k = np.arange(len(y)), min(tuning.k, len(y))
    if kind == "stratified":
        if not is_class.any():
            raise EvokmError("stratified folds need an output with classes")
        labels = np.unique(y[:, is_class], axis=0, return_inverse=True)[1].ravel()
        place = np.empty(len(y))  # of each row within its class, from 0 to 1
        for label in range(labels.max() + 1):
            members = labels == label
            place[members] = (np.arange(members.sum()) + 0.5) / members.sum()
        rows = np.argsort(place, kind="stable")
    elif kind == "shuffled":
        rows = np.random.default_rng(tuning.seed).permutation(rows)
    folds = np.array_split(rows, k)
    return folds[-1:] if tuning.objective == "holdout" else folds
