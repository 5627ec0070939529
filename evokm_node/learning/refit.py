"""The model as a function of the archive, the changes and the hyperparameters.

    y = Φ(x) w + Σ p_c(t) B_c(x) δ_c + noise

A change of unknown cause may have moved any weight. So the rows on its other side get further
weights of their own, which are eliminated before the rest is solved.
"""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from evokm_node import regression, robust
from evokm_node.arrays import Array, spaced, squares
from evokm_node.body.tuning.body_fit import prior
from evokm_node.cholesky import finite, inverse_factor_anyway
from evokm_node.learning.archive import Blocks, Label
from evokm_node.learning.changes import MOVES, RIGID, Cause, Change, Term, has_term, with_readings
from evokm_node.learning.constants import MIN_ROWS
from evokm_node.learning.geometry import Geometry
from evokm_node.learning.rows import TIME, Layout
from evokm_node.machines.head import Head
from evokm_node.machines.model import Model, extent
from evokm_node.tuning.tuner import with_sample

BIAS = 10.0  # times a weight's prior deviation: that of the bias, which is to be all but free
STRETCH = 1.0  # seconds of rows that are rejected together
ROUNDS = 12  # at most, of rejecting rows or of moving a prior's scale
STEPS, SETTLED = 8, 0.1  # of a chain's fit, and the χ² for each parameter that one may miss by
PRIOR_ROWS = 20  # as which all the rows from before an unknown change count for a chain
EXACT = 1e-3  # of an output's deviation: a smaller error is never an outlier


@dataclass(frozen=True, eq=False)
class RefitProblem:
    """All that a model is derived from, apart from its hyperparameters."""

    layout: Layout
    blocks: Blocks  # with the good rows, and those that the last refit has rejected
    contexts: Array  # (n,): that of each row
    changes: dict[int, Change]  # the newest last


class Refit:
    """`model` gives the hyperparameters, with the readings as they were before any change.

    Each head has a table [X, S₁, y₁, …] as regression.py takes it. The shared weights are a body's
    inertial numbers, and then the δ of each named change.
    """

    def __init__(self, problem: RefitProblem, model: Model, most_centres: int) -> None:
        self.problem, blocks, self.changes = problem, problem.blocks, dict(problem.changes)
        self.shares = {n: change.share(blocks.clock) for n, change in self.changes.items()}
        x, y = self._unchanged_readings(model)
        self.x, self.y = x, y
        z, self._targets = model.inputs.encode(x), model.outputs.encode(y)
        self.kept = blocks.labels == Label.GOOD
        few = z[self.kept][spaced(int(self.kept.sum()), 500)]
        heads = [replace(h, machine=h.machine.grown(few, most_centres)) for h in model.heads]
        self._model = model = replace(model, heads=tuple(heads))
        named = {n: change for n, change in self.changes.items() if has_term(change, model)}
        self._terms = {n: Term(c, model) for n, c in named.items() if c.cause not in MOVES}
        self._z, chain = z, model.kinematics
        self._geometry = Geometry.of(chain, named, blocks.clock, z, y, self.kept) if chain else None
        self._designs = [head.machine.basis(z) for head in heads]
        self._unit = np.sqrt(model.noise[1] + 1e-100)  # (f,): the noise of an independent row
        if model.shared:
            self._unit = np.array([head.machine.C**-0.5 for head in heads])

        # An era is the rows that lie about equally far from now, by changes of unknown cause.
        unknown = [n for n in self.changes if n not in named]
        gaps = [self.shares[n] - self.changes[n].shares[-1] for n in unknown]
        self._gaps = dict(zip(unknown, np.square(gaps) * (np.abs(gaps) > 0.05), strict=True))
        distance = self._distance(slice(None)) + np.zeros(len(z))
        self.present = distance == 0
        keys = 1000 * problem.contexts + np.log2(distance + self.present) // 1
        keys[self.present] = -np.inf
        self._eras = [np.flatnonzero(keys == key) for key in np.unique(np.append(-np.inf, keys))]
        self._linearise()
        self._choose_scale()

    def _linearise(self) -> None:
        self._tables, self._weights = self._tabulated(self._z)
        self._grams = [
            [_gram(table, era, self.kept) for table in self._tables] for era in self._eras
        ]
        self._solve()

    def _unchanged_readings(self, model: Model) -> tuple[Array, Array]:
        layout, rows = self.problem.layout, self.problem.blocks.rows
        x, y = layout.x(rows).copy(), layout.y(rows).copy()
        for n, change in self.changes.items():
            if change.cause is Cause.INPUT_OFFSET:
                x[:, change.columns[0]] += self.shares[n] * change.size
            elif change.cause is Cause.OUTPUT_GAIN:
                y[:, model.outputs.owner[change.columns[0]]] /= 1 + self.shares[n] * change.size
        return x, y

    def _tabulated(self, z: Array) -> tuple[list[Array], Array]:
        """The tables, and the roots (n, f) of the rows' weights, which are in them."""
        model, s, tables = self._model, self._model.shared, []
        geometry, roots = self._geometry, np.empty_like(self._targets)
        scores = self._scores(model) + (chain := geometry.predict(z) if geometry else 0)
        columns, errors = [np.empty((*scores.shape, 0))], self._targets.copy()
        for n, term in self._terms.items():
            own = term.columns(self.x, self._designs, scores, self._scorer)
            columns.append(self.shares[n][:, None, None] * own)
            errors -= columns[-1] @ self._prior_mean(term)
        weights = model.row_weights(z)
        if geometry:
            columns.append(geometry.columns(z))
            errors += columns[-1] @ geometry.start - chain
            # A chain has no further weights for the rows beyond a change of unknown cause. Together
            # they only count as a prior, as wide as that change was large.
            apart = self._distance(slice(None)) * np.ones(len(z))
            weights = weights / (
                1 + apart[:, None] / self._unit**2 * (apart > 0).sum() / PRIOR_ROWS
            )
        named = np.dstack(columns)
        for head, design in zip(model.heads, self._designs, strict=True):
            machine, c = head.machine, head.columns
            roots[:, c] = np.sqrt(machine.row_weights(z, design, weights[:, c].max(1)))[:, None]
            white = design @ self._lift(head) if machine.basis.dual or not s else design[:, :-1]
            rest = np.dstack([named[:, c], errors[:, c] - design @ self._start(head)])
            rest = (rest / self._unit[c, None]).reshape(len(z), -1)
            tables.append(np.hstack([white[:, s:], white[:, :s], rest]))
            tables[-1][:, : white.shape[1]] *= np.sqrt(machine.C)
            tables[-1] *= roots[:, c[:1]]
        return tables, roots

    def _scorer(self, z: Array) -> Array:
        """The scores for other inputs in place of the rows' own."""
        scores = replace(self._model, kinematics=None).scores(z)
        return scores + self._geometry.predict(z) if self._geometry else scores

    def _lift(self, head: Head) -> Array:
        """From the whitened weights to [α; b]. A body's bias stays at its prior mean."""
        lift = head.machine.basis.lift()
        lift[-1, -1] = BIAS
        return lift[:, :-1] if head.shared else lift

    def _start(self, head: Head) -> Array:
        """The prior mean of its weights."""
        machine, outputs = head.machine, self._model.outputs
        if not head.shared:
            return np.zeros_like(machine.weights)
        return prior(machine.basis, machine.C, outputs, head.columns[0]).weights

    @staticmethod
    def _prior_mean(term: Term) -> Array:
        return np.asarray(term.change.expected[0] * term.sizes / (term.sizes @ term.sizes))

    def _distance(self, rows: slice | Array) -> Array:
        """The variance of these rows' further weights, as a share of the prior's."""
        return np.asarray(sum(self.changes[n].scale ** 2 * g[rows] for n, g in self._gaps.items()))

    def _solve(self) -> None:
        model, spreads = self._model, [np.ones(self._model.shared)]
        spreads += [term.spreads(self.changes[n].scale) for n, term in self._terms.items()]
        spreads.append(np.ones(self._geometry.size if self._geometry else 0))
        self._spreads, grams, volume = np.concatenate(spreads), [], 0.0
        self._eliminated: list[list[Array]] = []
        for index, head in enumerate(model.heads):
            gram, m = self._grams[0][index].copy(), len(head.machine.weights) - bool(head.shared)
            self._eliminated.append([])
            for era, own in zip(self._eras[1:], self._grams[1:], strict=True):
                variance = float(self._distance(era).mean())
                inverse = inverse_factor_anyway(variance * own[index][:m, :m] + np.eye(m))
                half = np.sqrt(variance) * inverse @ own[index][:m]
                gram += own[index] - half.T @ half
                volume += len(head.columns) * regression.log_determinant(inverse)
                self._eliminated[-1].append(np.sqrt(variance) * inverse.T @ half)
            each = np.tile(np.append(self._spreads, 1), len(head.columns))
            each = np.append(np.ones(len(gram) - len(each)), each)
            grams.append(gram * np.outer(each, each))
        outputs = [len(head.columns) for head in model.heads]
        self._posterior = found = regression.solve(grams, len(self._spreads), outputs)
        self._cost = found.misfit + found.volume + volume

    def _choose_scale(self) -> None:
        """By the evidence, for the newest change with a free shape. So a false one fades."""
        loose = [n for n, c in self.changes.items() if n in self._gaps or c.cause is Cause.PAYLOAD]
        for n, factor in ((n, factor) for n in loose[-1:] for factor in (1 / 4, 4.0)):
            for _ in range(ROUNDS):
                before, change = dict(vars(self)), self.changes[n]
                if n in self._terms and not RIGID <= change.scale * factor <= 1.5:
                    break
                self.changes = self.changes | {n: replace(change, scale=change.scale * factor)}
                self._solve()
                if self._cost > before["_cost"] - 2:
                    vars(self).update(before)
                    break

    def keep(self, rows: Array) -> None:
        """Fits these rows (n,) and no others."""
        signs = rows.astype(float) - self.kept
        for era, grams in zip(self._eras, self._grams, strict=True):
            for table, gram in zip(self._tables, grams, strict=True):
                gram += _gram(table, era, signs > 0) - _gram(table, era, signs < 0)
        self.kept = rows
        self._solve()

    def residuals(self, weighted: bool = True) -> Array:
        """(n, f), in the standardised outputs. They may be times the roots of the rows' weights."""
        found, posterior = np.empty_like(self._targets), self._posterior
        ends = np.append(-self._spreads * posterior.mean, 1)
        for index, (head, table) in enumerate(zip(self._model.heads, self._tables, strict=True)):
            mix = np.kron(np.eye(len(head.columns)), ends[:, None])
            mix = np.vstack([-posterior.groups[index].mean, mix])
            own = table @ mix
            for era, eliminated in zip(self._eras[1:], self._eliminated[index], strict=True):
                own[era] -= table[era, : len(eliminated)] @ (eliminated @ mix)
            found[:, head.columns] = own
        return np.asarray(found * self._unit / (1 if weighted else self._weights))

    def reject_outliers(self) -> None:
        """Rejects single rows and whole stretches, the worst first (graduated non-convexity).

        A rejected row is judged by the model's doubt there too, and comes back if it fits.
        """
        model, clock, present = self._model, self.problem.blocks.clock, self.present
        if model.outputs.is_class.any() or present.sum() < (2 * MIN_ROWS if self._geometry else 50):
            return
        stretch = np.unique(clock[present] // STRETCH, return_inverse=True)[1]
        shares = np.column_stack([0 * clock, *self.shares.values()])[present]
        shares = (shares / np.abs(shares).max(0).clip(1)).round()
        states = np.unique(shares @ 3.0 ** np.arange(shares.shape[1]), return_inverse=True)[1]
        # A joint that stands has little weight, so its weighted errors say nothing of the noise.
        counts, groups = self._weights[present] ** 2, states == np.unique(states)[:, None]
        for _ in range(ROUNDS):
            errors = self._studentised()[present]
            # The model may fit one state of the robot less well. Most of its rows are still good.
            each = np.array([robust.weighted_scale(errors[own], counts[own]) for own in groups])
            overall = robust.weighted_scale(errors, counts).clip(EXACT)
            sizes = np.abs(errors) / np.maximum(each, overall)[states]
            # A stretch counts by the mean logarithm, to which a lone outlier adds little.
            means = [
                np.bincount(stretch, own) / np.bincount(stretch) for own in np.log1p(sizes.T**2)
            ]
            lasting = np.sqrt(np.expm1(np.max(means, axis=0))) * (np.bincount(stretch) > 1)
            lasting = lasting[stretch] / robust.TRUSTED
            worst, kept = np.maximum(sizes.max(1) / robust.REJECTED / 2, lasting), self.kept.copy()
            kept[present] = worst <= np.where(
                kept[present], max(1, worst[kept[present]].max(initial=0) / 2), 1
            )
            if (kept == self.kept).all():
                break
            self.keep(kept)

    def _studentised(self) -> Array:
        """A row that is fitted has drawn the model towards itself, and one left out has not."""
        errors, model = self.residuals(), self._model
        ratio = self._unit**2 / (model.noise[0] + 1e-100)
        for head, table, own in zip(model.heads, self._tables, self._posterior.groups, strict=True):
            leverage = squares(table[:, : len(own.root)] @ own.root)[:, None]
            if self._geometry:  # which has few rows for each of its weights
                shared = table[:, len(own.root) :].reshape(len(table), len(head.columns), -1)
                leverage = leverage + (
                    (shared[..., :-1] * self._spreads @ self._posterior.root) ** 2
                ).sum(2)
            fitted, left_out = (1 - leverage).clip(1e-3), 1 + leverage * ratio[head.columns]
            errors[:, head.columns] /= np.sqrt(np.where(self.kept[:, None], fitted, left_out))
        return errors

    def result(self) -> tuple[Model, dict[int, Change], Array]:
        """The model of the robot as it is now, the changes, and the rows' outputs (n, outputs).

        The outputs are as they would be now, and go with the inputs `x`.
        """
        geometry = self._settled()
        model, changes, first = self._model, dict(self.changes), self._model.shared
        # Each shared weight's mean, beside its row of their covariance's root.
        shared = self._spreads[:, None] * np.column_stack(
            [self._posterior.mean, self._posterior.root]
        )
        moves: list[list[Array]] = [[] for _ in self._unit]  # likewise, of each output's weights
        compared = any(own.weight for own in changes.values())
        for n, term in self._terms.items():
            delta = shared[first : (first := first + len(term.sizes))].copy()
            delta[:, 0] += self._prior_mean(term)
            found = term.estimated(delta[:, 0], delta[:, 1:], compared)
            changes[n] = replace(found, scale=changes[n].scale)
            for c, step in term.steps.items():
                moves[c].append(changes[n].shares[-1] * step @ delta)
        pairs = zip(model.heads, self._posterior.groups, strict=True)
        heads = tuple(self._head(head, own, shared, moves) for head, own in pairs)
        model, targets, rows = replace(model, heads=heads), self._targets, self.kept
        if geometry:
            chain, moved = geometry.result(shared[first:, 1:], self._unit)
            model, changes = replace(model, kinematics=chain), changes | moved
        if changes:
            targets = model.scores(self._z) if geometry else self._scores(model)
            targets = targets + self.residuals(weighted=False) * (
                self.present[:, None] | (not geometry)
            )
        z, t = model.inputs.encode(self.x[rows]), self.problem.blocks.rows[rows, TIME]
        model = with_sample(
            replace(model, box=model.box_of(z), span=extent(targets[rows])), t, z, targets[rows]
        )
        held = [change for change in changes.values() if change.shares[-1]]
        return with_readings(model, held), changes, model.outputs.decode(targets)[0]

    def _settled(self) -> Geometry | None:
        """The chain after Gauss-Newton steps. A step that would fit worse is shortened."""
        for _ in range(STEPS):
            if not (old := self._geometry):
                break
            step = self._posterior.mean[-old.size :] - old.start
            linear = self.residuals(weighted=False)
            left = linear + old.predict(self._z) + old.columns(self._z) @ step

            def misfit(errors: Array) -> float:
                return float(((errors * self._weights / self._unit)[self.kept] ** 2).sum())

            best, least = old, misfit(left - old.predict(self._z))
            for share in 0.3 ** np.arange(4):
                if (
                    own := misfit(left - (new := old.stepped(share * step)).predict(self._z))
                ) < least + SETTLED:
                    best, least = new, own
                    break
            if best is old or least < misfit(linear) + SETTLED * old.size:
                return best
            self._geometry = best
            self._linearise()
        return self._geometry

    def _head(
        self, head: Head, own: regression.Conditional, shared: Array, moves: list[list[Array]]
    ) -> Head:
        s, lift, gain = head.shared, self._lift(head), np.sqrt(head.machine.C)
        moved = np.array([sum(moves[c], 0 * lift[:, :1] * shared[:0].sum(0)) for c in head.columns])
        white = np.vstack([shared[:s, :1].repeat(len(moved), 1), own.mean])
        weights = (
            self._start(head) + lift @ white * gain * self._unit[head.columns] + moved[..., 0].T
        )
        root = lift[:, s:] @ own.root
        if s:  # a body's root is square and triangular, with the shared weights first
            through = lift @ np.vstack([shared[:s, 1:], -own.pull[:, 0] @ self._posterior.root])
            wide = np.hstack([through + moved[0, :, 1:], root, 0 * lift[:, :1]])
            root = np.asarray(np.linalg.qr(wide.T, "r")).T
            root *= np.where(np.diag(root) < 0, -1, 1)
        return replace(
            head, machine=replace(head.machine, weights=finite(weights), root=finite(gain * root))
        )

    def _scores(self, model: Model) -> Array:
        scores = np.empty_like(self._targets)
        for head, design in zip(model.heads, self._designs, strict=True):
            scores[:, head.columns] = design @ head.machine.weights
        return scores

    def as_now(self) -> RefitProblem:
        """The rows as the robot would give them now, and so with no change among them."""
        blocks, y = self.problem.blocks, self.result()[2] if self.changes else self.y
        rows = np.hstack([blocks.rows[:, :2], self.x, y])
        # A chain with a wrong structure rejects the very rows that would show that.
        usable = self.present if self._geometry and self.present.sum() >= MIN_ROWS else self.kept
        labels = np.where(usable, Label.GOOD, Label.OUTLIER)
        return replace(self.problem, blocks=Blocks(rows, blocks.clock, labels), changes={})


def _gram(table: Array, era: Array, kept: Array) -> Array:
    rows = era[kept[era]]
    own = table if len(rows) == len(table) else table[rows]
    return np.asarray(own.T @ own)
