"""Report each pod that stays pending too long, once, as a Kubernetes event.

kubectl get events --all-namespaces --field-selector reason=PendingTooLong
"""

from pydantic import Field

from pilotage.framework import Arguments, Event, Permission, Plugin, SchedulingFailed


class PendingTooLong(Plugin):
    """Records an event on a pod that has been pending for too long."""

    class Args(Arguments):
        after_seconds: float = Field(300, gt=0)

    args: Args
    permissions = (Permission("", "events", ("create",)),)

    def __init__(self) -> None:
        self.refresh_seconds = self.args.after_seconds / 10
        self.failed: dict[str, SchedulingFailed] = {}
        self.reported: set[str] = set()

    async def on_event(self, event: Event) -> None:
        if isinstance(event, SchedulingFailed):
            self.failed[event.pod.uid] = event

    async def refresh(self) -> None:
        """No event says that time has passed, so look now and then."""
        for uid, event in list(self.failed.items()):
            pod = self.cluster.pods.get(event.pod.key)
            if not (pod and pod.uid == uid and pod.pending):
                del self.failed[uid]
                self.reported.discard(uid)
            elif uid not in self.reported and self.now() > pod.created + self.args.after_seconds:
                self.reported.add(uid)
                await self.api.record_event(pod, "PendingTooLong", event.message)

    def gauges(self) -> dict[str, int]:
        return {"overdue_pods": len(self.reported)}
