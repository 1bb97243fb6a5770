"""The pods and claims that a workload's controller would make."""

import copy
import hashlib
from dataclasses import dataclass, field

from pilotage.model import BadInput, Fields, Json
from pilotage.model.meta import fingerprint
from pilotage.model.selectors import parse_selector
from pilotage.offline.kinds import WORKLOAD_VERSIONS

MAX_PODS = 200_000

_DAEMON_TOLERATIONS = [
    {"key": f"node.kubernetes.io/{key}", "operator": "Exists", "effect": effect}
    for effect, keys in (
        ("NoExecute", ("not-ready", "unreachable")),
        ("NoSchedule", ("disk-pressure", "memory-pressure", "pid-pressure", "unschedulable")),
    )
    for key in keys
]


@dataclass
class Workload:
    """`controller` is the object that owns the pods, where scheduling reads it."""

    kind: str
    namespace: str
    name: str
    source: str
    template: Json
    replicas: int = 1
    first: int = 0
    controller: Json | None = None
    claim_templates: list[Json] = field(default_factory=list)

    def __str__(self) -> str:
        return f"{self.kind} {self.namespace}/{self.name}"

    def pod_name(self, number: int) -> str:
        if self.kind == "Pod" and not number:
            return self.name
        return f"{self.name}-{self.first + number}"

    def replica(self, number: int) -> tuple[Json, list[Json]]:
        """The manifest of one pod, and those of the claims that are made for it."""
        pod, name = copy.deepcopy(self.template), self.pod_name(number)
        metadata, spec, claims = pod["metadata"], pod["spec"], []
        metadata |= {"name": name, "namespace": self.namespace}
        if self.kind == "StatefulSet":
            metadata["labels"] |= {
                "statefulset.kubernetes.io/pod-name": name,
                "apps.kubernetes.io/pod-index": str(self.first + number),
            }
        for template in self.claim_templates:
            volume = template["metadata"]["name"]
            claims.append(self._claim(template, f"{volume}-{name}"))
            use = {"name": volume, "persistentVolumeClaim": {"claimName": f"{volume}-{name}"}}
            spec["volumes"] = [v for v in spec.get("volumes") or () if v.get("name") != volume]
            spec["volumes"].append(use)
        owner = _owner("v1", "Pod", name, uid=f"{self.namespace}/{name}")
        for each in Fields(spec, "spec").children("volumes"):
            if "ephemeral" in each:
                template = each.child("ephemeral").child("volumeClaimTemplate").raw
                claims.append(self._claim(template, f"{name}-{each.text('name')}", owner))
        return pod, claims

    def _claim(self, template: Json, name: str, owner: list[Json] | None = None) -> Json:
        metadata = _marks(Fields(template).child("metadata"))
        return {
            "apiVersion": "v1",
            "kind": "PersistentVolumeClaim",
            "metadata": metadata
            | {"name": name, "namespace": self.namespace, "ownerReferences": owner},
            "spec": copy.deepcopy(template.get("spec")),
        }


def read_workload(kind: str, raw: Json, namespace: str, source: str) -> Workload:
    fields, name = Fields(raw), "(unnamed)"
    try:
        metadata = fields.child("metadata")
        name = metadata.text("name") or metadata.text("generateName").rstrip("-") or name
        if name == "(unnamed)":
            raise metadata.error("name", "is missing")
        workload = Workload(kind, metadata.text("namespace", namespace), name, source, {})
        if kind == "Pod":
            _read_pod(workload, fields)
        else:
            _read_controller(workload, fields.child("spec"))
        Fields(workload.template["spec"], "spec").children("volumes")
    except BadInput as error:
        raise BadInput(f"{source}: {kind} {name}: {error}") from None
    return workload


def _read_pod(workload: Workload, fields: Fields) -> None:
    metadata = fields.child("metadata")
    workload.template = _template(fields)
    workload.template["metadata"]["ownerReferences"] = metadata.items("ownerReferences")
    if "uid" in metadata:  # It was saved from a cluster, where a scheduler chose its node.
        workload.template["spec"].pop("nodeName", None)


def _read_controller(workload: Workload, spec: Fields) -> None:
    kind, name = workload.kind, workload.name
    if kind == "CronJob":
        kind, spec = "Job", spec.child("jobTemplate").child("spec")
    if "template" not in spec:
        raise spec.error("template", "is missing")
    template = workload.template = _template(spec.child("template"))
    labels, pod_spec = template["metadata"]["labels"], template["spec"]
    if kind != "ReplicationController":
        parse_selector(spec, "selector")  # An error is to name this workload, not its ReplicaSet.
    selector = spec.raw.get("selector") or {"matchLabels": dict(labels)}
    revision = hashlib.sha256(fingerprint(template)).hexdigest()[:10]
    workload.replicas = _count(spec, "replicas")
    if kind == "Job":
        wanted = _count(spec, "parallelism")
        workload.replicas = min(wanted, _count(spec, "completions", wanted))
        labels |= {"job-name": name, "batch.kubernetes.io/job-name": name}
    elif kind == "Deployment":
        kind, name = "ReplicaSet", f"{name}-{revision}"
        labels["pod-template-hash"] = revision
        matched = Fields(selector, "spec.selector").text_map("matchLabels")
        selector = {**selector, "matchLabels": {**matched, "pod-template-hash": revision}}
    elif kind == "StatefulSet":
        labels["controller-revision-hash"] = f"{name}-{revision}"
        workload.first = _count(spec.child("ordinals"), "start", 0)
        for each in spec.children("volumeClaimTemplates"):
            each.child("metadata").required("name")
            workload.claim_templates.append(each.raw)
    elif kind == "DaemonSet":
        given = Fields(pod_spec, "spec.template.spec").items("tolerations")
        pod_spec["tolerations"] = given + _DAEMON_TOLERATIONS
    elif kind == "ReplicationController":
        selector = spec.raw.get("selector") or dict(labels)
    version = WORKLOAD_VERSIONS[kind]
    uid, size = f"{workload.namespace}/{name}", "parallelism" if kind == "Job" else "replicas"
    template["metadata"]["ownerReferences"] = _owner(version, kind, name, uid)
    workload.controller = {
        "apiVersion": version,
        "kind": kind,
        "metadata": {"name": name, "namespace": workload.namespace},
        "spec": {"selector": selector, size: workload.replicas},
    }


def _template(fields: Fields) -> Json:
    metadata, spec = _marks(fields.child("metadata")), dict(fields.child("spec").raw)
    return {"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": spec}


def _marks(metadata: Fields) -> Json:
    return {key: dict(metadata.text_map(key)) for key in ("labels", "annotations")}


def _count(spec: Fields, key: str, default: int = 1) -> int:
    count = spec.integer(key, default)
    if count < 0 or (count > MAX_PODS and key != "completions"):
        raise spec.error(key, f"must be from 0 to {MAX_PODS:,}, not {count}")
    return count


def _owner(api_version: str, kind: str, name: str, uid: str) -> list[Json]:
    return [{"apiVersion": api_version, "kind": kind, "name": name, "uid": uid, "controller": True}]
