"""What `diagnose` says of the queues."""

from collections.abc import Callable, Iterator, Mapping

from pilotage.framework import ClusterView, Finding, Pod, some_of
from pilotage_plugins.shares.amounts import Measure, shown
from pilotage_plugins.shares.division import Shares
from pilotage_plugins.shares.tree import Pool, Queue, sum_of
from pilotage_plugins.shares.usage import Usage, is_preemptible

MAX_DETAILS = 20


def faulty_objects(problems: Mapping[str, str]) -> Iterator[Finding]:
    if problems:
        yield Finding(
            "Some queue objects are faulty",
            advice="Mend them. Until then each keeps its last good form, and evicts nobody.",
            details=tuple(f"{title}: {each}" for title, each in problems.items())[:MAX_DETAILS],
            severity="error",
        )


def oversold(usage: Usage, measure: Measure) -> Iterator[Finding]:
    details = []
    for pool in usage.tree.pools.values():
        for resource, promised in sum_of(each.guarantee for each in pool.roots).items():
            if promised > (there := measure.capacity(pool.selector, resource)):
                details.append(_exceeds(resource, promised, there, f"the pool ({pool.selector})"))
    for queue in usage.tree.queues:
        for resource, promised in sum_of(each.guarantee for each in queue.children).items():
            if promised > (there := queue.guarantee[resource]):
                details.append(_exceeds(resource, promised, there, f"their parent {queue.name}"))
    if details:
        yield Finding(
            "Guarantees add up to more than there is",
            advice="Lower some, or add nodes. Whoever comes last may not get theirs.",
            details=tuple(details[:MAX_DETAILS]),
        )


def unkept(
    cluster: ClusterView, usage: Usage, shares: Shares, measure: Measure, *, reclaims: bool
) -> Iterator[Finding]:
    """A guarantee for which there is not enough that is free or could be evicted."""
    details = []
    for pool in usage.tree.pools.values():
        stuck = _stuck(cluster, usage, pool, reclaims)
        for resource in sorted(pool.guaranteed):
            left = measure.capacity(pool.selector, resource)
            left -= pool.outside.staying(resource) + sum(
                q.held.staying(resource) for q in pool.roots
            )
            spare = {q: _spare(q, resource, stuck) for q in usage.tree.queues if q.pool is pool}
            lent = sum(spare[each] for each in pool.roots)
            for queue in spare:
                due = min(queue.guarantee.get(resource, 0), shares.demand[queue, resource])
                inside = sum(spare.get(q, 0) for up in queue.path[1:] for q in up.children)
                if (owed := due - queue.held.staying(resource)) > (most := left + lent + inside):
                    details.append(
                        f"{queue.name} is owed {shown(resource, owed)} more {resource}, and only "
                        f"{shown(resource, max(most, 0))} is free or may be evicted"
                    )
    if details:
        yield Finding(
            "A guarantee cannot be taken back",
            advice="The room is held by pods that are in no queue, are not preemptible or have a "
            "spent disruption budget, or `reclaim` is Never.",
            details=tuple(details[:MAX_DETAILS]),
        )


def fragile_jobs(
    cluster: ClusterView, usage: Usage, would_fail: Callable[[Pod], bool]
) -> Iterator[Finding]:
    jobs = {
        f"{pod.namespace}/{pod.owner.name}"
        for node in cluster.nodes.values()
        for pod in node.pods
        if pod.owner and would_fail(pod) and is_preemptible(pod) and _borrows(usage, pod)
    }
    if jobs:
        yield Finding(
            "An eviction would fail some Jobs that borrow room",
            advice="Give them a podFailurePolicy that ignores DisruptionTarget, or a higher "
            "backoffLimit. They are evicted only if nothing else would do.",
            details=(some_of(sorted(jobs), MAX_DETAILS),),
        )


def _exceeds(resource: str, promised: float, there: float, whose: str) -> str:
    amounts = shown(resource, promised), shown(resource, there)
    return f"queues are guaranteed {amounts[0]} {resource}, and {whose} has {amounts[1]}"


def _borrows(usage: Usage, pod: Pod) -> bool:
    return any(
        leaf.held.staying(resource) > leaf.guarantee.get(resource, 0)
        for leaf in usage.queues_on(pod)
        for resource in leaf.pool.shared
        if pod.requests.get(resource)
    )


def _stuck(
    cluster: ClusterView, usage: Usage, pool: Pool, reclaims: bool
) -> dict[Queue, dict[str, int]]:
    """What each leaf holds with pods that cannot be evicted."""
    held: dict[Queue, list[Mapping[str, int]]] = {}
    for pod in (each for node in cluster.nodes.values() for each in node.pods if not each.reserved):
        for leaf in (each for each in usage.queues_on(pod) if each.pool is pool):
            kept = leaf.frozen or not (reclaims and leaf.definition.reclaimable)
            if kept or not is_preemptible(pod) or any(b.allowed < 1 for b in cluster.budgets(pod)):
                held.setdefault(leaf, []).append(usage.held_by(pod))
    return {leaf: sum_of(each) for leaf, each in held.items()}


def _spare(queue: Queue, resource: str, stuck: Mapping[Queue, Mapping[str, int]]) -> int:
    held = queue.held.staying(resource)
    loose = held - stuck.get(queue, {}).get(resource, 0)
    if queue.children:
        loose = sum(_spare(each, resource, stuck) for each in queue.children)
    return loose if held > queue.guarantee.get(resource, 0) and loose > 0 else 0
