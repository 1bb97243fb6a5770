"""Keeping how a pod's nodes were ranked until its bind, and what that bind then says of it."""

from collections import deque

from pilotage.cluster import Cluster
from pilotage.engine.history import Objection
from pilotage.engine.placement.auditor import Auditor
from pilotage.engine.placement.evaluator import Choice
from pilotage.engine.runtime.results import Ranked, Scores
from pilotage.engine.unit import Member, Ranking
from pilotage.framework.policy import Policy
from pilotage.model import Json, Pod
from pilotage.model.decision import DECISION, written

# Of the advised pods that wait for their bind, this many keep the scores of all their nodes.
MAX_WHOLE = 128


class Rankings:
    def __init__(self, policy: Policy, cluster: Cluster, auditor: Auditor) -> None:
        self._policy, self._cluster, self._auditor = policy, cluster, auditor
        self._whole: deque[Ranking] = deque()

    def note_choice(self, member: Member, pod: Pod, choice: Choice) -> None:
        """Call it before the reservation. A decided pod is audited here, in the order of turns."""
        member.ranking = None
        if choice.placed:
            objections = self._auditor.objections(pod, choice.placed.node_name, choice.scores)
            member.ranking = Ranking(choice.leaders, objections=objections)
        elif choice.verdicts.feasible == 1:
            # kube-scheduler asks for no scores then.
            only = choice.verdicts.nodes.where(choice.verdicts.fits)
            self.note_scores(member, Scores.none(only), [Ranked(only[0].name, 0, {})])

    def note_scores(self, member: Member, scores: Scores, best: list[Ranked]) -> None:
        if not best or (member.ranking and member.ranking.decided):
            return
        member.ranking = Ranking(best, scores)
        self._whole.append(member.ranking)
        if len(self._whole) > MAX_WHOLE:
            self._whole.popleft().scores = None

    def at_bind(
        self, member: Member, pod: Pod, node_name: str
    ) -> tuple[dict[str, str], list[Objection]]:
        """The Binding's own annotations, and what audited plugins have against the node."""
        ranking = member.ranking or Ranking([])
        if ranking.objections is not None and ranking.best[0].node == node_name:
            objections = ranking.objections
        else:
            objections = self._auditor.objections(pod, node_name, ranking.scores)
        annotates = self._policy.source.annotate_decisions
        annotations = {DECISION: written(self._record(ranking, node_name))} if annotates else {}
        ranking.scores = None
        return annotations, objections

    def _record(self, ranking: Ranking, node_name: str) -> Json:
        taken = next((each for each in ranking.best if each.node == node_name), None)
        if not taken and ranking.scores and (node := self._cluster.nodes.get(node_name)):
            taken = ranking.scores.of(node)
        other = next((each for each in ranking.best if each.node != node_name), None)
        record: Json = {
            "policy": self._policy.id,
            "node": node_name,
            "scores": taken.scores if taken else {},
            "runnerUp": {"node": other.node, "scores": other.scores} if other else None,
        }
        if ranking.best and self._policy.mode == "advise":
            record["tookBest"] = bool(taken and taken.total >= ranking.best[0].total)
        return record
