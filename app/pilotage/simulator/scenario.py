"""One what-if question, put to one policy."""

import itertools
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace

from pilotage.engine.errors import PluginError
from pilotage.model import BadInput, Json, Pod
from pilotage.simulator import changes
from pilotage.simulator.manifests import Controllers, Manifests
from pilotage.simulator.measures import Measures, measure
from pilotage.simulator.simulation import Simulation
from pilotage.simulator.workloads import MAX_PODS, Workload


@dataclass
class Scenario:
    manifests: Manifests = field(default_factory=Manifests)
    drain: list[str] = field(default_factory=list)
    add_nodes: list[str] = field(default_factory=list)
    fill: bool = False


@dataclass
class Outcome:
    """`details` is the JSON of the answer, but for its `summary`."""

    details: Json
    measures: Measures

    def as_json(self) -> Json:
        return {**self.details, "summary": self.measures.as_json()}


def details_of(simulation: Simulation) -> Json:
    return {
        "placed": {
            key: {"node": each.node, "annotations": each.annotations}
            for key, each in simulation.placed.items()
        },
        "pending": simulation.pending,
        "preempted": simulation.preempted,
    }


async def play(
    scenario: Scenario, simulation: Simulation, expect: Callable[[int], object] = lambda _: None
) -> Outcome:
    """The simulation's cluster is filled already. `expect` is told how many pods will be tried."""
    cluster, workloads = simulation.cluster, scenario.manifests.workloads
    growing = [each for each in workloads if each.kind != "DaemonSet"]
    if scenario.fill and not growing:
        raise BadInput("--fill adds replicas of a workload: name a pod or a workload with -f")
    controllers = Controllers(scenario.manifests, cluster, simulation.engine.kinds)
    drained = changes.select_nodes(cluster, scenario.drain)
    added = [name for wish in scenario.add_nodes for name in changes.add_nodes(cluster, wish)]
    await simulation.engine.loop.refresh()

    waiting = [pod for pod in cluster.pods.values() if pod.pending]
    for pod in sorted(waiting, key=lambda each: each.created):
        simulation.submit(pod)
    drain = changes.drain(cluster, drained, simulation.now)
    for pod in drain.evicted:
        simulation.submit(pod)
    made = {str(workload): controllers.pods(workload) for workload in workloads}
    notes = list(_notes(simulation, made))
    for pod in itertools.chain(*made.values()):
        simulation.submit(replace(pod, created=simulation.now))
    if not scenario.fill:
        expect(len(simulation.queue.entries))
    await simulation.settle()

    extra: Json = {}
    if scenario.fill:
        extra["fill"] = await _fill(simulation, controllers, growing, made)
    if drained:
        extra["drain"] = drain.as_json(simulation.placed)
    if added:
        extra["addedNodes"] = added
    if notes:
        extra["notes"] = notes
    return Outcome(details_of(simulation) | extra, measure(simulation))


def _notes(simulation: Simulation, made: dict[str, list[Pod]]) -> Iterator[str]:
    existing, keys = simulation.cluster.pods, {pod.key for pods in made.values() for pod in pods}
    staying = Counter(
        _workload_of(pod) for key, pod in existing.items() if key not in keys and not pod.finished
    )
    for workload, pods in made.items():
        if replaced := sum(pod.key in existing for pod in pods):
            yield f"{workload} takes the place of {replaced} of the cluster's pods, by name"
        if count := staying[workload]:
            yield f"{workload} is added to the {count} of its pods that exist"
        if pods and pods[0].spec.resource_claims:
            yield f"{workload} has resource claims, which only kube-scheduler judges"


def _workload_of(pod: Pod) -> str:
    if pod.owner is None:
        return ""
    if revision := pod.labels.get("pod-template-hash"):
        return f"Deployment {pod.namespace}/{pod.owner.name.removesuffix(f'-{revision}')}"
    return f"{pod.owner.kind} {pod.namespace}/{pod.owner.name}"


async def _fill(
    simulation: Simulation,
    controllers: Controllers,
    workloads: list[Workload],
    made: dict[str, list[Pod]],
) -> Json:
    """Add a replica to each workload in turn, until one does not fit."""
    placed, cluster = simulation.placed, simulation.cluster
    declared = (pod for each in workloads for pod in made[str(each)])
    failed = next((pod for pod in declared if pod.uid in simulation.queue.entries), None)
    numbers = {str(each): itertools.count(each.replicas) for each in workloads}
    for workload in itertools.cycle(workloads):
        if failed or len(placed) >= MAX_PODS:
            break
        number = next(
            each
            for each in numbers[str(workload)]
            if f"{workload.namespace}/{workload.pod_name(each)}" not in cluster.pods
        )
        pod = replace(controllers.replica(workload, number), created=simulation.now)
        made[str(workload)].append(pod)
        simulation.submit(pod)
        await simulation.work()
        if pod.key not in placed:
            await simulation.settle()
            failed = None if pod.key in placed else pod
    return {
        "replicas": {str(w): sum(pod.key in placed for pod in made[str(w)]) for w in workloads},
        "failed": failed and failed.key,
        "ranOut": _ran_out(simulation, failed) if failed else [f"the limit of {MAX_PODS:,} pods"],
    }


def _ran_out(simulation: Simulation, pod: Pod) -> list[str]:
    """The reasons, commonest first, on the nodes that the pod could use if they had room."""
    what_if = simulation.engine.what_if
    try:
        with what_if.trial(pod):
            failures = list(what_if.filter(pod, simulation.cluster.all_nodes()).failures())
    except PluginError:
        failures = []
    counts: dict[str, int] = {}
    for failure in [each for each in failures if not each.unresolvable] or failures:
        for text in failure.texts:
            counts[text] = counts.get(text, 0) + int(failure.mask.sum())
    return sorted(counts, key=lambda text: -counts[text]) or [simulation.pending[pod.key]]
