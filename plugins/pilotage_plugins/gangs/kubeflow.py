"""The jobs of Kubeflow's Training Operator v1, and of its MPI Operator."""

from collections.abc import Collection, Mapping
from typing import NamedTuple

from pilotage.framework import Pod
from pilotage.model import Fields, Kind
from pilotage_plugins.gangs.dialect import ALONE, Dialect, Inferred, listed, roles_of
from pilotage_plugins.gangs.resources import Resource, count, custom_kind, require, spec_of

JOB_NAME = "training.kubeflow.org/job-name"
OPERATOR = "training.kubeflow.org/operator-name"
# A job of fewer pods than it has replicas is still of no use without these.
_LEADERS = ("master", "chief", "launcher", "scheduler")


class TrainingSpec(NamedTuple):
    """`replicas` are those that are made at the start, by role in lower case."""

    replicas: Mapping[str, int]
    min_available: int
    min_replicas: int
    timeout: int
    launcher_waits: bool


def _kind(name: str, prefix: str, version: str = "v1") -> Kind[Resource[TrainingSpec]]:
    key = f"{prefix}ReplicaSpecs"

    def parse(fields: Fields) -> TrainingSpec:
        spec, replicas = fields.child("spec"), {}
        for written in (specs := spec.child(key)).raw:
            role = str(written).lower()
            usual = 0 if (name, role) == ("MPIJob", "worker") else 1
            replicas[role] = count(specs.child(written), "replicas", usual)
        if waits := spec.text("launcherCreationPolicy") == "WaitForWorkersReady":
            replicas.pop("launcher", None)
        policy = spec.child("runPolicy").child("schedulingPolicy")
        elastic = count(spec.child("elasticPolicy"), "minReplicas")
        timeout = count(policy, "scheduleTimeoutSeconds")
        return TrainingSpec(replicas, count(policy, "minAvailable"), elastic, timeout, waits)

    return custom_kind(
        f"kubeflow.org/{version}",
        name,
        parse,
        *(f"spec.{key}.*.replicas", "spec.launcherCreationPolicy"),
        *("spec.elasticPolicy.minReplicas", "spec.runPolicy.schedulingPolicy"),
    )


_MPI = _kind("MPIJob", "mpi", "v2beta1")
_KINDS = (
    *(_kind("PyTorchJob", "pytorch"), _kind("TFJob", "tf"), _kind("XGBoostJob", "xgb")),
    *(_kind("PaddleJob", "paddle"), _kind("JAXJob", "jax"), _kind("MXJob", "mx")),
    *(_kind("MPIJob", "mpi"), _MPI),
)
_BY_OWNER = {(kind.api_version, kind.name): kind for kind in _KINDS}
# The MPI Operator's launcher belongs to a Job, so only its label tells whose it is.
_BY_OPERATOR = {f"{kind.name.lower()}-controller": kind for kind in _KINDS if kind is not _MPI}
_BY_OPERATOR["mpi-operator"] = _MPI


class Kubeflow(Dialect):
    kinds = _KINDS

    def name(self, pod: Pod) -> str | None:
        if not ((job := pod.labels.get(JOB_NAME)) and (kind := _kind_of(pod))):
            return None
        if _role(pod) == "launcher":
            spec = spec_of(self.cluster, kind, pod, job)
            if spec and spec.launcher_waits:
                return ALONE
        return f"{kind.name.lower()}/{job}"

    def read(self, pod: Pod, members: Collection[Pod]) -> Inferred:
        kind, name = _kind_of(pod), pod.labels[JOB_NAME]
        assert kind
        job, spec = require(self.cluster, kind, pod, name)
        size, leaders = sum(spec.replicas.values()), []
        source = f"{kind.name} {name}: {listed(spec.replicas)}"
        if 0 < (fewer := spec.min_available or spec.min_replicas) < size:
            size, leaders = fewer, [role for role in _LEADERS if spec.replicas.get(role)]
            source += f", of which {'minAvailable' if spec.min_available else 'minReplicas'} {size}"
        roles = roles_of(dict.fromkeys(leaders[:size], 1), members, _role)
        return Inferred(size, source, job, roles=roles, timeout_seconds=spec.timeout)


def _kind_of(pod: Pod) -> Kind[Resource[TrainingSpec]] | None:
    owned = _BY_OWNER.get((pod.owner.api_version, pod.owner.kind)) if pod.owner else None
    return owned or _BY_OPERATOR.get(pod.labels.get(OPERATOR, ""))


def _role(pod: Pod) -> str:
    """The MPI Operator sets only the second label."""
    role = pod.labels.get("training.kubeflow.org/replica-type")
    return (role or pod.labels.get("training.kubeflow.org/job-role", "")).lower()
