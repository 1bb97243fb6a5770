"""The chart's alert rules, judged by promtool."""

import json
import re

import yaml

from tests.support import binaries
from tests.support.chart import MANIFESTS, one, render, run_tool

ALERTS = MANIFESTS / "chart/files/alerts.yaml"
RULES = yaml.safe_load(ALERTS.read_text())
# Three hours of samples, one a minute, in promtool's notation: start+step x count.
HEALTHY = {
    "pilotage_ready": "1+0x180",
    "pilotage_cache_staleness_seconds": "20+0x180",
    'pilotage_decisions_total{verb="bind",outcome="bound"}': "0+100x180",
    'pilotage_decisions_total{verb="bind",outcome="error"}': "0+1x180",
    'pilotage_decision_seconds_bucket{verb="filter",le="0.25"}': "0+100x180",
    'pilotage_decision_seconds_bucket{verb="filter",le="1.0"}': "0+100x180",
    'pilotage_decision_seconds_bucket{verb="filter",le="+Inf"}': "0+100x180",
    'pilotage_plugin_failures_total{plugin="Mine"}': "3+0x180",
    'pilotage_watch_failures_total{kind="PodGroup"}': "3+0x180",
    'pilotage_unreadable_objects{kind="Pod"}': "0+0x180",
    'pilotage_queue_units{state="waiting"}': "40+0x180",
    "pilotage_queue_wait_seconds_count": "0+1x180",
}
TROUBLES = {
    "PilotageDown": {"pilotage_ready": "0+0x180"},
    "PilotageCacheStale": {"pilotage_cache_staleness_seconds": "0+60x180"},
    "PilotageWatchFailing": {'pilotage_watch_failures_total{kind="PodGroup"}': "0+6x180"},
    "PilotageErrors": {'pilotage_decisions_total{verb="bind",outcome="error"}': "0+20x180"},
    "PilotageSlow": {'pilotage_decision_seconds_bucket{verb="filter",le="0.25"}': "0+90x180"},
    "PilotagePluginFailing": {'pilotage_plugin_failures_total{plugin="Mine"}': "0+1x180"},
    "PilotageUnreadableObjects": {'pilotage_unreadable_objects{kind="Pod"}': "1+0x180"},
    "PilotageQueueNotMoving": {"pilotage_queue_wait_seconds_count": "7+0x180"},
}


def case(samples, *firing):
    expected = [{"labels": f'{{alertname="{name}"}}', "value": 1} for name in firing]
    query = 'count by (alertname) (ALERTS{alertstate="firing"})'
    return {
        "interval": "1m",
        "input_series": [{"series": name, "values": each} for name, each in samples.items()],
        "promql_expr_test": [{"expr": query, "eval_time": "170m", "exp_samples": expected}],
    }


def test_each_alert_fires_for_its_own_trouble_and_none_when_all_is_well(tmp_path):
    assert TROUBLES.keys() == {each["alert"] for each in RULES["groups"][0]["rules"]}
    cases = [case(HEALTHY), *(case(HEALTHY | each, name) for name, each in TROUBLES.items())]
    (path := tmp_path / "cases.json").write_text(
        json.dumps({"rule_files": [str(ALERTS)], "tests": cases})
    )
    assert "SUCCESS" in run_tool(binaries.promtool(), "check", "rules", ALERTS)
    assert "SUCCESS" in run_tool(binaries.promtool(), "test", "rules", path)


def test_the_alerts_read_only_metrics_that_exist(serve):
    exposed = serve("--demo").http.get("/metrics").text
    for name in re.findall(r"pilotage_\w+", ALERTS.read_text()):
        assert f"# TYPE {re.sub('_(bucket|count)$', '', name)} " in exposed


def test_the_chart_hands_the_rules_and_the_service_to_the_operator():
    labelled = {"enabled": True, "labels": {"release": "prometheus"}}
    objects = render({"alerts": labelled, "serviceMonitor": labelled})
    monitor, service = one(objects, "ServiceMonitor"), one(objects, "Service")
    assert one(objects, "PrometheusRule")["spec"] == RULES
    assert monitor["metadata"]["labels"]["release"] == "prometheus"
    assert monitor["spec"]["selector"]["matchLabels"] == service["metadata"]["labels"]
