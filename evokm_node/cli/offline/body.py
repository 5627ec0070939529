"""`evokm body`: what a model has learned of an arm, in words, as a URDF or as MJCF."""

from __future__ import annotations

from argparse import Namespace
from typing import Any

from evokm_node.body.export import dynamic
from evokm_node.body.export.description import describe, gains_differ
from evokm_node.body.export.survey import Survey
from evokm_node.cli.offline import calibration
from evokm_node.cli.output import note, paragraph, print_json, print_table, vector
from evokm_node.errors import EvokmError
from evokm_node.machines.model import Model
from evokm_node.tuning.settings import Tuning

UNITS = (
    "Units are N·m, radians and seconds, with N and metres where a joint slides, and ± is one "
    "standard deviation. `load` is the share of the joint's torque that adds to dry friction, "
    "`direction` is viscous friction forwards minus backwards, and `Stribeck` is the excess at low "
    "speed; a dash means that the rows show none. `gravity doubt` is that of the gravity torque."
)


def run(args: Namespace) -> None:
    if args.urdf and not args.output:
        raise EvokmError("--urdf names the original of a new file: say where that goes with -o")
    if args.urdf_joints and not args.urdf:
        raise EvokmError("--urdf-joints names joints of the file that --urdf gives")
    if args.output and args.output.resolve() == args.model.resolve():
        raise EvokmError(f"cannot write the body as {args.output}, which is the model")
    model, told = Model.load(args.model), Tuning(torque_scale=args.torque_scale)
    if model.kinematics:
        calibration.run(args, model)
        return
    survey = Survey.of(model, told.torque_scale and told.newton_metres(len(model.outputs.names)))
    if not args.output:
        print_json(describe(survey)) if args.json else _show(describe(survey))
        return
    if args.urdf:
        written = dynamic.edited_urdf(survey, args.urdf, args.urdf_joints)
    else:
        written = dynamic.new_urdf(survey, args.model.stem)
    if args.output.suffix.lower() == ".xml":
        written = dynamic.as_mjcf(survey, written)
    args.output.write_bytes(written.text)
    if args.json:
        facts = {key: value for key, value in written._asdict().items() if key != "text"}
        print_json(describe(survey) | {"urdf": {"path": args.output} | facts})
        return
    for text in written.notes:
        note(text)
    errors = zip(model.outputs.names, written.errors, strict=True)
    sizes = ", ".join(f"{name} {error:.2g}" for name, error in errors)
    note(f"The file's rigid-body torques differ from the model's by these N·m, rms: {sizes}.")
    if (left := describe(survey)["undetermined"])["determined"] < left["combinations"]:
        text = "The rows determine only {determined} of its {combinations} combinations of inertial"
        note(text.format_map(left) + " numbers. Without -o, this command says what to record.")
    print(args.output)


def _show(facts: dict[str, Any]) -> None:
    joints = facts["joints"]
    rows = [
        [
            *(own["name"], own["kind"], vector(own["axis"]), vector(own["offset"])),
            "{:.3g} to {:.3g} ".format(*own["range"])
            + ("m" if own["kind"] == "sliding" else "rad"),
        ]
        for own in joints
    ]
    print_table([["joint", "kind", "axis", "offset in m", "learned range"], *rows])
    paragraph(
        "Axes and offsets are in the base's frame with every position at zero, each offset from "
        f"the joint before. In that frame gravity is {vector(facts['gravity'])} m/s²."
    )
    if driven := [own for own in joints if "output" in own]:
        gains = gains_differ(own["gain"] for own in driven)
        cells = [_drive(own, gains) for own in driven]
        print()
        print_table([list(cells[0]), *(list(own.values()) for own in cells)])
        paragraph(UNITS)
    for text in facts["notes"]:
        paragraph(text)


def _drive(joint: dict[str, Any], gains: bool) -> dict[str, str | None]:
    cells = {"joint": joint["name"], "output": joint["output"]}
    cells |= {"gain": f"{joint['gain']:.3g}"} if gains else {}
    if friction := joint["friction"]:
        cells |= {f"{key} friction": _estimate(friction[key]) for key in ("dry", "viscous")}
        cells |= {key: _if_shown(friction[key]) for key in ("load", "direction")}
        peak = friction["stribeck"]
        cells["Stribeck"] = _if_shown(peak) if peak["value"] > 0 else None
    cells |= {"rotor inertia": _estimate(joint["rotor"])} if joint["rotor"] else {}
    return cells | {"gravity doubt": f"± {joint['gravity_std']:.2g}"}


def _if_shown(own: dict[str, float] | None) -> str | None:
    return _estimate(own) if own and abs(own["value"]) > 2 * own["std"] else None


def _estimate(own: dict[str, float]) -> str:
    return f"{own['value']:.3g} ± {own['std']:.2g}"
