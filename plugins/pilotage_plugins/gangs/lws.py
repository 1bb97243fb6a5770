"""LeaderWorkerSet. Each group is a gang, without its leader if that must start first."""

from collections.abc import Collection

from pilotage.framework import Pod
from pilotage.model import BadInput, Fields
from pilotage_plugins.gangs.dialect import ALONE, Dialect, Inferred, listed
from pilotage_plugins.gangs.marks import stated_size
from pilotage_plugins.gangs.resources import custom_kind, require, spec_of

_PREFIX = "leaderworkerset.sigs.k8s.io/"
NAME, GROUP, WORKER = (f"{_PREFIX}{key}" for key in ("name", "group-index", "worker-index"))
SIZE, REVISION = f"{_PREFIX}size", f"{_PREFIX}template-revision-hash"
EXCLUSIVE = f"{_PREFIX}exclusive-topology"
# How long the garbage collector may take to delete a leader's workers.
COLLECTED_SECONDS = 60.0


def _startup_policy(fields: Fields) -> str:
    return fields.child("spec").text("startupPolicy")


LEADER_WORKER_SET = custom_kind(
    "leaderworkerset.x-k8s.io/v1", "LeaderWorkerSet", _startup_policy, "spec.startupPolicy"
)


class LeaderWorkerSet(Dialect):
    kinds = (LEADER_WORKER_SET,)

    def name(self, pod: Pod) -> str | None:
        if not (name := pod.labels.get(NAME)):
            return None
        if pod.annotations.get(SIZE) == "1" or (_leads(pod) and self._leader_goes_first(pod)):
            return ALONE
        # In a rollout, the old workers may outlive their leader.
        group = "-".join(pod.labels[key] for key in (GROUP, REVISION) if key in pod.labels)
        return f"leaderworkerset/{name}/{group}"

    def read(self, pod: Pod, members: Collection[Pod]) -> Inferred:
        name = pod.labels[NAME]
        if not (size := stated_size(members, SIZE)):
            raise BadInput(f"no member has the annotation {SIZE}")
        if self._outlives_its_leader(members):
            raise BadInput("waiting for the workers of its earlier leader to be deleted")
        leaders = 0 if self._leader_goes_first(pod) else 1
        if leaders and len(members) < size and not any(each.node_name for each in members):
            # Only the owner can tell whether the rest will come.
            require(self.cluster, LEADER_WORKER_SET, pod, name)
        owner = self.cluster.objects(LEADER_WORKER_SET).get(f"{pod.namespace}/{name}")
        source = f"LeaderWorkerSet {name}: {listed({'leader': leaders, 'worker': size - 1})}"
        after = "" if leaders else ", after their leader"
        return Inferred(leaders + size - 1, source + after, owner, ranks_missing=not leaders)

    def _outlives_its_leader(self, members: Collection[Pod]) -> bool:
        """Workers go with their leader, so a new one is no replacement in a running gang."""
        new = next((each for each in members if _leads(each) and each.pending), None)
        if new is None or self.now() >= new.created + COLLECTED_SECONDS:
            return False
        return any(each.node_name and each.created < new.created for each in members)

    def _leader_goes_first(self, pod: Pod) -> bool:
        """The workers are then made only once it is bound, or ready."""
        policy = spec_of(self.cluster, LEADER_WORKER_SET, pod, pod.labels[NAME])
        return EXCLUSIVE in pod.annotations or policy == "LeaderReady"


def _leads(pod: Pod) -> bool:
    return pod.labels.get(WORKER) == "0"
