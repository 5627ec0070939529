"""What the learner is doing, and every way in which that changes."""

from __future__ import annotations

from enum import Enum, auto


class Phase(Enum):
    LEARNING = "learning"  # there is no model yet
    HEALTHY = "healthy"  # rows are tested, then learned
    DOUBT = "doubt"  # rows are held back, and the error may yet be a spike
    CONTACT = "contact"  # rows are held back, and the error has been reported
    ADAPTING = "adapting"  # a new context is getting its model
    FAULT = "fault"  # a channel is frozen, and rows are dropped


class Trigger(Enum):
    MODEL = auto()  # the first one is there, or one was loaded
    ALARM = auto()  # the residuals are no noise
    LASTS = auto()  # for longer than a spike
    ENDS = auto()  # they are normal again, or were ignorance
    FREEZES = auto()  # a frozen channel explains them
    THAWS = auto()
    CHANGES = auto()  # a new context begins
    RETURNS = auto()  # a remembered one is recalled
    WAKES = auto()  # the robot moves for the first time, and its model is one of rest
    SETTLES = auto()  # the new context has a model, and has outlasted its probation


P, T = Phase, Trigger
_BY_COMMAND = {T.MODEL: P.HEALTHY, T.CHANGES: P.ADAPTING, T.RETURNS: P.HEALTHY, T.WAKES: P.LEARNING}
TRANSITIONS: dict[Phase, dict[Trigger, Phase]] = {
    P.LEARNING: {T.MODEL: P.HEALTHY, T.WAKES: P.LEARNING},
    P.HEALTHY: _BY_COMMAND | {T.ALARM: P.DOUBT},
    P.DOUBT: _BY_COMMAND | {T.LASTS: P.CONTACT, T.ENDS: P.HEALTHY, T.FREEZES: P.FAULT},
    P.CONTACT: _BY_COMMAND | {T.ENDS: P.HEALTHY, T.FREEZES: P.FAULT},
    P.ADAPTING: _BY_COMMAND | {T.SETTLES: P.HEALTHY},
    P.FAULT: dict.fromkeys(_BY_COMMAND, P.FAULT) | {T.THAWS: P.HEALTHY},
}
