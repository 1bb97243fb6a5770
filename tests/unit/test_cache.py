"""After any events and undone trials, every column and index equals one built from scratch."""

from collections import Counter
from dataclasses import replace

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from pilotage.cluster import PodQuery
from pilotage.insight.explainer import Explainer
from pilotage.model import NODE, POD, Selector
from pilotage.model.selectors import Requirement
from tests.support import random_cluster
from tests.support.random_storage import StorageMaker
from tests.support.rig import Rig

NAMES = [f"n{i}" for i in range(20)]
RESOURCES = ["cpu", "memory", "pods", "nvidia.com/gpu", "ephemeral-storage", "hugepages-2Mi"]
QUERIES = [
    PodQuery(Selector.of({"app": "web"}), None),
    PodQuery(
        Selector.of({"app": "db", "rev": "1"}), frozenset(["ml", "shop"]), with_terminating=False
    ),
    PodQuery(Selector((Requirement("app", "NotIn", frozenset(["api"])),)), frozenset(["default"])),
    PodQuery(Selector(), None),
]
STEPS = [
    "node",
    "node",
    "pod",
    "pod",
    "pod",
    "pod",
    "update",
    "update",
    "drop node",
    "drop pod",
    "trial",
    "ask",
    "sweep",
    "relist",
]


class World:
    def __init__(self, seed):
        self.dice = random_cluster.Dice(seed)
        self.maker, self.storage = (
            random_cluster.PodMaker(self.dice, NAMES),
            StorageMaker(self.dice, NAMES),
        )
        self.pods = [self.manifest(f"p{i % 25}") for i in range(50)]
        self.probes = [POD.parse(self.manifest(f"probe-{i}")) for i in range(4)]
        self.fixed = random_cluster.make_groupings(self.dice) + self.storage.objects
        self.rig = Rig(*self.fixed)
        self.cluster = self.rig.cluster

    def manifest(self, name):
        made = self.maker.pod(name, running=True)
        if self.dice.chance(0.3):
            self.storage.give_volumes(made)
        return made

    def pod(self):
        d = self.dice
        made = random_cluster.running_status(d, d.choice(self.pods))
        made["spec"]["nodeName"] = d.choice([*NAMES, ""])
        made["metadata"]["uid"] = (
            f"{made['metadata']['namespace']}-{made['metadata']['name']}-{d.randint(0, 1)}"
        )
        made["metadata"]["deletionTimestamp"] = d.maybe(0.1, ["2026-01-01T00:00:00Z"])
        return POD.parse(made)

    def updated(self, old):
        """With the same spec, which lets the cache spare itself some counting."""
        other = self.pod()
        changes = [
            *({name: getattr(other, name)} for name in ("labels", "claims", "disks")),
            *({"terminating": True}, {"started": self.dice.random()}),
        ]
        return replace(old, **self.dice.choice(changes))

    def node(self):
        return NODE.parse(random_cluster.make_node(self.dice, self.dice.choice(NAMES)))

    def step(self, what):
        d, cluster = self.dice, self.cluster
        if what in ("node", "pod"):
            cluster.put(*((NODE, self.node()) if what == "node" else (POD, self.pod())))
        elif what == "update" and cluster.pods:
            cluster.put(POD, self.updated(d.choice(list(cluster.pods.values()))))
        elif what == "drop node":
            cluster.delete(NODE, d.choice(NAMES))
        elif what == "drop pod":
            cluster.delete(POD, self.pod().key)
        elif what == "relist":
            cluster.replace(POD, {key: each for key, each in cluster.pods.items() if d.chance(0.8)})
        elif what == "trial":
            self.trial(depth=2)
        elif what == "sweep":
            cluster.sweep()
        else:
            observed(self.rig, self.probes[:1])

    def trial(self, depth):
        d, cluster = self.dice, self.cluster
        with cluster.trial():
            for _ in range(d.randint(1, 5)):
                cluster.place(self.pod().on(d.choice(NAMES)))
                cluster.place(self.updated(d.choice(list(cluster.placed.values()))))
                cluster.lift(d.choice(list(cluster.placed)))
                node = self.node()
                cluster.set_node(node.name, d.choice([node, None]))
                if depth and d.chance(0.3):
                    self.trial(depth - 1)
            cluster.count_pods(d.choice(QUERIES))


def observed(rig, probes):
    """All that a plugin can see, by node name, since rows differ between two caches."""
    cluster, nodes = rig.cluster, rig.cluster.all_nodes()
    columns = {
        (kind, name): getattr(nodes, kind)(name)
        for kind in ("allocatable", "requested")
        for name in RESOURCES
    }
    columns |= {("padded", name): nodes.requested(name, padded=True) for name in RESOURCES}
    columns |= {query: nodes.pick(cluster.count_pods(query)) for query in QUERIES}
    for name, groups in {key: cluster.label(key) for key in ("rack", "gen")}.items():
        columns[name] = np.array(groups.values, object)[nodes.pick(groups.codes)]
    for holdings, tally in cluster._tallies.items():
        columns |= {(holdings, key): nodes.pick(tally.column(key)) for key in tally.keys}
    seen = {
        key: dict(zip((n.name for n in nodes), column.tolist(), strict=True))
        for key, column in columns.items()
    }
    seen["infos"] = {n.name: (n.node, set(n.by_uid), +Counter(n.requested)) for n in nodes}
    for probe in probes:
        with Explainer(rig.engine).explaining(probe, preemption=False) as explanation:
            verdicts = explanation.as_json()["nodes"].items()
            seen[probe.name] = {
                n: (sorted({r["text"] for r in v["reasons"]}), v.get("scores")) for n, v in verdicts
            }
    return seen


@settings(max_examples=30)
@given(st.integers(0, 2**32), st.lists(st.sampled_from(STEPS), min_size=80, max_size=200))
def test_the_cache_equals_one_built_from_scratch(seed, steps):
    world = World(seed)
    for step in steps:
        world.step(step)
    fresh = Rig(*world.fixed)
    for kind in (NODE, POD):
        fresh.cluster.replace(kind, world.cluster.objects(kind))
    assert observed(world.rig, world.probes) == observed(fresh, world.probes)

    nodes = world.cluster.all_nodes()
    for query in QUERIES:
        counted = [sum(map(query.matches, node.pods)) for node in nodes]
        assert nodes.pick(world.cluster.count_pods(query)).tolist() == counted


def test_an_index_that_nobody_uses_is_dropped():
    cluster = World(0).cluster
    for query in QUERIES:
        cluster.count_pods(query)
    built = cluster.index_count()
    cluster.sweep()
    assert cluster.index_count() == built >= len(QUERIES)
    cluster.count_pods(QUERIES[0])
    cluster.sweep()
    assert cluster.index_count() == 1
