"""NodeAffinity."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from pydantic import field_validator

from pilotage.framework import (
    SKIP,
    Arguments,
    Fix,
    Floats,
    Ints,
    NodeInfo,
    Nodes,
    Plugin,
    Pod,
    Reject,
    Rejection,
    Skip,
    some_of,
)
from pilotage.model import Fields, Selector
from pilotage.model.affinity import PREFERRED, REQUIRED, NodePreference, parse_node_affinity
from pilotage.model.errors import did_you_mean
from pilotage.model.selectors import NodeTerm, NodeTerms, Requirement
from pilotage_plugins.shared.scaling import percent_of_highest
from pilotage_plugins.shared.wording import label_of


class NodeAffinity(Plugin):
    """Applies a pod's node selector and node affinity, and the profile's own."""

    class Args(Arguments):
        added_affinity: dict[str, Any] = {}

        @field_validator("added_affinity")
        @classmethod
        def _readable(cls, raw: dict[str, Any]) -> dict[str, Any]:
            for key in raw.keys() - {REQUIRED, PREFERRED}:
                raise ValueError(f"{key}: unknown key.{did_you_mean(key, (REQUIRED, PREFERRED))}")
            parse_node_affinity(Fields(raw))
            return raw

    args: Args
    reads_only = "node object"

    def __init__(self) -> None:
        self._added = parse_node_affinity(Fields(self.args.added_affinity))

    def pre_filter(self, pod: Pod) -> frozenset[str] | Reject | Skip | None:
        """The only nodes that the pod's terms can match by name, if they all name some."""
        terms = pod.spec.node_affinity.required
        if terms is None and self._added.required is None:
            return None if pod.spec.node_selector.requirements else SKIP
        names = _named_nodes(terms or ())
        if names is not None and not names:
            return Reject("pod affinity terms conflict", unresolvable=True)
        return names

    def filter_nodes(
        self, pod: Pod, nodes: Nodes, names: frozenset[str] | None
    ) -> Iterator[Rejection]:
        left = np.ones(len(nodes), np.bool_)
        if names is not None:
            left = nodes.pick(self.cluster.named(names))
            yield Rejection(
                ~left,
                "node(s) didn't satisfy plugin(s) [NodeAffinity]",
                detail=lambda _: f"the pod's affinity names only {some_of(sorted(names))}",
                unresolvable=True,
                early=True,
            )
        if (enforced := self._added.required) is not None:
            allowed = nodes.pick(self.cluster.matching_any(enforced))
            yield Rejection(
                left & ~allowed,
                "node(s) didn't match scheduler-enforced node affinity",
                detail=lambda node: _unmet_terms(enforced, node),
                unresolvable=True,
            )
            left = left & allowed
        yield Rejection(
            left & ~nodes.pick(self.cluster.selected_by(pod)),
            "node(s) didn't match Pod's node affinity/selector",
            detail=lambda node: _unmet(pod, node),
            unresolvable=True,
        )

    def pre_score(self, pod: Pod, _nodes: Nodes) -> tuple[NodePreference, ...] | Skip:
        return (self._added.preferred + pod.spec.node_affinity.preferred) or SKIP

    def score_nodes(self, _pod: Pod, nodes: Nodes, wishes: tuple[NodePreference, ...]) -> Ints:
        total = np.zeros(len(nodes), np.int64)
        for weight, term in wishes:
            total += weight * nodes.pick(self.cluster.matching_any([term]))
        return total

    def normalize_score(self, _pod: Pod, scores: Floats) -> Floats:
        return percent_of_highest(scores)

    def fixes(self, pod: Pod, _nodes: Nodes) -> Iterator[Fix]:
        selector, affinity = pod.spec.node_selector, pod.spec.node_affinity
        for dropped in selector.requirements:
            text = f"drop the node selector {dropped}"
            yield Fix(text, pod=pod.with_spec(node_selector=_without(selector, dropped)))
        terms = affinity.required or ()
        for dropped in dict.fromkeys(r for t in terms for r in t.labels.requirements + t.names):
            rest = tuple(
                NodeTerm(_without(t.labels, dropped), tuple(r for r in t.names if r != dropped))
                for t in terms
                if not t.empty
            )
            loosened = affinity._replace(required=None if any(t.empty for t in rest) else rest)
            yield Fix(
                f"drop the node affinity {dropped}", pod=pod.with_spec(node_affinity=loosened)
            )


def _named_nodes(terms: NodeTerms) -> frozenset[str] | None:
    by_term = [[each.values for each in term.names if each.operator == "In"] for term in terms]
    if not by_term or not all(by_term):
        return None
    return frozenset().union(*(frozenset.intersection(*sets) for sets in by_term))


def _without(selector: Selector, dropped: Requirement) -> Selector:
    return Selector(tuple(each for each in selector.requirements if each != dropped))


def _unmet(pod: Pod, node: NodeInfo) -> str:
    terms = pod.spec.node_affinity.required
    parts = _unmet_term(NodeTerm(pod.spec.node_selector), node)
    if terms is not None:
        parts.append(_unmet_terms(terms, node))
    return "; ".join(filter(None, parts))


def _unmet_terms(terms: NodeTerms, node: NodeInfo) -> str:
    """What the node lacks for the term that it comes closest to."""
    unmet = [_unmet_term(term, node) for term in terms if not term.empty]
    unmet.sort(key=len)
    return "; ".join(unmet[0]) if unmet else "the affinity has no term that can match"


def _unmet_term(term: NodeTerm, node: NodeInfo) -> list[str]:
    return [
        f"wants {each}, node has {label_of(node, each.key)}"
        for each in term.labels.requirements
        if not each.accepts(node.labels.get(each.key))
    ] + [f"wants {each}" for each in term.names if not each.accepts(node.name)]
