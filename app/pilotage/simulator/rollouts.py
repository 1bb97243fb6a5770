"""What a workload's controller does when its manifest is applied: create, scale or roll out."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import replace

from pilotage.model import Pod
from pilotage.simulator.controllers import Controllers
from pilotage.simulator.drain import delete_pod
from pilotage.simulator.owners import controller_of, is_healthy, node_of, ordinal_of, pinned
from pilotage.simulator.simulation import Simulation
from pilotage.simulator.workloads import Workload


class Rollout:
    """Call `step` and let the simulation settle, until nothing moves.

    `current` has the keys of the pods with the manifest's template, and `made` those that are new.
    """

    def __init__(
        self, workload: Workload, controllers: Controllers, simulation: Simulation
    ) -> None:
        self.workload, self._controllers, self._simulation = workload, controllers, simulation
        self._pods = simulation.cluster.pods
        self._running = controllers.running(workload)
        outdated = controllers.outdated(workload)
        self.current = [pod.key for pod in self._running if pod.key not in outdated]
        self.made: list[Pod] = []
        self.removed: list[str] = []
        self._old = [pod.key for pod in self._running if pod.key in outdated]
        self._outdated = len(self._old)
        self._displaced = 0
        self._numbers = controllers.numbers(workload)

    @property
    def keys(self) -> list[str]:
        """Those of its pods, old and new."""
        return self._old + self.current

    def step(self) -> bool:
        """Says whether a pod was made or deleted."""
        before = len(self.made), len(self.removed)
        self._act()
        return (len(self.made), len(self.removed)) != before

    def grow(self) -> Pod:
        """One more replica, under a name that no pod has."""
        workload = self.workload
        self._controllers.scale(workload, len(self.current) + 1)
        keys = ((n, f"{workload.namespace}/{workload.pod_name(n)}") for n in self._numbers)
        number = next(n for n, key in keys if key not in self._pods)
        return self._make(self._controllers.replica(workload, number))

    def notes(self) -> Iterator[str]:
        workload, count = self.workload, len(self._running)
        if self._displaced:
            yield f"{workload} takes the place of {self._displaced} of the cluster's pods, by name"
        if self._outdated:
            left = len(self._present(self._old))
            end = f"stops with {left} of them left" if left else "replaces them"
            yield f"{workload} has {self._outdated} pod(s) of another template: its rollout {end}"
        elif workload.like:
            model = f", and new ones are copies of {workload.like.name}" if self.made else ""
            yield f"{workload} keeps {count - len(self.removed)} of its {count} pod(s){model}"
        elif count:
            yield (
                f"{workload} keeps {count - len(self.removed)} of its {count} pod(s). A change "
                "that scheduling does not read, such as to `env`, starts a rollout here only "
                "with --replace"
            )
        if self.made and self._simulation.is_unsure_of_devices(self.made[0]):
            yield f"{workload} has resource claims, which only kube-scheduler can judge in full"

    def _act(self) -> None:
        """As a Deployment's controller does. With no old pods, that is what the others do too."""
        wanted, new = self.workload.replicas, self._present(self.current)
        if len(new) > wanted:
            self._delete(_least_valued_first(new)[: len(new) - wanted])
        surge, unavailable = self.workload.strategy.limits(wanted)
        old = _least_valued_first(self._present(self._old))
        ready = sum(map(is_healthy, self._present(self.current)))
        # Old pods that are not ready count as available here, as the controller has it.
        spare = max(len(old) + ready - (wanted - unavailable), 0)
        self._delete(old[:spare])
        room = wanted + surge - len(old[spare:])
        for _ in range(min(wanted, room) - len(self.current)):
            self._make(self._controllers.replica(self.workload, next(self._numbers)))

    def _present(self, keys: Iterable[str]) -> list[Pod]:
        return list(filter(None, map(self._pods.get, keys)))

    def _make(self, pod: Pod) -> Pod:
        self._displaced += pod.key in self._pods
        self._simulation.submit(replace(pod, created=self._simulation.now))
        self.made.append(pod)
        self.current.append(pod.key)
        return pod

    def _delete(self, pods: list[Pod]) -> None:
        for pod in pods:
            delete_pod(self._simulation, pod)
            self.removed.append(pod.key)
        if gone := {pod.key for pod in pods}:
            self.current = [key for key in self.current if key not in gone]
            self._old = [key for key in self._old if key not in gone]


class _StatefulRollout(Rollout):
    """Each pod has its own name and claims, so the old one goes before the new one is made."""

    def _act(self) -> None:
        workload, strategy = self.workload, self.workload.strategy
        wanted = range(workload.first, workload.first + workload.replicas)
        pods = self._present((*self.current, *self._old))
        self._delete([pod for pod in pods if ordinal_of(pod) not in wanted])
        known = {*self.current, *self._old}
        for number in range(workload.replicas):
            if f"{workload.namespace}/{workload.pod_name(number)}" not in known:
                self._make(self._controllers.replica(workload, number))
        due = [p for p in self._present(self._old) if ordinal_of(p) in wanted[strategy.partition :]]
        if not due or strategy.on_delete:
            return
        # An ordered one waits for every pod to be ready, and a parallel one for those it has done.
        owner = controller_of(self._simulation.cluster, pod := max(due, key=ordinal_of))
        awaited = (*self.current, *(self._old if owner and owner.ordered else ()))
        if all(is_healthy(self._pods.get(key)) for key in awaited):
            self._delete([pod])
            self._make(self._controllers.replica(workload, ordinal_of(pod) - workload.first))


class _DaemonRollout(Rollout):
    """One pod on each node that the template selects and tolerates."""

    def __init__(
        self, workload: Workload, controllers: Controllers, simulation: Simulation
    ) -> None:
        super().__init__(workload, controllers, simulation)
        self._nodes = controllers.nodes_for(workload)
        self._new_on = {node_of(pod): pod.key for pod in self._present(self.current)}

    def _act(self) -> None:
        strategy, eligible = self.workload.strategy, set(self._nodes)
        surge, unavailable = strategy.limits(len(self._nodes), round_up=True)
        old = {} if strategy.on_delete else {node_of(p): p for p in self._present(self._old)}
        for name in sorted(old):
            # With a surge, the old pod stays until the new one is ready.
            served = is_healthy(self._pods.get(self._new_on.get(name, "")))
            if served or name not in eligible or not is_healthy(old[name]):
                self._delete([old.pop(name)])
        taken = {node_of(pod) for pod in self._present(self._old)} | self._new_on.keys()
        for name in self._nodes:
            if name not in taken:
                self._make_on(name)
        starting = [n for n, key in self._new_on.items() if not is_healthy(self._pods.get(key))]
        room = (
            surge - sum(name in old for name in starting) if surge else unavailable - len(starting)
        )
        for name in sorted(old.keys() - self._new_on.keys())[: max(room, 0)]:
            self._delete([] if surge else [old[name]])
            self._make_on(name)

    def _make_on(self, name: str) -> None:
        pod = self._controllers.replica(self.workload, next(self._numbers))
        self._new_on[name] = self._make(pinned(pod, name)).key


def rollout_of(workload: Workload, controllers: Controllers, simulation: Simulation) -> Rollout:
    kind = {"StatefulSet": _StatefulRollout, "DaemonSet": _DaemonRollout}.get(
        workload.kind, Rollout
    )
    return kind(workload, controllers, simulation)


def _least_valued_first(pods: list[Pod]) -> list[Pod]:
    """The order in which a ReplicaSet deletes its pods."""
    crowd = Counter(pod.node_name for pod in pods)

    def value(pod: Pod) -> tuple[bool, bool, int, int, float, str]:
        cost = pod.annotations.get("controller.kubernetes.io/pod-deletion-cost", "")
        number = int(cost) if re.fullmatch(r"-?[0-9]{1,10}", cost) else 0
        return (
            bool(pod.node_name),
            is_healthy(pod),
            number,
            -crowd[pod.node_name],
            -pod.created,
            pod.key,
        )

    return sorted(pods, key=value)
