"""What the learner reports (docs/protocol.md). An event's `kind` is its name on the wire."""

from __future__ import annotations

from dataclasses import dataclass
from enum import Enum
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple

if TYPE_CHECKING:  # a client reads events, and loads no NumPy
    from evokm_node.learning.changes import Change

Machines = list[dict[str, Any]]  # as `Model.describe` gives them


class JobKind(Enum):
    SEARCH = "search"  # evolves the hyperparameters


class Errors(NamedTuple):
    """The figures of a `Contact`."""

    outputs: dict[str, float]
    sizes: dict[str, float]
    onset: int
    onset_t: float | None
    force: list[float] | None = None
    force_std: float | None = None


class Reason(Enum):
    """Why a job starts, or is dropped."""

    FIRST_MODEL = "first model"
    MORE_ROWS = "more rows"
    NEW_TERRITORY = "new territory"
    NEW_CLASS = "new class"
    DRIFT = "drift"
    UNEXPLAINED = "unexplained"
    REQUEST = "request"
    NUMERICAL = "numerical trouble"
    PINNED = "pinned"
    INTERNAL_ERROR = "internal error"


class Rule(Enum):
    """What decided a verdict on a model."""

    UNOPPOSED = "no serving model could be compared with it"
    BETTER = "it did better than the serving model on rows that neither had learned"
    BODY = "it has a body, which the serving model lacks, and it did about as well"
    WORSE = "it did no better than the serving model on rows that neither had learned"
    CHANCE = "it did better on rows that neither had learned, but by no more than chance"
    UNSOUND = "it does not explain the rows that are withheld either"
    RECALLED = "its context is the one that the robot is in"
    CORRECTED = "it is the earlier model with the change that explains the newest rows"
    ORDERED = "it was asked for"


class Trouble(Enum):
    SPIKE = "spike"
    OUT_OF_RANGE = "out_of_range"
    OUT_OF_LIMITS = "out_of_limits"
    NOT_FINITE = "not_finite"
    FROZEN = "frozen"
    STAMPS = "stamps"
    ZEROS = "zeros"
    SATURATED = "saturated"
    UNRELATED = "unrelated"
    # These are no sensor's fault.
    DRIVES_OFF = "drives_off"
    DISABLED = "disabled"
    UNEXPLAINED = "unexplained"

    @property
    def is_fault(self) -> bool:
        return self not in (Trouble.DRIVES_OFF, Trouble.DISABLED, Trouble.UNEXPLAINED)


@dataclass(frozen=True)
class Event:
    kind: ClassVar[str]

    def message(self) -> dict[str, Any]:
        figures = {k: v.value if isinstance(v, Enum) else v for k, v in vars(self).items()}
        change = figures.pop("change", None)
        if figures.get("force", ()) is None:
            del figures["force"], figures["force_std"]
        return {"event": self.kind, **figures, **(change.figures() if change else {})}


@dataclass(frozen=True)
class Contact(Event):
    kind = "contact"
    outputs: dict[str, float]  # each one's error over its usual size
    sizes: dict[str, float]  # its greatest error so far, in its own units
    onset: int
    onset_t: float | None
    force: list[float] | None  # on a body's tool, in newtons
    force_std: float | None  # the root mean square of that vector's error


@dataclass(frozen=True)
class ContactEnded(Contact):
    kind = "contact_ended"
    end_t: float | None
    seconds: float
    learned: bool  # it was new territory after all


@dataclass(frozen=True)
class Recalled(Event):
    kind = "recalled"
    outputs: dict[str, float]
    sizes: dict[str, float]
    onset: int
    onset_t: float | None
    context: int
    name: str | None


@dataclass(frozen=True)
class Drift(Event):
    kind = "drift"
    reason: str
    outputs: dict[str, float]
    onset: int
    onset_t: float | None
    retired: int  # rows that stay behind with the earlier context
    context: int
    change: Change


@dataclass(frozen=True)
class Revised(Event):
    kind = "revised"
    revises: str  # the kind of the earlier event,
    onset: int  # and its onset
    onset_t: float | None
    now: str  # what it is now believed to be: drift, contact, fault, withholding or nothing
    change: Change | None = None


@dataclass(frozen=True)
class ContextStarted(Event):
    kind = "context_started"
    context: int
    name: str | None


@dataclass(frozen=True)
class ContextForgotten(ContextStarted):
    kind = "context_forgotten"
    reason: str


@dataclass(frozen=True)
class FaultCleared(Event):
    kind = "fault_cleared"
    reason: Trouble
    channels: list[str]


@dataclass(frozen=True)
class Fault(Event):
    kind = "fault"
    reason: Trouble
    channels: list[str]
    rows: int
    onset: int | None = None


@dataclass(frozen=True)
class Withholding(Event):
    kind = "withholding"
    reason: Trouble
    onset: int | None


@dataclass(frozen=True)
class WithholdingEnded(Event):
    kind = "withholding_ended"
    reason: Trouble


@dataclass(frozen=True)
class JobStarted(Event):
    kind = "job_started"
    job: JobKind
    reason: Reason
    rows: int


@dataclass(frozen=True)
class JobCancelled(Event):
    kind = "job_cancelled"
    job: JobKind
    reason: Reason


@dataclass(frozen=True)
class JobFailed(Event):
    kind = "job_failed"
    job: JobKind
    reason: str
    retry: bool


@dataclass(frozen=True)
class InternalError(Event):
    kind = "internal_error"
    reason: str
    rows: int  # that were set aside


@dataclass(frozen=True)
class Refused(Event):
    kind = "refused"
    job: JobKind | None
    reason: Reason | str
    rule: Rule
    old: Machines | None
    new: Machines
    candidate_error: float | None = None
    serving_error: float | None = None
    judged_on: int = 0
    cv_error: float | None = None
    evaluations: int = 0
    choice: str = ""


@dataclass(frozen=True)
class Promoted(Refused):
    kind = "promoted"
    version: int = 0
    context: int = 0


@dataclass(frozen=True)
class Paused(Event):
    kind = "paused"


@dataclass(frozen=True)
class Resumed(Event):
    kind = "resumed"


@dataclass(frozen=True)
class Reset(Event):
    kind = "reset"
    reason: Reason = Reason.REQUEST
