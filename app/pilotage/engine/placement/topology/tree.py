"""The nodes as a tree of domains, by their labels."""

from collections.abc import Iterable, Sequence

import numpy as np

from pilotage.cluster import Cluster, Floats, Ints, Mask, NodeInfo, Nodes


class Tree:
    """Each list has an array for each depth. Depth 0 is the cluster, and 1 the widest level.

    A domain is a path of values, since two blocks may each have a rack of the same name. Domains
    are numbered in the order of their paths. The nodes of a domain that lack the next level's
    label make one child, which is not `labelled`.
    """

    def __init__(self, cluster: Cluster, levels: Sequence[str]) -> None:
        self.levels = levels
        # The column of each node's domain.
        self.domain_of: list[Ints] = [np.zeros(len(cluster.present), np.int64)]
        self.parent: list[Ints] = [np.zeros(1, np.int64)]
        self.labelled: list[Mask] = [np.ones(1, np.bool_)]
        for key in levels:
            groups = cluster.label(key)
            place = {value: i for i, value in enumerate(sorted(map(str, groups.values[1:])), 1)}
            values, width = groups.table(place.__getitem__).take(groups.codes), len(place) + 1
            paths, numbers = np.unique(self.domain_of[-1] * width + values, return_inverse=True)
            self.domain_of.append(numbers)
            self.parent.append(paths // width)
            self.labelled.append(paths % width > 0)

    @property
    def depth(self) -> int:
        """That of the narrowest level, whose domains are the leaves."""
        return len(self.levels)

    def totals(self, depth: int, nodes: Nodes, amounts: Floats | Ints) -> Floats:
        """For each domain, the sum of the amounts of these nodes."""
        domains = nodes.pick(self.domain_of[depth])
        return np.bincount(domains, amounts, len(self.parent[depth])).astype(np.float64)

    def within(self, depth: int, domain: int, nodes: Nodes) -> Nodes:
        return nodes.where(nodes.pick(self.domain_of[depth]) == domain)

    def holding(self, nodes: Iterable[NodeInfo]) -> list[Mask]:
        """The domains that have one of these nodes."""
        rows = [node.row for node in nodes]
        return [
            np.bincount(column[rows], minlength=len(parents)) > 0
            for column, parents in zip(self.domain_of, self.parent, strict=True)
        ]
