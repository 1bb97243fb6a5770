"""`snapshot` and `explain` on a live cluster."""

import json
import os
import subprocess

import pytest

from pilotage.testing import node, pod
from tests.support import binaries, differential
from tests.support.objects import manifest
from tests.support.processes import isolated_env
from tests.support.serving import PILOTAGE, pilotage


@pytest.mark.skipif(
    not binaries.KUBERNETES_VERSION.startswith("1.34"), reason="The random pods use fields of 1.34"
)
def test_a_snapshot_explains_every_pod_as_the_live_cluster_does(plane, tmp_path):
    probes, _ = differential.build(plane, seed=4, probes=40)
    plane.create_many(probes)
    live = "--kubeconfig", plane.kubeconfig
    assert pilotage("snapshot", "a.json.gz", *live, folder=tmp_path).returncode == 0
    (tmp_path / "a.yaml").write_bytes(
        pilotage("snapshot", "-o", "yaml", *live, folder=tmp_path).stdout
    )
    sources = live, ("--snapshot", "a.json.gz"), ("--snapshot", "a.yaml")
    first, *others = (
        json.loads(pilotage("explain", "-o", "json", "--seed", 1, *each, folder=tmp_path).stdout)
        for each in sources
    )
    differential.remove_controllers(plane)
    assert len(first) == 40
    assert "kind: KubernetesVersion" in (saved := (tmp_path / "a.yaml").read_text())
    assert "version: v1.34" in saved
    assert others == [first, first]


def test_a_snapshot_holds_nothing_secret(plane, tmp_path):
    container = {
        "name": "c",
        "image": "app",
        "env": [{"name": "A", "value": "hunter2"}],
        "command": ["hunter2"],
        "args": ["hunter2"],
    }
    notes = {
        "kubectl.kubernetes.io/last-applied-configuration": "hunter2",
        "monitoring/checks": '{"password": "hunter2"}',
        "db-url": "postgres://admin:hunter2@db/shop",
        "pilotage/datasets": "tokens",
    }
    volumes = [{"name": "v", "csi": {"driver": "a.b", "volumeAttributes": {"key": "hunter2"}}}]
    template = {"metadata": {"labels": {"a": "b"}}, "spec": {"containers": [container]}}
    plane.create(
        pod("web", annotations=notes, containers=[container], volumes=volumes),
        manifest(
            "apps/v1",
            "ReplicaSet",
            "web",
            spec={"selector": {"matchLabels": {"a": "b"}}, "template": template},
        ),
    )
    saved = pilotage("snapshot", "--kubeconfig", plane.kubeconfig, folder=tmp_path).stdout
    assert b"hunter2" not in saved
    assert b'"annotations":{"pilotage/datasets":"tokens"}' in saved


def test_kubectl_runs_it_as_a_plugin_with_its_context_and_namespace(plane, tmp_path):
    plane.create(node("a"), manifest("v1", "Namespace", "shop"), pod("web", namespace="shop"))
    files = plane.write_kubeconfig("elsewhere"), plane.write_kubeconfig("shop", namespace="shop")
    env = isolated_env(
        tmp_path, KUBECONFIG=os.pathsep.join(map(str, files)), PATH=str(PILOTAGE.parent)
    )

    def explain(*flags):
        command = [binaries.kubernetes("kubectl"), "pilotage", "explain", "web", *flags]
        return subprocess.run(command, env=env, capture_output=True, text=True)

    assert explain().returncode == 2
    for flags in (["--context", "shop"], ["-n", "shop"]):
        assert explain(*flags).stdout.startswith("shop/web fits on 1 of 1 node, and would go to a.")
