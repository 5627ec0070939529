"""Random lives (docs/methods/campaign.md), on seeds that are free to be debugged on."""

import subprocess
import sys
from collections import Counter
from pathlib import Path

import pytest

import campaign
from lives.life import KINDS, Life, kind_of
from lives.mishaps import CHANGES, COMMANDS, CONTACTS, SPOILERS
from seeds import long, slow

# What the learner is known to get wrong. Everything else must hold in these lives.
KNOWN = {
    2: dict.fromkeys(["detection", "healing"], "a slip just as an obstacle goes"),
    16: dict.fromkeys(
        ["detection", "recovery", "accuracy"],
        "poses of a mapping that is no chain count as a stream",
    ),
}


@pytest.mark.parametrize("seed", [slow(5), slow(7), *map(long, (1, 2, 10, 14, 16, 19))])
def test_a_life_breaks_no_invariant(seed, known_to_fail):
    verdict, known = campaign.judged(seed), KNOWN.get(seed, {})
    assert verdict.breaches.keys() == known.keys(), campaign.account(verdict)
    if seed in (1, 5, 7):  # so that CI's lives call for a drift, and for its diagnosis
        assert verdict.changes and not verdict.misdiagnosed and "recovery" in verdict.tested
    known_to_fail(", ".join({*known.values()}), bool(known))
    assert not verdict.breaches


@pytest.mark.slow
def test_the_lives_have_every_mishap_and_only_the_healthy_have_none():
    lives, kinds = [Life(seed) for seed in range(60)], Counter()
    for life in lives:
        kinds.update(own := Counter(mishap.kind for mishap in life.mishaps))
        assert bool(own.keys() & {*CHANGES, *CONTACTS}) == (life.kind != "healthy")
        assert own["kill"] == 2 and (life.kind != "healthy" or len(own) == 1)
        assert all(m.end < life.path.seconds - 30 for m in life.mishaps if m.kind != "kill")
    assert kinds.keys() == {*CHANGES, *SPOILERS, *COMMANDS, "kill"}
    assert {*map(kind_of, range(60))} == KINDS.keys() - {"shift"}
    assert max(life.t[-1] for life in lives) > 3600
    assert {5, 200} <= {life.sensors.rate for life in lives}


def test_the_simulator_shares_no_code_with_the_product():
    code = "import sys, lives.life; lives.life.Life(3); assert 'evokm_node' not in sys.modules"
    subprocess.run([sys.executable, "-c", code], cwd=Path(campaign.__file__).parent, check=True)


@pytest.mark.slow
def test_a_seed_replays_with_a_picture(tmp_path):
    command = [sys.executable, campaign.__file__, "17", "--plot", tmp_path / "life.png"]
    assert "promoted version 1" in subprocess.check_output(command, text=True)
    assert (tmp_path / "life.png").read_bytes().startswith(b"\x89PNG")
