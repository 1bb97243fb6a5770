"""Builders for FairShare's queues."""

from pilotage.testing import pod
from tests.support.objects import manifest

GPU = "nvidia.com/gpu"


def team(name, guarantee=None, limit=None, **more):
    """A queue with the namespace of its own name. Amounts are GPUs."""
    amounts = {"guarantee": guarantee, "limit": limit}
    given = {key: {GPU: each} for key, each in amounts.items() if each is not None}
    return {"name": name, "namespaces": [name], **given, **more}


def pods_of(namespace, count, start=0, gpu=1, **each):
    names = (f"{namespace}-{i}" for i in range(start, start + count))
    return [pod(name, namespace=namespace, gpu=gpu, **each) for name in names]


def elastic_quota(namespace, least, most=None):
    spec = {"min": {GPU: least}} | ({"max": {GPU: most}} if most is not None else {})
    return manifest("scheduling.x-k8s.io/v1alpha1", "ElasticQuota", namespace, namespace, spec=spec)
