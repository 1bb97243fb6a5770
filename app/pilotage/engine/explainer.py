"""Explaining a pod with the same pipeline that would place it, and proving each fix in a trial."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace

import numpy as np

from pilotage.cluster import Mask
from pilotage.engine.engine import Engine
from pilotage.engine.errors import PluginError
from pilotage.engine.explanation import Explanation, ProvenFix
from pilotage.engine.gangs import Course, Draft
from pilotage.engine.judge import Choice
from pilotage.engine.results import Verdicts
from pilotage.engine.rosters import Roster
from pilotage.framework import SKIP, Fix, Reject
from pilotage.model import Pod

MAX_TRIES_A_PLUGIN = 20


class Explainer:
    def __init__(self, engine: Engine) -> None:
        self._engine, self._judge, self._cluster = engine, engine.judge, engine.cluster
        self._gangs = engine.gangs

    def stand_in(self, pod: Pod) -> Pod:
        """A file's pod takes the place of the cluster's pod of the same name."""
        if (known := self._cluster.pods.get(pod.key)) is None:
            return pod
        node_name = "" if pod.node_name == known.node_name else pod.node_name
        return replace(pod, uid=known.uid, node_name=node_name)

    @contextmanager
    def explaining(self, pod: Pod, *, preemption: bool = True) -> Iterator[Explanation]:
        """Judge the pod alone, a bound one as if it were not there yet. Do not await inside."""
        if self._engine.policy.mode != "shadow":
            self._engine.preemption.plans.adopt_nominations()
        known = self._cluster.pods.get(pod.key)
        notes = [f"it is on {known.node_name} now"] if known and known.node_name else []
        pod = self.stand_in(pod)
        with self._judge.view(pod):
            try:
                explanation = Explanation(pod, self._choose(pod), notes=notes)
                if not explanation.chosen:
                    explanation.fixes = self._fixes(pod, explanation.choice.verdicts)
                    notes += self._preemption(pod) if preemption else ()
            except PluginError as error:
                verdicts = Verdicts(self._cluster.all_nodes())
                verdicts.reject_all(error.plugin, Reject(str(error), unresolvable=True))
                explanation = Explanation(pod, Choice(verdicts), notes=notes, error=error)
            notes += self._elsewhere(pod)
            yield explanation

    def _choose(self, pod: Pod) -> Choice:
        nodes, roster = self._cluster.all_nodes(), self._gangs.rosters.would_join(pod)
        course = self._course(roster, pod) if roster else Course()
        if isinstance(course, Course):
            return self._judge.choose(
                pod, nodes, course.domain, prefer=course.node, exhaustive=True
            )
        verdicts = self._judge.filter(pod, nodes, exhaustive=True)
        verdicts.reject_all(roster.hook.plugin if roster else "", course)
        return Choice(verdicts)

    def _course(self, roster: Roster, pod: Pod) -> Course | Reject:
        if roster.key in self._gangs.plans:
            return self._gangs.course(roster, pod)
        found = self._gangs.assess(roster, pod)
        if not isinstance(found, Draft):
            return found
        layout = found.layout
        node = next((each.node_name for each in layout.placed if each.uid == pod.uid), "")
        return Course(layout.domain, node)

    def _fixes(self, pod: Pod, verdicts: Verdicts) -> list[ProvenFix]:
        by_plugin: dict[str, Mask] = {}
        for plugin, each in verdicts.found:
            by_plugin[plugin] = by_plugin.get(plugin, each.mask) | each.mask
        obstacles = np.sum(list(by_plugin.values()), axis=0)
        proven: list[ProvenFix] = []
        for hook in self._judge.pipeline(pod).hooks("fixes"):
            if (rejected := by_plugin.get(hook.plugin)) is not None and rejected.any():
                # The plugin is asked about the nodes where the least else stands in the way.
                nearest = verdicts.nodes.where(rejected & (obstacles == obstacles[rejected].min()))
                fixes = hook.quietly(pod, nearest)
                proven += (
                    ProvenFix(fix.text, opened)
                    for fix in ([] if fixes is SKIP else fixes[:MAX_TRIES_A_PLUGIN])
                    if isinstance(fix, Fix) and (opened := self._opens(pod, fix))
                )
        return sorted(proven, key=lambda fix: -len(fix.nodes))

    def _opens(self, pod: Pod, fix: Fix) -> list[str]:
        with self._cluster.trial():
            for node in fix.nodes:
                self._cluster.set_node(node.name, node)
            verdicts = self._choose(fix.pod or pod).verdicts
            return sorted(node.name for node in verdicts.nodes.where(verdicts.fits))

    def _preemption(self, pod: Pod) -> list[str]:
        if plan := self._engine.preemption.plan_of(pod):
            victims, start = plan.victims, "it is waiting for these victims to leave"
        elif self._judge.pipeline(pod).profile.preempts and (
            found := self._engine.preemption.propose(pod)
        ):
            victims, start = found.victims, "it would fit by preempting"
        else:
            return []
        shown = ", ".join(f"{victim.key} on {victim.node_name}" for victim in victims[:5])
        more = f" and {len(victims) - 5} more" if len(victims) > 5 else ""
        return [f"{start}: {shown}{more}"] if victims else []

    def _elsewhere(self, pod: Pod) -> Iterator[str]:
        """Causes that are not a matter of nodes."""
        spec = pod.spec
        if spec.gates:
            yield f"it has scheduling gates ({', '.join(spec.gates)}), so no scheduler looks at it"
        if spec.scheduler_name not in {*self._judge.served, "default-scheduler"}:
            answered = "that scheduler has answered" if pod.failure else "no scheduler has answered"
            yield (
                f"its schedulerName is {spec.scheduler_name}, which no profile of this policy "
                f"serves, and {answered}; it was judged with the first profile"
            )
        if spec.resource_claims:
            yield (
                f"it has resource claims ({', '.join(spec.resource_claims)}), which "
                "kube-scheduler allocates and Pilotage does not judge"
            )
        if spec.native_gang:
            yield "it is in one of Kubernetes' own pod groups, which are left to kube-scheduler"
        for hook in self._judge.pipeline(pod).hooks("notes"):
            if (notes := hook.quietly(pod)) is not SKIP:
                yield from (f"{hook.plugin}: {note}" for note in notes)
