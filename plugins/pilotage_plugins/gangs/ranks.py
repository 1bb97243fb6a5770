"""The order of a gang's members, from the indexes that operators put on them."""

import re
from collections.abc import Collection
from itertools import groupby
from typing import NamedTuple

from pilotage.framework import Pod
from pilotage_plugins.gangs.marks import mark

_ROLE = (
    "jobset.sigs.k8s.io/replicatedjob-name",
    "training.kubeflow.org/replica-type",
    "ray.io/group",
    "volcano.sh/task-spec",
    "yunikorn.apache.org/task-group-name",
)
# Where a role has several Jobs or replicas of several hosts, which of them the pod is in.
_REPLICA = ("jobset.sigs.k8s.io/job-index", "ray.io/worker-group-replica-name")
# These name the label that has the index.
_POINTERS = ("kueue.x-k8s.io/pod-group-pod-index-label", "kai.scheduler/pod-index-label")
_INDEX = (
    "gang.scheduling.koordinator.sh/network-topology-index",
    "leaderworkerset.sigs.k8s.io/worker-index",
    "training.kubeflow.org/replica-index",
    "ray.io/replica-host-index",
    "volcano.sh/task-index",
    "batch.kubernetes.io/job-completion-index",
    "kueue.x-k8s.io/pod-group-pod-index",
    "apps.kubernetes.io/pod-index",
)
_LEADING_ROLES = frozenset({"master", "chief", "launcher", "leader", "head", "headgroup"})
_DIGITS = re.compile(r"[0-9]{1,9}")


class Rank(NamedTuple):
    """`place` counts from 0 within the role. Unless `stated`, it only follows the pods' names."""

    pod: Pod
    role: str
    replica: str
    place: int
    stated: bool


def ranks_of(members: Collection[Pod]) -> list[Rank]:
    """In order: the leading role first, and each role by its replicas and their indexes."""
    found = [
        (_first(pod, _ROLE).lower(), _first(pod, _REPLICA), _index(pod), pod) for pod in members
    ]
    found.sort(
        key=lambda each: (
            each[0] not in _LEADING_ROLES,
            each[0],
            _numerically(each[1]),
            each[2],
            _numerically(each[3].name),
        )
    )
    ranks: list[Rank] = []
    for role, rows in ((role, list(rows)) for role, rows in groupby(found, lambda each: each[0])):
        stated = min(index for _, _, index, _ in rows) >= 0
        width = max(index for _, _, index, _ in rows) + 1
        replicas = {name: i for i, name in enumerate(dict.fromkeys(each[1] for each in rows))}
        for position, (_, replica, index, pod) in enumerate(rows):
            number = int(replica) if _DIGITS.fullmatch(replica) else replicas[replica]
            at = number * width + index if stated else position
            ranks.append(Rank(pod, role, replica, at, stated))
    return ranks


def _first(pod: Pod, keys: tuple[str, ...]) -> str:
    return next((value for key in keys if (value := mark(pod, key))), "")


def _index(pod: Pod) -> int:
    text = pod.labels.get(_first(pod, _POINTERS)) or _first(pod, _INDEX)
    return int(text) if _DIGITS.fullmatch(text) else -1


def _numerically(name: str) -> str:
    """So that `job-9` sorts before `job-10`."""
    return _DIGITS.sub(lambda digits: digits[0].zfill(9), name)
