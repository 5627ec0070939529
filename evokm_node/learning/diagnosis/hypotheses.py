"""What may explain an error. Each hypothesis is a few columns B(x) that the model supplies."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from enum import Enum
from functools import cached_property
from typing import Any

import numpy as np

from evokm_node.arrays import Array
from evokm_node.body.dynamics import GRAVITY
from evokm_node.body.tool import Tool, joint_inputs
from evokm_node.kernels.atoms import Rbf
from evokm_node.kinematics import moves
from evokm_node.learning.changes import MOVES, RIGID, STATES, Cause, Change, Term
from evokm_node.learning.constants import EVIDENCE, MARGIN, NORMAL
from evokm_node.learning.diagnosis.frames import SCALES, Frames, HypothesisFit
from evokm_node.machines.model import Model

SUSPECTS, MOST_INPUTS = 2, 32  # channels of a kind that get a closer look, and that get any
TAILS = 1.0, 3.0, 8.0  # for an untested model, in new territory, and at the most: see `nothing`
SMALL = 0.003  # radians or workspaces: a step of a move that needs no further linearisation
FAR = 1.0  # the outputs' deviations: a move with such errors is first placed by a search
NO_CHAIN = 0.03  # of an unknown change of a chain: the share that is no change of its geometry
RARE = math.log(20)  # a sensor shifts far more often than its gain changes, and they look alike


class Kind(Enum):
    """The values are what a `revised` event says."""

    NOTHING = "nothing"  # the model did not know the place
    CONTACT = "contact"
    FROZEN = "fault"
    CHANGE = "drift"
    RETURN = "return"  # to a remembered state
    WITHHELD = "withholding"


@dataclass(frozen=True, eq=False)
class Explanation:
    kind: Kind
    fit: HypothesisFit
    cost: float  # minus its log prior odds, against a robot to which nothing has happened
    change: Change = Change()  # noqa: RUF009 (it is frozen)
    members: frozenset[int] = frozenset()  # the frozen channels, or the changes that it returns to
    lasts: bool = False  # it is a contact that goes on, even if the newest rows show no error

    @property
    def score(self) -> float:
        return float(np.nan_to_num(self.fit.evidence - self.cost, nan=-np.inf))

    def costing(self, cost: float) -> Explanation:
        return replace(self, cost=cost)

    @property
    def key(self) -> tuple[object, ...]:
        """The same for two that say the same, apart from its size."""
        return self.kind, self.change.key, self.members


def best(explanations: Iterable[Explanation]) -> Explanation:
    return max(explanations, key=lambda explanation: explanation.score)


class Hypotheses:
    """A `profile` is a change that says only when something happened."""

    def __init__(self, frames: Frames) -> None:
        self.frames, self.model, self.tools = frames, frames.model, Tool.all_of(frames.model)
        self._z, outputs = self.model.inputs.encode(frames.x), self.model.outputs
        self._designs = [head.machine.basis(self._z) for head in self.model.heads]
        self._terms: dict[tuple[Cause, tuple[int, ...]], tuple[Term, Array]] = {}
        plain = [not (c.period or c.classes or c.orientation) for c in outputs.channels]
        self._plain = tuple(c for c in frames.columns.tolist() if plain[outputs.owner[c]])

    def nothing(self) -> Explanation:
        """The model's doubt is s times too small. The prior of that falls as a power of s.

        The longer the model has been right in such places, the higher is the power.
        """
        frames, most = self.frames, np.interp(1 - self.frames.novelty, [0, 1], TAILS[1:])
        tail = np.clip(frames.noise.freedom / 4, TAILS[0], most)
        fit = frames.fit_gram(frames.doubt, np.hypot(1, SCALES) ** -tail)
        return Explanation(Kind.NOTHING, fit, 0.0)

    def contacts(self, during: Array, soft: Array, age: float) -> Iterator[Explanation]:
        """Forces in these rows (n,).

        They are the less likely, the greater their `age` is. A steady one ends as likely as a load,
        or less if it points straight down, and one that varies ends less likely than any change.
        """
        frames, cost = self.frames, MARGIN * (1 + age)
        yield Explanation(Kind.CONTACT, frames.fit_gram(self._smooth(soft)), cost)
        for tool in (*self.tools, *(own.slack for own in self.tools)):
            sizes = GRAVITY * np.delete(tool.sizes, np.s_[4:10])
            forces = tool.forces(self._z) * sizes
            down = np.einsum("nfak,a->nfk", forces, tool.chain.body.gravity / GRAVITY)
            flat = forces.reshape(*forces.shape[:2], -1)
            for steady, most in ((down, 3), (flat, 2)):
                fit = frames.fit(steady * during[:, None, None])
                yield Explanation(Kind.CONTACT, fit, MARGIN * min(1 + 3 * age, most))
            if not tool.inner:
                varying = frames.framed(
                    np.einsum("nfk,nm->nfkm", flat, frames.courses * soft[:, None]).reshape(
                        *flat.shape[:2], -1
                    )
                )
                yield Explanation(Kind.CONTACT, frames.fit_gram(varying @ varying.T), cost)

    def guided(self, during: Array) -> Iterator[Explanation]:
        """A hand moves the arm in these rows (n,), and its drives only hold its weight."""
        frames, model, joints = self.frames, self.model, self._joint_inputs
        if self.tools and len(rates := joints[1:].ravel()):
            resting = frames.x * ~np.isin(range(frames.x.shape[1]), rates)
            effect = model.scores(model.inputs.encode(resting)) - frames.scored.scores
            fit = frames.fit_gram(self._smooth(during), effect=effect * during[:, None])
            yield Explanation(Kind.CONTACT, fit, 2 * MARGIN, lasts=True)

    def _smooth(self, during: Array) -> Array:
        frames, courses = self.frames, self.frames.courses @ self.frames.courses.T
        return frames.gram(dict.fromkeys(frames.columns.tolist(), courses), during)

    def frozen(self, still: Mapping[int, bool]) -> Iterator[Explanation]:
        """`still` are the channels that have stood throughout, and whether each stopped dead."""
        frames, count = self.frames, len(self.frames.layout.inputs)
        inputs = [channel for channel in still if channel < count][:MOST_INPUTS]
        outputs = tuple(channel for channel in still if channel >= count)
        for own in {*((c,) for c in inputs[: 2 * SUSPECTS]), tuple(inputs), outputs} - {()}:
            if own == outputs:
                stuck = np.isin(self.model.outputs.owner + count, outputs)
                fit = frames.plain(frames.scored.residuals * stuck)
            else:
                moves = frames.courses * frames.courses.std(0)  # smoother than a force
                fit = self._input_fit(own, moves * frames.erring[:, None], 2)
            cost = EVIDENCE * (not all(still[c] for c in own)) + MARGIN
            yield Explanation(Kind.FROZEN, fit, cost, members=frozenset(own))

    def returns(
        self, others: Mapping[frozenset[int], Model], profile: Change
    ) -> Iterator[Explanation]:
        frames, ours, effects = self.frames, self.model.outputs, {}
        share = profile.share(frames.clock)
        for key, other in others.items():
            theirs = other.scores(other.inputs.encode(frames.x)) * other.outputs.scale
            scores = (theirs + other.outputs.mean - ours.mean) / ours.scale
            effects[key] = share[:, None] * (scores - frames.scored.scores)
        for key in sorted(effects, key=lambda key: -frames.plain(effects[key]).evidence)[:SUSPECTS]:
            fit = frames.under(others[key], share).plain(effects[key])
            yield Explanation(Kind.RETURN, fit, 2 * MARGIN, profile, key)

    def changes(
        self, profile: Change, rounds: int = 2, slow: Sequence[Change] = ()
    ) -> Iterator[Explanation]:
        """The `slow` changes that hold are always among them, under the same channel's name."""
        groups = {*((c,) for c in self._plain[:SUSPECTS]), self._plain} - {()}
        chain = self.model.kinematics
        direct = chain and chain.calibration.sensor.is_direct  # then an offset is a move of it
        causes = [(Cause.OUTPUT_OFFSET, own) for own in groups if not direct]
        causes += [(cause, (0,)) for cause in MOVES if chain]
        causes += [(Cause.FRICTION, own) for own in groups if self.model.shared]
        causes += [(Cause.OUTPUT_GAIN, (c,)) for c in self._plain[:SUSPECTS]]
        share = profile.share(self.frames.clock)[:, None]
        encoders = self._joint_inputs[0].tolist()
        slips = sorted(encoders, key=lambda i: -self._input_fit((i,), share, 0).evidence)
        causes += [(Cause.INPUT_OFFSET, (i,)) for i in slips[:SUSPECTS]] + [(Cause.UNKNOWN, ())]
        causes += [change.key for change in slow if change.cause not in STATES]
        for cause, columns in {(key[0], *sorted(key[1])): key for key in causes}.values():
            yield self.weighed(replace(profile, cause=cause, columns=columns), rounds)
        for tool, scale in (
            (tool, scale) for tool in range(len(self.tools)) for scale in (RIGID, 1)
        ):
            yield self.weighed(replace(profile, cause=Cause.PAYLOAD, columns=(tool,), scale=scale))

    def weighed(self, change: Change, rounds: int = 2) -> Explanation:
        frames, share, cause = self.frames, change.share(self.frames.clock), change.cause
        if cause is Cause.UNKNOWN:
            gram = frames.gram(self._prior, share)
            if chain := self.model.kinematics:  # mostly, it is the chain that has changed
                own = chain.calibration
                columns = chain.design(self._z)[1] * own.spreads[own.fitted]
                root = frames.framed(
                    share[:, None, None] * columns / columns.std() / len(own.fitted) ** 0.5
                )
                gram = root @ root.T + NO_CHAIN**2 * gram
            fit = frames.fit_gram(gram)
            return Explanation(
                Kind.CHANGE, fit, EVIDENCE + MARGIN, replace(change, scale=fit.scale)
            )
        if cause in MOVES:
            return self._moved(change, share[:, None], rounds)
        term, columns = self._term(cause, change.columns)
        spreads = term.spreads(change.scale if cause is Cause.PAYLOAD else 1.0)
        if cause is Cause.INPUT_OFFSET:
            fit = self._input_fit(change.columns, share[:, None], rounds)
        else:
            fit = frames.fit(share[:, None, None] * columns * spreads)
        found = term.estimated(spreads * fit.mean, spreads[:, None] * fit.root)
        scale = change.scale if cause is Cause.PAYLOAD else NORMAL * fit.scale
        when: dict[str, Any] = {key: getattr(change, key) for key in ("times", "shares", "onset")}
        found = replace(found, **when, scale=scale, delta=None)
        # Arms take loads every day.
        cost = {Cause.PAYLOAD: 2 * MARGIN, Cause.OUTPUT_GAIN: EVIDENCE + RARE}.get(cause, EVIDENCE)
        return Explanation(Kind.CHANGE, fit, cost if term.allows(found) else np.inf, found)

    def _moved(self, change: Change, share: Array, rounds: int) -> Explanation:
        """Gauss–Newton relinearises, since a move may be far from small."""
        frames, part, old = self.frames, MOVES[change.cause], self.model.kinematics
        if old is None:
            return self.weighed(replace(change, cause=Cause.UNKNOWN, columns=()))
        spreads, before, new = part.spreads(old.calibration.chain), old.predict(self._z), old
        rows = share[:, 0] >= share.max()
        if rounds and np.median(np.abs(frames.scored.residuals[rows]), axis=0).max() > FAR:
            x, y = old.inputs.values(self._z[rows]), frames.layout.y(frames.rows[rows])
            new = replace(old, calibration=moves.placed(old.calibration, [part], x, y))
        for left in reversed(range(rounds + 1)):
            total = moves.between(old.calibration.chain, new.calibration.chain, part) / spreads
            if new is not old:  # a longer tool, for one, makes more of the doubt about the wrist
                frames = self.frames.under(replace(self.model, kinematics=new), share[:, 0])
            scores, columns = new.move_design(part, self._z)
            fit = frames.fit(
                share[..., None] * columns, share * (scores - before - columns @ total)
            )
            if not left or np.abs(fit.mean - total).max() < SMALL:
                break
            new = new.displaced(part, spreads * (fit.mean - total))
        fit = fit._replace(covariance=fit.covariance + frames.covariance - self.frames.covariance)
        found = replace(change, delta=spreads * fit.mean).travelled(
            old, spreads[:, None] * fit.root
        )
        return Explanation(Kind.CHANGE, fit, EVIDENCE, replace(found, delta=None))

    def _term(self, cause: Cause, columns: tuple[int, ...]) -> tuple[Term, Array]:
        if (key := (cause, columns)) not in self._terms:
            term = Term(Change(cause, columns), self.model)
            self._terms[key] = (
                term,
                term.columns(
                    self.frames.x, self._designs, self.frames.scored.scores, self.model.scores
                ),
            )
        return self._terms[key]

    @cached_property
    def _prior(self) -> dict[int, Array]:
        """Each output's kernel over the rows."""
        found, model = {}, self.model
        for head in model.heads:
            kernel = head.machine.basis.kernel(self._z, self._z) + 1
            if model.kinematics:  # any smooth function, as large as the outputs are
                kernel = Rbf(0.25 / self._z.shape[1])(self._z, self._z)
            for c in head.columns.tolist():
                scaled = model.shared or model.kinematics
                found[c] = kernel if scaled else kernel * model.noise[1, c] * head.machine.C
        return found

    @cached_property
    def _joint_inputs(self) -> Array:
        """A chain's positions, velocities and accelerations, or else the measured inputs."""
        if found := joint_inputs(self.model):
            return found[1]
        return np.arange(len(self.frames.layout.measured))[None, :MOST_INPUTS]

    def _input_fit(self, channels: Sequence[int], courses: Array, rounds: int) -> HypothesisFit:
        """The inputs are really off by courses (rows, m) @ δ. Gauss–Newton relinearises."""
        frames, model, scores = self.frames, self.model, self.frames.scored.scores
        terms, slopes = zip(*(self._term(Cause.INPUT_OFFSET, (c,)) for c in channels), strict=True)
        moves = np.eye(frames.x.shape[1])[[*channels]] * [term.sizes for term in terms]
        effect, slope = 0 * scores, np.dstack(slopes)
        while True:
            columns = (slope[..., None] * courses[:, None, None]).reshape(*scores.shape, -1)
            fit = frames.fit(columns, effect)
            if (rounds := rounds - 1) < 0:
                return fit
            off = courses @ fit.mean.reshape(len(moves), -1).T
            x = frames.x + off @ moves + np.vstack([0 * moves[:1], 1e-4 * moves])[:, None]
            moved = model.scores(model.inputs.encode(np.concatenate(x))).reshape(
                len(x), *scores.shape
            )
            slope = (moved[1:] - moved[0]).transpose(1, 2, 0) / 1e-4  # (rows, f, channels)
            effect = moved[0] - scores - (slope @ off[..., None])[..., 0]
