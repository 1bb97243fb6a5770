"""What an answer had to do without is said, and the same question gets the same bytes."""

import json

import pytest

from pilotage.model import BadInput
from pilotage.testing import node, pod
from tests.support.applied import deployed, mounting, workload
from tests.support.gpus import hami_node, share
from tests.support.objects import manifest
from tests.support.serving import pilotage, policy

SHARES = policy("decide", ["ReplicaShare"])
RUNNING = [node("a"), *deployed(workload("Deployment", pod("web")), "a"), pod("waiting")]


def without(kind, objects):
    return [each for each in objects if each["kind"] != kind]


@pytest.mark.parametrize("command", ["explain", "simulate", "diagnose"])
def test_a_snapshot_that_was_made_for_another_policy_is_a_warning(tmp_path, command):
    (tmp_path / "shares.json").write_text(json.dumps(SHARES))
    config = "--config=shares.json"

    def run(*saved_with):
        saved = pilotage("snapshot", "--demo", *saved_with, folder=tmp_path).stdout
        return pilotage(command, "--snapshot=-", config, "-ojson", folder=tmp_path, stdin=saved)

    lacking = run()
    assert b"was saved without Deployment (deployments), Job (jobs)" in lacking.stderr
    assert (b"was saved without" in lacking.stdout) == (command != "diagnose")
    assert run(config).stderr == b""


@pytest.mark.parametrize(
    ("objects", "config", "lacks"),
    [
        (RUNNING, SHARES, None),
        (without("Deployment", RUNNING), None, None),
        (without("Deployment", RUNNING), SHARES, "Deployment"),
        (without("ReplicaSet", RUNNING), SHARES, "ReplicaSet"),
        ([node("a"), pod("p", volumes=mounting("data"))], None, "PersistentVolumeClaim"),
        (RUNNING, policy("decide", ["Own"], load=["own.py"]), "Rack"),
    ],
)
def test_a_file_with_no_record_is_judged_by_what_it_has(simulate, tmp_path, objects, config, lacks):
    (tmp_path / "own.py").write_text(
        "from pilotage.framework import Plugin\n"
        "from pilotage.model import Kind, Object\n"
        "class Own(Plugin):\n"
        "    kinds = (Kind('a.io/v1', 'Rack', 'racks', lambda meta, _: Object(*meta)),)\n"
        "    def filter(self, pod, node): return None\n"
    )
    notes = simulate(objects, config=config).get("notes", [])
    assert [f"without {lacks} (" in note for note in notes] == [True] * bool(lacks)


def test_a_snapshot_of_a_later_format_is_refused(simulate):
    with pytest.raises(BadInput, match="'pilotage/v3' needs a later release"):
        simulate([node("a"), manifest("pilotage/v3", "Snapshot", "snapshot")])


def test_custom_workloads_are_listed_as_left_out(simulate):
    template = {"spec": pod("p")["spec"]}
    applied = [
        manifest("argoproj.io/v1alpha1", "Rollout", "web", "shop", spec={"template": template}),
        manifest("postgresql.cnpg.io/v1", "Cluster", "db", spec={"instances": 3}),
        manifest("monitoring.coreos.com/v1", "ServiceMonitor", "web", spec={}),
        manifest("networking.k8s.io/v1", "Ingress", "web", spec={}),
    ]
    result = simulate([node("a")], applied)
    assert result["leftOut"] == ["Rollout shop/web", "Cluster db"]
    assert result["notes"] == [
        "the controllers of ServiceMonitor may make pods, which are left out"
    ]
    assert "Left out\n  Rollout shop/web" in simulate([node("a")], applied, text=True)
    assert "leftOut" not in simulate([node("a")], [pod("p")])


def test_the_same_simulation_gives_the_same_bytes(tmp_path):
    (tmp_path / "policy.json").write_text(json.dumps(policy("decide", ["GPUShare"])))
    cluster = [hami_node("a", 2), hami_node("b", 2), *(share(f"p{i}", 6000) for i in range(9))]
    flags = "simulate", "--snapshot=-", "--config=policy.json", "--add-node=a", "-ojson"
    first, *others = (
        pilotage(
            *flags,
            folder=tmp_path,
            stdin=json.dumps(cluster).encode(),
            env={"PYTHONHASHSEED": seed},
        ).stdout
        for seed in "123"
    )
    assert b"hami.io/vgpu-node" in first
    assert others == [first, first]
