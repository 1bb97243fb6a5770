"""Which pods may be moved, and why the others stay."""

import math
from collections import Counter
from collections.abc import Callable, Iterable

from pilotage.cluster import Cluster, NodeInfo
from pilotage.engine.ledger import ALL_BUT_SYSTEM_CRITICAL
from pilotage.model import Pod
from pilotage.model.workloads import CONTROLLERS, JOB, Budget

MOVABLE = "pilotage/movable"
# The annotations by which autoscalers are told to leave a pod, and the value that does not say so.
_KEEP_MARKS = {
    "karpenter.sh/do-not-disrupt": "false",
    "karpenter.sh/do-not-evict": "false",
    "cluster-autoscaler.kubernetes.io/safe-to-evict": "true",
}
NODES_OWN = "belongs to its node"
NOT_RUNNING = "still being placed"
_BUDGET, _JOB = "disruption budget", "the retry limit of Job"

# Says why a pod stays, or nothing.
Veto = Callable[[Pod], str]


def controller_key(pod: Pod) -> str:
    return f"{pod.owner.kind} {pod.namespace}/{pod.owner.name}" if pod.owner else ""


def belongs_to_node(pod: Pod) -> bool:
    mirror = "kubernetes.io/config.mirror" in pod.annotations
    return mirror or bool(pod.owner and pod.owner.kind in ("DaemonSet", "Node"))


class Movable:
    """It remembers its answers, so make one for each search.

    `vetoes` have the last word. The `spent` pods count against their allowances already. If pods
    go `one_at_a_time`, as in a drain, a budget that allows one eviction allows them all.
    """

    def __init__(
        self, cluster: Cluster, in_gang: Callable[[Pod], bool], vetoes: Iterable[Veto]
    ) -> None:
        self.spent: list[Pod] = []
        self.one_at_a_time = False
        self._cluster, self._in_gang, self._vetoes = cluster, in_gang, tuple(vetoes)
        self._reasons: dict[str, str] = {}
        self._controllers: dict[str, str] = {}
        self._allowances: dict[str, dict[str, float]] = {}

    def on(self, node: NodeInfo) -> list[Pod]:
        return sorted((each for each in node.pods if not self.why_not(each)), key=lambda p: p.key)

    def why_not(self, pod: Pod) -> str:
        known = self._cluster.pods.get(pod.key)
        if not (known and known.uid == pod.uid and known.node_name):
            return NOT_RUNNING
        if (why := self._reasons.get(pod.uid)) is None:
            why = self._reasons[pod.uid] = (
                _never(pod)
                or self._loses_work(pod)
                or next(filter(None, (veto(pod) for veto in self._vetoes)), "")
                or self._not_made_again(pod)
                or self._not_allowed(pod)
            )
        return why

    def allowances(self, pod: Pod) -> dict[str, float]:
        """What the pod's eviction counts against, and how many evictions each of those allows."""
        if (found := self._allowances.get(pod.uid)) is None:
            found = self._allowances[pod.uid] = {
                f"{_BUDGET} {each.key}": self._allowed_by(each)
                for each in self._cluster.budgets(pod)
            }
            if pod.owner and pod.owner.kind == JOB.name:
                key = f"{pod.namespace}/{pod.owner.name}"
                job = self._cluster.objects(JOB).get(key)
                found[f"{_JOB} {key}"] = job.retries_left if job and not job.terminating else 0
        return found

    def left(self, pods: Iterable[Pod]) -> dict[str, float]:
        """What the allowances of these pods still allow."""
        used = Counter(name for each in self.spent for name in self.allowances(each))
        found = (item for each in pods for item in self.allowances(each).items())
        return {name: allowed - used[name] for name, allowed in found}

    def allows(self, pods: list[Pod]) -> bool:
        left, used = self.left(pods), Counter(n for each in pods for n in self.allowances(each))
        return all(count <= left[name] for name, count in used.items())

    def _allowed_by(self, budget: Budget) -> float:
        if budget.stale or budget.allowed < 1:
            return 0
        return math.inf if self.one_at_a_time else budget.allowed

    def _loses_work(self, pod: Pod) -> str:
        marks = {each.get(MOVABLE) for each in (pod.labels, pod.annotations)} - {None}
        if marks:  # A mark that is mistyped or contradicted keeps the pod.
            wanted = {str(each).strip().lower() for each in marks} == {"true"}
            return "" if wanted else f'{MOVABLE} is not "true"'
        for key, harmless in _KEEP_MARKS.items():
            if pod.annotations.get(key, harmless).lower() != harmless:
                return f"marked with {key}"
        if self._in_gang(pod):
            return "in a gang"
        if pod.owner and pod.owner[:2] not in CONTROLLERS:
            return f"owned by a {pod.owner.kind}"
        return "local storage" if pod.local_storage else ""

    def _not_made_again(self, pod: Pod) -> str:
        key = controller_key(pod)
        if (why := self._controllers.get(key)) is None:
            why = self._controllers[key] = self._state_of_controller(pod, key)
        return why

    def _state_of_controller(self, pod: Pod, key: str) -> str:
        assert pod.owner
        siblings = self._cluster.pods.having(controller_key, key)
        active = [each for each in siblings if not (each.terminating or each.finished)]
        if any(each.pending for each in active):
            return "a sibling is pending"
        kind = CONTROLLERS.get(pod.owner[:2])
        name = f"{pod.namespace}/{pod.owner.name}"
        if (controller := self._cluster.objects(kind).get(name) if kind else None) is None:
            return ""
        if controller.node_name:
            return "its template names the node"
        if controller.terminating or len(active) > controller.replicas:
            return "the controller is scaling down"
        if controller.ordered and not all(each.ready for each in active):
            return "a sibling in the StatefulSet is not ready"
        return ""

    def _not_allowed(self, pod: Pod) -> str:
        allowances = self.allowances(pod)
        if sum(name.startswith(_BUDGET) for name in allowances) > 1:
            return "under more than one disruption budget"
        return next((f"{n} allows no eviction" for n, left in allowances.items() if left < 1), "")


def _never(pod: Pod) -> str:
    """What no mark overrides."""
    if belongs_to_node(pod):
        return NODES_OWN
    if pod.terminating:
        return "terminating"
    if pod.owner is None:
        return "no controller to make a replacement"
    if ALL_BUT_SYSTEM_CRITICAL.yields_to(pod):
        return "system-critical"
    if pod.spec.resource_claims or any(each.ephemeral for each in pod.claims):
        return "resource claims or ephemeral volumes"
    return ""
