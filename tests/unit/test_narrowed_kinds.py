"""Kinds that are narrowed by namespace, name or labels, in files and in `pilotage.testing`."""

import json

import pytest

from pilotage.cli.source import empty_engine
from pilotage.framework import Plugin
from pilotage.framework.policy import load_policy, parse_policy
from pilotage.kube.client import path_of, selectors_of
from pilotage.kube.permissions import needed
from pilotage.model import CONFIG_MAP, NODE, POD, BadInput
from pilotage.testing import cluster, node, pod
from tests.support.binaries import ROOT
from tests.support.objects import manifest
from tests.support.serving import pilotage, policy

SEAT_LIMIT = ROOT / "examples/policies/seat-limit.yaml"
KINDS = {
    "named": CONFIG_MAP.only(namespace="ops", name="a"),
    "anywhere": CONFIG_MAP.only(name="a"),
    "in ops": CONFIG_MAP.only(namespace="ops"),
    "labelled": CONFIG_MAP.only(labels={"for": "us"}),
    "pods": POD.only(namespace="ops"),
    "nodes": NODE.only(name="n"),
}


class Reader(Plugin):
    kinds = tuple(KINDS.values())

    def filter(self, _pod, _node):
        return None

    def seen(self):
        return {name: sorted(self.cluster.objects(kind)) for name, kind in KINDS.items()}


def config_map(name, namespace, labels=None, **data):
    return manifest("v1", "ConfigMap", name, namespace, labels, data=data)


def test_each_narrowed_kind_has_its_own_objects():
    maps = config_map("a", "ops"), config_map("a", None), config_map("b", "ops", {"for": "us"})
    unreadable = config_map("c", "shop") | {"data": []}
    pods = pod("p", namespace="ops", cpu=8, node="n"), pod("q")
    world = cluster(node("n"), node("m", cpu=1), *maps, unreadable, *pods, plugins=[Reader])
    assert world.plugin("Reader").seen() == {
        "named": ["ops/a"],
        "anywhere": ["default/a", "ops/a"],
        "in ops": ["ops/a", "ops/b"],
        "labelled": ["ops/b"],
        "pods": ["ops/p"],
        "nodes": ["n"],
    }
    assert world.fits(pod("r", cpu=1)) == ["m"]
    world.add(config_map("b", "ops"))
    world.delete(maps[0])
    seen = world.plugin("Reader").seen()
    assert (seen["labelled"], seen["named"], seen["in ops"]) == ([], [], ["ops/b"])


def test_the_same_narrowing_is_the_same_kind():
    assert CONFIG_MAP.only(name="a").only(namespace="ops") is KINDS["named"]
    assert CONFIG_MAP.only() is CONFIG_MAP


@pytest.mark.parametrize(
    ("kind", "wish", "problem"),
    [
        (NODE, {"namespace": "ops"}, "it has no namespaces"),
        (CONFIG_MAP, {"namespace": ""}, "not a valid namespace"),
        (CONFIG_MAP, {"name": "a,metadata.namespace=b"}, "not a valid name"),
        (CONFIG_MAP, {"labels": {"a": "b,c"}}, "not a valid label value"),
        (CONFIG_MAP, {"labels": {"a b": "c"}}, "not a valid label"),
        (KINDS["in ops"], {"namespace": "shop"}, "narrowed to namespace ops already"),
    ],
)
def test_a_narrowing_that_would_mean_something_else_is_refused(kind, wish, problem):
    with pytest.raises(BadInput, match=problem):
        kind.only(**wish)


def test_the_watch_and_the_rights_are_narrowed():
    kind = KINDS["named"].only(labels={"b": "2", "a": "1"})
    assert path_of(kind) == "/api/v1/namespaces/ops/configmaps"
    assert selectors_of(kind) == {"fieldSelector": "metadata.name=a", "labelSelector": "a=1,b=2"}
    engine = empty_engine(parse_policy(policy(enabled=["Reader"]), plugins=[Reader]))
    assert {str(each) for each in needed(engine, None) if "list configmaps" in str(each)} == {
        f"list configmaps{rest}" for rest in (" ops/a", " a", " in ops", "")
    }


def test_the_seat_limit_follows_its_config_map():
    plugin = load_policy(SEAT_LIMIT).registry.get("SeatLimit")
    world = cluster(node("a"), config_map("seats", "shop", matlab="9"), plugins=[plugin])
    p, q = (pod(name, labels={"licence": "matlab"}) for name in "pq")
    assert "has no number of matlab seats" in world.reasons(p)["a"][0]
    world.add(config_map("seats", "licences", matlab="1"))
    assert world.schedule(p, q, pod("free")) == ["a", None, "a"]
    world.add(config_map("seats", "licences", matlab="2"))
    assert world.fits(q) == ["a"]


def test_a_snapshot_holds_only_the_narrowed_objects_and_says_so(tmp_path):
    seats = config_map("seats", "licences", matlab="1", password="hunter2")
    objects = [node("a"), pod("p"), seats, config_map("other", "licences", note="hunter2")]
    record = manifest("pilotage/v2", "Snapshot", "snapshot", resources=["configmaps"])
    (tmp_path / "all.json").write_text(json.dumps([*objects, record]))
    flags = "--snapshot", "all.json", "--config", SEAT_LIMIT
    assert (
        b"looks secret: password"
        in pilotage("snapshot", "cut.json", *flags, folder=tmp_path).stderr
    )
    saved = (tmp_path / "cut.json").read_text()
    assert '"matlab":"1"' in saved
    assert "hunter2" not in saved
    for name, lacking in (("seats", False), ("other", True)):
        load = [str(ROOT / "examples/plugins/seat_limit.py")]
        config = policy("advise", ["SeatLimit"], {"SeatLimit": {"configMap": name}}, load=load)
        (tmp_path / "policy.json").write_text(json.dumps(config))
        flags = "--snapshot", "cut.json", "--config", "policy.json"
        assert (b"ConfigMap (" in pilotage("check", *flags, folder=tmp_path).stderr) == lacking
