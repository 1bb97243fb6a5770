"""KubeRay's RayCluster, which a RayJob and a RayService make too."""

from collections.abc import Collection, Mapping
from typing import NamedTuple

from pilotage.framework import Pod
from pilotage.model import Fields
from pilotage_plugins.gangs.dialect import Dialect, Inferred, listed, roles_of
from pilotage_plugins.gangs.resources import count, custom_kind, require

CLUSTER, NODE_TYPE, GROUP = "ray.io/cluster", "ray.io/node-type", "ray.io/group"
# No worker group can have this name, as it is no label value.
HEAD = "head pod"


class RaySpec(NamedTuple):
    """`workers` is how many pods each group needs."""

    workers: Mapping[str, int]
    autoscaled: bool


def _parse(fields: Fields) -> RaySpec:
    spec, workers = fields.child("spec"), {}
    autoscaled = spec.flag("enableInTreeAutoscaling")
    for group in spec.children("workerGroupSpecs"):
        least = count(group, "minReplicas")
        wanted = max(count(group, "replicas"), least)
        replicas = min(least if autoscaled else wanted, count(group, "maxReplicas", wanted))
        if not group.flag("suspend"):
            workers[group.text("groupName")] = replicas * count(group, "numOfHosts", 1)
    return RaySpec(workers, autoscaled)


_GROUP_KEYS = ("groupName", "replicas", "minReplicas", "maxReplicas", "numOfHosts", "suspend")
RAY_CLUSTER = custom_kind(
    "ray.io/v1",
    "RayCluster",
    _parse,
    "spec.enableInTreeAutoscaling",
    *(f"spec.workerGroupSpecs.{key}" for key in _GROUP_KEYS),
)


class Ray(Dialect):
    kinds = (RAY_CLUSTER,)

    def name(self, pod: Pod) -> str | None:
        """A RayJob's submitter, which is made once the cluster is ready, has no node type."""
        if pod.labels.get(NODE_TYPE) not in ("head", "worker") or CLUSTER not in pod.labels:
            return None
        return f"raycluster/{pod.labels[CLUSTER]}"

    def read(self, pod: Pod, members: Collection[Pod]) -> Inferred:
        name = pod.labels[CLUSTER]
        owner, spec = require(self.cluster, RAY_CLUSTER, pod, name)
        workers = sum(spec.workers.values())
        source = f"RayCluster {name}: {listed({'head': 1, 'worker': workers})}"
        roles = roles_of({HEAD: 1, **spec.workers}, members, _role)
        return Inferred(
            1 + workers,
            source + (", by minReplicas" if spec.autoscaled else ""),
            owner,
            roles=roles,
        )


def _role(pod: Pod) -> str | None:
    return HEAD if pod.labels.get(NODE_TYPE) == "head" else pod.labels.get(GROUP)
