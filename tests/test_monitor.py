import http.client
import os
import shutil
import subprocess

import pytest
from playwright.sync_api import expect, sync_playwright

from evokm_node.simulation.robot import DAMAGES
from live import EVOKM, feed, until

NASTY = "<img src=x onerror=alert(1)>"


def monitor(node, spawn):
    command = [*EVOKM, "monitor", "--port", 0, "--name-server", node.name_server]
    return spawn(command, stdout=subprocess.PIPE).stdout.readline().strip()


@pytest.mark.slow
def test_the_page_follows_a_drift_and_its_buttons_work(need, nodes, robot, spawn, tmp_path):
    need(browser := shutil.which("chromium") or shutil.which("chromium-browser"), "no chromium")
    node = nodes({"outputs": ["yaw", NASTY, "vergence"]}).start()
    client, url = node.client(), monitor(node, spawn)
    expect.set_options(timeout=60_000)
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=browser).new_page()
        problems, addresses = [], []
        page.on("pageerror", lambda error: problems.append(error))
        page.on("dialog", lambda dialog: problems.append(dialog))
        page.on("request", lambda request: addresses.append(request.url))
        page.goto(url)
        expect(page.locator(".state")).to_have_text("waiting for rows")
        feed(client, *robot.move(2000), batch=1000)
        robot.damage = DAMAGES["tool"]
        feed(client, *robot.move(600), batch=200)
        expect(page.locator(".events")).to_contain_text(f"{NASTY} ")
        expect(page.locator(".errors .legend")).to_contain_text("drift")
        expect(page.locator(".outputs .scatterlayer .trace")).to_have_count(2)
        assert page.locator("img").count() == 0

        retunes = client.status()["retunes"]
        page.get_by_role("button", name="Retrain").click()
        until(lambda: client.status()["retunes"] == retunes + 1)
        expect(page.locator(".search .scatterlayer .point").first).to_be_attached()
        version = client.settle()["version"]
        page.get_by_role("button", name="Roll back").click()
        expect(page.locator(".versions")).to_contain_text(f"{version + 1}rollback to {version - 1}")
        page.screenshot(
            path=os.environ.get("EVOKM_SCREENSHOT", tmp_path / "page.png"), full_page=True
        )
        node.kill()
        expect(page.get_by_role("alert")).to_contain_text("does not answer")
    assert not problems and all(address.startswith(url) for address in addresses)


def test_it_serves_metrics_and_refuses_other_origins(trained, spawn):
    host = monitor(trained, spawn).split("/")[2]

    def fetch(method, path, **headers):
        link = http.client.HTTPConnection(host, timeout=30)
        link.request(method, path, headers=headers)
        with link.getresponse() as answer:
            return answer.status, answer.read().decode()

    until(
        lambda: 'evokm_rows_accepted_total{mapping="reaching"} 500.0' in fetch("GET", "/metrics")[1]
    )
    for headers in (
        {},
        {"Origin": "http://evil.test"},
        {"Origin": "http://evil.test", "Host": "evil.test"},
    ):
        assert fetch("POST", "/retrain/reaching", **headers)[0] == 403
    assert fetch("GET", "/state", Host="evil.test")[0] == 403
    assert fetch("POST", "/reset/reaching", Origin=f"http://{host}")[0] == 404
    assert trained.client().settle()["retunes"] == 1
