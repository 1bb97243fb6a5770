"""`pilotage audit`: which running pods a policy would refuse where they are."""

import json

import pytest
from typer.testing import CliRunner

from pilotage.cli.main import app
from pilotage.cluster import Cluster
from pilotage.engine.engine import Engine
from pilotage.framework import Plugin, Reject, filter_plugin
from pilotage.framework.policy import enforcing_all, parse_policy
from pilotage.insight.audit import audit, report
from pilotage.insight.audit.elsewhere import Elsewhere
from pilotage.model import POD, ZONE
from pilotage.offline.loader import Loader
from pilotage.offline.memory import MemoryApi
from pilotage.testing import node, pod
from tests.support import random_cluster
from tests.support.objects import gang
from tests.support.serving import policy

SPOT = {"capacity": "spot"}
NODES = node("spot", labels=SPOT), node("firm")


@filter_plugin
def no_spot(_pod, node):
    if node.labels.get("capacity") == "spot":
        return Reject("node(s) were spot")
    return None


class Seats(Plugin):
    """A cap as a user might write it, by reading all pods."""

    def filter(self, _pod, _node):
        running = [each for each in self.cluster.pods.values() if each.node_name]
        return Reject("no seat is left") if len(running) >= 2 else None


class NarrowSeats(Plugin):
    kinds = (POD.only(namespace="default"),)

    def filter(self, _pod, _node):
        running = [each for each in self.cluster.objects(self.kinds[0]).values() if each.node_name]
        return Reject("no seat is left") if len(running) >= 2 else None


class BrokenGangs(Plugin):
    def gang_name(self, pod):
        return pod.labels["team"]

    def gang(self, *_):
        return None


class Closed(Plugin):
    def admit(self, _unit):
        return Reject("the queue is closed")


class Broken(Plugin):
    def filter(self, pod, _node):
        if pod.name.startswith("bad"):
            raise KeyError("team")


class Hot(Plugin):
    def filter(self, _pod, _node):
        return Reject("node(s) were busy")

    def node_usage(self, _node):
        return None


def loaded(objects, config):
    plugins = no_spot, Seats, NarrowSeats, BrokenGangs, Closed, Broken, Hot
    parsed, cluster = parse_policy(config, plugins=plugins), Cluster()
    engine = Engine(enforcing_all(parsed), cluster, MemoryApi(cluster))
    loader = Loader(cluster, engine.kinds)
    for each in objects:
        loader.add(json.loads(json.dumps(each)), "test")
    loader.finish()
    return engine, parsed


def audited(*objects, enabled=("NoSpot",), args=None):
    return audit(*loaded(objects, policy("decide", enabled, args)))


def names(verdicts):
    return [each.pod.name for each in verdicts]


def changed(manifest, **parts):
    return manifest | {key: manifest.get(key, {}) | value for key, value in parts.items()}


def owned_by(kind, manifest):
    owner = {"apiVersion": "apps/v1", "kind": kind, "name": "o", "uid": "o", "controller": True}
    return changed(manifest, metadata={"ownerReferences": [owner]})


def test_only_running_pods_that_the_policy_would_place_are_judged():
    found = audited(
        *NODES,
        pod("web", node="spot"),
        pod("big", node="spot", cpu=6),
        pod("fine", node="firm", cpu=6),
        owned_by("DaemonSet", pod("agent", node="spot")),
        pod("static", node="spot", annotations={"kubernetes.io/config.mirror": "x"}),
        pod("foreign", node="spot", schedulerName="volcano"),
        pod("orphan", node="gone"),
        pod("pending"),
        changed(pod("done", node="spot"), status={"phase": "Succeeded"}),
        changed(pod("going", node="spot"), metadata={"deletionTimestamp": "2026-01-01T00:00:00Z"}),
    )
    elsewhere = {each.pod.name: each.elsewhere for each in found.refused}
    assert elsewhere == {"agent": False, "big": False, "web": True}
    assert (found.judged, len(found.notes), found.drifted) == (4, 3, [])


@pytest.mark.parametrize("plugin", ["PoolQuota", "Seats", "NarrowSeats"])
@pytest.mark.parametrize(("running", "refused"), [(2, 0), (3, 3)])
def test_a_cap_refuses_nobody_until_it_is_exceeded(plugin, running, refused):
    quota = {"name": "q", "namespaces": ["default"], "nodeSelector": SPOT, "limits": {"pods": 2}}
    pods = [pod(f"p{i}", node="spot") for i in range(running)]
    found = audited(*NODES, *pods, enabled=[plugin], args={"PoolQuota": {"quotas": [quota]}})
    assert len(found.refused) == refused


def test_full_nodes_and_gpus_refuse_nobody():
    pods = [pod(f"p{i}", node="a", cpu=4, gpu=1) for i in range(2)]
    found = audited(node("a", gpu=2), *pods, enabled=["GPUShare", "GPUPacking"])
    assert not any(found.lists.values())


def test_what_kube_scheduler_or_real_use_would_refuse_fails_nothing():
    found = audited(node("a", unschedulable=True), pod("web", node="a"), enabled=["Hot"])
    assert [each.plugin for each in found.drifted + found.busy] == ["NodeUnschedulable", "Hot"]
    assert found.passes


def test_an_added_affinity_is_a_rule_of_the_policy():
    term = {"matchExpressions": [{"key": "capacity", "operator": "DoesNotExist"}]}
    added = {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": [term]}}
    pods = pod("web", node="spot"), pod("moved", node="firm", nodeSelector=SPOT)
    found = audited(*NODES, *pods, enabled=(), args={"NodeAffinity": {"addedAffinity": added}})
    assert (names(found.refused), names(found.drifted)) == (["web"], ["moved"])
    assert found.refused[0].elsewhere


def test_default_constraints_are_a_rule_of_the_policy_and_a_pods_own_are_not():
    rule = {"maxSkew": 1, "topologyKey": "capacity", "whenUnsatisfiable": "DoNotSchedule"}
    args = {"PodTopologySpread": {"defaultingType": "List", "defaultConstraints": [rule]}}
    service = {"apiVersion": "v1", "kind": "Service", "metadata": {"name": "web"}}
    found = audited(
        *NODES,
        service | {"spec": {"selector": {"app": "web"}}},
        pod("web", node="firm", labels={"app": "web"}),
        pod("own", node="firm", topologySpreadConstraints=[rule | {"labelSelector": {}}]),
        args=args,
    )
    assert (names(found.refused), names(found.drifted)) == (["web"], ["own"])


def test_a_plugin_that_fails_to_name_a_gang_does_not_end_the_audit():
    found = audited(*NODES, pod("web", node="spot"), enabled=["NoSpot", "BrokenGangs"])
    assert names(found.refused) == ["web"]


def test_a_rule_with_no_filter_is_named_as_not_judged():
    found = audited(*NODES, pod("web", node="spot"), enabled=["Closed", "Backfill"])
    assert found.notes == ["not judged in default-scheduler, for lack of a filter: Closed"]


def test_each_pod_is_judged_by_its_own_profile_with_its_audited_plugins():
    config = policy("decide", [{"name": "NoSpot", "audit": True}])
    config["profiles"].append({"schedulerName": "batch"})
    pods = pod("web", node="spot"), pod("job", node="spot", schedulerName="batch")
    found = audit(*loaded([*NODES, *pods], config))
    assert (found.judged, names(found.refused), found.refused[0].audited) == (2, ["web"], True)


def test_a_member_of_a_gang_can_go_elsewhere_only_within_its_domain():
    members = gang("g", 2, node="spot", annotations={"pilotage/gang-topology": ZONE})
    for zone, elsewhere in (("a", True), ("b", False)):
        found = audited(node("spot", zone="a", labels=SPOT), node("firm", zone=zone), *members)
        assert [each.elsewhere for each in found.refused] == [elsewhere] * 2


def test_a_failing_plugin_spoils_no_other_answer_and_is_given_up_on():
    pods = [pod("web", node="spot"), *(pod(f"bad{i}", node="firm") for i in range(50))]
    engine, parsed = loaded([*NODES, *pods], policy("decide", ["Broken", "NoSpot"]))
    found = audit(engine, parsed)
    assert (names(found.refused), len(found.failed)) == (["web"], 50)
    assert "KeyError: 'team'" in found.failed[0].text
    assert engine.profiles.first.all_hooks["Broken", "filter"].calls < 25

    for more in ({}, {"audit": True}):
        found = audited(*NODES, *pods[1:3], enabled=[{"name": "Broken", "onError": "skip", **more}])
        assert found.passes
        assert found.notes == ["Broken failed for 2 pods, and `onError: skip` lets them pass"]


def test_replicas_share_their_search_on_a_large_cluster(monkeypatch):
    monkeypatch.setattr(report, "MAX_EXACT", 0)
    nodes = [node(f"n{i}", labels={} if i == 77 else SPOT) for i in range(200)]
    pods = [pod(f"p{i}", node=f"n{i}", cpu=1 + i // 2 * 6) for i in range(4)]
    found = audited(*nodes, *pods, pod("half", node="n77", cpu=4))
    assert [each.elsewhere for each in found.refused] == [True, True, False, False]


def test_a_stateful_sets_pods_share_their_search_too(monkeypatch):
    monkeypatch.setattr(report, "MAX_EXACT", 0)
    searched = []
    monkeypatch.setattr(Elsewhere, "takes", lambda _, pod: bool(searched.append(pod.name)))
    pods = [pod(f"db-{i}", node="spot", labels={"index": str(i)}) for i in range(3)]
    found = audited(*NODES, *(owned_by("StatefulSet", each) for each in pods))
    assert (len(found.refused), searched, found.notes) == (3, ["db-0"], [report.SHARED])


@pytest.mark.parametrize("seed", range(12))
def test_its_short_cuts_agree_with_a_full_trial_of_each_pod(seed):
    dice, node_names = random_cluster.Dice(seed), [f"node-{i:02}" for i in range(12)]
    objects = [random_cluster.make_node(dice, name) for name in node_names]
    maker = random_cluster.PodMaker(dice, node_names)
    for i, template in enumerate([maker.pod("") for _ in range(15)]):
        for j in range(dice.randint(1, 8)):
            where = {"nodeName": dice.choice(node_names), "schedulerName": "default-scheduler"}
            objects.append(changed(template, metadata={"name": f"p{i}-{j}"}, spec=where))
    limits = {"cpu": dice.randint(1, 8)}
    quota = {"name": "q", "namespaces": ["default"], "nodeSelector": {}, "limits": limits}
    config = policy("decide", ["PoolQuota"], {"PoolQuota": {"quotas": [quota]}})
    engine, parsed = loaded([*random_cluster.make_groupings(dice), *objects], config)
    found, expected = audit(engine, parsed), set()
    for each in list(engine.cluster.placed.values()):
        with engine.what_if.trial(each):
            nodes = engine.cluster.all_nodes()
            verdicts = engine.what_if.filter(each.on(""), nodes, exhaustive=True)
        here = nodes.rows == engine.cluster.nodes[each.node_name].row
        for plugin, rejection in verdicts.found:
            if rejection.mask[here].any():
                elsewhere = bool(verdicts.fits.any()) if plugin == "PoolQuota" else None
                expected.add((each.key, plugin, elsewhere))
    got = {(each.pod.key, each.plugin, each.elsewhere) for each in found.refused + found.drifted}
    assert got == expected != set()


def test_the_command_groups_its_answer_and_fails_only_when_strict(tmp_path):
    quota = {"name": "q", "namespaces": ["default"], "nodeSelector": SPOT, "limits": {"pods": 1}}
    config = policy("decide", ["PoolQuota"], {"PoolQuota": {"quotas": [quota]}})
    pods = [owned_by("StatefulSet", pod(f"web-{i}", node="spot")) for i in range(2)]
    for name, content in (("cluster", [*NODES, *pods]), ("policy", config)):
        (tmp_path / name).write_text(json.dumps(content))

    def run(*flags):
        return CliRunner().invoke(app, ["audit", "--snapshot", str(tmp_path / "cluster"), *flags])

    flags = "--config", str(tmp_path / "policy")
    assert [run(*each).exit_code for each in (flags, ["--strict"], [*flags, "--strict"])] == [
        0,
        0,
        1,
    ]
    assert "StatefulSet default/o: 2 pods on spot; could go elsewhere" in run(*flags).stdout
    assert json.loads(run(*flags, "-o", "json").stdout)["refused"][0] == {
        "pod": "default/web-0",
        "node": "spot",
        "plugin": "PoolQuota",
        "text": "node(s) would exceed quota q for pods",
        "elsewhere": True,
        "audited": False,
        "workload": "StatefulSet default/o",
    }
