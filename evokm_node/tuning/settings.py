"""How to tune. The same names serve as keywords, as flags and as configuration keys."""

from __future__ import annotations

import contextlib
import dataclasses
import math
from dataclasses import dataclass, field
from typing import Any, ClassVar

from evokm_node.errors import SettingError

MOST_CENTRES = 6000  # of one machine
MODEL_VALUES = 110_000_000  # in its machines' square matrices, which leaves room for the rest


def _option(default: Any, help: str, *choices: str, **limits: float) -> Any:
    return field(default=default, metadata={"help": help, "choices": choices, "limits": limits})


def torque_scale(given: Any) -> tuple[float, ...] | None:
    """From a number, from numbers, or from text with commas between them."""
    if given is None:
        return None
    items = given.split(",") if isinstance(given, str) else given
    try:
        items = [*items]
    except TypeError:  # a lone number
        items = [items]
    with contextlib.suppress(ValueError, TypeError, OverflowError):
        scale = tuple(math.nan if isinstance(item, bool) else float(item) for item in items)
        if scale and all(0 < item < math.inf for item in scale):
            return scale
    raise SettingError(
        "torque_scale", f"must be a positive number, or one for each output, not {given!s:.80}"
    )


@dataclass(frozen=True)
class Tuning:
    __pydantic_config__: ClassVar[dict[str, Any]] = {"extra": "forbid", "allow_inf_nan": False}

    kernel: str | None = _option(
        None, "the kernel whose parameters are searched (default: chosen; rbf for a grid)"
    )
    joints: int | None = _option(
        None, "the inputs start with this many positions, then their rates (default: seen)", least=1
    )
    sensor: str = _option(
        "auto", "what the outputs of a kinematic chain are",
        "auto", "position", "pose", "gaze", "pixels", "distance",
    )  # fmt: skip
    urdf: str | None = _option(None, "read the arm's geometry from this file (the urdf extra)")
    urdf_joints: str | None = _option(
        None, "the URDF's joints that the positions belong to, separated by commas"
    )
    torque_scale: tuple[float, ...] | None = _option(
        None, "N·m in one unit of the outputs, for motor currents: one number, or one for each"
    )
    C: float | None = _option(None, "fix the regularisation instead of choosing it", above=0)
    task: str = _option(
        "auto", "auto: two distinct values mean classes", "auto", "regression", "classification"
    )
    machine: str = _option("auto", "auto: full up to max_centres rows", "auto", "full", "reduced")
    centres: float | None = _option(
        None, "centres of the reduced machine, or below 1 their share of the rows", above=0
    )
    max_centres: int = _option(600, "the most centres that are chosen unasked", least=2)
    standardize: bool = _option(True, "scale each column to mean 0 and deviation 1")
    groups: str | None = _option(
        None, "outputs with hyperparameters of their own: each, or by number as in 1-3/4,6/5"
    )
    optimizer: str = _option("cma", "the search", "cma", "es", "es-plus", "grid", "gp")
    objective: str = _option("kfold", "the fitness", "kfold", "loo", "holdout", "alignment")
    folds: str | None = _option(
        None, "default: blocked; regions if laps repeat; stratified for classes",
        "blocked", "shuffled", "stratified", "regions",
    )  # fmt: skip
    k: int = _option(5, "the number of folds", least=2)
    loss: str = _option("smooth", "what a classifier's search minimises", "smooth", "error")
    evaluations: int | None = _option(None, "kernels to try; 0 takes the one given", least=0)
    seconds: float | None = _option(None, "stop the search after this long", above=0)
    target: float | None = _option(None, "stop at this cross-validated error", least=0)
    stall: int | None = _option(None, "stop after this many evaluations without gain", least=1)
    ranges: str | None = _option(
        None, "limits and grid steps as powers of two, as in gamma=-16:6:1,C=-6:20:1"
    )
    pareto: str | None = _option(
        None, "trade error against the number of inputs or centres, or misses against false alarms",
        "inputs", "centres", "roc",
    )  # fmt: skip
    max_cost: float | None = _option(
        None, "take the best model on the Pareto front within this cost", least=0
    )
    preset: str | None = _option(None, "the thesis' set-up, which shuffles the rows", "thesis")
    seed: int = _option(0, "the same seed gives the same result", least=0)
    workers: int | None = _option(None, "local evaluation threads (default: all cores)", least=1)
    scheduler: str | None = _option(None, "evaluate on the Dask cluster at this address")

    def __post_init__(self) -> None:
        object.__setattr__(self, "torque_scale", torque_scale(self.torque_scale))
        for option in dataclasses.fields(self):
            value, choices = getattr(self, option.name), option.metadata["choices"]
            limits = option.metadata["limits"]
            if value is None:
                continue
            if choices and value not in choices:
                raise SettingError(option.name, f"must be one of {', '.join(choices)}, not {value}")
            if "least" in limits and not limits["least"] <= value < 2**63:
                raise SettingError(option.name, f"must be at least {limits['least']}, not {value}")
            if "above" in limits and not limits["above"] < value < float("inf"):
                raise SettingError(option.name, f"must be above {limits['above']}, not {value}")
        if self.machine == "full" and (self.centres or self.pareto == "centres"):
            raise SettingError("centres", "belong to the reduced machine, but machine is full")
        if self.max_cost is not None and not self.pareto:
            raise SettingError("max_cost", "needs pareto, which says what the cost is")
        self.spans()

    def resolved(self) -> Tuning:
        """With the preset's values in place of the defaults that it overrides."""
        if self.preset is None:
            return self
        return dataclasses.replace(
            self,
            kernel=self.kernel or "rbf",
            centres=None if self.machine == "full" else self.centres or 0.1,
            folds=self.folds or "blocked",  # of rows that the preset has shuffled
            optimizer="es" if self.optimizer == "cma" else self.optimizer,
            loss="error",
        )

    def newton_metres(self, outputs: int) -> tuple[float, ...]:
        """In one unit of each output."""
        scale = self.torque_scale or (1.0,)
        if len(scale) not in (1, outputs):
            raise SettingError("torque_scale", f"has {len(scale)} numbers for {outputs} outputs")
        return scale * (outputs // len(scale))

    def room(self, heads: int) -> int:
        """The centres that each of so many machines may grow to. 0 if their number is set."""
        settled = self.centres or self.machine == "full" or self.pareto == "centres"
        return 0 if settled else self.shared_by(heads).within_size(heads).max_centres

    def shared_by(self, heads: int) -> Tuning:
        """For one of an arm's machines. Together they cost a prediction what a single one would."""
        return dataclasses.replace(self, max_centres=max(2, round(self.max_centres / heads**0.5)))

    def within_size(self, heads: int) -> Tuning:
        """With no more centres than a model file has room for, in so many machines."""
        most = int((MODEL_VALUES / heads) ** 0.5)
        if (self.centres or 0) > most:
            raise SettingError(
                "centres",
                f"may be {most} at most for {heads} machines, or the model would pass 1 GB",
            )
        return dataclasses.replace(self, max_centres=min(self.max_centres, most))

    def spans(self) -> dict[str, tuple[float, float, float]]:
        """`ranges`, as name to (low, high, step)."""
        spans = {}
        for part in self.ranges.split(",") if self.ranges else ():
            try:
                name, numbers = part.split("=")
                low, high, step = [*map(float, numbers.split(":")), 1.0][:3]
                if not (-200 <= low <= high <= 200 and step >= 0.01):
                    raise ValueError
            except ValueError:
                raise SettingError("ranges", f"must look like gamma=-16:6:1, not {part}") from None
            spans[name.strip()] = (low, high, step)
        return spans

    def grouped(self, outputs: int) -> list[list[int]]:
        """`groups`, as lists of output indices."""
        if self.groups is None:
            return [list(range(outputs))]
        if self.groups == "each":
            return [[index] for index in range(outputs)]
        try:
            ranges = [[part.split("-") for part in g.split(",")] for g in self.groups.split("/")]
            groups = [
                [i for r in group for i in range(int(r[0]) - 1, min(int(r[-1]), outputs + 1))]
                for group in ranges
            ]
        except ValueError:
            groups = []
        if not all(groups) or sorted(i for group in groups for i in group) != [*range(outputs)]:
            raise SettingError(
                "groups",
                f"must be each, or name every output from 1 to {outputs} once, as in 1-2/3",
            )
        return groups
