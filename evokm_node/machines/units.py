"""Gives a body other kilograms and newtons, and leaves its predictions as they are."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from evokm_node.kernels.base import Kernel
from evokm_node.kernels.combined import Weighted
from evokm_node.kernels.drives import Load
from evokm_node.kernels.physics import Chain
from evokm_node.machines.lssvm import Basis
from evokm_node.machines.model import Model


def rescaled(model: Model, factor: float) -> Model:
    """With its `torque_scale`, and so all of its masses, times this factor."""
    heads = []
    for head in model.heads:
        basis = Basis(_rescaled(head.machine.basis.kernel, factor), head.machine.basis.centres)
        heads.append(replace(head, machine=replace(head.machine, basis=basis)))
    scale = np.ones(len(heads)) if model.torque_scale is None else model.torque_scale
    return replace(model, heads=tuple(heads), torque_scale=factor * scale)


def _rescaled(kernel: Kernel, factor: float) -> Kernel:
    if isinstance(kernel, Load):
        return replace(kernel, numbers=tuple(factor * own for own in kernel.numbers))
    if isinstance(kernel, Chain) and kernel.masses and kernel.gain:
        masses = tuple(factor * own for own in kernel.masses)
        return replace(kernel, masses=masses, gain=kernel.gain / factor)
    if isinstance(kernel, Weighted) and any(isinstance(own, Load) for own in kernel.walk()):
        kernel = replace(kernel, weight=kernel.weight / factor**2)
    return kernel.with_children(*(_rescaled(child, factor) for child in kernel.children))
