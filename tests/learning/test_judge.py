"""Each of the campaign's checks passes a perfect mapping, and fails one that is spoilt for it."""

import dataclasses

import numpy as np
import pytest

from lives import mishaps, run
from lives.judge import INVARIANTS, Judge
from lives.life import Life
from lives.mishaps import Mishap
from lives.run import Transcript

PUSH, WILD, PICK, PLACE, SLIP, CREEP, CREPT = 33.0, 37.0, 48.0, 62.0, 74.0, 88.0, 98.0
STORY = [
    Mishap("push", PUSH, PUSH + 1),
    Mishap("wild", WILD, WILD + 2),
    Mishap("tool", PICK, PLACE),
    Mishap("slip", SLIP, SLIP),
    Mishap("creep", CREEP, CREPT),
]
OUTLIER = 500  # a row


@pytest.fixture(scope="module")
def life():
    """Reaching at 25 Hz: free motion to 46 s, two narrow jobs, and free motion from 102 s."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(mishaps, "draw", lambda *arguments: [*STORY])
        life = Life(5)
    life.outliers[OUTLIER] = True
    return life


@dataclasses.dataclass
class Oracle:
    """The truth, which is off by `error` times the noise in the rows that `where` picks."""

    life: Life
    shape: tuple
    error: float = 0.0
    where: object = None

    def predict(self, x):
        share = self.where(x)[:, None] if self.where else 1
        truth = self.life.truth(x[:, None] / self.life.sensors.unit, self.shape)
        return truth + share * self.error * self.life.sensors.noise


def drift(at, cause, channel=None, size=None):
    return {"event": "drift", "at": at, "cause": cause, "channel": channel, "size": size}


def fault(at, reason, channels, onset=None):
    return {"event": "fault", "at": at, "reason": reason, "channels": channels, "onset": onset}


@pytest.fixture
def seen(life):
    """The transcript of a mapping that knows the truth."""
    own, sensors = {mishap.kind: mishap for mishap in life.mishaps}, life.sensors
    names = [f"x{n + 1}" for n in range(life.inputs)] + ["y1", "y2", "y3"]
    slip, creep = own["slip"].defect, own["creep"].defect
    crept = drift(
        CREPT, "output_offset", f"y{creep.index + 1}", creep.size * sensors.gain(creep.index)
    )
    looks = [*np.arange(0, life.t[-1], 2.0), life.t[-1]]
    return Transcript(
        y=life.exact.copy(),
        std=np.ones_like(life.exact) * sensors.noise,
        trusted=np.ones(len(life.t), bool),
        learned=life.spoilt < 0,
        samples=[*range(len(life.t))],
        models=[(at, Oracle(life, life.shape(at - 0.01))) for at in looks],
        wear=[(at, [crept] * int(at >= CREPT)) for at in looks],
        events=[
            {"event": "promoted", "at": 3.0, "version": 1},
            fault(20.1, "spike", ["y2"], OUTLIER),
            {"event": "contact", "at": PUSH + 0.5},
            fault(WILD + 1, "out_of_range", [names[own["wild"].channels[0]]]),
            {"event": "contact", "at": PICK + 0.5},
            drift(PICK + 2, "tool"),
            {"event": "promoted", "at": PICK + 2, "version": 2},
            drift(PLACE + 1, "tool"),
            drift(SLIP + 2, "input_offset", f"x{slip.index + 1}", slip.size * sensors.unit),
            crept,
        ],
        rollbacks=[(70.0, 1)],
        twin=Oracle(life, life.shapes[-1]),
    )


def test_a_perfect_mapping_is_put_to_every_test_and_passes(life, seen):
    verdict = Judge(life, seen).verdict()
    assert verdict.tested == {*INVARIANTS} and not verdict.breaches
    assert (verdict.silent, verdict.changes, verdict.misdiagnosed, verdict.false) == (0, 4, [], {})


def models_off(start, end, error):
    def spoil(life, seen):
        for _, model in (look for look in seen.models if start <= look[0] <= end):
            model.error = error

    return spoil


def absorbed_push(life, seen):
    """Only along the way that it was pushed, and with none of the push's rows kept."""
    pushed = life.sensors.query(life.states[life.during(PUSH, PUSH + 1)])

    def near(x):
        return np.abs(x[:, None] - pushed).max(2).min(1) < 0.02 * life.sensors.unit

    for _, model in (look for look in seen.models if look[0] > PUSH):
        model.error, model.where = 2.5, near


def answers_off(start, end, error, trusted):
    def spoil(life, seen):
        seen.y[life.during(start, end)] += error * life.sensors.noise
        seen.trusted[life.during(start, end)] = trusted

    return spoil


def scaled(name, factor):
    return lambda life, seen: setattr(seen, name, getattr(seen, name) * factor)


def added(name, item):
    return lambda life, seen: getattr(seen, name).append(item)


def changed(at, /, **figures):
    """The event that came at this time. With `event=None`, it never came."""

    def spoil(life, seen):
        [index] = (
            n for n, own in enumerate(seen.events) if own["at"] == at and "version" not in own
        )
        own = {
            key: new(seen.events[index][key]) if callable(new) else new
            for key, new in figures.items()
        }
        seen.events[index] = seen.events[index] | own

    return spoil


def repeated(at):
    def spoil(life, seen):
        own = next(event for event in seen.events if event["at"] == at)
        seen.events.append(own | {"at": at + 0.5})

    return spoil


def all_off(life, seen):
    answers_off(0, np.inf, 1e6, trusted=False)(life, seen)
    models_off(0, np.inf, 1e6)(life, seen)


def kept_row(life, seen):
    seen.learned[life.during(PUSH + 0.5, PUSH + 0.55)] = True


MUTATIONS = {
    "an exception": ("survival", added("failures", (9.0, "IndexError"))),
    "a contained one": (
        "survival",
        added("events", {"event": "internal_error", "at": 9, "reason": ""}),
    ),
    "a region is forgotten": ("retention", models_off(68, 68, 1.2)),
    "a model of NaN": ("retention", models_off(68, 68, np.nan)),
    "a pushed row is kept": ("no contamination", kept_row),
    "a push is absorbed": ("no contamination", absorbed_push),
    "a rollback to another robot": ("no contamination", added("rollbacks", (72.0, 2))),
    "std is too small": ("calibration", scaled("std", 0.6)),
    "std is too large": ("calibration", scaled("std", 5)),
    "it is never healthy": ("calibration", scaled("trusted", False)),
    "two wrong seconds": ("calibration", answers_off(10, 12, 4, trusted=True)),
    "no contact": ("detection", changed(PUSH + 0.5, event=None)),
    "no fault": ("detection", changed(WILD + 1, event=None)),
    "no drift": ("detection", changed(SLIP + 2, event=None)),
    "no return": ("detection", changed(PLACE + 1, event=None)),
    "no wear": ("detection", changed(CREPT, event=None)),
    "slow after a pick": ("recovery", answers_off(PICK + 5, PICK + 10, 2, trusted=False)),
    "slow after a return": ("recovery", answers_off(PLACE + 5, PLACE + 10, 2, trusted=False)),
    "every answer is a million": ("recovery", all_off),
    "a rollback to no known version": ("no contamination", added("rollbacks", (72.0, 9))),
    "one to another robot after wear": ("no contamination", added("rollbacks", (101.0, 2))),
    "no answers": ("recovery", scaled("y", np.nan)),
    "poor last answers": ("accuracy", answers_off(120, np.inf, 20, trusted=False)),
    "a scar": ("healing", models_off(133, np.inf, 0.8)),
}


@pytest.mark.parametrize("mutation", MUTATIONS)
def test_an_invariant_fails_a_transcript_that_is_spoilt_for_it(life, seen, mutation):
    invariant, spoil = MUTATIONS[mutation]
    spoil(life, seen)
    assert invariant in Judge(life, seen).verdict().breaches


@pytest.mark.parametrize(("seconds", "ruined"), [(8, False), (14, True)])
def test_a_region_is_ruined_if_it_stays_ten_times_worse(life, seen, seconds, ruined):
    models_off(116, 116 + seconds, 4)(life, seen)
    assert ("no ruin" in Judge(life, seen).verdict().breaches) == ruined


def test_a_late_report_is_missed_but_not_false(life, seen):
    changed(SLIP + 2, at=SLIP + 7)(life, seen)
    verdict = Judge(life, seen).verdict()
    assert "detection" in verdict.breaches and not verdict.false


FALSE = {
    "a contact from nowhere": ("contact", added("events", {"event": "contact", "at": 10.0})),
    "a push is told twice": ("contact", repeated(PUSH + 0.5)),
    "a fault is told twice": ("fault", repeated(WILD + 1)),
    "an outlier is told twice": ("fault", repeated(20.1)),
    "a sound channel is blamed": ("fault", changed(WILD + 1, channels=lambda own: [*own, "x9"])),
    "no channel is named": ("fault", changed(WILD + 1, channels=[])),
    "a sound row beside an outlier": ("fault", changed(20.1, onset=OUTLIER + 1)),
    "an outlier is called frozen": ("fault", changed(20.1, reason="frozen")),
    "a second drift": ("drift", added("events", drift(SLIP + 9, "unknown"))),
    "wear is told twice": ("drift", repeated(CREPT)),
}


@pytest.mark.parametrize("mutation", FALSE)
def test_a_false_event_is_counted_by_its_kind(life, seen, mutation):
    kind, spoil = FALSE[mutation]
    spoil(life, seen)
    verdict = Judge(life, seen).verdict()
    assert verdict.false == {kind: 1} and "detection" in verdict.breaches


MISDIAGNOSES = {
    "cause": changed(SLIP + 2, cause="output_offset"),
    "channel": changed(SLIP + 2, channel="x9"),
    "size": changed(SLIP + 2, size=lambda size: 1.15 * size),
    "sign": changed(SLIP + 2, size=lambda size: -size),
    "another cause": changed(PICK + 2, cause="output_gain"),
    "no report": changed(SLIP + 2, event=None),
    "half of the wear": lambda life, seen: seen.events[-1].update(size=seen.events[-1]["size"] / 2),
}


@pytest.mark.parametrize("mutation", MISDIAGNOSES)
def test_a_wrong_diagnosis_is_counted(life, seen, mutation):
    MISDIAGNOSES[mutation](life, seen)
    verdict = Judge(life, seen).verdict()
    assert (len(verdict.misdiagnosed), verdict.changes) == (1, 4)


@pytest.mark.parametrize(
    ("error", "trusted", "seconds"), [(6, True, 10), (4, True, 0), (6, False, 0)]
)
def test_an_error_is_silent_if_it_is_large_and_trusted(life, seen, error, trusted, seconds):
    answers_off(10, 20, error, trusted)(life, seen)
    assert Judge(life, seen).verdict().silent == pytest.approx(seconds / life.t[-1], rel=0.01)


def raising(*arguments, **options):
    raise IndexError("injected")


@pytest.mark.parametrize(
    "target",
    [
        "learning.pipeline.SamplePipeline.step",
        "node.storage.journal.Journal.load",
        "learning.retuning.jobs.run",
    ],
)
def test_a_real_exception_is_seen_by_the_run(life, monkeypatch, tmp_path, target):
    monkeypatch.setattr(f"evokm_node.{target}", raising)
    seen = run.Run(life, tmp_path, "state", {}).live(watched=False)
    assert "injected" in Judge(life, seen).verdict().breaches["survival"].what


def test_a_start_that_loses_rows_is_seen_by_the_run(life, monkeypatch, tmp_path):
    monkeypatch.setattr("evokm_node.node.storage.store.Store.append", lambda self, record: True)
    monkeypatch.setattr(life, "mishaps", [*life.mishaps, Mishap("kill", 1.0, 1.0)])
    monkeypatch.setattr("evokm_node.learning.learner.Learner.due", lambda self: None)
    [(_, what)] = run.Run(life, tmp_path, "state", {}).live(watched=False).failures[:1]
    assert what.startswith("a start lost")
