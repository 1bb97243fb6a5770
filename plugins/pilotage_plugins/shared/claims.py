"""Looking up a pod's volume claims, with kube-scheduler's words for what is missing."""

from pilotage.framework import ClusterView, Pod, Reject
from pilotage.model.storage import VOLUME_CLAIM, VolumeClaim


def not_found(kind: str, name: str) -> Reject:
    return Reject(f'{kind} "{name}" not found', unresolvable=True)


def find_claim(cluster: ClusterView, pod: Pod, name: str) -> VolumeClaim | None:
    return cluster.objects(VOLUME_CLAIM).get(f"{pod.namespace}/{name}")


def named_claims(cluster: ClusterView, pod: Pod) -> list[VolumeClaim] | Reject:
    """The claims that the pod names itself, which leaves out its ephemeral ones."""
    claims = []
    for use in pod.claims:
        if not use.ephemeral:
            if (claim := find_claim(cluster, pod, use.name)) is None:
                return not_found("persistentvolumeclaim", use.name)
            claims.append(claim)
    return claims
