"""Applying manifests to a cluster in memory, and making the pods of their workloads."""

import copy
import itertools
from collections.abc import Hashable, Iterator
from dataclasses import replace
from typing import Any

from pilotage.cluster import Cluster
from pilotage.model import BadInput, Kind, Owner, Pod, Toleration
from pilotage.model.storage import VOLUME_CLAIM
from pilotage.model.workloads import BUDGET, CONTROLLERS, REPLICA_SET
from pilotage.offline.loader import Loader
from pilotage.simulator import owners
from pilotage.simulator.copies import sibling_of
from pilotage.simulator.manifests import Manifests
from pilotage.simulator.volumes import bind_immediate, meter_pools
from pilotage.simulator.workloads import Workload

_ANY_NO_SCHEDULE = Toleration("", "Exists", "", "NoSchedule")
_PER_POD_LABELS = ("statefulset.kubernetes.io/pod-name", "apps.kubernetes.io/pod-index")


class Controllers:
    """What is not a workload joins the cluster at once. Call `adopt` before making pods."""

    def __init__(self, manifests: Manifests, cluster: Cluster, kinds: list[Kind[Any]]) -> None:
        self._cluster, self._manifests = cluster, manifests
        self._kinds = [*kinds, *CONTROLLERS.values()]
        self._makers: dict[str, Workload] = {}
        self._running: dict[str, list[Pod]] = {}
        self._outdated: dict[str, set[str]] = {}
        self.bare_pods = self._apply_others()
        self.workloads = manifests.workloads

    def adopt(self) -> None:
        """Give each workload the pods that it has already, and apply its size."""
        existing = owners.pods_by_workload(self._cluster) if self.workloads else {}
        self.workloads = [self._adopt(each, existing.get(str(each), [])) for each in self.workloads]
        for each in self.workloads:
            self.scale(each, each.replicas)

    def running(self, workload: Workload) -> list[Pod]:
        """The pods that the workload had before it was applied."""
        return self._running.get(str(workload), [])

    def outdated(self, workload: Workload) -> set[str]:
        """The keys of those that a rollout would replace."""
        return self._outdated.get(str(workload), set())

    def numbers(self, workload: Workload) -> Iterator[int]:
        """The numbers for its new replicas."""
        anew = workload.kind != "StatefulSet"
        taken = {pod.name for pod in self.running(workload) if anew}
        if workload.like and anew:  # No manifest names its pods, so they take no other's place.
            pods = self._cluster.pods.values()
            taken |= {pod.name for pod in pods if pod.namespace == workload.namespace}
        return (n for n in itertools.count() if workload.pod_name(n) not in taken)

    def scale(self, workload: Workload, replicas: int) -> None:
        if workload.like:
            self._resize(workload, workload.like, replicas)
        loader = self._loader()
        for raw in workload.owners(replicas):
            loader.add(raw, workload.source)
        loader.finish()

    def nodes_for(self, workload: Workload) -> list[str]:
        """Where a DaemonSet wants a pod. A taint keeps new pods away, and leaves those there."""
        cluster, sample = self._cluster, self._sample(workload)
        served = cluster.named(map(owners.node_of, self.running(workload)))
        wanted = cluster.selected_by(sample) & (served | ~cluster.repelling(sample))
        nodes = cluster.all_nodes()
        return sorted(node.name for node in nodes.where(nodes.pick(wanted)))

    def replica(self, workload: Workload, number: int) -> Pod:
        """One pending pod. Its claims are made, and the pod itself is left to the caller."""
        if workload.like:
            pod = sibling_of(self._cluster, workload.like, workload.pod_name(number))
        else:
            pod = self._load(workload, number, with_claims=True)
        if (other := self._makers.setdefault(pod.key, workload)) is not workload:
            raise BadInput(f"{other} and {workload} would both have a pod {pod.name}: rename one")
        if not pod.node_name:
            return pod
        # No scheduler sees such a pod. The kubelet checks its room, and not NoSchedule taints.
        tolerations = (*pod.spec.tolerations, _ANY_NO_SCHEDULE)
        pod = pod.with_spec(tolerations=tolerations, may_preempt=False)
        return owners.pinned(replace(pod, node_name="", ready=False), pod.node_name)

    def _resize(self, workload: Workload, model: Pod, replicas: int) -> None:
        """Set the size in the cluster's objects, for which plugins may have kinds of their own."""
        sizes = {(pod.owner.kind, pod.owner.name): 0 for pod in self.running(workload) if pod.owner}
        sizes[workload.kind, workload.name] = replicas
        if model.owner:
            sizes[model.owner.kind, model.owner.name] = replicas
        for kind in self._kinds:
            for (kind_name, name), size in sizes.items():
                found = self._cluster.objects(kind).get(f"{workload.namespace}/{name}")
                if found and kind.name == kind_name and hasattr(found, "replicas"):
                    self._cluster.put(kind, replace(found, replicas=size))

    def _apply_others(self) -> list[Pod]:
        cluster, loader = self._cluster, self._loader()
        before = dict(cluster.objects(VOLUME_CLAIM).objects)
        for raw, source in copy.deepcopy(self._manifests.others):
            if raw["kind"] == BUDGET.name and BUDGET.key_of(raw) in cluster.objects(BUDGET):
                raw.pop("status", None)  # It is of the spec that this one replaces.
            loader.add(raw, source)
        loader.finish()
        if not self._manifests.as_written:
            meter_pools(cluster)
        for key, claim in list(cluster.objects(VOLUME_CLAIM).items()):
            if (old := before.get(key)) and old.bound and not claim.bound:
                cluster.put(VOLUME_CLAIM, old)  # Applying a claim again does not unbind it.
            elif old is not claim and not self._manifests.as_written:
                bind_immediate(cluster, claim)
        return list(loader.pods.values())

    def _adopt(self, workload: Workload, pods: list[Pod]) -> Workload:
        """The workload as its controller would have it, given the pods that carry its name."""
        running = [p for p in pods if owners.is_active(p) and workload.selector.matches(p.labels)]
        if not running:
            return workload
        # Replicas share one spec and one owner, so each likeness is looked into once.
        verdicts: dict[Hashable, bool] = {}
        current, outdated = [], set()
        for pod in running:
            if (likeness := (id(pod.spec), pod.owner, _revision(pod))) not in verdicts:
                verdicts[likeness] = not workload.rolls or (
                    not workload.replaced and self._has_template(pod, workload)
                )
            if verdicts[likeness]:
                current.append(pod)
            else:
                outdated.add(pod.key)
        self._running[str(workload)], self._outdated[str(workload)] = running, outdated
        joined = workload.joining((current or running)[0], same_revision=bool(current))
        if not workload.sized:
            joined.replicas = owners.size_of(self._cluster, running)
        if workload.completions is not None:
            done = sum(pod.phase == "Succeeded" for pod in pods)
            joined.replicas = min(joined.replicas, max(workload.completions - done, 0))
        if workload.kind == "Deployment":
            self._own_replica_sets(workload, running)
        return joined

    def _own_replica_sets(self, workload: Workload, pods: list[Pod]) -> None:
        """A file may have left out their owner, which their names then show."""
        parent = Owner(
            "apps/v1", workload.kind, workload.name, f"{workload.namespace}/{workload.name}"
        )
        for pod in pods:
            if (found := owners.controller_of(self._cluster, pod)) and not found.owner:
                self._cluster.put(REPLICA_SET, replace(found, owner=parent))

    def _has_template(self, pod: Pod, workload: Workload) -> bool:
        """Whether the pod is what the template would make, as far as scheduling reads it."""
        sample = self._sample(workload.joining(pod, same_revision=True))
        if workload.kind == "DaemonSet":
            sample, pod = owners.pinned(sample, ""), owners.pinned(pod, "")
        labels = {k: v for k, v in sample.labels.items() if k not in _PER_POD_LABELS}
        return (
            _placement(sample) == _placement(pod)
            and labels.items() <= pod.labels.items()
            and sample.annotations.items() <= pod.annotations.items()
        )

    def _sample(self, workload: Workload) -> Pod:
        return self._load(workload, 0, with_claims=False)

    def _load(self, workload: Workload, number: int, *, with_claims: bool) -> Pod:
        raw, claims = workload.replica(number)
        store, loader = self._cluster.objects(VOLUME_CLAIM), self._loader()
        # A StatefulSet's pod gets its old claim back. An ephemeral claim is always new.
        new = [
            each
            for each in (claims if with_claims else ())
            if each["metadata"]["ownerReferences"] or VOLUME_CLAIM.key_of(each) not in store
        ]
        source = workload.source if workload.kind == "Pod" else f"{workload.source}: {workload}"
        for each in (*new, raw):
            loader.add(each, source)
        loader.finish()
        for claim in filter(None, (store.get(VOLUME_CLAIM.key_of(each)) for each in new)):
            bind_immediate(self._cluster, claim)
        (pod,) = loader.pods.values()
        return pod

    def _loader(self) -> Loader:
        namespace = self._manifests.namespace
        return Loader(self._cluster, self._kinds, namespace=namespace, hold_pods=True)


def _revision(pod: Pod) -> str | None:
    return pod.labels.get("controller-revision-hash")


def _placement(pod: Pod) -> object:
    """What a template decides of a pod, in a form that the API server's defaults do not change."""
    own = (each for each in pod.spec.tolerations if not each.key.startswith("node.kubernetes.io/"))
    # The claims that are made for a pod have its name in theirs.
    claims = sorted(use.name.replace(pod.name, "") for use in pod.claims)
    return replace(pod.claiming(()).spec, tolerations=tuple(sorted(set(own)))), claims, pod.disks
