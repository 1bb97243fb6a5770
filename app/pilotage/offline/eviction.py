"""The rules by which the Eviction API lets a pod go."""

from dataclasses import replace
from operator import attrgetter

from pilotage.cluster import Cluster, ClusterView
from pilotage.model import Pod
from pilotage.model.workloads import BUDGET, Budget

_namespace_of = attrgetter("namespace")


def guarding(cluster: ClusterView, pod: Pod) -> list[Budget]:
    """The budgets that an eviction consults. It consults none for a pod that is not running."""
    if pod.terminating or pod.finished or (pod.phase == "Pending" and not pod.ready):
        return []
    budgets = cluster.objects(BUDGET).having(_namespace_of, pod.namespace)
    selecting = (each for each in budgets if each.selector.matches(pod.labels))
    return sorted(selecting, key=attrgetter("key"))


def refusal(pod: Pod, budgets: list[Budget]) -> str:
    """Why the API would refuse, given the budgets that guard the pod. Empty if it would not."""
    if len(budgets) > 1:
        return "a pod under more than one budget cannot be evicted"
    if not budgets or _goes_free(pod, budget := budgets[0]):
        return ""
    if budget.stale:
        return "the budget's status is out of date"
    if budget.allowed > 0:
        return ""
    if budget.desired and (budget.healthy or 0) <= budget.desired:
        return f"the budget needs {budget.desired} healthy pod(s), and has {budget.healthy or 0}"
    return "the budget allows no disruption"


def charge(cluster: Cluster, pod: Pod, budgets: list[Budget]) -> None:
    """Count an eviction that was granted against its budget."""
    for budget in budgets:
        if not _goes_free(pod, budget):
            cluster.put(BUDGET, replace(budget, allowed=budget.allowed - 1))


def _goes_free(pod: Pod, budget: Budget) -> bool:
    """A pod that is not ready uses up nothing, if the budget says so or has its healthy pods."""
    intact = 0 < (budget.desired or 0) <= (budget.healthy or 0)
    return not pod.ready and (budget.always_allows_unready or intact)
