"""The members of a gang that their required pod affinities tie to each other."""

from collections.abc import Hashable, Sequence
from typing import NamedTuple

from pilotage.cluster import Cluster
from pilotage.model import Pod
from pilotage.model.affinity import PodTerm


class AffinitySet(NamedTuple):
    """Where the first of the `members` goes decides where the others may.

    `keys` are the topology keys that tie them. Members that nothing ties form a set with none.
    """

    members: list[Pod]
    keys: frozenset[str]


def affinity_sets(cluster: Cluster, members: Sequence[Pod]) -> list[AffinitySet]:
    """The tied sets first, as they have the least choice. Members keep their order."""
    holders: dict[PodTerm, set[str]] = {}
    for member in members:
        for term in member.spec.pod_affinity.near:
            holders.setdefault(term, set()).add(member.uid)
    by_label: dict[Hashable, list[Pod]] = {}
    for member in members if holders else ():
        for label in (None, *member.labels.items()):
            by_label.setdefault(label, []).append(member)
    tied: list[tuple[set[str], set[str]]] = []
    for term, uids in holders.items():
        likely = (each for label in term.selector.anchors() for each in by_label.get(label, ()))
        selected = {each.uid for each in likely if selects(cluster, term, each)}
        if selected and len(uids := uids | selected) > 1:
            keys = {term.topology_key}
            for other in [each for each in tied if not uids.isdisjoint(each[0])]:
                tied.remove(other)
                uids, keys = uids | other[0], keys | other[1]
            tied.append((uids, keys))
    loose = {each.uid for each in members}.difference(*(uids for uids, _ in tied))
    return [
        AffinitySet([each for each in members if each.uid in uids], frozenset(keys))
        for uids, keys in (*tied, (loose, set()))
        if uids
    ]


def selects(cluster: Cluster, term: PodTerm, pod: Pod) -> bool:
    labels = cluster.namespace_labels(pod.namespace)
    in_scope = pod.namespace in term.namespaces or term.namespace_selector.matches(labels)
    return in_scope and term.selector.matches(pod.labels)
