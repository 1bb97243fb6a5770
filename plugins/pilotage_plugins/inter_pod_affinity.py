"""InterPodAffinity."""

from collections.abc import Iterator
from functools import partial, reduce

import numpy as np
from pydantic import Field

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
from pilotage.model import Selector
from pilotage.model.affinity import PodTerm
from pilotage.model.selectors import NOTHING
from pilotage.model.workloads import NAMESPACE
from pilotage_plugins.shared.held_terms import HeldTerms
from pilotage_plugins.shared.wording import label_of, pods_in_domain


class InterPodAffinity(Plugin):
    """Places a pod near other pods or away from them, by its own terms and by theirs."""

    class Args(Arguments):
        hard_pod_affinity_weight: int = Field(1, ge=0, le=100)
        ignore_preferred_terms_of_existing_pods: bool = False

    args: Args
    kinds = (NAMESPACE,)
    normalized = True

    def __init__(self) -> None:
        self._held = HeldTerms(self.cluster, self.args.hard_pod_affinity_weight)

    def filter_nodes(self, pod: Pod, nodes: Nodes) -> Iterator[Rejection]:
        near, apart, _ = pod.spec.pod_affinity
        repellers = self._held.aimed_at(pod, apart=True)
        if not (near or apart or repellers):
            return
        # kube-scheduler gives a node the first of these three reasons only.
        left = np.ones(len(nodes), np.bool_)
        if near:
            left = self._accompanied(pod, nodes)
            yield Rejection(
                ~left,
                "node(s) didn't match pod affinity rules",
                detail=partial(_lacking, near),
                unresolvable=True,
            )
        for term in apart:
            query = self._query(term)
            crowded = self._in_domain(self.cluster.count_pods(query), term, nodes)
            text = "node(s) didn't match pod anti-affinity rules"
            yield Rejection(left & crowded, text, detail=partial(self._avoided, query, term))
            left = left & ~crowded
        for key, _, holders in repellers:
            repelled = self._by_domain(holders, key, nodes) > 0
            text = "node(s) didn't satisfy existing pods anti-affinity rules"
            yield Rejection(
                left & repelled, text, detail=partial(self._repeller, pod, key, holders)
            )
            left = left & ~repelled

    def pre_score(self, pod: Pod, _nodes: Nodes) -> dict[str, Ints] | Skip:
        """By topology key, the column of what each node's pods are worth to this one."""
        own = pod.spec.pod_affinity.preferred
        if self.args.ignore_preferred_terms_of_existing_pods and not own:
            return SKIP
        parts = [
            (term.topology_key, weight, self.cluster.count_pods(self._query(term)))
            for term, weight in own
            if weight and term.topology_key in self.cluster.label_keys
        ]
        worth: dict[str, Ints] = {}
        for key, weight, pods in parts + self._held.aimed_at(pod, apart=False):
            if np.logical_and(pods, self.cluster.label(key).codes).any():
                worth[key] = worth[key] + weight * pods if key in worth else weight * pods
        return worth or SKIP

    def score_nodes(self, _pod: Pod, nodes: Nodes, worth: dict[str, Ints]) -> Floats:
        parts = (self._by_domain(column, key, nodes) for key, column in worth.items())
        total = reduce(np.add, parts)
        lowest = total.min()
        scores: Floats = np.floor(100 * ((total - lowest) / max(total.max() - lowest, 1)))
        return scores

    def fixes(self, pod: Pod, _nodes: Nodes) -> Iterator[Fix]:
        rules = pod.spec.pod_affinity
        for term in rules.near:
            loosened = rules._replace(near=tuple(each for each in rules.near if each != term))
            yield Fix(f"drop the pod affinity to {term}", pod=pod.with_spec(pod_affinity=loosened))
        for term in rules.apart:
            loosened = rules._replace(apart=tuple(each for each in rules.apart if each != term))
            text = f"drop the pod anti-affinity to {term}"
            yield Fix(text, pod=pod.with_spec(pod_affinity=loosened))

    def _selects_itself(self, term: PodTerm, pod: Pod) -> bool:
        return term.selector.matches(pod.labels) and (
            pod.namespace in term.namespaces
            or term.namespace_selector.matches({})
            or term.namespace_selector.matches(self.cluster.namespace_labels(pod.namespace))
        )

    def _query(self, term: PodTerm) -> PodQuery:
        if term.namespace_selector == NOTHING:
            return PodQuery(term.selector, term.namespaces)
        # kube-scheduler 1.34 also tries the incoming pod's namespace selectors on an empty set of
        # labels, so one that only excludes (NotIn, DoesNotExist) matches every namespace.
        if term.namespace_selector.matches({}):
            return PodQuery(term.selector, None)
        selected = self.cluster.namespaces(term.namespace_selector)
        return PodQuery(term.selector, term.namespaces.union(selected))

    def _accompanied(self, pod: Pod, nodes: Nodes) -> Mask:
        """Only a pod that matches all of the terms counts, for each of them."""
        terms = pod.spec.pod_affinity.near
        queries = [self._query(term) for term in terms]
        limits = [query.namespaces for query in queries if query.namespaces is not None]
        selector = Selector(tuple(dict.fromkeys(r for t in terms for r in t.selector.requirements)))
        pods = self.cluster.count_pods(
            PodQuery(selector, frozenset.intersection(*limits) if limits else None)
        )
        columns = [self.cluster.label(term.topology_key).codes for term in terms]
        none_yet = not any(np.logical_and(pods, codes).any() for codes in columns)
        if none_yet and all(self._selects_itself(term, pod) for term in terms):
            # The first of a group that keeps to itself may start anywhere.
            fits = [nodes.pick(codes) > 0 for codes in columns]
        else:
            fits = [self._in_domain(pods, term, nodes) for term in terms]
        return reduce(np.logical_and, fits)

    def _in_domain(self, column: Ints, term: PodTerm, nodes: Nodes) -> Mask:
        """The nodes whose domain has any of the pods that the column counts."""
        return self._by_domain(column, term.topology_key, nodes) > 0

    def _by_domain(self, column: Ints, key: str, nodes: Nodes) -> Ints:
        groups = self.cluster.label(key)
        totals = groups.totals(column)
        totals[0] = 0
        return totals.take(nodes.pick(groups.codes))

    def _avoided(self, query: PodQuery, term: PodTerm, node: NodeInfo) -> str:
        others = pods_in_domain(self.cluster, query, node, term.topology_key)
        return f"it avoids {term.selector}, and {label_of(node, term.topology_key)} has {others}"

    def _repeller(self, pod: Pod, key: str, column: Ints, node: NodeInfo) -> str:
        codes, nodes = self.cluster.label(key).codes, self.cluster.all_nodes()
        holders = nodes.where(nodes.pick((codes == codes[node.row]) & (column > 0)))
        other, term = self._held.repeller(pod, key, holders[0])
        return f"{other} keeps pods with {term.selector} out of {label_of(node, key)}"


def _lacking(terms: tuple[PodTerm, ...], node: NodeInfo) -> str:
    return "; ".join(
        f"needs a pod with {term.selector} in {label_of(node, term.topology_key)}"
        if term.topology_key in node.labels
        else f"the node has no {term.topology_key} label"
        for term in terms
    )
