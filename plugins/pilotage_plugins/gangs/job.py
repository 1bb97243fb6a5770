"""A Job that is marked `pilotage/gang`, itself or in its pod template."""

from collections.abc import Collection

from pilotage.framework import Pod
from pilotage.model import BadInput, Owner
from pilotage.model.errors import quoted
from pilotage.model.workloads import JOB, Job
from pilotage_plugins.gangs.dialect import Dialect, Inferred
from pilotage_plugins.gangs.marks import mark

GANG = "pilotage/gang"
# Jobs and pods come by separate watches. A new pod waits this long to learn if its Job is marked.
OWNER_SECONDS = 5.0


class MarkedJob(Dialect):
    kinds = (JOB,)

    def name(self, pod: Pod) -> str | None:
        owner = pod.owner
        if not (owner and owner.kind == JOB.name and owner.api_version == JOB.api_version):
            return None
        job = self._job(pod, owner)
        marked = _said(pod, job) not in ("", "false")
        return f"job/{owner.name}" if marked or (not job and self._job_may_follow(pod)) else None

    def read(self, pod: Pod, _members: Collection[Pod]) -> Inferred:
        assert pod.owner
        name, job = pod.owner.name, self._job(pod, pod.owner)
        if (said := _said(pod, job)) not in ("", "true", "false"):
            raise BadInput(f'{GANG} must be "true" or "false", not {quoted(said)}')
        if job is None and (said or self._job_may_follow(pod)):
            raise BadInput(f"its size is in Job {name}, which Pilotage has not seen")
        if job is None or said != "true":
            return Inferred(1, f"Job {name} is not marked {GANG}")
        limit = "its parallelism" if job.wave == job.parallelism else "the completions it has left"
        return Inferred(job.wave, f"Job {name}: {limit}", job)

    def _job(self, pod: Pod, owner: Owner) -> Job | None:
        job = self.cluster.objects(JOB).get(f"{pod.namespace}/{owner.name}")
        # The cache may still have an earlier Job of that name. A file's Job has its key for a UID.
        earlier = job and job.uid not in (owner.uid, job.key) and self._job_may_follow(pod)
        return None if earlier else job

    def _job_may_follow(self, pod: Pod) -> bool:
        return self.live and pod.pending and self.now() < pod.created + OWNER_SECONDS


def _said(pod: Pod, job: Job | None) -> str:
    return (mark(pod, GANG) or (mark(job, GANG) if job else "")).strip().lower()
