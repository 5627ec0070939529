"""Drives a Learner in this process, with no sockets. For benchmarks and tests."""

from __future__ import annotations

from typing import Any

import numpy as np

from evokm_node.arrays import Array
from evokm_node.learning.learner import Learner
from evokm_node.learning.retuning import jobs
from evokm_node.node.config import MappingConfig
from evokm_node.node.status_text import condition
from evokm_node.simulation.robot import Robot
from recordings import Motion, nmse


class Stream:
    """Feeds rows in batches and runs the jobs. It takes a mapping's keys.

    `lag` rows arrive while a job runs, as they do in a node.
    """

    def __init__(self, inputs: int = 4, outputs: int = 3, lag: int = 0, **mapping: object) -> None:
        config = MappingConfig(inputs=inputs, outputs=outputs, **mapping)
        self.learner = Learner(config.layout, config.learning, config.tuning)
        self.lag, self._job_ends = lag, 0
        self.survives: tuple[type[Exception], ...] = ()  # of a job; a node survives every error
        self.told: list[dict[str, Any]] = []
        self.residuals: list[dict[str, Any]] | None = None  # set it to a list to collect them

    @classmethod
    def of(cls, motion: Motion, **mapping: object) -> Stream:
        return cls(motion.x.shape[1], motion.y.shape[1], **motion.settings | mapping)

    def add(self, x: Array, y: Array, t: Array | None = None) -> None:
        self.learner.add(np.full(len(x), np.nan) if t is None else t, np.hstack([x, y]))

    def feed(self, x: Array, y: Array, t: Array | None = None, batch: int = 50) -> None:
        for part in (slice(at, at + batch) for at in range(0, len(x), batch)):
            self.add(x[part], y[part], None if t is None else t[part])
            self._work(wait=False)

    def follow(self, motion: Motion, batch: int = 50) -> tuple[Array, Array]:
        """Predictions and their std for each batch, from before it is fed."""
        inputs, answers = self.learner.serving.features(motion.x, motion.t), []
        for part in (slice(at, at + batch) for at in range(0, len(inputs), batch)):
            answers.append(self.learner.serving.answer(inputs[part])[:2])
            self.feed(motion.x[part], motion.y[part], motion.t[part])
        return tuple(map(np.concatenate, zip(*answers, strict=True)))

    def settle(self) -> None:
        self._work(wait=True)

    def _work(self, wait: bool) -> None:
        while (learner := self.learner).busy:
            if learner.next_job():
                self._job_ends = learner.accepted + self.lag
            if learner.job and (wait or learner.accepted >= self._job_ends):
                self._finish(learner.job)
            elif learner.pending:
                learner.step()
            else:
                return
            self._listen()

    def _finish(self, job: jobs.Job) -> None:
        try:
            outcome = jobs.run(job)
        except self.survives as error:
            self.learner.fail(str(error), retry=False)
        else:
            self.learner.finish(outcome)

    def _listen(self) -> None:
        events, residuals = self.learner.take_news()
        self.told += [event.message() | {"row": row} for row, event in events]
        if self.residuals is not None:
            self.residuals += [message for own in residuals for message in own.messages()]

    def events(self, *kinds: str) -> list[dict[str, Any]]:
        self._listen()
        return [event for event in self.told if event["event"] in kinds]

    def status(self, key: str) -> Any:
        return self.learner.status()[key]

    def condition(self) -> str:
        serving = self.learner.serving
        return condition(self.learner.status() | {"version": serving.version if serving else 0})

    def error(self, robot: Robot) -> float:
        """nMSE over the robot's whole workspace."""
        x, y = robot.workspace()
        return nmse(self.learner.serving.predict(x), y)


def imported(first: Motion, other: Motion) -> dict[str, float]:
    """A model of one motion runs another: its nMSE on the first, and the share that it drops."""
    stream, model = Stream.of(first), first.tune().model
    stream.learner.adopt(model, "imported")
    stream.feed(other.x, other.y, other.t)
    dropped = stream.status("dropped")
    resting = dropped.pop("at_rest", 0)
    return {
        "before": first.error(model),
        "after": first.error(stream.learner.serving),
        "dropped": sum(dropped.values()) / (len(other.t) - resting),
        "drifts": stream.status("drifts"),
    }


def pushed(stream: Stream, motion: Motion, starts: Array, force: Array) -> dict[str, Any]:
    """How late each push is reported, what else is, and its force over the sensor's."""
    first, stream.told, stream.residuals = stream.learner.accepted, [], []
    stream.feed(motion.x, motion.y, motion.t)
    told = np.array([motion.t[event["row"] - 1 - first] for event in stream.events("contact")])
    late = told - starts[:, None]
    near = np.abs(late) < 0.45
    felt = {own["t"]: own["force"] for own in stream.residuals if own["contact"] and "force" in own}
    ratios = np.array(
        [np.linalg.norm(own) / np.interp(t, motion.t, force) for t, own in felt.items()]
    )
    return {
        "late": late[near].round(2).tolist(),
        "false": int((~near.any(0)).sum()) + len(stream.events("drift")),
        "force": np.quantile(ratios, [0.25, 0.5, 0.75]).round(2).tolist() if felt else None,
    }


def loaded(stream: Stream, motion: Motion) -> dict[str, Any]:
    """From the end of its opening rests: each drift's time, the nMSE of 2 to 12 s, and the mass."""
    resting = np.abs(motion.x[:1000, motion.y.shape[1] :]).max(1) < 0.01
    first, stream.told, began = stream.learner.accepted, [], motion.t[:1000][resting][-1]
    predicted, later = stream.follow(motion, 10)[0], np.abs(motion.t - began - 7) < 5
    drifts = [(motion.t[e["row"] - 1 - first] - began, e["cause"]) for e in stream.events("drift")]
    mass = stream.status("payload")["mass"]
    error = ((predicted - motion.y)[later] ** 2 / motion.y[motion.judged].var(0)).mean()
    return {"drifts": drifts, "nmse": error, "mass": mass}
