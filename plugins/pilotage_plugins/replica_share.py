"""ReplicaShare."""

from collections.abc import Iterator
from fractions import Fraction
from functools import partial
from typing import Annotated, NamedTuple

from pydantic import AfterValidator, Field

from pilotage.framework import (
    SKIP,
    Arguments,
    Finding,
    NodeInfo,
    Nodes,
    Plugin,
    Pod,
    Rejection,
    Skip,
)
from pilotage_plugins.shared.replicas import KINDS, Workload, controller_of, workload_of
from pilotage_plugins.shared.settings import Cap, named_once

MAX_DETAILS = 10


class Rule(Cap):
    max_percent: float = Field(ge=0, le=100)
    namespaces: list[str] = Field([], description="The default is every namespace.")
    pod_selector: dict[str, str] = Field({}, description="Pod labels. The default is every pod.")

    def covers(self, pod: Pod) -> bool:
        return (not self.namespaces or pod.namespace in self.namespaces) and all(
            pod.labels.get(key) == value for key, value in self.pod_selector.items()
        )


class Standing(NamedTuple):
    """How much of one rule's share a workload has taken."""

    rule: Rule
    workload: Workload
    placed: int

    @property
    def allowed(self) -> int:
        # As written, since in floats 9.2% of 750 comes to just under 69.
        return Fraction(str(self.rule.max_percent)) * (self.workload.desired or 0) // 100

    def __str__(self) -> str:
        name, desired, rule = self.workload.name, self.workload.desired, self.rule
        if desired is None:
            return f"{name} is not known, so its pods stay off {rule.nodes}"
        return (
            f"{name} has {self.placed} on {rule.nodes}, and may have {self.allowed} "
            f"({rule.max_percent:g}% of {desired})"
        )


class ReplicaShare(Plugin):
    """Keeps at most a share of a workload's desired replicas on some nodes."""

    class Args(Arguments):
        rules: Annotated[list[Rule], AfterValidator(named_once)] = Field(
            [], description="Each has a name, a nodeSelector and maxPercent."
        )

    args: Args
    kinds = KINDS
    recheck = True
    monotonic = True

    def __init__(self) -> None:
        self._rules = {rule.name: rule for rule in self.args.rules}
        self._tally = self.cluster.tally(self._holdings)

    def decides(self, pod: Pod) -> bool:
        return bool(self._holdings(pod))

    def pre_filter(self, pod: Pod) -> list[Standing] | Skip:
        return [each for each in self._standings(pod) if each.placed >= each.allowed] or SKIP

    def filter_nodes(self, _pod: Pod, nodes: Nodes, full: list[Standing]) -> Iterator[Rejection]:
        for standing in full:
            yield Rejection(
                nodes.pick(self.cluster.pool(standing.rule.nodes)),
                f"node(s) would exceed the workload's share of {standing.rule.name}",
                detail=partial(_detail, standing),
                # Only the pod's own siblings could make room.
                unresolvable=True,
            )

    def notes(self, pod: Pod) -> list[str]:
        if not controller_of(pod) and any(rule.covers(pod) for rule in self.args.rules):
            return ["no share applies, as the pod has no controller with a number of replicas"]
        return [str(each) for each in self._standings(pod)]

    def gauges(self) -> dict[str, int]:
        placed = dict.fromkeys(self._rules, 0)
        covered = {name: self.cluster.pool(rule.nodes) for name, rule in self._rules.items()}
        for key in self._tally.keys:
            mask = covered[key[0]]
            placed[key[0]] += sum(n for row, n in self._tally.rows(key).items() if mask[row])
        return {f"{name}:pods": count for name, count in placed.items()}

    def findings(self) -> Iterator[Finding]:
        for name, rule in self._rules.items():
            controllers = (controller for each, controller in self._tally.keys if each == name)
            workloads = {workload_of(self.cluster, each) for each in controllers}
            standings = [self._standing(rule, each) for each in workloads if each.desired]
            if over := [each for each in standings if each.placed > each.allowed]:
                yield Finding(
                    f"{len(over)} workload(s) are over their share of {name}",
                    advice="Pods are never moved. Delete some, and the new ones go elsewhere.",
                    details=tuple(sorted(map(str, over))[:MAX_DETAILS]),
                )
            if full := [each for each in standings if 0 < each.placed == each.allowed]:
                yield Finding(
                    f"{len(full)} workload(s) have reached their share of {name}",
                    advice="Their other replicas need room on other nodes.",
                    details=tuple(sorted(map(str, full))[:MAX_DETAILS]),
                    severity="info",
                )

    def _holdings(self, pod: Pod) -> list[tuple[tuple[str, tuple[str, str]], int]]:
        if (controller := controller_of(pod)) is None:
            return []
        return [((rule.name, controller), 1) for rule in self.args.rules if rule.covers(pod)]

    def _standings(self, pod: Pod) -> list[Standing]:
        return [
            self._standing(self._rules[name], workload_of(self.cluster, controller))
            for (name, controller), _ in self._holdings(pod)
        ]

    def _standing(self, rule: Rule, workload: Workload) -> Standing:
        covered = self.cluster.pool(rule.nodes)
        keys = ((rule.name, controller) for controller in workload.controllers)
        counts = (
            self._tally.column(key).sum(where=covered) for key in keys if key in self._tally.keys
        )
        return Standing(rule, workload, int(sum(counts)))


def _detail(standing: Standing, _node: NodeInfo) -> str:
    return str(standing)
