"""`pilotage diagnose`, and the demo cluster that shows it off."""

import json

import pytest

from pilotage.testing import node, pod
from tests.support.diagnosis import DEMO_POLICY, write_snapshot
from tests.support.serving import pilotage


def run(folder, *args):
    result = pilotage(*args, folder=folder)
    assert result.returncode == 0, result.stderr
    return result.stdout.decode()


def test_the_demo_shows_every_finding(tmp_path):
    report = json.loads(run(tmp_path, "diagnose", "--demo", "-o", "json"))
    assert {each["check"] for each in report["findings"]} == {
        *("pending", "fragmentation", "overdue", "gated", "gangs", "PoolQuota", "stranded-gpus"),
        *(
            "allocatable",
            "requests-low",
            "requests-high",
            "one-node",
            "one-zone",
            "FairShare",
            "moves",
        ),
    }
    assert report["summary"]["nodes"] == 18
    assert report["summary"]["usageSources"] == ["MadeUpUsage"]
    chosen = {group["pods"][0]: group["node"] for group in report["pending"]}
    assert [chosen[key] for key in ("shop/web-3", "ml/speech-1", "ml/train-0")] == [
        "cpu-a1",
        "share-c1",
        None,
    ]


@pytest.mark.parametrize("name", ["shop/web-3", "ml/train-0"])
def test_the_demo_policy_judges_ordinary_pods_as_the_default_one_does(tmp_path, name):
    (tmp_path / "default.json").write_text("{}")
    [demo], [default] = (
        json.loads(run(tmp_path, "explain", name, "--demo", "--config", config, "-o", "json"))
        for config in (DEMO_POLICY, "default.json")
    )
    assert [each for each in demo.pop("notes") if " is audited" not in each] == default.pop("notes")
    assert demo == default


def test_a_healthy_cluster_has_nothing_to_report(tmp_path):
    snapshot = write_snapshot(tmp_path, [node("a"), pod("web", cpu=2, node="a")])
    lines = run(tmp_path, "diagnose", "--snapshot", snapshot).splitlines()
    assert lines[0].strip() == "1 node, 1 pod, 0 pending: nothing to report."
    assert ["cpu", "8", "2", "6", "6", "on", "a"] in [line.split() for line in lines]


def test_the_clusters_words_stay_text(tmp_path):
    gate = {"name": "[bold]x[/bold]\x1b[2J\nerror: forged"}
    snapshot = write_snapshot(tmp_path, [node("a\x1b]0;x\x07"), pod("p", schedulingGates=[gate])])
    text = run(tmp_path, "diagnose", "--snapshot", snapshot)
    assert r"default/p: [bold]x[/bold]\x1b[2J\nerror: forged" in text
    assert "\x1b" not in text


def test_sums_beyond_64_bits_are_still_json(tmp_path):
    snapshot = write_snapshot(tmp_path, [node(f"n{i}", memory="1Ei") for i in range(20)])
    report = json.loads(run(tmp_path, "diagnose", "--snapshot", snapshot, "-o", "json"))
    assert report["resources"]["memory"]["free"] == 20 * 2**60


def test_a_missing_snapshot_is_bad_input(tmp_path):
    result = pilotage("diagnose", "--snapshot", "nowhere.json", folder=tmp_path)
    assert result.returncode == 2
    assert b"nowhere.json" in result.stderr
