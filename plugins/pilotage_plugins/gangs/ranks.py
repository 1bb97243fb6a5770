"""The order of a gang's members, from the indexes that operators put on them."""

import re
from collections.abc import Collection, Iterator
from itertools import groupby
from operator import itemgetter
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


class _Marks(NamedTuple):
    """It sorts in the order of the ranks. The `number` is -1 if the pod has no index."""

    follows: bool
    role: str
    replica: str
    number: int
    name: str


def ranks_of(members: Collection[Pod], present: Collection[str]) -> list[Rank]:
    """The leading role first, and each role by its replicas and their indexes.

    `present` has the keys of the members' labels and annotations.
    """
    roles, replicas, pointers, indexes = (
        [key for key in keys if key in present] for keys in (_ROLE, _REPLICA, _POINTERS, _INDEX)
    )

    def marks_of(pod: Pod) -> _Marks:
        role = _first(pod, roles).lower()
        index = pod.labels.get(_first(pod, pointers)) or _first(pod, indexes)
        number = int(index) if _DIGITS.fullmatch(index) else -1
        replica, name = _numerically(_first(pod, replicas)), _numerically(pod.name)
        return _Marks(role not in _LEADING_ROLES, role, replica, number, name)

    found = sorted(((marks_of(each), each) for each in members), key=itemgetter(0))
    by_role = groupby(found, lambda each: each[0].role)
    return [rank for _, rows in by_role for rank in _within_role(list(rows))]


def _within_role(rows: list[tuple[_Marks, Pod]]) -> Iterator[Rank]:
    numbers = [marks.number for marks, _ in rows]
    stated, width = min(numbers) >= 0, max(numbers) + 1
    seen: dict[str, int] = {}
    for position, (marks, pod) in enumerate(rows):
        replica = marks.replica
        before = int(replica) if _DIGITS.fullmatch(replica) else seen.setdefault(replica, len(seen))
        place = before * width + marks.number if stated else position
        yield Rank(pod, marks.role, replica, place, stated)


def _first(pod: Pod, keys: list[str]) -> str:
    for key in keys:
        if value := mark(pod, key):
            return value
    return ""


def _numerically(name: str) -> str:
    """So that `job-9` sorts before `job-10`."""
    return _DIGITS.sub(lambda digits: digits[0].zfill(9), name)
