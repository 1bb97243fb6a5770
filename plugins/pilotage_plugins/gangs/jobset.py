"""JobSet, and Kubeflow's TrainJob, which runs as one. Each step of its start is a gang."""

from collections.abc import Collection, Hashable, Mapping
from typing import NamedTuple

from pilotage.framework import Pod
from pilotage.model import BadInput, Fields, Object
from pilotage.model.workloads import JOB, Job
from pilotage_plugins.gangs.dialect import Dialect, Inferred, listed
from pilotage_plugins.gangs.resources import count, custom_kind, require, spec_of

NAME = "jobset.sigs.k8s.io/jobset-name"
REPLICATED_JOB = "jobset.sigs.k8s.io/replicatedjob-name"
EXCLUSIVE = "alpha.jobset.sigs.k8s.io/exclusive-topology"
BY_NODE_SELECTOR = "alpha.jobset.sigs.k8s.io/node-selector"
INDEX = "batch.kubernetes.io/job-completion-index"


class ReplicatedJob(NamedTuple):
    """`jobs` of `pods` each. Those of one `step` are made together, and the first step is ""."""

    jobs: int
    pods: int
    step: str


def _parse(fields: Fields) -> Mapping[str, ReplicatedJob]:
    spec, found = fields.child("spec"), {}
    in_order = spec.child("startupPolicy").text("startupPolicyOrder") == "InOrder"
    steps: dict[Hashable, str] = {0: "", frozenset(): ""}
    for position, each in enumerate(spec.children("replicatedJobs")):
        name, job = each.required("name"), each.child("template").child("spec")
        after = frozenset((on.text("name"), on.text("status")) for on in each.children("dependsOn"))
        step = steps.setdefault(position if in_order else after, name)
        parallelism = count(job, "parallelism", 1)
        pods = min(parallelism, count(job, "completions", parallelism))
        found[name] = ReplicatedJob(count(each, "replicas", 1), pods, step)
    return found


JOB_SET = custom_kind(
    "jobset.x-k8s.io/v1alpha2",
    "JobSet",
    _parse,
    "spec.startupPolicy",
    *(f"spec.replicatedJobs.{key}" for key in ("name", "replicas", "dependsOn")),
    *(f"spec.replicatedJobs.template.spec.{key}" for key in ("parallelism", "completions")),
)


class JobSet(Dialect):
    kinds = (JOB_SET, JOB)

    def name(self, pod: Pod) -> str | None:
        if not (name := pod.labels.get(NAME)):
            return None
        own = (spec_of(self.cluster, JOB_SET, pod, name) or {}).get(_part(pod))
        parts = "jobset", name, own and own.step, _follows(pod) and "followers"
        return "/".join(each for each in parts if isinstance(each, str) and each)

    def read(self, pod: Pod, members: Collection[Pod]) -> Inferred:
        name = pod.labels[NAME]
        job_set, parts = require(self.cluster, JOB_SET, pod, name)
        if (own := parts.get(_part(pod))) is None:
            raise BadInput(f"JobSet {name} has no replicated job {_part(pod)!r}")
        jobs = self.cluster.objects(JOB).having(_job_set_of, job_set.key)
        led = {_part(each) for each in (*jobs, *members) if _leaders_go_first(each)}
        followers, sizes = _follows(pod), {}
        for part, each in parts.items():
            if each.step == own.step:
                pods, leaders = _pods_and_jobs(each, [job for job in jobs if _part(job) == part])
                first = leaders if part in led or _leaders_go_first(job_set) else pods
                sizes[part] = pods - first if followers else first
        owner = job_set.owner
        title = f"TrainJob {owner.name}" if owner and owner.kind == "TrainJob" else f"JobSet {name}"
        which = (", after" if followers else ", counting only") + " each exclusive Job's first pod"
        source = f"{title}: {listed(sizes)}{which if led else ''}"
        return Inferred(sum(sizes.values()), source, job_set, ranks_missing=bool(led))


def _pods_and_jobs(template: ReplicatedJob, made: list[Job]) -> tuple[int, int]:
    """How many pods are to run now, and in how many Jobs. A Job near its end has fewer."""
    to_come = max(template.jobs - len(made), 0) if template.pods else 0
    waves = [job.wave for job in made if job.wave]
    return sum(waves) + to_come * template.pods, len(waves) + to_come


def _job_set_of(job: Job) -> str:
    return f"{job.namespace}/{job.labels[NAME]}" if NAME in job.labels else ""


def _part(of: Object) -> str:
    return of.labels.get(REPLICATED_JOB, "")


def _leaders_go_first(of: Object) -> bool:
    """JobSet's webhook then refuses a Job's other pods until its first is bound."""
    return EXCLUSIVE in of.annotations and BY_NODE_SELECTOR not in of.annotations


def _follows(pod: Pod) -> bool:
    return _leaders_go_first(pod) and pod.annotations.get(INDEX) != "0"
