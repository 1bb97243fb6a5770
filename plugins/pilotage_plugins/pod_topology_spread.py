"""PodTopologySpread."""

import math
from collections.abc import Iterator
from functools import partial
from typing import Any, Literal, Self

import numpy as np
from pydantic import model_validator

from pilotage.framework import (
    SKIP,
    Arguments,
    Fix,
    Floats,
    Ints,
    Mask,
    NodeInfo,
    Nodes,
    Plugin,
    Pod,
    PodQuery,
    Rejection,
    Skip,
)
from pilotage.model import HOSTNAME, ZONE, Fields, Selector
from pilotage.model.affinity import SpreadConstraint, parse_spread_constraint
from pilotage.model.selectors import NOTHING, Requirement
from pilotage.model.workloads import CONTROLLERS, SERVICE, Service
from pilotage_plugins.shared.wording import label_of

Constraints = list[SpreadConstraint]

UNMET = "node(s) didn't match pod topology spread constraints"
_SYSTEM_DEFAULTS = [
    SpreadConstraint(HOSTNAME, 3, hard=False),
    SpreadConstraint(ZONE, 5, hard=False),
]


def _anchor(service: Service) -> tuple[str, tuple[str, str] | None]:
    return service.namespace, min(service.selector.items(), default=None)


class PodTopologySpread(Plugin):
    """Spreads pods over zones, nodes or any other topology."""

    class Args(Arguments):
        defaulting_type: Literal["System", "List"] = "System"
        default_constraints: list[dict[str, Any]] = []

        @model_validator(mode="after")
        def _readable(self) -> Self:
            if self.constraints() and self.defaulting_type == "System":
                raise ValueError("defaultConstraints need `defaultingType: List`")
            return self

        def constraints(self) -> Constraints:
            fields = Fields({"defaultConstraints": self.default_constraints})
            return [parse_spread_constraint(each) for each in fields.children("defaultConstraints")]

    args: Args
    normalized = True

    def __init__(self) -> None:
        self._system = self.args.defaulting_type == "System"
        self._defaults = _SYSTEM_DEFAULTS if self._system else self.args.constraints()
        self.kinds = (SERVICE, *CONTROLLERS.values()) if self._defaults else ()

    def pre_filter(self, pod: Pod) -> Constraints | Skip:
        return self._constraints(pod, hard=True) or SKIP

    def filter_nodes(self, pod: Pod, nodes: Nodes, constraints: Constraints) -> Iterator[Rejection]:
        labelled = self._labelled(constraints)
        left = np.ones(len(nodes), np.bool_)
        for each in constraints:
            codes = nodes.pick(self.cluster.label(each.topology_key).codes)
            unlabelled = left & (codes == 0)
            yield Rejection(
                unlabelled,
                f"{UNMET} (missing required label)",
                detail=partial(label_of, key=each.topology_key),
                unresolvable=True,
            )
            skews = self._skews(pod, each, labelled)
            left = left & ~unlabelled
            skewed = left & (skews.take(codes) > each.max_skew)
            yield Rejection(skewed, UNMET, detail=partial(self._describe, each, skews))
            left = left & ~skewed

    def pre_score(self, pod: Pod, _nodes: Nodes) -> Constraints | Skip:
        return self._constraints(pod, hard=False) or SKIP

    def score_nodes(self, pod: Pod, nodes: Nodes, constraints: Constraints) -> Floats:
        # The system's defaults also apply in clusters that have no zones.
        lenient = self._system and not pod.spec.spread
        labelled = self._labelled([] if lenient else constraints)
        scored = nodes.pick(labelled)
        crowding = np.zeros(len(nodes))
        for each in constraints:
            groups, pods = self.cluster.label(each.topology_key), self._count(pod, each)
            codes = nodes.pick(groups.codes)
            if each.topology_key == HOSTNAME:
                counts, domains = nodes.pick(pods), np.count_nonzero(scored)
            else:
                # Here kube-scheduler takes a missing label and an empty one for the same domain.
                merged = np.arange(len(groups.values))
                totals = groups.totals(pods * self._included(pod, each, labelled))
                if empty := groups.code_of(""):
                    merged[empty], totals[0] = 0, totals[0] + totals[empty]
                counts = totals.take(merged).take(codes)
                domains = np.count_nonzero(np.bincount(merged.take(codes[scored])))
            crowding += (counts * math.log(domains + 2) + (each.max_skew - 1)) * (codes > 0)
        crowding = np.floor(crowding + 0.5)
        if not (most := crowding.max(initial=0, where=scored)):
            return np.where(scored, 100.0, 0.0)
        least = crowding.min(initial=most, where=scored)
        scores: Floats = np.floor(100 * (most + least - crowding) / most) * scored
        return scores

    def fixes(self, pod: Pod, nodes: Nodes) -> Iterator[Fix]:
        hard = self._constraints(pod, hard=True) if pod.spec.spread else []
        own = [each for each in pod.spec.spread if each.hard]
        labelled = self._labelled(hard)

        def changed(old: SpreadConstraint, **changes: Any) -> Pod:
            spread = (each._replace(**changes) if each is old else each for each in pod.spec.spread)
            return pod.with_spec(spread=tuple(spread))

        for written, each in zip(own, hard, strict=True):
            key = each.topology_key
            codes = nodes.pick(self.cluster.label(key).codes)
            skews = self._skews(pod, each, labelled).take(codes[codes > 0])
            if (enough := skews[skews > each.max_skew]).size:
                skew = int(enough.min())
                yield Fix(f"allow a skew of {skew} over {key}", pod=changed(written, max_skew=skew))
            yield Fix(
                f"make the spread over {key} ScheduleAnyway", pod=changed(written, hard=False)
            )

    def _constraints(self, pod: Pod, hard: bool) -> Constraints:
        if pod.spec.spread:
            return [_with_label_keys(each, pod) for each in pod.spec.spread if each.hard == hard]
        defaults = [each for each in self._defaults if each.hard == hard]
        if defaults and (selector := self._peers(pod)).requirements:
            return [each._replace(selector=selector) for each in defaults]
        return []

    def _peers(self, pod: Pod) -> Selector:
        """What the pod's services and its controller select."""
        services, labels = self.cluster.objects(SERVICE), pod.labels.items()
        shared: dict[str, str] = {}
        for label in labels:
            for service in services.having(_anchor, (pod.namespace, label)):
                if service.selector.items() <= labels:
                    shared |= service.selector
        kind = pod.owner and CONTROLLERS.get(pod.owner[:2])
        owner = (
            kind
            and pod.owner
            and self.cluster.objects(kind).get(f"{pod.namespace}/{pod.owner.name}")
        )
        selector = Selector.of(shared) if shared else Selector()
        return selector.also(owner.selector) if owner and owner.selector != NOTHING else selector

    def _labelled(self, constraints: Constraints) -> Mask:
        keys = (Requirement(each.topology_key, "Exists") for each in constraints)
        return self.cluster.matching(Selector(tuple(keys))) & self.cluster.present

    def _included(self, pod: Pod, constraint: SpreadConstraint, labelled: Mask) -> Mask:
        """The nodes whose pods count."""
        spec, included = pod.spec, labelled
        chooses = spec.node_selector.requirements or spec.node_affinity.required is not None
        if constraint.honor_affinity and chooses:
            included = included & self.cluster.selected_by(pod)
        return included & ~self.cluster.repelling(pod) if constraint.honor_taints else included

    def _count(self, pod: Pod, constraint: SpreadConstraint) -> Ints:
        # Before 1.38, an empty selector counts no pod here, although it matches the pod itself.
        counts = constraint.selector.requirements or self.cluster.version >= (1, 38)
        selector = constraint.selector if counts else NOTHING
        query = PodQuery(selector, frozenset([pod.namespace]), with_terminating=False)
        return self.cluster.count_pods(query)

    def _skews(self, pod: Pod, constraint: SpreadConstraint, labelled: Mask) -> Ints:
        """For each domain, how far ahead of the emptiest one it would be with the pod."""
        groups = self.cluster.label(constraint.topology_key)
        included = self._included(pod, constraint, labelled)
        totals = groups.totals(self._count(pod, constraint) * included)
        eligible = totals[groups.totals(included) > 0]
        fewest = int(eligible.min()) if len(eligible) >= max(constraint.min_domains, 1) else 0
        return totals + (constraint.selector.matches(pod.labels) - fewest)

    def _describe(self, constraint: SpreadConstraint, skews: Ints, node: NodeInfo) -> str:
        skew = skews[self.cluster.label(constraint.topology_key).codes[node.row]]
        return (
            f"pods with {constraint.selector} would have a skew of {skew} in "
            f"{label_of(node, constraint.topology_key)}, and maxSkew is {constraint.max_skew}"
        )


def _with_label_keys(constraint: SpreadConstraint, pod: Pod) -> SpreadConstraint:
    if not constraint.match_label_keys:
        return constraint
    labels = {key: pod.labels[key] for key in constraint.match_label_keys if key in pod.labels}
    return constraint._replace(selector=constraint.selector.also(Selector.of(labels)))
