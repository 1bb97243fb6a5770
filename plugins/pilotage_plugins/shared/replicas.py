"""Which workload a pod is a replica of, and how many replicas that workload wants."""

from dataclasses import dataclass
from typing import Any, NamedTuple

from pilotage.framework import ClusterView
from pilotage.model import Fields, Kind, Meta, Object
from pilotage.model.workloads import JOB as WHOLE_JOB
from pilotage.model.workloads import REPLICA_SET, REPLICATION_CONTROLLER, STATEFUL_SET

# A kind's name, and an object's key.
Controller = tuple[str, str]


@dataclass(frozen=True, slots=True)
class Scaled(Object):
    replicas: int


def _deployment(meta: Meta, fields: Fields) -> Scaled:
    return Scaled(*meta, fields.child("spec").integer("replicas", 1))


def _job(meta: Meta, fields: Fields) -> Scaled:
    spec = fields.child("spec")
    at_once = spec.integer("parallelism", 1)
    return Scaled(*meta, min(at_once, spec.integer("completions", at_once)))


DEPLOYMENT = Kind("apps/v1", "Deployment", "deployments", _deployment, ("spec.replicas",))
# A snapshot has one copy of a Job, which must serve other plugins too.
JOB = Kind("batch/v1", "Job", "jobs", _job, WHOLE_JOB.saved)
KINDS: tuple[Kind[Any], ...] = (DEPLOYMENT, REPLICA_SET, STATEFUL_SET, REPLICATION_CONTROLLER, JOB)
_BY_NAME = {kind.name: kind for kind in KINDS}


class Workload(NamedTuple):
    """`controllers` own its pods. `desired` is `None` until the cache shows the workload."""

    name: str
    desired: int | None
    controllers: frozenset[Controller]


def controller_of(owned: Object) -> Controller | None:
    """The owner, if it is of a kind that has a number of replicas."""
    owner = owned.owner
    if owner and (kind := _BY_NAME.get(owner.kind)) and kind.api_version == owner.api_version:
        return kind.name, f"{owned.namespace}/{owner.name}"
    return None


def workload_of(cluster: ClusterView, controller: Controller) -> Workload:
    """A Deployment's ReplicaSets are one workload, so that a rollout gets no second share."""
    kind, key = controller
    found = cluster.objects(_BY_NAME[kind]).get(key)
    if found and kind == REPLICA_SET.name and (parent := controller_of(found)):
        kind, key = parent
        found = cluster.objects(_BY_NAME[kind]).get(key)
    children = cluster.objects(REPLICA_SET).having(controller_of, (kind, key))
    controllers = frozenset({(kind, key), *((REPLICA_SET.name, each.key) for each in children)})
    return Workload(f"{kind} {key}", found.replicas if found else None, controllers)
