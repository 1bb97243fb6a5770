"""Manifests are read as the real API server reads them."""

import json

from pilotage.model import Fields
from pilotage.offline import spelling
from pilotage.offline.kinds import WORKLOAD_VERSIONS, check_kind, workload_kind
from pilotage.testing import node, pod
from tests.support.objects import manifest
from tests.support.processes import wait_for
from tests.support.serving import pilotage

BOUNDS = {
    "type": "Container",
    "max": {"cpu": "3"},
    "default": {"memory": "2Gi"},
    "defaultRequest": {"memory": "1Gi"},
    "min": {"ephemeral-storage": "1Gi"},
}
KATA = manifest(
    "node.k8s.io/v1",
    "RuntimeClass",
    "kata",
    handler="kata",
    overhead={"podFixed": {"cpu": "250m", "memory": "160Mi"}},
    scheduling={
        "nodeSelector": {"vm": "yes"},
        "tolerations": [{"key": "vm", "operator": "Exists"}],
    },
)
BARE = {"name": "c", "image": "app"}
WRITTEN = [
    pod("bare"),
    pod("asks", cpu=1),
    pod("limited", containers=[BARE | {"resources": {"limits": {"memory": "500Mi"}}}]),
    pod("init", cpu=1, initContainers=[BARE]),
    pod("kata", runtimeClassName="kata", nodeSelector={"disk": "ssd"}),
]


def test_a_manifest_is_explained_as_the_pod_that_the_api_server_makes_of_it(plane, tmp_path):
    # Its reasons name every amount that a pod asks for.
    tiny = node("tiny", cpu="1m", memory=1, resources={"ephemeral-storage": 1})
    big = {"resources": {"ephemeral-storage": "9Gi"}, "labels": {"vm": "yes", "disk": "ssd"}}
    limits = manifest("v1", "LimitRange", "usual", spec={"limits": [BOUNDS]})
    plane.create(tiny, node("vm", taints=["vm"], **big), KATA, limits)

    def admitted():
        made = [
            plane.call("POST", "/api/v1/namespaces/default/pods", each, dryRun="All")
            for each in WRITTEN
        ]
        return (
            made
            if all("limits" in each["spec"]["containers"][0]["resources"] for each in made)
            else None
        )

    def explained(pods, *source):
        flags = "-f-", "-ojson", "--seed=1", *source
        result = pilotage("explain", *flags, folder=tmp_path, stdin=json.dumps(pods).encode())
        assert result.stderr == b""
        return json.loads(result.stdout)

    live = f"--kubeconfig={plane.kubeconfig}"
    pilotage("snapshot", "saved.json", live, folder=tmp_path)
    expected = explained(wait_for(admitted), live)
    assert [each["chosen"] for each in expected] == [None, None, None, None, "vm"]
    assert explained(WRITTEN, live) == expected
    assert explained(WRITTEN, "--snapshot=saved.json") == expected


def test_no_real_kind_or_field_is_taken_for_a_slip(plane):
    definitions = plane.call("GET", "/openapi/v2")["definitions"]

    def every_field(schema, shape):
        schema = schema.get("items", schema)
        schema = definitions.get(schema.get("$ref", "").rpartition("/")[2], schema)
        return {
            key: every_field(each, shape.nested[key]) if key in shape.nested else None
            for key, each in schema["properties"].items()
        }

    checked = set()
    for schema in definitions.values():
        for each in schema.get("x-kubernetes-group-version-kind", ()):
            version = f"{each['group']}/{each['version']}".lstrip("/")
            written = {"apiVersion": version, "kind": each["kind"]}
            if not each["kind"].endswith("List"):
                check_kind(written)
            if kind := workload_kind(written):
                shape = spelling.POD_SHAPE if kind == "Pod" else spelling.WORKLOAD_SHAPE
                shape.check(Fields(every_field(schema, shape)))
                checked.add(kind)
    assert checked == set(WORKLOAD_VERSIONS)
