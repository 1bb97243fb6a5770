"""Explanations, and the fixes that they suggest."""

import json
import os
import signal
import subprocess

import pytest
from rich.console import Console

from pilotage.cli.explain_view import render
from pilotage.insight.explainer import Explainer
from pilotage.testing import cluster, node, pod
from tests.support.objects import manifest
from tests.support.processes import isolated_env
from tests.support.serving import PILOTAGE, pilotage

REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"
ZONE, WEB = "topology.kubernetes.io/zone", {"app": "web"}
TERM = {"topologyKey": ZONE, "labelSelector": {"matchLabels": WEB}}
CORDON = "node.kubernetes.io/unschedulable:NoSchedule"
PORT = {"containers": [{"name": "c", "ports": [{"containerPort": 80, "hostPort": 80}]}]}
SSD = {
    "nodeSelectorTerms": [
        {"matchExpressions": [{"key": "disk", "operator": "In", "values": ["ssd"]}]}
    ]
}


def spread(skew=1, action="DoNotSchedule"):
    return {
        "labels": WEB,
        "topologySpreadConstraints": [TERM | {"maxSkew": skew, "whenUnsatisfiable": action}],
    }


CROWDED = [
    node("a", zone="1"),
    node("b", zone="2", cpu=0),
    *(pod(f"w{i}", labels=WEB, node="a") for i in range(2)),
]
TAINTED = [
    node("a", taints=["gpu=yes:NoSchedule"]),
    node("b", taints=["gpu=yes:NoSchedule"], cpu=0),
]


# The text of a fix, the cluster, the pod, and the pod or node as someone who followed it wrote it.
@pytest.mark.parametrize(
    ("text", "objects", "before", "after"),
    [
        ("tolerate gpu=yes", TAINTED, {}, {"tolerations": [{"key": "gpu", "value": "yes"}]}),
        (
            "ask for at most 2500m of cpu",
            [node("a"), pod("x", cpu=5.5, node="a")],
            {"cpu": 4},
            {"cpu": "2500m"},
        ),
        (
            "ask for at most 953Mi of memory",
            [node("a", memory="1G")],
            {"memory": "2G"},
            {"memory": "953Mi"},
        ),
        (
            "drop the node selector disk=ssd",
            [node("a", zone="1")],
            {"nodeSelector": {"disk": "ssd", ZONE: "1"}},
            {"nodeSelector": {ZONE: "1"}},
        ),
        (
            "drop the node affinity disk=ssd",
            [node("a")],
            {"affinity": {"nodeAffinity": {REQUIRED: SSD}}},
            {},
        ),
        ("drop the host port 80/TCP", [node("a"), pod("x", node="a", **PORT)], PORT, {}),
        ("drop nodeName gone", [node("a")], {"node": "gone"}, {}),
        ("uncordon a", [node("a", unschedulable=True, taints=[CORDON])], {}, node("a")),
        (f"allow a skew of 3 over {ZONE}", CROWDED, spread(), spread(3)),
        (
            f"make the spread over {ZONE} ScheduleAnyway",
            CROWDED,
            spread(),
            spread(action="ScheduleAnyway"),
        ),
        (
            f"drop the pod anti-affinity to app=web by {ZONE}",
            CROWDED,
            {"affinity": {"podAntiAffinity": {REQUIRED: [TERM]}}},
            {},
        ),
        (
            f"drop the pod affinity to app=web by {ZONE}",
            [node("a", zone="1")],
            {"affinity": {"podAffinity": {REQUIRED: [TERM]}}},
            {},
        ),
    ],
)
def test_a_pod_fits_once_a_suggested_fix_is_applied(text, objects, before, after):
    world, stuck = cluster(*objects), pod("p", **{"cpu": 1} | before)
    explanation = world.explain(stuck)
    assert explanation["chosen"] is None
    assert {"text": text, "nodes": ["a"]} in explanation["fixes"]
    if "kind" in after:
        world.add(after)
    assert world.fits(stuck if "kind" in after else pod("p", **{"cpu": 1} | after)) == ["a"]


def test_where_no_single_change_is_enough_the_closest_node_is_named():
    world = cluster(
        node("far", cpu=1, taints=["x:NoSchedule"], unschedulable=True),
        node("near", cpu=1, taints=["x:NoSchedule"]),
    )
    explanation = world.explain(pod("p", cpu=2))
    assert (explanation["fixes"], explanation["closest"]) == ([], "near")
    assert [each["detail"] for each in explanation["nodes"]["near"]["reasons"]] == [
        "x:NoSchedule",
        "needs 2, and the node has only 1 in all",
    ]


def test_details_name_the_pod_that_repels_and_the_zone_of_the_volume():
    volume = manifest("v1", "PersistentVolume", "disk", labels={ZONE: "2"}, spec={})
    claim = manifest("v1", "PersistentVolumeClaim", "data", spec={"volumeName": "disk"})
    loner = pod("loner", node="a", affinity={"podAntiAffinity": {REQUIRED: [TERM]}})
    world = cluster(node("a", zone="1"), node("b", zone="1"), volume, claim, loner)
    asked = pod(
        "p", labels=WEB, volumes=[{"name": "v", "persistentVolumeClaim": {"claimName": "data"}}]
    )
    assert [each["detail"] for each in world.explain(asked)["nodes"]["b"]["reasons"]] == [
        f"volume disk is in 2, node has {ZONE}=1",
        f"default/loner keeps pods with app=web out of {ZONE}=1",
    ]


@pytest.mark.parametrize(
    ("spec", "says"),
    [
        ({"schedulingGates": [{"name": "quota"}]}, "scheduling gates (quota)"),
        ({"schedulerName": "volcano"}, "schedulerName is volcano"),
        ({"resourceClaims": [{"name": "gpu"}]}, "Pilotage does not judge"),
    ],
)
def test_a_cause_that_lies_elsewhere_is_noted(spec, says):
    assert says in cluster(node("a")).explain(pod("p", **spec))["notes"][0]


def test_a_bound_pod_is_judged_as_if_it_were_not_there_yet():
    bound = pod("p", cpu=8, node="a")
    assert cluster(node("a"), node("b"), bound).fits(bound) == ["a", "b"]


def test_the_text_stays_short_and_harmless_with_thousands_of_nodes(tmp_path):
    nodes = [
        node(f"n{i}", cpu=f"{i + 1}m", taints=[f"\x1b[31m[red]t{i % 50}:NoSchedule"])
        for i in range(5000)
    ]
    (tmp_path / "cluster.json").write_text(json.dumps([*nodes, pod("p", cpu=8)]))
    text = pilotage("explain", "--snapshot", "cluster.json", folder=tmp_path).stdout.decode()
    assert text.startswith("default/p fits on none of 5,000 nodes.\n")
    assert len(text.splitlines()) < 25
    assert "\x1b" not in text
    assert r"\x1b[31m[red]t" in text


@pytest.mark.parametrize(("width", "numbered"), [(60, True), (110, True), (300, False)])
def test_the_score_table_never_breaks_a_nodes_name(width, numbered):
    names = [f"ip-10-0-123-{i}.eu-west-1.compute.internal" for i in range(5)]
    world = cluster(*map(node, names), pod("p", cpu=1))
    engine, out = world._engine, Console(width=width)
    explaining = Explainer(engine).explaining(engine.cluster.pods["default/p"])
    with explaining as explanation, out.capture() as captured:
        out.print(render(explanation, width))
    text = captured.get()
    assert all(word in text for word in (*names, "NodeResourcesFit"))
    assert ("#5" in text) == numbered


@pytest.mark.parametrize(
    ("args", "says"),
    [
        (["-n", "shpo"], b"It has no pods. Did you mean 'shop'?"),
        (["pod.yaml"], b"For a file, give -f pod.yaml"),
    ],
)
def test_a_slip_on_the_command_line_gets_a_hint(tmp_path, args, says):
    result = pilotage("explain", "--demo", *args, folder=tmp_path)
    assert says in result.stdout + result.stderr


def test_an_unknown_pod_gets_the_nearest_name(tmp_path):
    result = pilotage("explain", "--demo", "web-3", folder=tmp_path)
    assert (result.returncode, result.stderr) == (
        2,
        b"error: there is no pod default/web-3. Did you mean 'shop/web-3'?\n",
    )


def test_long_output_reaches_a_slow_reader_whole(tmp_path):
    (tmp_path / "cluster.json").write_text(
        json.dumps([*(node(f"n{i}") for i in range(2000)), pod("p")])
    )
    command = [PILOTAGE, "explain", "--snapshot", "cluster.json", "-o", "json"]
    env = isolated_env(tmp_path, PYTHONUNBUFFERED="1")
    with subprocess.Popen(command, cwd=tmp_path, env=env, stdout=subprocess.PIPE) as child:
        # The write has begun, and cannot end before the pipe is read.
        start = os.read(child.stdout.fileno(), 1)
        child.send_signal(signal.SIGALRM)
        output = start + child.stdout.read()
    assert len(json.loads(output)[0]["nodes"]) == 2000
