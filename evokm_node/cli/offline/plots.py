"""Pictures of a tuning run (the plot extra)."""

from __future__ import annotations

import math
from pathlib import Path

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from evokm_node.arrays import Array
from evokm_node.machines.model import Model
from evokm_node.tuning.fitness.objective import Candidate
from evokm_node.tuning.running.driver import Trial
from evokm_node.tuning.running.kernel_search import Finding
from evokm_node.tuning.running.pools import evaluator
from evokm_node.tuning.settings import Tuning
from evokm_node.tuning.tuner import Result

INK, ACCENT = "#33658a", "#d1495b"
MAX_PANELS = 12


def draw(
    folder: Path, result: Result, tuning: Tuning, x: Array, y: Array, unseen: bool
) -> list[Path]:
    figures = {"predicted": _predicted(result.model, x, y, unseen)}
    if result.geometry:
        figures["convergence"] = _convergence([*result.geometry])
    for number, finding in enumerate(result.findings, 1):
        suffix = f"-{number}" if len(result.findings) > 1 else ""
        if not finding.search.trials:  # the likelihood has set it
            continue
        figures[f"convergence{suffix}"] = _convergence(finding.search.trials)
        if finding.best.candidate.kernel.parameters():
            figures[f"surface{suffix}"] = _surface(finding, tuning)
        if finding.front:
            figures[f"pareto{suffix}"] = _pareto(finding, tuning)
    folder.mkdir(parents=True, exist_ok=True)
    for name, figure in figures.items():
        figure.savefig(folder / f"{name}.png", dpi=120)
    return [folder / f"{name}.png" for name in figures]


def _axes(title: str, x: str, y: str) -> tuple[Figure, Axes]:
    figure = Figure((6.4, 4.2), layout="constrained")
    return figure, figure.add_subplot(title=title, xlabel=x, ylabel=y)


def _convergence(trials: list[Trial]) -> Figure:
    figure, axes = _axes("Convergence", "evaluation", "fitness (lower is better)")
    fitness = np.array([trial.score.fitness for trial in trials])
    steps = np.arange(1, len(fitness) + 1)
    axes.plot(steps, fitness, ".", color=INK, alpha=0.5, label="individual")
    axes.step(
        steps, np.minimum.accumulate(fitness), color=ACCENT, where="post", label="best so far"
    )
    low, high = np.quantile(fitness[np.isfinite(fitness)], [0, 0.9])
    if high > low:
        axes.set_ylim(low - (high - low) / 10, high + (high - low) / 5)
    axes.legend()
    return figure


def _surface(finding: Finding, tuning: Tuning) -> Figure:
    """A slice through the winner, along C and the parameter that matters most."""
    best, trials = finding.best.candidate, finding.search.trials
    parameters = best.kernel.parameters()
    genes = [parameter.range.gene(parameter.value) for parameter in parameters]

    def varied(index: int, gene: float, C: float | None) -> Candidate:
        values = [parameter.value for parameter in parameters]
        values[index] = parameters[index].range.value(gene)
        return Candidate(best.kernel.with_values(iter(values)), C, best.centres)

    with evaluator(finding.objective, tuning) as evaluate:
        probes = evaluate([varied(i, gene + 3, None) for i, gene in enumerate(genes)])
        index = int(np.argmax([probe.fitness for probe in probes]))
        span = parameters[index].range
        across = np.linspace(
            max(genes[index] - 8, span.gene(span.low)),
            min(genes[index] + 8, span.gene(span.high)),
            17,
        )
        up = math.log2(finding.best.score.C) + np.linspace(-10, 10, 15)
        scores = evaluate([varied(index, gene, 2.0**power) for power in up for gene in across])
    fitness = np.array([score.fitness for score in scores]).reshape(len(up), -1)
    name = parameters[index].name + (f" (parameter {index + 1})" if len(genes) > 1 else "")
    unit = 1.0 if span.scale == "log" else span.step
    label = f"log₂ {name}" if span.scale == "log" else name
    figure, axes = _axes("Error surface through the best individual", label, "log₂ C")
    shades = np.log10(np.clip(fitness, 1e-12, 30 * fitness.min() + 1e-12))
    figure.colorbar(
        axes.contourf(across * unit, up, shades, 16, cmap="viridis_r"), label="log₁₀ fitness"
    )
    alike = [(t, p) for t in trials if len(p := t.candidate.kernel.parameters()) == len(genes)]
    points = np.array([[span.gene(p[index].value) * unit, math.log2(t.score.C)] for t, p in alike])
    axes.scatter(
        points[:, 0],
        points[:, 1],
        s=14,
        c="white",
        edgecolors="black",
        linewidths=0.5,
        label="individuals",
    )
    axes.scatter(genes[index] * unit, up[7], s=130, c=ACCENT, marker="*", label="best")
    axes.set(xlim=(across[0] * unit, across[-1] * unit), ylim=(up[0], up[-1]))
    axes.legend()
    return figure


def _pareto(finding: Finding, tuning: Tuning) -> Figure:
    roc = tuning.pareto == "roc"
    labels = (
        ("1 − specificity", "sensitivity") if roc else (str(tuning.pareto), "cross-validated error")
    )
    figure, axes = _axes("Pareto front", *labels)
    costs = [point.cost for point in finding.front]
    errors = [1 - point.error if roc else point.error for point in finding.front]
    chosen = [point.trial for point in finding.front].index(finding.best)
    axes.step(costs, errors, "o-", color=INK, where="post", markersize=4)
    axes.plot(costs[chosen], errors[chosen], "*", color=ACCENT, markersize=14, label="chosen")
    if not roc and min(errors) > 0:
        axes.set_yscale("log")
    axes.legend()
    return figure


def _predicted(model: Model, x: Array, y: Array, unseen: bool) -> Figure:
    predicted, channels = model.answer(x).y, model.outputs.channels[:MAX_PANELS]
    across = min(3, len(channels))
    down = math.ceil(len(channels) / across)
    figure = Figure((max(4.5, 3.4 * across), 3.2 * down + 0.4), layout="constrained")
    figure.suptitle(f"Predicted against measured, on the {'test' if unseen else 'training'} rows")
    for index, channel in enumerate(channels):
        axes = figure.add_subplot(down, across, index + 1)
        axes.set(title=channel.name, xlabel="measured", ylabel="predicted")
        if channel.classes:
            said, truth = (values[:, index, None] == channel.classes for values in (predicted, y))
            counts = said.T.astype(int) @ truth
            axes.imshow(counts, cmap="Blues", vmax=1.6 * counts.max(), origin="lower")
            for (row, column), count in np.ndenumerate(counts):
                axes.text(column, row, str(count), ha="center", va="center")
            axes.set_xticks(range(len(counts)), map(str, channel.labels))
            axes.set_yticks(range(len(counts)), map(str, channel.labels))
        else:
            axes.plot(y[:, index], predicted[:, index], ".", color=INK, markersize=2, alpha=0.5)
            axes.axline((y[0, index], y[0, index]), slope=1, color=ACCENT, linewidth=1)
    return figure
