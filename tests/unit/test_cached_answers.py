"""Verdicts and scores that are cached by shape equal fresh ones, and spare the plugin its work."""

from collections import Counter
from contextlib import ExitStack
from dataclasses import replace

import numpy as np
import pytest

from pilotage.cluster import Cluster
from pilotage.engine.engine import Engine
from pilotage.engine.errors import PluginError
from pilotage.engine.runtime import cached, shape_cache
from pilotage.framework import SKIP, Plugin, Reject, Rejection
from pilotage.framework.near_misses import near_misses
from pilotage.framework.policy import parse_policy
from pilotage.model import NODE, POD
from pilotage.model.frozen import FrozenMap
from pilotage.offline.memory import MemoryApi
from pilotage.testing import node, pod
from tests.support.random_cluster import Dice, PodMaker, make_node, make_profile
from tests.support.rig import Rig


class Crowding(Plugin):
    """One node at a time, with state, outside data, and scores that the engine scales."""

    reads_only = "node and pods"
    limit = 4

    def pre_filter(self, pod):
        return SKIP if "canary" in pod.labels else self.limit

    def filter(self, pod, node, limit):
        if len(node.pods) > limit:
            return Reject(f"over {limit} pods", unresolvable=pod.namespace == "default")
        return None

    def score(self, pod, node):
        return sum(each.labels == pod.labels for each in node.pods) - len(node.pods) * self.limit


class Labelled(Plugin):
    """The array form, with several reasons a node, and scores that depend on the set of nodes."""

    reads_only = "node object"

    def filter_nodes(self, pod, nodes):
        for key in ("gen", "disk") if pod.labels.get("rev") == "1" else ():
            lacking = np.array([key not in each.labels for each in nodes])
            yield Rejection(lacking, f"no {key}", early=key == "disk")

    def score_nodes(self, pod, nodes):
        return [len(each.labels) * len(pod.annotations) + len(each.taints) for each in nodes]

    def normalize_score(self, pod, scores):
        return 100 * (scores + 1) / (scores + 1).sum()


def pipeline_on(cluster, profile):
    config = {"apiVersion": "pilotage/v1", "kind": "Policy", "profiles": [profile]}
    policy = parse_policy(config, plugins=[Crowding, Labelled])
    return Engine(policy, cluster, MemoryApi(cluster)).profiles.first


def answers(pipeline, asked, nodes):
    verdicts = pipeline.filter(asked, nodes)
    failures = {(each.texts, each.unresolvable, *each.mask) for each in verdicts.failures()}
    scores = {name: each.tolist() for name, each in pipeline.score(asked, nodes).by_plugin.items()}
    return verdicts.fits.tolist(), verdicts.unresolvable.tolist(), failures, scores


def work(pipeline):
    return sum(hook.calls for hook in pipeline.all_hooks.values())


@pytest.mark.parametrize("seed", range(8))
def test_a_cached_answer_equals_a_fresh_one(seed, monkeypatch):
    if seed % 4 == 3:
        monkeypatch.setattr(shape_cache, "MAX_SHAPES", 5)
        monkeypatch.setattr(cached, "MAX_REASONS", 2)
    dice, cluster, names = Dice(seed), Cluster(), [f"n{i}" for i in range(24)]
    profile = make_profile(dice) if seed % 2 else {"plugins": {}}
    everywhere = profile["plugins"].setdefault("multiPoint", {"enabled": []})
    everywhere["enabled"] += [{"name": "Crowding"}, {"name": "Labelled"}]
    caching, fresh = pipeline_on(cluster, profile), pipeline_on(cluster, profile)
    for plugin in fresh.plugins.values():
        plugin.reads_only = None
    maker = PodMaker(dice, names)
    shapes = [POD.parse(maker.pod(f"shape-{i}")) for i in range(4)]
    # The same spec, and still another shape.
    shapes += [
        replace(shapes[0], labels=FrozenMap({"rev": "1"})),
        replace(shapes[1], annotations=FrozenMap({"pilotage/strategy": "pack"})),
        shapes[2].on(names[0]),
    ]
    for name in names[:12]:
        cluster.put(NODE, NODE.parse(make_node(dice, name)))

    with ExitStack() as trials:
        for step in range(400):
            asked = replace(dice.choice(shapes), uid=str(step), name=str(step))
            roll, name = dice.random(), dice.choice(names)
            if roll < 0.35:
                cluster.place(asked.on(name))
            elif roll < 0.5 and cluster.placed:
                cluster.lift(dice.choice(list(cluster.placed)))
            elif roll < 0.62:
                cluster.set_node(name, NODE.parse(make_node(dice, name)))
            elif roll < 0.66 and len(cluster.nodes) > 6:
                cluster.set_node(name, None)
            elif roll < 0.72:
                trials.enter_context(cluster.trial())
            elif roll < 0.85:
                trials.close()
            elif roll < 0.86:
                caching.plugins["Crowding"].limit = limit = dice.randint(0, 4)
                fresh.plugins["Crowding"].limit = limit
                caching.plugins["Crowding"].changed()
            rows = cluster.all_nodes().rows.tolist()
            nodes = cluster.at(np.array(dice.sample(rows, dice.randint(1, len(rows)))))
            assert answers(caching, asked, nodes) == answers(fresh, asked, nodes), step
    assert work(caching) < 0.95 * work(fresh)


@pytest.fixture
def counting():
    """A plugin that counts the nodes it is asked about, and a function that tries a pod."""

    def start(reads="node and pods", **entry):
        class Counting(Plugin):
            reads_only = reads
            asked, broken = Counter(), False

            def pre_filter(self, pod):
                assert not self.broken

            def filter(self, pod, node):
                self.asked["filter"] += 1
                return Reject("no", detail="why") if node.name == "n0" else None

            def score(self, pod, node):
                self.asked["score"] += 1
                return 0

        nodes = (node(f"n{i}") for i in range(20))
        rig = Rig(*nodes, enabled=[{"name": "Counting", **entry}], plugins=[Counting])
        pipeline = rig.engine.profiles.first

        def attempt(name="p", **more):
            Counting.asked.clear()
            asked, nodes = POD.parse(pod(name, **more)), rig.cluster.all_nodes()
            pipeline.score(asked, nodes.where(pipeline.filter(asked, nodes).fits))
            return Counting.asked["filter"], Counting.asked["score"]

        return rig, pipeline, attempt

    return start


@pytest.mark.parametrize(
    ("reads", "after_a_pod", "after_a_node"),
    [("node and pods", (1, 1), (1, 1)), ("node object", (0, 0), (1, 1)), (None, *[(20, 19)] * 2)],
)
def test_only_the_nodes_that_changed_are_judged_again(counting, reads, after_a_pod, after_a_node):
    rig, pipeline, attempt = counting(reads)
    assert [attempt(name) for name in "abc"] == [(20, 19)] * 3
    rig.add(pod("running", node="n5"))
    assert attempt() == after_a_pod
    rig.add(node("n6", labels={"new": "label"}))
    assert attempt() == after_a_node
    pipeline.plugins["Counting"].changed()
    assert attempt() == (20, 19)


def test_an_explanation_keeps_its_details(counting):
    rig, pipeline, attempt = counting()
    assert [attempt() for _ in range(4)][-1] == (0, 0)
    found = pipeline.filter(POD.parse(pod("p")), rig.cluster.all_nodes(), exhaustive=True).found
    assert [each.detail(rig.cluster.nodes["n0"]) for _, each in found] == ["why"]


@pytest.mark.parametrize("on_error", ["skip", "fail"])
def test_a_failure_is_not_cached(counting, on_error):
    _, pipeline, attempt = counting(onError=on_error)
    pipeline.plugins["Counting"].broken = True
    for _ in range(4):
        if on_error == "skip":
            assert attempt()[0] == 0
        else:
            with pytest.raises(PluginError):
                attempt()
    pipeline.plugins["Counting"].broken = False
    assert attempt()[0] == 20


@pytest.mark.parametrize(("replicas", "kept"), [(1, 0), (3, 10)])
def test_memory_is_bounded_however_many_shapes_come(counting, monkeypatch, replicas, kept):
    rig, pipeline, attempt = counting()
    monkeypatch.setattr(shape_cache, "MAX_SHAPES_TIMES_NODES", 10 * len(rig.cluster.present))
    for shape in range(60):
        for _ in range(replicas):
            attempt(labels={"shape": str(shape)})
    for cache in (pipeline._cached_filters, pipeline._cached_scorers):
        assert len(cache._entries) == kept
        assert len(cache._calls) <= 20


def test_the_promise_is_not_inherited_and_a_misspelt_one_is_reported():
    class ReadsMore(Crowding):
        pass

    class Misspelt(Crowding):
        reads_only = "node"

    assert ReadsMore.reads_only is None
    assert ["reads_only is ignored" in each for each in near_misses(Misspelt)] == [True]
