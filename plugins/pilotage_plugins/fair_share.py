"""FairShare."""

import math
from collections.abc import Iterator, Sequence
from functools import cached_property, partial
from typing import Annotated, Literal, NamedTuple

import numpy as np
from pydantic import AfterValidator, Field

from pilotage.framework import (
    SKIP,
    Arguments,
    Evict,
    Finding,
    NodeInfo,
    Nodes,
    Permission,
    Plugin,
    Pod,
    QueueReport,
    Reject,
    Rejection,
    Skip,
    Unit,
)
from pilotage.model.workloads import BUDGET, JOB
from pilotage_plugins.gpu.needs import GPU
from pilotage_plugins.shared.runtime import running_since
from pilotage_plugins.shares import findings
from pilotage_plugins.shares.amounts import Amounts, Measure, amount_of, natural, shown
from pilotage_plugins.shares.catalogue import ALL_NODES, Catalogue
from pilotage_plugins.shares.division import Shares
from pilotage_plugins.shares.objects import KINDS
from pilotage_plugins.shares.reclaim import (
    SYSTEM_CRITICAL,
    Reclaim,
    covered,
    falls_below_guarantee,
    is_guaranteed,
)
from pilotage_plugins.shares.settings import QueueSettings, checked
from pilotage_plugins.shares.tree import Queue
from pilotage_plugins.shares.usage import Usage, is_preemptible

Key = tuple[float, ...]
# How often to look again whether borrowers have run for long enough.
_RUNTIME_CHECKS = 10


class _Refused(NamedTuple):
    """With `gpus`, only on the nodes where the pod and its resource claims would get that many."""

    queue: Queue
    refusal: Reject
    gpus: int | None


class FairShare(Plugin):
    """Gives each team its guarantee, lends what is idle, and takes it back."""

    class Args(Arguments):
        reclaim: Literal["Guarantee", "FairShare", "Never"] = Field(
            "Guarantee", description="What a queue may evict borrowers for."
        )
        min_runtime_seconds: float = Field(0, ge=0, description="No younger pod is reclaimed.")
        queues: Annotated[list[QueueSettings], AfterValidator(checked)] = []

    args: Args
    kinds = (*KINDS, JOB, BUDGET)
    permissions = (
        Permission("", "pods/eviction", ("create",)),
        Permission("", "events", ("create",)),
    )
    recheck = True
    monotonic = True
    shared_args = ("queues",)

    def __init__(self) -> None:
        self._catalogue = Catalogue(self.cluster, self.args.queues)
        self._cached: tuple[object, Shares] = None, Shares()
        self._capacities: tuple[int, dict[object, float]] = -1, {}

    def add_pod(self, pod: Pod, node: NodeInfo) -> None:
        self._usage.count(pod, node, 1)

    def remove_pod(self, pod: Pod, node: NodeInfo) -> None:
        self._usage.count(pod, node, -1)

    def unit_key(self, unit: Unit) -> Key:
        """Within a guarantee first, and then the least served, from the root down."""
        if unit.priority >= SYSTEM_CRITICAL:
            return (0,)
        queues = self._usage.queues_for(unit.pods[0])
        asked = self._usage.asked_by(unit.pods) if queues else {}
        return min((self._key(each, asked) for each in queues), default=(2,))

    def admit(self, unit: Unit) -> Reject | None:
        """Only what holds on every node is refused here, and the filter sees to the rest."""
        queues = self._usage.queues_for(unit.pods[0])
        asked = self._usage.asked_by(unit.pods) if queues else {}
        preemptible, refusal = all(map(is_preemptible, unit.pods)), None
        for queue in queues:
            found = _refusal(queue, asked, preemptible, reclaiming=self.args.reclaim != "Never")
            if found and not found.unresolvable and unit.pods[0].spec.may_preempt:
                lower = (n for p, n in queue.held.priorities.items() if p < unit.priority)
                found = None if any(lower) else found
            if found and queue.pool.selector == ALL_NODES:
                return found
            refusal = found if queue is queues[0] else found and refusal
        return refusal if refusal and not self._has_other_nodes(unit.pods[0], queues) else None

    def make_room(self, unit: Unit) -> Evict | None:
        if self.args.reclaim == "Never" or not (queues := self._usage.queues_for(unit.pods[0])):
            return None
        asked = self._usage.asked_by(unit.pods)
        shares = self._shares() if self.args.reclaim == "FairShare" else None
        preemptible = all(map(is_preemptible, unit.pods))
        claims = [
            claim
            for queue in queues
            if (claim := Reclaim(self._usage, queues, queue, asked, unit.priority, shares))
            if claim.has_a_claim and not _refusal(queue, asked, preemptible, reclaiming=True)
        ]
        if not claims:
            return None
        owed = "guarantee" if all(each.guaranteed for each in claims) else "fair share"
        runtime = self.args.min_runtime_seconds
        return Evict(
            partial(self._could_go, claims),
            why=f"queue {' or '.join(each.taker.name for each in claims)} takes back its {owed}",
            allows=lambda groups: any(each.allows(groups) for each in claims),
            cost=partial(self._cost, claims[0]),
            again=self.now() + runtime / _RUNTIME_CHECKS if runtime else math.inf,
        )

    def pre_filter(self, pod: Pod) -> list[_Refused] | Skip:
        queues, preemptible = self._usage.queues_for(pod), is_preemptible(pod)
        limited = [q for q in queues if not preemptible or any(each.limit for each in q.path)]
        asked = self._usage.asked_by([pod]) if limited else {}
        cases: list[tuple[int | None, Amounts]] = [(None, asked)]
        if limited and self.cluster.devices.claims_gpus(pod):
            counts = np.unique(self.cluster.devices.gpus(pod, self.cluster.all_nodes())).tolist()
            others = {name: amount for name, amount in asked.items() if name != GPU}
            cases = [(n, others | {GPU: amount_of(GPU, n)} if n else others) for n in counts]
        found = ((q, _refusal(q, each, preemptible), n) for q in limited for n, each in cases)
        return [_Refused(queue, no, gpus) for queue, no, gpus in found if no] or SKIP

    def filter_nodes(self, pod: Pod, nodes: Nodes, refusals: list[_Refused]) -> Iterator[Rejection]:
        for queue, refusal, gpus in refusals:
            pool = nodes.pick(self.cluster.pool(queue.pool.selector))
            yield Rejection(
                pool if gpus is None else pool & (self.cluster.devices.gpus(pod, nodes) == gpus),
                refusal.text,
                detail=lambda _, detail=refusal.detail: detail,  # type: ignore[misc]
                unresolvable=refusal.unresolvable,
            )

    def protects(self, pod: Pod, victim: Pod, others: Sequence[Pod]) -> bool:
        critical = pod.priority >= SYSTEM_CRITICAL
        return not critical and falls_below_guarantee(self._usage, pod, victim, others)

    def queue_name(self, pod: Pod) -> str | None:
        return next((each.name for each in self._usage.queues_for(pod)), None)

    def queues(self) -> Iterator[QueueReport]:
        shares = self._shares()
        for queue in self._usage.tree.queues:
            shared = queue.pool.shared
            yield QueueReport(
                queue.name,
                parent=queue.path[1].name if len(queue.path) > 1 else None,
                held={r: natural(r, queue.held.total[r]) for r in shared},
                guarantee={r: natural(r, each) for r, each in queue.guarantee.items()},
                limit={r: natural(r, each) for r, each in queue.limit.items()},
                share={r: natural(r, shares.share[queue, r]) for r in shared},
                demand={r: natural(r, shares.demand[queue, r]) for r in shared},
            )

    def findings(self) -> Iterator[Finding]:
        usage, reclaims = self._usage, self.args.reclaim != "Never"
        shares = self._shares()
        yield from findings.faulty_objects(self._catalogue.problems)
        yield from findings.oversold(usage, self._measure)
        yield from findings.unkept(self.cluster, usage, shares, self._measure, reclaims=reclaims)
        if reclaims:
            yield from findings.fragile_jobs(self.cluster, usage, self._would_fail_its_job)

    @cached_property
    def _measure(self) -> Measure:
        """Not before all plugins are made, since GPUShare may come later."""
        return Measure(self.cluster, shared=GPU in self.counted_resources)

    @cached_property
    def _usage(self) -> Usage:
        return Usage(self.cluster, self._catalogue, self._measure)

    def _shares(self) -> Shares:
        tree, cluster = self._usage.tree, self.cluster
        if self._cached[0] != (version := (tree, cluster.pods.version, cluster.nodes_version)):
            if self._capacities[0] != cluster.nodes_version:
                self._capacities = cluster.nodes_version, {}
            shares, waiting, capacities = Shares(), self._usage.waiting(), self._capacities[1]
            for selector, pool in tree.pools.items():
                for resource in pool.shared:
                    if (selector, resource) not in capacities:
                        capacities[selector, resource] = self._measure.capacity(selector, resource)
                    shares.divide(pool, resource, capacities[selector, resource], waiting)
            self._cached = version, shares
        return self._cached[1]

    def _key(self, queue: Queue, asked: Amounts) -> Key:
        shared, shares = queue.pool.shared, self._shares().share
        if shared.keys().isdisjoint(asked):
            return (2,)
        served = (
            max(_served(each.held.staying(r), shares[each, r]) for r in shared)
            for each in reversed(queue.path)
        )
        return 1 if any(is_guaranteed(each, asked) for each in queue.path) else 2, *served

    def _has_other_nodes(self, pod: Pod, queues: list[Queue]) -> bool:
        outside = self.cluster.selected_by(pod) & ~self.cluster.repelling(pod)
        for queue in queues:
            outside &= ~self.cluster.pool(queue.pool.selector)
        return bool(outside.any())

    def _could_go(self, claims: list[Reclaim], victim: Pod) -> bool:
        """Every claim is asked, since each notes what the queues hold at its first question."""
        return sum(each.could_go(victim) for each in claims) > 0 and self._has_run(victim)

    def _has_run(self, pod: Pod) -> bool:
        least = self.args.min_runtime_seconds
        return not least or self.now() >= running_since(pod) + least

    def _cost(self, claim: Reclaim, victims: Sequence[Pod]) -> float:
        return 2 * any(map(self._would_fail_its_job, victims)) + claim.dips(victims)

    def _would_fail_its_job(self, pod: Pod) -> bool:
        if not (pod.owner and pod.owner.kind == JOB.name):
            return False
        job = self.cluster.objects(JOB).get(f"{pod.namespace}/{pod.owner.name}")
        return job is not None and job.retries_left < 1


def _served(held: float, share: float) -> float:
    return held / share if share else math.inf if held else 0


def _refusal(
    leaf: Queue, asked: Amounts, preemptible: bool, *, reclaiming: bool = False
) -> Reject | None:
    """Why the queue may not hold that much more.

    A parent's limit is no obstacle to `reclaiming` a guarantee from the parent's other children.
    """
    within = False
    for queue in leaf.path:
        for resource, most in queue.limit.items():
            held = 0 if within else queue.held.total[resource]
            if (more := asked.get(resource)) and held + more > most:
                text = f"queue {queue.name} would exceed its limit of {resource}"
                return _reject(text, resource, more, held, most)
        within |= reclaiming and is_guaranteed(queue, asked)
    guaranteed = () if preemptible else sorted(leaf.pool.guaranteed.intersection(asked))
    # The nearest queue that has a guarantee counts, and so do all above it that have one.
    owners = [q for q in leaf.path if covered(q, asked)] or [leaf] if guaranteed else []
    for queue in owners:
        for resource in sorted(covered(queue, asked)) or guaranteed:
            held, most = queue.held.not_preemptible[resource], queue.guarantee.get(resource, 0)
            if held + asked[resource] > most:
                text = f"it is not preemptible, and exceeds queue {queue.name}'s guarantee"
                return _reject(f"{text} of {resource}", resource, asked[resource], held, most)
    return None


def _reject(text: str, resource: str, asked: int, held: int, most: int) -> Reject:
    needs, has, cap = (shown(resource, each) for each in (asked, held, most))
    return Reject(text, detail=f"needs {needs}, and {has} of {cap} held", unresolvable=asked > most)
