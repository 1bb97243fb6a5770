"""Writing down each call, with what it would take to ask it again."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager
from functools import wraps
from typing import Any, Concatenate, ParamSpec

from pilotage.cluster import Ints, Nodes
from pilotage.engine.calls import Answer, Call, Held, answer_of, names_of
from pilotage.engine.errors import PluginError
from pilotage.engine.ledger import Claim, UpTo
from pilotage.engine.parts import Parts
from pilotage.engine.placement.evaluator import Choice
from pilotage.engine.plan import Plan, Purpose
from pilotage.engine.preemption.proposals import Victims
from pilotage.engine.queue.queue import NOT_ITS_TURN
from pilotage.engine.runtime.results import Verdicts
from pilotage.engine.unit import Member
from pilotage.framework import SKIP, Reject
from pilotage.model import Pod

P = ParamSpec("P")
# Swallows what goes wrong inside it, which must not reach the call.
Guard = Callable[[], AbstractContextManager[None]]


def _guarded(
    method: Callable[Concatenate["Witness", P], None],
) -> Callable[Concatenate["Witness", P], None]:
    @wraps(method)
    def guarded(self: "Witness", /, *args: P.args, **kwargs: P.kwargs) -> None:
        with self.guard():
            method(self, *args, **kwargs)

    return guarded


class Witness:
    """Tell it of an answer before any claim is made for it. It passes each call to `write`."""

    def __init__(self, parts: Parts, write: Callable[[Call], None], guard: Guard) -> None:
        self._parts, self._write, self.guard = parts, write, guard
        self._written: dict[str, Held] = {}
        # The claims to look at again. A firm one changes its state without telling anyone.
        self._changed: dict[str, None] = dict.fromkeys(parts.ledger.claims)
        self._data: dict[tuple[str, str], object] = {}
        self._data_epoch = -1
        self._filtered: Pod | None = None
        parts.ledger.observers.append(self._note_claim)
        parts.planner.observers.append(self._planned)
        parts.reserver.observers.append(self._rechecked)

    def close(self) -> None:
        self._parts.ledger.observers.remove(self._note_claim)
        self._parts.planner.observers.remove(self._planned)
        self._parts.reserver.observers.remove(self._rechecked)

    @_guarded
    def filtered(self, pod: Pod, choice: Choice, turned_away: Reject | None = None) -> None:
        answer = answer_of(choice.verdicts)
        answer.best = [choice.placed.node_name] if choice.placed else []
        call, self._filtered = self._call("filter", pod, answer), pod
        member = self._parts.units.members.get(pod.uid)
        if turned_away is NOT_ITS_TURN or (member and (member.awaits_moves or member.pinned_to)):
            call.follows = "queue"
        elif member and not (answer.fit or call.starting) and self._gang_rests(member, "place"):
            call.follows = "gang"
        self._write(call)

    @_guarded
    def scored(self, pod: Pod, nodes: Nodes, points: Ints) -> None:
        best = nodes.where(points == points.max(initial=0))
        answer = Answer(names_of(nodes), best=names_of(best), points=points.tolist())
        self._write(self._call("prioritize", pod, answer))

    @_guarded
    def failed(self, verb: Any, pod: Pod, nodes: Nodes, error: PluginError) -> None:
        """A failure after the choice, in `reserve`, is not one that a replay would meet."""
        if not (verb == "filter" and self._filtered is pod):
            answer = Answer(names_of(nodes), failed_plugin=error.plugin, error=str(error))
            self._write(self._call(verb, pod, answer))

    @contextmanager
    def preempting(self, member: Member, candidates: Mapping[str, Victims]) -> Iterator[None]:
        """Around the search for victims."""
        call, failure = None, None
        with self.guard():
            call = self._preempt_call(member, candidates)
        try:
            yield
        except PluginError as error:
            failure = error
            raise
        finally:
            if call:
                self._preempted(call, member.pod, failure)

    def _preempt_call(self, member: Member, candidates: Mapping[str, Victims]) -> Call:
        preemption, pod = self._parts.preemption, member.pod
        call, own = self._call("preempt", pod, Answer()), preemption.plan_of(pod)
        call.candidates = {name: (list(each[0]), each[1]) for name, each in candidates.items()}
        call.leaving = [each.uid for each in preemption.leaving.pods(own)]
        call.unrecorded = [each.uid for each in preemption.leaving.unrecorded(own)]
        if member.awaits_moves or member.pinned_to:
            call.follows = "queue"
        elif own or self._gang_rests(member, "preempt"):
            call.follows = "call" if own else "gang"
        return call

    @_guarded
    def _preempted(self, call: Call, pod: Pod, error: PluginError | None) -> None:
        if error:
            call.answer = Answer(failed_plugin=error.plugin, error=str(error))
        elif plan := self._parts.preemption.plan_of(pod):
            call.answer.victims = list(plan.victims)
            call.answer.best = sorted({each.node_name for each in plan.victims.values()})
        self._write(call)

    @_guarded
    def _rechecked(self, pod: Pod, verdicts: Verdicts) -> None:
        if not ((member := self._parts.units.members.get(pod.uid)) and member.pinned_to):
            self._write(self._call("bind", pod, answer_of(verdicts)))

    @_guarded
    def _planned(self, plan: Plan, placed: Sequence[Pod]) -> None:
        if plan.purpose not in (Purpose.GANG, Purpose.ADMISSION):
            return
        if (member := self._parts.units.members[placed[0].uid]).pinned_to:
            return
        call = self._call("plan", member.pod, Answer())
        call.starting = plan.purpose is Purpose.GANG
        call.places = {each.uid: each.node_name for each in placed}
        call.attempted = [uid for uid, each in member.unit.members.items() if each.attempted]
        call.avoided = sorted(member.rejected.tried) if member.rejected else []
        self._write(call)

    def _gang_rests(self, member: Member, asked: str) -> bool:
        """Whether the gang is not being worked out afresh, because of what went before."""
        unit, clock = member.unit, self._parts.clock
        refusal = unit.refusals.get(asked)
        outdated = refusal and refusal.epoch < unit.last_help(clock)
        if asked == "preempt":  # Its search is yet to come, and skipped only for a while.
            outdated = refusal and (refusal.epoch >= clock.epoch or clock.now() < refusal.until)
        starting = unit.plan and unit.plan.barrier
        return bool(unit.gang and (outdated or starting or unit.cooling_down(clock.now())))

    def _call(self, verb: Any, pod: Pod, answer: Answer) -> Call:
        parts = self._parts
        call = Call(verb, parts.clock.now(), pod.key, pod.uid, answer)
        call.claims, call.data = self._changed_claims(), self._changed_data()
        for hold, claims in parts.ledger.by_hold.items():
            if not isinstance(hold, UpTo) and hold.yields_to(pod):
                call.lent += claims
        if member := parts.units.members.get(pod.uid):
            call.planned, call.admitted = member.planned_node, member.on_its_way
            group = parts.groups.by_key.get(member.unit.gang)
            if plan := parts.gangs.plan_for(group, pod) if group else None:
                domain = plan.domains.get(pod.uid, plan.domain)
                call.starting, call.domain = (
                    True,
                    domain and (domain.plugin, domain.key, domain.value),
                )
        return call

    def _note_claim(self, claim: Claim) -> None:
        self._changed[claim.pod.uid] = None

    def _changed_claims(self) -> dict[str, Held | None]:
        changes: dict[str, Held | None] = {}
        uids, self._changed = self._changed, {}
        for uid in uids:
            claim = self._parts.ledger.claims.get(uid)
            held = self._held(claim) if claim else None
            if held != self._written.pop(uid, None):
                changes[uid] = held
            if claim and held:
                self._written[uid] = held
                if not (claim.state.soft or claim.sent):
                    self._changed[uid] = None
        return changes

    def _held(self, claim: Claim) -> Held:
        member = self._parts.units.members.get(claim.pod.uid)
        own = member.pod.annotations if member else {}
        added = {key: text for key, text in claim.pod.annotations.items() if own.get(key) != text}
        up_to = claim.hold.priority if isinstance(claim.hold, UpTo) else None
        return Held(claim.pod.node_name, claim.state.value, added, up_to, claim.sent)

    def _changed_data(self) -> dict[str, dict[str, Any]]:
        changes: dict[str, dict[str, Any]] = {}
        if self._data_epoch == self._parts.clock.outside_epoch:
            return changes
        self._data_epoch = self._parts.clock.outside_epoch
        for pipeline in self._parts.profiles.with_audited:
            profile = pipeline.profile.name
            for hook in pipeline.hooks("data_to_record"):
                if (data := hook.quietly()) is SKIP:
                    continue
                # As text, since the plugin may go on to change the same object.
                if (text := repr(data)) != self._data.get((hook.plugin, profile)):
                    self._data[hook.plugin, profile] = text
                    changes.setdefault(hook.plugin, {})[profile] = data
        return changes
