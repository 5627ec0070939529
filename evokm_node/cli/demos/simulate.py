"""`evokm simulate`: a recording of the simulated robot, to try the other commands on."""

from __future__ import annotations

import sys
from argparse import Namespace

import numpy as np

from evokm_node.simulation.robot import ARM, DAMAGES, HEAD, HEALTHY, RATE, Robot


def run(args: Namespace) -> None:
    robot = Robot(args.seed)
    robot.time, robot.damage = args.start, DAMAGES.get(args.damage, HEALTHY)
    print(",".join(["t", *ARM, *HEAD]))
    for _ in range(args.seconds):
        t = robot.time + np.arange(RATE) / RATE
        np.savetxt(sys.stdout, np.column_stack([t, *robot.move(len(t))]), "%.3f", ",")
