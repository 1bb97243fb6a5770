"""Teams that share a cluster, behind the real kube-scheduler."""

from collections import Counter

import pytest

from pilotage.testing import node
from tests.support.objects import GATED, gang, manifest
from tests.support.processes import wait_for
from tests.support.teams import GPU, elastic_quota, pods_of, team


@pytest.fixture
def teams(plane, stack, mode):
    plane.create(*(manifest("v1", "Namespace", name) for name in "ab"))
    return lambda *queues: stack(mode, ["FairShare"], {"FairShare": {"queues": list(queues)}})


def wait_held(plane, server, waiting, **expected):
    def at_rest():
        held = Counter(name.partition("-")[0] for name in plane.bound())
        return held == expected and server.metric("queue_units", state="waiting") == waiting

    wait_for(at_rest, lambda: f"{expected}: {plane.bound()} {plane.messages()}")


def reclaimed(plane, namespace):
    events = plane.call("GET", f"/api/v1/namespaces/{namespace}/events")["items"]
    return {e["involvedObject"]["uid"]: e["message"] for e in events if e["reason"] == "Reclaimed"}


@pytest.mark.parametrize("gates", [{}, GATED], ids=["ungated", "gated"])
def test_idle_room_is_lent_and_a_gang_takes_its_guarantee_back(plane, teams, gates):
    plane.create(*(node(name, gpu=2) for name in "xyz"))
    server = teams(team("a", 2), team("b", 4))
    borrowers = {each["metadata"]["uid"] for each in plane.create(*pods_of("a", 6, **gates))}
    wait_held(plane, server, 0, a=6)
    plane.create(*gang("b", 2, namespace="b", gpu=2, **gates))
    wait_held(plane, server, 0, a=2, b=2)
    plane.create(*pods_of("a", 4, start=6, **gates))
    wait_held(plane, server, 4, a=2, b=2)
    assert server.metric("actions_total", action="evict") == 4
    assert server.metric("queue_held", queue="b", resource=GPU) == 4
    wait_for(lambda: len(borrowers & reclaimed(plane, "a").keys()) == 4)
    told = [text for uid, text in reclaimed(plane, "a").items() if uid in borrowers]
    assert all("for b/b, as queue b takes back its guarantee" in each for each in told)


def test_the_surplus_goes_three_to_one_and_a_limit_holds(plane, teams):
    server = teams(team("a", 0, 9, weight=3), team("b"))
    plane.create(*pods_of("b", 12), *pods_of("a", 12))
    wait_held(plane, server, 24)
    plane.create(node("x", gpu=8))
    wait_held(plane, server, 16, a=6, b=2)
    plane.create(node("y", gpu=16))
    wait_held(plane, server, 3, a=9, b=12)


def test_a_new_elastic_quota_needs_no_restart(plane, teams):
    schema = {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}}
    spec = {
        "group": "scheduling.x-k8s.io",
        "scope": "Namespaced",
        "names": {"plural": "elasticquotas", "kind": "ElasticQuota"},
        "versions": [{"name": "v1alpha1", "served": True, "storage": True, "schema": schema}],
    }
    name = "elasticquotas.scheduling.x-k8s.io"
    definition = manifest("apiextensions.k8s.io/v1", "CustomResourceDefinition", name, spec=spec)
    definition["metadata"]["annotations"] = {"api-approved.kubernetes.io": "unapproved"}
    wait_for(lambda: plane.get(definition) is None, "an earlier definition to go")
    plane.create(definition, node("x", gpu=4))
    wait_for(lambda: plane.http.get("/apis/scheduling.x-k8s.io/v1alpha1/elasticquotas").is_success)
    server = teams(team("a", 1))
    plane.create(*pods_of("a", 4))
    wait_held(plane, server, 0, a=4)
    plane.create(*pods_of("b", 3))
    wait_held(plane, server, 3, a=4)
    plane.create(elastic_quota("b", 2))
    wait_held(plane, server, 1, a=2, b=2)


@pytest.mark.parametrize("gates", [{}, GATED], ids=["ungated", "gated"])
def test_a_kill_in_mid_reclaim_costs_no_second_victim(plane, teams, gates):
    plane.create(node("x", gpu=2))
    server = teams(team("a"), team("b", 1))
    plane.create(*pods_of("a", 2, terminationGracePeriodSeconds=600))
    wait_held(plane, server, 0, a=2)

    def leaving():
        return [each for each in plane.pods().values() if "deletionTimestamp" in each["metadata"]]

    plane.create(*pods_of("b", 1, **gates))
    (victim,) = wait_for(leaving)
    server.stop()
    plane.create(*pods_of("a", 1, start=2, **gates))
    server.restart()
    wait_for(lambda: server.metric("claims", state="nominated") == 1)
    wait_held(plane, server, 1, a=2)
    plane.delete(victim)
    wait_held(plane, server, 1, a=1, b=1)
    assert (leaving(), server.metric("actions_total", action="evict")) == ([], 0)
