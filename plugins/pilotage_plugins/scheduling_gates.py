"""SchedulingGates."""

from pilotage.framework import Plugin, Pod, Reject


class SchedulingGates(Plugin):
    """Holds back a pod that has scheduling gates. The queue sees to `pilotage/queue`."""

    def pre_filter(self, pod: Pod) -> Reject | None:
        if not (gates := pod.spec.foreign_gates):
            return None
        return Reject(
            f"waiting for scheduling gates: [{' '.join(gates)}]",
            detail="no scheduler looks at the pod until whoever set the gates removes them",
            unresolvable=True,
        )
