"""`--scale`: finding the workload that is meant, in the files or in the cluster."""

import re
from collections.abc import Iterable
from dataclasses import replace

from pilotage.cluster import Cluster
from pilotage.model import BadInput, Pod
from pilotage.model.errors import did_you_mean, quoted
from pilotage.simulator import owners
from pilotage.simulator.manifests import Manifests
from pilotage.simulator.workloads import MAX_PODS, Workload

# The kinds that `kubectl scale` takes, with their short names.
_SCALABLE = {
    "Deployment": "deploy",
    "StatefulSet": "sts",
    "ReplicaSet": "rs",
    "ReplicationController": "rc",
}


def scaled(manifests: Manifests, cluster: Cluster, wishes: Iterable[str]) -> Manifests:
    """The manifests with these sizes. A workload that they lack is modelled on a running pod."""
    workloads = {str(each): each for each in manifests.workloads}
    running = owners.pods_by_workload(cluster) if wishes else {}
    for wish in wishes:
        name, _, count = (part.strip() for part in wish.partition("="))
        if not re.fullmatch(r"[0-9]{1,6}", count) or int(count) > MAX_PODS:
            raise BadInput(f"--scale {quoted(wish)}: write WORKLOAD=COUNT, from 0 to {MAX_PODS:,}")
        title = _meant(name, {*workloads, *running}, manifests.namespace)
        found = workloads.get(title) or _like_its_pods(title, running[title], cluster)
        workloads[title] = replace(found, replicas=int(count), sized=True)
    return replace(manifests, workloads=list(workloads.values()))


def _meant(name: str, titles: set[str], namespace: str) -> str:
    """`name` is `[KIND/][NAMESPACE/]NAME`, and a title is such as `Deployment shop/web`."""
    found = sorted(title for title in titles if name.lower() in _spellings(title, namespace))
    if not found:
        keys = (each.replace(" ", "/") for each in titles if each.split()[0] in _SCALABLE)
        raise BadInput(
            f"--scale: no workload {quoted(name)} has pods in the namespace {namespace}. One that "
            f"has none needs its manifest, with -f.{did_you_mean(name, keys)}"
        )
    if not (scalable := [each for each in found if each.split()[0] in _SCALABLE]):
        raise BadInput(f"--scale: {found[0]} has no replicas to set. Apply its manifest with -f")
    if len(scalable) > 1:
        choices = " or ".join(each.replace(" ", "/") for each in scalable)
        raise BadInput(f"--scale: {quoted(name)} is ambiguous: write {choices}")
    return scalable[0]


def _spellings(title: str, namespace: str) -> set[str]:
    kind, _, key = title.partition(" ")
    names = {key, key.removeprefix(f"{namespace}/")}
    kinds = kind.lower(), f"{kind.lower()}s", _SCALABLE.get(kind, kind.lower())
    return names | {f"{each}/{name}" for each in kinds for name in names}


def _like_its_pods(title: str, pods: list[Pod], cluster: Cluster) -> Workload:
    """In the middle of a rollout, the newest pod has the template that new ones would get."""
    kind, _, key = title.partition(" ")
    model = max(pods, key=lambda each: (owners.is_active(each), each.created, each.key))
    ordinals = [owners.ordinal_of(each) for each in pods if owners.is_active(each)]
    whole = kind == "StatefulSet" and len(ordinals) == owners.size_of(cluster, pods)
    first = max(min(ordinals, default=0), 0) if whole else 0
    return Workload(
        kind, model.namespace, key.partition("/")[2], "--scale", {}, 0, first, like=model
    )
