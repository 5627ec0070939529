"""The page shows what holds now, and agrees with the status, the metrics and ROS diagnostics."""

import contextlib
import re

import numpy as np
import pytest
from playwright.sync_api import expect

from evokm_node import tune
from evokm_node.cli import main
from evokm_node.node.answers import latest
from evokm_node.node.status_text import condition
from evokm_node.ros.health import diagnosis
from storing import Mapping
from watching import answer, fetch, monitor, photograph

pytestmark = pytest.mark.slow
LONG = "the_shoulder_of_the_left_arm_as_its_absolute_encoder_reads_it"
JOINTS = ["base", LONG, "elbow", "wrist"]


class Cell:
    """A four-joint arm in degrees, whose hand a fixed camera sees in millimetres."""

    def __init__(self, client):
        self._client, self._rng, self._t = client, np.random.default_rng(0), 0.0

    def poses(self, count, slip=0.0, bump=0.0):
        q = self._rng.uniform(-60, 60, (count, 4))
        turn, lifts = np.radians(q[:, 0]), np.radians(q[:, 1:]).cumsum(1)
        reach, height = np.cos(lifts) @ [400, 300, 120], np.sin(lifts) @ [400, 300, 120]
        hand = np.column_stack(
            [reach * np.cos(turn) - 900, reach * np.sin(turn) + bump, height - 500]
        )
        for x, y in zip(q + np.array([0, slip, 0, 0]), hand, strict=True):
            self._t += 5
            self._client.train(x, y + self._rng.normal(0, 0.2, 3), self._t)
        return self._client.settle()


def test_a_calibration_shows_its_chain_its_accuracy_and_the_changes_that_hold(nodes, spawn, look):
    node = nodes({"inputs": JOINTS, "outputs": ["x", "y", "z"]}).start()
    cell, url = Cell(client := node.client()), monitor(node, spawn)[1]
    cell.poses(25)
    accuracy = cell.poses(25)["accuracy"]
    assert [*accuracy.values()] == pytest.approx([0.22] * 3, rel=0.3)
    assert condition(client.status() | {"idle": 3600}) == "healthy"  # poses may be hours apart
    with contextlib.closing(look(url)) as page:
        changed, advice = answer(page, "What changed?"), answer(page, "What should I do?")
        expect(answer(page, "Is it ready?")).to_contain_text(re.compile(r"new poses: x ±0\.[12]"))
        expect(page.locator(".body .textpoint")).to_contain_text(["sensor", "tool"])
        expect(page.locator(".poses .point")).to_have_count(3 * 50)
        assert np.abs(page.locator(".poses").evaluate("own => own.data.map(d => d.y)")).max() < 1

        def slipped(degrees):
            cell.poses(12, slip=degrees)
            if not degrees:
                expect(changed).to_contain_text("Nothing differs")
                expect(advice).to_have_text("What should I do?Nothing.")
                expect(page.locator(".findings li")).to_have_count(0)
                return
            sizes = "|".join(f"{size:.3g}" for size in degrees * np.linspace(0.97, 1.03, 99))
            expect(changed).to_contain_text(
                re.compile(rf"slipped, and reads ({sizes}) ± \S+ too high")
            )
            expect(changed.locator("p")).to_have_count(1)
            expect(advice).to_contain_text(f"Check the zero of {LONG}")
            expect(page.locator(".findings li")).to_have_text(f"2 {LONG}: slip")

        for degrees in (6, 12, 0, 6):
            slipped(degrees)
        page.set_viewport_size({"width": 1024, "height": 800})
        drawn = page.locator(".body .scatterlayer .trace").first
        expect(drawn).to_be_visible()
        assert max(drawn.bounding_box()[key] for key in ("width", "height")) > 120
        page.set_viewport_size({"width": 1280, "height": 900})

        status = cell.poses(12, slip=6, bump=30)
        expect(changed).to_contain_text(re.compile(r"the sensor moved by (29\.\d|30)"))
        expect(page.locator(".findings li").first).to_contain_text("sensor the sensor moved")
        photograph(page, "calibration")
        told, metrics = node.cli("status").stdout, fetch(url + "metrics")[1]
        figures = diagnosis(status, [], latest(client.command("history")["events"]))[2]
        for line in changed.locator("p").all_inner_texts():
            sentence = line.rpartition(". ")[0]
            assert sentence in told and sentence in figures["What changed?"]
    moved = re.search(r'evokm_change_size{cause="sensor_moved".*} (.+)', metrics)[1]
    assert [float(moved), figures["change: sensor_moved"]] == pytest.approx([30, 30], abs=0.5)
    assert 'evokm_accuracy{mapping="reaching",output="x"} 0.' in metrics


def test_a_revised_report_and_drives_that_were_off_are_shown_as_such(nodes, spawn, look, robot):
    node = nodes()
    mapping = Mapping(node.state / "reaching", inputs=4, outputs=3)
    slip = {"event": "drift", "reason": "sudden change", "cause": "input_offset", "channel": "x1"}
    revised = {"event": "revised", "revises": "drift", "now": "contact"}
    for event in (slip | {"size": 2.0}, revised):
        mapping.service.history.note(event | {"onset": 9, "row": 0})
    mapping.service.close()
    mapping.store.close()
    client = node.start().client()
    for enabled in (True, True, False, True):
        x, y = robot.move(300)
        client.train(x, y, enabled=enabled)
        client.settle()
    with contextlib.closing(look(monitor(node, spawn)[1])) as page:
        expect(page.locator(".events s")).to_contain_text("x1 has slipped, and reads 2 too low")
        expect(page.locator(".events")).to_contain_text("(revised later)")
        expect(answer(page, "What changed?")).to_contain_text("Nothing differs")
        expect(answer(page, "Is it ready?")).to_contain_text("The drives last went off.")
        page.get_by_label("axis").select_option("row")
        expect(page.locator(".errors .legend")).to_contain_text("drives off")
        expect(page.locator(".errors .legend")).not_to_contain_text("drift")


def test_a_control_character_in_a_name_stays_text_on_a_terminal(tmp_path, capsys, robot):
    x, y = (own[::20] for own in robot.move(1500))
    tune(x, y, inputs=["a\x1b[2J", "b", "c", "d\x07"]).model.save(tmp_path / "m")
    assert not main(["body", str(tmp_path / "m")])
    printed = capsys.readouterr().out
    assert "a\\x1b[2J" in printed and printed.replace("\n", "").isprintable()
