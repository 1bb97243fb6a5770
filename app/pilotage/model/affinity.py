"""Where a pod wants to be: node affinity, pod affinity and topology spread."""

from typing import NamedTuple

from pilotage.model.fields import Fields
from pilotage.model.selectors import (
    NOTHING,
    NodeTerm,
    NodeTerms,
    Selector,
    parse_node_term,
    parse_node_terms,
    parse_selector,
)

REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"
PREFERRED = "preferredDuringSchedulingIgnoredDuringExecution"
_POLICIES = ("Honor", "Ignore")


class NodePreference(NamedTuple):
    weight: int
    term: NodeTerm


class NodeAffinityRules(NamedTuple):
    required: NodeTerms | None = None
    preferred: tuple[NodePreference, ...] = ()


class PodTerm(NamedTuple):
    """Some pods, and the topology in which to be near them or away from them."""

    selector: Selector
    namespaces: frozenset[str]
    namespace_selector: Selector
    topology_key: str

    def __str__(self) -> str:
        return f"{self.selector} by {self.topology_key}"


class PodAffinityRules(NamedTuple):
    """A preferred term's weight is negative for anti-affinity."""

    near: tuple[PodTerm, ...] = ()
    apart: tuple[PodTerm, ...] = ()
    preferred: tuple[tuple[PodTerm, int], ...] = ()


class SpreadConstraint(NamedTuple):
    topology_key: str
    max_skew: int
    hard: bool
    selector: Selector = NOTHING
    match_label_keys: tuple[str, ...] = ()
    min_domains: int = 1
    honor_affinity: bool = True
    honor_taints: bool = False


def parse_node_affinity(fields: Fields) -> NodeAffinityRules:
    preferred = tuple(
        NodePreference(each.integer("weight"), parse_node_term(each.child("preference")))
        for each in fields.children(PREFERRED)
    )
    return NodeAffinityRules(parse_node_terms(fields, REQUIRED), preferred)


def parse_pod_affinity(affinity: Fields, namespace: str) -> PodAffinityRules:
    near, apart = affinity.child("podAffinity"), affinity.child("podAntiAffinity")
    return PodAffinityRules(
        tuple(_pod_term(each, namespace) for each in near.children(REQUIRED)),
        tuple(_pod_term(each, namespace) for each in apart.children(REQUIRED)),
        tuple(
            (_pod_term(each.child("podAffinityTerm"), namespace), sign * each.integer("weight"))
            for side, sign in ((near, 1), (apart, -1))
            for each in side.children(PREFERRED)
        ),
    )


def _pod_term(fields: Fields, own_namespace: str) -> PodTerm:
    namespaces = fields.texts("namespaces")
    if not namespaces and "namespaceSelector" not in fields:
        namespaces = (own_namespace,)
    return PodTerm(
        parse_selector(fields, "labelSelector"),
        frozenset(namespaces),
        parse_selector(fields, "namespaceSelector"),
        fields.required("topologyKey"),
    )


def parse_spread_constraint(fields: Fields) -> SpreadConstraint:
    if (max_skew := fields.integer("maxSkew")) < 1:
        raise fields.error("maxSkew", "must be at least 1")
    action = fields.choice(
        "whenUnsatisfiable", ("DoNotSchedule", "ScheduleAnyway"), "DoNotSchedule"
    )
    return SpreadConstraint(
        topology_key=fields.required("topologyKey"),
        max_skew=max_skew,
        hard=action == "DoNotSchedule",
        selector=parse_selector(fields, "labelSelector"),
        match_label_keys=fields.texts("matchLabelKeys"),
        min_domains=fields.integer("minDomains", 1),
        honor_affinity=fields.choice("nodeAffinityPolicy", _POLICIES, "Honor") == "Honor",
        honor_taints=fields.choice("nodeTaintsPolicy", _POLICIES, "Ignore") == "Honor",
    )
