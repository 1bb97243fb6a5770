"""The pods and claims that a workload's controller would make."""

import copy
import hashlib
from dataclasses import dataclass, field
from typing import NamedTuple

from pilotage.model import BadInput, Fields, Json, Pod
from pilotage.model.meta import fingerprint
from pilotage.model.selectors import Selector, parse_selector
from pilotage.model.workloads import PodCount, parse_pod_count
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


# The labels by which a controller marks the pods of one revision or run.
_MARKS = (
    *("pod-template-hash", "controller-revision-hash", "pod-template-generation"),
    *("controller-uid", "batch.kubernetes.io/controller-uid"),
)


class Strategy(NamedTuple):
    """How the pods of an earlier template are replaced."""

    surge: PodCount = PodCount(0)
    unavailable: PodCount = PodCount(1)
    partition: int = 0
    on_delete: bool = False

    def limits(self, total: int, *, round_up: bool = False) -> tuple[int, int]:
        """How many pods there may be above the total, and how many of it may be unavailable."""
        surge = self.surge.of(total)
        return surge, self.unavailable.of(total, round_up=round_up) or int(not surge)


@dataclass
class Workload:
    """`controller` is the object that owns the pods, where scheduling reads it.

    Without `sized`, the manifest leaves the number of replicas as it is. Without `rolls`, a new
    template is only for new pods. With no manifest, new pods are `like` a running one.
    """

    kind: str
    namespace: str
    name: str
    source: str
    template: Json
    replicas: int = 1
    first: int = 0
    controller: Json | None = None
    claim_templates: list[Json] = field(default_factory=list)
    completions: int | None = None
    sized: bool = True
    rolls: bool = False
    strategy: Strategy = field(default_factory=Strategy)
    selector: Selector = field(default_factory=Selector)
    like: Pod | None = None
    # Its template counts as new, whatever scheduling reads of it.
    replaced: bool = False

    def __str__(self) -> str:
        return f"{self.kind} {self.namespace}/{self.name}"

    def pod_name(self, number: int) -> str:
        if self.kind == "Pod" and not number:
            return self.name
        return f"{self.name}-{self.first + number}"

    def joining(self, pod: Pod, *, same_revision: bool) -> "Workload":
        """A copy whose pods have the owner of this one, and maybe its revision."""
        joined = copy.deepcopy(self, {id(self.like): self.like})
        if not (pod.owner and joined.controller) or (
            self.kind == "Deployment" and not same_revision
        ):
            return joined
        metadata = joined.template["metadata"]
        metadata["ownerReferences"] = _owner(*pod.owner)
        joined.controller["metadata"] |= {"name": pod.owner.name, "uid": pod.owner.uid}
        if same_revision:
            kept = {k: v for k, v in metadata["labels"].items() if k not in _MARKS}
            metadata["labels"] = kept | {
                key: pod.labels[key] for key in _MARKS if key in pod.labels
            }
        if self.kind == "Deployment":
            matched = joined.controller["spec"]["selector"]["matchLabels"]
            del matched[_MARKS[0]]
            matched |= {key: pod.labels[key] for key in _MARKS[:1] if key in pod.labels}
        return joined

    def owners(self, replicas: int) -> list[Json]:
        """The manifests of the objects that own the pods, at this size."""
        if not (controller := copy.deepcopy(self.controller)):
            return []
        controller["spec"]["parallelism" if controller["kind"] == "Job" else "replicas"] = replicas
        if self.kind != "Deployment":
            return [controller]
        metadata = {"name": self.name, "namespace": self.namespace}
        parent = _owner("apps/v1", self.kind, self.name, f"{self.namespace}/{self.name}")
        controller["metadata"]["ownerReferences"] = parent
        deployment = {"apiVersion": "apps/v1", "kind": self.kind, "metadata": metadata}
        return [controller, deployment | {"spec": {"replicas": replicas}}]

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
            _read_controller(workload, fields)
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


def _read_controller(workload: Workload, fields: Fields) -> None:
    kind, name = workload.kind, workload.name
    if kind == "CronJob":
        kind, fields = "Job", fields.child("spec").child("jobTemplate")
    spec = fields.child("spec")
    if "template" not in spec:
        raise spec.error("template", "is missing")
    template = workload.template = _template(spec.child("template"))
    labels, pod_spec = template["metadata"]["labels"], template["spec"]
    if kind != "ReplicationController":
        given_selector = parse_selector(spec, "selector")
        workload.selector = given_selector if "selector" in spec else Selector()
    selector = spec.raw.get("selector") or {"matchLabels": dict(labels)}
    revision = hashlib.sha256(fingerprint(template)).hexdigest()[:10]
    workload.replicas, workload.sized = (
        _count(spec, "replicas"),
        "replicas" in spec or kind == "Job",
    )
    workload.rolls = kind in ("Deployment", "StatefulSet", "DaemonSet") and not spec.flag("paused")
    workload.strategy = _strategy(kind, spec)
    if kind == "Job":
        wanted = _count(spec, "parallelism")
        workload.replicas = min(wanted, _count(spec, "completions", wanted))
        workload.completions = _count(spec, "completions") if "completions" in spec else None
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
    uid = f"{workload.namespace}/{name}"
    template["metadata"]["ownerReferences"] = _owner(version, kind, name, uid)
    workload.controller = {
        "apiVersion": version,
        "kind": kind,
        "metadata": {"name": name, "namespace": workload.namespace}
        | (_marks(fields.child("metadata")) if kind == "Job" else {}),
        "spec": {"selector": selector},
    }
    if kind == "StatefulSet":
        workload.controller["spec"]["podManagementPolicy"] = spec.text(
            "podManagementPolicy", "OrderedReady"
        )


def _strategy(kind: str, spec: Fields) -> Strategy:
    fields = spec.child("strategy" if kind == "Deployment" else "updateStrategy")
    other = "Recreate" if kind == "Deployment" else "OnDelete"
    chosen, rolling = (
        fields.choice("type", ("RollingUpdate", other), "RollingUpdate"),
        fields.child("rollingUpdate"),
    )
    if chosen == "Recreate":
        return Strategy(unavailable=PodCount(100, percent=True))
    quarter = PodCount(25, percent=True)
    usual = Strategy(quarter, quarter) if kind == "Deployment" else Strategy()
    for key in ("maxSurge", "maxUnavailable"):
        if key in rolling and parse_pod_count(rolling, key) is None:
            raise rolling.error(key, "must be a number of pods, or a percentage such as 25%")
    return Strategy(
        parse_pod_count(rolling, "maxSurge") or usual.surge,
        parse_pod_count(rolling, "maxUnavailable") or usual.unavailable,
        _count(rolling, "partition", 0),
        chosen == "OnDelete",
    )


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
