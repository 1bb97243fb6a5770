"""The pod affinity terms of the pods on nodes, and which of them select a given pod.

Anyone may run pods with thousands of terms that select the pods of every namespace. So terms are
shelved by what they select, and the answer of a large bundle or a full shelf is worked out once
for all pods that its terms cannot tell apart.
"""

from collections.abc import Hashable, Iterator, Mapping
from functools import cached_property, lru_cache
from typing import Literal, NamedTuple
from weakref import WeakValueDictionary

import numpy as np

from pilotage.framework import ClusterView, Ints, NodeInfo, Pod
from pilotage.model import Selector
from pilotage.model.affinity import PodAffinityRules, PodTerm
from pilotage.model.selectors import NOTHING

# Up to this many terms or bundles are simply gone through.
FEW = 8
MAX_SHELVES = 64
MAX_ANSWERS = 256

# Whether the terms repel, the one namespace that they select, and a label that they ask for.
Shelf = tuple[bool, str | None, tuple[str, str] | None]


class Held(NamedTuple):
    role: Literal["near", "apart", "preferred"]
    term: PodTerm
    weight: int = 1


class Subject(NamedTuple):
    """All that a term can read of a pod."""

    labels: Mapping[str, str]
    namespace: str
    namespace_labels: Mapping[str, str]

    def selected_by(self, term: PodTerm) -> bool:
        return term.selector.matches(self.labels) and (
            self.namespace in term.namespaces
            or term.namespace_selector.matches(self.namespace_labels)
        )


class _Mentions(NamedTuple):
    """The label keys, labels and namespaces that some terms name."""

    labels: set[Hashable]
    namespace_labels: set[Hashable]
    namespaces: set[Hashable]

    @classmethod
    def of(cls, held: list[Held]) -> "_Mentions":
        return cls(
            {name for each in held for name in _named_by(each.term.selector)},
            {name for each in held for name in _named_by(each.term.namespace_selector)},
            {name for each in held for name in each.term.namespaces},
        )

    def seen_of(self, subject: Subject) -> Hashable:
        """Equal for pods that the terms cannot tell apart."""
        return (
            _seen(subject.labels, self.labels),
            _seen(subject.namespace_labels, self.namespace_labels),
            subject.namespace in self.namespaces and subject.namespace,
        )


def _named_by(selector: Selector) -> Iterator[Hashable]:
    for each in selector.requirements:
        yield each.key
        yield from ((each.key, value) for value in each.values)


def _seen(labels: Mapping[str, str], named: set[Hashable]) -> Hashable:
    return frozenset(
        each if each in named else each[0] for each in labels.items() if each[0] in named
    )


class Match(NamedTuple):
    """The terms of a bundle that select a pod by one topology key: the first, and their weight."""

    first: PodTerm
    weight: int


class _Bundle:
    """Those terms of one pod, and of its replicas, that are on one shelf."""

    def __init__(self, shelf: Shelf, held: list[Held]) -> None:
        self.shelf, self.held = shelf, held
        self._answers: dict[Hashable, dict[str, Match]] = {}

    @cached_property
    def mentions(self) -> _Mentions:
        return _Mentions.of(self.held)

    def matches(self, subject: Subject, keys: frozenset[str], hard: int) -> dict[str, Match]:
        """By topology key, among the `keys`. `hard` is the weight of a required affinity."""
        if len(self.held) <= FEW:
            return self._match(subject, keys, hard)
        question = self.mentions.seen_of(subject), keys, hard
        if question not in self._answers:
            if len(self._answers) >= MAX_ANSWERS:
                self._answers.clear()
            self._answers[question] = self._match(subject, keys, hard)
        return self._answers[question]

    def _match(self, subject: Subject, keys: frozenset[str], hard: int) -> dict[str, Match]:
        found: dict[str, Match] = {}
        for role, term, given in self.held:
            key, weight = term.topology_key, hard if role == "near" else given
            if key in keys and weight and subject.selected_by(term):
                first, before = found.get(key, (term, 0))
                found[key] = Match(first, before + weight)
        return found


# Equal bundles are one object for as long as they are counted, and so go by their identity.
_in_use: WeakValueDictionary[Hashable, _Bundle] = WeakValueDictionary()


@lru_cache(maxsize=64)
def _bundles(rules: PodAffinityRules) -> list[tuple[_Bundle, int]]:
    held = [
        *(Held("near", term) for term in rules.near),
        *(Held("apart", term) for term in rules.apart),
        *(Held("preferred", term, weight) for term, weight in rules.preferred),
    ]
    anchors = [each.term.selector.anchors() for each in held]
    namespaces = [_only_namespace(each.term) for each in held]
    # On many shelves, the pod would be slow to move in a trial.
    if sum(map(len, anchors)) > MAX_SHELVES:
        anchors = [[None]] * len(held)
        namespaces = namespaces if len(set(namespaces)) == 1 else [None] * len(held)
    shelves: dict[Shelf, list[Held]] = {}
    for each, namespace, labels in zip(held, namespaces, anchors, strict=True):
        for label in labels:
            shelves.setdefault((each.role == "apart", namespace, label), []).append(each)
    return [
        (_in_use.setdefault((shelf, *terms), _Bundle(shelf, terms)), 1)
        for shelf, terms in shelves.items()
    ]


def _only_namespace(term: PodTerm) -> str | None:
    one = len(term.namespaces) == 1 and term.namespace_selector == NOTHING
    return next(iter(term.namespaces)) if one else None


def _holdings(pod: Pod) -> list[tuple[_Bundle, int]]:
    rules = pod.spec.pod_affinity
    return _bundles(rules) if any(rules) else []


class HeldTerms:
    """`hard` is what a required affinity of a pod on a node weighs in a score."""

    def __init__(self, cluster: ClusterView, hard: int) -> None:
        self._cluster, self._hard = cluster, hard
        self._tally = cluster.tally(_holdings, lambda each: [each.shelf], absent_nodes=False)

    def aimed_at(self, pod: Pod, *, apart: bool) -> list[tuple[str, int, Ints]]:
        """Topology keys, each with a weight and the column to multiply by it."""
        if not (shelves := self._shelves(pod, apart)):
            return []
        tally, subject, keys = self._tally, self._subject(pod), self._cluster.label_keys
        found: list[tuple[str, int, Ints]] = []
        for shelf in shelves:
            if len(bundles := tally.shelf(shelf)) > FEW:
                found += ((key, 1, sums) for key, sums in self._summed(shelf, subject).items())
                continue
            for bundle in bundles:
                matches = bundle.matches(subject, keys, self._hard).items()
                found += ((key, each.weight, tally.column(bundle)) for key, each in matches)
        return found

    def repeller(self, pod: Pod, key: str, node: NodeInfo) -> tuple[str, PodTerm]:
        """A pod on the node that keeps this one out of its domain, and the term that does it."""
        subject, keys = self._subject(pod), self._cluster.label_keys
        return next(
            (other.key, match.first)
            for other in sorted(node.pods, key=lambda each: each.key)
            for bundle, _ in _holdings(other)
            if bundle.shelf[0] and (match := bundle.matches(subject, keys, self._hard).get(key))
        )

    def _subject(self, pod: Pod) -> Subject:
        return Subject(pod.labels, pod.namespace, self._cluster.namespace_labels(pod.namespace))

    def _shelves(self, pod: Pod, apart: bool) -> list[Shelf]:
        if not self._tally.keys:
            return []
        return [
            (apart, namespace, label)
            for label in (None, *pod.labels.items())
            for namespace in (pod.namespace, None)
            if self._tally.shelf((apart, namespace, label))
        ]

    def _summed(self, shelf: Shelf, subject: Subject) -> dict[str, Ints]:
        """By topology key, the column of what the terms on the shelf weigh."""
        tally, keys = self._tally, self._cluster.label_keys
        bundles, memo = tally.shelf(shelf), tally.memo(shelf)
        if _Mentions not in memo or len(memo) > MAX_ANSWERS:
            memo.clear()
            parts = zip(*(each.mentions for each in bundles), strict=True)
            memo[_Mentions] = _Mentions(*(set().union(*sets) for sets in parts))
        question = memo[_Mentions].seen_of(subject), keys, self._hard
        if (sums := memo.get(question)) is None:
            sums = {}
            for bundle in bundles:
                for key, match in bundle.matches(subject, keys, self._hard).items():
                    if key not in sums:
                        sums[key] = np.zeros(len(self._cluster.present), np.int64)
                    for row, pods in tally.rows(bundle).items():
                        sums[key][row] += match.weight * pods
            memo[question] = sums
        return sums
