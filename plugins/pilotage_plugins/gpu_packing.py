"""GPUPacking."""

import numpy as np

from pilotage.framework import SKIP, Floats, NodeInfo, Nodes, Plugin, Pod, Skip
from pilotage_plugins.gpu.fleet import Fleet
from pilotage_plugins.gpu.needs import Need, need_with_claims
from pilotage_plugins.gpu.packer import Packer

# The best nodes get 100 and the rest at most this. Losses differ by little and add up over many
# pods, so without the gap any other score would undo the choice.
RUNNER_UP = 50


class GPUPacking(Plugin):
    """Places each pod where it takes least from what later GPU pods could use."""

    normalized = True
    monotonic = True
    learns = True

    def __init__(self) -> None:
        self._fleet = Fleet.of(self.cluster)
        self._packer = Packer.of(self._fleet)

    def pre_filter(self, pod: Pod) -> Skip:
        self._packer.mix.learn(pod)  # A pod that fits nowhere is never scored, and matters most.
        return SKIP

    def pre_score(self, pod: Pod, nodes: Nodes) -> Need | Skip | None:
        self._packer.mix.learn(pod)
        self._fleet.sync()
        if not np.count_nonzero(nodes.pick(self._fleet.codes)):
            return SKIP
        return need_with_claims(pod)

    def score_nodes(self, pod: Pod, nodes: Nodes, need: Need | None) -> Floats:
        costs = self._packer.costs(pod, need, nodes)
        least, most = costs[costs.argmin()], costs[costs.argmax()]
        scores: Floats = (most - costs) * (RUNNER_UP / ((most - least) or 1))
        scores[costs == least] = 100
        return scores

    def add_pod(self, pod: Pod, node: NodeInfo) -> None:
        self._packer.mix.learn(pod)
        self._fleet.touch(node)

    def remove_pod(self, _pod: Pod, node: NodeInfo) -> None:
        self._fleet.touch(node)
