"""What `scheduler-config` writes, and that the real kube-scheduler takes it."""

import json
from collections import Counter

import pytest

from pilotage.testing import node, pod
from tests.support.serving import RULES, pilotage, policy

URL, ZONE = "http://127.0.0.1:1", "topology.kubernetes.io/zone"


def written(folder, config, url=URL):
    (folder / "policy.json").write_text(json.dumps(config))
    flags = "--config", "policy.json", "--url", url, "-o", "json"
    result = pilotage("scheduler-config", *flags, folder=folder)
    assert result.returncode == 0, result.stderr
    return json.loads(result.stdout)


@pytest.mark.parametrize(
    ("mode", "verbs"),
    [
        ("advise", [["filter", "preempt", "prioritize"], ["bind"]]),
        ("decide", [["filter", "preempt"], ["bind"]]),
        ("shadow", [["filter"]]),
    ],
)
def test_each_mode_registers_its_verbs(tmp_path, mode, verbs):
    extenders = written(tmp_path, {"mode": mode})["extenders"]
    assert [
        sorted(v for key, v in each.items() if key.endswith("Verb")) for each in extenders
    ] == verbs
    assert all(each["nodeCacheCapable"] for each in extenders)
    assert all(each.get("ignorable", False) == (mode == "shadow") for each in extenders)


def test_upstream_settings_are_passed_on_and_ours_are_not(tmp_path, scheduler):
    fit = {"scoringStrategy": {"type": "MostAllocated"}, "ignoredResources": ["a.b/c"]}
    args = {
        "NodeResourcesFit": fit,
        "DefaultPreemption": {"minCandidateNodesAbsolute": 7},
        "Coscheduling": {},
    }
    enabled = ["Slots", {"name": "ImageLocality", "weight": 4, "onError": "skip"}]
    config = policy("decide", enabled, args, load=RULES, percentageOfNodesToScore=100)
    config["profiles"][0]["plugins"]["queueSort"] = {
        "enabled": [{"name": "Coscheduling"}],
        "disabled": [{"name": "*"}],
    }
    result = written(tmp_path, config)
    (profile,) = result["profiles"]
    assert result["percentageOfNodesToScore"] == 100
    assert profile["plugins"]["multiPoint"] == {"enabled": [{"name": "ImageLocality", "weight": 4}]}
    assert {each["name"]: each["args"] for each in profile["pluginConfig"]} == {
        "NodeResourcesFit": fit | {"ignoredResources": ["a.b/c", "example.com/slot"]},
        "DefaultPreemption": args["DefaultPreemption"],
    }
    assert scheduler(result).child.poll() is None


def test_its_own_output_is_a_policy(tmp_path):
    moved = "http://127.0.0.1:2"
    assert written(tmp_path, written(tmp_path, {}), moved) == written(tmp_path, {}, moved)


def test_rules_that_are_taken_over_still_hold_under_a_burst(plane, stack):
    plane.create(*(node(f"n{i}", zone=f"z{min(i, 2)}") for i in range(9)))
    server = stack("decide", takeOver=["PodTopologySpread", "InterPodAffinity"])
    disabled = server.scheduler_config()["profiles"][0]["plugins"]["multiPoint"]["disabled"]
    assert disabled == [{"name": "PodTopologySpread"}, {"name": "InterPodAffinity"}]
    spread = {
        "maxSkew": 1,
        "topologyKey": ZONE,
        "whenUnsatisfiable": "DoNotSchedule",
        "labelSelector": {"matchLabels": {"app": "web"}},
    }
    apart = {"topologyKey": ZONE, "labelSelector": {"matchLabels": {"app": "db"}}}
    affinity = {"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [apart]}}
    plane.create_many(
        [
            pod(f"web-{i}", labels={"app": "web"}, topologySpreadConstraints=[spread])
            for i in range(30)
        ]
        + [pod(f"db-{i}", labels={"app": "db"}, affinity=affinity) for i in range(5)]
    )
    plane.wait_message("didn't match pod anti-affinity rules", "db", count=2)
    for name, each in (("web", 10), ("db", 1)):
        zones = Counter(min(int(at[1:]), 2) for at in plane.wait_bound(3 * each, name).values())
        assert zones == {0: each, 1: each, 2: each}
