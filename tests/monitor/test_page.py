"""The monitor's page in Chromium. The tests share a node, a monitor and a page."""

import contextlib
import json
import os
import re
import signal
import subprocess
import sys
from types import SimpleNamespace

import numpy as np
import pytest
from playwright.sync_api import expect

from evokm_node.learning.events import Rule
from evokm_node.node.status_text import describe
from evokm_node.node.storage import history
from evokm_node.simulation.robot import DAMAGES, Robot
from live import Node, feed, until
from storing import QUICK, Mapping
from watching import DATE, WorkingArm, answer, fetch, monitor, photograph

pytestmark = pytest.mark.slow
NASTY = "<img src=x onerror=alert(1)>"
ARM = "left_arm_joint_torques_with_the_compensation_for_the_tool"
NIGHT = {"inputs": 4, "outputs": ["yaw", NASTY, "vergence"], "tuning": QUICK}


def write_night(folder):
    """A stored history, with events as earlier releases wrote them too."""
    service = (mapping := Mapping(folder, **NIGHT)).service
    where = {"outputs": {NASTY: 1e11}, "onset": 9, "onset_t": None, "retired": 0, "context": 1}
    worn = {"reason": "slow change", "cause": "friction", "channel": "yaw", "size_std": 0.01}
    tie = {"rule": Rule.BETTER.value, "candidate_error": 0.0, "serving_error": 0.0, "new": []}
    events = [
        {"event": "drift", "reason": "sudden change", **where},
        {"event": "job_started", "job": "correction", "reason": "drift", "rows": 60},
        {"event": "job_cancelled", "job": "search", "reason": "drift"},
        {"event": "promoted", "job": "correction", "reason": "drift", "version": 2, **tie},
        {"event": "drift", **worn, **where, "size": 0.25, "trend": 0.25},
        {"event": "drift", **worn, **where, "size": 0.5, "trend": 0.5},
        *[{"event": "fault", "reason": "frozen", "channels": ["yaw"], "rows": 9}] * 2,
    ]
    for hour, event in enumerate(events):
        service.history.note(event | {"t": 1.7e9 + 3600 * hour, "row": hour})
        service.history.add_point([hour + 1, 1.7e9 + 3600 * hour, 10.0 ** (11 - 2 * hour)])
    service.close()
    mapping.store.close()


@pytest.fixture(scope="module")
def cell(look, tmp_path_factory):
    folder = tmp_path_factory.mktemp("cell")
    arm, robot = WorkingArm(folder), Robot(0)
    mappings = {
        ARM: arm.mapping,
        "reaching": {"inputs": 4, "outputs": 3, "tuning": QUICK},
        "night": NIGHT,
        "copy": {"inputs": 4, "outputs": 3, "follow": "/robot/reaching/model:o"},
        "grasp": {"inputs": 4, "outputs": ["grip"], "tuning": QUICK | {"task": "classification"}},
    }
    with contextlib.ExitStack() as stack:

        def spawn(command, **options):
            process = stack.enter_context(
                subprocess.Popen([*map(str, command)], text=True, **options)
            )
            stack.callback(process.kill)
            return process

        node = stack.enter_context(Node(folder, mappings=mappings))
        write_night(node.state / "night")
        feed(node.start().client(), *robot.move(500))
        x = robot.move(400)[0]
        grips = [[NASTY if q > np.median(x[:300, 0]) else "open"] for q in x[:, 0]]
        feed(node.client("grasp"), x, grips, batch=300)
        arm.work(node.client(ARM), 10)
        process, url = monitor(node, spawn)
        page = stack.enter_context(contextlib.closing(look(url)))
        yield SimpleNamespace(node=node, monitor=process, url=url, page=page, arm=arm, robot=robot)
    assert "Traceback" not in node.log.read_text()


def section(cell, name):
    """Unfolds this one alone, since each that is open keeps the browser busy."""
    expect(own := cell.page.locator(f"#mapping-{name}")).to_be_attached()
    own.evaluate("own => document.querySelectorAll('details').forEach(d => d.open = d === own)")
    return own


def ticks(chart):
    expect(labels := chart.locator(".ytick")).not_to_have_count(0)
    return labels.all_text_contents()


def confirm(page, question):
    expect(page.locator("dialog")).to_contain_text(question)
    page.get_by_role("button", name="Confirm").click()


@contextlib.contextmanager
def suspended(*pids):
    for pid in pids:
        os.kill(pid, signal.SIGSTOP)
    try:
        yield
    finally:
        for pid in pids:
            with contextlib.suppress(ProcessLookupError):
                os.kill(pid, signal.SIGCONT)


def test_the_page_the_status_and_the_metrics_give_one_diagnosis(cell):
    part, client, arm = section(cell, ARM), cell.node.client(ARM), cell.arm
    expect(answer(part, "What changed?")).to_contain_text("Nothing differs")
    arm.work(client, 1, push=lambda x: arm.pushed(x, [0, 0, -20]))
    arm.work(client, 1)
    assert [client.status()[key] for key in ("contacts", "condition")] == [1, "healthy"]
    arm.work(client, 3)
    arm.work(client, 10, slip=0.15)
    arm.arm.carry(0.8)
    arm.work(client, 6, slip=0.15)
    client.command("rename", name=NASTY)
    expect(answer(part, "What is it holding?")).to_contain_text(f"context {NASTY}.")

    def figure(question, pattern):
        expect(card := answer(part, question)).to_contain_text(re.compile(pattern))
        return float(re.search(pattern, card.inner_text())[1])

    slip = figure("What changed?", r"shoulder has slipped, and reads (\S+) ± \S+ too high")
    force = figure("What changed?", r"Last contact: a force of (\S+) ± ")
    doubt = figure("What changed?", r"± (\S+) N, which showed most in \w+_torque")
    assert abs(force - 20) < 3 * doubt < 20
    mass = figure("What is it holding?", r"^What is it holding\?\s*(\S+) ± \S+ kg more")
    contact = client.command("history", event="contact_ended")["events"][-1]
    truth = [0.15, np.linalg.norm(contact["force"]), 0.8]
    assert [abs(slip), force, mass] == pytest.approx(truth, rel=0.1)
    expect(answer(part, "What should I do?")).to_contain_text("Check the zero of shoulder")
    expect(answer(part, "Is it ready?")).to_contain_text(re.compile(r"It knows \d+ % of"))
    expect(part.locator(".findings li")).to_have_text(["2 shoulder: slip", re.compile("3 payload")])
    expect(part.locator(".events")).to_contain_text(f"it is in context {NASTY}")
    expect(part.locator(".errors .annotation").last).to_have_text(f"context {NASTY}")
    photograph(cell.page, "diagnosis")

    told = cell.node.cli("status").stdout
    for question in ("What is it holding?", "What changed?"):
        for line in answer(part, question).locator("p").all_inner_texts():
            assert re.sub(f" {DATE}$", "", line) in told
    metrics = fetch(cell.url + "metrics")[1]

    def metric(name, labels=""):
        return float(re.search(rf'^evokm_{name}{{{labels}mapping="{ARM}"}} (.+)', metrics, re.M)[1])

    assert [
        metric("change_size", 'cause="input_offset",channel="shoulder",'),
        metric("contact_force_newtons"),
        metric("payload_kilograms"),
    ] == pytest.approx([-slip, force, mass], rel=0.05)
    assert metric("coverage") == pytest.approx(client.status()["coverage"], abs=0.1)


def test_the_serving_context_is_plain_at_the_top_by_name(cell):
    part, client = section(cell, "reaching"), cell.node.client()
    feed(client, *cell.robot.move(200))
    client.command("rename", name="empty")
    for number in range(8):
        client.command("context", name=f"part {number}")
    expect(answer(part, "What is it holding?")).to_contain_text("context part 7.")
    expect(cell.page.locator("#overview")).to_contain_text("context part 7")
    expect(part.locator(".contexts tr").nth(1)).to_contain_text(re.compile("part 7.*serving"))
    expect(part.locator(".errors .annotation").last).to_have_text("context part 7")
    assert not re.search(r"context \d", part.inner_text())
    expect(part.locator(".versions tr")).to_have_count(2)  # a rollback cannot reach the others
    client.command("context", name="empty")


def test_retrain_shows_the_outcome_of_its_own_search(cell):
    part, client = section(cell, "reaching"), cell.node.client()
    workers = lambda: cell.node.port("cmd:i").request({"op": "status"})["workers"]  # noqa: E731

    def press():
        part.get_by_role("button", name="Retrain").click()
        confirm(cell.page, "a better model of reaching")
        expect(part.get_by_role("status")).to_contain_text("was asked for")

    with suspended(*workers()):
        while not client.status()["search"]:
            client.train(*cell.robot.move(100))
        press()
    client.settle()
    events = client.command("history")["events"]
    *_, automatic, own = (e for e in events if e["event"] in ("promoted", "refused"))
    assert automatic["reason"] != own["reason"] == "request"
    names = {client.status()["context"]: client.status()["context_name"]}
    expect(part.get_by_role("status")).to_contain_text(f"The search ended: {describe(own, names)}")

    with suspended(*workers()):
        press()
        until(lambda: client.status()["search"])
        client.command("cancel")
    client.retrain(wait=True)
    expect(part.get_by_role("status")).to_contain_text("no verdict: the search was cancelled")
    expect(part.locator(".search .point").first).to_be_attached()


def test_a_rollback_is_one_confirmed_step_and_never_happens_late(cell):
    part, client, page = section(cell, "reaching"), cell.node.client(), cell.page
    for _ in range(2):
        client.upload(client.download())
    now = client.settle()["version"]
    newest = part.locator(".versions tr").nth(1)
    expect(newest).to_contain_text(re.compile(f"^{now}.*serving"))
    part.get_by_role("button", name=f"Roll back to version {now - 1}").dblclick()
    assert client.status()["version"] == now
    confirm(page, f"Serve version {now - 1} of reaching again, in place of version {now}?")
    expect(part.get_by_role("status")).to_contain_text(f"came back as version {now + 1}")
    expect(newest).to_contain_text(f"rollback to {now - 1}")
    part.locator(f".versions button[value='{now}']").click()
    confirm(page, f"Serve version {now}")
    expect(newest).to_contain_text(re.compile(f"rollback to {now}.*serving"))

    with suspended(cell.node.process.pid):
        assert fetch(cell.url + "rollback/reaching", "POST", Origin=cell.url[:-1])[0] == 409
    assert client.settle()["version"] == now + 2


def test_a_fault_and_a_pause_show_with_what_to_do(cell):
    part, client = section(cell, "reaching"), cell.node.client()

    def shows(condition, advice):
        expect(part.locator(".state")).to_have_text(condition)
        expect(answer(part, "What should I do?")).to_contain_text(advice)
        line = f'evokm_condition{{condition="{condition}",mapping="reaching"}} 1.0'
        assert line in fetch(cell.url + "metrics")[1]

    x, y = cell.robot.move(300)
    client.train(x, y * [1, 0, 1] + [0, 9999, 0])
    shows("sensor fault", "Check the sensor of y2.")
    expect(cell.page.locator("#overview")).to_contain_text("300 out of range")
    client.command("pause")
    shows("paused", "resume")
    client.command("resume")

    (chart := part.locator(".outputs")).scroll_into_view_if_needed()
    box, mouse = chart.bounding_box(), cell.page.mouse
    mouse.move(box["x"] + 200, box["y"] + 60)
    mouse.down()
    mouse.move(box["x"] + 300, box["y"] + 120, steps=5)  # which must not freeze it, as a zoom would
    mouse.up()
    newest = feed(client, *cell.robot.move(200))["accepted"] - 1
    until(lambda: chart.evaluate("own => own.layout.xaxis.range[1]") >= newest)
    expect(part.locator(".residuals .point")).not_to_have_count(0)


def test_the_same_fault_twice_has_both_its_times(cell):
    part = section(cell, "night")
    expect(part.locator(".events tr", has_text="frozen")).to_have_text(
        "2023-11-15 04:13:20 to 2023-11-15 05:13:20sensor fault: frozen readings in yaw (2 times)"
    )
    strokes = part.locator(".errors").evaluate("own => own.data.find(d => d.name == 'fault').x")
    assert len({*strokes} - {None}) == 2


def test_a_stored_history_has_true_sentences_short_numbers_and_its_wear(cell):
    part = section(cell, "night")
    expect(events := part.locator(".events")).to_contain_text(f"drift: {NASTY} changed, in a")
    for sentence in (
        "correction started on 60 rows, since the robot had changed",
        "the search was cancelled, since the robot had changed",
        "error 0 against 0, since it did as well as",
        "the friction in yaw changed by +0.5 ± 0.01 (growing by 0.5 an hour)",
    ):
        assert sentence in events.inner_text()
    labels = ticks(part.locator(".errors"))
    assert max(map(float, labels)) > 1e9 and max(map(len, labels)) < 7
    assert part.locator(".wear").evaluate("own => own.data[0].y") == [0, 0.25, 0.75]
    assert not cell.page.locator("img").count()
    photograph(cell.page, "night")


def test_each_kind_of_mapping_gets_what_fits_it(cell):
    assert sorted(ticks(section(cell, "grasp").locator(".outputs"))) == [NASTY, "open"]
    expect((copy := section(cell, "copy")).locator(".events")).to_contain_text("promoted")
    expect(copy.get_by_role("button")).to_have_count(0)
    assert cell.node.client("grasp").status()["ports"]["predict:io"]["received"] == 0


def test_a_link_leads_to_its_mapping_after_a_reload_and_all_fits_a_phone(cell):
    page = cell.page
    page.set_viewport_size({"width": 360, "height": 700})
    page.get_by_role("link", name="grasp").click()
    page.reload()
    expect(page.locator("#mapping-grasp .events")).to_be_visible()
    expect(page.locator("#mapping-grasp summary")).to_be_in_viewport()
    assert page.evaluate("document.documentElement.scrollWidth") <= 360
    assert page.locator("#overview").evaluate("own => own.offsetWidth < own.parentNode.offsetWidth")
    section(cell, ARM)
    photograph(page, "phone")
    page.set_viewport_size({"width": 1280, "height": 900})


def test_a_suspended_monitor_raises_a_banner(cell):
    part = section(cell, "reaching")
    with suspended(cell.monitor.pid):
        expect(cell.page.get_by_role("alert")).to_contain_text("The monitor does not answer")
        expect(part.locator(".state")).to_have_text("unknown")
        assert {*part.locator("dd").all_text_contents()} == {"–"}
    expect(cell.page.get_by_role("alert")).to_be_hidden()


def test_a_node_that_is_down_is_explained_and_restarts_silent_without_its_sensors(cell):
    page, node = cell.page, cell.node
    part = section(cell, "reaching")
    feed(node.client(), *cell.robot.move(100))
    node.kill()
    expect(part.locator(".state")).to_have_text("down")
    page.mouse.wheel(0, 2000)
    expect(alert := page.get_by_role("alert")).to_be_in_viewport()
    assert re.match(f"/robot is down: .* since {DATE}.", alert.inner_text())
    expect(page.locator(".actions button:enabled")).to_have_count(0)

    page.reload()
    expect(page.locator("#empty")).to_be_visible()
    expect(page.locator("main .card:visible")).to_have_count(0)
    photograph(page, "down")

    del node.config["mappings"]["night"]
    assert node.start().client().status()["condition"] == "sensors silent"
    expect(page.locator("h2")).to_have_text([*node.config["mappings"]])
    expect(part.locator(".state")).to_have_text("sensors silent")
    expect(page.locator("#empty")).to_be_hidden()
    part = section(cell, "reaching")
    ready = answer(part, "Is it ready?")
    expect(ready).to_contain_text(re.compile(f"Ready: its model is good.* {DATE}"))
    expect(ready).to_contain_text(re.compile(r"The node started, \d+ s after the last row"))
    expect(part.locator(".errors .legend")).to_contain_text("node down")
    assert len(node.client().command("history", event="ready")["events"]) == 1


def test_the_demo_ends_recovered_and_its_robot_moves_on(look, spawn):
    brief = "from evokm_node.cli import main; from evokm_node.cli.demos import demo; "
    brief += "demo.SECONDS = 20; main()"
    command = [sys.executable, "-c", brief, "demo", "--monitor", "--damage", "tool"]
    demo = spawn(command, stdout=subprocess.PIPE, env=os.environ | {"BROWSER": "true"})
    try:
        url = demo.stdout.readline().split()[-1]
        assert any("Ctrl-C" in line for line in demo.stdout)
        status = lambda: json.loads(fetch(url + "state")[1])["mappings"]["reaching"]  # noqa: E731
        rows = status()["accepted"]
        with contextlib.closing(look(url)) as page:
            expect(page.locator("summary .state")).to_have_text("healthy")
            # The bump is 6° for a second, which would be 2° over the recent rows.
            yaw = re.search(r"neck_yaw ±(\S+),", answer(page, "Is it ready?").inner_text())
            assert float(yaw[1]) < 1.5
        until(lambda: status()["accepted"] > rows + 90)
    finally:
        demo.terminate()
        demo.wait()


@pytest.mark.long
def test_a_long_history_is_thinned_and_keeps_its_start_and_its_drift(look, nodes, robot, spawn):
    node = nodes({"tuning": {"max_centres": 60, "evaluations": 0}}).start()
    feed(client := node.client(), *robot.move(3000))
    robot.damage = DAMAGES["tool"]
    feed(client, *robot.move(3000))
    early = client.command("errors")
    feed(client, *robot.move(110_000), batch=5000)
    node.kill()
    errors = node.start().client().command("errors")
    assert len(errors["row"]) <= history.POINTS and np.diff(errors["row"]).min() > 0
    assert errors["row"][0] == early["row"][0] and errors["row"][-1] > 115_800
    assert max(early["nmse"]) in errors["nmse"]
    page = look(monitor(node, spawn)[1])
    expect(page.locator(".errors .legend")).to_contain_text("drift")
    page.get_by_label("axis").select_option("row")
    expect(page.locator(".errors .xtick").last).to_contain_text(re.compile(r"1\d0,?000"))
