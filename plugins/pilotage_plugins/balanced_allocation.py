"""NodeResourcesBalancedAllocation."""

import numpy as np

from pilotage.framework import SKIP, Arguments, Floats, Nodes, Plugin, Pod, Skip
from pilotage_plugins.shared.allocation import ALWAYS_SCORED, CPU_AND_MEMORY, ScoredResources


class NodeResourcesBalancedAllocation(Plugin):
    """Prefers nodes whose resources the pod would leave equally full."""

    class Args(Arguments):
        resources: ScoredResources = CPU_AND_MEMORY

    args: Args
    normalized = True
    reads_only = "node and pods"

    def pre_score(self, pod: Pod, _nodes: Nodes) -> dict[str, int] | Skip:
        held = pod.spec.demand.held
        asked = {
            each.name: held.get(each.name, 0)
            for each in self.args.resources
            if held.get(each.name) or each.name in ALWAYS_SCORED
        }
        return asked if any(asked.values()) else SKIP

    def score_nodes(self, _pod: Pod, nodes: Nodes, asked: dict[str, int]) -> Floats:
        after = _balance(nodes, asked)
        if self.cluster.version < (1, 36):
            return after
        # It is now the change that counts.
        change: Floats = 50 + (50 + after - _balance(nodes, dict.fromkeys(asked, 0))) // 2
        return change


def _balance(nodes: Nodes, asked: dict[str, int]) -> Floats:
    shares, offered = [], []
    for resource, amount in asked.items():
        allocatable = nodes.allocatable(resource)
        used = np.minimum(nodes.requested(resource) + amount, allocatable)
        shares.append(used / np.maximum(allocatable, 1))
        offered.append(allocatable > 0)
    if len(shares) == 2:
        deviation = np.abs(shares[0] - shares[1]) / 2 * (offered[0] & offered[1])
    else:
        deviation = _deviation(np.array(shares), np.array(offered))
    return np.floor((1 - deviation) * 100)


def _deviation(shares: Floats, offered: Floats) -> Floats:
    """The standard deviation of each node's shares, rounding as kube-scheduler's formulas do."""
    count = offered.sum(axis=0)
    divisor = np.maximum(count, 1)
    spread = (shares - shares.sum(axis=0) / divisor) * offered
    of_many = np.sqrt((spread * spread).sum(axis=0) / divisor)
    of_two = (shares.max(axis=0) - np.where(offered, shares, 1).min(axis=0)) / 2
    deviation: Floats = np.where(count == 2, of_two, of_many)
    return deviation
