"""`simulate --drain`: the Eviction API's rules, and what comes back."""

import pytest

from pilotage.testing import node, pod
from tests.support.applied import (
    bound_claim,
    claim_spec,
    deployed,
    local_volume,
    mounting,
    owned,
    storage_class,
    where,
    workload,
)
from tests.support.objects import manifest

WEB = {"app": "web"}
NODES = [node("a"), node("b")]


def budget(name="web", status=None, **spec):
    """`status` is the healthy and the desired pods."""
    made = manifest(
        "policy/v1", "PodDisruptionBudget", name, spec={"selector": {"matchLabels": WEB}, **spec}
    )
    if status:
        healthy, desired = status
        counts = {"currentHealthy": healthy, "desiredHealthy": desired, "observedGeneration": 1}
        made["status"] = {"disruptionsAllowed": max(healthy - desired, 0), **counts}
    return made


def web(name, on="a", phase="Running", ready=True, **more):
    status = {"phase": phase, "conditions": [{"type": "Ready", "status": str(ready)}]}
    return owned(pod(name, node=on, labels=WEB, **more)) | {"status": status}


def with_metadata(made, **more):
    return made | {"metadata": made["metadata"] | more}


def first_format(made):
    return made | {"status": {"disruptionsAllowed": made["status"]["disruptionsAllowed"]}}


SICK, ELSEWHERE = web("x", ready=False), web("y", "b")
TWO = [budget("one", (2, 0), minAvailable=0), budget("two", (2, 0), minAvailable=0)]
SPENT, SHORT = budget(status=(1, 1), minAvailable=1), budget(status=(1, 2), minAvailable=2)
CASES = {
    "two budgets": ([web("x"), *TWO], ["one", "two"]),
    "two budgets, not ready": ([SICK, *TWO], ["one", "two"]),
    "two budgets, pending": ([web("x", phase="Pending", ready=False), *TWO], []),
    "not ready, budget intact": ([SICK, SPENT], []),
    "not ready, budget short": ([SICK, SHORT], ["web"]),
    "not ready, always allowed": (
        [SICK, budget(status=(1, 2), minAvailable=2, unhealthyPodEvictionPolicy="AlwaysAllow")],
        [],
    ),
    "not ready, first format, intact": ([SICK, first_format(SPENT)], []),
    "not ready, first format, short": ([SICK, first_format(SHORT)], ["web"]),
    "its replacement opens the budget": (
        [web("w"), SICK, budget(status=(2, 2), minAvailable=2)],
        [],
    ),
    "pending": ([web("x", phase="Pending", ready=False), SHORT], []),
    "failed": ([web("x", phase="Failed", ready=False), SHORT], []),
    "terminating": ([with_metadata(web("x"), deletionTimestamp="2026-01-01T00:00:00Z"), SHORT], []),
    "stale status": (
        [web("x"), with_metadata(budget(status=(2, 1), minAvailable=1), generation=2)],
        ["web"],
    ),
    "no status, room": ([web("x"), budget(minAvailable="50%")], []),
    "no status, no room": ([web("x"), budget(minAvailable="51%")], ["web"]),
    "only the last replacement is stranded": (
        [web("w", cpu=5), web("x", cpu=5), budget(status=(3, 2), maxUnavailable=1)],
        [],
    ),
    "a pod that is lost may go first": (
        [web("w"), pod("z", node="a", labels=WEB), budget(status=(3, 2), minAvailable=2)],
        ["web"],
    ),
}


def blocking(result):
    return [
        each["name"].removeprefix("default/")
        for each in result["drain"]["budgets"]
        if each["blocks"]
    ]


@pytest.mark.parametrize(("objects", "blocks"), CASES.values(), ids=CASES)
def test_a_budget_blocks_when_the_eviction_api_would_refuse(simulate, objects, blocks):
    result = simulate([*NODES, ELSEWHERE, *objects], (), "--drain", "a")
    assert blocking(result) == blocks
    assert bool(result["drain"]["refused"]) == bool(blocks)


def test_the_files_can_open_a_budget(simulate):
    two = workload("Deployment", pod("web"), replicas=2)
    cluster = [*NODES, *deployed(two, "ab"), budget(status=(2, 2), minAvailable=2)]
    assert blocking(simulate(cluster, (), "--drain", "a")) == ["web"]
    for change in (
        budget(status=(2, 2), minAvailable=1),
        workload("Deployment", pod("web"), replicas=3),
    ):
        assert blocking(simulate(cluster, [change], "--drain", "a")) == []


def test_a_blocked_pod_takes_no_room_from_those_that_do_leave(simulate):
    cluster = [
        node("a", cpu=16),
        node("b"),
        web("first", cpu=8),
        owned(pod("second", cpu=8, node="a")),
        SPENT,
    ]
    result = simulate(cluster, (), "--drain", "a")
    assert (where(result), list(result["pending"])) == ({"second": "b"}, ["default/first"])
    assert (list(result["drain"]["refused"]), result["drain"]["stranded"]) == (
        ["default/first"],
        [],
    )


@pytest.mark.parametrize(("order", "placed"), [("Parallel", {"db-1": "b"}), ("OrderedReady", {})])
def test_an_ordered_stateful_set_waits_for_its_earlier_pods(simulate, order, placed):
    db = deployed(workload("StatefulSet", pod("db"), replicas=2, podManagementPolicy=order), "aa")
    db[1]["spec"]["volumes"] = mounting("here")
    cluster = [*NODES, *db, *bound_claim("here", key="kubernetes.io/hostname", value="a")]
    result = simulate(cluster, (), "--drain", "a")
    assert where(result) == placed
    assert result["summary"]["pending"] == len(result["pending"]) == 2 - len(placed)


def test_an_ephemeral_volume_does_not_tie_the_replacement_to_the_old_node(simulate):
    volumes = [{"name": "v", "ephemeral": {"volumeClaimTemplate": {"spec": claim_spec("fast")}}}]
    claim, volume = bound_claim("x-v", key="kubernetes.io/hostname", value="a")
    claim = owned(claim, "Pod", "x", "default/x")
    cluster = [*NODES, web("x", volumes=volumes), claim, volume, storage_class("fast")]
    result = simulate([*cluster, local_volume("free", "b", "fast")], (), "--drain", "a")
    assert where(result) == {"x": "b"}


def test_what_a_drain_costs_beyond_placement_is_noted(simulate):
    cordon = [{"key": "node.kubernetes.io/unschedulable", "operator": "Exists"}]
    pods = [
        web("cache", volumes=[{"name": "v", "emptyDir": {}}]),
        web("logs", volumes=[{"name": "v", "hostPath": {"path": "/var/log"}}]),
        owned(pod("batch", node="a"), "Job"),
        owned(pod("worker", node="a"), "RayCluster"),
        web("sticky", tolerations=cordon, nodeSelector={"kubernetes.io/hostname": "a"}),
    ]
    saved = simulate([*NODES, *pods], command="snapshot")
    assert "/var/log" not in str(saved)
    notes = simulate(saved, (), "--drain", "a")["notes"]
    words = ("--delete-emptydir-data", "hostPath", "backoffLimit", "custom controller", "cordon")
    for note, word, made in zip(notes, words, pods, strict=True):
        assert word in note
        assert note.endswith(f": default/{made['metadata']['name']}")


def test_an_unreachable_node_is_noted(simulate):
    down = node("a", taints=["node.kubernetes.io/unreachable:NoExecute"])
    (note,) = simulate([down, node("b"), web("x")], (), "--drain", "a")["notes"]
    assert note.endswith("unreachable nodes: a")


def test_a_stateful_set_makes_a_terminating_pod_again(simulate):
    owner, *pods = deployed(workload("StatefulSet", pod("db"), replicas=1), "aa")
    leaving = [with_metadata(each, deletionTimestamp="2026-01-01T00:00:00Z") for each in pods]
    assert where(simulate([*NODES, owner, *leaving], (), "--drain", "a")) == {"db-0": "b"}
