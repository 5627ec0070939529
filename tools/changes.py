"""How well simulated changes are named and sized: python tools/changes.py [PART…] [--seeds A:B]"""

from __future__ import annotations

import argparse
import copy
import itertools
import time

import numpy as np
import pinocchio as pin
from threadpoolctl import threadpool_limits

from arms import RATE, Arm
from evokm_node import tune
from evokm_node.arrays import Array
from evokm_node.simulation.robot import NOISE, Damage, Robot
from streams import Stream

OUTLIERS, SIZE = 0.03, 10  # the camera's share of false detections, and a change over the noise
PARTS, SECONDS, BATCH = (0.5, 3, 1.5, 0.5, 1.5, 3, 0.5), 3.6, 5  # kg; for each; rows in a request
MEMORIES = (0.02, 0.05, 0.15, 0.5)  # seconds, of which Pinocchio's estimate gets the best


def detected(rng: np.random.Generator, y: Array) -> Array:
    false = rng.random((len(y), 1)) < OUTLIERS
    return np.where(false, y + rng.uniform(-30, 30, y.shape), y)


def reaching(seeds: range) -> None:
    """Each of a robot's four encoders slips, and each of its three outputs is offset."""
    runs = []
    for seed in seeds:
        healthy, rng = (Robot(seed), Stream()), np.random.default_rng(seed)
        x, y = healthy[0].move(5000)
        healthy[1].feed(x, detected(rng, y))
        arm, old = healthy[0].workspace()
        for channel in np.eye(7):
            robot, stream = copy.deepcopy(healthy)
            robot.damage, stream.told = Damage(channel[:4]), []
            effect = (robot.gaze(arm) - old + channel[4:]) / NOISE
            size = SIZE / np.sqrt((effect**2).mean(0)).max()
            robot.damage, offset = Damage(size * channel[:4]), size * channel[4:]
            new, models = robot.gaze(arm) + offset, [stream.learner.serving]
            x, y = robot.move(150)
            stream.feed(x, detected(rng, y + offset))
            before, caused, after = (
                ((model.predict(arm) - truth) ** 2 / old.var(0)).mean()
                for model, truth in zip(
                    [*models * 2, stream.learner.serving], (old, new, new), strict=True
                )
            )
            told = [(e["cause"], e.get("channel"), e.get("size")) for e in stream.events("drift")]
            cause = "input_offset" if channel[:4].any() else "output_offset"
            name = stream.learner.layout.channels[channel.argmax()].name
            named = [own[:2] for own in told] == [(cause, name)]
            sized = named and abs(told[0][2] / size - 1) < 0.1
            runs.append([named, sized, (after - before) / (caused - before)])
            print(seed, name, f"{size:.2f}", told, f"{runs[-1][2]:.1%} left", flush=True)
    named, sized, left = np.transpose(runs)
    print(f"Of {len(runs)}: {named.mean():.0%} named, {sized.mean():.0%} also within 10%;", end=" ")
    print(f"{np.mean(left <= 0.03):.0%} left at most 3% after 3 s, median {np.median(left):.1%}")


def swaps(seeds: range) -> None:
    """An arm with no URDF swaps parts. Pinocchio has the true arm, and estimates only the load."""
    masses, ratios = [], []
    for seed in seeds:
        arm, rows = Arm(seed, joints := 4 + seed % 3), round(SECONDS * RATE)
        stream = Stream(3 * joints, joints, lag=round(3 * RATE))
        stream.learner.adopt(tune(*arm.record(4000), workers=1).model, "tuned")
        x, y = arm.record((2 + len(PARTS)) * rows)
        bare, t = arm.forces(x), np.arange(len(x)) / RATE
        truth, noise, served, errors = bare.copy(), y - bare, np.empty_like(y), []
        for at in range(0, len(x), BATCH):
            own, part = slice(at, at + BATCH), at // rows - 2
            arm.carry(kilograms := PARTS[part] * (part >= 0))
            truth[own], served[own] = arm.forces(x[own]), stream.learner.serving.predict(x[own])
            stream.feed(x[own], truth[own] + noise[own], t[own])
            if part > 0 and at % rows == RATE - BATCH:
                errors.append(abs((stream.status("payload") or {}).get("mass", 0) - kilograms))
        peers = (
            bare + _load(arm, x, truth + noise - bare, noise.std(0), *own)
            for own in itertools.product(MEMORIES, (4, 10))
        )
        ours, *theirs = (
            np.sqrt(((own - truth)[3 * rows :] ** 2).mean()) for own in (served, *peers)
        )
        masses += errors
        ratios.append(ours / min(theirs))
        print(seed, np.round(errors, 2), f"{ours:.2f} against {min(theirs):.2f} N·m", flush=True)
    print(
        f"{np.mean(np.array(masses) < 0.1):.0%} of {len(masses)} within 0.1 kg after 1 s;", end=" "
    )
    print(f"over Pinocchio's error: {np.quantile(ratios, [0, 0.5, 1]).round(2)}")


def _load(arm: Arm, x: Array, extra: Array, std: Array, memory: float, numbers: int) -> Array:
    """Recursive least squares on the last link's first so many inertial numbers."""
    data, keep = arm.model.createData(), np.exp(-1 / RATE / memory)
    normal, moment, predicted = np.zeros((numbers, numbers)), np.zeros(numbers), []
    prior = np.diag(np.repeat([0.25, 25, 2500], [1, 3, 6])[:numbers])
    for row, (state, torques) in enumerate(zip(x, extra, strict=True)):
        if row % BATCH == 0:
            load = np.linalg.solve(normal + prior, moment)
        own = pin.computeJointTorqueRegressor(arm.model, data, *state.reshape(3, -1))[:, -10:]
        predicted.append(own[:, :numbers] @ load)
        own = own[:, :numbers] / std[:, None]
        normal, moment = keep * normal + own.T @ own, keep * moment + own.T @ (torques / std)
    return np.array(predicted)


def pace(seeds: range) -> None:
    """A tuned arm of 7 joints sends 30 s at 1 kHz, in batches of 50. Searches do not count."""
    arm, rng = Arm(seeds[0], 7), np.random.default_rng(seeds[0])
    stream, (x, y) = Stream(21, 7, lag=10**9), arm.record(3001)
    stream.learner.adopt(tune(*arm.record(4000), workers=1).model, "tuned")
    t, std = np.arange(30_000) / 1000, (y - arm.forces(x)).std(0)
    x = np.column_stack([np.interp(t, np.arange(3001) / RATE, column) for column in x.T])
    y, began = arm.forces(x) + rng.normal(0, std, (len(t), 7)), time.process_time()
    stream.feed(x, y, t)
    print(f"7 joints at 1 kHz take {(time.process_time() - began) / 30:.0%} of one core")


if __name__ == "__main__":
    parts = {part.__name__: part for part in (reaching, swaps, pace)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", metavar="PART", help=", ".join(parts))
    parser.add_argument("--seeds", default="600:610", metavar="FIRST:END")
    args = parser.parse_args()
    with threadpool_limits(1):
        for name in args.parts or parts:
            parts[name](range(*map(int, args.seeds.split(":"))))
