"""Draining nodes as `kubectl drain` does, with the controllers that make the pods again."""

from collections.abc import Iterator, Mapping
from dataclasses import replace

from pilotage.engine.errors import PluginError
from pilotage.framework import some_of
from pilotage.model import NODE, Json, Pod, Taint
from pilotage.model.storage import VOLUME_CLAIM, VolumeClaim
from pilotage.model.workloads import BUDGET, Budget
from pilotage.offline import eviction
from pilotage.simulator import volumes
from pilotage.simulator.budgets import Budgets
from pilotage.simulator.copies import fresh, unbound
from pilotage.simulator.owners import (
    belongs_to_node,
    controller_of,
    is_healthy,
    ordinal_of,
    pods_by_workload,
    workload_of,
)
from pilotage.simulator.simulation import Simulation

_CORDON = Taint("node.kubernetes.io/unschedulable", "", "NoSchedule")
_UNREACHABLE = "node.kubernetes.io/unreachable"
# What a Binding added. A controller's template does not have it.
_REMAKING = ("ReplicaSet", "StatefulSet", "ReplicationController", "Job")
_LEFT_BEHIND = {
    "emptyDir": "lose their emptyDir volumes, so `kubectl drain` needs --delete-emptydir-data",
    "hostPath": "leave what is in their hostPath volumes on the node",
}


def delete_pod(simulation: Simulation, pod: Pod) -> None:
    simulation.remove(pod)
    simulation.placed.pop(pod.key, None)
    volumes.release(simulation.cluster, pod)


class Drain:
    """Call `step` and let the simulation settle until nothing moves, and then `force`.

    `evicted` has the pods that a controller makes again, in the order in which they left.
    """

    def __init__(self, simulation: Simulation, names: list[str], budgets: Budgets) -> None:
        self._simulation, self._cluster, self._budgets = simulation, simulation.cluster, budgets
        self.nodes = names
        self.evicted: list[Pod] = []
        self.lost: list[Pod] = []
        self.refused: dict[str, str] = {}
        self.stranded: list[str] = []
        # Replacements that their StatefulSets have yet to make, with the claims to make for them.
        self._held: dict[str, tuple[Pod, list[VolumeClaim]]] = {}
        cluster, pods = self._cluster, []
        for name in names:
            node = cluster.nodes[name].node
            taints = tuple(dict.fromkeys((*node.taints, _CORDON)))
            cluster.put(NODE, replace(node, unschedulable=True, taints=taints))
            pods += sorted(cluster.nodes[name].pods, key=lambda each: each.key)
        self.staying = [pod.key for pod in pods if belongs_to_node(pod)]
        self._left = [pod for pod in pods if not belongs_to_node(pod)]
        self._siblings = pods_by_workload(cluster) if names else {}
        self._guards = {
            p.key: [each.key for each in eviction.guarding(cluster, p)] for p in self._left
        }
        self._covered: dict[str, list[str]] = {}
        for key, guards in self._guards.items():
            for guard in guards:
                self._covered.setdefault(guard, []).append(key)
        budgets.follow(self._covered)
        budgets.update(self._covered)
        self._allowed = {key: cluster.objects(BUDGET)[key].allowed for key in self._covered}
        self._slowing: set[str] = set()
        # kubectl asks for all evictions at once, so any may come first. This is the worst order.
        self._left.sort(key=lambda pod: not self._guards[pod.key] or self._has_a_place(pod))

    def step(self) -> bool:
        """Evict the pods that the Eviction API lets go now. Says whether anything changed."""
        cluster = self._cluster
        # A rollout or a preemption may have taken some away.
        there = (pod for pod in self._left if pod.key not in self._simulation.placed)
        asked, self._left = [pod for pod in there if pod.uid in cluster.placed], []
        self._budgets.update({guard: None for pod in asked for guard in self._guards[pod.key]})
        for pod in asked:
            if eviction.refusal(pod, budgets := self._guarding(pod)):
                self._left.append(pod)
                self._slowing.update(self._guards[pod.key])
            else:
                eviction.charge(cluster, pod, budgets)
                self._evict(pod)
        return self._make_replacements() or len(self._left) < len(asked)

    def force(self) -> None:
        """Note where the real drain stops, and go on, to show where the other pods would go."""
        waiting = {*self._simulation.pending, *self._held}
        self.stranded = [pod.key for pod in self.evicted if pod.key in waiting]
        for pod in self._left:
            self.refused[pod.key] = eviction.refusal(pod, self._guarding(pod))
            self._evict(pod)
        self._left = []

    @property
    def held(self) -> dict[str, str]:
        """The replacements that do not exist yet, with the reason."""
        return {
            key: f"its StatefulSet makes it only when {self._awaited(pod)} is ready"
            for key, (pod, _) in self._held.items()
        }

    def as_json(self) -> Json:
        blocking = {guard for key in self.refused for guard in self._guards[key]}
        return {
            "nodes": self.nodes,
            "evicted": [pod.key for pod in self.evicted],
            "lost": [pod.key for pod in self.lost],
            "staying": self.staying,
            "budgets": [
                {
                    "name": key,
                    "allowed": self._allowed[key],
                    "pods": pods,
                    "blocks": key in blocking,
                    "slows": key in self._slowing and key not in blocking,
                }
                for key, pods in sorted(self._covered.items())
                if len(pods) > self._allowed[key] or key in self._slowing
            ],
            "refused": self.refused,
            "stranded": self.stranded,
        }

    def notes(self, local_volumes: Mapping[str, set[str]]) -> Iterator[str]:
        placed, owned = (
            self._simulation.placed,
            [(p, p.owner.kind) for p in self.evicted if p.owner],
        )
        found = {
            text: [p for p in (*self.evicted, *self.lost) if source in local_volumes.get(p.key, ())]
            for source, text in _LEFT_BEHIND.items()
        } | {
            "are not ready, and their replacements are taken to become so": [
                pod for pod in self.evicted if self._guards[pod.key] and not pod.ready
            ],
            "count against their Job's backoffLimit, which may end the Job": [
                pod for pod, kind in owned if kind == "Job"
            ],
            "have a custom controller, which is taken to make them again as they are": [
                pod for pod, kind in owned if kind not in _REMAKING
            ],
            "have resource claims, which only kube-scheduler can judge in full": [
                pod for pod in self.evicted if self._simulation.is_unsure_of_devices(pod)
            ],
            "tolerate the cordon, and return to a drained node": [
                p for p in self.evicted if p.key in placed and placed[p.key].node in self.nodes
            ],
        }
        nodes = (self._cluster.nodes[name] for name in self.nodes)
        if down := [n.name for n in nodes if any(each.key == _UNREACHABLE for each in n.taints)]:
            yield f"a real drain waits for pods to end on these unreachable nodes: {some_of(down)}"
        for text, pods in found.items():
            if pods:
                yield f"these pods {text}: {some_of(pod.key for pod in pods)}"

    def _guarding(self, pod: Pod) -> list[Budget]:
        return [self._cluster.objects(BUDGET)[key] for key in self._guards[pod.key]]

    def _has_a_place(self, pod: Pod) -> bool:
        what_if = self._simulation.engine.what_if
        again = replace(unbound(pod, 0), claims=tuple(u for u in pod.claims if not u.ephemeral))
        try:
            with what_if.trial(again):
                return bool(
                    pod.owner and what_if.filter(again, self._cluster.all_nodes()).fits.any()
                )
        except PluginError:
            return False

    def _evict(self, pod: Pod) -> None:
        claims = volumes.ephemeral_claims(self._cluster, pod)
        delete_pod(self._simulation, pod)
        if pod.owner and (not pod.terminating or self._is_still_wanted(pod)):
            self.evicted.append(pod)
            self._held[pod.key] = pod, claims
        elif not pod.terminating:
            self.lost.append(pod)

    def _is_still_wanted(self, pod: Pod) -> bool:
        """Other controllers have replaced a terminating pod already. A StatefulSet waits for it."""
        owner = controller_of(self._cluster, pod)
        stateful = bool(pod.owner and pod.owner.kind == "StatefulSet")
        return bool(owner and stateful and ordinal_of(pod) < owner.replicas)

    def _make_replacements(self) -> bool:
        cluster, before = self._cluster, len(self._held)
        for key, (pod, claims) in list(self._held.items()):
            if key in cluster.pods:  # A rollout has made it.
                del self._held[key]
            elif not self._awaited(pod):
                del self._held[key]
                for claim in map(fresh, claims):
                    cluster.put(VOLUME_CLAIM, claim)
                    volumes.bind_immediate(cluster, claim)
                self._simulation.submit(unbound(pod, self._simulation.now))
        return len(self._held) < before

    def _awaited(self, pod: Pod) -> str:
        """The first pod that an ordered StatefulSet wants to see ready before it makes this one."""
        cluster = self._cluster
        if not ((owner := controller_of(cluster, pod)) and owner.ordered):
            return ""
        unready = (
            each
            for each in self._siblings[workload_of(cluster, pod)]
            if ordinal_of(each) < ordinal_of(pod) and not is_healthy(cluster.pods.get(each.key))
        )
        return first.key if (first := min(unready, key=ordinal_of, default=None)) else ""
