"""Manifests as people write them: their slips, and the defaults that they get."""

import json

import pytest
from structlog.testing import capture_logs

from pilotage.model import BadInput
from pilotage.simulator.manifests import Manifests
from pilotage.testing import cluster, node, pod
from tests.support.objects import manifest
from tests.support.serving import pilotage

REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"
TEMPLATE = {"spec": {"containers": [{"name": "c"}]}}
ONE_CPU = manifest(
    "v1", "LimitRange", "small", spec={"limits": [{"type": "Container", "default": {"cpu": 1}}]}
)


def deployment(version="apps/v1", kind="Deployment", **spec):
    return manifest(version, kind, "web", spec={"template": TEMPLATE, **spec})


def container(**fields):
    return pod("web", containers=[{"name": "c", **fields}])


def read(folder, *objects):
    (folder / "in.json").write_text(json.dumps(objects))
    return Manifests.read([folder / "in.json"], "default")


@pytest.mark.parametrize(
    ("written", "says"),
    [
        (deployment(kind="Deploymnet"), "Deploymnet web: kind: .* mean 'Deployment'"),
        (deployment("v1", "Pdo"), "mean 'Pod'"),
        (deployment("v1", "Pods"), "mean 'Pod'"),
        (deployment("extensions/v1beta1"), "apiVersion: a Deployment is in apps/v1"),
        (deployment("apps/v1", "Job"), "apiVersion: a Job is in batch/v1"),
        (deployment(replica=3), "Deployment web: spec.replica: .* mean 'replicas'"),
        (deployment(nodeSelector={}), "spec.nodeSelector: .* belongs in the pod's spec"),
        (deployment(template=TEMPLATE | {"affinity": {}}), "template.affinity: .* pod's spec"),
        (deployment(selector={"app": "web"}), "Deployment web: spec.selector.app: "),
        (container(tolerations=[]), r"containers\[0\].tolerations: .* pod's spec"),
        (container(requests={}), "belongs under resources"),
        (container(resources={"cpu": 1}), "belongs under requests or limits"),
        (container(resources={"limits": {"gpu": 1}}), "limits.gpu: .* mean 'nvidia.com/gpu'"),
        (container(resources={"limits": {"Memory": 1}}), "mean 'memory'"),
        (pod("web", nodeAffinity={}), "belongs under affinity"),
        (pod("web", tolerations=[{"vaule": "a"}]), "mean 'value'"),
        (pod("web", tolerations=[{"operater": "Exists"}]), "mean 'operator'"),
        (
            pod("web", affinity={"podAntiAffinity": {REQUIRED: [{"matchLabels": {}}]}}),
            "belongs under labelSelector",
        ),
        (pod("web") | {"metadata": {"name": "web", "lables": {}}}, "mean 'labels'"),
    ],
)
def test_a_slip_that_would_change_the_answer_is_named(tmp_path, written, says):
    with pytest.raises(BadInput, match=says):
        read(tmp_path, written)


def test_a_custom_workload_is_passed_over_with_a_warning(tmp_path):
    knative = manifest("serving.knative.dev/v1", "Service", "shop", spec={"template": TEMPLATE})
    with capture_logs() as logs:
        assert read(tmp_path, knative, manifest("v1", "ConfigMap", "quiet")).workloads == []
    (warning,) = logs
    assert "Service shop is passed over" in warning["event"]


def test_files_with_no_pod_say_what_they_have(tmp_path):
    stdin = json.dumps(manifest("v1", "ConfigMap", "a")).encode()
    result = pilotage("explain", "--demo", "-f", "-", folder=tmp_path, stdin=stdin)
    assert result.stderr == b"error: standard input: there is no pod to explain, only ConfigMap\n"


def test_a_snapshot_with_a_misspelt_kind_still_opens_and_warns(tmp_path):
    stdin = json.dumps([node("a") | {"kind": "Nodes"}, pod("web")]).encode()
    result = pilotage("explain", "--snapshot", "-", folder=tmp_path, stdin=stdin)
    assert result.returncode == 0
    assert b"Did you mean 'Node'?" in result.stderr
    assert b"has no nodes" in result.stderr


def test_a_snapshot_with_a_misspelt_field_still_opens_and_warns(tmp_path):
    stdin = "\n---\n".join(map(json.dumps, (node("a"), pod("p", nodeSelecter={"a": "b"})))).encode()
    result = pilotage("explain", "--snapshot", "-", "-ojson", folder=tmp_path, stdin=stdin)
    assert json.loads(result.stdout)[0]["chosen"] == "a"
    assert b"Did you mean 'nodeSelector'?" in result.stderr


def test_a_folder_with_a_kustomization_says_how_to_render_it(tmp_path):
    (tmp_path / "kustomization.yaml").write_text("resources: [web.yaml]")
    with pytest.raises(BadInput, match="kubectl kustomize"):
        Manifests.read([tmp_path], "default")


def test_a_limit_range_counts_for_its_namespace_wherever_it_stands_in_the_file():
    world = cluster(node("a", cpu=1), pod("first", node="a"), ONE_CPU)
    assert world.fits(pod("second")) == []
    assert world.fits(pod("second", namespace="other")) == ["a"]


def test_replicas_get_the_limit_range_of_the_cluster_under_every_policy(tmp_path):
    (tmp_path / "cluster.json").write_text(json.dumps([node("a", cpu=3), ONE_CPU]))
    (tmp_path / "other.yaml").write_text("mode: decide")
    flags = "--snapshot=cluster.json", "-f-", "--fill", "--compare=other.yaml", "-ojson"
    result = pilotage("simulate", *flags, folder=tmp_path, stdin=json.dumps(deployment()).encode())
    assert [len(each["placed"]) for each in json.loads(result.stdout)["policies"].values()] == [
        3,
        3,
    ]


def test_a_node_selector_may_not_contradict_the_runtime_class():
    kata = manifest(
        "node.k8s.io/v1", "RuntimeClass", "kata", scheduling={"nodeSelector": {"a": "b"}}
    )
    with pytest.raises(BadInput, match=r"spec\.nodeSelector\.a: conflicts with RuntimeClass kata"):
        cluster(kata).fits(pod("web", runtimeClassName="kata", nodeSelector={"a": "c"}))


def test_a_runtime_class_that_is_not_known_is_a_warning():
    with capture_logs() as logs:
        assert cluster(node("a")).fits(pod("web", runtimeClassName="unheard-of")) == ["a"]
    assert "RuntimeClass 'unheard-of' is not known" in logs[0]["event"]
