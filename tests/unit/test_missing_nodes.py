"""Limits go on counting the pods of a node whose Node is deleted and registered again."""

from collections import Counter

import pytest

from pilotage.cluster.returns import RELABEL_SECONDS
from pilotage.framework import Plugin, Reject
from pilotage.model import NODE, ZONE, Selector
from pilotage.testing import cluster, node, pod
from tests.support.gpus import hami_node, share
from tests.support.metrics_server import moment
from tests.support.objects import running
from tests.support.rig import Rig
from tests.support.workloads import replicas, workload

POOL = {"pool": "a100"}
OWNER = workload("ReplicaSet", "w", 2)
CAP = {"name": "cap", "nodeSelector": POOL}
ARGS = {
    "PoolQuota": {"quotas": [CAP | {"namespaces": ["default"], "limits": {"pods": 1}}]},
    "ReplicaShare": {"rules": [CAP | {"maxPercent": 50}]},
}


class ByPool(Plugin):
    def __init__(self):
        self.tally, self.covered = self.cluster.tally(lambda _: [("pods", 1)]), self.cluster.pool

    def filter(self, pod, node):
        held = self.tally.column("pods").sum(where=self.covered(Selector.of(POOL)))
        return Reject("full") if held else None


class ByMatching(ByPool):
    def __init__(self):
        super().__init__()
        self.covered = self.cluster.matching


class ByHooks(Plugin):
    def __init__(self):
        self.held = Counter()

    def add_pod(self, pod, node):
        self.held[node.labels.get("pool") if node.known else "a100"] += 1

    def remove_pod(self, pod, node):
        self.held[node.labels.get("pool") if node.known else "a100"] -= 1

    def filter(self, pod, node):
        return Reject("full") if self.held["a100"] else None


EXACT = ["PoolQuota", "ReplicaShare", "ByPool"]


class World(Rig):
    """The pool takes one pod. `w-0` runs on `old`, whose Node has just been deleted."""

    def __init__(self, limit, labels=POOL):
        first, second = replicas(OWNER, 2)
        first["spec"]["nodeName"] = "old"
        first["metadata"]["creationTimestamp"] = "2026-01-01T00:00:00Z"
        objects = node("old", labels=labels), node("other", labels=POOL), running(first), second
        plugins = [ByPool, ByMatching, ByHooks]
        super().__init__(OWNER, *objects, enabled=[limit], args=ARGS, plugins=plugins)
        self.cluster.delete(NODE, "old")

    def _start(self):
        super()._start()
        self.cluster._returns.now = lambda: self.now

    def register(self, **labels):
        made = node("old", labels=labels)
        made["metadata"]["creationTimestamp"] = moment(self.now)
        self.add(made)

    def is_full(self):
        return not self.filter("w-1", ["other"])


@pytest.mark.parametrize("limit", [*EXACT, "ByMatching", "ByHooks"])
@pytest.mark.parametrize("restarts", [False, True])
def test_a_pod_counts_until_it_is_gone(limit, restarts):
    world = World(limit)
    if restarts:
        world.restart()
    with world.cluster.trial():
        world.cluster.lift(world.pod("w-0").uid)
    world.cluster.sweep()
    assert world.is_full()
    assert list(world.cluster.nodes) == ["other"]
    world.delete("w-0")
    assert not world.is_full()
    assert not world.cluster._placements.absent


@pytest.mark.parametrize("limit", [*EXACT, "ByMatching", "ByHooks"])
def test_a_node_that_was_outside_the_pool_stays_outside(limit):
    world = World(limit, labels={})
    assert not world.is_full()
    world.register()
    assert not world.is_full()


@pytest.mark.parametrize("end", ["the pod ends", "another pool", "time passes"])
@pytest.mark.parametrize(
    ("limit", "restart"),
    [*((each, when) for each in EXACT for when in ("", "before", "after")), ("ByHooks", "")],
)
def test_a_node_that_is_back_without_its_labels_stays_in_the_pool(limit, restart, end):
    world = World(limit)
    if restart == "before":
        world.restart()
    world.register()
    if restart == "after":
        world.restart()
    world.cluster.sweep()
    assert world.is_full()
    if end == "the pod ends":
        world.delete("w-0")
    elif end == "another pool":
        world.register(pool="t4")
    else:
        world.now += RELABEL_SECONDS
        world.cluster.sweep()
    assert not world.is_full()


def test_kube_schedulers_plugins_ignore_a_missing_node_and_its_pods():
    web = {"app": "web"}
    term = {"labelSelector": {"matchLabels": web}, "topologyKey": ZONE}
    apart = {"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [term]}}
    spread = [term | {"maxSkew": 1, "whenUnsatisfiable": "DoNotSchedule"}]
    world = cluster(
        *(node("gone", zone="a"), node("left", zone="a"), node("last", zone="b")),
        pod("loner", node="gone", affinity=apart),
        pod("web", node="left", labels=web),
        pod("idle", node="last"),
    )
    probe = pod("probe", labels=web, topologySpreadConstraints=spread)
    world.delete(node("last"))
    assert world.fits(probe) == []
    world.delete(node("gone"))
    assert world.fits(probe) == ["left"]


def test_shared_gpus_are_still_taken_when_the_node_is_back():
    world = cluster(hami_node("a"), plugins=["GPUShare", "GPUPacking"])
    assert world.schedule(share("first", 10000)) == ["a"]
    world.delete(hami_node("a"))
    world.add(hami_node("b"))
    assert world.schedule(share("second", 10000)) == ["b"]
    world.add(hami_node("a"))
    assert world.fits(share("third", 10000)) == []
