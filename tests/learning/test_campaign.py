"""The campaign of random lives (docs/campaign.md), on seeds that the learner was developed on."""

import dataclasses
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import campaign
from lives.judge import Judge
from lives.life import Life
from lives.run import live
from seeds import long, slow

LEAST = {"kept": 0.9, "clean": 0.8, "honest": 0.8, "alert": 0.6, "quick": 0.7}


@pytest.mark.timeout(1500)
@pytest.mark.parametrize(
    "seeds", [slow((6, 8, 9)), long(range(10))], ids=["the shortest of each kind", "ten"]
)
def test_the_invariants_hold_at_their_rates(seeds):
    verdicts = [campaign.judged(seed) for seed in seeds]
    rates = {name: np.mean([own.holds(name) for own in verdicts]) for name in LEAST}
    assert all(rates[name] >= least for name, least in LEAST.items()), campaign.summary(verdicts)


@pytest.mark.parametrize(
    "seed",
    [
        pytest.param(2026, id="a wrong unit before the first motion", marks=pytest.mark.slow),
        pytest.param(2032, id="a scan steps as a wrong unit would", marks=pytest.mark.slow),
        pytest.param(4068, id="false detections in new territory", marks=pytest.mark.long),
        pytest.param(4014, id="a change behind an obstacle", marks=pytest.mark.long),
        pytest.param(2118, id="an input freezes in a narrow job", marks=pytest.mark.long),
        pytest.param(2157, id="only the challenger shows a step", marks=pytest.mark.long),
        pytest.param(2184, id="a unit shrinks near zero", marks=pytest.mark.long),
        pytest.param(2087, id="a young body's encoder freezes", marks=pytest.mark.long),
        pytest.param(2007, id="bunched stamps with rows missing", marks=pytest.mark.long),
        pytest.param(2048, id="a light joint that might pass for a slide", marks=pytest.mark.long),
        pytest.param(2055, id="a load is learned anew on a better body", marks=pytest.mark.long),
    ],
)
@pytest.mark.timeout(600)
def test_a_hard_life_breaks_no_invariant(seed):
    assert not campaign.judged(seed).breaches


@pytest.mark.slow
def test_the_judge_sees_each_kind_of_breach():
    seen = live(life := Life(36))
    assert not Judge(life, seen).verdict().breaches

    def breaches(**changes):
        return Judge(life, dataclasses.replace(seen, **changes)).verdict().breaches.keys()

    at, last = seen.models[-1]
    heads = [
        dataclasses.replace(h, machine=h.machine.shifted(h.machine.weights)) for h in last.heads
    ]
    ruined = dataclasses.replace(last, heads=tuple(heads))
    assert "kept" in breaches(models=[*seen.models[:-1], (at, ruined)])
    assert "honest" in breaches(std=seen.std / 4)
    assert "alert" in breaches(events=[*seen.events, {"event": "contact", "at": 1.0}])
    life.mishaps.append(dataclasses.replace(life.mishaps[0], kind="wild", size=0))
    life.spoilt[np.flatnonzero(seen.learned)[0]] = len(life.mishaps) - 1
    assert "clean" in breaches()


def test_the_simulator_shares_no_code_with_the_product():
    code = "import sys, lives.life; lives.life.Life(3); assert 'evokm_node' not in sys.modules"
    subprocess.run([sys.executable, "-c", code], cwd=Path(campaign.__file__).parent, check=True)


@pytest.mark.slow
def test_a_seed_replays_with_a_picture(tmp_path):
    command = [sys.executable, campaign.__file__, "2026", "--plot", tmp_path / "life.png"]
    assert "promoted version 1" in subprocess.check_output(command, text=True)
    assert (tmp_path / "life.png").read_bytes().startswith(b"\x89PNG")
