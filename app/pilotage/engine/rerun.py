"""Answering a recorded call again, under another policy. No claim is made for the answer."""

from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field

import numpy as np

from pilotage.engine.as_recorded import AsRecorded
from pilotage.engine.calls import Answer, Call, answer_of, names_of, refusing
from pilotage.engine.errors import PluginError
from pilotage.engine.gangs.gangs import Draft, Placement
from pilotage.engine.gangs.status import GangStatus
from pilotage.engine.parts import Parts
from pilotage.engine.placement.evaluator import Choice
from pilotage.engine.plan import Domain
from pilotage.engine.preemption.proposals import Victims
from pilotage.engine.queue.entries import view_of
from pilotage.engine.runtime.results import Scores
from pilotage.framework import SKIP, Reject, Unit
from pilotage.model import Node, Pod

# Sums in another order differ by this much.
TIE = 1e-6


@dataclass(slots=True)
class Answers:
    """`now.best` has every node that ties. `scores` are those that it was chosen by."""

    pod: Pod
    was: Answer
    now: Answer
    scores: Scores | None = None
    # For /preempt: by UID, the key of each victim in either answer.
    keys: dict[str, str] = field(default_factory=dict)


class Rerun:
    """The engine must hold no room by itself. Feed its cluster the changes between the calls.

    `unjudged` counts the answers that stand as they were, by what they followed from.
    """

    def __init__(self, parts: Parts, *, shadow: bool) -> None:
        self.unjudged: Counter[str] = Counter()
        self._parts, self._evaluator, self._shadow = parts, parts.evaluator, shadow
        self._state = AsRecorded(parts)
        # The gangs whose last fresh answer differed, and so all that followed from it.
        self._differing: set[str] = set()
        # Laying a gang out is costly, and each member asks.
        self._refusal: tuple[object, Reject] | None = None

    def answers(
        self, call: Call, sent: Pod | None = None, uncached: Collection[Node] = ()
    ) -> list[Answers]:
        """`sent` is the request's pod if the cluster's was not the same, or it had none."""
        parts = self._parts
        sent = sent and parts.cluster.resolved(sent)
        member, known = parts.units.members.get(call.uid), parts.cluster.pods.get(call.pod)
        pod = sent if sent and sent.uid == call.uid else None
        if call.verb == "bind" and member:
            pod = member.attempted or member.pod
        if not (known and known.uid == call.uid):
            known = member.pod if member else None
        pod = pod or known
        for each in filter(None, (sent, pod) if call.verb != "prioritize" else ()):
            parts.profiles.note_caller(each)
            self._state.track(each)
        if pod and call.verb == "filter" and (member := parts.units.members.get(pod.uid)):
            member.attempted = pod
        self._state.restore(call)
        if not pod:
            self.unjudged["unknown"] += 1
            return []
        with parts.cluster.visited_by(uncached):
            try:
                return list(getattr(self, f"_{call.verb}")(call, pod))
            except PluginError as error:
                failure = Answer(failed_plugin=error.plugin, error=str(error))
                return [Answers(pod, call.answer, failure)]

    def _filter(self, call: Call, pod: Pod) -> Iterator[Answers]:
        parts, was, nodes = self._parts, call.answer, self._parts.cluster.known(call.answer.offered)
        member = parts.units.members.get(pod.uid)
        gang, queued = parts.units.gang_of(pod.uid), member and member.unit.queued
        if self._shadow:
            yield Answers(pod, was, Answer(names_of(nodes)))
            return
        stands = queued if call.follows == "queue" else call.follows and gang
        if stands and gang not in self._differing:
            self.unjudged[call.follows] += 1
            return
        refusal = self._not_admitted(pod) if queued and not call.admitted else None
        found = refusal or (self._placement(call, pod, gang) if gang else Placement())
        if isinstance(found, Answer):
            found.refused[0].nodes = names_of(nodes)
            answers = Answers(pod, was, found)
        elif member and parts.native_groups.takes(member):
            choice = parts.native_groups.choose(pod, nodes, pick=bool(was.best))
            answers = self._chosen(pod, was, choice, "")
        else:
            choice = self._evaluator.choose(
                pod, nodes, found.domain, prefer=call.planned or found.node, pick=bool(was.best)
            )
            answers = self._chosen(pod, was, choice, call.planned or found.node)
        if gang and not (was.fit or call.follows):
            (self._differing.add if answers.now.fit else self._differing.discard)(gang)
        yield answers

    def _prioritize(self, call: Call, pod: Pod) -> Iterator[Answers]:
        nodes = self._parts.cluster.known(call.answer.fit)
        if self._shadow or not nodes:
            yield Answers(pod, call.answer, Answer(names_of(nodes), best=names_of(nodes)))
            return
        scores = self._evaluator.score(pod, nodes)
        yield Answers(pod, call.answer, Answer(call.answer.fit, best=_top(scores)), scores)

    def _bind(self, call: Call, pod: Pod) -> Iterator[Answers]:
        if (nodes := self._parts.cluster.known(call.answer.offered)) and not self._shadow:
            with self._evaluator.view(pod):
                verdicts = self._parts.profiles.of(pod).filter(pod, nodes, recheck=True)
            yield Answers(pod, call.answer, answer_of(verdicts))

    def _preempt(self, call: Call, pod: Pod) -> Iterator[Answers]:
        parts, preemption = self._parts, self._parts.preemption
        if call.follows or self._shadow:
            self.unjudged[call.follows or "shadow"] += 1
            return
        refusal = None if call.admitted else self._not_admitted(pod)
        scope, proposal = None if refusal else preemption.scope(pod), None
        if isinstance(scope, GangStatus):
            proposal = preemption.propose(pod)
        elif scope:
            candidates = {name: Victims(*each) for name, each in call.candidates.items()}
            proposal = preemption.vet(pod, candidates, scope.domain)
        # A victim that is not bound yet only loses its claim.
        unsent = {uid for uid, each in parts.ledger.claims.items() if not each.sent}
        ours = [each for each in (proposal.victims if proposal else ()) if each.uid not in unsent]
        theirs = list(filter(None, map(parts.cluster.placed.get, call.answer.victims)))
        cost = preemption.cost_for(pod)
        if ours and theirs and cost.plain(ours, 0) == cost.plain(theirs, 0):
            ours = ours if self._protector(pod, theirs) else theirs
        now = refusal or Answer(best=sorted({each.node_name for each in ours}))
        now.victims = [each.uid for each in ours]
        if ours != theirs and not refusal:
            now.refused = self._obstacle(pod, theirs).refused
        yield Answers(pod, call.answer, now, keys={each.uid: each.key for each in ours + theirs})

    def _plan(self, call: Call, pod: Pod) -> Iterator[Answers]:
        parts = self._parts
        members = {
            uid: parts.units.members[uid] for uid in call.places if uid in parts.units.members
        }
        if self._shadow or pod.uid not in members:
            return
        unit, pods = members[pod.uid].unit, [each.pod for each in members.values()]
        for member in filter(None, map(unit.members.get, call.attempted)):
            member.attempted = member.attempted or member.pod
        view = view_of(unit.gang if call.starting and unit.gang else pod.key, pods, call.time)
        found = self._not_admitted(pod, view) or self._assess(pod, unit.gang)
        if isinstance(found, Answer):
            refusal = found.refused[0]
            for each in pods:
                node = call.places[each.uid]
                yield Answers(each, _at(node), refusing(refusal.plugin, refusal.text, [node]))
        elif isinstance(found, Draft):
            yield from self._moved(call, pods, found.layout.placed)
        elif not call.starting:
            nodes = parts.cluster.all_nodes()
            nodes = nodes.where(~nodes.pick(parts.cluster.named(call.avoided)))
            choice = self._evaluator.choose(pod, nodes, found.domain, prefer=pod.nominated_node)
            yield self._chosen(pod, _at(call.places[pod.uid]), choice, pod.nominated_node)

    def _moved(self, call: Call, pods: list[Pod], layout: Sequence[Pod]) -> Iterator[Answers]:
        """Members that only change places with each other stay where they were."""
        spare = Counter(each.node_name for each in layout)
        displaced = []
        for pod in pods:
            spare[node := call.places[pod.uid]] -= 1
            displaced += [pod] if spare[node] < 0 else []
        for pod, other in zip(displaced, spare.elements(), strict=False):
            node = call.places[pod.uid]
            choice = self._evaluator.choose(pod, self._parts.cluster.known([node, other]))
            yield self._chosen(pod, _at(node), choice, "")

    def _placement(self, call: Call, pod: Pod, gang: str) -> Placement | Answer:
        if call.starting:
            return Placement(call.domain and Domain(*call.domain))
        if not isinstance(found := self._assess(pod, gang), Draft):
            return found
        # It was placed alone, so any node that the gang would use is as good as another.
        planned = {each.uid: each.node_name for each in found.layout.placed}
        taken = (name for name in call.answer.best if name in planned.values())
        return Placement(found.layout.domain, next(taken, planned.get(pod.uid, "")))

    def _assess(self, pod: Pod, gang: str) -> Placement | Draft | Answer:
        parts = self._parts
        if not (group := parts.groups.by_key.get(gang)):
            return Placement()
        status = parts.gangs.status_of(group, pod)
        asked = gang, parts.clock.epoch, status.jobs if isinstance(status, GangStatus) else pod.uid
        cached = self._refusal[1] if self._refusal and self._refusal[0] == asked else None
        if isinstance(found := cached or parts.gangs.assess(group, status, pod), Reject):
            self._refusal = asked, found
            return refusing(group.hook.plugin, found.text, [])
        return found

    def _not_admitted(self, pod: Pod, view: Unit | None = None) -> Answer | None:
        parts = self._parts
        if not (hooks := parts.profiles.of(pod).hooks("admit")):
            return None
        with parts.gates.left_alone():
            parts.queue.file_all()
        view = view or parts.lanes.entry_for(pod).view
        for hook in hooks:
            if isinstance(refusal := hook(view), Reject):
                return refusing(hook.plugin, refusal.text, [])
        return None

    def _chosen(self, pod: Pod, was: Answer, choice: Choice, prefer: str) -> Answers:
        now = answer_of(choice.verdicts)
        if choice.placed and choice.scores:
            now.best = [prefer] if choice.placed.node_name == prefer else _top(choice.scores)
        return Answers(pod, was, now, choice.scores)

    def _protector(self, pod: Pod, victims: list[Pod]) -> str:
        for hook in self._parts.profiles.of(pod).hooks("protects"):
            for i, victim in enumerate(victims):
                if (said := hook(pod, victim, victims[:i])) is not SKIP and said:
                    return hook.plugin
        return ""

    def _obstacle(self, pod: Pod, victims: list[Pod]) -> Answer:
        """Why these victims would no longer do, if a plugin says so."""
        names = sorted({each.node_name for each in victims})
        if plugin := self._protector(pod, victims):
            return refusing(plugin, "it protects a victim", names)
        with self._evaluator.view(pod):
            for each in (*victims, *self._parts.preemption.leaving.pods(None)):
                self._parts.cluster.lift(each.uid)
            return answer_of(self._evaluator.filter(pod, self._parts.cluster.known(names)))


def _at(node: str) -> Answer:
    return Answer([node], best=[node])


def _top(scores: Scores) -> list[str]:
    return names_of(scores.nodes.where(scores.total >= np.max(scores.total) - TIE))
