"""`evokm body` for a kinematic chain."""

from __future__ import annotations

from argparse import Namespace
from typing import Any

import numpy as np

from evokm_node.body import mjcf, urdf_writer
from evokm_node.body.export import kinematic
from evokm_node.cli.output import note, paragraph, print_json, print_table, say, vector
from evokm_node.exploration.design import propose
from evokm_node.exploration.joints import Known
from evokm_node.kinematics import export, wording
from evokm_node.machines.model import Model

NEXT = 3  # poses that it proposes
EXPLAINED = (
    "Axes and points are in the sensor's frame and the outputs' unit, with every input at zero. "
    "`doubt` is the model's over the noise, if that joint alone turned 90° either way."
)


def run(args: Namespace, model: Model) -> None:
    facts = kinematic.describe(model, args.metres)
    x = kinematic.poses(model)[:, : len(model.measured)]
    limits = np.column_stack([x.min(0), x.max(0)]).tolist()
    facts["next_poses"] = propose(Known(model), poses=NEXT, limits=limits).position.tolist()
    if args.output:
        written = _written(args, model)
        if args.output.suffix.lower() == ".xml":
            motors = dict.fromkeys(urdf_writer.free_joints(written.text), mjcf.Actuator(1.0))
            written = written._replace(text=mjcf.from_urdf(written.text, motors, {}))
        args.output.write_bytes(written.text)
        facts["urdf"] = {"path": args.output, "joints": written.joints, "notes": written.notes}
    if args.json:
        print_json(facts)
    elif args.output:
        for text in written.notes:
            note(text)
        print(args.output)
    else:
        _show(facts, model)


def _written(args: Namespace, model: Model) -> export.WrittenChain:
    skeleton, machine = kinematic.skeleton(model, args.metres), model.kinematics
    if not (args.urdf and machine):
        return export.new_urdf(skeleton, args.model.stem)
    original = export.Original(args.urdf, args.urdf_joints, args.sensor_link, args.tool_link)
    noise = (model.noise[0] * machine.scale**2)[machine.calibration.sensor.columns]
    return export.edited_urdf(skeleton, original, kinematic.poses(model) + skeleton.shifts, noise)


def _show(facts: dict[str, Any], model: Model) -> None:
    reads = facts["sensor"]["reads"]
    say(f"A kinematic chain, from {facts['poses']} poses. The sensor reads {reads}.\n")
    rows = [
        [
            own["name"],
            f"slides {own['unit']:.4g} a unit"
            if own["kind"] == "sliding"
            else wording.unit_name(own["unit"]),
            *(own["carries"], vector(own["axis"]), vector(own["point"])),
            "{:.3g} to {:.3g}".format(*own["range"]),
            f"{own['doubt']:.1f}",
        ]
        for own in facts["joints"]
    ]
    print_table([["joint", "unit", "carries", "axis", "point", "learned range", "doubt"], *rows])
    tool, kinds = facts["tool"], model.kinematics and model.kinematics.calibration.flaws()
    places = [f"at {vector(point)}" for point in tool["points"]]
    places += [f"turned by the roll, pitch and yaw {vector(tool['rpy'])}"] if "rpy" in tool else []
    errors = f" The joints have errors of {wording.listed(kinds)}." if kinds else ""
    paragraph(f"{EXPLAINED} There the tool is {wording.listed(places)}.{errors}")
    paragraph("At new poses like the learned ones, expect these rms errors in the outputs' units:")
    sizes = [
        [name, *(f"{size:.3g}" for size in own.values())] for name, own in facts["accuracy"].items()
    ]
    print()
    print_table([["output", "noise", "model", "total"], *sizes])
    paragraph(" ".join(facts["notes"]))
    paragraph(
        "Within the learned ranges, these poses would teach most. `evokm explore` gives more."
    )
    print()
    print_table([model.measured, *facts["next_poses"]])
