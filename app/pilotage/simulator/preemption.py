"""kube-scheduler's own preemption, and what the API server does when it deletes a victim."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

from pilotage.engine.engine import Engine
from pilotage.framework import upstream
from pilotage.model import POD, Pod
from pilotage.model.workloads import BUDGET


def preempt(engine: Engine, pod: Pod) -> list[Pod]:
    """The pods that left for this one. They are gone on return."""
    if not engine.profiles.of(pod).profile.preempts:
        return []
    cluster = engine.cluster
    victims = engine.preempt_anywhere(pod, partial(_scheduler_sees_need, engine))
    for victim in victims:
        for budget in cluster.budgets(victim):
            cluster.put(BUDGET, replace(budget, allowed=max(budget.allowed - 1, 0)))
        cluster.delete(POD, victim.key)
    return victims


def _scheduler_sees_need(engine: Engine, placed: Sequence[Pod]) -> bool:
    """kube-scheduler finds victims only on nodes that its own filters reject."""
    own = upstream.DEFAULT_PROFILE.keys() - {upstream.DEVICES, *engine.policy.source.take_over}
    cluster = engine.cluster
    with engine.what_if.trial(placed[0]):
        for pod in placed:
            node = cluster.only(cluster.nodes[pod.node_name])
            found = engine.what_if.filter(pod, node, exhaustive=True).found
            if any(plugin in own for plugin, _ in found):
                return True
            cluster.place(pod)
    return False
