"""The diagnosis in words, on the sketch and as metrics, for cases that a short run cannot reach."""

import numpy as np
import pytest

from evokm_node.kernels.combined import Select
from evokm_node.kernels.physics import Chain
from evokm_node.monitor import metrics
from evokm_node.monitor.sketch import sketch
from evokm_node.monitor.story import wear
from evokm_node.node.answers import answers, latest
from evokm_node.node.status_text import describe

SLIP = {"event": "drift", "reason": "sudden change", "cause": "input_offset", "channel": "b"}
SLIP |= {"size": 0.1, "size_std": 0.01, "t": 1}
WORN = {"cause": "friction", "channel": "tc", "size": 120.0, "size_std": 20.0, "trend": 0.5}
STATUS = {"version": 1, "nmse": 0.01, "state": "healthy", "condition": "healthy", "classes": {}}
STATUS |= {"context": 1, "context_name": None, "payload": None, "wear": [], "latest": []}
STATUS |= {"changes": []}


def touch(kind, newtons, t, learned=False):
    return {"event": kind, "force": [0, newtons, 0], "learned": learned, "seconds": 1, "t": t}


def told(events, question, **status):
    return [line["text"] for line in answers(STATUS | status, latest(events))[question]]


def test_a_contact_that_became_something_else_is_not_the_last_contact():
    first = [touch("contact", 3, -2), touch("contact_ended", 120, -1), touch("contact", 7, 0)]
    assert told(first, "What changed?")[1:] == ["Last contact: a force of 7 N."]
    for end in (SLIP, touch("contact_ended", 7, 1, learned=True)):
        assert told([*first, end], "What changed?")[-1] == "Last contact: a force of 120 N."


def test_advice_and_changes_are_those_that_hold_now():
    total = {key: SLIP[key] for key in ("cause", "channel", "size_std")} | {"size": -0.3}
    held = {"changes": [total, {"cause": "payload", "size": 2.0}]}
    assert "zero of b" in told([SLIP], "What should I do?", **held)[0]
    assert told([SLIP], "What changed?", **held) == [
        "Now: the payload changed by +2 kg.",
        "Now: b has slipped, and reads 0.3 ± 0.01 too high.",
    ]
    assert told([SLIP], "What should I do?") == ["Nothing."]


def test_a_revised_report_is_told_as_it_is_now_believed():
    slip, revised = SLIP | {"onset": 7}, {"event": "revised", "revises": "drift", "onset": 7}
    gain = revised | {"now": "drift", "cause": "output_gain", "channel": "tc", "size": 0.2}
    assert [own["cause"] for own in latest([slip, gain])] == ["output_gain"]
    assert latest([slip, revised | {"now": "nothing"}]) == []
    assert latest([slip, gain | {"onset": 8}]) == [slip]
    ended = touch("contact_ended", 3, 1) | {"onset": 7}
    assert latest([ended, revised | {"revises": "contact", "now": "fault"}]) == []


def test_wear_is_told_with_its_trend_and_a_repair_ends_its_line():
    worn = [WORN, {"cause": "unknown", "size": 0.0, "size_std": 0.0}]
    assert told([], "What changed?", changes=worn) == [
        "Now: the mapping changed, for no cause that the node knows.",
        "Wear so far: the friction in tc changed by +120 ± 20 (growing by 0.5 an hour).",
    ]
    text = metrics.render({"down_since": None, "mappings": {"m": STATUS | {"wear": worn}}})
    assert b'evokm_wear_per_hour{cause="friction",channel="tc",mapping="m"} 0.5' in text
    events = [SLIP, SLIP | WORN | {"t": 5}, SLIP | WORN | {"t": 9, "size": -120.0, "trend": None}]
    points = [[1, 0], [5, 120], [9, 120], [9, 0], [12, 30]]
    assert wear(events, [WORN | {"size": 30}], 12) == [{"name": "tc: friction", "points": points}]


def test_a_doubt_is_told_as_what_it_is():
    assert "an error that it did not expect" in told([], "Is it ready?", state="doubt")[0]


def test_a_verdict_has_the_digits_that_decided_it():
    event = {"event": "refused", "job": "search", "reason": "request", "rule": "it did no better"}
    errors = {"candidate_error": 0.10002, "serving_error": 0.10001}
    assert "error 0.10002 against 0.10001" in describe(event | errors)
    del event["rule"]
    assert describe(event | errors).endswith("against 0.10001")


@pytest.mark.parametrize("gravity", [(0, 0, 0), (0, 9.81, 0)])
def test_the_sketch_follows_the_linkage(gravity):
    """Chains c–a–(a mimic of c) and d–b, of which the kernel sees the inputs in another order."""
    rng = np.random.default_rng(0)
    geometry = {key: (*rng.normal(size=15).tolist(),) for key in ("axes", "offsets")}
    geometry |= {"drivers": (3, 1, 3, 4, 2), "ratios": (1, 1, -1, 1, 1), "starts": (4,)}
    geometry |= {"gravity": gravity, "masses": (1,) * 5, "scale": 1, "gain": 1}
    machines = [
        {"outputs": [f"t{name}"], "kernel": str(Select(Chain(**geometry, joint=k), (4, 3, 2, 1)))}
        for k, name in enumerate("abcd", 1)
    ]
    picked = SLIP | {"cause": "payload", "channel": None, "outputs": {"ta": 2.0, "td": 9.0}}
    found = {"latest": [SLIP | {"channel": "d"}, picked], "payload": {"mass": 2.0, "std": 0.1}}
    found |= {"changes": [WORN, SLIP | {"channel": "d"}]}
    found |= {"faulty": {"frozen": ["a", "heat"]}, "machines": machines}
    drawn = sketch(STATUS | found | {"inputs": ["heat", *"dcba"], "derived": []})
    joints = drawn["joints"]
    assert [own["name"] for own in joints] == ["c", "a", "follows c", "d", "b"]
    assert [own["first"] for own in joints] == [True, False, False, True, False]
    across = [own["point"][0] for own in joints]
    assert max(across[:3]) < min(across[3:]) and ("↓" in drawn["caption"]) == any(gravity)
    marks = {own["joint"]: own["text"] for own in drawn["marks"]}
    assert marks == {0: "tc: friction", 1: "a: fault", 3: "d: slip", 4: "payload +2 kg"}
