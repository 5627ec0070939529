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
DOUBT = (
    "`doubt` is the model's uncertainty as a multiple of the sensor's noise, if that joint alone "
    "were moved anywhere within 90° of its middle."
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
    skeleton = kinematic.skeleton(model, args.metres)
    if args.urdf:
        original = export.Original(args.urdf, args.urdf_joints, args.sensor_link, args.tool_link)
        x = kinematic.poses(model) + skeleton.shifts
        written = export.edited_urdf(skeleton, original, x, kinematic.noise(model))
    else:
        written = export.new_urdf(skeleton, args.model.stem)
    if kinds := skeleton.calibration.flaws():
        errors = kinematic.rigid_errors(model, skeleton)
        sizes = wording.listed([f"{size:.2g} in {name}" for name, size in errors.items()])
        written.notes.append(
            f"The file has no place for the joints' errors of {wording.listed(kinds)}. It holds "
            f"the nearest rigid chain, which differs from the model by an rms of {sizes}."
        )
    return written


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
    unit = "the outputs' unit" if facts["sensor"]["metric"] else "an arbitrary unit of length"
    paragraph(
        f"Axes and points are in the sensor's frame and in {unit}, with every input at zero. "
        f"The tool is then {wording.listed(places)}.{errors} {DOUBT}"
    )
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
