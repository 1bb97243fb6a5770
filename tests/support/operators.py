"""What each operator makes of a workload, written from its source. None of them runs here.

A builder gives the objects of a workload of `size` pods that take one GPU each. Pods that come from
Jobs are left to the real Job controller, or to `with_job_pods`.
"""

import json

from pilotage.testing import pod
from tests.support.objects import manifest

KUBEFLOW, LWS = "training.kubeflow.org/", "leaderworkerset.sigs.k8s.io/"
YUNIKORN = "yunikorn.apache.org/"
INFER = {"Coscheduling": {"inferGangs": True}}


def custom(api_version, kind, name, annotations=None, **spec):
    return manifest(api_version, kind, name, "default", annotations=annotations, spec=spec)


def owned(child, owner):
    name = owner["metadata"]["name"]
    reference = {"name": name, "uid": f"{owner['kind']}-{name}", "controller": True}
    reference |= {key: owner[key] for key in ("apiVersion", "kind")}
    return child | {"metadata": child["metadata"] | {"ownerReferences": [reference]}}


def worker(name, labels=None, annotations=None, **more):
    return pod(name, gpu=1, labels=labels, annotations=annotations, **more)


def job(name, size, labels=None, annotations=None, on_job=None, **spec):
    made = worker(name, labels, annotations, restartPolicy="Never")
    template = {"metadata": {"labels": labels or {}, "annotations": annotations or {}}}
    spec = {"parallelism": size, "completions": size, "completionMode": "Indexed"} | spec
    spec["template"] = template | {"spec": made["spec"]}
    return manifest("batch/v1", "Job", name, "default", labels, on_job or annotations, spec=spec)


def with_job_pods(objects):
    """The objects, and then the first pods of their Jobs."""
    pods = []
    for each in (each for each in objects if each["kind"] == "Job"):
        spec = each["spec"]
        marks = spec["template"]["metadata"]
        for i in range(min(spec["parallelism"], spec["completions"])):
            notes = marks["annotations"] | {"batch.kubernetes.io/job-completion-index": str(i)}
            made = worker(f"{each['metadata']['name']}-{i}", marks["labels"], notes)
            pods.append(owned(made, each))
    return [*objects, *pods]


def marked_job(name, size, **spec):
    return [job(name, size, on_job={"pilotage/gang": "true"}, **spec)]


def marked_template(name, size):
    return [job(name, size, annotations={"pilotage/gang": "true"}, on_job={"a": "b"})]


def training(name, size, kind="PyTorchJob", key="pytorch", leader="Master", **spec):
    counts = {leader: 1, "Worker": size - 1}
    spec[f"{key}ReplicaSpecs"] = {role: {"replicas": count} for role, count in counts.items()}
    owner = custom("kubeflow.org/v1", kind, name, **spec)
    labels = {f"{KUBEFLOW}job-name": name, f"{KUBEFLOW}operator-name": f"{kind.lower()}-controller"}
    pods = (
        worker(f"{name}-{role.lower()}-{i}", labels | {f"{KUBEFLOW}replica-type": role.lower()})
        for role, count in counts.items()
        for i in range(count)
    )
    return [owner, *(owned(each, owner) for each in pods)]


def mpi(name, size, **spec):
    """The launcher's Job comes last."""
    specs = {"Launcher": {"replicas": 1}, "Worker": {"replicas": size - 1}}
    owner = custom("kubeflow.org/v2beta1", "MPIJob", name, mpiReplicaSpecs=specs, **spec)
    labels = {f"{KUBEFLOW}job-name": name, f"{KUBEFLOW}operator-name": "mpi-operator"}
    role = f"{KUBEFLOW}job-role"
    workers = [worker(f"{name}-worker-{i}", labels | {role: "worker"}) for i in range(size - 1)]
    launcher = job(f"{name}-launcher", 1, labels | {role: "launcher"})
    return [owner, *(owned(each, owner) for each in (*workers, launcher))]


def replicated(name, jobs, pods, **more):
    template = {"spec": {"parallelism": pods, "completions": pods}}
    return {"name": name, "replicas": jobs, "template": template, **more}


def job_set_of(name, *parts, annotations=None, **spec):
    version = "jobset.x-k8s.io/v1alpha2"
    owner = custom(version, "JobSet", name, annotations, replicatedJobs=list(parts), **spec)
    jobs = []
    for part in parts:
        labels = {"jobset-name": name, "replicatedjob-name": part["name"]}
        labels = {f"jobset.sigs.k8s.io/{key}": value for key, value in labels.items()}
        size = part["template"]["spec"]["parallelism"]
        names = (f"{name}-{part['name']}-{i}" for i in range(part["replicas"]))
        jobs += [owned(job(each, size, labels, annotations), owner) for each in names]
    return [owner, *jobs]


def job_set(name, size):
    return job_set_of(name, replicated("driver", 1, 1), replicated("node", size - 1, 1))


def train_job(name, size):
    owner, *jobs = job_set_of(name, replicated("node", 1, size))
    return [owned(owner, custom("trainer.kubeflow.org/v1alpha1", "TrainJob", name)), *jobs]


def leader_worker_set(name, size, annotations=None, group=0, revision="a1", **spec):
    owner = custom("leaderworkerset.x-k8s.io/v1", "LeaderWorkerSet", name, annotations, **spec)
    labels = {"name": name, "group-index": group, "template-revision-hash": revision}
    labels = {f"{LWS}{key}": str(value) for key, value in labels.items()}
    notes = {f"{LWS}size": str(size), **(annotations or {})}
    pods = []
    for i in range(size):
        own = labels | {f"{LWS}worker-index": str(i)}
        made = worker(f"{name}-{group}" + (f"-{i}" if i else ""), own, notes)
        parent = f"{name}-{group}" if i else name
        pods.append(owned(made, custom("apps/v1", "StatefulSet", parent)))
    return [owner, *pods]


def ray(name, size, group=None, **spec):
    groups = [{"groupName": "gpu", **(group or {"replicas": size - 1})}]
    owner = custom("ray.io/v1", "RayCluster", name, workerGroupSpecs=groups, **spec)
    pods = (
        worker(
            f"{name}-{kind}-{i}",
            {"ray.io/cluster": name, "ray.io/node-type": kind, "ray.io/group": group},
        )
        for kind, group, count in (("head", "headgroup", 1), ("worker", "gpu", size - 1))
        for i in range(count)
    )
    return [owner, *(owned(each, owner) for each in pods)]


def kueue(name, size, annotations=None):
    labels = {"kueue.x-k8s.io/pod-group-name": name}
    notes = {"kueue.x-k8s.io/pod-group-total-count": str(size), **(annotations or {})}
    return [worker(f"{name}-{i}", labels, notes) for i in range(size)]


def yunikorn(name, size, text=None):
    counts = {"lead": 1, "work": size - 1}
    groups = [{"name": key, "minMember": n, "minResource": {}} for key, n in counts.items()]
    notes = {f"{YUNIKORN}task-groups": json.dumps(groups) if text is None else text}
    return [
        worker(
            f"{name}-{group}-{i}",
            {"applicationId": name},
            notes | {f"{YUNIKORN}task-group-name": group},
        )
        for group, count in counts.items()
        for i in range(count)
    ]


def spark(name, size):
    """Under YuniKorn. Only the driver has the task groups."""
    driver, *executors = yunikorn(name, size)
    driver["metadata"]["labels"]["spark-role"] = "driver"
    for each in executors:
        each["metadata"]["labels"]["spark-role"] = "executor"
        del each["metadata"]["annotations"][f"{YUNIKORN}task-groups"]
    return [driver, *(owned(each, driver) for each in executors)]


def kai(name, size, subgroups=None, **spec):
    """`subgroups` names each pod's."""
    group = custom("scheduling.run.ai/v2alpha2", "PodGroup", name, **(spec or {"minMember": size}))
    labels = [{"kai.scheduler/subgroup-name": each} for each in subgroups or ()] or [{}] * size
    notes = {"pod-group-name": name}
    return [group, *(worker(f"{name}-{i}", each, notes) for i, each in enumerate(labels))]


def koordinator(name, size):
    group = custom("scheduling.sigs.k8s.io/v1alpha1", "PodGroup", name, minMember=size)
    labels = {"pod-group.scheduling.sigs.k8s.io": name}
    return [group, *(worker(f"{name}-{i}", labels) for i in range(size))]


def volcano(name, size, **spec):
    group = custom("scheduling.volcano.sh/v1beta1", "PodGroup", name, **{"minMember": size} | spec)
    notes = {"scheduling.k8s.io/group-name": name}
    tasks = ["master"] + ["worker"] * (size - 1)
    pods = (
        worker(f"{name}-{i}", {}, notes | {"volcano.sh/task-spec": task})
        for i, task in enumerate(tasks)
    )
    return [group, *pods]


DIALECTS = {
    "job": marked_job,
    "template": marked_template,
    "pytorch": training,
    "tensorflow": lambda name, size: training(name, size, "TFJob", "tf", "Chief"),
    "mpi": mpi,
    "jobset": job_set,
    "trainjob": train_job,
    "lws": leader_worker_set,
    "ray": ray,
    "kueue": kueue,
    "yunikorn": yunikorn,
    "kai": kai,
    "koordinator": koordinator,
    "volcano": volcano,
}


def definition(example):
    """A CRD for objects like this one, with no schema."""
    group, version = example["apiVersion"].split("/")
    plural = f"{example['kind'].lower()}s"
    schema = {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}}
    served = {"name": version, "served": True, "storage": True, "schema": schema}
    spec = {
        "group": group,
        "scope": "Namespaced",
        "names": {"kind": example["kind"], "plural": plural},
        "versions": [served | {"subresources": {"status": {}}}],
    }
    return manifest(
        "apiextensions.k8s.io/v1",
        "CustomResourceDefinition",
        f"{plural}.{group}",
        annotations={"api-approved.kubernetes.io": "unapproved"},
        spec=spec,
    )
