"""The node and pod lists of a GPU trace, as Kubernetes objects."""

from dataclasses import dataclass, replace
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

import orjson

from pilotage.framework.policy import Policy
from pilotage.framework.policy_file import PluginEntry
from pilotage.framework.profile import resolve_profile
from pilotage.model import HOSTNAME, NODE, POD, BadInput, Json, Node, Owner, Pod
from pilotage.model.affinity import REQUIRED
from pilotage.model.errors import quoted
from pilotage.simulator.csv_table import Row, read_rows
from pilotage.simulator.measures import GPU

MODEL = "nvidia.com/gpu.product"
# kube-scheduler's own scores know nothing of shares. This resource lets a policy weigh them.
MILLI = "pilotage/gpu-milli"
# A trace counts thousandths of a GPU. Every device gets this much memory for each of them.
MIB_PER_MILLI = 16
MAX_GPUS = 64
_MOST = 2**40


class Job(NamedTuple):
    """`milli` is the pod's whole demand, in thousandths of a GPU."""

    pod: Pod
    milli: int
    created: int = 0
    seconds: int | None = None

    def named(self, name: str) -> "Job":
        key = f"default/{name}"
        return self._replace(pod=replace(self.pod, key=key, name=name, uid=key))

    def with_controller(self) -> "Job":
        """A ReplicaSet of its own makes it again, so that it can be moved."""
        owner = Owner("apps/v1", "ReplicaSet", self.pod.name, self.pod.uid)
        return self._replace(pod=replace(self.pod, owner=owner))


@dataclass
class Trace:
    nodes: list[Node]
    jobs: list[Job]
    gpus: int


def read_trace(pods: Path, nodes: Path, *, timed: bool) -> Trace:
    trace = Trace([], [], 0)
    lines: dict[str, int] = {}
    for row in read_rows(nodes, ("sn", "cpu_milli", "memory_mib", "gpu"), ("model",)):
        trace.nodes.append(_node(_unique(row, "sn", lines), row))
        trace.gpus += row.whole("gpu", MAX_GPUS)
    columns = ("name", "cpu_milli", "memory_mib", "num_gpu", "gpu_milli")
    times, lines = ("creation_time", "deletion_time"), {}
    optional = ("gpu_spec", "scheduled_time", *times)
    for row in read_rows(pods, (*columns, *times) if timed else columns, optional):
        job = _job(row).named(_unique(row, "name", lines))
        trace.jobs.append(_with_times(job, row) if timed else job)
    return trace


def sharing(policy: Policy) -> Policy:
    """The policy with GPUShare, without which a trace's pods could not share a device."""
    profiles = []
    for profile in policy.profiles:
        entry = profile.source.model_copy(deep=True)
        if "GPUShare" in profile.audited:
            raise BadInput("a trace needs GPUShare to share devices, so it cannot be audited here")
        if "GPUShare" not in profile.plugins:
            everywhere = entry.plugins.multi_point
            enabled = [*everywhere.enabled, PluginEntry(name="GPUShare")]
            points = {"multi_point": everywhere.model_copy(update={"enabled": enabled})}
            entry = entry.model_copy(update={"plugins": entry.plugins.model_copy(update=points)})
        profiles.append(resolve_profile(entry, policy.registry, profile.name))
    return replace(policy, profiles=tuple(profiles))


def _unique(row: Row, column: str, lines: dict[str, int]) -> str:
    name = row.required(column)
    if name.lower().rstrip("s:") in ("total", "grand total", "sum"):
        raise row.error(column, "this looks like a row of totals: delete it")
    if (first := lines.setdefault(name, row.line)) != row.line:
        raise row.error(column, f"{quoted(name)} is on line {first} too")
    return name


def _node(name: str, row: Row) -> Node:
    count, model = row.whole("gpu", MAX_GPUS), row.text("model").upper()
    size = {"count": 1000, "devmem": 1000 * MIB_PER_MILLI, "devcore": 100}
    devices = [
        {"id": f"GPU-{i}", "index": i, **size, "type": model, "health": True} for i in range(count)
    ]
    register = {"hami.io/node-nvidia-register": orjson.dumps(devices).decode()} if count else {}
    allocatable = {
        "cpu": f"{row.whole('cpu_milli', _MOST)}m",
        "memory": f"{row.whole('memory_mib', _MOST)}Mi",
        "pods": 1000,
        GPU: 1000 * count,
        MILLI: 1000 * count,
    }
    metadata = {"name": name, "labels": {HOSTNAME: name, MODEL: model}, "annotations": register}
    return NODE.parse({"metadata": metadata, "status": {"allocatable": allocatable}})


def _job(row: Row) -> Job:
    count = row.whole("num_gpu", MAX_GPUS)
    milli = row.whole("gpu_milli", 1000) if count == 1 or row.text("gpu_milli") else 1000
    if count == 1 and not milli:
        raise row.error("gpu_milli", "must be from 1 to 1000 where num_gpu is 1")
    milli = milli if count == 1 else 1000
    models = {each.strip().upper() for each in row.text("gpu_spec").split("|")} - {""}
    cpu, memory = row.whole("cpu_milli", _MOST), row.whole("memory_mib", _MOST)
    return Job(_pod(cpu, memory, count, milli, tuple(sorted(models))), count * milli)


@lru_cache(maxsize=4096)
def _pod(cpu: int, memory: int, count: int, milli: int, models: tuple[str, ...]) -> Pod:
    requests: Json = {"cpu": f"{cpu}m", "memory": f"{memory}Mi"}
    if count:
        requests |= {GPU: count, MILLI: count * milli}
    if milli < 1000:
        requests["nvidia.com/gpumem"] = milli * MIB_PER_MILLI
    spec: Json = {"containers": [{"name": "main", "resources": {"requests": requests}}]}
    if models and count:
        term = {"matchExpressions": [{"key": MODEL, "operator": "In", "values": list(models)}]}
        spec["affinity"] = {"nodeAffinity": {REQUIRED: {"nodeSelectorTerms": [term]}}}
    return POD.parse({"metadata": {"name": "pod"}, "spec": spec})


def _with_times(job: Job, row: Row) -> Job:
    """A pod runs for as long as it did. One that was never deleted stays."""
    created = row.whole("creation_time", _MOST)
    if not row.text("deletion_time"):
        return job._replace(created=created)
    since = "scheduled_time" if row.text("scheduled_time") else "creation_time"
    seconds = row.whole("deletion_time", _MOST) - row.whole(since, _MOST)
    if seconds < 0:
        raise row.error("deletion_time", f"is before the pod's {since}")
    return job._replace(created=created, seconds=seconds)
