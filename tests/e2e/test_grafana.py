"""The chart's Grafana dashboard: its queries, on a real Prometheus that scrapes a real Pilotage."""

import json
import re

import httpx
import pytest

from pilotage.testing import node, pod
from tests.support.chart import render
from tests.support.objects import GATED
from tests.support.processes import wait_for
from tests.support.prometheus import start_prometheus
from tests.support.teams import team

RULES = """
from pilotage.framework import Reject, filter_plugin

@filter_plugin
def never(pod, node):
    return Reject("never")

@filter_plugin
def broken(pod, node):
    raise ValueError("on purpose")
"""
VARIABLES = {"$job": "pilotage", "$resource": "nvidia.com/gpu", "$__rate_interval": "1m"}


@pytest.fixture
def dashboard():
    objects = render({"grafanaDashboard": {"enabled": True}})
    (found,) = (
        each for each in objects if "grafana_dashboard" in each["metadata"].get("labels", {})
    )
    return json.loads(found["data"]["pilotage.json"])


def test_every_query_has_an_answer(plane, stack, dashboard, tmp_path):
    (tmp_path / "rules.py").write_text(RULES)
    plane.create(node("a", gpu=1), *(pod(f"p-{i}", gpu=1, **GATED) for i in range(2)))
    enabled = ["FairShare", {"name": "Never", "audit": True}, {"name": "Broken", "onError": "skip"}]
    args = {"FairShare": {"queues": [team("default", 1)]}}
    server = stack("decide", enabled, args, load=[str(tmp_path / "rules.py")])
    plane.wait_bound(1)
    process, url = start_prometheus(tmp_path, "pilotage", server.port)

    def answered(query):
        query = re.sub(r"\$\w+", lambda name: VARIABLES[name[0]], query)
        reply = httpx.get(f"{url}/api/v1/query", params={"query": query}, trust_env=False).json()
        assert reply["status"] == "success", (query, reply)
        return reply["data"]["result"]

    queries = [each["expr"] for panel in dashboard["panels"] for each in panel.get("targets", ())]
    for variable in dashboard["templating"]["list"][1:]:
        series, label = re.fullmatch(r"label_values\((.*), (\w+)\)", variable["query"]).groups()
        queries.append(f"{series} and on ({label}) {series.partition('{')[0]}{{{label}!=''}}")
    try:
        for query in queries:
            wait_for(lambda query=query: answered(query), query)
    finally:
        process.stop()
    assert len(queries) > 20
