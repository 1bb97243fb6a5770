"""TaintToleration."""

from collections import Counter
from collections.abc import Iterator

from pilotage.framework import Fix, Floats, Ints, Nodes, Plugin, Pod, Rejection
from pilotage.model import Toleration
from pilotage.model.taints import untolerated
from pilotage_plugins.shared.scaling import percent_of_highest


class TaintToleration(Plugin):
    """Keeps pods off nodes whose taints they do not tolerate, and avoids `PreferNoSchedule`."""

    reads_only = "node object"

    def filter_nodes(self, pod: Pod, nodes: Nodes) -> Iterator[Rejection]:
        if len(self.cluster.taints().values) > 1:
            tolerations = pod.spec.tolerations
            yield Rejection(
                nodes.pick(self.cluster.repelling(pod)),
                "node(s) had untolerated taint(s)",
                detail=lambda node: ", ".join(map(str, untolerated(node.taints, tolerations))),
                unresolvable=True,
            )

    def score_nodes(self, pod: Pod, nodes: Nodes) -> Ints:
        groups, tolerations = self.cluster.taints(), pod.spec.tolerations
        table = groups.table(lambda taints: len(untolerated(taints, tolerations, soft=True)))
        return table.take(nodes.pick(groups.codes))

    def normalize_score(self, _pod: Pod, scores: Floats) -> Floats:
        return 100 - percent_of_highest(scores)

    def fixes(self, pod: Pod, nodes: Nodes) -> Iterator[Fix]:
        own = pod.spec.tolerations
        obstacles = Counter(untolerated(node.taints, own) for node in nodes)
        for taints, _ in obstacles.most_common():
            # Tolerating these would send the pod to a node that is cordoned, down or failing.
            if not any(taint.key.startswith("node.kubernetes.io/") for taint in taints):
                added = tuple(Toleration(each.key, "Equal", each.value, "") for each in taints)
                labels = " and ".join(dict.fromkeys(taint.label for taint in taints))
                yield Fix(f"tolerate {labels}", pod=pod.with_spec(tolerations=own + added))
