"""The chart and the plain manifests, against the real API server and what the code declares."""

import json
from importlib.metadata import entry_points

import pytest
import yaml

from pilotage import __version__
from pilotage.cli.source import Source
from pilotage.framework.policy import parse_policy
from pilotage.kube.permissions import needed
from pilotage.testing import node, pod
from tests.support import binaries, chart
from tests.support.chart import MANIFESTS, install, kubectl, one, render
from tests.support.control_plane import ControlPlane
from tests.support.objects import gang, manifest, priority_class
from tests.support.processes import wait_for
from tests.support.serving import pilotage

OURS = {"schedulerName": "pilotage"}
STRICT = "--validate=strict", "--dry-run=server", "--warnings-as-errors"
PLUGINS = sorted(
    each.name
    for each in entry_points(group="pilotage.plugins")
    if each.module.startswith("pilotage_plugins.")
)
ARGS = {
    "PoolQuota": {
        "quotas": [
            {"name": "a", "namespaces": ["a"], "nodeSelector": {"a": "b"}, "limits": {"cpu": 1}}
        ]
    },
    "ReplicaShare": {"rules": [{"name": "a", "nodeSelector": {"a": "b"}, "maxPercent": 30}]},
}


def profile(enabled=(), disabled=(), args=ARGS):
    sets = {"enabled": enabled, "disabled": disabled}
    return {
        "plugins": {"multiPoint": {key: [{"name": x} for x in each] for key, each in sets.items()}},
        "pluginConfig": [{"name": x, "args": args[x]} for x in enabled if x in args],
    }


def test_generated_files_and_versions_are_current():
    for path, text in chart.generated().items():
        assert path.read_text() == text, "run `make manifests`"
    plain = yaml.safe_load((MANIFESTS / "plain/policy.yaml").read_text())
    assert yaml.safe_load(one(render(), "ConfigMap")["data"]["policy.yaml"]) == plain
    for path in ("plain/pilotage.yaml", "kube-scheduler/static-pod.yaml"):
        assert f"pilotage:{__version__}" in (MANIFESTS / path).read_text()
    chart.run_tool(
        binaries.helm(), "lint", "--strict", "--kube-version=1.34.3", MANIFESTS / "chart"
    )


def test_the_api_server_accepts_every_manifest(plane):
    plane.create(yaml.safe_load((MANIFESTS / "plain/namespace.yaml").read_text()))
    full = {
        "plugins": {"a.py": "x = '{{ 1 }}'\n"},
        "pluginsConfigMap": "mine",
        "extraRules": [{"apiGroups": [""], "resources": ["configmaps"], "verbs": ["list"]}],
        "extraArgs": ["--record=/recorded"],
        "extraEnv": [{"name": "A", "value": "b"}],
        "extraVolumes": [{"name": "recorded", "emptyDir": {}}],
        "extraVolumeMounts": [{"name": "recorded", "mountPath": "/recorded"}],
        "imagePullSecrets": [{"name": "pull"}],
        "nodeSelector": {"pool": "system"},
        "tolerations": [{"operator": "Exists"}],
        "podAnnotations": {"a": "b"},
    }
    for values in ({}, full, {"policy": {"mode": "shadow"}}):
        assert "deployment.apps" in kubectl(
            plane, "apply", *STRICT, "-f-", stdin=chart.template(values)
        )
    assert "configmap/pilotage-" in kubectl(plane, "apply", *STRICT, "-k", MANIFESTS)
    for name in ("rbac.yaml", "static-pod.yaml"):
        kubectl(plane, "apply", *STRICT, "-f", MANIFESTS / "kube-scheduler" / name)
    # The namespace enforces the restricted Pod Security Standard.
    template = one(install(plane, full), "Deployment")["spec"]["template"]
    own = manifest("v1", "Pod", "own", "pilotage", spec=template["spec"])
    wait_for(lambda: plane.http.post("/api/v1/namespaces/pilotage/pods", json=own).is_success)


def test_a_change_of_policy_or_plugin_restarts_the_pods():
    changes = {}, {"policy": {"mode": "advise"}}, {"plugins": {"a.py": ""}}
    templates = [one(render(each), "Deployment")["spec"]["template"] for each in changes]
    assert len({json.dumps(each["metadata"]) for each in templates}) == 3
    generated = yaml.safe_load_all(
        chart.run_tool(binaries.kubernetes("kubectl"), "kustomize", MANIFESTS)
    )
    objects = list(generated)
    assert one(objects, "ConfigMap")["metadata"]["name"] in json.dumps(one(objects, "Deployment"))


def test_kube_scheduler_does_not_depend_on_a_shadow():
    spec = one(render({"policy": {"mode": "shadow"}}), "Deployment")["spec"]["template"]["spec"]
    assert "8889" not in json.dumps(spec["containers"])
    assert not any("startupProbe" in each for each in spec["initContainers"])


def test_the_chart_refuses_to_fight_the_cluster_s_scheduler():
    with pytest.raises(AssertionError, match="would fight"):
        render({"policy": {"profiles": [{"schedulerName": "default-scheduler"}]}})


PROMETHEUS = {"LoadAware": {"source": {"type": "Prometheus", "url": "http://127.0.0.1:9"}}}
POLICIES = {
    "default": {},
    "shadow": {"mode": "shadow", "profiles": [profile(["Evictor", "GPUShare"])]},
    "shadow with a queue": {"mode": "shadow", "profiles": [profile(["Backfill"])]},
    "some disabled": {"profiles": [profile(disabled=["Coscheduling", "InterPodAffinity"])]},
    **{
        f"{argument} in {mode} mode": {
            "mode": mode,
            "profiles": [profile(["Coscheduling"], args={"Coscheduling": {argument: True}})],
        }
        for argument in ("inferGangs", "enqueueVolcanoGroups")
        for mode in ("decide", "shadow")
    },
    "usage from Prometheus": {"profiles": [profile(["LoadAware"], args=PROMETHEUS)]},
    **{name: {"profiles": [profile([name], ["*"])]} for name in PLUGINS},
}


@pytest.mark.parametrize("name", POLICIES)
def test_the_role_grants_exactly_what_the_plugins_declare(name):
    objects = render({"policy": POLICIES[name]})
    policy = parse_policy(yaml.safe_load(one(objects, "ConfigMap")["data"]["policy.yaml"]))
    assert {
        (verb, rule["apiGroups"][0], resource)
        for rule in one(objects, "ClusterRole")["rules"]
        for resource in rule["resources"]
        for verb in rule["verbs"]
    } == {right[:3] for right in needed(Source(demo=True).engine(policy), None)}


@pytest.mark.parametrize(
    ("values", "granted"),
    [
        ({}, False),
        ({"routing": {"enabled": True}}, False),
        ({"queue": {"enabled": True}}, True),
        ({"routing": {"enabled": True, "gate": True}}, True),
    ],
)
def test_pods_may_be_patched_only_where_the_queue_is_used(values, granted):
    rule = {"apiGroups": [""], "resources": ["pods"], "verbs": ["patch"]}
    assert (rule in one(render(values), "ClusterRole")["rules"]) == granted


@pytest.mark.parametrize(
    ("version", "served"), [("1.35.4", "v1beta1"), ("1.36.0-gke.1", "v1"), ("v1.40", "v1")]
)
def test_routing_uses_the_api_version_that_the_cluster_serves(version, served):
    values = {"routing": {"enabled": True}, "scheduler": {"extraArgs": ["--v=4"]}}
    objects = render(values, version=version)
    assert one(objects, "MutatingAdmissionPolicy")["apiVersion"].endswith(f"/{served}")
    assert (
        "--v=4"
        in one(objects, "Deployment")["spec"]["template"]["spec"]["containers"][0]["command"]
    )


def test_the_chart_s_pod_binds_gangs_and_preempts_with_its_own_roles(plane, replica):
    plane.create(priority_class("high", 1000), node("a", cpu=2), node("b", cpu=2))
    server = replica(install(plane))
    plane.create(pod("not-ours"), *gang("team", 2, cpu=1, **OURS))
    plane.wait_bound(2)
    plane.create(*(pod(f"low-{i}", cpu=1, **OURS) for i in range(2)))
    plane.wait_bound(4)
    plane.create(pod("urgent", cpu=1, priorityClassName="high", **OURS))
    plane.wait_bound(1, "urgent")
    assert "not-ours" not in plane.bound()
    assert server.metric("decisions_total", verb="preempt", outcome="preempted") >= 1
    assert "forbidden" not in (server.process.output() + server.scheduler.output()).lower()


def test_check_names_each_missing_permission(plane, tmp_path):
    folder = MANIFESTS / "kube-scheduler"
    (evicting := tmp_path / "policy.json").write_text(
        json.dumps({"profiles": [profile(["Evictor"])]})
    )

    def missing(config, *flags):
        who = "--kubeconfig", plane.kubeconfig, "--as", "system:kube-scheduler"
        result = pilotage("check", "--config", config, *who, *flags, folder=tmp_path)
        lines = [x for x in result.stdout.decode().splitlines() if x.startswith("Missing: ")]
        assert result.returncode == bool(lines), result.stderr
        return [line.removeprefix("Missing: ") for line in lines]

    assert missing(folder / "policy.yaml") == [
        "list priorityclasses.scheduling.k8s.io, for the cache",
        "watch priorityclasses.scheduling.k8s.io, for the cache",
    ]
    plane.create(*yaml.safe_load_all((folder / "rbac.yaml").read_text()))
    wait_for(lambda: missing(folder / "policy.yaml") == [])
    assert missing(evicting, "--lease", "other/lock") == [
        "create pods/eviction, for Evictor",
        "get leases.coordination.k8s.io other/lock, for following the leader",
    ]


def test_check_needs_no_cluster(tmp_path):
    result = pilotage("check", "--config", MANIFESTS / "plain/policy.yaml", folder=tmp_path)
    assert result.returncode == 0
    assert b"permissions were not tested" in result.stdout


def test_routing_takes_labelled_namespaces_and_never_pilotage_s_own_pods(tmp_path):
    beta = tuple(map(int, binaries.KUBERNETES_VERSION.split(".")[:2])) >= (1, 34)
    version = f"admissionregistration.k8s.io/{'v1beta1' if beta else 'v1alpha1'}"
    flags = "--feature-gates=MutatingAdmissionPolicy=true", f"--runtime-config={version}=true"
    plane, label = ControlPlane(tmp_path, flags), {"pilotage/scheduler": "pilotage"}

    def admitted(namespace, spec):
        body = {"metadata": {"name": "a"}, "spec": spec}
        path = f"/api/v1/namespaces/{namespace}/pods"
        return plane.call("POST", path, body, dryRun="All")["spec"]

    def scheduler_of(namespace, spec):
        return admitted(namespace, spec)["schedulerName"]

    def gates_of(namespace, *gates, **more):
        spec = pod("a", schedulingGates=[{"name": each} for each in gates], **more)["spec"]
        return [each["name"] for each in admitted(namespace, spec).get("schedulingGates", ())]

    try:
        for name in ("ml", "pilotage", "kube-system"):
            plane.create(manifest("v1", "Namespace", name, labels=label))
        text = chart.template({"routing": {"enabled": True, "apiVersion": version}})
        kubectl(plane, "apply", "--validate=strict", "-f-", stdin=text)
        plain = pod("a")["spec"]
        wait_for(lambda: scheduler_of("ml", plain) == "pilotage")
        assert scheduler_of("ml", plain | {"schedulerName": "other"}) == "other"
        assert scheduler_of("default", plain) == "default-scheduler"
        assert scheduler_of("kube-system", plain) == "default-scheduler"
        own = one(render(), "Deployment")["spec"]["template"]["spec"]
        assert scheduler_of("pilotage", own) == "default-scheduler"
        assert gates_of("ml") == []

        text = chart.template({"routing": {"enabled": True, "apiVersion": version, "gate": True}})
        kubectl(plane, "apply", "--validate=strict", "-f-", stdin=text)
        wait_for(lambda: gates_of("ml") == ["pilotage/queue"])
        assert scheduler_of("ml", plain) == "pilotage"
        assert gates_of("ml", schedulerName="pilotage") == ["pilotage/queue"]
        assert gates_of("ml", "example.com/hold") == ["example.com/hold", "pilotage/queue"]
        assert gates_of("ml", "pilotage/queue") == ["pilotage/queue"]
        assert gates_of("ml", schedulerName="other") == gates_of("ml", node="a") == []
        assert gates_of("default") == []
    finally:
        plane.stop()
