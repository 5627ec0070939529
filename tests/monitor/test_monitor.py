"""The monitor's server, and its metrics and alerts in Prometheus, against live nodes."""

import json
import re
import shutil
import subprocess
import time

import numpy as np
import pytest

from evokm_node.node.status_text import CONDITIONS
from live import free_endpoint, until
from places import ROOT
from watching import DATE, WorkingArm, fetch, monitor

X = [60.0, 10.0, 0.0, 45.0]


@pytest.mark.slow
def test_prometheus_alerts_of_a_change_a_fault_a_dead_node_and_a_dead_monitor(
    need, nodes, spawn, tmp_path
):
    need(shutil.which("prometheus"), "install prometheus")
    rules = ROOT / "configs" / "alerts.yml"
    arm = WorkingArm(tmp_path)
    node = nodes(mappings={"arm": arm.mapping}).start()
    arm.work(client := node.client("arm"), 10)
    watcher, url = monitor(node, spawn)
    target = {"targets": [url.split("/")[2]]}
    settings = {
        "global": {"scrape_interval": "500ms", "evaluation_interval": "500ms"},
        "rule_files": [str(rules)],
        "scrape_configs": [{"job_name": "evokm", "static_configs": [target]}],
    }
    (tmp_path / "prometheus.yml").write_text(json.dumps(settings))
    host = free_endpoint().removeprefix("tcp://")
    flags = [f"--web.listen-address={host}", "--config.file=prometheus.yml"]
    spawn(["prometheus", *flags, "--storage.tsdb.path=."], cwd=tmp_path, stderr=subprocess.DEVNULL)

    def ask(path, key):
        try:
            return json.loads(fetch(f"http://{host}/api/v1/{path}")[1])["data"][key]
        except (OSError, ValueError):  # it is still starting
            return []

    def alerts():
        """Those that fire, or will once their `for` has passed."""
        time.sleep(0.1)
        found = ask("alerts", "alerts")
        return {own["labels"]["alertname"]: own["annotations"]["summary"] for own in found}

    accepted = until(lambda: ask("query?query=evokm_rows_accepted_total", "result"))
    assert accepted[0]["value"][1] == "1000" and "EvokmNeedsService" not in alerts()
    arm.work(client, 3, slip=0.15)
    summary = until(lambda: alerts().get("EvokmNeedsService"))
    assert summary == "arm found a change in shoulder: input_offset."

    def trouble(name):
        """The fault goes on meanwhile."""
        arm.work(client, 0.1, push=lambda x: [np.nan, 0, 0])
        return alerts().get(name, "")

    assert "in waist_torque: not_finite" in until(lambda: trouble("EvokmChannelFaulty"))
    until(lambda: "sensor fault" in trouble("EvokmSensorTrouble"))
    used = set(re.findall(r"evokm_\w+", rules.read_text()))
    assert used <= set(re.findall(r"^# TYPE (\w+)", fetch(url + "metrics")[1], re.M))
    node.kill()
    until(lambda: [*alerts()] == ["EvokmDown"])
    watcher.kill()
    until(lambda: [*alerts()] == ["EvokmMonitorDown"])
    assert {rule["health"] for rule in ask("rules", "groups")[0]["rules"]} == {"ok"}


def test_it_serves_metrics_and_refuses_other_origins(trained, spawn):
    _, url = monitor(trained, spawn)
    assert 'evokm_rows_accepted_total{mapping="reaching"} 500.0' in fetch(url + "metrics")[1]
    foreign = {"Origin": "http://evil.test"}
    for headers in ({}, foreign, foreign | {"Host": "evil.test"}):
        assert fetch(url + "retrain/reaching", "POST", **headers)[0] == 403
    assert fetch(url + "state", Host="evil.test")[0] == 403
    assert fetch(url + "reset/reaching", "POST", Origin=url[:-1])[0] == 404
    assert trained.client().settle()["retunes"] == 1


def test_it_waits_for_a_named_node_that_is_down(nodes, spawn):
    _, url = monitor(nodes(), spawn, "--timeout", 0.1)
    assert "evokm_up 0.0" in fetch(url + "metrics")[1]


def test_the_status_says_when_every_row_is_rejected_and_what_happened_last(trained):
    trained.client().command("pin")
    trained.client().train([X] * 20, [[float("nan"), 0, 0]] * 20)
    assert trained.client().status()["condition"] == "sensor fault"
    trained.client().command("pause")
    told = trained.cli("status").stdout
    assert re.search(f"paused since {DATE}.*20 not finite; pinned.*{DATE} paused", told, re.S)


def test_a_dead_monitor_raises_an_alert(need, tmp_path):
    need(shutil.which("promtool"), "install prometheus")
    summary = {"summary": "The monitor does not answer, so no other alert can fire."}

    def case(series, *firing):
        """The monitors' series, and the labels of the alerts after ten minutes."""
        alerts = [{"exp_labels": labels, "exp_annotations": summary} for labels in firing]
        return {
            "interval": "15s",
            "input_series": [
                {"series": f'evokm_up{{instance="{name}"}}', "values": values}
                for name, values in series.items()
            ],
            "alert_rule_test": [
                {"eval_time": "10m", "alertname": "EvokmMonitorDown", "exp_alerts": alerts}
            ],
        }

    lives, dies = "1x40", "1x30 stale"
    tests = [
        case({"a": lives, "node down": "0x40", "restarted": "1x36 stale 1x3"}),
        case({"a": dies}, {"instance": "a"}),
        case({"a": lives, "b": dies}, {"instance": "b"}),
        case({}, {}),
    ]
    rules = [str(ROOT / "configs" / "alerts.yml")]
    (tmp_path / "t.yml").write_text(json.dumps({"rule_files": rules, "tests": tests}))
    subprocess.run(["promtool", "test", "rules", tmp_path / "t.yml"], check=True)


@pytest.mark.slow
def test_trouble_that_lasts_raises_its_alert_through_brief_changes(need, tmp_path):
    need(shutil.which("promtool"), "install prometheus")

    def case(alert, minutes, fires, *cycle):
        """The states follow each other round and round, each for so many scrapes of 15 s."""
        states = [state for state, scrapes in cycle for _ in range(scrapes)]
        states = (states * 4 * minutes)[: 4 * minutes + 1]
        up = [state not in ("down", "unwatched") for state in states]
        series = {"evokm_up": [None if s == "unwatched" else int(s != "down") for s in states]}
        for words in CONDITIONS:
            name = f'evokm_condition{{mapping="m",condition="{words}"}}'
            series[name] = [
                int(s == words) if on else None for s, on in zip(states, up, strict=True)
            ]
        for reason in ("frozen", "not_finite"):
            name = f'evokm_channel_faulty{{mapping="m",channel="c",reason="{reason}"}}'
            series[name] = [1 if state == reason else None for state in states]
        # It must fire all through the last five minutes, or never.
        firing = f'max(ALERTS{{alertname="Evokm{alert}",alertstate="firing"}}) or vector(0)'
        over = "min_over_time(({})[5m:15s])" if fires else "max_over_time(({})[2h:15s])"
        wanted = {
            "eval_time": f"{minutes}m",
            "exp_samples": [{"labels": "{}", "value": int(fires)}],
        }
        return {
            "name": f"{alert} {cycle}",
            "interval": "15s",
            "input_series": [
                {"series": name, "values": " ".join(map(str, own)).replace("None", "stale")}
                for name, own in series.items()
            ],
            "promql_expr_test": [{"expr": over.format(firing), **wanted}],
        }

    tests = [
        case("NotLearning", 66, True, ("inaccurate", 1)),
        case("NotLearning", 80, True, ("inaccurate", 80), ("contact", 2)),
        case("NotLearning", 80, True, ("inaccurate", 80), ("down", 4)),
        case("NotLearning", 80, True, ("inaccurate", 80), ("adapting", 80)),
        case("NotLearning", 80, False, ("inaccurate", 200), ("healthy", 200)),
        case("NotLearning", 80, False, ("adapting", 2), ("healthy", 10)),
        case("SensorTrouble", 15, True, ("sensor fault", 3), ("healthy", 1)),
        case("SensorTrouble", 15, True, ("sensor fault", 2), ("sensors silent", 2)),
        case("SensorTrouble", 15, False, ("sensor fault", 2), ("healthy", 10)),
        case("ChannelFaulty", 15, True, ("frozen", 3), ("healthy", 1)),
        case("ChannelFaulty", 15, True, ("frozen", 2), ("not_finite", 2)),
        case("ChannelFaulty", 15, False, ("frozen", 2), ("healthy", 10)),
        case("Down", 15, True, ("down", 2), ("healthy", 1)),
        case("Down", 15, False, ("down", 1), ("healthy", 10)),
        case("MonitorDown", 15, True, ("healthy", 1), ("unwatched", 3)),
        case("MonitorDown", 15, False, ("healthy", 10), ("unwatched", 2)),
    ]
    rules = [str(ROOT / "configs" / "alerts.yml")]
    plan = {"rule_files": rules, "evaluation_interval": "15s", "tests": tests}
    (tmp_path / "t.yml").write_text(json.dumps(plan))
    subprocess.run(["promtool", "test", "rules", tmp_path / "t.yml"], check=True)
