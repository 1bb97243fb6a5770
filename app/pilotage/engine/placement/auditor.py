"""What audited plugins would have done about a pod's node."""

from pilotage.cluster import Cluster, NodeInfo, Nodes
from pilotage.engine.history import Objection
from pilotage.engine.placement.evaluator import Evaluator
from pilotage.engine.runtime.pipeline import Pipeline
from pilotage.engine.runtime.profiles import Profiles
from pilotage.engine.runtime.results import Scores
from pilotage.model import Pod
from pilotage.model.limits import excess


class Auditor:
    def __init__(self, cluster: Cluster, profiles: Profiles, evaluator: Evaluator) -> None:
        self._cluster, self._profiles, self._evaluator = cluster, profiles, evaluator

    def objections(self, pod: Pod, node_name: str, scores: Scores | None) -> list[Objection]:
        """Each plugin is judged as if it alone were added to those that enforce.

        `scores` are theirs, on the nodes that fit. Without them only the one node is looked at.
        """
        pipelines = self._profiles.audited[self._profiles.of(pod)]
        if not pipelines or excess(pod) or not (node := self._cluster.nodes.get(node_name)):
            return []
        scores = scores and scores.where(scores.nodes.pick(self._cluster.present))
        if scores and node.row not in scores.nodes.rows:
            scores = None
        nodes = scores.nodes if scores else self._cluster.only(node)
        with self._evaluator.view(pod, beside_claims=self._evaluator.tries_beside_claims(pod)):
            found = [_objection(each, pod, node, nodes, scores) for each in pipelines]
        return [each for each in found if each]


def _objection(
    pipeline: Pipeline, pod: Pod, node: NodeInfo, nodes: Nodes, scores: Scores | None
) -> Objection | None:
    [plugin] = pipeline.plugins
    verdicts, here = pipeline.filter(pod, nodes), nodes.rows == node.row
    refusal = next((each.text for each in verdicts.failures() if each.mask[here].any()), "")
    if not (scores and verdicts.feasible):
        instead = "" if scores else None
        return Objection(plugin, "refused", refusal, instead) if refusal else None
    kept = scores.where(verdicts.fits)
    own = pipeline.score(pod, kept.nodes)
    total = kept.total + own.total
    best = int(total.argmax())
    if refusal:
        return Objection(plugin, "refused", refusal, kept.nodes[best].name)
    # kube-scheduler or a gang's plan may have passed over our best, which is no doing of this one.
    taken, were_best = int(here[verdicts.fits].argmax()), kept.total == kept.total.max()
    before = taken if were_best[taken] else int(were_best.argmax())
    if total[best] in (total[before], total[taken]):
        return None
    better, worse = own.at(best), own.at(before)
    text = f"it gives {better.node} {better.total:g} and {worse.node} {worse.total:g}"
    return Objection(plugin, "differed", text, better.node)
