"""What a `post_filter` plugin is handed."""

from collections.abc import Callable, Sequence

from pilotage.cluster import Nodes
from pilotage.engine.eviction_plans import EvictionPlan
from pilotage.engine.preemption import Preemption
from pilotage.engine.watchdog import watchdog
from pilotage.model import Pod


class Room:
    """The engine's side of `framework.Room`. `among` gives the nodes to look at, if not all."""

    def __init__(
        self, preemption: Preemption, pod: Pod, among: Callable[[], Nodes] | None = None
    ) -> None:
        self.gone: list[Pod] = []
        self.refused = False
        self._preemption, self._pod, self._among = preemption, pod, among
        self._plan: EvictionPlan | None = None

    def plan(self) -> Sequence[Pod]:
        if not self._preemption.plan_of(self._pod):
            with watchdog.paused():
                among = self._among() if self._among else None
                self._plan = self._preemption.start(self._pod, among=among, evicting=True)
        if self._plan is None:
            return ()
        self._plan.named.update(victim.uid for victim in self._plan.victims)
        self._plan.evicted = True
        return tuple(self._plan.victims)

    def evicted(self, victim: Pod) -> None:
        self.gone.append(victim)

    def cancel(self, refused: Pod | None = None) -> None:
        if refused:
            self._preemption.plans.note_refusal(refused)
        if self._plan:
            self._preemption.plans.cancel(self._plan)
            self._plan, self.refused = None, True
