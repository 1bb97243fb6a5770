"""PreemptionGuard."""

import re
from collections.abc import Collection, Mapping

from pilotage.framework import Plugin, Pod
from pilotage.model.workloads import BUDGET, PRIORITY_CLASS

_PREFIX = "preemption-toleration.scheduling.x-k8s.io/"
MINIMUM_PRIORITY = f"{_PREFIX}minimum-preemptable-priority"
TOLERATION_SECONDS = f"{_PREFIX}toleration-seconds"
_WHOLE_NUMBER = re.compile(r"\s*[+-]?[0-9]{1,19}\s*", re.ASCII)


class PreemptionGuard(Plugin):
    """Makes disruption budgets binding in preemption, and honours preemption toleration."""

    kinds = (BUDGET, PRIORITY_CLASS)

    def protects(self, pod: Pod, victim: Pod, others: Collection[Pod]) -> bool:
        for budget in self.cluster.budgets(victim):
            if sum(map(budget.covers, others)) >= budget.allowed:
                return True
        return self._tolerates(victim, pod)

    def _tolerates(self, victim: Pod, pod: Pod) -> bool:
        found = self.cluster.objects(PRIORITY_CLASS).get(victim.spec.priority_class)
        if found is None:
            return False
        if _unreadable(found.annotations):
            return True  # Someone meant to protect these pods, and a kill cannot be undone.
        minimum = int(found.annotations.get(MINIMUM_PRIORITY, found.value + 1))
        seconds = int(found.annotations.get(TOLERATION_SECONDS, 0))
        if pod.priority >= minimum:
            return False
        since = victim.scheduled or victim.started or victim.created
        return seconds < 0 or self.now() < since + seconds

    def notes(self, _pod: Pod) -> list[str]:
        return [
            f"PriorityClass {each.name} has {key}: {each.annotations[key][:63]!r}, which is not a "
            "whole number, so its pods are never preempted"
            for each in self.cluster.objects(PRIORITY_CLASS).values()
            for key in _unreadable(each.annotations)
        ]


def _unreadable(annotations: Mapping[str, str]) -> list[str]:
    keys = MINIMUM_PRIORITY, TOLERATION_SECONDS
    return [key for key in keys if not _WHOLE_NUMBER.fullmatch(annotations.get(key, "0"))]
