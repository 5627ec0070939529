"""Judges a live mapping on random kinematic robots that are changed (docs/methods/campaign.md).

python tools/recalibration.py 1000-1099    the rates over these seeds
python tools/recalibration.py 17           one life, with its events
"""

from __future__ import annotations

import sys
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy.interpolate import PchipInterpolator
from threadpoolctl import threadpool_limits

from campaign import seeds, share
from chains import Rig, transform
from evokm_node.arrays import Array
from evokm_node.files import archive
from evokm_node.node.status_text import describe
from evokm_node.node.storage import schema
from streams import Stream

CAUSES = "tool", "sensor_moved", "input_offset"
RATE = 25  # of a stream, in which a second counts as a pose
FIRST, LATER = 80, 25  # poses before the first change, and after each
PLAIN, SIZED, HEALED = 8.0, 0.1, 2.0  # times the noise; a share; and times the noise again


class Verdict(NamedTuple):
    seed: int
    title: str
    changes: int  # that were plain
    wrong: list[str]
    false: int  # drifts beyond one for each change
    miss: float  # the error at the end, over the noise


class Life:
    """One seed in four is a stream. Poses are seconds to hours apart, or have no stamps."""

    def __init__(self, seed: int) -> None:
        self.rig, self._rng = Rig.drawn(seed), np.random.default_rng([seed, 1])
        self.kind = "stream" if seed % 4 == 0 else str(self._rng.choice(["stamped", "unstamped"]))
        self.stream, self._now = (
            Stream(len(self.rig.order), self.rig.read(self.rig.poses(1)).size),
            0.0,
        )
        self._outliers, self._last = self._rng.choice([0, 0.03]), self.rig.poses(1)

    def work(self, count: int) -> None:
        rig, rng = self.rig, self._rng
        x, steps = rig.poses(count), rng.uniform(1, 2, count) * 1800 ** rng.random()
        if self.kind == "stream":
            path, self._last = PchipInterpolator(range(count + 1), [*self._last, *x]), x[-1:]
            x, steps = path(np.arange(count * RATE) / RATE), np.full(count * RATE, 1 / RATE)
        y, t = rig.read(x), self._now + steps.cumsum()
        false = rng.random(len(y)) < self._outliers / (10 if self.kind == "stream" else 1)
        y[false], self._now = rig.read(rig.poses(len(y)))[false], t[-1]
        self.stream.feed(x, y, None if self.kind == "unstamped" else t, int(rng.choice([1, 5, 50])))

    def restart(self) -> None:
        learner = self.stream.learner
        stored = archive.decode(archive.encode(schema.from_memory(learner.memory())))[0]
        learner.restore(schema.to_memory(stored, learner.layout))

    def change(self, cause: str) -> tuple[str | None, float, float]:
        """Returns its channel, its size, and its effect over the noise."""
        old, rng, channel = self.rig, self._rng, None
        shift = rng.normal(size=3)
        shift *= rng.uniform(0.02, 0.1) / np.linalg.norm(shift)
        size, x = np.linalg.norm(shift) * old.length_unit, old.poses(2000)
        if cause == "tool":
            self.rig = replace(old, tool=old.tool @ transform(shift=shift))
        elif cause == "sensor_moved":  # a wire's anchor has no direction
            turn = rng.normal(size=3) * 0.02 * (old.sensor != "distance")
            self.rig = replace(old, mount=transform(turn) @ transform(shift=shift) @ old.mount)
        else:
            joint, slip = rng.integers(len(old.order)), rng.choice([-1, 1]) * rng.uniform(0.02, 0.1)
            self.rig = replace(old, zeros=old.zeros + slip * (np.arange(len(old.order)) == joint))
            channel, size = f"x{old.order.tolist().index(joint) + 1}", slip * old.factors[joint]
        before = old.read(x, noisy=False)
        if not channel and old.sensor in ("gaze", "pixels", "stereo"):
            size = np.sqrt(((self.rig.read(x, noisy=False) - before) ** 2).sum(1).mean())
        return channel, float(size), self.rig.miss(before, x)

    def miss(self) -> float:
        x: Array = self.rig.poses(500)
        return self.rig.miss(self.stream.learner.serving.predict(x), x)


def judged(seed: int, loud: bool = False) -> Verdict:
    life, rng, wrong, plain = Life(seed), np.random.default_rng([seed, 2]), [], 0
    with threadpool_limits(1):
        life.work(FIRST)
        for cause in rng.choice(CAUSES, 2, replace=False):
            channel, size, effect = life.change(cause)
            life.work(early := int(rng.integers(1, 8)))
            life.restart()
            life.work(LATER - early)
            held = life.stream.status("changes")
            sizes = [c["size"] for c in held if (c["cause"], c.get("channel")) == (cause, channel)]
            plain += effect >= PLAIN
            if effect >= PLAIN and abs(sum(sizes) / size - 1) > SIZED:
                said = [
                    (own["cause"], own.get("channel"), f"{own.get('size', 0):.3g}") for own in held
                ]
                wrong.append(
                    f"{cause} {channel} {size:.3g} ({effect:.0f} times the noise), not {said}"
                )
        life.work(LATER)
    for event in life.stream.told * loud:
        print(event["row"], describe(event), event.get("choice", ""))
    title = f"seed {seed}: {life.rig.sensor}, {len(life.rig.order)} joints, {life.kind}"
    return Verdict(seed, title, plain, wrong, max(0, life.stream.status("drifts") - 2), life.miss())


def main() -> None:
    chosen, verdicts = seeds(sys.argv[1]), []
    with ProcessPoolExecutor() as pool:
        for own in pool.map(judged, chosen, [len(chosen) == 1] * len(chosen)):
            verdicts.append(own)
            if own.wrong or own.false or own.miss > HEALED or len(chosen) == 1:
                print(
                    f"{own.title}; {own.false} false, ends at {own.miss:.1f}",
                    *own.wrong,
                    sep="\n  ",
                    flush=True,
                )
    changes, wrong = (sum(own.changes for own in verdicts), sum(len(own.wrong) for own in verdicts))
    print("named and sized:", share(changes - wrong, changes))
    print("healed:", share(sum(own.miss <= HEALED for own in verdicts), len(verdicts)))
    print("needless drifts:", sum(own.false for own in verdicts))


if __name__ == "__main__":
    main()
