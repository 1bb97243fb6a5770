"""A simulation of a live cluster, checked by the real kube-scheduler."""

import json
import random

from pilotage.testing import node, pod
from tests.support.applied import owned, workload
from tests.support.objects import gang, priority_class
from tests.support.processes import wait_for
from tests.support.serving import pilotage

HOST, ZONE = "kubernetes.io/hostname", "topology.kubernetes.io/zone"
REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"


def about(app, key):
    return {"labelSelector": {"matchLabels": {"app": app}}, "topologyKey": key}


def templates():
    spread = about("web", ZONE) | {"maxSkew": 1, "whenUnsatisfiable": "DoNotSchedule"}
    ingress = pod("ingress", cpu="200m")
    ingress["spec"]["containers"][0]["ports"] = [{"containerPort": 80, "hostPort": 80}]
    tolerant = [{"key": "gpu", "operator": "Exists"}]
    return [
        (pod("cache", cpu="300m", affinity={"podAffinity": {REQUIRED: [about("db", HOST)]}}), 4),
        (pod("db", cpu=2, affinity={"podAntiAffinity": {REQUIRED: [about("db", ZONE)]}}), 4),
        (pod("web", cpu="700m", memory="1Gi", topologySpreadConstraints=[spread]), 14),
        (ingress, 9),
        (pod("train", cpu=1, gpu=3, tolerations=tolerant), 4),
        (pod("urgent", cpu=6, nodeSelector={HOST: "n1"}, priorityClassName="high"), 1),
        (pod("batch", cpu="1500m", memory="3Gi"), 12),
    ]


def test_kube_scheduler_accepts_every_placement(plane, scheduler, tmp_path):
    dice = random.Random(3)
    plane.create(priority_class("high", 1000))
    plane.create(*(node(f"n{i}", cpu=dice.choice([6, 8]), zone=f"z{i % 3}") for i in range(8)))
    plane.create(*(node(f"g{i}", gpu=4, zone=f"z{i}", taints=["gpu:NoSchedule"]) for i in range(3)))
    moved = [owned(pod(f"moved-{i}", cpu=1, node="n0")) for i in range(3)]
    waiting = gang("job", 3, cpu=1)
    plane.create(*moved, *waiting, pod("victim", cpu=4, node="n1"))
    sets = [workload("StatefulSet", each, replicas=count) for each, count in templates()]
    (tmp_path / "new.json").write_text(json.dumps(sets))

    def versions():
        items = (*plane.pods().values(), *plane.call("GET", "/api/v1/nodes")["items"])
        return [each["metadata"]["resourceVersion"] for each in items]

    before = versions()
    flags = "--kubeconfig", plane.kubeconfig, "-f", "new.json", "--drain", "n0", "-o", "json"
    done = pilotage("simulate", *flags, folder=tmp_path)
    assert done.returncode == 0, done.stderr
    assert versions() == before
    result = json.loads(done.stdout)
    assert result["preempted"] == ["default/victim"]
    assert len(result["placed"]) > 30
    assert len(result["pending"]) > 3

    manifests = {each["metadata"]["name"]: each for each in (*moved, *waiting)}
    for each in (*manifests.values(), pod("victim")):
        plane.delete(each)
    for each, count in templates():
        app = each["metadata"]["name"]
        for name in (f"{app}-{i}" for i in range(count)):
            manifests[name] = each | {"metadata": {"name": name, "labels": {"app": app}}}
    cordon = {"key": "node.kubernetes.io/unschedulable", "effect": "NoSchedule"}
    plane.patch(node("n0"), {"spec": {"unschedulable": True, "taints": [cordon]}})
    scheduler()

    def create(key, node_name=None):
        each = manifests[key.removeprefix("default/")]
        spec = each["spec"] | {"nodeName": None}
        if node_name:
            term = {
                "matchFields": [{"key": "metadata.name", "operator": "In", "values": [node_name]}]
            }
            pin = {"nodeAffinity": {REQUIRED: {"nodeSelectorTerms": [term]}}}
            spec["affinity"] = spec.get("affinity", {}) | pin
            # The pin must not narrow the zones that a spread constraint compares.
            spreads = spec.get("topologySpreadConstraints", ())
            spec["topologySpreadConstraints"] = [
                s | {"nodeAffinityPolicy": "Ignore"} for s in spreads
            ]
        return plane.create(each | {"spec": spec})[0]

    for key, placement in result["placed"].items():
        made = create(key, placement["node"])
        bound = wait_for(lambda made=made: plane.get(made)["spec"].get("nodeName"), plane.messages)
        assert bound == placement["node"]
    for key in result["pending"]:
        create(key)
    plane.wait_message("nodes are available", count=len(result["pending"]))
    assert set(plane.bound()) == {key.removeprefix("default/") for key in result["placed"]}
