"""`evokm tune`: the thesis' lssvm-train, evokm_es and evokm_gp."""

from __future__ import annotations

import dataclasses
import re
import shlex
import textwrap
from argparse import Namespace
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from evokm_node.arrays import Array
from evokm_node.cli import data
from evokm_node.cli.output import note, print_json, print_table, progress_bar, say
from evokm_node.errors import EvokmError, require
from evokm_node.features import servo
from evokm_node.features.pipeline import Pipeline
from evokm_node.machines.coding import difference, errors, numbered
from evokm_node.machines.model import Model
from evokm_node.recordings.samples import Samples, joined
from evokm_node.recordings.side_by_side import members
from evokm_node.tuning.api import tune
from evokm_node.tuning.delay import further_delays
from evokm_node.tuning.running import tradeoffs
from evokm_node.tuning.running.kernel_search import Finding
from evokm_node.tuning.settings import Tuning
from evokm_node.tuning.tuner import Result

MOST_GROUPS, MOST_TEXT = 3, 300  # of the kernels that are printed, and their characters
ALIGNMENT = (
    "warning: alignment ranks kernels unreliably. The thesis found it barely correlated with the "
    "cross-validated error (table 8.1); prefer kfold."
)


def run(args: Namespace) -> None:
    settings = {option.name: getattr(args, option.name) for option in dataclasses.fields(Tuning)}
    tuning = Tuning(**settings)
    if args.plot:
        require("matplotlib", "plot")
    if args.save and (args.save.is_dir() or not args.save.parent.is_dir()):
        raise EvokmError(
            f"cannot save the model as {args.save}: name a file in a folder that exists"
        )
    sources = (*args.data, *args.targets, args.test, args.test_targets, args.validation)
    if args.save and args.save.resolve() in [f.resolve() for s in sources if s for f in members(s)]:
        raise EvokmError(f"cannot save the model as {args.save}, which is a recording")
    if args.test and args.targets and not args.test_targets:
        raise EvokmError("with --targets, --test needs its own outputs: give --test-targets")
    if tuning.objective == "alignment":
        note(ALIGNMENT)
    first, *others = data.all_rows(args, args.data)
    train = joined([first, *map(partial(_like, first), others, args.data[1:])])
    test, outside = (
        _like(train, data.rows(args, path, targets), path) if path else None
        for path, targets in ((args.test, args.test_targets), (args.validation, None))
    )
    for rows in filter(None, (train, test, outside) * args.servo):
        data.deflected(rows)
    features = data.features(args, train.source)
    timed = Pipeline.named(train.inputs, **features).timed
    for rows, path in ((train, args.data[0]), (test, args.test), (outside, args.validation)):
        data.require_stamps(timed if rows else None, rows and rows.t, path)
    with progress_bar("searching") as show:
        result = tune(
            train.x,
            train.labelled(),
            inputs=train.inputs,
            outputs=train.outputs,
            periods=_periods(args.period),
            t=train.t,
            trials=train.trial,
            validation=(outside.x, outside.labelled(), outside.t, outside.trial)
            if outside
            else None,
            log=args.log,
            progress=lambda done, total, error: show(done, total, f"error {error:.4g}"),
            **features | settings,
        )
    if args.save:
        result.model.save(args.save)
    report = _report(result, train, tuning)
    if result.cv_error > 0.9 * (guess := _guess(result.model, train)) > 0:
        note(f"warning: the model hardly beats a constant answer, whose error is {guess:.4g}")
    for hint in _hints(result, train):
        note(hint)
    for rows in filter(None, (train, test)):
        rows.x = data.by_trial(result.model, rows.x, rows.t, rows.trial)
        whole = np.isfinite(rows.x).all(1)
        rows.x, rows.y = rows.x[whole], rows.y[whole]
    if test:
        report |= _test(result.model, test)
    if args.plot:
        from evokm_node.cli.offline import plots

        shown = test or train
        measured = _as_values(result.model, shown)
        for path in plots.draw(args.plot, result, tuning, shown.x, measured, unseen=bool(test)):
            note(f"drew {path}")
    if args.json:
        print_json(report)
        return
    _show(report, tuning)
    if result.model.shared or result.model.kinematics:
        start = "" if args.save else "After --save MODEL, "
        command = f"`evokm body {shlex.quote(str(args.save or 'MODEL'))}`"
        say(f"\n{start}{command} describes the body, and -o FILE.urdf writes it out.")


def _hints(result: Result, train: Samples) -> Iterator[str]:
    model = result.model
    if result.laps:
        yield "warning: the laps repeat, and say little about other motions: --test one"
    if servo.are_goals(train.x, train.y):
        yield "hint: the outputs look like a servo's goals, whose torques --servo learns"
    if result.motion and len(result.motion.roles) == 2:
        yield "hint: forces depend on accelerations too, which --derive on the velocities adds"
    if (
        train.t is not None
        and train.trial is None
        and not model.pipeline.delays
        and model.outputs.plain
    ):
        x, whole = model.pipeline(train.t, train.x, model.measured_periods)
        every = [range(len(model.measured))]
        delays, gain = further_delays(model, train.t[whole], x[whole], train.y[whole], every, 2)
        if gain > 0.25:
            yield f"hint: the outputs seem to be stamped {delays[0]:.2g} s late: try --delay auto"


def _like(train: Samples, other: Samples, path: Path) -> Samples:
    for ours, theirs in ((train.inputs, other.inputs), (train.outputs, other.outputs)):
        plain = [[channel.name for channel in numbered(p, len(ours))] for p in "xy"]
        if len(ours) != len(theirs) or (ours != theirs and sorted(ours) == sorted(theirs)):
            raise EvokmError(
                f"{path} gives {', '.join(theirs)} for {', '.join(ours)}: choose by name"
            )
        if ours != theirs and ours not in plain and theirs not in plain:
            note(f"{path}: taking {', '.join(theirs)} for {', '.join(ours)}")
    return other


def _periods(pairs: list[str]) -> dict[str, float]:
    try:
        periods = {name: float(value) for name, value in (pair.rsplit("=", 1) for pair in pairs)}
        if all(0 < period < np.inf for period in periods.values()):
            return periods
    except ValueError:
        pass
    raise EvokmError(f"--period looks like wrist=360, not {' '.join(pairs)}")


def _report(result: Result, train: Samples, tuning: Tuning) -> dict[str, Any]:
    machines = result.model.describe()
    for machine, finding in zip(machines, result.findings, strict=False):  # a chain has none
        machine |= _details(finding, result.model, tuning)
    return {
        "rows_read": train.rows_read,
        "rows_used": len(train.x),
        "left_out": dict(train.left_out),
        "outliers": result.outliers,
        "cv_error": result.cv_error,
        **machines[0],
        "outputs": train.outputs,
        "rms_error": result.rms_error,
        "structure": result.structure,
        "reason": result.reason,
        "derived": result.model.inputs.names[len(train.inputs) :],
        "delay": result.model.pipeline.delay,
        "evaluations": result.evaluations,
        "seconds": result.seconds,
    } | ({"groups": machines} if len(machines) > 1 else {})


def _details(finding: Finding, model: Model, tuning: Tuning) -> dict[str, Any]:
    trials = finding.search.trials
    details: dict[str, Any] = {
        "failed": sum(not np.isfinite(trial.score.fitness) for trial in trials),
        "stopped_by": finding.search.stopped_by,
    }
    if tuning.pareto == "roc":
        details["front"] = [
            {
                "specificity": 1 - p.cost,
                "sensitivity": 1 - p.error,
                "threshold": p.trial.candidate.threshold,
            }
            for p in finding.front
        ]
    elif tuning.pareto:
        details["front"] = [{tuning.pareto: p.cost, "error": p.error} for p in finding.front]
    if tuning.pareto == "inputs":
        factors: dict[str, float | None] = dict.fromkeys(model.inputs.names)
        for owner, factor in zip(
            model.inputs.owner, tradeoffs.importance(finding.best, finding.objective), strict=True
        ):
            name = model.inputs.names[owner]
            factors[name] = max(filter(None, (factor, factors[name])), default=None)
        details["importance"] = factors
        details["dropped_inputs"] = [name for name, factor in factors.items() if factor is None]
    return details


def _as_values(model: Model, rows: Samples) -> Array:
    """The measured outputs, with classes as the model numbers them; NaN for one it never saw."""
    y = rows.y.copy()
    for place, channel in enumerate(model.outputs.channels):
        if channel.classes:
            value = dict(zip(channel.labels, channel.classes, strict=True))
            y[:, place] = [value.get(label, np.nan) for label in rows.labelled()[:, place].tolist()]
    return y


def _guess(model: Model, rows: Samples) -> float:
    """The `cv_error` of always answering with the mean, or with the commonest class."""
    outputs = model.outputs
    spread = outputs.by_channel(outputs.encode(_as_values(model, rows)).var(0))
    each = [
        1 - np.unique(y, return_counts=True)[1].max() / len(y) if c.classes else total / c.width
        for c, y, total in zip(outputs.channels, rows.y.T, spread, strict=True)
    ]
    return float(np.mean(each))


def _test(model: Model, test: Samples) -> dict[str, Any]:
    channels, predicted, measured = (
        model.outputs.channels,
        model.answer(test.x).y,
        _as_values(model, test),
    )
    each = errors(channels, predicted, measured)
    sizes = np.sqrt((difference(channels, predicted, measured) ** 2).mean(0)).tolist()
    rms = {c.name: size for c, size in zip(channels, sizes, strict=True) if not c.classes}
    key = "test_error_rate" if model.outputs.is_class.all() else "test_nmse"
    by_output = dict(zip(model.outputs.names, each.tolist(), strict=True))
    return {
        "test_rows": len(test.x),
        key: float(each.mean()),
        "test_by_output": by_output,
        "test_rms_error": rms,
    }


def _show(report: dict[str, Any], tuning: Tuning) -> None:
    if report["reason"]:
        say(textwrap.fill(report["reason"], 96), end="\n\n")
    titles = {
        "cv_error": "cv error",
        "test_nmse": "test nMSE",
        "test_error_rate": "test error rate",
    }
    print_table([[title, report[key]] for key, title in titles.items() if key in report])
    titles = {"rms_error": "cv rms error", "test_rms_error": "test rms error"}
    if figures := {title: report[key] for key, title in titles.items() if report.get(key)}:
        print()
        each = [[name, *(own[name] for own in figures.values())] for name in report["rms_error"]]
        print_table([["output", *figures], *each])
    rows: list[list[Any]] = [["rows", f"{report['rows_used']} of {report['rows_read']}"]]
    rows += [["derived", ", ".join(report["derived"])]] * bool(report["derived"])
    rows += [["delay", f"{report['delay']:.4g} s"]] * bool(report["delay"])
    rows += [["search", f"{report['evaluations']} evaluations in {report['seconds']:.1f} s"]]
    groups = report.get("groups", [report])
    print()
    print_table(rows + _kernels(groups) * ("chain" not in report))
    for group in groups:
        if tuning.pareto:
            say("\nPareto front")
            print_table([list(group["front"][0]), *(list(p.values()) for p in group["front"])])
        if tuning.pareto == "inputs":
            print()
            shown = [
                [n, "dropped" if f is None else f"×{f:.3g}"] for n, f in group["importance"].items()
            ]
            print_table([["input", "error without it"], *shown])


def _kernels(groups: list[dict[str, Any]]) -> list[list[Any]]:
    """In full if they are short enough to read, and otherwise by the kinds of their terms."""
    text = " ".join(group["kernel"] for group in groups)
    if len(groups) > MOST_GROUPS or "chain(" in text or len(text) > MOST_TEXT:
        kinds = dict.fromkeys(re.findall(r"\b(?!select)[a-z_]+(?=\()", text))
        return [["kernel", f"{', '.join(kinds)} (--json has the parameters)"]]
    keys = ("kernel", "C", "centres")
    return [
        row
        for group in groups
        for row in (["outputs", ", ".join(group["outputs"])], *([key, group[key]] for key in keys))
    ]
