"""The pending pods, in groups of like pods. One pod of each group is explained."""

import heapq
from collections.abc import Hashable, Mapping
from dataclasses import dataclass, field
from typing import Literal

import numpy as np

from pilotage.engine.engine import Engine
from pilotage.engine.placement.shapes import OWN_ANNOTATIONS
from pilotage.framework import some_of
from pilotage.insight.diagnosis.entries import MAX_DETAILS
from pilotage.insight.diagnosis.fragmentation import Scatter, scattered
from pilotage.insight.explainer import Explainer
from pilotage.insight.explanation import Explanation, ProvenFix, last_said
from pilotage.insight.steps import Steps
from pilotage.model import Json, Pod
from pilotage.model.limits import LONGEST_DETAIL, clipped
from pilotage.model.pod_spec import PodSpec

State = Literal["blocked", "gated", "fits", "placing", "unexamined"]

FIXES_KEPT = 3
_PODS_A_STEP = 500
# A plan runs the pipeline once a member, and a run costs as much again as this many nodes would.
_NODES_A_CALL = 2500
_QUICK_PLAN = 8 * (5000 + _NODES_A_CALL)
# Controllers give each replica its own value of these.
_PERSONAL = frozenset(
    {
        "apps.kubernetes.io/pod-index",
        "batch.kubernetes.io/job-completion-index",
        "statefulset.kubernetes.io/pod-name",
        *OWN_ANNOTATIONS,
    }
)


@dataclass
class Group:
    """`pod` is the one that was explained. `keys` names the first of all `count` pods.

    `cause` is what rules out the closest node, and `detail` has that node's figures. `obstacles`
    counts the plugins that reject that node. `moves` would let `pod`, or its gang, start.
    `waits_for` is members, turn or victims, if a blocked pod has only to wait.
    """

    pod: Pod
    gang: str = ""
    alike: bool = True
    count: int = 0
    keys: list[str] = field(default_factory=list)
    state: State = "unexamined"
    cause: str = ""
    waits_for: str = ""
    detail: str = ""
    obstacles: int = 0
    message: str = ""
    node: str = ""
    fixes: list[ProvenFix] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    scatter: Scatter | None = None
    moves: list[Json] = field(default_factory=list)

    def as_json(self, most_pods: int = MAX_DETAILS) -> Json:
        return {
            "count": self.count,
            "pods": self.keys[:most_pods],
            "state": self.state,
            "cause": self.cause,
            "message": self.message,
            "node": self.node or None,
            "gang": self.gang or None,
            "priority": self.pod.priority if self.alike else None,
            "requests": self.pod.requests if self.alike else None,
            "fixes": [{"text": text, "nodeCount": len(nodes)} for text, nodes in self.fixes],
            "moves": self.moves,
            "notes": self.notes,
        }


@dataclass
class Queue:
    """`groups` has the explained ones. `unexamined` stands for all pods beyond the limit.

    `newest` is when the latest pod was made, which is the nearest that a snapshot has to now.
    """

    groups: list[Group]
    unexamined: Group | None
    newest: float

    @property
    def all(self) -> list[Group]:
        return [*self.groups, self.unexamined] if self.unexamined else self.groups


def examine_queue(engine: Engine, most_groups: int, quick: bool) -> Steps[Queue]:
    groups, newest = yield from _grouped(engine)
    # Where there are too many, the highest priorities and then the largest groups are explained.
    ranks = []
    for number, group in enumerate(groups):
        ranks.append((-group.pod.priority, -group.count, number))
        yield
    chosen = dict.fromkeys(number for *_, number in heapq.nsmallest(most_groups, ranks))
    for number in chosen:
        yield from _examine(engine, groups[number], quick)
    rest = None
    for number, group in enumerate(groups):
        if number not in chosen:
            rest = rest or Group(group.pod, alike=False, cause="there are too many kinds of pod")
            rest.count += group.count
            rest.keys += group.keys[: MAX_DETAILS - len(rest.keys)]
        yield
    return Queue([groups[number] for number in chosen], rest, newest)


def _grouped(engine: Engine) -> Steps[tuple[list[Group], float]]:
    groups: dict[Hashable, Group] = {}
    # Hashing a spec is slow, and replicas share theirs.
    number_by_id: dict[int, int] = {}
    numbers: dict[PodSpec, int] = {}
    pods, newest, now = list(engine.cluster.pods.values()), 0.0, engine.now()
    for start in range(0, len(pods), _PODS_A_STEP):
        some_pods = pods[start : start + _PODS_A_STEP]
        newest = max([newest, *(pod.created for pod in some_pods if pod.created <= now)])
        for pod in [each for each in some_pods if not each.node_name and each.pending]:
            if (spec := number_by_id.get(id(pod.spec))) is None:
                spec = number_by_id[id(pod.spec)] = numbers.setdefault(pod.spec, len(numbers))
            held = engine.status.place_of(pod)
            shape = (
                *(spec, pod.namespace, pod.owner, pod.claims, pod.disks, held and held.state),
                *(_shared(pod.labels), _shared(pod.annotations)),
            )
            if (group := groups.get(shape)) is None:
                group = groups[shape] = Group(pod, engine.status.gang_of(pod))
            group.count += 1
            if len(group.keys) < MAX_DETAILS:
                group.keys.append(pod.key)
            yield
        yield
    return list(groups.values()), newest


def _shared(marks: Mapping[str, str]) -> Hashable:
    return frozenset(item for item in marks.items() if item[0] not in _PERSONAL)


def _examine(engine: Engine, group: Group, quick: bool) -> Steps[None]:
    pod, known = group.pod, engine.cluster.pods.get(group.pod.key)
    if not (known and known.uid == pod.uid and known.pending):
        group.state, group.cause = "placing", "it has just left the queue"
    elif pod.spec.foreign_gates if engine.status.is_queued(pod) else pod.spec.gates:
        group.state, group.cause = (
            "gated",
            clipped(f"scheduling gates: {', '.join(pod.spec.gates)}"),
        )
    elif (held := engine.status.place_of(pod)) and held.state != "held":
        group.state, group.node = "placing", held.node
        leaving = some_of([each.key for each in engine.status.waits_for(pod) or ()])
        group.cause = f"its place is {held.state}" + (
            f", and waits for {leaving} to leave" if leaving else ""
        )
    elif quick and is_slow_to_plan(engine, pod):
        group.state = "blocked" if last_said(known) else "unexamined"
        group.cause = (
            clipped(last_said(known), LONGEST_DETAIL)
            or "its gang is too large to plan in the background"
        )
    else:
        explanation = yield from Explainer(engine).in_steps(pod, preemption=not quick)
        with engine.what_if.trial(pod):
            _describe(group, explanation)
        if group.state == "blocked" and not (explanation.error or explanation.waits_for):
            yield
            group.scatter = yield from scattered(engine, pod)
    yield


def is_slow_to_plan(engine: Engine, pod: Pod) -> bool:
    gang = engine.status.progress(pod)
    runs = gang.needed * (len(engine.cluster.nodes) + _NODES_A_CALL)
    return gang.waiting >= gang.needed and runs > _QUICK_PLAN


def _describe(group: Group, explanation: Explanation) -> None:
    verdicts = explanation.choice.verdicts
    group.message = str(explanation.error or verdicts.message())
    group.fixes, group.notes = explanation.fixes[:FIXES_KEPT], explanation.notes
    if explanation.chosen:
        group.state, group.node = "fits", explanation.chosen
        group.cause = (
            f"fits on {np.count_nonzero(verdicts.fits):,} of {len(verdicts.nodes):,} nodes"
        )
        return
    group.state, group.cause = "blocked", "the cluster has no nodes"
    if wait := explanation.waits_for:
        group.waits_for, group.cause = wait.what, clipped(wait.text, LONGEST_DETAIL)
    elif verdicts.nodes and (closest := explanation.closest()) is not None:
        reasons = explanation.reasons(closest)
        group.obstacles = len({reason.plugin for reason in reasons})
        # A reason that holds for the whole gang comes first, and sums up the others.
        reasons = reasons[:1] if group.gang else reasons
        group.cause = clipped(
            ", ".join(dict.fromkeys(each.text for each in reasons)), LONGEST_DETAIL
        )
        if details := "; ".join(dict.fromkeys(each.detail for each in reasons if each.detail)):
            where = "" if group.gang else f"closest is {verdicts.nodes[closest].name}: "
            group.detail = clipped(f"{where}{details}", LONGEST_DETAIL)
