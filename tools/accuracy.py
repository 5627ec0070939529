"""The errors that docs/results.md reports, on default settings: python tools/accuracy.py [PART…]"""

from __future__ import annotations

import copy
import itertools
import sys

import numpy as np
from threadpoolctl import threadpool_limits

import peers
import recordings
from evokm_node import tune
from evokm_node.errors import NumericalError
from evokm_node.simulation.robot import DAMAGES, Robot
from recordings import PAIRS, Motion, data, nmse, ur10e, ur10e_table
from streams import Stream, imported, loaded, pushed

SEEDS = range(5)
JOB_SECONDS = (0, 3)  # a job ends at once, or takes about as long as a search for a chain


def span(values: list[float], form: str = ".2g") -> str:
    return f"{min(values):{form}}–{max(values):{form}}"


def middle(values: list[float], form: str = ".3g") -> str:
    return f"{np.median(values):{form}} ({span(values, form)})"


def until_drift(stream: Stream, x: np.ndarray, y: np.ndarray) -> float:
    """Feeds all of the rows. Returns how many of them it took to announce a drift."""
    first, before = stream.learner.accepted, len(stream.events("drift"))
    stream.feed(x, y, batch=10)
    return min((event["row"] - first for event in stream.events("drift")[before:]), default=np.inf)


def taught(first: Motion, seconds: float) -> Stream:
    """A stream that has learned a motion, with jobs that take `seconds` of its rows."""
    stream = Stream.of(first, lag=round(seconds * len(first.t) / np.ptp(first.t)))
    stream.feed(first.x, first.y, first.t)
    return stream


def factory() -> None:
    first, urdf = ur10e("14"), str(data("ur10e/ur10e.urdf"))
    ours = {
        "evokm": [first.tune(seed=seed).model for seed in SEEDS],
        "evokm with the URDF": [first.tune(seed=seed, urdf=urdf).model for seed in SEEDS],
        "evokm with one Gaussian": [first.tune(kernel="ard").model],
    }
    features = ours["evokm"][0].features
    pinocchio = peers.least_squares(urdf, features(first.x, first.t), first.y)
    for name in ("15", "ptp"):
        other = ur10e(name)
        theirs = {
            "the factory model": ur10e_table(name)[:, 19:25],
            "Pinocchio": pinocchio(features(other.x, other.t)),
        }
        for who, models in ours.items():
            print(f"UR10e {name}, {who}: {span([*map(other.error, models)], '.4f')}")
        for who, y in theirs.items():
            print(f"UR10e {name}, {who}: {nmse(y[other.judged], other.y[other.judged]):.4f}")


def others() -> None:
    for robot in ("Panda", "iCub", "Baxter", "dVRK PSM", "Babybot"):
        first, other = PAIRS[robot]()
        results = [first.tune(seed=seed) for seed in SEEDS]
        errors, plain = [other.error(r.model) for r in results], first.tune(kernel="ard").model
        print(f"{robot}: {span(errors, '.4f')} by {sorted({r.structure for r in results})}", end="")
        print(f"; one Gaussian {other.error(plain):.4f}", flush=True)
    first, other = recordings.cables()
    for past in ([], range(1, 7)):
        errors = [other.error(first.tune(past=past, seed=seed).model) for seed in SEEDS]
        print(f"cables, {len(past)} past inputs: {span(errors, '.3f')}")


def rivals() -> None:
    """Pinocchio has the maker's geometry, and the better of its two fits."""
    kinova, kr300, ur5 = recordings.kinova, recordings.kr300, recordings.ur5
    for robot, name, first, other in (
        ("Kinova", "1 to 4", kinova(1), kinova(4)),
        ("Kinova", "1–3 to 4", recordings.joined(*map(kinova, (1, 2, 3))), kinova(4)),
        ("KR300", "A to B", kr300("A"), kr300("B")),
        ("KR300", "A and B to C", recordings.joined(kr300("A"), kr300("B")), kr300("C")),
        ("UR5", "No5 to No7", ur5("No5"), ur5("No7")),
        ("UR5", "No5 to No9", ur5("No5"), ur5("No9*NoDist")),
        ("UR5", "No8 to No9", ur5("No8"), ur5("No9*NoDist")),
    ):
        results = [first.tune(seed=seed) for seed in SEEDS]
        unit, features = np.pi / 180 if robot == "KR300" else 1, results[0].model.features
        x, unseen = (unit * features(own.x, own.t) for own in (first, other))
        fits = (peers.least_squares(robot, x, first.y, shared) for shared in (False, True))
        theirs = min(nmse(predict(unseen), other.y) for predict in fits)
        print(f"{robot} {name}: {middle([other.error(r.model) for r in results])} by", end=" ")
        print(f"{sorted({r.structure for r in results})}; Pinocchio {theirs:.3g}", flush=True)


def brief() -> None:
    """The UR10e at 50 Hz."""
    whole, other, urdf = ur10e("14")[::2], ur10e("15")[::2], str(data("ur10e/ur10e.urdf"))
    for count, shape in ((5, urdf), (5, None), (10, None), (20, None), (60, None)):
        first = whole[: np.searchsorted(whole.t - whole.t[0], count)]
        models = [first.tune(seed=seed, urdf=shape).model for seed in SEEDS]
        errors, inside = ([*map(measure, models)] for measure in (other.error, other.coverage))
        print(f"{count} s{' with the URDF' * bool(shape)}: {middle(errors)};", end=" ")
        print(f"{middle(inside, '.1%')} within 1.96 std", flush=True)


def live() -> None:
    """Each robot's recordings in turn. The figures are those of the last."""
    heavy = ur10e("14 loaded")
    pairs = PAIRS | {"UR10e loaded": lambda: (heavy[:3000], heavy[3000:])}
    for robot, seconds in itertools.product(pairs, JOB_SECONDS):
        first, other = pairs[robot]()
        stream = taught(first, seconds)
        y, std, measured = (rows[other.judged] for rows in (*stream.follow(other), other.y))
        inside, drifts = (np.abs(y - measured) < 1.96 * std).mean(), stream.status("drifts")
        print(f"{robot}, jobs of {seconds} s: {nmse(y, measured):.4f}, {inside:.1%} in 1.96 std;")
        counts = {key: stream.status(key) for key in ("contacts", "accepted", "dropped")}
        print(f"  {drifts} drifts, {counts}", flush=True)


def imports() -> None:
    for robot, pair in recordings.IMPORTS.items():
        print(f"{robot}:", *(f"{key} {value:.4g}" for key, value in imported(*pair()).items()))


def contexts() -> None:
    ur = [ur10e(name)[::2] for name in ("14", "14 loaded", "15")]
    loads = ("", "_1.0_scale_105_grams_parallel", "_1.0_scale_205_grams_parallel", "")
    psm = [recordings.psm(f"one_results{load}") for load in loads]
    for (first, *later), seconds in itertools.product((ur, psm), JOB_SECONDS):
        stream = taught(first, seconds)
        for motion in later:
            start, stream.told = stream.learner.accepted, []
            y, std = stream.follow(motion)
            told = [
                (e["event"], e["row"] - start)
                for e in stream.events("drift", "recalled", "contact_ended")
            ]
            error, inside = (
                nmse(y[motion.judged], motion.y[motion.judged]),
                np.abs(y - motion.y) < 1.96 * std,
            )
            print(f"{told}: {error:.4f}, {inside.mean():.1%} in 1.96 std")
        print(stream.status("contexts"), f"contexts, with jobs of {seconds} s", flush=True)


def pushes() -> None:
    """A UR5 that has learned 59 s of its motion from nothing, or has been tuned on the first 37."""
    first, second = recordings.ur5("No8"), recordings.ur5("No9*NoDist")
    for tuned, seed in itertools.product((False, True), SEEDS):
        settings = {"torque_scale": recordings.UR5_GAINS, "seed": seed}
        stream = Stream.of(first, tuning=settings)
        stream.survives = (NumericalError,)
        if tuned:
            stream.learner.adopt(first.tune(**settings).model, "tuned")
        for motion in (first, second)[tuned:]:
            stream.feed(motion.x, motion.y, motion.t)
        failed, found = len(stream.events("job_failed")), pushed(stream, *recordings.ur5_pushes())
        print("tuned" if tuned else "live", found, f"{failed} searches failed", flush=True)


def payload() -> None:
    """A UR10e that has been tuned on one motion, and has run it or another, takes 2.805 kg."""
    first, other, given = ur10e("14"), ur10e("15"), str(data("ur10e/ur10e.urdf"))
    cases = {"with the URDF": (given, other), "without": (None, other), "one motion": (None, first)}
    for name, (urdf, second) in cases.items():
        settings = {"torque_scale": recordings.UR10E_GAINS, "urdf": urdf}
        stream = Stream.of(first, tuning=settings)
        stream.learner.adopt(first.tune(**settings).model, "tuned")
        stream.feed(second.x, second.y, second.t)
        print(name, loaded(stream, ur10e("14 loaded")), flush=True)


def delay() -> None:
    found, costs = [], []
    for seed in SEEDS:
        errors, t = [], 1 + np.arange(8000) / 50
        for late, setting in ((0.06, "auto"), (0, 0)):
            robot, stream = Robot(seed), Stream(delay=setting)
            x, y = robot.encoders(robot.pose(t)), robot.head(robot.pose(t - late))
            stream.feed(x, y, t, batch=500)
            models = (
                tune(x[:3000], y[:3000], t=t[:3000], delay=setting).model,
                stream.learner.serving,
            )
            found += [[1000 * model.pipeline.delay for model in models]] * bool(late)
            head = robot.head(arm := robot.pose(t + 200))
            errors.append([nmse(model.predict(arm), head) for model in models])
        costs.append(np.divide(*errors) - 1)
    for way, own, cost in zip(
        ("offline", "live"), np.transpose(found), np.transpose(costs), strict=True
    ):
        print(f"60 ms, {way}: found {span(own, '.1f')} ms, at a cost of {span(cost, '+.0%')}")


def simulated() -> None:
    false, runs = 0, []
    for seed in range(5):
        healthy = Robot(seed), Stream()
        healthy[1].feed(*healthy[0].move(20_000))
        false += healthy[1].status("drifts")
        for damage in ("slip", "tool"):
            robot, stream = copy.deepcopy(healthy)
            before, robot.damage = stream.error(robot), DAMAGES[damage]
            damaged = stream.error(robot)
            delay = until_drift(stream, *robot.move(600))  # 500 rows, and the 100 of `hold`
            left = (stream.error(robot) - before) / (damaged - before)
            stream.feed(*robot.move(3400))
            runs.append([before, damaged, delay, left, stream.error(robot)])
    before, damaged, delay, left, after = zip(*runs, strict=True)
    print(f"simulated: {false} drifts in health; nMSE {span(before)}, damaged {span(damaged)}")
    print(f"found in {span(delay, '.0f')} rows; {span(left, '.1%')} left after 600")
    print(f"nMSE after 4,000: {span(after)}")


if __name__ == "__main__":
    every = (
        factory,
        others,
        rivals,
        brief,
        live,
        imports,
        contexts,
        pushes,
        payload,
        delay,
        simulated,
    )
    parts = {part.__name__: part for part in every}
    with threadpool_limits(1):
        for name in sys.argv[1:] or parts:
            parts[name]()
