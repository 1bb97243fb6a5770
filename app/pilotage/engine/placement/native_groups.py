"""Answering /filter for a member of one of Kubernetes' own pod groups.

From 1.36, kube-scheduler asks about each member in a dry run of its own, in which other members
are placed and victims are gone, and it may drop that run without a word. So nothing is reserved
before /bind, and what kube-scheduler has checked in that run is not checked again.
"""

from collections.abc import Collection

from pilotage.cluster import Cluster, Nodes
from pilotage.engine.ledger import Ledger
from pilotage.engine.placement.evaluator import Choice, Evaluator
from pilotage.engine.runtime.results import Verdicts
from pilotage.engine.unit import Member
from pilotage.framework import upstream
from pilotage.model import Pod


class NativeGroups:
    def __init__(
        self, cluster: Cluster, ledger: Ledger, evaluator: Evaluator, taken_over: Collection[str]
    ) -> None:
        self._cluster, self._ledger, self._evaluator = cluster, ledger, evaluator
        self._checked = upstream.DEFAULT_PROFILE.keys() - taken_over

    @staticmethod
    def takes(member: Member) -> bool:
        """A gang of Pilotage's, or its queue, goes first."""
        return member.pod.spec.native_gang and not (member.unit.gang or member.unit.queued)

    def choose(self, pod: Pod, nodes: Nodes, *, pick: bool) -> Choice:
        with self._evaluator.view(pod):
            # kube-scheduler does not know of the room that is only held.
            held = {each.pod.node_name for each in self._ledger.soft.values()}
            verdicts, unseen = Verdicts(nodes), nodes.pick(self._cluster.named(held))
            for plugin, each in self._evaluator.filter(pod, nodes, exhaustive=True).found:
                each.mask = each.mask & unseen if plugin in self._checked else each.mask
                if each.mask.any():
                    verdicts.add(plugin, each)
            if not (pick and verdicts.feasible):
                return Choice(verdicts)
            return self._evaluator.pick(pod, verdicts, "")
