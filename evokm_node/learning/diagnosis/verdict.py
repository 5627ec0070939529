"""Weighs the hypotheses for an error against each other (docs/learning.md). It changes nothing."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace

import numpy as np

from evokm_node.arrays import Array
from evokm_node.learning.constants import EVIDENCE
from evokm_node.learning.diagnosis import standing
from evokm_node.learning.diagnosis.hypotheses import Explanation, Hypotheses, Kind, with_prior
from evokm_node.learning.events import Cause, Change
from evokm_node.machines.model import Model

MARGIN = EVIDENCE / 3  # by which one explanation must beat another, before time has told
_NONE = Explanation(Kind.NOTHING, -np.inf)


@dataclass(frozen=True, eq=False)
class Circumstances:
    lasted: bool  # for `hold`
    erring: bool  # in its newest row
    calm: bool  # the error seems to be over
    settled: bool  # enough rows have come to tell how it set in
    announced: bool  # the robot has said that it changes
    bound: bool  # it names its contexts, and so seldom changes without saying so
    tentative: bool  # its context may be a long contact, and so may end at any moment
    told: bool  # it has been reported as a contact
    proven: bool  # the model has been good wherever the robot went of late
    green: bool  # it is a body whose geometry has yet to be tried in such a place
    base: tuple[int, Model]  # the context from which a payload is counted
    others: Mapping[int, Model]  # that it may return to
    values: Array  # the channels' readings, up to now
    still: Mapping[int, int]  # those that have stood throughout the error, and for how many rows


def verdict(hypotheses: Hypotheses, case: Circumstances) -> tuple[Explanation, bool]:
    """The explanation to act on, and whether it is final. A FORCE is final once it is over."""
    body, (nothing, *forces) = bool(hypotheses.tools), hypotheses.passing()
    force, offset = _best(forces), _best(hypotheses.offsets())
    contact = max(force.evidence, offset.evidence)
    inputs = len(hypotheses.frames.layout.inputs)
    frozen = _best(_frozen(own, case, inputs) for own in hypotheses.frozen([*case.still]))
    # The robot has been in a remembered context before, and so it may well be again.
    back, timely = _best(hypotheses.returns(case.others)), case.lasted or case.announced
    changes = [with_prior(back, MARGIN), offset]
    if timely or body or case.calm:
        changes += [*hypotheses.named(), *hypotheses.payloads(*case.base)]
    lasting = _best([*changes, hypotheses.anything()] if timely else changes)
    lead = (back if lasting.kind is Kind.RETURN else lasting).evidence - contact
    # To learn a change as new territory would ruin a proven Gaussian. A needless context is cheap.
    doubt = MARGIN if case.lasted and case.proven and not body else EVIDENCE
    changed = lasting.evidence > nothing.evidence + doubt * (not case.announced)
    passing = contact if body or not case.lasted else -np.inf
    if frozen.evidence > max(nothing.evidence + EVIDENCE, lasting.evidence, passing):
        plain = case.settled or frozen.channels[0] >= inputs
        clear = plain and frozen.evidence > max(lasting.evidence, contact) + MARGIN
        return frozen, case.lasted or clear
    # If no function of the readings explains a lasting error, one that stands must be wrong.
    if case.lasted and not body and frozen.channels and contact > lasting.evidence + 2 * EVIDENCE:
        return frozen, True
    thawed = frozen.evidence < nothing.evidence  # or else the rows wait until that is clear
    # Arms take loads and return to contexts every day. Anything else must be beyond doubt, and
    # without a body to tell it from an outside force, it must last.
    usual = lasting.kind is Kind.RETURN or _weighed(lasting.change)
    soon = usual and not case.bound
    expected = case.announced or (case.tentative and lasting.kind is Kind.RETURN)
    needed = -MARGIN if expected else MARGIN if soon else EVIDENCE if body else np.inf
    needed = needed if case.settled else np.inf
    credible = hypotheses.sudden or case.proven or (usual and changed and lead > needed)
    if case.green or not credible:
        plain = case.settled and not (case.still or (usual and changed and not case.green))
        return nothing, case.calm or (thawed and (case.lasted or plain))
    outlasted = case.lasted and (
        not body or lasting.evidence > force.evidence + MARGIN * (not soon)
    )
    if changed and (outlasted or (lead > needed and case.erring)):
        return lasting, True
    odds = max(contact, lasting.evidence) - nothing.evidence
    if odds > (-MARGIN if case.told else MARGIN) and (body or not case.lasted):
        # Where the model is unsure, small residuals do not show that the error has ended.
        plain = force.evidence > nothing.evidence + (MARGIN if body else EVIDENCE)
        force = replace(force, plain=plain)  # a Gaussian errs in many ways
        return force, case.calm and not (changed and lasting.evidence > force.evidence - MARGIN)
    ignorant = odds < -MARGIN and nothing.evidence > hypotheses.anything().evidence
    return nothing, case.calm or (thawed and (case.lasted or ignorant))


def _weighed(change: Change) -> bool:
    """A load is known by its mass. Its other numbers can mimic a push on a joint or two."""
    return change.cause is Cause.PAYLOAD and abs(change.size or 0) > 2 * (change.std or 0)


def _frozen(found: Explanation, case: Circumstances, inputs: int) -> Explanation:
    """Joints often stand, so an input is suspect if it stopped dead. An output has its noise."""
    suspect = standing.stopped_dead if found.channels[0] < inputs else standing.fell_silent
    dead = all(suspect(case.values[:, c], case.still[c]) for c in found.channels)
    return with_prior(found, EVIDENCE * dead)


def _best(explanations: Iterable[Explanation]) -> Explanation:
    return max(
        explanations, key=lambda own: np.nan_to_num(own.evidence, nan=-np.inf), default=_NONE
    )
