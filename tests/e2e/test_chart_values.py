"""The chart with other tools and on managed clusters, and its values' schema."""

import json
import shutil

import httpx
import pytest
import yaml

from tests.support import binaries
from tests.support.chart import MANIFESTS, account, install, one, render, run_tool
from tests.support.processes import free_port, wait_for
from tests.support.serving import policy

RELEASED = sorted((binaries.ROOT / "tests" / "data" / "released").glob("*/values.yaml"))


@pytest.fixture
def chart_copy(tmp_path):
    return shutil.copytree(MANIFESTS / "chart", tmp_path / "charts" / "pilotage")


TOKENS_ONLY = {"scheduler": {"clientCertificates": False}}


def rendered(chart, *flags):
    text = run_tool(binaries.helm(), "template", "pilotage", chart, "--kube-version=1.34.3", *flags)
    return [each for each in yaml.safe_load_all(text) if each]


def kube_scheduler(objects):
    return one(objects, "Deployment")["spec"]["template"]["spec"]["containers"][0]


@pytest.mark.parametrize(
    ("values", "word"),
    [
        ({"replica": 3}, "replica"),
        ({"image": {"repo": "a"}}, "repo"),
        ({"image": {"pullPolicy": "always"}}, "pullPolicy"),
        ({"scheduler": {"image": {"tags": "v1"}}}, "tags"),
        ({"resources": {"limit": {"cpu": 1}}}, "limit"),
        ({"serviceMonitor": {"enable": True}}, "enable"),
        ({"policy": {"mode": "shadwo"}}, "mode"),
        ({"policy": {"profiles": [{"plugins": {"multipoint": {}}}]}}, "multipoint"),
    ],
)
def test_a_misspelt_value_is_refused(values, word):
    with pytest.raises(AssertionError, match=f"(?s)schema.*{word}"):
        render(values)


@pytest.mark.parametrize(
    "values",
    [
        {"image": {"tag": 20260101, "pullPolicy": ""}, "replicas": "3", "extraArgs": ["--seed", 1]},
        {"resources": None, "podAnnotations": None, "scheduler": {"resources": {"limits": None}}},
        {"alerts": {"enabled": "true", "labels": {"a": "b"}}, "x-anchors": {"a": 1}},
        {"policy": {"extenderWeight": "5", "takeOver": None, "extenders": [{"urlPrefix": "a"}]}},
    ],
)
def test_loosely_typed_values_are_accepted(values):
    assert one(render(values), "Deployment")


@pytest.mark.parametrize("values", RELEASED, ids=lambda path: path.parent.name)
def test_an_upgrade_may_reuse_a_releases_values_and_policies(values, chart_copy):
    # As --reuse-values does: the old defaults take the place of the new.
    shutil.copy(values, chart_copy)
    assert rendered(chart_copy) == rendered(MANIFESTS / "chart")
    for path in values.parent.glob("policies/*"):
        kept = yaml.safe_load(path.read_text())
        kept["profiles"] = [each | {"schedulerName": "a"} for each in kept.get("profiles", ())]
        assert one(render({"policy": kept}), "ConfigMap")


def test_the_chart_may_be_a_dependency(chart_copy, tmp_path):
    needs = [{"name": "pilotage", "version": "*", "condition": "pilotage.enabled"}]
    parent = {"apiVersion": "v2", "name": "all", "version": "1.0.0", "dependencies": needs}
    (tmp_path / "Chart.yaml").write_text(json.dumps(parent))
    assert one(rendered(tmp_path, "--set=pilotage.enabled=true,global.a=b"), "Deployment")


@pytest.mark.parametrize(
    ("reported", "tag"),
    [
        ("v1.34", "v1.34.0"),
        ("1.34+", "v1.34.0"),
        ("v1.33.5-gke.1080000", "v1.33.5"),
        ("v1.34.1+k3s1", "v1.34.1"),
    ],
)
def test_kube_schedulers_tag_follows_any_form_of_version(chart_copy, reported, tag):
    # Some releases of Helm complete --kube-version, and others hand it on as it is.
    path = chart_copy / "templates" / "deployment.yaml"
    path.write_text(path.read_text().replace(".Capabilities.KubeVersion.Version", f'"{reported}"'))
    assert kube_scheduler(rendered(chart_copy))["image"] == f"registry.k8s.io/kube-scheduler:{tag}"


def test_only_client_certificates_need_anything_in_kube_system():
    def foreign(objects):
        return [x["kind"] for x in objects if x["metadata"].get("namespace") == "kube-system"]

    assert foreign(render(TOKENS_ONLY)) == []
    objects = render()
    assert (foreign(objects), kube_scheduler(objects).get("args")) == (["RoleBinding"], None)


def test_kube_schedulers_port_works_with_no_rights_in_kube_system(plane, scheduler):
    roles, port = account(plane, policy()), free_port()
    # In a pod, these two default to the service account.
    own = (f"--{each}-kubeconfig={roles}" for each in ("authentication", "authorization"))
    args = kube_scheduler(render(TOKENS_ONLY))["args"]
    flags = f"--secure-port={port}", "--bind-address=127.0.0.1", *args
    process = scheduler(None, *flags, *own, kubeconfig=roles)
    with httpx.Client(base_url=f"https://127.0.0.1:{port}", verify=False, trust_env=False) as http:
        assert http.get("/healthz").status_code == 200
        assert http.get("/metrics").status_code == 403
        token = {"Authorization": plane.http.headers["Authorization"]}
        assert http.get("/metrics", headers=token).status_code == 200
    assert "configmaps" not in process.output()


def test_the_lease_is_served_apart_from_the_binds(plane):
    install(plane)
    levels = plane.call("GET", "/apis/flowcontrol.apiserver.k8s.io/v1/prioritylevelconfigurations")
    names = {each["metadata"]["uid"]: each["metadata"]["name"] for each in levels["items"]}

    def level_of(method, path):
        who = {"Impersonate-User": "system:serviceaccount:pilotage:pilotage"}
        response = plane.http.request(method, path, json={}, headers=who)
        return names[response.headers["X-Kubernetes-PF-PriorityLevel-UID"]]

    lease = "/apis/coordination.k8s.io/v1/namespaces/pilotage/leases/pilotage"
    wait_for(lambda: level_of("PUT", lease) == "leader-election", "the FlowSchema to apply")
    assert level_of("GET", lease) == "leader-election"
    assert level_of("POST", "/api/v1/namespaces/default/pods/a/binding") == "workload-low"
    assert "FlowSchema" not in json.dumps(render({"flowSchema": {"enabled": False}}))
