"""Explaining a pod with the same pipeline that would place it, and proving each fix in a trial."""

from collections import Counter, deque
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import replace
from functools import reduce

import numpy as np

from pilotage.cluster import Mask
from pilotage.engine.engine import Engine
from pilotage.engine.errors import PluginError
from pilotage.engine.history import Objection
from pilotage.engine.runtime.hooks import TooLargeError
from pilotage.engine.runtime.results import Verdicts
from pilotage.engine.what_if import QUEUE, Choice, briefly
from pilotage.framework import SKIP, Fix, Reject, some_of
from pilotage.framework.upstream import DEVICES
from pilotage.insight.explanation import Explanation, ProvenFix, Wait, gates_note, last_said
from pilotage.insight.gangs import gang_notes
from pilotage.insight.queues import place_notes, queue_notes
from pilotage.insight.reserved import without_reservations
from pilotage.insight.steps import Steps, finish
from pilotage.model import BadInput, Json, Pod, decision
from pilotage.model.limits import LONGEST_DETAIL, clipped
from pilotage.model.workloads import BUDGET

# A step ends after this many nodes, or once their reasons are this long.
NODES_A_STEP = 25
CHARACTERS_A_STEP = 8000
RELAX_TOPOLOGY = "make the gang's required topology a preferred one"
WAITING_FOR_VICTIMS = "it is waiting for these victims to leave"


class Explainer:
    """`brief` is for a server, where a search for victims holds up decisions."""

    def __init__(self, engine: Engine, *, brief: bool = False) -> None:
        self._brief = brief
        self._engine, self._what_if, self._cluster = engine, engine.what_if, engine.cluster
        self._profiles = engine.profiles

    def stand_in(self, pod: Pod) -> Pod:
        """A file's pod takes the place of the cluster's pod of the same name."""
        if (known := self._cluster.pods.get(pod.key)) is None:
            return self._cluster.resolved(pod)
        node_name = "" if pod.node_name == known.node_name else pod.node_name
        return self._cluster.resolved(replace(pod, uid=known.uid, node_name=node_name))

    @contextmanager
    def explaining(self, pod: Pod, *, preemption: bool = True) -> Iterator[Explanation]:
        """Judge the pod alone, a bound one as if it were not there yet. Do not await inside."""
        explanation = finish(self._explain(pod, preemption))
        with self._what_if.trial(explanation.pod):
            yield explanation

    def in_steps(self, pod: Pod, *, preemption: bool = True) -> Steps[Explanation]:
        """Each step is one trial. Read the result at once, inside `WhatIf.trial`.

        It does not draw on the seeded ties, so that looking changes no later decision.
        """
        steps = self._explain(pod, preemption)
        while True:
            try:
                with self._what_if.preserving_random_state():
                    next(steps)
            except StopIteration as stop:
                explanation: Explanation = stop.value
                return explanation
            yield

    def json_in_steps(self, pod: Pod) -> Steps[Json]:
        """A node's details are those of the moment of its step. One that has gone is left out."""
        explanation = yield from self.in_steps(pod)
        nodes, document = explanation.choice.verdicts.nodes, explanation.as_json(nodes=False)
        left = deque(enumerate(nodes))
        while left:
            yield
            with self._what_if.trial(explanation.pod):
                written = 0
                for _ in range(min(NODES_A_STEP, len(left))):
                    position, judged = left.popleft()
                    if nodes[position] is judged:
                        entry = document["nodes"][judged.name] = explanation.node_as_json(position)
                        written += sum(len(each["detail"]) for each in entry["reasons"])
                    if written > CHARACTERS_A_STEP:
                        break
        return document

    def _explain(self, pod: Pod, preemption: bool) -> Steps[Explanation]:
        known = self._cluster.pods.get(pod.key)
        notes = [f"it is on {known.node_name} now"] if known and known.node_name else []
        pod = self.stand_in(pod)
        try:
            explanation = yield from self._judge(pod, preemption)
        except PluginError as error:
            verdicts = Verdicts(self._cluster.all_nodes())
            verdicts.reject_all(error.plugin, Reject(str(error), unresolvable=True))
            explanation = Explanation(pod, Choice(verdicts), error=error)
        if not (known and known.node_name):
            explanation.place = self._engine.status.place_in_queue(pod)
        elif known.decision:
            try:
                explanation.decision = decision.read(known.decision, known.node_name)
            except BadInput as error:
                notes.append(f"its annotation {decision.DECISION} is ignored: {error}")
        if place := explanation.place:
            notes += place_notes(place)
            for queue in self._engine.status.queues() if place.unit.queue else ():
                notes += queue_notes(queue, pod) if queue.name == place.unit.queue else ()
        with self._what_if.trial(pod):
            explanation.gang = None if explanation.error else self._what_if.gang(pod)
            notes += [*explanation.notes, *self._elsewhere(pod)]
            notes += gang_notes(explanation.gang) if explanation.gang else ()
            notes += map(_in_words, self._what_if.objections(pod, explanation.choice))
        explanation.notes = [clipped(note, LONGEST_DETAIL) for note in notes]
        return explanation

    def _judge(self, pod: Pod, preemption: bool) -> Steps[Explanation]:
        refusal = self._what_if.not_admitted(pod)
        with self._what_if.trial(pod):
            explanation = Explanation(pod, self._what_if.choose(pod))
            if refusal:
                verdicts = explanation.choice.verdicts
                wait = Wait("turn", refusal.text) if _only_room_lacks(verdicts, refusal) else None
                verdicts.reject_all(QUEUE, refusal)
                return Explanation(pod, Choice(verdicts), waits_for=wait)
            if explanation.chosen:
                return explanation
            fixes = list(self._suggestions(pod, explanation.choice.verdicts))
        self._what_if.name_reservations(pod, explanation.choice.verdicts)
        version = self._cluster.membership_version
        explanation.waits_for = yield from self._wait_of(pod, explanation.choice.verdicts)
        for fix in fixes:
            yield
            with self._what_if.trial(pod):
                if opened := self._opens(pod, fix):
                    explanation.fixes.append(ProvenFix(clipped(str(fix.text)), opened))
        if self._engine.status.gang_of(pod):
            yield
            with self._what_if.trial(pod):
                if opened := self._what_if.without_topology(pod):
                    explanation.fixes.append(ProvenFix(RELAX_TOPOLOGY, opened))
        explanation.fixes.sort(key=lambda fix: -len(fix.nodes))
        if preemption:
            yield
            with briefly() if self._brief else nullcontext():
                explanation.notes = list(self._who_would_leave(pod))
        if version == self._cluster.membership_version:
            return explanation
        with self._what_if.trial(pod):  # The verdicts go by rows, which are other nodes' by now.
            again = Explanation(pod, self._what_if.choose(pod))
        return again if again.chosen else replace(explanation, choice=again.choice)

    def _wait_of(self, pod: Pod, verdicts: Verdicts) -> Steps[Wait | None]:
        status = self._engine.status
        if victims := status.waits_for(pod):
            return Wait("victims", _naming(WAITING_FOR_VICTIMS, victims))
        gang = status.progress(pod)
        # The gang's refusal is the last of those that are made for all nodes at once.
        for_all = [each.text for name, each in verdicts.found if each.early and name != QUEUE]
        if gang.waiting < gang.needed and gang.arrived is None and for_all:
            return Wait("members", for_all[-1])
        if any(plugin == QUEUE for plugin, _ in verdicts.found):
            yield
            reserved = status.reserved_nodes
            with self._what_if.trial(pod), without_reservations(self._cluster, reserved):
                placed = self._what_if.choose(pod).placed
            if placed:
                holders = some_of(dict.fromkeys(reserved.values()))
                return Wait(
                    "turn",
                    f"the free room is reserved for {reserved.get(placed.node_name, holders)}",
                )
        return None

    def _suggestions(self, pod: Pod, verdicts: Verdicts) -> Iterator[Fix]:
        by_plugin: dict[str, Mask] = {}
        for plugin, each in verdicts.found:
            by_plugin[plugin] = by_plugin.get(plugin, each.mask) | each.mask
        obstacles = np.sum(list(by_plugin.values()), axis=0)
        for hook in self._profiles.of(pod).hooks("fixes"):
            if (rejected := by_plugin.get(hook.plugin)) is not None and rejected.any():
                # The plugin is asked about the nodes where the least else stands in the way.
                nearest = verdicts.nodes.where(rejected & (obstacles == obstacles[rejected].min()))
                if (fixes := hook.quietly(pod, nearest)) is not SKIP:
                    yield from (fix for fix in fixes if isinstance(fix, Fix))

    def _opens(self, pod: Pod, fix: Fix) -> list[str]:
        for node in fix.nodes:
            self._cluster.set_node(node.name, node)
        try:
            verdicts = self._what_if.choose(fix.pod or pod).verdicts
        except TooLargeError:  # One toleration more, say.
            return []
        return sorted(node.name for node in verdicts.nodes.where(verdicts.fits))

    def _who_would_leave(self, pod: Pod) -> Iterator[str]:
        start, victims = self._room_for(pod)
        if victims:
            yield _naming(start, victims)
        elif self._cluster.objects(BUDGET):
            with self._what_if.without_budgets():
                start, victims = self._room_for(pod)
            if tight := self._tight_budgets(victims):
                yield f"but for {some_of(tight)}, {_naming(start, victims)}"

    def _room_for(self, pod: Pod) -> tuple[str, list[Pod]]:
        """The start of a note, and the pods that it names."""
        why, found = self._what_if.reclaim(pod) or ("", None)
        if found and found.victims:
            return f"{why}, by evicting", found.victims
        if (victims := self._engine.status.waits_for(pod)) is not None:
            return WAITING_FOR_VICTIMS, victims
        with self._what_if.trial(pod):
            found = self._what_if.preemption(pod)
        if found and found.victims:
            return "it would fit by preempting", found.victims
        return "it is waiting for these pods to leave", found.awaited if found else []

    def _tight_budgets(self, victims: list[Pod]) -> list[str]:
        """The API server evicts no pod that has two budgets, whatever they allow."""
        covering = [self._cluster.budgets(each) for each in victims]
        counts = Counter(budget.key for each in covering for budget in each)
        tight = {
            budget.key: f"the disruption budget {budget.key} (which allows {budget.allowed})"
            for each in covering
            for budget in each
            if len(each) > 1 or counts[budget.key] > budget.allowed
        }
        return list(tight.values())

    def _elsewhere(self, pod: Pod) -> Iterator[str]:
        """Causes that are not a matter of nodes."""
        spec = pod.spec
        if gates := spec.foreign_gates if self._engine.status.is_queued(pod) else spec.gates:
            yield gates_note(gates)
        if spec.scheduler_name not in {*self._profiles.served, "default-scheduler"}:
            answered = (
                "that scheduler has answered" if last_said(pod) else "no scheduler has answered"
            )
            yield (
                f"its schedulerName is {spec.scheduler_name}, which no profile of this policy "
                f"serves, and {answered}; it was judged with the first profile"
            )
        if spec.resource_claims and not self._judges_devices(pod):
            yield (
                f"it has resource claims ({', '.join(spec.resource_claims)}), which "
                "kube-scheduler allocates and Pilotage does not judge"
            )
        if spec.native_gang and not self._engine.status.gang_of(pod):
            yield "it is in one of Kubernetes' own pod groups, which are left to kube-scheduler"
        for hook in self._profiles.of(pod).hooks("notes"):
            if (notes := hook.quietly(pod)) is not SKIP:
                yield from (f"{hook.plugin}: {note}" for note in notes)

    def _judges_devices(self, pod: Pod) -> bool:
        return self._cluster.devices.known and DEVICES in self._profiles.of(pod).filtering


def _only_room_lacks(verdicts: Verdicts, refusal: Reject) -> bool:
    """Whether, but for the refusal, some node would take the pod once pods have left it."""
    lasting = (
        each.mask for _, each in verdicts.found if each.unresolvable and each.text != refusal.text
    )
    return not reduce(np.logical_or, lasting, np.zeros(len(verdicts.nodes), np.bool_)).all()


def _in_words(objection: Objection) -> str:
    start, instead = f"{objection.plugin} is audited, and would", objection.instead
    if objection.outcome == "differed":
        return f"{start} send it to {instead}: {objection.text}"
    rest = f"send it to {instead}" if instead else "leave it no other"
    return f"{start} refuse that node and {rest}: {objection.text}"


def _naming(start: str, victims: list[Pod]) -> str:
    return f"{start}: {some_of((f'{each.key} on {each.node_name}' for each in victims), 5)}"
