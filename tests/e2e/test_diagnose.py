"""`diagnose` and the dashboard's report, on a real API server."""

import json

from pilotage.testing import node, pod
from tests.support.processes import wait_for
from tests.support.serving import pilotage


def test_the_command_and_the_page_find_the_same_on_a_live_cluster(plane, serve, tmp_path):
    halves = [pod(f"half-{name}", cpu=5, node=name) for name in "ab"]
    plane.create(node("a"), node("b"), *halves, pod("wide", cpu=4))
    result = pilotage("diagnose", "--kubeconfig", plane.kubeconfig, "-o", "json", folder=tmp_path)
    assert result.returncode == 0, result.stderr
    findings = json.loads(result.stdout)["findings"]
    assert [each["check"] for each in findings] == ["pending", "fragmentation"]

    server = serve("--kubeconfig", plane.kubeconfig)

    def shown():
        reply = server.http.get("/dashboard/feeds/report")
        return reply.json()["findings"] if reply.status_code == 200 else None

    assert wait_for(shown, "the first report") == findings
    plane.delete(halves[0])
    wait_for(lambda: shown() == [], "the findings to go")
