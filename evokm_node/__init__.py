"""A robot learning node: self-tuning LS-SVMs on named ports.

Names load on first use, so that a client or a short command never imports NumPy.
"""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from evokm_node.client import Client, Prediction
    from evokm_node.errors import EvokmError
    from evokm_node.estimators import LSSVMClassifier, LSSVMRegressor, TunedLSSVMRegressor
    from evokm_node.kernels.base import Atom, Range, register_kernel
    from evokm_node.kernels.text import parse_kernel
    from evokm_node.machines.model import Model
    from evokm_node.tuning.api import tune
    from evokm_ports import PortError

__version__ = "0.3.0"
__all__ = [
    "Atom",
    "Client",
    "EvokmError",
    "LSSVMClassifier",
    "LSSVMRegressor",
    "Model",
    "PortError",
    "Prediction",
    "Range",
    "TunedLSSVMRegressor",
    "parse_kernel",
    "register_kernel",
    "tune",
]

_HOMES = {
    "client": ("Client", "PortError", "Prediction"),
    "errors": ("EvokmError",),
    "estimators": ("LSSVMClassifier", "LSSVMRegressor", "TunedLSSVMRegressor"),
    "kernels.base": ("Atom", "Range", "register_kernel"),
    "kernels.text": ("parse_kernel",),
    "machines.model": ("Model",),
    "tuning.api": ("tune",),
}


def __getattr__(name: str) -> object:
    for module, names in _HOMES.items():
        if name in names:
            return getattr(import_module(f"{__name__}.{module}"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
