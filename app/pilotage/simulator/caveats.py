"""Notes on what a real cluster would add to a simulation's answer."""

from collections import Counter
from collections.abc import Iterator

from pilotage.framework import some_of
from pilotage.model import Pod
from pilotage.model.storage import VOLUME
from pilotage.simulator.owners import is_active, workload_of
from pilotage.simulator.rollouts import Rollout
from pilotage.simulator.simulation import Simulation
from pilotage.simulator.volumes import claims_of


class Caveats:
    """Make it before the cluster is changed, and tell it of each pod that is placed."""

    def __init__(self, simulation: Simulation) -> None:
        self._simulation, self._cluster = simulation, simulation.cluster
        self._pods, self._nodes = dict(self._cluster.pods.objects), set(self._cluster.nodes)
        self._users: dict[str, set[str]] = {}
        self._contending: list[str] = []
        for pod in self._pods.values():
            for claim in claims_of(self._cluster, pod):
                self._users.setdefault(claim.key, set()).add(pod.key)

    def on_placed(self, pod: Pod) -> None:
        """kube-scheduler does not know that a ReadWriteOnce volume attaches to only one node."""
        cluster = self._cluster
        self._pods[pod.key] = pod
        for claim in claims_of(cluster, pod):
            users = self._users.setdefault(claim.key, set())
            volume = cluster.objects(VOLUME).get(claim.volume_name)
            if (
                volume
                and volume.access_modes == {"ReadWriteOnce"}
                and (volume.driver or volume.disk)
            ):
                others = filter(None, map(cluster.pods.get, users))
                if any(p.node_name not in ("", pod.node_name) and not p.finished for p in others):
                    self._contending.append(pod.key)
            users.add(pod.key)

    def notes(self, rollouts: list[Rollout], added: list[str], unread: list[str]) -> Iterator[str]:
        """`added` are the copied nodes, and `unread` the files' custom kinds that nothing reads."""
        cluster, simulation = self._cluster, self._simulation
        yield from self._namesakes(rollouts)
        if unread:
            yield f"the controllers of {some_of(unread, 6)} may make pods, which are left out"
        if self._contending:
            yield (
                "these pods may not start, as a ReadWriteOnce volume of theirs is in use on "
                f"another node: {some_of(dict.fromkeys(self._contending))}"
            )
        victims = filter(None, map(self._pods.get, simulation.preempted))
        if remade := [pod.key for pod in victims if pod.owner]:
            yield f"these victims would be made again, which is not simulated: {some_of(remade)}"
        leaving = [p.key for p in cluster.placed.values() if p.terminating]
        if leaving and simulation.pending:
            yield f"these pods are terminating, and still hold their room here: {some_of(leaving)}"
        if written := sorted(cluster.nodes.keys() - self._nodes - set(added)):
            yield f"these nodes of the files lack the cluster's DaemonSet pods: {some_of(written)}"
        for (plugin, outcome), count in sorted(simulation.engine.history.objections.items()):
            verb = "refused the node of" if outcome == "refused" else "preferred another node for"
            yield f"{plugin} is audited, and would have {verb} {count:,} of the placed pods"
        lines = simulation.engine.profiles.pipelines.values()
        measuring = sorted({hook.plugin for line in lines for hook in line.hooks("node_usage")})
        if measuring and (added or written):
            yield f"new nodes have no usage samples: {some_of(measuring)} goes by requests there"

    def _namesakes(self, rollouts: list[Rollout]) -> Iterator[str]:
        """Pods that seem to be of a workload by their owner's name, but that it does not select."""
        known = {key for each in rollouts for key in each.keys}
        others = Counter(
            workload_of(self._cluster, pod)
            for key, pod in (self._cluster.pods.items() if rollouts else ())
            if key not in known and is_active(pod)
        )
        for name in (str(each.workload) for each in rollouts):
            if others[name]:
                yield f"{name} is added to the {others[name]} of its pods that exist"
