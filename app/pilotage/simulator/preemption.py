"""Who would make room for a pod: kube-scheduler, a `post_filter` plugin, or nobody."""

from dataclasses import replace

from pilotage.engine.engine import Engine
from pilotage.engine.errors import PluginError
from pilotage.engine.room import Room
from pilotage.engine.waiting import POST_FILTER_SECONDS
from pilotage.framework import upstream
from pilotage.model import POD, Pod
from pilotage.model.workloads import BUDGET


async def make_room(engine: Engine, pod: Pod) -> list[Pod]:
    """The victims, which are gone on return."""
    pipeline, cluster = engine.judge.pipeline(pod), engine.cluster
    if plan := engine.preemption.plan_of(pod):
        engine.preemption.plans.cancel(plan)
    if pipeline.profile.preempts and (plan := engine.preemption.start(pod)):
        if _scheduler_sees_need(engine, pod, plan.victims):
            for victim in plan.victims:
                for budget in cluster.budgets(victim):
                    cluster.put(BUDGET, replace(budget, allowed=max(budget.allowed - 1, 0)))
                cluster.delete(POD, victim.key)
            return plan.victims
        engine.preemption.plans.cancel(plan)
    room = Room(engine.preemption, pod)
    for hook in pipeline.hooks("post_filter"):
        try:
            await hook.wait(POST_FILTER_SECONDS, pod, room)
        except PluginError:
            room.cancel()
    if not room.gone:
        room.cancel()
    return room.gone


def _scheduler_sees_need(engine: Engine, pod: Pod, victims: list[Pod]) -> bool:
    """kube-scheduler finds victims only on nodes that its own filters reject."""
    own = upstream.DEFAULT_PROFILE.keys() - engine.policy.source.take_over
    nodes = engine.cluster.at(engine.cluster.rows_of(sorted({v.node_name for v in victims})))
    with engine.judge.view(pod):
        found = engine.judge.filter(pod, nodes, exhaustive=True).found
    return any(plugin in own for plugin, _ in found)
