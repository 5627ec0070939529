"""The errors that docs/results.md reports, on default settings: python tools/accuracy.py"""

from __future__ import annotations

import copy

import numpy as np
from threadpoolctl import threadpool_limits

from evokm_node import tune
from evokm_node.simulation.robot import DAMAGES, Robot
from streams import Stream, data, icub, nmse, ur10e_cycles


def span(values: list[float], form: str = ".2g") -> str:
    return f"{min(values):{form}}–{max(values):{form}}"


def until_drift(stream: Stream, x: np.ndarray, y: np.ndarray) -> float:
    """Feeds all of the rows. Returns how many of them it took to announce a drift."""
    first, before = stream.learner.state.accepted, len(stream.events("drift"))
    stream.feed(x, y, batch=10)
    return min((event["row"] - first for event in stream.events("drift")[before:]), default=np.inf)


def tuned() -> None:
    x, y = icub("test")
    for optimizer in ("cma", "es"):
        models = (tune(*icub("train"), optimizer=optimizer, seed=seed).model for seed in range(5))
        print(f"iCub, {optimizer}: nMSE {span([nmse(m.predict(x), y) for m in models], '.4f')}")
    x, y = np.hsplit(np.loadtxt(data("babybot/HFKNEW")), [3])
    print(f"Babybot: nMSE {nmse(tune(x[:400], y[:400]).model.predict(x[400:]), y[400:]):.4f}")


def icub_stream() -> None:
    stream, (x, y), answers = Stream(12, 6), icub("test"), []
    stream.feed(*icub("train"))
    for at in range(0, len(x), 50):
        answers.append(stream.learner.serving.answer(x[at : at + 50]))
        stream.feed(x[at : at + 50], y[at : at + 50])
    predicted, std, _ = map(np.concatenate, zip(*answers, strict=True))
    drifts, inside = stream.learner.state.drifts, (np.abs(predicted - y) < 1.96 * std).mean()
    print(f"iCub stream: nMSE {nmse(predicted, y):.4f}, {drifts} drifts, {inside:.1%} in 1.96 std")


def ur10e() -> None:
    stream, (*loaded, (x, y)) = Stream(12, 6), ur10e_cycles(True)
    for cycle in ur10e_cycles(False)[:3]:
        stream.feed(*cycle)
    false, old = stream.learner.state.drifts, nmse(stream.learner.serving.predict(x), y)
    delay = until_drift(stream, *(np.vstack(part) for part in zip(*loaded, strict=True)))
    new = nmse(stream.learner.serving.predict(x), y)
    print(f"UR10e: {false} false drifts; found in {delay} rows; nMSE {old:.3f} to {new:.4f}")


def simulated() -> None:
    false, runs = 0, []
    for seed in range(5):
        healthy = Robot(seed), Stream()
        healthy[1].feed(*healthy[0].move(20_000))
        false += healthy[1].learner.state.drifts
        for damage in ("slip", "tool"):
            robot, stream = copy.deepcopy(healthy)
            before, robot.damage = stream.error(robot), DAMAGES[damage]
            damaged = stream.error(robot)
            delay = until_drift(stream, *robot.move(500))
            left = (stream.error(robot) - before) / (damaged - before)
            stream.feed(*robot.move(3500))
            runs.append([before, damaged, delay, left, stream.error(robot)])
    before, damaged, delay, left, after = zip(*runs, strict=True)
    print(f"simulated: {false} drifts in health; nMSE {span(before)}, damaged {span(damaged)}")
    print(f"found in {span(delay, '.0f')} rows; {span(left, '.1%')} left after 500")
    print(f"nMSE after 4,000: {span(after)}")


if __name__ == "__main__":
    with threadpool_limits(1):
        for part in (tuned, icub_stream, ur10e, simulated):
            part()
