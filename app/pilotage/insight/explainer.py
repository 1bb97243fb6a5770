"""Explaining a pod with the same pipeline that would place it, and proving each fix in a trial."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace

import numpy as np

from pilotage.cluster import Mask
from pilotage.engine.engine import Engine
from pilotage.engine.errors import PluginError
from pilotage.engine.runtime.results import Verdicts
from pilotage.engine.what_if import Choice
from pilotage.framework import SKIP, Fix, Reject
from pilotage.insight.explanation import Explanation, ProvenFix
from pilotage.model import Pod

MAX_TRIES_A_PLUGIN = 20


class Explainer:
    def __init__(self, engine: Engine) -> None:
        self._engine, self._what_if, self._cluster = engine, engine.what_if, engine.cluster
        self._profiles = engine.profiles

    def stand_in(self, pod: Pod) -> Pod:
        """A file's pod takes the place of the cluster's pod of the same name."""
        if (known := self._cluster.pods.get(pod.key)) is None:
            return pod
        node_name = "" if pod.node_name == known.node_name else pod.node_name
        return replace(pod, uid=known.uid, node_name=node_name)

    @contextmanager
    def explaining(self, pod: Pod, *, preemption: bool = True) -> Iterator[Explanation]:
        """Judge the pod alone, a bound one as if it were not there yet. Do not await inside."""
        known = self._cluster.pods.get(pod.key)
        notes = [f"it is on {known.node_name} now"] if known and known.node_name else []
        pod = self.stand_in(pod)
        with self._what_if.trial(pod):
            try:
                explanation = Explanation(pod, self._what_if.choose(pod), notes=notes)
                if not explanation.chosen:
                    explanation.fixes = self._fixes(pod, explanation.choice.verdicts)
                    notes += self._preemption(pod) if preemption else ()
            except PluginError as error:
                verdicts = Verdicts(self._cluster.all_nodes())
                verdicts.reject_all(error.plugin, Reject(str(error), unresolvable=True))
                explanation = Explanation(pod, Choice(verdicts), notes=notes, error=error)
            notes += self._elsewhere(pod)
            yield explanation

    def _fixes(self, pod: Pod, verdicts: Verdicts) -> list[ProvenFix]:
        by_plugin: dict[str, Mask] = {}
        for plugin, each in verdicts.found:
            by_plugin[plugin] = by_plugin.get(plugin, each.mask) | each.mask
        obstacles = np.sum(list(by_plugin.values()), axis=0)
        proven: list[ProvenFix] = []
        for hook in self._profiles.of(pod).hooks("fixes"):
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
            verdicts = self._what_if.choose(fix.pod or pod).verdicts
            return sorted(node.name for node in verdicts.nodes.where(verdicts.fits))

    def _preemption(self, pod: Pod) -> list[str]:
        if (victims := self._engine.status.waits_for(pod)) is not None:
            start = "it is waiting for these victims to leave"
        elif (found := self._what_if.preemption(pod)) is None:
            return []
        elif found.victims:
            victims, start = found.victims, "it would fit by preempting"
        else:
            victims, start = found.awaited, "it would fit once these pods have left"
        shown = ", ".join(f"{victim.key} on {victim.node_name}" for victim in victims[:5])
        more = f" and {len(victims) - 5} more" if len(victims) > 5 else ""
        return [f"{start}: {shown}{more}"] if victims else []

    def _elsewhere(self, pod: Pod) -> Iterator[str]:
        """Causes that are not a matter of nodes."""
        spec = pod.spec
        if spec.gates:
            yield f"it has scheduling gates ({', '.join(spec.gates)}), so no scheduler looks at it"
        if spec.scheduler_name not in {*self._profiles.served, "default-scheduler"}:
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
        for hook in self._profiles.of(pod).hooks("notes"):
            if (notes := hook.quietly(pod)) is not SKIP:
                yield from (f"{hook.plugin}: {note}" for note in notes)
