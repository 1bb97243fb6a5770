"""Applying manifests to a cluster in memory, with its controllers' part in that."""

import copy
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from pilotage.cluster import Cluster
from pilotage.files.objects import files_of, name_of, read_objects
from pilotage.framework import some_of
from pilotage.model import BadInput, Json, Kind, Pod, Selector, Toleration
from pilotage.model.fields import Fields
from pilotage.model.selectors import NodeTerm, Requirement
from pilotage.model.storage import VOLUME_CLAIM
from pilotage.model.taints import parse_toleration
from pilotage.offline import spelling
from pilotage.offline.kinds import check_kind, title_of, workload_kind
from pilotage.offline.loader import Loader, warn_once
from pilotage.simulator.volumes import bind_immediate
from pilotage.simulator.workloads import MAX_PODS, Workload, read_workload

_ANY_NO_SCHEDULE: Toleration = parse_toleration(
    Fields({"operator": "Exists", "effect": "NoSchedule"})
)


@dataclass
class Manifests:
    """The files' workloads, and their other objects with the file that each came from.

    With `as_written`, bare pods are among the others, and no controller acts on those.
    """

    namespace: str = "default"
    as_written: bool = False
    workloads: list[Workload] = field(default_factory=list)
    others: list[tuple[Json, str]] = field(default_factory=list)

    @classmethod
    def read(
        cls, paths: Iterable[Path], namespace: str, *, as_written: bool = False
    ) -> "Manifests":
        found, workloads, unnamed = cls(namespace, as_written), {}, 0
        for file in (each for path in paths for each in files_of(path)):
            for raw in read_objects(file):
                kind = workload_kind(raw)
                _proofread(raw, kind, name_of(file))
                if kind is None or (as_written and kind == "Pod"):
                    found.others.append((raw, name_of(file)))
                    continue
                workload = read_workload(kind, raw, namespace, name_of(file))
                if not raw["metadata"].get("name"):
                    workload.name += f"-{unnamed}"
                    unnamed += 1
                workloads[str(workload)] = workload
        found.workloads = list(workloads.values())
        if (total := sum(each.replicas for each in found.workloads)) > MAX_PODS:
            raise BadInput(f"the files ask for {total:,} pods, and the limit is {MAX_PODS:,}")
        return found

    def nothing(self, paths: Iterable[Path], problem: str) -> BadInput:
        """The error for files that lack what was asked for, with the kinds that they have."""
        kinds = list(dict.fromkeys(raw["kind"] for raw, _ in self.others))
        only = f", only {some_of(kinds, 6)}" if kinds else ""
        return BadInput(f"{', '.join(map(name_of, paths))}: {problem}{only}")


class Controllers:
    """Makes the pods of the files' workloads. Everything else joins the cluster at once."""

    def __init__(self, manifests: Manifests, cluster: Cluster, kinds: list[Kind[Any]]) -> None:
        self._cluster, self._kinds, self._manifests = cluster, kinds, manifests
        self._makers: dict[str, Workload] = {}
        before = dict(cluster.objects(VOLUME_CLAIM).objects)
        loader = self._loader()
        for raw, source in manifests.others:
            loader.add(copy.deepcopy(raw), source)
        for workload in manifests.workloads:
            if workload.controller:
                loader.add(copy.deepcopy(workload.controller), workload.source)
        loader.finish()
        self.bare_pods = list(loader.pods.values())
        for key, claim in list(cluster.objects(VOLUME_CLAIM).items()):
            if (old := before.get(key)) and old.bound and not claim.bound:
                cluster.put(VOLUME_CLAIM, old)  # Applying a claim again does not unbind it.
            elif old is not claim and not manifests.as_written:
                bind_immediate(cluster, claim)

    def pods(self, workload: Workload) -> list[Pod]:
        if workload.kind != "DaemonSet":
            return [self.replica(workload, number) for number in range(workload.replicas)]
        cluster, sample = self._cluster, self.replica(workload, 0)
        nodes = cluster.all_nodes()
        eligible = nodes.where(nodes.pick(cluster.selected_by(sample) & ~cluster.repelling(sample)))
        names = sorted(node.name for node in eligible)
        return [_pinned(self.replica(workload, i), name) for i, name in enumerate(names)]

    def replica(self, workload: Workload, number: int) -> Pod:
        """One pending pod. Its claims are made, and the pod itself is left to the caller."""
        raw, claims = workload.replica(number)
        store, loader = self._cluster.objects(VOLUME_CLAIM), self._loader()
        # A StatefulSet's pod gets its old claim back. An ephemeral claim is always new.
        new = [
            each
            for each in claims
            if each["metadata"]["ownerReferences"] or VOLUME_CLAIM.key_of(each) not in store
        ]
        source = workload.source if workload.kind == "Pod" else f"{workload.source}: {workload}"
        for each in (*new, raw):
            loader.add(each, source)
        loader.finish()
        for claim in filter(None, (store.get(VOLUME_CLAIM.key_of(each)) for each in new)):
            bind_immediate(self._cluster, claim)
        (pod,) = loader.pods.values()
        if (other := self._makers.setdefault(pod.key, workload)) is not workload:
            raise BadInput(f"{other} and {workload} would both have a pod {pod.name}: rename one")
        if not pod.node_name:
            return pod
        # No scheduler sees such a pod. The kubelet checks its room, and not NoSchedule taints.
        tolerations = (*pod.spec.tolerations, _ANY_NO_SCHEDULE)
        pod = pod.with_spec(tolerations=tolerations, may_preempt=False)
        return _pinned(replace(pod, node_name=""), pod.node_name)

    def _loader(self) -> Loader:
        namespace = self._manifests.namespace
        return Loader(self._cluster, self._kinds, namespace=namespace, hold_pods=True)


def _proofread(raw: Json, kind: str | None, source: str) -> None:
    try:
        check_kind(raw)
        if kind:
            (spelling.POD_SHAPE if kind == "Pod" else spelling.WORKLOAD_SHAPE).check(Fields(raw))
            for spec in _pod_specs(raw):
                spelling.check_resource_names(spec)
    except BadInput as error:
        raise BadInput(f"{source}: {title_of(raw)}: {error}") from None
    if not kind and any(_pod_specs(raw)):
        warn_once(f"{source}: {title_of(raw)} is passed over: only its controller knows its pods")


def _pod_specs(value: object, path: str = "") -> Iterator[Fields]:
    """Whatever has a list of containers, down to the depth of any pod template."""
    if path.count(".") + path.count("[") > 12:
        return
    if isinstance(value, list):
        for i, each in enumerate(value):
            yield from _pod_specs(each, f"{path}[{i}]")
    elif isinstance(value, dict) and isinstance(value.get("containers"), list):
        yield Fields(value, path)
    elif isinstance(value, dict):
        for key, each in value.items():
            yield from _pod_specs(each, f"{path}.{key}".removeprefix("."))


def _pinned(pod: Pod, node_name: str) -> Pod:
    name = Requirement("metadata.name", "In", frozenset({node_name}))
    rules = pod.spec.node_affinity
    terms = (term._replace(names=(name,)) for term in rules.required or (NodeTerm(Selector()),))
    return pod.with_spec(node_affinity=rules._replace(required=tuple(terms)))
