"""The findings about pending pods, one for each cause."""

from collections import defaultdict
from collections.abc import Iterator

from pilotage.engine.runtime.pipeline import Pipeline
from pilotage.engine.runtime.profiles import Profiles
from pilotage.framework.upstream import RESOURCE_FIT
from pilotage.insight.diagnosis.entries import Entry, about, counted, some
from pilotage.insight.diagnosis.pending import Group, Queue
from pilotage.insight.explanation import last_said

# A pod that fits is bound in seconds, and kube-scheduler retries any other within five minutes.
PATIENCE_SECONDS = 300


def pending_findings(queue: Queue, now: float, profiles: Profiles) -> Iterator[Entry]:
    """Gangs have findings of their own."""
    blocked: defaultdict[str, list[Group]] = defaultdict(list)
    scattered: defaultdict[str, list[Group]] = defaultdict(list)
    for group in queue.groups:
        if group.state == "blocked" and not (group.gang or group.waits_for):
            blocked[group.cause].append(group)
        if group.scatter:
            scattered[group.scatter.resource].append(group)
    for cause in sorted(blocked, key=lambda each: -_count(blocked[each])):
        yield _blocked(cause, blocked[cause])
    for resource, groups in scattered.items():
        yield _scattered(resource, groups, profiles.of(groups[0].pod))
    if movable := [group for group in queue.groups if group.moves]:
        yield _movable(movable)
    if overdue := [group for group in queue.groups if _is_overdue(group, now)]:
        yield _overdue(overdue)
    if waiting := [group for group in queue.groups if group.waits_for and not group.gang]:
        yield Entry(
            f"{counted(_count(waiting), 'pod waits for its', 'pods wait for their')} turn",
            check="queued",
            severity="info",
            details=tuple("; ".join((f"{_names(g)}: {g.cause}", *g.notes)) for g in waiting),
            advice="`pilotage queues` shows the teams' limits, the reservations and who is next.",
        )
    if gated := [group for group in queue.groups if group.state == "gated"]:
        yield Entry(
            f"{counted(_count(gated), 'pod is', 'pods are')} held by scheduling gates",
            check="gated",
            severity="info",
            details=tuple(f"{_names(g)}: {', '.join(g.pod.spec.gates)}" for g in gated),
            advice="No scheduler looks at a gated pod. Ask the controller that owns the gate.",
        )
    if rest := queue.unexamined:
        yield Entry(
            f"{counted(rest.count, 'more pod is', 'more pods are')} pending, and not examined",
            check="unexamined",
            details=(_names(rest),),
            advice=f"Only {counted(len(queue.groups), 'kind')} of pod were explained, those of "
            "the highest priority. `pilotage explain -n NAMESPACE` explains the others.",
        )


def fix_lines(group: Group) -> list[str]:
    return [
        f"{text} (opens {counted(len(nodes), 'node')}: {some(nodes)})"
        for text, nodes in group.fixes
    ]


def _blocked(cause: str, groups: list[Group]) -> Entry:
    details = []
    for group in groups:
        parts = (group.detail or group.message.rstrip("."), *group.notes)
        details.append(f"{_names(group)}: {'; '.join(parts)}")
        details += (f"Fix for {group.pod.key}: {line}" for line in fix_lines(group))
    if any(group.fixes for group in groups):
        advice = "Apply a fix: each was tried on one pod, and makes it fit."
    elif all(group.obstacles > 1 for group in groups):
        advice = "Several things stand in the way on every node, and all of them must change."
    else:
        advice = "Mend that cause: correct the pod, provide what it lacks, or make room for it."
    return Entry(
        f"{counted(_count(groups), 'pod fits', 'pods fit')} nowhere: {cause}",
        check="pending",
        severity="error",
        details=tuple(details),
        advice=f"{advice} `pilotage explain {groups[0].pod.key}` has every node's reasons.",
    )


def _scattered(resource: str, groups: list[Group], pipeline: Pipeline) -> Entry:
    details = tuple(
        f"{_names(group)}: needs {about(resource, group.pod.requests[resource])}; "
        f"{about(resource, found.free)} is free on {counted(found.nodes, 'node')} that would "
        f"take it, but at most {about(resource, found.largest)} on one"
        for group in groups
        if (found := group.scatter)
    )
    return Entry(
        f"{counted(_count(groups), 'pod waits', 'pods wait')} only because the free {resource} "
        "is fragmented",
        check="fragmentation",
        details=details,
        advice="Move small pods together to make one gap: `pilotage defragment` finds the fewest "
        f"moves. {_keeping_gaps(resource, pipeline)}",
    )


def _packs(resource: str, pipeline: Pipeline) -> bool:
    if "GPUPacking" in pipeline.plugins and "/" in resource:
        return True
    fit = pipeline.plugins.get(RESOURCE_FIT)
    strategy = getattr(fit.args, "scoring_strategy", None) if fit else None
    packed = strategy.resources if strategy and strategy.type == "MostAllocated" else ()
    return any(each.name == resource for each in packed)


def _keeping_gaps(resource: str, pipeline: Pipeline) -> str:
    if not _packs(resource, pipeline):
        return (
            f"To keep gaps open, score by MostAllocated on {resource}, so that new pods fill the "
            "fuller nodes first."
        )
    if "Defragmenter" in pipeline.plugins:
        return "It also says why Defragmenter has not made them."
    return (
        "The policy packs new pods already, and Defragmenter would close the gaps that pods leave."
    )


def _movable(groups: list[Group]) -> Entry:
    details = []
    for group in groups:
        moves = [f"{each['pod']} from {each['from']} to {each['to']}" for each in group.moves]
        who = f"gang {group.gang}" if group.gang else group.pod.key
        details.append(f"{who} would start after {counted(len(moves), 'move')}: {some(moves)}")
    return Entry(
        f"Moving pods would make room for {counted(len(groups), 'pod or gang', 'pods or gangs')}",
        check="moves",
        severity="info",
        details=tuple(details),
        advice="Each plan was tried alone. `pilotage defragment` gives one for all that wait, and "
        "the Defragmenter plugin carries such plans out.",
    )


def _is_overdue(group: Group, now: float) -> bool:
    waited = now - group.pod.created if group.pod.created else 0
    return group.state == "fits" and (bool(last_said(group.pod)) or waited > PATIENCE_SECONDS)


def _overdue(groups: list[Group]) -> Entry:
    details = []
    for group in groups:
        said = [f"its scheduler last said: {group.pod.failure}"] if last_said(group.pod) else []
        parts = (f"would go to {group.node}", *group.notes, *said)
        details.append(f"{_names(group)}: {'; '.join(parts)}")
    return Entry(
        f"{counted(_count(groups), 'pod fits, but is', 'pods fit, but are')} still pending",
        check="overdue",
        details=tuple(details),
        advice="Each was judged alone, so there may not be room for all. Otherwise check that "
        "their scheduler is running, and that it uses this policy.",
    )


def _count(groups: list[Group]) -> int:
    return sum(group.count for group in groups)


def _names(group: Group) -> str:
    return some(group.keys, group.count)
