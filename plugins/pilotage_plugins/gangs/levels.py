"""The levels of the network, and what workloads ask of them."""

from collections.abc import Sequence
from typing import NamedTuple

from pilotage.framework import ClusterView
from pilotage.model import HOSTNAME, BadInput
from pilotage_plugins.gangs.marks import short


class Near(NamedTuple):
    """Members share a domain of the `level`: all of them, or each run of `size` ranks.

    A level is a node label, or one of Volcano's tiers. A `size` below 0 is that of a JobSet's Jobs.
    """

    level: str | int
    required: bool = True
    size: int = 0


class Levels:
    """The policy's `topologyLevels`, and any other node labels that one gang names."""

    def __init__(self, cluster: ClusterView, configured: Sequence[str]) -> None:
        self._cluster, self._configured = cluster, configured
        self.keys = list(configured)

    def label_of(self, near: Near) -> str:
        """It is empty for a tier that is only preferred, and that the policy does not have."""
        if isinstance(tier := near.level, int):
            tiers = [each for each in reversed(self._configured) if each != HOSTNAME]
            if near.required and not 0 < tier <= len(tiers):
                raise BadInput(f"network tier {tier} is unknown: {self._known()}")
            return tiers[tier - 1] if 0 < tier <= len(tiers) else ""
        if tier in self.keys:
            return tier
        if tier in self._cluster.label_keys:
            wider = sum(self._splits(tier, depth) for depth in range(len(self.keys)))
            self.keys.insert(len(self.keys) if tier == HOSTNAME else wider, tier)
            return tier
        # KAI's aliases and Volcano's names of tiers are in objects that are not read.
        ending = [each for each in self._configured if each.endswith((f"/{tier}", f"-{tier}"))]
        if len(ending) != 1:
            raise BadInput(
                f"topology level {short(tier)!r} is unknown: no node has that label, "
                f"and {self._known()}"
            )
        return ending[0]

    def _splits(self, key: str, depth: int) -> bool:
        """Whether some domain of that level has two values of the label."""
        if self.keys[depth] == HOSTNAME:
            return False
        labels = map(self._cluster.label, (*self.keys[: depth + 1], key))
        paths = {
            path for path in zip(*(e.codes.tolist() for e in labels), strict=True) if all(path)
        }
        return len(paths) > len({path[:-1] for path in paths})

    def _known(self) -> str:
        listed = ", ".join(self._configured)
        return f"topologyLevels has {listed}" if listed else "the policy has no topologyLevels"
