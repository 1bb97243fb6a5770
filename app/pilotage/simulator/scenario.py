"""One what-if question, put to one policy."""

import itertools
from collections.abc import Callable
from dataclasses import dataclass, field, replace

from pilotage.engine.errors import PluginError
from pilotage.model import BadInput, Json, Pod
from pilotage.model.workloads import BUDGET
from pilotage.offline.contents import Contents
from pilotage.simulator import nodes, owners, volumes
from pilotage.simulator.budgets import Budgets
from pilotage.simulator.caveats import Caveats
from pilotage.simulator.controllers import Controllers
from pilotage.simulator.drain import Drain
from pilotage.simulator.manifests import Manifests
from pilotage.simulator.measures import Measures, measure
from pilotage.simulator.rollouts import Rollout, rollout_of
from pilotage.simulator.scaling import scaled
from pilotage.simulator.simulation import Simulation
from pilotage.simulator.workloads import MAX_PODS


@dataclass
class Scenario:
    manifests: Manifests = field(default_factory=Manifests)
    drain: list[str] = field(default_factory=list)
    add_nodes: list[str] = field(default_factory=list)
    fill: bool = False
    scale: list[str] = field(default_factory=list)
    replace: bool = False


@dataclass
class Outcome:
    """`details` is the JSON of the answer, but for its `summary`.

    `made` has the keys of the pods that the what-if made.
    """

    details: Json
    measures: Measures
    made: set[str] = field(default_factory=set)

    def compare_with(self, unchanged: "Outcome | None") -> None:
        """Tell the pods that the change leaves pending from those that would be so without it."""
        anyway = unchanged.details["pending"].keys() - self.made if unchanged else ()
        self.details["leftPending"] = [key for key in self.details["pending"] if key not in anyway]

    def as_json(self) -> Json:
        return {**self.details, "summary": self.measures.as_json()}


def details_of(simulation: Simulation) -> Json:
    moves = [{"pod": pod.key, "from": pod.node_name, "to": to} for pod, to in simulation.moves]
    return {
        "placed": {
            key: {"node": each.node, "annotations": dict(sorted(each.annotations.items()))}
            for key, each in simulation.placed.items()
        },
        "pending": simulation.pending,
        "preempted": simulation.preempted,
        **({"moves": moves} if moves else {}),
    }


async def play(
    scenario: Scenario,
    simulation: Simulation,
    contents: Contents,
    expect: Callable[[int], object] = lambda _: None,
) -> Outcome:
    """The simulation's cluster is filled already. `expect` is told how many pods will be tried."""
    cluster, manifests = simulation.cluster, scenario.manifests
    if scenario.replace:
        anew = [replace(each, replaced=True) for each in manifests.workloads]
        manifests = replace(manifests, workloads=anew)
    manifests = scaled(manifests, cluster, scenario.scale)
    if scenario.fill and all(each.kind == "DaemonSet" for each in manifests.workloads):
        raise BadInput("--fill adds replicas of a workload: name a pod or a workload with -f")
    caveats, notes = Caveats(simulation), list(contents.notes)
    existing = owners.pods_by_workload(cluster)
    sizes = {name: owners.size_of(cluster, pods) for name, pods in existing.items()}
    controllers = Controllers(manifests, cluster, simulation.engine.kinds)
    drained = nodes.select_nodes(cluster, scenario.drain)
    added = [name for wish in scenario.add_nodes for name in nodes.add_nodes(cluster, wish, notes)]
    controllers.adopt()
    await simulation.engine.loop.refresh()

    def on_placed(pod: Pod) -> None:
        volumes.provision(cluster, pod)
        caveats.on_placed(pod)

    simulation.on_placed = on_placed
    waiting = [pod for pod in cluster.pods.values() if pod.pending]
    for pod in sorted(waiting, key=lambda each: each.created):
        simulation.submit(pod)
    budgets = Budgets(cluster, sizes, sizes | {str(w): w.replicas for w in controllers.workloads})
    uncounted = [key for key, each in cluster.objects(BUDGET).items() if not each.has_status]
    budgets.follow(uncounted)
    budgets.update(uncounted)
    drain = Drain(simulation, drained, budgets)
    rollouts = [rollout_of(each, controllers, simulation) for each in controllers.workloads]
    await _converge(simulation, [drain, *rollouts], (lambda _: None) if scenario.fill else expect)
    drain.force()
    await _converge(simulation, [drain, *rollouts], lambda _: None)

    extra: Json = {}
    if scenario.fill:
        growing = [each for each in rollouts if each.workload.kind != "DaemonSet"]
        extra["fill"] = await _fill(simulation, growing)
    left_out, unread = manifests.passed_over(simulation.engine.kinds)
    notes += (note for each in rollouts for note in each.notes())
    notes += drain.notes(contents.local_volumes)
    notes += caveats.notes(rollouts, added, unread)
    optional = {
        "drain": drained and drain.as_json(),
        "addedNodes": added,
        "removed": [key for each in rollouts for key in each.removed],
        "leftOut": left_out,
        "notes": notes,
    }
    details, measures = details_of(simulation), measure(simulation)
    details["pending"] |= drain.held
    measures.pending += len(drain.held)
    made = {pod.key for each in rollouts for pod in each.made}
    return Outcome(details | extra | {k: v for k, v in optional.items() if v}, measures, made)


async def _converge(
    simulation: Simulation, actors: list[Drain | Rollout], expect: Callable[[int], object]
) -> None:
    """Let the controllers and the scheduler take turns until neither has more to do."""
    for turn in itertools.count():
        before = len(simulation.queue.entries) if turn else 0
        moved = [each.step() for each in actors]
        if turn and not any(moved):
            return
        expect(max(len(simulation.queue.entries) - before, 0))
        await simulation.settle()


async def _fill(simulation: Simulation, rollouts: list[Rollout]) -> Json:
    """Add a replica to each workload in turn, until one does not fit."""
    placed, pods = simulation.placed, simulation.cluster.pods
    declared = (pods[key] for each in rollouts for key in each.current if key in pods)
    failed = next((pod for pod in declared if pod.uid in simulation.queue.entries), None)
    for rollout in itertools.cycle(rollouts):
        if failed or len(placed) >= MAX_PODS:
            break
        pod = rollout.grow()
        await simulation.work()
        if pod.key not in placed:
            await simulation.settle()
            failed = None if pod.key in placed else pod
    return {
        "replicas": {
            str(each.workload): sum(
                bool(key in pods and pods[key].node_name) for key in each.current
            )
            for each in rollouts
        },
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
