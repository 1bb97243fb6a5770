"""Kueue's groups of plain pods."""

from collections.abc import Collection

from pilotage.framework import Pod
from pilotage.model import BadInput
from pilotage_plugins.gangs.dialect import ALONE, Dialect, Inferred
from pilotage_plugins.gangs.marks import mark, stated_size

NAME = "kueue.x-k8s.io/pod-group-name"
TOTAL = "kueue.x-k8s.io/pod-group-total-count"
# Kueue admits such a group on its first pod, because the rest may wait for that one.
FAST_ADMISSION = "kueue.x-k8s.io/pod-group-fast-admission"


class Kueue(Dialect):
    def name(self, pod: Pod) -> str | None:
        if not (name := mark(pod, NAME)):
            return None
        return ALONE if pod.annotations.get(FAST_ADMISSION) == "true" else name

    def read(self, pod: Pod, members: Collection[Pod]) -> Inferred:
        if not (size := stated_size(members, TOTAL)):
            raise BadInput(f"no member has the annotation {TOTAL}")
        done = len(self.cluster.pods.having(_succeeded_in, (pod.namespace, mark(pod, NAME))))
        less = f", less {done} that succeeded" if done else ""
        return Inferred(size - done, f"the annotation {TOTAL}{less}")


def _succeeded_in(pod: Pod) -> tuple[str, str] | None:
    """The engine itself counts the successes of pods that have an owner."""
    done = pod.phase == "Succeeded" and not pod.owner
    return (pod.namespace, mark(pod, NAME)) if done else None
