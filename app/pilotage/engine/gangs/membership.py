"""Who is in which gang, running members included."""

import itertools
import math
from dataclasses import dataclass, field
from typing import Any

from pilotage.engine.clock import Clock
from pilotage.engine.errors import PluginError
from pilotage.engine.runtime.hooks import Hook
from pilotage.engine.runtime.profiles import Profiles
from pilotage.framework import SKIP, Gang
from pilotage.model import Kind, Object, Pod

# How long a job is remembered without pods. A Job replaces a failed pod within ten minutes.
REMEMBERED_SECONDS = 900.0

# These keep their pods running for ever, and a rollout replaces them one by one.
_LONG_RUNNING = frozenset({"ReplicaSet", "StatefulSet", "DaemonSet", "ReplicationController"})

# A timestamp, which has whole seconds, and the order in which the watch showed things.
Moment = tuple[float, float]
NEVER: Moment = (math.inf, math.inf)


def job_of(pod: Pod) -> str:
    """The UID of the pod's owner, if that runs to completion. All other pods share the job ""."""
    return pod.owner.uid if pod.owner and pod.owner.kind not in _LONG_RUNNING else ""


def is_running(pod: Pod) -> bool:
    return bool(pod.node_name) and not (pod.terminating or pod.finished)


@dataclass(eq=False)
class Job:
    """The members of a gang that one owner made, and what is remembered of those that are gone.

    `size` is the gang's size when the first of them was bound, or 0 if that is not known.
    """

    first_created: Moment
    first_bound: Moment = NEVER
    size: int = 0
    members: dict[str, Pod] = field(default_factory=dict)
    running: set[str] = field(default_factory=set)
    succeeded: set[str] = field(default_factory=set)
    ever_bound: int = 0
    most_running: int = 0
    succeeded_and_deleted: int = 0
    empty_since: float = math.inf


@dataclass(eq=False)
class PodGroup:
    """All pods that name one gang. `key` is `namespace/name`, and `hook` its plugin's `gang`."""

    key: str
    hook: Hook
    members: dict[str, Pod] = field(default_factory=dict)
    jobs: dict[str, Job] = field(default_factory=dict)

    @property
    def running(self) -> list[Pod]:
        return [each for each in self.members.values() if is_running(each)]


class PodGroups:
    """`by_member` is keyed by UID."""

    def __init__(self, profiles: Profiles, clock: Clock) -> None:
        self.by_key: dict[str, PodGroup] = {}
        self.by_member: dict[str, PodGroup] = {}
        # The keys of the gangs named `kind/name`, with or without more, by `namespace/kind/name`.
        self._by_object: dict[str, set[str]] = {}
        self._profiles, self._clock = profiles, clock
        self._order = itertools.count()

    def named_by(self, pod: Pod) -> PodGroup | None:
        """The gang that a pod names, which may have no members. The pod is not added to it."""
        pipeline = self._profiles.of(pod)
        for hook in pipeline.hooks("gang"):
            name = pipeline.all_hooks[hook.plugin, "gang_name"](pod)
            if name and name is not SKIP:
                key = f"{pod.namespace}/{name}"
                return self.by_key.get(key) or PodGroup(key, hook)
        return None

    def named_after(self, kind: Kind[Any], owner: Object) -> list[Pod]:
        """The members of the gangs whose names start with this object's `kind/name`."""
        keys = self._by_object.get(f"{owner.namespace}/{kind.name.lower()}/{owner.name}", ())
        return [each for key in sorted(keys) for each in self.by_key[key].members.values()]

    def observe(self, pod: Pod) -> str:
        """As `add`, for the watch. A plugin's failure is left for the pod's attempts to report."""
        try:
            return self.add(pod)
        except PluginError:
            self.remove(pod.uid)
            return ""

    def add(self, pod: Pod) -> str:
        """Count the pod towards the gang that it names, and give that gang's key."""
        group = self.named_by(pod)
        known = self.by_member.get(pod.uid)
        if known and (known is not group or job_of(known.members[pod.uid]) != job_of(pod)):
            self.remove(pod.uid)
        if group is None:
            return ""
        if group.key not in self.by_key and (named := _object_in(group.key)):
            self._by_object.setdefault(named, set()).add(group.key)
        self.by_key[group.key] = self.by_member[pod.uid] = group
        before, group.members[pod.uid] = group.members.get(pod.uid), pod
        seen = pod.created, next(self._order)
        job = group.jobs.setdefault(job_of(pod), Job(seen))
        job.members[pod.uid], job.empty_since = pod, math.inf
        job.first_created = min(job.first_created, seen)
        if pod.node_name and not (before and before.node_name):
            self._note_bound(group, job, pod)
        # A pod that is deleted while it runs also succeeds, if it exits cleanly.
        if pod.phase == "Succeeded" and not pod.terminating and job_of(pod):
            job.succeeded.add(pod.uid)
        _count_running(job, pod.uid, is_running(pod))
        return group.key

    def remove(self, uid: str) -> None:
        if (group := self.by_member.pop(uid, None)) is None:
            return
        pod = group.members.pop(uid)
        job = group.jobs[job_of(pod)]
        del job.members[uid]
        _count_running(job, uid, running=False)
        if uid in job.succeeded:
            job.succeeded.remove(uid)
            # Other operators delete the pods that succeeded in order to run them again.
            job.succeeded_and_deleted += bool(pod.owner and pod.owner[:2] == ("batch/v1", "Job"))
        if not job.members:
            job.empty_since = self._clock.now()
            if not (job.ever_bound and job_of(pod)):
                self._drop(group, job_of(pod))

    def expire(self, now: float) -> None:
        """Forget the jobs that have long been empty, unless a job that began with them remains."""
        for group in list(self.by_key.values()):
            jobs = group.jobs.items()
            oldest = min((job.first_created for _, job in jobs if job.members), default=NEVER)
            for name, job in list(jobs):
                if job.empty_since + REMEMBERED_SECONDS < now and job.first_bound <= oldest:
                    self._drop(group, name)

    def _note_bound(self, group: PodGroup, job: Job, pod: Pod) -> None:
        if not job.ever_bound and job_of(pod):
            gang = group.hook.quietly(pod, [pod])
            job.size = gang.size if isinstance(gang, Gang) else 0
        job.ever_bound += 1
        moment = max(pod.scheduled or 0, pod.created), next(self._order)
        job.first_bound = min(job.first_bound, moment)

    def _drop(self, group: PodGroup, job: str) -> None:
        del group.jobs[job]
        if group.jobs:
            return
        del self.by_key[group.key]
        if named := _object_in(group.key):
            self._by_object[named].remove(group.key)
            if not self._by_object[named]:
                del self._by_object[named]


def _object_in(key: str) -> str:
    parts = key.split("/", 3)
    return "/".join(parts[:3]) if len(parts) > 2 else ""


def _count_running(job: Job, uid: str, running: bool) -> None:
    (job.running.add if running else job.running.discard)(uid)
    job.most_running = max(job.most_running, len(job.running)) if job.running else 0
